"""`streamlearn.neighbors`: the nearest rows of a table of any size, in one pass."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from streamlearn._core.kmeans import Points
from streamlearn.errors import BadRowError, DataError, SettingsError
from streamlearn.features.dense import DenseEncoder, fit_dense_encoder
from streamlearn.io.block import Block
from streamlearn.io.memory.containers import is_sparse
from streamlearn.io.memory.floats import as_floats
from streamlearn.io.memory.source import table_source
from streamlearn.io.options import ReadOptions
from streamlearn.io.pipeline import default_threads
from streamlearn.io.source import Source
from streamlearn.messages import option, quoted
from streamlearn.models.neighbors.search import Neighbors, Search, nearest_of
from streamlearn.parameters import Choice, Integer, as_names

METRICS = ("euclidean", "cosine")
MOST_RESULTS, MOST_QUERY_CELLS = 50_000_000, 200_000_000
CELLS_AT_ONCE = 1 << 21
_SPARSE = "neighbours are found among dense vectors, and these rows are sparse"


def neighbors(
    data: Any,
    queries: Any,
    k: int = 10,
    *,
    metric: str = "euclidean",
    columns: Sequence[str] | None = None,
    ignore: Sequence[str] | None = None,
    **reading: Any,
) -> Neighbors:
    """Find the exact nearest rows to each query, as `streamlearn neighbors` does.

    Parameters
    ----------
    data : table or array of shape (n_rows, n_columns)
        The rows to look among, in any form that `describe` takes. They are read once.
    queries : table or array of shape (n_queries, n_columns)
        These are held in memory. A table's columns go by name, and an array's by position.
    k : int, default=10
        The number of neighbours. With fewer rows than that, each query gets them all.
    metric : {"euclidean", "cosine"}, default="euclidean"
        The distance. Columns are not scaled.
    columns, ignore : list of str, optional
        The columns of a table to use, or to leave out. By default, all that hold numbers or
        vectors, apart from IDs.
    **reading
        The options of `ReadOptions`, such as `separator`.

    Returns
    -------
    Neighbors

    Examples
    --------
    >>> neighbors([[0, 0], [3, 4], [1, 1]], [[3, 3]], k=2).indices
    array([[1, 2]])
    """
    options = ReadOptions.for_call(neighbors, reading)
    chosen = None if columns is None else as_names(columns)
    if (matrix := _as_matrix(data, "data")) is None:
        source = table_source(data, options, [*(chosen or ()), *as_names(ignore)])
        encoder = encoder_for(source, chosen, as_names(ignore))
    elif chosen or ignore:
        raise SettingsError("a matrix has no names, so slice it in place of columns and ignore")
    else:
        encoder = DenseEncoder.for_matrix(matrix)
    if (points := _as_matrix(queries, "queries")) is None:
        if matrix is not None:
            raise DataError("the data's columns have no names, so give the queries as an array")
        points = read_queries(table_source(queries, options, encoder.inputs), encoder)
    finder = Finder(points, encoder, k, metric, options.threads or default_threads())
    if matrix is None:
        for _ in finder.scan(source):
            pass
    else:
        finder.scan_matrix(matrix)
    return finder.result()


def encoder_for(source: Source, columns: list[str] | None, ignore: list[str]) -> DenseEncoder:
    encoder = fit_dense_encoder(source.sample(), columns, ignore, None)
    if encoder.sparse:
        raise DataError(f"{source.name}: {_SPARSE}")
    return encoder


def read_queries(
    source: Source, encoder: DenseEncoder, on_block: Callable[[Block], object] = lambda _: None
) -> Any:
    parts, n_cells = [np.empty((0, encoder.width))], 0
    for block, matrix in source.map(lambda block: (block, _vectors(block, encoder))):
        if (n_cells := n_cells + matrix.size) > MOST_QUERY_CELLS:
            raise DataError(
                f"{source.name}: queries stay in memory, and these have more than "
                f"{MOST_QUERY_CELLS:,} numbers\nSplit them into several runs"
            )
        on_block(block)
        parts.append(matrix)
    return np.concatenate(parts)


class Finder:
    """One pass for these queries."""

    def __init__(
        self, queries: Any, encoder: DenseEncoder, k: int, metric: str, threads: int
    ) -> None:
        k, self._encoder = Integer(1).check("k", k), encoder
        self._is_cosine = Choice(*METRICS).check("metric", metric) == "cosine"
        if queries.shape[1] != encoder.width:
            raise DataError(
                f"the queries have {queries.shape[1]:,} columns, and the data {encoder.width:,}"
            )
        if len(queries) * k > MOST_RESULTS:
            raise SettingsError(
                f"{len(queries):,} queries with {option('k', k)} make more than "
                f"{MOST_RESULTS:,} results\nSplit them into several runs"
            )
        self.search = Search(self._points(queries, is_query=True).matrix, k, threads=threads)

    def scan(self, source: Source) -> Iterator[Block]:
        """Yield each block once its rows have been offered."""
        for block, points in source.map(lambda b: (b, self._points(_vectors(b, self._encoder)))):
            self.search.offer(points)
            yield block

    def scan_matrix(self, matrix: Any) -> None:
        step = max(CELLS_AT_ONCE // matrix.shape[1], 1)
        for first in range(0, len(matrix), step):
            self.search.offer(self._points(matrix[first : first + step], first))

    def result(self) -> Neighbors:
        if not self.search.n_rows:
            raise DataError("there are no rows to look among")
        squares, rows = nearest_of(self.search.result(), self.search.n_rows)
        return Neighbors(squares / 2 if self._is_cosine else np.sqrt(squares), rows)

    def _points(self, matrix: Any, first_row: int = 0, is_query: bool = False) -> Points:
        points = self._encoder.points(matrix, first_row)
        if points.has_missing:
            row = first_row + np.isnan(matrix).any(axis=1).argmax() + 1
            raise BadRowError(f"{'queries' if is_query else 'data'}:row {row}: it has a gap")
        if not self._is_cosine:
            return points
        # Between unit vectors, 1 - cos is half the squared distance. A row of zeros gets an axis
        # of its own, which puts it at right angles to everything.
        norms = np.sqrt(np.einsum("ij,ij->i", matrix, matrix, dtype=float))
        units = np.zeros((len(matrix), matrix.shape[1] + 2))
        np.divide(matrix, np.where(norms, norms, 1)[:, None], out=units[:, 2:])
        units[:, int(is_query)] = norms == 0
        return Points(units)


def _vectors(block: Block, encoder: DenseEncoder) -> Any:
    """A row with a gap has no distance, so it is a bad row."""
    encoder.schema.align(block)
    matrix = encoder.encode(block).matrix
    if not (gaps := np.isnan(matrix)).any():
        return matrix

    def why(row: int) -> str:
        name = encoder.column_names()[gaps[row].argmax()]
        return f"column {quoted(name)} is empty\nFill it in, leave it out with {option('ignore')}"

    return matrix[block.reject(gaps.any(axis=1), why)]


def _as_matrix(X: Any, name: str) -> Any:
    """Return None unless X is an array or a list of lists."""
    if is_sparse(X):
        raise DataError(f"{name}: {_SPARSE}")
    is_nested = isinstance(X, list | tuple) and X and isinstance(X[0], list | tuple | np.ndarray)
    if not (is_nested or (isinstance(X, np.ndarray) and not X.dtype.names)):
        return None
    matrix = X if getattr(X, "dtype", None) in (np.float32, np.float64) else as_floats(X, name)
    if matrix.ndim != 2 or not matrix.shape[1]:
        raise DataError(f"{name}: expected rows and columns, but its shape is {matrix.shape}")
    return matrix
