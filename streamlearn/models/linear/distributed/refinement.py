"""L-BFGS from the averaged weights, under the ridge penalty that does best on held-out rows.

An average is only a start: it is a few per cent worse than one machine's model on shuffled shards,
and useless on sorted ones. The optimum does not depend on how the rows were split.
"""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamlearn._core.exact import dot
from streamlearn.models.linear.distributed.design import DistributedDesign
from streamlearn.models.linear.distributed.validation import HoldoutScore
from streamlearn.models.linear.solvers import lbfgs
from streamlearn.models.linear.solvers.design import Floats, Problem, Sums
from streamlearn.training.passes import MIN_GAIN

FIRST_STRENGTH, STEP, MOST_TRIALS = 4.0, 4.0, 8  # a strength is the penalty times the rows
TOLERANCE, WINDOW, MOST_PASSES = 3e-4, 3, 100  # for each penalty
# A large penalty means uncertain weights, which it does not pay to find precisely.
PENALTY_TOLERANCE = 0.01
FAR_SCALE = 1.5  # weights that need more than this have far too strong a penalty


class Optimum(NamedTuple):
    weights: Floats
    l2: Floats
    curvature: Floats  # the diagonal of the mean loss's Hessian, at or near the weights


class Choice(NamedTuple):
    score: HoldoutScore
    optimum: Optimum
    final_l2: Floats  # the penalty to which the optimum is `shifted`


@dataclass
class Refinement:
    design: DistributedDesign
    problem: Problem
    centre: Floats  # to which the penalty pulls
    passed: Callable[[], None]

    def uniform(self, penalty: float) -> Floats:
        """A resumed model's intercepts are held too, or a class that the rows lack would vanish."""
        is_free = self.design.is_constant() & (not self.centre.any())
        return np.tile(np.where(is_free, 0.0, penalty), self.problem.n_outputs)

    def minimised(self, start: Floats, l1: Floats, l2: Floats, holdout_fold: int) -> Optimum:
        """Return the optimum for the rows outside `holdout_fold`."""
        problem = self.problem._replace(holdout_fold=holdout_fold)

        def summing(offsets: Floats, curvature: int) -> Sums:
            sums = self.design.sums(problem, self.centre + offsets, curvature)
            self.passed()
            return sums

        search = lbfgs.minimise(summing, start - self.centre, l1, l2, 0)
        recent = deque([math.inf], WINDOW + 1)
        for _, point in zip(range(MOST_PASSES), search, strict=False):
            if len(point.sums.curvature):
                curved = point.sums
            if point.objective < recent[-1]:
                recent.append(point.objective)
            penalty = point.objective - point.sums.loss / point.sums.weight
            if recent[0] - recent[-1] < max(TOLERANCE * recent[-1], PENALTY_TOLERANCE * penalty):
                break
        diagonal = curved.curvature if curved.curvature.ndim == 1 else curved.curvature.diagonal()
        return Optimum(self.centre + point.weights, l2, diagonal / curved.weight)

    def best(
        self,
        start: Floats,
        l2: Floats,
        holdout_fold: int,
        validate: Callable[[list[Floats]], list[HoldoutScore]],
    ) -> Choice:
        """Change the penalty `l2` while the held-out loss falls.

        A shifted optimum takes no pass. It shows which penalty to try next, and may be the best.
        """

        def best_shift(optimum: Optimum, candidates: list[Floats]) -> Choice:
            scores = validate([self.shifted(optimum, final_l2) for final_l2 in candidates])
            best = int(np.argmin([score.loss for score in scores]))
            return Choice(scores[best], optimum, candidates[best])

        def gains(new: Choice, old: Choice, margins: int = 1) -> bool:
            return new.score.loss < old.score.loss - margins * old.score.margin

        best, is_reshaped = None, False
        for _ in range(MOST_TRIALS):
            optimum = self.minimised(start, self.uniform(0), l2, holdout_fold)
            found = exact = best_shift(optimum, [l2])
            loss, scale, _ = exact.score
            offsets, reshaped = optimum.weights - self.centre, None
            if scale > FAR_SCALE:
                l2 = l2 / scale**3
            elif (
                STEP * dot(l2 * offsets, offsets) / 2 > MIN_GAIN * loss
            ):  # or else it has little effect
                candidates = [l2 * STEP, l2 / STEP]
                candidates += [] if is_reshaped else [reshaped := self._reshaped(optimum)]
                shift = best_shift(optimum, candidates)
                found = shift if gains(shift, exact) else exact
                l2 = found.final_l2
            if best and not gains(found, best, 2):  # a new optimum varies more by chance
                break
            best, start, is_reshaped = found, optimum.weights, is_reshaped or l2 is reshaped
            if l2 is optimum.l2:
                break
        assert best
        return best

    def shifted(self, optimum: Optimum, l2: Floats) -> Floats:
        """Estimate the optimum under another penalty, taking the Hessian to be diagonal."""
        change = np.zeros_like(l2)
        np.divide(l2 - optimum.l2, optimum.curvature + l2, change, where=l2 > 0)
        return optimum.weights - (optimum.weights - self.centre) * change

    def _reshaped(self, optimum: Optimum) -> Floats:
        """Share the same total penalty by the root of the curvature, as AdaGrad's steps imply."""
        weights, l2, curvature = optimum
        # Features that only held-out rows have are learnt last, and need a penalty too.
        shares = l2 * np.sqrt(np.where(curvature > 0, curvature, np.median(curvature) or 1))
        squares = (weights - self.centre) ** 2
        return shares * (dot(l2, squares) / dot(shares, squares))
