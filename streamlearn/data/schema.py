"""What each column of a table is, as far as a sample and the user's options tell."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import compress
from typing import Any, Self

import numpy as np

from streamlearn.data.block import Block, Floats, Header, Style, strings_table
from streamlearn.errors import DataError, SettingsError
from streamlearn.text import folded, listed, quoted

# "mixed" is numeric, but its other cells are categories. "vector" is a list of numbers by
# position, "pairs" is libsvm's index:value text, and "hashed" stands for the features of VW text.
KINDS = ("numeric", "mixed", "categorical", "text", "date", "list", "vector", "pairs", "hashed")

_LOOKED_AT = 1000  # cells, where Python reads them one by one
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|guid|key)$|^id[\W_])|[a-z](Id|ID)$")
_CODE_NAME = re.compile(r"(?i)(^|[\W_])(zip|zipcode|postcode|code)$")
_COUNTER_NAME = re.compile(r"(?i)1|#|unnamed.*|index|idx|row\w*|nr?|no\.?|num(ber)?|.*id")
_PANDAS_INDEX = re.compile(r"__index_level_0__|Unnamed: 0")
_FEW = 20  # distinct cells, which may well be names
_MARKED_NUMBER = re.compile(r"\W{0,3}\d[\d.,]*(\W{0,3}| [^\W\d]{1,6})")  # "(12.5)", "$3", "4 kg"
_UNSPACED_SCRIPT = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u9fff]")


@dataclass(frozen=True)
class Field:
    name: str
    kind: str
    note: str = ""  # why it is ignored
    optional: bool = False  # some rows lack it
    unit: str = ""
    date_order: str = ""


@dataclass(frozen=True)
class Schema:
    fields: tuple[Field, ...]  # every column but the label and the weight
    label: str | None = None
    weight: str | None = None
    named: bool = True  # false if the names are only positions

    def names(self, *kinds: str) -> list[str]:
        """The columns of these kinds; with none given, all that are not ignored."""
        return [f.name for f in self.fields if f.kind in (kinds or KINDS)]

    def check_label(self, label: str | None) -> None:
        """A model that read its own label would look perfect, and have learnt nothing."""
        if label and folded(label) in map(folded, self.names()):
            raise SettingsError(
                f"column {quoted(label)} is one of this model's inputs, so it cannot be its label\n"
                "Train a new model to predict it"
            )

    def require_inputs(self, source: str) -> None:
        if not self.names():
            why = "; ".join(self.summary()) or "it has one column; is --separator needed?"
            label = quoted(self.label or "")
            raise DataError(f"{source}: there is nothing to predict {label} from: {why}")

    def align(self, block: Block) -> None:
        """Without a header, columns are known by position, and rows may lack the label's."""
        if self.named or block.header.named:
            return
        names = sorted(
            filter(None, [self.label, self.weight, *(f.name for f in self.fields)]), key=int
        )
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
        """A line for each kind."""
        groups: dict[str, list[str]] = {}
        for field in self.fields:
            title = f"{field.kind} ({field.note})" if field.note else field.kind
            groups.setdefault(title, []).append(field.name)
        return [f"{title}: {listed(names, 30)}" for title, names in groups.items()]

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        return cls(**{**data, "fields": tuple(Field(**field) for field in data["fields"])})


