"""Passes a table's rows to one model for each series, in the order of their times."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from streamlearn.errors import DataError
from streamlearn.io.block import Floats
from streamlearn.io.options import ReadOptions
from streamlearn.io.source import Source
from streamlearn.models.arima.table import TIME, VALUE, Key, SeriesReader, with_gaps
from streamlearn.models.arima.timeline import Timeline
from streamlearn.text import listed, option

if TYPE_CHECKING:
    from streamlearn.models.arima.estimator import ARIMA

MAX_SERIES = 100_000
LIVE_ROWS_TO_INFER = 32  # a live series begins again at each of these, as its step becomes clear


class TableSeries:
    """One series of a table, with its model and its times.

    If `model` has learnt nothing, it is a template, of which only the parameters are used.
    """

    def __init__(self, model: ARIMA, reader: SeriesReader | None, key: Key = ()) -> None:
        self.model, self.reader, self.key = model, reader, key
        saved = model.timeline_state or {}
        self.timeline = Timeline(**saved) if "step" in saved else None
        self._first_time: float | None = saved.get("lone_time")  # one row shows no step yet
        self.n_recent = 0
        self.recent = np.empty(0)  # the last `n_recent` values
        self._params = model.get_params()
        self._pending: list[Floats] | None = None if model.n_seen_ else []
        self._n_pending = 0
        self._save_timeline()

    def add(self, rows: Floats) -> None:
        """Learn rows. The first ones are buffered, to be sorted and then fitted exactly."""
        if self._pending is not None:
            room = self.model.buffer_size - self._n_pending
            self._pending.append(rows[:room].copy())
            self._n_pending += len(rows[:room])
            if not len(rows := rows[room:]):
                return
            self._begin(is_fit=True)
            self._pending = None
        self._continue(rows)

    def add_live(self, row: Floats) -> None:
        """Learn one row at once."""
        if self._pending is None:
            return self._continue(row)
        self._pending.append(row)
        self._begin(is_fit=False)
        if len(self._pending) == LIVE_ROWS_TO_INFER or not (self.reader and self.reader.time):
            self._pending = None

    def finish(self) -> None:
        if self._pending and self._n_pending:
            self._begin(is_fit=True)
        self._pending = None

    def adopt_step(self, other: Timeline) -> None:
        """Take another series' step, if this one has too few rows to show its own."""
        if self.timeline is None and self._first_time is not None:
            self.timeline = replace(other, last=self._first_time, n_rows=1, n_steps=1)
            self._save_timeline()

    def _begin(self, is_fit: bool) -> None:
        assert self._pending
        rows = np.concatenate(self._pending)
        self.timeline, self._first_time, self.recent = None, None, np.empty(0)
        values = self._placed(rows[np.argsort(rows[:, TIME], kind="stable")], n_before=0)
        params = self._params
        if self.timeline and not any(
            params[name] for name in ("order", "seasonal_order", "season")
        ):
            params = {**params, "season": self.timeline.season}
        self.model = type(self.model)(**params)
        # One value has a forecast too, and a series that starts late is still to come.
        is_fit &= self._n_pending < self.model.buffer_size or not np.isnan(values).all()
        self._learn(values, is_fit and (len(values) > 1 or bool(params["order"])))

    def _continue(self, rows: Floats) -> None:
        self._learn(self._placed(rows, self.model.n_seen_), is_fit=False)

    def _placed(self, rows: Floats, n_before: int) -> Floats:
        """The values, with a gap for each absent time."""
        assert self.reader
        locate, times = self.reader.locate, rows[:, TIME]
        if not self.reader.time:
            self._first_time = None
            return rows[:, VALUE]
        if self.timeline:
            if (self.timeline.unit == "number") == bool(self.reader.spelling):
                raise DataError(f"{locate(rows[0])}: the model has another kind of time than this")
            steps = self.timeline.place(times, lambda row: locate(rows[row]))
            return with_gaps(rows[:, VALUE], steps)
        n_learnt = int(self._first_time is not None and n_before == 1)
        if n_learnt:
            times, rows = np.append(self._first_time or 0, times), np.vstack([rows[:1], rows])
        if len(rows) < 2:
            self._first_time = None if n_before else float(times[0])
            return rows[:, VALUE]
        self.timeline = Timeline.infer(times, self.reader.spelling, lambda row: locate(rows[row]))
        self.timeline.n_rows = self.timeline.n_steps = n_before + 1 - n_learnt
        steps = self.timeline.place(times[1:], lambda row: locate(rows[row + 1]), outage=0)
        return with_gaps(rows[:, VALUE], np.append(1, steps))[n_learnt:]

    def _learn(self, values: Floats, is_fit: bool) -> None:
        assert self.reader
        try:
            self.model.fit(values) if is_fit else self.model.partial_fit(values)
        except DataError as error:
            series = f"series {listed(self.key)}: " if self.key else ""
            raise DataError(f"{self.reader.source.name}: {series}{error}") from None
        if self.n_recent:
            self.recent = np.concatenate([self.recent, values])[-self.n_recent :]
        self._save_timeline()

    def _save_timeline(self) -> None:
        if self.timeline:
            self.timeline.catch_up(self.model.n_seen_)
            self.model.timeline_state = asdict(self.timeline)
        elif self._first_time is not None:
            self.model.timeline_state = {"lone_time": self._first_time}


class SeriesGroup(dict[Key, TableSeries]):
    """All the series of a table, in the order in which they first occur."""

    def __init__(
        self, template: ARIMA, reader: SeriesReader | None, n_recent: int = 0, n_shown: int = 0
    ) -> None:
        """The first `n_shown` series keep their last `n_recent` values."""
        self.template, self.reader = template, reader
        self._n_recent, self._n_shown = n_recent, n_shown

    def __missing__(self, key: Key) -> TableSeries:
        if len(self) == MAX_SERIES:
            raise DataError(
                f"the limit is {MAX_SERIES:,} series; split the table, or check {option('by')}"
            )
        return self.open(key, self.template)

    def open(self, key: Key, model: ARIMA) -> TableSeries:
        series = self[key] = TableSeries(model, self.reader, key)
        series.n_recent = self._n_recent * (len(self) <= self._n_shown)
        return series

    def read(self) -> None:
        for rows, keys, codes in self.reader or ():
            order = np.argsort(codes, kind="stable")
            starts = np.searchsorted(codes[order], np.arange(len(keys) + 1))
            for index in np.argsort(order[starts[:-1]]).tolist():
                self[keys[index]].add(rows[order[starts[index] : starts[index + 1]]])

    def finish(self) -> None:
        for series in self.values():
            series.finish()
        lines = [series.timeline for series in self.values() if series.timeline]
        if len({(line.unit, line.step, line.day) for line in lines}) == 1:
            for series in self.values():
                series.adopt_step(lines[0])

    def follow(self) -> Iterator[TableSeries | None]:
        """Learn row by row. Yield the series after each, and None when no more rows are waiting."""
        for rows, keys, codes in self.reader or ():
            for at, index in enumerate(codes.tolist()):
                self[keys[index]].add_live(rows[at : at + 1])
                yield self[keys[index]]
            yield None


def fit_table(template: ARIMA, paths: Any, options: ReadOptions, **chosen: Any) -> ARIMA:
    """Fit a copy of `template` to a table's one series. `chosen` goes to the SeriesReader."""
    expected = [chosen[name] for name in ("column", "time") if chosen[name]]
    group = SeriesGroup(template, SeriesReader(Source(paths, options, expected), **chosen))
    group.read()
    group.finish()
    return group[()].model
