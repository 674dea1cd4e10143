from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamlearn._core.batch import Batch

_Floats = NDArray[np.float64]
MAX_NUMBER: float
WHOLE: int

class Statistics:
    weights: _Floats
    moments: _Floats
    binary: NDArray[np.int64]
    totals: _Floats
    most_cells: int
    gain: float
    mask: int
    """Setting a shorter one joins the features whose keys become equal."""
    @property
    def n_cells(self) -> int: ...
    def configure(
        self, alpha: float, var_smoothing: float, growth: float, prior: list[float] | None
    ) -> None: ...
    def resize(self, width: int, n_numbers: int, bags: list[Any]) -> None:
        """Make room for more classes, numbers or bags."""

    def features(self, index: int) -> tuple[NDArray[np.uint32], _Floats]:
        """A copy of a bag's keys and cells."""

    def add_moments(self, label: int, numbers: NDArray[np.intc], moments: _Floats) -> None:
        """Join a column of `moments` to each of those numbers' own, in one class."""

    def add_features(self, index: int, keys: NDArray[np.uint32], cells: _Floats) -> None: ...
    def check(self, numbers: _Floats, batch: Batch | None) -> NDArray[np.int64]:
        """`sl_bayes_check` of each row."""

    def learn(
        self,
        numbers: _Floats,
        batch: Batch | None,
        labels: NDArray[np.int32],
        weights: _Floats,
        first: int,
        scores: _Floats | None = None,
        every: int = 1,
    ) -> int:
        """Learn from row `first` until there are over `most_cells`, and give the next row.

        A negative label is none. `scores` receives those of every so many rows, before learning.
        """

    def score(self, numbers: _Floats, batch: Batch | None) -> _Floats:
        """Log probabilities."""
