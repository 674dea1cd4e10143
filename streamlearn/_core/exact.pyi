from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamlearn._core.batch import Batch
from streamlearn._core.linear import Crossing

_Doubles = NDArray[np.float64]
_Floats = NDArray[np.float32]

class PagePacker:
    n_rows: int
    column_of: Any  # a buffer: for each slot, its column plus one
    def __init__(self, bits: int) -> None: ...
    def pages(self, crossing: Crossing, batch: Batch) -> Iterator[bytes]:
        """Takes the batch's rows, and gives each page that they fill."""
    def rest(self) -> bytes:
        """The page that is not yet full."""
    def slots(self) -> Any:
        """A buffer of each column's slot."""

def sum_pages(
    pages: Iterable[bytes | memoryview],
    n_outputs: int,
    loss: str,
    n_classes: int,
    softmax: bool,
    held: int,
    importance: _Doubles | None,
    weights: _Doubles,
    gradient: _Doubles,
    diagonal: _Doubles | None,
    hessian: _Doubles | None,
) -> tuple[float, float, float, float]:
    """Adds to the last three arrays. Returns the loss and the weight of the rows to fit, and then
    those of the held fold."""

def dot(a: _Doubles | _Floats, b: _Doubles) -> float: ...
def add_multiple(factor: float, a: _Floats, to: _Doubles) -> None: ...
