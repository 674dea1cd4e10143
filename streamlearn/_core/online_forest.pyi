from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamlearn._core.linear import RowLearner

MOST_TREES: int
MOST_OUTPUTS: int
# The records of csrc/online_forest/online_forest.h.
NODE: np.dtype[Any]
LEAF: np.dtype[Any]
OUTPUT: np.dtype[Any]

class Forest(RowLearner):
    """It ignores the crossing that it is given, and fills only the raw scores.

    C trusts the indices in these arrays, so check any that come from a file.
    """

    state: NDArray[Any]
    means: NDArray[np.float64]
    trees: NDArray[Any]
    nodes: NDArray[Any]  # by tree and node
    leaves: NDArray[Any]  # by tree and leaf
    outputs: NDArray[Any]  # by tree, leaf and output
    def __init__(self, n_trees: int, most_leaves: int, width: int, is_classifier: bool) -> None: ...
    def configure(self, seed: int, split_penalty: float) -> None: ...
    def prune(self, n_leaves: int) -> None:
        """Undo each tree's latest splits, until it has at most so many leaves."""
