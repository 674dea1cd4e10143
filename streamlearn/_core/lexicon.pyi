from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamlearn._core.batch import Batch
from streamlearn._core.encoder import Encoder
from streamlearn._core.table import Table

MAX_CROSSES: int
AT_MISSING: int
AT_COARSE: int
AT_FINE: int
ENTRY: np.dtype[np.void]
USE: np.dtype[np.void]

class Lexicon:
    """Features with their names and totals; see csrc/lexicon.h. One thread may use it at a time."""

    n_bytes: int
    def __init__(self, entries: NDArray[Any] | None = None, text: bytes = b"") -> None: ...
    def entries(self) -> NDArray[Any]: ...
    def text(self) -> bytes: ...
    def list_table(
        self,
        encoder: Encoder,
        table: Table,
        indices: list[int | None],
        rows: NDArray[np.uint32],
        terms: bytes,
        weight: float,
    ) -> tuple[int, NDArray[Any]]:
        """How many of the first `rows` were listed, and their uses."""
    def list_batch(self, batch: Batch, terms: bytes, weight: float) -> tuple[int, NDArray[Any]]: ...
