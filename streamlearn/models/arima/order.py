"""The shape of an ARIMA model, and the parts of it that the parameters fix."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from streamlearn._core.arima import MAX_LAGS, MAX_SEASONAL_ORDER
from streamlearn.errors import SettingsError
from streamlearn.io.block import Floats
from streamlearn.messages import option
from streamlearn.parameters import Domain, Integer


class Integers(Domain):
    """A tuple of whole numbers. On the command line, commas separate them."""

    type_name = "tuple of int"

    def __init__(self, names: str, each: Integer) -> None:
        self.names, self.each = names.split(), each
        self.description = f"({', '.join(self.names)}), each {each.description}"

    def accept(self, value: Any) -> tuple[int, ...] | None:
        numbers: Any = tuple(map(self.each.accept, value)) if isinstance(value, Iterable) else ()
        return numbers if len(numbers) == len(self.names) and None not in numbers else None

    def parse(self, text: str) -> tuple[int, ...]:
        return tuple(int(part) for part in text.strip("()").split(","))

    def argument(self) -> dict[str, Any]:
        return super().argument() | {"metavar": ",".join(self.names)}


class Order(NamedTuple):
    """As sl_arma_order in csrc/arima/arma.h, which gives the model's equations."""

    p: int = 0
    d: int = 0
    q: int = 0
    P: int = 0
    D: int = 0
    Q: int = 0
    season: int = 1
    n_trend: int = 0
    n_regressors: int = 0

    @property
    def n_lagged(self) -> int:
        return self.p + self.q + self.P + self.Q

    @property
    def n_coefs(self) -> int:
        return self.n_lagged + self.n_trend + self.n_regressors

    @property
    def n_lost(self) -> int:
        """How many values differencing uses up."""
        return self.d + self.season * self.D

    @property
    def n_lags(self) -> int:
        return self.n_lost + self.p + self.q + self.season * (self.P + self.Q)

    @property
    def n_needed(self) -> int:
        """The fewest values that determine the coefficients and leave one for the variance."""
        return self.n_lost + self.n_coefs + 1

    @property
    def trend_names(self) -> list[str]:
        return (["drift"] if self.n_lost else ["mean", "drift"])[: self.n_trend]

    @property
    def coef_names(self) -> list[str]:
        """The names of the coefficients, apart from those of the regressors."""
        sizes = {"ar": self.p, "ma": self.q, "sar": self.P, "sma": self.Q}
        return [f"{name}{i + 1}" for name, n in sizes.items() for i in range(n)] + self.trend_names

    def split(self, coefs: Floats) -> list[Floats]:
        """The four factors' coefficients, then the trend's and regressors'."""
        p, q, P, lagged = self.p, self.p + self.q, self.p + self.q + self.P, self.n_lagged
        return [coefs[:p], coefs[p:q], coefs[q:P], coefs[P:lagged], coefs[lagged:]]

    def difference(self, values: Floats) -> Floats:
        for lag in [self.season] * self.D + [1] * self.d:
            values = values[lag:] - values[:-lag]
        return values

    def __str__(self) -> str:
        seasonal = f"({self.P},{self.D},{self.Q})[{self.season}]" if any(self[3:6]) else ""
        trend = f" with {' and '.join(self.trend_names)}" if self.n_trend else ""
        return f"ARIMA({self.p},{self.d},{self.q}){seasonal}{trend}"


class OrderConstraints(NamedTuple):
    """The parts of an order that the user has fixed. None leaves a part to the search."""

    plain: Sequence[int] | None
    seasonal: Sequence[int] | None
    season: int
    trend: str

    @classmethod
    def checked(
        cls, order: Any, seasonal_order: Any, season: Any, trend: Any
    ) -> "OrderConstraints":
        """Combine parameters that are each in range, or raise if they do not go together."""
        seasonal, name = None, option("seasonal_order")
        if seasonal_order is not None:
            *parts, length = seasonal_order
            seasonal = tuple(parts)
            if any(seasonal) and length < 2:
                raise SettingsError(f"the season length in {name} is {length}; the least is 2")
            if any(seasonal) and season not in (None, length):
                raise SettingsError(f"{option('season')} is {season}, but {name} says {length}")
            season = max(length, 1)
        if (season or 1) == 1:
            season, seasonal = 1, (0, 0, 0)
        constraints = cls(order, seasonal, season, trend)
        constraints.check_size()
        return constraints

    def check_size(self) -> None:
        least = self.smallest()
        if max(least.P, least.D, least.Q) > MAX_SEASONAL_ORDER:
            raise SettingsError(
                f"{option('seasonal_order')} allows P, D and Q up to {MAX_SEASONAL_ORDER}"
            )
        if least.n_lags > MAX_LAGS or self.season > MAX_LAGS // 2:
            raise SettingsError(
                f"the limits are a season of {MAX_LAGS // 2} and, for p + d + q + season * "
                f"(P + D + Q), {MAX_LAGS}; sum the series over longer periods, or use regressors"
            )
        n_differences = least.d + least.D
        if n_differences > self.max_differences:
            raise SettingsError(
                f"d + D = {n_differences} would difference away {option('trend', self.trend)}; "
                "a mean needs d + D = 0, and a drift d + D <= 1"
            )

    @property
    def max_differences(self) -> int:
        return {"mean": 0, "drift": 1}.get(self.trend, MAX_LAGS)

    def smallest(self) -> Order:
        """The fixed parts, with zeros for the others."""
        order = Order._make([*(self.plain or [0] * 3), *(self.seasonal or [0] * 3), 1, 0, 0])
        return self.with_trend(order._replace(season=self.season))

    def with_trend(self, order: Order) -> Order:
        level = int(not order.n_lost)
        n_terms = {"none": 0, "drift": level + 1}.get(self.trend, level)
        return order._replace(n_trend=n_terms)
