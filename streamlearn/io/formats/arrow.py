"""Arrow record batches as blocks, and Parquet files."""

import io
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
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
_TEXTS = pa.string(), pa.large_string(), pa.binary(), pa.large_binary()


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

    def _batches(self, file: Any, groups: list[int] | None = None) -> Iterator[Any]:
        """Yield record batches whose size in memory is bounded, however well they compress."""
        metadata = file.metadata
        if not _n_rows(file):
            return
        if self._row_bytes is None:
            head = next(file.iter_batches(PROBED_ROWS, use_threads=False))
            first = metadata.row_group(0)
            stored = first.total_byte_size // max(first.num_rows, 1)
            self._row_bytes = max(stored, sum(map(decoded_bytes, head.columns)) // len(head) // 2)
            self._long_texts = _long_texts(file)
        rows = min(
            BLOCK_CELLS // max(metadata.num_columns, 1), BLOCK_BYTES // (self._row_bytes + 1)
        )
        rows = max(rows, 16)
        if not self._long_texts:
            yield from file.iter_batches(rows, groups, use_threads=self._uses_threads)
            return
        with self._opened(metadata=metadata, read_dictionary=self._long_texts) as coded:
            for batch in coded.iter_batches(rows, groups, use_threads=False):
                yield from (part.cast(file.schema_arrow) for part in decoded_slices(batch))

    def span(self, low: float, high: float, start: int | None = None) -> Span:
        """Return the rows between two fractions of the file."""
        with self._opened() as file:
            return Span(*(round(share * _n_rows(file)) for share in (low, high)))

    def pieces(self, max_rows: int, span: Span | None = None) -> Iterator[Callable[[], Block]]:
        with self._opened() as file:
            if span and self._header is None and (head := next(self._batches(file), None)):
                self.sample_block(head)
            sizes = [file.metadata.row_group(k).num_rows for k in range(file.num_row_groups)]
            first_rows = np.cumsum([0, *sizes])
            start, end = span[:2] if span else (0, int(first_rows[-1]))
            groups = np.flatnonzero((first_rows[:-1] < end) & (first_rows[1:] > start)).tolist()
            done = int(first_rows[groups[0]]) if groups else end
            for batch in self._batches(file, groups) if groups else ():
                if self._header is None:
                    self.sample_block(batch)
                for first in range(max(done, start), min(done + len(batch), end), max_rows):
                    last = min(first + max_rows, done + len(batch), end)
                    rows = batch.slice(first - done, last - first)
                    if len(batch) > max_rows:  # a slice would keep the whole batch in memory
                        rows = pa.concat_batches([rows])
                    yield partial(self._block, rows, first, (last - start) / (end - start))
                done += len(batch)
                if done >= end:
                    break

    def _block(self, batch: Any, first_row: int, progress: float) -> Block:
        block = arrow_block(batch, self.name, self._header)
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

    groups = [file.metadata.row_group(k) for k in range(file.num_row_groups)]
    names = {field.name for field in file.schema_arrow if field.type in _TEXTS}
    return [
        column.path
        for index, column in enumerate(file.schema)
        if column.path in names and any(may_be_long(group.column(index)) for group in groups)
    ]


def _size(batch: Any) -> int:
    return int(batch.get_total_buffer_size())


def _shortened(batch: Any, size: int) -> Any:
    """Copy the first rows, because a slice would keep the whole batch in memory."""
    rows = max(len(batch) * size // max(_size(batch), 1), 1)
    if rows >= len(batch):
        return batch
    pa.default_memory_pool().release_unused()  # or the copies would pin the gaps between them
    return pa.concat_batches([batch.slice(0, rows)])
