"""What the mergers share: holding each model against the first, and saying how it differs."""

from collections.abc import Mapping
from typing import Any, NoReturn

import numpy as np

from streamlearn.errors import MergeError
from streamlearn.features.targets import Classes
from streamlearn.io.memory.labels import class_name
from streamlearn.io.schema import Field, Schema
from streamlearn.text import quoted

SHARE_SCHEMA = (
    "Train every shard with --schema-from (in Python, schema_from=) one and the same model"
)
SHARE_SETTINGS = "Train every shard with the same settings"


class Merger:
    """Takes models one at a time, the first too, and neither keeps nor changes them."""

    settings: tuple[str, ...]  # the parameters that must agree

    def __init__(self, first: Any, name: str) -> None:
        self._first, self._name, self._class = name, name, type(first)
        self._kind, self._params = first._kind, first.get_params()

    def add(self, model: Any, name: str) -> None:
        self._name = name
        if model._kind != self._kind:
            kinds = f"it is a {type(model).__name__}, and that is a {self._class.__name__}"
            self._refuse(kinds, SHARE_SCHEMA)
        theirs, ours = (
            {name: _spelt(params.get(name)) for name in self.settings}
            for params in (model.get_params(), self._params)
        )
        self._require_same(theirs, ours, SHARE_SETTINGS)
        self._take(model)

    def _take(self, model: Any) -> None:
        raise NotImplementedError

    def merged(self) -> Any:
        raise NotImplementedError

    def _refuse(self, cause: str, remedy: str = SHARE_SCHEMA) -> NoReturn:
        raise MergeError(f"{self._name} does not fit with {self._first}: {cause}\n{remedy}")

    def _require_same(
        self, theirs: Mapping[str, Any], ours: Mapping[str, Any], remedy: str = SHARE_SCHEMA
    ) -> None:
        for key in {**ours, **theirs}:
            if (found := theirs.get(key, "absent")) != (wanted := ours.get(key, "absent")):
                self._refuse(f"{key} is {found}, not {wanted}", remedy)


class PredictorMerger(Merger):
    """For models that learn a label."""

    def __init__(self, first: Any, name: str) -> None:
        super().__init__(first, name)
        self._roles, self._labels, self._width = _roles(first), dict[str, Any](), first._width

    def _take_roles(self, model: Any) -> None:
        self._require_same(_roles(model), self._roles)
        self._labels = model._class_labels() | self._labels

    def _new_model(self, state: Any) -> Any:
        model = self._class(**self._params)
        model._learnt, model._labels, model._width = state, self._labels, self._width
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
    schema = model._schema
    rows = "a table with a header" if schema.named else "a table without a header"
    rows = f"a matrix of {model._width:,} columns" if model._width else rows
    return {"its input": rows, "the label": quoted(schema.label or "")}


def _spelt(value: Any) -> Any:
    """A saved model has the names of classes as keys, where a live one has the labels."""
    return {class_name(k): v for k, v in value.items()} if isinstance(value, Mapping) else value
