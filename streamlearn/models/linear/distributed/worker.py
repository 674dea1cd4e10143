"""What a worker does with a shard of a linear fit. A model comes with each call, as a copy."""

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamlearn._core.batch import Batch
from streamlearn.atomic_write import StrPath, scratch_file
from streamlearn.distributed.source import Skipped
from streamlearn.distributed.tasks import Shard
from streamlearn.errors import BadRowError, DivergedError
from streamlearn.features.targets import Classes
from streamlearn.io.batch_arrays import in_pieces, rows_of
from streamlearn.io.block import Floats
from streamlearn.io.spool import Spool
from streamlearn.models.linear.learner import LinearLearner
from streamlearn.models.linear.sgd.averaging import Average
from streamlearn.models.linear.sgd.engine import Engine
from streamlearn.models.linear.solvers import fit as exact
from streamlearn.models.linear.solvers.design import Design
from streamlearn.training.examples import Examples
from streamlearn.training.job import Job
from streamlearn.training.metrics import Metrics
from streamlearn.training.scoring import metrics_for, record, summed_loss
from streamlearn.training.splitters import Splitter

HOLDOUT_FOLD = 1


class Plan(NamedTuple):
    """What stays the same throughout a run."""

    seed: int
    temp_dir: StrPath | None
    thinned: tuple[int, float] | None
    splitter: Splitter


@dataclass
class Cache:
    plan: Plan
    classes: list[str]  # as this shard has numbered them
    spool: Spool
    holdout: Spool  # the rows to test on, with the model's class numbers
    holdout_share: float = 0
    design: Design | None = None
    columns: Any = None  # of the design, among those of all shards
    tester: Any = None  # see `prepare_trials`


class ShardCounts(NamedTuple):
    labelled: int
    unlabelled: int
    spooled: int
    classes: list[str]
    totals: Floats  # of weight by class; or of the weights, the labels and their squares
    skipped: Skipped


def _seed(shard: Shard, plan: Plan) -> int:
    return plan.seed + (shard.index << 32)


def _examples(shard: Shard, learner: LinearLearner, plan: Plan, frozen: bool = False) -> Examples:
    thinned, seed = None if frozen else plan.thinned, _seed(shard, plan)
    return Examples(shard.source, learner, frozen, thinned=thinned, seed=seed)


def read(shard: Shard, model: Any, plan: Plan, role: str) -> ShardCounts:
    """The rows' `role` is to be "learnt", "tested" on, or only "counted"."""
    learner = model.learner
    spool, holdout = (
        shard.files.enter_context(Spool(plan.temp_dir, _seed(shard, plan))) for _ in range(2)
    )
    target = learner.target = learner.target.blank()
    for block, batch in (examples := _examples(shard, learner, plan, role == "tested")):
        if role != "counted":
            (holdout if role == "tested" else spool).append(batch, plan.splitter.draws(block))
    names, totals = target.names, target.counts if target.names else target.sums
    shard.kept = Cache(plan, names, spool, holdout)
    counts = examples.n_labelled, examples.n_unlabelled, len(spool)
    return ShardCounts(*counts, names, totals, Skipped.of(shard.source))


def _batches(
    cache: Cache, learner: LinearLearner, seed: int | None = None
) -> Iterator[tuple[Batch, Batch]]:
    """The rows to learn and those held out, with the model's class numbers."""
    numbers = None
    if isinstance(target := learner.target, Classes) and cache.classes != target.names:
        numbers = target.numbered(np.arange(len(cache.classes), dtype=np.int32), cache.classes)
    for unpack in cache.spool.batches(seed, cache.holdout_share):
        pair = unpack()
        for rows in map(rows_of, pair if numbers is not None else ()):
            rows["label"] = numbers[rows["label"].astype(np.intp)]  # type: ignore[index]
        yield pair


def _new_design(shard: Shard, bits: int) -> Design:
    file = shard.files.enter_context(scratch_file(shard.kept.plan.temp_dir))
    shard.kept.design = design = Design(bits, file, shard.source.options.threads or 1)
    return design


def design_from_spool(shard: Shard, model: Any, holdout_share: float) -> None:
    """Build the shard's design matrix, and set its holdout apart."""
    cache: Cache = shard.kept
    learner, cache.holdout_share = model.learner, holdout_share
    design = _new_design(shard, learner.settings.bits)
    engine = Engine(learner.settings._replace(bits=0))
    for learnt, holdout in _batches(cache, learner):
        cache.holdout.append(holdout)
        for fold, batch in (0, learnt), (HOLDOUT_FOLD, holdout):
            rows_of(batch)["held_out"] = fold
            design.append(batch, engine.crossing(batch))
    design.finish()


def design_from_source(shard: Shard, model: Any, firsts: list[int]) -> None:
    """Build the shard's design matrix, with the folds that one machine would give the rows."""
    learner = model.learner
    plan = shard.kept.plan
    design, examples = _new_design(shard, learner.settings.bits), _examples(shard, learner, plan)
    job = Job(splitter=plan.splitter)
    exact.fill(design, examples, learner, plan.seed, job, first=firsts[shard.index])


class PassResult(NamedTuple):
    average: Average
    metrics: Metrics  # of each row before it was learnt

    def plus(self, other: "PassResult") -> "PassResult":
        return PassResult(self.average + other.average, self.metrics.add(other.metrics))


def online_pass(shard: Shard, model: Any, seed: int | None) -> PassResult:
    learner = model.learner
    metrics = metrics_for(learner, detailed=False)
    try:
        for batch, _ in _batches(shard.kept, learner, seed):
            for piece in in_pieces(batch, learner.target.block_rows):
                record(learner, metrics, piece, learner.learn(piece))
    except (BadRowError, DivergedError) as error:  # a spooled row has lost its line
        raise type(error)(f"{shard.source.name}: {str(error).partition(': ')[2]}") from None
    return PassResult(Average.of(learner.ready_engine(), metrics.rows), metrics)


def _holdout_rows(cache: Cache, learner: LinearLearner) -> Iterator[Batch]:
    return (
        piece
        for unpack in cache.holdout.batches(None)
        for piece in in_pieces(unpack()[0], learner.target.block_rows)
    )


def holdout_test(shard: Shard, model: Any) -> Metrics:
    learner = model.learner
    metrics = metrics_for(learner, detailed=True)
    for batch in _holdout_rows(shard.kept, learner):
        record(learner, metrics, batch, learner.predict(batch))
    return metrics


def prepare_trials(shard: Shard, model: Any, slots: NDArray[np.uint32]) -> None:
    """Store the learner, so that `holdout_losses` need only be sent the weights of these slots."""
    learner = model.learner
    progress, learner.engine = learner.ready_engine().learner.state, None
    shard.kept.tester = learner, slots, {name: progress[name] for name in ("low", "high")}


def holdout_losses(shard: Shard, trials: list[Any], scales: Sequence[float]) -> Floats:
    """For each trial's weights times each scale: the sums of the loss, the weight and the rows."""
    learner, slots, bounds = shard.kept.tester
    learner, totals = copy(learner), np.zeros((len(trials), len(scales), 3))
    learner.engine = Engine(learner.settings)
    learner.engine.update_state(**bounds)
    for weights, sums in zip(trials, totals, strict=True):
        learner.engine.learner.write_plane(0, slots, weights)
        for batch in _holdout_rows(shard.kept, learner):
            scores = learner.scores(batch)
            for total, scale in zip(sums, scales, strict=True):
                total += *summed_loss(learner, batch, learner.link(scores * scale)), len(batch)
    return totals
