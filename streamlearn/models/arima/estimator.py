"""The ARIMA estimator."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, Self

from streamlearn._core.arima import MAX_LAGS, MAX_ORDER, Filter
from streamlearn.errors import SettingsError
from streamlearn.io.block import Floats
from streamlearn.io.model_file import ModelFile
from streamlearn.models.arima.fitted import FittedArima
from streamlearn.models.arima.learner import ArimaLearner
from streamlearn.models.arima.order import Integers, OrderConstraints
from streamlearn.models.forecasting.base import Forecast as Forecast  # where pickles look for it
from streamlearn.models.forecasting.base import SeriesEstimator
from streamlearn.parameters import Choice, Integer, Real, parameter

WARM_UP = 512  # values that a stream gets an exact fit on, unless its season needs more


class ARIMA(SeriesEstimator):
    """Seasonal ARIMA for one series of any length. NaN and None are gaps.

    `fit` finds the exact maximum-likelihood estimate on the first `buffer_size` values. Every
    later value updates the coefficients in constant time and memory.

    Attributes
    ----------
    order_, seasonal_order_ : tuple
        The orders in use.
    coef_, standard_errors_ : dict
        Coefficients and their standard errors, by name: ar1, ..., ma1, ..., sar1, ..., sma1, ...,
        mean, drift, and the regressors.
    variance_ : float
        The variance of the one-step errors.
    log_likelihood_, aic_ : float
        The log likelihood and AIC of the exact fit.
    n_exact_ : int
        The number of values that were fitted exactly. Gaps count.

    Examples
    --------
    >>> model = ARIMA(season=4).fit([10, 20, 30, 20, 12, 22, 32, 22, 14, 24, 34, 24])
    >>> model.forecast(4).mean.round().tolist()
    [16.0, 26.0, 36.0, 26.0]
    """

    order: Sequence[int] | None = parameter(
        Integers("p d q", Integer(0, MAX_ORDER)),
        "The numbers of AR lags, differences and MA lags, (p, d, q).",
        default=None,
        otherwise="chosen from the data",
        kw_only=False,
    )
    seasonal_order: Sequence[int] | None = parameter(
        Integers("P D Q season", Integer(0, MAX_LAGS)),
        "The same in steps of a season, and then the season's length, (P, D, Q, season).",
        default=None,
        otherwise="chosen from the data",
        kw_only=False,
    )
    season: int | None = parameter(
        Integer(1),
        "The steps in a season, such as 12 for months, or 1 for no season.",
        default=None,
        otherwise="what the dates suggest",
    )
    trend: str = parameter(
        Choice("auto", "none", "mean", "drift"),
        """The constant term. "auto" gives an undifferenced series a mean, and lets the search for
        an order try a drift. "drift" is a straight line in time.""",
        default="auto",
    )
    half_life: float | None = parameter(
        Real(10),
        """The number of values after which a value's weight has halved. With it, the model
        follows a process that changes. Shorter is quicker and noisier.""",
        default=None,
        otherwise="nothing is forgotten",
    )
    buffer_size: int = parameter(
        Integer(2),
        "The most values that are fitted exactly. The time of that fit grows in proportion.",
        default=10_000,
    )

    learner: ArimaLearner | None
    learner_class = ArimaLearner
    _filter: Filter | None = None  # set once `learn_one` can call it directly

    def check_together(self, params: dict[str, Any]) -> None:
        n_needed = _constraints(params).smallest().n_needed
        Integer(n_needed).check("buffer_size", params["buffer_size"])

    def _settings(self) -> tuple[OrderConstraints, int, float]:
        """Return the constraints, the length of a stream's warm-up, and the forgetting factor."""
        params = self.checked_params()
        if self.timeline and not any(
            params[name] for name in ("order", "seasonal_order", "season")
        ):
            suggested = self.learner.constraints.season if self.learner else self.timeline.season
            params["season"] = suggested
        constraints, half_life = _constraints(params), params["half_life"]
        warm_up = max(WARM_UP, 8 * constraints.season, 3 * constraints.smallest().n_lags)
        memory = 0.5 ** (1 / half_life) if half_life else 1
        return constraints, min(params["buffer_size"], warm_up), memory

    def _new_learner(self, names: list[str], is_fit: bool) -> ArimaLearner:
        constraints, warm_up, memory = self._settings()
        # An exact fit weighs all its values alike, which forgetting must not.
        capacity = int(self.buffer_size) if is_fit and memory == 1 else warm_up
        return ArimaLearner(constraints, capacity, memory, names)

    def set_params(self, **params: Any) -> Self:
        self._filter = None  # so that the next value checks them against the learner's
        return super().set_params(**params)

    def _use(self, learner: ArimaLearner) -> Self:
        self.learner = learner
        self._filter = learner.final.filter if learner.final and not learner.names else None
        return self

    def fit_values(self, pieces: Iterator[Any], X: Any) -> None:
        values, x, names = self.checked_values(next(pieces, []), X, None)
        learner = self._new_learner(names, is_fit=True)
        learner.add(values, x)
        for piece in pieces:
            learner.add(*self.checked_values(piece, None, learner)[:2])
        learner.finish(self._settings()[1])
        self._use(learner)

    def learn_values(self, y: Any, X: Any) -> None:
        values, x, learner = self._next_values(y, X)
        learner.add(values, x)
        self._use(learner)

    def learn_one(self, value: float | None, x: Any = None) -> None:
        if self._filter is not None and x is None:
            try:
                return self._filter.learn_one(value)  # type: ignore[arg-type]
            except TypeError:
                pass
        with self.lock.turn:
            if x is not None or self.learner is None or not self.learner.try_append(value):
                self.learn_values([value], x)

    def append(self, y: Any, X: Any = None) -> Self:
        """Take in the next values, but keep the coefficients as they are.

        Parameters
        ----------
        y : array-like of shape (n_values,)
            The next values. NaN and None are gaps.
        X : array-like of shape (n_values, n_regressors), optional
            Their regressors.

        Returns
        -------
        self
        """
        with self.lock.turn:
            values, x, learner = self._next_values(y, X)
            learner.finalize().learn(values, x, adapt=False)
            return self._use(learner)

    def _next_values(self, y: Any, X: Any) -> tuple[Floats, Floats, ArimaLearner]:
        if self.learner and self._filter is None:
            constraints, _, memory = self._settings()
            if (constraints, memory) != (self.learner.constraints, self.learner.memory):
                raise SettingsError(
                    "the orders, trend and half_life cannot change once it has learnt; call fit"
                )
        values, x, names = self.checked_values(y, X, self.learner)
        return values, x, self.learner or self._new_learner(names, is_fit=False)

    def forecast_values(self, x: Floats, level: float) -> Forecast:
        mean, error, width = self.fitted.forecast(x, level)
        return Forecast(mean, mean - width * error, mean + width * error, error)

    def predict_one(self, x: Any = None) -> float:
        if self._filter is not None and x is None:
            return self._filter.expect()
        return super().predict_one(x)

    @property
    def season_length(self) -> int:
        return self.fitted.order.season

    @property
    def is_empty(self) -> bool:
        with self.lock.turn:
            return self.learner is None or self.learner.is_empty

    @property
    def fitted(self) -> FittedArima:
        with self.lock.turn:  # a stream that is still buffering is fitted on demand
            if self.learner is None or self.learner.is_empty:
                raise self.not_fitted_error()
            return self.learner.current()

    def _by_name(self, values: Floats) -> dict[str, float]:
        own = self.fitted.order.coef_names
        names = [*own, *(f"{name}_" if name in own else name for name in self.regressor_names)]
        return dict(zip(names, values.tolist(), strict=True))

    @property
    def order_(self) -> tuple[int, ...]:
        return self.fitted.order[:3]

    @property
    def seasonal_order_(self) -> tuple[int, ...]:
        return self.fitted.order[3:7] if any(self.fitted.order[3:6]) else (0, 0, 0, 0)

    @property
    def coef_(self) -> dict[str, float]:
        return self._by_name(self.fitted.coefficients()[0])

    @property
    def standard_errors_(self) -> dict[str, float]:
        return self._by_name(self.fitted.coefficients()[1])

    @property
    def variance_(self) -> float:
        return self.fitted.sigma * self.fitted.sigma

    @property
    def log_likelihood_(self) -> float:
        return self.fitted.log_likelihood

    @property
    def aic_(self) -> float:
        return 2 * (self.fitted.order.n_coefs + 1 - self.log_likelihood_)

    @property
    def n_exact_(self) -> int:
        return self.fitted.n_exact

    def title(self) -> str:
        return str(self.fitted.order)

    def results(self) -> dict[str, Any]:
        names = "order seasonal_order coef standard_errors variance log_likelihood aic n_seen"
        return {name: getattr(self, f"{name}_") for name in names.split()}

    def summary(self) -> str:
        """Describe the fitted model.

        Returns
        -------
        str
            The order, coefficients, standard errors and likelihood.
        """
        fitted, errors = self.fitted, self.standard_errors_
        width = max(map(len, errors), default=0)
        lines = [f"{fitted.order}, from {self.n_seen_:,} values"]
        for name, value in self.coef_.items():
            error = "" if math.isnan(errors[name]) else f"  s.e. {errors[name]:.4g}"
            lines.append(f"  {name:{width}} {value:12.5g}{error}")
        scope = f" (first {self.n_exact_:,} values)" if fitted.n_seen > fitted.n_exact else ""
        likelihood = f"log likelihood {self.log_likelihood_:.2f}, AIC {self.aic_:.2f}{scope}"
        return "\n".join([*lines, f"  error s.d. {fitted.sigma:.6g}, {likelihood}"])

    def set_state(self, state: Any, file: ModelFile, prefix: str = "") -> None:
        for name, value in self.get_params().items():
            setattr(self, name, tuple(value) if isinstance(value, list) else value)
        super().set_state(state, file, prefix)
        if self.learner:
            self._use(self.learner)


def _constraints(params: dict[str, Any]) -> OrderConstraints:
    names = "order", "seasonal_order", "season", "trend"
    return OrderConstraints.checked(*(params[name] for name in names))
