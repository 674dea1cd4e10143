"""Conformal prediction intervals, for every regressor. csrc/training/intervals.h has the method.

All here is in the units of a batch's labels, which `Target.scaled` gives.
"""

import math
from typing import Any, Self

import numpy as np
from msgspec import Struct, convert

from streamlearn._core.batch import Batch
from streamlearn._core.intervals import ErrorModel
from streamlearn._core.records import uniform
from streamlearn.errors import SettingsError
from streamlearn.io.batch_arrays import AnyBatch, DenseBatch, n_values, rows_of, taken
from streamlearn.io.block import Floats
from streamlearn.io.model_file import ModelFile
from streamlearn.model_file_checks import require_valid
from streamlearn.model_file_types import Count, Finite, NonNegative

MOST_ROWS, MOST_VALUES = 8192, 1 << 18  # of the holdout, that intervals are fitted to
# On the noise's dependence on the row, from nearly none to much. The holdout chooses one.
PENALTIES, ONLINE_PENALTY = (1000.0, 100.0, 30.0, 10.0, 3.0), 10.0


class HeldOut:
    """A bounded random sample of predicted rows. Each row's `base` holds its prediction."""

    def __init__(self) -> None:
        self._batch, self._draws = Batch(), np.zeros(0)
        self._n_offered, self._share = 0, 1.0  # the rows with lower draws are kept

    def update(self, batch: AnyBatch, predictions: Floats) -> None:
        """Offer the rows that have a label and a weight."""
        rows = rows_of(batch)
        useful = np.flatnonzero(~np.isnan(rows["label"]) & (rows["weight"] > 0))
        draws = uniform(7, self._n_offered, len(useful))
        self._n_offered += len(useful)
        chosen, draws = useful[draws < self._share], draws[draws < self._share]
        part = taken(hashed_rows(batch), chosen)
        rows_of(part)["base"] = predictions[chosen].clip(-1e30, 1e30)
        self._extend(part, draws)

    def add(self, other: Self) -> None:
        """Take in another shard's sample."""
        self._share = min(self._share, other._share)
        self._extend(other._batch, other._draws)

    def _extend(self, batch: Batch, draws: Floats) -> None:
        self._batch.extend(batch, np.arange(len(batch), dtype=np.uint32))
        self._draws = np.append(self._draws, draws)
        if len(self._batch) > 2 * MOST_ROWS or n_values(self._batch) > 2 * MOST_VALUES:
            kept = self._lowest()
            self._batch, self._draws = taken(self._batch, kept), self._draws[kept]
            self._share = self._draws[-1]

    def _lowest(self) -> Any:
        affordable = MOST_VALUES * len(self._batch) // (n_values(self._batch) + 1) + 1
        return self._draws.argsort(kind="stable")[: min(MOST_ROWS, affordable)]

    def __getstate__(self) -> dict[str, Any]:
        packed = self._batch.size, list(map(bytes, self._batch.arrays()))
        return vars(self) | {"_batch": packed}

    def __setstate__(self, state: dict[str, Any]) -> None:
        (size, arrays), batch = state["_batch"], Batch()
        batch.resize(*size)
        for array, content in zip(batch.arrays(), arrays, strict=True):
            array[:] = content
        vars(self).update(state, _batch=batch)

    def shuffled(self) -> tuple[Batch, Floats]:
        """Return the rows in a random order, and their predictions."""
        batch = taken(self._batch, self._lowest())
        return batch, rows_of(batch)["base"].astype(float)


def hashed_rows(batch: AnyBatch) -> Batch:
    """Return the batch's hashed features, if it has any, with its labels and weights."""
    if not isinstance(batch, DenseBatch):
        return batch
    if batch.hashed is None:
        hashed = Batch()
        hashed.resize(len(batch), 0, 0, 0)
        rows_of(hashed).fill(0)
    else:
        hashed = taken(batch.hashed, np.arange(len(batch)))
    for name in "label", "weight", "held_out":
        rows_of(hashed)[name] = batch.rows[name]
    return hashed


