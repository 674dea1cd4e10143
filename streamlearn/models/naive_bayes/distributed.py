"""Naive Bayes on a cluster: one pass over each shard, whose statistics are added up in a tree.

As on one machine, some rows are held out, test the model of all the others, and are learnt last.
"""

from __future__ import annotations

from copy import deepcopy
from typing import TYPE_CHECKING, Any

import numpy as np

from streamlearn.distributed.evaluation import score_shards
from streamlearn.distributed.source import ClusterSource, Skipped
from streamlearn.distributed.tasks import Shard
from streamlearn.errors import SettingsError
from streamlearn.io.source import Source
from streamlearn.models.base.merger import class_numbers
from streamlearn.models.base.shared_schema import take_schema
from streamlearn.models.merging import merge
from streamlearn.models.naive_bayes import fit
from streamlearn.models.naive_bayes.online_schema import new_state
from streamlearn.models.naive_bayes.settings import checked
from streamlearn.training.job import Job, Progress, Summary
from streamlearn.training.metrics import ClassMetrics, figures_of

if TYPE_CHECKING:
    from streamlearn.models.naive_bayes.estimator import NaiveBayes


def fit_cluster(model: NaiveBayes, source: ClusterSource, job: Job) -> Summary:
    earlier = _goes_on_from(model)
    roles = Job(job.label, job.weight)
    blank = source.on_sample(_blank, type(model), model.get_params(), earlier, roles)
    source.read_as(blank._schema)
    before, model._learnt = model._learnt, blank._learnt  # for the callbacks to describe
    job.callbacks.started(blank._schema)
    job.callbacks.progressed(Progress("learning", 0, None))
    model._learnt = before if before and before.has_learnt else None

    held_share = 0 if job.valid else 1 / source.n_threads
    summaries, skipped = zip(
        *source.dispatcher.prepare(_learn, blank, roles, held_share), strict=True
    )
    source.count_skipped(skipped)
    merged = source.dispatcher.reduce(_learnt, _merged)
    if earlier and earlier._fitted.has_learnt:
        earlier._fitted.columns.rename_roles(job.label, job.weight)
        merged = _merged(earlier, merged)
    metrics, tested_on = ClassMetrics(), "held-out rows"
    if held_share:
        metrics, held = source.dispatcher.reduce(_test_and_learn, _both, merged, blank)
        merged = _merged(merged, held)
    rows, unlabelled = (sum(summary[k] for summary in summaries) for k in range(2))
    fit.require_rows(merged._fitted, source, Summary(rows, unlabelled, 1, None, ""))  # type: ignore[arg-type]
    if valid := job.valid:
        tested_on = valid.name
        score_shards(merged, valid, metrics, None, None)  # type: ignore[arg-type]
    with job.callbacks.changing(rows):
        model._learnt = merged._learnt
        model._changed()
    figures = figures_of(metrics)
    return Summary(rows, unlabelled, 1, figures, tested_on)


def _goes_on_from(model: NaiveBayes) -> NaiveBayes | None:
    if checked(model.get_params()).growth > 1:
        raise SettingsError("half_life needs the rows in order, so it cannot be used on a cluster")
    if not (state := model._learnt) or (state.has_learnt and not model.warm_start):
        return None
    if state.columns.is_open:
        raise SettingsError(
            "this model began with partial_fit or learn_one, so its columns are still changing, "
            "and it cannot learn on a cluster"
        )
    state.configure(model.get_params())
    return deepcopy(model)


def _blank(
    source: Source, cls: type[NaiveBayes], params: dict[str, Any], earlier: Any, roles: Job
) -> NaiveBayes:
    blank = cls(**params)
    if earlier:
        take_schema(blank, earlier)
    else:
        blank._learnt = new_state(params, source, roles, is_open=False)
    blank._fitted.columns.rename_roles(roles.label, roles.weight)
    return blank


def _learn(
    shard: Shard, model: NaiveBayes, roles: Job, held_share: float
) -> tuple[Summary, Skipped]:
    holdout = fit.Holdout(held_share)
    summary = fit.learn(model._fitted, shard.source, roles, bool(held_share), holdout)
    shard.kept = model, holdout.parts
    return summary, Skipped.of(shard.source)


def _learnt(shard: Shard) -> Any:
    return shard.kept[0]


def _test_and_learn(shard: Shard, merged: NaiveBayes, blank: NaiveBayes) -> tuple[Any, NaiveBayes]:
    (own, parts), metrics = shard.kept, ClassMetrics()
    state, held = merged._fitted, blank._fitted
    held.add_classes(state.classes.names, shard.source.name)
    numbers = [
        np.array([*class_numbers(each.classes, own._classes), -1], np.int32)
        for each in (state, held)
    ]
    for part in parts:
        if state.has_learnt:
            fit.test(metrics, state, part._replace(labels=numbers[0][part.labels]))
        held.learn(part.rows, numbers[1][part.labels], part.weights)
    return metrics, blank


def _merged(a: NaiveBayes, b: NaiveBayes) -> Any:
    return merge([a, b])


def _both(a: tuple[Any, NaiveBayes], b: tuple[Any, NaiveBayes]) -> tuple[Any, NaiveBayes]:
    return a[0].add(b[0]), _merged(a[1], b[1])
