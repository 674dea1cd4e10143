"""The even steps that a column of times falls on: where rows are absent, and what comes next."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from streamlearn.errors import DataError
from streamlearn.io.block import Floats
from streamlearn.text import either, option

Steps = NDArray[np.int64]
Locate = Callable[[int], str]
DAY = 86_400
JITTER = 0.2  # of a step; this also absorbs a change to summer time
MAX_STEPS_PER_ROW = 5  # a series with more gaps is likelier to have a wrong step, or a typing slip
LONG_OUTAGE = 100_000  # steps that may be absent beyond that, once the step is known
SEASONS = {("month", 1): 12, ("month", 3): 4, ("weekday", 1): 5}
SEASONS |= {("second", DAY): 7, ("second", 3600): 24, ("second", 1800): 48}


@dataclass
class Timeline:
    """Times are seconds since 1970, unless `unit` is "number"."""

    unit: str  # number, second, weekday or month
    step: float  # in units
    day: int  # of the month, where 31 is any month's last
    spelling: str  # "Q" for quarters; or a NumPy date unit, then "Z" for UTC
    last: float  # the time of the latest row
    n_rows: int = 1
    n_steps: int = 1  # rows and gaps

    @classmethod
    def infer(cls, times: Floats, spelling: str, locate: Locate) -> Self:
        """The steps of two or more sorted times; `spelling` is empty for plain numbers.
        The result stands at the first time."""
        _check_order(np.diff(times), lambda row: locate(row + 1))
        unit, day = _unit(times) if spelling else ("number", 0)
        spelling = "D" if spelling == "M" and unit != "month" else spelling
        if spelling.startswith("D") and (times % DAY).any():
            spelling = ("ms" if (times % 1).any() else "s") + spelling[1:]
        line = cls(unit, 1, day, spelling.replace("DZ", "D"), float(times[0]))
        spans = np.diff(line._positions(times))
        # Few rows lie apart by chance, so the median is the step unless most rows are absent.
        usual = float(np.sort(spans)[(len(spans) - 1) // 2])
        is_finer = not _are_whole(spans / usual).all() and _are_whole(spans / spans.min()).all()
        is_finer &= spans.sum() / spans.min() <= MAX_STEPS_PER_ROW * len(times)
        line.step = float(f"{spans.min() if is_finer else usual:.12g}")
        return line

    @property
    def season(self) -> int:
        """The cycle that such a series most often has."""
        return SEASONS.get((self.unit, self.step), 1)  # type: ignore[arg-type]

    def place(self, times: Floats, locate: Locate, outage: int = LONG_OUTAGE) -> Steps:
        """Move on over `times`, and give the number of steps from each one's predecessor."""
        with_last = np.concatenate([[self.last], times])
        _check_order(np.diff(with_last), locate)
        spans = np.diff(self._positions(with_last)) / self.step
        if not (whole := _are_whole(spans)).all():
            raise DataError(
                f"{locate(int(whole.argmin()))}: this time does not fit steps of "
                f"{self._step_in_words()}\n"
                f"Resample the series to even steps, {_ignore_hint()}"
            )
        rows = self.n_rows + (len(times) if not outage else np.arange(1, len(times) + 1))
        if (self.n_steps + np.cumsum(spans) > MAX_STEPS_PER_ROW * rows + outage).any():
            raise DataError(
                f"{locate(int(spans.argmax()))}: this time is {spans.max():,.0f} steps of "
                f"{self._step_in_words()} after the last, so the series would be mostly gaps\n"
                f"Correct the time, {_ignore_hint()}"
            )
        steps = np.rint(spans).astype(np.int64)
        self.last, self.n_rows = float(with_last[-1]), self.n_rows + len(times)
        self.n_steps += int(steps.sum())
        return steps

    def catch_up(self, n_steps: int) -> None:
        """Account for values that were learnt without their times."""
        if (n := n_steps - self.n_steps) > 0:
            self.last = float(self.at(np.array([n]))[0])
            self.n_rows, self.n_steps = self.n_rows + n, n_steps

    def at(self, steps: Steps) -> Floats:
        """The times that many steps after the latest."""
        if self.unit in ("number", "second"):
            return self.last + steps * self.step
        today, moves = _days(np.array(self.last)), steps * int(self.step)
        if self.unit == "weekday":
            days = np.busday_offset(today, moves, roll="forward")
        else:
            months = today.astype("M8[M]") + moves
            days = np.minimum(months.astype("M8[D]") + self.day, (months + 1).astype("M8[D]")) - 1
        return days.astype(np.float64) * DAY + self.last % DAY

    def dates(self, steps: Steps) -> NDArray[Any]:
        """As `at`, but as NumPy dates unless the times are plain numbers."""
        times = self.at(steps)
        return times if self.unit == "number" else np.rint(times * 1000).astype("M8[ms]")

    def labels(self, steps: Steps) -> list[str]:
        if self.unit == "number":
            return [f"{time:.15g}" for time in self.at(steps)]
        if self.spelling == "Q":
            months = self.dates(steps).astype("M8[M]").astype(int).tolist()
            return [f"{1970 + month // 12}-Q{month % 12 // 3 + 1}" for month in months]
        unit: Any = self.spelling.removesuffix("Z")
        zone: Any = "naive" if unit == self.spelling else "UTC"
        labels: list[str] = np.datetime_as_string(self.dates(steps), unit, zone).tolist()
        return labels

    def _positions(self, times: Floats) -> Floats:
        if self.unit == "month":
            return _days(times).astype("M8[M]").astype(np.int64).astype(float)
        if self.unit == "weekday":
            days = _days(times)
            return np.busday_count(days[0], days) - 0.5 * ~np.is_busday(days)
        return times

    def _step_in_words(self) -> str:
        step, unit = self.step, self.unit
        for name, seconds in [("minute", 60), ("hour", 3600), ("day", DAY)]:
            if self.unit == "second" and self.step % seconds == 0:
                step, unit = self.step / seconds, name
        return f"{step:g}" + f" {unit}{'s' * (step != 1)}" * (unit != "number")


