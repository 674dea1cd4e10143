"""Takes one or many series from the rows of a table."""

import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Literal

import numpy as np

from streamlearn.errors import DataError, SettingsError
from streamlearn.features.inference import infer_schema
from streamlearn.io import column_names
from streamlearn.io.block import AS_WRITTEN, Block, Floats
from streamlearn.io.schema import Sample
from streamlearn.io.source import Source
from streamlearn.models.arima.inputs import MAX_VALUE
from streamlearn.parameters import Choice
from streamlearn.text import listed, option, quoted

Key = tuple[str, ...]
VALUE, TIME, FILE, LINE = range(4)  # the columns of the rows that a reader gives
BLANK_LINES = Choice("gap", "skip")
_QUARTER = re.compile(r"(?i)(\d{4})[- ]?Q([1-4])|Q([1-4])[- /]?(\d{4})")
_ZONED = re.compile(r":\d\d(\.\d+)? ?(Z|UTC|[-+]\d\d(:?\d\d)?)$")


class SeriesReader:
    """`time` is a column's name, None to use the table's date column, or False to use none."""

    def __init__(
        self,
        source: Source,
        column: str | None = None,
        time: str | Literal[False] | None = None,
        by: Sequence[str] = (),
        blank_lines: str | None = None,
    ) -> None:
        if blank_lines is not None:
            BLANK_LINES.check("blank_lines", blank_lines)
        self.source, self.column, self.time, self.by = source, column or "", time, list(by)
        self.spelling = ""  # of dates, as in Timeline
        self.may_have_times = False  # in a column that was not recognised
        self._blank_lines = blank_lines
        self._digits = 0  # 6 or 8, if dates are numbers such as 202401 or 20240131
        self._files: dict[str, int] = {}
        self._last_line = 0

    def locate(self, row: Floats) -> str:
        return f"{list(self._files)[int(row[FILE])]}{int(row[LINE])}"

    def __iter__(self) -> Iterator[tuple[Floats, list[Key], np.ndarray]]:
        """For each block: its rows, the keys of its series, and each row's index among those."""
        with closing(self.source.blocks()) as blocks:
            for block in filter(len, blocks):
                if not self._files:
                    self._choose_columns(Sample([block]))
                rows = self._rows(block)
                if len(rows):
                    yield rows, *self._keys(block, len(rows))
        if not self._files:
            raise DataError(f"{self.source.name}: it holds no rows")

    def _choose_columns(self, sample: Sample) -> None:
        self.by = [sample.resolve(name) for name in self.by]
        self.column = self.column and sample.resolve(self.column)
        self.time = self.time and sample.resolve(self.time)
        named = [name for name in (self.column, self.time, *self.by) if name]
        if len(set(named)) < len(named):
            raise SettingsError(
                "the values, the times and the series' names need different columns"
            )
        others = [name for name in sample.names if name not in named]
        if not self.column and len(others) == 1:
            self.column = others.pop()
        kinds = {field.name: field.kind for field in infer_schema(sample).fields} if others else {}
        if self.time is None:
            times = [name for name in others if kinds[name] == "date"]
            is_pair = len(sample.names) == 2 + len(self.by)
            times = times or [name for name in others if _counts_time(sample, name, is_pair)]
            if len(times) > 1:
                raise SettingsError(
                    f"name one of {listed(times)} in {option('time')}, "
                    f"or pass {option('time', False)}"
                )
            self.time = times[0] if times else False
            self.may_have_times = not times and len(sample.names) > 1 + len(self.by)
        if not self.column:
            others = [name for name in others if name != self.time]
            numeric = [name for name in others if kinds[name] in ("numeric", "mixed")] or others
            if len(numeric) != 1:
                choice = f": {listed(numeric)}" if numeric else ""
                if numeric == ["1", "2"]:
                    choice += "\nIf each line is one number with a comma in it, pass " + option(
                        "separator", ";"
                    )
                raise SettingsError(f"name the column to forecast with {option('column')}{choice}")
            self.column = numeric[0]
        if self.time:
            self._note_spelling(sample, self.time)

    def _note_spelling(self, sample: Sample, name: str) -> None:
        numbers = sample.numbers(name)
        if np.isfinite(numbers).sum() > np.isinf(numbers).sum():
            for digits, spelling in (6, "M"), (8, "D"):
                if np.isfinite(_dates_of_digits(numbers[np.isfinite(numbers)], digits)).all():
                    self._digits, self.spelling = digits, spelling
        else:
            cell = next(iter(sample.strings(name)), "")
            self.spelling = "M" if re.fullmatch(r"\d{4}-\d\d", cell) else "D"
            self.spelling += "Z" * bool(_ZONED.search(cell))
            self.spelling = "Q" if _QUARTER.fullmatch(cell) else self.spelling

    def _rows(self, block: Block) -> Floats:
        rows = np.zeros((block.table.height, 4))
        if self.time:
            times = self._times(block, self.time)
            rows[block.rows, TIME] = times
        present = block.rows
        rows[present, VALUE] = np.nan
        values = block.numbers(self.column)
        too_large = np.abs(values) > MAX_VALUE
        values = values[block.reject(too_large, lambda _: "the value is too large\nCorrect it")]
        rows[block.rows, VALUE] = values
        if block.skip_bad_rows:  # leaving out a bad value would shift the season, so it is a gap
            block.rows = present
        rows[:, LINE] = block.lines[: len(rows)] + np.int64(block.first_line + 1)
        file = f"{block.source}:{block.unit}"
        if file not in self._files:
            self._files[file], self._last_line = len(self._files), 0
        rows[:, FILE] = self._files[file]
        rows = rows[block.rows]
        is_bare = len(block.header.names) == 1 and not block.header.sparse
        return self._with_blank_lines(rows) if is_bare and len(rows) else rows

    def _times(self, block: Block, name: str) -> Floats:
        if self.spelling == "Q":
            times = _dates_of_digits(np.array([_first_month(c) for c in block.strings(name)]), 6)
        elif self._digits:
            times = _dates_of_digits(block.numbers(name), self._digits)
        else:
            times = block.times(name) if self.spelling else block.numbers(name)
        why = f"expected a time in column {quoted(name)}\nCorrect the cell"
        return times[block.reject(np.isnan(times), lambda _: why)]

    def _with_blank_lines(self, rows: Floats) -> Floats:
        """In a table of one column, a spreadsheet saves an empty cell as a blank line."""
        steps = np.diff(rows[:, LINE], prepend=self._last_line or rows[0, LINE] - 1).astype(int)
        self._last_line = rows[-1, LINE]
        if steps.max() == 1 or self._blank_lines == "skip":
            return rows
        if self._blank_lines is None:
            place = self.locate(rows[(steps > 1).argmax()] - np.eye(4)[LINE])
            raise DataError(
                f"{place}: this line has no value, which may or may not mean that one is missing\n"
                f"Write NA for a missing value, or pass {option('blank_lines', 'gap')} or "
                f"{option('blank_lines', 'skip')}"
            )
        filled = np.repeat(rows, steps, axis=0)
        filled[:, VALUE] = with_gaps(rows[:, VALUE], steps)
        return filled

    def _keys(self, block: Block, n_rows: int) -> tuple[list[Key], np.ndarray]:
        keys: list[Key] = [()]
        series = np.zeros(n_rows, np.int64)
        for name in self.by:
            block.set_rules(name, AS_WRITTEN)
            codes, names = block.categories(name)
            names = ["", *names]
            pairs, series = np.unique(series * len(names) + codes + 1, return_inverse=True)
            keys = [
                (*keys[pair // len(names)], names[pair % len(names)]) for pair in pairs.tolist()
            ]
        return keys, series


def with_gaps(values: Floats, steps: np.ndarray) -> Floats:
    """Put each value that many steps after the one before."""
    filled = np.full(steps.sum(), np.nan)
    filled[np.cumsum(steps) - 1] = values
    return filled


def _counts_time(sample: Sample, name: str, is_pair: bool) -> bool:
    """Return whether a column that holds no dates gives the times.

    Quarters do. Numbers named like a time do if the values are the only other column, or if they
    fall from row to row, since such rows taken in order would forecast the past.
    """
    if (
        not column_names.suggests_period(name)
        or not np.isfinite(numbers := sample.numbers(name)).all()
    ):
        return all(_QUARTER.fullmatch(cell) for cell in sample.strings(name) or [""])
    return is_pair or (len(numbers) > 2 and bool((np.diff(numbers) < 0).all()))


def _first_month(quarter: str) -> float:
    """As YYYYMM, or NaN if this is no quarter."""
    if match := _QUARTER.fullmatch(quarter.strip()):
        return 100 * int(match[1] or match[4]) + 3 * int(match[2] or match[3]) - 2
    return np.nan


def _dates_of_digits(numbers: Floats, digits: int) -> Floats:
    """Seconds since 1970 for numbers that read as YYYYMM or YYYYMMDD; otherwise NaN."""
    full = numbers * 100 + 1 if digits == 6 else numbers
    is_valid = (full >= 1700_00_00) & (full < 2200_00_00) & (numbers % 1 == 0)
    year, rest = np.divmod(np.where(is_valid, full, 0).astype(np.int64), 10_000)
    month, day = np.divmod(rest, 100)
    months = ((year - 1970) * 12 + month - 1).astype("M8[M]")
    days = months.astype("M8[D]") + day - 1
    is_valid &= (month >= 1) & (month <= 12) & (days.astype("M8[M]") == months)
    return np.where(is_valid, days.astype("M8[s]").astype(np.int64), np.nan)
