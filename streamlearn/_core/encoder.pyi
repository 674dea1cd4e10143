from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamlearn._core.batch import Batch
from streamlearn._core.table import Table

IDF_SLOTS: int
MAX_NGRAMS: int

def name_seed(name: str) -> int: ...
def calendar_cycles(seeds: list[int]) -> bytes:
    """The tokens of the date fields with these seeds, as `cycles` in csrc/linear/drift.h."""

class Encoder:
    """Built from `streamlearn.features.hashing.Coding`s, in ascending order of group."""

    def __init__(self, codings: list[Any], idf: NDArray[np.uint8] | None) -> None: ...
    def encode(
        self, table: Table, indices: list[int | None], rows: NDArray[np.uint32]
    ) -> tuple[Batch, NDArray[np.uint32] | None]:
        """Field f reads column `indices[f]`. If any row has a parse error, the second
        result holds each row's bad field plus one, or 0."""
