"""Tests trial weights on the held-out rows, which lie on the workers."""

from typing import Any, NamedTuple

import numpy as np

from streamlearn.distributed.dispatcher import Dispatcher
from streamlearn.features.targets import Classes
from streamlearn.io.block import Floats
from streamlearn.models.linear.distributed import worker as cache
from streamlearn.models.linear.distributed.design import DistributedDesign
from streamlearn.training.job import Callbacks
from streamlearn.training.passes import MIN_GAIN

# Of the weights: ridge leaves classes that are nearly separable under-confident.
SCALES = tuple(2 ** (k / 4) for k in (0, -2, -1, 1, 2, 3, 4, 6))
NOISE_NATS = 1.0  # of log loss over all held-out rows: Akaike's price of a parameter


class HoldoutScore(NamedTuple):
    loss: float
    scale: float  # which gives that loss
    margin: float  # a smaller gain is noise, or not worth its passes


class Validator:
    def __init__(
        self,
        dispatcher: Dispatcher,
        model: Any,
        design: DistributedDesign,
        callbacks: Callbacks,
        may_scale: bool,
    ) -> None:
        self._dispatcher, self._design, self._callbacks = dispatcher, design, callbacks
        classifies = isinstance(model.learner.target, Classes)
        self._scales = SCALES if classifies and may_scale else SCALES[:1]
        self._noise = NOISE_NATS if classifies else 0.0
        dispatcher.prepare(cache.prepare_trials, model, design.slots)

    def scores(self, trials: list[Floats]) -> list[HoldoutScore]:
        """Score all in one round. Each trial has the design's columns, output by output."""
        width = self._design.width
        by_slot = [each.reshape(-1, width).T.astype(np.float32, "C").ravel() for each in trials]
        totals = self._dispatcher.reduce(cache.holdout_losses, np.add, by_slot, self._scales)
        scores = [self._score(sums) for sums in totals]
        self._callbacks.note(
            f"pass {self._design.passes + 1}: held-out loss {min(scores).loss:.5g}"
        )
        return scores

    def _score(self, sums: Floats) -> HoldoutScore:
        _, weight, rows = sums[0]
        losses = sums[:, 0] / (weight or 1)
        margin = max(MIN_GAIN * losses.min(), self._noise / (rows or 1))
        best = int(losses.argmin()) if losses.min() < losses[0] - margin else 0
        return HoldoutScore(losses[best], self._scales[best], margin)
