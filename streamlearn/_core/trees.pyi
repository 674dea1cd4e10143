from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamlearn._core.batch import Batch
from streamlearn._core.linear import RowLearner
from streamlearn._core.matrix import MatrixRows
from streamlearn._core.row_encoder import RowEncoder
from streamlearn._core.server import Server

_Bytes = NDArray[np.uint8]
_Words = NDArray[np.uint32]
_Singles = NDArray[np.float32]
_Floats = NDArray[np.float64]

BINS: int
LEAF: int
MISSING_RIGHT: int
BY_VALUE: int
SHARE_MEMORY: int
FIXED_SETS: _Bytes

def features_of(batch: Batch) -> tuple[_Words, _Words, _Singles]:
    """Where each row starts, and views of the hashes and the values."""

class Binner:
    def __init__(self, keys: _Words, edges: _Singles, defaults: _Bytes) -> None: ...
    def bins(self, starts: _Words, hashes: _Words, values: _Singles) -> _Bytes: ...

class Trees:
    roots: _Words
    nodes: _Words
    sets: _Bytes  # the fixed ones, and then those that were given
    values: _Singles
    def __init__(
        self,
        roots: _Words,
        nodes: _Words,
        sets: _Bytes,
        values: _Singles,
        n_columns: int,
        n_outputs: int,
    ) -> None: ...
    def leaves(self, tree: int, bins: _Bytes) -> _Words: ...
    def sums(self, bins: _Bytes) -> _Floats: ...
    def parts(self, bins: _Bytes, outputs: _Words) -> _Floats: ...

def probabilities(scores: _Floats, n_classes: int, are_logits: bool) -> _Floats: ...

class TreeServer(Server):
    matrix_width: int
    def __init__(self, ensemble: Any, encoder: RowEncoder | None, places: Any) -> None: ...
    def matrix_bins(self, rows: MatrixRows) -> _Bytes | None:
        """Return None if a value is infinite, or too large for its column."""

class MixedLearner(RowLearner):
    def __init__(self, linear: RowLearner, mixture: Any, trees_learn: bool) -> None: ...
