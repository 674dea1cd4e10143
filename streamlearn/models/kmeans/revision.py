"""Replacing a stream's centres by better ones that were found on its sample."""

from typing import NamedTuple

import numpy as np

from streamlearn._core.kmeans import Centres
from streamlearn.models.kmeans.sample import (
    Doubles,
    Indices,
    Labels,
    WeightedSample,
    nanoseconds_per_row,
)
from streamlearn.models.kmeans.search import CentreSearch, Solution

_FLOWS_PER_CENTRE = 4  # smaller overlaps are only a few rows near a border
_FAR_TIGHTER = 4
_AT_REST = 0.005  # the share of the weight that may have crossed a border
_TINY = 1e-300


class Effort(NamedTuple):
    """The budget of a revision: an estimated time, and bounds on its passes and its rows."""

    nanoseconds: float
    least: float
    most: float
    rows: int  # a larger sample is thinned for the search, and used whole to finish
    rows_per_centre: int
    tolerance: float  # of the final iteration


IN_PASSING = Effort(0, 0, 0, 4096, 16, 1e-3)
SURPRISED = Effort(0, 7, 7, 4096, 16, 1e-3)  # enough for one swap
ON_DEMAND = Effort(1e7, 16, 200, 4096, 32, 1e-4)
THOROUGH = Effort(2e8, 100, 2000, 16_384, 64, 1e-6)


class Origins(NamedTuple):
    """The centres before a revision, and the labels and weights of the sample's rows."""

    centres: Centres
    labels: Labels
    own: Doubles  # the part of each weight that is the row's own


class _Flows(NamedTuple):
    """The pairs of an old and a new cluster that share rows."""

    pairs: Indices  # old * k + new
    pair_of_row: Indices
    k: int

    @classmethod
    def between(cls, old_labels: Labels, found: Solution) -> "_Flows":
        return cls(
            *np.unique(old_labels * np.int64(found.k) + found.labels, return_inverse=True), found.k
        )

    def largest(self, weights: Doubles) -> tuple[Indices, Indices, Doubles]:
        """Old clusters, new clusters and shared weights, in descending order of those."""
        shared = np.bincount(self.pair_of_row, weights).astype(np.float64, copy=False)
        order = np.argsort(-shared, kind="stable")[: _FLOWS_PER_CENTRE * self.k]
        return *np.divmod(self.pairs[order], self.k), shared[order]


def unsampled(weights: Doubles, own: Doubles) -> Doubles:
    """The weight of the other rows that each stands for: never zero, so that it can be scaled."""
    return np.maximum(weights - own, 1e-12 * weights + _TINY)


def is_at_rest(sample: WeightedSample, old: Origins, found: Solution) -> bool:
    """Whether the centres still have their rows, so that a step of Lloyd's would change little."""
    moved = sample.total(old.labels != found.labels)
    all_have_rows = np.bincount(found.labels, minlength=found.k).all()
    return bool(all_have_rows and moved < _AT_REST * sample.weights.sum())


def searched(
    search: CentreSearch, found: Solution, k: int, effort: Effort, exact: bool
) -> Solution:
    """The best k centres that so much effort finds, beginning with those `found`."""
    start = found.centres.positions
    if not effort.most and found.k == k:
        return search.polished(found, 1)
    size = max(effort.rows, effort.rows_per_centre * k)
    sample, _, _ = search.sample.thinned(size, found.labels, found.distances, found.k, search.rng)
    one_pass = len(sample) * nanoseconds_per_row(k, sample.points.values_per_row)
    one_pass += 4 * k * len(search.scale)  # to move the centres
    passes = max(min(effort.nanoseconds / one_pass, effort.most), effort.least)
    explorer = CentreSearch(sample, search.scale, search.rng, search.threads)
    best = explorer.best(start, k, passes, exact and sample is search.sample)
    if sample is not search.sample:
        # Fitted to fewer rows, it needs to beat the old centres on all of them.
        best = search.polished(search.solution(best.centres.positions), 1)
        best = found if found.k == k and found.cost < best.cost else best
    return search.polished(best, min(int(passes / 8), 100), effort.tolerance)


def succeeding(
    search: CentreSearch, old: Origins, found: Solution, exact: bool, renumber: bool
) -> tuple[Centres, Labels]:
    """The centres that take over from the old ones, with their mass, and the new labels."""
    means = search.means(found.centres.positions, found.labels)
    flows = _Flows.between(old.labels, found)
    positions = means.positions
    if not exact:
        errors = _inherited_errors(search, old, found, flows)
        errors /= np.maximum(means.mass, _TINY)[:, None]
        positions = np.add(positions, errors, out=errors)
    sources, targets, _ = flows.largest(search.sample.weights)
    overlaps = [] if renumber else list(zip(sources.tolist(), targets.tolist(), strict=True))
    order = _numbering(overlaps, means.mass)
    centres = search.centres(positions[order])
    centres.mass[:] = means.mass[order]
    if search.sample.points.has_missing:
        centres.absent[:] = means.absent[order]
    numbers = np.zeros(found.k, np.int32)
    numbers[order] = np.arange(len(order))
    return centres, numbers[found.labels]


def _inherited_errors(
    search: CentreSearch, old: Origins, found: Solution, flows: _Flows
) -> Doubles:
    """What the rows outside the sample add to each new cluster's sum: a control variate.

    An old centre is the exact mean of its rows, so the error of their sample's sum is known. It is
    shared among the new clusters that take those rows. A far tighter one gets less, since the error
    then came from the proportions of the old cluster's parts.
    """
    points, k = search.sample.points, len(old.centres)
    sampled = search.means(old.centres.positions, old.labels)
    errors = old.centres.positions - sampled.positions
    errors *= sampled.mass[:, None]

    estimated = WeightedSample(points, unsampled(search.sample.weights, old.own))
    middles = search.means(old.centres.positions, old.labels, estimated.weights)
    old_mass, old_cost = estimated.sizes_and_inertias(
        old.labels, middles.distances(points, old.labels), k
    )
    new_mass, new_cost = estimated.sizes_and_inertias(found.labels, found.distances, found.k)
    sources, targets, shared = flows.largest(estimated.weights)
    was, now = old_cost[sources] / old_mass[sources], new_cost[targets] / new_mass[targets]
    likeness = np.divide(_FAR_TIGHTER * now, was, np.ones_like(was), where=_FAR_TIGHTER * now < was)
    shares = likeness * shared / old_mass[sources]
    inherited = np.zeros_like(found.centres.positions)
    for source, target, share in zip(
        sources.tolist(), targets.tolist(), shares.tolist(), strict=True
    ):
        inherited[target] += share * errors[source]
    return inherited


def _numbering(overlaps: list[tuple[int, int]], mass: Doubles) -> list[int]:
    """The clusters that have rows, each under its old number if it can; the others by size."""
    alive = [new for new in np.argsort(-mass, kind="stable").tolist() if mass[new] > 0]
    unplaced, targets = set(alive), {}
    for old, new in overlaps:
        if new in unplaced and old < len(alive) and old not in targets:
            targets[old] = new
            unplaced.remove(new)
    others = (new for new in alive if new in unplaced)
    return [targets[number] if number in targets else next(others) for number in range(len(alive))]
