"""In-memory data: matrices, data frames, and lists of dicts or of strings."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamlearn._core.cells import (
    columns_of,
    is_missing,
    plain_dicts,
    set_objects,
    set_only_strings,
)
from streamlearn._core.table import Table
from streamlearn.errors import DataError
from streamlearn.io.block import Header
from streamlearn.messages import quoted

MAX_KEYS = 2_000  # every row has room for every key
TABLE_WIDTH = 256  # a matrix that is no wider is a table of numbers, which are standardised
FEW_ROWS = 100
EXACT_INTEGERS = 2**53  # up to which a double holds every one
Chosen = slice | NDArray[np.intp]


class InMemory:
    """Columns of one length: NumPy arrays, Arrow arrays or lists."""

    kind = ""  # of every column, if the container fixes it
    is_named = True
    row_bytes = 0  # of its Arrow columns, where that is known

    def __init__(self, names: Sequence[str], columns: Any, n_rows: int) -> None:
        self.names, self.columns, self.n_rows = list(names), columns, n_rows
        self.width = len(self.names)

    def __len__(self) -> int:
        return self.n_rows

    @property
    def is_quick_to_shuffle(self) -> bool:
        """Lists of Python's objects take longer to gather than their hashes do to spool."""
        return not any(isinstance(column, list) for column in self.columns)

    def take(self, rows: Chosen) -> tuple[list[str], list[Any]]:
        return self.names, [take(column, rows) for column in self.columns]

    def header(self, names: list[str], columns: list[Any]) -> Header:
        """Return a header for columns that `take` gave, and any that came beside them."""
        return Header(names, kinds=dict.fromkeys(self.names, self.kind) if self.kind else None)


class Typed(InMemory):
    """Columns of which some are Arrow arrays. `metadata` is that of their schema."""

    def __init__(self, columns: list[tuple[str, Any]], n_rows: int, metadata: Any = None) -> None:
        from streamlearn.io import conversions

        named: list[tuple[str, Any]] = []
        for name, column in columns:
            named += conversions.leaves(name, column) if _is_arrow(column) else [(name, column)]
        super().__init__([name for name, _ in named], [column for _, column in named], n_rows)
        self._metadata, self._has_maps = metadata, any(map(conversions.is_map, self.columns))
        if n_rows > FEW_ROWS:
            arrays = filter(_is_arrow, self.columns)
            self.row_bytes = sum(map(conversions.decoded_bytes, arrays)) // n_rows

    @cached_property
    def _take_arrays(self) -> Callable[[NDArray[np.intp]], list[Any]]:
        from streamlearn.io.memory.arrow_rows import RowTaker

        return RowTaker(list(filter(_is_arrow, self.columns)))

    def take(self, rows: Chosen) -> tuple[list[str], list[Any]]:
        from streamlearn.io.conversions import with_keys

        if isinstance(rows, slice):
            columns = [column[rows] for column in self.columns]
        else:
            arrays = iter(self._take_arrays(rows))
            columns = [next(arrays) if _is_arrow(c) else take(c, rows) for c in self.columns]
        if not self._has_maps:
            return self.names, columns
        named = with_keys(list(zip(self.names, columns, strict=True)))
        return [name for name, _ in named], [column for _, column in named]

    def header(self, names: list[str], columns: list[Any]) -> Header:
        from streamlearn.io.conversions import declared_kinds, is_map

        named = list(zip(names, columns, strict=True))
        header = Header(names, kinds=declared_kinds(named, self._metadata))
        header.maps = tuple(name for name, column in named if is_map(column))
        return header


class Matrix(InMemory):
    """A NumPy matrix or a CSR matrix. A wide one is read as features by index, not as columns."""

    is_named = False

    def __init__(self, matrix: Any, exact: Any = None) -> None:
        self._exact = exact  # the same cells, if they are integers that doubles would round
        self.matrix, (self.n_rows, self.width) = matrix, matrix.shape
        self.kind = "numeric" if matrix.dtype.kind == "f" else ""
        self.set_wide(bool(self.kind) and self.width > TABLE_WIDTH)

    @property
    def is_quick_to_shuffle(self) -> bool:
        return bool(self.kind)

    def set_wide(self, is_wide: bool) -> None:
        self.is_wide = is_wide
        self.names = [] if is_wide else list(map(str, range(self.width)))

    def take(self, rows: Chosen) -> tuple[list[str], list[Any]]:
        if self.is_wide:
            return self.names, []
        return self.names, list((self.dense(rows) if self._exact is None else self._exact[rows]).T)

    def dense(self, rows: Chosen) -> Any:
        some = self.matrix[rows]
        return some if isinstance(some, np.ndarray) else some.toarray()


