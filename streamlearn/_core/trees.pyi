from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamlearn._core.batch import Batch
from streamlearn._core.linear import RowLearner

_Bytes = NDArray[np.uint8]
_Words = NDArray[np.uint32]
_Singles = NDArray[np.float32]
_Floats = NDArray[np.float64]

BINS: int
LEAF: int
MISSING_RIGHT: int
BY_VALUE: int
N_STATS: int
VALID: int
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

def label_stats(
    objective: Any, facts: _Singles, stats: _Singles, seed: int, first_row: int
) -> None:
    """Write the gradient statistics. The three rows of `facts` are labels, weights and folds."""

def gradient_stats(
    objective: Any, facts: _Singles, stats: _Singles, scores: _Singles, output: int
) -> tuple[float, float]: ...
def left_out(seed: int, rows: NDArray[np.uint64]) -> NDArray[np.bool_]:
    """Whether the bootstrap sample of this seed lacks each row."""

class Grower:
    """Grows one tree. It does not check that a chunk's bins, labels and nodes are in range."""

    def __init__(self, growth: Any, n_threads: int, n_slots: int) -> None: ...
    def start(self, seed: int) -> None: ...
    def scan(
        self, bins: _Bytes, facts: _Singles, stats: _Singles, nodes: _Words, thread: int
    ) -> None: ...
    def advance(self) -> bool:
        """End a pass over the chunks, and return whether another is needed."""

    def add(self, bins: _Bytes, nodes: _Words, values: _Singles, scores: _Singles) -> None: ...
    def grown(self) -> tuple[_Words, _Bytes, _Floats]:
        """Return each node's `sl_node`, its set of bins, and its summed gradient statistics."""

class MixedLearner(RowLearner):
    def __init__(self, linear: RowLearner, mixture: Any, trees_learn: bool) -> None: ...
