"""One run of the `vw` command: a model, the files that it writes, and the reports on it."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from typing import BinaryIO

from streamlearn._core.batch import Batch
from streamlearn._core.linear import MAX_ROW_FEATURES
from streamlearn._core.names import NamedBatch, SlotNames
from streamlearn.atomic_write import replacing
from streamlearn.errors import SettingsError
from streamlearn.io.model_file import ModelFile, is_vw_binary
from streamlearn.io.pipeline import default_threads
from streamlearn.vw import reductions
from streamlearn.vw.answers import Answers, Predictor
from streamlearn.vw.audit import Audit
from streamlearn.vw.binary import read_binary, write_binary
from streamlearn.vw.flags import Flags
from streamlearn.vw.model import Model
from streamlearn.vw.paths import MODEL_OUTPUTS, ROW_OUTPUTS, check_paths, output_paths
from streamlearn.vw.policies import PolicyPredictor
from streamlearn.vw.progress import Progress
from streamlearn.vw.readable import write_readable
from streamlearn.vw.replay import is_stream
from streamlearn.vw.translate import text_reader


def to_stderr(text: str) -> None:
    print(text, file=sys.stderr)


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        to_stderr(f"warning: {warning}")


class Session:
    """Its outputs take their places when `cleanup` closes, and only if all has gone well."""

    def __init__(
        self, given: Flags, cleanup: ExitStack, max_features: int = MAX_ROW_FEATURES
    ) -> None:
        self.say: Callable[[str], None] = (lambda _: None) if "quiet" in given else to_stderr
        self.training = "testonly" not in given
        self.saves = any(name in given for name in MODEL_OUTPUTS)
        self.passes = 0
        check_paths(given)
        self.model = self._first_model(given)
        if not self.training:  # as in VW, where this keeps L2 from shrinking a row's base
            self.model.engine.learner.settle()
        self.flags = flags = self.model.flags
        threads = 1 if "onethread" in flags else flags.get("threads") or default_threads()
        self.reader = text_reader(flags, threads)

        live = any(map(is_stream, flags.get("data", ["-"])))
        self._outputs = {
            name: cleanup.enter_context(replacing(path, live=live and name in ROW_OUTPUTS))
            for name, path in output_paths(flags).items()
        }
        kind = PolicyPredictor if reductions.chosen(flags) else Predictor
        self.predictor = kind(self.model, max_features)
        if "audit" in flags:
            self.predictor.step = Audit(self.model, cleanup.enter_context(replacing("-"))).step
        self.progress = Progress(self.say, flags, self.predictor, self.model.counters)
        settings = self.model.engine.settings
        name_bits = settings.bits - settings.factor_shift
        self._slot_names = SlotNames(name_bits) if "invert_hash" in flags else None

    def _first_model(self, given: Flags) -> Model:
        if "initial_regressor" not in given:
            if not self.training:
                raise SettingsError("-t needs a model to test: add -i MODEL")
            return Model.untrained(given)
        path, scoring_only = given["initial_regressor"], not (self.training or self.saves)
        with open(path, "rb") as file:
            if is_vw_binary(file):
                return read_binary(file, path, given, self.say, scoring_only)
            return Model.restored(ModelFile(file, path), given, scoring_only)

    def process(self, batch: Batch) -> Iterator[Answers]:
        """Answers and learns the rows, counts them, and writes their outputs."""
        return self.reported(self.predictor.answers(batch, self.training))

    def reported(self, pieces: Iterable[Answers]) -> Iterator[Answers]:
        forms = self.predictor.lines, self.predictor.raw_lines
        for answers in pieces:
            for name, lines in zip(ROW_OUTPUTS, forms, strict=True):
                if file := self._outputs.get(name):
                    file.write(lines(answers))
                    file.flush()
            if self._slot_names and isinstance(batch := answers.scores.batch, NamedBatch):
                crossing = self.model.engine.crossing(batch)
                self._slot_names.add(batch, crossing, answers.first, answers.scores.n_done)
            self.progress.add(answers)
            yield answers

    def note_progress(self) -> None:
        """Bring the model's counters up to date, before it is saved."""
        self.model.counters = self.progress.counters(self.passes)

    def would_lose_a_model(self) -> bool:
        """Whether saving now would put an untrained model in the place of a file."""
        flags = self.flags
        is_untrained = "initial_regressor" not in flags and not self.progress.totals().labelled
        paths = [flags[name] for name in flags.keys() & {"final_regressor", "export_vw"}]
        return is_untrained and any(map(os.path.isfile, paths))

    def checkpoint(self, suffix: str = "") -> None:
        """Save the model now, under its path and `suffix`, and go on."""
        self.note_progress()
        for name in self.flags.keys() & {"final_regressor", "export_vw"}:
            path = output_paths(self.flags)[name] + suffix
            if path != "-":
                with replacing(path) as file:
                    self._write(name, file)

    def save(self) -> None:
        for name, file in self._outputs.items():
            if name in MODEL_OUTPUTS:
                self._write(name, file)
            file.flush()  # a full disk must show before any output takes its place

    def _write(self, name: str, file: BinaryIO) -> None:
        resumable = "predict_only_model" not in self.flags
        if not resumable:
            self.model.engine.learner.settle()
        if name == "final_regressor":
            self.model.write(file, resumable)
        elif name == "export_vw":
            write_binary(file, self.model, resumable)
        else:
            names = self._slot_names if name == "invert_hash" else None
            write_readable(file, self.model, resumable, names)

    def introduce(self, source: str) -> None:
        settings = self.model.engine.settings
        lines = {
            "Reading datafile": source,
            "Num weight bits": self.flags.get("bit_precision", 18),
            "learning rate": f"{self.model.engine.learner.state['rate']:g}",
            "initial_t": f"{settings.initial_t:g}",
            "power_t": f"{settings.power_t:g}",
        }
        self.say("\n".join(f"{name} = {value}" for name, value in lines.items()))

    def summarise(self, holdout_loss: str | None = None) -> None:
        settings = self.model.engine.settings
        name = "log loss" if settings.loss == "logistic" else f"{settings.loss} loss"
        name = "error rate" if self.flags.keys() & {"binary", "oaa"} else name
        if reduction := reductions.chosen(self.flags):
            name = "cost above the least" if reduction == "csoaa" else "the policy's estimated cost"
        self.progress.summarise(settings, self.passes, holdout_loss, name)
        if zeros := self.reader.counts["zero_labels"]:
            self.say(f"labels of 0 read as the negative class = {zeros}")
