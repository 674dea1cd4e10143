"""A design matrix whose rows lie on many workers, each with columns of its own."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamlearn.distributed.dispatcher import Dispatcher
from streamlearn.distributed.tasks import Shard
from streamlearn.models.linear.sgd.averaging import union
from streamlearn.models.linear.solvers.design import Design, Floats, Problem, Sums


class DistributedDesign(Design):
    """Over the finished designs in `shard.kept.design`. A pass is one round on the cluster."""

    def __init__(self, dispatcher: Dispatcher, bits: int) -> None:
        self._dispatcher, self.bits, self.passes = dispatcher, bits, 0
        self.slots, self._n_rows, self._n_bytes = dispatcher.reduce(_extent, _joined)
        dispatcher.prepare(_align, self.slots)

    @property
    def n_rows(self) -> int:
        return int(self._n_rows)

    @property
    def width(self) -> int:
        return len(self.slots)

    @property
    def n_bytes(self) -> int:
        return int(self._n_bytes)

    def columns(self, hashes: Iterable[int]) -> NDArray[np.intp]:
        slots = np.fromiter(hashes, np.int64) % (1 << self.bits)
        at = self.slots.searchsorted(slots) % self.width
        return np.where(self.slots[at] == slots, at, -1)

    def sums(self, problem: Problem, weights: Floats, curvature: int = 0) -> Sums:
        self.passes += 1
        sums: Sums = self._dispatcher.reduce(_gradient, Sums.plus, problem, weights, curvature)
        return sums


def _extent(shard: Shard) -> tuple[Any, int, int]:
    design: Design = shard.kept.design
    return np.sort(design.slots), design.n_rows, design.n_bytes


def _joined(a: Any, b: Any) -> tuple[Any, int, int]:
    return union(a[0], b[0])[0], a[1] + b[1], a[2] + b[2]


def _align(shard: Shard, slots: NDArray[np.uint32]) -> None:
    shard.kept.columns = slots.searchsorted(shard.kept.design.slots)


def _gradient(shard: Shard, problem: Problem, weights: Floats, curvature: int) -> Sums:
    design: Design = shard.kept.design
    n = len(weights)
    gradient, second = np.zeros(n), np.zeros((n,) * curvature or 0)
    if not design.n_rows:
        return Sums(0.0, 0.0, 0.0, 0.0, gradient, second)
    at = np.add.outer(np.arange(0, n, n // problem.n_outputs), shard.kept.columns).ravel()
    own = design.sums(problem, weights[at], curvature)
    gradient[at] = own.gradient
    if curvature == 1:
        second[at] = own.curvature
    elif curvature == 2:  # the columns are in another order, so both triangles are needed
        second[np.ix_(at, at)] = np.tril(own.curvature) + np.tril(own.curvature, -1).T
    return own._replace(gradient=gradient, curvature=second)
