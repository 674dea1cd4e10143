"""A batch's arrays, seen from NumPy."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamlearn._core.batch import Batch

ROW = np.dtype(
    [(name, "f4") for name in ("label", "weight", "base")]
    + [(name, "u4") for name in ("line", "held_out", "section", "tag")]
)


def rows_of(batch: Batch) -> NDArray[np.void]:
    """A writable view of the batch's `sl_row`s."""
    return np.frombuffer(batch.arrays()[0], ROW)


def hashes_of(batch: Batch) -> NDArray[np.uint32]:
    return np.frombuffer(batch.arrays()[3], np.uint32)


def taken(batch: Batch, rows: Any) -> Batch:
    part = Batch()
    part.source, part.first_line = batch.source, batch.first_line
    part.extend(batch, np.ascontiguousarray(rows, np.uint32))
    return part
