"""Tells what form of input a model has been given, and makes a source of it."""

from collections.abc import Mapping
from contextlib import ExitStack
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np

from streamlearn.errors import DataError, SettingsError
from streamlearn.io.memory import forms
from streamlearn.io.memory.containers import Dicts, InMemory, Matrix, Typed, in_memory
from streamlearn.io.memory.labels import (
    as_regression_targets,
    as_vector,
    as_weights,
    class_codes,
    require_same_order,
)
from streamlearn.io.memory.source import Chunk, MemorySource
from streamlearn.io.options import ReadOptions
from streamlearn.io.reading import Rows
from streamlearn.io.source import Source
from streamlearn.messages import folded
from streamlearn.training.job import Job

if TYPE_CHECKING:
    from streamlearn.models.base.fitted import FittedTable


class SourceFactory:
    """Makes the sources of one call on a model, and notes what a new learner must know of them.

    Attributes
    ----------
    label, weight : str or None
        The names of those columns. If they come as `y` and `sample_weight`, they get a free name.
    matrix_width : int or None
        The number of columns, if a new model is given a matrix.
    class_labels : dict
        Each label of `y` as the user gave it, by the name of its class.
    """

    def __init__(
        self,
        model: "FittedTable",
        label: str | None = None,
        weight: str | None = None,
        options: ReadOptions | None = None,
    ) -> None:
        self.model, self.options = model, options or _DEFAULTS
        self.spec = model.input_spec(*filter(None, [label, weight]))
        self.label = label or (self.spec.schema.label if self.spec.schema else None)
        self.weight, self.matrix_width = weight, self.spec.width
        self.class_labels = model.learner_.target.labels if model.learner_ else {}

    def job(self, **others: Any) -> Job:
        facts: dict[str, Any] = {
            "matrix_width": self.matrix_width,
            "class_labels": self.class_labels,
        }
        return Job(self.label, self.weight, **facts | others)

    def validation(self, valid: Any) -> Any:
        """Return a source of the rows to test on: None, anything like X, or a pair (X, y)."""
        if valid is None:
            return None
        return self.source(*valid) if forms.is_pair(valid) else self.source(valid)

    def source(self, X: Any, y: Any = None, weights: Any = None, learning: bool = True) -> Source:
        spec, options = self.spec, self.options
        if isinstance(X, Source):
            return X
        if isinstance(X, Rows) and y is not None:
            X = dict(X)
        if y is None and forms.are_batches(X):
            X = iter(X)
        if self._are_lines(X, y, learning):
            _refuse_beside(y, weights, "VW text")
            return forms.vw_source(X, options)
        if self._are_files(X, y, learning):
            _refuse_beside(y, weights, "a file")
            return Source(X, options, self._expected())
        if forms.is_stream(X):
            _refuse_beside(y, weights, "a stream")
            pieces = forms.pieces_of(X)
            if (head := next(pieces, None)) is None:
                raise DataError("X: it holds no rows")
            pieces = chain([head], pieces)
            if self._are_lines(head, None, learning):
                return forms.vw_source(chain.from_iterable(pieces), options)
            chunks = (self._chunk(piece, learning=learning) for piece in pieces)
            return MemorySource(chunks, forms.stream_options(X, options), spec)
        if not learning:  # the caller's own threads are usually the ones that should be busy
            options = options._replace(threads=options.threads or 1)
        return MemorySource(self._chunk(X, y, weights, learning), options, spec)

    def labels(self, y: Any) -> Any:
        """Return a vector of labels as numbers, or as a code for each row and a name for each."""
        if not self.model.is_classifier:
            return as_regression_targets(y)
        codes, found = class_codes(y)
        names = list(map(self.model.class_name, found))
        for name, label in zip(names, found, strict=True):
            self.class_labels.setdefault(name, label)
        return codes, names

    def _expected(self) -> list[str]:
        return [*self.spec.expected, *(self.spec.schema.names() if self.spec.schema else [])]

    def _are_lines(self, X: Any, y: Any, learning: bool) -> bool:
        first = _first_item(X)
        has_bar = isinstance(first, str) and "|" in first
        return has_bar and (self.spec.is_hashed or (learning and y is None))

    def _are_files(self, X: Any, y: Any, learning: bool) -> bool:
        """Strings in a list are paths, unless they can be the texts that the model reads."""
        if not isinstance(first := _first_item(X), str):
            return forms.is_files(X) or forms.is_files(first)
        if learning:
            return y is None
        schema = self.spec.schema
        return not schema or len(schema.names()) != 1 or not schema.names("text", "categorical")

    def _chunk(self, X: Any, y: Any = None, weights: Any = None, learning: bool = True) -> Chunk:
        spec = self.spec
        if y is None and learning and self.model.is_supervised:
            X, y = forms.unpaired(X)
        require_same_order(X, y=y, sample_weight=weights)
        rows, extras = in_memory(dict(X) if isinstance(X, Rows) else X), dict[str, Any]()
        if type(rows) in (InMemory, Typed) and spec.is_wide and rows.width == spec.width:
            rows = in_memory(np.column_stack(rows.columns))
        if not learning:
            return Chunk(rows, extras)
        if isinstance(rows, Matrix) and not spec.schema:
            self.matrix_width = rows.width
            rows.set_wide(self.model.hashes_matrix(rows))
        if y is not None:
            self.label = self.label or free_name(getattr(y, "name", None) or "label", _names(rows))
            extras[self.label] = self._label_column(as_vector(y, rows.n_rows))
        elif not rows.is_named and self.model.is_supervised:
            raise DataError(f"{spec.owner} requires y to be passed, but the target y is None")
        own_weight = spec.schema.weight if spec.schema else None
        if weights is not None:
            self.weight = self.weight or own_weight or free_name("sample_weight", _names(rows))
            extras[self.weight] = as_weights(weights, rows.n_rows)
        elif own_weight and not self.weight and own_weight not in _names(rows):
            extras[own_weight] = None
        return Chunk(rows, extras)

    def _label_column(self, y: Any) -> Any:
        labels = self.labels(y)
        if not self.model.is_classifier:
            return labels
        codes, names = labels
        spell_themselves = y.dtype.kind in "iu" and not {"true", "false"} & set(names)
        return y if spell_themselves else np.array(names, object)[codes]


