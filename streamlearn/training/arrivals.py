"""When a stream's first lines came, so that learning them again takes no time off their waits."""

import time
from bisect import bisect_right
from collections.abc import Sequence

from streamlearn.io.block import Block

RESOLUTION = 0.002  # of the time so far, which keeps the marks to some thousands


class Arrivals:
    """A clock that starts with a stream, and shows for a line that is read again when it came.

    Attributes
    ----------
    marks : list of (int, float)
        A line, and the seconds at which it came. The last is the first line still to come.
    is_recording : bool
        Whether the lines that come now may be read again.
    """

    def __init__(self, marks: Sequence[tuple[int, float]] = ()) -> None:
        self.marks, self.is_recording = list(marks) or [(0, 0.0)], True
        self._origin = time.monotonic() - self.marks[-1][1]

    def cuts(self, block: Block) -> list[int]:
        """Return the rows of a block that came later than the row before."""
        if block.file_index or block.first_line >= self.marks[-1][0]:
            return []
        rows = block.line_numbers().searchsorted([line for line, _ in self.marks])
        return rows[rows < len(block)].tolist()  # type: ignore[no-any-return]

    def time_of(self, block: Block) -> float:
        """Return the seconds at which a block's rows came. It has no `cuts` past its first row."""
        now, marks = time.monotonic() - self._origin, self.marks
        if block.file_index:
            return now
        first, last = (
            block.line_numbers()[[0, -1]].tolist() if len(block) else [block.first_line] * 2
        )
        if first < marks[-1][0]:
            return marks[max(bisect_right(marks, first, key=lambda mark: mark[0]) - 1, 0)][1]
        if self.is_recording:
            is_later = len(marks) == 1 or now - marks[-2][1] > RESOLUTION * now
            marks[-1:] = [(marks[-1][0], now)] * is_later + [(last + 1, now)]
        return now
