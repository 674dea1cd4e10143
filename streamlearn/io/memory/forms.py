"""Tells apart the forms in which a program may pass X: files, streams, batches, pairs and lines."""

import io
import os
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice
from typing import Any

import numpy as np

from streamlearn.errors import BadRowError, DataError
from streamlearn.io.memory.containers import is_sparse, of_columns
from streamlearn.io.options import ReadOptions
from streamlearn.io.source import Source
from streamlearn.messages import quoted

ROWS_AT_A_TIME = 4096  # from an iterator of single rows


def is_files(X: Any) -> bool:
    is_file = hasattr(type(X), "pieces") or (hasattr(X, "readable") and hasattr(X, "read"))
    return isinstance(X, str | os.PathLike) or is_file


def first_or_only(X: Any) -> Any:
    """Return the first of a list, such as one of paths, or else X itself."""
    return X[0] if isinstance(X, list | tuple) and X else X


def is_empty(X: Any) -> bool:
    """Whether X is a list or a table of no rows."""
    if isinstance(X, list):
        return not X
    has_shape = getattr(type(X), "shape", None) is not None and not is_stream(X)
    return has_shape and X.shape[:1] == (0,)


def is_stream(X: Any) -> bool:
    """Whether X gives its rows piece by piece: a query, an Arrow stream, a Dask DataFrame, or an
    iterable with no index."""
    if _is_data_set(X) or is_cursor(X) or _is_dask_frame(X):
        return True
    if hasattr(X, "__arrow_c_stream__"):
        return not hasattr(X, "__array__") or hasattr(X, "fetchall")
    return isinstance(X, Iterable) and not (hasattr(X, "__getitem__") or is_sparse(X))


def pieces_of(stream: Any) -> Iterator[Any]:
    """Yield the batches of a stream. Items that are single rows are gathered into lists."""
    items = map(_snapshot, _items_of(stream))
    for first in items:
        if is_row(first[0] if is_pair(first) else first):
            yield list(chain([first], islice(items, ROWS_AT_A_TIME - 1)))
        else:
            yield first


def stream_options(stream: Any, options: ReadOptions) -> ReadOptions:
    """A cursor may be bound to its thread, as those of sqlite3 are, so no other reads ahead."""
    is_bound = is_cursor(stream) and not hasattr(stream, "__arrow_c_stream__")
    return options._replace(threads=1) if is_bound else options


def _items_of(stream: Any) -> Iterable[Any]:
    if _is_data_set(stream):  # Arrow would read far ahead
        options = {"batch_readahead": 1, "fragment_readahead": 1}
        return stream.to_batches(**options if hasattr(stream, "scanner") else {})  # type: ignore[no-any-return]
    if _is_dask_frame(stream):
        return (partition.compute() for partition in stream.to_delayed())
    if hasattr(stream, "__arrow_c_stream__"):
        import pyarrow

        return pyarrow.RecordBatchReader.from_stream(stream)  # type: ignore[no-any-return]
    return _fetched(stream) if is_cursor(stream) else stream


def _is_data_set(X: Any) -> bool:
    """Whether X is a data set or a scanner of `pyarrow.dataset`."""
    return hasattr(type(X), "to_batches") and hasattr(type(X), "count_rows")


def _is_dask_frame(X: Any) -> bool:
    return hasattr(type(X), "to_delayed") and hasattr(type(X), "columns")


def is_cursor(X: Any) -> bool:
    return hasattr(type(X), "fetchmany")


def _fetched(cursor: Any) -> Iterator[Any]:
    """Yield the result of a DB-API cursor in batches, through Arrow if the driver can."""
    is_result = hasattr(cursor, "keys")  # of SQLAlchemy
    if not is_result and cursor.description is None:
        raise DataError("X: the cursor has no result; execute a query first")
    for method in "to_arrow_reader", "fetch_record_batch":
        if hasattr(type(cursor), method):
            yield from getattr(cursor, method)()
            return
    names = list(cursor.keys()) if is_result else [column[0] for column in cursor.description]
    while rows := cursor.fetchmany(ROWS_AT_A_TIME):
        if isinstance(rows[0], Mapping):
            yield list(rows)
        else:
            yield of_columns(
                list(zip(names, map(list, zip(*rows, strict=True)), strict=True)), len(rows)
            )


def _snapshot(item: Any) -> Any:
    """Copy an item, because streams are read ahead and may reuse one dict or array for all."""
    if is_pair(item):
        return _snapshot(item[0]), _snapshot(item[1])
    return item.copy() if hasattr(type(item), "copy") else item


def are_batches(X: Any) -> bool:
    """Whether X is a list of tables, or of (X, y) batches."""
    if not (isinstance(X, list) and X):
        return False
    return len(getattr(X[0][0] if is_pair(X[0]) else X[0], "shape", ())) == 2


def is_pair(item: Any) -> bool:
    """Whether it is (x, y), and not a row of two numbers."""
    return type(item) is tuple and len(item) == 2 and hasattr(item[0], "__len__")


def is_row(item: Any) -> bool:
    if isinstance(item, Mapping | str):
        return True
    if isinstance(item, list | tuple):
        return bool(item) and not isinstance(item[0], Mapping | list | tuple | np.ndarray)
    return getattr(item, "ndim", 2) < 2


def vw_source(lines: Iterable[str], options: ReadOptions) -> Source:
    return Source(io.BufferedReader(_Lines(lines)), options._replace(format="vw"))


class _Lines(io.RawIOBase):
    name = "lines"

    def __init__(self, lines: Iterable[str]) -> None:
        self._lines, self._text = iter(lines), io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not (count := self._text.readinto(buffer)):
            lines = [line.rstrip("\r\n") for line in islice(self._lines, ROWS_AT_A_TIME)]
            for line in lines:
                if "\n" in line or "|" not in line:
                    raise BadRowError(f"expected one line of VW text, found {quoted(line)}")
            self._text = io.BytesIO("\n".join([*lines, ""]).encode(errors="replace"))
            count = self._text.readinto(buffer)
        return count


def unpaired(X: Any) -> tuple[Any, Any]:
    """Split an (X, y) pair or a list of (x, y) pairs. Any other X is returned with None."""
    if is_pair(X) and not isinstance(X[1], Mapping):
        return X[0], X[1]
    if isinstance(X, list) and X and is_pair(X[0]):
        return [x for x, _ in X], [y for _, y in X]
    return X, None
