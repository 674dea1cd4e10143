"""The base of mergers, which compares each model with the first and says how it differs."""

from collections.abc import Mapping
from typing import Any, NoReturn

import numpy as np

from streamlearn.errors import MergeError
from streamlearn.features.targets import Classes
from streamlearn.io.memory.labels import class_name
from streamlearn.io.schema import Field, Schema
from streamlearn.messages import option, quoted, with_article

SHARE_SETTINGS = "Train every shard with the same settings"


class Merger:
    """Takes models one at a time, the first too, and neither keeps nor changes them."""

    settings: tuple[str, ...]  # the parameters that must agree

    def __init__(self, first: Any, name: str) -> None:
        self.first_name, self.name, self.model_class = name, name, type(first)
        self._kind, self.params = first.kind(), first.get_params()

    def add(self, model: Any, name: str) -> None:
        self.name = name
        if model.kind() != self._kind:
            its, firsts = (with_article(kind.__name__) for kind in (type(model), self.model_class))
            self.refuse(f"it is {its}, and that is {firsts}")
        theirs, ours = (
            {name: _spelt(params.get(name)) for name in self.settings}
            for params in (model.get_params(), self.params)
        )
        self.require_same(theirs, ours, SHARE_SETTINGS)
        self.absorb(model)

    def absorb(self, model: Any) -> None:
        raise NotImplementedError

    def merged(self) -> Any:
        raise NotImplementedError

    def refuse(self, cause: str, remedy: str = "") -> NoReturn:
        remedy = remedy or f"Train every shard with {option('schema_from')} one and the same model"
        raise MergeError(f"{self.name} does not fit with {self.first_name}: {cause}\n{remedy}")

    def require_same(
        self, theirs: Mapping[str, Any], ours: Mapping[str, Any], remedy: str = ""
    ) -> None:
        for key in {**ours, **theirs}:
            found, wanted = theirs.get(key, "absent"), ours.get(key, "absent")
            if found != wanted:
                self.refuse(f"{key} is {found}, not {wanted}", remedy)


class PredictorMerger(Merger):
    """For models that learn a label."""

    def __init__(self, first: Any, name: str) -> None:
        super().__init__(first, name)
        self._roles, self._width = _roles(first), first.learner.matrix_width
        self._labels: dict[str, Any] = {}
        self._sides = first.learner.target.sides
        # The errors of one shard's model stand for those of the merged one.
        self._intervals = first.learner.intervals and first.learner.intervals.copy()

    def take_roles(self, model: Any) -> None:
        self.require_same(_roles(model), self._roles)
        self._labels = model.learner.target.known_labels() | self._labels

    def new_model(self, learner: Any) -> Any:
        model = self.model_class(**self.params)
        learner.target.labels, learner.matrix_width = self._labels, self._width
        learner.target.sides = self._sides
        learner.intervals = self._intervals
        learner.configure(model.checked_params())
        model.set_learner(learner)
        return model


def class_numbers(merged: Classes, own: Classes) -> list[int]:
    """The number in `merged` of each of a model's own classes."""
    return list(map(int, merged.numbered(np.arange(len(own), dtype=np.int32), own.names)))


def described(field: Field) -> str:
    """All that decides how a column's cells are read."""
    return " ".join(filter(None, [field.kind, field.unit and f"in {field.unit}", field.date_order]))


def columns_of(schema: Schema) -> dict[str, str]:
    used = (field for field in schema.fields if field.kind != "ignored")
    return {f"column {quoted(field.name)}": described(field) for field in used}


def _roles(model: Any) -> dict[str, Any]:
    schema = model.schema_
    rows = "a table with a header" if schema.named else "a table without a header"
    if width := model.learner.matrix_width:
        rows = f"a matrix of {width:,} columns"
    return {"its input": rows, "the label": quoted(schema.label or "")}


def _spelt(value: Any) -> Any:
    """A saved model has the names of classes as keys, where a live one has the labels."""
    return {class_name(k): v for k, v in value.items()} if isinstance(value, Mapping) else value
