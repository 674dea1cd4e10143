"""Infers the kind of each column from a sample and the user's declarations."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import compress, takewhile
from typing import Any

import numpy as np

from streamlearn._core.table import FLAGS
from streamlearn.errors import DataError, SettingsError
from streamlearn.io import column_names
from streamlearn.io.block import NOTATIONS, Floats, Rule, Style, strings_table
from streamlearn.io.cell_formats import notation, zeros_matter
from streamlearn.io.schema import INSPECTED_CELLS, KINDS, Field, Sample, Schema
from streamlearn.messages import folded, option, quoted

_FEW = 20  # distinct cells; so few may well be categories
_MOST_FRAMES = 4  # around the numbers of one column, such as "°N" and "°S"
_MARKED_NUMBER = re.compile(r"\W{0,3}\d[\d.,]*(\W{0,3}| [^\W\d]{1,6})")  # "(12.5)", "$3", "4 kg"
_REAL = re.compile(r"-?[\d.]+([eE][-+]?\d+)?|-?inf|(?i:nan|null|none|na)|")
# Cells that look like amounts or times, but that cannot be read: "1.2k", "3 kg" beside "200 g".
_AMOUNT = re.compile(
    r"[-+(<>~]?\s?([$€£¥₹]|[A-Z]{3} )?\s?-?(\d{1,3}([,.' ]\d{2,3})*[.,]\d\d?|\d{1,3}([,.' ]\d{3})+|"
    r"\d{1,9}([.,]\d+)?)\s?([%$€£¥₹]|[^\W\d_]{1,5})?[-+)]?"
)
_WITH_FRACTION = re.compile(r"\W?\d+\.\d+[^.a-z]{1,4}(\d+\.\d+|\d\d)")  # "1.5D+02", "1.5±0.1"
# A fraction, or digits in groups, that is no part of a longer code such as "v1.2" or "10.0.0.1".
_QUANTITY = re.compile(
    r"""(?x) (?<![\w.]) -? ( \d+\.\d+([eE][-+]?\d+)? | \d{1,3}(,\d\d)*(,\d{3})+
    | \d+\ \d\d?/(2|3|4|8|16|32|64)  # a whole number and a fraction
    | \d+['\u2032]\ ?\d\d?(\.\d+)?["\u2033]  # feet and inches
    ) (?![\d.])"""
)
_TIME = re.compile(
    r"""(?x) .*\b\d{4}\b.*\d:\d\d.* | .*\d:\d\d.*\ \d{4}  # a year and a clock
    | \d+[-/.]\d+[-/.]\d+[ T_-]\d.* | \d{8}[T_ -]\d{4,6}Z? | \d+:\d\d:\d\d[-+Z]\S*
    | [0-3]\d-[01]\d-\d\d | \d{4}-?W\d\d(-?\d)? | \d{4}[年년].*
    | [0-3]\d(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)\d\d(\d\d)?(:[\d:.]+)?  # as SAS
    | [A-Z][a-z]{2}\ +\d\d?\ \d\d:\d\d:\d\d  # as syslog"""
)
_WRAPPER = re.compile(r"np\.\w+\(|^(array|tensor)\(|\)")  # of the repr of numbers or of an array
_CLOCK = re.compile(r"(?i)\d:\d\d[\d:.,]* ?(?:[ap]m)? ?(z|utc|gmt)?([-+][\d:]+)?$")
_ITEM_SEPARATOR = re.compile(r"\s*,\s*|\s+")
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
    fields = [_field(sample, name, chosen.get(name)) for name in features]
    fields = [_without_index(sample, f, label) if f.name not in chosen else f for f in fields]
    spellings = Counter(map(folded, sample.names))
    if len(spellings) < len(sample.names):
        fields = [replace(f, has_twin=spellings[folded(f.name)] > 1) for f in fields]
    for copy, name in sample.header.copies.items():
        if name in (label, weight) and copy in sample.names and copy not in chosen:
            raise DataError(
                f"{sample.blocks[0].source}: two columns are named {quoted(name)}, which is "
                f"{chosen[name]}\nRemove the second, or pass {option('ignore', [copy])}"
            )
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


def _without_index(sample: Sample, field: Field, label: str | None) -> Field:
    """Ignore a data frame's saved index. Dates stay where there is no label, as for a series."""
    name = field.name
    is_index = sample.header.kinds.get(name) == "index" or bool(
        column_names.suggests_pandas_index(name)
    )
    is_index = is_index or name in takewhile(sample.header.nameless.__contains__, sample.names)
    if not is_index or (not label and field.kind in ("date", "categorical", "text")):
        return field
    note = "row numbers" if field.kind == "numeric" or field.note == "row numbers" else "an index"
    return replace(field, kind="ignored", note=note)


