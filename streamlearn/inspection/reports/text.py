"""Tables for a terminal."""

from collections.abc import Sequence
from unicodedata import combining, east_asian_width

from streamlearn.messages import printable

LONGEST_NAME = 48


def aligned(
    rows: Sequence[Sequence[str]], left: Sequence[int] = (), longest: int = LONGEST_NAME
) -> list[str]:
    """The first column, and those numbered in `left`, are aligned as text; the rest as numbers."""
    rows = [[printable(shortened(name, longest)), *map(printable, rest)] for name, *rest in rows]
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]

    def padded(index: int, cell: str) -> str:
        gap = " " * (widths[index] - _width(cell))
        return cell + gap if index == 0 or index in left else gap + cell

    return ["  ".join(map(padded, range(len(row)), row)).rstrip() for row in rows]


def shortened(text: str, limit: int) -> str:
    """Cut the middle out of a long text, as names often differ only at one end."""
    half = (limit - 3) // 2
    return text if len(text) <= limit else f"{text[:half]}...{text[-half:]}"


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(0 if combining(c) else 1 + (east_asian_width(c) in "WF") for c in text)
