"""A model with a fixed order: an exact fit, and the online filter that carries it on."""

import math
from dataclasses import dataclass
from statistics import NormalDist
from types import SimpleNamespace
from typing import Any, Self

import numpy as np

from streamlearn._core.arima import Filter
from streamlearn.errors import DataError
from streamlearn.io.block import Floats
from streamlearn.models.arima.order import Order, OrderConstraints
from streamlearn.models.arima.search import estimate

FEW_VALUES = 30  # below this, Student's t is much wider than the normal distribution
TINY = math.ulp(0)
SAVED_FIELDS = ("x_origin", "x_unit", "x_recent", "covariance")


@dataclass
class FittedArima:
    """The filter sees y and each regressor as (value - origin) / unit, so no scale overflows."""

    order: Order
    filter: Filter
    x_origin: Floats
    x_unit: Floats
    x_recent: Floats  # the last rows, scaled, which the next ones are differenced against
    n_exact: int
    log_likelihood: float
    covariance: Floats  # of the exact estimate

    @classmethod
    def fit(cls, y: Floats, x: Floats, constraints: OrderConstraints) -> Self:
        """Fit `y`, whose first value is not a gap."""
        is_centred = constraints.trend != "none"
        origin, x_origin = y[0] * is_centred, x[0] * is_centred
        unit, x_unit = float(_unit(y[~np.isnan(y)], origin)), _unit(x, x_origin)
        best, problem = estimate((y - origin) / unit, (x - x_origin) / x_unit, constraints)
        order = best.order
        online = Filter(order, origin, unit)
        if not math.isfinite(best.log_likelihood) or not online.start(best.coefs):
            raise DataError(f"{order} cannot be fitted to these values; try a smaller order")
        log_likelihood = best.log_likelihood - best.n_scored * math.log(unit)
        recent, covariance = np.zeros((order.n_lost, x.shape[1])), problem.covariance(best)
        fitted = cls(order, online, x_origin, x_unit, recent, len(y), log_likelihood, covariance)
        fitted.learn(y, x, adapt=False)
        return fitted

    def learn(self, y: Floats, x: Floats, adapt: bool = True) -> None:
        differenced, recent = self._differenced(x)
        self.filter.learn(y, differenced, adapt)
        self.x_recent = recent

    def _differenced(self, x: Floats) -> tuple[Floats | None, Floats]:
        if not self.order.n_regressors:
            return None, self.x_recent
        rows = np.concatenate([self.x_recent, (x - self.x_origin) / self.x_unit])
        if not (np.abs(rows) < 1e100).all():
            raise DataError("a regressor is over 1e100 times its earlier scale")
        return np.ascontiguousarray(self.order.difference(rows)), rows[len(x) :].copy()

    def forecast(self, x: Floats, level: float) -> tuple[Floats, Floats, float]:
        """The mean and standard error for each row of `x`, and how many of those errors an
        interval reaches on each side."""
        means, variances = self.filter.forecast(len(x), self._differenced(x)[0])
        n = self.filter.totals["n_scored"]
        dof, tail = n - self.order.n_coefs, (1 - level) / 2
        if dof < 1:
            return means, variances * math.nan, math.nan
        if dof < FEW_VALUES:
            from scipy.special import stdtrit

            width = -float(stdtrit(dof, tail))
        else:
            width = -NormalDist().inv_cdf(tail)
        # TINY keeps an infinite variance infinite, as for a season that has never been seen.
        return means, max(self.sigma, TINY) * np.sqrt(variances * (n / dof)), width

    @property
    def n_seen(self) -> int:
        return int(self.filter.totals["n_seen"])

    @property
    def sigma(self) -> float:
        totals = self.filter.totals
        return self.filter.unit * math.sqrt(totals["squares"] / (totals["weight"] or math.nan))

    def coefficients(self) -> tuple[Floats, Floats]:
        """The coefficients and their standard errors, in the units of the data."""
        order, online = self.order, self.filter
        first, first_x = order.n_lagged, order.n_lagged + order.n_trend
        units = np.ones(order.n_coefs)
        units[first:first_x] = online.unit / (order.season if order.D else 1)  # drift per step
        units[first_x:] = online.unit / self.x_unit
        mixing, shift = np.eye(order.n_coefs), np.zeros(order.n_coefs)
        if "mean" in order.trend_names:
            mixing[first, first_x:], shift[first] = -self.x_origin / self.x_unit, online.origin
        variances = (mixing @ self._covariance() * mixing).sum(axis=1)
        errors = np.sqrt(np.where(variances > 0, variances, np.nan))
        return shift + units * (mixing @ online.coefs), units * errors

    def _covariance(self) -> Floats:
        if self.n_seen == self.n_exact:
            return self.covariance
        factors = self.filter.information
        inverse = np.linalg.inv(np.triu(factors, 1) + np.eye(len(factors)))
        # Under forgetting, the squared weights sum to less than the weights.
        variance = (self.sigma / self.filter.unit) ** 2 / self._forgetting_gain()
        return variance * (inverse / factors.diagonal()) @ inverse.T

    def _forgetting_gain(self) -> float:
        memory, totals = self.filter.memory, self.filter.totals
        return (1 + memory) / (1 + math.pow(memory, totals["n_scored"]))

    def state(self) -> tuple[dict[str, Any], dict[str, Floats]]:
        online = self.filter
        state = {"order": self.order, "origin": online.origin, "unit": online.unit}
        state |= {"n_exact": self.n_exact, "log_likelihood": self.log_likelihood}
        arrays = {name: getattr(self, name).ravel() for name in SAVED_FIELDS}
        frozen = np.frombuffer(bytes(online.array.data))  # in one step, as learn_one takes no lock
        return state, {**arrays, "filter": np.trim_zeros(frozen, "b")}

    @classmethod
    def restored(cls, state: dict[str, Any], arrays: dict[str, Floats]) -> Self:
        order = Order(*state["order"])
        online = Filter(order, state["origin"], state["unit"], arrays["filter"])
        totals = SimpleNamespace(**online.totals)
        is_counted = 0 <= totals.n_scored <= totals.n_seen < 2**53  # the time indexes memory
        is_summed = totals.squares >= 0 and (totals.weight > 0 or not totals.n_scored)
        if not (is_counted and is_summed):
            raise ValueError("the filter's totals are impossible")
        return cls(
            order,
            online,
            arrays["x_origin"].reshape(order.n_regressors),
            arrays["x_unit"].reshape(order.n_regressors),
            arrays["x_recent"].reshape(order.n_lost, order.n_regressors),
            state["n_exact"],
            state["log_likelihood"],
            arrays["covariance"].reshape(order.n_coefs, order.n_coefs),
        )


def _unit(values: Floats, origin: Any) -> Floats:
    """A power of two near the size of each column, by which division is exact."""
    size = np.abs(values - origin).max(axis=0)
    unit: Floats = np.ldexp(1.0, np.frexp(np.where(size > 0, size, np.abs(origin)))[1])
    return unit
