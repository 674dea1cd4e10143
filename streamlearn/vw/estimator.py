"""A model of `streamlearn vw`, or of VW itself, as a Python object."""

import io
import os
import shlex
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from streamlearn._core.batch import Batch
from streamlearn._core.linear import linked
from streamlearn.errors import BadRowError, NotFittedError, SettingsError
from streamlearn.files import StrPath, replacing
from streamlearn.io.model_file import ModelFile
from streamlearn.io.pipeline import default_threads
from streamlearn.io.vw_text import TextReader
from streamlearn.models.base.estimator import Estimator
from streamlearn.vw.answers import Answers, Predictor
from streamlearn.vw.binary import read_binary, write_binary
from streamlearn.vw.flags import KEPT_NAMES, Flags, parse
from streamlearn.vw.model import Model
from streamlearn.vw.translate import text_reader

if TYPE_CHECKING:
    from streamlearn.models.base.explaining import Contributions

Line = str | bytes
Lines = StrPath | Iterable[Line]
_LINES_AT_A_TIME = 4096


class VWModel(Estimator):
    """Predicts and learns from lines of Vowpal Wabbit's text format, as `streamlearn vw` does.

    `sl.load` gives one for a model of that command, or for one of VW's binary models.
    The batch methods take a path, or any iterable of lines.

    Parameters
    ----------
    flags : str, default=""
        Flags as on the command line. For a loaded model they go on top of those that it has kept,
        as they do after ``-i``; change them with `set_params`.

    Examples
    --------
    >>> model = VWModel("--oaa 2 --named_labels coat,shirt")
    >>> model.partial_fit(["coat | Oslo", "shirt | Lima"] * 9).predict_one("| Lima")
    'shirt'
    """

    refusals: ClassVar[Mapping[str, str]] = {
        "merge": "a vw model keeps no count of its labels, so nothing would show whether its shard "
        "is like the others\nTrain the shards with `streamlearn train`, which reads VW text too"
    }

    def __init__(self, flags: str = "") -> None:
        self.flags = flags
        self._model: Model | None = None

    @classmethod
    def from_vw(cls, file: io.BufferedReader, name: str) -> Self:
        loaded = cls()
        loaded._use(read_binary(file, name, {}, lambda _: None))
        return loaded

    def set_params(self, **params: Any) -> Self:
        if self._model and "flags" in params:
            with self.lock.changing():
                self._model.apply(_model_flags(params["flags"]), "the model")
                self._use(self._model)
        return super().set_params(**params)

    def _use(self, model: Model) -> None:
        self._readers = {
            True: text_reader(model.flags, default_threads()),
            False: text_reader(model.flags | {"testonly": True}, default_threads()),
        }
        self._predictor, self._model = Predictor(model), model

    def _started(self) -> Model:
        if not self._model:
            raise NotFittedError("this model has learnt nothing; call learn_one or partial_fit")
        return self._model

    def get_state(self) -> tuple[Any, dict[str, Any]]:
        return self._model.saved() if self._model else (None, {})

    def set_state(self, state: Any, file: ModelFile) -> None:
        if state is not None:
            self._use(Model.restored(file, {}))

    def export_vw(self, path: StrPath) -> None:
        """Write the model in the format that Vowpal Wabbit loads."""
        with self.lock.steady(), replacing(path) as file:
            write_binary(file, self._started(), resumable=True)

    @property
    def classes_(self) -> NDArray[Any]:
        """In the order of the columns of `predict_proba`."""
        flags = self._started().flags
        if not (classes := self._predictor.classes):
            return np.array([-1, 1])
        return np.array(classes.names, dtype=str if "named_labels" in flags else int)

    def learn_one(self, line: Line) -> None:
        """The line holds the label."""
        with self.lock.changing():
            if self._model and (batch := self._plain_row(line, learning=True)):
                self._model.engine.learn(batch)
                self._model.engine.learner.turns += 1
            else:
                self.partial_fit([line])

    def partial_fit(self, lines: Lines) -> Self:
        """Learn the labelled lines in order. If one is bad, those before it stay learnt."""
        with self.lock.changing():
            if is_blank := not self._model:
                self._use(Model.untrained(_model_flags(self.flags)))
            learner, n_lines = self._started().engine.learner, 0
            try:
                for answers in self._answers(lines, learning=True):
                    n_lines = answers.scores.batch.lines_before + answers.scores.batch.n_lines
                    is_blank &= not answers.scores.n_done
            finally:
                self._model = None if is_blank else self._model
            learner.turns += n_lines
        return self

    def predict_one(self, line: Line) -> Any:
        """What `-p` would write: a number, a sign under --binary, or a class under --oaa."""
        with self.lock.reading():
            batch = self._plain_row(line, learning=False)
            answers = next(self._predictor.answers(batch, False)) if batch else None
        if answers and not answers.error:
            return answers.predictions[0]
        return self.predict([line]).item()

    def predict(self, lines: Lines) -> NDArray[Any]:
        pieces = [_done(a, a.predictions) for a in self._scored(lines)]
        values = np.concatenate([np.empty(0), *pieces])
        return self.classes_[values.astype(int)] if self._predictor.classes else values

    def predict_proba_one(self, line: Line) -> dict[Any, float]:
        with self.lock.reading():
            engine = self._started().engine
            if engine.settings.loss == "logistic" and (batch := self._plain_row(line, False)):
                [positive] = linked("logistic", engine.score(batch).shown)
                return {-1: 1 - positive, 1: positive}
        return dict(
            zip(self.classes_.tolist(), self.predict_proba([line])[0].tolist(), strict=True)
        )

    def predict_proba(self, lines: Lines) -> NDArray[np.float64]:
        """A row for each line and a column for each class. It needs logistic loss."""
        settings = self._started().engine.settings
        if settings.loss != "logistic":
            raise SettingsError(f"probabilities need logistic loss, not {settings.loss} loss")
        classes, pieces = self._predictor.classes, [np.empty((0, len(self.classes_)))]
        for answers in self._scored(lines):
            if classes:
                if settings.link != "identity":  # which has been applied to the shown scores
                    limits = (
                        (settings.low, settings.high) if settings.fixed_range else (None, np.inf)
                    )
                    np.clip(answers.scores.raw, *limits, out=np.asarray(answers.scores.shown))
                each = classes.probabilities(answers.scores, answers.first)[0]
                pieces.append(_done(answers, np.reshape(each, (-1, settings.outputs))))
            else:
                positive = _done(answers, linked("logistic", answers.scores.shown))
                pieces.append(np.column_stack([1 - positive, positive]))
        return np.concatenate(pieces)

    def explain_one(self, line: Line, label: Any = None) -> dict[str, float]:
        """The named parts of the score before it is clamped or linked: the largest first.

        Under --oaa it is the score of the class `label`, or else of the predicted one.
        """
        [parts] = self._contributions([line], None, label)
        return parts.by_name()

    def _contributions(
        self, lines: Lines, top: int | None, label: Any
    ) -> Iterator["Contributions"]:
        from streamlearn.vw.explaining import contributions

        with self.lock.reading():
            model = self._started()
            reader = text_reader(model.flags | {"testonly": True, "audit": True}, 1)
            for answers in self._answers(lines, False, reader):
                classes = list(map(str, self.classes_)) if self._predictor.classes else []
                yield from contributions(model, classes, answers, top, label)

    def _plain_row(self, line: Line, learning: bool) -> Batch | None:
        """A line that is one good row, for a model with one output. It can go a shorter way."""
        if "oaa" in self._started().flags:
            return None
        parsed = self._readers[learning].parse(_with_line_end(line))
        parsed.batch.source = "lines"
        is_plain = len(parsed.batch) == parsed.batch.n_lines == 1 and not parsed.report["status"]
        return parsed.batch if is_plain else None

    def _scored(self, lines: Lines) -> Iterator[Answers]:
        with self.lock.reading():
            yield from self._answers(lines, learning=False)

    def _answers(
        self, lines: Lines, learning: bool, reader: TextReader | None = None
    ) -> Iterator[Answers]:
        self._started()
        reader = reader or self._readers[learning]
        try:
            for batch in _batches(reader, lines):
                for answers in self._predictor.answers(batch, learning):
                    yield answers
                    if answers.error:
                        raise answers.error
        except BadRowError as error:  # without its advice, which is about flags
            raise BadRowError(str(error).splitlines()[0]) from None


