"""Rows as arrays of cells, from which new rows can be put together column by column."""

from collections.abc import Collection, Sequence
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from msgspec import Meta, Struct

from streamlearn.features.names import FEWEST_ROWS
from streamlearn.io.block import Block, Header
from streamlearn.io.memory.containers import table_of
from streamlearn.io.schema import Sample, Schema
from streamlearn.model_file_types import NonNegative

BACKGROUND_ROWS, MOST_CATEGORIES = 32, 100
Cell = float | str | None
_Column = Annotated[list[Cell], Meta(min_length=BACKGROUND_ROWS, max_length=BACKGROUND_ROWS)]


class Reference(Struct):
    """What a model keeps of its training rows, so that it can be explained without them."""

    background: dict[str, _Column] = {}
    importance: dict[str, NonNegative] = {}


class Cells(NamedTuple):
    """A numeric column is an array of floats, and any other holds its cells as they are written."""

    header: Header
    columns: list[Any]

    @classmethod
    def of(cls, blocks: Sequence[Block], schema: Schema) -> Self:
        """Take the model's inputs from blocks that it has encoded, and that have one header."""
        numeric, header = set(schema.names("numeric")), blocks[0].header

        def column(block: Block, name: str) -> Any:
            if block.header.find(name) is None or name in block.header.unseen:
                return np.full(len(block), np.nan if name in numeric else None)
            if name in numeric:
                return block.numbers(name)
            return np.array([cell or None for cell in block.strings(name)], object)

        names = schema.names()
        columns = [np.concatenate([column(block, name) for block in blocks]) for name in names]
        return cls(header.with_names(names), columns)

    @property
    def n_rows(self) -> int:
        return len(self.columns[0])

    def rows(self, chosen: Any) -> Self:
        return self._replace(columns=[column[chosen] for column in self.columns])

    def joined(self, background: dict[str, list[Cell]]) -> Self:
        """Return these rows after those of a background. Columns that it lacks are gaps."""
        columns = []
        for name, own in zip(self.header.names, self.columns, strict=True):
            cells = background.get(name, [None] * BACKGROUND_ROWS)
            columns.append(np.concatenate([np.array(cells, own.dtype), own]))
        return self._replace(columns=columns)

    def block(self, origins: Any) -> Block:
        """Return new rows, where row r takes column j from our row `origins[j, r]`."""
        columns = [column[rows] for column, rows in zip(self.columns, origins, strict=True)]
        columns = [each.tolist() if each.dtype == object else each for each in columns]
        block = Block(self.header, table_of(self.header.names, columns, origins.shape[1]), "X")
        block.checks_columns = False
        return block


def background_of(
    sample: Sample, schema: Schema, private: Collection[str]
) -> dict[str, list[Cell]]:
    """Return made-up rows with the sample's distribution in each column, and none of its rows.

    Texts, lists, dates, ids and the `private` columns are left out.
    """
    background, rng = {}, np.random.default_rng(0)
    for name in schema.names("numeric", "mixed", "categorical"):
        if name in private or name not in sample.names:
            continue
        is_numeric = name in schema.names("numeric")
        cells = _typical_numbers(sample, name) if is_numeric else _typical_names(sample, name)
        cells += [None] * (BACKGROUND_ROWS - len(cells))
        background[name] = [cells[place] for place in rng.permutation(BACKGROUND_ROWS)]
    return background


def _typical_numbers(sample: Sample, name: str) -> list[Cell]:
    """The means of equal slices of the sorted values, which keep the mean of a long tail too."""
    values = np.sort(sample.numbers(name))
    present = values[np.isfinite(values)]
    if not (count := round(BACKGROUND_ROWS * len(present) / len(values))):
        return []
    return present.repeat(count).reshape(count, -1).mean(axis=1).tolist()  # type: ignore[no-any-return]


def _typical_names(sample: Sample, name: str) -> list[Cell]:
    counts = {cell: n for cell, n in sample.counts(name).items() if n >= FEWEST_ROWS}
    if len(counts) > MOST_CATEGORIES:
        return []
    names = sorted(counts)
    ends = np.cumsum([counts[each] for each in names])
    places = ends.searchsorted((np.arange(BACKGROUND_ROWS) + 0.5) * len(sample) / BACKGROUND_ROWS)
    return [names[place] for place in places if place < len(names)]
