"""Merging naive Bayes models: their statistics add up, once classes and columns are lined up."""

from typing import Any

import numpy as np

from streamlearn.features.name_index import NameIndex
from streamlearn.models.base.merger import PredictorMerger, class_numbers, columns_of, described
from streamlearn.models.naive_bayes.columns import ALL_BITS, COUNTS, Column, Columns
from streamlearn.models.naive_bayes.state import BayesState
from streamlearn.text import quoted


class BayesMerger(PredictorMerger):
    settings = ("likelihood", "ngrams", "alpha", "var_smoothing", "class_prior", "half_life")

    def __init__(self, first: Any, name: str) -> None:
        super().__init__(first, name)
        self._state = BayesState(Columns.from_json(first._fitted.columns.to_json()), self._params)

    def _take(self, model: Any) -> None:
        self._take_roles(model)
        state, merged = model._fitted, self._state
        pairs = self._paired(state.columns)
        merged.add_classes(state.classes.names, self._name)
        merged.make_room()
        classes = class_numbers(merged.classes, state.classes)
        ours, theirs, k = merged.statistics, state.statistics, len(classes)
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
            if state.columns.bags[source].group == COUNTS:
                keys = self._rekeyed(keys, pairs)
            cells = np.zeros((*found.shape[:2], len(merged.classes)))
            cells[:, :, classes] = found[:, :, :k] * factors[: found.shape[1]]
            ours.totals[to, classes] += theirs.totals[source, :k] / theirs.gain
            if len(keys):
                ours.add_features(to, keys, cells)
        seeds = {b.coding.seed: a.coding.seed for a, b in pairs if a.coding and b.coding}
        merged.name_index.add(state.name_index, seeds)
        self._params["names"] &= model.names
        merged.make_room()

    def _paired(self, theirs: Columns) -> list[tuple[Column, Column]]:
        """Each of their columns, after the merged model's of that name. Open models bring more."""
        ours = self._state.columns
        if not (ours.is_open and theirs.is_open):
            self._require_same(columns_of(theirs.layout.schema), columns_of(ours.layout.schema))
        known, pairs = {column.field.name: column for column in ours.all}, []
        if ("hashed" in {c.field.kind for c in ours.all}) != bool(
            theirs.layout.schema.names("hashed")
        ):
            self._refuse("VW text and tables cannot share a model")
        for column in theirs.all:
            name, found = column.field.name, _reading(theirs, column)
            if name not in known:
                if column.field.kind == "ignored":
                    continue
                ours.add(column.field, column.coding, signed="gaussian" in found)
                known[name] = ours.all[-1]
            key = f"column {quoted(name)}"
            self._require_same({key: found}, {key: _reading(ours, known[name])})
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
        if self._state.statistics.mask != ALL_BITS:
            self._refuse(
                "its columns are in another order, and memory_mb has made some share counts"
            )
        return seeds[seeds[:, 1].searchsorted(keys), 0]

    def merged(self) -> Any:
        if not self._params["names"]:
            self._state.name_index = NameIndex()
        self._state.configure(self._params)
        model = self._new_model(self._state)
        model._changed()
        return model


def _has_bag(column: Column) -> bool:
    return column.bag >= 0 or column.field.kind == "hashed"  # whose bag is the only one


def _reading(columns: Columns, column: Column) -> str:
    """All that must agree for a column's statistics to add up."""
    words = [described(column.field)]
    if _has_bag(column) and columns.bags[max(column.bag, 0)].likelihood == "gaussian":
        words.append("with the gaussian likelihood")
    if column.coding and column.coding.folds:
        words.append("in any letter case")
    return " ".join(words)
