"""Infers the kind of each column from a sample and the user's declarations."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import compress

import numpy as np

from streamlearn.errors import SettingsError
from streamlearn.io import column_names
from streamlearn.io.block import Floats, Style, strings_table
from streamlearn.io.schema import INSPECTED_CELLS, KINDS, Field, Sample, Schema
from streamlearn.text import quoted

_FEW = 20  # distinct cells; so few may well be categories
_MARKED_NUMBER = re.compile(r"\W{0,3}\d[\d.,]*(\W{0,3}| [^\W\d]{1,6})")  # "(12.5)", "$3", "4 kg"
_REAL = re.compile(r" *-?[\d.]+([eE][-+]?\d+)? *")
_ZERO_PADDED = re.compile(r"0\d{3,}")
_LABEL_AS_NAMES = ("the label", "categorical")  # the one pair of roles that a column may have
_UNSPACED_SCRIPT = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u9fff]")


def infer_schema(
    sample: Sample,
    label: str | None = None,
    weight: str | None = None,
    kinds: Mapping[str, Iterable[str] | None] | None = None,
) -> Schema:
    """Infer the schema of a sample. `kinds` overrides it, as in `{"text": ["body"]}`."""
    fixed = sample.header.kinds
    declared = [name for names in (kinds or {}).values() for name in names or ()]
    for name in declared:
        if name in sample.header.unseen and name not in sample.names:
            sample.names.append(name)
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
    parsed = present[np.isfinite(present)]
    if 2 * len(parsed) > len(present):
        return _kind_of_numbers(sample, name, parsed, len(present) - len(parsed))
    cells = sample.strings(name)
    if _are_dates(cells):
        return "date"
    if all(cell.lower().lstrip("+-") in ("inf", "infinity") for cell in cells):
        # If the column were categorical, the numbers that follow would become categories.
        return "mixed" if sample.is_text(name) else "numeric"
    if _are_measurements(sample, name, parsed, len(present)):
        return _numeric_or_mixed(sample, name)
    if all(cell[0] == "[" and cell[-1] == "]" for cell in cells):
        items = [cell[1:-1].replace('"', "").split(",") for cell in cells[:50]]
        are_reals = all(_REAL.fullmatch(item) for row in items for item in row)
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


def _are_measurements(sample: Sample, name: str, numbers: Floats, n_cells: int) -> bool:
    """Whether a minority of numbers, among cells such as "unknown", are amounts and not codes."""
    if len(set(numbers[:INSPECTED_CELLS].tolist())) <= _FEW or column_names.suggests_id(name):
        return False
    are_fractions = 10 * len(numbers) > n_cells and (numbers != np.rint(numbers)).mean() > 0.5
    return bool(are_fractions) or len(_non_numbers(sample, name)) <= _FEW


def _kind_of_numbers(sample: Sample, name: str, numbers: Floats, n_errors: int) -> str:
    if (numbers == np.rint(numbers)).all():
        # A data frame's index is ignored even if it has gaps, as it does after filtering.
        is_nameless = sample.header.named and sample.names[0] == name == "1"
        if column_names.suggests_pandas_index(name) or (is_nameless and "2" not in sample.names):
            return "ignored: row numbers"
        is_id = column_names.suggests_id(name)
        if len(numbers) >= 20 and (is_id or column_names.suggests_row_number(name)):
            steps = np.diff(np.sort(numbers))
            if steps.all() and (is_id or np.median(steps) == 1):
                return "ignored: row numbers"
        if is_id or column_names.suggests_code(name):
            return "categorical"
        if numbers.max() > 9 and any(map(_ZERO_PADDED.fullmatch, sample.strings(name, 200))):
            return "categorical"
    # A few stray cells are mistakes, which the pass over all rows reports with their line.
    if n_errors < max(3, 0.01 * len(numbers)):
        return "numeric"
    return _numeric_or_mixed(sample, name)


def _numeric_or_mixed(sample: Sample, name: str) -> str:
    """Choose "numeric" if the other cells look like "$3", so that they are reported as errors."""
    others = _non_numbers(sample, name)
    n_marked = sum(bool(_MARKED_NUMBER.fullmatch(cell)) for cell in others)
    return "numeric" if n_marked > max(_FEW, 0.9 * len(others)) else "mixed"


def _non_numbers(sample: Sample, name: str) -> set[str]:
    cells = sample.strings(name)
    table, rows = strings_table(cells), np.arange(len(cells), dtype=np.uint32)
    table.set_styles(sample.style(name).pack())
    numbers = table.numbers(np.zeros(1, np.uint32), rows)[0][:, 0]
    return set(compress(cells, np.isinf(numbers)))
