"""Text with a basket on each line, and how to tell it from a table."""

import csv
import re
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from itertools import groupby
from typing import NamedTuple

from streamlearn._core.itemsets import Items, one_spelling
from streamlearn.errors import BadRowError, DataError
from streamlearn.io import column_names
from streamlearn.io.formats.decoding import (
    CHUNK_BYTES,
    HEAD_BYTES,
    MAX_ROW_BYTES,
    NoRowsError,
    Text,
)
from streamlearn.io.formats.detection import COLUMNAR, detected
from streamlearn.io.formats.separators import SEPARATORS, list_separator, mask_quoted
from streamlearn.io.locations import Location
from streamlearn.io.options import ReadOptions
from streamlearn.io.pipeline import default_threads, ordered_map
from streamlearn.io.streams import whole_rows
from streamlearn.messages import either, option
from streamlearn.models.rules.baskets import (
    Baskets,
    are_padded,
    is_bracketed,
    joining_mark,
    often_repeat,
    share_words,
)

# The lines that we wait for on a pipe, that decide the layout, and that are searched for a header.
_AWAITED_LINES, _INSPECTED_LINES, _SEARCHED_LINES = 50, 300, 2000
_DECIMAL, _INTEGER = re.compile(r"-?\d+\.\d+"), re.compile(r"-?\d+")


