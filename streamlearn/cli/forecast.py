"""`streamlearn forecast`: fit ARIMA models to a table's series, and print what comes next."""

import argparse
import json
import math
import sys
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from typing import Any, BinaryIO

import numpy as np

from streamlearn.cli import forecast_plot
from streamlearn.cli.plots import drawing
from streamlearn.cli.sources import (
    Parser,
    add_columns_option,
    add_source_options,
    open_source,
    report_skipped,
)
from streamlearn.errors import DataError, SettingsError
from streamlearn.files import refuse_overlap, replacing
from streamlearn.io.locations import Listing
from streamlearn.io.output import Column, CsvWriter
from streamlearn.models.arima.estimator import ARIMA, Forecast, check_horizon
from streamlearn.models.arima.panel import Panel
from streamlearn.models.arima.series import SeriesGroup, TableSeries
from streamlearn.models.arima.table import SeriesReader
from streamlearn.models.base.loading import load
from streamlearn.text import flag_of, listed, quoted

EXAMPLES = """\
streamlearn forecast sales.csv --column y --season 12 --horizon 12
streamlearn forecast shops.csv --column sales --time day --by shop --plot shops.png
streamlearn forecast march.csv --resume sales.sl --save sales.sl
tail -f load.txt | streamlearn forecast - --follow --order 2,0,1 --half-life 500"""
USUAL_HORIZON = 10
SERIES_REPORTED = 20


def _parser() -> Parser:
    parser = Parser("forecast", "[DATA...]", "Forecast time series with seasonal ARIMA.", EXAMPLES)
    add = parser.add_argument
    add("--column", metavar="NAME", help="the values, if there are several columns of numbers")
    add("--time", metavar="NAME", help="the times, which the output continues")
    add("--no-time", dest="time", action="store_const", const=False, help="ignore any dates")
    add_columns_option(parser, "--by", "columns whose values tell one series from another")
    add("--blank-lines", choices=["gap", "skip"], help="their meaning in a file of one column")
    add("--horizon", type=int, metavar="N", help=f"steps ahead (a season, or {USUAL_HORIZON})")
    add("--level", type=float, default=0.95, help="of the intervals (0.95)")
    add("--follow", action="store_true", help="print the next forecast after each value")
    add("-o", "--output", default="-", metavar="FILE", help="for the forecasts (standard output)")
    add("--json", action="store_true", help="models and forecasts as one object, instead of CSV")
    add("--plot", metavar="FILE", help="draw history, forecast and interval: .png, .svg or .pdf")
    add("--save", metavar="FILE", help="write the model")
    add("--resume", metavar="FILE", help="go on from a saved model, with newer rows or with none")
    add = parser.add_argument_group("model").add_argument
    for name, declared in ARIMA.parameters.items():
        add(flag_of(name), help="{} ({})".format(*declared.help()), **declared.domain.argument())
    add_source_options(parser, optional=True)  # a saved model can forecast without new rows
    return parser


def main(argv: Sequence[str]) -> None:
    parser = _parser()
    args = parser.parse_intermixed_args(argv)
    if not args.data and not args.resume:
        parser.error("name the data, or - for standard input")
    if args.follow and args.json:
        parser.error("--follow prints CSV as it goes, so it does not go with --json")
    check_horizon(1 if args.horizon is None else args.horizon, args.level)
    outputs = [path for path in (args.output, args.plot, args.save) if path]
    refuse_overlap([*args.data, *(file.name for file in Listing(args.data).files)], outputs)
    if args.resume:
        refuse_overlap([args.resume], [path for path in (args.output, args.plot) if path])
    if args.save == args.output == "-":
        parser.error("--save and the forecasts cannot both go to standard output")
    panel = _resumed(args) if args.resume else Panel(args.by or [], _settings(args))
    template = ARIMA(**panel.settings)
    template.checked_params()

    stop = None
    with ExitStack() as stack:
        model_file = args.save and stack.enter_context(replacing(args.save))
        figure = args.plot and stack.enter_context(drawing(args.plot))
        output = stack.enter_context(replacing(args.output, live=args.follow))
        reader = _reader(args, panel.by) if args.data else None
        shown = (forecast_plot.MAX_HISTORY, forecast_plot.MAX_SERIES) if figure else ()
        group = SeriesGroup(template, reader, *shown)
        for key, model in panel.models.items():
            group.open(key, model)
        if args.follow:
            stop = _follow(group, _ForecastWriter(output, args, panel.by))
        else:
            group.read()
        group.finish()
        if args.json:
            _write_json(output, group.values(), args, panel.by)
        elif not args.follow:
            _ForecastWriter(output, args, panel.by).write_all(group.values())
        if figure:
            forecast_plot.draw(figure, group, lambda series: _forecast(series, args), args.level)
        if model_file:
            panel.models = {key: series.model for key, series in group.items()}
            (panel if panel.by else panel.models[()]).write(model_file)
    _report(group, args)
    if stop:
        raise stop


def _given_settings(args: argparse.Namespace) -> dict[str, Any]:
    return {
        name: getattr(args, name)
        for name in ARIMA.default_params()
        if getattr(args, name) is not None
    }


def _settings(args: argparse.Namespace) -> dict[str, Any]:
    settings = _given_settings(args)
    if args.seasonal_order and len(args.seasonal_order) == 3:
        if args.season is None:
            raise SettingsError("--seasonal-order P,D,Q needs the length of a season in --season")
        settings["seasonal_order"] = (*args.seasonal_order, args.season)
    return settings


