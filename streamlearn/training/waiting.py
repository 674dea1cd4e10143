"""Rows that have been scored and wait for their labels. It knows nothing of any model."""

import math
import time
from datetime import timedelta
from typing import Annotated, Any, Self

from msgspec import Meta, Struct, msgpack

from streamlearn._core.values import MAX_WEIGHT
from streamlearn._core.waiting import Store, is_sound
from streamlearn.errors import SettingsError
from streamlearn.messages import option
from streamlearn.model_file_checks import require_valid
from streamlearn.model_file_types import Count, Finite, NonNegative
from streamlearn.parameters import Real
from streamlearn.periods import period

DEFAULT_MEGABYTES = 256
Label = str | bool | int | float
Wait = int | str | timedelta


class WaitingRows(Store):
    """Matches labels to rows by id, in bounded memory. Its owner keeps other threads out.

    A row and the prediction that was served are bytes, in a form that the owner chooses. After
    `add_row`, `add_label` or `advance`, `take_ready` gives the entries that are now to be learnt.

    Without a default label, a row is ready as soon as its label comes. With one, every row waits
    its full time, so that rows are learnt in the order in which they came. Otherwise the rows
    that get a label would be learnt sooner than the rest, and the model would overrate them
    whenever traffic grows, and most of all at the start.

    Attributes
    ----------
    counts : dict
        The rows that are `waiting`; the labels that were `matched`, `repeated`, `too_late` or
        `unknown`; the rows that were `defaulted` or `dropped`, and those `evicted` early for lack
        of memory; the `repeated_rows`, whose id was already waiting; those `without_id`; and the
        `unusable` ones, which turned out to be bad when they were learnt.
    column : str or None
        The column of ids, if the rows are a table's features, as `pack_rows` gives them.
    """

    def __init__(
        self, wait: Wait | None = None, default: Label | None = None, megabytes: float | None = None
    ) -> None:
        self.column: str | None = None
        self.max_bytes, self._checked = DEFAULT_MEGABYTES << 20, time.monotonic()
        self.configure(wait, default, megabytes)

    def configure(self, wait: Wait | None, default: Label | None, megabytes: float | None) -> None:
        """Change the settings that are not None."""
        if default is not None and wait is None and math.isinf(self.wait):
            raise SettingsError(
                f"{option('default_label')} needs {option('label_wait')}, such as 30m"
            )
        if megabytes is not None:
            self.max_bytes = int(Real(0, 1e7, above=True).check("label_memory", megabytes) * 2**20)
        if wait is not None:
            rows, seconds = period(wait, "label_wait")
            if bool(rows) != self.counts_rows:
                self.restart_waits()
            self.wait, self.counts_rows = rows or seconds, bool(rows)
        if default is not None:
            self.default = default

    def advance(self, now: float | None = None) -> None:
        """Read the clock, and end the waits that are over. Call this before adding anything.

        The clock stands still while the rows are in a file, as labels cannot reach them there.
        An owner with a clock of its own gives its seconds as `now`.
        """
        if not self.counts_rows:
            checked, self._checked = self._checked, time.monotonic()
            self.now = self.now + self._checked - checked if now is None else max(now, self.now)
            self.expire()

    def to_bytes(self) -> bytes:
        wait = None if math.isinf(self.wait) else self.wait
        settings = self.column, wait, self.counts_rows, self.default, self.max_bytes, self.now
        return msgpack.encode([*settings, *self.saved()])

    @classmethod
    def from_bytes(cls, data: Any) -> Self:
        """Rebuild it from what `to_bytes` gave. Raises ValueError if that is not valid."""
        saved, self = msgpack.decode(data, type=_Saved), cls()
        require_valid(not saved.column or all(is_sound(e[1]) for e in saved.entries), "rows")
        self.column, self.default, self.max_bytes = saved.column, saved.default, saved.max_bytes
        self.wait, self.counts_rows, self.now = saved.wait or math.inf, saved.counts_rows, saved.now
        self.restore(saved.entries, saved.closed, saved.counts)
        return self


_Weight = Annotated[float, Meta(ge=0, le=MAX_WEIGHT)]


class _Saved(Struct, array_like=True):
    column: str | None
    wait: NonNegative | None
    counts_rows: bool
    default: Label | None
    max_bytes: Count
    now: Finite
    entries: list[tuple[str, bytes, bytes, Label | None, _Weight, Finite]]
    closed: bytes
    counts: list[Count]
