"""A source as labelled batches."""

from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np

from streamlearn._core.batch import Batch
from streamlearn._core.records import uniform
from streamlearn.features.hashing import HashingEncoder
from streamlearn.features.targets import Classes, outputs_for, table_weights
from streamlearn.io.batch_arrays import rows_of, taken
from streamlearn.io.block import Block, Floats
from streamlearn.io.source import BLOCK_ROWS, Source
from streamlearn.io.spool import Spool
from streamlearn.text import quoted

MAX_LABEL = 1e15  # in units of the labels' spread
SCORES_PER_BLOCK = 1 << 19
WHOLE_SAMPLE_ROWS = 30_000  # of the thinned class, and of the others; later rows are drawn


class Numeric(NamedTuple):
    """A numeric label. Batches hold (label - centre) / scale, so that any scale learns alike."""

    centre: float
    scale: float
    is_count: bool = False  # then it cannot be negative

    def read(self, block: Block, label: str) -> Floats:
        labels = block.numbers(label)
        scaled = (labels - self.centre) / self.scale
        bad = (np.abs(scaled) > MAX_LABEL) | ((labels < 0) & self.is_count)
        why = f"in column {quoted(label)} is out of range for this model\nCorrect the cell"
        return scaled[block.reject(bad, lambda row: f"the label {labels[row]:g} {why}")]


def outputs_of(target: Classes | Numeric) -> int:
    return outputs_for(len(target)) if isinstance(target, Classes) else 1


def rows_per_block(target: Classes | Numeric | None) -> int:
    """Few enough for a score per row and class to stay small."""
    width = len(target) if isinstance(target, Classes) else 1
    return min(BLOCK_ROWS, SCORES_PER_BLOCK // max(width, 1))


class Examples:
    """One pass over a source, as blocks and their batches. Rows without a label have NaN.

    New classes join `target` as they come, unless it is `frozen`: then their rows are bad.
    With `thinned` = (class, rate), only that share of the class is learnt, at weight 1 / rate.
    """

    def __init__(
        self,
        source: Source,
        encoding: HashingEncoder,
        target: Classes | Numeric,
        frozen: bool = False,
        thinned: tuple[int, float] | None = None,
        seed: int = 0,
        see: Callable[[Block], None] | None = None,  # is shown each block once it is encoded
        sums: Floats | None = None,  # of w, w y and w y², to which a quantity's rows are added
    ) -> None:
        self.source, self._encoding, self._target = source, encoding, target
        self._frozen, self._thinned, self._seed, self._see = frozen, thinned, seed, see
        self._sums = sums
        self.n_labelled = self.n_unlabelled = 0
        self.unthinned: Spool | None = None
        self._n_offered = [0, 0]  # to that sample: rows of the other classes, and of the thinned

    def keep_unthinned(self, new_spool: Callable[[], Spool]) -> None:
        """If a class is thinned, also keep a weighted sample that stands for all the rows.

        A model fits the few rows of that class that it learns better than it fits the rest, so
        they cannot show whether its probabilities are right.
        """
        self.unthinned = new_spool() if self._thinned else None

    def shuffled(self) -> "Examples | None":
        """See `Source.shuffled`."""
        if (source := self.source.shuffled(self._seed)) is None:
            return None
        others = self._thinned, self._seed, self._see, self._sums
        return Examples(source, self._encoding, self._target, False, *others)

    def __iter__(self) -> Iterator[tuple[Block, Batch]]:
        target = self._target
        with closing(self.source.map(self._encoded, rows_per_block(target))) as results:
            for block, batch, categories in results:
                rows = rows_of(batch)
                if isinstance(target, Classes):
                    target.add(categories[1], block.source)
                    rows["label"] = target.numbered(*categories)
                labelled = ~np.isnan(rows["label"])
                if isinstance(target, Classes) and not self._frozen:
                    target.count(rows["label"][labelled], rows["weight"][labelled])
                elif self._sums is not None:
                    y, w = (rows[name][labelled].astype(float) for name in ("label", "weight"))
                    self._sums += w.sum(), (w * y).sum(), (w * y * y).sum()
                if self._thinned:
                    self._sample(batch, self._thinned[0])
                    self._thin(rows, *self._thinned)
                self.n_labelled += (count := int(np.count_nonzero(labelled)))
                self.n_unlabelled += len(rows) - count
                if self._see:
                    self._see(block)
                yield block, batch

    def _encoded(self, block: Block) -> tuple[Block, Batch, Any]:
        schema, target = self._encoding.schema, self._target
        assert schema.label is not None
        schema.align(block)
        # Each step may remove bad rows, so results are kept by their row of the table.
        labels = np.empty(block.table.height)
        weights = table_weights(block, schema.weight, required=not self._frozen)
        if isinstance(target, Numeric):
            found = target.read(block, schema.label)
            labels[block.rows] = found
        elif self._frozen:
            target.known(block, schema.label)
        rows = rows_of(batch := self._encoding.encode(block))
        rows["weight"] = weights[block.rows]
        if isinstance(target, Classes):
            return block, batch, block.categories(schema.label)
        rows["label"] = labels[block.rows]
        return block, batch, None

    def _sample(self, batch: Batch, common: int) -> None:
        """The nth row of its kind is kept with a chance in proportion to 1 / n."""
        if self.unthinned is None:
            return
        labels, chances = rows_of(batch)["label"], np.zeros(len(batch))
        for kind, is_kind in enumerate([(labels != common) & ~np.isnan(labels), labels == common]):
            numbers = self._n_offered[kind] + np.arange(1, np.count_nonzero(is_kind) + 1)
            chances[is_kind] = np.minimum(WHOLE_SAMPLE_ROWS / numbers, 1)
            self._n_offered[kind] += len(numbers)
        draws = uniform(self._seed + 2, self.n_labelled + self.n_unlabelled, len(batch))
        sample = taken(batch, kept := np.flatnonzero(draws < chances))
        rows_of(sample)["weight"] /= chances[kept]
        self.unthinned.append(sample)

    def _thin(self, rows: Any, common: int, rate: float) -> None:
        is_common = rows["label"] == common
        draws = uniform(self._seed + 1, self.n_labelled + self.n_unlabelled, len(rows))
        rows["held_out"] = is_common & (draws >= rate)
        rows["weight"][is_common] /= rate