def _inferred_field(sample: Sample, name: str, kind: str | None) -> Field:
    numbers = sample.numbers(name)
    note, declared = "", sample.declared_kind(name)
    if kind is None and declared not in (None, "category", "index"):
        kind = declared
    if kind is None:
        kind, _, note = _kind(sample, name, numbers).partition(": ")
        # The values of a declared category may still be dates, sentences or lists.
        if declared == "category" and kind in ("numeric", "mixed", "ignored") and note != "empty":
            kind, note = "categorical", ""
    elif kind not in KINDS:
        kind = "ignored"
    optional = len(numbers) < len(sample) or bool(np.isnan(numbers).any())
    field = Field(name, kind, note, optional, rules=0)
    return replace(field, **_conventions(sample, name, kind, numbers))


def _conventions(sample: Sample, name: str, kind: str, numbers: Floats) -> dict[str, Any]:
    """Return how the column is written, which the model keeps so as to read later rows alike."""
    style = sample.style(name)
    if kind == "date":
        return {"date_order": style.date_order, "rules": int(_zone_rule(sample, name))}
    if kind in ("list", "vector"):
        return {"rules": int(Rule.LOOSE_LISTS)}
    if kind == "categorical":
        cells = sample.strings(name)
        has_versions = style.rules & Rule.TRAILING_ZEROS or zeros_matter(set(cells))
        rules = int(Rule.TRAILING_ZEROS) if has_versions else 0
        return {"rules": rules, "flag": _flag(sample, name, cells)}
    if kind not in ("numeric", "mixed"):
        return {}
    finite = numbers[np.isfinite(numbers)]
    is_flag = len(finite) and not np.isinf(numbers).any() and ((finite == 0) | (finite == 1)).all()
    cells = sample.strings(name, 100) if sample.is_text(name) else []
    has_marks = any("." in cell or "," in cell for cell in cells)
    return {
        "unit": style.unit,
        "decimal": style.decimal if has_marks else "",
        "rules": int(style.rules & NOTATIONS or (0 if len(finite) else notation(cells))),
        "flag": FLAGS.index(("false", "true")) if is_flag else 0,
    }


def _flag(sample: Sample, name: str, cells: list[str]) -> int:
    """Return the place in `FLAGS` of the words that the column holds, or 0."""
    words = {cell.lower() for cell in set(cells)}
    for flag, pair in enumerate(FLAGS):
        if words and words <= set(pair):
            words = {cell.lower() for cell in sample.counts(name)}
            # One letter alone, such as "n", may be the first of many codes.
            return flag if words == set(pair) or words in ({"yes"}, {"no"}) else 0
    return 0


def _zone_rule(sample: Sample, name: str) -> int:
    """Times without a zone are local. Those in a zone other than UTC cannot do without it."""
    if not sample.is_text(name):
        original = sample.original(name)
        if original is None or not getattr(original.type, "tz", None):
            return Rule.LOCAL_TIMES
        from streamlearn.io.conversions import has_offset

        return Rule.ZONED_TIMES if has_offset(original) else 0
    zones = {clock.groups("") for clock in map(_CLOCK.search, sample.strings(name, 200)) if clock}
    if ("", "") in zones or not zones:
        return Rule.LOCAL_TIMES if len(zones) <= 1 else 0
    return Rule.ZONED_TIMES if any(offset.strip("+-0:") for _, offset in zones) else 0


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
    if not len(parsed) and notation(cells):  # in rows whose styles have not been inferred
        return "numeric"
    if kind := _kind_of_lists(cells):
        return kind
    if kind := _kind_of_unreadable(name, cells):
        return kind
    joined = " ".join(cell[:200] for cell in cells[:200])
    words = (len(joined.split()) + len(_UNSPACED_SCRIPT.findall(joined)) / 2) / len(cells[:200])
    is_address = sum(map(joined.count, "/@")) >= len(cells[:200])
    if words < 2 and not is_address and len(set(cells)) < len(cells):
        return "categorical"
    distinct = sample.distinct_share(name)
    if words >= 5 or (words >= 2 and distinct > 0.2) or (is_address and distinct > 0.5):
        return "text"
    return "ignored: all different" if distinct == 1 and len(cells) >= 20 else "categorical"


def _kind_of_lists(cells: list[str]) -> str:
    """Return "vector" or "list" if the cells are lists as JSON, Python, NumPy or SQL write."""
    ends = {cell[0] + cell[-1] for cell in cells}
    if _are_reals_in_disguise(cells[:50]):
        return "vector"
    if ends not in ({"[]"}, {"()"}, {"{}"}):
        return ""
    rows = [cell[1:-1].replace('"', "").strip(" ,\n") for cell in cells[:50]]
    items = [_ITEM_SEPARATOR.split(row) for row in rows if row]
    are_numbers = all(_REAL.fullmatch(item) for row in items for item in row)
    has_fractions = are_numbers and any("." in row for row in rows)
    distinct = {item for row in items for item in row}
    if ends == {"[]"} and _are_nested_reals(rows):
        return "vector"
    if has_fractions and (len(set(map(len, items))) == 1 or len(distinct) > _FEW):
        return "vector"
    # Round brackets also hold remarks, and braces hold objects and GUIDs.
    are_items = any("," in row for row in rows) and not any(":" in row for row in rows)
    are_quoted = all(cell[1] in "'\")}" for cell in cells)
    is_sql = ends == {"{}"}
    return "list" if ends == {"[]"} or (are_items and (are_numbers or are_quoted or is_sql)) else ""