class BasketFile:
    """One file with a basket on each line. Its first lines decide how it is parsed."""

    def __init__(self, text: Text, options: ReadOptions) -> None:
        self.text, self.name, self._options = text, text.location.name, options
        self.skipped = options.skip_lines or 0
        start = text.start(HEAD_BYTES, lines=self.skipped + _AWAITED_LINES).decode(errors="replace")
        lines = start.split("\n")[self.skipped :]
        while lines and re.match(r'[\s,;]*$|#( |#|\r?$)|"?sep=."?\r?$', lines[0]):
            self.skipped += 1
            del lines[0]
        lines = [line.strip(" \r") for line in lines[:_SEARCHED_LINES] if line.strip()] or [""]
        masked = list(map(mask_quoted, lines))
        # A spreadsheet with a whole basket in each cell of its one column saves it in quotes.
        self._is_wrapped = (
            options.quotes and not list_separator(masked) and bool(list_separator(lines))
        )
        if self._is_wrapped:
            masked = lines = [line.replace('"', "") for line in lines]
        self._is_listed = all(map(is_bracketed, lines)) and not options.separator
        self.separator = options.separator or ("," if self._is_listed else self._separator(masked))
        self._rows = [self._cells(line) for line in lines[:_INSPECTED_LINES]]
        self._lines, self._header = lines, lines[0].encode()
        top, *below = self._rows
        titles = [cell for cell in top if not column_names.suggests_nth_item(cell)]
        has_header_names = (
            all(map(column_names.suggests_basket_header, titles))
            and _count_up([cell for cell in top if cell not in titles])
            and (self._never_recurs(top) if below else any(top))
        )
        self._is_titled = is_titled = has_header_names or (_is_numbered(top) and are_padded(below))
        self.has_header = is_titled if options.header is None else options.header
        # Under "id,items", each line starts with something that is no item.
        self._has_ids = self.has_header and is_titled and len(top) > 1
        self._has_ids &= top[0] != "0" and top[0] in titles

    def _cells(self, line: str) -> list[str]:
        line = line[: HEAD_BYTES - 1].replace("\r", " ")  # the csv module's limits
        if '"' not in line or not self._options.quotes:
            return [cell.strip() for cell in line.split(self.separator.strip(" ") or None)]
        return next(csv.reader([line], delimiter=self.separator, skipinitialspace=True))

    def _separator(self, lines: list[str]) -> str:
        mark, n_spaced = list_separator(lines), sum(" " in line for line in lines)
        if mark and 10 * sum(mark in line for line in lines) < n_spaced:
            raise self._unclear(mark)
        return mark or (" " if n_spaced else ",")

    def _unclear(self, mark: str) -> DataError:
        return DataError(
            f"{self.name}: cannot tell whether spaces or {SEPARATORS[mark]} separate the items\n"
            f"Pass {option('separator', ' ')} or {option('separator', mark)}"
        )

    def is_table(self) -> bool:
        """Whether the file is a table and not a list of baskets.

        A table's rows have one width, but so have baskets that a spreadsheet has padded. So it must
        also have a header, a column of decimals, or equal cells within most rows.
        """
        [(width, n_fitting)] = Counter(map(len, self._rows)).most_common(1)
        is_ragged = n_fitting < 0.8 * len(self._rows) - (2 if n_fitting > 3 else 0)
        if width < 2 or is_ragged or self._is_wrapped or self._is_listed:
            return False
        rows = [row for row in self._rows if len(row) == width and any(row)]
        if self._options.header or (len(rows) > 2 and often_repeat(rows)):
            return True
        is_lone = len(self._rows) == 1 and self.text.location.size is not None
        if (
            is_lone
            and self.separator != " "
            and self._options.header is None
            and not self._is_titled
        ):
            raise DataError(
                f"{self.name}: it has one line, which may be a header with no rows below it\n"
                f"If that is a basket, pass {option('layout', 'baskets')}"
            )
        if self.separator == " " or len(rows) < 2:
            return False
        columns = [column for column in zip(*rows, strict=True) if any(column)]
        if any(2 * sum(map(bool, map(_DECIMAL.fullmatch, c))) > len(rows) for c in columns):
            return True
        # Titles may lie above a header, and a few of its names may be missing.
        least = len(columns) - max(len(columns) // 4, len(columns) > 2)
        top = next((row for row in self._rows[:6] if sum(map(bool, row)) >= least), None)
        if top is None:
            return False
        below = [row for row in rows if row != top]
        if all(map(_INTEGER.fullmatch, filter(None, top))):
            if not _is_numbered(top) and rows == self._rows and _may_be_cells(rows):
                raise DataError(
                    f"{self.name}: cannot tell whether its numbers are a table's cells or items\n"
                    f"Pass {option('layout', 'table')} or {option('layout', 'baskets')}"
                )
            return self._options.header is None and _is_numbered(top) and not are_padded(below)
        if self._options.header is False or not self._never_recurs(top):
            return False
        if not self._is_titled and share_words(below):
            raise DataError(
                f"{self.name}: cannot tell whether the first line is a header or a basket\n"
                f"Pass {option('layout', 'table')} or {option('layout', 'baskets')}"
            )
        return True

    def refuse_ids(self) -> None:
        """Raise if there is no header, and every line seems to be an id followed by its items."""
        rows = [row for row in self._rows if any(row)]
        if self.has_header or any(len(row) != 2 for row in rows) or not rows:
            return
        firsts, seconds = zip(*rows, strict=True)
        mark = joining_mark(seconds, ",;| ") if len(set(firsts)) == len(rows) else None
        top, *below = ({item.strip() for item in cell.split(mark or "\n")} for cell in seconds)
        if all(map(top.isdisjoint, below)) and firsts[0] not in firsts[1:]:
            return  # the first line may well be a header
        if mark:
            advice = [option("header", False), option("item", 2)]
        elif _are_runs(firsts) and not set(seconds) <= set(firsts):
            advice = [option("header", False), option("basket", 1), option("item", 2)]
        else:
            return
        raise DataError(
            f"{self.name}: each line seems to start with the id of a basket\n"
            f"If so, pass {either(python=', ', command=' ').join(advice)}. "
            f"If that is an item too, pass {option('layout', 'baskets')}"
        )

    def _never_recurs(self, top: list[str]) -> bool:
        """Whether no other row has these cells. The whole row may recur, as in joined files."""
        rows = list(map(self._cells, self._lines))
        others = {cell for row in rows if row != top for cell in row if cell}
        return 20 * (rows.count(top) - 1) < len(rows) and bool(others) and others.isdisjoint(top)

    def chunks(self) -> Iterator["_BasketChunk"]:
        """Yield chunks of whole lines.

        Small reads from a slow pipe are joined, as every item of a tiny chunk would seem frequent.
        """
        line = self.skipped + bool(self.has_header)

        def check_length(basket: bytearray) -> None:
            if len(basket) > MAX_ROW_BYTES:
                limit = MAX_ROW_BYTES >> 20
                raise DataError(f"{self.name}:{line + 1}: the basket is longer than {limit} MB")

        for text in whole_rows(self.text.chunks(), check_length, line, min_bytes=CHUNK_BYTES // 2):
            yield _BasketChunk(self, line, text)
            line += text.count(b"\n")

    def parse(self, text: bytes, first_line: int) -> tuple[Items, int, str]:
        """Return the baskets, the number of bad lines, and the error message of the first."""
        if not text.isascii():
            text = one_spelling(self.text.checked(text, first_line).decode()).encode()
        if (at := text.find(b"\0")) >= 0:
            line = first_line + text.count(b"\n", 0, at) + 1
            raise DataError(f"{self.name}:{line}: this line has a NUL byte; the file is damaged")
        if self.has_header and self._header in text:  # again, where files were joined
            text = re.sub(rb"(?m)^(\xef\xbb\xbf)?%b\r?$" % re.escape(self._header), b"", text)
        if self._is_listed:
            return self._parse_lists(text, first_line), 0, ""
        if self._has_ids:
            text = re.sub(rb"(?m)^[^\n%b]*" % re.escape(self.separator.encode()), b"", text)
        if self._is_wrapped:
            text = text.replace(b'"', b"")
        if self.separator == " " and not self._options.separator and b'"' not in text:
            for mark in SEPARATORS:
                if mark.encode() in text:
                    raise self._unclear(mark)
        piece = Items()
        n_bad, bad = piece.add_lines(text, self.separator, self._options.quotes)
        return piece, n_bad, f"{self.name}:{first_line + bad + 1}: a quote opens and does not close"

    def _parse_lists(self, text: bytes, first_line: int) -> Items:
        from streamlearn.models.rules.cells import listed_items

        piece = Items()
        for number, line in enumerate(map(str.strip, text.decode().split("\n")), first_line + 1):
            try:
                if is_bracketed(line):
                    piece.add_basket(listed_items(line), str)
                elif line:
                    raise DataError(f"expected a list in brackets, found {line!r:.60}")
            except (DataError, UnicodeError) as error:
                raise DataError(f"{self.name}:{number}: {error}") from None
        return piece


class _BasketChunk(NamedTuple):
    lines: BasketFile
    first_line: int
    text: bytes


def _is_numbered(header: list[str]) -> bool:
    """Whether it is what pandas writes for columns with no names, perhaps after an index."""
    names = header[1:] if header[:1] == [""] else header
    return len(names) > 2 and names == list(map(str, range(len(names))))


def _may_be_cells(rows: list[list[str]]) -> bool:
    """Whether rows of one width hold integers, and show no sign of being numbered items.

    Items never repeat within a basket. They either move among the columns, or are listed in order.
    """
    if are_padded(rows) or not all(_INTEGER.fullmatch(c) for row in rows for c in row if c):
        return False
    numbers = [[int(cell) for cell in row if cell] for row in rows]
    if len(rows) * len(rows[0]) < 9:  # too little to be a table
        return False
    if len(rows) < 20 or 10 * sum(len(set(row)) < len(row) for row in numbers) > len(rows):
        return True
    counts = Counter(number for row in numbers for number in row)
    if all(row == sorted(row) for row in numbers) and 2 * len(counts) > max(counts):
        return False
    columns = [sorted(int(c) for c in column if c) for column in zip(*rows, strict=True)]
    # A table's columns have ranges of their own.
    return any(a and b and a[-1] < b[len(b) // 2] for a in columns for b in columns)


def _count_up(slots: list[str]) -> bool:
    numbers = [re.sub(r"\D", "", slot).lstrip("0") or "0" for slot in slots]
    return any(numbers == list(map(str, range(first, first + len(slots)))) for first in (0, 1))


def _are_runs(cells: Sequence[str]) -> bool:
    """Whether there are many values, each in one run of repeats, as with the id of an order."""
    n_runs = sum(1 for _ in groupby(cells))
    return 10 < n_runs == len(set(cells)) < 0.8 * len(cells)


class BasketFiles(Baskets):
    def __init__(self, first: BasketFile, others: Sequence[Location], options: ReadOptions) -> None:
        self._first, self._options = first, options
        self._locations = [first.text.location, *others]
        self.names = [location.name for location in self._locations]
        self.threads = options.threads or default_threads()
        marks = (SEPARATORS | {" ": "spaces"}).get(first.separator, repr(first.separator))
        self.description = f"a basket a line, split at {marks}"
        self.description += ", below a header" if first.has_header else ""

    def _chunks(self) -> Iterator[_BasketChunk]:
        sizes = [location.size or 0 for location in self._locations]
        before, total = 0, sum(sizes) if all(sizes) else 0
        for index, location in enumerate(self._locations):
            try:
                lines = self._opened(location) if index else self._first
            except NoRowsError:
                continue
            for chunk in lines.chunks():
                if total:
                    self.progress = (before + lines.text.progress * sizes[index]) / total
                yield chunk
            before += sizes[index]

    def _opened(self, location: Location) -> BasketFile:
        text, format = detected(location, self._options)
        if format not in COLUMNAR:
            lines = BasketFile(text, self._options)
            if lines.separator == self._first.separator:
                return lines
        raise DataError(
            f"{location.name}: it does not seem to hold {self.description}, as {self.names[0]} "
            f"does\nIf it does, pass {option('separator')}"
        )

    def pieces(self) -> Generator[Items, None, None]:
        def parse(chunk: _BasketChunk) -> tuple[Items, int, str]:
            return chunk.lines.parse(chunk.text, chunk.first_line)

        sizes = [location.size for location in self._locations]
        is_small = self._first.text.is_plain and sum(filter(None, sizes)) < CHUNK_BYTES
        parsed = ordered_map(parse, self._chunks(), 1 if is_small else self.threads, None in sizes)
        with closing(parsed):
            for piece, n_bad, cause in parsed:
                if n_bad and not self._options.skip_bad_rows:
                    raise BadRowError(
                        f"{cause}\nCorrect the line, pass {option('quotes', False)}, "
                        f"or pass {option('skip_bad_rows', True)}"
                    )
                if n_bad:
                    self.n_skipped += n_bad
                    self.first_skipped = self.first_skipped or BadRowError(cause)
                yield piece
