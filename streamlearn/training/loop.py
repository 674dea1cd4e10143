"""The training loop of every online learner: passes, shuffling, and stopping on a holdout."""

from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from streamlearn._core.batch import Batch
from streamlearn.atomic_write import scratch_file
from streamlearn.errors import BadRowError, DivergedError
from streamlearn.features.targets import Target, no_labelled_rows
from streamlearn.io.batch_arrays import in_pieces, taken
from streamlearn.io.block import Floats
from streamlearn.io.formats.part import OrderNeededError
from streamlearn.io.pipeline import ordered_map
from streamlearn.io.source import Source
from streamlearn.io.spool import Spool
from streamlearn.training.examples import Examples
from streamlearn.training.intervals import HeldOut
from streamlearn.training.job import Callbacks, Job, Progress, Summary
from streamlearn.training.late_labels import LateExamples
from streamlearn.training.learner import Learner, OnlineLearner, Schedule, Solver
from streamlearn.training.metrics import Metrics, figures_of
from streamlearn.training.passes import (
    SMALL_BYTES,
    pass_seed,
    passes_to_test,
    stopping_for,
)
from streamlearn.training.recent import Recent
from streamlearn.training.scoring import (
    metrics_for,
    record,
    show_to,
    summed_loss,
    tested,
    tested_on_batches,
)
from streamlearn.training.split_choice import splitter_for
from streamlearn.training.splitters import Splitter, StreamingHoldout, holdout_share

MAX_CROSS_VALIDATED_ROWS = 1_000  # a tenth of so few rows would stop the passes by chance
MOST_REHEARSED_ROWS = 10_000  # with more, the first pass shows the errors of the last well enough
QUANTILE_BATCHES = 16  # of shuffled rows, which are enough to place a quantile
PROGRESSIVE = "each row before it was learnt"

_Answers = tuple[float, list[tuple[Batch, Floats]]]  # the mean loss, and each batch's predictions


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


