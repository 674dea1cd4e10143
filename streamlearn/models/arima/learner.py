"""Buffers the first values of a series, fits them exactly, and then updates the model online.

The result depends on how many values have come, and never on how they were split into calls.
"""

from typing import Annotated, Any, Self

import numpy as np
from msgspec import Meta, Struct, convert

from streamlearn.errors import DataError, SettingsError
from streamlearn.io.block import Floats
from streamlearn.model_file_checks import require_valid
from streamlearn.model_file_types import Count, Fraction
from streamlearn.models.arima.fitted import FittedArima
from streamlearn.models.arima.order import OrderConstraints
from streamlearn.models.forecasting.inputs import MAX_VALUE

JUMP = 1e6  # times the range so far: a fit to the values before it says nothing of what follows
# Stands in for an order that needs more values than there are yet.
ANY_ORDER = OrderConstraints.checked(None, None, None, "auto")


class _SavedOrder(Struct):
    plain: list[Count] | None
    seasonal: list[Count] | None
    season: Count


class _SavedFit(Struct):
    n_exact: Count
    log_likelihood: float


class _SavedLearner(Struct):
    request: _SavedOrder
    capacity: Annotated[int, Meta(ge=2)]
    memory: Fraction
    names: list[str]
    n_dropped: Count
    fitted: _SavedFit | None


class ArimaLearner:
    """`final` is None until the order is fixed. `memory` is the forgetting factor."""

    def __init__(
        self, constraints: OrderConstraints, capacity: int, memory: float, names: list[str]
    ) -> None:
        self.constraints, self.capacity, self.memory, self.names = (
            constraints,
            capacity,
            memory,
            names,
        )
        self.n_dropped = 0  # from the front of the buffer
        self.final: FittedArima | None = None
        self._rows = np.empty((0, 1 + len(names)))  # y, then the regressors
        self._appended: list[float] = []  # values that are yet to join those rows
        self._provisional: FittedArima | None = None
        self._n_needed = constraints.smallest()._replace(n_regressors=len(names)).n_needed

    @property
    def _buffer(self) -> Floats:
        if self._appended:
            self._rows, self._appended = np.append(self._rows, self._appended)[:, None], []
        return self._rows

    @property
    def n_seen(self) -> int:
        n = self.final.n_seen if self.final else len(self._buffer)
        return self.n_dropped + n

    @property
    def is_empty(self) -> bool:
        return self.final is None and not len(self._buffer)

    def try_append(self, value: Any) -> bool:
        """Buffer a plain number if no fit is due, and return whether that was done."""
        has_room = 0 < len(self._rows) < self.capacity - len(self._appended) - 1
        if not (has_room and isinstance(value, float | int) and not self.names):
            return False
        if is_taken := abs(value) <= MAX_VALUE:
            self._appended.append(float(value))
        return is_taken

    def add(self, y: Floats, x: Floats) -> None:
        while self.final is None and len(y):
            room = self.capacity - len(self._buffer)
            self._rows = np.concatenate([self._buffer, np.column_stack([y[:room], x[:room]])])
            y, x = y[room:], x[room:]
            self._drop(0)
            if len(self._buffer) == self.capacity:
                if self._is_informative():
                    self.finalize()
                else:
                    self._drop(self.capacity // 2)
        if self.final and len(y):
            self.final.learn(y, x)

    def _drop(self, n: int) -> None:
        """Remove the first `n` values, and any gap that the buffer then begins with."""
        if n or np.isnan(self._buffer[0, 0]):
            n += int(np.append(np.isnan(self._buffer[n:, 0]), False).argmin())
            self._rows, self._provisional = self._buffer[n:], None
            self.n_dropped += n

    def _values(self, stop: int | None = None) -> Floats:
        y = self._buffer[:stop, 0]
        return y[~np.isnan(y)]

    def _is_informative(self) -> bool:
        values = self._values()
        return len(values) >= self._n_needed and bool(np.ptp(values))

    def finish(self, capacity: int) -> None:
        """End a `fit`. A series that has never varied goes on gathering, up to `capacity`."""
        if self.final is None:
            if self._is_informative():
                self.finalize()
            else:
                self._check_length()
                self._drop(max(len(self._buffer) - capacity + 1, 0))
                self.capacity = capacity

    def finalize(self) -> FittedArima:
        """Fit all of the buffer, and fix the order for good."""
        if self.final is None:
            self._check_length()
            self.final = self._fit(len(self._buffer), self.constraints)
            self._rows, self._provisional = self._buffer[:0].copy(), None
        return self.final

    def _check_length(self) -> None:
        if (n := len(self._values())) < self._n_needed:
            what = self.constraints.smallest() if self.constraints.plain else "a fit"
            raise DataError(f"{what} needs at least {self._n_needed} values, found {n}")

    def _fit(self, n: int, constraints: OrderConstraints) -> FittedArima:
        fitted = FittedArima.fit(self._buffer[:n, 0].copy(), self._buffer[:n, 1:], constraints)
        fitted.filter.memory = self.memory
        return fitted

    def current(self) -> FittedArima:
        """Return the final model, or a provisional one while the buffer is filling.

        That is fitted on demand to the first 1, 2, 3, 4, 6, 8, 12, 16, ... values, and updated
        online for the rest.
        """
        if self.final:
            return self.final
        n = len(self._buffer)
        shift = max(n.bit_length() - 2, 0)
        n_exact = n >> shift << shift
        known = self._values(n_exact)
        if len(known) < self._n_needed or np.ptp(self._values()) / JUMP > np.ptp(known):
            n_exact, known = n, self._values()
        if self._provisional is None or self._provisional.n_exact != n_exact:
            is_short = len(known) < self._n_needed
            self._provisional = self._fit(n_exact, ANY_ORDER if is_short else self.constraints)
        rest = self._buffer[self._provisional.n_seen :]
        self._provisional.learn(rest[:, 0].copy(), rest[:, 1:])
        return self._provisional

    def state(self) -> tuple[dict[str, Any], dict[str, Floats]]:
        fitted, arrays = self.final.state() if self.final else (None, {})
        state = {name: getattr(self, name) for name in ("capacity", "memory", "names", "n_dropped")}
        state |= {"request": self.constraints._asdict(), "fitted": fitted}
        return state, {**arrays, "buffer": self._buffer.ravel()}

    @classmethod
    def restored(cls, state: dict[str, Any], arrays: dict[str, Floats]) -> Self:
        saved = convert(state, _SavedLearner)
        require_valid(len(set(saved.names)) == len(saved.names), "names")
        plain, seasonal, season, trend = OrderConstraints(**state["request"])
        plain, seasonal = plain and tuple(plain), seasonal and tuple(seasonal)
        constraints = OrderConstraints(plain, seasonal, season, trend)
        if season < 1 or min(constraints.smallest()) < 0:
            raise ValueError("an order is negative")
        try:
            constraints.check_size()
        except SettingsError as error:  # the fault is the file's, not the user's
            raise ValueError(str(error)) from None
        learner = cls(constraints, state["capacity"], state["memory"], state["names"])
        learner.n_dropped = state["n_dropped"]
        learner._rows = arrays["buffer"].astype(float).reshape(-1, 1 + len(learner.names))
        if state["fitted"]:
            learner.final = FittedArima.restored(state["fitted"], arrays)
            learner.final.filter.memory = learner.memory
            if learner.final.order.n_regressors != len(learner.names):
                raise ValueError("the regressors do not match their names")
        elif len(learner._rows) > learner.capacity:
            raise ValueError("the buffer is over its capacity")
        return learner
