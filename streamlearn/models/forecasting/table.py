"""Takes one or many series from the rows of a table."""

import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, Literal, Self

import numpy as np

from streamlearn.errors import DataError, SettingsError
from streamlearn.features.inference import infer_schema
from streamlearn.io import column_names
from streamlearn.io.block import AS_WRITTEN, Block, Floats
from streamlearn.io.memory.source import table_source
from streamlearn.io.options import ReadOptions
from streamlearn.io.schema import Sample
from streamlearn.io.source import Source
from streamlearn.messages import listed, option, quoted
from streamlearn.models.forecasting.inputs import (
    MAX_VALUE,
    ZONED,
    as_regressors,
    as_series,
    at_dates,
    dates_of,
    seconds_of,
)
from streamlearn.models.forecasting.timeline import Locate
from streamlearn.parameters import Choice

Key = tuple[str, ...]
# The columns of the rows that a reader gives. TIME is in UTC, and the regressors come last.
VALUE, TIME, OFFSET, FILE, LINE, REGRESSORS = range(6)
KeyedRows = tuple[Floats, list[Key], np.ndarray]
BLANK_LINES = Choice("gap", "skip")
_QUARTER = re.compile(r"(?i)(\d{4})[- ]?Q([1-4])|Q([1-4])[- /]?(\d{4})")
_WEEK = re.compile(r"(?i)(\d{4})[- ]?W ?(\d\d?)")
_OFFSET = re.compile(r"([-+])(\d\d):?(\d\d)?$")


@dataclass
class RowLayout:
    """What a reader's rows mean, and where they came from. It is complete after the first block."""

    name: str
    regressors: list[str] = field(default_factory=list)
    has_times: bool = False
    spelling: str = ""  # of dates, as in Timeline
    zone: str = ""  # its name, if the input gives one
    is_stream: bool = True  # or else all the rows come at once, and can all be sorted
    files: list[str] = field(default_factory=list)

    def locate(self, row: Floats) -> str:
        return f"{self.files[int(row[FILE])]}{int(row[LINE])}"

    def locator(self, rows: Floats) -> Locate:
        return lambda index: self.locate(rows[index])


class DatedValues:
    """A pandas series with dates, and any regressors, as the rows of a reader."""

    def __init__(self, y: Any, dates: Any, X: Any, names: list[str] | None) -> None:
        values = as_series(y.reset_index(drop=True))
        if dates.hasnans:
            raise DataError(f"the series' index has no date at position {dates.isna().argmax()}")
        x, names = as_regressors(at_dates(X, dates), len(values), names)
        self.layout = RowLayout("y", names, True, "D", is_stream=False, files=["y: position "])
        self.rows = np.zeros((len(values), REGRESSORS + len(names)))
        self.rows[:, VALUE], self.rows[:, REGRESSORS:] = values, x
        self.rows[:, TIME], self.rows[:, LINE] = seconds_of(dates), np.arange(len(values))
        if dates.tz:
            self.layout.spelling, self.layout.zone = "DZ", str(dates.tz)
            local = seconds_of(dates.tz_localize(None))
            self.rows[:, OFFSET] = np.rint(local - self.rows[:, TIME])

    def __iter__(self) -> Iterator[KeyedRows]:
        yield self.rows, [()], np.zeros(len(self.rows), np.int64)