class Sample:
    """The blocks of `Source.sample`, read as one. A misfit is infinite, and rejects no row.

    It is also a `Part`, so that trials can be run on it.
    """

    name, size = "the sample", 1

    def __init__(self, blocks: Sequence[Block], is_start: bool = False) -> None:
        self.blocks = blocks
        self.is_start = is_start  # of a stream, so a column that is empty may yet fill up
        self.fields: dict[tuple[str, str | None], Field] = {}  # inferred, by name and given kind
        self.header = blocks[0].header
        headers = [block.header for block in (blocks if self.header.sparse else blocks[:1])]
        self._spellings = dict.fromkeys(n for h in headers for n in h.names if n not in h.unseen)
        self.names = list(self._spellings)

    def __len__(self) -> int:
        return sum(map(len, self.blocks))

    def pieces(self, max_rows: int) -> Iterator[Callable[[], Block]]:
        for block in self.blocks:
            for first in range(0, len(block), max_rows):
                yield partial(block.part, first, first + max_rows)

    def resolve(self, name: str) -> str:
        """A user's name for a column, as the file spells it."""
        is_spelt_so = name in self._spellings or name in self.names  # which is slower, and may grow
        return name if is_spelt_so else self.header.names[self.blocks[0].index(name)]

    def _holders(self, name: str) -> list[tuple[Block, int]]:
        found = [(block, block.header.find(name)) for block in self.blocks]
        return [(block, index) for block, index in found if index is not None]

    def numbers(self, name: str) -> Floats:
        return np.concatenate(
            [b.table.numbers(np.array([i], np.uint32), b.rows)[0] for b, i in self._holders(name)]
        )[:, 0]

    def times(self, name: str) -> Floats:
        return np.concatenate([b.table.times(i, b.rows)[0] for b, i in self._holders(name)])

    def strings(self, name: str, limit: int = _LOOKED_AT) -> list[str]:
        """Evenly spaced cells, none of them missing."""
        strings: list[str] = []
        for block, index in self._holders(name):
            step = len(self) // limit + 1
            found = block.table.strings(index, block.rows[::step].copy())
            if 2 * found.count("") > len(found):
                present = block.rows[block.table.codes(index, block.rows)[0] >= 0]
                found = block.table.strings(index, present[:: len(present) // limit + 1].copy())
            strings += filter(None, found)
        return strings

    def counts(self, name: str) -> Counter[str]:
        counts: Counter[str] = Counter()
        for block, _ in self._holders(name):
            codes, names = block.categories(name)
            counts.update(dict(zip(names, np.bincount(codes + 1)[1:].tolist(), strict=True)))
        return counts

    def distinct_share(self, name: str) -> float:
        """Distinct names over cells that are not missing."""
        found = [block.table.codes(index, block.rows) for block, index in self._holders(name)]
        return sum(len(firsts) for _, firsts in found) / sum(int((c >= 0).sum()) for c, _ in found)

    def is_text(self, name: str) -> bool:
        return any(block.table.is_text(index) for block, index in self._holders(name))

    def style(self, name: str) -> Style:
        block, index = self._holders(name)[0]
        return block.header.styles[index]


def infer_schema(
    sample: Sample,
    label: str | None = None,
    weight: str | None = None,
    kinds: Mapping[str, Iterable[str] | None] | None = None,
) -> Schema:
    """`kinds` overrides what the sample suggests, as in `{"text": ["body"]}`."""
    fixed = sample.header.kinds
    declared = [name for names in (kinds or {}).values() for name in names or ()]
    sample.names += [
        name
        for name in dict.fromkeys(declared)
        if name in sample.header.unseen and name not in sample.names
    ]
    roles = {role: name for name, role in fixed.items()}
    label, weight = label or roles.get("label"), weight or roles.get("weight")
    label, weight = (None if name is None else sample.resolve(name) for name in (label, weight))
    chosen = {name: role for name, role in [(label, "the label")] if name}
    for kind, names in [("the weight", [weight] if weight else []), *(kinds or {}).items()]:
        for name in map(sample.resolve, names or ()):
            if chosen.setdefault(name, kind) != kind and (chosen[name], kind) != _LABEL_AS_NAMES:
                raise SettingsError(f"column {quoted(name)} is both {chosen[name]} and {kind}")
    features = [name for name in sample.names if name not in (label, weight)]
    fields = [_field(sample, name, chosen.get(name) or fixed.get(name)) for name in features]
    if sample.blocks[0].batch is not None:
        fields = [Field("features", "hashed")]
    if all(field.kind == "ignored" for field in fields):  # then a counter is the only input
        fields = [
            replace(f, kind="numeric", note="") if f.note == "row numbers" else f for f in fields
        ]
    return Schema(tuple(fields), label, weight, sample.header.named)


_LABEL_AS_NAMES = ("the label", "categorical")


def _field(sample: Sample, name: str, kind: str | None) -> Field:
    if (name, kind) not in sample.fields:
        sample.fields[name, kind] = _inferred_field(sample, name, kind)
    return sample.fields[name, kind]


def _inferred_field(sample: Sample, name: str, kind: str | None) -> Field:
    numbers = sample.numbers(name)
    note = ""
    if kind is None:
        kind, _, note = _kind(sample, name, numbers).partition(": ")
    elif kind not in KINDS:
        kind = "ignored"
    style = sample.style(name)
    optional = len(numbers) < len(sample) or bool(np.isnan(numbers).any())
    unit = style.unit if kind in ("numeric", "mixed") else ""
    return Field(name, kind, note, optional, unit, style.date_order if kind == "date" else "")


def _kind(sample: Sample, name: str, numbers: Floats) -> str:
    present = numbers[~np.isnan(numbers)]
    if not len(present):
        return "mixed" if sample.is_start and not name.isdecimal() else "ignored: empty"
    fitting = present[np.isfinite(present)]
    if 2 * len(fitting) > len(present):
        return _kind_of_numbers(sample, name, fitting, len(present) - len(fitting))
    cells = sample.strings(name)
    if _are_dates(cells):
        return "date"
    if all(cell.lower().lstrip("+-") in ("inf", "infinity") for cell in cells):
        # As a category, it would take the numbers that follow for names.
        return "mixed" if sample.is_text(name) else "numeric"
    if _are_quantities(sample, name, fitting, len(present)):
        return _numeric_or_mixed(sample, name)
    if all(cell[0] == "[" and cell[-1] == "]" for cell in cells):
        items = [cell[1:-1].replace('"', "").split(",") for cell in cells[:50]]
        are_reals = all(
            re.fullmatch(r" *-?[\d.]+([eE][-+]?\d+)? *", i) for row in items for i in row
        )
        same_length = len(set(map(len, items))) == 1
        return "vector" if are_reals and same_length and "." in "".join(cells[:50]) else "list"
    joined = " ".join(cell[:200] for cell in cells[:200])
    words = (len(joined.split()) + len(_UNSPACED_SCRIPT.findall(joined)) / 2) / len(cells[:200])
    is_address = sum(map(joined.count, "/@")) >= len(cells[:200])
    if words < 2 and not is_address and len(set(cells)) < len(cells):
        return "categorical"
    distinct = sample.distinct_share(name)
    if words >= 5 or (words >= 2 and distinct > 0.2) or (is_address and distinct > 0.5):
        return "text"
    return "ignored: all different" if distinct == 1 and len(cells) >= 20 else "categorical"


def _are_dates(cells: list[str]) -> bool:
    table, rows = strings_table(cells), np.arange(len(cells), dtype=np.uint32)
    for order in "dmy", "mdy":
        table.set_styles(Style(date_order=order).pack())
        if table.times(0, rows)[1] < 0.1 * len(cells):
            return True
    return False


def _are_quantities(sample: Sample, name: str, numbers: Floats, n_cells: int) -> bool:
    """Whether numbers that are outnumbered by cells such as "unknown" are quantities, not codes."""
    if len(set(numbers[:_LOOKED_AT].tolist())) <= _FEW or _ID_NAME.search(name):
        return False
    are_fractions = 10 * len(numbers) > n_cells and (numbers != np.rint(numbers)).mean() > 0.5
    return bool(are_fractions) or len(_non_numbers(sample, name)) <= _FEW


def _kind_of_numbers(sample: Sample, name: str, numbers: Floats, n_misfits: int) -> str:
    if (numbers == np.rint(numbers)).all():
        # The index of a frame, which stays in the order of the data after rows are picked.
        is_nameless = sample.header.named and sample.names[0] == name == "1"
        if _PANDAS_INDEX.fullmatch(name) or (is_nameless and "2" not in sample.names):
            return "ignored: row numbers"
        is_id = _ID_NAME.search(name)
        if len(numbers) >= 20 and (is_id or _COUNTER_NAME.fullmatch(name)):
            steps = np.diff(np.sort(numbers))
            if steps.all() and (is_id or np.median(steps) == 1):
                return "ignored: row numbers"
        if is_id or _CODE_NAME.search(name):
            return "categorical"
        if numbers.max() > 9 and any(
            re.fullmatch(r"0\d{3,}", c) for c in sample.strings(name, 200)
        ):
            return "categorical"
    # A few stray cells are mistakes, which the pass over all rows reports with their line.
    if n_misfits < max(3, 0.01 * len(numbers)):
        return "numeric"
    return _numeric_or_mixed(sample, name)


def _numeric_or_mixed(sample: Sample, name: str) -> str:
    """Quantities that are written in another way must be reported, and not learnt as names."""
    others = _non_numbers(sample, name)
    n_marked = sum(bool(_MARKED_NUMBER.fullmatch(cell)) for cell in others)
    return "numeric" if n_marked > max(_FEW, 0.9 * len(others)) else "mixed"


def _non_numbers(sample: Sample, name: str) -> set[str]:
    cells = sample.strings(name)
    table, rows = strings_table(cells), np.arange(len(cells), dtype=np.uint32)
    table.set_styles(sample.style(name).pack())
    numbers = table.numbers(np.zeros(1, np.uint32), rows)[0][:, 0]
    return set(compress(cells, np.isinf(numbers)))


def require(block: Block, field: Field) -> int | None:
    """The field's column in the block, or None if its rows may rightly never show it."""
    header = block.header
    if header.sparse and field.optional:
        return header.find(field.name)
    index = block.index(field.name)
    unit = header.styles[index].unit
    if field.kind in ("numeric", "mixed") and unit not in ("", field.unit):
        raise DataError(
            f"{block.source}: column {quoted(field.name)} is in {quoted(unit)}, but it was "
            f"{f'in {quoted(field.unit)}' if field.unit else 'a plain number'} in training"
        )
    return index
