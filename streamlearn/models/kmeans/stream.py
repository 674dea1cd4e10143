"""Mini-batch k-means that periodically revises its centres by batch k-means on a bounded sample.

Each centre is the running mean of the rows that were nearest to it. Alone, that stays in the first
local optimum, and fails on sorted input. So the stream also keeps a bounded sample, which favours
rows far from their centre. Whenever the sample is full, batch k-means on it revises the centres,
and it is thinned by half. That happens once per doubling of a steady stream, and sooner when the
data changes, since far rows fill the sample faster.
"""

import copy
import math
from typing import Any, Self

import numpy as np

from streamlearn._core.kmeans import Centres, Points, StreamTotals
from streamlearn.models.kmeans.groups import MIN_GROUP_ROWS, condensed
from streamlearn.models.kmeans.revision import (
    IN_PASSING,
    ON_DEMAND,
    SURPRISED,
    THOROUGH,
    Effort,
    Origins,
    is_at_rest,
    searched,
    succeeding,
    unsampled,
)
from streamlearn.models.kmeans.sample import Doubles, Labels, WeightedSample, assign, stack, take
from streamlearn.models.kmeans.search import CentreSearch

BATCH_ROWS = 65_536
STEP_ROWS = 16_384  # labelled at a time; those after a revision must be labelled again
MAX_BOOST = 2.0**64
FORGOTTEN = 2.0**-64  # a row with less than this share of the weight, under forgetting
STALE_GROWTH = 0.25  # of the weight, since the centres were last revised
STALE_SURPRISE = 0.01  # of the cost


