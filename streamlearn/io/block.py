"""Some thousands of rows of a table, as columns that can be read as numbers, names or times."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from difflib import get_close_matches
from enum import IntFlag
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from streamlearn._core.table import Table
from streamlearn.errors import BadRowError, DataError
from streamlearn.messages import folded, listed, option, quoted

if TYPE_CHECKING:
    from streamlearn._core.batch import Batch

Floats = NDArray[np.float64]
MAX_COLUMNS = 100_000


class Rule(IntFlag):
    """Ways of reading that suit only some columns. csrc/io/cell.h says what each does."""

    ACCOUNTING = 1
    DURATIONS = 2
    TRAILING_ZEROS = 4
    MARKS_AS_NAMES = 8
    LOCAL_TIMES = 16
    ZONED_TIMES = 32
    LOOSE_LISTS = 64


NOTATIONS = Rule.ACCOUNTING | Rule.DURATIONS  # which let more cells be numbers
AS_WRITTEN = Rule.TRAILING_ZEROS | Rule.MARKS_AS_NAMES  # which keep more names apart


class Style(NamedTuple):
    """How a column spells numbers and dates: `sl_style` in csrc/io/cell.h."""

    decimal: str = "."
    date_order: str = ""
    unit: str = ""
    rules: int = 0
    flag: int = 0
    is_guess: bool = False  # whether nothing in the file shows the decimal mark

    @lru_cache(maxsize=256)  # noqa: B019  (a style is a small value)
    def pack(self) -> bytes:
        marks = (self.decimal or "\0") + (self.date_order[:1] or "\0")
        return (marks + self.unit).encode()[:15].ljust(16, b"\0") + bytes([self.rules, self.flag])


def strings_table(strings: Sequence[str]) -> Table:
    """A table of one column."""
    encoded = [string.encode(errors="replace") for string in strings]
    table = Table(1, len(encoded))
    table.set_strings(0, b"".join(encoded), np.cumsum([0, *map(len, encoded)], dtype=np.int32))
    return table


class Header:
    """The columns of a file, which all of its blocks share. Names match in any letter case."""

    def __init__(
        self,
        names: Iterable[str],
        named: bool = True,
        unseen: Iterable[str] | None = None,
        kinds: Mapping[str, str] | None = None,
    ) -> None:
        # Of the columns whose meaning the format fixes. Types may also say "category" or "index".
        self.kinds = kinds or {}
        self.maps: tuple[str, ...] = ()  # columns whose keys are columns, in blocks that have them
        self.copies: dict[str, str] = {}  # the new name of each column whose name was taken
        self.nameless: list[str] = []  # columns that are named by their position
        self.namespaces: frozenset[str] = frozenset()  # that a sample of VW text shows
        self.names: list[str] = []
        self.named = named  # false if the names are only positions
        # Sparse rows omit missing cells, so a column may be expected although no row has had it.
        self.sparse, self.unseen = unseen is not None, frozenset(unseen or ())
        self.absent: frozenset[str] = frozenset()  # from this file, though others have them
        self._exact: dict[str, int] = {}
        for position, given in enumerate(names):
            name = given or str(position + 1)
            while name in self._exact:
                name += f".{position + 1}"
                self.copies[name] = given
            if named and not given:
                self.nameless.append(name)
            self._exact[name] = position
            self.names.append(name)
        self._folded = {folded(name): index for name, index in reversed(self._exact.items())}
        self.set_styles([Style()] * len(self.names))

    def set_styles(self, styles: Sequence[Style]) -> None:
        self.styles = list(styles)
        self.packed_styles = b"".join(map(Style.pack, styles))

    def widened(self, names: Sequence[str], seen: Iterable[str], absent: Iterable[str]) -> "Header":
        """Return a copy with more columns, in which those in `seen` are no longer unseen."""
        header = copy(self)
        added = {name: len(self.names) + k for k, name in enumerate(names)}
        header.names, header.unseen = [*self.names, *names], self.unseen.difference(seen)
        header.absent = self.absent.union(absent)
        header._exact = self._exact | added
        header._folded = {folded(name): index for name, index in added.items()} | self._folded
        header.set_styles([*self.styles, *[Style()] * len(names)])
        return header

    def with_names(self, names: Iterable[str], kinds: Mapping[str, str] | None = None) -> Self:
        """Return a header for other columns, in which this one's keep their styles and kinds."""
        unseen = self.unseen if self.sparse else None
        other = type(self)(names, self.named, unseen, {**(kinds or {}), **self.kinds})
        other.maps, other.copies = self.maps, self.copies | other.copies
        other.nameless = self.nameless
        styles = dict(zip(self.names, self.styles, strict=True))
        other.set_styles([styles.get(name, Style()) for name in other.names])
        return other

    def is_key(self, name: str) -> bool:
        """Return whether the column would be a key of a map, which a block may lack."""
        return any(name.startswith(f"{column}.") for column in self.maps)

    def find(self, name: str) -> int | None:
        index = self._exact.get(name)
        return self._folded.get(folded(name)) if index is None else index

    def index(self, name: str, source: str) -> int:
        if (index := self.find(name)) is not None and name not in self.unseen:
            return index
        seen = [other for other in self.names if other not in self.unseen]
        if not self.named:
            raise DataError(
                f"{source}: no column {quoted(name)}. It seems to have no header, so its columns "
                f"are 1 to {len(self.names)}. Add one, or if the first row is one, "
                f"pass {option('header', True)}"
            )
        close = get_close_matches(name, seen, n=1)
        hint = f" Did you mean {quoted(close[0])}?" if close else ""
        if name.isdecimal():
            hint += f" If the first row is data, pass {option('header', False)}."
        raise DataError(f"{source}: no column {quoted(name)} among {listed(seen)}.{hint}")