def _are_nested_reals(rows: list[str]) -> bool:
    """Whether these are lists of lists of fractions, whose items would each be a name."""
    flat = [re.sub(r"[][()]", " ", row).strip() for row in rows if row.startswith(("[", "("))]
    return len(flat) == len(rows) and _are_reals_in_disguise([re.sub(" +", " ", f) for f in flat])


def _are_reals_in_disguise(cells: list[str]) -> bool:
    """Whether each cell is several fractions without brackets, or within a repr's wrappers."""
    for cell in cells:
        items = re.split(r"\s*[,;|]\s*|\s+", _WRAPPER.sub("", cell).strip("[] "))
        if len(items) < 2 or not all(
            item.count(".") == 1 and _REAL.fullmatch(item) for item in items
        ):
            return False
    return len(set(cells)) > _FEW


def _kind_of_unreadable(name: str, cells: list[str]) -> str:
    """Return the kind that many different cells look like, so that reading them stops the run.

    As names, each would be learnt from one row or not at all.
    """
    distinct = set(cells)
    is_code = column_names.suggests_id(name) or column_names.suggests_code(name)
    if is_code or len(distinct) <= max(_FEW, len(cells) / 2):
        return ""
    distinct = set(cells[:: len(cells) // 100 + 1])
    if sum(bool(_TIME.fullmatch(c)) and len(c) < 40 for c in distinct) > 0.9 * len(distinct):
        return "date"
    amounts = [cell for cell in distinct if _AMOUNT.fullmatch(cell)]
    if all(map(_WITH_FRACTION.fullmatch, distinct)) or _are_framed_quantities(distinct):
        return "numeric"
    endings = {cell.rstrip("-+)").lstrip("-+(<>~$€£¥₹0123456789.,' ") for cell in amounts}
    has_marks = any(re.search(r"[$€£¥₹%]|\d[., ]", cell) for cell in amounts)
    is_amount = len(amounts) > 0.9 * len(distinct) and has_marks and len(endings) <= _FEW // 2
    return "numeric" if is_amount else ""


def _are_framed_quantities(cells: set[str]) -> bool:
    """Whether the cells differ only in their numbers, as "tensor(1.5)" and "POINT(1.5 2.5)" do."""
    frames = [_QUANTITY.subn("", cell) for cell in cells if not cell.isdecimal()]
    found = {frame for frame, count in frames if count}
    is_common = sum(count > 0 for _, count in frames) > 0.9 * len(frames)
    is_short = all(len(frame.split()) < 5 for frame in found)  # or else they are sentences
    return is_common and is_short and len(found) <= _MOST_FRAMES


def _are_dates(cells: list[str]) -> bool:
    """Whether over nine in ten are dates. The first tenth usually shows that they are not."""

    def have_few_others(some: list[str]) -> bool:
        table, rows = strings_table(some), np.arange(len(some), dtype=np.uint32)
        for order in "dmy", "mdy":
            table.set_styles(Style(date_order=order).pack())
            if table.times(0, rows)[1] < 0.1 * len(cells):
                return True
        return False

    return have_few_others(cells[: len(cells) // 10 + 1]) and have_few_others(cells)


def _are_measurements(sample: Sample, name: str, numbers: Floats, n_cells: int) -> bool:
    """Whether a minority of numbers, among cells such as "unknown", are amounts and not codes."""
    if len(set(numbers[:INSPECTED_CELLS].tolist())) <= _FEW or column_names.suggests_id(name):
        return False
    are_fractions = 10 * len(numbers) > n_cells and (numbers != np.rint(numbers)).mean() > 0.5
    return bool(are_fractions) or len(_non_numbers(sample, name)) <= _FEW


def _kind_of_numbers(sample: Sample, name: str, numbers: Floats, n_errors: int) -> str:
    if (numbers == np.rint(numbers)).all():
        is_id = column_names.suggests_id(name)
        if len(numbers) >= 20 and (is_id or column_names.suggests_row_number(name)):
            steps = np.diff(np.sort(numbers))
            if steps.all() and (is_id or np.median(steps) == 1):
                return "ignored: row numbers"
        if is_id or column_names.suggests_code(name):
            return "categorical"
        if numbers.max() > 9 and any(map(_ZERO_PADDED.fullmatch, sample.strings(name, 200))):
            return "categorical"
    elif sample.style(name).rules & Rule.TRAILING_ZEROS and has_versions(sample.counts(name)):
        return "categorical"
    # A few stray cells are mistakes, which the pass over all rows reports with their line.
    if n_errors < max(3, 0.01 * len(numbers)):
        return "numeric"
    return _numeric_or_mixed(sample, name)


def has_versions(counts: Counter[str]) -> bool:
    """Whether a few decimals include two that only a last zero tells apart, as 3.1 and 3.10."""
    return len(counts) <= _FEW and any(f"{name}0" in counts for name in counts if "." in name)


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
