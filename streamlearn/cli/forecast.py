"""`streamlearn forecast`: fit a model to each series of a table, and print what comes next."""

import argparse
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from streamlearn.atomic_write import refuse_overlap, replacing
from streamlearn.cli import forecast_plot
from streamlearn.cli.forecast_output import ForecastWriter, SeriesResult, write_json
from streamlearn.cli.plots import drawing
from streamlearn.cli.sources import (
    Parser,
    add_columns_option,
    add_source_options,
    open_source,
    report_skipped,
)
from streamlearn.errors import DataError, SettingsError
from streamlearn.io.locations import Listing
from streamlearn.io.machine import usable_cores
from streamlearn.messages import flag_of, listed, quoted
from streamlearn.models.arima.estimator import ARIMA
from streamlearn.models.base.loading import load
from streamlearn.models.forecasting.base import Forecast, SeriesEstimator, check_horizon
from streamlearn.models.forecasting.estimator import Forecaster
from streamlearn.models.forecasting.future import FutureRegressors
from streamlearn.models.forecasting.groups import SeriesGroup
from streamlearn.models.forecasting.panel import MODELS, Panel
from streamlearn.models.forecasting.series import TableSeries
from streamlearn.models.forecasting.table import SeriesReader

EXAMPLES = """\
streamlearn forecast sales.csv --column y --horizon 12
streamlearn forecast shops.csv --column sales --time day --by shop --plot shops.png
streamlearn forecast sales.csv --regressors price,holiday --future plan.csv
streamlearn forecast march.csv --resume sales.sl --save sales.sl
tail -f load.txt | streamlearn forecast - --follow"""
USUAL_HORIZON = 10
SERIES_REPORTED = 20


def _parser() -> Parser:
    parser = Parser("forecast", "[DATA...]", "Forecast time series.", EXAMPLES)
    add = parser.add_argument
    add("--column", metavar="NAME", help="the values, if there are several columns of numbers")
    add("--time", metavar="NAME", help="the times, which the output continues")
    add("--no-time", dest="time", action="store_const", const=False, help="ignore any dates")
    add_columns_option(parser, "--by", "columns whose values tell one series from another")
    add_columns_option(parser, "--regressors", "columns of numbers that are known ahead")
    add("--future", metavar="FILE", help="the regressors of the steps ahead")
    add("--blank-lines", choices=["gap", "skip"], help="their meaning in a file of one column")
    add("--horizon", type=int, metavar="N", help=f"steps ahead (a season, or {USUAL_HORIZON})")
    add("--level", type=float, default=0.95, help="of the intervals (0.95)")
    add("--follow", action="store_true", help="after each value, print a forecast and its surprise")
    add("-o", "--output", default="-", metavar="FILE", help="for the forecasts (standard output)")
    add("--json", action="store_true", help="models and forecasts as one object, instead of CSV")
    add("--plot", metavar="FILE", help="draw the forecast and its backtest: .png, .svg or .pdf")
    add("--save", metavar="FILE", help="write the model")
    add("--resume", metavar="FILE", help="go on from a saved model, with newer rows or with none")
    groups = [parser.add_argument_group(title) for title in ("model", "for --model arima")]
    help = "forecaster averages several forms; arima is the default with any option of its own"
    groups[0].add_argument("--model", choices=MODELS, help=help)
    for name, declared in (ARIMA.parameters | Forecaster.parameters).items():
        groups[name not in Forecaster.parameters].add_argument(
            flag_of(name), help="{} ({})".format(*declared.help()), **declared.domain.argument()
        )
    add_source_options(parser, optional=True)  # a saved model can forecast without new rows
    return parser


