"""Fits a model that can be merged on a cluster: each shard is learnt, and the results are merged.

As on one machine, some rows are held out, test the model of all the others, and are learnt last.
"""

from contextlib import ExitStack
from copy import deepcopy
from typing import Any

import numpy as np

from streamlearn.distributed.evaluation import score_shards
from streamlearn.distributed.source import ClusterSource, Skipped
from streamlearn.distributed.tasks import Shard
from streamlearn.errors import SettingsError
from streamlearn.features.targets import no_labelled_rows
from streamlearn.io.batch_arrays import rows_of, taken
from streamlearn.io.source import Source
from streamlearn.messages import option
from streamlearn.models.base.merger import class_numbers
from streamlearn.models.base.table import TableEstimator
from streamlearn.models.merging import merge
from streamlearn.training.job import Job, Progress, Summary
from streamlearn.training.learner import Setup
from streamlearn.training.loop import Run, examples_for
from streamlearn.training.metrics import Metrics, figures_of
from streamlearn.training.scoring import metrics_for, tested_on_batches
from streamlearn.training.split_choice import splitter_for
from streamlearn.training.splitters import Splitter, StreamingHoldout


def fit_by_merging(model: TableEstimator, source: ClusterSource, job: Job) -> Summary:
    earlier, roles = _goes_on_from(model, job), Job(job.label, job.weight, positive=job.positive)
    blank = source.on_sample(_blank, model.clone(), earlier, roles)
    source.read_as(blank.schema_)
    before, model.learner_ = model.learner_, blank.learner_  # for the callbacks to describe
    job.callbacks.started(blank.schema_)
    job.callbacks.progressed(Progress("learning", 0, None))
    model.learner_ = before if before and before.has_learnt else None

    holdout_part = 0 if job.valid or not model.is_supervised else 1 / source.n_threads
    split = Job(time=job.time, group=job.group)
    splitter = source.on_sample(
        splitter_for, blank.schema_, split, blank.get_params().get("seed", 0)
    )
    results = source.dispatcher.prepare(_learn, blank, holdout_part, splitter)
    labelled, unlabelled, skipped = zip(*results, strict=True)
    source.count_skipped(skipped)
    merged = source.dispatcher.reduce(_learnt, _merged)
    if earlier and earlier.learner.has_learnt:
        merged = _merged(earlier, merged)
    metrics, tested_on = metrics_for(merged.learner), splitter.name
    if holdout_part:
        metrics, held_out = source.dispatcher.reduce(_test_and_learn, _both, merged, blank)
        merged = _merged(merged, held_out)
    if not (sum(labelled) and merged.learner.has_learnt):
        raise no_labelled_rows(source, any(labelled), model.is_supervised)
    if valid := job.valid:
        tested_on = valid.name
        score_shards(merged, valid, metrics, None, None)  # type: ignore[arg-type]
    with job.callbacks.changing(sum(labelled)):
        model.set_learner(merged.learner)
    merged.learner.fit_intervals(metrics)
    return Summary(sum(labelled), sum(unlabelled), 1, figures_of(metrics), tested_on)


def _goes_on_from(model: TableEstimator, job: Job) -> TableEstimator | None:
    params = model.checked_params()
    if params.get("half_life"):
        raise SettingsError(
            f"{option('half_life')} needs the rows in order, so it cannot be used on a cluster"
        )
    if not model.reuses_learner():
        return None
    if model.learner.encoder.is_online:
        raise SettingsError(
            "this model began with partial_fit or learn_one, so its columns are still changing, "
            "and it cannot learn on a cluster"
        )
    earlier = deepcopy(model)
    earlier.resume(params, job)
    return earlier


def _blank(source: Source, model: TableEstimator, earlier: Any, roles: Job) -> TableEstimator:
    if earlier:
        model.take_schema(earlier)
    else:
        setup = Setup(model.checked_params(), source.sample(), source, roles)
        model.set_learner(model.new_learner(setup))
    return model


def _learn(
    shard: Shard, model: TableEstimator, holdout_part: float, splitter: Splitter
) -> tuple[int, int, Skipped]:
    learner, job = model.learner, Job(splitter=splitter)
    schedule = learner.schedule(shard.source, job)
    holdout = None
    if model.is_supervised:
        holdout = StreamingHoldout(schedule.seed + (shard.index << 32), holdout_part)
    examples, _ = examples_for(learner, shard.source, schedule, job)
    Run(learner, examples, None, schedule, job, ExitStack()).in_order(examples, holdout)
    learner.finish_shard()
    shard.kept = model, holdout.batches if holdout else []
    return examples.n_labelled, examples.n_unlabelled, Skipped.of(shard.source)


def _learnt(shard: Shard) -> Any:
    return shard.kept[0]


def _test_and_learn(shard: Shard, merged: Any, blank: Any) -> tuple[Metrics, Any]:
    """Test the merged model on the shard's holdout, and have the blank one learn those rows."""
    own, batches = shard.kept
    blank.learner.add_classes(merged.learner.target.names, shard.source.name)

    def renumbered(model: Any) -> list[Any]:
        numbers = np.array(class_numbers(model.learner.target, own.learner.target))
        copies = [taken(batch, np.arange(len(batch))) for batch in batches]
        for rows in map(rows_of, copies if len(numbers) else ()):
            rows["label"] = numbers[rows["label"].astype(np.intp)]
        return copies

    tests = renumbered(merged) if merged.learner.has_learnt else []
    for batch in renumbered(blank):
        blank.learner.update_unscored(batch)
    return tested_on_batches(merged.learner, tests), blank


def _merged(a: Any, b: Any) -> Any:
    return merge([a, b])


def _both(a: tuple[Metrics, Any], b: tuple[Metrics, Any]) -> tuple[Metrics, Any]:
    return a[0].add(b[0]), _merged(a[1], b[1])
