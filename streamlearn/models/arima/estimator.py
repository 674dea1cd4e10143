"""The ARIMA estimator."""

import math
import os
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from streamlearn._core.arima import MAX_LAGS, MAX_ORDER, Filter
from streamlearn.errors import SettingsError, not_fitted
from streamlearn.io.block import Floats
from streamlearn.io.memory.forms import is_files
from streamlearn.io.model_file import ModelFile
from streamlearn.io.options import ReadOptions
from streamlearn.models.arima.fitted import FittedArima
from streamlearn.models.arima.inputs import as_regressors, as_series
from streamlearn.models.arima.learner import ArimaLearner
from streamlearn.models.arima.order import Integers, OrderConstraints
from streamlearn.models.base.estimator import Estimator
from streamlearn.parameters import Choice, Integer, Real, parameter

WARM_UP = 512  # values that a stream gets an exact fit on, unless its season needs more
HORIZON = Integer(1, 1_000_000)
LEVEL = Real(0, math.nextafter(1, 0), above=True)
LEVEL.description = "between 0 and 1, such as 0.95"


class Forecast(NamedTuple):
    """Forecasts and their prediction intervals.

    Attributes
    ----------
    mean : ndarray of shape (horizon,)
        The forecast of each step ahead.
    lower, upper : ndarray of shape (horizon,)
        The ends of each interval.
    standard_error : ndarray of shape (horizon,)
        The standard deviation of each forecast's error.
    """

    mean: Floats
    lower: Floats
    upper: Floats
    standard_error: Floats


