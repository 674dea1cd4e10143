"""Evaluation on a cluster: each shard is measured where it lies, and the metrics add up."""

from typing import Any, NamedTuple

from streamlearn.distributed.source import ClusterSource, Skipped
from streamlearn.distributed.tasks import Shard
from streamlearn.training.evaluation import Breakdown, score_rows
from streamlearn.training.metrics import Metrics


class _Measured(NamedTuple):
    metrics: Metrics
    breakdown: Breakdown | None
    n_unlabelled: int
    skipped: list[Skipped]


def score_shards(
    model: Any,
    source: ClusterSource,
    metrics: Metrics,
    *roles: str | None,
    breakdown: Breakdown | None = None,
) -> int:
    """As `score_rows`. `metrics` and `breakdown` must be new."""
    source.read_as(model.schema_)
    found = source.dispatcher.reduce(_measure, _joined, model, metrics, breakdown, *roles)
    metrics.add(found.metrics)
    if breakdown:
        breakdown.add(found.breakdown)
    source.count_skipped(found.skipped)
    return int(found.n_unlabelled)


def _measure(
    shard: Shard,
    model: Any,
    metrics: Metrics,
    breakdown: Breakdown | None,
    label: str | None,
    weight: str | None,
) -> _Measured:
    n_unlabelled = score_rows(model.learner, shard.source, metrics, label, weight, breakdown)
    return _Measured(metrics, breakdown, n_unlabelled, [Skipped.of(shard.source)])


def _joined(a: _Measured, b: _Measured) -> _Measured:
    counts = a.n_unlabelled + b.n_unlabelled, a.skipped + b.skipped
    breakdown = a.breakdown and b.breakdown and a.breakdown.add(b.breakdown)
    return _Measured(a.metrics.add(b.metrics), breakdown, *counts)
