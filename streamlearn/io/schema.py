"""The columns of a table, and the sample of rows that they are inferred from."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import lru_cache, partial
from typing import Any, Self

import numpy as np
from msgspec import convert

from streamlearn._core.fingerprint import fingerprints
from streamlearn._core.table import FLAGS
from streamlearn.errors import DataError, SettingsError
from streamlearn.io.block import NOTATIONS, Block, Floats, Header, Rule, Style, zone_advice
from streamlearn.messages import folded, listed, option, quoted
from streamlearn.model_file_checks import require_valid

# "mixed" is numeric, but its other cells are categories. "vector" is a list of numbers by
# position, "pairs" is libsvm's index:value text, and "hashed" stands for the features of VW text.
KINDS = ("numeric", "mixed", "categorical", "text", "date", "list", "vector", "pairs", "hashed")

INSPECTED_CELLS = 1000  # where Python reads them one by one


@dataclass(frozen=True)
class Field:
    name: str
    kind: str
    note: str = ""  # why it is ignored
    optional: bool = False  # some rows lack it
    unit: str = ""
    date_order: str = ""
    decimal: str = ""  # the mark that its cells had, if any
    rules: int | None = None  # of `Rule`; None in the models of releases that had none
    flag: int = 0  # if it holds one pair of words such as yes and no, its place in `FLAGS`
    has_twin: bool = False  # whether another column's name differs only in case

    @property
    def style(self) -> Style:
        """How the cells of a dict are read."""
        return Style(".", self.date_order, self.unit, self.rules or 0, self.flag)


@dataclass(frozen=True)
class Schema:
    fields: tuple[Field, ...]  # every column but the label and the weight
    label: str | None = None
    weight: str | None = None
    named: bool = True  # false if the names are only positions

    def names(self, *kinds: str) -> list[str]:
        """Return the columns of these kinds, or by default all that are not ignored."""
        return [f.name for f in self.fields if f.kind in (kinds or KINDS)]

    def check_label(self, label: str | None) -> None:
        """Raise if the label is one of the inputs, which would make the model look perfect."""
        if label and folded(label) in map(folded, self.names()):
            raise SettingsError(
                f"column {quoted(label)} is one of this model's inputs, so it cannot be its label\n"
                "Train a new model to predict it"
            )

    def require_inputs(self, source: str) -> None:
        if not self.names():
            one_column = f"it has one column; is {option('separator')} needed?"
            why = "; ".join(self.summary()) or one_column
            label = quoted(self.label or "")
            raise DataError(f"{source}: there is nothing to predict {label} from: {why}")

    def align(self, block: Block) -> None:
        """Match the columns of a block with no header by position. It may lack the label."""
        if self.named or block.header.named:
            return
        columns = [self.label, self.weight, *(field.name for field in self.fields)]
        names = sorted(filter(None, columns), key=int)
        if len(block.header.names) == len(names) - 1 and self.label:
            styles = block.header.styles
            block.header = Header(name for name in names if name != self.label)
            block.header.set_styles(styles)
        elif len(block.header.names) != len(names):
            raise DataError(
                f"{block.source}: it has no header and {len(block.header.names)} columns, "
                f"but the model was trained on {len(names)}"
            )

    def summary(self) -> list[str]:
        """Return a line for each kind of column, which lists the columns of that kind."""
        groups: dict[str, list[str]] = {}
        for field in self.fields:
            title = f"{field.kind} ({field.note})" if field.note else field.kind
            groups.setdefault(title, []).append(field.name)
        return [f"{title}: {listed(names, 30)}" for title, names in groups.items()]

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        for field in convert(data, cls).fields:
            field.style.pack()  # C takes it, so it must be valid UTF-8, and within its ranges
            require_valid(field.flag < len(FLAGS) and field.decimal in ("", ".", ","), field.name)
        return cls(**{**data, "fields": tuple(Field(**field) for field in data["fields"])})


class Sample:
    """The blocks of `Source.sample`, read as one table.

    A cell that cannot be parsed reads as infinity, and its row stays. A sample is also
    a `Part`, so that trials can be run on it.
    """

    name, size = "the sample", 1

    def __init__(self, blocks: Sequence[Block], is_start: bool = False) -> None:
        self.blocks = blocks
        self.is_start = is_start  # of a stream, so a column that is empty may yet fill up
        self.fields: dict[tuple[str, str | None], Field] = {}  # inferred, by name and given kind
        self.header = blocks[0].header
        varies = self.header.sparse or self.header.maps
        headers = [block.header for block in (blocks if varies else blocks[:1])]
        self._spellings = dict.fromkeys(
            n for h in headers for n in h.names if n not in h.unseen and n not in h.maps
        )
        self.names = list(self._spellings)

    def __len__(self) -> int:
        return sum(map(len, self.blocks))

    def pieces(self, max_rows: int) -> Iterator[Callable[[], Block]]:
        for block in self.blocks:
            for first in range(0, len(block), max_rows):
                yield partial(block.part, first, first + max_rows)

    def resolve(self, name: str) -> str:
        """Return the file's spelling of a column that the user has named."""
        is_spelt_so = name in self._spellings or name in self.names  # which is slower, and may grow
        return name if is_spelt_so else self.header.names[self.blocks[0].index(name)]

    def _blocks_with(self, name: str) -> list[tuple[Block, int]]:
        found = [(block, block.header.find(name)) for block in self.blocks]
        return [(block, index) for block, index in found if index is not None]

    def numbers(self, name: str) -> Floats:
        found = self._blocks_with(name)
        columns = [b.table.numbers(np.array([i], np.uint32), b.rows)[0] for b, i in found]
        return np.concatenate(columns)[:, 0]

    def times(self, name: str) -> Floats:
        return np.concatenate([b.table.times(i, b.rows)[0] for b, i in self._blocks_with(name)])

    def strings(self, name: str, limit: int = INSPECTED_CELLS) -> list[str]:
        """Return evenly spaced cells, none of them missing."""
        strings: list[str] = []
        step = len(self) // limit + 1
        for block, index in self._blocks_with(name):
            found = block.table.strings(index, block.rows[::step].copy())
            if 2 * found.count("") > len(found):
                present = block.rows[block.table.codes(index, block.rows)[0] >= 0]
                found = block.table.strings(index, present[:: len(present) // limit + 1].copy())
            strings += filter(None, found)
        return strings

    def counts(self, name: str) -> Counter[str]:
        counts: Counter[str] = Counter()
        for block, _ in self._blocks_with(name):
            codes, names = block.categories(name)
            counts.update(dict(zip(names, np.bincount(codes + 1)[1:].tolist(), strict=True)))
        return counts

    def distinct_share(self, name: str) -> float:
        """Return the number of distinct values, divided by that of cells that are not missing."""
        found = []
        for block, index in self._blocks_with(name):
            found.append(np.empty((1, len(block))))
            fingerprints(block.table, np.array([index], np.uint32), block.rows, found[-1])
        ordered = np.sort(np.concatenate(found, axis=1)[0])
        present = ordered[: ordered.searchsorted(np.nan)]
        return (1 + int((present[1:] != present[:-1]).sum())) / len(present)

    def is_text(self, name: str) -> bool:
        return any(block.table.is_text(index) for block, index in self._blocks_with(name))

    def original(self, name: str) -> Any:
        """Return some of a column's Arrow array, if it was converted from one."""
        block, index = self._blocks_with(name)[0]
        return block.table.originals.get(index)

    def declared_kind(self, name: str) -> str | None:
        return self._blocks_with(name)[0][0].header.kinds.get(name)

    def style(self, name: str) -> Style:
        block, index = self._blocks_with(name)[0]
        return block.header.styles[index]


def require(block: Block, field: Field) -> int | None:
    """Return the index of the field's column, whose cells now read as they did in training.

    Returns None if the block lacks a column that rows may leave out.
    """
    header, name = block.header, field.name
    may_lack = (header.sparse and field.optional) or (header.maps and header.is_key(name))
    index = header.find(name) if may_lack else block.index(name)
    if name in header.absent and not (may_lack or field.optional):
        raise DataError(f"{block.source}: no column {quoted(name)}, which other files have")
    if index is not None and field.has_twin and header.names[index] != name:
        if may_lack:
            return None
        raise DataError(
            f"{block.source}: no column {quoted(name)}. The model learnt it apart from any whose "
            f"name differs only in case, as {quoted(header.names[index])} does"
        )
    if index is not None:
        read_as(block, index, field)
    return index


class ColumnFinder:
    """Does `require` for each of some fields, and remembers the outcome while the header stays."""

    def __init__(self, fields: Sequence[Field]) -> None:
        self._fields = fields
        self._last: tuple[Any, list[int | None], dict[int, bytes]] = None, [], {}

    def __call__(self, block: Block) -> list[int | None]:
        header, table = block.header, block.table
        key = header, header.packed_styles, block.checks_columns, tuple(table.originals)
        last, indices, styles = self._last
        if key != last:
            indices = [require(block, field) for field in self._fields]
            self._last = key, indices, {i: table.style(i) for i in indices if i is not None}
            return indices
        for index, style in styles.items():
            table.set_style(index, style)
        # What is done to dates and to converted columns depends on their cells.
        for field, found in zip(self._fields, indices, strict=True):
            if field.kind == "date" or found in table.originals:
                require(block, field)
        return indices


def read_as(block: Block, index: int, field: Field) -> None:
    """Give a column the conventions that the field remembers, or raise if it has others."""
    table, style, rules = block.table, block.header.styles[index], field.rules or 0
    if not block.checks_columns:
        rules &= ~Rule.ZONED_TIMES
    is_unit_wrong = style.unit and style.unit != field.unit and not rules & Rule.DURATIONS
    if is_unit_wrong and field.kind in ("numeric", "mixed"):
        raise DataError(
            f"{block.source}: column {quoted(field.name)} is in {quoted(style.unit)}, but it was "
            f"{f'in {quoted(field.unit)}' if field.unit else 'a plain number'} in training"
        )
    original = table.originals.get(index)
    decimal = field.decimal if original is None else ""
    table.set_style(index, _packed(style, field.kind == "numeric", decimal, rules, field.flag))
    if original is not None:
        from streamlearn.io import conversions

        if field.rules is None:
            conversions.set_as_released(table, index)
        elif field.kind == "date" and rules & Rule.LOCAL_TIMES and conversions.has_offset(original):
            conversions.set_local_times(table, index)
    if field.kind == "date" and rules & Rule.ZONED_TIMES and not table.is_text(index):
        has_zone = original is not None and getattr(original.type, "tz", None)
        if not has_zone and np.isfinite(table.times(index, block.rows)[0]).any():
            what = f"the times in column {quoted(field.name)} have no zone"
            raise DataError(f"{block.source}: {what}\n{zone_advice()}")


@lru_cache(maxsize=256)
def _packed(style: Style, is_numeric: bool, decimal: str, rules: int, flag: int) -> bytes:
    """In a numeric column, the file's own notation only gives a number where there was none."""
    rules |= style.rules & NOTATIONS if is_numeric else 0
    decimal = decimal if decimal and style.is_guess else style.decimal
    return style._replace(decimal=decimal, rules=rules, flag=flag).pack()
