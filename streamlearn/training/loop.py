"""Passes, shuffling and stopping on a holdout, for any learner of batches."""

from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamlearn._core.batch import Batch
from streamlearn.errors import BadRowError, DivergedError
from streamlearn.features.targets import no_labelled_rows
from streamlearn.files import scratch_file
from streamlearn.io.batch_arrays import in_pieces, rows_of, taken
from streamlearn.io.block import Floats
from streamlearn.io.formats.part import OrderNeededError
from streamlearn.io.pipeline import ordered_map
from streamlearn.io.spool import Spool
from streamlearn.training.early_stopping import EarlyStopping
from streamlearn.training.examples import Examples
from streamlearn.training.job import Callbacks, Job, Progress, Summary
from streamlearn.training.learner import Learner, Schedule, Solver
from streamlearn.training.metrics import ErrorMetrics, Metrics, figures_of

HELD_SHARE, MOST_HELD_ROWS, FEWEST_HELD_ROWS = 0.1, 100_000, 10
SMALL_BYTES = 64 << 20  # of spooled rows; up to this, learning everything again costs little
FOLDS, MOST_FOLDED_ROWS = 5, 1_000  # a tenth of so few rows would stop the passes by chance
MIN_GAIN = 1e-3  # the relative fall in loss that makes more passes worth their time
MOST_PASSES, PASS_BUDGET_BYTES = 20, 256 << 20  # small data gets more, as far as the budget goes

_Answers = tuple[float, list[tuple[Batch, Floats]]]  # the mean loss, and each batch's predictions


def train(
    learner: Learner, examples: Examples, valid: Examples | None, schedule: Schedule, job: Job
) -> Summary:
    with ExitStack() as files:
        return Run(learner, examples, valid, schedule, job, files).summary()


class Tried(NamedTuple):
    """How the search for the number of passes ended."""

    summary: Summary
    metrics: Metrics  # of the test that the summary reports
    finish: Callable[[], None]  # takes the learner to its best pass, with every row learnt


