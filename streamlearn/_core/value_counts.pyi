import numpy as np
from numpy.typing import NDArray

_Floats = NDArray[np.float64]
_Counts = NDArray[np.int64]

def merged_counts(values: _Floats, counts: _Counts, ordered: _Floats) -> tuple[_Floats, _Counts]:
    """Return the distinct values and their counts, with the sorted values `ordered` added."""

def hashes_below(values: _Floats, bound: int) -> NDArray[np.uint64]: ...
