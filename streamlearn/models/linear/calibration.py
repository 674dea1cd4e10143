"""Fit the intercepts exactly, so that the mean prediction equals the mean label.

Stochastic steps leave an intercept wherever the last few large labels pushed it. With rare classes
or labels that are mostly zero, that can put every prediction off by a third.
"""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

import numpy as np

from streamlearn._core.batch import Batch
from streamlearn._core.linear import linked
from streamlearn.io.batch_arrays import in_pieces, rows_of
from streamlearn.io.block import Floats
from streamlearn.training.intervals import HeldOut, quantile_step

if TYPE_CHECKING:
    from streamlearn.models.linear.learner import LinearLearner

# The losses whose best prediction is a mean, and the link from a score to that mean.
LINKS = {"squared": "identity", "logistic": "logistic", "poisson": "poisson"}
MOST_STEPS = 10
LAST_STEP = 0.1  # after a smaller one, the mean is off by at most half its square


def fit_intercepts(state: "LinearLearner", batches: Callable[[], Iterable[Batch]]) -> None:
    """Newton's method on the model's own loss. Each step reads the rows once."""
    for _ in range(MOST_STEPS if state.settings.loss in LINKS else 0):
        steps = _newton_steps(state, batches()).clip(-1, 1)
        state.shift_intercepts(steps)
        if np.abs(steps).max() < LAST_STEP:
            break


def fit_quantile(state: "LinearLearner", batches: Iterable[Batch], quantile: float) -> None:
    """Put that share of the labels below their predictions, by a sample of the rows."""
    sample = HeldOut()
    for batch in batches:
        sample.update(batch, state.scores(batch)[:, 0])
    batch, predictions = sample.shuffled()
    if len(batch):
        state.shift_predictions(quantile_step(batch, predictions, quantile))


def _newton_steps(state: "LinearLearner", batches: Iterable[Batch]) -> Floats:
    loss, outputs = state.settings.loss, state.settings.outputs
    residual, curvature = np.zeros((2, outputs))
    weight, n_rows = 0.0, 0
    for batch in (
        piece for whole in batches for piece in in_pieces(whole, state.target.block_rows)
    ):
        rows, scores = rows_of(batch), state.scores(batch)
        weights = state.importance(rows["label"], rows["weight"]).astype(float)
        if state.settings.is_softmax:
            means = state.link(scores)
        else:
            means = np.asarray(linked(LINKS[loss], scores.ravel()), float).reshape(scores.shape)
        labels = rows["label"][:, None]
        if outputs > 1:
            labels = labels == np.arange(outputs)
        if loss == "logistic":
            slopes = means * (1 - means)
        else:
            slopes = means if loss == "poisson" else np.ones_like(means)
        residual += np.einsum("r,rc->c", weights, labels - means)
        curvature += np.einsum("r,rc->c", weights, slopes)
        weight, n_rows = weight + weights.sum(), n_rows + len(batch)
    if not weight:
        return residual
    # One more row's worth of curvature keeps the step small where the classes are separable.
    curvature += weight / n_rows
    if state.settings.is_softmax:  # the other classes' steps do a part of each one's work
        residual *= 1 - curvature / curvature.sum()
    return residual / curvature
