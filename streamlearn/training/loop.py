"""The training loop of every online learner: passes, shuffling, and stopping on a holdout."""

from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from streamlearn._core.batch import Batch
from streamlearn.errors import BadRowError, DivergedError
from streamlearn.features.targets import Target, no_labelled_rows
from streamlearn.io.batch_arrays import in_pieces
from streamlearn.io.block import Floats
from streamlearn.io.formats.part import OrderNeededError
from streamlearn.io.pipeline import ordered_map
from streamlearn.io.source import Source
from streamlearn.io.spool import Spool
from streamlearn.training.examples import Examples
from streamlearn.training.job import Callbacks, Job, Progress, Summary
from streamlearn.training.late_labels import LateExamples
from streamlearn.training.learner import Learner, OnlineLearner, Schedule
from streamlearn.training.metrics import Metrics, figures_of
from streamlearn.training.pass_search import FIRST_PASS, PROGRESSIVE, PassSearch, search_passes
from streamlearn.training.passes import (
    pass_seed,
)
from streamlearn.training.recent import Recent
from streamlearn.training.scoring import (
    metrics_for,
    record,
    show_to,
    tested,
    tested_on_batches,
)
from streamlearn.training.split_choice import splitter_for
from streamlearn.training.splitters import Splitter, StreamingHoldout, holdout_share

MOST_REHEARSED_ROWS = 10_000  # with more, the first pass shows the errors of the last well enough


def train(learner: OnlineLearner, source: Source, schedule: Schedule, job: Job) -> Summary:
    """Take the learner through the schedule, and test it on `job.valid` or on its own rows."""
    examples, valid = examples_for(learner, source, schedule, job)
    with ExitStack() as files:
        run = (schedule.run_class or Run)(learner, examples, valid, schedule, job, files)
        summary: Summary = run.summary()
    if not learner.has_learnt:
        raise no_labelled_rows(source, has_labels=True, is_supervised=_has_labels(learner))
    return summary


def examples_for(
    learner: Learner, source: Source, schedule: Schedule, job: Job
) -> tuple[Examples, Examples | None]:
    """Return the rows to learn, and the job's rows to test on."""
    options = schedule.records_names, schedule.thinned, schedule.seed, job.callbacks
    examples = Examples(source, learner, False, *options)
    if job.waiting is not None:
        examples = LateExamples(source, learner, False, *options, job.waiting)
    examples.adds_columns = job.add_columns
    return examples, Examples(job.valid, learner, is_test=True) if job.valid else None