def main(argv: Sequence[str]) -> None:
    parser = _parser()
    args = parser.parse_intermixed_args(argv)
    if not args.data and not args.resume:
        parser.error("name the data, or - for standard input")
    if args.follow and args.json:
        parser.error("--follow prints CSV as it goes, so it does not go with --json")
    if args.follow and (args.regressors or args.future):
        parser.error("--follow cannot know the next step's regressors, so it does not take any")
    check_horizon(1 if args.horizon is None else args.horizon, args.level)
    outputs = [path for path in (args.output, args.plot, args.save) if path]
    refuse_overlap([Listing([*args.data, *filter(None, [args.future])])], outputs)
    if args.resume:
        refuse_overlap([args.resume], [path for path in (args.output, args.plot) if path])
    if args.save == args.output == "-":
        parser.error("--save and the forecasts cannot both go to standard output")
    panel = _resumed(args) if args.resume else _new_panel(args)
    template = panel.new_model(panel.settings)
    template.checked_params()
    regressors = _regressors(args, panel)

    stop = None
    with ExitStack() as stack:
        model_file = args.save and stack.enter_context(replacing(args.save))
        figure = args.plot and stack.enter_context(drawing(args.plot))
        output = stack.enter_context(replacing(args.output, live=args.follow))
        reader = _reader(args, panel.by, regressors) if args.data else None
        shown = (forecast_plot.MAX_HISTORY, forecast_plot.MAX_SERIES) if figure else ()
        group = SeriesGroup(template, panel.models, reader, *shown)
        writer = ForecastWriter(output, panel.by, args.time, args.follow)
        if args.follow:
            stop = _follow(group, writer, args)
            results = [_result(series, group, None, args) for series in group.live.values()]
        else:
            future = _future(args, panel.by, regressors)
            n_workers = args.threads or usable_cores()
            results = group.learn(lambda series: _result(series, group, future, args), n_workers)
        _share_steps(results)
        if args.json:
            write_json(output, results, panel.by)
        elif not args.follow:
            writer.write_all(results)
        if figure:
            forecast_plot.draw(figure, results, reader.column if reader else "", args.level)
        if model_file:
            panel.models = {result.key: result.model for result in results if result.model}
            (panel if panel.by else panel.models[()]).write(model_file)
    _report(reader, results, args)
    if stop:
        raise stop


def _given_settings(args: argparse.Namespace) -> dict[str, Any]:
    return {
        name: getattr(args, name)
        for name in ARIMA.default_params()
        if getattr(args, name) is not None
    }


def _new_panel(args: argparse.Namespace) -> Panel:
    settings = _given_settings(args)
    of_arima = settings.keys() - Forecaster.parameters.keys()
    if of_arima and args.model == "forecaster":
        raise SettingsError(f"{flag_of(min(of_arima))} is only for --model arima")
    if args.seasonal_order and len(args.seasonal_order) == 3:
        if args.season is None:
            raise SettingsError("--seasonal-order P,D,Q needs the length of a season in --season")
        settings["seasonal_order"] = (*args.seasonal_order, args.season)
    return Panel(args.by or [], settings, args.model or ("arima" if of_arima else "forecaster"))


def _resumed(args: argparse.Namespace) -> Panel:
    if given := _given_settings(args):
        flag = flag_of(min(given))
        raise SettingsError(f"a resumed model keeps its settings; leave out {flag}")
    saved = load(args.resume)
    if isinstance(saved, SeriesEstimator):
        model, saved = saved, Panel([], saved.get_params(), saved.kind())
        saved.models[()] = model
    if not isinstance(saved, Panel):
        raise SettingsError(
            f"{args.resume} holds a {type(saved).__name__}, not a model of a series"
        )
    if args.model not in (None, saved.model):
        raise SettingsError(f"{args.resume} was saved with --model {saved.model}")
    if args.by and len(args.by) != len(saved.by):
        raise SettingsError(f"{args.resume} was saved with --by {listed(saved.by) or 'left out'}")
    saved.by = args.by or saved.by
    return saved


def _regressors(args: argparse.Namespace, panel: Panel) -> list[str]:
    saved = next((model.regressor_names for model in panel.models.values()), None)
    if saved is not None and args.regressors and set(args.regressors) != set(saved):
        raise SettingsError(
            f"{args.resume} was saved with --regressors {listed(saved) or 'left out'}"
        )
    names: list[str] = saved or args.regressors or []
    if names and not args.future:
        raise SettingsError(f"name a file with the coming values of {listed(names)} in --future")
    if args.future and not names:
        raise SettingsError("--future gives the regressors' values; name them in --regressors")
    return names


