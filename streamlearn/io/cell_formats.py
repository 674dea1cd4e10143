"""Infers each column's decimal mark, unit, notation and date order from its unambiguous cells."""

import re
from collections.abc import Iterable
from copy import copy
from typing import Any

import numpy as np

from streamlearn._core.cells import is_missing
from streamlearn.io.block import NOTATIONS, Block, Floats, Rule, Style, strings_table
from streamlearn.io.options import ReadOptions

_WITH_UNIT = re.compile(
    r"-?((?:US|R)?\$|[€£¥₹]|USD|EUR|GBP|CHF|JPY)\s?-?[\d.,]+|-?\d[\d.,]*\s?([%$€£¥₹]|[^\W\d_]{1,6}|°[CF])"
)
_DAY_AND_MONTH = re.compile(r"\d\d?[-/]\d\d?[-/]\d\d")
_HAS_SIGN_OR_CLOCK = re.compile(r"\d ?\S{0,3}(\)|-$)|\d:\d\d")
_STARTS_AS_DURATION = re.compile(r"-?(P[\dT]|[\d.]+ ?[a-z])")
_NEGATIVE_MARKS = re.compile(r"[()]|-$")
_DECIMAL = re.compile(r"-?\d+\.(\d+)")
_CODE = re.compile(r"[A-Z]{2,5}")
_PLACE = re.compile(r"(?!NA|NO|OK)[A-Z]{2}|EMEA|APAC|LATAM")
_PROBED_ROWS, _PROBED_CELLS = 32, 1000
_STRAY_CELLS = 2
_FIRST_CELLS = 50_000


def infer_styles(block: Block, options: ReadOptions, separator: str = ",") -> bool:
    """Set the styles of the block's header. Returns whether more rows might change them."""
    # Some rows from all over the block nearly always settle it.
    step = len(block) * block.table.width // _FIRST_CELLS + 1
    some = copy(block)
    some.rows = block.rows[::step].copy()
    return _infer(some, options, separator) and (step == 1 or _infer(block, options, separator))


