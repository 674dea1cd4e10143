"""Measures a learner on labelled rows."""

from dataclasses import replace

import numpy as np

from streamlearn.io.block import Block, Floats
from streamlearn.io.source import Source
from streamlearn.training.examples import read_labelled
from streamlearn.training.learner import Learner
from streamlearn.training.metrics import Metrics


def score_rows(
    learner: Learner, source: Source, metrics: Metrics, label: str | None, weight: str | None
) -> int:
    """Add the source's rows to `metrics`, and return how many have no label.

    Classes are numbered in the order in which users see them. `label` and `weight` are needed
    only if those columns are not named as in training.
    """
    encoder, target = learner.encoder, learner.target
    label = label or encoder.schema.label or "label"
    schema = replace(encoder.schema, label=label, weight=weight or encoder.schema.weight)
    order = target.order()

    def scored(block: Block) -> tuple[Floats, Floats, Floats]:
        learner.check_columns(block)
        batch, labels, weights = read_labelled(block, encoder, target, True, schema=schema)
        return target.numbers(labels), learner.predict(batch), weights

    n_unlabelled = 0
    for labels, predictions, weights in source.map(scored, target.block_rows):
        known = ~np.isnan(labels)
        n_unlabelled += len(known) - int(known.sum())
        labels, predictions = labels[known], predictions[known]
        if order:
            labels = np.argsort(order)[labels.astype(np.intp)].astype(float)
            predictions = predictions[:, order]
        metrics.update(labels, predictions, weights[known])
    return n_unlabelled
