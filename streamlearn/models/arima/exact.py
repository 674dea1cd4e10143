"""Exact maximum likelihood for one order, on a series of about unit size."""

import math
from typing import NamedTuple

import numpy as np

from streamlearn._core.arima import Likelihood
from streamlearn.io.block import Floats
from streamlearn.models.arima.order import Order

ROUNDING = 1e-14  # an error below this is a perfect fit
JACOBIAN_STEP = 1e-6
MAX_ITERATIONS = 200


class Estimate(NamedTuple):
    order: Order
    point: Floats  # the coefficients in the optimiser's unconstrained form
    coefs: Floats
    log_likelihood: float
    n_scored: int

    @property
    def aicc(self) -> float:
        k = self.order.n_coefs + 1
        spare = self.n_scored - k - 1
        return -2 * self.log_likelihood + 2 * k * self.n_scored / spare if spare > 0 else math.inf


class LikelihoodProblem:
    """A series and its regressors, differenced as `order` says, for orders that differ from it
    only in their lags and trend. With `rough`, gaps get a fast approximation."""

    def __init__(self, y: Floats, x: Floats, order: Order, rough: bool = False) -> None:
        self.w, self.x = order.difference(y), np.ascontiguousarray(order.difference(x))
        self.differenced = rough or not np.isnan(y).any()
        self._data = self.w, self.x
        if not self.differenced:
            self._data = y, np.concatenate([np.zeros_like(x[: order.n_lost]), self.x])
        self._first_time = order.n_lost + 1
        self._regressions: dict[int, tuple[Floats, Floats]] = {}

    def likelihood(self, order: Order) -> Likelihood:
        if order.n_trend not in self._regressions:
            self._regressions[order.n_trend] = self._regression(order.n_trend)
        return Likelihood(order, *self._data, self.differenced, *self._regressions[order.n_trend])

    def _regression(self, n_trend: int) -> tuple[Floats, Floats]:
        """Least-squares betas, and the change in each that would double the residual variance.
        That is zero, which fixes the beta at zero, if the earlier columns explain its column."""
        n_beta = n_trend + self.x.shape[1]
        centre, scale = np.zeros(n_beta), np.zeros(n_beta)
        if not n_beta:
            return centre, scale
        time = np.arange(len(self.w)) + self._first_time
        seen = ~np.isnan(self.w)
        columns = np.column_stack([*(time**power for power in range(n_trend)), self.x])
        columns, w = (columns[seen], self.w[seen]) if seen.sum() > n_beta else (columns, None)
        padded = np.vstack([np.zeros((n_beta, n_beta)), columns])  # a spare row for each column
        own_part = np.abs(np.diagonal(np.linalg.qr(padded, mode="r")))
        used = own_part > 1e-9 * np.linalg.norm(columns, axis=0)
        size = math.sqrt(len(columns))  # gaps may leave no difference to start from
        if w is not None:
            centre[used] = np.linalg.lstsq(columns[:, used], w)[0]
            size = max(float(np.linalg.norm(w - columns @ centre)), ROUNDING)
        scale[used] = size / own_part[used]
        return centre, scale

    def maximise(self, order: Order, starts: list[Floats], tolerance: float) -> Estimate:
        """The best of the peaks next to `starts`, to about `tolerance` in log likelihood."""
        likelihood = self.likelihood(order)
        peaks = [_least_squares(likelihood, start, tolerance) for start in starts]
        point, cost = min(peaks, key=lambda peak: peak[1])
        n = likelihood.n_scored
        variance = max(cost / n, ROUNDING**2) if n else math.inf
        log_likelihood = -max(n, 1) / 2 * (math.log(2 * math.pi * variance) + 1)
        return Estimate(order, point, likelihood.coefs(point), log_likelihood, n)

    def covariance(self, estimate: Estimate) -> Floats:
        """The inverse of the observed information. NaN where the likelihood has no clear peak."""
        order, coefs = estimate.order, estimate.coefs
        likelihood = self.likelihood(order)
        scale = self._regressions[order.n_trend][1]
        steps = 1e-4 * np.concatenate([np.ones(order.n_lagged), scale])
        free = np.flatnonzero(steps)
        moves = np.diag(steps)[free]

        def deviance(coefs: Floats) -> float:
            residuals = likelihood.residuals(coefs)
            cost = 0 if residuals is None else residuals @ residuals
            return estimate.n_scored * math.log(cost) if cost else math.nan

        def curvature(move: Floats) -> float:
            return (deviance(coefs + move) + deviance(coefs - move)) / 2 - at_peak

        at_peak = deviance(coefs)
        hessian = np.diag([curvature(move) for move in moves]).reshape(len(free), len(free))
        for i in range(len(free)):
            for j in range(i):
                both = curvature(moves[i] + moves[j])
                hessian[i, j] = hessian[j, i] = (both - hessian[i, i] - hessian[j, j]) / 2
        covariance = np.full((len(coefs), len(coefs)), np.nan)
        if np.isfinite(hessian).all() and (np.linalg.eigvalsh(hessian) > 0).all():
            covariance[:] = 0
            covariance[np.ix_(free, free)] = np.linalg.inv(hessian)
        covariance *= np.outer(steps, steps)
        return covariance


def _least_squares(likelihood: Likelihood, point: Floats, tolerance: float) -> tuple[Floats, float]:
    """Levenberg-Marquardt, with a secant estimate of the curvature that Gauss-Newton leaves out.

    That part is all there is at an MA unit root, and matters wherever roots nearly cancel.
    """
    residuals = likelihood.residuals(likelihood.coefs(point))
    if residuals is None:
        return point, math.inf
    cost, n = float(residuals @ residuals), likelihood.n_scored
    damping, missing = 0.03, np.zeros((len(point), len(point)))
    step = last_gradient = np.zeros(len(point))
    for _ in range(MAX_ITERATIONS if len(point) else 0):
        if cost <= n * ROUNDING**2:
            break
        # The gradient and Hessian of log(cost) / 2, which is -log likelihood / n.
        jacobian = likelihood.jacobian(point, residuals, JACOBIAN_STEP)
        gradient, hessian = jacobian @ residuals / cost, jacobian @ jacobian.T / cost
        if length := step @ step:
            error = gradient - last_gradient - (hessian + missing) @ step
            change = np.outer(error - step * (error @ step / length / 2), step / length)
            missing += change + change.T
        curvatures, axes = np.linalg.eigh(hessian + missing)
        curvatures, slopes = np.abs(curvatures), gradient @ axes
        if n * (slopes @ (slopes / (curvatures + 1e-6))) < 2 * tolerance:
            break
        while True:
            step = axes @ (-slopes / (curvatures + damping))
            step /= max(1, math.sqrt(step @ step))
            trial = likelihood.residuals(likelihood.coefs(point + step))
            if trial is not None and (trial_cost := float(trial @ trial)) < cost:
                break
            damping = max(8 * damping, 0.01)
            if damping > 1e4:
                return point, cost
        point, residuals, cost, last_gradient = point + step, trial, trial_cost, gradient
        damping /= 4
    return point, cost
