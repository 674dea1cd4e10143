"""A model of `streamlearn vw`, or of VW itself, as a Python object."""

import io
import os
import shlex
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import TYPE_CHECKING, Any, ClassVar, Self, cast

import numpy as np
from numpy.typing import NDArray

from streamlearn._core.batch import Batch
from streamlearn._core.linear import linked
from streamlearn.atomic_write import StrPath, replacing
from streamlearn.errors import BadRowError, NotFittedError, SettingsError
from streamlearn.io.batch_arrays import rows_of
from streamlearn.io.block import Floats
from streamlearn.io.model_file import ModelFile
from streamlearn.io.pipeline import default_threads
from streamlearn.io.vw_text import TextReader
from streamlearn.models.base.estimator import Estimator
from streamlearn.parameters import Domain, parameter
from streamlearn.vw import reductions
from streamlearn.vw.answers import Answers, Predictor
from streamlearn.vw.binary import read_binary, write_binary
from streamlearn.vw.flags import SAVED_NAMES, Flags, parse
from streamlearn.vw.model import Model
from streamlearn.vw.translate import text_reader

if TYPE_CHECKING:
    from streamlearn.models.base.explaining import Contributions

Line = str | bytes
Lines = StrPath | Iterable[Line]
_LINES_AT_A_TIME = 4096


class _FlagText(Domain):
    description, type_name = 'text such as "-b 20 --l2 1e-6"', "str"

    def accept(self, value: Any) -> str | None:
        return value if isinstance(value, str) else None


