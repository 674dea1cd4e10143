"""The search for the number of passes, or the exact fit, that does best on held-out rows."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamlearn._core.batch import Batch
from streamlearn.atomic_write import scratch_file
from streamlearn.io.batch_arrays import taken
from streamlearn.io.block import Floats
from streamlearn.io.spool import Spool
from streamlearn.training.intervals import HeldOut
from streamlearn.training.job import Summary
from streamlearn.training.learner import Learner, Solver
from streamlearn.training.metrics import Metrics
from streamlearn.training.passes import (
    SMALL_BYTES,
    passes_to_test,
    stopping_for,
)
from streamlearn.training.scoring import (
    metrics_for,
    record,
    summed_loss,
)
from streamlearn.training.splitters import holdout_share

if TYPE_CHECKING:
    from streamlearn.training.loop import Run

MAX_CROSS_VALIDATED_ROWS = 1_000  # a tenth of so few rows would stop the passes by chance
QUANTILE_BATCHES = 16  # of shuffled rows, which are enough to place a quantile
PROGRESSIVE = "each row before it was learnt"
FIRST_PASS = f"{PROGRESSIVE}, in the first pass"

_Answers = tuple[float, list[tuple[Batch, Floats]]]  # the mean loss, and each batch's predictions


class Tested(NamedTuple):
    """Rows, each predicted by a model that had not learnt its fold."""

    batch: Batch
    predictions: Floats
    folds: NDArray[np.intp]
    reported: NDArray[np.intp]  # the numbers of the rows that a summary is of

    def metrics(self, learner: Learner) -> Metrics:
        metrics, reported = metrics_for(learner), self.reported
        record(learner, metrics, taken(self.batch, reported), self.predictions[reported])
        if metrics.held_out:  # intervals gain from the errors of every fold
            metrics.held_out, scaled = HeldOut(), learner.target.scaled(self.predictions)
            metrics.held_out.update(learner.noise_features(self.batch), scaled)
        return metrics


class PassSearch(NamedTuple):
    """How the search for the number of passes ended."""

    summary: Summary
    metrics: Metrics  # of the test that the summary reports
    finish: Callable[[], None]  # takes the learner to its best pass, with every row learnt
    cross_validated: Tested | None = None


def search_passes(run: Run, spool: Spool, held_out: Spool) -> PassSearch:
    """`held_out` has the run's validation rows. If there are none, it takes the holdout."""
    learner, schedule = run.learner, run.schedule
    share = 0.0 if run.valid else holdout_share(len(spool))
    refit = _pass_bytes(run, spool) <= SMALL_BYTES and not learner.rows_learnt
    solver = None if schedule.passes else schedule.solver
    if solver and not (refit and (share or held_out) and solver.suits(run.batches(spool))):
        solver = None
    search = _Search(run, spool, solver, run.calibrates)
    # A few large errors rule a regression's loss. For classes, folds gained nothing.
    may_fold = not (learner.target.n_classes or schedule.passes or run.splitter.is_by_time)
    if refit and share and may_fold and len(spool) <= MAX_CROSS_VALIDATED_ROWS:
        return search.cross_validated()
    return search.on_holdout(held_out, share, refit)


