"""The design matrix, in a temporary file, and the pass that sums a loss and its derivatives."""

import operator
import os
from array import array
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from functools import reduce
from itertools import pairwise
from typing import BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamlearn._core.batch import Batch
from streamlearn._core.exact import PagePacker, sum_pages
from streamlearn._core.linear import Crossing
from streamlearn.io.pipeline import ordered_map
from streamlearn.models.linear.sgd.engine import CONSTANT_HASH

Floats = NDArray[np.float64]
LOSSES = ("squared", "logistic", "poisson")  # the smooth ones
MOST_SHARDS, SHARD_BYTES = 16, 1 << 20
SHARD_BYTES_PER_COLUMN = 128  # as each shard clears and hands over a gradient of its own


class Problem(NamedTuple):
    """`sl_problem` in csrc/linear/exact.h."""

    loss: str
    n_classes: int = 0
    softmax: bool = False
    holdout_fold: int = -1
    importance: Floats | None = None

    @property
    def n_outputs(self) -> int:
        return self.n_classes if self.n_classes > 2 else 1


class Sums(NamedTuple):
    """Weighted sums over rows. Those of disjoint rows add up to those of their union."""

    loss: float
    weight: float
    holdout_loss: float
    holdout_weight: float
    gradient: Floats
    curvature: Floats  # empty, the Hessian's diagonal, or its lower triangle

    def plus(self, other: "Sums") -> "Sums":
        return Sums._make(map(operator.add, self, other))


class Design:
    """Append batches, `finish`, and then ask for `sums` as often as needed."""

    slots: NDArray[np.uint32]  # of each column

    def __init__(self, bits: int, file: BinaryIO, threads: int) -> None:
        self.bits, self._file, self._threads = bits, file, threads
        self._packer, self._bounds = PagePacker(bits), array("Q", [0])
        self.passes = 0

    @property
    def n_rows(self) -> int:
        return self._packer.n_rows

    @property
    def width(self) -> int:
        return len(self._packer.slots())

    @property
    def n_bytes(self) -> int:
        return self._bounds[-1]

    def append(self, batch: Batch, crossing: Crossing) -> None:
        """A row's `held_out` is the number of its fold."""
        for page in self._packer.pages(crossing, batch):
            self._write(page)

    def finish(self) -> None:
        if page := self._packer.rest():
            self._write(page)
        self._file.flush()
        self.slots = np.asarray(self._packer.slots())

    def _write(self, page: bytes) -> None:
        self._file.write(page)
        self._bounds.append(self._bounds[-1] + len(page))

    def columns(self, hashes: Iterable[int]) -> NDArray[np.intp]:
        """The column of each feature, or -1."""
        slots = np.fromiter(hashes, np.int64) % (1 << self.bits)
        return np.asarray(self._packer.column_of)[slots].astype(np.intp) - 1

    def is_constant(self) -> NDArray[np.bool_]:
        return np.equal(self.slots, CONSTANT_HASH % (1 << self.bits))

    def sums(self, problem: Problem, weights: Floats, curvature: int = 0) -> Sums:
        """One pass, with the weights of one output after another.

        `curvature` is 1 for the Hessian's diagonal too, and 2 for each output's block of it.
        """
        n, bounds = len(self.slots) * problem.n_outputs, self._bounds
        if len(weights) != n:
            raise ValueError("there must be a weight for each column")
        self.passes += 1
        # The data alone decides the shards, so that any number of threads adds in the same order.
        room = bounds[-1] // max(SHARD_BYTES, SHARD_BYTES_PER_COLUMN * n)
        count = min(1 << room.bit_length(), MOST_SHARDS, len(bounds) - 1)

        def shard(k: int) -> Sums:
            first, end = ((len(bounds) - 1) * i // count for i in (k, k + 1))
            pages = _pages(self._file.fileno(), bounds[first : end + 1])
            gradient, second = np.zeros(n), np.zeros((n,) * curvature or 0)
            diagonal, hessian = (second if curvature == order else None for order in (1, 2))
            totals = sum_pages(
                pages, problem.n_outputs, *problem, weights, gradient, diagonal, hessian
            )
            return Sums(*totals, gradient, second)

        with closing(ordered_map(shard, range(count), min(self._threads, count))) as shards:
            return reduce(Sums.plus, shards)


def _pages(file: int, bounds: Sequence[int]) -> Iterator[memoryview]:
    """Each overwrites the last. Where malloc gives memory straight back to the system, as it does
    in Dask's workers, a new buffer for each page would triple the time of a pass."""
    buffer = memoryview(bytearray(max(end - start for start, end in pairwise(bounds))))
    for start, end in pairwise(bounds):
        yield buffer[: os.preadv(file, [buffer[: end - start]], start)]
