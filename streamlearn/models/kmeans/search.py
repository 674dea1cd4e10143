"""Batch k-means on a sample: greedy k-means++, Lloyd's iteration, and moves out of local optima."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from streamlearn._core.kmeans import Centres
from streamlearn.models.kmeans.sample import (
    Doubles,
    Indices,
    Labels,
    WeightedSample,
    assign,
    dense,
    take,
)

LARGE_GAIN = 0.01  # after a move that gains this share of the cost, another is worth trying
TRIAL_TOLERANCE = 1e-3
SEEDING_ROWS = 1024
SEEDING_ROWS_PER_CENTRE = 8
CONFIRMATIONS = 4  # fresh starts that must find the best cost again, to end the search early
PATIENCE = 5  # fresh starts, with all the swaps between them, after which no gain is expected
FEW_ROWS = 256  # among so few, one row on the wrong side of a border counts, and trials are cheap
USE_RATIO = 3  # centres are dropped together only if they are about as useless
AXIS_COLUMNS = 64  # an axis costs their cube
AXIS_MARGIN = 6  # square cells of a plane with no clusters have 4, and they need the search
LONG_STRIDE = 1.9  # below 2, a step cannot raise the cost


class Solution(NamedTuple):
    centres: Centres
    labels: Labels
    distances: Doubles
    cost: float

    @property
    def k(self) -> int:
        return len(self.centres)


def _moves(k: int) -> Iterator[tuple[int, bool]]:
    """How many centres to swap (none means a fresh start), and whether by force."""
    size = math.ceil(k / 8)
    while True:
        while size:
            yield size, False
            size //= 2
        yield from [(1, True), (math.ceil(k / 16), True), (0, False)]
        size = math.ceil(k / 4)


class CentreSearch:
    """Looks for centres of low cost, and counts the passes over the sample that this takes."""

    def __init__(
        self, sample: WeightedSample, scale: Doubles, rng: np.random.Generator, threads: int
    ):
        self.sample, self.scale, self.rng, self.threads = sample, scale, rng, threads
        self.passes = 0.0

    def best(self, start: Doubles, k: int, passes: float, exact: bool) -> Solution:
        """The best k centres found from `start` in about so many passes; fewer if they fit exactly.

        Unless the sample is `exact`, a move must gain more than it could by fitting its noise.
        """
        steps = max(2, min(100, int(passes / 8)))
        best = self.solution(start)
        if best.k > k:
            best = self.solution(self.shrunk(best, k))
        elif best.k < k:
            best = self.solution(self.grown(self.polished(best, 1), k - best.k))
        best = self.polished(best, steps)
        moves = _moves(k)
        size, is_forced = next(moves)
        gain, confirmations, n_starts = 0.0, 0, 0
        is_open = k > 1 and self.passes < passes and not self._is_clear(best, passes)
        while is_open and (self.passes < passes or gain > LARGE_GAIN):
            if size:
                trial = self.swapped(best, size, is_forced, steps)
            else:
                trial = self.restarted(best, k, steps)
            gain = 1 - trial.cost / best.cost
            if gain > (0 if exact else 2 * (size or k) / len(self.sample)):
                best = trial
            elif gain > 0:
                gain = 0
            if gain >= TRIAL_TOLERANCE:
                confirmations, n_starts, is_open = 0, 0, not self._is_clear(best, passes)
            else:
                confirmations += not size and gain > -TRIAL_TOLERANCE
                n_starts += not size and len(self.sample) > FEW_ROWS
                size, is_forced = next(moves)
                is_open = confirmations < CONFIRMATIONS and n_starts < PATIENCE
        return best

    def solution(self, positions: Doubles) -> Solution:
        return self._assigned(self.centres(positions))

    def centres(self, positions: Doubles) -> Centres:
        return Centres(positions, self.scale, self.sample.points.sparse)

    def means(self, positions: Doubles, labels: Labels, weights: Doubles | None = None) -> Centres:
        """The mean and mass of each label's rows. `positions` fills in where they have no value."""
        centres = Centres(positions, self.scale, self.sample.points.sparse, can_label=False)
        centres.add(self.sample.points, labels, self.sample.weights if weights is None else weights)
        centres.move()
        return centres

    def polished(self, start: Solution, steps: int, tolerance: float = TRIAL_TOLERANCE) -> Solution:
        """Lloyd's iteration, until a step gains less than `tolerance`. It uses `start` up."""
        now = start
        for step in range(steps):
            centres, before = now.centres, now.cost
            centres.mass[:] = 0
            if self.sample.points.has_missing:
                centres.absent[:] = 0
            centres.add(self.sample.points, now.labels, self.sample.weights)
            # Centres that are still moving converge slowly, so every other step overshoots.
            overshoots = step % 2 == 0 and 0 < step < steps - 1
            centres.move(LONG_STRIDE if overshoots else 1)
            now = self._assigned(centres)
            if before - now.cost <= tolerance * before and not overshoots:
                break
        return now

    def swapped(self, start: Solution, size: int, is_forced: bool, steps: int) -> Solution:
        """Add centres, then drop as many of the least useful (breathing k-means, Fritzke 2020).

        Dead and duplicate centres are of no use, so they are the first to go. A forced swap keeps
        the new ones: an old centre's use is overrated, as its neighbours would move in.
        """
        larger = self.polished(self.solution(self.grown(start, size)), min(steps // 2, 3))
        spared = larger.k - start.k if is_forced else 0
        return self.polished(self.solution(self.shrunk(larger, start.k, spared)), steps)

    def restarted(self, start: Solution, k: int, steps: int) -> Solution:
        first = self._rows(self.sample, self._draw(self.sample.weights, 1), start)
        return self.polished(self.solution(self.grown(self.solution(first), k - 1)), steps)

    def grown(self, start: Solution, count: int) -> Doubles:
        """The centres of `start` and up to `count` more, by greedy k-means++."""
        k = start.k + count
        trials = max(2 + int(math.log(k)), int(self.rng.integers(16)) // count)
        size = max(SEEDING_ROWS, SEEDING_ROWS_PER_CENTRE * k)
        sample, kept, _ = self.sample.thinned(
            size, start.labels, start.distances, start.k, self.rng
        )
        distances, positions = start.distances[kept], [start.centres.positions]
        have = start.k
        while have < k and distances.any():
            # Among many centres, new ones hardly affect each other, so several come at once.
            wanted = min(1 + have // 8, k - have)
            drawn = self._draw(sample.weights * distances, wanted * trials)
            candidates = self._rows(sample, drawn, start, kept)
            labels, nearer = assign(self.centres(candidates), sample.points, self.threads)
            gains = sample.by_cluster(labels, len(drawn), np.maximum(distances - nearer, 0))
            best = np.argsort(-gains, kind="stable")[: max(1, min(wanted, np.count_nonzero(gains)))]
            positions.append(candidates[best])
            _, nearer = assign(self.centres(candidates[best]), sample.points, self.threads)
            distances, have = np.minimum(distances, nearer), have + len(best)
        self.passes += 1 + count / k * trials * len(sample) / len(self.sample)
        return np.concatenate(positions)

    def shrunk(self, start: Solution, k: int, spared: int = 0) -> Doubles:
        """The k centres whose rows would lose most without them, the last `spared` among them."""
        if start.k == k:
            return start.centres.positions
        use, second = self._use(start)
        use[start.k - spared :] = np.inf
        kept, extra = np.ones(start.k, bool), start.k - k
        limit = USE_RATIO * np.sort(use)[extra - 1]
        for _ in range(extra):
            if use[dropped := use.argmin()] > limit:  # the rest wait until the uses are recomputed
                return self.shrunk(self.solution(start.centres.positions[kept]), k, spared)
            kept[dropped], use[dropped] = False, np.inf
            # Each of two close centres is of little use only while the other is there.
            heirs = np.bincount(second[start.labels == dropped], minlength=start.k)
            if heirs.any():
                use[heirs.argmax()] = np.inf
        return start.centres.positions[kept]

    def _use(self, now: Solution) -> tuple[Doubles, Labels]:
        """What each centre's rows would lose without it, and each row's second nearest centre."""
        second, farther = assign(now.centres, self.sample.points, self.threads, now.labels)
        self.passes += 1
        return self.sample.by_cluster(now.labels, now.k, farther - now.distances), second

    def _is_clear(self, now: Solution, passes: float) -> bool:
        """Whether every centre is worth far more than a new one could save in any cluster.

        It saves no more than the cluster's cost, nor than the part of that which lies along the
        main axis (Ding and He 2004). Finding the axes may take as long as a pass for each column.
        """
        if now.cost == 0 or now.k == 1 or len(self.sample) <= FEW_ROWS:
            return now.cost == 0
        costs = self.sample.by_cluster(now.labels, now.k, now.distances)
        worth, points, d = self._use(now)[0].min(), self.sample.points, len(self.scale)
        splittable = [j for j in np.argsort(-costs) if worth <= 2 * costs[j]]
        if points.sparse or points.has_missing or d > min(passes / 4, AXIS_COLUMNS):
            return not splittable
        return all(worth > AXIS_MARGIN * self._cost_along_axis(now, j) for j in splittable)

    def _cost_along_axis(self, now: Solution, cluster: int) -> float:
        own = np.flatnonzero(now.labels == cluster)
        steps = take(self.sample.points.matrix, own) - now.centres.positions[cluster]
        steps *= self.scale * np.sqrt(self.sample.weights[own, None])
        return float(np.linalg.eigvalsh(steps.T @ steps)[-1])

    def _assigned(self, centres: Centres) -> Solution:
        labels, distances = assign(centres, self.sample.points, self.threads)
        self.passes += 1
        return Solution(centres, labels, distances, self.sample.total(distances))

    def _draw(self, odds: Doubles, count: int) -> Indices:
        cumulative = odds.cumsum()
        return np.searchsorted(
            cumulative, np.asarray((1 - self.rng.random(count)) * cumulative[-1])
        )

    @staticmethod
    def _rows(
        sample: WeightedSample, drawn: Indices, start: Solution, kept: Indices | None = None
    ) -> Doubles:
        """Rows as centres. A row's present centre supplies the values that it lacks."""
        rows = dense(sample.points.matrix[drawn])
        if not sample.points.has_missing:
            return rows
        labels = start.labels[drawn if kept is None else kept[drawn]]
        return np.where(np.isnan(rows), start.centres.positions[labels], rows)
