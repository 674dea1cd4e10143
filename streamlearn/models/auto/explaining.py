"""Explains a mixture as the weighted sum of its two models' explanations."""

from collections.abc import Iterator

import numpy as np

from streamlearn.io.block import Block
from streamlearn.models.auto.learner import AutoLearner
from streamlearn.models.auto.mixture import Mixture
from streamlearn.models.base.explaining import Feature, Parts
from streamlearn.models.linear.explaining import LinearExplainer
from streamlearn.models.trees.explaining import TreeExplainer


class MixtureExplainer(LinearExplainer):
    """Only the linear model has features with weights. The trees give a part for each column."""

    def __init__(self, learner: AutoLearner, mixture: Mixture) -> None:
        super().__init__(learner)
        self._encoder = learner.encoder
        self._mixture, self._trees = mixture, TreeExplainer(mixture.ensemble)

    def strongest(self, top: int, by: str, classes: list[int]) -> list[Feature]:
        rest = 1 - self._mixture.share
        return [
            each._replace(weight=rest * each.weight, importance=rest * each.importance)
            for each in super().strongest(top, by, classes)
        ]

    def columns(self) -> dict[str, float]:
        """The two models mostly agree, so their standard deviations add up."""
        share, linear, trees = self._mixture.share, super().columns(), self._trees.columns()
        return {
            name: (1 - share) * linear.get(name, 0) + share * trees.get(name, 0)
            for name in linear | trees
        }

    def parts(self, block: Block, label: int | None) -> Iterator[Parts]:
        share, binning = self._mixture.share, self._mixture.binning
        bins = binning.bins(self._encoder.encode(block))
        for linear in super().parts(block, label):
            some = bins[linear.first : linear.first + len(linear.labels)]
            trees = self._trees.parts_of(some, linear.labels, linear.first)
            yield linear._replace(
                intercepts=(1 - share) * linear.intercepts + share * trees.intercepts,
                rows=np.r_[linear.rows, trees.rows],
                codes=np.r_[linear.codes, trees.codes + len(linear.names)],
                values=np.r_[(1 - share) * linear.values, share * trees.values],
                names=[*linear.names, *trees.names],
            )
