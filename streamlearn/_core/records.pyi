import numpy as np
from numpy.typing import NDArray

from streamlearn._core.batch import Batch

_Longs = NDArray[np.uint64]

def uniform(seed: int, first: int, count: int) -> NDArray[np.float64]:
    """Items `first` onwards of the seed's random sequence, each in [0, 1)."""

class Packer:
    n_rows: int
    n_words: int
    def __init__(self, seed: int, piece_words: int) -> None: ...
    def pack(
        self, batch: Batch, keys: NDArray[np.uint32] | None = None
    ) -> tuple[NDArray[np.uint32], _Longs]:
        """The records, valid until the next call, and the words at which new pieces start."""
    def keys(self, file: int) -> NDArray[np.uint32]:
        """The key of each record, given the file that they were all written to."""

def piece_bounds(index_file: int, pieces: _Longs) -> _Longs:
    """The first and the end word of each piece."""

def unpack(
    file: int, bounds: _Longs, seed: int, holdout_below: int, held_out: Batch | None
) -> Batch: ...
def prefetch(file: int, offsets: _Longs, size: int) -> None:
    """Ask the system to start reading `size` bytes at each offset."""

def gather_lines(
    file: int, pieces: _Longs, length: int, start: int, end: int
) -> tuple[bytes, NDArray[np.uint32]] | None:
    """The lines that start in the given pieces of bytes `start` to `end`, and where each piece's
    lines end among them. None if the lines are far longer than the pieces."""
