"""Merges automatic models: their linear models as usual, and their trees side by side."""

from typing import Any

import numpy as np

from streamlearn.features.targets import Classes
from streamlearn.models.auto.learner import MOST_CLASSES, AutoLearner
from streamlearn.models.auto.mixture import Mixture
from streamlearn.models.base.merger import class_numbers
from streamlearn.models.linear.merging import LinearMerger

MOST_TREES = 4000  # a mean of more shards' trees would gain little, and slow every prediction


class AutoMerger(LinearMerger):
    def __init__(self, first: Any, name: str) -> None:
        super().__init__(first, name)
        self._kept: list[tuple[Mixture, Any, float]] = []  # each with its target and its weight
        self._rows = self._tree_rows = 0.0

    def absorb(self, model: Any) -> None:
        super().absorb(model)
        learner: AutoLearner = model.learner
        self._rows += (rows := learner.curve.repeats_after or learner.rows_learnt)
        if not (mixture := learner.mixture):
            return
        if self._kept and not mixture.binning.has_bins_of(self._kept[0][0].binning):
            self.refuse("its trees cut the columns into other bins")
        self._tree_rows += (weight := rows * mixture.share)
        if weight and sum(len(each.trees.roots) for each, *_ in self._kept) < MOST_TREES:
            copy = mixture.with_trees(
                mixture.parts(), mixture.base, target := learner.target.blank()
            )
            self._kept.append((copy, target, weight))

    def merged(self) -> Any:
        model = super().merged()
        target = model.learner.target
        if not self._kept or target.n_classes > MOST_CLASSES:
            return model
        parts, base = [], np.zeros(target.n_outputs)
        total = sum(weight for *_, weight in self._kept)
        for mixture, own, weight in self._kept:
            if isinstance(own, Classes):
                mixture = mixture.renumbered(class_numbers(target, own), target)
            factor = weight / total
            base += factor * mixture.base
            parts += [
                part._replace(values=factor * part.values, curvatures=part.curvatures / factor)
                for part in mixture.parts()
            ]
        merged = self._kept[0][0].with_trees(parts, base, target)
        merged.learning_rate /= len(self._kept)
        merged.share_state[0] = self._tree_rows / self._rows
        model.learner.set_mixture(merged)
        return model
