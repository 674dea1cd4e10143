"""Remembers what a model's columns held, and stops a run whose columns hold something else.

How a column is written, such as its unit, decimal mark or zone, is in its `Field`.
"""

import json
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from dataclasses import field as dataclass_field
from functools import lru_cache
from operator import length_hint
from typing import Any, Self
from zlib import crc32

import numpy as np

from streamlearn._core.cells import is_missing
from streamlearn._core.table import FLAGS
from streamlearn.errors import DataError
from streamlearn.features.spellings import folded_word
from streamlearn.io.block import Block
from streamlearn.io.schema import Field, Sample, Schema, require
from streamlearn.messages import listed, option, quoted

MOST_CATEGORIES = 100  # in a column of few
ROWS_PER_CATEGORY = 5  # so that new ones are rare, and no single row's value is remembered
MANY_ROWS = 30  # fewer may all be new, or all be missing, by chance
PROBED_ROWS = 256
_ITEM = re.compile(r"[^][(){},;|\s]+")  # of a vector, however it is written
_BETWEEN_ITEMS = re.compile(r"""[][(){},;|'"]|(?<=\d)\s+(?=-?\d)""")  # of a list, likewise
_FLAG_CELLS = {None, 0, 1, *(word for pair in FLAGS for word in pair)}


@dataclass
class ColumnGuard:
    """Compares the first block of a run with the training data.

    Attributes
    ----------
    categories : dict
        For each column of few categories, or of lists of few items, the hashes of their names.
    full : list of str
        The columns that had no long run of missing cells.
    lengths : dict
        For each column whose vectors all had one length, that length.
    percentages : list of str
        The columns that were written with a percent sign.
    flags : list of str
        The columns that held both values of a flag, and nothing else.
    """

    categories: dict[str, set[int]]
    full: list[str]
    lengths: dict[str, int] = dataclass_field(default_factory=dict)
    percentages: list[str] = dataclass_field(default_factory=list)
    flags: list[str] = dataclass_field(default_factory=list)

    @classmethod
    def from_sample(cls, sample: Sample, schema: Schema) -> Self:
        named = [field for field in schema.fields if field.kind in ("categorical", "list")]
        categories = {field.name: _common_categories(sample, field) for field in named}
        is_large = len(sample) >= MANY_ROWS and sample.header.named
        used = set(schema.names()) - set(schema.names("hashed", "pairs"))
        fields = [field for field in schema.fields if is_large and field.name in used]
        full = [f.name for f in fields if not f.optional or _gaps_are_short(sample, f.name)]
        lengths = {f.name: _lengths(sample.strings(f.name)) for f in fields if f.kind == "vector"}
        first = sample.blocks[0]
        return cls(
            {name: hashes for name, hashes in categories.items() if hashes},
            full,
            {name: found.pop() for name, found in lengths.items() if len(found) == 1},
            [f.name for f in fields if f.unit == "%" and f.kind in ("numeric", "mixed")],
            [f.name for f in fields if f.flag and len(_categories(first, f, PROBED_ROWS)[0]) == 2],
        )

    def get_state(self) -> dict[str, Any]:
        categories = {name: sorted(hashes) for name, hashes in self.categories.items()}
        forms = {"lengths": self.lengths, "percentages": self.percentages, "flags": self.flags}
        return {"categories": categories, "full": self.full} | {k: v for k, v in forms.items() if v}

    def update(self, block: Block, schema: Schema) -> None:
        """Take in the common categories of rows that the sample did not cover."""
        for field in schema.fields:
            if block.header.find(field.name) is None:
                continue
            if field.name in self.lengths and _other_length(block, field, self.lengths[field.name]):
                del self.lengths[field.name]
            if field.name in self.flags and _recoded_flag(block, field):
                self.flags.remove(field.name)
            if field.name in self.categories:
                names, counts = _categories(block, field, PROBED_ROWS)
                is_common = counts >= min(ROWS_PER_CATEGORY, len(block))
                self.categories[field.name].update(map(_hash, np.array(names, object)[is_common]))
                if len(self.categories[field.name]) > 2 * MOST_CATEGORIES:
                    del self.categories[field.name]

    def check(self, block: Block, schema: Schema) -> None:
        """Raise if a column has only values that the model does not know, or none at all.

        So does one whose values are all in a form that would be misread.
        """
        if not (block.is_first and block.checks_columns and len(block) >= MANY_ROWS):
            return
        full = set() if block.header.sparse else set(self.full) - block.header.absent
        first_row = block.rows[:1]
        for field in schema.fields:
            if fault := self._other_form(block, field):
                raise _changed(block, field, fault, "read it as it is")
            known = self.categories.get(field.name)
            if field.name not in full and known is None:
                continue
            # The first row nearly always shows that all is well.
            if (index := block.header.find(field.name)) is not None:
                [name] = block.table.strings(index, first_row)
                if name and (known is None or _hash(name) in known):
                    continue
            if fault := self._fault(block, field, field.name in full):
                raise _changed(block, field, fault, "predict without it")

    def clears(self, rows: list[dict[str, Any]], is_frame: bool) -> bool:
        """Return whether these rows are sure to pass `check`. One good cell clears a column."""
        if len(rows) < MANY_ROWS:
            return True
        for name, length in self.lengths.items():
            cell = rows[0].get(name)
            if not isinstance(cell, list | tuple | np.ndarray) or length_hint(cell) != length:
                return False
        if not all("%" in str(rows[0].get(name)) for name in self.percentages):
            return False
        try:
            if not all(row.get(name) in _FLAG_CELLS for name in self.flags for row in rows):
                return False
        except TypeError:  # a cell that cannot be hashed
            return False
        for name, known in self.categories.items():
            for row in rows:
                cell = row.get(name)
                cell = cell[0] if type(cell) is list and cell else cell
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

    def _other_form(self, block: Block, field: Field) -> str:
        """Say how a column's cells differ in form from those of training, if they do."""
        if field.name in self.lengths:
            return _other_length(block, field, self.lengths[field.name])
        fault = _lost_percent_sign(block, field) if field.name in self.percentages else ""
        return fault or (_recoded_flag(block, field) if field.name in self.flags else "")

    def _fault(self, block: Block, field: Field, is_full: bool) -> str:
        names, counts = _categories(block, field, len(block))
        if not names:
            # An empty list has no items, but it is no gap.
            is_list = field.kind == "list" and block.header.find(field.name) is not None
            is_empty = is_full and not (is_list and any(block.strings(field.name)))
            return f"is empty in the first {len(block):,} rows" if is_empty else ""
        known = self.categories.get(field.name)
        if known is None or not known.isdisjoint(map(_hash, names)):
            return ""
        # One new category, such as a new month or shop, may well fill a file.
        if len(names) < 2 or counts.sum() < MANY_ROWS:
            return ""
        return f"holds only values that training did not, such as {listed(names[:3])}"


