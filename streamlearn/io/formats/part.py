"""What a source needs from each of its files."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, Protocol, TypeVar

from streamlearn.io.block import Block

Piece = TypeVar("Piece")
SAMPLE_BYTES = 8 << 20
SAMPLE_PLACES = 128


class Part(Protocol):
    name: str
    size: int | None  # in bytes as stored; None for a stream, which can be read only once

    def pieces(self, max_rows: int) -> Iterator[Callable[[], Block]]:
        """Yield a function for each block, in order, that makes it. Any thread may call it."""

    def sample(self, budget: int) -> Block:
        """Return about `budget` bytes of rows from all over a file, or from a stream's start."""


class Span(NamedTuple):
    """Whole rows of a file: bytes of text, or row numbers of Parquet."""

    start: int
    end: int
    n_lines: int = 0
    first_line: int = 0  # counted from the file's first row


class OrderNeededError(Exception):
    """A file that was being read in random order must be read in sequence instead.

    It has a bad row, a very long one, or one that spans lines.
    """


def thinned(
    pieces: Iterable[Piece],
    budget: int,
    size: Callable[[Piece], int],
    shorten: Callable[[Piece, int], Piece],
) -> list[Piece]:
    """Keep all pieces if they fit the budget, and otherwise the starts of evenly spaced ones."""
    kept: list[Piece] = []
    stride, longest, total = 1, budget, 0
    for index, piece in enumerate(pieces):
        if index % stride == 0:
            kept.append(shorten(piece, longest) if longest < budget else piece)
            total += size(kept[-1])
        while len(kept) > 1 and total > budget:
            if longest > budget // SAMPLE_PLACES:
                longest //= 2
                kept = [shorten(piece, longest) for piece in kept]
            else:
                kept, stride = kept[::2], stride * 2
            total = sum(map(size, kept))
    return kept
