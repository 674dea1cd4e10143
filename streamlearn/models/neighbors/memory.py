"""The rows that a model of neighbours remembers, as a dense matrix."""

from typing import Any

import numpy as np

from streamlearn._core.batch import Batch
from streamlearn.io.batch_arrays import compressed

OWN_COLUMNS, SHARED_COLUMNS = 1024, 256


class Columns:
    """Gives each feature a column, in the order in which they came. Later ones share a few.

    Column 0 stands for all the features of a query that no remembered row has had. Widths are
    multiples of 8, so that a new column changes no sum's rounding.
    """

    def __init__(self, hashes: Any = ()) -> None:
        self.hashes = np.array(hashes, np.uint32)
        self._order = np.argsort(self.hashes)

    @property
    def width(self) -> int:
        if self._is_full:
            return OWN_COLUMNS + SHARED_COLUMNS
        return 8 * (len(self.hashes) // 8 + 1)

    @property
    def _is_full(self) -> bool:
        return len(self.hashes) == OWN_COLUMNS - 1

    def extended(self, batch: Batch) -> "Columns":
        hashes = compressed(batch)[1]
        if self._is_full or not len(new := hashes[self.numbers(hashes) == 0]):
            return self
        firsts = np.sort(np.unique(new, return_index=True)[1])
        return Columns(np.concatenate([self.hashes, new[firsts]])[: OWN_COLUMNS - 1])

    def numbers(self, hashes: Any) -> Any:
        others = OWN_COLUMNS + hashes % SHARED_COLUMNS if self._is_full else 0
        if not len(self.hashes):
            return np.zeros(len(hashes), np.intp)
        places = self._order.take(self.hashes.searchsorted(hashes, sorter=self._order), mode="clip")
        return np.where(self.hashes[places] == hashes, places + 1, others)

    def matrix(self, batch: Batch) -> Any:
        values, hashes, starts = compressed(batch)
        rows, columns = np.arange(len(batch)).repeat(np.diff(starts)), self.numbers(hashes)
        amounts = np.where(columns, values, np.square(values, dtype=float))
        sums = np.bincount(rows * self.width + columns, amounts, len(batch) * self.width)
        matrix = sums.reshape(len(batch), self.width).astype(np.float32)
        matrix[:, 0] = np.sqrt(sums[:: self.width])
        return matrix


class Memory:
    """A queue of rows. They lie together in a buffer, and move only when they reach its end."""

    def __init__(self, matrix: Any, facts: Any) -> None:
        self._matrix, self._facts = matrix, facts
        self._first, self._end = 0, len(matrix)

    def __len__(self) -> int:
        return self._end - self._first

    @property
    def matrix(self) -> Any:
        return self._matrix[self._first : self._end]

    @property
    def facts(self) -> Any:
        """Each row's label and weight."""
        return self._facts[self._first : self._end]

    def append(self, matrix: Any, facts: Any) -> None:
        """The new rows may be wider than the old."""
        added = matrix.shape[1] - self._matrix.shape[1]
        if added or self._end + len(matrix) > len(self._matrix):
            room, count = len(self) // 4 + len(matrix), len(self)
            self._matrix = np.pad(self.matrix, [(0, room), (0, added)])
            self._facts = np.pad(self.facts, [(0, room), (0, 0)])
            self._first, self._end = 0, count
        new = slice(self._end, self._end + len(matrix))
        self._matrix[new], self._facts[new], self._end = matrix, facts, new.stop

    def keep_latest(self, count: int) -> None:
        self._first = max(self._first, self._end - count)
