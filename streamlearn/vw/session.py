"""One run of the `vw` command: open everything, make the passes, save and report."""

import errno
import os
import sys
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing
from typing import Any, BinaryIO

from streamlearn._core.batch import Batch
from streamlearn._core.linear import linked
from streamlearn._core.report import binarise, prediction_lines
from streamlearn.data.pipeline import default_threads
from streamlearn.data.replay import Replay, is_stream
from streamlearn.data.streams import source_name
from streamlearn.data.vw_text import TextReader
from streamlearn.errors import BadRowError, DataError, SettingsError
from streamlearn.files import refuse_overlap, replacing, scratch_file
from streamlearn.models.file import ModelFile, open_model
from streamlearn.training.early_stopping import EarlyStopping
from streamlearn.vw.checks import Checks, input_warnings
from streamlearn.vw.flags import Flags
from streamlearn.vw.model import Model, load_model, new_model
from streamlearn.vw.progress import Progress
from streamlearn.vw.readable import write_readable
from streamlearn.vw.translate import text_options

_MODEL_OUTPUTS = ("final_regressor", "readable_model")
_ROW_OUTPUTS = ("predictions", "raw_predictions")


def run(flags: Flags) -> None:
    with ExitStack() as cleanup:  # outputs take their places only if all goes well
        session = Session(flags, cleanup)
        session.make_passes()
        session.save()
    session.summarise()


