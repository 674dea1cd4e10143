from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamlearn._core.batch import Batch
from streamlearn._core.linear import Crossing, RowLearner
from streamlearn._core.matrix import MatrixRows
from streamlearn._core.name_table import NameSampler
from streamlearn._core.row_encoder import RowEncoder
from streamlearn._core.server import Server

Floats = NDArray[np.float64]

def probabilities(scores: Any, n_outputs: int, n_classes: int, softmax: bool) -> Floats: ...

class Labeller:
    @staticmethod
    def classes(
        counts: Floats, by_class: Floats | None, is_balanced: bool, is_softmax: bool
    ) -> Labeller: ...
    @staticmethod
    def quantity(
        centre: float, scale: float, is_count: bool, moments: Floats | None
    ) -> Labeller: ...

class HashedServer(Server):
    takes_matrices: bool
    wants_names: bool  # of the next row that it learns
    def __init__(
        self,
        learner: Any,
        engine: RowLearner,
        crossing: Crossing,
        encoder: RowEncoder | None,
        target: Labeller,
    ) -> None: ...
    def keep_names(self, sampler: NameSampler, terms: bytes) -> None:
        """List the rows that the sampler chooses, except in `learn_batch`."""
    def take_matrices(self, places: NDArray[np.intc] | None, seed: int) -> None: ...
    def learn_batch(self, batch: Batch, labels: Floats, weights: Floats) -> None: ...
    def process_matrix(
        self, rows: MatrixRows, labels: Floats | None = None, weights: Floats | None = None
    ) -> NDArray[np.float32] | None: ...
