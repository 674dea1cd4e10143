"""`train --metrics` and `--report`: a line of figures at intervals, and a page that draws them."""

import os
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, suppress
from typing import BinaryIO, Self

from msgspec import DecodeError, json

from streamlearn.atomic_write import (
    check_writable,
    is_uri,
    is_written_through,
    local_path,
    open_to_append,
    replacing,
)
from streamlearn.errors import SettingsError
from streamlearn.inspection.reports.live_page import History, live_page
from streamlearn.messages import listed
from streamlearn.periods import Period
from streamlearn.training.monitor import LiveMetrics, Monitor

FIRST_LINE_ROWS = 1000
REPORT_SECONDS = 10.0
_LINE_START = b'{"time":'


class MetricsLog:
    """Writes at each period, at each change, and at the end.

    With a period in seconds it also writes whenever the rows have doubled, so that the start of a
    run shows, and while no rows come, so that a stalled stream does.
    """

    def __init__(
        self, path: str | None, report: str | None, every: Period, note: Callable[[str], None]
    ) -> None:
        self._path, self._report, self._every, self._note = path, report, every, note
        self._history, self._stack = History(), ExitStack()
        self._file: BinaryIO | None = None
        self._monitor = self._idle = Monitor()  # until there is a model, which may need rows
        self._figures: Callable[[], LiveMetrics] = self._idle.figures
        self._last: LiveMetrics | None = None
        self._drawn, self._told = time.monotonic(), set[str]()
        self._error: Exception | None = None  # of the timer's thread, for the main one to raise
        self._stopped = threading.Event()
        self._timer = threading.Thread(target=self._keep_time, daemon=True)

    def __enter__(self) -> Self:
        if self._report:
            check_writable(self._report)
        if self._path:
            self._file = self._stack.enter_context(self._opened(local_path(self._path)))
        if self._every.seconds:
            self._timer.start()
        return self

    def _opened(self, path: str) -> AbstractContextManager[BinaryIO]:
        """Go on after the lines of earlier runs, which the report also shows."""
        if is_uri(path):
            raise SettingsError("--metrics takes a local file, which it adds to line by line")
        if is_written_through(path):
            return replacing(path)
        check_writable(path)
        with open(path, "a+b") as file:
            file.seek(0)
            if not _LINE_START.startswith(start := file.read(len(_LINE_START))):
                raise SettingsError(f"{path} holds something other than metrics; name another file")
            file.seek(0)
            for line in file if self._report else ():
                with suppress(DecodeError):
                    self._history.add(json.decode(line, type=LiveMetrics))
            if start and file.seek(-1, os.SEEK_END) and file.read() != b"\n":  # a kill cut it short
                file.write(b"\n")
        return open_to_append(path)

    def follow(self, monitor: Monitor, figures: Callable[[], LiveMetrics]) -> None:
        """A stream that starts slowly has several models, each of which reads it from the start."""
        with monitor.lock:
            monitor.listener, monitor.next_call = self._write, self._every.rows or FIRST_LINE_ROWS
            self._figures, self._monitor = figures, monitor

    def _keep_time(self) -> None:
        while not self._stopped.wait(self._every.seconds):
            try:
                self._write()
            except (OSError, SettingsError) as error:
                self._error, self._monitor.next_call = error, 0
                return

    def _write(self, is_last: bool = False) -> None:
        if self._error:
            raise self._error
        if (monitor := self._monitor) is self._idle and is_last and not self._last:
            return
        with monitor.lock:
            while monitor.next_call <= monitor.rows:
                monitor.next_call += self._every.rows or monitor.next_call
            if self._last and monitor.rows < self._last.rows and not is_last:
                return
            figures = self._figures()
            self._tell(figures)
            self._last = figures
            if self._file:
                self._file.write(json.encode(figures) + b"\n")
                self._file.flush()
            if self._report:
                self._draw(self._report, figures, is_last)

    def _tell(self, figures: LiveMetrics) -> None:
        last, drifted = self._last, figures.drifted_columns
        if figures.changes > (last.changes if last else 0):
            self._note(f"row {figures.rows:,}: the loss has risen, so the data has changed")
        if new := [name for name in drifted if name not in self._told]:
            self._told.update(new)
            self._note(f"row {figures.rows:,}: {listed(new)} moved away from training")

    def _draw(self, path: str, figures: LiveMetrics, is_last: bool) -> None:
        self._history.add(figures)
        is_due = time.monotonic() - self._drawn >= REPORT_SECONDS and not is_written_through(path)
        if is_due or is_last:
            with replacing(path, sync=is_last) as file:
                file.write(live_page(self._history))
            self._drawn = time.monotonic()

    def __exit__(self, *_: object) -> None:
        self._stopped.set()
        with self._stack:
            if self._timer.is_alive():
                self._timer.join()
            self._write(is_last=True)
