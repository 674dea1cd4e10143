"""A weighted sample of rows, and operations that take either dense or sparse rows."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamlearn._core.kmeans import Centres, Labelling, Points

Doubles = NDArray[np.float64]
Labels = NDArray[np.int32]
Indices = NDArray[np.intp]

_NANOSECONDS_PER_TASK = 60_000  # less work than this does not pay for handing it to a thread


def dense(matrix: Any) -> Doubles:
    return np.asarray(matrix if isinstance(matrix, np.ndarray) else matrix.toarray(), np.float64)


def take(matrix: Any, rows: Indices) -> Any:
    return matrix.take(rows, axis=0) if isinstance(matrix, np.ndarray) else matrix[rows]


def stack(matrices: Sequence[Any]) -> Any:
    if isinstance(matrices[0], np.ndarray):
        return matrices[0] if len(matrices) == 1 else np.concatenate(matrices)
    from scipy import sparse

    return sparse.vstack(matrices, format="csr")


def are_blank(points: Points) -> NDArray[np.bool_]:
    """Which rows have no value at all. They belong to no cluster."""
    return np.asarray(np.isnan(points.matrix).all(axis=1))


def nanoseconds_per_row(k: int, values_per_row: float) -> float:
    """Roughly what it takes to label a row. Effort is planned by this, never by the clock."""
    return 8 + values_per_row / 4 + k * (values_per_row + 4) / 100


def assign(
    centres: Centres,
    points: Points,
    threads: int = 1,
    barred: Labels | None = None,
    measures: bool = True,
) -> tuple[Labels, Doubles]:
    """Each row's nearest centre, other than its barred one, and its squared distance to it.

    Unless it `measures`, the distances are left empty, which is quicker.
    """
    job = Labelling(centres, points, barred, measures)
    work = len(points) * nanoseconds_per_row(len(centres), points.values_per_row)
    for _ in range(1, min(threads, int(work / _NANOSECONDS_PER_TASK))):
        _pool(os.getpid()).submit(job.help)
    return job.result()


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """Starting threads takes as long as a mini-batch, so they stay. They do not survive a fork."""
    return ThreadPoolExecutor(thread_name_prefix="streamlearn-kmeans")


class WeightedSample(NamedTuple):
    points: Points
    weights: Doubles

    def __len__(self) -> int:
        return len(self.weights)

    def total(self, values: Doubles) -> float:
        return float((self.weights * values).sum())  # not BLAS, whose rounding varies by CPU

    def by_cluster(self, labels: Labels, k: int, values: Doubles | float = 1) -> Doubles:
        return np.bincount(labels, self.weights * values, k).astype(np.float64, copy=False)

    def sizes_and_inertias(
        self, labels: Labels, distances: Doubles, k: int
    ) -> tuple[Doubles, Doubles]:
        """Each cluster's weight and cost."""
        return self.by_cluster(labels, k), self.by_cluster(labels, k, distances)

    def importance(self, labels: Labels, distances: Doubles, k: int) -> tuple[Doubles, float]:
        """`base` and `per_distance`: a row's importance is w (base[label] + per_distance distance).

        That is the sum of its shares of the weight, of its cluster's weight and of the cost, which
        bounds its influence on the cost of any centres (Bachem, Lucic and Krause 2017).
        """
        mass, cost = self.by_cluster(labels, k), self.total(distances)
        whole = mass.sum()
        base = 1 / whole + 0.5 / (k * np.maximum(mass, 1e-12 * whole))
        # With no cost so far, any row that is off its centre is sampled.
        return base, 1 / max(cost, 1e-300)

    def thinned(
        self, size: int, labels: Labels, distances: Doubles, k: int, rng: np.random.Generator
    ) -> tuple["WeightedSample", Indices, float]:
        """About `size` rows that stand for these, which they are, and the threshold they met."""
        if len(self) <= size:
            return self, np.arange(len(self)), 0
        base, per_distance = self.importance(labels, distances, k)
        importance = self.weights * (base[labels] + per_distance * distances)
        # The threshold t at which the chances min(1, importance / t) add up to the size.
        ascending = np.sort(importance)
        threshold = (ascending.cumsum()[-size:] / np.arange(1, size + 1)).min()
        chance = np.minimum(importance / threshold, 1)
        # Even steps through the rows, cluster by cluster, give each cluster its share.
        order = rng.permutation(len(self))
        order = order[np.argsort(labels[order].astype(np.min_scalar_type(k)), kind="stable")]
        steps = np.floor(chance[order].cumsum() + rng.random())
        kept = np.sort(order[np.diff(steps, prepend=0) > 0])
        smaller = WeightedSample(
            Points(take(self.points.matrix, kept)), self.weights[kept] / chance[kept]
        )
        return smaller, kept, float(threshold)
