"""The items that each column of a table gives."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamlearn.errors import DataError
from streamlearn.features.inference import infer_schema
from streamlearn.features.spellings import usual_spelling
from streamlearn.io import column_names
from streamlearn.io.block import Block, Floats
from streamlearn.io.formats.separators import list_separator, mask_quoted
from streamlearn.io.schema import Field, Sample
from streamlearn.messages import listed, option, quoted
from streamlearn.models.rules.baskets import (
    are_padded,
    is_bracketed,
    joining_mark,
    often_repeat,
    share_words,
)
from streamlearn.models.rules.cells import listed_items
from streamlearn.models.rules.settings import BasketLayout

MAX_UNBINNED = 10  # a numeric column with more distinct values is cut into ranges
_INSPECTED_ROWS = 300
_FLAGS = {"0", "1", "false", "true"}
_WORDS = dict.fromkeys(["true", "t", "yes", "y", "x"], True)
_WORDS |= dict.fromkeys(["false", "f", "no", "n"], False)


class ItemCells(NamedTuple):
    """Row `rows[i]` holds the item `names[codes[i]]`."""

    rows: NDArray[Any]
    codes: NDArray[Any]
    names: list[str]


Reader = Callable[[Block], list[ItemCells]]
Split = Callable[[str], list[str]]


def row_reader(sample: Sample, layout: BasketLayout, source: str) -> tuple[Reader, str]:
    """Return a function that finds the items of each row, and a description of how it does."""
    if layout.item or layout.kind == "baskets":
        return _item_reader(sample, list(map(sample.resolve, layout.item or sample.names)))
    kinds = {"numeric": layout.numeric, "categorical": layout.categorical, "ignored": layout.ignore}
    fields = infer_schema(sample, kinds=kinds).fields
    joined = _list_columns(sample, fields, set(map(sample.resolve, layout.columns)))
    if any(field.kind == "ignored" for field in fields if field.name in joined):  # all different
        kinds["categorical"] = [*layout.categorical, *joined]
        fields = infer_schema(sample, kinds=kinds).fields
    used = [f for f in fields if f.kind not in ("ignored", "vector") or f.note == "empty"]
    if not used:
        raise DataError(
            f"{source}: no column gives items; name those that do with {option('item')}"
        )
    left_out = [field.name for field in fields if field not in used]
    without = f"; without {listed(left_out)}" if left_out else ""
    is_open = not (layout.kind or layout.numeric or layout.categorical)
    if layout.kind == "one-hot" or (is_open and all(_is_flag(sample, field) for field in used)):
        return lambda block: [_flag_items(set(left_out), block)], "a one-hot table" + without
    ignored = set(map(sample.resolve, layout.ignore))
    if is_open and (
        slots := _nth_item_columns(sample, [f for f in fields if f.name not in ignored])
    ):
        return _item_reader(sample, slots)
    forced = set(map(sample.resolve, layout.numeric))
    columns: list[Callable[[Block], ItemCells]] = []
    binned, is_alone = [], sum(field.note != "empty" for field in used) == 1
    for field in used:
        name, prefix = field.name, f"{field.name}="
        if field.kind in ("numeric", "mixed"):
            numbers = sample.numbers(name)
            numbers = numbers[np.isfinite(numbers)]
            if len(np.unique(numbers)) > (0 if name in forced else MAX_UNBINNED):
                columns.append(partial(_range_items, field, _edges(numbers, layout.bins)))
                binned.append(name)
                continue
        split: Split | None = {"list": listed_items, "pairs": _indices}.get(field.kind)
        if name in joined:
            split = partial(listed_items, mark=joined[name])
        spell = usual_spelling(sample.counts(name)) if field.kind == "categorical" else str
        prefix = "" if split and is_alone else prefix
        columns.append(partial(_category_items, name, prefix, split, spell=spell))

    def read(block: Block) -> list[ItemCells]:
        late = _columns_but({field.name for field in fields}, block)
        return [each(block) for each in columns] + [
            _category_items(n, f"{n}=", None, block) for n in late
        ]

    ranges = f", with ranges for {listed(binned)}" if binned else ""
    lists = f", with lists in {listed(joined)}" if joined else ""
    return read, f"a table of column=value items{ranges}{lists}{without}"


def _item_reader(sample: Sample, names: list[str]) -> tuple[Reader, str]:
    split = partial(listed_items, mark=_list_mark(sample, names[0])) if len(names) == 1 else None
    description = f"the items in {listed(names)}"
    return lambda block: [_category_items(n, "", split, block) for n in names], description


def _list_columns(sample: Sample, fields: Sequence[Field], named: set[str]) -> dict[str, str]:
    """Return the columns whose cells are lists without brackets, each with its separator."""
    is_alone = sum(field.kind != "ignored" for field in fields) < 2
    marks = {}
    for field in fields:
        if field.kind in ("categorical", "text", "ignored") and field.name not in named:
            cells = sample.counts(field.name)
            mark = joining_mark(cells, ",;| " if is_alone and field.kind != "ignored" else ",;|")
            if not mark and column_names.suggests_item_list(field.name):
                mark = _list_mark(sample, field.name)
            if mark and any(mark in cell for cell in cells):
                marks[field.name] = mark
    return marks


def _list_mark(sample: Sample, name: str) -> str:
    """Return the separator within a column of lists."""
    cells = [mask_quoted(cell) for cell in sample.counts(name) if not is_bracketed(cell)]
    return list_separator(cells, ";|,") or joining_mark(cells, " ") or ","


def _columns_but(others: set[str], block: Block) -> list[str]:
    """Return the block's other columns, which may include late ones and libsvm's label."""
    taken = set(map(block.header.find, others))
    return [name for index, name in enumerate(block.header.names) if index not in taken]


def _is_flag(sample: Sample, field: Field) -> bool:
    return set(sample.counts(field.name)) <= _FLAGS


def _nth_item_columns(sample: Sample, fields: list[Field]) -> list[str]:
    """Return the columns, if any, that hold each basket's n-th item. Pandas numbers them from 0."""
    names = [field.name for field in fields if column_names.suggests_nth_item(field.name)]
    are_words = bool(names) and all(f.kind != "numeric" for f in fields if f.name in names)
    if not names and "0" in sample.names:
        names = [field.name for field in fields if field.name.isdecimal()]
    block = sample.blocks[0].part(0, _INSPECTED_ROWS)
    if len(names) < 2 or block.header.sparse:
        return []
    rows = list(zip(*map(block.strings, names), strict=True))
    are_items = are_words or are_padded(rows) or share_words(rows)
    return names if are_items and not often_repeat(rows) else []


