"""How a model that learns from a stream is doing now. It takes only labels and predictions."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamlearn._core.monitor import LossTest
from streamlearn.io.block import Block, Floats
from streamlearn.io.schema import Schema
from streamlearn.parameters import Integer
from streamlearn.periods import Rate
from streamlearn.training.column_drift import ColumnDrift, Drifted, Profile
from streamlearn.training.metrics import row_losses
from streamlearn.training.recent import RECENT_ROWS, Recent


@dataclass(frozen=True)
class LiveMetrics:
    """The figures of a monitored model, which are also a line of `train --metrics`.

    Counts are since monitoring began. A figure that does not apply, or has no rows yet, is None.

    Attributes
    ----------
    time : float
        Seconds since 1970 UTC.
    rows, labelled_rows : int
        The rows that have come, and those whose predictions have been measured against a label.
    loss : float or None
        The log loss, or the RMSE, of those predictions.
    recent_loss, recent_baseline_loss : float or None
        The same for the latest labelled rows, and for the best constant on those.
    recent_auc, recent_accuracy, recent_rmse : float or None
        For two classes, for any classifier, and for a regression.
    recent_mean_prediction, recent_mean_label : float or None
        Of a regression, or of the positive class of two.
    rows_per_second : float
        Over about the last ten seconds.
    skipped_rows : int
        Bad rows.
    changes : int
        How often the loss has risen beyond doubt.
    drifted_columns : dict
        For each column that has moved away from training, "gaps", "new_categories" or
        "distribution".
    late_labels : dict or None
        The counts of waiting rows and of each kind of label, if labels come late.
    """

    time: float
    rows: int
    labelled_rows: int
    loss: float | None
    recent_loss: float | None
    recent_baseline_loss: float | None
    recent_auc: float | None
    recent_accuracy: float | None
    recent_rmse: float | None
    recent_mean_prediction: float | None
    recent_mean_label: float | None
    rows_per_second: float
    skipped_rows: int
    changes: int
    drifted_columns: Drifted
    late_labels: dict[str, int] | None


class Monitor:
    """Follows the loss and the columns of a stream. Any thread may call `figures`.

    Attributes
    ----------
    positive : int
        The number of the positive class, if there are two.
    columns : ColumnDrift
    listener : callable or None
        Is called within `update`, as of the very row at which a change is found, a column moves
        or moves back, or `rows` reaches `next_call`.
    """

    def __init__(self, recent_rows: int = RECENT_ROWS, profile: Profile | None = None) -> None:
        self.recent_rows = Integer(1, 10**7).check("recent_rows", recent_rows)
        self._recent = Recent(self.recent_rows)
        self.columns, self.positive, self.lock = ColumnDrift(profile), 1, threading.RLock()
        self.listener: Callable[[], object] | None = None
        self.next_call: float = np.inf
        self.rows = self.labelled_rows = self.changes = 0
        self.drifted = Drifted()
        self._test, self._loss, self._weight = LossTest(), 0.0, 0.0
        self._rate = Rate()

    def update(
        self,
        labels: Floats,
        predictions: Floats,
        weights: Floats,
        rows: tuple[Block, Schema] | int | None = None,
        n_before: Any = None,
    ) -> None:
        """Take labels, as values or class numbers, with what was predicted before each was known.

        `rows` are those that have come meanwhile, or only their number; by default, one for each
        label. `n_before` says how many of them had come by each label. NaN is no label.
        """
        n_rows = len(rows[0]) if isinstance(rows, tuple) else len(labels) if rows is None else rows
        n_before = np.arange(1, len(labels) + 1) if n_before is None else n_before
        is_measured = ~np.isnan(labels) & (weights > 0) & (predictions.shape[1:] != (1,))
        if not is_measured.all():
            measured = np.flatnonzero(is_measured)
            labels, predictions, weights, n_before = (
                each[measured] for each in (labels, predictions, weights, n_before)
            )
        losses = row_losses(labels, predictions)
        with self.lock:
            moves = dict(self.columns.see(*rows) if isinstance(rows, tuple) else [])
            changes = n_before[self._test.changes(losses)].tolist()
            stops, start, first = sorted({*moves, *changes}), self.rows, 0
            while True:
                due = max(self.next_call - start, self.rows - start + 1)
                stop = int(min(*stops[:1], due, n_rows))
                end = len(labels) if stop == n_rows else n_before.searchsorted(stop, "right")
                self._add(*(each[first:end] for each in (labels, predictions, weights, losses)))
                self.rows, first = start + stop, end
                self.changes += changes.count(stop)
                self.drifted = moves.get(stop, self.drifted)
                if self.listener and stop in (*stops[:1], due):
                    self.listener()
                if stop == n_rows:
                    break
                stops = stops[stops[:1] == [stop] :]
            self._rate.update(self.rows)

    def _add(self, labels: Floats, predictions: Floats, weights: Floats, losses: Floats) -> None:
        self.labelled_rows += len(labels)
        self._loss += float(np.einsum("i,i", losses, weights))
        self._weight += float(weights.sum())
        self._recent.add(labels, predictions, weights)

    def figures(
        self, skipped_rows: int = 0, late_labels: dict[str, int] | None = None
    ) -> LiveMetrics:
        """Return the figures as they stand, with two that only the caller knows."""
        with self.lock:
            recent = self._recent.report(self.positive)
            return LiveMetrics(
                time=time.time(),
                rows=self.rows,
                labelled_rows=self.labelled_rows,
                loss=self._recent.as_loss(self._loss / self._weight) if self._weight else None,
                **{f"recent_{name}": value for name, value in recent.items()},
                rows_per_second=self._rate.update(self.rows),
                skipped_rows=skipped_rows,
                changes=self.changes,
                drifted_columns=dict(self.drifted),
                late_labels=late_labels,
            )
