"""What the compiled server of a linear model needs to know, and its quick way with matrices."""

from typing import Any

import numpy as np

from streamlearn._core.matrix import MatrixRows
from streamlearn._core.serving import HashedServer, Labeller
from streamlearn.errors import BadRowError
from streamlearn.features.hashing import HashingEncoder
from streamlearn.features.targets import Classes, Numeric, Target
from streamlearn.io.memory.containers import Matrix
from streamlearn.io.memory.source import block_rows, check_values
from streamlearn.io.pipeline import default_threads, ordered_map
from streamlearn.models.base.rows import matrix_seed

THREADED_BLOCKS = 4  # fewer are checked in less time than a thread takes to start


def labeller(
    target: Target, class_weight: dict[str, float] | str | None, is_softmax: bool
) -> Labeller:
    if isinstance(target, Numeric):
        moments = getattr(target, "moments", None)
        return Labeller.quantity(target.centre, target.scale, target.is_count, moments)
    assert isinstance(target, Classes)
    by_class = None
    if isinstance(class_weight, dict):
        by_class = np.array([class_weight.get(name, 1) for name in target.names], float)
    return Labeller.classes(target.counts, by_class, class_weight == "balanced", is_softmax)


def matrix_layout(encoder: HashingEncoder, width: int | None) -> tuple[Any, int] | None:
    """Return the arguments of `take_matrices`, unless some column is ignored or is not a number."""
    schema = encoder.schema
    if schema.names("hashed", "pairs"):
        return None, matrix_seed(schema)
    names = list(map(str, range(min(width or 0, len(schema.fields) + 1))))
    if not names or not set(names) <= set(schema.names("numeric")):
        return None
    places = {coding.name: place for place, coding in enumerate(encoder.codings)}
    return np.array([places[name] for name in names], np.intc), 0


def check_matrix(rows: Matrix) -> None:
    def check(first: int) -> None:
        check_values(MatrixRows(rows.matrix, first, first + step), first)

    firsts = range(0, rows.n_rows, step := block_rows(rows))
    list(ordered_map(check, firsts, default_threads() if len(firsts) > THREADED_BLOCKS else 1))


def process_matrix(server: HashedServer, rows: Matrix, first: int, end: int, *labelled: Any) -> Any:
    """Score some rows or, given their labels and weights, learn them."""
    if rows.is_wide or isinstance(rows.matrix, np.ndarray):
        values = MatrixRows(rows.matrix, first, end)
    else:
        values = MatrixRows(rows.dense(slice(first, end)), 0, end - first)
    if not labelled:
        check_values(values, first)
    if (scores := server.process_matrix(values, *labelled)) is None:
        raise BadRowError(f"X:row {first + 1} or later: a number is too large for its column")
    return scores