class Dicts(InMemory):
    is_quick_to_shuffle = False

    def __init__(self, rows: Sequence[Any]) -> None:
        self.rows, self.n_rows, self.names = rows, len(rows), []
        self.width = len(rows[0])

    def take(self, rows: Chosen) -> tuple[list[str], list[Any]]:
        some = self.rows[rows] if isinstance(rows, slice) else [self.rows[r] for r in rows.tolist()]
        columns = columns_of(some, MAX_KEYS)
        if columns is None:
            raise DataError(
                f"the rows have more than {MAX_KEYS:,} different keys. "
                "Put sparse names in a list, or use a sparse matrix"
            )
        return list(columns), list(columns.values())

    def header(self, names: list[str], columns: list[Any]) -> Header:
        return Header(names, unseen=())


class Texts(InMemory):
    kind, is_named = "text", False

    def __init__(self, texts: Any) -> None:
        super().__init__(["text"], [texts], len(texts))


@dataclass
class _Objects:
    """Some rows of an array of objects. To index it would write to each, to count the reference."""

    array: NDArray[Any]
    rows: NDArray[np.intp]


def take(column: Any, rows: Chosen) -> Any:
    if isinstance(rows, slice):
        return column[rows]
    if isinstance(column, np.ndarray):
        is_lazy = column.dtype == object and type(column) is np.ndarray
        return _Objects(column, rows) if is_lazy else column[rows]
    if not _is_arrow(column):
        return [column[r] for r in rows.tolist()]
    from streamlearn.io.memory.arrow_rows import RowTaker

    return RowTaker([column])(rows)[0]


def _is_arrow(column: Any) -> bool:
    return type(column).__module__.startswith("pyarrow")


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


def frame_as_dicts(X: Any, most_rows: int) -> list[dict[str, Any]] | None:
    """Return the rows of a small data frame, or None unless they are only numbers and strings."""
    library = type(X).__module__.partition(".")[0]
    if type(X).__name__ != "DataFrame" or library not in ("pandas", "polars") or len(X) > most_rows:
        return None
    if library == "pandas":
        return plain_dicts(X.columns.tolist(), X.to_numpy(object).tolist())
    # Polars has values that Python cannot hold, such as dates after the year 9999.
    polars = sys.modules["polars"]
    kinds: set[Any] = set(map(type, X.dtypes)) - {
        polars.String,
        polars.Categorical,
        polars.Enum,
        polars.Boolean,
    }
    return plain_dicts(X.columns, X.rows()) if all(k.is_numeric() for k in kinds) else None


def in_memory(X: Any) -> InMemory:
    if isinstance(X, InMemory):
        return X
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
    matrix = as_matrix(array)
    if is_sparse(array) or not _may_be_rounded(X, array):
        return Matrix(matrix)
    return Matrix(matrix, X if isinstance(X, np.ndarray) else np.array(X, object))


def _may_be_rounded(X: Any, array: Any) -> bool:
    """Return whether X may hold integers that are too large for doubles."""
    kind = X.dtype.kind if isinstance(X, np.ndarray) else array.dtype.kind
    has_integers = kind in "iu" or (kind == "f" and isinstance(X, list | tuple))
    if not (has_integers and array.size and array.dtype.itemsize == 8):
        return False
    return bool(
        max(np.fmax.reduce(array, None), -float(np.fmin.reduce(array, None))) >= EXACT_INTEGERS
    )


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
    is_column = (isinstance(c, list | tuple) or _is_arrow(c) or np.ndim(c) for c in X.values())
    if not all(is_column) or len(lengths := set(map(len, X.values()))) != 1:
        raise DataError("expected a dict of columns of one length; put a single row in a list")
    return of_columns([(str(name), _column(c)) for name, c in X.items()], lengths.pop())


def _from_pandas(frame: Any) -> InMemory:
    return of_columns([(str(name), _column(c)) for name, c in frame.items()], len(frame))


def of_columns(columns: list[tuple[str, Any]], n_rows: int) -> InMemory:
    columns = [leaf for name, column in columns for leaf in _without_dicts(name, column)]
    if any(_is_arrow(column) for _, column in columns):
        return Typed(columns, n_rows)
    return InMemory([name for name, _ in columns], [column for _, column in columns], n_rows)


