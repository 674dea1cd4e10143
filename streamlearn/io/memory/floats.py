"""Converts in-memory cells to floats, with NaN for those that are missing."""

from typing import Any

import numpy as np

from streamlearn._core.cells import is_missing
from streamlearn.errors import BadRowError
from streamlearn.io.block import Floats


class NotNumbersError(BadRowError, TypeError):
    """scikit-learn expects a TypeError for a cell that is no number."""


def as_floats(values: Any, what: str) -> Floats:
    """None, masked cells, the NA of pandas and the words for "missing" in a file become NaN."""
    try:
        array = np.asanyarray(values)
        if array.dtype.kind in "cmM":
            raise TypeError(f"found {array.dtype}")
        if hasattr(array, "mask"):
            array = np.where(array.mask, np.nan, array)
        try:
            return np.asarray(array, float)
        except (TypeError, ValueError):
            return np.vectorize(as_float, [float])(np.array(values, object))  # type: ignore[no-any-return]
    except (TypeError, ValueError, OverflowError) as error:
        raise NotNumbersError(
            f"{what} must hold numbers, with NaN or None for a gap: {error}"
        ) from None


def as_float(cell: Any) -> float:
    return np.nan if is_missing(cell) or type(cell).__name__ == "NAType" else float(cell)
