"""What commands do while a model learns: progress, predictions, checkpoints and signals."""

import re
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from streamlearn.cli.progress import Display
from streamlearn.errors import BadRowError, DataError, DivergedError, SettingsError
from streamlearn.features.class_names import in_order, twins
from streamlearn.io.block import Block, Floats
from streamlearn.io.formats.decoding import SAMPLE_PATIENCE
from streamlearn.io.output import CsvWriter
from streamlearn.io.schema import Schema
from streamlearn.models.base.table import TableEstimator
from streamlearn.serving.predict import with_kept
from streamlearn.text import folded, listed, quoted, without_secrets
from streamlearn.training.job import Callbacks, Progress

_SIGNALS = (signal.SIGUSR1, signal.SIGALRM, signal.SIGTERM, signal.SIGINT)


def interval(text: str | None) -> tuple[int, float]:
    """Rows and seconds, one of which is 0, from text such as 100000, 30s, 10m or 1h."""
    if text is None:
        return 0, 0
    match = re.fullmatch(r"(\d{1,15})|(\d{0,5}\.?\d{1,3})([smh])", text)
    if not match or not float(match[1] or match[2]):
        raise SettingsError(
            "--checkpoint-every takes a number of rows, or a time such as 30s or 5m"
        )
    return (int(text), 0) if match[1] else (0, float(match[2]) * 60 ** "smh".index(match[3]))


class CommandCallbacks(Callbacks):
    def __init__(
        self,
        output: str,
        display: Display,
        every: tuple[int, float],
        is_endless: bool,
        keep: Sequence[str] = (),
    ) -> None:
        self._output, self._display = output, display
        self._every_rows, self._every_seconds = every
        self._is_endless = is_endless or any(every)  # then being stopped is the usual way to end
        self._keep = keep
        self._rows = self._rows_saved = self._n_classes = 0
        self._is_changing = False
        self._signals: list[int] = []

    def follow(self, model: TableEstimator, predictions: CsvWriter | None) -> None:
        self._model, self._predictions = model, predictions
        self.wants_predictions = predictions is not None

    def started(self, schema: Schema) -> None:
        if not self._model.is_supervised:
            return
        classes = self._model.learner.target
        task = f"classes {listed(in_order(classes.names))}" if classes.names else "a quantity"
        task += f"; positive {quoted(classes.positive_name)}" if classes.positive_name else ""
        self.note("\n".join([f"label: {quoted(schema.label or '')} ({task})", *schema.summary()]))
        self._n_classes = classes.n_classes
        if not self._model.get_params().get("warm_start"):
            self._refuse_twins(classes.names, 0)

    def _refuse_twins(self, names: list[str], n_accepted: int) -> None:
        label = self._model.schema_.label or ""
        declared = self._model.get_params().get("categorical")
        if folded(label) not in map(folded, declared or ()) and (pair := twins(names, n_accepted)):
            one, other = map(quoted, pair)
            raise DataError(
                f"the labels {one}, {other} look like two spellings of one class\n"
                f"Join them with --relabel {other} {one}, or train a new model with "
                f"--categorical {quoted(label)} to keep them apart"
            )

    def progressed(self, progress: Progress) -> None:
        self._display.show(progress)
        if self._model.learner_ is None:  # it is still on a cluster's workers
            return
        classes = self._model.learner_.target
        if late := classes.names[self._n_classes :]:
            self._refuse_twins(classes.names, self._n_classes)
            self._n_classes = classes.n_classes
            self.note(f"classes that the sample did not show: {listed(late)}")

    def note(self, text: str) -> None:
        self._display.note(text)

    def predicted(self, block: Block, predictions: Floats) -> None:
        if writer := self._predictions:
            columns = with_kept(block, self._keep, self._model.learner.target.columns(predictions))
            writer.names = writer.names or list(columns)  # a late class cannot get a column
            writer.write([columns[name] for name in writer.names])

    @contextmanager
    def changing(self, rows: int = 0) -> Iterator[None]:
        self._is_changing = True
        yield
        self._rows += rows
        if self._every_rows and self._rows - self._rows_saved >= self._every_rows:
            self._save(self._output)
        if self._awaits_first_rows():
            self._is_changing = False
        else:
            self._handle_signals()

    @contextmanager
    def handling_interruptions(self) -> Iterator[None]:
        """Handle signals, and save what has been learnt if the run stops early."""
        earlier = {number: signal.signal(number, self._on_signal) for number in _SIGNALS}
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
        asks_to_save = self._signals in ([signal.SIGUSR1], [signal.SIGTERM])
        return asks_to_save and self._is_endless and not self._rows

    def _on_signal(self, number: int, _: object) -> None:
        self._signals.append(number)
        if self._awaits_first_rows():
            signal.setitimer(signal.ITIMER_REAL, 2 * SAMPLE_PATIENCE, self._every_seconds)
        elif not self._is_changing:
            self._handle_signals()

    def _handle_signals(self) -> None:
        self._is_changing = True  # a save must not be interrupted by another
        while self._signals:
            number = self._signals.pop(0)
            if number == signal.SIGALRM and not self._every_seconds:
                continue
            if number == signal.SIGUSR1 and not self._rows:
                self.note("nothing has been learnt yet, so nothing is saved")
            elif number in (signal.SIGUSR1, signal.SIGALRM) or self._is_endless:
                if self._rows > self._rows_saved or number == signal.SIGUSR1:
                    self._save(self._output)
            elif saved := self._save_partial():
                self.note(saved)
            if number in (signal.SIGTERM, signal.SIGINT):
                sys.exit(128 + number)
        self._is_changing = False

    def _save(self, path: str) -> None:
        self._model.save(path)
        self._rows_saved = self._rows
        self.note(f"saved {without_secrets(path)} after {self._rows:,} rows")

    def _save_partial(self) -> str | None:
        target = Path(self._output)
        if not self._rows or self._output == "-" or (target.exists() and not target.is_file()):
            return None
        path = target.with_name(f"{target.stem}.partial{target.suffix}")
        self._model.save(path)
        return f"What was learnt so far is in {path}; --resume goes on from it"
