"""The ARIMA estimator."""

import math
import os
from collections.abc import Iterator, Sequence
from itertools import islice
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np

from streamlearn._core.arima import Filter
from streamlearn.errors import SettingsError, not_fitted
from streamlearn.io.block import Floats
from streamlearn.io.memory.forms import is_files
from streamlearn.io.model_file import ModelFile
from streamlearn.models.arima.fitted import Fitted
from streamlearn.models.arima.inputs import as_regressors, as_series
from streamlearn.models.arima.learner import Learner
from streamlearn.models.arima.order import Request, whole_number
from streamlearn.models.base.estimator import Estimator

WARM_UP = 512  # values that a stream gets an exact fit on, unless its season needs more
MIN_HALF_LIFE = 10
MAX_HORIZON = 1_000_000


class Forecast(NamedTuple):
    """Arrays with an item per step ahead."""

    mean: Floats
    lower: Floats
    upper: Floats
    standard_error: Floats


class ARIMA(Estimator):
    """Seasonal ARIMA for one series of any length. NaN and None are gaps.

    `fit` finds the exact maximum-likelihood estimate on the first `buffer_size` values. Every
    later value updates the coefficients in constant time and memory.

    Parameters
    ----------
    order : (p, d, q), optional
        AR lags, differences and MA lags. Chosen from the data if left out.
    seasonal_order : (P, D, Q, season), optional
        The same in steps of a season.
    season : int, optional
        The length of a season, such as 12 for months, to have P, D and Q chosen.
    trend : {"auto", "none", "mean", "drift"}, default="auto"
        "auto" gives an undifferenced series a mean, and lets the search for an order try a
        drift. "drift" is a straight line in time.
    half_life : float, optional
        A value's weight halves after this many more, so that the model follows a process that
        changes. Shorter is quicker and noisier. By default nothing is forgotten.
    buffer_size : int, default=10000
        The most values that are fitted exactly. The time of that fit grows in proportion.

    Attributes
    ----------
    order_, seasonal_order_ : tuple
        The orders in use.
    coef_, standard_errors_ : dict
        By name: ar1, ..., ma1, ..., sar1, ..., sma1, ..., mean, drift, and the regressors.
    variance_ : float
        Of the one-step errors.
    log_likelihood_, aic_ : float
        Of the exact fit, which covers `n_exact_` of the `n_seen_` values.

    Examples
    --------
    >>> model = ARIMA(season=4).fit([10, 20, 30, 20, 12, 22, 32, 22, 14, 24, 34, 24])
    >>> model.forecast(4).mean.round().tolist()
    [16.0, 26.0, 36.0, 26.0]
    """

    def __init__(
        self,
        order: Sequence[int] | None = None,
        seasonal_order: Sequence[int] | None = None,
        *,
        season: int | None = None,
        trend: str = "auto",
        half_life: float | None = None,
        buffer_size: int = 10_000,
    ) -> None:
        self.order = order
        self.seasonal_order = seasonal_order
        self.season = season
        self.trend = trend
        self.half_life = half_life
        self.buffer_size = buffer_size
        self._settings()
        self._learner: Learner | None = None
        self._filter: Filter | None = None  # the short way in, once a lone value needs no more
        self._timeline: dict[str, Any] | None = None  # where a table's dates have got to

    def _settings(self) -> tuple[Request, int, float]:
        """The request, the length of a stream's warm-up, and the weight kept at each value."""
        request = Request.checked(self.order, self.seasonal_order, self.season, self.trend)
        smallest = request.smallest()
        size = whole_number("buffer_size", self.buffer_size, least=smallest.n_needed)
        warm_up = min(size, max(WARM_UP, 8 * request.season, 3 * smallest.n_lags))
        if self.half_life is None:
            return request, warm_up, 1
        if not (isinstance(self.half_life, Real) and self.half_life >= MIN_HALF_LIFE):
            raise SettingsError(
                f"half_life is {self.half_life!r}; it must be at least {MIN_HALF_LIFE} values"
            )
        return request, warm_up, 0.5 ** (1 / float(self.half_life))

    def _new_learner(self, names: list[str], is_fit: bool) -> Learner:
        request, warm_up, memory = self._settings()
        # An exact fit weighs all its values alike, which forgetting must not.
        capacity = int(self.buffer_size) if is_fit and memory == 1 else warm_up
        return Learner(request, capacity, memory, names)

    def set_params(self, **params: Any) -> Self:
        self._filter = None  # so that the next value finds out whether they still suit the learner
        return super().set_params(**params)

    def _use(self, learner: Learner) -> Self:
        self._learner = learner
        self._filter = learner.settled.filter if learner.settled and not learner.names else None
        return self

    def fit(self, y: Any, X: Any = None, **options: Any) -> Self:
        """Learn a series afresh.

        `y` is numbers in any sequence or iterator, and `X` optional regressors with a row for
        each. Or `y` is a table's path, with `column=`, `time=` and any other option of the
        `forecast` command for reading it.
        """
        if options or _is_table(y):
            return self._fit_table(y, X, options)
        pieces = _pieces(y, X)
        first = as_series(next(pieces, []))
        x, names = as_regressors(X, len(first), None)
        learner = self._new_learner(names, is_fit=True)
        learner.add(first, x)
        for piece in pieces:
            learner.add(as_series(piece), np.empty((len(piece), 0)))
        learner.finish(self._settings()[1])
        with self.lock.turn:
            self._timeline = None
            return self._use(learner)

    def _fit_table(self, paths: Any, X: Any, options: dict[str, Any]) -> Self:
        from streamlearn.models.arima.feed import fit_table

        if X is not None or not _is_table(paths):
            raise SettingsError("fit takes either values and X, or a file and options to read it")
        model = fit_table(ARIMA(**self.get_params()), paths, **options)
        assert model._learner
        with self.lock.turn:
            self._timeline = model._timeline
            return self._use(model._learner)

    def partial_fit(self, y: Any, X: Any = None) -> Self:
        """Learn the next values. How they are cut into calls makes no difference."""
        for piece in _pieces(y, X):
            with self.lock.turn:
                values, x, learner = self._next_values(piece, X)
                learner.add(values, x)
                self._use(learner)
        return self

    def learn_one(self, value: float | None, x: Any = None) -> None:
        """Learn the next value. `x` is its regressors, as a dict or a sequence."""
        if self._filter is not None and x is None:
            try:
                return self._filter.learn_one(value)  # type: ignore[arg-type]
            except TypeError:
                pass
        with self.lock.turn:
            if x is not None or self._learner is None or not self._learner.add_cheaply(value):
                self.partial_fit([value], x)

    def append(self, y: Any, X: Any = None) -> Self:
        """Move on over the next values, but keep the coefficients as they are."""
        with self.lock.turn:
            values, x, learner = self._next_values(y, X)
            learner.settle().learn(values, x, adapt=False)
            return self._use(learner)

    def _next_values(self, y: Any, X: Any) -> tuple[Floats, Floats, Learner]:
        if self._learner and self._filter is None:
            request, _, memory = self._settings()
            if (request, memory) != (self._learner.request, self._learner.memory):
                raise SettingsError(
                    "the orders, trend and half_life cannot change on the way; call fit"
                )
        values = as_series(y)
        x, names = as_regressors(X, len(values), self._learner.names if self._learner else None)
        return values, x, self._learner or self._new_learner(names, is_fit=False)

    def forecast(self, horizon: int = 1, X: Any = None, *, level: float = 0.95) -> Forecast:
        """The next `horizon` values, with intervals that each hold their value with probability
        `level`. A model with regressors needs theirs for those steps."""
        check_request(horizon, level)
        with self.lock.turn:
            fitted = self._fitted
            mean, error, width = fitted.forecast(as_regressors(X, horizon, self._names)[0], level)
        return Forecast(mean, mean - width * error, mean + width * error, error)

    def predict_one(self, x: Any = None) -> float:
        """The forecast of the next value; NaN before the first."""
        if self._filter is not None and x is None:
            return self._filter.expect()
        if self._is_empty:
            return math.nan
        return float(self.forecast(1, x).mean[0])

    @property
    def _names(self) -> list[str]:
        return self._learner.names if self._learner else []

    @property
    def _is_empty(self) -> bool:
        with self.lock.turn:
            return self._learner is None or self._learner.is_empty

    @property
    def _fitted(self) -> Fitted:
        with self.lock.turn:  # a look at a young stream fits it
            if self._learner is None or self._learner.is_empty:
                raise not_fitted("this model has no values yet; call fit, partial_fit or learn_one")
            return self._learner.current()

    def _by_name(self, values: Floats) -> dict[str, float]:
        own = self._fitted.order.coef_names
        names = [*own, *(f"{name}_" if name in own else name for name in self._names)]
        return dict(zip(names, values.tolist(), strict=True))

    @property
    def order_(self) -> tuple[int, ...]:
        return self._fitted.order[:3]

    @property
    def seasonal_order_(self) -> tuple[int, ...]:
        return self._fitted.order[3:7] if any(self._fitted.order[3:6]) else (0, 0, 0, 0)

    @property
    def coef_(self) -> dict[str, float]:
        return self._by_name(self._fitted.coefficients()[0])

    @property
    def standard_errors_(self) -> dict[str, float]:
        return self._by_name(self._fitted.coefficients()[1])

    @property
    def variance_(self) -> float:
        return self._fitted.sigma * self._fitted.sigma

    @property
    def log_likelihood_(self) -> float:
        return self._fitted.log_likelihood

    @property
    def aic_(self) -> float:
        return 2 * (self._fitted.order.n_coefs + 1 - self.log_likelihood_)

    @property
    def n_exact_(self) -> int:
        return self._fitted.n_exact

    @property
    def n_seen_(self) -> int:
        with self.lock.turn:
            return self._learner.n_seen if self._learner else 0

    def summary(self) -> str:
        """The order, coefficients, standard errors and likelihood, as text."""
        fitted, errors = self._fitted, self.standard_errors_
        width = max(map(len, errors), default=0)
        lines = [f"{fitted.order}, from {self.n_seen_:,} values"]
        for name, value in self.coef_.items():
            error = "" if math.isnan(errors[name]) else f"  s.e. {errors[name]:.4g}"
            lines.append(f"  {name:{width}} {value:12.5g}{error}")
        scope = f" (first {self.n_exact_:,} values)" * (fitted.n_seen > fitted.n_exact)
        likelihood = f"log likelihood {self.log_likelihood_:.2f}, AIC {self.aic_:.2f}{scope}"
        return "\n".join([*lines, f"  error s.d. {fitted.sigma:.6g}, {likelihood}"])

    def get_state(self) -> tuple[Any, dict[str, Any]]:
        if self._learner is None:
            return None, {}
        state, arrays = self._learner.state()
        return {**state, "timeline": self._timeline, "arrays": list(arrays)}, arrays

    def set_state(self, state: Any, file: ModelFile, prefix: str = "") -> None:
        for name, value in self.get_params().items():
            setattr(self, name, tuple(value) if isinstance(value, list) else value)
        if state is not None:
            arrays = {name: np.array(file.read(prefix + name)) for name in state["arrays"]}
            self._use(Learner.restored(state, arrays))
            self._timeline = state["timeline"]


def check_request(horizon: int, level: float) -> None:
    if whole_number("horizon", horizon, least=1) > MAX_HORIZON:
        raise SettingsError(f"horizon is {horizon}; the limit is {MAX_HORIZON:,}")
    if not (isinstance(level, Real) and 0 < level < 1):
        raise SettingsError(f"level is {level!r}; it must be between 0 and 1, such as 0.95")


def _is_table(y: Any) -> bool:
    first = y[0] if isinstance(y, list | tuple) and y else y
    is_path = isinstance(first, str | os.PathLike) and (first is y or os.path.exists(first))
    return is_path or is_files(y)


def _pieces(y: Any, X: Any) -> Iterator[Any]:
    """An iterator may be longer than memory, so it is taken a piece at a time."""
    if isinstance(y, Iterator) and X is None:
        return iter(lambda: list(islice(y, 1 << 16)), [])
    return iter([list(y) if isinstance(y, Iterator) else y])