class DistributedSourceFactory(SourceFactory):
    """Makes sources on a Dask cluster. `stack` closes them."""

    def __init__(self, client: Any, n_shards: int | None, stack: ExitStack, *args: Any) -> None:
        super().__init__(*args)
        self._client, self._n_shards, self._stack = client, n_shards, stack

    def source(self, X: Any, y: Any = None, weights: Any = None, learning: bool = True) -> Any:
        from streamlearn.distributed.opening import cluster_source, is_frame

        for column in y, weights:
            if column is not None and not (is_frame(X) and hasattr(type(column), "to_delayed")):
                raise SettingsError(
                    "on a cluster, y and sample_weight must be Dask Series beside a Dask "
                    "DataFrame; or name columns as label=, weight="
                )
        if y is not None:
            self.label = self.label or free_name(y.name or "label", list(map(str, X.columns)))
            X = X.assign(**{self.label: y})
        if weights is not None:
            self.weight = self.weight or free_name("sample_weight", list(map(str, X.columns)))
            X = X.assign(**{self.weight: weights})
        source = cluster_source(self._client, X, self.options, self._expected(), self._n_shards)
        return self._stack.enter_context(source)


def source_factory(client: Any, shards: int | None, stack: ExitStack, *args: Any) -> SourceFactory:
    """Return a factory whose sources are on the client's cluster, if there is one."""
    if client is not None:
        return DistributedSourceFactory(client, shards, stack, *args)
    if shards is not None:
        raise SettingsError("shards needs a client")
    return SourceFactory(*args)


def refuse_client(reading: Mapping[str, Any]) -> None:
    """For the methods that return their predictions."""
    if "client" in reading:
        raise SettingsError(
            "on a cluster, the workers write the predictions: "
            "call streamlearn.predict(model, X, output, client=client)"
        )


_DEFAULTS = ReadOptions()


def _refuse_beside(y: Any, weights: Any, what: str) -> None:
    if y is not None or weights is not None:
        raise DataError(f"{what} holds its own labels and weights; name them as label=, weight=")


def _first_item(X: Any) -> Any:
    return X[0] if isinstance(X, list | tuple) and X else None


def _names(rows: InMemory) -> list[str]:
    return list(map(str, rows.rows[0])) if isinstance(rows, Dicts) else rows.names


def free_name(wanted: Any, others: list[str]) -> str:
    """Return the wanted name, with underscores after it until it is none of the others."""
    name, taken = str(wanted), set(map(folded, others))
    while folded(name) in taken:
        name += "_"
    return name