class SeriesReader:
    """`time` is a column's name, None to use the table's date column, or False to use none.

    `column` is False for a table of regressors alone, which may lack the column of times.
    """

    def __init__(
        self,
        source: Source,
        column: str | Literal[False] | None = None,
        time: str | Literal[False] | None = None,
        by: Sequence[str] = (),
        regressors: Sequence[str] = (),
        blank_lines: str | None = None,
    ) -> None:
        if blank_lines is not None:
            BLANK_LINES.check("blank_lines", blank_lines)
        self.source, self.column, self.time, self.by = source, column or "", time, list(by)
        self.layout = RowLayout(source.name, list(regressors))
        self.has_values = column is not False
        self.may_have_times = False  # in a column that was not recognised
        self._blank_lines = blank_lines
        self._digits = 0  # 6 or 8, if dates are numbers such as 202401 or 20240131
        self._files: dict[str, int] = {}
        self._last_line = 0

    @classmethod
    def open(
        cls,
        table: Any,
        options: ReadOptions,
        column: str | Literal[False] | None,
        time: str | Literal[False] | None,
        regressors: Sequence[str],
        blank_lines: str | None,
    ) -> Self:
        """Read one series from files or from a data frame."""
        if time is not False and (dates := dates_of(table)) is not None:
            name = str(table.index.name or "time")
            if time in (None, name):
                time = name
                table = table.set_axis(dates).reset_index(names=name, drop=name in table.columns)
        expected = [name for name in (column, time, *regressors) if name]
        return cls(
            table_source(table, options, expected), column, time, (), regressors, blank_lines
        )

    def __iter__(self) -> Iterator[KeyedRows]:
        """For each block: its rows, the keys of its series, and each row's index among those."""
        with closing(self.source.blocks()) as blocks:
            for block in filter(len, blocks):
                if not self._files:
                    self._choose_columns(Sample([block]))
                    self._note_zone(block)
                rows = self._rows(block)
                if len(rows):
                    yield rows, *self._keys(block, len(rows))
        if not self._files:
            raise DataError(f"{self.source.name}: it holds no rows")

    def _choose_columns(self, sample: Sample) -> None:
        self.by = [sample.resolve(name) for name in self.by]
        self.column = self.column and sample.resolve(self.column)
        if self.time and not self.has_values and sample.blocks[0].header.find(self.time) is None:
            self.time = None  # its times may have another name
        self.time = self.time and sample.resolve(self.time)
        regressors = self.layout.regressors
        named = [name for name in (self.column, self.time, *self.by) if name]
        named += map(sample.resolve, regressors)
        if len(set(named)) < len(named):
            raise SettingsError(
                "the values, times, regressors and series' names need different columns"
            )
        others = [name for name in sample.names if name not in named]
        if self.has_values and not self.column and len(others) == 1:
            self.column = others.pop()
        kinds = {field.name: field.kind for field in infer_schema(sample).fields} if others else {}
        if self.time is None:
            times = [name for name in others if kinds[name] == "date"]
            n_spare = len(sample.names) - self.has_values - len(self.by) - len(regressors)
            times = times or [name for name in others if _counts_time(sample, name, n_spare == 1)]
            if len(times) > 1:
                raise SettingsError(
                    f"name one of {listed(times)} in {option('time')}, "
                    f"or pass {option('time', False)}"
                )
            self.time = times[0] if times else False
            self.may_have_times = not times and n_spare > 0
        if self.has_values and not self.column:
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
            self.layout.has_times = True
            self.layout.spelling = self._spelling(sample, self.time)

    def _spelling(self, sample: Sample, name: str) -> str:
        numbers = sample.numbers(name)
        if np.isfinite(numbers).sum() <= np.isinf(numbers).sum():
            cell = next(iter(sample.strings(name)), "")
            for spelling, pattern in ("Q", _QUARTER), ("W", _WEEK), ("M", r"\d{4}-\d\d"):
                if re.fullmatch(pattern, cell):
                    return spelling
            return "DZ" if ZONED.search(cell) else "D"
        numbers = numbers[np.isfinite(numbers)]
        years, weeks = np.divmod(numbers, 100)
        if ((years >= 1700) & (years < 2200) & np.isin(weeks, range(54))).all():
            self._digits = 6
            are_weeks = column_names.suggests_week(name) or not np.isin(weeks, range(1, 13)).all()
            # Numbers that count through 202400 are neither.
            if weeks.all() or column_names.suggests_week(name):
                return "W" if are_weeks else "M"
        self._digits = 8 if np.isfinite(_dates_of_digits(numbers, 8)).all() else 0
        return "D" if self._digits else ""

    def _note_zone(self, block: Block) -> None:
        array = block.table.originals.get(block.index(self.time)) if self.time else None
        if array is not None and getattr(array.type, "tz", None):
            self.layout.spelling, self.layout.zone = "DZ", array.type.tz

    def _rows(self, block: Block) -> Floats:
        rows = np.zeros((block.table.height, REGRESSORS + len(self.layout.regressors)))
        if self.time:
            times = self._times(block, self.time)
            rows[block.rows, TIME] = times
            if self.layout.spelling == "DZ":
                rows[block.rows, OFFSET] = self._offsets(block, self.time, times)
        for index, name in enumerate(self.layout.regressors, REGRESSORS):
            x = block.numbers(name)
            why = f"the regressor {quoted(name)} must be known and finite\nFill in the cell"
            x = x[block.reject(~(np.abs(x) <= MAX_VALUE), lambda _, why=why: why)]  # type: ignore[misc]
            rows[block.rows, index] = x
        present = block.rows
        rows[present, VALUE] = np.nan
        values = block.numbers(self.column) if self.has_values else np.zeros(len(block))
        too_large = np.abs(values) > MAX_VALUE
        values = values[block.reject(too_large, lambda _: "the value is too large\nCorrect it")]
        rows[block.rows, VALUE] = values
        if block.skip_bad_rows:  # leaving out a bad value would shift the season, so it is a gap
            block.rows = present
        rows[:, LINE] = block.lines[: len(rows)] + np.int64(block.first_line + 1)
        file = f"{block.source}:{block.unit}"
        if file not in self._files:
            self._files[file], self._last_line = len(self._files), 0
            self.layout.files.append(file)
        rows[:, FILE] = self._files[file]
        rows = rows[block.rows]
        is_bare = len(block.header.names) == 1 and not block.header.sparse
        return self._with_blank_lines(rows) if is_bare and len(rows) else rows

    def _times(self, block: Block, name: str) -> Floats:
        if self.layout.spelling == "W":
            cells = block.numbers(name).tolist() if self._digits else block.strings(name)
            times = np.array(list(map(_monday, cells)))
        elif self.layout.spelling == "Q":
            times = _dates_of_digits(np.array([_first_month(c) for c in block.strings(name)]), 6)
        elif self._digits:
            times = _dates_of_digits(block.numbers(name), self._digits)
        else:
            times = block.times(name) if self.layout.spelling else block.numbers(name)
        what = "an ISO week" if self.layout.spelling == "W" else "a time"
        why = f"expected {what} in column {quoted(name)}\nCorrect the cell"
        return times[block.reject(np.isnan(times), lambda _: why)]

    def _offsets(self, block: Block, name: str, times: Floats) -> Any:
        """Return each time's offset from UTC, in seconds."""
        if not self.layout.zone:
            return [_offset(cell.rstrip()[-6:]) for cell in block.strings(name)]
        import pyarrow as pa
        import pyarrow.compute as pc

        seconds = np.floor(times).astype(np.int64)
        local = pc.local_timestamp(pa.array(seconds, pa.timestamp("s", self.layout.zone)))
        return np.array(local.cast(pa.int64())) - seconds

    def _with_blank_lines(self, rows: Floats) -> Floats:
        """In a table of one column, a spreadsheet saves an empty cell as a blank line."""
        steps = np.diff(rows[:, LINE], prepend=self._last_line or rows[0, LINE] - 1).astype(int)
        self._last_line = rows[-1, LINE]
        if steps.max() == 1 or self._blank_lines == "skip":
            return rows
        if self._blank_lines is None:
            place = self.layout.locate(rows[(steps > 1).argmax()] - np.eye(rows.shape[1])[LINE])
            raise DataError(
                f"{place}: this line has no value, which may or may not mean that one is missing\n"
                f"Write NA for a missing value, or pass {option('blank_lines', 'gap')} or "
                f"{option('blank_lines', 'skip')}"
            )
        return with_gaps(rows, steps)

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


