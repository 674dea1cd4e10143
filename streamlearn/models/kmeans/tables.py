"""Turns files into points."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any

import numpy as np

from streamlearn._core.kmeans import MAX_VALUE, Points
from streamlearn.errors import DataError, SettingsError
from streamlearn.features.hashing import Coding, HashingEncoder
from streamlearn.features.inference import infer_schema
from streamlearn.features.targets import row_weights
from streamlearn.io.batch_arrays import compressed
from streamlearn.io.block import Block
from streamlearn.io.memory.forms import first_or_only, is_files
from streamlearn.io.options import ReadOptions
from streamlearn.io.schema import Field, Sample, Schema, require
from streamlearn.io.source import Source
from streamlearn.models.kmeans.inputs import STRAY_SHARE, Layout, as_points
from streamlearn.models.kmeans.sample import Doubles
from streamlearn.text import listed, quoted
from streamlearn.training.job import Progress

DENSE_KINDS, SPARSE_KINDS = ("numeric", "vector"), ("pairs", "hashed")
HASHED_COLUMNS = 2**18  # for the features of VW text, as in VW


def is_source(X: Any) -> bool:
    first = first_or_only(X)
    return isinstance(first, Source) or is_files(first)


def refuse_reading_options(reading: Mapping[str, Any]) -> None:
    if reading:
        raise SettingsError(
            f"{min(reading)}= applies only to files; in memory, use columns= and sample_weight="
        )


class Table:
    """Files, read with the `layout` of a model or, for a new model, with their own."""

    def __init__(
        self,
        files: Any,
        layout: Layout | None,
        columns: Sequence[str] | None = None,
        weight: str | None = None,
        ignore: Sequence[str] = (),
        progress: Callable[[Progress], object] | None = None,
        **options: Any,
    ) -> None:
        self._source, self._weight, self._progress = files, weight, progress
        ignore = [ignore] if isinstance(ignore, str) else ignore
        if not isinstance(files, Source):
            known = Reader(layout).names if layout else columns or ()
            expected = [*known, *ignore, *filter(None, [weight])]
            self._source = Source(files, ReadOptions(**options), expected)
        self.layout = layout or _inferred(self._source, columns, ignore, weight)

    def points(self, learning: bool) -> Iterator[tuple[Points, Doubles | None]]:
        """For learning, rows have weights, and sparse ones may be wider than the layout."""
        reader, done = Reader(self.layout), 0
        weight = (self._weight or reader.schema.weight) if learning else None
        blocks = self._source.map(lambda b: (reader.read(b, weight, learning), b.progress))
        with closing(blocks):
            for (points, weights), share in blocks:
                yield points, weights
                if self._progress:
                    self._progress(
                        Progress("clustering", done := done + len(points), share or None)
                    )


class Reader:
    """Reads a layout's columns from blocks. Bad rows leave the block."""

    def __init__(self, layout: Layout) -> None:
        self._layout, self._lengths = layout, layout.vectors or {}
        if layout.schema is None:
            self.schema = Schema(tuple(Field(name, "numeric") for name in layout.column_names()))
        else:
            self.schema = Schema.from_json(layout.schema)
        self.names = self.schema.names(*DENSE_KINDS, *SPARSE_KINDS)
        self._numeric = [field for field in self.schema.fields if field.kind == "numeric"]
        # With a seed of zero, a feature's hash is its position or its index.
        self._encodings = {
            f.name: HashingEncoder(self.schema, [Coding(f.name, f.kind, 0)] * (f.kind != "hashed"))
            for f in self.schema.fields
            if f.kind != "numeric" and f.kind in (*DENSE_KINDS, *SPARSE_KINDS)
        }

    def read(
        self, block: Block, weight: str | None = None, widening: bool = False
    ) -> tuple[Points, Doubles | None]:
        # Each step may reject rows, so each result comes with the rows that it is for.
        parts = [(row_weights(block, weight), block.rows)] if weight else []
        if self._numeric:
            parts.append((self._numbers(block), block.rows))
        for name in self._encodings:
            read = self._vectors if name in self._lengths else self._features
            parts.append((read(block, name), block.rows))
        kept = [
            m if len(rows) == len(block) else m[rows.searchsorted(block.rows)] for m, rows in parts
        ]
        weights = kept.pop(0) if weight else None
        matrix, layout = kept[0] if len(kept) == 1 else np.hstack(kept), self._layout
        if layout.schema and layout.sparse:
            if widening:
                layout = layout._replace(width=max(layout.width, matrix.shape[1]))
            matrix.resize((len(block), layout.width))  # what is cut is equally far from all centres
        return as_points(matrix, layout), weights

    def _numbers(self, block: Block) -> Doubles:
        present = [i for i, field in enumerate(self._numeric) if require(block, field) is not None]
        names = [self._numeric[i].name for i in present]
        matrix = block.matrix(names)
        if (bad := Points(np.ascontiguousarray(matrix)).first_bad) is not None:
            name = quoted(names[bad % len(names)])
            why = f"the number in column {name} is beyond ±{MAX_VALUE:g}\nCorrect the cell"
            huge = np.asarray((np.abs(matrix) > MAX_VALUE).any(axis=1))
            matrix = matrix[block.reject(huge, lambda _: why)]
        if len(present) == len(self._numeric):
            return matrix
        whole = np.full((len(matrix), len(self._numeric)), np.nan)
        whole[:, present] = matrix
        return whole

    def _vectors(self, block: Block, name: str) -> Doubles:
        length, rows = self._lengths[name], block.rows
        if block.header.sparse and block.header.find(name) is None:
            return np.full((len(block), length), np.nan)
        found = np.array([_length(cell) for cell in block.strings(name)])
        expected = f"expected {length:,} numbers in column {quoted(name)}"
        block.reject(
            (found != length) & (found > 0),
            lambda r: f"{expected}, found {found[r]:,}\nCorrect the cell",
        )
        features = self._features(block, name)
        features.resize((len(block), length))
        matrix: Doubles = features.toarray()
        matrix[found[rows.searchsorted(block.rows)] == 0] = np.nan
        return matrix

    def _features(self, block: Block, name: str) -> Any:
        from scipy.sparse import csr_array

        batch = self._encodings[name].encode(block)
        values, hashes, starts = compressed(batch)
        columns = hashes.astype(np.int64)
        if block.batch is not None:
            columns %= HASHED_COLUMNS
        matrix = csr_array(
            (values.astype(np.float64), columns, starts),
            shape=(len(batch), int(columns.max(initial=0)) + 1),
        )
        matrix.sum_duplicates()
        return matrix


