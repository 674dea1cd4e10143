"""A linear engine's weights by hash, with the penalties that are pending applied."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamlearn._core.batch import Batch
from streamlearn._core.linear import Crossing, Scores
from streamlearn.features.names import Records
from streamlearn.io.batch_arrays import hashes_of, rows_of
from streamlearn.models.linear.sgd.engine import Engine


class Weights:
    """The `Scorer` of features/name_index.py."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self.outputs = engine, engine.settings.outputs

    def weights(self, entries: Records) -> NDArray[np.float32]:
        return self.of(entries["hash"])

    def sums(self, uses: Records, starts: NDArray[np.intp]) -> NDArray[np.float64]:
        """In doubles, as the engine refuses a sum that is too large for a float."""
        return np.add.reduceat(self.of(uses["hash"]) * uses["value"].astype(float)[:, None], starts)

    def of(self, hashes: NDArray[Any]) -> NDArray[np.float32]:
        """A weight for each hash and output. The engine scores each as a row."""
        starts = np.arange(len(hashes))
        batch = Batch()
        batch.resize(len(starts), len(starts), len(hashes), 0)
        rows = rows_of(batch)
        rows.view(np.uint32)[:] = 0
        rows["label"], rows["section"] = math.nan, starts
        _, sections, _, _, cells = batch.arrays()
        words = np.frombuffer(sections, np.uint32)
        words[::2], words[1::2] = starts, 0
        hashes_of(batch)[:], np.frombuffer(cells, np.float32)[:] = hashes, 1
        scores = Scores(batch, self.outputs)
        self._engine.learner.score(Crossing([], False, False, b""), scores)
        return np.asarray(scores.raw).reshape(-1, scores.n_outputs)
