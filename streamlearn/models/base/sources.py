"""Tells what kind of input a model has been given, and makes a source of it."""

from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np

from streamlearn.errors import DataError
from streamlearn.io.memory import forms as inputs
from streamlearn.io.memory import labels as targets
from streamlearn.io.memory.containers import Dicts, InMemory, Matrix, in_memory
from streamlearn.io.memory.input_spec import InputSpec
from streamlearn.io.memory.source import Chunk, MemorySource
from streamlearn.io.options import ReadOptions
from streamlearn.io.reading import Rows
from streamlearn.io.source import Source
from streamlearn.text import folded

if TYPE_CHECKING:
    from streamlearn.models.base.predictor import Predictor


class SourceFactory:
    """Makes sources for one call on a model, and finds the names of the label and the weight."""

    def __init__(
        self,
        model: "Predictor",
        label: str | None = None,
        weight: str | None = None,
        options: ReadOptions | None = None,
    ) -> None:
        schema = getattr(model, "_schema", None)
        self.model, self.options = model, options or ReadOptions()
        self.label: str | None = label or (schema.label if schema else None)
        self.weight = weight
        expected = [*model._expected(), *filter(None, [label, weight])]
        self.known = InputSpec(
            schema, model._width, type(model).__name__, expected, model._is_open()
        )

    def source(self, X: Any, y: Any = None, weights: Any = None, learning: bool = True) -> Source:
        known, options = self.known, self.options
        if isinstance(X, Rows) and y is not None:
            X = dict(X)
        if y is None and inputs.are_batches(X):
            X = iter(X)
        if self._are_lines(X, y, learning):
            self._refuse(y, weights, "VW text")
            return inputs.vw_source(X, options)
        if self._are_files(X, y, learning):
            self._refuse(y, weights, "a file")
            read = known.schema.names() if known.schema else []
            return Source(X, options, [*known.expected, *read])
        if inputs.is_stream(X):
            self._refuse(y, weights, "a stream")
            pieces = inputs.pieces_of(X)
            if (head := next(pieces, None)) is None:
                raise DataError("X: it holds no rows")
            pieces = chain([head], pieces)
            if self._are_lines(head, None, learning):
                return inputs.vw_source(chain.from_iterable(pieces), options)
            chunks = (self._chunk(piece, learning=learning) for piece in pieces)
            return MemorySource(chunks, options, known)
        if not learning:  # the caller's own threads are usually the ones that should be busy
            options = options._replace(threads=options.threads or 1)
        return MemorySource(self._chunk(X, y, weights, learning), options, known)

    def _are_lines(self, X: Any, y: Any, learning: bool) -> bool:
        first = _first_item(X)
        has_bar = isinstance(first, str) and "|" in first
        return has_bar and (self.known.is_hashed or (learning and y is None))

    def _are_files(self, X: Any, y: Any, learning: bool) -> bool:
        """Strings in a list are paths, unless they can be the texts that the model reads."""
        if not isinstance(first := _first_item(X), str):
            return inputs.is_files(X) or inputs.is_files(first)
        if learning:
            return y is None
        schema = self.known.schema
        return not schema or len(schema.names()) != 1 or not schema.names("text", "categorical")

    def _refuse(self, y: Any, weights: Any, what: str) -> None:
        if y is not None or weights is not None:
            raise DataError(
                f"{what} holds its own labels and weights; name them as label=, weight="
            )

    def _chunk(self, X: Any, y: Any = None, weights: Any = None, learning: bool = True) -> Chunk:
        if y is None and learning:
            X, y = inputs.unpaired(X)
        rows, extras = in_memory(dict(X) if isinstance(X, Rows) else X), dict[str, Any]()
        if type(rows) is InMemory and self.known.is_wide and rows.width == self.known.width:
            rows = in_memory(np.column_stack(rows.columns))
        if not learning:
            return Chunk(rows, extras)
        if isinstance(rows, Matrix) and not self.known.schema:
            self.model._width = rows.width
            rows.set_wide(self.model._takes_features(rows))
        if y is not None:
            self.label = self.label or free_name(getattr(y, "name", None) or "label", _names(rows))
            y = targets.as_vector(y, rows.n_rows)
            extras[self.label] = self.model._label_column(y)
        elif not rows.is_named:
            raise DataError(f"{self.known.owner} requires y to be passed, but the target y is None")
        own_weight = self.known.schema.weight if self.known.schema else None
        if weights is not None:
            self.weight = self.weight or own_weight or free_name("sample_weight", _names(rows))
            extras[self.weight] = targets.as_weights(weights, rows.n_rows)
        elif own_weight and not self.weight and own_weight not in _names(rows):
            extras[own_weight] = None
        return Chunk(rows, extras)


def _first_item(X: Any) -> Any:
    return X[0] if isinstance(X, list | tuple) and X else None


def _names(rows: InMemory) -> list[str]:
    return list(map(str, rows.rows[0])) if isinstance(rows, Dicts) else rows.names


def free_name(wanted: Any, others: list[str]) -> str:
    name, taken = str(wanted), set(map(folded, others))
    while folded(name) in taken:
        name += "_"
    return name
