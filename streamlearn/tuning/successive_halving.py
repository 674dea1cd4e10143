"""Several learners side by side on rows that were read once, each tested on rows it never saw."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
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
from streamlearn.training.loop import (
    SMALL_BYTES,
    PassSearch,
    Run,
    pass_seed,
    passes_to_test,
    stopping_for,
)
from streamlearn.training.metrics import Metrics
from streamlearn.training.splitters import MAX_HOLDOUT_ROWS, fold_numbers

FEWEST_TEST_ROWS = 10_000  # if there are so many
Judge = Callable[[Batch, Floats], tuple[Floats, Floats]]  # each row's loss, and its weight
_Rows = Callable[[], Iterator[Batch]]


class Split(NamedTuple):
    learnt: list[Spool]
    tested: Spool
    held: float = 0  # the share of `learnt` that is passed over, as `tested` comes from it


class Budget(NamedTuple):
    rows: float = math.inf  # to learn in each split, over all passes
    passes: int = 10**6
    solves: bool = False  # whether exact fits are tried after the passes, as `train` tries them


@dataclass
class Result:
    """How a learner did. The arrays have a part for each split, from that split's best pass."""

    losses: list[Floats] = field(default_factory=list)
    weights: list[Floats] = field(default_factory=list)
    curve: list[tuple[int, float]] = field(default_factory=list)  # rows and loss, in one split
    rows: int = 0  # learnt in all

    @property
    def loss(self) -> float:
        return _mean(np.concatenate(self.losses), np.concatenate(self.weights))

    def lead(self, other: "Result") -> float:
        """By how many standard errors its loss is below that of `other`, on the same rows."""
        if not math.isfinite(gain := other.loss - self.loss):
            return gain
        weights = np.concatenate(self.weights)
        gains = np.concatenate(other.losses) - np.concatenate(self.losses)
        error = np.linalg.norm(weights * (gains - gain)) / weights.sum()
        return float(gain / error) if error else 0


def _diverged() -> Result:
    return Result([np.full(1, math.inf)], [np.ones(1)])


def _mean(losses: Floats, weights: Floats) -> float:
    mean = float((losses * weights).sum() / (weights.sum() or 1))
    return mean if math.isfinite(mean) else math.inf


def read(examples: Examples, job: Job) -> Iterator[Batch]:
    done = 0
    for block, batch in examples:
        yield batch
        job.callbacks.progressed(Progress("reading", done := done + len(batch), block.progress))


def dealt(
    batches: Iterable[Batch], count: int, seed: int, job: Job, files: ExitStack
) -> list[Spool]:
    """Deal each row to one of `count` spools at random."""
    spools = [files.enter_context(Spool(job.temp_dir, seed)) for _ in range(count)]
    done = 0
    for batch in batches:
        hands = fold_numbers(seed, done, len(batch), count)
        for hand, spool in enumerate(spools):
            rows_of(batch)["held_out"] = hands != hand
            spool.append(batch)
        done += len(batch)
    return spools


def with_holdout(spool: Spool, held: float, seed: int, job: Job, files: ExitStack) -> Split:
    """Hold out a share of the rows, and copy as many of them as a test can use."""
    tested = files.enter_context(Spool(job.temp_dir, seed))
    for read_batch in spool.batches(seed, held):
        tested.append(read_batch()[1])
        if len(tested) >= MAX_HOLDOUT_ROWS:
            break
    return Split([spool], tested, held)


