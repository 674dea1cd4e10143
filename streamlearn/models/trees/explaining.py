"""The part that each column has in a score: the changes along a row's path through each tree."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from streamlearn.features.name_index import NameIndex
from streamlearn.features.targets import Numeric
from streamlearn.io.block import Block, Floats
from streamlearn.models.base.explaining import Feature, Parts, score_units
from streamlearn.models.trees.binning import Bins
from streamlearn.models.trees.ensemble import Ensemble

PARTS_AT_ONCE = 1 << 20


class TreeExplainer:
    has_names = True  # of columns, which is all that it needs

    def __init__(self, ensemble: Ensemble) -> None:
        self._ensemble, self.name_index = ensemble, NameIndex()
        sources = [column.source for column in ensemble.binning.columns]
        self._names = list(dict.fromkeys(sources))
        numbers = {name: number for number, name in enumerate(self._names)}
        self._codes = np.array([numbers[source] for source in sources])
        self._offset, self._unit = score_units(ensemble.target)
        self._step = PARTS_AT_ONCE // len(sources)
        self._weight = 0.0
        self._sums = np.zeros(
            (2, ensemble.n_outputs, len(self._names))
        )  # of parts and their squares

    def see(self, block: Block) -> None:
        bins = self._ensemble.binning.bins(self._ensemble.encoder.encode(block))
        self.measure(bins, np.ones(len(bins)))

    def measure(self, bins: Bins, weights: Floats) -> None:
        self._weight += weights.sum()
        for output in range(self._ensemble.n_outputs):
            for first in range(0, len(bins), self._step):
                some = slice(first, first + self._step)
                parts = self._contributions(bins[some], np.full(len(bins[some]), output))
                self._sums[:, output] += (weights[some, None] * [parts, parts**2]).sum(axis=1)

    def strongest(self, top: int, by: str, classes: Iterable[int]) -> list[Feature]:
        return []  # no feature has a weight of its own

    def columns(self) -> dict[str, float]:
        if not self._weight:
            return self._ensemble.importance
        means, squares = self._sums / self._weight
        spreads = self._unit * np.sqrt(np.maximum(squares - means**2, 0).mean(axis=0))
        return dict(zip(self._names, spreads.tolist(), strict=True))

    def _contributions(self, bins: Bins, outputs: Any) -> Floats:
        """By row and column of the table."""
        parts = self._ensemble.trees.parts(bins, outputs.astype(np.uint32))
        places = np.arange(len(bins))[:, None] * len(self._names) + self._codes
        sums = np.bincount(places.ravel(), parts.ravel()).reshape(len(bins), -1)
        return self._ensemble.factor * sums  # type: ignore[return-value]

    def parts(self, block: Block, label: int | None) -> Iterator[Parts]:
        ensemble = self._ensemble
        every = ensemble.binning.bins(ensemble.encoder.encode(block))
        for first in range(0, len(every), self._step):
            bins = every[first : first + self._step]
            labels = np.full(len(bins), label or 0)
            if label is None:
                labels = ensemble.link(ensemble.binned_scores(bins)).argmax(axis=1)
            yield self.parts_of(bins, labels, first)

    def parts_of(self, bins: Bins, labels: Any, first: int) -> Parts:
        """Split the score of each row's class in `labels`. `first` is the number of the first."""
        ensemble, trees = self._ensemble, self._ensemble.trees
        roots = trees.values[trees.roots].astype(float).reshape(-1, ensemble.n_outputs)
        outputs = labels * (ensemble.n_outputs > 1)
        intercepts = (ensemble.base + ensemble.factor * roots.sum(axis=0))[outputs]
        values = self._contributions(bins, outputs)
        if isinstance(ensemble.target, Numeric):
            intercepts, values = self._offset + self._unit * intercepts, self._unit * values
        elif ensemble.n_outputs == 1:
            intercepts = np.where(labels, intercepts, (not ensemble.are_logits) - intercepts)
            values = values * (2 * labels[:, None] - 1)
        rows, codes = np.nonzero(values)
        return Parts(first, intercepts, labels, rows, codes, values[rows, codes], self._names)
