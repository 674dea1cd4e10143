"""Scores a learner's predictions for batches of labelled rows."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from streamlearn.io.batch_arrays import rows_of
from streamlearn.io.block import Block, Floats
from streamlearn.training.examples import Examples
from streamlearn.training.intervals import HeldOut
from streamlearn.training.learner import Learner
from streamlearn.training.metrics import Metrics, new_metrics
from streamlearn.training.monitor import Monitor
from streamlearn.training.recent import Recent


def metrics_for(learner: Learner, detailed: bool = True) -> Metrics:
    metrics = new_metrics(learner.target, detailed, learner.quantile)
    if detailed and learner.intervals:
        metrics.held_out = HeldOut()
    return metrics


def tested(learner: Learner, examples: Examples) -> Metrics:
    return tested_on_batches(learner, (batch for _, batch in examples))


def tested_on_batches(learner: Learner, batches: Iterable[Any]) -> Metrics:
    metrics = metrics_for(learner)
    for batch in batches:
        record(learner, metrics, batch, learner.predict(batch))
    return metrics


def record(
    learner: Learner,
    metrics: Metrics,
    batch: Any,
    predictions: Floats,
    step: int = 1,
    recent: Recent | None = None,
) -> None:
    """Add the predictions of each `step`th row, where it has a label and is not held out."""
    if metrics.held_out:
        metrics.held_out.update(learner.noise_features(batch), learner.target.scaled(predictions))
    rows = rows_of(batch)[::step]
    labels, weights = rows["label"], rows["weight"].astype(float)
    is_counted = ~np.isnan(labels) & (rows["held_out"] == 0)
    if not is_counted.all():
        labels, predictions, weights = (each[is_counted] for each in (labels, predictions, weights))
    metrics.update(truth := learner.target.truth(labels), predictions, weights)
    if recent:
        recent.add(truth, predictions, weights)


def show_to(
    monitor: Monitor, learner: Learner, block: Block, batch: Any, predictions: Floats, n_before: Any
) -> None:
    """Give a monitor the rows of a block, and the labels of the batch that came of it."""
    rows, target = rows_of(batch), learner.target
    weights = rows["weight"].astype(float)
    if rows["held_out"].any():  # thinned rows, for which the others stand
        weights[rows["held_out"] != 0] = 0
    monitor.positive, seen = target.positive, (block, learner.encoder.schema)
    monitor.update(target.truth(rows["label"]), predictions, weights, seen, n_before)


def summed_loss(learner: Learner, batch: Any, predictions: Floats) -> tuple[float, float]:
    """Return the weighted sum of what the learner minimises, and the sum of the weights."""
    losses, weights = learner.row_losses(batch, predictions)
    return float((weights * losses).sum()), float(weights.sum(dtype=float))
