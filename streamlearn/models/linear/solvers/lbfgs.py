"""Minimises mean loss + sum(l1 |w|) + sum(l2 w^2) / 2, by L-BFGS kept within an orthant.

This is OWL-QN (Andrew and Gao 2007). It knows the rows only through a function that sums them.
"""

from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from streamlearn._core.exact import add_multiple, dot
from streamlearn.models.linear.solvers.design import Floats, Sums

Summing = Callable[[Floats, int], Sums]  # as `Design.sums`, for one problem
HISTORY = 10
SUFFICIENT = 1e-4  # of the fall that the slope promises (Armijo's rule)
MOST_TRIALS = 30
WINDOW = 10  # steps over which progress is measured
RESCALED_AT = (8, 32, 64, 128, 256, 512, 1024, 2048)  # steps
NARROW = 500  # columns; so few repay the whole Hessian, if its diagonal has not been enough


class Point(NamedTuple):
    weights: Floats
    objective: float
    sums: Sums


def minimise(
    summing: Summing,
    start: Floats,
    l1: Floats,
    l2: Floats,
    tolerance: float,
    history: int = HISTORY,
) -> Iterator[Point]:
    """The best point so far, after each pass. It ends when `WINDOW` steps together lower the
    objective by less than the share `tolerance`, or when no step can."""
    is_kinked = l1 > 0 if l1.any() else None
    order = 2 if is_kinked is None and len(start) <= NARROW else 1

    def point_at(weights: Floats, curvature: int) -> tuple[Point, Floats]:
        sums, pull = summing(weights, curvature), l2 * weights
        penalty = dot(pull, weights) / 2 + (0 if is_kinked is None else dot(l1, np.abs(weights)))
        pull += sums.gradient / sums.weight
        return Point(weights, sums.loss / sums.weight + penalty, sums), pull

    point, gradient = point_at(start, 1)
    yield point
    objectives, steps = deque([point.objective], WINDOW + 1), 0
    while len(objectives) <= WINDOW or objectives[0] - point.objective > tolerance * objectives[0]:
        if len(point.sums.curvature):
            model = _InverseHessian(point.sums.curvature / point.sums.weight, l2, history)
        weights, slope, steps = point.weights, gradient, steps + 1
        if is_kinked is not None:
            is_zero = is_kinked & (weights == 0)
            slope = gradient + np.where(is_zero, -np.clip(gradient, -l1, l1), l1 * np.sign(weights))
            orthant = np.where(is_zero, -slope, weights) * is_kinked
        direction = model.descent(slope)
        if is_kinked is not None:
            direction[is_zero & (direction * slope >= 0)] = 0
        if not dot(direction, slope) < -1e-16 * point.objective:
            return
        for _ in range(MOST_TRIALS):
            moved = weights + direction
            if is_kinked is not None:
                moved[moved * orthant < 0] = 0
            with np.errstate(all="ignore"):  # a step that overflows is refused like any other
                trial, next_gradient = point_at(moved, order * (steps in RESCALED_AT))
            step, rise = moved - weights, trial.objective - point.objective
            if rise < SUFFICIENT * min(promised := dot(slope, step), 0):
                break
            yield point
            if abs(rise) <= 1e-14 * point.objective:  # only rounding is left
                return
            vertex = promised / (2 * (promised - rise)) if promised < 0 <= rise else 0.5
            direction *= min(max(vertex, 0.1), 0.5) if np.isfinite(rise) else 0.01
        else:
            return
        change = next_gradient - gradient
        if is_kinked is not None:
            change *= step != 0  # weights that stay at zero have no part in the curvature
        model.update(step, change)
        point, gradient = trial, next_gradient
        objectives.append(point.objective)
        yield point


class _InverseHessian:
    """A measured curvature, corrected by the latest steps and changes of gradient.

    Those are in units that make the diagonal 1. They take most of the memory, and only guide the
    search, so they are single precision.
    """

    def __init__(self, curvature: Floats, l2: Floats, history: int) -> None:
        diagonal = (curvature if curvature.ndim == 1 else curvature.diagonal()) + l2
        self._units = 1 / np.sqrt(np.where(diagonal > 1e-200, diagonal, 1))
        self._pairs: deque[tuple[Any, Any, float]] = deque(maxlen=history)
        self._start, self._inverse = 0.1, None
        if curvature.ndim == 2:
            lower = np.tril(curvature, -1) * np.outer(self._units, self._units)
            # The small excess on the diagonal is for columns that are collinear.
            self._start, self._inverse = (
                1,
                np.linalg.inv(lower + lower.T + 1.000001 * np.eye(len(l2))),
            )

    def _guess(self, v: Floats) -> Floats:
        return v if self._inverse is None else (self._inverse * v).sum(axis=1)

    def descent(self, slope: Floats) -> Floats:
        """The two loops of Nocedal (1980)."""
        v, shares = slope * self._units, []
        for step, change, curvature in reversed(self._pairs):
            shares.append(dot(step, v) / curvature)
            add_multiple(-shares[-1], change, v)
        v = self._start * self._guess(v)
        for step, change, curvature in self._pairs:
            add_multiple(shares.pop() - dot(change, v) / curvature, step, v)
        v *= self._units
        return np.negative(v, out=v)

    def update(self, step: Floats, change: Floats) -> None:
        step, change = step / self._units, change * self._units
        if (curvature := dot(step, change)) > 0:
            self._pairs.append((step.astype(np.float32), change.astype(np.float32), curvature))
            self._start = curvature / dot(change, self._guess(change))