@dataclass
class _Search:
    run: Run
    spool: Spool
    solver: Solver | None
    calibrates: bool

    def on_holdout(self, held_out: Spool, share: float, refit: bool) -> PassSearch:
        """With `refit`, the final model learns all rows anew; else it adds the held-out ones."""
        run, spool, learner = self.run, self.spool, self.run.learner
        kept = run.files.enter_context(scratch_file(run.job.temp_dir))
        progressive = run.learn_pass(spool, 1, share, held_out)
        for done, is_best, loss, metrics in self._trials(spool, share, held_out or spool):
            if done == 1 or is_best:
                best, least, best_metrics = done, loss, metrics
                if not refit:
                    learner.write_weights(kept)
            if held_out:
                run.job.callbacks.note(f"pass {done}: held-out loss {metrics.loss:.5g}")
        optimum = None
        for index in self._optima(spool, share):
            loss, metrics = self._test(held_out)
            if loss < least:
                optimum, least, best_metrics = index, loss, metrics

        def finish() -> None:
            if refit and (share or best < done or self.solver):
                self._refit(best, optimum)
            elif not refit:
                if best < done:
                    with run.job.callbacks.changing():
                        learner.read_weights(kept)
                if share:
                    run.learn_pass(held_out, best, stage="held-out rows")
            if self.calibrates:
                run.calibrate(spool)

        tested_on = run.valid.source.name if run.valid else run.splitter.name
        if not held_out and not run.schedule.only_testing:
            best_metrics, tested_on = progressive, FIRST_PASS
        return PassSearch(run.summary_of(best, best_metrics, tested_on), best_metrics, finish)

    def cross_validated(self) -> PassSearch:
        """Hold out every row once, and take the passes that do best over all folds."""
        run, learner = self.run, self.run.learner
        whole, draws = self.spool.whole()
        # A few large groups can leave a fold empty.
        used, fold_of = np.unique(run.splitter.folds(draws, 0, len(whole)), return_inverse=True)
        folds, solved = [], dict[int, list[_Answers]]()
        for fold in range(len(used)):
            learnt, held_out = run.new_spool(), run.new_spool()
            learnt.append(taken(whole, np.flatnonzero(fold_of != fold)))
            held_out.append(taken(whole, np.flatnonzero(fold_of == fold)))
            self._start_again(learnt, 1, "cross-validating")
            trials = self._trials(learnt, 0, held_out)
            folds.append({passes: self._answers(held_out) for passes, *_ in trials})
            for index in self._optima(learnt):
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
        share = 1 if run.schedule.only_testing else holdout_share(len(whole))
        held = np.flatnonzero(draws < share)
        tested = Tested(whole, predictions, fold_of, held)
        metrics = tested.metrics(learner)
        if run.on_test:
            run.on_test(metrics, taken(whole, held), predictions[held])

        def finish() -> None:
            self._refit(best, optimum)
            run.calibrate(self.spool)

        return PassSearch(run.summary_of(best, metrics, run.splitter.name), metrics, finish, tested)

    def _trials(
        self, spool: Spool, held_share: float, tested_on: Spool
    ) -> Iterator[tuple[int, bool, float, Metrics]]:
        """Go on from a first pass while the loss falls.

        Gives each test's passes, whether it is the best so far, its loss and its metrics.
        """
        run, n_bytes = self.run, _pass_bytes(self.run, spool)
        done, stopping = 1, stopping_for(n_bytes)
        tests = passes_to_test(n_bytes, run.learner.max_passes)
        for passes in [run.schedule.passes] if run.schedule.passes else tests:
            for number in range(done + 1, passes + 1):
                run.learn_pass(spool, number, held_share)
            done = passes
            self._calibrate_quantile(spool, held_share)
            loss, metrics = self._test(tested_on)
            yield passes, stopping.record(loss), loss, metrics
            if stopping.should_stop:
                break

    def _calibrate_quantile(self, spool: Spool, held_share: float) -> None:
        """Its intercept wanders, so held-out rows must test it calibrated, as it will end."""
        run = self.run
        if run.learner.quantile and self.calibrates and run.schedule.shuffle:
            shuffled = partial(run.batches, spool, run.schedule.seed, held_share)
            with run.job.callbacks.changing():
                run.learner.calibrate(lambda: islice(shuffled(), QUANTILE_BATCHES))

    def _optima(self, spool: Spool, held_share: float = 0) -> Iterator[int]:
        """Give the learner each of the solver's optima in turn."""
        batches = self.run.batches(spool, held_share=held_share)
        for index, take in enumerate(self.solver.optima(batches) if self.solver else []):
            with self.run.job.callbacks.changing():
                take()
            yield index

    def _refit(self, passes: int, optimum: int | None) -> None:
        callbacks = self.run.job.callbacks
        self._start_again(self.spool, passes, "all rows")
        if self.solver and optimum is not None:
            take = self.solver.optima(self.run.batches(self.spool))[optimum]
            with callbacks.changing():
                take()
            callbacks.note("an exact fit did better on held-out rows, and was kept")

    def _start_again(self, spool: Spool, passes: int, stage: str) -> None:
        with self.run.job.callbacks.changing():
            self.run.learner.forget()
        for number in range(1, passes + 1):
            self.run.learn_pass(spool, number, stage=f"{stage}, pass {number}")

    def _answers(self, spool: Spool) -> _Answers:
        learner = self.run.learner
        pairs = [(batch, learner.predict(batch)) for batch in self.run.batches(spool)]
        loss, weight = np.sum([summed_loss(learner, *pair) for pair in pairs] or [(0, 0)], axis=0)
        return loss / (weight or 1), pairs

    def _test(self, spool: Spool) -> tuple[float, Metrics]:
        run, learner = self.run, self.run.learner
        metrics, totals = metrics_for(learner), np.zeros(2)
        for batch in run.batches(spool):
            predictions = learner.predict(batch)
            totals += summed_loss(learner, batch, predictions)
            if run.on_test:
                run.on_test(metrics, batch, predictions)
            record(learner, metrics, batch, predictions)
        return totals[0] / (totals[1] or 1), metrics


def _pass_bytes(run: Run, spool: Spool) -> int:
    return spool.n_bytes + len(spool) * run.schedule.added_row_bytes


def _total(folds: list[_Answers]) -> float:
    return sum(loss for loss, _ in folds)