@dataclass
class Run:
    learner: Learner
    examples: Examples
    valid: Examples | None
    schedule: Schedule
    job: Job
    files: ExitStack
    # Sees each batch's predictions, with the metrics of the test that they belong to.
    on_test: Callable[[Metrics, Batch, Floats], None] | None = None
    siblings: Sized = ()  # the runs that share the threads just now, this one included

    def summary(self) -> Summary:
        examples, passes = self.examples, self.schedule.passes
        tested_on = "each row before it was learnt"
        may_skip_spool, calibrates = not self.schedule.in_parallel, self._calibrates
        if calibrates:
            examples.keep_unthinned(self._new_spool)
        repeated = None  # the rows, if they are learnt more than once
        if passes == 1 and may_skip_spool and not self.schedule.shuffle:
            metrics = self._as_they_come(examples)
        elif passes == 1 and may_skip_spool and (direct := self._without_spool()):
            examples, metrics = direct
        elif passes:
            spool = self._spooled()
            metrics = self._pass(spool, 1)
            for number in range(2, passes + 1):
                self._pass(repeated := spool, number)
            tested_on += ", in the first pass" * (passes > 1)
        else:
            tried = self.try_passes(self._spooled())
            if not self.schedule.only_testing:
                tried.finish()
            return tried.summary
        if calibrates:
            self._calibrate(examples, repeated)
        if self.valid:
            metrics, tested_on = tested(self.learner, self.valid), self.valid.source.name
            require_labels(self.valid)
        return _summary(examples, passes, metrics, tested_on)

    @property
    def _calibrates(self) -> bool:
        """Not a resumed model, nor one that follows a stream: their later rows count for more."""
        is_following = self.examples.source.is_stream and not self.schedule.shuffle
        return not (self.learner.rows_learnt or is_following)

    def _calibrate(self, examples: Examples, spool: Spool | None) -> None:
        if rows := examples.unthinned or (spool if self.schedule.shuffle else None):
            with self.job.callbacks.changing():
                self.learner.calibrate(lambda: self._batches(rows))

    def _without_spool(self) -> tuple[Examples, Metrics] | None:
        """One shuffled pass straight from the file, if it allows that. A false start is undone."""
        if self.learner.rows_learnt or (examples := self.examples.shuffled()) is None:
            return None
        examples.keep_unthinned(self._new_spool)
        try:
            return examples, self._as_they_come(examples)
        except (OrderNeededError, BadRowError, DivergedError):  # whose line would be wrong
            with self.job.callbacks.changing():
                self.learner.forget()
            return None

    def _as_they_come(self, examples: Examples) -> Metrics:
        metrics, callbacks = self.learner.new_metrics(detailed=False), self.job.callbacks
        for block, batch in examples:
            with callbacks.changing(len(batch)):
                predictions = self.learner.learn(batch)
                callbacks.predicted(block, predictions)
            record(self.learner, metrics, batch, predictions)
            share = examples.source.share_read(block)
            callbacks.progressed(Progress("learning", metrics.rows, share, metrics.loss))
        require_labels(examples)
        return metrics

    def _new_spool(self) -> Spool:
        return self.files.enter_context(Spool(self.job.temp_dir, self.schedule.seed))

    def _spooled(self) -> Spool:
        spool, is_stream = self._new_spool(), self.examples.source.is_stream
        try:
            for block, batch in self.examples:
                spool.append(batch)
                if not is_stream and block.progress and spool.n_bytes > 1 << 20:
                    spool.check_room(block.progress)
                share = self.examples.source.share_read(block)
                self.job.callbacks.progressed(Progress("reading", self.examples.n_labelled, share))
        except BadRowError:
            self._pass(spool, 1, stage="learning the rows before a bad one")
            raise
        require_labels(self.examples)
        return spool

    def try_passes(self, spool: Spool) -> Tried:
        """Add passes while they lower the loss on held-out rows."""
        learner, held_out, share = self.learner, self._new_spool(), held_share(len(spool))
        if self.valid or share * len(spool) < FEWEST_HELD_ROWS:
            share = 0
        for _, batch in self.valid or ():
            held_out.append(batch)
        calibrates = self._calibrates
        refit = self._pass_bytes(spool) <= SMALL_BYTES and not learner.rows_learnt
        # A few large errors rule a regression's loss. For classes, folds gained nothing.
        is_regression = isinstance(learner.new_metrics(detailed=False), ErrorMetrics)
        solver = self.schedule.solver
        if solver and not (refit and (share or held_out) and solver.suits(self._batches(spool))):
            solver = None
        if refit and share and is_regression and len(spool) <= MOST_FOLDED_ROWS:
            return self._cross_validated(spool, solver)
        kept = self.files.enter_context(scratch_file(self.job.temp_dir))

        progressive = self._pass(spool, 1, share, held_out)
        if self.valid:
            require_labels(self.valid)
        for done, is_best, loss, metrics in self._trials(spool, share, held_out or spool):
            if done == 1 or is_best:
                best, least, best_metrics = done, loss, metrics
                if not refit:
                    learner.keep(kept)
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
                        learner.go_back(kept)
                if share:
                    self._pass(held_out, best, stage="held-out rows")
            if calibrates:
                self._calibrate(self.examples, spool)

        tested_on = self.valid.source.name if self.valid else "held-out rows"
        if not held_out and not self.schedule.only_testing:
            best_metrics = progressive
            tested_on = "each row before it was learnt, in the first pass"
        return Tried(_summary(self.examples, best, best_metrics, tested_on), best_metrics, finish)

    def _pass_bytes(self, spool: Spool) -> int:
        return spool.n_bytes + len(spool) * self.schedule.added_row_bytes

    def _trials(
        self, spool: Spool, held: float, tested_on: Spool
    ) -> Iterator[tuple[int, bool, float, Metrics]]:
        """Go on from a first pass while the loss falls.

        Gives each test's passes, whether it is the best so far, its loss and its metrics.
        """
        done, stopping = 1, stopping_for(self._pass_bytes(spool))
        for passes in passes_to_test(self._pass_bytes(spool), self.learner.most_passes):
            for number in range(done + 1, passes + 1):
                self._pass(spool, number, held)
            done = passes
            loss, metrics = self._test(tested_on)
            yield passes, stopping.record(loss), loss, metrics
            if stopping.should_stop:
                break

    def _optima(self, solver: Solver | None, spool: Spool, held: float = 0) -> Iterator[int]:
        """Give the learner each of the solver's optima in turn."""
        optima = solver.optima(self._batches(spool, held=held)) if solver else []
        for index, take in enumerate(optima):
            with self.job.callbacks.changing():
                take()
            yield index

    def _refit(self, spool: Spool, passes: int, solver: Solver | None, optimum: int | None) -> None:
        self._afresh(spool, passes)
        if solver and optimum is not None:
            take = solver.optima(self._batches(spool))[optimum]
            with self.job.callbacks.changing():
                take()
            self.job.callbacks.note("an exact fit did better on held-out rows, and was kept")

    def _cross_validated(self, spool: Spool, solver: Solver | None) -> Tried:
        """Hold out every row once, and take the passes that do best over all folds."""
        batches, folds = list(self._batches(spool, self.schedule.seed)), []
        solved: dict[int, list[_Answers]] = {}
        for fold in range(FOLDS):
            learnt, held_out = self._new_spool(), self._new_spool()
            for batch in batches:
                is_held = np.arange(len(batch)) % FOLDS == fold
                learnt.append(taken(batch, np.flatnonzero(~is_held)))
                held_out.append(taken(batch, np.flatnonzero(is_held)))
            self._afresh(learnt, 1, "cross-validating")
            folds.append(
                {
                    passes: self._answers(held_out)
                    for passes, *_ in self._trials(learnt, 0, held_out)
                }
            )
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
        metrics = self.learner.new_metrics(detailed=True)
        for _, answers in chosen:
            for batch, predictions in answers:
                record(self.learner, metrics, batch, predictions)
        summary = _summary(self.examples, best, metrics, "held-out rows")
        return Tried(summary, metrics, lambda: self._refit(spool, best, solver, optimum))

    def _answers(self, spool: Spool) -> _Answers:
        pairs = [(batch, self.learner.predict(batch)) for batch in self._batches(spool)]
        loss, weight = np.sum([self.learner.loss(*pair) for pair in pairs] or [(0, 0)], axis=0)
        return loss / (weight or 1), pairs

    def _afresh(self, spool: Spool, passes: int, stage: str = "all rows") -> None:
        with self.job.callbacks.changing():
            self.learner.forget()
        for number in range(1, passes + 1):
            self._pass(spool, number, stage=f"{stage}, pass {number}")

    def _pass(
        self,
        spool: Spool,
        number: int,
        held: float = 0,
        held_out: Spool | None = None,
        stage: str | None = None,
    ) -> Metrics:
        metrics, callbacks = self.learner.new_metrics(detailed=False), self.job.callbacks
        seed = pass_seed(self.schedule.seed, number) if self.schedule.shuffle else None
        lessons = self.schedule.in_parallel or self._in_order
        try:
            for batch, predictions in lessons(
                self._batches(spool, seed, held, held_out), callbacks
            ):
                record(self.learner, metrics, batch, predictions)
                share = min(metrics.rows / (len(spool) * (1 - held)), 1)
                callbacks.progressed(
                    Progress(stage or f"pass {number}", metrics.rows, share, metrics.loss)
                )
        except (BadRowError, DivergedError) as error:  # a spooled row has lost its line
            cause = str(error).partition(": ")[2]
            raise type(error)(f"{self.examples.source.name}: {cause}") from None
        return metrics

    def _in_order(
        self, batches: Iterable[Batch], callbacks: Callbacks
    ) -> Iterator[tuple[Batch, Floats]]:
        for batch in batches:
            with callbacks.changing(len(batch)):
                predictions = self.learner.learn(batch)
            yield batch, predictions

    def _test(self, spool: Spool) -> tuple[float, Metrics]:
        metrics, totals = self.learner.new_metrics(detailed=True), np.zeros(2)
        for batch in self._batches(spool):
            predictions = self.learner.predict(batch)
            totals += self.learner.loss(batch, predictions)
            if self.on_test:
                self.on_test(metrics, batch, predictions)
            record(self.learner, metrics, batch, predictions)
        return totals[0] / (totals[1] or 1), metrics

    def _batches(
        self, spool: Spool, seed: int | None = None, held: float = 0, held_out: Spool | None = None
    ) -> Iterator[Batch]:
        threads = self.examples.source.threads
        threads = max(threads // max(len(self.siblings), 1), 1)
        threads = min(threads, 2 if spool.n_bytes > 4 << 20 else 1)  # one reader keeps up
        most = self.learner.batch_rows
        with closing(ordered_map(lambda read: read(), spool.batches(seed, held), threads)) as pairs:
            for batch, others in pairs:
                if held_out is not None:
                    held_out.append(others)
                yield from in_pieces(batch, most)


def tested(learner: Learner, examples: Examples) -> Metrics:
    metrics = learner.new_metrics(detailed=True)
    for _, batch in examples:
        record(learner, metrics, batch, learner.predict(batch))
    return metrics


def record(learner: Learner, metrics: Metrics, batch: Batch, predictions: Floats) -> None:
    rows = rows_of(batch)
    labels, weights = rows["label"].astype(float), rows["weight"].astype(float)
    if (unknown := np.isnan(labels)).any() or rows["held_out"].any():
        known = ~unknown & (rows["held_out"] == 0)
        labels, predictions, weights = labels[known], predictions[known], weights[known]
    metrics.update(learner.truth(labels), predictions, weights)


def _summary(examples: Examples, passes: int, metrics: Metrics, tested_on: str) -> Summary:
    figures = figures_of(metrics)
    return Summary(examples.n_labelled, examples.n_unlabelled, passes, figures, tested_on)


def _total(folds: list[_Answers]) -> float:
    return sum(loss for loss, _ in folds)


def pass_seed(seed: int, number: int) -> int:
    return seed * 1_000_003 + number


def held_share(n_rows: int) -> float:
    return min(HELD_SHARE, MOST_HELD_ROWS / max(n_rows, 1))


def stopping_for(n_bytes: int) -> EarlyStopping:
    """Small data is noisy and its passes are cheap, so it gets more chances."""
    return EarlyStopping(3 if n_bytes <= SMALL_BYTES else 1, MIN_GAIN)


def passes_to_test(n_bytes: int, most: int) -> Iterator[int]:
    """The passes after which to test: 1, 2, 3, 4, 6, 9, ..., as each gains less than the last."""
    most = min(max(MOST_PASSES, PASS_BUDGET_BYTES // (n_bytes + 1)), most)
    passes = 1
    while passes < most:
        yield passes
        passes += max(passes // 2, 1)
    yield most


def require_labels(examples: Examples) -> None:
    if not examples.n_labelled:
        raise no_labelled_rows(examples.source)
