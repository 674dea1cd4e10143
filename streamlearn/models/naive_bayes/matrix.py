"""A NumPy matrix is already what the statistics take, so it need not be made into a table."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from streamlearn._core.bayes import MAX_NUMBER
from streamlearn.models.naive_bayes.columns import Rows

CELLS_AT_A_TIME, CELLS_IN_CACHE = 1 << 19, 1 << 16


def is_plain(X: Any) -> bool:
    """Whether X is a matrix with no bad row."""
    if type(X) is not np.ndarray or X.ndim != 2 or X.dtype.kind not in "fiu" or not X.size:
        return False
    # In pieces, so that the second look at each finds it in the cache.
    step = CELLS_IN_CACHE // X.shape[1] + 1
    pieces = (X[start : start + step] for start in range(0, len(X), step))
    return all(
        -MAX_NUMBER
        <= float(np.fmin.reduce(p, None))
        <= float(np.fmax.reduce(p, None))
        <= MAX_NUMBER
        for p in pieces
    )


def parts(X: Any, first: int = 0) -> Iterator[tuple[slice, Rows]]:
    step = CELLS_AT_A_TIME // X.shape[1] + 1
    for start in range(first, len(X), step):
        chosen = slice(start, start + step)
        yield chosen, Rows(np.ascontiguousarray(X[chosen], float), None)