class PassSearch(NamedTuple):
    """How the search for the number of passes ended."""

    summary: Summary
    metrics: Metrics  # of the test that the summary reports
    finish: Callable[[], None]  # takes the learner to its best pass, with every row learnt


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
        may_skip_spool, calibrates = not self.schedule.in_parallel, self._calibrates
        if calibrates:
            examples.keep_unthinned(self._new_spool)
        repeated = None  # the rows, if they are learnt more than once
        rehearsal = None
        if passes == 1 and may_skip_spool and not self.schedule.shuffle:
            metrics = one_pass(examples)
        elif passes == 1 and may_skip_spool and (direct := self._without_spool(one_pass)):
            examples, metrics = direct
        elif passes and not holds_out:
            spool = self._spooled()
            rehearsal = self._rehearsed(spool, passes)
            metrics = self._pass(spool, 1)
            for number in range(2, passes + 1):
                self._pass(spool, number)
            if passes > 1:
                repeated, tested_on = spool, f"{PROGRESSIVE}, in the first pass"
        else:
            search = self.try_passes(self._spooled())
            if self.schedule.only_testing:
                return search.summary
            search.finish()
            return search.summary._replace(figures=figures_of(self._fit_intervals(search.metrics)))
        require_labels(examples)
        if calibrates:
            self._calibrate(examples, repeated)
        if self.valid:
            metrics, tested_on = tested(self.learner, self.valid), self.valid.source.name
            require_labels(self.valid)
        if rehearsal:
            self._fit_intervals(rehearsal)
        metrics = self._fit_intervals(metrics)
        return _summary(examples, passes or 1, metrics, tested_on)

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
        held_out = self._new_spool()
        for number in range(1, passes + 1):
            stage = f"measuring errors, pass {number}"
            self._pass(spool, number, share, held_out if number == 1 else None, stage)
        if self._calibrates and self.schedule.shuffle:
            with self.job.callbacks.changing():
                learner.calibrate(lambda: self._batches(spool, held_share=share))
        metrics = tested_on_batches(learner, self._batches(held_out))
        with self.job.callbacks.changing():
            learner.forget()
        return metrics

    @cached_property
    def _calibrates(self) -> bool:
        """Not a resumed model, nor one that follows a stream: their later rows count for more."""
        is_following = self.examples.source.is_stream and not self.schedule.shuffle
        return not (self.learner.rows_learnt or is_following)

    def _calibrate(self, examples: Examples, spool: Spool | None) -> None:
        if rows := examples.unthinned or (spool if self.schedule.shuffle else None):
            with self.job.callbacks.changing():
                self.learner.calibrate(lambda: self._batches(rows))

    def _calibrate_quantile(self, spool: Spool, held_share: float = 0) -> None:
        """Its intercept wanders, so held-out rows must test it calibrated, as it will end."""
        if self.learner.quantile and self._calibrates and self.schedule.shuffle:
            shuffled = partial(self._batches, spool, self.schedule.seed, held_share)
            with self.job.callbacks.changing():
                self.learner.calibrate(lambda: islice(shuffled(), QUANTILE_BATCHES))

    def _without_spool(
        self, one_pass: Callable[[Examples], Metrics]
    ) -> tuple[Examples, Metrics] | None:
        """One shuffled pass straight from the file, if it allows that. A false start is undone."""
        if self.learner.rows_learnt or (examples := self.examples.shuffled()) is None:
            return None
        examples.keep_unthinned(self._new_spool)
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

    def _new_spool(self) -> Spool:
        return self.files.enter_context(Spool(self.job.temp_dir, self.schedule.seed))

    def _spooled(self) -> Spool:
        spool, is_stream = self._new_spool(), self.examples.source.is_stream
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
            self._pass(spool, 1, stage="learning the rows before a bad one")
            raise
        require_labels(self.examples)
        return spool

    def try_passes(self, spool: Spool) -> PassSearch:
        """Add passes while they lower the loss on held-out rows, or make those of the schedule."""
        learner, held_out, share = (
            self.learner,
            self._new_spool(),
            0.0 if self.valid else holdout_share(len(spool)),
        )
        for _, batch in self.valid or ():
            held_out.append(batch)
        calibrates = self._calibrates
        refit = self._pass_bytes(spool) <= SMALL_BYTES and not learner.rows_learnt
        # A few large errors rule a regression's loss. For classes, folds gained nothing.
        is_regression = not learner.target.n_classes
        solver = None if self.schedule.passes else self.schedule.solver
        if solver and not (refit and (share or held_out) and solver.suits(self._batches(spool))):
            solver = None
        may_fold = is_regression and not (self.schedule.passes or self.splitter.is_by_time)
        if refit and share and may_fold and len(spool) <= MAX_CROSS_VALIDATED_ROWS:
            return self._cross_validated(spool, solver)
        kept = self.files.enter_context(scratch_file(self.job.temp_dir))

        progressive = self._pass(spool, 1, share, held_out)
        if self.valid:
            require_labels(self.valid)
        for done, is_best, loss, metrics in self._trials(spool, share, held_out or spool):
            if done == 1 or is_best:
                best, least, best_metrics = done, loss, metrics
                if not refit:
                    learner.write_weights(kept)
            if held_out:
                self.job.callbacks.note(f"pass {done}: held-out loss {metrics.loss:.5g}")
        optimum = None
        for index in self._optima(solver, spool, share):
            loss, metrics = self._test(held_out)
            if loss < least:
                optimum, least, best_metrics = index, loss, metrics

        def finish() -> None:
            if refit and (share or best < done or solver):
                self._refit(spool, best, solver, optimum)
            elif not refit:
                if best < done:
                    with self.job.callbacks.changing():
                        learner.read_weights(kept)
                if share:
                    self._pass(held_out, best, stage="held-out rows")
            if calibrates:
                self._calibrate(self.examples, spool)

        tested_on = self.valid.source.name if self.valid else self.splitter.name
        if not held_out and not self.schedule.only_testing:
            best_metrics = progressive
            tested_on = f"{PROGRESSIVE}, in the first pass"
        return PassSearch(
            _summary(self.examples, best, best_metrics, tested_on), best_metrics, finish
        )

    def _pass_bytes(self, spool: Spool) -> int:
        return spool.n_bytes + len(spool) * self.schedule.added_row_bytes

    def _trials(
        self, spool: Spool, held_share: float, tested_on: Spool
    ) -> Iterator[tuple[int, bool, float, Metrics]]:
        """Go on from a first pass while the loss falls.

        Gives each test's passes, whether it is the best so far, its loss and its metrics.
        """
        done, stopping = 1, stopping_for(self._pass_bytes(spool))
        tests = passes_to_test(self._pass_bytes(spool), self.learner.max_passes)
        for passes in [self.schedule.passes] if self.schedule.passes else tests:
            for number in range(done + 1, passes + 1):
                self._pass(spool, number, held_share)
            done = passes
            self._calibrate_quantile(spool, held_share)
            loss, metrics = self._test(tested_on)
            yield passes, stopping.record(loss), loss, metrics
            if stopping.should_stop:
                break

    def _optima(self, solver: Solver | None, spool: Spool, held_share: float = 0) -> Iterator[int]:
        """Give the learner each of the solver's optima in turn."""
        optima = solver.optima(self._batches(spool, held_share=held_share)) if solver else []
        for index, take in enumerate(optima):
            with self.job.callbacks.changing():
                take()
            yield index

    def _refit(self, spool: Spool, passes: int, solver: Solver | None, optimum: int | None) -> None:
        self._start_again(spool, passes)
        if solver and optimum is not None:
            take = solver.optima(self._batches(spool))[optimum]
            with self.job.callbacks.changing():
                take()
            self.job.callbacks.note("an exact fit did better on held-out rows, and was kept")

    def _cross_validated(self, spool: Spool, solver: Solver | None) -> PassSearch:
        """Hold out every row once, and take the passes that do best over all folds."""
        whole, draws = spool.whole()
        # A few large groups can leave a fold empty.
        used, fold_of = np.unique(self.splitter.folds(draws, 0, len(whole)), return_inverse=True)
        folds, solved = [], dict[int, list[_Answers]]()
        for fold in range(len(used)):
            learnt, held_out = self._new_spool(), self._new_spool()
            learnt.append(taken(whole, np.flatnonzero(fold_of != fold)))
            held_out.append(taken(whole, np.flatnonzero(fold_of == fold)))
            self._start_again(learnt, 1, "cross-validating")
            trials = self._trials(learnt, 0, held_out)
            folds.append({passes: self._answers(held_out) for passes, *_ in trials})
            for index in self._optima(solver, learnt):
                solved.setdefault(index, []).append(self._answers(held_out))
        # A fold that stopped early counts as it then stood.
        results = {
            passes: [trials.get(passes, trials[max(trials)]) for trials in folds]
            for passes in max(folds, key=len)
        }
        best, optimum = min(results, key=lambda passes: _total(results[passes])), None
        chosen = results[best]
        for index, each in solved.items():
            if _total(each) < _total(chosen):
                optimum, chosen = index, each
        predictions = np.empty(len(whole))
        for fold, (_, answers) in enumerate(chosen):
            predictions[fold_of == fold] = np.concatenate([part for _, part in answers])
        # A user's summary is of the usual holdout, so that it compares with other learners'.
        share = 1 if self.schedule.only_testing else holdout_share(len(whole))
        held = np.flatnonzero(draws < share)
        metrics = metrics_for(self.learner)
        record(self.learner, metrics, taken(whole, held), predictions[held])
        metrics.held_out = HeldOut()  # intervals gain from the errors of every fold
        metrics.held_out.update(whole, self.learner.target.scaled(predictions))
        if self.on_test:
            self.on_test(metrics, taken(whole, held), predictions[held])
        summary = _summary(self.examples, best, metrics, self.splitter.name)

        def finish() -> None:
            self._refit(spool, best, solver, optimum)
            self._calibrate(self.examples, spool)

        return PassSearch(summary, metrics, finish)

    def _answers(self, spool: Spool) -> _Answers:
        pairs = [(batch, self.learner.predict(batch)) for batch in self._batches(spool)]
        loss, weight = np.sum(
            [summed_loss(self.learner, *pair) for pair in pairs] or [(0, 0)], axis=0
        )
        return loss / (weight or 1), pairs

    def _start_again(self, spool: Spool, passes: int, stage: str = "all rows") -> None:
        with self.job.callbacks.changing():
            self.learner.forget()
        for number in range(1, passes + 1):
            self._pass(spool, number, stage=f"{stage}, pass {number}")

    def _pass(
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
        try:
            for batch, predictions in loop(
                self._batches(spool, seed, held_share, held_out), callbacks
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
        return metrics

    def _one_by_one(
        self, batches: Iterable[Batch], callbacks: Callbacks
    ) -> Iterator[tuple[Batch, Floats]]:
        for batch in batches:
            with callbacks.changing(len(batch)):
                predictions = self.learner.learn(batch)
            yield batch, predictions

    def _test(self, spool: Spool) -> tuple[float, Metrics]:
        metrics, totals = metrics_for(self.learner), np.zeros(2)
        for batch in self._batches(spool):
            predictions = self.learner.predict(batch)
            totals += summed_loss(self.learner, batch, predictions)
            if self.on_test:
                self.on_test(metrics, batch, predictions)
            record(self.learner, metrics, batch, predictions)
        return totals[0] / (totals[1] or 1), metrics

    def _batches(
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


def _summary(examples: Examples, passes: int, metrics: Metrics, tested_on: str) -> Summary:
    figures = figures_of(metrics)
    n_unlabelled = 0 if isinstance(examples, LateExamples) else examples.n_unlabelled
    return Summary(examples.n_labelled, n_unlabelled, passes, figures, tested_on)


def _total(folds: list[_Answers]) -> float:
    return sum(loss for loss, _ in folds)


def require_labels(examples: Examples) -> None:
    is_waiting = examples.source.is_stream and examples.goes_on and examples.n_unlabelled
    if not (examples.n_labelled or is_waiting or isinstance(examples, LateExamples)):
        raise no_labelled_rows(examples.source, is_supervised=_has_labels(examples.learner))


def _has_labels(learner: Learner) -> bool:
    return type(learner.target) is not Target
