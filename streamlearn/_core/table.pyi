from typing import Any

import numpy as np
from numpy.typing import NDArray

_Indices = NDArray[np.uint32]
FLAGS: list[tuple[str, str]]  # the words for false and true, by a style's `flag`

class Table:
    """Columns of cells over borrowed buffers. A column that is never set is all missing."""

    width: int
    height: int
    originals: dict[int, Any]  # the Arrow arrays of the columns that were converted
    def __init__(self, width: int, height: int) -> None: ...
    def widened(self, width: int) -> Table:
        """Return a table with the same columns, and after them some that are not set."""
    def sliced(self, first: int, end: int) -> Table:
        """Return a range of the rows, over the same buffers."""
    def set_spans(self, text: Any, spans: _Indices) -> None:
        """Set every column from a splitter's grid."""
    def set_strings(self, index: int, text: Any, offsets: NDArray[np.int32]) -> None:
        """The offsets are Arrow's, or a matrix with each row's start and end."""
    def set_coded_strings(
        self, index: int, text: Any, offsets: NDArray[np.int32], codes: NDArray[np.int32]
    ) -> None: ...
    def set_numbers(self, index: int, numbers: NDArray[Any], seconds: bool = False) -> None:
        """32-bit and 64-bit numbers are not copied, whatever their stride."""
    def set_valid(self, index: int, valid: NDArray[np.bool_]) -> None: ...
    def set_styles(self, packed: bytes) -> None: ...
    def set_style(self, index: int, packed: bytes) -> None: ...
    def style(self, index: int) -> bytes: ...
    def is_text(self, index: int) -> bool: ...
    def numbers(self, chosen: _Indices, rows: _Indices) -> tuple[NDArray[np.float64], int]:
        """Return a matrix, and the number of parse errors. Those are infinite; gaps are NaN."""
    def times(self, index: int, rows: _Indices) -> tuple[NDArray[np.float64], int]: ...
    def hashes(self, index: int, rows: _Indices) -> NDArray[np.uint32]:
        """A hash of each cell's name, or 0 if it is missing."""
    def codes(self, index: int, rows: _Indices) -> tuple[NDArray[np.int32], _Indices]:
        """Each row's code (-1 if missing), and where in `rows` each code first occurs."""
    def strings(self, index: int, rows: _Indices, as_names: bool = False) -> list[str]: ...

def print_rows(columns: list[tuple[Table, int, _Indices]], verbatim: bool) -> bytes:
    """CSV lines from columns, each given as a table, an index into it, and the rows to take."""
