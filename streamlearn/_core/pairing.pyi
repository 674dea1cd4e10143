from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from streamlearn._core.batch import Batch

_Hashes = NDArray[np.uint32]
_Values = NDArray[np.float32]

def pick_features(
    batch: Batch, places: Sequence[tuple[int, int]]
) -> tuple[_Hashes, _Values, NDArray[np.bool_]]:
    """Return each row's hash and value at each (group, position), and whether any row has it."""

def score_pairs(
    hashes: _Hashes, values: _Values, errors: NDArray[np.float64], prior: float
) -> NDArray[np.float64]:
    """The score of the first line with each later one."""
