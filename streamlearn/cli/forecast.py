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
from streamlearn.io.locations import locate
from streamlearn.io.output import Column, CsvWriter
from streamlearn.models.arima.estimator import ARIMA, Forecast, check_request
from streamlearn.models.arima.feed import Feed, Feeds
from streamlearn.models.arima.order import TRENDS
from streamlearn.models.arima.panel import Panel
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
    add = parser.add_argument_group("model (chosen from the data unless given)").add_argument
    add("--season", type=int, metavar="N", help="steps in a cycle, such as 12; 1 for no cycle")
    add("--order", type=whole_numbers, metavar="p,d,q", help="AR lags, differences, MA lags")
    add("--seasonal-order", type=whole_numbers, metavar="P,D,Q[,N]", help="the same, in seasons")
    add("--trend", choices=TRENDS, help="the constant term (auto)")
    add("--half-life", type=float, metavar="N", help="values until one's weight halves (never)")
    add("--buffer-size", type=int, metavar="N", help="values fitted exactly, not online (10000)")
    add_source_options(parser)
    [data] = [action for action in parser._actions if action.dest == "data"]
    data.nargs, data.required = "*", False  # a saved model can forecast without new rows
    return parser


def whole_numbers(text: str) -> tuple[int, ...]:
    return tuple(int(part) for part in text.strip("()").split(","))


def main(argv: Sequence[str]) -> None:
    parser = _parser()
    args = parser.parse_intermixed_args(argv)
    if not args.data and not args.resume:
        parser.error("name the data, or - for standard input")
    if args.follow and args.json:
        parser.error("--follow prints CSV as it goes, so it does not go with --json")
    check_request(1 if args.horizon is None else args.horizon, args.level)
    outputs = [path for path in (args.output, args.plot, args.save) if path]
    refuse_overlap(
        [*args.data, *(file.name for path in args.data for file in locate(path))], outputs
    )
    if args.resume:
        refuse_overlap([args.resume], [path for path in (args.output, args.plot) if path])
    if args.save == args.output == "-":
        parser.error("--save and the forecasts cannot both go to standard output")
    panel = _resumed(args) if args.resume else Panel(args.by or [], _settings(args))
    template = ARIMA(**panel.settings)

    stop = None
    with ExitStack() as stack:
        model_file = args.save and stack.enter_context(replacing(args.save))
        figure = args.plot and stack.enter_context(drawing(args.plot))
        output = stack.enter_context(replacing(args.output, live=args.follow))
        reader = _reader(args, panel.by) if args.data else None
        shown = (forecast_plot.MAX_HISTORY, forecast_plot.MAX_SERIES) if figure else ()
        feeds = Feeds(template, reader, *shown)
        for key, model in panel.models.items():
            feeds.open(key, model)
        if args.follow:
            stop = _follow(feeds, _Table(output, args, panel.by))
        else:
            feeds.read()
        feeds.finish()
        if args.json:
            _write_json(output, feeds.values(), args, panel.by)
        elif not args.follow:
            _Table(output, args, panel.by).write_all(feeds.values())
        if figure:
            forecast_plot.draw(figure, feeds, lambda feed: _forecast(feed, args), args.level)
        if model_file:
            panel.models = {key: feed.model for key, feed in feeds.items()}
            (panel if panel.by else panel.models[()]).write(model_file)
    _report(feeds, args)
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


def _forecast(feed: Feed, args: argparse.Namespace) -> Forecast:
    if feed.model._is_empty:
        if args.follow:
            return Forecast(*[np.full(args.horizon or 1, np.nan)] * 4)
        series = f"series {listed(feed.key)}" if feed.key else "the series"
        raise DataError(f"{series} has no values, only gaps")
    season = feed.model._fitted.order.season
    horizon = args.horizon or (1 if args.follow else season if season > 1 else USUAL_HORIZON)
    return feed.model.forecast(horizon, level=args.level)


def _times(feed: Feed, horizon: int) -> list[str]:
    return feed.timeline.labels(np.arange(1, horizon + 1)) if feed.timeline else [""] * horizon


class _Table:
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

    def add(self, feed: Feed) -> None:
        forecast = _forecast(feed, self._args)
        horizon = len(forecast.mean)
        for column, name in zip(self._texts, feed.key, strict=False):
            column += [name] * horizon
        if self._args.time:
            self._texts[-1] += _times(feed, horizon)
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

    def write_all(self, feeds: Iterable[Feed]) -> None:
        for feed in feeds:
            self.add(feed)
        self.flush()


def _follow(feeds: Feeds, table: _Table) -> BaseException | None:
    """A live pipe has no end, so a signal must not cost what was learnt: it is handed back."""
    try:
        for feed in feeds.follow():
            table.add(feed) if feed else table.flush()
    except DataError:
        table.flush()
        raise
    except (KeyboardInterrupt, SystemExit) as stop:
        if all(feed.model._is_empty for feed in feeds.values()):
            raise
        return stop
    return None


def _write_json(
    file: BinaryIO, feeds: Iterable[Feed], args: argparse.Namespace, by: list[str]
) -> None:
    def plain(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: plain(item) for name, item in value.items()}
        if isinstance(value, np.ndarray):
            return [plain(item) for item in value.tolist()]
        return None if isinstance(value, float) and not math.isfinite(value) else value

    def described(feed: Feed) -> Any:
        forecast = _forecast(feed, args)
        names = "order seasonal_order coef standard_errors variance log_likelihood aic n_seen"
        result = {"by": dict(zip(by, feed.key, strict=True))} if by else {}
        result |= {name: getattr(feed.model, f"{name}_") for name in names.split()}
        times = {"time": _times(feed, len(forecast.mean))} if feed.timeline else {}
        bounds = {"lower": forecast.lower, "upper": forecast.upper}
        return plain({**result, **times, "forecast": forecast.mean, **bounds})

    series = [described(feed) for feed in feeds]
    file.write(json.dumps({"series": series} if by else series[0]).encode() + b"\n")


def _report(feeds: Feeds, args: argparse.Namespace) -> None:
    if feeds.reader:
        report_skipped(feeds.reader.source)
        if feeds.reader.time and not args.time:
            print(f"times are from column {quoted(feeds.reader.time)}", file=sys.stderr)
        elif feeds.reader.may_have_times:
            print("no column of times was found, so the last row counts as newest", file=sys.stderr)
    for feed in list(feeds.values())[:SERIES_REPORTED]:
        if not feed.model._is_empty:
            summary = feed.model.summary()
            line = f"{listed(feed.key)}: {summary.splitlines()[0]}"
            print(line if feed.key else summary, file=sys.stderr)
    if len(feeds) > SERIES_REPORTED:
        print(f"and {len(feeds) - SERIES_REPORTED:,} more series (see --json)", file=sys.stderr)
