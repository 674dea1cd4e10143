"""The picture of `forecast --plot`: a panel for each series."""

import math
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from streamlearn.errors import DataError
from streamlearn.io.block import Floats
from streamlearn.models.forecasting.base import Forecast
from streamlearn.models.forecasting.estimator import Forecaster
from streamlearn.models.forecasting.series import TableSeries

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from streamlearn.cli.forecast_output import SeriesResult

MAX_SERIES, MAX_HISTORY = 12, 2000
LONGEST_TITLE = 30


class Picture(NamedTuple):
    """What is drawn of a series, besides its forecast."""

    title: str
    history: Floats
    n_seen: int
    backtest: Floats | None  # its forecasts and the naive ones, lined up with the end of `history`

    @classmethod
    def of(cls, series: TableSeries) -> Self:
        model, title, paths = series.model, series.model.title(), None
        if isinstance(model, Forecaster) and (test := model.backtest_):
            title += f"\nin the 95% interval: {test.coverage:.0%} (naive {test.naive_coverage:.0%})"
            paths = model.backtest_paths()
        return cls(title, series.recent, model.n_seen_, paths)


def draw(figure: "Figure", results: list["SeriesResult"], column: str, level: float) -> None:
    shown = [(result, result.picture) for result in results[:MAX_SERIES] if result.picture]
    if not shown:
        raise DataError("there are no values to plot, only gaps")
    n_columns = 1 if len(shown) <= 3 else 2
    n_rows = math.ceil(len(shown) / n_columns)
    if len(shown) > 1:
        figure.set_size_inches(5 + 3.5 * n_columns, 0.6 + 2.4 * n_rows)
    for index, (result, picture) in enumerate(shown):
        axes = figure.add_subplot(n_rows, n_columns, index + 1)
        _draw_series(axes, picture, result.forecast, level)
        name = f"{', '.join(result.key)[:LONGEST_TITLE]}: " if result.key else ""
        axes.set_title(name + picture.title, loc="left", fontsize="medium")
        if column and not column.isdecimal() and index % n_columns == 0:
            axes.set_ylabel(column[:LONGEST_TITLE])
        if index == 0:
            figure.legend(loc="outside lower center", ncols=5)
    if len(shown) < len(results):
        figure.suptitle(f"The first {len(shown)} of {len(results):,} series")


def _draw_series(axes: "Axes", picture: Picture, forecast: Forecast, level: float) -> None:
    def times(steps: np.ndarray) -> Any:
        return forecast.timeline.dates(steps) if forecast.timeline else picture.n_seen + steps

    horizon = len(forecast.mean)
    history = picture.history[-max(150, 8 * horizon) :]
    past, ahead = times(np.arange(1 - len(history), 1)), times(np.arange(1, horizon + 1))
    # A value between two gaps has no line to show it.
    seen = np.pad(~np.isnan(history), 1)
    alone = np.flatnonzero(seen[1:-1] & ~seen[:-2] & ~seen[2:]).tolist()
    axes.plot(past, history, ".-", markevery=alone, color="0.25", lw=1.1, label="history")
    if picture.backtest is not None and len(history):
        ours, naive = picture.backtest[:, -len(history) :]
        axes.plot(past[-len(naive) :], naive, ":", color="0.55", lw=1, label="naive backtest")
        axes.plot(past[-len(ours) :], ours, color="C1", lw=1, label="backtest")
    axes.plot(ahead, forecast.mean, ".-" if horizon <= 30 else "-", ms=4, lw=1.4, label="forecast")
    if len(history):
        axes.plot([past[-1], ahead[0]], [history[-1], forecast.mean[0]], color="C0", lw=0.8)
    style = {"color": "C0", "alpha": 0.22, "label": f"{100 * level:g}% interval"}
    if horizon > 1:
        axes.fill_between(ahead, forecast.lower, forecast.upper, lw=0, **style)  # type: ignore[arg-type]
    else:
        axes.vlines(ahead, forecast.lower, forecast.upper, lw=6, **style)  # type: ignore[arg-type]
