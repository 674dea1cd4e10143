"""Arrow record batches as blocks, and Parquet files."""

import io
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
from streamlearn.io.formats.part import Span, thinned
from streamlearn.io.locations import Location
from streamlearn.io.options import ReadOptions

BLOCK_CELLS = 1 << 17
BLOCK_BYTES = 2 << 20
# Only the start of a row group is cheap to reach. With few groups or rows, all are read.
SAMPLED_GROUPS, SPANNED_ROWS = 16, 250_000
_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}


def flattened(batch: Any) -> list[tuple[str, Any]]:
    """The named columns of a record batch; field b of struct a is "a.b", as in JSON Lines."""

    def leaves(name: str, array: Any) -> Iterator[tuple[str, Any]]:
        if not pa.types.is_struct(array.type):
            yield name, array
            return
        for field, child in zip(array.type, array.flatten(), strict=True):
            yield from leaves(f"{name}.{field.name}", child)

    columns = zip(batch.schema.names, batch.columns, strict=True)
    return [leaf for name, array in columns for leaf in leaves(name, array)]


def arrow_block(batch: Any, source: str, header: Header | None = None) -> Block:
    """A block over a record batch. Plain strings and wide numbers are not copied."""
    columns = flattened(batch)
    table = Table(len(columns), batch.num_rows)
    for index, (_, array) in enumerate(columns):
        if array.null_count < len(array):
            set_column(table, index, array)
    return Block(header or Header(name for name, _ in columns), table, source)


def set_column(table: Table, index: int, array: Any) -> None:
    types = pa.types
    if types.is_dictionary(array.type):
        array = array.dictionary_decode()
    kind = array.type
    if types.is_timestamp(kind) or types.is_date(kind):
        ticks = _values(array, f"i{kind.byte_width}")
        unit = "ms" if types.is_date64(kind) else getattr(kind, "unit", None)
        table.set_numbers(index, ticks / _PER_SECOND[unit] if unit else ticks * 86400.0, True)
    elif types.is_duration(kind):
        table.set_numbers(index, _values(array, "i8") / _PER_SECOND[kind.unit])
    elif types.is_floating(kind) or (types.is_integer(kind) and not types.is_uint64(kind)):
        code = "f" if types.is_floating(kind) else "i" if types.is_signed_integer(kind) else "u"
        table.set_numbers(index, _values(array, f"{code}{kind.byte_width}"))
    else:
        array = _as_text(array)
        _, offsets, text = array.buffers()
        offsets = np.frombuffer(offsets, np.int32, len(array) + 1, 4 * array.offset)
        table.set_strings(index, text or b"", offsets)
    if array.null_count:
        bits = np.unpackbits(np.frombuffer(array.buffers()[0], np.uint8), bitorder="little")
        table.set_valid(index, bits[array.offset : array.offset + len(array)].view(bool))


def _values(array: Any, code: str) -> Any:
    return np.frombuffer(array.buffers()[1], code, array.offset + len(array))[array.offset :]


def _as_text(array: Any) -> Any:
    """Convert an array of any other type to text, as JSON Lines or CSV would write it."""
    kind = array.type
    if kind in (pa.string(), pa.binary()):
        return array
    import pyarrow.compute as pc

    if hasattr(kind, "value_type") and not pa.types.is_nested(kind.value_type):
        lists = array.cast(pa.list_(pa.string()))
        items = lists.values.fill_null("")
        for special in '\\"':
            items = pc.replace_substring(items, special, "\\" + special)
        joined = pc.binary_join(pa.ListArray.from_arrays(lists.offsets, items), '","')
        text = pc.binary_join_element_wise('["', joined, '"]', "")
        return pc.if_else(array.is_valid(), text, None)
    try:
        return array.cast(pa.string())
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid):
        return pa.array([None if cell is None else str(cell) for cell in array.to_pylist()])


class Parquet:
    most_threads = 3  # one decodes at a time, so more would only hold more blocks in memory

    def __init__(self, location: Location, options: ReadOptions) -> None:
        self.name, self.size = location.name, location.size
        self._location, self._options = location, options
        self._header: Header | None = None
        if self.size is None:
            raise DataError(f"{self.name}: Parquet keeps its index at the end, so name the file")

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        from pyarrow.parquet import ParquetFile

        with self._location.open() as file:
            is_local = isinstance(file.raw, io.FileIO)
            try:  # without a buffer size, Arrow holds whole row groups
                yield ParquetFile(
                    self.name if is_local else file,
                    buffer_size=1 << 16,
                    pre_buffer=False,
                    page_checksum_verification=True,
                )
            except (pa.ArrowException, OSError) as error:
                raise DataError(f"{self.name}: cannot read it as Parquet: {error}") from None

    def _batches(
        self, file: Any, groups: list[int] | None = None, max_rows: int = BLOCK_CELLS
    ) -> Iterator[Any]:
        metadata = file.metadata
        first = metadata.row_group(0) if metadata.num_rows else None
        row_bytes = first.total_byte_size // max(first.num_rows, 1) if first else 0
        rows = min(BLOCK_CELLS // max(metadata.num_columns, 1), BLOCK_BYTES // (row_bytes + 1))
        yield from file.iter_batches(min(max(rows, 16), max_rows), groups, use_threads=False)

    def span(self, low: float, high: float, start: int | None = None) -> Span:
        """Return the rows between two fractions of the file."""
        with self._opened() as file:
            return Span(*(round(share * file.metadata.num_rows) for share in (low, high)))

    def pieces(self, max_rows: int, span: Span | None = None) -> Iterator[Callable[[], Block]]:
        with self._opened() as file:
            if self._header is None and (head := next(self._batches(file, None, max_rows), None)):
                self.sample_block(head)
            sizes = [file.metadata.row_group(k).num_rows for k in range(file.num_row_groups)]
            first_rows = np.cumsum([0, *sizes])
            start, end = span[:2] if span else (0, int(first_rows[-1]))
            groups = np.flatnonzero((first_rows[:-1] < end) & (first_rows[1:] > start)).tolist()
            done = int(first_rows[groups[0]]) if groups else end
            for batch in self._batches(file, groups, max_rows) if groups else ():
                first, last = max(done, start), min(done + len(batch), end)
                if first < last:
                    rows = batch.slice(first - done, last - first)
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
            if count < SAMPLED_GROUPS // 4 or file.metadata.num_rows < SPANNED_ROWS:
                batches = self._batches(file)
            else:
                groups = np.linspace(0, count - 1, min(count, SAMPLED_GROUPS)).astype(int).tolist()
                batches = (next(self._batches(file, [group]), None) for group in groups)
            kept = thinned(filter(None, batches), 2 * budget, _size, _shortened)
            kept = kept or [pa.RecordBatch.from_pylist([], file.schema_arrow)]
            return pa.concat_batches(kept)

    def sample_block(self, batch: Any) -> Block:
        block = arrow_block(batch, self.name)
        infer_styles(block, self._options)
        self._header = block.header
        return block


def _size(batch: Any) -> int:
    return int(batch.get_total_buffer_size())


def _shortened(batch: Any, size: int) -> Any:
    """Copy the first rows, because a slice would keep the whole batch in memory."""
    rows = max(len(batch) * size // max(_size(batch), 1), 1)
    return batch if rows >= len(batch) else pa.concat_batches([batch.slice(0, rows)])
