"""A whole learner, to show how little one needs: it has its maths, its parameters and one line in
the registry. Nothing in the package names it. CONTRIBUTING.md walks through it."""

import numpy as np
from scipy.sparse import csr_array

from streamlearn.io.batch_arrays import compressed, rows_of
from streamlearn.models.base.columns import ColumnParameters
from streamlearn.models.base.online import OnlineEstimator
from streamlearn.models.base.predictors import Classifier
from streamlearn.parameters import Integer, Real, parameter
from streamlearn.registry import register
from streamlearn.training.learner import OnlineLearner


class SoftmaxLearner(OnlineLearner):
    """Softmax regression by plain gradient steps, with a column of weights for each class."""

    def __init__(self, encoder, target, params):
        super().__init__(encoder, target, params)
        self.reset()

    def reset(self):
        self.weights = np.zeros((2 ** self.params["bits"], self.target.n_classes))

    def add_classes(self, names, source):
        super().add_classes(names, source)
        n_new = self.target.n_classes - self.weights.shape[1]
        self.weights = np.pad(self.weights, [(0, 0), (0, n_new)])

    def scores(self, batch):
        values, hashes, starts = compressed(batch)
        shape = len(batch), len(self.weights)
        return csr_array((values, hashes % len(self.weights), starts), shape) @ self.weights

    def link(self, scores):
        odds = np.exp(scores - scores.max(axis=1, keepdims=True))
        return odds / odds.sum(axis=1, keepdims=True)

    def update(self, batch):
        values, hashes, starts = compressed(batch)
        before = np.empty((len(batch), self.target.n_classes))
        for r, row in enumerate(rows_of(batch)):
            own = slice(starts[r], starts[r + 1])
            x, slots = values[own], hashes[own] % len(self.weights)
            before[r] = self.link((x @ self.weights[slots])[None])
            if not (np.isnan(row["label"]) or row["held_out"]):
                gradient = before[r] - (np.arange(self.target.n_classes) == row["label"])
                step = self.params["step_size"] * row["weight"]
                np.subtract.at(self.weights, slots, step * np.outer(x, gradient))
        return before

    def get_weights(self):
        return {}, {"weights": self.weights}

    def set_weights(self, about, file):
        self.weights = np.reshape(file.read("weights"), file.shape("weights"))


class SoftmaxClassifier(ColumnParameters, OnlineEstimator, Classifier):
    """Softmax regression on hashed columns."""

    learner_class = SoftmaxLearner

    step_size: float = parameter(
        Real(0, 10, above=True), "The size of the steps.", default=0.05, search=[0.01, 0.2]
    )
    bits: int = parameter(Integer(1, 24), "It has 2**bits weights.", default=10, scope="model")
    passes: int | None = parameter(Integer(1), "The passes over the rows.", default=None)


register("softmax", __name__, "SoftmaxClassifier", export=False)
