"""CSV and similar formats: finds the header, and the lines above it."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import filterfalse, pairwise, zip_longest

import numpy as np
from numpy.typing import NDArray

from streamlearn._core.cells import is_missing
from streamlearn._core.split import Grid, cut_records, records, split_csv
from streamlearn.errors import DataError
from streamlearn.io import column_names
from streamlearn.io.block import MAX_COLUMNS, Block, Header
from streamlearn.io.cell_formats import infer_styles
from streamlearn.io.formats.decoding import HEAD_BYTES, NoRowsError, Text
from streamlearn.io.formats.separators import SNIFFED_ROWS, table_separator
from streamlearn.io.formats.text import TextPart
from streamlearn.io.options import ReadOptions
from streamlearn.messages import folded, option

_LONGEST_NAME = 100
_NUMERIC = re.compile(r"[-+.,\d]+")
_DASHES = re.compile(r"[(\[]?[-=\u2013\u2014]*[)\]]?")
_LONGEST_TOTALS = 4096


class Delimited(TextPart):
    is_worth_keeping = True  # as its header takes long to find

    def __init__(
        self, text: Text, options: ReadOptions, expected: Sequence[str], usual_separator: str
    ) -> None:
        super().__init__(text, options)
        self.skipped_lines = options.skip_lines or 0
        start = text.start(HEAD_BYTES, lines=self.skipped_lines + 1)
        if options.header is None and re.search(rb"[^-+.,;|\d\s]", start):  # it may be a header
            start = text.start(HEAD_BYTES, lines=self.skipped_lines + 2)
        start = start.split(b"\n", self.skipped_lines)[-1]
        self.separator = options.separator or table_separator(start, MAX_COLUMNS) or usual_separator
        found = records(start, self.separator, options.quotes, SNIFFED_ROWS, MAX_COLUMNS + 1)
        rows = [(at, cells) for at, cells in found if any(cells) or len(cells) > MAX_COLUMNS]
        if not rows:
            raise NoRowsError(f"{self.name}: it holds no rows")
        names = {folded(name) for name in expected if not name.isdecimal()}
        top = (
            0
            if options.skip_lines is not None
            else _first_table_row([cells for _, cells in rows], names)
        )
        at, first = rows[top]
        if len(first) > MAX_COLUMNS:
            raise DataError(f"{self.name}: it has more than {MAX_COLUMNS:,} columns")

        self.header, self._header_cells = Header([""] * len(first), named=False), b""
        block = self.parse(start[at:])
        # Where files were concatenated, the header recurs, and the splitter skips such rows.
        self._header_cells = "".join(f"{name}\1" for name in first).encode()
        others = np.isin(block.lines[block.rows], self.parse(start[at:]).lines)
        block.rows = block.rows[others | (block.rows == 0)]
        self.rows_span_lines = b'"' in start and any("\n" in c for _, row in rows for c in row)
        named = options.header
        if named is None:
            named = bool(names & set(map(folded, first))) or self._has_header(block, expected)
        if named:
            self.header = Header(first)
            self.skipped_lines += 1 + "".join(first).count("\n")
            if len(first) > 1 and _starts_with_units([cells for _, cells in rows[top + 1 :]]):
                self.skipped_lines += start.count(b"\n", at, rows[top + 1][0]) - "".join(
                    first
                ).count("\n")
        else:
            self._header_cells = b""
            if top and not rows[0][1][0].startswith(("#", "sep=")):
                above = start.count(b"\n", 0, at)
                raise DataError(
                    f"{self.name}:1: this does not fit the table that starts on line {above + 1}\n"
                    f"If the lines above that are not data, pass {option('skip_lines', above)}"
                )
        self.skipped_lines += start.count(b"\n", 0, at)

    def rows_end(self, text: bytes) -> int:
        return cut_records(text, self.separator, self.options.quotes)

    def are_whole(self, text: bytes, ends: NDArray[np.uint32]) -> bool:
        pieces = (text[start:end] for start, end in pairwise([0, *ends.tolist()]))
        return b'"' not in text or all(self.rows_end(piece) == len(piece) for piece in pieces)

    def split(self, text: bytes) -> Grid:
        width = len(self.header.names)
        return split_csv(text, self.separator, self.options.quotes, width, self._header_cells)

    def parse(self, text: bytes, first_line: int = 0, skip_bad_rows: bool = True) -> Block:
        block = super().parse(text, first_line, skip_bad_rows)
        end = text[-_LONGEST_TOTALS:].rstrip(b"\r\n\t ,;")
        if len(block) > 2 and column_names.suggests_totals_row(end.rpartition(b"\n")[2]):
            columns = np.arange(block.table.width, dtype=np.uint32)
            numbers = block.table.numbers(columns, block.rows)[0]
            sums = np.nan_to_num(numbers[:-1], posinf=0).sum(axis=0)
            if (np.isfinite(numbers[-1]) & (numbers[-1] > 0.999 * sums) & (sums > 0)).any():
                is_last = np.arange(len(block)) == len(block) - 1
                block.reject(is_last, lambda _: "this row holds totals, not data\nRemove it")
        return block

    def remedy(self) -> str:
        taken = f"the separator is taken to be {self.separator!r}"
        return f"Correct the row ({taken}; see {option('separator')} and {option('quotes', False)})"

    def _has_header(self, block: Block, expected: Sequence[str]) -> bool:
        """Whether the first row differs from those below it as names differ from data."""
        infer_styles(block, self.options, self.separator)
        table, width = block.table, block.table.width
        first = [table.strings(column, block.rows[:1])[0] for column in range(width)]
        numbers = table.numbers(np.arange(width, dtype=np.uint32), block.rows)[0]
        is_word, below = np.isinf(numbers[0]), numbers[1:]
        for column in np.flatnonzero(is_word | (np.isinf(below).sum(axis=0) > 0)).tolist():
            times = table.times(column, block.rows)[0]
            if np.isfinite(times).any():
                numbers[:, column], is_word[column] = times, np.isinf(times[0])
        numeric = np.isfinite(below).sum(axis=0) > 4 * np.isinf(below).sum(axis=0)
        if not len(below):
            return not np.isfinite(numbers[0]).any() and not any(map(str.isdecimal, expected))
        by_pandas = width > 3 and first == [str(column) for column in range(width)]
        if by_pandas or (is_word & numeric).any():
            return True
        if np.isfinite(numbers[0]).any() or max(map(len, first)) > _LONGEST_NAME:
            return False
        codes = np.array([table.codes(column, block.rows)[0] for column in range(width)])
        recurs = codes[:, 1:] == codes[:, :1]
        return not recurs[:, ~recurs.all(axis=0)][codes[:, 0] >= 0].any()


def _columns(rows: list[list[str]]) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Yield each cell of the first row, with those below it."""
    return ((cells[0], cells[1:]) for cells in zip_longest(*rows, fillvalue=""))


