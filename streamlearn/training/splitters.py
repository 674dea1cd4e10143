"""Which rows are held out, and which fold each row falls in. Every learner asks here.

Rows are numbered in the order of the input, counting only those with a label. Each has a random
draw that depends on its number and the seed alone, and the holdout is the rows with the lowest
draws. So all learners are tested on the same rows, and their summaries can be compared.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from streamlearn._core.records import uniform
from streamlearn.io.batch_arrays import AnyBatch, n_values, rows_of, taken
from streamlearn.io.block import Floats

HOLDOUT_SHARE, MAX_HOLDOUT_ROWS, MIN_HOLDOUT_ROWS = 0.1, 100_000, 10
MAX_KEPT_ROWS, MAX_KEPT_VALUES = 10_000, 1 << 21  # of a holdout that stays in memory
FOLDS = 5


def holdout_draws(seed: int, first_row: int, n_rows: int) -> Floats:
    """Return each row's draw, from 0 to 1. The spool stores the same draw with each row."""
    return uniform(seed, first_row, n_rows)


def holdout_share(n_rows: int) -> float:
    """Return the draw below which a row is held out: 0 if too few rows would be."""
    share = min(HOLDOUT_SHARE, MAX_HOLDOUT_ROWS / max(n_rows, 1))
    return share if share * n_rows >= MIN_HOLDOUT_ROWS else 0


def fold_numbers(seed: int, first_row: int, n_rows: int, n_folds: int = FOLDS) -> NDArray[np.intp]:
    """Return each row's fold. Each run of `n_folds` rows has one row of each, in a random turn."""
    runs, places = np.divmod(np.arange(first_row, first_row + n_rows), n_folds)
    first_run = first_row // n_folds
    turns = uniform(seed, first_run, n_rows // n_folds + 2)[runs - first_run]
    return (places + (turns * n_folds).astype(np.intp)) % n_folds  # type: ignore[no-any-return]


class StreamingHoldout:
    """Sets the holdout aside in memory during a single pass, whose length is not known.

    Where the whole holdout would pass the limits, it keeps the rows with the lowest draws. A shard
    of a cluster may use only its `part` of those limits.
    """

    def __init__(self, seed: int, part: float = 1) -> None:
        self._seed = seed
        self._max_rows, self._max_values = part * MAX_KEPT_ROWS, part * MAX_KEPT_VALUES
        self._parts: list[tuple[AnyBatch, Floats]] = []
        self._n_rows = self._n_values = 0
        self._share = HOLDOUT_SHARE  # no kept row has a draw above this

    @property
    def batches(self) -> list[AnyBatch]:
        return [batch for batch, _ in self._parts]

    def _affordable_share(self) -> float:
        rows_limit = self._max_rows / max(self._n_rows, 1)
        return min(self._share, rows_limit, self._max_values / max(self._n_values, 1))

    def split(self, batch: AnyBatch) -> None:
        """Keep a copy of the batch's held-out rows, and mark them in it as not to be learnt."""
        rows = rows_of(batch)
        labelled = np.flatnonzero(~np.isnan(rows["label"]))
        draws = holdout_draws(self._seed, self._n_rows, len(labelled))
        self._n_rows += len(labelled)
        self._n_values += n_values(batch)
        chosen = np.flatnonzero(draws < self._affordable_share())
        if len(chosen):
            self._parts.append((taken(batch, labelled[chosen]), draws[chosen]))
            rows["held_out"][labelled[chosen]] = 1

    def release(self, is_last: bool = False) -> Iterator[AnyBatch]:
        """Yield the kept rows that no longer fit, to be learnt. Small surpluses wait."""
        share = self._affordable_share()
        if share > self._share / (1 if is_last else 4):
            return
        self._share = share
        for index, (batch, draws) in enumerate(self._parts):
            stays = draws < share
            if not stays.all():
                self._parts[index] = taken(batch, np.flatnonzero(stays)), draws[stays]
                yield taken(batch, np.flatnonzero(~stays))
