from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamlearn._core.server import Server

_Doubles = NDArray[np.float64]
_Labels = NDArray[np.int32]

MAX_VALUE: float

class Points:
    """A C-ordered matrix of floats or doubles, or a canonical CSR array, as C reads it."""

    matrix: Any  # None in a part
    first_bad: int | None  # among the stored values, the first beyond MAX_VALUE
    has_missing: bool
    sparse: bool
    values_per_row: float
    def __init__(self, matrix: Any) -> None: ...
    def __len__(self) -> int: ...
    def part(self, start: int, stop: int) -> Points: ...

class Centres:
    """csrc/kmeans/kmeans.h explains the arrays. Only `move` may change the positions."""

    positions: _Doubles
    scale: _Doubles
    mass: _Doubles
    absent: _Doubles
    pending: _Doubles
    pull: _Doubles
    sparse: bool
    def __init__(
        self, positions: Any, scale: _Doubles, sparse: bool, can_label: bool = True
    ) -> None: ...
    def __len__(self) -> int: ...
    def label(self, row: Points) -> int: ...
    def distances(self, points: Points, labels: _Labels) -> _Doubles: ...
    def add(self, points: Points, labels: _Labels, weights: _Doubles) -> None:
        """Add rows to the open mini-batch. The labels must be in range."""
    def move(self, stride: float = 1) -> None: ...

class Labelling:
    """The job of finding each row's nearest centre, other than its excluded one."""

    def __init__(
        self, centres: Centres, points: Points, excluded: _Labels | None, measures: bool
    ) -> None: ...
    def help(self) -> None:
        """Do a share of whatever is left, from another thread."""
    def result(self) -> tuple[_Labels, _Doubles]:
        """Do the rest, and return the labels and, if it `measures`, the squared distances."""

class Nearest:
    """Keeps the nearest rows to each query in the caller's arrays, as `sl_neighbors` says."""

    def __init__(self, queries: Centres, distances: _Doubles, rows: Any, visible: Any) -> None: ...
    def offer(self, points: Points, first_row: int) -> None: ...

class StreamTotals:
    """The counts of a stream, and the weights and labels of its sample."""

    base: _Doubles
    weights: _Doubles
    own: _Doubles
    labels: _Labels
    rows: NDArray[np.int64]
    n_rows: int
    n_sampled: int
    boost: float
    weight: float
    cost: float
    def __init__(self, fields: Mapping[str, Any], base: _Doubles, capacity: int) -> None: ...
    def fields(self) -> dict[str, Any]:
        """The members of sl_kmeans_totals."""
    def absorb(
        self,
        centres: Centres,
        points: Points,
        assigned: tuple[_Labels, _Doubles] | None,
        weights: _Doubles | None,
        moments: _Doubles | None,
    ) -> int:
        """Learn rows until the sample is full, and return how many. It labels them if need be."""

class KMeansServer(Server):
    """One-row calls for dense rows. Rows that lead to a revision are left to Python."""