def _infer(block: Block, options: ReadOptions, separator: str) -> bool:
    table, width = block.table, block.table.width
    texts = np.array([c for c in range(width) if table.is_text(c)], np.uint32)
    table.set_styles(Style().pack() * width)
    numbers = np.asfortranarray(table.numbers(texts, block.rows)[0])  # it is read by column
    unread = np.isinf(numbers)
    styles = [Style(options.decimal or ".", options.date_order or "")] * width
    dates = []
    has_gaps, has_unread = np.isnan(numbers).sum(axis=0) > 0, unread.sum(axis=0) > 0
    for at in np.flatnonzero(has_unread).tolist():
        column, odd_rows = int(texts[at]), block.rows[unread[:, at]]
        cells = list(filter(None, table.strings(column, block.rows[:_PROBED_ROWS])))
        unit = _unit(cells)
        odd = table.strings(column, odd_rows[:: len(odd_rows) // _PROBED_ROWS + 1].copy())
        rules = notation(odd, unit)
        is_odd = unread[:, at]
        if (
            rules == Rule.ACCOUNTING
            and len(block) > _PROBED_ROWS
            and (is_odd[1:] != is_odd[:-1]).sum() == 1
        ):
            rules = 0  # the spelling changes midway, as where files were joined, so it is no sign
        if has_gaps[at] and _is_na_a_code(block, column, cells):
            rules |= Rule.MARKS_AS_NAMES
        unit = "" if rules & Rule.DURATIONS else unit
        if unit or rules:
            styles[column] = styles[column]._replace(unit=unit, rules=rules)
        if (
            not options.date_order
            and _has_any(cells, "-/")
            and any(map(_DAY_AND_MONTH.match, cells))
        ):
            dates.append(column)
    has_fractions = (numbers > np.floor(numbers)).any(axis=0)
    # Names are at least as many as the numbers that they spell, which are quicker to count.
    probed = np.sort(numbers[:: len(block) // _PROBED_CELLS + 1], axis=0)
    may_recur = _recur((probed[1:] > probed[:-1]).sum(axis=0), len(probed))
    for column in texts[has_fractions & may_recur].tolist():
        if _are_versions(block, column):
            styles[column] = styles[column]._replace(
                rules=styles[column].rules | Rule.TRAILING_ZEROS
            )
    if not (options.decimal or _shows_only_points(block, texts, has_unread, styles)):
        marks, are_guesses = _decimal_marks(block, texts, styles, separator)
        for column, mark, is_guess in zip(texts, marks, are_guesses, strict=True):
            styles[column] = styles[column]._replace(decimal=mark, is_guess=is_guess)
    for column, order in zip(dates, _date_orders(block, dates), strict=True):
        styles[column] = styles[column]._replace(date_order=order)
    block.header.set_styles(styles)
    table.set_styles(block.header.packed_styles)
    return any(not styles[c].date_order for c in dates) or not all(s.decimal for s in styles)


def notation(cells: list[str], unit: str = "") -> int:
    """Return the rule that makes numbers of nearly all these cells, if they need one."""
    cells = cells[:: len(cells) // _PROBED_ROWS + 1]
    marked = cells if _has_any(cells, ")-:") else []  # the search is slow
    if not (
        any(map(_STARTS_AS_DURATION.match, cells)) or any(map(_HAS_SIGN_OR_CLOCK.search, marked))
    ):
        return 0
    table, rows = strings_table(cells), np.arange(len(cells), dtype=np.uint32)

    def n_errors(rules: int, mark: str) -> int:
        table.set_styles(Style(mark, unit=unit, rules=rules).pack())
        return table.numbers(np.zeros(1, np.uint32), rows)[1]

    plain = min(n_errors(0, mark) for mark in ".,")
    n_words = sum(not re.search(r"\d", cell) for cell in cells)  # such as "unknown"
    for rule in NOTATIONS:
        left = min(n_errors(rule, mark) for mark in ".,")
        if left < plain and 10 * (left - n_words) <= len(cells):
            return rule
    return 0


def zeros_matter(names: Iterable[str]) -> bool:
    """Whether decimals are written as versions are: 3.9 and 3.10, and not 3.90 and 3.10."""
    fractions = {match[1] for match in map(_DECIMAL.fullmatch, names) if match}
    has_zeros = any(len(fraction) > 1 and fraction.endswith("0") for fraction in fractions)
    return has_zeros and len(set(map(len, fractions))) > 1


def _are_versions(block: Block, column: int) -> bool:
    """Whether a column has decimals that recur as names do, and whose last zeros matter."""
    table, rows = block.table, block.rows[:: len(block) // _PROBED_CELLS + 1].copy()
    table.set_style(column, Style(rules=Rule.TRAILING_ZEROS).pack())
    firsts = table.codes(column, rows)[1]
    return _recur(len(firsts), len(rows)) and zeros_matter(table.strings(column, rows[firsts]))


def _recur(n_distinct: Any, n_cells: int) -> Any:
    return n_distinct <= max(n_cells // 4, _PROBED_ROWS)


def _is_na_a_code(block: Block, column: int, cells: list[str]) -> bool:
    """Whether NA stands among codes such as EU, and is the only word that could mean a gap."""
    if not all(map(_CODE.fullmatch, cells)):
        return False
    block.table.set_style(column, Style(rules=Rule.MARKS_AS_NAMES).pack())
    names = block.table.strings(column, block.rows[block.table.codes(column, block.rows)[1]])
    has_places = any(map(_PLACE.fullmatch, names))
    is_only_mark = list(filter(is_missing, names)) == ["NA"]
    return has_places and is_only_mark and all(map(_CODE.fullmatch, names))


def _has_any(cells: list[str], characters: str) -> bool:
    return any(map("".join(cells).__contains__, characters))


def _unit(cells: list[str]) -> str:
    if _has_any(cells, "()-"):
        cells = [_NEGATIVE_MARKS.sub("", cell) for cell in cells]
    matches = list(filter(None, map(_WITH_UNIT.fullmatch, cells)))
    units = {match[1] or match[2] for match in matches}
    is_common = len(units) == 1 and 2 * len(matches) > len(cells)
    return units.pop() if is_common and len(min(units).encode()) < 14 else ""


def _sizes(block: Block, columns: np.ndarray, styles: list[Style], mark: str) -> Floats:
    """Return the absolute values of the cells, if this is their decimal mark."""
    packed = {style: style._replace(decimal=mark).pack() for style in set(styles)}
    block.table.set_styles(b"".join(map(packed.__getitem__, styles)))
    return np.abs(np.asfortranarray(block.table.numbers(columns, block.rows)[0]))


def _shows_only_points(
    block: Block, columns: np.ndarray, has_unread: np.ndarray, styles: list[Style]
) -> bool:
    """Whether an early cell needs the point and none needs the comma, so that no vote is needed."""
    start = block.part(0, _PROBED_ROWS)
    if not np.isinf(_sizes(start, columns[~has_unread], styles, ",")).any():
        return False
    fits_comma = ~np.isinf(_sizes(block, odd := columns[has_unread], styles, ","))
    return not (fits_comma.any() and np.isinf(_sizes(block, odd, styles, ".")[fits_comma]).any())


def _decimal_marks(
    block: Block, columns: np.ndarray, styles: list[Style], separator: str
) -> tuple[list[str], list[bool]]:
    """Return each column's mark, and whether that is a guess that no cell supports."""
    by_point, by_comma = (_sizes(block, columns, styles, mark) for mark in ".,")
    n_errors = np.array([np.isinf(by_point).sum(axis=0), np.isinf(by_comma).sum(axis=0)])
    is_numeric = 2 * n_errors.min(axis=0) < (~np.isnan(by_point)).sum(axis=0)
    for_point = (n_errors[1] - n_errors[0]) * is_numeric  # negative votes are for the comma
    # Cells such as 1,234 or 1.234 fit both marks, so the rest of the file decides for them.
    has_comma = (by_point > by_comma).any(axis=0)
    are_guesses = (for_point == 0) & (
        for_point.sum() == 0 or (separator == "," and for_point.sum() < 0)
    )
    if separator == ",":
        # A stray "1,5" among whole numbers is more likely a slip than a convention.
        for_point[-10 * for_point < len(block)] = 1
    if separator == "," or for_point.sum() > 0:
        usual = ["."] * len(columns)
    elif for_point.sum() < 0:
        usual = [","] * len(columns)
    else:
        usual = ["" if separator == ";" or comma else "." for comma in has_comma & is_numeric]
    # Where files were joined, a column may have both marks. Then it is detected cell by cell.
    only_one = np.isinf(by_point) != np.isinf(by_comma)
    has_both = (only_one & np.isinf([by_point, by_comma])).sum(axis=1).min(axis=0) > _STRAY_CELLS
    cases = [has_both & is_numeric, for_point > 0, for_point < 0]
    marks = np.select(cases, ["", ".", ","], np.array(usual, str))
    return list(map(str, marks)), (are_guesses & ~has_both).tolist()


def _date_orders(block: Block, columns: list[int]) -> list[str]:
    def n_errors(order: str) -> np.ndarray:
        block.table.set_styles(Style(date_order=order).pack() * block.table.width)
        return np.array([block.table.times(column, block.rows)[1] for column in columns])

    for_day = n_errors("mdy") - n_errors("dmy")
    votes = np.where(for_day, for_day, for_day.sum()).tolist()
    return ["" if not vote else "dmy" if vote > 0 else "mdy" for vote in votes]