class Session:
    def __init__(self, given: Flags, cleanup: ExitStack) -> None:
        self._cleanup = cleanup
        self._say: Callable[[str], None] = (lambda _: None) if "quiet" in given else _to_stderr
        self._training = "testonly" not in given
        self._paths: list[str] = given.get("data", [])
        self._passes: int = given.get("passes", 1)
        self._saves = any(name in given for name in _MODEL_OUTPUTS)
        cache_path = _cache_path(given)
        targets = _output_paths(given)
        _check_paths(given, cache_path, targets)

        self._model = self._first_model(given)
        self._flags = flags = self._model.flags
        live = any(map(is_stream, self._paths or ["-"]))
        self._outputs = {
            name: cleanup.enter_context(replacing(path, live=live and name in _ROW_OUTPUTS))
            for name, path in targets.items()
        }
        self._reader = TextReader(text_options(flags), flags.get("threads") or default_threads())
        self._batches = self._input(cache_path)

        wants_holdout = self._passes > 1 or flags.get("holdout_after", 0) > 0
        self._holds_out = wants_holdout and "holdout_off" not in flags
        self._stopping = EarlyStopping(flags.get("early_terminate", 3))
        self._best: BinaryIO | None = None
        self._progress = Progress(self._say)
        self._checks = Checks(self._model.engine.settings, "binary" in flags)

    def _first_model(self, given: Flags) -> Model:
        if "initial_regressor" in given:
            with open_model(given["initial_regressor"]) as file:
                return load_model(file, given, scoring_only=not (self._training or self._saves))
        if not self._training:
            raise SettingsError("-t needs a model to test: add -i MODEL")
        return new_model(given)

    def _input(self, cache_path: str | None) -> Callable[[], Any]:
        if not cache_path and self._passes == 1:
            only_converts = "initial_regressor" in self._flags and self._saves and os.isatty(0)
            return lambda: self._reader.batches(self._paths or ([] if only_converts else ["-"]))
        temp_dir = self._flags.get("temp_dir")
        replay = Replay(self._reader, self._paths, cache_path, temp_dir, self._say, self._cleanup)
        if "kill_cache" not in self._flags:
            replay.reuse_cache()
        return replay.batches

    def make_passes(self) -> None:
        self._introduce()
        while self._stopping.passes < self._passes and not self._stopping.should_stop:
            is_first, before = not self._stopping.passes, self._progress.figures()
            with closing(self._batches()) as batches:
                for batch in batches:
                    if is_first:
                        _warn(self._checks.on_batch(batch))
                    self._process(batch)
            total = self._progress.figures()
            if is_first:
                self._require_something_learnt(total.labelled)
                _warn(self._checks.after_first_pass(total, self._training))
            self._end_pass(
                total.held_loss - before.held_loss, total.held_weight - before.held_weight
            )

    def _process(self, batch: Batch) -> None:
        flags, engine = self._flags, self._model.engine
        if self._holds_out:
            batch.hold_out(flags.get("holdout_period", 10), flags.get("holdout_after", 0))
        process = engine.learn if self._training else engine.score
        scores = process(batch, self._skip if "skip_bad_rows" in flags else None)
        losses = engine.learner.losses(scores)
        if "binary" in flags:
            predictions = binarise(scores, losses)
        else:
            predictions = linked(engine.settings.link, scores.shown)
        for name, values in zip(_ROW_OUTPUTS, (predictions, scores.raw), strict=True):
            if file := self._outputs.get(name):
                file.write(prediction_lines(scores, values))
                file.flush()
        self._progress.add(scores, predictions, losses)

    def _skip(self, error: BadRowError) -> None:
        if not self._stopping.passes:
            self._reader.counts["skipped_rows"] += 1
            self._reader.first_skipped = self._reader.first_skipped or str(error)

    def _require_something_learnt(self, labelled: float) -> None:
        only_predicts = "initial_regressor" in self._flags and "final_regressor" not in self._flags
        if not self._training or only_predicts:
            return
        names = ", ".join(map(source_name, self._paths or ["-"]))
        _warn(input_warnings(self._reader) if labelled <= 0 else ())
        if not self._checks.n_rows:
            raise DataError(f"{names}: there are no rows to learn from")
        if labelled <= 0:
            raise DataError(
                f"{names}: no row to learn from has a label and an importance above 0\n"
                "Start each line with its label and a space; or, to predict, pass -t -i MODEL."
            )
        if not self._checks.n_features and not self._reader.options.ignored:
            raise DataError(f"{names}: no row has a feature; write lines such as `1 | price:3 red`")

    def _end_pass(self, held_loss: float, held_weight: float) -> None:
        engine = self._model.engine
        if self._training:
            decay = self._flags.get("decay_learning_rate", 1)
            engine.update_state(rate=engine.learner.state["rate"] * decay)
        self._progress.shows_holdout = self._holds_out
        is_best = self._stopping.record(held_loss / held_weight if held_weight > 0 else None)
        if is_best and self._saves and self._stopping.passes < self._passes:
            # On disk, as a copy in memory would double the largest thing that we hold.
            self._best = self._best or self._cleanup.enter_context(
                scratch_file(self._flags.get("temp_dir"))
            )
            self._best.seek(0)
            self._model.write(self._best)
            self._best.truncate()

    def save(self) -> None:
        if self._best and self._stopping.best_pass < self._stopping.passes:
            del self._model  # first, so that there is one table at a time
            self._model = load_model(ModelFile(self._best, "the best pass's model"), {})
        if file := self._outputs.get("final_regressor"):
            self._model.write(file)
        if file := self._outputs.get("readable_model"):
            passes = self._stopping.best_pass or self._stopping.passes
            write_readable(file, self._model, self._progress.figures(), passes)
        for file in self._outputs.values():
            file.flush()  # a full disk must show before any output takes its place

    def _introduce(self) -> None:
        settings = self._model.engine.settings
        lines = {
            "Reading datafile": ", ".join(map(source_name, self._paths or ["-"])),
            "Num weight bits": settings.bits,
            "learning rate": f"{self._model.engine.learner.state['rate']:g}",
            "initial_t": f"{settings.initial_t:g}",
            "power_t": f"{settings.power_t:g}",
        }
        self._say("\n".join(f"{name} = {value}" for name, value in lines.items()))

    def summarise(self) -> None:
        total, settings = self._progress.figures(), self._model.engine.settings
        loss, shown = total.loss / total.labelled if total.labelled > 0 else 0, None
        if self._stopping.best_pass:
            loss, shown = self._stopping.best_loss, f"{self._stopping.best_loss:.6f} h"
        elif self._holds_out:
            shown = "undefined (no holdout)"
        name = "log loss" if settings.loss == "logistic" else f"{settings.loss} loss"
        name = "error rate" if "binary" in self._flags else name
        self._progress.summarise(settings, self._stopping.passes, shown, name)
        if zeros := self._reader.counts["zero_labels"]:
            self._say(f"labels of 0 read as the negative class = {zeros}")
        _warn([*input_warnings(self._reader), *self._checks.at_end(total, loss)])


def _to_stderr(text: str) -> None:
    print(text, file=sys.stderr)


def _warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        _to_stderr(f"warning: {warning}")


def _cache_path(flags: Flags) -> str | None:
    named: list[str] = flags.get("cache_file", [])
    if len(named) > 1:
        raise SettingsError("give one --cache_file; it can hold any number of data files")
    first = flags.get("data", ["-"])[0]
    return (
        named[0]
        if named
        else f"{first}.cache"
        if "cache" in flags and not is_stream(first)
        else None
    )


def _output_paths(flags: Flags) -> dict[str, str]:
    """Outputs take their places in reverse order, so the model goes last."""
    paths = {name: flags[name] for name in (*_MODEL_OUTPUTS, *_ROW_OUTPUTS) if name in flags}
    return {name: "-" if path == "stdout" else path for name, path in paths.items()}


def _check_paths(flags: Flags, cache_path: str | None, targets: dict[str, str]) -> None:
    data = flags.get("data", ["-"])
    for path in data:
        if path != "-" and not os.path.exists(path):
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
    written = [*targets.values(), *filter(None, [cache_path])]
    refuse_overlap(data, written)
    if "initial_regressor" in flags:  # updating a model in place is fine
        others = [path for path in written if path != targets.get("final_regressor")]
        refuse_overlap([flags["initial_regressor"]], others)