class Block:
    """Rows of one file. Missing cells are NaN as numbers and times, and "" as strings.

    A cell that does not fit the type asked for makes its row bad, and bad rows leave the block.
    So ask for numbers and times before anything that must line up with them. Unless bad rows are
    skipped, the rows after one leave too, and the source raises `error` once the rest is used.
    """

    def __init__(
        self, header: Header, table: Table, source: str, lines: NDArray[np.uint32] | None = None
    ) -> None:
        table.set_styles(header.packed_styles)
        self.header, self.table, self.source = header, table, source
        self.rows = np.arange(table.height, dtype=np.uint32)  # those of `table` that remain
        self.lines = self.rows if lines is None else lines  # by row of `table`, from `first_line`
        self.unit = "row " if lines is None else ""  # what `lines` count, for messages
        self.first_line = 0
        self.n_lines = table.height  # that it was made from, including bad and blank ones
        self.header_lines = 0  # in its file, above the first row
        self.is_cut = False  # whether its last line has no end
        self.file_index = 0  # in its source
        self.progress = 0.0  # the share of the source that has been read with this block
        self.skip_bad_rows = False
        self.checks_columns = True  # whether one that has changed since training stops the run
        self.is_first = False  # of a pass
        self.n_skipped = 0
        self.error: BadRowError | None = None  # about the first bad row, skipped or not
        self.unknown_keys: list[bytes] = []  # that JSON rows have and the header lacks
        self.read_unknown_keys: Callable[[Block], None] | None = None  # makes columns of them
        self.batch: Batch | None = None  # features that come already hashed, matched by line
        self.text: bytearray | None = None  # the VW text that they were hashed from
        self.renamers: Mapping[str, Callable[[str], str]] = {}  # of categories, by folded column

    def __len__(self) -> int:
        return len(self.rows)

    def part(self, first: int, end: int) -> "Block":
        """Return a range of the rows, as a block whose bad rows are skipped."""
        part = copy(self)
        part.rows, part.skip_bad_rows = self.rows[first:end], True
        return part

    def line_numbers(self) -> NDArray[np.int64]:
        """Return each row's line in its file, counted from 0."""
        return self.lines[self.rows].astype(np.int64) + self.first_line

    def index(self, name: str) -> int:
        return self.header.index(name, self.source)

    def set_rules(self, name: str, rules: int, keeps_own: bool = True) -> None:
        """Read a column by these rules and, if it `keeps_own`, by those that its file showed."""
        style = self.header.styles[index := self.index(name)]
        self.table.set_style(index, style._replace(rules=rules | style.rules * keeps_own).pack())

    def locate(self, row: int) -> str:
        """Return a row's location as `file:line`."""
        return self._place(int(self.lines[self.rows[row]]))

    def matrix(self, names: Sequence[str]) -> Floats:
        """Return the columns as a row-major matrix."""
        chosen = np.array([self.index(name) for name in names], np.uint32)
        numbers, n_errors = self.table.numbers(chosen, self.rows)
        if n_errors:
            bad = np.isinf(numbers)
            name = names[int(bad.argmax()) % len(names)]
            numbers = numbers[self.reject(bad.sum(axis=1) > 0, lambda r: self.parse_error(name, r))]
        return numbers

    def numbers(self, name: str) -> Floats:
        return self.matrix([name])[:, 0]

    def times(self, name: str) -> Floats:
        """Return a column of dates as seconds since 1970 UTC."""
        seconds, n_errors = self.table.times(self.index(name), self.rows)
        if n_errors:
            return seconds[
                self.reject(np.isinf(seconds), lambda r: self.parse_error(name, r, "date"))
            ]
        return seconds

    def categories(self, name: str) -> tuple[NDArray[np.int32], list[str]]:
        """Return each row's code (-1 if missing) and each code's name. 3 and 3.0 are both "3"."""
        index = self.index(name)
        codes, firsts = self.table.codes(index, self.rows)
        names = self.table.strings(index, self.rows[firsts], as_names=True)
        if rename := self.renamers and self.renamers.get(folded(name)):
            merged: dict[str, int] = {}
            numbers = [merged.setdefault(rename(each), len(merged)) for each in names]
            return np.array([*numbers, -1], np.int32)[codes], list(merged)
        return codes, names

    def strings(self, name: str) -> list[str]:
        """Return the cells as they are written."""
        return self.table.strings(self.index(name), self.rows)

    def parse_error(
        self, name: str, row: int, expected: str = "number", other_remedy: str = ""
    ) -> str:
        """Say why a cell is not a number, or not a date, and what the user can do about it."""
        index, at = self.index(name), self.rows[row : row + 1]
        [text] = self.table.strings(index, at)
        what = f"expected a {expected} in column {quoted(name)}, found {quoted(text)}"
        if expected == "number" and not self.table.numbers(np.array([index], np.uint32), at)[1]:
            return (
                f"the number {quoted(text)} in column {quoted(name)} is too large for this model\n"
                "Correct the cell, or rescale the column"
            )
        probe, first = strings_table([text]), np.zeros(1, np.uint32)
        if expected == "date" and not probe.times(0, first)[1]:
            return f"{what}\n{zone_advice()}"
        for style in Style(".", "d"), Style(",", "m"):
            probe.set_styles(style.pack())
            if expected == "number" and not probe.numbers(first, first)[1]:
                marks = f"{option('decimal', '.')} or {option('decimal', ',')}"
                return f"{what}\nSay which mark starts the decimals with {marks}"
            if expected == "date" and not probe.times(0, first)[1]:
                orders = f"{option('date_order', 'dmy')} or {option('date_order', 'mdy')}"
                return f"{what}\nSay which comes first with {orders}"
        return f"{what}\nCorrect the cell{other_remedy}"

    def reject(self, bad: NDArray[np.bool_], why: Callable[[int], str]) -> NDArray[np.bool_]:
        """Remove the rows that `bad` marks, and return the mask of those kept.

        `why(row)` gives the reason for the first of them, which becomes `error`.
        """
        if not bad.any():
            return ~bad
        first = int(bad.argmax())
        kept = ~bad if self.skip_bad_rows else np.arange(len(bad)) < first
        self.error = self._bad_row(self.locate(first), why(first))
        self.n_skipped += int(bad.sum()) if self.skip_bad_rows else 0
        self.rows = self.rows[kept]
        return kept

    def reject_unread(self, line: int, why: str, count: int) -> None:
        """Account for `count` lines that made no row, the first of which is `line`."""
        self.error = self._bad_row(self._place(line), why)
        if self.skip_bad_rows:
            self.n_skipped += count
        else:
            self.rows = self.rows[self.lines[self.rows] < line]

    def _place(self, line: int) -> str:
        return f"{self.source}:{self.unit}{self.first_line + line + 1}"

    def _bad_row(self, place: str, why: str) -> BadRowError:
        if self.skip_bad_rows:
            return BadRowError(f"{place}: {why.splitlines()[0]}")
        skip = option("skip_bad_rows", True)
        return BadRowError(f"{place}: {why}, or pass {skip} to drop and count such rows")


def zone_advice() -> str:
    go_on = option("check_columns", False)
    return f"The model learnt times with a zone. Add it, or take these as UTC with {go_on}"
