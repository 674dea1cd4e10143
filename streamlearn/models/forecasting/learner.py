"""Keeps the latest values of a series, and an ensemble that is fitted to them from time to time.

The result depends on how many values have come, and never on how they were split into calls.
"""

import math
from typing import Annotated, Any, Self

import numpy as np
from msgspec import Meta, Struct, convert
from numpy.typing import NDArray

from streamlearn.io.block import Floats
from streamlearn.model_file_checks import require_valid
from streamlearn.model_file_types import Count
from streamlearn.models.forecasting.ensemble import Ensemble, Period
from streamlearn.models.forecasting.table import with_gaps
from streamlearn.models.forecasting.timeline import Timeline

MAX_INTERVAL = 256  # values between two fits


class _SavedLearner(Struct):
    periods: list[Period] | None
    capacity: Annotated[int, Meta(ge=2)]
    names: list[str]
    calendar: list[Period] | None
    was_negative: bool
    n_seen: Count
    n_leading: Count
    n_requested: Count
    n_fitted: Count


class EnsembleLearner:
    """`periods` is None if the seasons are to be found. Fits are made only on demand.

    The ensemble's steps are those of the local clock, so that a daily season keeps its hours when
    the clocks change.
    """

    timeline: Timeline | None = None  # the estimator's, which saves it

    def __init__(self, periods: list[float] | None, capacity: int, names: list[str]) -> None:
        self.periods, self.capacity, self.names = periods, capacity, names
        self.calendar: list[float] | None = None  # the periods that the series' times suggest
        self.n_seen = 0  # values and gaps
        self.n_leading = 0  # gaps before the first value
        self.n_requested = 0  # `n_seen` when a fit was last asked for
        self.n_fitted = self.n_learnt = 0  # `n_seen` at the ensemble's fit, and as it stands
        self.n_fitted_values = 0  # `n_seen` at the last value of that fit, which gaps may follow
        self.was_negative = False
        self._ensemble: Ensemble | None = None
        self._rows = np.empty((0, 1 + len(names)))  # y, then the regressors
        self._n_rows = 0  # that are in use; the last is that of `n_seen`

    def add(self, y: Floats, x: Floats) -> None:
        if self.n_seen == self.n_leading:
            self.n_leading += int(np.append(np.isnan(y), False).argmin())
        self.was_negative |= bool((y < 0).any())
        n_new, most = len(y), self.capacity + MAX_INTERVAL
        y, x = y[-most:], x[-most:]
        self._make_room(len(y))
        rows = self._rows[self._n_rows : self._n_rows + len(y)]
        rows[:, 0], rows[:, 1:] = y, x
        self._n_rows += len(y)
        self.n_seen += n_new

    def add_one(self, value: float) -> None:
        """As `add`, for a value that is no gap and has no regressors."""
        self._make_room(1)
        self._rows[self._n_rows, 0] = value
        self._n_rows += 1
        self.n_seen += 1
        self.was_negative |= value < 0

    def _make_room(self, n: int) -> None:
        if self._n_rows + n > len(self._rows):
            kept = self._since(self.n_seen - self.capacity - MAX_INTERVAL + n)
            self._rows = np.empty((len(kept) * 5 // 4 + n, kept.shape[1]))
            self._rows[: len(kept)], self._n_rows = kept, len(kept)

    def _since(self, time: int) -> Floats:
        return self._rows[max(self._n_rows - (self.n_seen - time), 0) : self._n_rows]

    def _latest_fit(self) -> int:
        """A stream is fitted at 1, 2, ..., 8, 10, 12, 14, 16, 20, ... values, then evenly."""
        n = self.n_seen - self.n_leading
        interval = min(1 << max(n.bit_length() - 3, 0), MAX_INTERVAL)
        return max(self.n_seen - n % interval, self.n_requested)

    def current(self) -> Ensemble | None:
        """Return the ensemble after the latest value, or None if the buffer has only gaps."""
        end = self._latest_fit()
        if end > self.n_fitted:
            rows = self._since(end - self.capacity)
            start = self.n_seen - len(rows)
            known = np.flatnonzero(~np.isnan(rows[:, 0]))
            if not len(known):
                return None
            # If all the values came after `end`, the first of them has to do.
            last = int(known[max(int(np.searchsorted(known, end - start)), 1) - 1])
            y, x = self._by_clock(rows[known[0] : last + 1], start + int(known[0]), keeps_ends=True)
            self._ensemble = Ensemble.fit(y, x, self.periods, self.calendar)
            self.n_fitted = end
            self.n_fitted_values = self.n_learnt = start + last + 1
        if self._ensemble and self.n_learnt < self.n_seen:
            self._ensemble.learn(*self._by_clock(self._since(self.n_learnt), self.n_learnt))
            self.n_learnt = self.n_seen
        return self._ensemble

    def _clock_steps(self, first: int, n_rows: int) -> NDArray[np.int64] | None:
        return self.timeline.clock_steps(first, first + n_rows) if self.timeline else None

    def _by_clock(
        self, rows: Floats, first: int, keeps_ends: bool = False
    ) -> tuple[Floats, Floats]:
        """Return the values and regressors at each step of the clock. `first` numbers `rows[0]`."""
        steps = self._clock_steps(first, len(rows))
        if steps is not None:
            if keeps_ends:  # a fit begins and ends with a value
                steps[0] = 1
                rows = rows.copy()
                rows[np.flatnonzero(steps)[-1]] = rows[-1]
            rows = with_gaps(rows[steps > 0], steps[steps > 0])
        return rows[:, 0].copy(), rows[:, 1:]

    def forecast(self, ensemble: Ensemble, x: Floats) -> tuple[Floats, Floats]:
        """Return the mean and the standard error for each row of `x`."""
        steps = self._clock_steps(self.n_seen, len(x))
        if steps is None:
            return ensemble.forecast(x, self.floor)
        places = np.maximum(steps.cumsum() - 1, 0)
        rows = np.searchsorted(places, np.arange(places[-1] + 1))
        mean, error = ensemble.forecast(x[rows], self.floor)
        return mean[places], error[places]

    @property
    def floor(self) -> float:
        return -math.inf if self.was_negative else 0

    def state(self) -> tuple[dict[str, Any], dict[str, Floats]]:
        ensemble = self.current()
        fitted, numbers = ensemble.state() if ensemble else (None, np.empty(0))
        state = {name: getattr(self, name) for name in _SavedLearner.__struct_fields__} | {
            "ensemble": fitted
        }
        rows = self._since(self.n_seen - self.capacity - MAX_INTERVAL)
        return state, {"ensemble": numbers, "buffer": rows.ravel()}

    @classmethod
    def restored(cls, state: dict[str, Any], arrays: dict[str, Floats]) -> Self:
        saved = convert(state, _SavedLearner)
        learner = cls(saved.periods, saved.capacity, saved.names)
        vars(learner).update({name: state[name] for name in _SavedLearner.__struct_fields__})
        learner._rows = arrays["buffer"].astype(float).reshape(-1, 1 + len(learner.names))
        learner._n_rows, learner.n_learnt = len(learner._rows), learner.n_seen
        counts = learner._n_rows, learner.n_leading, learner.n_requested, learner.n_fitted
        require_valid(max(counts) <= learner.n_seen, "counts of values")
        if state["ensemble"]:
            learner._ensemble = Ensemble.restored(state["ensemble"], arrays["ensemble"])
            require_valid(len(learner._ensemble.x_unit) == len(set(saved.names)), "names")
        return learner
