from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamlearn._core.batch import Batch

Floats = NDArray[np.float64]

class ErrorModel:
    """`sl_intervals`. Its three arrays may be written in place."""

    state: Any  # a record with the fields of `sl_noise_state`
    slots: NDArray[np.float32]
    window: NDArray[np.float32]
    def note(self, batch: Batch, predictions: Floats, is_holdout: bool = False) -> float:
        """Note the error on each labelled row. For a holdout, return the summed Laplace loss."""
    def noise(self, batch: Batch, predictions: Floats) -> Floats:
        """Return the size of error to expect on each row."""