def _ignore_hint() -> str:
    return f"or pass {option('time', False)} to take the rows as they come"


def _days(times: Floats) -> NDArray[np.datetime64]:
    return (times // DAY).astype(np.int64).astype("M8[D]")


def _unit(times: Floats) -> tuple[str, int]:
    days, spans = _days(times), np.rint(np.diff(times) / DAY)
    months = days.astype("M8[M]")
    if spans.min() >= 25 and np.diff(months).all():
        day_numbers = (days - months).astype(int) + 1
        if ((days + 1).astype("M8[M]") != months).all():
            return "month", 31
        # Steps of 28 or 30 days creep through the month; "the first working day" does not.
        if not np.ptp(day_numbers) or (np.ptp(day_numbers) <= 6 and np.ptp(spans)):
            return "month", int(day_numbers.min() if day_numbers.max() < 28 else day_numbers.max())
    if spans.min() == 1 and days[-1] - days[0] >= 7 and np.is_busday(days).all():
        return "weekday", 0
    return "second", 0


def _are_whole(spans: Floats) -> NDArray[np.bool_]:
    whole: NDArray[np.bool_] = (np.abs(spans - np.rint(spans)) <= JITTER) & (spans > 0.5)
    return whole


def _check_order(spans: Floats, locate: Locate) -> None:
    if (spans > 0).all():
        return
    row = int((spans <= 0).argmax())
    if spans[row] == 0:
        several = either(python="fit each apart", command="name their columns in --by")
        raise DataError(
            f"{locate(row)}: the series already has a value for this time\nIf the table holds "
            f"several series, {several}. Otherwise remove the row, {_ignore_hint()}"
        )
    raise DataError(
        f"{locate(row)}: this time is earlier than one that the model has already learnt\n"
        f"Give only newer rows, oldest first. Of a new series, the first {option('buffer_size')} "
        "rows may come in any order"
    )
