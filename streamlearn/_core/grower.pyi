from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

_Bytes = NDArray[np.uint8]
_Words = NDArray[np.uint32]
_Singles = NDArray[np.float32]

N_STATS: int
VALID: int
MOST_CHUNK_ROWS: int
BY_CHUNK: int
BY_LEAF: int
BY_SUBTRACTION: int

def left_out(seed: int, rows: NDArray[np.uint64]) -> NDArray[np.bool_]:
    """Whether the bootstrap sample of this seed lacks each row."""

def packed(nodes: _Words, sets: _Bytes) -> tuple[_Words, _Bytes]:
    """From a set for each node, keep those that are tested, and renumber the tests."""

class Grower:
    """Grows trees on a cache's chunks. It does not check that their bins and labels are in range.

    It adds its own arrays for each chunk to `store`, including `n_scores` scores for each row.
    """

    is_in_memory: bool
    def __init__(self, growth: Any, store: Any, chunks: Sequence[Any], n_scores: int) -> None: ...
    def prepare(self, filling: int, n_threads: int, n_slots: int) -> None:
        """Make room for histograms. Call it once, before any other method."""

    def help(self, thread: int) -> None:
        """Share the work as this thread, which is above 0, until `close`."""

    def close(self) -> None:
        """Release the helpers. A call in another thread raises InterruptedError."""

    def set_label_stats(self, objective: Any, seed: int) -> None:
        """If `seed` is above 0, the rows are weighted as a bootstrap sample."""

    def start_scores(self, objective: Any, start: _Singles) -> tuple[float, float]:
        """Set all scores, and the first output's stats. Returns `sl_loss_sums`."""

    def add_tree(self, objective: Any, values: _Singles, output: int) -> tuple[float, float]:
        """Add the grown tree to an output, and set the next one's stats. Returns `sl_loss_sums`."""

    def grow(self, seed: int) -> tuple[_Words, _Bytes, NDArray[np.float64]]:
        """Return each node's `sl_node`, its set of bins, and its summed gradient statistics."""

    def steps(self, learning_rate: float, largest: float) -> _Singles:
        """Return a column with the Newton step of each node of the grown tree."""
