"""The mutual information of each column with the label, from a random sample of the rows."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from streamlearn.io.block import Floats

SAMPLED_CELLS, MOST_ROWS, FEWEST_ROWS = 1 << 21, 50_000, 1000
MOST_LABEL_BINS, ROWS_PER_LABEL_BIN = 16, 20
MOST_BOUNDED_CLASSES = 20
MIN_CATEGORY_ROWS = 5  # rarer ones are pooled, or an identifier would seem to predict the label
LEAK_SHARE, LEAK_NATS = 0.9, 10  # the nats, summed over rows, keep tiny tables out


class Dependence(NamedTuple):
    nats: float  # mutual information, less that of a shuffled label
    share: float  # of the label's entropy
    leaks: bool


class LabelledSample:
    """A bounded sample of rows. Half is stratified by class, so that rare classes are seen."""

    def __init__(self, width: int, has_classes: bool) -> None:
        self._capacity = min(max(SAMPLED_CELLS // width, FEWEST_ROWS), MOST_ROWS)
        self._has_classes, self._random = has_classes, np.random.default_rng(0)
        self._counts = np.zeros(0, np.int64)  # of all rows, by class
        self._parts: list[tuple[Floats, Floats, Floats]] = []  # values, labels, random draws

    def add(self, values: Floats, labels: Floats) -> None:
        """`values` has a row for each column. Labels are class numbers or quantities."""
        labelled = np.flatnonzero(np.isfinite(labels))
        if not len(labelled):
            return
        labels, draws = labels[labelled], self._random.random(len(labelled))
        counts = np.bincount(self._classes(labels), minlength=len(self._counts))
        counts[: len(self._counts)] += self._counts
        self._counts = counts
        kept = draws < self._chances(labels)
        self._parts.append((values[:, labelled[kept]], labels[kept], draws[kept]))
        if sum(len(part[1]) for part in self._parts) > 1.5 * self._capacity:
            self._thin()

    def _classes(self, labels: Floats) -> Any:
        return labels.astype(np.intp) if self._has_classes else np.zeros(len(labels), np.intp)

    def _chances(self, labels: Floats) -> Any:
        """Return each row's probability of being kept. It never rises, so dropping is safe."""
        counts = self._counts
        shares = 1 / counts.sum() + 1 / np.count_nonzero(counts) / np.maximum(counts, 1)
        chances = (
            shares * self._capacity / 2 if counts.sum() > self._capacity else np.ones(len(counts))
        )
        return np.minimum(chances, 1)[self._classes(labels)]

    def _thin(self) -> None:
        for index, (values, labels, draws) in enumerate(self._parts):
            kept = draws < self._chances(labels)
            self._parts[index] = values[:, kept], labels[kept], draws[kept]
        self._parts = [part for part in self._parts if len(part[1])]

    def dependences(self, are_ordered: Sequence[bool]) -> Iterator[Dependence]:
        self._thin()
        labels = np.concatenate([part[1] for part in self._parts])
        weights, size = 1 / self._chances(labels), len(labels)
        weights /= weights.sum()
        bins = min(max(size // ROWS_PER_LABEL_BIN, 2), MOST_LABEL_BINS)
        classes = self._classes(labels)
        if not self._has_classes:
            order = np.argsort(labels)
            classes[order] = _bins(labels[order], bins)
        entropy, shuffled = _entropy(classes, weights), self._random.permutation(size)
        is_bounded = self._has_classes and len(self._counts) <= MOST_BOUNDED_CLASSES

        def information(ordered: Floats, is_ordered: bool, rows: Any) -> float:
            y, w = classes[rows], weights[rows]
            edge_classes = y if is_bounded else None
            x = _bins(ordered, 2 * bins, edge_classes) if is_ordered else _names(ordered)
            return _entropy(x, w) + entropy - _entropy(x * (y.max() + 1) + y, w)

        for column, is_ordered in enumerate(are_ordered):
            values = np.concatenate([part[0][column] for part in self._parts])
            values = np.nan_to_num(values, nan=-np.inf, posinf=np.inf)
            order = np.argsort(values)
            found, chance = (information(values[order], is_ordered, r) for r in (order, shuffled))
            nats = max(round(found - chance, 12), 0.0)
            share = min(nats / (entropy - chance), 1.0) if nats else 0.0
            yield Dependence(nats, share, share >= LEAK_SHARE and nats * size >= LEAK_NATS)


def _bins(ordered: Floats, count: int, classes: Any = None) -> Any:
    """Number bins of equal size that never split a tie. Missing cells are -inf, and bad ones inf.

    Each class's least and greatest values are edges too, so a threshold is found exactly.
    """
    first, end = ordered.searchsorted(-np.inf, "right"), ordered.searchsorted(np.inf)
    edges = ordered[first + np.arange(count if end > first else 0) * (end - first) // count]
    lefts, rights = ordered.searchsorted(edges), ordered.searchsorted(edges, "right")
    cuts = [first, end, *lefts, *rights[rights > lefts + 1]]
    for number in range(0 if classes is None else classes.max() + 1):
        if len(own := ordered[first:end][classes[first:end] == number]):
            cuts += [ordered.searchsorted(own[0]), ordered.searchsorted(own[-1], "right")]
    return np.arange(len(cuts) + 1).repeat(np.diff([0, *sorted(cuts), len(ordered)]))


def _names(ordered: Floats) -> Any:
    runs = np.cumsum(np.append(True, ordered[1:] != ordered[:-1]))
    is_common = np.bincount(runs) >= MIN_CATEGORY_ROWS
    return (np.cumsum(is_common) * is_common)[runs]


def _entropy(cells: Any, weights: Floats) -> float:
    if cells.max() > 4 * len(cells):
        cells = np.unique(cells, return_inverse=True)[1]
    shares = np.bincount(cells, weights)
    return float(-(shares[shares > 0] * np.log(shares[shares > 0])).sum())
