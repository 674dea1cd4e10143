"""Turns files into points."""

import os
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Any

import numpy as np

from streamlearn._core.kmeans import MAX_VALUE, Points
from streamlearn.data.block import Block, listed, quoted
from streamlearn.data.options import ReadOptions
from streamlearn.data.schema import Field, Schema, infer_schema, require
from streamlearn.data.source import Source
from streamlearn.errors import DataError
from streamlearn.models.kmeans.inputs import MAX_WEIGHT, Layout, as_points
from streamlearn.models.kmeans.sample import Doubles

USED_KINDS = ("numeric",)
STRAY_SHARE = 0.1  # with no more words than this among its numbers, a column is meant as numbers


def is_source(X: Any) -> bool:
    first = X[0] if isinstance(X, list | tuple) and X else X
    return isinstance(first, str | os.PathLike | Source) or hasattr(first, "read")


class Table:
    """Files, read with the `layout` of a model or, for a new model, with their own."""

    def __init__(
        self,
        files: Any,
        layout: Layout | None,
        columns: Sequence[str] | None,
        weight: str | None = None,
        ignore: Sequence[str] = (),
        **options: Any,
    ) -> None:
        self.source, self.weight = files, weight
        ignore = [ignore] if isinstance(ignore, str) else ignore
        if not isinstance(files, Source):
            known = [field.name for field in fields_of(layout)] if layout else columns or ()
            expected = [*known, *ignore, *filter(None, [weight])]
            self.source = Source(files, ReadOptions(**options), expected)
        self.layout = layout or _inferred(self.source, columns, ignore, weight)

    def points(self) -> Iterator[tuple[Points, Doubles | None]]:
        fields = fields_of(self.layout)
        blocks = self.source.map(lambda block: read_block(block, self.layout, fields, self.weight))
        with closing(blocks):
            yield from blocks


def _inferred(
    source: Source, columns: Sequence[str] | None, ignore: Sequence[str], weight: str | None
) -> Layout:
    sample = source.sample()
    if columns is not None:
        chosen = [sample.resolve(name) for name in columns]
        ignore = [*ignore, *(n for n in sample.names if n not in chosen and n != weight)]
    schema = infer_schema(sample, weight=weight, kinds={"numeric": columns, "ignored": ignore})
    if faulty := [
        n for n in schema.names("mixed") if np.isinf(sample.numbers(n)).mean() <= STRAY_SHARE
    ]:
        schema = infer_schema(sample, weight=weight, kinds={"numeric": faulty, "ignored": ignore})
    if not (names := schema.names(*USED_KINDS)):
        raise DataError(
            f"{source.name}: k-means needs columns of numbers, and there are none among "
            f"{listed(sample.names)}"
        )
    return Layout(len(names), False, names, schema.to_json())


def fields_of(layout: Layout) -> list[Field]:
    if layout.schema is not None:
        return [f for f in Schema.from_json(layout.schema).fields if f.kind in USED_KINDS]
    return [Field(name, "numeric") for name in layout.column_names()]


def read_block(
    block: Block, layout: Layout, fields: Sequence[Field], weight: str | None = None
) -> tuple[Points, Doubles | None]:
    """The block's rows and their weights. Bad rows leave the block."""
    present = [i for i, field in enumerate(fields) if require(block, field) is not None]
    names = [fields[i].name for i in present] + ([weight] if weight else [])
    matrix, weights = block.matrix(names), None
    if matrix.size and max(np.fmax.reduce(matrix, None), -np.fmin.reduce(matrix, None)) > MAX_VALUE:
        huge = np.abs(matrix) > MAX_VALUE
        name = quoted(names[int(huge.argmax()) % len(names)])
        why = f"the number in column {name} is beyond ±{MAX_VALUE:g}\nCorrect the cell"
        matrix = matrix[block.reject(np.asarray(huge.any(axis=1)), lambda _: why)]
    if weight:
        why = f"expected a weight from 0 to {MAX_WEIGHT:g} in {quoted(weight)}\nCorrect the cell"
        good = (matrix[:, -1] >= 0) & (matrix[:, -1] <= MAX_WEIGHT)
        matrix = matrix[block.reject(~good, lambda _: why)]
        matrix, weights = matrix[:, :-1], matrix[:, -1].copy()
    if len(present) < len(fields):
        whole = np.full((len(matrix), len(fields)), np.nan)
        whole[:, present] = matrix
        matrix = whole
    return as_points(matrix, layout), weights
