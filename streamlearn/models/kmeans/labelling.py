"""Finding the nearest centres of a user's rows, wherever they come from."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from streamlearn._core.kmeans import Centres, Points
from streamlearn.io.memory.forms import is_stream
from streamlearn.io.pipeline import ordered_map
from streamlearn.models.base.sources import refuse_client
from streamlearn.models.kmeans.inputs import Layout, as_matrix, as_points, batches
from streamlearn.models.kmeans.sample import Doubles, Labels, are_blank, assign
from streamlearn.models.kmeans.tables import Table, is_source, refuse_reading_options

CHUNK_VALUES = 2**18


def labelled(
    centres: Centres, points: Points, threads: int = 1, measures: bool = False
) -> tuple[Labels, Doubles]:
    """Each row's cluster (-1 if it has no value) and, if it `measures`, its squared distance."""
    labels, distances = assign(centres, points, threads, measures=measures)
    if points.has_missing:
        labels[are_blank(points)] = -1
    return labels, distances


def labelled_pieces(
    centres: Centres, layout: Layout, X: Any, reading: dict[str, Any], threads: int, measures: bool
) -> Iterator[tuple[Labels, Doubles]]:
    refuse_client(reading)
    yield np.empty(0, np.int32), np.empty(0)
    if is_source(X):
        for points, _ in Table(X, layout, **reading).points(learning=False):
            yield labelled(centres, points, threads, measures)
        return
    refuse_reading_options(reading)
    for batch in batches(X) if is_stream(X) else [X]:
        yield from _in_chunks(centres, as_matrix(batch, layout), layout, threads, measures)


def _in_chunks(
    centres: Centres, matrix: Any, layout: Layout, threads: int, measures: bool
) -> Iterator[tuple[Labels, Doubles]]:
    """Each thread converts, checks and labels a chunk while it is in the cache."""
    n, values = matrix.shape[0], matrix.size  # of a sparse matrix, those that are stored
    step = max(CHUNK_VALUES * n // max(values, 1), 1)
    if n <= step:
        return iter([labelled(centres, as_points(matrix, layout), threads, measures)])

    def chunk(start: int) -> tuple[Labels, Doubles]:
        return labelled(
            centres, as_points(matrix[start : start + step], layout, start), 1, measures
        )

    return ordered_map(chunk, range(0, n, step), threads)
