"""Arrow record batches as blocks, and Parquet files."""

import io
import os
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa

from streamlearn._core.table import Table
from streamlearn.errors import DataError
from streamlearn.io.block import Block, Header
from streamlearn.io.cell_formats import infer_styles
from streamlearn.io.conversions import (
    columns_of,
    declared_kinds,
    decoded_bytes,
    is_map,
    set_column,
    with_keys,
)
from streamlearn.io.formats.part import Span, thinned
from streamlearn.io.locations import Location
from streamlearn.io.options import ReadOptions
from streamlearn.io.pipeline import default_threads

BLOCK_CELLS = 1 << 17
BLOCK_BYTES = 2 << 20
DECODED_BYTES = 1 << 20  # as in a block of CSV, since long texts have many features
# Only the start of a row group is cheap to reach. With few groups or rows, all are read.
SAMPLED_GROUPS, SPANNED_ROWS = 16, 250_000
THREADED_BYTES = 8 << 20
PROBED_ROWS, LONG_TEXT_BYTES = 64, 256
BULK_BLOCKS = 8
CODED_BYTES = 8  # stored for each cell, with its share of the dictionary
DICTIONARY_BYTES = 8 << 20  # in memory, beyond which a dictionary may not grow
_TEXTS = pa.string(), pa.large_string(), pa.binary(), pa.large_binary()
# A count of rows, and a function that takes a range of them and returns the maker of its block.
_Rows = tuple[int, Callable[[int, int], Callable[[], Block]]]


def arrow_block(batch: Any, source: str, header: Header | None = None) -> Block:
    """Make a block over a record batch. `header` is that of an earlier block of the same file."""
    columns = columns_of(batch)
    if header is None or header.maps:
        columns = with_keys(columns)
        names, kinds = [name for name, _ in columns], declared_kinds(columns, batch.schema.metadata)
        header = header.with_names(names, kinds) if header else Header(names, kinds=kinds)
        header.maps = tuple(name for name, array in columns if is_map(array))
    table = Table(len(columns), batch.num_rows)
    try:
        for index, (name, array) in enumerate(columns):
            set_column(table, index, array, name)
    except DataError as error:
        raise DataError(f"{source}: {error}") from None
    return Block(header, table, source)


