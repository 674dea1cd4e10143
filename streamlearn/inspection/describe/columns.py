"""Accumulates the summary of one column during a pass."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from streamlearn.features.spellings import MOST_WORDS, usual_spelling
from streamlearn.inspection.describe.description import QUANTILES, ColumnSummary
from streamlearn.inspection.describe.sketches import Distribution, Moments, ValueCounts
from streamlearn.io.block import Block, Floats
from streamlearn.io.schema import Field
from streamlearn.messages import quoted

TOP_VALUES, LONGEST_VALUE = 10, 200
EARLY_ROWS = 4096


class BlockGroup:
    """Consecutive blocks, whose rows are numbered as one."""

    def __init__(self, blocks: Sequence[Block]) -> None:
        self._blocks = blocks

    @cached_property
    def _starts(self) -> Floats:
        return np.cumsum([0, *map(len, self._blocks)])

    def cell(self, name: str, row: int) -> tuple[str, str]:
        """Return a cell's text, and its file and line."""
        number = int(self._starts.searchsorted(row, "right")) - 1
        block, row = self._blocks[number], row - int(self._starts[number])
        [text] = block.table.strings(block.index(name), block.rows[row : row + 1], as_names=True)
        return text[:LONGEST_VALUE], block.locate(row)


def _first(values: Floats, value: float) -> int:
    """Return the first place of a value. A common one comes early, so the start is tried first."""
    is_early = values[:EARLY_ROWS] == value
    return int((is_early if is_early.any() else values == value).argmax())


class ColumnTracker:
    def __init__(self, field: Field, capacity: int) -> None:
        self.field = field
        # A column that is empty in the sample may hold anything later on.
        self.kind = {"": field.kind, "empty": "mixed"}.get(field.note, "identifier")
        self.has_numbers = self.kind in ("numeric", "mixed", "date")
        self.has_names = self.kind not in ("numeric", "date")
        self._counts, self._distribution = ValueCounts(capacity), Distribution(capacity // 4)
        self._numbers = ValueCounts(capacity) if self.kind == "mixed" else self._counts
        self._with_label: Moments | None = None
        self._names = dict[float, str]()
        self._rows = self._present = self._n_errors = 0
        self.first_error = ""

    def add_names(self, fingerprints: Floats, group: BlockGroup) -> None:
        ordered = np.sort(fingerprints)
        ordered = ordered[: ordered.searchsorted(np.nan)]
        self._rows, self._present = self._rows + len(fingerprints), self._present + len(ordered)
        self._counts.add(ordered)
        # A value can only enter the top by a rise in its count, so it is in this group.
        self._names = {
            key: self._names.get(key) or group.cell(self.field.name, _first(fingerprints, key))[0]
            for key, _ in self._counts.top(MOST_WORDS if self._has_few_names() else TOP_VALUES)
        }

    def _has_few_names(self) -> bool:
        is_few = not self._counts.error and len(self._counts.values) <= MOST_WORDS
        return is_few and self.kind in ("categorical", "text")

    def _top(self) -> tuple[list[tuple[Any, int]], int]:
        """Return the commonest values, and the number of all. Spellings of a word count as one."""
        counts, distinct = self._counts, self._counts.distinct()
        found = counts.top(MOST_WORDS if self._has_few_names() else TOP_VALUES)
        top: list[tuple[Any, int]] = [(self._names.get(key, key), count) for key, count in found]
        if not self._has_few_names() or any(len(name) == LONGEST_VALUE for name, _ in top):
            return top[:TOP_VALUES], distinct
        spell, merged = usual_spelling(dict(top)), Counter[str]()
        for name, count in top:
            merged[spell(name)] += count
        ranked = sorted(merged.items(), key=lambda pair: (-pair[1], pair[0]))
        return ranked[:TOP_VALUES], len(merged)

    def add_numbers(self, numbers: Floats, labels: Floats | None, group: BlockGroup) -> None:
        ordered = np.sort(numbers)
        n_valid, present = ordered.searchsorted([np.inf, np.nan]).tolist()
        if not self.has_names:
            self._rows, self._present = self._rows + len(numbers), self._present + present
        if present > n_valid and not self._n_errors:
            text, place = group.cell(self.field.name, int(np.isinf(numbers).argmax()))
            self.first_error = f"{quoted(text)} at {place}"
        self._n_errors += present - n_valid
        self._numbers.add(ordered[:n_valid])
        self._distribution.add(ordered[:n_valid])
        if labels is not None:
            both = np.array([numbers, labels])
            is_pair = np.isfinite(numbers) & np.isfinite(labels)
            self._with_label = self._with_label or Moments(2)
            self._with_label.add(both if is_pair.all() else both.compress(is_pair, axis=1))

    def result(self) -> ColumnSummary:
        counts, numbers = self._counts, self._distribution
        top, distinct = self._top()
        kind = self.kind
        if kind == "mixed" and not (self._n_errors and numbers.moments.count):
            kind = "categorical" if self._n_errors else "numeric"
        column = ColumnSummary(
            kind if self._present else "empty",
            self._rows - self._present,
            min(distinct, self._present),
            not (counts.error or self._numbers.error),
            [(value, count) for value, count in top if count > counts.error],
            0 if kind == "categorical" else self._n_errors,
        )
        if numbers.moments.count:
            quantiles = numbers.quantiles.at if self._numbers.error else self._numbers.quantiles
            column.mean, column.std = numbers.moments.mean(), numbers.moments.deviation()
            column.min, column.max = numbers.low, numbers.high
            column.quantiles = dict(zip(QUANTILES, quantiles([*QUANTILES.values()]), strict=True))
            column.histogram = dict(zip(("edges", "counts"), numbers.histogram(), strict=True))
            column.correlation = self._with_label.correlation() if self._with_label else None
        return column
