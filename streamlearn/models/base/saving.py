"""How the learner of a table estimator goes into a model file or a pickle, and comes back."""

from collections.abc import Iterable
from typing import Any, ClassVar

from msgspec import Struct, convert

from streamlearn.features.class_names import Sides, in_order
from streamlearn.features.column_checks import ColumnGuard
from streamlearn.features.targets import Classes
from streamlearn.io.memory.labels import storable
from streamlearn.io.model_file import ModelFile
from streamlearn.model_file_checks import require_valid
from streamlearn.model_file_types import Count
from streamlearn.models.base.columns import KINDS
from streamlearn.models.base.estimator import Estimator
from streamlearn.models.base.interop import SKLEARN_SETTINGS
from streamlearn.training.checkpoint import Checkpoint
from streamlearn.training.intervals import Intervals
from streamlearn.training.job import Summary
from streamlearn.training.learner import Learner


class _Fitted:
    """Fitted attributes, in a mixin so that type checkers do not take them for parameters."""

    learner_: Learner | None = None
    summary_: Summary
    _supervised = True  # river asks for this


class SavedLearner(Estimator, _Fitted):
    """An estimator whose fitted state is one learner, of its `learner_class`."""

    learner_class: ClassVar[type[Learner]]
    is_classifier: ClassVar[bool] = False

    def get_state(self) -> tuple[Any, dict[str, Any]]:
        if (learner := self.learner_) is None:
            return None, {}
        if "names" in self.parameters:  # which decides what is saved, even if set after learning
            learner.params = learner.params | {"names": bool(vars(self)["names"])}
        about, arrays = learner.get_state()
        if learner.intervals and learner.intervals.n_errors:
            about["intervals"], errors = learner.intervals.get_state()
            arrays |= errors
        if checkpoint := learner.checkpoint:
            # Its first rows stand for all that was learnt only until the model learns some more.
            is_current = checkpoint.rows_learnt == learner.rows_learnt
            keeps_rows = is_current and learner.params.get("names", True)
            about["checkpoint"], first_rows = checkpoint.get_state(keeps_rows)
            arrays |= first_rows
        return about, arrays

    def get_notes(self) -> dict[str, Any]:
        learner = self.learner_
        labels = {name: storable(label) for name, label in _labels_of(learner).items()}
        notes = {"_width": learner and learner.matrix_width, "_labels": labels}
        return notes | ({"guard": learner.guard.get_state()} if learner and learner.guard else {})

    def set_state(self, state: Any, file: ModelFile) -> None:
        if state is not None:
            params = self.saved_params()
            for name in (*KINDS, "cross"):
                require_valid(isinstance(params.get(name), Iterable | None), name)
            learner = self.learner_class.from_state(state, file, params)
            require_valid(isinstance(learner.target, Classes) == self.is_classifier, "target")
            if learner.intervals and "intervals" in state:
                learner.intervals = Intervals.from_state(state["intervals"], file)
            if "checkpoint" in state:
                learner.checkpoint = Checkpoint.from_state(state["checkpoint"], file)
            notes = convert(file.meta.get("notes", {}), _SavedNotes)
            learner.matrix_width, learner.target.labels = notes.width, notes.labels
            # Before it was saved with the model, the positive class was the later in sorted order.
            learner.target.sides = notes.sides or Sides(*in_order(learner.target.names)[1:2])
            learner.guard = notes.guard
            self.learner_ = learner

    def __reduce__(self) -> tuple[Any, ...]:
        # A model file has only plain labels, where these may be dates or members of an enum.
        # Nor does it hold what scikit-learn has been told, which its workers need.
        told = {name: vars(self)[name] for name in SKLEARN_SETTINGS if name in vars(self)}
        with self.lock.steady():
            return *super().__reduce__(), {"_labels": _labels_of(self.learner_), **told}

    def __setstate__(self, pickled: dict[str, Any]) -> None:
        vars(self).update({name: pickled[name] for name in SKLEARN_SETTINGS if name in pickled})
        if self.learner_:
            self.learner_.target.labels = dict(pickled["_labels"])


class _SavedNotes(Struct, rename={"width": "_width", "labels": "_labels", "sides": "_sides"}):
    width: Count | None = None
    labels: dict[str, str | bool | int | float | None] = {}
    sides: Sides | None = None
    guard: ColumnGuard | None = None


def _labels_of(learner: Learner | None) -> dict[str, Any]:
    return learner.target.known_labels() if learner else {}
