from typing import Any

from streamlearn._core.batch import Batch
from streamlearn._core.linear import Learner, RowLearner

MOST_INPUTS: int
PANEL: int
BLOCK: int

class Features:
    def __init__(
        self, scale: float, hashes: Any, centres: Any, landmarks: Any, norms: Any, whitening: Any
    ) -> None: ...
    def of(self, batch: Batch, first: int = 0, count: int = ...) -> Batch:
        """The features of `count` rows at most, from the row `first` on."""

class KernelLearner(RowLearner):
    def __init__(self, features: Features, linear: Learner) -> None: ...
