"""Chooses the order: differences by tests, then lags by a stepwise search on AICc.

The plan and its thresholds are those of Hyndman and Khandakar (2008).
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from streamlearn._core.arima import MAX_LAGS
from streamlearn.io.block import Floats
from streamlearn.models.arima.exact import ROUNDING, Estimate, LikelihoodProblem
from streamlearn.models.arima.order import Order, OrderConstraints

MAX_PLAIN, MAX_SEASONAL, MAX_DIFFERENCES = 5, 2, 2
KPSS_LIMIT = 0.463  # the 5% point
STRONG_SEASON = 0.64
UNIT_ROOT_PENALTY = 10  # in AICc, so that such a model wins only by far, as for a sine wave
SEARCH_TOLERANCE, FINAL_TOLERANCE = 1e-3, 1e-8
MOVES = [(-1, 0), (0, -1), (1, 0), (0, 1), (-1, -1), (-1, 1), (1, -1), (1, 1)]


def estimate(
    y: Floats, x: Floats, constraints: OrderConstraints
) -> tuple[Estimate, LikelihoodProblem]:
    """Fit the order that `constraints` fixes, or the best one among those that it allows."""
    base = constraints.smallest()._replace(n_regressors=x.shape[1])
    is_fixed = constraints.plain is not None and constraints.seasonal is not None
    if not is_fixed:
        base = constraints.with_trend(_with_differences(y, x, base, constraints))
    exact = explored = LikelihoodProblem(y, x, base)
    if not exact.differenced and _gaps_can_be_rough(exact.w, base):
        explored = LikelihoodProblem(y, x, base, rough=True)
    best = (
        _fit_afresh(explored, base)
        if is_fixed
        else _StepwiseSearch(explored, constraints).run(base)
    )
    return exact.maximise(best.order, [best.point], FINAL_TOLERANCE), exact


def _gaps_can_be_rough(w: Floats, order: Order) -> bool:
    """Whether there are few of them, or the exact filter is too slow to explore with."""
    return bool(np.isnan(w).mean() < (0.5 if len(w) * order.season**2 > 1e5 else 0.02))


def _fit_afresh(problem: LikelihoodProblem, order: Order) -> Estimate:
    starts = [np.zeros(order.n_coefs)]
    if order.p and order.q:
        # With both sides there are often several peaks, where an AR and an MA root nearly cancel.
        for sign in (1, -1):
            starts.append(start := np.zeros(order.n_coefs))
            start[0], start[order.p] = sign * 1.2, -sign * 0.9
    return problem.maximise(order, starts, SEARCH_TOLERANCE)


class _StepwiseSearch:
    def __init__(self, problem: LikelihoodProblem, constraints: OrderConstraints) -> None:
        self.problem, self.constraints = problem, constraints
        self.tried: set[Order] = set()

    def run(self, base: Order) -> Estimate:
        self.best = _fit_afresh(self.problem, base)
        self.score = self.best.aicc
        self.tried.add(base)
        self.may_drift = self.constraints.trend == "auto" and base.d + base.D == 1
        base = base._replace(n_trend=1) if self.may_drift else base
        for p, q, P, Q in [(0, 0, 0, 0), (2, 2, 1, 1), (1, 0, 1, 0), (0, 1, 0, 1)]:
            order = base if self.constraints.plain else base._replace(p=p, q=q)
            self._improves(order if self.constraints.seasonal else order._replace(P=P, Q=Q), None)
        while any(self._improves(order, self.best) for order in self._around(self.best.order)):
            pass
        return self.best

    def _around(self, order: Order) -> Iterator[Order]:
        for ar, ma in MOVES * (self.constraints.seasonal is None):
            if 0 <= order.P + ar <= MAX_SEASONAL and 0 <= order.Q + ma <= MAX_SEASONAL:
                yield order._replace(P=order.P + ar, Q=order.Q + ma)
        most = min(MAX_PLAIN, order.season - 1) if order.season > 2 else MAX_PLAIN
        for ar, ma in MOVES * (self.constraints.plain is None):
            if 0 <= order.p + ar <= most and 0 <= order.q + ma <= most:
                yield order._replace(p=order.p + ar, q=order.q + ma)
        if self.may_drift:
            yield order._replace(n_trend=1 - order.n_trend)

    def _improves(self, order: Order, near: Estimate | None) -> bool:
        if order in self.tried or not self._is_supported(order):
            return False
        self.tried.add(order)
        start = np.zeros(order.n_coefs)
        if near is not None:
            for new, old in zip(order.split(start)[:4], near.order.split(near.point), strict=False):
                new[: len(old)] = old[: len(new)]
        found = self.problem.maximise(order, [start], SEARCH_TOLERANCE)
        if found.aicc >= self.score:
            return False
        score = found.aicc + UNIT_ROOT_PENALTY * (not _is_clear_of_unit_roots(found))
        if improves := score < self.score:
            self.best, self.score = found, score
        return improves

    def _is_supported(self, order: Order) -> bool:
        """Whether the series is long enough to say something about every coefficient."""
        n = self.best.n_scored
        reach = order.season * max(order.P, order.Q)
        return order.n_lags <= MAX_LAGS and 3 * order.n_lagged <= n and 1.5 * reach <= n


def _is_clear_of_unit_roots(found: Estimate) -> bool:
    """A root on the circle is a sign of overfitting, more often than of the process."""
    ar, ma, seasonal_ar, seasonal_ma, _ = found.order.split(found.coefs)
    plain = min(0.01, 1 / found.n_scored)
    seasonal = min(0.1, plain * found.order.season)
    factors = [(-ar, plain), (ma, plain), (-seasonal_ar, seasonal), (seasonal_ma, seasonal)]
    return all(np.abs(np.roots([1, *c])).max() < 1 - margin for c, margin in factors if c.any())


def _with_differences(y: Floats, x: Floats, order: Order, constraints: OrderConstraints) -> Order:
    if x.shape[1]:
        seen = ~np.isnan(y)
        columns = np.column_stack([np.ones(len(y)), x])
        y = y - columns @ np.linalg.lstsq(columns[seen], y[seen])[0]
    n_seen = int(np.count_nonzero(~np.isnan(y)))

    def allows(more: Order) -> bool:
        is_wanted = more.d + more.D <= constraints.max_differences
        return is_wanted and more.n_needed < n_seen and more.n_lags <= MAX_LAGS

    if constraints.seasonal is None and allows(more := order._replace(D=1)):
        order = more if seasonal_strength(y, order.season) > STRONG_SEASON else order
    while constraints.plain is None and order.d + order.D < MAX_DIFFERENCES:
        more = order._replace(d=order.d + 1)
        if not allows(more) or kpss(order.difference(y)) < KPSS_LIMIT:
            break
        order = more
    return order


def kpss(y: Floats) -> float:
    """The statistic of Kwiatkowski et al. (1992): large if the level of `y` wanders."""
    y = y[~np.isnan(y)]
    if len(y) < 3 or np.ptp(y) < 100 * ROUNDING:
        return 0
    y = y - y.mean()
    n_lags = int(3 * math.sqrt(len(y)) / 13)
    window = np.convolve(y, np.ones(n_lags + 1))  # its squares sum to Bartlett's estimate
    sums = np.cumsum(y)
    return float(sums @ sums * (n_lags + 1) / (len(y) * (window @ window)))


def seasonal_strength(y: Floats, season: int) -> float:
    """The share of the variance around the trend that a slowly changing pattern explains."""
    if len(y) < 2 * season:
        return 0
    seen = ~np.isnan(y)
    filled = np.interp(np.arange(len(y)), np.flatnonzero(seen), y[seen])
    kernel = np.convolve(np.ones(season), [0.5, 0.5] if season % 2 == 0 else [1]) / season
    trend, half = np.convolve(filled, kernel, "valid"), len(kernel) // 2
    slope = (trend[-1] - trend[0]) / max(len(trend) - 1, 1)
    ends = slope * np.arange(1, half + 1)
    around = y - np.concatenate([trend[0] - ends[::-1], trend, trend[-1] + ends])

    # Each value is compared with the weighted mean of the same season in nearby cycles.
    weights = (1 - np.abs(np.linspace(-1, 1, 13)[1:-1]) ** 3) ** 3
    total, weight, squares = (
        _smoothed(values, w, season)[seen]
        for values, w in [(np.where(seen, around, 0), weights), (seen, weights), (seen, weights**2)]
    )
    remainder = around[seen] - total / weight
    # That mean includes the value itself, so noise would look seasonal in a short series.
    dof = np.sum(1 - 2 / weight + squares / weight**2)
    variance = np.var(around[seen])
    if dof < 1 or variance < (100 * ROUNDING) ** 2:
        return 0
    return float(1 - remainder @ remainder / dof / variance)


def _smoothed(values: Any, weights: Floats, season: int) -> Floats:
    """The centred sum of `weights` times the values that are whole seasons apart."""
    padded = np.pad(values, len(weights) // 2 * season)
    shifted = [padded[i * season :][: len(values)] for i in range(len(weights))]
    sums: Floats = weights @ np.array(shifted)
    return sums
