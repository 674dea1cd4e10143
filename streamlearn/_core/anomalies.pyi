from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamlearn._core.batch import Batch
from streamlearn._core.linear import RowLearner

SAMPLE_ROWS: int
SCORE_EDGES: NDArray[np.float32]  # the least score of each bin

class Detector(RowLearner):
    """The arrays hold the records of csrc/anomalies/anomalies.h."""

    state: NDArray[Any]
    columns: NDArray[Any]
    counts: NDArray[np.float64]
    def __init__(self, n_columns: int, earlier: Detector | None = None) -> None:
        """It goes on from `earlier`, which has another number of columns."""
    def configure(self, seed: int, half_life: float) -> None: ...
    def detect(
        self, batch: Batch, n_results: int, *, learns: bool = False, counts: bool = False
    ) -> list[NDArray[np.float32]]:
        """Return the first so many of `sl_anomaly_results`. It `counts` the scores, if any."""
