"""L-BFGS from the averaged weights, under the ridge penalty that does best on held-out rows.

An average is only a start: it is a few per cent worse than one machine's model on shuffled shards,
and useless on sorted ones. The optimum does not depend on how the rows were dealt.
"""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamlearn.models.exact import lbfgs
from streamlearn.models.exact.design import Floats, Problem, Sums
from streamlearn.models.linear_cluster.design import SpreadDesign
from streamlearn.training.loop import MIN_GAIN

FIRST_STRENGTH, STEP, MOST_STEPS = 4.0, 4.0, 7  # a strength is the penalty times the number of rows
TOLERANCE, WINDOW, MOST_PASSES = 3e-4, 3, 100  # for each penalty


class Trial(NamedTuple):
    loss: float  # held out
    strength: float
    weights: Floats


@dataclass
class Finish:
    design: SpreadDesign
    problems: list[Problem]
    centre: Floats  # to which the penalty pulls
    rows: int
    passed: Callable[[], None]

    def minimised(self, start: Floats, l1: float, l2: float, held: int) -> Floats:
        """Without the fold `held`."""
        problems = [problem._replace(held=held) for problem in self.problems]
        penalised = np.tile(~self.design.is_constant(), len(problems)).astype(float)

        def summing(offsets: Floats, curvature: int) -> Sums:
            sums = self.design.stacked_sums(problems, self.centre + offsets, curvature)
            self.passed()
            return sums

        search = lbfgs.minimise(summing, start - self.centre, l1 * penalised, l2 * penalised, 0)
        recent = deque([math.inf], WINDOW + 1)
        for _, point in zip(range(MOST_PASSES), search, strict=False):
            if point.objective < recent[-1]:
                recent.append(point.objective)
            if recent[0] - recent[-1] < TOLERANCE * recent[-1]:
                break
        return self.centre + point.weights

    def best(self, start: Floats, held: int, test: Callable[[Floats], float]) -> Trial:
        """Strengthen the penalty while the held-out loss falls; or else, weaken it."""

        def trial(strength: float, start: Floats) -> Trial:
            weights = self.minimised(start, 0, strength / self.rows, held)
            return Trial(test(weights), strength, weights)

        best = first = trial(FIRST_STRENGTH, start)
        offsets = first.weights - self.centre
        if STEP * FIRST_STRENGTH / self.rows * (offsets @ offsets) / 2 < MIN_GAIN * first.loss:
            return first  # among so many rows, the penalty hardly counts
        for step in STEP, 1 / STEP:
            for _ in range(MOST_STEPS):
                other = trial(best.strength * step, best.weights)
                gains = other.loss < (1 - MIN_GAIN) * best.loss
                best = min(best, other, key=lambda trial: trial.loss)
                if not gains:
                    break
            if best.loss < (1 - MIN_GAIN) * first.loss:
                break
        return best
