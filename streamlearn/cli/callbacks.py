"""What commands do while a model learns: they show its progress, and write its predictions."""

import sys
from collections.abc import Mapping, Sequence
from copy import copy

import numpy as np

from streamlearn.cli.checkpointing import Checkpointer
from streamlearn.cli.progress import Display
from streamlearn.cli.resuming import Bookmark
from streamlearn.cli.slow_start import SlowStart
from streamlearn.errors import DataError
from streamlearn.features.class_names import in_order, twins
from streamlearn.io.block import Block, Floats
from streamlearn.io.memory.labels import class_name
from streamlearn.io.output import Column
from streamlearn.io.prediction_log import PredictionLog
from streamlearn.io.schema import Schema
from streamlearn.messages import folded, listed, quoted
from streamlearn.models.base.table import TableEstimator
from streamlearn.periods import period
from streamlearn.serving.predict import with_kept
from streamlearn.training.job import Progress


def interval(text: str | None) -> tuple[int, float]:
    """Rows and seconds, one of which is 0, from text such as 100000, 30s, 10m or 1h."""
    return (0, 0) if text is None else period(text, "checkpoint_every")


class CommandCallbacks(Checkpointer):
    """With a `bookmark`, each model that is saved records its place in the input."""

    def __init__(
        self,
        output: str,
        display: Display,
        every: tuple[int, float],
        is_endless: bool,
        keep: Sequence[str] = (),
    ) -> None:
        super().__init__(output, every, is_endless)
        self.bookmark: Bookmark | None = None
        self.slow_start: SlowStart | None = None
        self.lines_answered = 0  # of the first input, which a slow start reads again
        self._display, self._keep = display, keep
        self._log: PredictionLog | None = None
        self._n_classes, self._summary = 0, ""
        self._unlogged: set[str] = set()  # columns that the log has no room for

    def follow(self, model: TableEstimator, log: PredictionLog | None) -> None:
        self.set_model(model)
        self.set_log(log)

    def set_log(self, log: PredictionLog | None) -> None:
        self._log, self.wants_predictions = log, log is not None

    def started(self, schema: Schema) -> None:
        if not self.model.is_supervised:
            return
        classes = self.model.learner.target
        task = f"classes {listed(in_order(classes.names))}" if classes.names else "a quantity"
        task += f"; positive {quoted(classes.positive_name)}" if classes.positive_name else ""
        summary = "\n".join([f"label: {quoted(schema.label or '')} ({task})", *schema.summary()])
        if summary != self._summary:  # as each provisional model's may be
            self.note(summary)
        self._summary = summary
        self._n_classes = classes.n_classes
        if not self.model.get_params().get("warm_start"):
            self._refuse_twins(classes.names, 0)

    def _refuse_twins(self, names: list[str], n_accepted: int) -> None:
        label = self.model.schema_.label or ""
        declared = self.model.get_params().get("categorical")
        if folded(label) not in map(folded, declared or ()) and (pair := twins(names, n_accepted)):
            one, other = map(quoted, pair)
            raise DataError(
                f"the labels {one}, {other} look like two spellings of one class\n"
                f"Join them with --relabel {other} {one}, or train a new model with "
                f"--categorical {quoted(label)} to keep them apart"
            )

    def progressed(self, progress: Progress) -> None:
        self._display.show(progress)
        if self.model.learner_ is None:  # it is still on a cluster's workers
            return
        classes = self.model.learner_.target
        if late := classes.names[self._n_classes :]:
            self._refuse_twins(classes.names, self._n_classes)
            self._n_classes = classes.n_classes
            self.note(f"classes that the sample did not show: {listed(late)}")

    def note(self, text: str) -> None:
        self._display.note(text)

    def warn(self, text: str) -> None:
        print(f"warning: {text}", file=sys.stderr)

    def following(self) -> None:
        if self.bookmark:
            self.bookmark.is_following = True

    def is_behind(self) -> bool:
        return bool(self.bookmark and self.bookmark.is_behind())

    def save(self, path: str) -> None:
        if bookmark := self.bookmark:
            learner, source = self.model.learner, bookmark.source
            start = self.slow_start
            others = start.record(source, bookmark.lines_read()) if start and source else {}
            log_bytes = self._log.sync() if self._log and bookmark.is_restartable else None
            learner.checkpoint = bookmark.checkpoint(
                learner.rows_learnt, log_bytes=log_bytes, **others
            )
        super().save(path)

    def predicted(self, block: Block, predictions: Floats) -> None:
        if not self._log:
            return
        if not self._log.names and self.model.is_classifier:
            self._log.make_room(self._first_columns(block))
        n_old = self._n_answered(block)
        columns = self.model.learner.target.columns(predictions[n_old:])
        self._write(self._log, block.part(n_old, len(block)), columns)

    def unscored(self, block: Block) -> None:
        """Give an empty prediction to rows that came before there was a model."""
        if not self._summary:
            self._summary = "no row has had a label yet; to score rows until one has, see --classes"
            self.note(self._summary)
        if self._log:
            rest = block.part(self._n_answered(block), len(block))
            self._write(self._log, rest, {"prediction": [""] * len(rest)})

    def _first_columns(self, block: Block) -> list[str]:
        """A pipe's header is final, so it has the classes of all the rows that came with these."""
        whole, target = copy(block), self.model.learner.target
        whole.rows = np.arange(block.table.height, dtype=np.uint32)
        is_open = self.slow_start and not target.is_closed
        coming = whole.categories(self.model.schema_.label or "")[1] if is_open else []
        names = in_order({*target.names, *map(class_name, coming)})
        return [*self._keep, "prediction", *(f"p_{name}" for name in names)]

    def _n_answered(self, block: Block) -> int:
        if not self.slow_start or block.file_index or block.first_line >= self.lines_answered:
            return 0
        return int(block.line_numbers().searchsorted(self.lines_answered))

    def _write(self, log: PredictionLog, block: Block, results: Mapping[str, Column]) -> None:
        if not len(block):
            return
        columns, n_before = with_kept(block, self._keep, dict(results)), len(log.names)
        if lacking := set(log.make_room(list(columns))) - self._unlogged:
            self._unlogged |= lacking
            self.note(f"the predictions have no room for {listed(sorted(lacking))}; see --classes")
        log.write(columns, len(block))
        self.lines_answered = block.first_line + int(block.lines[block.rows[-1]]) + 1
        if 0 < n_before < len(log.names) and self.bookmark and self.bookmark.is_restartable:
            self.save_soon()  # the last checkpoint's place in the log has moved
