"""A run over files or a pipe: passes, the holdout, and the choice of the pass to keep."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from itertools import chain
from typing import Any, BinaryIO

from streamlearn._core.batch import Batch
from streamlearn.atomic_write import scratch_file
from streamlearn.errors import BadRowError, DataError, SettingsError
from streamlearn.io.model_file import ModelFile
from streamlearn.io.streams import source_name
from streamlearn.models.linear.sgd.engine import Engine
from streamlearn.training.early_stopping import EarlyStopping
from streamlearn.vw.answers import Answers
from streamlearn.vw.checks import Checks, indexing_warnings, input_warnings
from streamlearn.vw.flags import Flags
from streamlearn.vw.model import Counters
from streamlearn.vw.paths import cache_path
from streamlearn.vw.replay import Replay, is_stream
from streamlearn.vw.session import Session, warn


def run(flags: Flags, kind: type["Passes"]) -> None:
    with ExitStack() as cleanup:
        passes = kind(Session(flags, cleanup), cleanup)
        passes.make()
        passes.save()
    passes.summarise()


class Passes:
    def __init__(self, session: Session, cleanup: ExitStack) -> None:
        self.session, self._cleanup = session, cleanup
        self.flags, self.reader = flags, reader = session.flags, session.reader
        self._paths: list[str] = flags.get("data", [])
        self.source = ", ".join(map(source_name, self._paths or ["-"]))
        self.max_passes: int = flags.get("passes", 1)
        self._only_converts = (
            session.saves
            and not (self._paths or cache_path(flags) or session.would_lose_a_model())
            and ("no_stdin" in flags or ("initial_regressor" in flags and os.isatty(0)))
        )
        self.batches = self._input()
        wants_holdout = self.max_passes > 1 or flags.get("holdout_after", 0) > 0
        self.holds_out = wants_holdout and "holdout_off" not in flags
        self._stopping = EarlyStopping(flags.get("early_terminate", 3))
        self._best: BinaryIO | None = None
        self._checks = Checks(session.model.engine.settings, "binary" in flags, reader)
        self._parallel = None
        if flags.get("learners", 1) > 1:
            # Imported here, since its thread pool is slow to import.
            from streamlearn.models.linear.sgd.parallel import ParallelSGD

            self._parallel = ParallelSGD(flags["learners"])

    def _input(self) -> Callable[[], Any]:
        flags, cache = self.flags, cache_path(self.flags)
        needs_text = self.reader.options.feature_names  # as a cache holds no names
        if needs_text and cache and not self._paths:
            raise SettingsError("a cache holds no names; give the data with -d")
        if "audit" in flags and self.max_passes > 1 and any(map(is_stream, self._paths or ["-"])):
            raise SettingsError("--audit reads the text in every pass, so give it a file")
        if "audit" in flags or self._only_converts or (not cache and self.max_passes == 1):
            stdin = [] if "no_stdin" in flags or self._only_converts else ["-"]
            return lambda: self._parse_again(self._paths or stdin)
        say, temp_dir = self.session.say, flags.get("temp_dir")
        replay = Replay(self.reader, self._paths, cache, temp_dir, say, self._cleanup)
        replay.reads_stdin = "no_stdin" not in flags
        if "kill_cache" not in flags and not needs_text:
            replay.reuse_cache()
        return replay.batches

    def _parse_again(self, paths: list[str]) -> Iterator[Batch]:
        self.reader.counts.clear()
        return self.reader.batches(paths, self._obey_save_command)

    def _obey_save_command(self) -> None:
        if self._parallel:
            raise SettingsError("a save command needs the rows in order; leave out --learners")
        if self.session.training and self.session.progress.totals().labelled > 0:
            self.session.checkpoint()

    def make(self) -> None:
        session = self.session
        session.introduce(self.source)
        while session.passes < self.max_passes and not self._stopping.should_stop:
            is_first, before, self._n_lines = not session.passes, session.progress.totals(), 0
            with closing(self.batches()) as batches:
                for answers in session.reported(self._answers(map(self._prepared, batches))):
                    if answers.error:
                        self._skip_or_raise(answers.error)
            total = session.progress.totals()
            if is_first and not self._only_converts:
                self._require_something_learnt(total.labelled - before.labelled)
                warn(self._checks.after_first_pass(total, session.training))
                warn(indexing_warnings(session.predictor.lines_misread))
            session.model.engine.learner.turns += self._n_lines + 1  # in VW, the end takes a turn
            self._end_pass(
                total.holdout_loss - before.holdout_loss,
                total.holdout_weight - before.holdout_weight,
            )

    def _prepared(self, batch: Batch) -> Batch:
        flags, self._n_lines = self.flags, batch.lines_before + batch.n_lines
        if not self.session.passes:
            warn(self._checks.on_batch(batch))
        if self.holds_out:
            period, after = flags.get("holdout_period", 10), flags.get("holdout_after", 0)
            self.session.predictor.hold_out(batch, period, after)
        return batch

    def _answers(self, batches: Iterator[Batch]) -> Iterator[Answers]:
        session, predictor = self.session, self.session.predictor
        for batch in batches:
            if self._parallel and session.training and predictor.has_settled_classes:
                rest = chain([batch], batches)
                for pieces in self._parallel.map(session.model.engine, predictor.learnt_by, rest):
                    yield from pieces
            else:
                yield from predictor.answers(batch, session.training)

    def _skip_or_raise(self, error: Exception) -> None:
        if "skip_bad_rows" not in self.flags or not isinstance(error, BadRowError):
            raise error
        if not self.session.passes:
            self.reader.counts["skipped_rows"] += 1
            self.reader.first_skipped = self.reader.first_skipped or str(error).split("\n")[0]

    def _require_something_learnt(self, labelled: float) -> None:
        saves_model = self.flags.keys() & {"final_regressor", "export_vw"}
        if not self.session.training or ("initial_regressor" in self.flags and not saves_model):
            return
        warn(input_warnings(self.reader) if labelled <= 0 else ())
        if not self._checks.n_rows:
            converts = "initial_regressor" in self.flags and not self._paths
            advice = "\nTo convert a model without learning, pass --no_stdin." if converts else ""
            raise DataError(f"{self.source}: there are no rows to learn from{advice}")
        if labelled <= 0:
            raise DataError(
                f"{self.source}: no row to learn from has a label and an importance above 0\n"
                "Start each line with its label and a space; or, to predict, pass -t -i MODEL."
            )
        if not self._checks.n_features and not self.reader.options.ignored:
            if not self.reader.options.events:  # whose costs can be learnt without features
                raise DataError(
                    f"{self.source}: no row has a feature; write lines such as `1 | price:3 red`"
                )
            warn(["no event has a feature, so all get the same decision"])

    def _end_pass(self, holdout_loss: float, holdout_weight: float) -> None:
        session, engine = self.session, self.session.model.engine
        session.passes += 1
        if session.training and not self._only_converts:
            decay = self.flags.get("decay_learning_rate", 1)
            engine.update_state(rate=engine.learner.state["rate"] * decay)
            if "predict_only_model" in self.flags:
                engine.learner.settle()
        if not self._only_converts:
            session.note_progress()
        if "save_per_pass" in self.flags:
            session.checkpoint(f".{session.model.counters.passes}")
        session.progress.shows_holdout = self.holds_out
        is_best = self._stopping.record(
            holdout_loss / holdout_weight if holdout_weight > 0 else None
        )
        if is_best and session.saves and session.passes < self.max_passes:
            # On disk, as a copy in memory would double the largest thing that we hold.
            self._best = self._best or self._cleanup.enter_context(
                scratch_file(self.flags.get("temp_dir"))
            )
            self._best.seek(0)
            session.model.write(self._best)
            self._best.truncate()

    def save(self) -> None:
        if self._best and self._stopping.best_pass < self._stopping.passes:
            model, file = self.session.model, ModelFile(self._best, "the best pass's model")
            del model.engine  # first, so that there is one table at a time
            model.engine = Engine.restored(file.meta["state"]["engine"], file)
            model.counters = Counters(**file.meta["state"]["counters"])
            model.take_policy_state(file.meta["state"])
        self.session.save()

    def summarise(self) -> None:
        total = self.session.progress.totals()
        loss, shown = total.loss / total.labelled if total.labelled > 0 else 0, None
        if self._stopping.best_pass:
            loss, shown = self._stopping.best_loss, f"{self._stopping.best_loss:.6f} h"
        elif self.holds_out:
            shown = "undefined (no holdout)"
        self.session.summarise(shown)
        warn(input_warnings(self.reader))
        if "preserve_performance_counters" not in self.flags:  # which lack the labels' variance
            warn(self._checks.at_end(total, loss))
