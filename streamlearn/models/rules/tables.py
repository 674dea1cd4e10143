"""Tables as baskets: a basket in each row, or a purchase in each row."""

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing
from functools import partial
from itertools import chain
from typing import TypeVar

import numpy as np

from streamlearn._core.itemsets import N_PARTITIONS, Items, partitioned, purchases
from streamlearn.atomic_write import StrPath
from streamlearn.errors import DataError, SettingsError
from streamlearn.io import column_names
from streamlearn.io.block import Block
from streamlearn.io.schema import Sample
from streamlearn.io.source import Source
from streamlearn.io.spill import SpillBuffer
from streamlearn.messages import listed, option, quoted
from streamlearn.models.rules.baskets import Baskets
from streamlearn.models.rules.columns import Reader, row_reader
from streamlearn.models.rules.settings import BasketLayout

Result = TypeVar("Result")
GROUPED_BYTES = 16 << 20  # of purchases, gathered into baskets at a time


def table_baskets(source: Source, layout: BasketLayout, temp_dir: StrPath | None) -> Baskets:
    sample = source.sample()
    if layout.basket:
        return _GroupedBaskets(source, layout, temp_dir)
    if not (layout.kind or layout.item):
        _refuse_purchases(sample, source.name, layout)
    return _RowBaskets(
        source, *row_reader(sample, layout, source.name), takes_new_columns=not layout.item
    )


def _refuse_purchases(sample: Sample, source: str, layout: BasketLayout) -> None:
    """Raise if each row seems to be one item of an order, as rules between columns are useless."""
    named = set(map(sample.resolve, layout.columns))
    keys = list(filter(column_names.suggests_basket_id, sample.names))
    if not keys and any(map(column_names.suggests_item, sample.names)):
        # A customer who recurs is a basket only beside a column of products.
        keys = [name for name in sample.names if name and column_names.suggests_buyer_id(name)]
    for name in keys:
        if name not in named and len(sample.names) > 1:
            counts = sample.counts(name)
            if len(counts) < counts.total():
                raise SettingsError(
                    f"{source}: column {quoted(name)} repeats, so a basket seems to span rows\n"
                    f"Pass {option('basket', name)} and {option('item')} with one of "
                    f"{listed(other for other in sample.names if other != name)}. "
                    f"If each row is a basket, pass {option('layout', 'table')}"
                )


class _TableBaskets(Baskets):
    def __init__(self, source: Source, description: str) -> None:
        self._source, self.names, self.description = source, source.names, description
        self.threads = source.threads

    def _map(self, function: Callable[[Block], Result]) -> Generator[Result, None, None]:
        source = self._source
        with closing(source.map(lambda block: (function(block), block.progress))) as results:
            for result, progress in results:
                self.progress = None if source.is_stream else progress
                yield result
        self.n_skipped, self.first_skipped = source.n_skipped, source.first_skipped


class _RowBaskets(_TableBaskets):
    def __init__(
        self, source: Source, read: Reader, description: str, takes_new_columns: bool
    ) -> None:
        super().__init__(source, description)
        self._read, self._takes_new_columns = read, takes_new_columns

    def pieces(self) -> Generator[Items, None, None]:
        yield from self._map(self._piece)
        if self._takes_new_columns and (keys := listed(sorted(self._source.unknown_keys), 5)):
            if self._source.is_stream:  # its start does not show how common they are
                raise DataError(
                    f"{self._source.name}: {keys} first came after the columns were fixed\n"
                    "Read it from a file, or put each row's items in a list"
                )
            self.description += f"; without {keys}, too rare to be in the sample"

    def _piece(self, block: Block) -> Items:
        while True:
            n_rows = len(block)
            found = self._read(block)
            if len(block) == n_rows:  # or else bad rows have left, and the columns do not line up
                break
        piece = Items()
        numbers = [np.array(list(map(piece.number, c.names)), np.int32)[c.codes] for c in found]
        rows = np.concatenate([*(cells.rows for cells in found), np.arange(n_rows)])
        stream = np.concatenate([*numbers, np.full(n_rows, -1, np.int32)])
        # Short keys get a radix sort.
        piece.add_numbered(stream[np.argsort(rows.astype(np.min_scalar_type(n_rows)), stable=True)])
        return piece


class _GroupedBaskets(_TableBaskets):
    """Baskets from a table with one purchase in each row.

    The rows of a basket may lie anywhere, so they are hash-partitioned by basket, again and again,
    until each partition fits in memory.
    """

    def __init__(self, source: Source, layout: BasketLayout, temp_dir: StrPath | None) -> None:
        self._keys = list(map(source.sample().resolve, layout.basket))
        self._items = list(map(source.sample().resolve, layout.item))
        self._temp_dir = temp_dir
        super().__init__(source, f"the {listed(self._items)} of each {listed(self._keys)}")

    def pieces(self) -> Generator[Items, None, None]:
        with closing(self._map(self._purchases)) as runs:
            yield from self._grouped(runs, 0)

    def _purchases(self, block: Block) -> bytes:
        for key in self._keys:
            why = f"column {quoted(key)} is empty, so the row is in no basket\nFill it in"
            block.reject(block.categories(key)[0] < 0, lambda _: why)  # noqa: B023
        parts = [_cells(block, key) for key in self._keys]
        keys = list(map("\0".join, zip(*parts, strict=True))) if parts[1:] else parts[0]
        return b"".join(purchases(keys, _cells(block, name)) for name in self._items)

    def _grouped(self, runs: Iterable[bytes], depth: int) -> Iterator[Items]:
        runs, buffered = iter(runs), bytearray()
        for run in runs:
            buffered += run
            # Four levels make a million partitions. One that is still too large is a single basket.
            if len(buffered) > GROUPED_BYTES and depth < 4:
                break
        else:
            piece = Items()
            piece.add_purchases(bytes(buffered))
            yield piece
            return
        with ExitStack() as stack:
            new_buffer = partial(SpillBuffer, GROUPED_BYTES // N_PARTITIONS // 4, self._temp_dir)
            partitions = [stack.enter_context(new_buffer()) for _ in range(N_PARTITIONS)]
            runs = chain([bytes(buffered)], runs)
            buffered.clear()
            for run in runs:
                for partition, share in zip(partitions, partitioned(run, depth + 1), strict=True):
                    partition.add(share)
            for partition in partitions:
                yield from self._grouped(partition, depth + 1)


def _cells(block: Block, name: str) -> list[str]:
    codes, names = block.categories(name)
    cells: list[str] = np.array([*names, ""], object)[codes].tolist()
    return cells
