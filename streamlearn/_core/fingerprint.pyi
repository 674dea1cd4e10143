import numpy as np
from numpy.typing import NDArray

from streamlearn._core.table import Table

def fingerprints(
    table: Table, chosen: NDArray[np.uint32], rows: NDArray[np.uint32], out: NDArray[np.float64]
) -> None:
    """Fill a row of `out` for each chosen column with hashes of its names; NaN where missing."""
