"""The life of one series: values gather in a buffer, are fitted exactly, then go on online.

All that happens depends on how many values have come, and never on how they were batched.
"""

from typing import Any, Self

import numpy as np

from streamlearn.errors import DataError, SettingsError
from streamlearn.io.block import Floats
from streamlearn.models.arima.fitted import Fitted
from streamlearn.models.arima.inputs import MAX_VALUE
from streamlearn.models.arima.order import Request

JUMP = 1e6  # times the range so far: a fit to the values before it says nothing of what follows
ANY_ORDER = Request.checked(None, None, None, "auto")  # stands in for one that needs more values


class Learner:
    def __init__(self, request: Request, capacity: int, memory: float, names: list[str]) -> None:
        self.request, self.capacity, self.memory, self.names = request, capacity, memory, names
        self.n_dropped = 0  # from the front of the buffer
        self.settled: Fitted | None = None
        self._rows = np.empty((0, 1 + len(names)))  # y, then the regressors
        self._lone: list[float] = []  # values that are yet to join those rows
        self._provisional: Fitted | None = None
        self._n_needed = request.smallest()._replace(n_regressors=len(names)).n_needed

    @property
    def _buffer(self) -> Floats:
        if self._lone:
            self._rows, self._lone = np.append(self._rows, self._lone)[:, None], []
        return self._rows

    @property
    def n_seen(self) -> int:
        n = self.settled.n_seen if self.settled else len(self._buffer)
        return self.n_dropped + n

    @property
    def is_empty(self) -> bool:
        return self.settled is None and not len(self._buffer)

    def add_cheaply(self, value: Any) -> bool:
        """Take a plain number, if it only has to be stored."""
        has_room = 0 < len(self._rows) < self.capacity - len(self._lone) - 1
        if not (has_room and isinstance(value, float | int) and not self.names):
            return False
        if is_taken := abs(value) <= MAX_VALUE:
            self._lone.append(float(value))
        return is_taken

    def add(self, y: Floats, x: Floats) -> None:
        while self.settled is None and len(y):
            room = self.capacity - len(self._buffer)
            self._rows = np.concatenate([self._buffer, np.column_stack([y[:room], x[:room]])])
            y, x = y[room:], x[room:]
            self._drop(0)
            if len(self._buffer) == self.capacity:
                if self._is_informative():
                    self.settle()
                else:
                    self._drop(self.capacity // 2)
        if self.settled and len(y):
            self.settled.learn(y, x)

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
        if self.settled is None:
            if self._is_informative():
                self.settle()
            else:
                self._check_length()
                self._drop(max(len(self._buffer) - capacity + 1, 0))
                self.capacity = capacity

    def settle(self) -> Fitted:
        """Fit all of the buffer, and fix the order for good."""
        if self.settled is None:
            self._check_length()
            self.settled = self._fit(len(self._buffer), self.request)
            self._rows, self._provisional = self._buffer[:0].copy(), None
        return self.settled

    def _check_length(self) -> None:
        if (n := len(self._values())) < self._n_needed:
            what = self.request.smallest() if self.request.plain else "a fit"
            raise DataError(f"{what} needs at least {self._n_needed} values, found {n}")

    def _fit(self, n: int, request: Request) -> Fitted:
        fitted = Fitted.exactly(self._buffer[:n, 0].copy(), self._buffer[:n, 1:], request)
        fitted.filter.memory = self.memory
        return fitted

    def current(self) -> Fitted:
        """The settled model. Before that, a fit to the first 1, 2, 3, 4, 6, 8, 12, 16, ... values
        and online updates for the rest, worked out only when someone asks."""
        if self.settled:
            return self.settled
        n = len(self._buffer)
        shift = max(n.bit_length() - 2, 0)
        n_exact = n >> shift << shift
        known = self._values(n_exact)
        if len(known) < self._n_needed or np.ptp(self._values()) / JUMP > np.ptp(known):
            n_exact, known = n, self._values()
        if self._provisional is None or self._provisional.n_exact != n_exact:
            is_short = len(known) < self._n_needed
            self._provisional = self._fit(n_exact, ANY_ORDER if is_short else self.request)
        rest = self._buffer[self._provisional.n_seen :]
        self._provisional.learn(rest[:, 0].copy(), rest[:, 1:])
        return self._provisional

    def state(self) -> tuple[dict[str, Any], dict[str, Floats]]:
        fitted, arrays = self.settled.state() if self.settled else (None, {})
        state = {name: getattr(self, name) for name in ("capacity", "memory", "names", "n_dropped")}
        state |= {"request": self.request._asdict(), "fitted": fitted}
        return state, {**arrays, "buffer": self._buffer.ravel()}

    @classmethod
    def restored(cls, state: dict[str, Any], arrays: dict[str, Floats]) -> Self:
        plain, seasonal, season, trend = Request(**state["request"])
        try:
            request = Request.checked(plain, seasonal and [*seasonal, season], season, trend)
        except SettingsError as error:  # the fault is the file's, not the user's
            raise ValueError(str(error)) from None
        learner = cls(request, state["capacity"], state["memory"], state["names"])
        learner.n_dropped = state["n_dropped"]
        learner._rows = arrays["buffer"].astype(float).reshape(-1, 1 + len(learner.names))
        if state["fitted"]:
            learner.settled = Fitted.restored(state["fitted"], arrays)
            learner.settled.filter.memory = learner.memory
            if learner.settled.order.n_regressors != len(learner.names):
                raise ValueError("the regressors do not match their names")
        elif len(learner._rows) > learner.capacity:
            raise ValueError("the buffer is over its capacity")
        return learner
