from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamlearn._core.batch import Batch
from streamlearn._core.linear import RowLearner

HEAD: int  # floats of a slot before its factors
LANES: int  # rows of factors are padded to a multiple of this
MAX_RANK: int

class FeatureTable(RowLearner):
    """It ignores the crossing that it is given, and fills only the raw scores."""

    slots: NDArray[np.float32]  # a row for each `sl_fm_slot`
    state: dict[str, Any]  # all the rest; set it once the slots are filled
    def __init__(
        self, rank: int, most_owned: int, n_shared: int, allocate: Callable[[int], Any]
    ) -> None:
        """`allocate` gives so many bytes of zeros."""
    def configure(self, *, loss: str, **numbers: float) -> None: ...

class Machine(FeatureTable):
    def set_repeating(self, is_repeating: bool) -> None: ...
    def embed(self, batch: Batch) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Each row's score, and the sum of its features' factors."""
