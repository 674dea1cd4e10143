"""The CSV and JSON that `streamlearn forecast` writes."""

import json
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np

from streamlearn.cli.forecast_plot import Picture
from streamlearn.io.output import Column, CsvWriter
from streamlearn.models.forecasting.base import Forecast, SeriesEstimator
from streamlearn.models.forecasting.table import Key

ROWS_AT_ONCE = 10_000


@dataclass(slots=True)
class SeriesResult:
    """A series' forecast, and whatever else the options ask for."""

    key: Key
    forecast: Forecast
    first_time: float | None
    model: SeriesEstimator | None = None
    fields: dict[str, Any] | None = None  # for JSON
    summary: str = ""
    picture: Picture | None = None


def _labels(forecast: Forecast) -> list[str]:
    steps = np.arange(1, len(forecast.mean) + 1)
    return forecast.timeline.labels(steps) if forecast.timeline else [""] * len(steps)


class ForecastWriter:
    """Gathers forecasts, so that many are written at once."""

    def __init__(self, file: BinaryIO, by: list[str], time: str | None, has_surprise: bool) -> None:
        own = ["step", "forecast", "lower", "upper", *(["surprise"] if has_surprise else [])]
        given = [f"{name}_" if name in own else name for name in [*by, *filter(None, [time])]]
        self._writer = CsvWriter(file, [*given, *own])
        self._has_times = bool(time)
        self._texts: list[list[str]] = [[] for _ in given]
        self._numbers: list[tuple[np.ndarray, ...]] = []
        self._n_rows = 0

    def add(self, key: Key, forecast: Forecast, surprise: float | None = None) -> None:
        horizon = len(forecast.mean)
        for column, name in zip(self._texts, key, strict=False):
            column += [name] * horizon
        if self._has_times:
            self._texts[-1] += _labels(forecast)
        surprises = [] if surprise is None else [np.full(horizon, surprise, np.float64)]
        self._numbers.append((np.arange(1, horizon + 1), *forecast[:3], *surprises))
        self._n_rows += horizon
        if self._n_rows >= ROWS_AT_ONCE:
            self.flush()

    def flush(self) -> None:
        if self._n_rows:
            numbers = [np.concatenate(parts) for parts in zip(*self._numbers, strict=True)]
            columns: list[Column] = [*self._texts, *numbers]
            self._writer.write(columns)
            self._texts, self._numbers, self._n_rows = [[] for _ in self._texts], [], 0

    def write_all(self, results: Iterable[SeriesResult]) -> None:
        for result in results:
            self.add(result.key, result.forecast)
        self.flush()


def write_json(file: BinaryIO, results: Iterable[SeriesResult], by: list[str]) -> None:
    def described(result: SeriesResult) -> Any:
        forecast = result.forecast
        names = {"by": dict(zip(by, result.key, strict=True))} if by else {}
        times = {"time": _labels(forecast)} if forecast.timeline else {}
        values = {"forecast": forecast.mean, "lower": forecast.lower, "upper": forecast.upper}
        return _plain({**names, **(result.fields or {}), **times, **values})

    series = list(map(described, results))
    file.write(json.dumps({"series": series} if by else series[0]).encode() + b"\n")


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _plain(item) for name, item in value.items()}
    if isinstance(value, np.ndarray):
        return [_plain(item) for item in value.tolist()]
    return None if isinstance(value, float) and not math.isfinite(value) else value
