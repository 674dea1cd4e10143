"""Bounded summaries of a column, each fed an array at a time."""

import math
import sys
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from streamlearn._core.value_counts import hashes_below, merged_counts
from streamlearn.io.block import Floats

MOST_BINS = 32


class ValueCounts:
    """The count of each value: exact up to `capacity` values, and then estimated.

    Counts follow Misra and Gries (1982), without the subtraction: each is short by at most
    `error`. The number of values follows from their smallest hashes (Bar-Yossef et al. 2002).
    """

    def __init__(self, capacity: int) -> None:
        self.values, self.counts, self.error = np.zeros(0), np.zeros(0, np.int64), 0
        self._capacity, self._hashes = capacity, np.zeros(0, np.uint64)

    def add(self, ordered: Floats) -> None:
        values, counts = merged_counts(self.values, self.counts, ordered)
        if self.error or len(values) > self._capacity:
            hashes = hashes_below(values, self._hashes[-1] if self.error else 2**64 - 1)
            hashes = np.sort(np.append(self._hashes, hashes))
            self._hashes = hashes[_run_starts(hashes)[: self._capacity]]
        dropped = _nth_largest(counts, self._capacity + 1)
        kept = np.flatnonzero(counts > dropped)
        self.values, self.counts, self.error = values[kept], counts[kept], self.error + dropped

    def distinct(self) -> int:
        if not self.error:
            return len(self.values)
        estimate = (self._capacity - 1) * 2.0**64 / float(self._hashes[-1])
        return max(round(estimate), self._capacity + 1)

    def top(self, most: int) -> list[tuple[float, int]]:
        order = np.flatnonzero(self.counts >= _nth_largest(self.counts, most))
        order = order[(-self.counts[order]).argsort(kind="stable")[:most]]
        return list(zip(self.values[order].tolist(), self.counts[order].tolist(), strict=True))

    def quantiles(self, shares: Sequence[float]) -> list[float]:
        """Interpolate quantiles as NumPy and pandas do. The counts must be exact."""
        ends = self.counts.cumsum()
        parts, ranks = np.modf(np.array(shares) * (ends[-1] - 1))
        low, high = (self.values[ends.searchsorted(ranks + up, "right")] for up in (0, parts > 0))
        return list(np.where(low == high, low, low * (1 - parts) + high * parts).tolist())


def _nth_largest(counts: Any, n: int) -> int:
    """Return 0 if there are fewer."""
    if len(counts) < n:
        return 0
    if np.count_nonzero(counts > 1) < n:  # as is usual where the values are many
        return 1
    return int(np.partition(counts, -n)[-n])


def _run_starts(ordered: Any) -> Any:
    is_new = np.ones(len(ordered), bool)
    np.not_equal(ordered[1:], ordered[:-1], out=is_new[1:])
    return is_new.nonzero()[0]


def _lengths(starts: Any, end: int) -> Any:
    """As `np.diff` with `append`, which is many times slower on a short array."""
    return np.concatenate([starts[1:], [end]]) - starts


class Moments:
    """Means and co-moments of some variables, by Chan, Golub and LeVeque's update.

    They are in units of the largest values so far, so that squares neither overflow nor underflow.
    """

    def __init__(self, width: int) -> None:
        self.count, self._units = 0, np.full(width, sys.float_info.min)
        self._means, self._sums = np.zeros(width), np.zeros((width, width))

    def add(self, values: Floats) -> None:
        """Add observations, given as a matrix with a row for each variable."""
        if not (count := values.shape[1]):
            return
        units = np.ldexp(0.5, np.frexp(np.maximum(self._units, np.abs(values).max(axis=1)))[1])
        shrink, self._units = self._units / units, units
        values = values / units[:, None]
        means = values[:, 0] + (values - values[:, :1]).mean(axis=1)  # exact for a constant
        values -= means[:, None]
        shift, total = means - self._means * shrink, self.count + count
        self._sums = self._sums * shrink * shrink[:, None] + np.einsum("in,jn", values, values)
        self._sums += shift * shift[:, None] * (self.count * count / total)
        self._means, self.count = self._means * shrink + shift * (count / total), total

    def mean(self) -> float:
        return float(self._means[0] * self._units[0])

    def deviation(self) -> float | None:
        if self.count < 2:
            return None
        deviation = math.sqrt(self._sums[0, 0] / (self.count - 1)) * float(self._units[0])
        return deviation if math.isfinite(deviation) else None

    def correlation(self) -> float | None:
        (xx, xy), (_, yy) = self._sums.tolist()
        return max(-1.0, min(float(xy / math.sqrt(xx * yy)), 1.0)) if xx * yy else None


