"""Progress on standard error: a bar on a terminal, and plain lines in a log."""

import math
import sys
import time
from typing import Any, Self

from streamlearn.messages import without_controls
from streamlearn.periods import Rate
from streamlearn.training.job import Progress

BAR_AFTER_SECONDS = 0.3  # so that a short run does not wait for Rich to load
LINE_EVERY_SECONDS = 10.0


class Display:
    def __init__(self, quiet: bool = False) -> None:
        self._quiet = quiet
        self._is_terminal = sys.stderr.isatty()
        self._bar: Any = None
        self._stage, self._rate = "", Rate()
        self._began = self._updated = self._stage_began = self._printed = time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar:
            self._bar.stop()
            self._bar = None

    def note(self, text: str) -> None:
        if not self._quiet:
            print(without_controls(text), file=sys.stderr, flush=True)

    def show(self, progress: Progress) -> None:
        now = time.monotonic()
        if progress.stage != self._stage:
            self._stage, self._stage_began = progress.stage, self._updated
            self._rate = Rate(self._stage_began)
        self._updated, rate = now, self._rate.update(progress.rows)
        if self._quiet:
            return
        if self._is_terminal and now - self._began > BAR_AFTER_SECONDS:
            self._draw(progress, _details(progress, now - self._stage_began, rate))
        elif now - self._printed > LINE_EVERY_SECONDS:
            self._printed = now
            self.note(f"{progress.stage}: {_details(progress, now - self._stage_began, rate)}")

    def _draw(self, progress: Progress, details: str) -> None:
        if not self._bar:
            from rich import progress as rich
            from rich.console import Console

            columns: Any = "{task.description}", rich.BarColumn(20), "{task.fields[details]}"
            console = Console(file=getattr(sys.stderr, "unescaped", sys.stderr))
            self._bar = rich.Progress(
                *columns, console=console, transient=True, redirect_stdout=False
            )
            self._bar.add_task("", total=None, details="")
            self._bar.start()
        total = None if progress.share is None else 1.000001  # Rich freezes a finished task
        self._bar.update(
            0, description=progress.stage, total=total, completed=progress.share, details=details
        )


def _details(progress: Progress, seconds: float, rate: float) -> str:
    parts = [f"{progress.rows:,} rows", f"{rate:,.0f}/s"]
    if progress.share:
        minutes, rest = divmod(round(seconds * (1 - progress.share) / progress.share), 60)
        parts.append(f"{minutes}:{rest:02} left")
    if progress.loss is not None and not math.isnan(progress.loss):
        parts.append(f"loss {progress.loss:.5g}")
        if progress.recent_loss is not None:
            parts[-1] += f" overall, {progress.recent_loss:.5g} recently"
    return ", ".join(parts)