def series_name(key: Key) -> str:
    return f"series {listed(key)}" if key else "the series"


def with_gaps(rows: Floats, steps: np.ndarray) -> Floats:
    """Put each row that many steps after the one before. A gap has the next row's regressors."""
    if (steps == 1).all():
        return rows
    filled = np.repeat(rows, steps, axis=0)
    filled[:, VALUE] = np.nan
    filled[np.cumsum(steps) - 1, VALUE] = rows[:, VALUE]
    return filled


@lru_cache(maxsize=256)
def _offset(ending: str) -> int:
    if not (match := _OFFSET.search(ending)):
        return 0
    return int(f"{match[1]}1") * (3600 * int(match[2]) + 60 * int(match[3] or 0))


@lru_cache(maxsize=4096)
def _monday(cell: str | float) -> float:
    """Return the start of an ISO week such as 202352 or "2023-W52", or NaN if there is none."""
    match = _WEEK.fullmatch(cell.strip()) if isinstance(cell, str) else None
    try:
        year, week = map(int, match.groups()) if match else divmod(int(cell), 100)
        return datetime.fromisocalendar(year, week, 1).replace(tzinfo=UTC).timestamp()
    except (ValueError, OverflowError):
        return np.nan


def _counts_time(sample: Sample, name: str, is_pair: bool) -> bool:
    """Return whether a column that holds no dates gives the times.

    Quarters and weeks do. Numbers named like a time do if the values are the only other column,
    or if they fall from row to row, since such rows taken in order would forecast the past.
    """
    if (
        not column_names.suggests_period(name)
        or not np.isfinite(numbers := sample.numbers(name)).all()
    ):
        return all(
            _QUARTER.fullmatch(cell) or _WEEK.fullmatch(cell)
            for cell in sample.strings(name) or [""]
        )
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