class Quantiles:
    """A stack of compactors (Manku et al. 1998), in which a value of level h stands for 2**h.

    A full level is sorted, and every second value goes up. That moves a rank by at most the
    level's weight, and the choice of odd or even places alternates, so that the errors cancel.
    """

    def __init__(self, capacity: int) -> None:
        self._capacity, self._levels, self._turns = capacity, dict[int, Floats](), Counter[int]()

    def add(self, ordered: Floats) -> None:
        level = 0
        while True:
            if len(ordered) <= self._capacity and level in self._levels:
                ordered = np.sort(np.append(self._levels.pop(level), ordered))
            if len(ordered) <= self._capacity:
                self._levels[level] = ordered.copy()
                return
            self._turns[level] += 1
            ordered, level = ordered[self._turns[level] % 2 :: 2], level + 1

    def at(self, shares: Sequence[float]) -> list[float]:
        values = np.concatenate(list(self._levels.values()))
        weights = np.repeat([2.0**h for h in self._levels], list(map(len, self._levels.values())))
        order = np.argsort(values)
        ends = np.cumsum(weights[order])
        return list(map(float, values[order[ends.searchsorted(np.array(shares) * ends[-1])]]))


class Distribution:
    """Range, moments, quantiles and an exact histogram, whose bins double as the range grows."""

    def __init__(self, capacity: int) -> None:
        self.low, self.high, self.is_whole = math.inf, -math.inf, True
        self.moments, self.quantiles = Moments(1), Quantiles(capacity)
        self.edges, self.counts, self._width = np.zeros(1), np.zeros(0, np.int64), 0.0

    def add(self, ordered: Floats) -> None:
        if not len(ordered):
            return
        self.moments.add(ordered[None])
        self.quantiles.add(ordered)
        self.is_whole = self.is_whole and bool((ordered == np.rint(ordered)).all())
        if ordered[0] < self.low or ordered[-1] > self.high:
            self.low = float(min(self.low, ordered[0]))
            self.high = float(max(self.high, ordered[-1]))
            self._widen()
        self.counts += _lengths(ordered.searchsorted(self.edges[:-1]), len(ordered))

    def _widen(self) -> None:
        """Cover the new range. Edges are multiples of a power of two, so old bins nest."""
        least = max(
            self.high / MOST_BINS - self.low / MOST_BINS, math.ulp(max(-self.low, self.high))
        )
        self._width = max(2.0 ** math.ceil(math.log2(least)), self._width)
        first, last = (int(end // self._width) for end in (self.low, self.high))
        most, edges = (
            sys.float_info.max,
            np.array([i * self._width for i in range(first, last + 2)]),
        )
        edges[0], edges[-1] = max(edges[0], -most), min(edges[-1], most)
        places = edges.searchsorted(self.edges[:-1], "right") - 1
        self.counts = np.bincount(places, self.counts, len(edges) - 1).astype(np.int64)
        self.edges = edges

    def histogram(self) -> tuple[list[float], list[int]]:
        """Return the edges and the counts. For whole numbers, no bin is narrower than one."""
        if not (self.is_whole and self._width < 1):
            return self.edges.tolist(), self.counts.tolist()
        counts = np.bincount((self.edges[:-1] - self.low).astype(np.intp), self.counts)
        return [self.low + i for i in range(len(counts) + 1)], counts.astype(np.int64).tolist()
