"""Whether shards have such different labels that the average of their models would be poor.

The measure is the share of the labels' entropy, or variance, that knowing the shard explains, less
what chance would explain among so few rows. It needs only running sums.
"""

import math
from typing import Any

import numpy as np

from streamlearn.errors import MergeError
from streamlearn.io.block import Floats
from streamlearn.messages import either, quoted

MOST_EXPLAINED = 0.05


def _shift_error(cause: str) -> MergeError:
    cluster = either(python="client", command="--scheduler")
    return MergeError(
        f"{cause}\nAn average of such models predicts badly. Deal the rows to the shards at "
        f"random, or train on all the files at once, on one machine or with {cluster}"
    )


def _by_chance(freedom: int) -> float:
    """An upper bound on the 99.9th percentile of chi-squared (Laurent and Massart)."""
    return freedom + 2 * math.sqrt(7 * freedom) + 14


class ClassMix:
    def __init__(self) -> None:
        self._counts, self._within = np.zeros(0), 0.0
        self._n_shards = 0
        self._row_weights = 0.0  # the sum, over shards, of the weight of one of its rows
        # For each class, the least and the greatest share that it has of a shard, and whose it is.
        self._shares, self._names = np.zeros((2, 0)), np.zeros((2, 0), object)
        self._first = ""

    def add(self, name: str, counts: Floats, rows: int) -> None:
        if not (weight := counts.sum()):
            return
        self._first, late = self._first or name, len(counts) - len(self._counts)
        self._counts = np.pad(self._counts, (0, late)) + counts
        self._within += weight * _entropy(counts)
        self._n_shards, self._row_weights = self._n_shards + 1, self._row_weights + weight / rows
        shares = counts / weight
        earlier = shares if self._n_shards == 1 else np.zeros(late)
        self._shares = np.c_[self._shares, np.array([earlier, earlier])]
        self._names = np.c_[self._names, np.full((2, late), self._first, object)]
        beyond = np.array([shares < self._shares[0], shares > self._shares[1]])
        self._shares, self._names[beyond] = np.where(beyond, shares, self._shares), name

    def check(self, target: Any) -> None:
        if self._n_shards < 2:
            return
        total = self._counts.sum() * _entropy(self._counts)
        freedom = (self._n_shards - 1) * (int(np.count_nonzero(self._counts)) - 1)
        chance = _by_chance(freedom) / 2 * self._row_weights / self._n_shards
        if total - self._within > max(MOST_EXPLAINED * total, chance):
            low, high = self._shares
            k = int(np.argmax(np.sqrt(high) - np.sqrt(low)))
            raise _shift_error(
                f"the shards have sharply different label mixes: {quoted(target.names[k])} is "
                f"{low[k]:.1%} of {self._names[0, k]}, but {high[k]:.1%} of {self._names[1, k]}"
            )


def _entropy(counts: Floats) -> float:
    shares = counts[counts > 0] / counts.sum()
    return float(-(shares * np.log(shares)).sum())


class NumericMix:
    def __init__(self) -> None:
        self._sums, self._within = np.zeros(3), 0.0  # as in `LinearLearner.target.sums`
        self._n_shards, self._row_weights = 0, 0.0
        self._low, self._high = (math.inf, ""), (-math.inf, "")

    def add(self, name: str, sums: Floats, rows: int) -> None:
        if not sums[0]:
            return
        self._sums, self._within = self._sums + sums, self._within + _squares(sums)
        self._n_shards, self._row_weights = self._n_shards + 1, self._row_weights + sums[0] / rows
        mean = (float(sums[1] / sums[0]), name)
        self._low, self._high = min(self._low, mean), max(self._high, mean)

    def check(self, target: Any) -> None:
        if self._n_shards < 2 or (total := _squares(self._sums)) <= 1e-9 * self._sums[2]:
            return
        chance = _by_chance(self._n_shards - 1) * self._row_weights / self._n_shards
        if total - self._within > max(MOST_EXPLAINED, chance / self._sums[0]) * total:
            low, high = (
                f"{target.centre + target.scale * mean:.4g} in {name}"
                for mean, name in (self._low, self._high)
            )
            raise _shift_error(
                f"the shards differ sharply in their labels: the mean is {low}, but {high}"
            )


def _squares(sums: Floats) -> float:
    """Return the sum of squared deviations from the mean."""
    return float(sums[2] - sums[1] ** 2 / sums[0])
