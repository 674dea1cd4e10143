"""A length of a stream, given as a number of rows or as a time, and how fast its rows come."""

import re
import time
from collections import deque
from datetime import timedelta
from typing import NamedTuple

from streamlearn.errors import SettingsError
from streamlearn.messages import option

RATE_SECONDS = 10.0
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}


class Period(NamedTuple):
    """One of the two is 0."""

    rows: int
    seconds: float


def period(value: int | str | timedelta, name: str) -> Period:
    """Read the parameter `name`.

    >>> period(500, "label_wait"), period("1.5m", "label_wait")
    (Period(rows=500, seconds=0), Period(rows=0, seconds=90.0))
    """
    if isinstance(value, timedelta) and value.total_seconds() > 0:
        return Period(0, value.total_seconds())
    match = re.fullmatch(r"(\d{1,15})|(\d{0,5}\.?\d{1,3})([smhd])", str(value))
    if not match or not float(match[1] or match[2]):
        raise SettingsError(f"{option(name)} takes a number of rows, or a time such as 30s or 5m")
    return Period(int(match[1]), 0) if match[1] else Period(0, float(match[2]) * _UNITS[match[3]])


class Rate:
    """Rows a second, over about the last `RATE_SECONDS`."""

    def __init__(self, began: float | None = None) -> None:
        self._marks = deque([(began or time.monotonic(), 0)])  # times and rows, a second apart

    def update(self, rows: int) -> float:
        """Take the number of rows so far, and return the rate."""
        now, marks = time.monotonic(), self._marks
        while len(marks) > 1 and now - marks[1][0] >= RATE_SECONDS:
            marks.popleft()
        if now - marks[-1][0] >= 1:
            marks.append((now, rows))
        return max(rows - marks[0][1], 0) / max(now - marks[0][0], 1e-6)
