import numpy as np
from numpy.typing import NDArray

_Text = bytes | bytearray | memoryview

class Grid:
    """Where the cells of some text are; csrc/io/split.h gives the layout."""

    text: bytearray
    spans: NDArray[np.uint32]
    lines: NDArray[np.uint32]  # only the first len(self) count
    new_keys: list[bytes]  # some of the JSON keys that had no column
    features: bytearray  # VW text without its labels, weights and tags
    n_faults: int
    first_fault: tuple[int, str]  # its line, from 0, and its cause
    def __len__(self) -> int: ...

def count_lines(text: _Text) -> int: ...
def cut_records(text: _Text, separator: str, quotes: bool) -> int:
    """The size of the whole records at the start of `text`."""

def records(
    text: _Text, separator: str, quotes: bool, limit: int, most_cells: int
) -> list[tuple[int, list[str]]]:
    """The offset and the first cells of the first records, whatever their widths."""

def split_csv(text: _Text, separator: str, quotes: bool, width: int, header: bytes) -> Grid: ...
def split_json(
    text: _Text, key_text: bytes, keys: NDArray[np.uint32], exact: bool = False
) -> Grid: ...
def split_libsvm(text: _Text) -> Grid: ...
def split_vw(text: _Text) -> Grid: ...
