from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamlearn._core.batch import Batch
from streamlearn._core.encoder import Encoder
from streamlearn._core.row_encoder import RowEncoder
from streamlearn._core.table import Table

MAX_CROSSES: int
AT_MISSING: int
AT_COARSE: int
AT_FINE: int
ENTRY: np.dtype[np.void]
USE: np.dtype[np.void]

class NameTable:
    """Features with their names and totals. One thread may use it at a time."""

    n_bytes: int
    def clear(self) -> None: ...
    def add(self, entries: NDArray[Any], text: bytes) -> None:
        """The totals of a feature that is already there are summed."""
    def entries(self, borrowed: bool = False) -> NDArray[Any]:
        """If `borrowed`, they must not outlive the next change to the table."""
    def text(self) -> bytes: ...
    def list_table(
        self,
        encoder: Encoder | RowEncoder,
        table: Table,
        indices: list[int | None],
        rows: NDArray[np.uint32],
        terms: bytes,
    ) -> tuple[int, NDArray[Any]]:
        """How many of the first `rows` were listed, and their uses."""
    def list_batch(self, batch: Batch, terms: bytes) -> tuple[int, NDArray[Any]]: ...

_Budget = tuple[float, float]  # in features; and the least share of rows

class NameSampler(NameTable):
    """A name table that samples the rows to list; see csrc/features/name_sampler.h."""

    is_full: bool
    counts: tuple[float, int, float]  # rows that the totals stand for, rows drawn, and features
    def __init__(
        self, for_rows: _Budget, for_matrices: _Budget, probe_size: int, most_bytes: int
    ) -> None:
        """The budgets are for the calls that list rows without Python."""
    def choose(self, n_rows: int, budget: _Budget, ahead: float) -> NDArray[np.uint32]:
        """Which of the next `n_rows` to list, if the budget is to last for `ahead` more rows."""
    def probe(self) -> tuple[NDArray[Any], NDArray[np.float64]]:
        """The uses of a random sample of the rows, and each row's draw."""

def numbered(words: NDArray[np.uint32]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Number the distinct words in order of appearance, and also return their first positions."""
