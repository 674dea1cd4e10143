"""Fits several forms to a series, and weighs them by a backtest on rolling origins."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from msgspec import Meta, Struct, convert

from streamlearn._core.smoothing import Smoother
from streamlearn.io.block import Floats
from streamlearn.model_file_checks import require_valid
from streamlearn.model_file_types import NonNegative
from streamlearn.models.forecasting.forms import FittedForms, forms_for, naive_period
from streamlearn.models.forecasting.seasons import filled, find_seasons, without_spikes

Period = Annotated[float, Meta(ge=2, le=1e18)]
SHORTEST_HORIZON, LONGEST_HORIZON = 6, 168  # of the backtest, which looks a season ahead
TESTED_VALUES, TESTED_HORIZONS = 120, 8  # it covers whichever is longer, up to a third of all
N_ORIGINS = 48  # roughly; a short series has one at each value
MAX_SHARPNESS = 6  # a form's weight falls at most as this power of its squared error
PRIOR_TESTS = 2  # the models' own variances count as this many independent tests
Z_95 = 1.959964
LARGEST = 1e100  # in the ensemble's unit, so that squares stay finite
TINY = 1e-14  # an error below this is a perfect forecast


class Backtest(NamedTuple):
    """How forecasts of the latest values did, when they were made from earlier values only.

    Attributes
    ----------
    n_origins, horizon : int
        The number of times from which forecasts were made, and the most steps ahead.
    error, naive_error : float
        The mean absolute error, and that of the naive forecast.
    coverage, naive_coverage : float
        The share of the values that lay in their 95% intervals.
    naive_lag : int
        The naive forecast repeats the value that many steps earlier.
    """

    n_origins: int
    horizon: int
    error: float
    naive_error: float
    coverage: float
    naive_coverage: float
    naive_lag: int


class _SavedEnsemble(Struct):
    periods: list[Period]
    unit: Annotated[float, Meta(gt=0)]
    n_values: Annotated[int, Meta(ge=1)]
    widening: NonNegative
    knee: NonNegative
    backtest: Backtest | None


@dataclass
class Ensemble:
    """The forms see the values divided by `unit`, and the regressors divided by `x_unit`."""

    periods: list[float]
    unit: float
    x_unit: Floats
    n_values: int  # that it was fitted to, without gaps
    members: FittedForms
    weights: Floats  # by form and step ahead; the last step's hold for all later ones
    widening: float = 1  # of the intervals, if the backtest found them too narrow
    backtest: Backtest | None = None
    # For a picture: the backtest's forecasts and the naive ones, up to the end of the fit.
    paths: Floats | None = None

    @classmethod
    def fit(
        cls, y: Floats, x: Floats, periods: Sequence[float] | None, calendar: Sequence[float] | None
    ) -> Self:
        """Fit `y`, whose first and last values are not gaps. None for `periods` finds them."""
        cleaned = without_spikes(filled(y), periods or calendar or ())
        unit = float(np.abs(cleaned).max()) or 1.0
        x_unit = np.abs(x).max(axis=0)
        x_unit[x_unit == 0] = 1
        y, x = _in_units(y, unit), x / x_unit
        if periods is None:
            periods = find_seasons(cleaned / unit, x, calendar)
        periods = [period for period in periods if period + 2 <= len(y)]
        cleaned = filled(y, periods)
        if not x.shape[1]:  # a regressor may explain a spike
            cleaned = without_spikes(cleaned, periods)
        n_values = int(np.count_nonzero(~np.isnan(y)))
        members = FittedForms.fit(forms_for(len(y), periods), y, cleaned, x, periods)
        weights = np.full((len(members.forms), 1), 1 / len(members.forms))
        ensemble = cls(list(periods), unit, x_unit, n_values, members, weights)
        if len(y) >= 6:
            ensemble._run_backtest(y, cleaned, x)
        return ensemble

    @property
    def naive_lag(self) -> int:
        return naive_period(self.periods)

    def _run_backtest(self, y: Floats, cleaned: Floats, x: Floats) -> None:
        """Fit the forms again without the latest values, and forecast those from many origins."""
        lag = self.naive_lag
        horizon = min(max(lag, SHORTEST_HORIZON), LONGEST_HORIZON)
        n_tested = min(len(y) // 3, max(TESTED_VALUES, TESTED_HORIZONS * horizon), len(y) - lag)
        first, horizon = len(y) - n_tested, min(horizon, n_tested)
        stride = max(n_tested // N_ORIGINS, 1)
        while math.gcd(stride, lag) > 1:  # so that the origins fall in every part of the season
            stride += 1
        origins, steps = np.arange(first, len(y), stride)[:, None], np.arange(horizon)
        targets = np.minimum(origins + steps, len(y) - 1)
        is_known = (origins + steps < len(y)) & ~np.isnan(y[targets])

        forms = self.members.forms
        earlier = FittedForms.fit(forms, y[:first], cleaned[:first], x[:first], self.periods)
        means, deviations = earlier.forecast(x[targets], y[first:], x[first:], stride)
        if cleaned.min() >= 0:
            np.maximum(means, 0, out=means)
        weights = _weights((means - cleaned[targets]) ** 2 * is_known, stride)
        self.weights = weights[:, -1].copy()
        # Each origin has the weights from those origins whose outcomes were known by then.
        n_finished = np.maximum(np.arange(len(origins))[:, None] - steps // stride, 0)
        mean, deviation = _combined(weights[:, n_finished, steps], means, deviations, first)

        naive = filled(y)[origins - lag + steps % lag]
        errors = np.abs(np.array([mean, naive]) - y[targets])[:, is_known]
        if not errors.size:
            return
        ratios = errors / (np.array([deviation, deviations[0]])[:, is_known] + TINY)
        n_tests, capped = n_tested / horizon, np.minimum(ratios[0], 5)
        variance = capped @ capped / len(capped) * n_tests + PRIOR_TESTS
        self.widening = max(math.sqrt(variance / (n_tests + PRIOR_TESTS)), 1)
        error = (errors.sum(axis=1) * (self.unit / len(capped))).tolist()
        coverage = ((ratios <= Z_95).sum(axis=1) / len(capped)).tolist()
        self.backtest = Backtest(len(origins), horizon, *error, *coverage, lag)  # type: ignore[call-arg]
        apart = slice(None, None, math.ceil(horizon / stride))
        self.paths = np.full((2, n_tested + horizon), np.nan)
        self.paths[:, (origins + steps - first)[apart]] = mean[apart], naive[apart]
        self.paths = self.paths[:, :n_tested] * self.unit

    def learn(self, y: Floats, x: Floats) -> None:
        self.members.learn(_in_units(y, self.unit), _in_units(x, self.x_unit))

    def forecast(self, x: Floats, floor: float) -> tuple[Floats, Floats]:
        """Return the mean and the standard error for each row of `x`."""
        x = _in_units(x, self.x_unit)
        means, deviations = self.members.forecast(x[None], np.empty(0), x[:0], 0)
        steps = np.minimum(np.arange(len(x)), self.weights.shape[1] - 1)
        means, weights = np.maximum(means, floor), self.weights[:, None, steps]
        mean, deviation = _combined(weights, means, deviations, self.n_values)
        widening = self.widening if self.n_values > 1 else math.nan
        return mean[0] * self.unit, deviation[0] * (widening * self.unit)

    def state(self) -> tuple[dict[str, Any], Floats]:
        """Return data for JSON, and all the numbers in one array, which suits many series."""
        members = self.members
        parts = [self.x_unit, self.weights.ravel(), members.coefs.ravel()]
        parts += [smoother.array for smoother in members.smoothers]
        names = "periods", "unit", "n_values", "widening", "backtest"
        state = {name: getattr(self, name) for name in names}
        state |= {"forms": [form.name for form in members.forms], "knee": members.knee}
        return state | {"sizes": [len(part) for part in parts]}, np.concatenate(parts)

    @classmethod
    def restored(cls, state: dict[str, Any], numbers: Floats) -> Self:
        saved = convert(state, _SavedEnsemble)
        x_unit, weights, coefs, *arrays = np.split(numbers, np.cumsum(state["sizes"])[:-1])
        coefs, smoothers = coefs.reshape(2, len(x_unit)), list(map(Smoother, arrays))
        members = FittedForms.restored(state["forms"], saved.knee, coefs, smoothers)
        weights = weights.reshape(len(smoothers), -1)
        require_valid(weights.size, "weights")
        sizes = saved.unit, x_unit, saved.n_values
        return cls(saved.periods, *sizes, members, weights, saved.widening, saved.backtest)


def _in_units(values: Floats, unit: Any) -> Floats:
    with np.errstate(over="ignore"):
        return np.minimum(np.maximum(values / unit, -LARGEST), LARGEST)  # type: ignore[no-any-return]


def _weights(squares: Floats, stride: int) -> Floats:
    """Return the weights by form, by the number of origins so far, and by step ahead.

    A form's weight for a step falls as a power of its squared errors up to that step. The more
    independent tests there have been, the higher the power, so a short series gets nearly a
    plain average.
    """
    n_forms, n_origins, horizon = squares.shape
    losses = np.full((n_forms, n_origins + 1, horizon), TINY**2)
    losses[:, 1:] += squares.cumsum(axis=1).cumsum(axis=2)
    n_tests = np.arange(n_origins + 1)[:, None] * stride / np.arange(1, horizon + 1)
    weights: Floats = (losses.min(axis=0) / losses) ** np.minimum(np.sqrt(n_tests), MAX_SHARPNESS)
    weights /= weights.sum(axis=0)
    return weights


def _combined(
    weights: Floats, means: Floats, deviations: Floats, n_values: int
) -> tuple[Floats, Floats]:
    """Return the weighted mean over the forms, and its standard error.

    That includes the forms' disagreement, and the error of a drift estimated from `n_values`.
    """
    mean = (weights * means).sum(axis=0)
    variance = (weights * deviations).sum(axis=0) ** 2 + (weights * (means - mean) ** 2).sum(axis=0)
    return mean, np.sqrt(variance * (1 + np.arange(1, means.shape[-1] + 1) / n_values))
