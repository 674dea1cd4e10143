"""Remembers what a model's columns held, and stops a run whose columns hold something else.

How a column is written, such as its unit, decimal mark or zone, is in its `Field`.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self
from zlib import crc32

import numpy as np

from streamlearn._core.cells import is_missing
from streamlearn.errors import DataError
from streamlearn.features.spellings import folded_word
from streamlearn.io.block import Block
from streamlearn.io.schema import Field, Sample, Schema, require
from streamlearn.messages import listed, option, quoted

MOST_CATEGORIES = 100  # in a column of few
ROWS_PER_CATEGORY = 5  # so that new ones are rare, and no single row's value is remembered
MANY_ROWS = 30  # fewer may all be new, or all be missing, by chance
PROBED_ROWS = 256


@dataclass
class ColumnGuard:
    """Compares the first block of a run with the training data.

    Attributes
    ----------
    categories : dict
        For each column of few categories, the hashes of their names.
    full : list of str
        The columns that had no long run of missing cells.
    """

    categories: dict[str, set[int]]
    full: list[str]

    @classmethod
    def from_sample(cls, sample: Sample, schema: Schema) -> Self:
        named = [field for field in schema.fields if field.kind == "categorical"]
        categories = {field.name: _common_categories(sample, field) for field in named}
        is_large = len(sample) >= MANY_ROWS and sample.header.named
        used = set(schema.names()) - set(schema.names("hashed", "pairs"))
        fields = [field for field in schema.fields if is_large and field.name in used]
        full = [f.name for f in fields if not f.optional or _gaps_are_short(sample, f.name)]
        return cls({name: hashes for name, hashes in categories.items() if hashes}, full)

    def get_state(self) -> dict[str, Any]:
        categories = {name: sorted(hashes) for name, hashes in self.categories.items()}
        return {"categories": categories, "full": self.full}

    def update(self, block: Block, schema: Schema) -> None:
        """Take in the common categories of rows that the sample did not cover."""
        for field in schema.fields:
            if field.name in self.categories:
                names, counts = _categories(block, field, PROBED_ROWS)
                is_common = counts >= min(ROWS_PER_CATEGORY, len(block))
                self.categories[field.name].update(map(_hash, np.array(names, object)[is_common]))
                if len(self.categories[field.name]) > 2 * MOST_CATEGORIES:
                    del self.categories[field.name]

    def check(self, block: Block, schema: Schema) -> None:
        """Raise if a column has only values that the model does not know, or none at all."""
        if not (block.is_first and block.checks_columns and len(block) >= MANY_ROWS):
            return
        full = set() if block.header.sparse else set(self.full) - block.header.absent
        first_row = block.rows[:1]
        for field in schema.fields:
            known = self.categories.get(field.name)
            if field.name not in full and known is None:
                continue
            # The first row nearly always shows that all is well.
            if (index := block.header.find(field.name)) is not None:
                [name] = block.table.strings(index, first_row)
                if name and (known is None or _hash(name) in known):
                    continue
            if fault := self._fault(block, field, field.name in full):
                raise DataError(
                    f"{block.source}: column {quoted(field.name)} {fault}\nWrite it as in "
                    f"training, or pass {option('check_columns', False)} to predict without it"
                )

    def clears(self, rows: list[dict[str, Any]], is_frame: bool) -> bool:
        """Return whether these rows are sure to pass `check`. One good cell clears a column."""
        if len(rows) < MANY_ROWS:
            return True
        for name, known in self.categories.items():
            for row in rows:
                cell = row.get(name)
                if type(cell) in (str, int, bool) and _hash(str(cell)) in known:
                    break
            else:
                return False
        for name in self.full if is_frame else ():
            for row in rows:
                if not is_missing(row.get(name)):
                    break
            else:
                return False
        return True

    def _fault(self, block: Block, field: Field, is_full: bool) -> str:
        names, counts = _categories(block, field, len(block))
        if not names:
            return f"is empty in the first {len(block):,} rows" if is_full else ""
        known = self.categories.get(field.name)
        if known is None or not known.isdisjoint(map(_hash, names)):
            return ""
        # One new category, such as a new month or shop, may well fill a file.
        if len(names) < 2 or counts.sum() < MANY_ROWS:
            return ""
        return f"holds only values that training did not, such as {listed(names[:3])}"


def _categories(block: Block, field: Field, n_rows: int) -> tuple[list[str], Any]:
    """Return the names in evenly spaced rows, as the model reads them, and their counts."""
    if (index := require(block, field)) is None:
        return [], np.zeros(0, int)
    rows = block.rows[:: max(len(block) // n_rows, 1)].copy()
    codes, firsts = block.table.codes(index, rows)
    return block.table.strings(index, rows[firsts], as_names=True), np.bincount(codes + 1)[1:]


def _common_categories(sample: Sample, field: Field) -> set[int]:
    """Return the hashes of a column's categories, unless they are many or some are rare."""
    counts: dict[int, int] = {}
    for block in sample.blocks:
        if block.header.find(field.name) is None:
            continue
        names, found = _categories(block, field, 16 * PROBED_ROWS)
        if len(names) > MOST_CATEGORIES:
            return set()
        for name, count in zip(map(_hash, names), found.tolist(), strict=True):
            counts[name] = counts.get(name, 0) + count
    common = {name for name, count in counts.items() if count >= ROWS_PER_CATEGORY}
    is_covered = sum(map(counts.__getitem__, common)) > 0.9 * sum(counts.values())
    return common if is_covered and 2 <= len(common) <= MOST_CATEGORIES else set()


def _gaps_are_short(sample: Sample, name: str) -> bool:
    filled = np.flatnonzero(~np.isnan(numbers := sample.numbers(name)))
    longest = np.diff(filled, prepend=-1, append=len(numbers)).max() - 1
    return len(numbers) == len(sample) and bool(longest < MANY_ROWS // 3)


@lru_cache(maxsize=1024)
def _hash(name: str) -> int:
    """Names that an encoder may take for one, such as "Basic" and "basic.", share a hash."""
    return crc32(folded_word(name).lstrip("0").encode())