def _edges(numbers: Floats, bins: int) -> Floats:
    """Return the upper ends of all ranges but the last. Each is a value of the column."""
    edges = np.unique(np.quantile(numbers, np.arange(1, bins) / bins, method="lower"))
    below_top = numbers[numbers < numbers.max()]
    return np.unique(np.minimum(edges, below_top.max())) if len(below_top) else edges


def _is_absent(name: str, block: Block) -> bool:
    header = block.header
    return header.sparse and (header.find(name) is None or name in header.unseen)


def _category_items(
    name: str, prefix: str, split: Split | None, block: Block, spell: Callable[[str], str] = str
) -> ItemCells:
    if _is_absent(name, block):
        return ItemCells(np.zeros(0, np.intp), np.zeros(0, np.intp), [])
    if split:
        lists = [[prefix + item for item in split(cell) if item] for cell in block.strings(name)]
        names = [item for items in lists for item in items]
        rows = np.repeat(np.arange(len(lists)), list(map(len, lists)))
        return ItemCells(rows, np.arange(len(names)), names)
    codes, values = block.categories(name)
    rows = np.flatnonzero(codes >= 0)
    return ItemCells(rows, codes[rows], [prefix + spell(value) for value in values])


def _indices(cell: str) -> list[str]:
    """Return the indices of libsvm's index:value pairs whose value is not zero."""
    return re.findall(r"(?<!\S)(\d+):[-+0.]*[1-9]", cell)


def _range_items(field: Field, edges: Floats, block: Block) -> ItemCells:
    name, ends = field.name, [f"{edge:.15g}" for edge in edges]
    names = [f"{name}<={end}" for end in ends[:1]]
    names += [f"{low}<{name}<={high}" for low, high in pairwise(ends)]
    names.append(f"{name}>{ends[-1]}" if ends else name)
    if _is_absent(name, block):
        return _category_items(name, "", None, block)
    if field.kind == "numeric":
        numbers = block.numbers(name)
    else:
        numbers = block.table.numbers(np.array([block.index(name)], np.uint32), block.rows)[0][:, 0]
    rows = np.flatnonzero(~np.isnan(numbers))
    codes = np.searchsorted(edges, numbers[rows])
    if (is_word := np.isinf(numbers[rows])).any():
        words, values = block.categories(name)
        codes[is_word] = len(names) + words[rows[is_word]]
        names += [f"{name}={value}" for value in values]
    return ItemCells(rows, codes, names)


def _flag_items(left_out: set[str], block: Block) -> ItemCells:
    """Read all columns of a one-hot table at once, as there may be thousands."""
    names = _columns_but(left_out, block)
    chosen = np.array(list(map(block.header.find, names)), np.uint32)
    numbers, n_errors = block.table.numbers(chosen, block.rows)
    present = numbers > 0
    for column in np.flatnonzero(np.isinf(numbers).any(axis=0)) if n_errors else ():
        flags = _by_words(names[column], block)
        if len(flags) < len(present):  # bad rows have left the block
            return _flag_items(left_out, block)
        present[:, column] = flags
    rows, codes = np.nonzero(present)
    return ItemCells(rows, codes, names)


def _by_words(name: str, block: Block) -> NDArray[np.bool_]:
    codes, values = block.categories(name)
    meanings = [_WORDS.get(value.lower(), _is_positive(value)) for value in values]
    if None in meanings:
        is_bad = np.array([*(meaning is None for meaning in meanings), False])[codes]

        def why(row: int) -> str:
            return (
                f"expected a count, true or false in column {quoted(name)} of a one-hot table, "
                f"found {quoted(values[codes[row]])}\nCorrect the cell, "
                f"pass {option('layout', 'table')}"
            )

        codes = codes[block.reject(is_bad, why)]
    return np.array([*meanings, False], bool)[codes]


def _is_positive(value: str) -> bool | None:
    try:
        return float(value) > 0
    except ValueError:
        return None
