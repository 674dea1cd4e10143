"""The binned rows and their ensemble: in a bounded amount of memory, and beyond it on disk."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from streamlearn._core.grower import MOST_CHUNK_ROWS, VALID
from streamlearn.atomic_write import StrPath
from streamlearn.features.targets import add_label_sums
from streamlearn.io.block import Floats
from streamlearn.io.spill import SpillBuffer
from streamlearn.models.trees.binning import Bins
from streamlearn.training.splitters import Splitter, holdout_draws, holdout_share

RESIDENT_BYTES = 128 << 20
FIRST_CHUNK_ROWS, CHUNK_ROWS, CHUNK_BYTES = 4096, MOST_CHUNK_ROWS, 1 << 20
N_FOLDS, HOLDOUT_FOLD, NO_FOLD = VALID, 0, -1
LEAST_WEIGHT = 1e-30


def spill_buffer(folder: StrPath | None) -> SpillBuffer:
    return SpillBuffer(RESIDENT_BYTES, folder)


MOST_OUTLIERS = 100


class Chunk(NamedTuple):
    first_row: int
    n_rows: int
    bins: int  # an index in the spill buffer
    facts: int  # a run of labels, one of weights and one of folds


class Rows(NamedTuple):
    bins: Bins
    labels: Floats
    weights: Floats


class Cache:
    """Each row to learn is in one of ten folds, by its draw, so that the first fold is the holdout
    of every learner. Rows to test on have the fold VALID."""

    def __init__(self, store: SpillBuffer, n_columns: int, splitter: Splitter) -> None:
        self.store, self.splitter, self._seed = store, splitter, splitter.seed
        self.chunks: list[Chunk] = []
        self.counts, self.weights = np.zeros(VALID + 1, np.int64), np.zeros(VALID + 1)  # by fold
        self.label_sums = np.zeros(3)  # of w, w y and w y², over the rows to learn
        most = min(CHUNK_ROWS, CHUNK_BYTES // n_columns)
        self._bins, self._facts = np.empty((most, n_columns), np.uint8), np.empty((3, most))
        self._n_open = self._n_closed = 0

    @property
    def n_rows(self) -> int:
        return int(self.counts[:VALID].sum())

    @property
    def _size(self) -> int:
        """The rows of the open chunk. The first are small, so that threads can share few rows."""
        return min(max(FIRST_CHUNK_ROWS, self._n_closed // 3), len(self._bins))

    def add(
        self, bins: Bins, labels: Any, weights: Any, draws: Any = None, is_valid: bool = False
    ) -> None:
        """Rows that lack a label or a weight are left out. `draws` are those of the splitter."""
        if not (useful := ~np.isnan(labels) & (weights >= LEAST_WEIGHT)).all():
            bins, labels, weights = bins[useful], labels[useful], weights[useful]
        first = self._n_closed + self._n_open
        draws = holdout_draws(self._seed, first, len(bins)) if draws is None else draws[useful]
        facts = np.array([labels, weights, np.maximum(draws * N_FOLDS // 1, VALID * is_valid)])
        while count := min(len(bins), self._size - self._n_open):
            room = slice(self._n_open, self._n_open + count)
            self._bins[room], self._facts[:, room] = bins[:count], facts[:, :count]
            bins, facts, self._n_open = bins[count:], facts[:, count:], room.stop
            if self._n_open == self._size:
                self.seal()

    def seal(self) -> None:
        if not (count := self._n_open):
            return
        y, w, folds = facts = self._facts[:, :count]
        self.counts += np.bincount(folds := folds.astype(np.intp), minlength=VALID + 1)
        self.weights += np.bincount(folds, w, VALID + 1)
        w = w * (folds != VALID)
        add_label_sums(self.label_sums, y, w)
        kept = map(self.store.add, [self._bins[:count].copy(), facts.astype(np.float32)])
        self.chunks.append(Chunk(self._n_closed, count, *kept))
        self._n_open, self._n_closed = 0, self._n_closed + count

    def clip_outliers(self, ratio: float) -> int:
        """Move the few labels whose square is `ratio` times the sum of all the others' squares
        to the edge of those others. Returns how many there were."""

        def labels() -> Iterator[Floats]:
            return (self.store.read(chunk.facts)[0].astype(float) for chunk in self.chunks)

        centre = np.median([np.median(each[:: len(each) // 256 + 1]) for each in labels()])
        most, largest, rest = min(self.n_rows // 200 + 1, MOST_OUTLIERS), np.zeros(0), 0.0
        for each in labels():
            largest = np.sort(np.append(largest, np.square(each - centre)))
            largest, rest = largest[-most - 1 :], rest + largest[: -most - 1].sum()
        below = rest + largest.cumsum()[:-1]
        # Where a few labels rule the others too, the tail is merely heavy.
        [gaps] = np.nonzero((largest[1:] > ratio * below) & (4 * largest[:-1] < below))
        if not len(gaps):
            return 0
        reach, self.label_sums = np.sqrt(largest[gaps[0]]), np.zeros(3)
        for chunk in self.chunks:
            y, w, _ = facts = self.store.read(chunk.facts)
            y.clip(centre - reach, centre + reach, out=y)
            self.store.write(chunk.facts, facts)
            self.label_sums += np.power(y.astype(float), [[0], [1], [2]]) @ w
        return len(largest) - 1 - int(gaps[0])

    def reweigh(self, costs: Floats) -> None:
        """Multiply the weight of each row by the cost of its class."""
        self.weights[:] = 0
        for chunk in self.chunks:
            labels, weights, folds = facts = self.store.read(chunk.facts)
            weights *= costs[labels.astype(np.intp)]
            self.weights += np.bincount(folds.astype(np.intp), weights, VALID + 1)
            self.store.write(chunk.facts, facts)
        self.label_sums[0] = self.weights[:VALID].sum()

    def class_totals(self, n_classes: int) -> Floats:
        """Return the weight of each class, over the rows to learn."""
        totals = np.zeros(n_classes)
        for chunk in self.chunks:
            labels, weights, folds = self.store.read(chunk.facts)
            totals += np.bincount(labels.astype(np.intp), weights * (folds != VALID), n_classes)
        return totals

    def fold(self, fold: int) -> Iterator[Rows]:
        for chunk in self.chunks:
            facts = self.store.read(chunk.facts)
            if len(chosen := np.flatnonzero(facts[2] == fold)):
                yield Rows(self.store.read(chunk.bins)[chosen], *facts[:2, chosen].astype(float))

    def some(self, most: int) -> tuple[Any, Rows]:
        """Random rows of those to learn, and their numbers."""
        count = min(most, self.n_rows)
        bounds = np.arange(count + 1) * self.n_rows // count
        numbers = np.random.default_rng(self._seed).integers(bounds[:-1], bounds[1:])
        return self._rows_at(numbers)

    def _rows_at(self, numbers: Any) -> tuple[Any, Rows]:
        parts = []
        for first, count, bins, facts in self.chunks:
            start, end = numbers.searchsorted([first, first + count])
            if len(chosen := numbers[start:end] - first):
                labels, weights = self.store.read(facts)[:2, chosen].astype(float)
                parts.append((self.store.read(bins)[chosen], labels, weights))
        return numbers.astype(np.uint64), Rows(*map(np.concatenate, zip(*parts, strict=True)))

    def holdout(self, most: int) -> tuple[Any, Rows]:
        """Return the numbers and the rows of the holdout, or of all the rows if they are few."""
        if not holdout_share(self.n_rows):
            return self.some(most)
        folds = (self.store.read(chunk.facts)[2] for chunk in self.chunks)
        step = -(-int(self.counts[HOLDOUT_FOLD]) // most) or 1
        numbers = [
            chunk.first_row + np.flatnonzero(each == HOLDOUT_FOLD)[::step]
            for chunk, each in zip(self.chunks, folds, strict=True)
        ]
        return self._rows_at(np.concatenate(numbers))

    def test_folds(self, wanted_rows: int, most: int) -> list[int]:
        """The folds to hold out in turn, so as to test about so many rows."""
        if self.counts[VALID]:
            return [VALID]
        most = 1 if self.splitter.is_by_time else most
        count = (
            min(-(-wanted_rows * N_FOLDS // self.n_rows), most) if holdout_share(self.n_rows) else 0
        )
        return [fold for fold in range(count) if self.counts[fold]]
