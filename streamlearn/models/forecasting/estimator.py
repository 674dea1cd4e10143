"""The Forecaster estimator."""

import math
from collections.abc import Iterable, Iterator, Sequence
from statistics import NormalDist
from typing import Any, Self

import numpy as np

from streamlearn._core.smoothing import MAX_SEASONS
from streamlearn.errors import DataError, SettingsError
from streamlearn.io.block import Floats
from streamlearn.io.model_file import ModelFile
from streamlearn.messages import counted, option
from streamlearn.models.forecasting.base import Forecast, SeriesEstimator
from streamlearn.models.forecasting.ensemble import Backtest, Ensemble
from streamlearn.models.forecasting.inputs import MAX_VALUE
from streamlearn.models.forecasting.learner import EnsembleLearner
from streamlearn.parameters import Domain, Integer, Real, parameter


class Periods(Domain):
    """The length of a season, or of several. On the command line, commas separate them."""

    description = f"1 for no season, or up to {MAX_SEASONS} lengths of 2 or more"
    type_name = "float or list of float"

    def accept(self, value: Any) -> list[float] | None:
        given = list(value) if isinstance(value, Iterable) else [value]
        if list(map(Real(1, 1).accept, given)) == [1]:
            return []
        periods: Any = set(map(Real(2, 1e9).accept, given))
        return None if None in periods or len(periods) > MAX_SEASONS else sorted(periods)

    def parse(self, text: str) -> Any:
        periods = [int(part) if part.isdecimal() else float(part) for part in text.split(",")]
        return periods if periods[1:] else periods[0]

    def argument(self) -> dict[str, Any]:
        return super().argument() | {"metavar": "N[,N]"}