def weighted_quantile(values: Floats, weights: Floats, share: float) -> float:
    """Return the least value that has this share of the weight at or below it."""
    order = values.argsort(kind="stable")
    totals = np.cumsum(weights[order], dtype=float)
    at = totals.searchsorted(share * totals[-1] * (1 - 1e-12))
    return float(values[order[min(at, len(order) - 1)]])


def quantile_step(batch: Batch, predictions: Floats, quantile: float) -> float:
    """Return what to add to the predictions, for this share of new labels to fall below them."""
    rows, n_rows = rows_of(batch), len(batch)
    # A new error is as likely to fall in any of the n + 1 gaps, so take the nearest rank.
    share = (quantile * (n_rows + 1) - 0.5) / n_rows
    return weighted_quantile(rows["label"] - predictions, rows["weight"], share)


class Intervals(ErrorModel):
    """The recent errors of a regression, and how their size depends on the row."""

    def __init__(self, penalty: float = ONLINE_PENALTY) -> None:
        self.state["penalty"] = penalty

    @property
    def n_errors(self) -> int:
        return int(min(self.state["n_seen"], len(self.window)))

    @classmethod
    def fitted(cls, batch: Batch, predictions: Floats) -> Self:
        """Fit to held-out rows in a random order, under the penalty that foresees errors best."""
        level = np.abs(rows_of(batch)["label"] - predictions).mean()
        trials, losses = list(map(cls, PENALTIES)), []
        for trial in trials:
            state = trial.state
            state["level"], state["mean"] = level, predictions.mean()
            state["variance"] = predictions.var()
            losses.append(trial.note(batch, predictions, is_holdout=True))
        return trials[np.argmin(losses)]

    def half_widths(self, batch: AnyBatch, predictions: Floats, level: float) -> Floats:
        """Return the distance from each prediction that the label is within, at this chance."""
        n_errors, needed = self.n_errors, math.ceil(level / (1 - level) - 1e-9)
        if not n_errors:
            raise SettingsError(
                "this model has no record of its errors, so it cannot give intervals. It was saved "
                "before version 0.3, or had too few rows to hold some out\nTrain it again, on 100 "
                "rows or more"
            )
        if n_errors < needed:
            raise SettingsError(
                f"a {100 * level:g}% interval needs {needed:,} errors on rows that the model had "
                f"not learnt, and it keeps {n_errors:,}\nAsk for a level of at most "
                f"{math.floor(1e4 * n_errors / (n_errors + 1)) / 1e4:g}"
            )
        # The new row's score is one more, of any rank among these.
        scores, weights = self.window[:n_errors].T
        quantile = weighted_quantile(scores, weights, level * (1 + 1 / n_errors))
        return quantile * self.noise(hashed_rows(batch), predictions)

    def copy(self) -> Self:
        copy = type(self)()
        copy.state[...], copy.slots[:], copy.window[:] = self.state, self.slots, self.window
        return copy

    def get_state(self) -> tuple[dict[str, Any], dict[str, Any]]:
        about = dict(zip(self.state.dtype.names, self.state.item(), strict=True))
        about |= {name: int(about[name]) for name in ("n_offered", "n_seen")}
        return about, {"intervals.slots": self.slots, "intervals.window": self.window}

    @classmethod
    def from_state(cls, about: dict[str, Any], file: ModelFile) -> Self:
        saved, intervals = convert(about, _SavedState), cls()
        for name in intervals.state.dtype.names:
            intervals.state[name] = getattr(saved, name)
        slots, window = intervals.slots, intervals.window
        for name, array in ("slots", slots), ("window", window):
            array[:] = np.reshape(file.read(f"intervals.{name}"), array.shape)
        is_finite = np.isfinite(slots).all() and np.isfinite(window).all()
        is_in_range = np.abs(slots).max() < 1e9 and min(slots[:, 1].min(), window.min()) >= 0
        require_valid(is_finite and is_in_range and saved.penalty >= 1, "intervals")
        require_valid(max(saved.n_offered, saved.n_seen) < 2**62, "intervals")
        return intervals


class _SavedState(Struct):
    n_offered: Count
    n_seen: Count
    level: NonNegative
    mean: Finite
    variance: NonNegative
    penalty: NonNegative
