"""Shows a monitor the rows that an estimator is given in Python, and what it predicted for them."""

import threading
import weakref
from array import array
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from streamlearn._core.monitor import TEST_EVERY
from streamlearn._core.waiting import by_number
from streamlearn.errors import BadRowError, DataError
from streamlearn.io.block import Block, Floats
from streamlearn.io.options import ReadOptions
from streamlearn.models.base.rows import Row, as_row, is_line, split_line
from streamlearn.models.base.sources import SourceFactory
from streamlearn.training.monitor import LiveMetrics, Monitor

BUFFERED_LABELS = 256


class Watch:
    """Gathers single rows, since a monitor takes arrays. The model's `lock.turn` guards it."""

    def __init__(self, model: Any, monitor: Monitor) -> None:
        self._model: Any = weakref.proxy(model)
        self.monitor = monitor
        self.n_skipped = self._n_rows = 0
        self._labels: list[tuple[float, ...]] = []  # each with its weight and its outputs
        self._sampled: list[Mapping[Any, Any]] = []
        self._learning: int | None = None  # the thread whose row has been seen already

    @property
    def is_on(self) -> bool:
        """False within its own calls to the model, which would otherwise count a row twice."""
        return self._learning != threading.get_ident()

    def learn_one(self, learn: Callable[..., None], x: Row, y: Any, w: float) -> None:
        model = self._model
        with model.lock.turn:
            try:
                self.learn_served(learn, x, y, w, outputs_of(model, prediction_of(model, x)))
            except DataError:
                self.n_skipped += 1
                raise
            self.see_row(x)

    def learn_served(
        self, learn: Callable[..., None], x: Row, y: Any, w: float, served: bytes
    ) -> None:
        """Learn a row, and measure what was predicted for it, if that covers its class."""
        self._learning = threading.get_ident()
        try:
            learn(x, y, w)
        finally:
            self._learning = None
        model, outputs = self._model, array("d", served)
        y = _own_label(model.learner_, x) if y is None else y
        label = _class_number(model, y) if model.is_classifier else float(y)
        place = int(label) if model.is_classifier else 0
        if not (0 <= place < len(outputs) and outputs[place] == outputs[place]):
            return
        if self._labels and len(self._labels[0]) != len(outputs) + 2:
            self._flush()
        self._labels.append((label, w, *outputs))
        if len(self._labels) == BUFFERED_LABELS:
            self._flush()

    def see_row(self, x: Row) -> None:
        self._n_rows += 1
        if (learner := self._model.learner_) is None or not self.monitor.columns.samples_next():
            return
        if hasattr(row := as_row(learner, x), "items"):
            self._sampled.append(dict(row))
        if len(self._sampled) == TEST_EVERY:
            self._flush()

    def see_block(self, block: Block, batch: Any, labels: Floats, weights: Floats) -> None:
        """Take rows that are about to be learnt. The caller is changing the model."""
        self._flush()
        learner = self._model.learner
        self.n_skipped += block.n_skipped
        if learner.has_learnt:
            predictions = learner.predict(batch)
            labels = np.where(labels < 0, np.nan, labels) if self._model.is_classifier else labels
        else:
            labels = predictions = weights = np.zeros(0)
        self.monitor.update(labels, predictions, weights, (block, learner.encoder.schema))

    def _flush(self) -> None:
        model, monitor = self._model, self.monitor
        rows, self._sampled = self._sampled, []
        if rows:
            sources = SourceFactory(model, options=ReadOptions(skip_bad_rows=True))
            for block in sources.source(rows, learning=False).blocks():
                monitor.columns.see_sampled(block, model.schema_)
            monitor.drifted = monitor.columns.drifted
        table, self._labels = np.array(self._labels or np.zeros((0, 3)), float), []
        outputs = np.nan_to_num(table[:, 2:]) if model.is_classifier else table[:, 2]
        n_rows, self._n_rows = self._n_rows, 0
        monitor.update(table[:, 0], outputs, table[:, 1], n_rows, np.full(len(table), n_rows))

    def figures(self, late_labels: dict[str, int] | None) -> LiveMetrics:
        self._flush()
        if learner := self._model.learner_:
            self.monitor.positive = learner.target.positive
        return self.monitor.figures(self.n_skipped, late_labels)


def prediction_of(model: Any, x: Row) -> Any:
    return model.predict_proba_one(x) if model.is_classifier else model.predict_one(x)


def outputs_of(model: Any, prediction: Any) -> bytes:
    """Return as doubles the value, or the probabilities by class number, with NaN for a gap."""
    if (learner := model.learner_) is None:
        return b""
    try:
        if not model.is_classifier:
            return array("d", [prediction]).tobytes()
        n_classes, server = len(learner.target.names), learner.server
        if server and (outputs := by_number(prediction, server.numbers, n_classes)) is not None:
            return outputs
        numbers = {label: _class_number(model, label) for label in prediction}
        known = {label: p for label, p in prediction.items() if numbers[label] >= 0}
        return by_number(known, numbers, n_classes) or b""
    except (TypeError, AttributeError):
        expected = "a dict of probabilities" if model.is_classifier else "a number"
        raise BadRowError(f"expected {expected} as the prediction, not {prediction!r}") from None


def _class_number(model: Any, label: Any) -> int:
    """Return -1 for a label that is not yet a class."""
    if (learner := model.learner_) is None:
        return -1
    if (server := learner.server) and (number := server.numbers.get(label)) is not None:
        return number  # type: ignore[no-any-return]
    return int(learner.target.numbers((np.zeros(1, np.int32), [model.class_name(label)]))[0])


def _own_label(learner: Any, x: Row) -> Any:
    """Return the label of a row that was learnt without `y`."""
    return split_line(x)[1] if is_line(learner, x) else x[learner.encoder.schema.label]