def _are_numbers(cells: Sequence[str]) -> bool:
    filled = list(filterfalse(is_missing, cells))
    return bool(filled) and all(map(_NUMERIC.fullmatch, filled))


def _is_word(cell: str) -> bool:
    return not (is_missing(cell) or re.search(r"(?i)\d|^(inf|nan?)$", cell))


def _starts_with_units(rows: list[list[str]]) -> bool:
    """Whether the first row has only dashes, and units above columns of numbers."""
    return len(rows) > 1 and all(
        _DASHES.fullmatch(cell) or (_is_word(cell) and _is_unit(cell) and _are_numbers(below))
        for cell, below in _columns(rows)
    )


def _is_unit(cell: str) -> bool:
    """Whether it is bracketed, has a symbol, or is an abbreviation such as kg or USD."""
    return bool(re.fullmatch(r"[(\[].*[)\]]|\w{0,3}([$€£¥₹%°/²³]\w{0,3})*", cell))


def _starts_with_names(rows: list[list[str]]) -> bool:
    """Whether the first row has words above all columns of numbers, and no cell of it recurs."""
    columns = list(_columns(rows))
    above_numbers = [cell for cell, below in columns if _are_numbers(below)]
    recurs = any(cell and cell in below for cell, below in columns)
    return bool(above_numbers) and all(map(_is_word, above_numbers)) and not recurs


def _first_table_row(rows: list[list[str]], names: set[str]) -> int:
    """Return the index of the table's first row. Titles and notes above it fill fewer cells."""
    matches = []
    for cells in rows if names else ():
        matches.append(len(names & set(map(folded, cells))))
        if matches[-1] == len(names):  # no later row can do better
            break
    if any(matches) and len(rows[matches.index(max(matches))]) >= len(rows[-1]) - 1:
        return matches.index(max(matches))
    [(width, _)] = Counter(map(len, rows[len(rows) // 2 :])).most_common(1)
    ends = (i + 1 for cells in rows for i, cell in enumerate(cells) if cell)
    width = min(width, max(ends, default=width))
    filled = [sum(map(bool, cells)) for cells in rows]
    for index, cells in enumerate(rows[:-1]):
        is_note = len(cells) < width or (filled[index] <= 2 and 2 * filled[index] < max(filled))
        is_note |= cells[0] == "sep=" or (
            filled[index] == 1 < filled[index + 1]
            and bool(cells[0])
            and not any(map(_NUMERIC.fullmatch, rows[index + 1]))
            and any(map(_NUMERIC.fullmatch, rows[-1]))
        )
        # Headings of groups of columns leave gaps, above the row that names every column.
        is_note = is_note or (
            filled[index] < filled[index + 1] >= width
            and not _starts_with_units(rows[index + 1 :])
            and _starts_with_names(rows[index + 1 :])
        )
        if not is_note or _NUMERIC.fullmatch(next(filter(None, cells), "")):
            return index
    return 0
