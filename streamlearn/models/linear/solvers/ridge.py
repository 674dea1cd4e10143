"""Ridge regression in closed form, which the default tries beside its passes on a small table.

Steps along each column crawl where columns are nearly collinear, however many passes they get.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from streamlearn._core.batch import Batch
from streamlearn.files import StrPath, scratch_file
from streamlearn.io.batch_arrays import hashes_of
from streamlearn.models.linear.solvers.design import Design, Floats, Problem
from streamlearn.models.linear.solvers.lbfgs import NARROW

if TYPE_CHECKING:
    from streamlearn.models.linear.learner import LinearLearner

MOST_PRODUCTS = 5e8  # of two features in a row, over all rows: the work of the Hessian
PENALTIES = 10 ** np.arange(2, -6.5, -0.5)  # in rows' worth of weight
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
