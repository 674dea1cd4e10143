"""A batch's arrays, seen from NumPy."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamlearn._core.batch import Batch

ROW = np.dtype(
    [(name, "f4") for name in ("label", "weight", "base")]
    + [(name, "u4") for name in ("line", "held_out", "section", "tag")]
)


def rows_of(batch: Batch) -> NDArray[np.void]:
    """Return a writable view of the batch's `sl_row`s."""
    return np.frombuffer(batch.arrays()[0], ROW)


def hashes_of(batch: Batch) -> NDArray[np.uint32]:
    return np.frombuffer(batch.arrays()[3], np.uint32)


def compressed(batch: Batch) -> tuple[NDArray[np.float32], NDArray[np.uint32], NDArray[np.intp]]:
    """Return the batch as the three arrays of a CSR matrix: values, hashes and row offsets."""
    _, sections, _, _, values = batch.arrays()
    hashes = hashes_of(batch)
    starts = np.append(np.frombuffer(sections, np.uint32)[::2], len(hashes))
    starts = np.append(starts[rows_of(batch)["section"]], len(hashes))
    return np.frombuffer(values, np.float32), hashes, starts.astype(np.intp)


def taken(batch: Batch, rows: Any) -> Batch:
    part = Batch()
    part.source, part.first_line = batch.source, batch.first_line
    part.extend(batch, np.ascontiguousarray(rows, np.uint32))
    return part


def in_pieces(batch: Batch, most_rows: int) -> Iterator[Batch]:
    for first in range(0, len(batch), most_rows):
        rows = np.arange(first, min(first + most_rows, len(batch)))
        yield batch if len(rows) == len(batch) else taken(batch, rows)