def _resumed(args: argparse.Namespace) -> Panel:
    if given := _given_settings(args):
        flag = flag_of(min(given))
        raise SettingsError(f"a resumed model keeps its settings; leave out {flag}")
    saved = load(args.resume)
    if isinstance(saved, ARIMA):
        model, saved = saved, Panel([], saved.get_params())
        saved.models[()] = model
    if not isinstance(saved, Panel):
        raise SettingsError(f"{args.resume} holds a {type(saved).__name__}, not an ARIMA model")
    if args.by and len(args.by) != len(saved.by):
        raise SettingsError(f"{args.resume} was saved with --by {listed(saved.by) or 'left out'}")
    saved.by = args.by or saved.by
    return saved


def _reader(args: argparse.Namespace, by: list[str]) -> SeriesReader:
    source = open_source(args, [name for name in (args.column, args.time, *by) if name])
    return SeriesReader(source, args.column, args.time, by, args.blank_lines)


def _forecast(series: TableSeries, args: argparse.Namespace) -> Forecast:
    if series.model.is_empty:
        if args.follow:
            return Forecast(*[np.full(args.horizon or 1, np.nan)] * 4)
        name = f"series {listed(series.key)}" if series.key else "the series"
        raise DataError(f"{name} has no values, only gaps")
    season = series.model.fitted.order.season
    horizon = args.horizon or (1 if args.follow else season if season > 1 else USUAL_HORIZON)
    return series.model.forecast(horizon, level=args.level)


def _times(series: TableSeries, horizon: int) -> list[str]:
    return series.timeline.labels(np.arange(1, horizon + 1)) if series.timeline else [""] * horizon


class _ForecastWriter:
    """Gathers forecasts, so that many are written at once."""

    ROWS_AT_ONCE = 10_000

    def __init__(self, file: BinaryIO, args: argparse.Namespace, by: list[str]) -> None:
        times = [args.time] if args.time else []
        own = ["step", "forecast", "lower", "upper"]
        given = [f"{name}_" if name in own else name for name in [*by, *times]]
        self._writer = CsvWriter(file, [*given, *own])
        self._args = args
        self._texts: list[list[str]] = [[] for _ in given]
        self._numbers: list[tuple[np.ndarray, ...]] = []
        self._n_rows = 0

    def add(self, series: TableSeries) -> None:
        forecast = _forecast(series, self._args)
        horizon = len(forecast.mean)
        for column, name in zip(self._texts, series.key, strict=False):
            column += [name] * horizon
        if self._args.time:
            self._texts[-1] += _times(series, horizon)
        self._numbers.append((np.arange(1, horizon + 1), *forecast[:3]))
        self._n_rows += horizon
        if self._n_rows >= self.ROWS_AT_ONCE:
            self.flush()

    def flush(self) -> None:
        if self._n_rows:
            numbers = [np.concatenate(parts) for parts in zip(*self._numbers, strict=True)]
            columns: list[Column] = [*self._texts, *numbers]
            self._writer.write(columns)
            self._texts, self._numbers, self._n_rows = [[] for _ in self._texts], [], 0

    def write_all(self, group: Iterable[TableSeries]) -> None:
        for series in group:
            self.add(series)
        self.flush()


def _follow(group: SeriesGroup, table: _ForecastWriter) -> BaseException | None:
    """Forecast after each row. A signal is returned, so that the models can be saved first."""
    try:
        for series in group.follow():
            table.add(series) if series else table.flush()
    except DataError:
        table.flush()
        raise
    except (KeyboardInterrupt, SystemExit) as stop:
        if all(series.model.is_empty for series in group.values()):
            raise
        return stop
    return None


def _write_json(
    file: BinaryIO, group: Iterable[TableSeries], args: argparse.Namespace, by: list[str]
) -> None:
    def plain(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: plain(item) for name, item in value.items()}
        if isinstance(value, np.ndarray):
            return [plain(item) for item in value.tolist()]
        return None if isinstance(value, float) and not math.isfinite(value) else value

    def described(series: TableSeries) -> Any:
        forecast = _forecast(series, args)
        names = "order seasonal_order coef standard_errors variance log_likelihood aic n_seen"
        result = {"by": dict(zip(by, series.key, strict=True))} if by else {}
        result |= {name: getattr(series.model, f"{name}_") for name in names.split()}
        times = {"time": _times(series, len(forecast.mean))} if series.timeline else {}
        bounds = {"lower": forecast.lower, "upper": forecast.upper}
        return plain({**result, **times, "forecast": forecast.mean, **bounds})

    results = [described(series) for series in group]
    file.write(json.dumps({"series": results} if by else results[0]).encode() + b"\n")


def _report(group: SeriesGroup, args: argparse.Namespace) -> None:
    if group.reader:
        report_skipped(group.reader.source)
        if group.reader.time and not args.time:
            print(f"times are from column {quoted(group.reader.time)}", file=sys.stderr)
        elif group.reader.may_have_times:
            print("no column of times was found, so the last row counts as newest", file=sys.stderr)
    for series in list(group.values())[:SERIES_REPORTED]:
        if not series.model.is_empty:
            summary = series.model.summary()
            line = f"{listed(series.key)}: {summary.splitlines()[0]}"
            print(line if series.key else summary, file=sys.stderr)
    if len(group) > SERIES_REPORTED:
        print(f"and {len(group) - SERIES_REPORTED:,} more series (see --json)", file=sys.stderr)
