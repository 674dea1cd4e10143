"""Saves a model while it learns: at intervals, on signals, and when a run fails.

`resuming.py` goes on from what was saved.
"""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from streamlearn.errors import BadRowError, DataError, DivergedError
from streamlearn.io.formats.decoding import SAMPLE_PATIENCE
from streamlearn.messages import without_secrets
from streamlearn.models.base.table import TableEstimator
from streamlearn.training.job import Callbacks

_STOPS = (signal.SIGTERM, signal.SIGHUP, signal.SIGINT)


class Checkpointer(Callbacks):
    """Saves `model` only between changes, so a signal that comes during one waits for its end."""

    model: TableEstimator

    def __init__(self, output: str, every: tuple[int, float], is_endless: bool) -> None:
        super().__init__()
        self._output = output
        self._every_rows, self._every_seconds = every
        self._is_endless = is_endless or any(every)  # then being stopped is the usual way to end
        self._rows = self._rows_saved = 0
        self._n_changes = 0  # that are under way, one within another
        self._is_changing = False  # which stays true after a change that has failed
        self._signals: list[int] = []

    def set_model(self, model: TableEstimator) -> None:
        self._rows, self.model = 0, model

    def is_behind(self) -> bool:
        """Return whether the model has yet to catch up with one that it replaces."""
        return False

    def save(self, path: str) -> None:
        self.model.save(path)

    def save_soon(self) -> None:
        """Make a checkpoint as soon as the present change has ended."""
        self._signals.append(0)

    @contextmanager
    def changing(self, rows: int = 0) -> Iterator[None]:
        self._is_changing = True
        self._n_changes += 1
        try:
            yield
        finally:
            self._n_changes -= 1
        self._rows += rows
        if self._n_changes or self.is_behind():
            return
        if self._every_rows and self._rows - self._rows_saved >= self._every_rows:
            self._checkpoint()
        if self._awaits_first_rows():
            self._is_changing = False
        else:
            self._handle_signals()

    @contextmanager
    def handling_interruptions(self) -> Iterator[None]:
        """Handle signals, and save what has been learnt if the run stops early."""
        numbers = {signal.SIGUSR1, signal.SIGALRM, *_STOPS}
        if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:  # as under nohup
            numbers.remove(signal.SIGHUP)
        earlier = {number: signal.signal(number, self._on_signal) for number in numbers}
        signal.setitimer(signal.ITIMER_REAL, self._every_seconds, self._every_seconds)
        try:
            yield
        except (BadRowError, DivergedError) as error:
            self._is_changing = True
            if saved := self._save_partial():
                error.args = (f"{error}\n{saved}",)
            raise
        except (DataError, OSError):
            self._is_changing = True
            with suppress(OSError):  # a stream cannot be read again, as a file can
                if self._is_endless and (saved := self._save_partial()):
                    self.note(saved)
            raise
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            for number, handler in earlier.items():
                signal.signal(number, handler)

    def _awaits_first_rows(self) -> bool:
        """Rows may be waiting in a stream's sample, so one signal gives them time to be learnt."""
        asks_to_save = self._signals in ([signal.SIGUSR1], [signal.SIGTERM], [signal.SIGHUP])
        return asks_to_save and self._is_endless and not self._rows

    def _on_signal(self, number: int, _: object) -> None:
        self._signals.append(number)
        if self._awaits_first_rows():
            signal.setitimer(signal.ITIMER_REAL, 2 * SAMPLE_PATIENCE, self._every_seconds)
        elif not (self._is_changing or self.is_behind()):
            self._handle_signals()

    def _handle_signals(self) -> None:
        self._is_changing = True  # a save must not be interrupted by another
        while self._signals:
            number = self._signals.pop(0)
            if number == signal.SIGALRM and not self._every_seconds:
                continue
            if number == signal.SIGUSR1 and not self._has_learnt():
                self.note("nothing has been learnt yet, so nothing is saved")
            elif number not in _STOPS or self._is_endless:
                is_new = self._rows != self._rows_saved or number == signal.SIGUSR1
                if is_new and self._has_learnt():
                    self._checkpoint()
            elif saved := self._save_partial():
                self.note(saved)
            if number in _STOPS:
                sys.exit(128 + number)
        self._is_changing = False

    def _has_learnt(self) -> bool:
        return bool(self._rows and self.model.learner_)

    def _checkpoint(self) -> None:
        self.save(self._output)
        self._rows_saved = self._rows
        self.note(f"saved {without_secrets(self._output)} after {self._rows:,} rows")

    def _save_partial(self) -> str | None:
        target = Path(self._output)
        is_file = self._output != "-" and (target.is_file() or not target.exists())
        if not (self._has_learnt() and is_file):
            return None
        folder, slash, _ = self._output.rpartition("/")  # a Path would drop one slash of a URI
        path = f"{folder}{slash}{target.stem}.partial{target.suffix}"
        self.save(path)
        return f"What was learnt so far is in {without_secrets(path)}; --resume goes on from it"
