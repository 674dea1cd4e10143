"""From batches to what VW answers: a number, a sign, a class, or a value for each class."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from streamlearn._core import report
from streamlearn._core.batch import Batch
from streamlearn._core.linear import MAX_ROW_FEATURES, Crossing, Scores, linked
from streamlearn.errors import BadRowError, DivergedError
from streamlearn.models.linear.sgd.engine import Engine
from streamlearn.vw.model import Model
from streamlearn.vw.translate import class_weights, first_class

# Makes progress on a batch, from row `scores.n_done` towards a later one.
Step = Callable[[Crossing, Scores, int, bool], None]


class Answers(NamedTuple):
    """For the rows from `first` to `scores.n_done`. Arrays are indexed as the batch is."""

    scores: Scores
    first: int
    predictions: Any  # a number, or the index of a class
    losses: Any
    each_class: Any = None
    log_losses: tuple[float, float] = (0.0, 0.0)  # of the learnt rows, and of the held-out ones
    error: BadRowError | DivergedError | None = None  # of the row that follows


class Predictor:
    def __init__(self, model: Model, max_features: int = MAX_ROW_FEATURES) -> None:
        self.model, self.max_features = model, max_features
        self.step: Step = model.engine.learner.advance
        self.gives_probabilities = "probabilities" in model.flags
        self.gives_each_class = self.gives_probabilities or "scores" in model.flags
        self.lines_misread = 0  # as if the classes started at 1, before a label 0 came
        self.classes: report.ClassLabels | None = None
        self._class_weights = class_weights(model.flags)
        if "oaa" in model.flags:
            self._name_classes()

    def hold_out(self, batch: Batch, period: int, after: int) -> None:
        batch.hold_out(period, after)

    def answers(self, batch: Batch, learning: bool, step: Step | None = None) -> Iterator[Answers]:
        """Yield the rows in pieces, each a bounded amount of work. A piece is valid until the next
        is requested, which also skips a row that has an error."""
        engine = self.model.engine
        for label, factor in self._class_weights.items() if learning else ():
            report.weigh_class(batch, label, factor)
        crossing = engine.crossing(batch, self.max_features)
        scores = Scores(batch, engine.settings.outputs)
        while (first := scores.n_done) < len(batch):
            try:
                stop = self._check_classes(batch, first, learning) if self.classes else len(batch)
                (step or self.step)(crossing, scores, stop, learning)
            except (BadRowError, DivergedError) as error:
                yield self._answers(scores, first)._replace(error=error)
                scores.skip_row()
            else:
                yield self._answers(scores, first)

    def learnt_by(self, copy: Engine, batch: Batch) -> list[Answers]:
        """All the pieces at once. Any thread may call this, if the classes are settled."""
        pieces = self.answers(batch, True, copy.learner.advance)
        return [piece._replace(scores=piece.scores.so_far()) for piece in pieces]

    @property
    def has_settled_classes(self) -> bool:
        return not self.classes or first_class(self.model.flags) is not None

    def _answers(self, scores: Scores, first: int) -> Answers:
        engine = self.model.engine
        if self.classes:
            values, log_losses = scores.shown, (0.0, 0.0)
            if self.gives_probabilities:
                values, log_losses = self.classes.probabilities(scores, first)
            choices, losses = self.classes.choose(scores, first, values)
            return Answers(scores, first, choices, losses, values, log_losses)
        losses = engine.learner.losses(scores)
        if "binary" in self.model.flags:
            return Answers(scores, first, report.binarise(scores, first, losses), losses)
        return Answers(scores, first, linked(engine.settings.link, scores.shown), losses)

    def _name_classes(self) -> None:
        flags, first = self.model.flags, self.model.engine.settings.first_class
        lowest = 1 if "named_labels" in flags else first
        numbers = [str(lowest + index) for index in range(flags["oaa"])]
        self.classes = self._numbered = report.ClassLabels(numbers, first)
        if "named_labels" in flags:
            self.classes = report.ClassLabels(flags["named_labels"].split(","), first)

    def _check_classes(self, batch: Batch, row: int, learning: bool) -> int:
        """Settle whether K classes are 0 to K - 1 or 1 to K, by the first label of 0 or K, as VW
        does. Returns the next row that may decide this, or that disagrees."""
        flags, engine = self.model.flags, self.model.engine
        n_classes, head = flags["oaa"], batch.row(row)
        decides = learning and not head["held_out"] and head["label"] in (0, n_classes)
        if decides and first_class(flags) is None:
            flags["indexing"] = "1" if head["label"] else "0"
            self.model.inferred.add("indexing")
            engine.configure(engine.settings._replace(first_class=int(flags["indexing"])))
            self._name_classes()
            self.lines_misread = 0 if head["label"] else batch.lines_before + head["line"]
        first = first_class(flags)
        if first is None and learning:
            return report.find_label(batch, row + 1, 0, n_classes)
        wrong = n_classes if first == 0 else 0
        if head["label"] != wrong:
            return report.find_label(batch, row + 1, wrong, wrong)
        lowest = int(first != 0)
        advice = "Correct it, or pass --skip-bad-rows to drop and count such lines."
        if first is None:
            advice = "If the model was trained on classes from 0, pass --indexing 0."
        raise BadRowError(
            f"{batch.locate(row)}: expected a class from {lowest} to {lowest + n_classes - 1} "
            f"as the label, found {wrong}\n{advice}"
        )

    def lines(self, answers: Answers) -> bytes:
        scores, first = answers.scores, answers.first
        if not self.classes:
            return report.number_lines(scores, first, answers.predictions)
        if self.gives_each_class:
            return self.classes.value_lines(scores, first, answers.each_class, False)
        return self.classes.choice_lines(scores, first, answers.predictions)

    def raw_lines(self, answers: Answers) -> bytes:
        scores, first = answers.scores, answers.first
        if self.classes:
            return self._numbered.value_lines(scores, first, scores.shown, True)
        return report.number_lines(scores, first, scores.raw)

    def shown(self, answers: Answers, row: int) -> tuple[str, str, int]:
        """A row's label, prediction and size, for the progress table."""
        label, predicted = answers.scores.batch.row(row)["label"], answers.predictions[row]
        if not self.classes:
            columns = f"{label:.4f}", f"{predicted:.4f}"
        else:
            names = self.classes.names
            name = names[int(predicted)]
            if self.gives_probabilities:
                name += f"({answers.each_class[row * len(names) + int(predicted)]:.0%})"
            is_named = "named_labels" in self.model.flags and 0 <= label < len(names)
            columns = names[int(label)] if is_named else f"{label:.0f}", name
        shown_label = "unknown" if math.isnan(label) else columns[0]
        return shown_label, columns[1], answers.scores.n_features[row]
