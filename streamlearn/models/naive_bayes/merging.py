"""Merging naive Bayes models: their statistics add up, once classes and columns are lined up."""

from typing import Any

import numpy as np

from streamlearn.features.name_index import NameIndex
from streamlearn.messages import quoted
from streamlearn.models.base.merger import PredictorMerger, class_numbers, columns_of, described
from streamlearn.models.naive_bayes.encoder import ALL_BITS, COUNTS, BayesEncoder, Column


class BayesMerger(PredictorMerger):
    settings = ("likelihood", "ngrams", "alpha", "var_smoothing", "class_prior", "half_life")

    def __init__(self, first: Any, name: str) -> None:
        super().__init__(first, name)
        self._merged = first.learner.blank(first.checked_params())

    def absorb(self, model: Any) -> None:
        self.take_roles(model)
        learner, merged = model.learner, self._merged
        pairs = self._paired(learner.encoder)
        merged.add_classes(learner.target.names, self.name)
        merged.make_room()
        classes = class_numbers(merged.target, learner.target)
        ours, theirs, k = merged.statistics, learner.statistics, len(classes)
        # Weights are stored times the gain. A mean is no weight.
        factors = np.array([1 / theirs.gain, 1, 1 / theirs.gain])[:, None]
        ours.weights[classes] += theirs.weights[:k] / theirs.gain
        if theirs.mask < ours.mask:
            ours.mask = theirs.mask

        numbers = np.array([(a.number, b.number) for a, b in pairs if a.number >= 0], np.intc)
        if len(numbers):
            to, source = numbers.T.copy()
            ours.binary[to] &= theirs.binary[source]
            for number, moments in zip(classes, theirs.moments, strict=False):
                ours.add_moments(number, to, moments.take(source, axis=1) * factors)

        for to, source in {(max(a.bag, 0), max(b.bag, 0)) for a, b in pairs if _has_bag(a)}:
            keys, found = theirs.features(source)
            if learner.encoder.bags[source].group == COUNTS:
                keys = self._rekeyed(keys, pairs)
            cells = np.zeros((*found.shape[:2], len(merged.target)))
            cells[:, :, classes] = found[:, :, :k] * factors[: found.shape[1]]
            ours.totals[to, classes] += theirs.totals[source, :k] / theirs.gain
            if len(keys):
                ours.add_features(to, keys, cells)
        seeds = {b.coding.seed: a.coding.seed for a, b in pairs if a.coding and b.coding}
        merged.name_index.add(learner.name_index, seeds)
        self.params["names"] &= model.names
        merged.make_room()

    def _paired(self, theirs: BayesEncoder) -> list[tuple[Column, Column]]:
        """Each of their columns, after the merged model's of that name. Open models bring more."""
        ours = self._merged.encoder
        if not (ours.is_online and theirs.is_online):
            self.require_same(columns_of(theirs.schema), columns_of(ours.schema))
        known, pairs = {column.field.name: column for column in ours.all}, []
        if ("hashed" in {c.field.kind for c in ours.all}) != bool(theirs.schema.names("hashed")):
            self.refuse("VW text and tables cannot share a model")
        for column in theirs.all:
            name, found = column.field.name, _reading(theirs, column)
            if name not in known:
                if column.field.kind == "ignored":
                    continue
                ours.add(column.field, column.coding, signed="gaussian" in found)
                known[name] = ours.all[-1]
            key = f"column {quoted(name)}"
            self.require_same({key: found}, {key: _reading(ours, known[name])})
            pairs.append((known[name], column))
        return pairs

    def _rekeyed(self, keys: Any, pairs: list[tuple[Column, Column]]) -> Any:
        """A column of counts is keyed by its position, which may differ between the models."""
        seeds = np.array(
            [
                (a.coding.seed, b.coding.seed)
                for a, b in pairs
                if a.coding and b.coding and a.coding.group == COUNTS
            ],
            np.uint32,
        )
        if (seeds[:, 0] == seeds[:, 1]).all():
            return keys
        if self._merged.statistics.mask != ALL_BITS:
            self.refuse(
                "its columns are in another order, and memory_mb has made some share counts"
            )
        return seeds[seeds[:, 1].searchsorted(keys), 0]

    def merged(self) -> Any:
        if not self.params["names"]:
            self._merged.name_index = NameIndex()
        return self.new_model(self._merged)


def _has_bag(column: Column) -> bool:
    return column.bag >= 0 or column.field.kind == "hashed"  # whose bag is the only one


def _reading(columns: BayesEncoder, column: Column) -> str:
    """All that must agree for a column's statistics to add up."""
    words = [described(column.field)]
    if _has_bag(column) and columns.bags[max(column.bag, 0)].likelihood == "gaussian":
        words.append("with the gaussian likelihood")
    if column.coding and column.coding.folds:
        words.append("in any letter case")
    return " ".join(words)