class ARIMA(Estimator):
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
    n_exact_, n_seen_ : int
        The number of values that were fitted exactly, and the number in all. Gaps count.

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
    timeline_state: dict[str, Any] | None  # how far a table's times have got
    _filter: Filter | None  # set once `learn_one` can call it directly

    def __new__(cls, *args: Any, **params: Any) -> Self:
        self = super().__new__(cls)
        self.learner = self.timeline_state = self._filter = None
        return self

    def check_together(self, params: dict[str, Any]) -> None:
        n_needed = _constraints(params).smallest().n_needed
        Integer(n_needed).check("buffer_size", params["buffer_size"])

    def _settings(self) -> tuple[OrderConstraints, int, float]:
        """Return the constraints, the length of a stream's warm-up, and the forgetting factor."""
        params = self.checked_params()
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

    def fit(
        self,
        y: Any,
        X: Any = None,
        *,
        column: str | None = None,
        time: str | Literal[False] | None = None,
        blank_lines: str | None = None,
        **reading: Any,
    ) -> Self:
        """Learn a series afresh.

        Parameters
        ----------
        y : array-like, iterator or path
            The values, oldest first, or a table that holds them. NaN and None are gaps.
        X : array-like of shape (n_values, n_regressors), optional
            Regressors. Those in a data frame or in dicts are matched by name.
        column : str, optional
            The table's column of values, if it has several columns of numbers.
        time : str or False, optional
            The table's column of times, or False to take the rows as they come.
        blank_lines : {"gap", "skip"}, optional
            What a blank line means in a file of one column.
        **reading
            How to read the table, as for `streamlearn.read`.

        Returns
        -------
        self
        """
        options = ReadOptions.for_call(self.fit, reading)
        chosen = {"column": column, "time": time, "blank_lines": blank_lines}
        if reading or any(chosen.values()) or _is_table(y):
            return self._fit_table(y, X, options, **chosen)
        pieces = _pieces(y, X)
        first = as_series(next(pieces, []))
        x, names = as_regressors(X, len(first), None)
        learner = self._new_learner(names, is_fit=True)
        learner.add(first, x)
        for piece in pieces:
            learner.add(as_series(piece), np.empty((len(piece), 0)))
        learner.finish(self._settings()[1])
        with self.lock.turn:
            self.timeline_state = None
            return self._use(learner)

    def _fit_table(self, paths: Any, X: Any, options: ReadOptions, **chosen: Any) -> Self:
        from streamlearn.models.arima.series import fit_table

        if X is not None or not _is_table(paths):
            raise SettingsError("fit takes either values and X, or a file and options to read it")
        model = fit_table(ARIMA(**self.get_params()), paths, options, **chosen)
        assert model.learner
        with self.lock.turn:
            self.timeline_state = model.timeline_state
            return self._use(model.learner)

    def partial_fit(self, y: Any, X: Any = None) -> Self:
        """Learn the next values. How they are split into calls makes no difference.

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
        for piece in _pieces(y, X):
            with self.lock.turn:
                values, x, learner = self._next_values(piece, X)
                learner.add(values, x)
                self._use(learner)
        return self

    def learn_one(self, value: float | None, x: Any = None) -> None:
        """Learn the next value.

        Parameters
        ----------
        value : float or None
            The value. NaN and None are gaps.
        x : dict or sequence, optional
            Its regressors.

        Returns
        -------
        None
        """
        if self._filter is not None and x is None:
            try:
                return self._filter.learn_one(value)  # type: ignore[arg-type]
            except TypeError:
                pass
        with self.lock.turn:
            if x is not None or self.learner is None or not self.learner.try_append(value):
                self.partial_fit([value], x)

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
        values = as_series(y)
        x, names = as_regressors(X, len(values), self.learner.names if self.learner else None)
        return values, x, self.learner or self._new_learner(names, is_fit=False)

    def forecast(self, horizon: int = 1, X: Any = None, *, level: float = 0.95) -> Forecast:
        """Forecast the next values.

        Parameters
        ----------
        horizon : int, default=1
            The number of steps ahead.
        X : array-like of shape (horizon, n_regressors), optional
            The regressors of those steps, if the model has any.
        level : float, default=0.95
            The probability with which each interval holds its value.

        Returns
        -------
        Forecast
        """
        check_horizon(horizon, level)
        with self.lock.turn:
            fitted = self.fitted
            mean, error, width = fitted.forecast(as_regressors(X, horizon, self._names)[0], level)
        return Forecast(mean, mean - width * error, mean + width * error, error)

    def predict_one(self, x: Any = None) -> float:
        """Forecast the next value.

        Parameters
        ----------
        x : dict or sequence, optional
            Its regressors.

        Returns
        -------
        float
            NaN if the model has no values yet.
        """
        if self._filter is not None and x is None:
            return self._filter.expect()
        if self.is_empty:
            return math.nan
        return float(self.forecast(1, x).mean[0])

    @property
    def _names(self) -> list[str]:
        return self.learner.names if self.learner else []

    @property
    def is_empty(self) -> bool:
        with self.lock.turn:
            return self.learner is None or self.learner.is_empty

    @property
    def fitted(self) -> FittedArima:
        with self.lock.turn:  # a stream that is still buffering is fitted on demand
            if self.learner is None or self.learner.is_empty:
                raise not_fitted("this model has no values yet; call fit, partial_fit or learn_one")
            return self.learner.current()

    def _by_name(self, values: Floats) -> dict[str, float]:
        own = self.fitted.order.coef_names
        names = [*own, *(f"{name}_" if name in own else name for name in self._names)]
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

    @property
    def n_seen_(self) -> int:
        with self.lock.turn:
            return self.learner.n_seen if self.learner else 0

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

    def get_state(self) -> tuple[Any, dict[str, Any]]:
        if self.learner is None:
            return None, {}
        state, arrays = self.learner.state()
        return {**state, "timeline": self.timeline_state, "arrays": list(arrays)}, arrays

    def set_state(self, state: Any, file: ModelFile, prefix: str = "") -> None:
        for name, value in self.get_params().items():
            setattr(self, name, tuple(value) if isinstance(value, list) else value)
        if state is not None:
            arrays = {name: np.array(file.read(prefix + name)) for name in state["arrays"]}
            self._use(ArimaLearner.restored(state, arrays))
            self.timeline_state = state["timeline"]


def _constraints(params: dict[str, Any]) -> OrderConstraints:
    names = "order", "seasonal_order", "season", "trend"
    return OrderConstraints.checked(*(params[name] for name in names))


def check_horizon(horizon: int, level: float) -> None:
    HORIZON.check("horizon", horizon)
    LEVEL.check("level", level)


def _is_table(y: Any) -> bool:
    first = y[0] if isinstance(y, list | tuple) and y else y
    is_path = isinstance(first, str | os.PathLike) and (first is y or os.path.exists(first))
    return is_path or is_files(y)


def _pieces(y: Any, X: Any) -> Iterator[Any]:
    """An iterator may be longer than memory, so it is taken a piece at a time."""
    if isinstance(y, Iterator) and X is None:
        return iter(lambda: list(islice(y, 1 << 16)), [])
    return iter([list(y) if isinstance(y, Iterator) else y])
