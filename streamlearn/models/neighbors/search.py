"""The exact nearest rows to some queries, among rows that come a block at a time."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamlearn._core.kmeans import Centres, Nearest, Points
from streamlearn.io.block import Floats
from streamlearn.io.pipeline import ordered_map

MOST_QUERIES = 512  # that are searched together, and so stay in the processor's cache
FEWEST_SHARED_PRODUCTS = 1 << 24  # less work does not pay for another thread


class Neighbors(NamedTuple):
    """What `neighbors` returns. Each query has a row, with its nearest neighbour first.

    Attributes
    ----------
    distances : ndarray of shape (n_queries, k)
    indices : ndarray of shape (n_queries, k)
        The neighbours' places among the rows, counted from 0. Of rows that tie, the first wins.
    """

    distances: Floats
    indices: NDArray[np.int64]


def nearest_of(found: tuple[Floats, NDArray[np.int64]], k: int) -> Neighbors:
    return Neighbors(found[0][:, :k], found[1][:, :k])


class Search:
    """`scale` multiplies each column. Query i finds only the rows in the range `visible[i]`.

    Attributes
    ----------
    rows : ndarray of shape (n_queries, k)
        The nearest rows so far, in no order; -1 where there is none yet.
    """

    def __init__(
        self, queries: Any, k: int, scale: Any = None, visible: Any = None, threads: int = 1
    ) -> None:
        n_queries, width = queries.shape
        self._squares, self.rows = np.full((n_queries, k), np.inf), np.full((n_queries, k), -1)
        self.n_rows, self._threads, self._products = 0, threads, queries.size
        scale = np.ones(width) if scale is None else scale
        n_groups = threads * -(-n_queries // (threads * MOST_QUERIES))
        step, self._groups = -(-n_queries // max(n_groups, 1)) or 1, []
        for some in (slice(first, first + step) for first in range(0, n_queries, step)):
            ranges = None if visible is None else visible[some]
            centres = Centres(queries[some], scale, False)
            self._groups.append(Nearest(centres, self._squares[some], self.rows[some], ranges))

    def offer(self, points: Points) -> None:
        """Look among the next rows, which have no gaps."""
        threads = self._threads if len(points) * self._products >= FEWEST_SHARED_PRODUCTS else 1
        for _ in ordered_map(lambda group: group.offer(points, self.n_rows), self._groups, threads):
            pass
        self.n_rows += len(points)

    def result(self) -> Neighbors:
        """Return the neighbours so far, with their squared distances."""
        order = np.lexsort((self.rows, self._squares))
        squares, rows = (np.take_along_axis(each, order, 1) for each in (self._squares, self.rows))
        return Neighbors(squares, rows)
