"""Several learners side by side on rows that were read once, each tested on rows it never saw."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from streamlearn._core.batch import Batch
from streamlearn._core.records import uniform
from streamlearn.data.block import Floats
from streamlearn.data.examples import Examples
from streamlearn.data.pipeline import ordered_map
from streamlearn.data.rows import rows_of, taken
from streamlearn.data.spool import Spool
from streamlearn.errors import BadRowError, DataError, DivergedError
from streamlearn.training.job import Job, Progress
from streamlearn.training.loop import MOST_HELD_ROWS, Learner, passes_to_test, stopping_for

FEWEST_TEST_ROWS = 10_000  # if there are so many
Judge = Callable[[Batch, Floats], tuple[Floats, Floats]]  # each row's loss, and its weight


class Split(NamedTuple):
    learnt: list[Spool]
    tested: Spool


class Budget(NamedTuple):
    rows: float = math.inf  # to learn in each split, over all passes
    passes: int = 10**6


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


def _mean(losses: Floats, weights: Floats) -> float:
    mean = float(losses @ weights / (weights.sum() or 1))
    return mean if math.isfinite(mean) else math.inf


def dealt(examples: Examples, count: int, seed: int, job: Job, files: ExitStack) -> list[Spool]:
    """Read the rows, and deal each to one of `count` spools at random."""
    spools = [files.enter_context(Spool(job.temp_dir, seed)) for _ in range(count)]
    done = 0
    for block, batch in examples:
        hands = (uniform(seed + 2, done, len(batch)) * count).astype(np.uint32)
        for hand, spool in enumerate(spools):
            rows_of(batch)["held_out"] = hands != hand
            spool.append(batch)
        job.watcher.progressed(Progress("reading", done := done + len(batch), block.progress))
    if not all(map(len, spools)):
        rows = f"{examples.n_labelled:,} rows with a label"
        raise DataError(f"{examples.source.name}: {rows} are too few to compare settings on")
    return spools


@dataclass
class Race:
    splits: list[Split]
    judge: Judge
    seed: int
    threads: int
    at_once: int  # learners whose memory is affordable
    job: Job

    @property
    def n_rows(self) -> int:
        return sum(map(len, self.splits[0].learnt))

    @property
    def n_bytes(self) -> int:
        return sum(spool.n_bytes for spool in self.splits[0].learnt)

    def run(self, makers: Sequence[Callable[[], Learner]], budget: Budget) -> list[Result]:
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
            self.job.watcher.progressed(Progress(stage, rows, (done + 1) / len(work)))
        return results

    def _heat(self, learners: list[Learner], split: Split, budget: Budget) -> list[Result]:
        """As `train` does, test after 1, 2, 3, 4, 6, ... passes, and count the best."""
        results = [Result([np.full(1, math.inf)], [np.ones(1)]) for _ in learners]
        running, stops = dict(enumerate(learners)), [stopping_for(self.n_bytes) for _ in learners]
        most_rows, most_passes = learners[0].batch_rows, learners[0].most_passes
        n_tested = min(max(budget.rows / 2, FEWEST_TEST_ROWS), MOST_HELD_ROWS / len(self.splits))
        rows = done = 0
        for passes in passes_to_test(self.n_bytes, min(most_passes, budget.passes)):
            for number in range(done + 1, (done := passes) + 1):
                seed = self.seed * 1_000_003 + number
                for batch in _batches(split.learnt, seed, most_rows, budget.rows - rows):
                    _each(running, lambda learner: learner.learn(batch))  # noqa: B023
                    rows += len(batch)
            tests = _batches([split.tested], self.seed, most_rows, n_tested)
            for k, (losses, weights) in self._tested(running, tests).items():
                result, loss = results[k], _mean(losses, weights)
                if stops[k].record(loss):
                    result.losses, result.weights = [losses], [weights]
                result.curve.append((rows, loss))
                result.rows = rows
                if stops[k].should_stop:
                    del running[k]
            if not running or rows >= budget.rows:
                break
        return results

    def _tested(self, running: dict[int, Learner], batches: Iterator[Batch]) -> dict[int, Any]:
        found = [
            _each(running, lambda learner: self.judge(batch, learner.predict(batch)))  # noqa: B023
            for batch in batches
        ]
        return {k: np.concatenate([part[k] for part in found], axis=1) for k in running}


def _each(running: dict[int, Learner], step: Callable[[Learner], Any]) -> dict[int, Any]:
    """Take a step with each learner. Those whose numbers overflow are out."""
    results = {}
    for k, learner in list(running.items()):
        try:
            with np.errstate(all="ignore"):
                results[k] = step(learner)
        except (DivergedError, BadRowError):
            del running[k]
    return results


def _batches(spools: list[Spool], seed: int, most_rows: int, total: float) -> Iterator[Batch]:
    """About `total` shuffled rows. Each spool is a random share, so one can follow another."""
    for spool in spools:
        for read in spool.batches(seed):
            batch = read()[0]
            for first in range(0, len(batch), most_rows):
                if total < 1:
                    return
                count = int(min(len(batch) - first, most_rows, math.ceil(min(total, most_rows))))
                yield batch if count == len(batch) else taken(batch, first + np.arange(count))
                total -= count
