"""The regressors' values for the steps ahead, from a table."""

from collections import defaultdict

import numpy as np

from streamlearn.errors import DataError
from streamlearn.io.block import Floats
from streamlearn.models.forecasting.series import TableSeries
from streamlearn.models.forecasting.table import OFFSET, REGRESSORS, TIME, Key, SeriesReader
from streamlearn.text import counted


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

    def for_series(self, series: TableSeries, horizon: int | None) -> Floats:
        """Return the regressors for `horizon` steps, or for as many as the table has."""
        layout, timeline = self._layout, series.model.current_timeline()
        width = REGRESSORS + len(layout.regressors)
        rows = np.concatenate([np.empty((0, width)), *self._rows[series.key]])
        rows = rows[np.argsort(rows[:, TIME], kind="stable")]
        if timeline and layout.has_times:
            rows = rows[rows[:, TIME] > timeline.last_in_utc]
        rows = rows[:horizon]
        if len(rows) < (horizon or 1):
            raise DataError(
                f"{layout.name}: {series.name} needs regressors for "
                f"{counted(horizon or 1, 'step')} after its last row, but this has {len(rows):,}"
            )
        if timeline and layout.has_times:
            steps = timeline.after(rows[:, TIME], rows[:, OFFSET], layout.locator(rows))[1]
            if steps.max() > 1:
                at = int((steps > 1).argmax())
                [absent] = timeline.labels(np.array([at + 1]))
                raise DataError(f"{layout.locate(rows[at])}: expected a row for {absent} first")
        return rows[:, REGRESSORS:]
