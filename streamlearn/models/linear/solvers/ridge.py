"""Fits under a ridge penalty, which the default tries beside its passes on a small table.

Steps along each column crawl where columns are nearly collinear, however many passes they get. And
on few rows, stopping early holds overfitting back less well than a penalty does.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from streamlearn._core.batch import Batch
from streamlearn.atomic_write import StrPath, scratch_file
from streamlearn.io.batch_arrays import hashes_of
from streamlearn.models.linear.solvers.design import Design, Floats, Problem
from streamlearn.models.linear.solvers.lbfgs import NARROW, minimise

if TYPE_CHECKING:
    from streamlearn.models.linear.learner import LinearLearner

MOST_PRODUCTS = 5e8  # of two features in a row, over all rows: the work of the Hessian
PENALTIES = 10 ** np.arange(2, -6.5, -0.5)  # in rows' worth of weight
LOGISTIC_PENALTIES = 10 ** np.arange(2, -1.5, -0.5)
MOST_TERMS = 2e6  # features times outputs, over all rows: the work of one pass of L-BFGS
MOST_WEIGHTS, MOST_PASSES, TOLERANCE = 20_000, 30, 1e-3
INTERCEPT_UNIT = 100  # which all but frees it from the penalty


class Ridge:
    """The `Solver` of training/learner.py, for a learner with squared loss."""

    def __init__(self, learner: "LinearLearner", temp_dir: StrPath | None) -> None:
        self._learner, self._temp_dir = learner, temp_dir

    @contextmanager
    def _design(self) -> Iterator[Design]:
        with scratch_file(self._temp_dir) as file:
            yield Design(self._learner.ready_engine().settings.bits, file, threads=1)

    def _append(self, design: Design, batch: Batch) -> None:
        if kernel := self._learner.kernel:
            batch = kernel.features.of(batch)
        design.append(batch, self._learner.ready_engine().crossing(batch))

    def suits(self, batches: Iterable[Batch]) -> bool:
        products, n_landmarks = 0.0, len(self._learner.kernel or ())
        with self._design() as design:
            for batch in batches:
                n_features = len(hashes_of(batch)) + n_landmarks * len(batch)
                if (products := products + n_features**2 / max(len(batch), 1)) > MOST_PRODUCTS:
                    return False
                self._append(design, batch)
                if design.width > NARROW + n_landmarks:
                    return False
            return design.width > 0

    def optima(self, batches: Iterable[Batch]) -> list[Callable[[], None]]:
        engine = self._learner.ready_engine()
        with self._design() as design:
            for batch in batches:
                self._append(design, batch)
            design.finish()
            if not design.n_rows:
                return [lambda: None] * len(PENALTIES)
            sums = design.sums(Problem("squared"), np.zeros(design.width), curvature=2)
        # Standardised numbers and tokens are penalised as they are, and raw numbers by their size.
        sizes = np.sqrt(sums.curvature.diagonal() / sums.weight)
        units = np.where(design.is_constant(), INTERCEPT_UNIT, 1 / np.maximum(sizes, 1))
        per_row = design.n_rows / sums.weight
        curvatures, axes = np.linalg.eigh(sums.curvature * np.outer(units, units) * per_row)
        pulls = axes.T @ (-sums.gradient * units * per_row)

        def take(weights: Floats) -> None:
            engine.learner.write_plane(0, design.slots, weights.astype(np.float32))

        return [
            partial(take, units * (axes @ (pulls / (curvatures.clip(0) + penalty))))
            for penalty in PENALTIES
        ]


class LogisticRidge(Ridge):
    """The same for classes, by L-BFGS from the strongest penalty to the weakest."""

    def suits(self, batches: Iterable[Batch]) -> bool:
        learner, n_terms = self._learner, 0
        n_outputs, n_landmarks = learner.target.n_outputs, len(learner.kernel or ())
        with self._design() as design:
            for batch in batches:
                n_terms += n_outputs * (len(hashes_of(batch)) + n_landmarks * len(batch))
                if n_terms > MOST_TERMS:
                    return False
                self._append(design, batch)
            return 0 < design.width * n_outputs <= MOST_WEIGHTS and learner.target.n_classes > 1

    def optima(self, batches: Iterable[Batch]) -> list[Callable[[], None]]:
        learner, engine = self._learner, self._learner.ready_engine()
        classes = np.arange(learner.target.n_classes)
        importance = learner.importance(classes, np.ones(len(classes)))
        problem = Problem("logistic", len(classes), engine.settings.is_softmax, -1, importance)
        with self._design() as design:
            for batch in batches:
                self._append(design, batch)
            design.finish()
            summing = partial(design.sums, problem)
            weights = np.zeros(design.width * problem.n_outputs)
            if not (design.n_rows and summing(weights, 0).weight):
                return [lambda: None] * len(LOGISTIC_PENALTIES)
            squares = design.sums(Problem("squared"), np.zeros(design.width), curvature=1)
            shares = np.maximum(squares.curvature / squares.weight, 1) * ~design.is_constant()
            l2 = np.tile(shares / design.n_rows, problem.n_outputs)
            optima: list[Callable[[], None]] = []
            for penalty in LOGISTIC_PENALTIES:
                search = minimise(summing, weights, 0 * l2, penalty * l2, TOLERANCE)
                *_, (weights, _, _) = islice(search, MOST_PASSES)
                by_slot = weights.reshape(-1, design.width).T.astype(np.float32, "C").ravel()
                optima.append(partial(engine.learner.write_plane, 0, design.slots, by_slot))
        return optima
