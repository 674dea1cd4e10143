"""The picture of `forecast --plot`: a panel for each series."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from streamlearn.errors import DataError
from streamlearn.models.arima.estimator import Forecast
from streamlearn.models.arima.series import SeriesGroup, TableSeries

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MAX_SERIES, MAX_HISTORY = 12, 2000
LONGEST_TITLE = 30


def draw(
    figure: "Figure", group: SeriesGroup, forecast: Callable[[TableSeries], Forecast], level: float
) -> None:
    shown = [series for series in list(group.values())[:MAX_SERIES] if not series.model.is_empty]
    if not shown:
        raise DataError("there are no values to plot, only gaps")
    n_columns = 1 if len(shown) <= 3 else 2
    n_rows = math.ceil(len(shown) / n_columns)
    if len(shown) > 1:
        figure.set_size_inches(5 + 3.5 * n_columns, 0.6 + 2.2 * n_rows)
    for index, series in enumerate(shown):
        axes = figure.add_subplot(n_rows, n_columns, index + 1)
        _draw_series(axes, series, forecast(series), level)
        if group.reader and not group.reader.column.isdecimal() and index % n_columns == 0:
            axes.set_ylabel(group.reader.column[:LONGEST_TITLE])
        if index == 0:
            figure.legend(loc="outside lower center", ncols=3)
    if len(shown) < len(group):
        figure.suptitle(f"The first {len(shown)} of {len(group):,} series")


def _draw_series(axes: "Axes", series: TableSeries, forecast: Forecast, level: float) -> None:
    def times(steps: np.ndarray) -> Any:
        return series.timeline.dates(steps) if series.timeline else series.model.n_seen_ + steps

    horizon = len(forecast.mean)
    history = series.recent[-max(150, 8 * horizon) :]
    past, ahead = times(np.arange(1 - len(history), 1)), times(np.arange(1, horizon + 1))
    # A value between two gaps has no line to show it.
    seen = np.pad(~np.isnan(history), 1)
    alone = np.flatnonzero(seen[1:-1] & ~seen[:-2] & ~seen[2:]).tolist()
    axes.plot(past, history, ".-", markevery=alone, color="0.25", lw=1.1, label="history")
    axes.plot(ahead, forecast.mean, ".-" if horizon <= 30 else "-", ms=4, lw=1.4, label="forecast")
    if len(history):
        axes.plot([past[-1], ahead[0]], [history[-1], forecast.mean[0]], color="C0", lw=0.8)
    style = {"color": "C0", "alpha": 0.22, "label": f"{100 * level:g}% interval"}
    if horizon > 1:
        axes.fill_between(ahead, forecast.lower, forecast.upper, lw=0, **style)  # type: ignore[arg-type]
    else:
        axes.vlines(ahead, forecast.lower, forecast.upper, lw=6, **style)  # type: ignore[arg-type]
    name = f"{', '.join(series.key)[:LONGEST_TITLE]}: " * bool(series.key)
    axes.set_title(f"{name}{series.model.fitted.order}", loc="left", fontsize="medium")