class Stream:
    """All that has been learnt. It does not depend on how the rows were cut into calls.

    Until the first revision there is one centre. `empty` has no rows, but their form and width.
    """

    def __init__(
        self, k: int, empty: Any, capacity: int, seed: int, growth: float, standardize: bool
    ) -> None:
        d, sparse = empty.shape[1], not isinstance(empty, np.ndarray)
        self.k, self.threads = k, 1
        self.centres = Centres(np.zeros((1, d)), np.ones(d), sparse)
        self.moments: Doubles | None = None  # as in sl_kmeans_moments()
        if standardize:
            self.moments = np.zeros((4, d))
            self.moments[0] = 0 if sparse else np.nan
        fields = dict.fromkeys(["n_rows", "weight", "cost", "threshold", "per_distance"], 0)
        self.totals = StreamTotals(
            fields | {"n_sampled": 0, "seed": seed, "boost": 1, "growth": 1},
            np.ones(1),
            capacity,
        )
        self.pieces = [empty]  # the sample's rows
        self.exact = True  # no row has been left out of the sample by chance
        self.scatter = 0.0  # the cost within the groups that `condense` made
        self.condensed_at = 0  # the number of rows when it did
        self.revised = (0, 0.0, 0.0)  # the totals' rows, weight and cost at the last revision
        self.settled = False  # that revision was good enough for its centres to be used
        self.current_at = 0  # the number of rows when the centres were last asked for
        # Moving the centres costs k * d, which a batch of sparse rows must outweigh.
        self.batch_rows = max(BATCH_ROWS, d // 4) if sparse else BATCH_ROWS
        self.forget_at(growth)

    def forget_at(self, growth: float) -> None:
        """Make each row from now on count `growth` times as much as the one before."""
        self.growth = growth
        self._restate(growth=growth)
        if growth > 1:
            self.batch_rows = min(self.batch_rows, math.ceil(math.log(MAX_BOOST, growth)))

    def learn(self, points: Points, weights: Doubles | None) -> None:
        start, n = 0, len(points)
        while start < n:
            totals = self.totals
            if n == 1:  # `absorb` labels one row itself, which is quicker
                stop, part, assigned = 1, points, None
            else:
                to_batch_end = self.batch_rows - totals.n_rows % self.batch_rows
                stop = min(n, start + STEP_ROWS, start + to_batch_end)
                part = points.part(start, stop)
                assigned = assign(self.centres, part, self.threads)
            own = None if weights is None else weights[start:stop]
            before, n_pieces = totals.n_sampled, len(self.pieces)
            try:
                taken = totals.absorb(self.centres, part, assigned, own, self.moments)
                self._collect(points, start, before)
            except KeyboardInterrupt:
                if len(self.pieces) == n_pieces:
                    self._collect(points, start, before)
                raise
            start += taken
            batch_ends = totals.n_rows % self.batch_rows == 0
            if totals.n_sampled == len(totals.weights) or (batch_ends and totals.boost > MAX_BOOST):
                self._revise(SURPRISED if self._is_surprised() else IN_PASSING)
            elif batch_ends:
                self.centres.move()

    def widen(self, d: int) -> None:
        """Add columns to a sparse stream, in which all rows so far have zeros."""

        def padded(array: Doubles, fill: float = 0) -> Doubles:
            return np.append(array, np.full((*array.shape[:-1], d - array.shape[-1]), fill), -1)

        old, rows = self.centres, stack(self.pieces)
        centres = Centres(padded(old.positions), padded(old.scale, 1), True)
        centres.mass[:], centres.pending[:], centres.pull[:] = (
            old.mass,
            old.pending,
            padded(old.pull),
        )
        rows.resize((rows.shape[0], d))
        moments = None if self.moments is None else padded(self.moments)
        self.centres, self.pieces, self.moments = centres, [rows], moments

    def current(self) -> Centres:
        """Centres that take account of every row so far."""
        if self.current_at != self.totals.n_rows:
            self.centres.move()
            has_grown = self.totals.weight > (1 + STALE_GROWTH) * self.revised[1]
            if not self.settled or has_grown or self._is_surprised():
                self._revise(ON_DEMAND)
            self.current_at = self.totals.n_rows
        return self.centres

    def finished(self, k: int, renumber: bool) -> Self:
        """A copy with the best k centres that a thorough search finds, numbered anew or not."""
        new = copy.copy(self)
        new.k = k
        new._revise(THOROUGH, renumber)
        return new

    def sizes_and_inertias(self) -> tuple[Doubles, Doubles]:
        """Each cluster's weight and cost."""
        centres, (sample, _) = self.current(), self._sample()
        sizes, costs = sample.sizes_and_inertias(
            *assign(centres, sample.points, self.threads), len(centres)
        )
        return sizes, costs + self.scatter / self.totals.boost * sizes / sizes.sum()

    @property
    def holds_rows(self) -> bool:
        return self.totals.n_sampled > 0 and self.totals.n_rows > self.condensed_at

    def condense(self, least_rows: int = MIN_GROUP_ROWS) -> None:
        """Replace the sample by the means of groups of its rows: enough to go on learning from."""
        sample, (centres, labels, _) = self._sample()
        groups, group_labels = condensed(self._search(sample), centres, labels, least_rows)
        cost = sample.total(centres.distances(sample.points, labels))
        self.scatter += max(cost - groups.total(centres.distances(groups.points, group_labels)), 0)
        self._keep(groups, groups.weights, group_labels, self.totals.fields(), self.totals.base)
        self.condensed_at = self.totals.n_rows
        if self.moments is not None and not centres.sparse:  # their shift is the first row
            shift, weight, first, second = self.moments
            step = shift + first / np.maximum(weight, 1e-300) - shift  # as the new shift rounds
            step[np.isnan(step)] = 0
            moved = first - step * weight
            self.moments = np.array([shift + step, weight, moved, second - step * (first + moved)])

    def groups(self) -> WeightedSample:
        """The condensed sample, moved so that each centre is the mean of its groups."""
        sample, (centres, labels, _) = self._sample()
        if self.exact or centres.sparse:
            return sample
        errors = centres.positions - self._search(sample).means(centres.positions, labels).positions
        return WeightedSample(Points(sample.points.matrix + errors[labels]), sample.weights)

    def stand_for(self, n_rows: int, moments: Doubles | None, scatter: Doubles) -> None:
        """Take the rows so far as groups of `n_rows` rows, with this scatter in each column."""
        self._restate(n_rows=n_rows)
        self.moments = moments
        self.scatter = float((scatter * self._scale() ** 2).sum())

    def _restate(self, **fields: Any) -> None:
        old, n = self.totals, self.totals.n_sampled
        self.totals = StreamTotals(old.fields() | fields, old.base, len(old.weights))
        for name in ("weights", "own", "labels"):
            getattr(self.totals, name)[:n] = getattr(old, name)[:n]

    def _collect(self, points: Points, start: int, first_slot: int) -> None:
        """Copy the rows that have just been drawn from those of `points` after `start`."""
        if self.totals.n_sampled > first_slot:
            drawn = self.totals.rows[first_slot : self.totals.n_sampled]
            self.pieces.append(take(points.matrix, drawn + start if start else drawn))

    def _sample(self) -> tuple[WeightedSample, Origins]:
        """The sample, weighted so that each centre's rows add up to its mass."""
        self.centres.move()
        totals, n = self.totals, self.totals.n_sampled
        self.pieces = [rows := stack(self.pieces)]
        weights, own, labels = totals.weights[:n], totals.own[:n], totals.labels[:n]
        if not self.exact:
            weights = _calibrated(weights, own, labels, self.centres.mass)
        if totals.boost > 1:
            kept = weights > FORGOTTEN * totals.weight
            rows, labels = rows[kept], labels[kept]
            weights, own = weights[kept] / totals.boost, own[kept] / totals.boost
        return WeightedSample(Points(rows), weights), Origins(self.centres, labels, own)

    def _search(self, sample: WeightedSample) -> CentreSearch:
        rng = np.random.default_rng([self.totals.fields()["seed"], self.totals.n_rows])
        return CentreSearch(sample, self._scale(), rng, self.threads)

    def _revise(self, effort: Effort, renumber: bool = False) -> None:
        (sample, origins), totals = self._sample(), self.totals
        if not len(sample):  # no row has had any weight
            self.totals = StreamTotals(
                totals.fields() | {"boost": 1}, totals.base, len(totals.weights)
            )
            return
        search = self._search(sample)
        found = search.solution(self.centres.positions)
        draft = copy.copy(self)  # so that an interruption leaves the stream whole
        if effort is IN_PASSING and found.k == self.k and is_at_rest(sample, origins, found):
            draft.centres, labels = found.centres, origins.labels
            draft.centres.mass[:] = self.centres.mass / totals.boost
            if not self.centres.sparse:
                draft.centres.absent[:] = self.centres.absent / totals.boost
        else:
            found = searched(search, found, self.k, effort, self.exact)
            draft.centres, labels = succeeding(search, origins, found, self.exact, renumber)
        draft.settled = effort in (ON_DEMAND, THOROUGH)
        draft._resample(search, origins.own, labels, found.distances)
        vars(self).update(vars(draft))

    def _resample(
        self, search: CentreSearch, own: Doubles, labels: Labels, distances: Doubles
    ) -> None:
        """Make room in the sample, and set the odds of the rows to come."""
        sample, k, totals = search.sample, len(self.centres), self.totals
        half, threshold = len(totals.weights) // 2, 0.0
        weight, cost = float(sample.weights.sum()), sample.total(distances)
        base, per_distance = sample.importance(labels, distances, k)
        if totals.n_sampled == len(totals.weights) and len(sample) > half:
            sample, kept, threshold = sample.thinned(half, labels, distances, k, search.rng)
            self.exact, own, labels = False, own[kept], labels[kept]
            sample = WeightedSample(
                sample.points, _calibrated(sample.weights, own, labels, self.centres.mass)
            )
        elif not self.exact:
            importance = float((base * self.centres.mass).sum()) + per_distance * cost
            threshold = importance / max(len(sample), half)
        self.scatter /= totals.boost
        if self.moments is not None:
            self.moments = np.vstack([self.moments[:1], self.moments[1:] / totals.boost])
        self.revised = (totals.n_rows, weight, cost + self.scatter)
        fields = totals.fields() | {"boost": 1, "weight": weight, "cost": cost + self.scatter}
        fields |= {"threshold": threshold, "per_distance": per_distance}
        self._keep(sample, own, labels, fields, base)

    def _keep(
        self,
        sample: WeightedSample,
        own: Doubles,
        labels: Labels,
        fields: dict[str, Any],
        base: Doubles,
    ) -> None:
        n, self.pieces = len(sample), [sample.points.matrix]
        self.totals = StreamTotals(fields | {"n_sampled": n}, base, len(self.totals.weights))
        self.totals.weights[:n], self.totals.labels[:n] = sample.weights, labels
        self.totals.own[:n] = own

    def _is_surprised(self) -> bool:
        """Whether the rows since the last revision lay farther from the centres than is usual."""
        (rows, weight, cost), totals = self.revised, self.totals
        expected = cost * (totals.weight / weight - 1) if weight else 0
        # New rows lie farther out than those that the centres were fitted to.
        expected *= 1 + 4 * self.k / max(min(rows, len(totals.weights) / 2), 1)
        margin = 3 * expected / math.sqrt(max(totals.n_rows - rows, 1))
        is_short = len(self.centres) < self.k
        return totals.cost - cost > (0 if is_short else expected + margin + STALE_SURPRISE * cost)

    def _scale(self) -> Doubles:
        """One over each column's standard deviation (divisor n - 1), if standardising."""
        if self.moments is None:
            return self.centres.scale
        _, weight, first, second = self.moments
        weight = np.maximum(self.totals.weight if self.centres.sparse else weight, 1e-300)
        variance = second / weight - (first / weight) ** 2
        varies = variance > 1e-14 * second / weight
        n = max(self.totals.n_rows, 2)
        return np.asarray(1 / np.sqrt(np.where(varies, variance * n / (n - 1), 1)))


def _calibrated(weights: Doubles, own: Doubles, labels: Labels, mass: Doubles) -> Doubles:
    """Weights that add up to each cluster's mass. Only the part for unsampled rows is scaled."""
    others = unsampled(weights, own)
    due = np.maximum(mass - np.bincount(labels, own, len(mass)), 0)
    return own + others / np.bincount(labels, others)[labels] * due[labels]
