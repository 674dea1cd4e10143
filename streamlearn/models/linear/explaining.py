"""A linear model's `Explainer`.

A score is the log-odds of a class, the predicted quantity, or the logarithm of a predicted count.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from streamlearn._core.name_table import numbered
from streamlearn.features.name_index import terms_of, typical_value
from streamlearn.features.names import FeatureNamer, listings
from streamlearn.features.targets import Classes, Numeric
from streamlearn.io.block import Block, Floats
from streamlearn.models.base.explaining import Feature, Parts, best_weights, score_units
from streamlearn.models.linear.learner import LinearLearner
from streamlearn.models.linear.sgd.engine import CONSTANT_HASH
from streamlearn.models.linear.sgd.weights import Weights


class LinearExplainer:
    def __init__(self, learner: LinearLearner) -> None:
        self._learner, self._encoding, self._target = learner, learner.encoder, learner.target
        self.name_index, self._weights = learner.name_index, Weights(learner.ready_engine())

    @property
    def has_names(self) -> bool:
        return bool(self.name_index.rows)

    def see(self, block: Block) -> None:
        self._encoding.encode(block)
        self.name_index.see(block, self._encoding, lambda: self._weights)

    def strongest(self, top: int, by: str, classes: list[int]) -> list[Feature]:
        name_index, target, scorer = self.name_index, self._target, self._weights
        namer = FeatureNamer(self._encoding, name_index.name_table)
        entries, stds = namer.entries, name_index.feature_std(namer.entries)
        measure = stds if by == "importance" else typical_value(entries)
        best, weights = best_weights(entries, measure, scorer.weights, scorer.outputs, top)
        features: list[Feature] = []
        for number in classes:
            output, factor = self._output_and_factor(np.array([number]))
            nonzero = (weights[:, output[0]] != 0) & (entries["rows"][best[:, output[0]]] > 0)
            chosen, scaled = best[nonzero, output[0]], weights[nonzero, output[0]] * factor
            name = target.names[number] if isinstance(target, Classes) else None
            values = (
                scaled / namer.units(chosen),
                np.abs(scaled) * stds[chosen],
                np.minimum(entries["rows"][chosen] / name_index.rows, 1),
            )
            cells = namer.names(chosen), namer.columns(chosen), [name] * len(chosen)
            features += map(Feature, *cells, *(each.tolist() for each in values))
        return features

    def columns(self) -> dict[str, float]:
        namer = FeatureNamer(self._encoding, self.name_index.name_table)
        ids, stds = namer.entries["column"], self.name_index.column_stds(self._weights)
        firsts, factor = numbered(ids)[1], abs(self._output_and_factor(np.zeros(1, np.intp))[1][0])
        found = dict.fromkeys((coding.name for coding in self._encoding.codings), 0.0)
        for column, name in zip(ids[firsts].tolist(), namer.columns(firsts), strict=True):
            found[name] = float(factor * stds.get(column, 0))
        return found

    def parts(self, block: Block, label: int | None) -> Iterator[Parts]:
        """The names come from the rows, so the model needs none."""
        learner, encoding, scorer = self._learner, self._encoding, self._weights
        batch = encoding.encode(block)
        labels = (
            np.full(len(block), label) if label is not None else learner.predict(batch).argmax(1)
        )
        constants = (
            scorer.of(np.array([CONSTANT_HASH]))[0] * learner.ready_engine().settings.constant
        )
        step = max(4096 // scorer.outputs, 1)
        for some, namer, uses in listings(encoding, terms_of(encoding), block, step):
            outputs, factors = self._output_and_factor(labels[some])
            rows, intercepts = uses["row"].astype(np.intp), constants[outputs] * factors
            weights = scorer.weights(namer.entries)[uses["entry"], outputs[rows]]
            found = rows, uses["entry"], weights * factors[rows] * uses["value"], namer.names()
            yield Parts(some.start, intercepts + score_units(self._target)[0], labels[some], *found)

    def _output_and_factor(self, numbers: Any) -> tuple[Any, Floats]:
        """For each class's number, the output that scores it, and the score of one unit of that."""
        if isinstance(target := self._target, Numeric):
            return numbers, np.full(len(numbers), score_units(target)[1])
        if self._weights.outputs > 1:
            return numbers, np.ones(len(numbers))
        return 0 * numbers, 2.0 * numbers - 1