class VWModel(Estimator):
    """Predicts and learns from lines of Vowpal Wabbit's text format, as `streamlearn vw` does.

    `sl.load` gives one for a model of that command, or for one of VW's binary models.
    The batch methods take a path, or any iterable of lines.

    Attributes
    ----------
    classes_ : ndarray
        The classes of ``--oaa``, or else -1 and 1.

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

    flags: str = parameter(
        _FlagText(),
        """Flags as on the command line. For a loaded model they are added to its saved flags, as
        they are after ``-i``; change them with `set_params`.""",
        default="",
        kw_only=False,
    )
    _model = cast(Model | None, None)

    @classmethod
    def from_vw(cls, file: io.BufferedReader, name: str) -> Self:
        """Load one of VW's binary models. `name` is for messages."""
        loaded = cls()
        loaded._use(read_binary(file, name, {}, lambda _: None))
        return loaded

    def set_params(self, **params: Any) -> Self:
        """Change the flags. A model that has learnt checks them, and takes them at once.

        Parameters
        ----------
        **params
            New values, by name.

        Returns
        -------
        self
        """
        if self._model and "flags" in params:
            with self.lock.changing():
                self._model.apply(_model_flags(params["flags"]), "the model")
                self._use(self._model)
        return super().set_params(**params)

    def _use(self, model: Model) -> None:
        if reduction := reductions.chosen(model.flags):
            raise SettingsError(
                f"a model of --{reduction} works only on the command line\n"
                "Use `streamlearn vw -t -i MODEL`, or load its --export_vw in Vowpal Wabbit."
            )
        self._readers = {
            True: text_reader(model.flags, default_threads()),
            False: text_reader(model.flags | {"testonly": True}, default_threads()),
        }
        self._predictor, self._model = Predictor(model), model

    def _fitted(self) -> Model:
        if not self._model:
            raise NotFittedError("this model has learnt nothing; call learn_one or partial_fit")
        return self._model

    def get_state(self) -> tuple[Any, dict[str, Any]]:
        return self._model.saved() if self._model else (None, {})

    def set_state(self, state: Any, file: ModelFile) -> None:
        if state is not None:
            self._use(Model.restored(file, {}))

    def export_vw(self, path: StrPath) -> None:
        """Write the model in the format that Vowpal Wabbit loads.

        Parameters
        ----------
        path : str or path-like
            The file to write or replace.

        Returns
        -------
        None
        """
        with self.lock.saving(), replacing(path) as file:
            write_binary(file, self._fitted(), resumable=True)

    @property
    def classes_(self) -> NDArray[Any]:
        """The classes, in the order of the columns of `predict_proba`."""
        flags = self._fitted().flags
        if not (classes := self._predictor.classes):
            return np.array([-1, 1])
        return np.array(classes.names, dtype=str if "named_labels" in flags else int)

    def learn_one(self, line: Line) -> None:
        """Learn one line, which holds its label.

        Parameters
        ----------
        line : str or bytes
            One row, such as ``1 |user u1 |item i9``.

        Returns
        -------
        None
        """
        with self.lock.changing():
            if self._model and (batch := self._plain_row(line, learning=True)):
                self._model.engine.learn(batch)
                self._model.engine.learner.turns += 1
            else:
                self.partial_fit([line])

    def partial_fit(self, lines: Lines) -> Self:
        """Learn the labelled lines in order. If one is bad, those before it stay learnt.

        Parameters
        ----------
        lines : path or iterable of str or bytes
            A file of VW text, or its lines.

        Returns
        -------
        self
        """
        with self.lock.changing():
            is_blank = self._model is None
            if is_blank:
                self._use(Model.untrained(_model_flags(self.flags)))
            learner, n_lines = self._fitted().engine.learner, 0
            try:
                for answers in self._answers(lines, learning=True):
                    n_lines = answers.scores.batch.lines_before + answers.scores.batch.n_lines
                    is_blank &= not answers.scores.n_done
            finally:
                self._model = None if is_blank else self._model
            learner.turns += n_lines
        return self

    def predict_one(self, line: Line) -> Any:
        """Predict for one line what ``-p`` would write.

        Parameters
        ----------
        line : str or bytes
            One row, such as ``1 |user u1 |item i9``.

        Returns
        -------
        float, int or str
            A number, a sign under ``--binary``, or a class under ``--oaa``.
        """
        with self.lock.reading():
            batch = self._plain_row(line, learning=False)
            answers = next(self._predictor.answers(batch, False)) if batch else None
        if answers and not answers.error:
            return answers.predictions[0]
        return self.predict([line]).item()

    def predict(self, lines: Lines) -> NDArray[Any]:
        """Predict for each line what ``-p`` would write.

        Parameters
        ----------
        lines : path or iterable of str or bytes
            A file of VW text, or its lines.

        Returns
        -------
        ndarray of shape (n_rows,)
            Numbers, signs under ``--binary``, or classes under ``--oaa``.
        """
        pieces = [_done(a, a.predictions) for a in self._scored(lines)]
        values = np.concatenate([np.empty(0), *pieces])
        return self.classes_[values.astype(int)] if self._predictor.classes else values

    def predict_proba_one(self, line: Line) -> dict[Any, float]:
        """Predict each class's probability for one line. The model needs logistic loss.

        Parameters
        ----------
        line : str or bytes
            One row, such as ``1 |user u1 |item i9``.

        Returns
        -------
        dict
            The probabilities, by class.
        """
        with self.lock.reading():
            engine = self._fitted().engine
            if engine.settings.loss == "logistic" and (batch := self._plain_row(line, False)):
                [positive] = linked("logistic", engine.score(batch).shown)
                return {-1: 1 - positive, 1: positive}
        return dict(
            zip(self.classes_.tolist(), self.predict_proba([line])[0].tolist(), strict=True)
        )

    def predict_proba(self, lines: Lines) -> NDArray[np.float64]:
        """Predict each class's probability for each line. The model needs logistic loss.

        Parameters
        ----------
        lines : path or iterable of str or bytes
            A file of VW text, or its lines.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            The columns are in the order of `classes_`.
        """
        settings = self._fitted().engine.settings
        if settings.loss != "logistic":
            raise SettingsError(f"probabilities need logistic loss, not {settings.loss} loss")
        pieces = [self._probabilities(answers) for answers in self._scored(lines)]
        return np.concatenate([np.empty((0, len(self.classes_))), *pieces])

    def _probabilities(self, answers: Answers) -> Floats:
        settings, scores = self._fitted().engine.settings, answers.scores
        if not self._predictor.classes:
            positive = _done(answers, linked("logistic", scores.shown))
            return np.column_stack([1 - positive, positive])
        if settings.link != "identity":  # which has been applied to the shown scores
            limits = (settings.low, settings.high) if settings.fixed_range else (None, np.inf)
            np.clip(scores.raw, *limits, out=np.asarray(scores.shown))
        each = self._predictor.classes.probabilities(scores, answers.first)[0]
        return _done(answers, np.reshape(each, (-1, settings.outputs)))

    @property
    def is_multiclass(self) -> bool:
        return "oaa" in self._fitted().flags

    @property
    def has_probabilities(self) -> bool:
        return self._fitted().engine.settings.loss == "logistic"

    @property
    def is_classifier(self) -> bool:
        model = self._fitted()
        has_class_loss = model.engine.settings.loss in ("logistic", "hinge")
        return has_class_loss or self.is_multiclass or "binary" in model.flags

    def labelled_predictions(self, lines: Lines) -> Iterator[tuple[Floats, Floats, Floats]]:
        """Yield labels, predictions and weights for `Metrics.update`. A missing label is NaN.

        A classifier without probabilities gives a score for each class in their place.
        """
        for answers in self._scored(lines):
            rows = rows_of(answers.scores.batch)
            labels, weights = _done(answers, rows["label"]), _done(answers, rows["weight"])
            if self.is_multiclass:
                labels -= self._fitted().engine.settings.first_class
            elif self.is_classifier:
                labels = np.heaviside(labels, 0)
            yield labels, self._measured(answers), weights

    def _measured(self, answers: Answers) -> Floats:
        settings, shown = self._fitted().engine.settings, answers.scores.shown
        if self.has_probabilities:
            return self._probabilities(answers)
        if self.is_multiclass:
            return _done(answers, np.reshape(shown, (-1, settings.outputs)))
        if self.is_classifier:
            return np.outer(_done(answers, shown), [-1, 1])
        if settings.loss == "poisson":  # whose score is the logarithm of the count, under any link
            return _done(answers, linked("poisson", shown))
        return _done(answers, answers.predictions)

    def explain_one(self, line: Line, label: Any = None) -> dict[str, float]:
        """Split one line's score, before it is clamped or linked, into named parts.

        Parameters
        ----------
        line : str or bytes
            One row, such as ``1 |user u1 |item i9``.
        label : optional
            Under ``--oaa``, the class whose score to explain. By default, the predicted one.

        Returns
        -------
        dict
            Each feature's contribution, the largest first.
        """
        [parts] = self.contributions([line], None, label)
        return parts.by_name()

    def contributions(self, lines: Lines, top: int | None, label: Any) -> Iterator["Contributions"]:
        """Yield the `top` parts of each row's score, for a few rows at a time."""
        from streamlearn.vw.explaining import contributions

        with self.lock.reading():
            model = self._fitted()
            reader = text_reader(model.flags | {"testonly": True, "audit": True}, 1)
            for answers in self._answers(lines, False, reader):
                classes = list(map(str, self.classes_)) if self._predictor.classes else []
                yield from contributions(model, classes, answers, top, label)

    def _plain_row(self, line: Line, learning: bool) -> Batch | None:
        """Parse a line for the fast path, which takes one good row and a model with one output."""
        if "oaa" in self._fitted().flags:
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
        self._fitted()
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
    flags = parse(shlex.split(_FlagText().check("flags", text)))
    if others := flags.keys() - SAVED_NAMES:
        raise SettingsError(f"--{min(others)} belongs to a run of `streamlearn vw`, not to a model")
    return flags


def _done(answers: Answers, values: Any) -> Floats:
    """Of values for a whole batch, return those of the rows that `answers` covers."""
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
