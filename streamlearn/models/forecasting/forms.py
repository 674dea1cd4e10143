"""The simple models that `Forecaster` averages. Each is exponential smoothing on some scale."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple, Self

import numpy as np

from streamlearn._core.smoothing import MAX_SEASONS, Smoother
from streamlearn.io.block import Floats
from streamlearn.models.forecasting.seasons import decompose, regression, slope

Range = tuple[float, float, float]  # a parameter's lower bound, first guess and upper bound
ZERO, ONE = (0, 0, 0), (1, 1, 1)
RECENT_VALUES, RECENT_CYCLES = 1000, 8  # the parameters are fitted to whichever is longer
VARIANCE_MEMORY = 60  # values, or two cycles if that is more
VALUES_FOR_REVERSION = 60  # fewer cannot tell a return to the mean from a trend that paused
MAX_LOG = 100  # which keeps a distant forecast finite


class Form(NamedTuple):
    """The ranges of the parameters in csrc/forecasting/smoothing.h."""

    name: str
    alpha: Range
    beta: Range = ZERO
    phi: Range = ZERO
    pacf1: Range = ZERO
    pacf2: Range = ZERO
    gamma: Range = ZERO
    drift: float = 0  # as a share of the series' slope
    is_log: bool = False

    def on_log_scale(self) -> "Form":
        return self._replace(name=f"log {self.name}", is_log=True)


NAIVE = Form("naive", alpha=ONE)
SEASONAL_NAIVE = Form("seasonal naive", alpha=ZERO, gamma=ONE)
# Theta is simple smoothing with half the slope as its drift (Hyndman and Billah 2003).
THETA = Form("Theta", alpha=(0.1, 0.5, 1), drift=0.5)
DRIFT = Form("drift", alpha=(0.02, 0.5, 1), gamma=(0, 0.1, 0.6), drift=1)
DAMPED = DRIFT._replace(name="damped trend", beta=(0, 0.1, 0.5), phi=(0.8, 0.95, 0.98), drift=0)
REVERTING = Form(
    "mean reversion",
    (0, 0.02, 0.2),
    pacf1=(0, 0.6, 0.99),
    pacf2=(-0.9, 0, 0.5),
    gamma=(0, 0.1, 0.4),
)
TRENDING = [DRIFT, DAMPED, DAMPED.on_log_scale(), THETA.on_log_scale()]
STATIONARY = [REVERTING, REVERTING.on_log_scale()]
BY_NAME = {form.name: form for form in [NAIVE, SEASONAL_NAIVE, *TRENDING, *STATIONARY]}


def forms_for(n_values: int, periods: Sequence[float]) -> list[Form]:
    """Return the forms that suit a series. The naive one comes first."""
    forms = [SEASONAL_NAIVE if periods else NAIVE, *(TRENDING if n_values > 2 else ())]
    return forms + STATIONARY if n_values >= VALUES_FOR_REVERSION else forms


def naive_period(periods: Sequence[float]) -> int:
    """Return the lag that the naive forecast repeats: the longest whole season, if there is one."""
    return round(max((p for p in periods if p % 1 == 0), default=min(periods, default=1)))


@dataclass
class FittedForms:
    """Fitted forms. Each models the values on its scale, less the regressors' effect there.

    The log scale is asinh(y / knee), which is defined at zero and below too. A series with
    negative values, or with mostly zeros, has a knee of 0, which stands for its own scale.
    """

    forms: list[Form]
    knee: float
    coefs: Floats  # of the regressors: a row for the values' own scale, and one for the log scale
    smoothers: list[Smoother]

    @classmethod
    def fit(
        cls, forms: list[Form], y: Floats, cleaned: Floats, x: Floats, periods: Sequence[float]
    ) -> Self:
        """Fit the forms. `cleaned` is `y` without gaps and spikes."""
        # Values near zero would stand out on a true log scale, so they get a milder one.
        least, mean = float(cleaned.min()), float(cleaned.sum()) / len(y)
        suits_log = least >= 0 and 2 * np.count_nonzero(cleaned) > len(y)
        knee = max(mean / 4 - least, least / 100) if suits_log else 0
        members = cls(forms, knee, np.zeros((2, x.shape[1])), [])
        if x.shape[1]:
            scaled = members._on_scales(y, x)
            members.coefs = np.array([regression(z, x, periods) for z in scaled])
        pairs = zip(members._on_scales(y, x), members._on_scales(cleaned, x), strict=True)
        fitters = [_Fitter(z, z_cleaned, periods) for z, z_cleaned in pairs]
        members.smoothers = [fitters[form.is_log].fit(form) for form in forms]
        return members

    @classmethod
    def restored(
        cls, names: list[str], knee: float, coefs: Floats, smoothers: list[Smoother]
    ) -> Self:
        forms = [BY_NAME[name] for name, _ in zip(names, smoothers, strict=True)]
        return cls(forms, knee, coefs, smoothers)

    def _on_scales(self, y: Floats, x: Floats) -> Iterator[Floats]:
        for z, coefs in zip(
            (y, np.arcsinh(y / self.knee) if self.knee else y), self.coefs, strict=True
        ):
            # Not a matrix product, whose rounding could depend on the number of rows.
            yield z - (x * coefs).sum(axis=1) if len(coefs) else z

    def learn(self, y: Floats, x: Floats) -> None:
        scaled = list(self._on_scales(y, x))
        for form, smoother in zip(self.forms, self.smoothers, strict=True):
            smoother.learn(scaled[form.is_log])

    def forecast(self, x_ahead: Floats, y: Floats, x: Floats, stride: int) -> tuple[Floats, Floats]:
        """Return the means and standard deviations, by form, origin and step ahead.

        `x_ahead` has the regressors by origin and step. After each origin, the forms learn the
        next `stride` values of `y` and `x`.
        """
        scaled = list(self._on_scales(y, x))
        out = np.empty((len(self.forms), 2, *x_ahead.shape[:2]))
        for index, (form, smoother) in enumerate(zip(self.forms, self.smoothers, strict=True)):
            smoother.forecast(scaled[form.is_log], stride, out[index])
            if x.shape[1]:
                out[index, 0] += x_ahead @ self.coefs[int(form.is_log)]
        means, deviations = out[:, 0], np.sqrt(out[:, 1])
        if self.knee:
            is_log = np.array([form.is_log for form in self.forms])
            logs = np.minimum(np.maximum(means[is_log], -MAX_LOG), MAX_LOG)
            means[is_log] = self.knee * np.sinh(logs)
            deviations[is_log] *= self.knee * np.cosh(logs)  # the delta method
        return means, deviations


class _Fitter:
    """The first states for one scale, from which each form's parameters are fitted."""

    def __init__(self, z: Floats, cleaned: Floats, periods: Sequence[float]) -> None:
        self.periods, self.lag = periods, naive_period(periods)
        n = max(RECENT_VALUES, RECENT_CYCLES * self.lag)
        self.states, adjusted = decompose(cleaned, periods)
        self.z, self.cleaned, self.adjusted = z[-n:], cleaned[-n:], adjusted[-n:]
        steps = self.adjusted[1:] - self.adjusted[:-1]
        self.variance = float(steps @ steps) / max(len(steps), 1)
        self.slope = slope(self.adjusted)

    def fit(self, form: Form) -> Smoother:
        z, lag = self.z, self.lag
        noise = self.variance, max(VARIANCE_MEMORY, 2 * lag)
        if form is SEASONAL_NAIVE:
            smoother = Smoother.start([lag], [self.cleaned[:lag]], 0, 0, 0, 0, *noise)
            smoother.fit(z[lag:], _bounds(form, (True,)))
            return smoother
        drift, trend = form.drift * self.slope, self.slope if form.phi != ZERO else 0
        head = self.adjusted[: math.ceil(1 / form.alpha[1])]
        level = head.sum() / len(head) - (drift + trend) * (len(head) + 1) / 2
        smoother = Smoother.start(self.periods, self.states, -len(z), level, trend, drift, *noise)
        smoother.fit(z, _bounds(form, tuple(len(z) >= 3 * period for period in self.periods)))
        return smoother


@cache
def _bounds(form: Form, seasons_adapt: tuple[bool, ...]) -> Floats:
    gammas = [form.gamma if adapts else ZERO for adapts in seasons_adapt] + [ZERO] * MAX_SEASONS
    ranges = form.alpha, form.beta, form.phi, form.pacf1, form.pacf2, *gammas[:MAX_SEASONS]
    return np.array(ranges, float).T.copy()
