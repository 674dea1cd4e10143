"""Feeds a table's rows to one model for each series, in the order of their times."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from streamlearn.errors import DataError, SettingsError
from streamlearn.io.block import Floats
from streamlearn.io.options import ReadOptions
from streamlearn.io.source import Source
from streamlearn.models.arima.table import TIME, VALUE, Key, SeriesReader, with_gaps
from streamlearn.models.arima.timeline import Timeline
from streamlearn.text import listed

if TYPE_CHECKING:
    from streamlearn.models.arima.estimator import ARIMA

MAX_SERIES = 100_000
LIVE_ROWS_TO_INFER = 32  # a live series begins again at each of these, as its step becomes clear


class Feed:
    """One series. If `model` has learnt nothing, it only lends its parameters."""

    def __init__(self, model: ARIMA, reader: SeriesReader | None, key: Key = ()) -> None:
        self.model, self.reader, self.key = model, reader, key
        saved = model._timeline or {}
        self.timeline = Timeline(**saved) if "step" in saved else None
        self._lone_time: float | None = saved.get("lone_time")  # one row shows no step yet
        self.n_recent = 0
        self.recent = np.empty(0)  # the last `n_recent` values
        self._params = model.get_params()
        self._held: list[Floats] | None = None if model.n_seen_ else []
        self._n_held = 0
        self._note_progress()

    def add(self, rows: Floats) -> None:
        """The first rows are held back, to be sorted and then fitted exactly."""
        if self._held is not None:
            room = self.model.buffer_size - self._n_held
            self._held.append(rows[:room].copy())
            self._n_held += len(rows[:room])
            if not len(rows := rows[room:]):
                return
            self._begin(is_fit=True)
            self._held = None
        self._continue(rows)

    def add_live(self, row: Floats) -> None:
        """Learn one row at once."""
        if self._held is None:
            return self._continue(row)
        self._held.append(row)
        self._begin(is_fit=False)
        if len(self._held) == LIVE_ROWS_TO_INFER or not (self.reader and self.reader.time):
            self._held = None

    def finish(self) -> None:
        if self._held and self._n_held:
            self._begin(is_fit=True)
        self._held = None

    def borrow_step(self, other: Timeline) -> None:
        """A series of one row has no step of its own."""
        if self.timeline is None and self._lone_time is not None:
            self.timeline = replace(other, last=self._lone_time, n_rows=1, n_steps=1)
            self._note_progress()

    def _begin(self, is_fit: bool) -> None:
        assert self._held
        rows = np.concatenate(self._held)
        self.timeline, self._lone_time, self.recent = None, None, np.empty(0)
        values = self._placed(rows[np.argsort(rows[:, TIME], kind="stable")], n_before=0)
        params = self._params
        if self.timeline and not any(
            params[name] for name in ("order", "seasonal_order", "season")
        ):
            params = {**params, "season": self.timeline.season}
        self.model = type(self.model)(**params)
        # One value has a forecast too, and a series that starts late is still to come.
        is_fit &= self._n_held < self.model.buffer_size or not np.isnan(values).all()
        self._learn(values, is_fit and (len(values) > 1 or bool(params["order"])))

    def _continue(self, rows: Floats) -> None:
        self._learn(self._placed(rows, self.model.n_seen_), is_fit=False)

    def _placed(self, rows: Floats, n_before: int) -> Floats:
        """The values, with a gap for each absent time."""
        assert self.reader
        locate, times = self.reader.locate, rows[:, TIME]
        if not self.reader.time:
            self._lone_time = None
            return rows[:, VALUE]
        if self.timeline:
            if (self.timeline.unit == "number") == bool(self.reader.spelling):
                raise DataError(f"{locate(rows[0])}: the model has another kind of time than this")
            steps = self.timeline.place(times, lambda row: locate(rows[row]))
            return with_gaps(rows[:, VALUE], steps)
        n_learnt = int(self._lone_time is not None and n_before == 1)
        if n_learnt:
            times, rows = np.append(self._lone_time or 0, times), np.vstack([rows[:1], rows])
        if len(rows) < 2:
            self._lone_time = None if n_before else float(times[0])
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
            series = f"series {listed(self.key)}: " * bool(self.key)
            raise DataError(f"{self.reader.source.name}: {series}{error}") from None
        if self.n_recent:
            self.recent = np.concatenate([self.recent, values])[-self.n_recent :]
        self._note_progress()

    def _note_progress(self) -> None:
        if self.timeline:
            self.timeline.catch_up(self.model.n_seen_)
            self.model._timeline = asdict(self.timeline)
        elif self._lone_time is not None:
            self.model._timeline = {"lone_time": self._lone_time}


class Feeds(dict[Key, Feed]):
    """All the series of a table, in the order in which they first occur."""

    def __init__(
        self, template: ARIMA, reader: SeriesReader | None, n_recent: int = 0, n_shown: int = 0
    ) -> None:
        """The first `n_shown` series keep their last `n_recent` values."""
        self.template, self.reader = template, reader
        self._n_recent, self._n_shown = n_recent, n_shown

    def __missing__(self, key: Key) -> Feed:
        if len(self) == MAX_SERIES:
            raise DataError(f"the limit is {MAX_SERIES:,} series; split the table, or check --by")
        return self.open(key, self.template)

    def open(self, key: Key, model: ARIMA) -> Feed:
        feed = self[key] = Feed(model, self.reader, key)
        feed.n_recent = self._n_recent * (len(self) <= self._n_shown)
        return feed

    def read(self) -> None:
        for rows, keys, series in self.reader or ():
            order = np.argsort(series, kind="stable")
            starts = np.searchsorted(series[order], np.arange(len(keys) + 1))
            for index in np.argsort(order[starts[:-1]]).tolist():
                self[keys[index]].add(rows[order[starts[index] : starts[index + 1]]])

    def finish(self) -> None:
        for feed in self.values():
            feed.finish()
        lines = [feed.timeline for feed in self.values() if feed.timeline]
        if len({(line.unit, line.step, line.day) for line in lines}) == 1:
            for feed in self.values():
                feed.borrow_step(lines[0])

    def follow(self) -> Iterator[Feed | None]:
        """Learn row by row, giving the feed after each, and None when no more rows are waiting."""
        for rows, keys, series in self.reader or ():
            for at, index in enumerate(series.tolist()):
                self[keys[index]].add_live(rows[at : at + 1])
                yield self[keys[index]]
            yield None


def fit_table(template: ARIMA, paths: Any, **options: Any) -> ARIMA:
    """`options` are those of SeriesReader and ReadOptions."""
    chosen = {name: options.pop(name, None) for name in ("column", "time", "blank_lines")}
    if unknown := options.keys() - set(ReadOptions._fields):
        raise SettingsError(f"fit has no option {min(unknown)!r}")
    expected = [chosen[name] for name in ("column", "time") if chosen[name]]
    feeds = Feeds(template, SeriesReader(Source(paths, ReadOptions(**options), expected), **chosen))
    feeds.read()
    feeds.finish()
    return feeds[()].model
