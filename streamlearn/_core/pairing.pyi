from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from streamlearn._core.batch import Batch

_Hashes = NDArray[np.uint32]
_Values = NDArray[np.float32]

def pick_features(
    batch: Batch, places: Sequence[tuple[int, int]]
) -> tuple[_Hashes, _Values, NDArray[np.bool_]]:
    """By group and position: each row's hash and value, and whether any row reaches so far."""

def score_pairs(
    hashes: _Hashes, values: _Values, errors: NDArray[np.float64], prior: float
) -> NDArray[np.float64]:
    """The score of the first line with each later one."""