def _length(cell: str) -> int:
    return cell.count(",") + 1 if cell.strip("[] ") else 0


def _inferred(
    source: Source, columns: Sequence[str] | None, ignore: Sequence[str], weight: str | None
) -> Layout:
    sample = source.sample()
    schema = infer_schema(sample, weight=weight, kinds={"ignored": ignore})
    if columns is None and schema.names(*SPARSE_KINDS):
        return Layout(1, True, None, schema.to_json())
    if columns is None:
        mixed = schema.names("mixed")
        chosen = [name for name in mixed if np.isinf(sample.numbers(name)).mean() <= STRAY_SHARE]
    else:
        chosen = [sample.resolve(name) for name in columns]
        ignore = [*ignore, *(field.name for field in schema.fields if field.name not in chosen)]
    lists = [name for name in chosen if name in schema.names("vector", "list")]
    kinds = {"numeric": set(chosen) - set(lists), "vector": lists, "ignored": ignore}
    schema = infer_schema(sample, weight=weight, kinds=kinds) if chosen else schema
    vectors = {name: _usual_length(sample, name) for name in schema.names("vector")}
    names = schema.names("numeric") + [f"{v}[{i}]" for v, n in vectors.items() for i in range(n)]
    if not names:
        raise DataError(
            f"{source.name}: k-means needs columns of numbers, and there are none among "
            f"{listed(sample.names)}"
        )
    return Layout(len(names), False, names, schema.to_json(), vectors)


def _usual_length(sample: Sample, name: str) -> int:
    return Counter(map(_length, sample.strings(name))).most_common(1)[0][0]
