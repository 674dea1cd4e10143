"""Which rows are held out, and which fold each row falls in. Every learner asks here.

Each row has a draw from 0 to 1, and the holdout is the rows with the lowest draws. So all learners
are tested on the same rows, and their summaries can be compared. A draw is the rank of the row's
key, such as its age or a hash of its group, so that rows with one key fall on one side. Without
a key it is random, from the seed and the row's number among those that have a label.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from streamlearn._core.records import uniform
from streamlearn.io.batch_arrays import AnyBatch, n_values, rows_of, taken
from streamlearn.io.block import Block, Floats

HOLDOUT_SHARE, MAX_HOLDOUT_ROWS, MIN_HOLDOUT_ROWS = 0.1, 100_000, 10
MAX_KEPT_ROWS, MAX_KEPT_VALUES = 10_000, 1 << 21  # of a holdout that stays in memory
FOLDS = 5
LATEST_SHARE = 0.2  # a span of time is one case, however many rows it has, so it must be longer
HIGHEST_DRAW = 1 - 2**-24
Key = Callable[[Block], Floats]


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


@dataclass(frozen=True)
class Splitter:
    """Gives each row its draw. `splitter_for` of split_choice.py makes one that suits a source.

    Attributes
    ----------
    key : callable or None
        Returns a number for each row of a block. A row whose key is NaN is never held out.
    name : str
        What a summary calls the holdout.
    is_random : bool
        Whether any random rows would test a model as fairly, such as those that a bag left out.
    is_by_time : bool
        If so, only the first fold is a fair test, and the final model must learn it.
    quantiles : pair of arrays, or None
        Some keys in ascending order, and the share of rows below each. None if keys are uniform.
    removed : pair of floats
        The range of draws that an outer split has taken away. The others are spread over 0 to 1.
    """

    seed: int = 0
    key: Key | None = None
    name: str = "held-out rows"
    is_random: bool = True
    is_by_time: bool = False
    quantiles: tuple[Floats, Floats] | None = None
    removed: tuple[float, float] = (0, 0)

    def draws(self, block: Block) -> Floats | None:
        """Return each row's draw, or None if rows are drawn by their numbers."""
        if self.key is None:
            return None
        keys, (low, high) = self.key(block), self.removed
        draws = np.interp(keys, *self.quantiles) if self.quantiles else keys
        if self.is_by_time:
            draws = np.interp(draws, [0, LATEST_SHARE, 1], [0, HOLDOUT_SHARE, 1])
        if high:
            draws = (draws - high) % 1 / (1 - high + low)
        return np.fmin(draws, HIGHEST_DRAW)

    def folds(
        self, draws: Floats | None, first_row: int, n_rows: int, n_folds: int = FOLDS
    ) -> NDArray[np.intp]:
        """Return the fold of each of some rows, given their draws and their numbers."""
        if self.key is None or draws is None:
            return fold_numbers(self.seed, first_row, n_rows, n_folds)
        return (draws * n_folds).astype(np.intp)

    def without(self, low: float, high: float) -> Self:
        """Return a splitter for the rows that are left once this range of draws is held out."""
        return replace(self, removed=(low, high))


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

    def split(self, batch: AnyBatch, given: Floats | None = None) -> None:
        """Keep a copy of the batch's held-out rows, and mark them in it as not to be learnt.

        `given` is the result of `Splitter.draws`.
        """
        rows = rows_of(batch)
        labelled = np.flatnonzero(~np.isnan(rows["label"]))
        draws = holdout_draws(self._seed, self._n_rows, len(labelled))
        if given is not None:  # ties are broken, in case one key has more rows than can be kept
            draws = given[labelled] + draws * 2**-32
        self._n_rows += len(labelled)
        self._n_values += n_values(batch)
        chosen = np.flatnonzero(draws < self._affordable_share())
        if len(chosen):
            self._parts.append((taken(batch, labelled[chosen]), draws[chosen]))
            rows["held_out"][labelled[chosen]] = 1

    def release(self, is_last: bool = False) -> Iterator[AnyBatch]:
        """Yield the kept rows that no longer fit, to be learnt. Small surpluses wait."""
        share = self._affordable_share()
        # Low draws may come together, as in rows that are sorted by time.
        room = self._max_values * self._n_rows / max(self._n_values, 1)
        most = int(min(self._max_rows, room))
        if sum(len(draws) for _, draws in self._parts) > 8 * most + MIN_HOLDOUT_ROWS:
            kept = np.concatenate([draws for _, draws in self._parts])
            share = min(share, np.partition(kept, most)[most])
        elif share > self._share / (1 if is_last else 4):
            return
        self._share = share
        for index, (batch, draws) in enumerate(self._parts):
            stays = draws < share
            if not stays.all():
                self._parts[index] = taken(batch, np.flatnonzero(stays)), draws[stays]
                yield taken(batch, np.flatnonzero(~stays))