@dataclass
class Run:
    """One run of the loop. `files` closes its temporary files."""

    learner: OnlineLearner
    examples: Examples
    valid: Examples | None
    schedule: Schedule
    job: Job
    files: ExitStack
    # Sees each batch's predictions, with the metrics of the test that they belong to.
    on_test: Callable[[Metrics, Batch, Floats], None] | None = None
    siblings: Sized = ()  # the runs that share the threads just now, this one included

    @cached_property
    def splitter(self) -> Splitter:
        schema = self.learner.encoder.schema
        return splitter_for(self.examples.source, schema, self.job, self.schedule.seed)

    def _needs_holdout(self) -> bool:
        """Return whether a given number of passes needs one, as progressive metrics would flatter.

        They do if a shuffled row can be scored after its copy, or after rows of a later time.
        """
        if self.valid:
            return False
        if self.schedule.holds_out or self.job.time or self.job.group:
            return True
        is_new = not self.learner.rows_learnt
        return self.schedule.shuffle and is_new and not self.splitter.is_random

    def summary(self) -> Summary:
        examples, passes = self.examples, self.schedule.passes
        holds_out = self._needs_holdout()
        tested_on = self.splitter.name if holds_out else PROGRESSIVE
        one_pass = self._with_holdout if holds_out else self.in_order
        may_skip_spool, calibrates = not self.schedule.in_parallel, self.calibrates
        if calibrates:
            examples.keep_unthinned(self.new_spool, passes == 1 and self.schedule.shuffle)
        repeated = None  # the rows, if they are learnt more than once
        rehearsal = None
        if passes == 1 and may_skip_spool and not self.schedule.shuffle:
            metrics = one_pass(examples)
        elif passes == 1 and may_skip_spool and (direct := self._without_spool(one_pass)):
            self.examples, metrics = direct
        elif passes and not holds_out:
            spool = self._spooled()
            rehearsal = self._rehearsed(spool, passes)
            metrics = self.learn_pass(spool, 1)
            for number in range(2, passes + 1):
                self.learn_pass(spool, number)
            if passes > 1:
                repeated, tested_on = spool, FIRST_PASS
        else:
            search = self.try_passes(self._spooled())
            if self.schedule.only_testing:
                return search.summary
            search.finish()
            return search.summary._replace(figures=figures_of(self._fit_intervals(search.metrics)))
        require_labels(self.examples)
        if calibrates:
            self.calibrate(repeated)
        if self.valid:
            metrics, tested_on = tested(self.learner, self.valid), self.valid.source.name
            require_labels(self.valid)
        if rehearsal:
            self._fit_intervals(rehearsal)
        metrics = self._fit_intervals(metrics)
        return self.summary_of(passes or 1, metrics, tested_on)

    def _fit_intervals(self, metrics: Metrics) -> Metrics:
        if not metrics.held_out:
            return metrics
        with self.job.callbacks.changing():
            return self.learner.fit_intervals(metrics)

    def _rehearsed(self, spool: Spool, passes: int) -> Metrics | None:
        """Make the passes without the holdout first, where intervals have no other measure."""
        learner, share = self.learner, holdout_share(len(spool))
        is_needed = learner.intervals and passes > 1 and not (self.valid or learner.has_learnt)
        if not (is_needed and share and len(spool) <= MOST_REHEARSED_ROWS):
            return None
        held_out = self.new_spool()
        for number in range(1, passes + 1):
            stage = f"measuring errors, pass {number}"
            self.learn_pass(spool, number, share, held_out if number == 1 else None, stage)
        if self.calibrates and self.schedule.shuffle:
            with self.job.callbacks.changing():
                learner.calibrate(lambda: self.batches(spool, held_share=share))
        metrics = tested_on_batches(learner, self.batches(held_out))
        with self.job.callbacks.changing():
            learner.forget()
        return metrics

    @cached_property
    def calibrates(self) -> bool:
        """Not a resumed model, nor one that follows a stream: their later rows count for more."""
        is_following = self.examples.source.is_stream and not self.schedule.shuffle
        return not (self.learner.rows_learnt or is_following)

    def calibrate(self, spool: Spool | None) -> None:
        if rows := self.examples.unthinned or (spool if self.schedule.shuffle else None):
            with self.job.callbacks.changing():
                self.learner.calibrate(lambda: self.batches(rows))

    def _without_spool(
        self, one_pass: Callable[[Examples], Metrics]
    ) -> tuple[Examples, Metrics] | None:
        """One shuffled pass straight from the file, if it allows that. A false start is undone."""
        if self.learner.rows_learnt or (examples := self.examples.shuffled()) is None:
            return None
        examples.keep_unthinned(self.new_spool, is_one_pass=True)
        try:
            return examples, one_pass(examples)
        except (OrderNeededError, BadRowError, DivergedError):
            # Shuffled rows have lost their line numbers, so the file is read again in order.
            with self.job.callbacks.changing():
                self.learner.forget()
                self.learner.target.reset_counts()
            return None

    def in_order(self, examples: Examples, holdout: StreamingHoldout | None = None) -> Metrics:
        """Learn the rows as they are read, except those that `holdout` sets aside."""
        learner, callbacks = self.learner, self.job.callbacks
        metrics, is_tested = metrics_for(learner, detailed=False), not (holdout or self.valid)
        if not (holdout or self.schedule.shuffle):
            callbacks.following()
        recent, n_before = Recent(), None
        for block, batch in examples:
            with callbacks.changing(len(batch)):
                if holdout:
                    holdout.split(batch, self.splitter.draws(block))
                    self._learn_released(holdout.release())
                if isinstance(examples, LateExamples):
                    (block, scores, batch, predictions, n_before), step = examples.learn(block), 1
                    callbacks.predicted(block, scores)
                elif callbacks.wants_predictions:
                    predictions, step = learner.learn(batch), 1
                    callbacks.predicted(block, predictions)
                else:
                    predictions, step = learner.learn_and_sample(batch, is_tested)
                if step == 1:
                    learner.note_errors(batch, predictions)
                if monitor := self.job.monitor:
                    show_to(monitor, learner, block, batch, predictions, n_before)
            if not holdout and predictions is not None and _has_labels(learner):
                record(learner, metrics, batch, predictions, step, recent)
            share, loss = examples.source.share_read(block), None if holdout else metrics.loss
            callbacks.progressed(
                Progress("learning", examples.n_labelled, share, loss, recent.loss)
            )
        if holdout:
            with callbacks.changing():
                self._learn_released(holdout.release(is_last=True))
        return metrics

    def _with_holdout(self, examples: Examples) -> Metrics:
        """One pass. The held-out rows test the learner, and are then learnt too."""
        holdout = StreamingHoldout(self.schedule.seed)
        try:
            self.in_order(examples, holdout)
            return tested_on_batches(
                self.learner, holdout.batches if self.learner.has_learnt else []
            )
        finally:
            with self.job.callbacks.changing():
                self._learn_released(holdout.batches)

    def _learn_released(self, batches: Iterable[Any]) -> None:
        """These rows were counted when they were read."""
        for batch in batches:
            self.learner.update_unscored(batch)

    def new_spool(self) -> Spool:
        return self.files.enter_context(Spool(self.job.temp_dir, self.schedule.seed))

    def _spooled(self) -> Spool:
        spool, is_stream = self.new_spool(), self.examples.source.is_stream
        is_split = not self.schedule.passes or self._needs_holdout()
        splitter = self.splitter if is_split else Splitter()
        try:
            for block, batch in self.examples:
                spool.append(batch, splitter.draws(block))
                if not is_stream and block.progress and spool.n_bytes > 1 << 20:
                    spool.check_room(block.progress)
                share = self.examples.source.share_read(block)
                self.job.callbacks.progressed(Progress("reading", self.examples.n_labelled, share))
        except BadRowError:
            self.learn_pass(spool, 1, stage="learning the rows before a bad one")
            raise
        require_labels(self.examples)
        return spool

    def try_passes(self, spool: Spool) -> PassSearch:
        """Add passes while they lower the loss on held-out rows, or make those of the schedule."""
        held_out = self.new_spool()
        if self.valid:
            for _, batch in self.valid:
                held_out.append(batch)
            require_labels(self.valid)
        return search_passes(self, spool, held_out)

    def summary_of(self, passes: int, metrics: Metrics, tested_on: str) -> Summary:
        examples = self.examples
        n_unlabelled = 0 if isinstance(examples, LateExamples) else examples.n_unlabelled
        return Summary(examples.n_labelled, n_unlabelled, passes, figures_of(metrics), tested_on)

    def learn_pass(
        self,
        spool: Spool,
        number: int,
        held_share: float = 0,
        held_out: Spool | None = None,
        stage: str | None = None,
    ) -> Metrics:
        metrics, callbacks = metrics_for(self.learner, detailed=False), self.job.callbacks
        seed = pass_seed(self.schedule.seed, number) if self.schedule.shuffle else None
        loop = self.schedule.in_parallel or self._one_by_one
        self.learner.is_repeating = self.schedule.passes != 1
        try:
            for batch, predictions in loop(
                self.batches(spool, seed, held_share, held_out), callbacks
            ):
                record(self.learner, metrics, batch, predictions)
                if number == 1 and not stage:  # the rows are new to the learner
                    self.learner.note_errors(batch, predictions)
                share = min(metrics.rows / (len(spool) * (1 - held_share)), 1)
                callbacks.progressed(
                    Progress(stage or f"pass {number}", metrics.rows, share, metrics.loss)
                )
        except (BadRowError, DivergedError) as error:  # a spooled row has lost its line
            cause = str(error).partition(": ")[2]
            raise type(error)(f"{self.examples.source.name}: {cause}") from None
        finally:
            self.learner.is_repeating = False
        return metrics

    def _one_by_one(
        self, batches: Iterable[Batch], callbacks: Callbacks
    ) -> Iterator[tuple[Batch, Floats]]:
        for batch in batches:
            with callbacks.changing(len(batch)):
                predictions = self.learner.learn(batch)
            yield batch, predictions

    def batches(
        self,
        spool: Spool,
        seed: int | None = None,
        held_share: float = 0,
        held_out: Spool | None = None,
    ) -> Iterator[Batch]:
        threads = self.examples.source.threads
        threads = max(threads // max(len(self.siblings), 1), 1)
        threads = min(threads, 2 if spool.n_bytes > 4 << 20 else 1)  # one reader keeps up
        most = self.learner.target.block_rows
        with closing(
            ordered_map(lambda read: read(), spool.batches(seed, held_share), threads)
        ) as pairs:
            for batch, others in pairs:
                if held_out is not None:
                    held_out.append(others)
                yield from in_pieces(batch, most)


def require_labels(examples: Examples) -> None:
    is_waiting = examples.source.is_stream and examples.goes_on and examples.n_unlabelled
    if not (examples.n_labelled or is_waiting or isinstance(examples, LateExamples)):
        raise no_labelled_rows(examples.source, is_supervised=_has_labels(examples.learner))


def _has_labels(learner: Learner) -> bool:
    return type(learner.target) is not Target