def _reader(args: argparse.Namespace, by: list[str], regressors: list[str]) -> SeriesReader:
    expected = [name for name in (args.column, args.time, *by, *regressors) if name]
    source = open_source(args, expected)
    return SeriesReader(source, args.column, args.time, by, regressors, args.blank_lines)


def _future(
    args: argparse.Namespace, by: list[str], regressors: list[str]
) -> FutureRegressors | None:
    if not args.future:
        return None
    # Its format may differ from the history's, and a row that was skipped would shift the others.
    options = {"data": [args.future], "format": None, "skip_lines": None, "skip_bad_rows": False}
    source = open_source(argparse.Namespace(**vars(args) | options), [*by, *regressors])
    return FutureRegressors(SeriesReader(source, False, args.time, by, regressors))


def _forecast(
    series: TableSeries, future: FutureRegressors | None, args: argparse.Namespace
) -> Forecast:
    model = series.model
    if model.is_empty:
        if not args.follow:
            raise DataError(f"{series.name} has no values, only gaps")
        forecast = Forecast(*[np.full(args.horizon or 1, np.nan)] * 4)
        forecast.timeline = model.current_timeline()
        return forecast
    if future:
        x = future.for_series(series.key, model.current_timeline(), args.horizon)
        return model.forecast(len(x), x, level=args.level)
    if args.horizon or args.follow:
        return model.forecast(args.horizon or 1, level=args.level)
    season = model.season_length
    return model.forecast(season if season > 1 else USUAL_HORIZON, level=args.level)


def _result(
    series: TableSeries,
    group: SeriesGroup,
    future: FutureRegressors | None,
    args: argparse.Namespace,
) -> SeriesResult:
    """Keep only what the outputs need, since there may be very many series."""
    model = series.model
    result = SeriesResult(series.key, _forecast(series, future, args), model.first_time)
    result.model = model if args.save else None
    if not model.is_empty:
        result.fields = model.results() if args.json else None
        if group.number(series.key) < SERIES_REPORTED:
            result.summary = model.title() if series.key else model.summary()
        if series.n_recent:
            result.picture = forecast_plot.Picture.of(series)
    return result


def _share_steps(results: list[SeriesResult]) -> None:
    """A series of one row shows no step, so it takes that of the others if they share one."""
    lines = [result.forecast.timeline for result in results if result.forecast.timeline]
    if len({(line.unit, line.step, line.day) for line in lines}) == 1:
        for result in results:
            if not result.forecast.timeline and result.first_time is not None:
                result.forecast.timeline = lines[0].starting_at(result.first_time)
                if result.model:
                    result.model.timeline = result.forecast.timeline


def _follow(
    group: SeriesGroup, writer: ForecastWriter, args: argparse.Namespace
) -> BaseException | None:
    """Forecast after each row. A signal is returned, so that the models can be saved first."""
    try:
        for learnt in group.follow():
            if learnt is None:
                writer.flush()
                continue
            series, surprise = learnt
            series.latest_forecast = _forecast(series, None, args)
            writer.add(series.key, series.latest_forecast, surprise)
    except DataError:
        writer.flush()
        raise
    except (KeyboardInterrupt, SystemExit) as stop:
        if all(series.model.is_empty for series in group.live.values()):
            raise
        return stop
    return None


def _report(
    reader: SeriesReader | None, results: list[SeriesResult], args: argparse.Namespace
) -> None:
    if reader:
        report_skipped(reader.source)
        if reader.time and not args.time:
            print(f"times are from column {quoted(reader.time)}", file=sys.stderr)
        elif reader.may_have_times:
            print("no column of times was found, so the last row counts as newest", file=sys.stderr)
    for result in results[:SERIES_REPORTED]:
        if result.summary:
            name = f"{listed(result.key)}: " if result.key else ""
            print(name + result.summary, file=sys.stderr)
    if len(results) > SERIES_REPORTED:
        print(f"and {len(results) - SERIES_REPORTED:,} more series (see --json)", file=sys.stderr)