def decoded_slices(batch: Any) -> Iterator[Any]:
    """Cut a record batch into slices that stay small when their dictionaries are expanded."""
    count = sum(map(decoded_bytes, batch.columns)) // DECODED_BYTES + 1
    step = -(-len(batch) // count) or 1
    for first in range(0, len(batch), step):
        yield batch.slice(first, step)


class Parquet:
    most_threads = 3  # one decodes at a time, so more would only hold more blocks in memory
    is_worth_keeping = True  # as its styles take long to find, and it holds no file open

    def __init__(self, location: Location, options: ReadOptions) -> None:
        self.name, self.size = location.name, location.size
        self._location, self._options = location, options
        self._header: Header | None = None
        # Arrow's own threads decode a column each, which pays only in a large local file.
        is_large = (self.size or 0) > THREADED_BYTES and os.path.isfile(self.name)
        self._uses_threads = is_large and (options.threads or default_threads()) > 1
        self._row_bytes: int | None = None
        self._long_texts: list[str] = []
        if self.size is None:
            raise DataError(f"{self.name}: Parquet keeps its index at the end, so name the file")

    @contextmanager
    def _opened(self, **options: Any) -> Iterator[Any]:
        from pyarrow.parquet import ParquetFile

        with self._location.open() as file:
            is_local = isinstance(file.raw, io.FileIO)
            try:  # without a buffer size, Arrow holds whole row groups
                yield ParquetFile(
                    self.name if is_local else file,
                    buffer_size=1 << 16,
                    pre_buffer=False,
                    page_checksum_verification=True,
                    coerce_int96_timestamp_unit="us",  # in nanoseconds, 9999 would overflow
                    **options,
                )
            except (pa.ArrowException, OSError) as error:
                raise DataError(f"{self.name}: cannot read it as Parquet: {error}") from None

    def _block_rows(self, file: Any) -> int:
        """Return how many rows have a bounded size in memory, however well they compress."""
        metadata = file.metadata
        if self._row_bytes is None:
            first = metadata.row_group(0)
            stored = first.total_byte_size // max(first.num_rows, 1)
            self._row_bytes = max(stored, _decoded_row_bytes(file) // 2)
            self._long_texts = _long_texts(file)
        by_cells = BLOCK_CELLS // max(metadata.num_columns, 1)
        return max(min(by_cells, BLOCK_BYTES // (self._row_bytes + 1)), 16)

    def _batches(self, file: Any, groups: list[int] | None = None) -> Iterator[Any]:
        """Yield a record batch for each block."""
        if not _n_rows(file):
            return
        rows = self._block_rows(file)
        if not self._long_texts:
            yield from file.iter_batches(rows, groups, use_threads=self._uses_threads)
            return
        for batch in self._coded_batches(file, groups, rows, self._long_texts, threads=False):
            yield from (part.cast(file.schema_arrow) for part in decoded_slices(batch))

    def _coded_batches(
        self,
        file: Any,
        groups: list[int] | None,
        rows: int,
        coded: list[str],
        threads: bool,
        skipped: int = 0,
    ) -> Iterator[Any]:
        """Yield record batches in which the `coded` columns are dictionaries, where that is cheap.

        If a writer's dictionary overflowed, Arrow adds each later string of the row group to its
        own. The metadata do not show this. So when a large dictionary grows, its group is read
        again with that column plain, and the rows that have been yielded are `skipped`.
        """
        groups = list(range(file.num_row_groups)) if groups is None else groups
        while groups:
            starts, end, sizes = _first_rows(file, groups), 0, dict[str, int]()
            with self._opened(metadata=file.metadata, read_dictionary=coded) as reader:
                for batch in reader.iter_batches(rows, groups, use_threads=threads):
                    first, end = end, end + len(batch)
                    if end <= skipped:
                        continue
                    yield batch.slice(max(skipped - first, 0))
                    at = bisect_right(starts, end) - 1  # the group of the next row
                    before = sizes
                    sizes = _large_dictionaries(batch, coded) if end > starts[at] else {}
                    if grown := {name for name in before if sizes.get(name, 0) > before[name]}:
                        break
                else:
                    return
            kept = [name for name in coded if name not in grown]
            yield from self._coded_batches(
                file, [groups[at]], rows, kept, threads, end - starts[at]
            )
            groups = groups[at + 1 :]

    def span(self, low: float, high: float, start: int | None = None) -> Span:
        """Return the rows between two fractions of the file."""
        with self._opened() as file:
            return Span(*(round(share * _n_rows(file)) for share in (low, high)))

    def pieces(self, max_rows: int, span: Span | None = None) -> Iterator[Callable[[], Block]]:
        with self._opened() as file:
            if span and self._header is None and (head := next(self._batches(file), None)):
                self.sample_block(head)
            first_rows = np.array(_first_rows(file, range(file.num_row_groups)))
            start, end = span[:2] if span else (0, int(first_rows[-1]))
            groups = np.flatnonzero((first_rows[:-1] < end) & (first_rows[1:] > start)).tolist()
            if not groups or not _n_rows(file):
                return
            done, rows = int(first_rows[groups[0]]), self._block_rows(file)
            is_flat = not any(pa.types.is_nested(field.type) for field in file.schema_arrow)
            in_bulk = is_flat and not self._long_texts and rows <= max_rows
            read = self._in_bulk if in_bulk and end - start > BULK_BLOCKS * rows else self._singly
            for count, cut in read(file, groups):
                for first in range(max(done, start), min(done + count, end), max_rows):
                    last = min(first + max_rows, done + count, end)
                    make = cut(first - done, last - done)
                    yield partial(self._placed, make, first, (last - start) / (end - start))
                done += count
                if done >= end:
                    break

    def _singly(self, file: Any, groups: list[int]) -> Iterator[_Rows]:
        for batch in self._batches(file, groups):
            if self._header is None:
                self.sample_block(batch)
            yield len(batch), partial(self._cut_batch, batch)

    def _cut_batch(self, batch: Any, first: int, end: int) -> Callable[[], Block]:
        if end - first < len(batch):  # a slice would keep the whole batch in memory
            batch = pa.concat_batches([batch.slice(first, end - first)])
        return partial(arrow_block, batch, self.name, self._header)

    def _in_bulk(self, file: Any, groups: list[int]) -> Iterator[_Rows]:
        """Decode several blocks at once, so that each column's dictionary stays in the cache."""
        rows, coded = self._block_rows(file), _repetitive_texts(file)
        places = [at for at, name in enumerate(file.schema_arrow.names) if name in coded]

        def cut(whole: Block, at: int, first: int, end: int) -> Callable[[], Block]:
            return partial(Block, whole.header, whole.table.sliced(at + first, at + end), self.name)

        batches = self._coded_batches(file, groups, BULK_BLOCKS * rows, coded, self._uses_threads)
        for batch in batches:
            if self._header is None:  # the caller may want no more than this first block
                head, batch = batch.slice(0, rows).cast(file.schema_arrow), batch.slice(rows)
                self.sample_block(head := pa.concat_batches([head]))
                yield len(head), partial(self._cut_batch, head)
            whole = arrow_block(batch, self.name, self._header)
            for place in places:  # these are plain strings, whatever form they were read in
                whole.table.originals.pop(place, None)
            for at in range(0, len(batch), rows):
                yield min(rows, len(batch) - at), partial(cut, whole, at)

    def _placed(self, make: Callable[[], Block], first_row: int, progress: float) -> Block:
        block = make()
        block.first_line, block.progress = first_row, progress
        block.skip_bad_rows = self._options.skip_bad_rows
        return block

    def sample(self, budget: int) -> Block:
        return self.sample_block(self.sample_rows(budget))

    def sample_rows(self, budget: int) -> Any:
        """Return the rows of a sample, in a form that can be sent to another process."""
        with self._opened() as file:
            count = file.num_row_groups
            if count < SAMPLED_GROUPS // 4 or _n_rows(file) < SPANNED_ROWS:
                batches = self._batches(file)
            else:
                groups = np.linspace(0, count - 1, min(count, SAMPLED_GROUPS)).astype(int).tolist()
                batches = (next(self._batches(file, [group]), None) for group in groups)
            # Numbers take about twice the room that they do as text.
            budget *= 1 if _long_texts(file) else 2
            kept = thinned(filter(None, batches), budget, _size, _shortened)
            kept = kept or [pa.RecordBatch.from_pylist([], file.schema_arrow)]
            return pa.concat_batches(kept)

    def sample_block(self, batch: Any) -> Block:
        block = arrow_block(batch, self.name)
        infer_styles(block, self._options)
        self._header = block.header
        return block


def _n_rows(file: Any) -> int:
    """Some writers leave the footer's own count at 0."""
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    return file.metadata.num_rows or sum(group.num_rows for group in groups)


def _first_rows(file: Any, groups: Iterable[int]) -> list[int]:
    """Return where each row group starts, if they are read in turn, and where the last ends."""
    return [0, *accumulate(file.metadata.row_group(k).num_rows for k in groups)]


def _decoded_row_bytes(file: Any) -> int:
    """Return the size in memory of a row near the start. Numbers need not be decoded to tell."""
    fixed = {f.name: f.type.bit_width for f in file.schema_arrow if pa.types.is_primitive(f.type)}
    others = [name for name in file.schema_arrow.names if name not in fixed]
    size = sum(fixed.values()) // 8
    if others:
        head = next(file.iter_batches(PROBED_ROWS, columns=others, use_threads=False))
        size += sum(map(decoded_bytes, head.columns)) // len(head)
    return int(size)


def _long_texts(file: Any) -> list[str]:
    """Return the columns of strings that are stored as a dictionary, and may be very long.

    Their stored size says nothing of their size in memory. Writers cut or omit long extremes.
    """

    def may_be_long(chunk: Any) -> bool:
        if not chunk.has_dictionary_page or chunk.total_uncompressed_size < LONG_TEXT_BYTES:
            return False
        bounds = chunk.statistics
        if bounds is None or not bounds.has_min_max:
            return bounds is None or bounds.num_values > 0
        return max(len(bounds.min_raw), len(bounds.max_raw)) >= LONG_TEXT_BYTES // 4

    texts = _text_chunks(file, _TEXTS)
    return [name for name, chunks in texts if any(map(may_be_long, chunks))]


def _repetitive_texts(file: Any) -> list[str]:
    """Return the columns of strings whose dictionaries are too small to be worth expanding."""

    def is_repetitive(chunk: Any) -> bool:
        most = CODED_BYTES * chunk.num_values
        return bool(chunk.has_dictionary_page and chunk.total_uncompressed_size <= most)

    texts = _text_chunks(file, (pa.string(), pa.large_string()))
    return [name for name, chunks in texts if 2 * sum(map(is_repetitive, chunks)) > len(chunks)]


def _large_dictionaries(batch: Any, coded: list[str]) -> dict[str, int]:
    """Return the bytes of each of these columns' dictionaries that is large."""
    return {
        field.name: size
        for field, column in zip(batch.schema, batch.columns, strict=True)
        if field.name in coded and pa.types.is_dictionary(field.type)
        if (size := column.dictionary.nbytes) > DICTIONARY_BYTES
    }


def _text_chunks(file: Any, kinds: tuple[Any, ...]) -> Iterator[tuple[str, list[Any]]]:
    """Yield each column of these types, with the metadata of its part in each row group."""
    groups = [file.metadata.row_group(k) for k in range(file.num_row_groups)]
    names = {field.name for field in file.schema_arrow if field.type in kinds}
    for index, column in enumerate(file.schema):
        if column.path in names:
            yield column.path, [group.column(index) for group in groups]


def _size(batch: Any) -> int:
    return int(batch.get_total_buffer_size())


def _shortened(batch: Any, size: int) -> Any:
    """Copy the first rows, because a slice would keep the whole batch in memory."""
    rows = max(len(batch) * size // max(_size(batch), 1), 1)
    if rows >= len(batch):
        return batch
    pa.default_memory_pool().release_unused()  # or the copies would pin the gaps between them
    return pa.concat_batches([batch.slice(0, rows)])