class Forecaster(SeriesEstimator):
    """Forecasts one series of any length, with no tuning. NaN and None are gaps.

    It finds the seasons, and averages several simple forms: the seasonal naive forecast, Theta, a
    drift, a damped trend and a return to the mean, some of them on a log scale. Their weights come
    from a backtest on rolling origins. A series that was never negative is not forecast below zero.

    Attributes
    ----------
    seasons_ : list of float
        The length of each season in use, in steps.
    weights_ : dict
        The weight of each form, by name, in forecasts that are a season or more ahead.
    backtest_ : Backtest or None
        The error and coverage in the backtest, beside the naive forecast's. None below six values.
    coef_ : dict
        The effect of each regressor, by name, in the forms on the values' own scale.

    Examples
    --------
    >>> model = Forecaster().fit([10, 20, 30, 20] * 6)
    >>> model.seasons_, model.forecast(4).mean.round().tolist()
    ([4], [10.0, 20.0, 30.0, 20.0])
    """

    season: float | Sequence[float] | None = parameter(
        Periods(),
        "The steps in each season, such as 12, or 24 and 168, or 1 for none. It may be fractional.",
        default=None,
        otherwise="found in the data",
    )
    buffer_size: int = parameter(
        Integer(2),
        """How many values a fit uses. They are the latest ones, and must span two cycles of a
        season for it to be found. Memory and the time of a fit grow in proportion.""",
        default=10_000,
    )

    learner: EnsembleLearner | None
    learner_class = EnsembleLearner
    _is_checked = False  # whether the parameters are known to be those of the learner

    def set_params(self, **params: Any) -> Self:
        self._is_checked = False
        return super().set_params(**params)

    def check_together(self, params: dict[str, Any]) -> None:
        if params["season"]:
            Integer(math.ceil(2 * params["season"][-1])).check("buffer_size", params["buffer_size"])

    def _add(self, learner: EnsembleLearner | None, y: Any, X: Any) -> EnsembleLearner:
        params = self.checked_params()
        settings = params["season"], params["buffer_size"]
        if learner and settings != (learner.periods, learner.capacity):
            raise SettingsError(
                f"{option('season')} and {option('buffer_size')} cannot change once it has learnt; "
                "call fit"
            )
        values, x, names = self.checked_values(y, X, learner)
        learner = learner or EnsembleLearner(*settings, names)
        learner.add(values, x)
        learner.timeline = self.timeline
        learner.calendar = self.timeline.seasons if self.timeline else None
        return learner

    def fit_values(self, pieces: Iterator[Any], X: Any) -> None:
        self.learner = self._add(None, next(pieces, []), X)
        for piece in pieces:
            self._add(self.learner, piece, None)
        if self.learner.n_seen == self.learner.n_leading:
            raise DataError("a fit needs at least 1 value, found 0")
        self.end_of_table()

    def learn_values(self, y: Any, X: Any) -> None:
        self.learner = self._add(self.learner, y, X)
        self._is_checked = True

    def end_of_table(self) -> None:
        if self.learner:
            self.learner.n_requested = self.learner.n_seen

    def learn_one(self, value: float | None, x: Any = None) -> None:
        with self.lock.turn:
            is_plain = x is None and isinstance(value, float | int) and abs(value) <= MAX_VALUE
            if is_plain and self._is_checked and self.learner and not self.learner.names:
                self.learner.add_one(float(value))  # type: ignore[arg-type]
            else:
                super().learn_one(value, x)

    @property
    def is_empty(self) -> bool:
        with self.lock.turn:
            return self.learner is None or self.learner.current() is None

    @property
    def fitted(self) -> Ensemble:
        with self.lock.turn:
            if not (ensemble := self.learner and self.learner.current()):
                raise self.not_fitted_error()
            return ensemble

    def forecast_values(self, x: Floats, level: float) -> Forecast:
        ensemble = self.fitted
        assert self.learner
        mean, error = self.learner.forecast(ensemble, x)
        reach = -NormalDist().inv_cdf((1 - level) / 2) * error
        return Forecast(mean, np.maximum(mean - reach, self.learner.floor), mean + reach, error)

    @property
    def season_length(self) -> int:
        return self.fitted.naive_lag

    @property
    def seasons_(self) -> list[float]:
        return [period if period % 1 else int(period) for period in self.fitted.periods]

    @property
    def weights_(self) -> dict[str, float]:
        fitted = self.fitted
        names = (form.name for form in fitted.members.forms)
        return dict(zip(names, fitted.weights[:, -1].tolist(), strict=True))

    @property
    def backtest_(self) -> Backtest | None:
        return self.fitted.backtest

    @property
    def coef_(self) -> dict[str, float]:
        fitted = self.fitted
        coefs = fitted.members.coefs[0] * fitted.unit / fitted.x_unit
        return dict(zip(self.regressor_names, coefs.tolist(), strict=True))

    def backtest_paths(self) -> Floats | None:
        """Return some of the backtest's forecasts and the naive ones, up to the latest value."""
        paths = self.fitted.paths
        assert self.learner
        n_later = self.learner.n_seen - self.learner.n_fitted_values
        return (
            None if paths is None else np.pad(paths, [(0, 0), (0, n_later)], constant_values=np.nan)
        )

    def title(self) -> str:
        seasons = " and ".join(f"{round(period, 2):g}" for period in self.seasons_)
        text = f"season{'s' if 'and' in seasons else ''} {seasons}" if seasons else "no season"
        if test := self.backtest_:
            return f"{text}, backtest error {test.error:.4g} (naive {test.naive_error:.4g})"
        return text

    def summary(self) -> str:
        """Describe the fitted model.

        Returns
        -------
        str
            The seasons, the forms' weights, and the backtest beside the naive forecast's.
        """
        ranked = sorted(self.weights_.items(), key=lambda item: -item[1])
        shares = ", ".join(f"{name} {weight:.0%}" for name, weight in ranked if weight >= 0.005)
        lines = [f"{self.title().split(',')[0]}, from {counted(self.n_seen_, 'value')}"]
        lines.append(f"  average of: {shares}")
        lines += [f"  effect of {name}: {value:.5g}" for name, value in self.coef_.items()]
        if test := self.backtest_:
            naive = f"repeating the last {test.naive_lag if test.naive_lag > 1 else 'value'}"
            lines += [
                f"  backtest from {test.n_origins} origins, up to {test.horizon} steps ahead:",
                f"    {'':24} {'mean error':>10}  in 95% interval",
                f"    {'this model':24} {test.error:10.4g}  {test.coverage:15.0%}",
                f"    {naive:24} {test.naive_error:10.4g}  {test.naive_coverage:15.0%}",
            ]
        return "\n".join(lines)

    def set_state(self, state: Any, file: ModelFile, prefix: str = "") -> None:
        super().set_state(state, file, prefix)
        if self.learner:
            self.learner.timeline = self.timeline

    def results(self) -> dict[str, Any]:
        backtest = self.backtest_ and self.backtest_._asdict()
        fit = {"seasons": self.seasons_, "weights": self.weights_, "coef": self.coef_}
        return fit | {"backtest": backtest, "n_seen": self.n_seen_}
