"""The two forms of batch, hashed and dense, and their arrays as NumPy sees them."""

from collections.abc import Iterator
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from streamlearn._core.batch import Batch

ROW = np.dtype(
    [(name, "f4") for name in ("label", "weight", "base")]
    + [(name, "u4") for name in ("line", "held_out", "section", "tag")]
)


DENSE_ROW = np.dtype([("label", "f8"), ("weight", "f8"), ("held_out", "?")], align=True)


class DenseBatch:
    """Rows whose numbers stay as they are, in a matrix, perhaps with hashed features beside it."""

    def __init__(self, matrix: Any, hashed: Batch | None = None, rows: Any = None) -> None:
        self.matrix, self.hashed = matrix, hashed
        self.rows = np.zeros(matrix.shape[0], DENSE_ROW) if rows is None else rows

    def __len__(self) -> int:
        return len(self.rows)


AnyBatch = Batch | DenseBatch
SomeBatch = TypeVar("SomeBatch", bound=AnyBatch)


def n_values(batch: AnyBatch) -> int:
    if isinstance(batch, DenseBatch):
        return int(batch.matrix.size) + (n_values(batch.hashed) if batch.hashed else 0)
    return batch.size[2]


def rows_of(batch: AnyBatch) -> NDArray[np.void]:
    """Return a writable record for each row, with its "label", "weight" and "held_out"."""
    if isinstance(batch, DenseBatch):
        return batch.rows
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


def taken(batch: SomeBatch, rows: Any) -> SomeBatch:
    """Return a new batch of the rows with these numbers."""
    if isinstance(batch, DenseBatch):
        hashed = None if batch.hashed is None else taken(batch.hashed, rows)
        return DenseBatch(batch.matrix[rows], hashed, batch.rows[rows])  # type: ignore[return-value]
    part: Any = Batch()
    part.source, part.first_line = batch.source, batch.first_line
    part.extend(batch, np.ascontiguousarray(rows, np.uint32))
    return part  # type: ignore[no-any-return]


def in_pieces(batch: Batch, most_rows: int) -> Iterator[Batch]:
    for first in range(0, len(batch), most_rows):
        rows = np.arange(first, min(first + most_rows, len(batch)))
        yield batch if len(rows) == len(batch) else taken(batch, rows)
