"""In-memory data: matrices, data frames, and lists of dicts or of strings."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamlearn._core.cells import columns_of, set_objects
from streamlearn._core.table import Table
from streamlearn.errors import DataError
from streamlearn.text import quoted

MAX_KEYS = 2_000  # every row has room for every key
TABLE_WIDTH = 256  # a matrix that is no wider is a table of numbers, which are standardised
Chosen = slice | NDArray[np.intp]


class InMemory:
    """Columns of one length: NumPy arrays, Arrow arrays or lists."""

    kind = ""  # of every column, if the container fixes it
    is_named = True

    def __init__(self, names: Sequence[str], columns: Any, n_rows: int) -> None:
        self.names, self.columns, self.n_rows = list(names), columns, n_rows
        self.width = len(self.names)

    def take(self, rows: Chosen) -> tuple[list[str], list[Any]]:
        return self.names, [take(column, rows) for column in self.columns]


class Matrix(InMemory):
    """A NumPy matrix or a CSR matrix. A wide one is read as features by index, not as columns."""

    is_named = False

    def __init__(self, matrix: Any) -> None:
        self.matrix, (self.n_rows, self.width) = matrix, matrix.shape
        self.kind = "numeric" if matrix.dtype.kind == "f" else ""
        self.set_wide(bool(self.kind) and self.width > TABLE_WIDTH)

    def set_wide(self, is_wide: bool) -> None:
        self.is_wide = is_wide
        self.names = [] if is_wide else list(map(str, range(self.width)))

    def take(self, rows: Chosen) -> tuple[list[str], list[Any]]:
        return self.names, [] if self.is_wide else list(self.dense(rows).T)

    def dense(self, rows: Chosen) -> Any:
        some = self.matrix[rows]
        return some if isinstance(some, np.ndarray) else some.toarray()


class Dicts(InMemory):
    def __init__(self, rows: Sequence[Any]) -> None:
        self.rows, self.n_rows, self.names = rows, len(rows), []
        self.width = len(rows[0])

    def take(self, rows: Chosen) -> tuple[list[str], list[Any]]:
        columns = columns_of(take(self.rows, rows), MAX_KEYS)
        if columns is None:
            raise DataError(
                f"the rows have more than {MAX_KEYS:,} different keys. "
                "Put sparse names in a list, or use a sparse matrix"
            )
        return list(columns), list(columns.values())


class Texts(InMemory):
    kind, is_named = "text", False

    def __init__(self, texts: Any) -> None:
        super().__init__(["text"], [texts], len(texts))


def take(column: Any, rows: Chosen) -> Any:
    if isinstance(rows, slice) or isinstance(column, np.ndarray):
        return column[rows]
    return column.take(rows) if hasattr(column, "take") else [column[r] for r in rows.tolist()]


def is_sparse(X: Any) -> bool:
    sparse = sys.modules.get("scipy.sparse")
    return bool(sparse and sparse.issparse(X))


def named(row: Any) -> Any:
    """Convert a named tuple to a dict, since its order need not be the model's."""
    return row._asdict() if hasattr(type(row), "_asdict") else row


def batch_of_one(row: Any) -> Any:
    if is_sparse(row) and row.ndim == 1:
        return row.reshape(1, -1)
    return row if getattr(row, "shape", ())[:-1] == (1,) else [row]


def in_memory(X: Any) -> InMemory:
    if isinstance(X, list | tuple) and X and named(X[0]) is not X[0]:
        return Dicts(list(map(named, X)))
    if isinstance(X, list | tuple) and X and isinstance(X[0], Mapping):
        return Dicts(X)
    if isinstance(X, list | tuple) and X and isinstance(X[0], str):
        return Texts(X)
    if isinstance(X, Mapping) and not is_sparse(X):
        return _from_columns(X)
    if isinstance(X, np.ndarray) and X.dtype.names:
        return _from_columns({name: X[name] for name in X.dtype.names})
    if hasattr(type(X), "columns"):
        return _from_pandas(X) if hasattr(X, "iloc") else _from_arrow(X)
    array = X if is_sparse(X) else _as_array(X)
    if array.ndim == 1 and array.dtype.kind in "OUST" and len(array):
        return Dicts(array) if isinstance(array[0], Mapping) else Texts(array)
    return Matrix(as_matrix(array))


