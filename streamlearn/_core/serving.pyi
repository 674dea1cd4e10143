from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamlearn._core.batch import Batch
from streamlearn._core.linear import Crossing, RowLearner
from streamlearn._core.lock import LockState
from streamlearn._core.matrix import MatrixRows
from streamlearn._core.name_table import NameSampler
from streamlearn._core.row_encoder import RowEncoder

Floats = NDArray[np.float64]

def probabilities(scores: Any, n_outputs: int, n_classes: int) -> Floats: ...

class Target:
    @staticmethod
    def classes(counts: Floats, by_class: Floats | None, is_balanced: bool) -> Target: ...
    @staticmethod
    def quantity(centre: float, scale: float, is_count: bool, moments: Floats | None) -> Target: ...
    def first_unusable(self, labels: Floats) -> int | None: ...

class Server:
    takes_matrices: bool
    wants_names: bool  # of the next row that it learns
    target: Target
    numbers: dict[Any, int]
    def __init__(
        self,
        gate: LockState,
        state: Any,
        learner: RowLearner,
        crossing: Crossing,
        encoder: RowEncoder | None,
        target: Target,
        order: list[int],
        labels: list[Any],
    ) -> None: ...
    def keep_names(self, survey: NameSampler, terms: bytes) -> None:
        """List the rows that the survey chooses, except in `learn_batch`."""
    def take_matrices(self, places: NDArray[np.intc] | None, seed: int) -> None: ...
    def predict_proba(self, x: Any, guarded: bool = False) -> Any: ...
    def predict(self, x: Any, guarded: bool = False) -> Any: ...
    def learn(self, x: Any, y: Any, weight: float, guarded: bool = False) -> Any: ...
    def retire(self) -> None: ...
    def learn_batch(self, batch: Batch, labels: Floats, weights: Floats) -> None: ...
    def process_matrix(
        self, rows: MatrixRows, labels: Floats | None = None, weights: Floats | None = None
    ) -> NDArray[np.float32] | None: ...
