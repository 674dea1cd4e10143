"""Turns what a user holds in memory into points."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, islice
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from streamlearn._core.kmeans import MAX_VALUE, Points
from streamlearn.data.block import listed, quoted
from streamlearn.data.labels import MAX_WEIGHT
from streamlearn.errors import BadRowError, DataError, SettingsError
from streamlearn.models.kmeans.sample import Doubles

DENSE_COLUMNS = 64  # sparse input that is no wider is quicker as a dense matrix
ROWS_AT_A_TIME = 4096  # from an iterator of single rows
_NUMBERS = (float, int, type(None), Real, np.bool_)


class Layout(NamedTuple):
    """The columns of a model, which its first rows fix."""

    width: int
    sparse: bool
    names: list[str] | None
    schema: dict[str, Any] | None = None  # if those rows came from a file
    vectors: dict[str, int] | None = None  # the lengths of its columns that hold lists

    def column_names(self) -> list[str]:
        """Without names, the indices of sparse rows, or the numbers of a table with no header."""
        first = 0 if self.sparse and self.schema else 1
        return self.names or [str(position + first) for position in range(self.width)]


def layout_of(matrix: Any, names: list[str] | None, wanted: Sequence[str] | None) -> Layout:
    if wanted is not None and names is None:
        raise SettingsError(
            "columns= needs rows whose columns have names; slice the matrix instead"
        )
    if not (width := matrix.shape[1]):
        raise DataError("k-means needs columns of numbers, and there are none")
    return Layout(width, not isinstance(matrix, np.ndarray) and width > DENSE_COLUMNS, names)


def is_stream(X: Any) -> bool:
    """Whether X gives its rows piece by piece: an iterator, or an Arrow stream."""
    return isinstance(X, Iterator) or (
        hasattr(X, "__arrow_c_stream__") and not hasattr(X, "__array__")
    )


def batches(stream: Any) -> Iterator[Any]:
    """The batches of a stream, whose items may also be single rows."""
    if not isinstance(stream, Iterator):
        import pyarrow

        stream = iter(pyarrow.RecordBatchReader.from_stream(stream))
    for first in stream:
        if isinstance(first, Mapping) or np.ndim(first) < 2:
            yield list(chain([first], islice(stream, ROWS_AT_A_TIME - 1)))
        elif np.shape(first)[0]:
            yield first


def as_matrix(X: Any, names: Sequence[str] | None) -> tuple[Any, list[str] | None]:
    """X as an array or a CSR array, and the names of its columns, if it has any.

    Of named columns it takes `names`; by default, all that hold numbers.
    """
    if _is_dicts(X):
        return _from_dicts(X, names)
    if hasattr(X, "columns"):
        return _from_frame(X, names)
    if (sparse := sys.modules.get("scipy.sparse")) and sparse.issparse(X) and X.ndim == 2:
        matrix = sparse.csr_array(X, dtype=np.float64)
        matrix.check_format()
        if not matrix.has_canonical_format:
            (matrix := matrix.copy()).sum_duplicates()
        return matrix, None
    try:
        matrix = np.asarray(X)
        if matrix.dtype.kind in "cSUmM":
            raise TypeError(f"they are of type {matrix.dtype}")
        if matrix.dtype != np.float32:
            matrix = matrix.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise DataError(f"expected rows of real numbers, all of one length, but {error}") from None
    if matrix.ndim != 2:
        raise DataError(
            f"expected a matrix of rows by columns, found shape {matrix.shape}. "
            "Use X.reshape(-1, 1) for one column, or X.reshape(1, -1) for one row"
        )
    return matrix, None


def quick_row(x: Any, layout: Layout, extra_keys: bool = False) -> Points | None:
    """The point of a plain, complete row. None leaves it to `as_matrix` and `as_points`."""
    try:
        if layout.sparse or not (len(x) == layout.width or (extra_keys and type(x) is dict)):
            return None
        if type(x) is dict:
            return Points.row(tuple([x[name] for name in layout.names])) if layout.names else None
        if type(x) is np.ndarray:
            x = x.tolist()
        return Points.row(tuple(x)) if type(x) in (list, tuple) else None
    except (KeyError, TypeError, OverflowError):
        return None


def as_points(matrix: Any, layout: Layout, first_row: int = 0) -> Points:
    if matrix.shape[1] != layout.width:
        raise DataError(f"expected {layout.width:,} columns, found {matrix.shape[1]:,}")
    if layout.sparse:
        from scipy.sparse import csr_array

        matrix = csr_array(matrix, dtype=np.float64)
    elif isinstance(matrix, np.ndarray):
        matrix = np.ascontiguousarray(matrix)
    else:
        matrix = matrix.toarray()
    points = Points(matrix)
    if points.first_bad is not None:
        raise _bad_value(
            points, points.first_bad, first_row, layout, f"a number within ±{MAX_VALUE:g}"
        )
    if points.sparse and points.has_missing:
        raise _bad_value(points, int(np.isnan(matrix.data).argmax()), first_row, layout, "a number")
    return points


def as_weights(weights: Any, n_rows: int) -> Doubles | None:
    if weights is None:
        return None
    weights = np.array(weights, np.float64, ndmin=1)
    if weights.shape != (n_rows,):
        raise DataError(f"expected {n_rows:,} weights, one per row, found shape {weights.shape}")
    if not (good := (weights >= 0) & (weights <= MAX_WEIGHT)).all():
        row = good.argmin()
        raise BadRowError(
            f"row {row}: expected a weight from 0 to {MAX_WEIGHT:g}, found {weights[row]}"
        )
    return np.asarray(weights)


def refuse_new_keys(X: Any, layout: Layout) -> None:
    """Raise if dicts bring numbers that the model has no column for, and would pass over."""
    if layout.schema is None and layout.names and _is_dicts(X):
        keys = set().union(*X).difference(layout.names)
        new = [{key: row[key] for key in keys if row.get(key) is not None} for row in X]
        if keys and (names := [key for key in _numeric_keys(new) if key not in layout.names]):
            raise BadRowError(
                f"the first rows had no number under {listed(names)}; "
                "list all the keys to use in KMeans(columns=[...])"
            )


def _is_dicts(X: Any) -> bool:
    return isinstance(X, list | tuple) and len(X) > 0 and isinstance(X[0], dict | Mapping)


def _from_dicts(
    rows: Sequence[Mapping[Any, Any]], names: Sequence[str] | None
) -> tuple[Doubles, list[str]]:
    names = _numeric_keys(rows) if names is None else list(names)
    try:
        cells = [[row[name] for name in names] for row in rows]
    except KeyError:
        rows = [{str(key): value for key, value in row.items()} for row in rows]
        if strange := next((row for row in rows if row and row.keys().isdisjoint(names)), None):
            raise BadRowError(
                f"expected the keys {listed(names)}, found {listed(strange)}"
            ) from None
        cells = [[row.get(name) for name in names] for row in rows]
    try:
        return np.array(cells, np.float64), names
    except (TypeError, ValueError, OverflowError) as error:
        raise BadRowError(f"expected numbers under {listed(names)}, but {error}") from None


def _numeric_keys(rows: Sequence[Mapping[Any, Any]]) -> list[str]:
    """The keys under which there are only numbers and None."""
    numeric: dict[Any, bool] = {}
    for row in rows:
        for key, value in row.items():
            numeric[key] = numeric.get(key, True) and isinstance(value, _NUMBERS)
    return [str(key) for key, is_numeric in numeric.items() if is_numeric]


def _from_frame(frame: Any, names: Sequence[str] | None) -> tuple[Doubles, list[str]]:
    """A table of pandas, Polars or Arrow."""
    keys = {str(key): key for key in getattr(frame, "column_names", frame.columns)}
    if absent := [name for name in names or () if name not in keys]:
        raise DataError(f"no column {listed(absent)} among {listed(keys)}")
    columns = {name: np.asarray(frame[keys[name]]) for name in names or keys}
    if names is None:
        columns = {name: cells for name, cells in columns.items() if cells.dtype.kind in "biuf"}
    matrix = np.empty((len(frame), len(columns)), order="F")
    for index, (name, cells) in enumerate(columns.items()):
        try:
            matrix[:, index] = cells
        except (TypeError, ValueError) as error:
            raise DataError(f"expected numbers in column {quoted(name)}, but {error}") from None
    return matrix, list(columns)


def _bad_value(
    points: Points, index: int, first_row: int, layout: Layout, expected: str
) -> BadRowError:
    matrix = points.matrix
    if points.sparse:
        row, column = matrix.indptr.searchsorted(index, "right") - 1, matrix.indices[index]
    else:
        row, column = divmod(index, layout.width)
    name = repr(layout.names[column]) if layout.names else column
    return BadRowError(
        f"row {first_row + row}, column {name}: expected {expected}, found {matrix[row, column]}"
    )
