"""What the features in a naive Bayes model's bags add to its scores."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamlearn._core.bayes import Statistics
from streamlearn._core.bayes_terms import terms
from streamlearn._core.name_table import numbered
from streamlearn.features.names import Records
from streamlearn.io.block import Floats
from streamlearn.models.naive_bayes.encoder import BayesEncoder


class Terms:
    """A `Scorer` for the name index. An output is a class against the mean of the others."""

    def __init__(self, encoder: BayesEncoder, statistics: Statistics) -> None:
        self._encoder, self._statistics = encoder, statistics
        self.classes = np.flatnonzero(statistics.weights > 0)  # the others are never predicted
        self.outputs = max(len(self.classes), 1)

    def bags(self, features: Records) -> NDArray[np.intp]:
        by_seed = {c.coding.seed: c.bag for c in self._encoder.all if c.coding}
        index, firsts = numbered(features["column"])
        seeds = features["column"][firsts].tolist()
        return np.array([by_seed.get(seed, 0) for seed in seeds], np.intp)[index]  # 0 if hashed

    def has(self, likelihood: str) -> NDArray[np.bool_]:
        """By bag."""
        return np.array([bag.likelihood == likelihood for bag in self._encoder.bags], bool)

    def of(self, features: Records, values: Any) -> Floats:
        """What each adds to the log-likelihood of each class's number."""
        parts = self.bags(features) + self._encoder.n_numbers
        return terms(self._statistics, parts, features["hash"], values)

    def contrasted(self, by_class: Floats) -> Floats:
        if len(self.classes) < 2:
            return np.zeros((len(by_class), 1))
        own = by_class[:, self.classes] - by_class[:, self.classes[:1]]
        others: Floats = (own.sum(axis=1, keepdims=True) - own) / (self.outputs - 1)
        return own - others

    def weights(self, entries: Records) -> Floats:
        """A Gaussian feature adds a parabola, so its weight is the slope at its mean."""
        is_curved = self.has("gaussian")[self.bags(entries)]
        if not is_curved.any():
            return self.contrasted(self.of(entries, 1))
        rows = self._statistics.weights.sum() / self._statistics.gain
        means = is_curved * entries["sum"] / np.maximum(entries["rows"], rows)
        steps = np.where(is_curved, np.sqrt(entries["squares"] / entries["rows"]), 1)
        rises = self.of(entries, means + steps) - self.of(entries, (means - steps) * is_curved)
        return self.contrasted(rises / (steps * (1 + is_curved))[:, None])

    def sums(self, uses: Records, starts: NDArray[np.intp]) -> Floats:
        return self.contrasted(np.add.reduceat(self.of(uses, uses["value"]), starts))