def _without_dicts(name: str, column: Any) -> list[tuple[str, Any]]:
    """Return a column or, if its cells are dicts, a column for each key, as rows of dicts give."""
    if not (
        isinstance(column, list) or (isinstance(column, np.ndarray) and column.dtype == object)
    ):
        return [(name, column)]
    if not isinstance(next((cell for cell in column if not is_missing(cell)), None), Mapping):
        return [(name, column)]
    rows = [{} if is_missing(cell) else {name: cell} for cell in column]
    return list(zip(*Dicts(rows).take(slice(None)), strict=True))


def _column(values: Any) -> Any:
    """Return a column of any library as a list, a NumPy array or an Arrow array."""
    if isinstance(values, list | np.ndarray) or _is_arrow(values):
        return values
    if isinstance(values, tuple):
        return list(values)
    if hasattr(type(values), "to_arrow"):
        return _arrow_table(values.to_frame()).column(0)
    dtype = getattr(values, "dtype", None)
    if dtype is None or isinstance(dtype, np.dtype):
        return np.asarray(getattr(values, "values", values))  # which is quicker for a Series
    import pyarrow as pa

    if str(dtype).startswith("period"):
        return np.array(values.astype(str), object)
    try:
        return pa.array(values)
    except (pa.ArrowException, TypeError):  # as for sparse columns
        return np.asarray(values)


def _from_arrow(frame: Any) -> InMemory:
    from streamlearn.io.conversions import columns_of as arrow_columns

    table = _arrow_table(frame.collect() if hasattr(frame, "collect") else frame)
    return Typed(arrow_columns(table), table.num_rows, table.schema.metadata)


def _arrow_table(frame: Any) -> Any:
    import pyarrow as pa

    if type(frame).__module__.startswith("polars"):
        polars = sys.modules["polars"]
        for name, kind in frame.schema.items():
            if kind == polars.Object:
                raise DataError(f"column {quoted(name)} has the type Object. Cast it, or drop it")
            if "Int128" in str(kind):
                frame = frame.cast({name: _for_arrow(polars, kind)})
        return frame.to_arrow(compat_level=polars.CompatLevel.newest())  # which copies no strings
    return frame.to_arrow() if hasattr(frame, "to_arrow") else pa.table(frame)


def _for_arrow(polars: Any, kind: Any) -> Any:
    """Replace the 128-bit integers in a type of Polars, which Arrow lacks, by their digits."""
    if isinstance(kind, polars.Struct):
        return polars.Struct({each.name: _for_arrow(polars, each.dtype) for each in kind.fields})
    if isinstance(kind, polars.List | polars.Array) and "Int128" in str(kind):
        return polars.List(_for_arrow(polars, kind.inner))
    return polars.String if str(kind) in ("Int128", "UInt128") else kind


def table_of(names: Sequence[str], columns: Sequence[Any], n_rows: int) -> Table:
    """Make a table without copying numbers or Arrow strings. A column of None is all missing."""
    table = Table(len(columns), n_rows)
    for index, column in enumerate(columns):
        if isinstance(column, np.ndarray):
            _set_array(table, index, column, names[index])
        elif isinstance(column, _Objects):
            if not set_only_strings(table, index, column.array, column.rows):
                set_objects(table, index, column.array[column.rows].tolist(), names[index])
        elif isinstance(column, list | tuple):
            set_objects(table, index, list(column), names[index])
        elif column is not None:
            from streamlearn.io.conversions import set_column

            set_column(table, index, column, names[index])
    return table


def _set_array(table: Table, index: int, array: Any, name: str) -> None:
    kind = array.dtype.kind
    if hasattr(array, "mask") and array.ndim == 1 and kind in "fiumM":
        _set_array(table, index, array.data, name)
        is_valid = ~np.ma.getmaskarray(array)
        table.set_valid(index, is_valid & ~np.isnat(array.data) if kind in "mM" else is_valid)
    elif array.ndim == 1 and kind in "fiu" and array.dtype != np.uint64:
        table.set_numbers(index, array)
    elif kind in "mM":
        since = array - np.datetime64(0, "s") if kind == "M" else array
        table.set_numbers(index, since / np.timedelta64(1, "s"), kind == "M")
        table.set_valid(index, ~np.isnat(array))
    elif kind == "c":
        raise DataError(f"Complex data not supported, as in column {quoted(name)}")
    elif hasattr(array, "mask") or not set_only_strings(table, index, array):
        set_objects(table, index, array.tolist(), name)
