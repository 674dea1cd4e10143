"""What an online estimator needs in a service: labels that come late, and monitoring."""

import logging
import warnings
from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import Any, Self

import numpy as np
from msgspec import msgpack

from streamlearn._core.values import plain_row, plain_value
from streamlearn._core.waiting import is_plain
from streamlearn.errors import BadRowError, DataError, DivergedError, SettingsError
from streamlearn.io.memory.containers import is_sparse, named
from streamlearn.io.memory.labels import as_regression_targets, as_weights, unboxed
from streamlearn.io.model_file import ModelFile
from streamlearn.models.base.rows import Row
from streamlearn.models.base.table import TableEstimator
from streamlearn.models.base.watch import Watch, outputs_of, prediction_of
from streamlearn.training.column_drift import Profile
from streamlearn.training.learner import Learner, Setup
from streamlearn.training.monitor import LiveMetrics, Monitor
from streamlearn.training.recent import RECENT_ROWS
from streamlearn.training.waiting import WaitingRows

_LOG = logging.getLogger("streamlearn")
_PLAIN = frozenset({str, float, int, bool, type(None)})


class _Live:
    """In a mixin so that type checkers do not take these for parameters."""

    waiting_: WaitingRows | None = None
    watch_: Watch | None = None
    learn_one: Callable[..., None]


class LiveEstimator(_Live, TableEstimator):
    """The part of `OnlineEstimator` that serves. `lock.turn` guards it, so a save is consistent."""

    def monitor(self, recent_rows: int = RECENT_ROWS, new_profile: bool = False) -> Self:
        """Start to measure the rows of `learn_one`, `partial_fit` and `remember`, for `metrics_`.

        A model that has been loaded or copied is not monitored until this is called on it.

        Parameters
        ----------
        recent_rows : int, default=1000
            How many labelled rows the recent figures are of. Rare classes need more.
        new_profile : bool, default=False
            Whether to accept the columns as they are now. The next rows then make the profile
            that later ones are compared with.

        Returns
        -------
        self
        """
        self._require_labels()
        with self.lock.turn:
            profile = None if new_profile else self._profile()
            self.watch_ = Watch(self, Monitor(recent_rows, profile))
            if self.learner_:
                self.learner_.profile = profile
        return self

    @property
    def metrics_(self) -> LiveMetrics:
        """The figures as they stand, once `monitor` has been called."""
        if (watch := self.watch_) is None:
            raise AttributeError("this model has no metrics_ until its monitor() is called")
        with self.lock.turn:
            return watch.figures(None if self.waiting_ is None else self.waiting_.counts)

    def _profile(self) -> Profile | None:
        watched = self.watch_.monitor.columns.profile if self.watch_ else None
        return watched or (self.learner_.profile if self.learner_ else None)

    def new_learner(self, setup: Setup) -> Learner:
        learner, job = super().new_learner(setup), setup.job
        is_live = (
            setup.is_online or setup.source.is_stream or job.monitor or job.waiting is not None
        )
        if self.is_supervised and setup.params.get("names", True) and not is_live:
            learner.profile = Profile.from_sample(setup.sample, learner.encoder.schema)
        return learner

    def _require_labels(self) -> None:
        if not self.is_supervised:
            raise SettingsError(f"a {type(self).__name__} does not learn from labels")

    def wait_for_labels(
        self,
        label_wait: int | str | timedelta | None = None,
        default_label: Any = None,
        label_memory: float | None = None,
    ) -> Self:
        """Say how rows of `remember` wait. The settings are saved, and those left out are kept.

        Parameters
        ----------
        label_wait : int, str or timedelta, optional
            A number of rows, or a time such as "30m". At first, only the memory limits it.
        default_label : label or float, optional
            The label of a row that gets none. Every row is then learnt at the end of its wait,
            so that probabilities stay right. Without it, such a row is dropped.
        label_memory : float, optional
            Megabytes for the waiting rows, at first 256. Past that, the oldest stop waiting.

        Returns
        -------
        self
        """
        self._require_labels()
        default = None if default_label is None else self._checked_label(default_label)
        with self.lock.turn:
            waiting = self.waiting_
            if waiting and waiting.column:
                warnings.warn(f"dropped {len(waiting):,} rows of `train --id`", stacklevel=2)
            waiting = WaitingRows() if waiting is None or waiting.column else waiting
            waiting.configure(label_wait, default, label_memory)
            self.waiting_ = waiting
        return self

    def remember(self, id: str | int | None, x: Row, prediction: Any = None, w: float = 1.0) -> Any:
        """Predict for a row, and keep it until `learn_label` gives its label.

        Parameters
        ----------
        id : str, int or None
            The row's id, where 7 and "7" are the same. A row without one is only scored.
        x : dict, str or array-like
            The row, as for `learn_one`. It is copied.
        prediction : dict or float, optional
            What was served for the row, if another copy of the model has scored it.
        w : float, default=1
            The row's importance.

        Returns
        -------
        dict or float
            What `predict_proba_one` gives for a classifier, and `predict_one` for a regressor.
        """
        key, row = "" if id is None else id_key(id), _packed(x)
        weight = 1.0 if w == 1 else float(as_weights([w], 1)[0])
        with self.lock.turn:
            try:
                own = prediction_of(self, x)  # which also refuses a bad row
            except DataError:
                if self.watch_:
                    self.watch_.n_skipped += 1
                raise
            prediction = own if prediction is None else prediction
            waiting = self._advanced()
            waiting.add_row(key, row, outputs_of(self, prediction), weight)
            if self.watch_:
                self.watch_.see_row(x)
            self._learn_ready(waiting)
        return prediction

    def learn_label(self, id: str | int, y: Any) -> str:
        """Give a remembered row its label.

        Parameters
        ----------
        id : str or int
            The id that was given to `remember`.
        y : label or float
            The label.

        Returns
        -------
        str
            "matched"; or "repeated", "too_late" or "unknown", for a label that is not learnt.
            `waiting_.counts` counts each.
        """
        key, label = id_key(id), self._checked_label(y)
        with self.lock.turn:
            waiting = self._advanced()
            outcome = waiting.add_label(key, label)
            self._learn_ready(waiting)
        return outcome

    def _advanced(self) -> WaitingRows:
        if (waiting := self.waiting_) is None:
            waiting = self.waiting_ = WaitingRows()
        if waiting.column:
            raise SettingsError(
                "this model's rows wait for `train --id`\nGo on with `train --resume`, or call "
                "wait_for_labels to drop them"
            )
        waiting.advance()
        return waiting

    def _learn_ready(self, waiting: WaitingRows) -> None:
        for entry in waiting.take_ready():
            learner: Any = self.learner_
            try:
                if learner:
                    learner.set_late(True)
                row = _DECODER.decode(entry.row)
                if watch := self.watch_:
                    watch.learn_served(self.learn_one, row, entry.label, entry.weight, entry.served)
                else:
                    self.learn_one(row, entry.label, entry.weight)
            except (DataError, DivergedError) as error:  # no fault of the row that ended the wait
                waiting.count_unusable()
                _LOG.warning("the row with the id %r was not learnt: %s", entry.id, error)
            finally:
                if learner:
                    learner.set_late(False)

    def _checked_label(self, y: Any) -> Any:
        """Return the label as a file can hold it. A bad one is refused now, not when it is due."""
        learner = self.learner_
        if not self.is_classifier:
            value = as_regression_targets([y])
            if learner:
                learner.target.check(value)
            return float(value[0])
        if not (type(y) in _PLAIN and learner and learner.server and y in learner.server.numbers):
            self.class_name(y)
            return _plain(y, "y")
        return y

    def refitted(self) -> None:
        if self.waiting_ is not None and self.waiting_.column:  # whose features are the old model's
            self.waiting_ = None
        if watch := self.watch_:
            self.watch_ = None
            self.monitor(watch.monitor.recent_rows)

    def get_state(self) -> tuple[Any, dict[str, Any]]:
        state, arrays = super().get_state()
        if self.waiting_ is not None:
            arrays = arrays | {"waiting": self.waiting_.to_bytes()}
        if state is not None and getattr(self, "names", True) and (profile := self._profile()):
            state["profile"], profiled = profile.get_state()
            arrays = arrays | profiled
        return state, arrays

    def set_state(self, state: Any, file: ModelFile) -> None:
        super().set_state(state, file)
        if self.learner_ and "profile" in state:
            self.learner_.profile = Profile.from_state(state["profile"], file)
        if "waiting" in file and not file.shares:  # a model that shares its weights only predicts
            self.waiting_ = WaitingRows.from_bytes(file.read("waiting"))


