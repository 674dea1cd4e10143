"""Trains several online learners side by side on spooled rows, and tests them on other rows."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from streamlearn._core.batch import Batch
from streamlearn.errors import BadRowError, DivergedError
from streamlearn.io.batch_arrays import rows_of, taken
from streamlearn.io.block import Floats
from streamlearn.io.pipeline import ordered_map
from streamlearn.io.spool import Spool
from streamlearn.training.examples import Examples
from streamlearn.training.job import Job, Progress
from streamlearn.training.learner import OnlineLearner, Schedule, Solver
from streamlearn.training.loop import Run
from streamlearn.training.metrics import Metrics
from streamlearn.training.pass_search import PassSearch
from streamlearn.training.passes import SMALL_BYTES, pass_seed, passes_to_test, stopping_for
from streamlearn.training.splitters import MAX_HOLDOUT_ROWS, Splitter
from streamlearn.tuning.evaluator import Result, mean_loss

FEWEST_TEST_ROWS = 10_000  # if there are so many
RowLosses = Callable[[Batch, Floats], tuple[Floats, Floats]]  # each row's loss, and its weight
Drawn = tuple[Batch, Floats | None]  # rows, and what `Splitter.draws` gives for them
_Rows = Callable[[], Iterator[Batch]]


class Split(NamedTuple):
    train: list[Spool]
    test: Spool
    holdout_share: float = 0  # of `train`, which is not learnt because `test` comes from it


class Budget(NamedTuple):
    rows: float = math.inf  # to learn in each split, over all passes
    passes: int = 10**6
    tries_exact_fits: bool = False  # after the passes, as `fit` does


def batches_of(examples: Examples, splitter: Splitter, job: Job) -> Iterator[Drawn]:
    done = 0
    for block, batch in examples:
        yield batch, splitter.draws(block)
        done += len(batch)
        job.callbacks.progressed(Progress("reading", done, block.progress))


def spool_folds(
    batches: Iterable[Drawn], count: int, splitter: Splitter, job: Job, files: ExitStack
) -> list[Spool]:
    """Write each row to the spool of its fold."""
    spools = [files.enter_context(Spool(job.temp_dir, splitter.seed)) for _ in range(count)]
    done = 0
    for batch, draws in batches:
        folds = splitter.folds(draws, done, len(batch), count)
        for fold, spool in enumerate(spools):
            rows_of(batch)["held_out"] = folds != fold
            spool.append(batch, draws)
        done += len(batch)
    return spools


def with_holdout(spool: Spool, share: float, seed: int, job: Job, files: ExitStack) -> Split:
    """Hold out a share of the rows, and copy as many of them as a test can use."""
    tested = files.enter_context(Spool(job.temp_dir, seed))
    for read_batch in spool.batches(seed, share):
        tested.append(read_batch()[1])
        if len(tested) >= MAX_HOLDOUT_ROWS:
            break
    return Split([spool], tested, share)


@dataclass
class TrialRunner:
    splits: list[Split]
    row_losses: RowLosses
    seed: int
    threads: int
    at_once: int  # how many learners fit in memory together
    job: Job
    solver_for: Callable[[Any], Solver | None]  # of a learner
    added_row_bytes: int = 0  # see `Schedule`

    @property
    def n_rows(self) -> int:
        return round(sum(map(len, self.splits[0].train)) * (1 - self.splits[0].holdout_share))

    @property
    def n_bytes(self) -> int:
        split = self.splits[0]
        spooled = round(sum(spool.n_bytes for spool in split.train) * (1 - split.holdout_share))
        return spooled + self.n_rows * self.added_row_bytes

    def run(self, makers: Sequence[Callable[[], OnlineLearner]], budget: Budget) -> list[Result]:
        """Train new learners until the budget is spent, or more passes no longer help."""
        threads = min(self.threads, self.at_once)
        # The learners of a group share the reading of each batch. Each group has a thread.
        n_groups = threads * math.ceil(len(makers) / (self.at_once // threads * threads))
        groups = [
            range(first, len(makers), n_groups) for first in range(min(n_groups, len(makers)))
        ]
        work = [(group, split) for split in self.splits for group in groups]

        def group_results(item: tuple[range, Split]) -> list[Result]:
            return self._run_group([makers[k]() for k in item[0]], item[1], budget)

        results, stage = [Result() for _ in makers], f"{len(makers)} settings"
        for done, parts in enumerate(ordered_map(group_results, work, threads)):
            for k, part in zip(work[done][0], parts, strict=True):
                results[k].extend(part)
            rows = sum(result.rows for result in results)
            self.job.callbacks.progressed(Progress(stage, rows, (done + 1) / len(work)))
        return results

    def train(
        self, learners: Sequence[OnlineLearner], examples: Examples, files: ExitStack
    ) -> Iterator[tuple[Result, PassSearch | None]]:
        """Take learners through the passes that `train` makes, on the rows that it holds out.

        The rows of `examples` must be the one split's one spool. A learner that has not diverged
        then only needs finishing to be the model that `train` would make.
        """
        ((spool,),) = (split.train for split in self.splits)
        job = Job(temp_dir=self.job.temp_dir, splitter=self.job.splitter)
        running = set(map(id, learners))

        def trained(learner: OnlineLearner) -> tuple[Result, PassSearch | None]:
            schedule = Schedule(
                seed=self.seed,
                solver=self.solver_for(learner),
                added_row_bytes=self.added_row_bytes,
            )
            tests: dict[Metrics, tuple[int, list[Floats]]] = {}  # rows learnt, and `_losses`

            def on_test(metrics: Metrics, batch: Batch, predictions: Floats) -> None:
                _, parts = tests.setdefault(metrics, (learner.rows_learnt, []))
                parts.append(self._losses(batch, predictions))

            try:
                with np.errstate(all="ignore"):
                    tried = Run(
                        learner, examples, None, schedule, job, files, on_test, running
                    ).try_passes(spool)
            except (DivergedError, BadRowError):
                return Result.failed(), None
            finally:
                running.remove(id(learner))
            curve: dict[int, float] = {}  # exact fits come last, and learn no more rows
            for rows, parts in tests.values():
                curve.setdefault(rows, mean_loss(*np.concatenate(parts, axis=1)))
            losses, weights = np.concatenate(tests[tried.metrics][1], axis=1)
            return Result([losses], [weights], list(curve.items()), max(curve)), tried

        # Their times cannot be foreseen, so each gets a thread at once.
        threads, rows = len(learners) if self.threads > 1 else 1, 0
        stage = f"{len(learners)} settings"
        self.job.callbacks.progressed(Progress(stage, rows, 0))
        for done, (result, tried) in enumerate(ordered_map(trained, learners, threads), 1):
            rows += result.rows
            self.job.callbacks.progressed(Progress(stage, rows, done / len(learners)))
            yield result, tried

    def _run_group(
        self, learners: list[OnlineLearner], split: Split, budget: Budget
    ) -> list[Result]:
        """Test after 1, 2, 3, 4, 6, ... passes, as `fit` does, and keep the best result."""
        results = [Result.failed() for _ in learners]
        running, stops = dict(enumerate(learners)), [stopping_for(self.n_bytes) for _ in learners]
        most_rows, most_passes = learners[0].target.block_rows, learners[0].max_passes
        n_tested = min(max(budget.rows / 2, FEWEST_TEST_ROWS), MAX_HOLDOUT_ROWS / len(self.splits))
        tests = partial(_batches, [split.test], self.seed, most_rows, n_tested)
        rows = done = 0
        for passes in passes_to_test(self.n_bytes, min(most_passes, budget.passes)):
            for number in range(done + 1, passes + 1):
                seed = pass_seed(self.seed, number)
                for batch in _batches(
                    split.train, seed, most_rows, budget.rows - rows, split.holdout_share
                ):
                    _each(running, lambda learner: learner.learn(batch))  # noqa: B023
                    rows += len(batch)
            done = passes
            for k, (losses, weights) in self._tested(running, tests()).items():
                result, loss = results[k], mean_loss(losses, weights)
                if stops[k].record(loss):
                    result.losses, result.weights = [losses], [weights]
                    result.best_passes = [passes]
                result.curve.append((rows, loss))
                result.rows = rows
                if stops[k].should_stop:
                    del running[k]
            if not running or rows >= budget.rows:
                break
        if budget.tries_exact_fits and sum(spool.n_bytes for spool in split.train) <= SMALL_BYTES:
            learnt = partial(
                _batches, split.train, self.seed, most_rows, math.inf, split.holdout_share
            )
            for learner, result in zip(learners, results, strict=True):
                self._solve(learner, result, learnt, tests)
        return results

    def _solve(self, learner: OnlineLearner, result: Result, learnt: _Rows, tests: _Rows) -> None:
        """Replace the result by that of the best exact fit, if that is better."""
        solver = self.solver_for(learner)
        if solver and math.isfinite(result.loss) and solver.suits(learnt()):
            for take in solver.optima(learnt()):
                take()
                for losses, weights in self._tested({0: learner}, tests()).values():
                    if mean_loss(losses, weights) < result.loss:
                        result.losses, result.weights = [losses], [weights]
                        result.best_passes = [None]

    def _losses(self, batch: Batch, predictions: Floats) -> Floats:
        """Return losses and weights as a copy, since a view would keep the batch in memory."""
        return np.array(self.row_losses(batch, predictions))

    def _tested(
        self, running: dict[int, OnlineLearner], batches: Iterator[Batch]
    ) -> dict[int, Any]:
        found = [
            _each(running, lambda learner: self._losses(batch, learner.predict(batch)))  # noqa: B023
            for batch in batches
        ]
        return {k: np.concatenate([part[k] for part in found], axis=1) for k in running}


def _each(
    running: dict[int, OnlineLearner], step: Callable[[OnlineLearner], Any]
) -> dict[int, Any]:
    """Take a step with each learner. Those that diverge are removed from `running`."""
    results = {}
    for k, learner in list(running.items()):
        try:
            with np.errstate(all="ignore"):
                results[k] = step(learner)
        except (DivergedError, BadRowError):
            del running[k]
    return results


def _batches(
    spools: list[Spool], seed: int, most_rows: int, total: float, share: float = 0
) -> Iterator[Batch]:
    """Yield about `total` shuffled rows. Each spool is a random sample, so they need no mixing."""
    for spool in spools:
        for read_batch in spool.batches(seed, share):
            batch = read_batch()[0]
            for first in range(0, len(batch), most_rows):
                if total < 1:
                    return
                count = int(min(len(batch) - first, most_rows, math.ceil(min(total, most_rows))))
                yield batch if count == len(batch) else taken(batch, first + np.arange(count))
                total -= count
