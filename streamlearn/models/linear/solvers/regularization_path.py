"""Chooses a penalty by cross-validation, from strong to weak, each fit starting from the last."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from streamlearn.models.linear.solvers.design import Floats
from streamlearn.training.early_stopping import EarlyStopping

MIN_GAIN = 1e-3  # the relative fall in held-out loss that makes a weaker penalty worth trying


class PathPoint(NamedTuple):
    penalty: float
    loss: float  # held out; the mean over the folds
    std_error: float
    features: float  # with a nonzero weight; the mean over the folds


# Fits without a fold, at a penalty, from some weights, which have a row for each output.
# Gives the new ones and the fold's loss.
FoldFit = Callable[[int, float, Floats], tuple[Floats, float]]


def follow(
    fit: FoldFit, penalties: Iterable[float], start: Floats, n_folds: int, patience: int
) -> list[PathPoint]:
    """Return the path, which ends when `patience` penalties in a row have not lowered the loss."""
    path: list[PathPoint] = []
    weights, losses = [start] * n_folds, np.zeros(n_folds)
    stopping = EarlyStopping(patience, MIN_GAIN)
    for penalty in penalties:
        for fold in range(n_folds):
            weights[fold], losses[fold] = fit(fold, penalty, weights[fold])
        loss, error = losses.mean(), losses.std(ddof=1) / n_folds**0.5 if n_folds > 1 else np.nan
        used = np.mean([np.count_nonzero(np.any(each, axis=0)) for each in weights]) - 1
        path.append(PathPoint(penalty, float(loss), float(error), max(float(used), 0)))
        stopping.record(float(loss))
        if stopping.should_stop:
            break
    return path


def best(path: Sequence[PathPoint]) -> PathPoint:
    return min(path, key=lambda point: point.loss)


def sparsest(path: Sequence[PathPoint]) -> PathPoint:
    """The strongest penalty within a standard error of the best (Breiman and others 1984)."""
    least = best(path)
    return next(point for point in path if point.loss <= least.loss + least.std_error)
