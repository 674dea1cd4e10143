"""Follows one column through a pass."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from streamlearn.inspection.describe.description import QUANTILES, Column
from streamlearn.inspection.describe.sketches import Distribution, Moments, Tally
from streamlearn.io.block import Block, Floats
from streamlearn.io.schema import Field
from streamlearn.text import quoted

TOP_VALUES, LONGEST_VALUE = 10, 200


class Stretch:
    """Consecutive blocks, whose rows are numbered as one."""

    def __init__(self, blocks: Sequence[Block]) -> None:
        self._blocks = blocks

    @cached_property
    def _starts(self) -> Floats:
        return np.cumsum([0, *map(len, self._blocks)])

    def cell(self, name: str, row: int) -> tuple[str, str]:
        """Its text and its place."""
        number = int(self._starts.searchsorted(row, "right")) - 1
        block, row = self._blocks[number], row - int(self._starts[number])
        [text] = block.table.strings(block.index(name), block.rows[row : row + 1], as_names=True)
        return text[:LONGEST_VALUE], block.locate(row)


class Tracker:
    def __init__(self, field: Field, capacity: int) -> None:
        self.field = field
        # A column that is empty in the sample may hold anything later on.
        self.kind = {"": field.kind, "empty": "mixed"}.get(field.note, "identifier")
        self.has_numbers = self.kind in ("numeric", "mixed", "date")
        self.has_names = self.kind not in ("numeric", "date")
        self._tally, self._distribution = Tally(capacity), Distribution(capacity // 4)
        self._numbers = Tally(capacity) if self.kind == "mixed" else self._tally
        self._with_label, self._names = Moments(2), dict[float, str]()
        self._rows = self._present = self._misfits = 0
        self.first_misfit = ""

    def add_names(self, fingerprints: Floats, stretch: Stretch) -> None:
        ordered = np.sort(fingerprints)
        ordered = ordered[: ordered.searchsorted(np.nan)]
        self._rows, self._present = self._rows + len(fingerprints), self._present + len(ordered)
        self._tally.add(ordered)
        # A value can only enter the top by a rise in its count, so it is in this stretch.
        self._names = {
            key: self._names.get(key)
            or stretch.cell(self.field.name, int((fingerprints == key).argmax()))[0]
            for key, _ in self._tally.top(TOP_VALUES)
        }

    def add_numbers(self, numbers: Floats, labels: Floats | None, stretch: Stretch) -> None:
        ordered = np.sort(numbers)
        fitting, present = ordered.searchsorted([np.inf, np.nan]).tolist()
        if not self.has_names:
            self._rows, self._present = self._rows + len(numbers), self._present + present
        if present > fitting and not self._misfits:
            text, place = stretch.cell(self.field.name, int(np.isinf(numbers).argmax()))
            self.first_misfit = f"{quoted(text)} at {place}"
        self._misfits += present - fitting
        self._numbers.add(ordered[:fitting])
        self._distribution.add(ordered[:fitting])
        if labels is not None:
            both = np.array([numbers, labels])
            known = np.isfinite(numbers) & np.isfinite(labels)
            self._with_label.add(both if known.all() else both.compress(known, axis=1))

    def result(self) -> Column:
        tally, numbers = self._tally, self._distribution
        top = [(self._names.get(key, key), count) for key, count in tally.top(TOP_VALUES)]
        kind = self.kind
        if kind == "mixed" and not (self._misfits and numbers.moments.count):
            kind = "categorical" if self._misfits else "numeric"
        column = Column(
            kind if self._present else "empty",
            self._rows - self._present,
            min(tally.distinct(), self._present),
            not (tally.error or self._numbers.error),
            [(value, count) for value, count in top if count > tally.error],
            0 if kind == "categorical" else self._misfits,
        )
        if numbers.moments.count:
            quantiles = numbers.quantiles if self._numbers.error else self._numbers.quantiles
            column.mean, column.std = numbers.moments.mean(), numbers.moments.deviation()
            column.min, column.max = numbers.low, numbers.high
            column.quantiles = dict(zip(QUANTILES, quantiles([*QUANTILES.values()]), strict=True))
            column.histogram = dict(zip(("edges", "counts"), numbers.histogram(), strict=True))
            column.correlation = self._with_label.correlation()
        return column
