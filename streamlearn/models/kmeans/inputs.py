"""Turns what a user holds in memory into points."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from streamlearn._core.kmeans import MAX_VALUE, Points
from streamlearn.errors import BadRowError, DataError, SettingsError
from streamlearn.io.memory.containers import Dicts, InMemory, Matrix, in_memory, is_sparse
from streamlearn.io.memory.floats import as_float, as_floats
from streamlearn.io.memory.forms import pieces_of
from streamlearn.models.kmeans.sample import Doubles
from streamlearn.text import listed, quoted

DENSE_COLUMNS = 64  # sparse input that is no wider is quicker as a dense matrix
STRAY_SHARE = 0.1  # with no more words than this among its numbers, a column is meant as numbers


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


def first_matrix(X: Any, wanted: Sequence[str] | None) -> tuple[Any, Layout]:
    """A new model's rows. Of named columns it takes those `wanted`, or all that hold numbers."""
    rows, names = in_memory(X), None
    if rows.is_named:
        columns = _columns(rows)
        names = _numeric(columns) if wanted is None else list(wanted)
        matrix = _side_by_side(rows, columns, names)
    elif wanted is not None:
        raise SettingsError(
            "columns= needs rows whose columns have names; slice the matrix instead"
        )
    else:
        matrix = _unnamed(rows)
    if not (width := matrix.shape[1]):
        raise DataError("k-means needs columns of numbers, and there are none")
    return matrix, Layout(width, is_sparse(matrix) and width > DENSE_COLUMNS, names)


def as_matrix(X: Any, layout: Layout, refuses_new_keys: bool = False) -> Any:
    """X as an array or a CSR array, with the columns of the layout."""
    rows = in_memory(X)
    if not rows.is_named:
        return _unnamed(rows)
    columns, is_dicts = _columns(rows), isinstance(rows, Dicts)
    if layout.names is None:
        if is_dicts:  # the order of their keys means nothing
            raise DataError("the model's columns have no names, so give rows as lists, not dicts")
        return _side_by_side(rows, columns, _numeric(columns))
    if is_dicts and refuses_new_keys and (keys := columns.keys() - layout.names):
        others = {key: columns[key] for key in sorted(keys)}
        if new := [key for key in _numeric(others) if not np.isnan(_read(others[key])).all()]:
            raise BadRowError(
                f"the first rows had no number under {listed(new)}; "
                "list all the keys to use in KMeans(columns=[...])"
            )
    return _side_by_side(rows, columns, layout.names)


def batches(stream: Any) -> Iterator[Any]:
    """The batches of a stream that hold rows."""
    return (batch for batch in pieces_of(stream) if is_sparse(batch) or len(batch))


def as_batch(x: Any, layout: Layout | None) -> Any:
    """One row as a batch of rows."""
    if is_sparse(x):
        return x.reshape(1, -1)
    is_labelled = hasattr(x, "iloc") and any(isinstance(key, str) for key in x.index)
    return [x.to_dict() if is_labelled and (layout is None or layout.names) else x]


def quick_row(x: Any, layout: Layout, extra_keys: bool = False) -> Points | None:
    """The point of a plain, complete row. None leaves it to `as_matrix` and `as_points`."""
    try:
        if layout.sparse or not (len(x) == layout.width or (extra_keys and type(x) is dict)):
            return None
        if type(x) is dict:
            return Points.row(x, layout.names) if layout.names else None
        if type(x) is np.ndarray:
            x = x.tolist()
        return Points.row(x) if type(x) in (list, tuple) else None
    except (KeyError, TypeError, OverflowError):
        return None


def as_points(matrix: Any, layout: Layout, first_row: int = 0) -> Points:
    if matrix.shape[1] != layout.width:
        raise DataError(
            f"X has {matrix.shape[1]} features, but KMeans is expecting {layout.width} features "
            "as input"
        )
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


def _unnamed(rows: InMemory) -> Any:
    if not isinstance(rows, Matrix):
        raise DataError("k-means needs rows of numbers, and these are text")
    if is_sparse(rows.matrix):
        from scipy.sparse import csr_array

        (matrix := csr_array(rows.matrix, dtype=np.float64)).check_format()
        return matrix
    return rows.matrix if rows.kind else as_floats(rows.matrix, "X")


def _columns(rows: InMemory) -> dict[str, Any]:
    names, columns = rows.take(slice(None))
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise DataError(f"two columns are named {quoted(twice)}; rename or drop one")
    return dict(zip(names, columns, strict=True))


def _numeric(columns: dict[str, Any]) -> list[str]:
    return [name for name, cells in columns.items() if _holds_numbers(cells)]


def _holds_numbers(cells: Any) -> bool:
    """By their type if they have one, and otherwise as in a file."""
    if hasattr(cells, "null_count"):
        from pyarrow import types

        kinds = types.is_integer, types.is_floating, types.is_decimal, types.is_boolean
        return any(is_kind(cells.type) for is_kind in kinds)
    if isinstance(cells, np.ndarray) and cells.dtype != object:
        return cells.dtype.kind in "biuf"
    if set(map(type, cells)) <= {float, int, type(None)}:
        return True
    numbers = _read(cells)
    return bool(np.isinf(numbers).sum() <= STRAY_SHARE * np.count_nonzero(~np.isnan(numbers)))


def _read(cells: Any) -> Doubles:
    """Infinite where a cell is no number."""

    def number(cell: Any) -> float:
        try:
            return as_float(cell)
        except (TypeError, ValueError, OverflowError):
            return np.inf

    return np.array([number(cell) for cell in cells])


def _side_by_side(rows: InMemory, columns: dict[str, Any], names: Sequence[str]) -> Doubles:
    absent = [name for name in names if name not in columns]
    if absent and not isinstance(rows, Dicts):
        raise DataError(f"no column {listed(absent)} among {listed(columns)}")
    if names and columns and len(absent) == len(names):
        raise BadRowError(f"expected the keys {listed(names)}, found {listed(columns)}")
    matrix = np.full((rows.n_rows, len(names)), np.nan, order="F")
    for index, name in enumerate(names):
        if name in columns:
            cells = as_floats(columns[name], f"column {quoted(name)}")
            if cells.ndim > 1:
                raise DataError(f"expected numbers in column {quoted(name)}, found lists")
            matrix[:, index] = cells
    return matrix


def _bad_value(
    points: Points, index: int, first_row: int, layout: Layout, expected: str
) -> BadRowError:
    matrix = points.matrix
    if points.sparse:
        row, column = matrix.indptr.searchsorted(index, "right") - 1, matrix.indices[index]
    else:
        row, column = divmod(index, layout.width)
    name = repr(layout.names[column]) if layout.names else column
    place = f"X:row {first_row + row + 1}, column {name}"
    return BadRowError(f"{place}: expected {expected}, found {matrix[row, column]}")
