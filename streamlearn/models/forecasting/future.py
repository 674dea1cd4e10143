"""The regressors' values for the steps ahead, from a table."""

from collections import defaultdict

import numpy as np

from streamlearn.errors import DataError
from streamlearn.io.block import Floats
from streamlearn.messages import counted
from streamlearn.models.forecasting.table import (
    OFFSET,
    REGRESSORS,
    TIME,
    Key,
    SeriesReader,
    series_name,
)
from streamlearn.models.forecasting.timeline import Timeline


class FutureRegressors:
    """Rows are matched to steps by their times. If there are none, they are taken in order."""

    def __init__(self, reader: SeriesReader) -> None:
        self._layout = reader.layout
        self._rows: dict[Key, list[Floats]] = defaultdict(list)
        for rows, keys, codes in reader:
            order = np.argsort(codes, kind="stable")
            parts = np.split(rows[order], np.flatnonzero(np.diff(codes[order])) + 1)
            for key, own in zip(keys, parts, strict=True):
                self._rows[key].append(own)

    def for_series(self, key: Key, timeline: Timeline | None, horizon: int | None) -> Floats:
        """Return the regressors for `horizon` steps, or for as many as the table has."""
        layout = self._layout
        width = REGRESSORS + len(layout.regressors)
        rows = np.concatenate([np.empty((0, width)), *self._rows[key]])
        rows = rows[np.argsort(rows[:, TIME], kind="stable")]
        n_given = len(rows)
        if timeline and layout.has_times:
            rows = rows[rows[:, TIME] > timeline.last_in_utc]
        if len(rows) < (horizon or 1):
            is_past = timeline and n_given and not len(rows)
            hint = f"\nThe next step is {timeline.labels(np.array([1]))[0]}" if is_past else ""  # type: ignore[union-attr]
            raise DataError(
                f"{layout.name}: {series_name(key)} needs regressors for "
                f"{counted(horizon or 1, 'step')} after its last row, but this has {len(rows):,}"
                + hint
            )
        rows = rows[:horizon]
        if timeline and layout.has_times:
            steps = timeline.after(rows[:, TIME], rows[:, OFFSET], layout.locator(rows))[1]
            if steps.max() > 1:
                at = int((steps > 1).argmax())
                [absent] = timeline.labels(np.array([at + 1]))
                raise DataError(f"{layout.locate(rows[at])}: expected a row for {absent} first")
        return rows[:, REGRESSORS:]
