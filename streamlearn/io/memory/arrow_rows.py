"""Takes scattered rows from Arrow columns, in a time that does not grow with the columns."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import types

from streamlearn._core.gather import Chunks
from streamlearn.io.conversions import chunks_of, selectable, whole

SHORT_RUN = 16  # rows that are quicker to take one by one than as a slice
_ITEM_BYTES = {pa.string().id: 4, pa.large_string().id: 8, pa.string_view().id: 16}
_FIXED_WIDTH = types.is_integer, types.is_floating, types.is_temporal, types.is_boolean
Rows = NDArray[np.intp]


class RowTaker:
    """Selects the same rows of each of some columns. There must be a row, and any order will do."""

    def __init__(self, columns: list[Any]) -> None:
        chunked = list(map(chunks_of, columns))
        self._lengths = [tuple(map(len, chunks)) for chunks in chunked]
        self._gatherers = list(map(_gatherer, chunked))
        each = zip(chunked, self._gatherers, strict=True)
        self._others = [pa.chunked_array(chunks) for chunks, gather in each if not gather]

    def __call__(self, rows: Rows) -> list[Any]:
        ordered = rows[targets := rows.argsort()]
        runs = {lengths: _runs(ordered, lengths) for lengths in set(self._lengths)}
        others = iter(_taken_by_arrow(self._others, rows, targets) if self._others else ())
        each = zip(self._gatherers, self._lengths, strict=True)
        return [
            gather(runs[lengths], targets) if gather else next(others) for gather, lengths in each
        ]


def _runs(rows: Rows, lengths: tuple[int, ...]) -> Rows:
    """Return the chunk, the first row there and the count of each run of neighbours."""
    starts = np.cumsum([0, *lengths])
    chunks = starts.searchsorted(rows, "right") - 1
    firsts = np.flatnonzero(np.r_[True, (np.diff(rows) != 1) | (np.diff(chunks) != 0)])
    chunks, counts = chunks[firsts], np.diff(firsts, append=len(rows))
    return np.stack([chunks, rows[firsts] - starts[chunks], counts], axis=1)


def _gatherer(arrays: list[Any]) -> Callable[[Rows, Rows], Any] | None:
    """Return what takes runs of rows from the chunks of a column, if its type is flat."""
    kind = arrays[0].type
    if types.is_dictionary(kind) and len(arrays) == 1:
        codes = partial(_gathered, Chunks([arrays[0].indices]), kind.index_type, True)
        values = arrays[0].dictionary
        return lambda *chosen: pa.DictionaryArray.from_arrays(codes(*chosen), values, safe=False)
    if kind.id not in _ITEM_BYTES and not any(test(kind) for test in _FIXED_WIDTH):
        return None
    return partial(_gathered, Chunks(arrays), kind, any(array.null_count for array in arrays))


def _gathered(chunks: Chunks, kind: Any, has_nulls: bool, runs: Rows, targets: Rows) -> Any:
    if kind.id in _ITEM_BYTES:
        kind, buffers = pa.string(), chunks.strings(runs, targets, _ITEM_BYTES[kind.id])
    elif types.is_boolean(kind):
        buffers = (chunks.bits(runs, targets, 1),)
    else:
        buffers = (chunks.items(runs, targets, kind.byte_width),)
    valid = pa.py_buffer(chunks.bits(runs, targets, 0)) if has_nulls else None
    return pa.Array.from_buffers(kind, len(targets), [valid, *map(pa.py_buffer, buffers)])


def _taken_by_arrow(columns: list[Any], rows: Rows, targets: Rows) -> list[Any]:
    """Arrow would join all of a column's chunks, so runs of neighbours are cut out first."""
    table = pa.table(columns, [""] * len(columns))

    def joined(runs: Rows) -> list[Any]:
        slices = [table.slice(first, count) for _, first, count in runs.tolist()]
        return list(map(whole, pa.concat_tables(slices).columns))

    runs = _runs(rows[targets], (len(table),))
    # It cannot take from run-end encoding, lists of views, or dictionaries that it cannot unify.
    with suppress(pa.ArrowNotImplementedError, pa.ArrowInvalid):
        if len(rows) < SHORT_RUN * len(runs):
            return [selectable(column).take(rows) for column in columns]
        return [selectable(column).take(targets.argsort()) for column in joined(runs)]
    return joined(_runs(rows, (len(table),)))