@dataclass
class TrialRunner:
    splits: list[Split]
    judge: Judge
    seed: int
    threads: int
    at_once: int  # learners whose memory is affordable
    job: Job
    solver_for: Callable[[Any], Solver | None]  # of a learner
    added_row_bytes: int = 0  # see `Schedule`

    @property
    def n_rows(self) -> int:
        return round(sum(map(len, self.splits[0].learnt)) * (1 - self.splits[0].held))

    @property
    def n_bytes(self) -> int:
        split = self.splits[0]
        spooled = round(sum(spool.n_bytes for spool in split.learnt) * (1 - split.held))
        return spooled + self.n_rows * self.added_row_bytes

    def run(self, makers: Sequence[Callable[[], OnlineLearner]], budget: Budget) -> list[Result]:
        """Teach new learners until the budget is spent, or more passes no longer help."""
        threads = min(self.threads, self.at_once)
        # The learners of a heat share the reading of each batch. Each heat has a thread.
        n_heats = threads * math.ceil(len(makers) / (self.at_once // threads * threads))
        heats = [range(first, len(makers), n_heats) for first in range(min(n_heats, len(makers)))]
        work = [(heat, split) for split in self.splits for heat in heats]

        def heat_results(item: tuple[range, Split]) -> list[Result]:
            return self._heat([makers[k]() for k in item[0]], item[1], budget)

        results, stage = [Result() for _ in makers], f"{len(makers)} settings"
        for done, parts in enumerate(ordered_map(heat_results, work, threads)):
            for k, part in zip(work[done][0], parts, strict=True):
                results[k].losses += part.losses
                results[k].weights += part.weights
                results[k].curve = results[k].curve or part.curve
                results[k].rows += part.rows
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
        ((spool,),) = (split.learnt for split in self.splits)
        job, running = Job(temp_dir=self.job.temp_dir), set(map(id, learners))

        def trained(learner: OnlineLearner) -> tuple[Result, PassSearch | None]:
            schedule = Schedule(
                seed=self.seed,
                solver=self.solver_for(learner),
                added_row_bytes=self.added_row_bytes,
            )
            tests: dict[Metrics, tuple[int, list[Floats]]] = {}  # rows learnt, and `_judged`

            def judge(metrics: Metrics, batch: Batch, predictions: Floats) -> None:
                _, parts = tests.setdefault(metrics, (learner.rows_learnt, []))
                parts.append(self._judged(batch, predictions))

            try:
                with np.errstate(all="ignore"):
                    tried = Run(
                        learner, examples, None, schedule, job, files, judge, running
                    ).try_passes(spool)
            except (DivergedError, BadRowError):
                return _diverged(), None
            finally:
                running.remove(id(learner))
            curve: dict[int, float] = {}  # exact fits come last, and learn no more rows
            for rows, parts in tests.values():
                curve.setdefault(rows, _mean(*np.concatenate(parts, axis=1)))
            losses, weights = np.concatenate(tests[tried.metrics][1], axis=1)
            return Result([losses], [weights], list(curve.items()), max(curve)), tried

        # Nobody knows which will take longest, so none waits for another.
        threads, rows = len(learners) if self.threads > 1 else 1, 0
        stage = f"{len(learners)} settings"
        self.job.callbacks.progressed(Progress(stage, rows, 0))
        for done, (result, tried) in enumerate(ordered_map(trained, learners, threads), 1):
            rows += result.rows
            self.job.callbacks.progressed(Progress(stage, rows, done / len(learners)))
            yield result, tried

    def _heat(self, learners: list[OnlineLearner], split: Split, budget: Budget) -> list[Result]:
        """As `train` does, test after 1, 2, 3, 4, 6, ... passes, and count the best."""
        results = [_diverged() for _ in learners]
        running, stops = dict(enumerate(learners)), [stopping_for(self.n_bytes) for _ in learners]
        most_rows, most_passes = learners[0].target.block_rows, learners[0].max_passes
        n_tested = min(max(budget.rows / 2, FEWEST_TEST_ROWS), MAX_HOLDOUT_ROWS / len(self.splits))
        tests = partial(_batches, [split.tested], self.seed, most_rows, n_tested)
        rows = done = 0
        for passes in passes_to_test(self.n_bytes, min(most_passes, budget.passes)):
            for number in range(done + 1, (done := passes) + 1):
                seed = pass_seed(self.seed, number)
                for batch in _batches(
                    split.learnt, seed, most_rows, budget.rows - rows, split.held
                ):
                    _each(running, lambda learner: learner.learn(batch))  # noqa: B023
                    rows += len(batch)
            for k, (losses, weights) in self._tested(running, tests()).items():
                result, loss = results[k], _mean(losses, weights)
                if stops[k].record(loss):
                    result.losses, result.weights = [losses], [weights]
                result.curve.append((rows, loss))
                result.rows = rows
                if stops[k].should_stop:
                    del running[k]
            if not running or rows >= budget.rows:
                break
        if budget.solves and sum(spool.n_bytes for spool in split.learnt) <= SMALL_BYTES:
            learnt = partial(_batches, split.learnt, self.seed, most_rows, math.inf, split.held)
            for learner, result in zip(learners, results, strict=True):
                self._solve(learner, result, learnt, tests)
        return results

    def _solve(self, learner: OnlineLearner, result: Result, learnt: _Rows, tests: _Rows) -> None:
        """Let the best exact fit stand for the learner, if it does better than the passes."""
        solver = self.solver_for(learner)
        if solver and math.isfinite(result.loss) and solver.suits(learnt()):
            for take in solver.optima(learnt()):
                take()
                for losses, weights in self._tested({0: learner}, tests()).values():
                    if _mean(losses, weights) < result.loss:
                        result.losses, result.weights = [losses], [weights]

    def _judged(self, batch: Batch, predictions: Floats) -> Floats:
        """Losses and weights, as a copy: a view would keep the whole batch in memory."""
        return np.array(self.judge(batch, predictions))

    def _tested(
        self, running: dict[int, OnlineLearner], batches: Iterator[Batch]
    ) -> dict[int, Any]:
        found = [
            _each(running, lambda learner: self._judged(batch, learner.predict(batch)))  # noqa: B023
            for batch in batches
        ]
        return {k: np.concatenate([part[k] for part in found], axis=1) for k in running}


def _each(
    running: dict[int, OnlineLearner], step: Callable[[OnlineLearner], Any]
) -> dict[int, Any]:
    """Take a step with each learner. Those whose numbers overflow are out."""
    results = {}
    for k, learner in list(running.items()):
        try:
            with np.errstate(all="ignore"):
                results[k] = step(learner)
        except (DivergedError, BadRowError):
            del running[k]
    return results


def _batches(
    spools: list[Spool], seed: int, most_rows: int, total: float, held: float = 0
) -> Iterator[Batch]:
    """About `total` shuffled rows. Each spool is a random share, so one can follow another."""
    for spool in spools:
        for read_batch in spool.batches(seed, held):
            batch = read_batch()[0]
            for first in range(0, len(batch), most_rows):
                if total < 1:
                    return
                count = int(min(len(batch) - first, most_rows, math.ceil(min(total, most_rows))))
                yield batch if count == len(batch) else taken(batch, first + np.arange(count))
                total -= count
