"""Infers each column's decimal mark, unit and date order from its unambiguous cells."""

import re
from copy import copy

import numpy as np

from streamlearn.io.block import Block, Style
from streamlearn.io.options import ReadOptions

_WITH_UNIT = re.compile(
    r"-?((?:US|R)?\$|[€£¥₹]|USD|EUR|GBP|CHF|JPY)\s?-?[\d.,]+|-?\d[\d.,]*\s?([%$€£¥₹]|[^\W\d_]{1,6}|°[CF])"
)
_DAY_AND_MONTH = re.compile(r"\d\d?[-/]\d\d?[-/]\d\d")
_PROBED_ROWS = 32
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
    unread = np.isinf(table.numbers(texts, block.rows)[0]).any(axis=0)
    styles = [Style(options.decimal or ".", options.date_order or "")] * width
    dates = []
    for column in texts[unread].tolist():
        cells = [cell for cell in table.strings(column, block.rows[:_PROBED_ROWS]) if cell]
        styles[column] = styles[column]._replace(unit=_unit(cells))
        if not options.date_order and any(map(_DAY_AND_MONTH.match, cells)):
            dates.append(column)
    if not options.decimal:
        marks = _decimal_marks(block, texts, styles, separator)
        for column, mark in zip(texts, marks, strict=True):
            styles[column] = styles[column]._replace(decimal=mark)
    for column, order in zip(dates, _date_orders(block, dates), strict=True):
        styles[column] = styles[column]._replace(date_order=order)
    block.header.set_styles(styles)
    table.set_styles(block.header.packed_styles)
    return any(not styles[c].date_order for c in dates) or not all(s.decimal for s in styles)


def _unit(cells: list[str]) -> str:
    matches = [_WITH_UNIT.fullmatch(cell) for cell in cells]
    units = {match[1] or match[2] for match in matches if match}
    is_common = len(units) == 1 and 2 * sum(map(bool, matches)) > len(cells)
    return units.pop() if is_common and len(min(units).encode()) < 14 else ""


def _decimal_marks(
    block: Block, columns: np.ndarray, styles: list[Style], separator: str
) -> list[str]:
    def read_with(mark: str) -> np.ndarray:
        block.table.set_styles(b"".join(style._replace(decimal=mark).pack() for style in styles))
        return np.abs(block.table.numbers(columns, block.rows)[0])

    by_point, by_comma = read_with("."), read_with(",")
    n_errors = np.array([np.isinf(by_point).sum(axis=0), np.isinf(by_comma).sum(axis=0)])
    is_numeric = 2 * n_errors.min(axis=0) < (~np.isnan(by_point)).sum(axis=0)
    for_point = (n_errors[1] - n_errors[0]) * is_numeric  # negative votes are for the comma
    # Cells such as 1,234 or 1.234 fit both marks, so the rest of the file decides for them.
    has_comma = (by_point > by_comma).any(axis=0)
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
    return list(map(str, np.select(cases, ["", ".", ","], np.array(usual, str))))


def _date_orders(block: Block, columns: list[int]) -> list[str]:
    def n_errors(order: str) -> np.ndarray:
        block.table.set_styles(Style(date_order=order).pack() * block.table.width)
        return np.array([block.table.times(column, block.rows)[1] for column in columns])

    for_day = n_errors("mdy") - n_errors("dmy")
    votes = np.where(for_day, for_day, for_day.sum()).tolist()
    return ["" if not vote else "dmy" if vote > 0 else "mdy" for vote in votes]