def _model_flags(text: str) -> Flags:
    flags = parse(shlex.split(text))
    if others := flags.keys() - KEPT_NAMES:
        raise SettingsError(f"--{min(others)} belongs to a run of `streamlearn vw`, not to a model")
    return flags


def _done(answers: Answers, values: Any) -> NDArray[np.float64]:
    return np.asarray(values, np.float64)[answers.first : answers.scores.n_done]


def _batches(reader: TextReader, lines: Lines) -> Iterator[Batch]:
    """Each line must give one row, or predictions would not line up with their lines."""
    if isinstance(lines, str | os.PathLike):
        yield from reader.batches([lines])
        return
    remaining, n_lines = iter(lines), 0
    while some := list(islice(remaining, _LINES_AT_A_TIME)):
        parsed = reader.parse(b"".join(map(_with_line_end, some)))
        batch, is_bad = parsed.batch, parsed.report["status"]
        batch.source, batch.first_line, batch.lines_before = "lines", n_lines, n_lines
        if not (is_bad or reader.options.training or len(batch) == batch.n_lines == len(some)):
            raise BadRowError("expected one row in each line, found a blank line or a line break")
        yield batch
        reader.account(parsed)
        n_lines += batch.n_lines


def _with_line_end(line: Line) -> bytes:
    if not isinstance(line, str | bytes):
        raise TypeError(f"expected a line such as '1 | price:3 red', found {type(line).__name__}")
    text = line.encode(errors="surrogateescape") if isinstance(line, str) else line
    return text if text.endswith(b"\n") else text + b"\n"