def _as_array(X: Any) -> Any:
    try:
        array = np.asarray(X)
    except ValueError as error:
        raise DataError(f"expected rows that are all of one length, but {error}") from None
    if array.dtype.kind == "U" and isinstance(X, list | tuple):
        return np.array(X, object)
    return np.where(X.mask, np.nan, array) if hasattr(X, "filled") else array


def as_matrix(matrix: Any) -> Any:
    """Check an array or a sparse matrix, and convert it to floats. A sparse one becomes CSR."""
    if matrix.ndim != 2:
        raise DataError(
            f"expected a matrix of rows by columns, found shape {matrix.shape}. Reshape your data "
            "with X.reshape(-1, 1) for one column, or X.reshape(1, -1) for one row"
        )
    if matrix.dtype.kind == "c":
        raise DataError("Complex data not supported")
    if not matrix.shape[1]:
        raise DataError(
            f"found 0 feature(s) (shape={matrix.shape}) while a minimum of 1 is required."
        )
    if matrix.dtype.kind in "biuf" and matrix.dtype not in (np.float32, np.float64):
        matrix = matrix.astype(np.float32 if matrix.dtype.itemsize <= 2 else np.float64)
    if isinstance(matrix, np.ndarray):
        return matrix
    matrix = matrix.tocsr()
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    return matrix


def _from_columns(X: Mapping[Any, Any]) -> InMemory:
    lengths = {-1 if isinstance(c, str) or np.ndim(c) == 0 else len(c) for c in X.values()}
    if len(lengths) != 1 or -1 in lengths:
        raise DataError("expected a dict of columns of one length; put a single row in a list")
    columns = [c if isinstance(c, list) else np.asarray(c) for c in X.values()]
    return InMemory(list(map(str, X)), columns, lengths.pop())


def _from_pandas(frame: Any) -> InMemory:
    columns = []
    for _, series in frame.items():
        if isinstance(series.dtype, np.dtype):
            columns.append(series.to_numpy())
            continue
        import pyarrow as pa

        try:
            is_plain = not str(series.dtype).startswith(("period", "interval"))
            columns.append(pa.array(series) if is_plain else series.astype(str).to_numpy())
        except (pa.ArrowException, TypeError):  # as for sparse columns
            columns.append(series.to_numpy())
    return InMemory(list(map(str, frame.columns)), columns, len(frame))


def _from_arrow(frame: Any) -> InMemory:
    import pyarrow as pa

    frame = frame.collect() if hasattr(frame, "collect") else frame
    table = frame.to_arrow() if hasattr(frame, "to_arrow") else pa.table(frame)
    while any(pa.types.is_struct(kind) for kind in table.schema.types):
        table = table.flatten()
    columns = [column.cast(_without_views(column.type)) for column in table.columns]
    return InMemory(table.column_names, columns, table.num_rows)


def _without_views(kind: Any) -> Any:
    """Replace string views in a type, because Arrow cannot select rows from them."""
    import pyarrow as pa

    if pa.types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, _without_views(kind.value_type))
    return pa.large_string() if kind == pa.string_view() else kind


def table_of(names: Sequence[str], columns: Sequence[Any], n_rows: int) -> Table:
    """Make a table without copying numbers or Arrow strings. A column of None is all missing."""
    table = Table(len(columns), n_rows)
    for index, column in enumerate(columns):
        if isinstance(column, np.ndarray):
            _set_array(table, index, column, names[index])
        elif isinstance(column, list | tuple):
            set_objects(table, index, list(column), names[index])
        elif column is not None and column.null_count < n_rows:
            from streamlearn.io.formats.arrow import set_column

            chunks = getattr(column, "chunks", [column])
            set_column(table, index, chunks[0] if len(chunks) == 1 else column.combine_chunks())
    return table


def _set_array(table: Table, index: int, array: Any, name: str) -> None:
    kind = array.dtype.kind
    if array.ndim == 1 and kind in "fiu" and array.dtype != np.uint64:
        table.set_numbers(index, array)
    elif kind in "mM":
        since = array - np.datetime64(0, "s") if kind == "M" else array
        table.set_numbers(index, since / np.timedelta64(1, "s"), kind == "M")
        table.set_valid(index, ~np.isnat(array))
    elif kind == "c":
        raise DataError(f"Complex data not supported, as in column {quoted(name)}")
    else:
        set_objects(table, index, array.tolist(), name)
