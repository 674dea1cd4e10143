"""A subset of a source's labelled rows, as a source of its own."""

from collections.abc import Callable, Iterator
from copy import copy
from functools import partial

import numpy as np
from numpy.typing import NDArray

from streamlearn.io.block import Block
from streamlearn.io.schema import Sample
from streamlearn.io.source import Source

# Given a block and the number of its first row, returns which of its rows are in the subset.
RowFilter = Callable[[Block, int], NDArray[np.bool_]]


class Subset(Source):
    """Reads the whole source and drops the other rows. Rows are numbered as splitters do it.

    Its sample is that of the whole source, so every subset gives the same columns and classes.
    """

    def __init__(self, whole: Source, label: str, row_filter: RowFilter) -> None:
        super().__init__(_FilteredPart(whole, label, row_filter), whole.options)
        self._whole, self.renamers = whole, whole.renamers

    def draw_sample(self) -> Sample:
        return self._whole.sample()


class _FilteredPart:
    def __init__(self, whole: Source, label: str, row_filter: RowFilter) -> None:
        self.name, self.size = whole.name, whole.size
        self._whole, self._label, self._filter = whole, label, row_filter

    def pieces(self, max_rows: int) -> Iterator[Callable[[], Block]]:
        first = 0
        for block in self._whole.map(partial(labelled, label=self._label), max_rows):
            is_chosen = self._filter(block, first)
            first += len(block)
            block.rows = block.rows[is_chosen]
            if len(block):
                yield partial(copy, block)


def labelled(block: Block, label: str) -> Block:
    """Drop the block's rows that have no label, and return it."""
    codes, _ = block.table.codes(block.index(label), block.rows)
    block.rows = block.rows[codes >= 0]
    return block
