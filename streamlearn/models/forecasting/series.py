"""Passes the rows of one series to its model, in the order of their times."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from streamlearn.errors import DataError, StreamlearnError
from streamlearn.io.block import Floats
from streamlearn.models.forecasting.table import (
    OFFSET,
    REGRESSORS,
    TIME,
    VALUE,
    Key,
    RowLayout,
    series_name,
    with_gaps,
)
from streamlearn.models.forecasting.timeline import Timeline

if TYPE_CHECKING:
    from streamlearn.models.forecasting.base import Forecast, SeriesEstimator

LIVE_ROWS_TO_INFER = 32  # a live series begins again at each of these, as its step becomes clear


class TableSeries:
    """One series of a table.

    If `model` has learnt nothing, it is a template, of which only the parameters are used.
    """

    def __init__(self, model: SeriesEstimator, layout: RowLayout, key: Key = ()) -> None:
        self.model, self.layout, self.key = model, layout, key
        self.n_recent = 0
        self.recent = np.empty(0)  # the last `n_recent` values
        self.latest_forecast: Forecast | None = None  # if set, it saves `add_live` making one
        self._pending: list[Floats] | None = None if model.n_seen_ else []
        self._n_pending = 0
        self._has_new_rows = False

    @property
    def name(self) -> str:
        return series_name(self.key)

    def add(self, rows: Floats, is_fit: bool = True) -> None:
        """Learn rows. The first ones are buffered, to be sorted and then fitted together."""
        self._has_new_rows = True
        if self._pending is not None:
            room = self.model.buffer_size - self._n_pending if self.layout.is_stream else len(rows)
            self._pending.append(rows[:room].copy())
            self._n_pending += len(rows[:room])
            if not len(rows := rows[room:]):
                return
            self._fit_pending(is_fit)
        before = self.model.timeline, self.model.first_time
        try:
            self._learn(self._placed(rows))
        except StreamlearnError:
            self.model.timeline, self.model.first_time = before
            raise

    def finish(self, is_fit: bool = True) -> None:
        if self._pending and self._n_pending:
            self._fit_pending(is_fit)
        if is_fit and self._has_new_rows:
            self.model.end_of_table()

    def add_live(self, row: Floats) -> float:
        """Learn one row at once. Returns its distance from its forecast, in standard errors."""
        expected, self.latest_forecast = self.latest_forecast, None
        if self._pending is None:
            placed = self._placed(row)
        else:
            self._pending.append(row)
            placed = self._start_again()
            if len(self._pending) == LIVE_ROWS_TO_INFER or not self.layout.has_times:
                self._pending = None
        if len(placed) > 1:
            self._learn(placed[:-1])
            expected = None
        if expected is None and not self.model.is_empty:
            expected = self.model.forecast(1)
        self._learn(placed[-1:])
        return _surprise(float(placed[-1, VALUE]), expected) if expected else math.nan

    def _fit_pending(self, is_fit: bool) -> None:
        placed = self._start_again()
        self._pending, values = None, placed[:, VALUE]
        # One value has a forecast too, and a series that starts late is still to come.
        is_fit &= self._n_pending < self.model.buffer_size or not np.isnan(values).all()
        self._learn(placed, is_fit and (len(values) > 1 or bool(getattr(self.model, "order", 0))))

    def _start_again(self) -> Floats:
        """Begin a new model, and return the pending rows in their places."""
        assert self._pending
        rows = np.concatenate(self._pending)
        self.model, self.recent = type(self.model)(**self.model.get_params()), np.empty(0)
        return self._placed(rows[np.argsort(rows[:, TIME], kind="stable")])

    def _placed(self, rows: Floats) -> Floats:
        """Move the model's timeline on, and return the rows with a gap for each absent time."""
        model, layout, n_before = self.model, self.layout, self.model.n_seen_
        if not layout.has_times:
            model.first_time = None
            return rows
        if timeline := model.current_timeline():
            if (timeline.unit == "number") == bool(layout.spelling):
                where = layout.locate(rows[0])
                raise DataError(f"{where}: the model has another kind of time than this")
            model.timeline, steps = timeline.after(
                rows[:, TIME], rows[:, OFFSET], layout.locator(rows)
            )
            return with_gaps(rows, steps)
        n_learnt = int(model.first_time is not None and n_before == 1)
        if n_learnt:
            rows = np.vstack([rows[:1], rows])
            rows[0, TIME] = model.first_time
        if len(rows) < 2:
            model.first_time = None if n_before else float(rows[0, TIME])
            return rows
        times, offsets, locate = rows[:, TIME], rows[:, OFFSET], layout.locator(rows)
        first = Timeline.infer(times, offsets, layout.spelling, layout.zone, locate)
        first.n_rows = first.n_steps = n_before + 1 - n_learnt
        model.timeline, steps = first.after(times[1:], offsets[1:], layout.locator(rows[1:]), 0)
        return with_gaps(rows, np.append(1, steps))[n_learnt:]

    def _learn(self, rows: Floats, is_fit: bool = False) -> None:
        values = rows[:, VALUE].copy()
        X = dict(zip(self.layout.regressors, rows[:, REGRESSORS:].T, strict=True)) or None
        try:
            if is_fit:
                self.model.fit_values(iter([values]), X)
            else:
                self.model.learn_values(values, X)
        except DataError as error:
            series = f"{self.name}: " if self.key else ""
            raise DataError(f"{self.layout.name}: {series}{error}") from None
        if self.n_recent:
            self.recent = np.concatenate([self.recent, values])[-self.n_recent :]


def _surprise(value: float, expected: Forecast) -> float:
    """A series that has never varied has no error, so rounding is the least that counts."""
    mean, error = float(expected.mean[0]), float(expected.standard_error[0])
    return (value - mean) / max(error, 1e-12 * abs(mean), 1e-12 * abs(value), math.ulp(0))