def _changed(block: Block, field: Field, fault: str, otherwise: str) -> DataError:
    return DataError(
        f"{block.source}: column {quoted(field.name)} {fault}\nWrite it as in training, "
        f"or pass {option('check_columns', False)} to {otherwise}"
    )


def _some_cells(block: Block, field: Field) -> list[str]:
    if (index := require(block, field)) is None:
        return []
    rows = block.rows[:: max(len(block) // MANY_ROWS, 1)].copy()
    return list(filter(None, block.table.strings(index, rows)))


def _other_length(block: Block, field: Field, length: int) -> str:
    found = _lengths(_some_cells(block, field))
    if not found or length in found:
        return ""
    return f"has vectors of length {min(found)}, but those of training had length {length}"


def _lost_percent_sign(block: Block, field: Field) -> str:
    """A spreadsheet saves 12% as 0.12. Larger numbers can only have lost their sign."""
    index = require(block, field)
    if index is None or any("%" in cell for cell in _some_cells(block, field)):
        return ""
    sizes = np.abs(block.table.numbers(np.array([index], np.uint32), block.rows)[0])
    sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
    if not len(sizes) or np.median(sizes) >= 1:
        return ""
    return f"has fractions such as {sizes[0]:g}, but it was in '%' in training"


def _recoded_flag(block: Block, field: Field) -> str:
    """Say so if another value has taken the place of one of a flag's two, as in -1 and 0."""
    names, counts = _categories(block, field, len(block))
    new = [name for name in names if folded_word(name) not in _FLAG_CELLS]
    if len(names) != 2 or len(new) != 1 or counts[names.index(new[0])] < ROWS_PER_CATEGORY:
        return ""
    return f"holds {quoted(new[0])} in place of one of the two values that it had in training"


def _lengths(vectors: list[str]) -> set[int]:
    """Return the lengths of some of these vectors, apart from empty ones."""
    return {len(_ITEM.findall(cell)) for cell in vectors[:: len(vectors) // 100 + 1]} - {0}


def _categories(block: Block, field: Field, n_rows: int) -> tuple[list[str], Any]:
    """Return the names in evenly spaced rows, as the model reads them, and their counts."""
    if (index := require(block, field)) is None:
        return [], np.zeros(0, int)
    rows = block.rows[:: max(len(block) // n_rows, 1)].copy()
    codes, firsts = block.table.codes(index, rows)
    names = block.table.strings(index, rows[firsts], as_names=True)
    counts = np.bincount(codes + 1)[1:]
    if field.kind != "list":
        return names, counts
    items = Counter[str]()
    step = len(names) // PROBED_ROWS + 1
    for cell, count in zip(names[::step], counts[::step].tolist(), strict=True):
        items.update(dict.fromkeys(_items(cell), count))
    return list(items), np.array(list(items.values()), int)


def _items(cell: str) -> list[str]:
    with suppress(ValueError, RecursionError):  # JSON may have escapes
        cell = json.dumps(json.loads(cell), ensure_ascii=False) if "\\" in cell else cell
    return [item.removesuffix(".0") for item in map(str.strip, _BETWEEN_ITEMS.split(cell)) if item]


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