def id_key(id: Any) -> str:
    if type(id) is int or (type(id) is str and id and id.isascii()):
        return str(id)
    if isinstance(key := plain_value(id, "id"), str | int) and key != "":
        return str(key)
    raise BadRowError(f"expected text or a whole number as the id, found {id!r}")


def _packed(x: Row) -> bytes:
    """Return a copy of the row that a model file can hold, and that is learnt as it would be."""
    try:
        if is_plain(x) or isinstance(x, str):
            return msgpack.encode(x)
    except (OverflowError, UnicodeError, TypeError):
        pass  # such as a huge whole number, which `_plain` spells out
    x = named(x)
    if is_sparse(x):
        row = x.reshape(1, -1).tocsr()
        parts = row.data.tolist(), row.indices.tolist(), row.shape[1]
        return msgpack.encode(msgpack.Ext(0, msgpack.encode(parts)))
    if hasattr(x, "items"):
        return msgpack.encode({_plain(k): _plain_cell(v, k) for k, v in x.items()})
    if isinstance(x, str) or not np.ndim(x):
        return msgpack.encode(_plain(x))
    return msgpack.encode(list(map(_plain, x.ravel() if isinstance(x, np.ndarray) else x)))


def _plain(value: Any, name: object = "x") -> Any:
    return unboxed(plain_value(value, str(name)))


def _plain_cell(value: Any, name: object) -> Any:
    if isinstance(value, Mapping):
        return {key: unboxed(cell) for key, cell in plain_row(value).items()}
    return _plain(value, name)


def _sparse_row(_: int, data: memoryview) -> Any:
    from scipy.sparse import csr_array

    values, indices, width = msgpack.decode(data, type=tuple[list[float], list[int], int])
    row = csr_array((values, indices, [0, len(values)]), (1, width))
    row.check_format()
    return row


_DECODER = msgpack.Decoder(ext_hook=_sparse_row)
