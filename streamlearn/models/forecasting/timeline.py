"""The even steps that a column of times falls on: where rows are absent, and what comes next."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from streamlearn.errors import DataError
from streamlearn.io.block import Floats
from streamlearn.messages import either, option
from streamlearn.models.forecasting.zones import (
    DAY,
    clock_changes,
    matching_zone,
    offsets_in,
    zone_info,
    zone_of_midnights,
)

Steps = NDArray[np.int64]
Locate = Callable[[int], str]
JITTER = 0.2  # of a step; this also absorbs a change to summer time
MAX_STEPS_PER_ROW = 5  # a series with more gaps is likelier to have a wrong step, or a typing slip
LONG_OUTAGE = 100_000  # steps that may be absent beyond that, once the step is known
YEAR = 365.25 * DAY
WEEKDAYS = "Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"
# For each unit: the lengths of the calendar's cycles in it.
CYCLES: dict[str, list[float]] = {
    "month": [12],
    "weekday": [5, 365.25 * 5 / 7],
    "second": [60, 3600, DAY, 7 * DAY, YEAR],
}
SEASONS = {("month", 1): 12, ("month", 3): 4, ("weekday", 1): 5}
SEASONS |= {("second", DAY): 7, ("second", 3600): 24, ("second", 1800): 48}


@dataclass
class Timeline:
    """Times are seconds since 1970, unless `unit` is "number"."""

    unit: str  # number, second, weekday or month
    step: float  # in units
    day: int  # of the month, where 31 is any month's last
    spelling: str  # "Q" or "W" for quarters or weeks; or a NumPy date unit, then "Z" for a zone
    last: float  # the time of the latest row
    n_rows: int = 1
    n_steps: int = 1  # rows and gaps
    # How the day of the month moves: "following" or "preceding" off a weekend, or on to a day of
    # the week such as "Fri".
    roll: str = ""
    offset: float = 0  # of the latest row from UTC, in seconds
    zone: str = ""  # its name, if it is known
    is_local: bool = False  # whether the steps are even on the local clock, which `last` then is on

    @classmethod
    def infer(cls, utc: Floats, offsets: Floats, spelling: str, zone: str, locate: Locate) -> Self:
        """Find the steps of two or more sorted times; `spelling` is empty for plain numbers.

        The result stands at the first time.
        """
        _check_order(np.diff(utc), lambda row: locate(row + 1))
        if spelling.endswith("Z") and not offsets.any() and (found := zone_of_midnights(utc)):
            zone, offsets = found, offsets_in(found, utc)
        has_offsets = bool(offsets.any())
        is_local = has_offsets and _keeps_local_time(utc, utc + offsets)
        times = utc + offsets if is_local else utc
        unit, day, roll = _unit(times) if spelling else ("number", 0, "")
        spelling = "D" if spelling == "M" and unit != "month" else spelling
        if spelling.startswith("D") and (
            has_offsets or zone not in ("", "UTC") or (times % DAY).any()
        ):
            spelling = ("ms" if (times % 1).any() else "s") + spelling[1:]
        line = cls(unit, 1, day, spelling.replace("DZ", "D"), float(times[0]), roll=roll)
        line.offset, line.zone, line.is_local = float(offsets[0]), zone, is_local
        spans = np.diff(line._positions(times))
        # Few rows lie apart by chance, so the median is the step unless most rows are absent.
        usual = float(np.sort(spans)[(len(spans) - 1) // 2])
        is_finer = not _are_whole(spans / usual).all() and _are_whole(spans / spans.min()).all()
        is_finer &= spans.sum() / spans.min() <= MAX_STEPS_PER_ROW * len(times)
        line.step = float(f"{spans.min() if is_finer else usual:.12g}")
        return line

    @property
    def season(self) -> int:
        """The one season that such a series most often has."""
        return SEASONS.get((self.unit, self.step), 1)  # type: ignore[arg-type]

    @property
    def seasons(self) -> list[float] | None:
        """The calendar's cycles, in steps. None if the times are plain numbers."""
        if self.unit == "number":
            return None
        return [cycle / self.step for cycle in CYCLES[self.unit] if cycle >= 2 * self.step]

    def after(
        self, utc: Floats, offsets: Floats, locate: Locate, outage: int = LONG_OUTAGE
    ) -> tuple[Self, Steps]:
        """Return the timeline after more times, and the steps from each one's predecessor."""
        if self.is_local and self.zone and not offsets.any():  # the rows may be written in UTC
            offsets = offsets_in(self.zone, utc)
        times = utc + offsets if self.is_local else utc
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
        line = replace(self, last=float(times[-1]), offset=float(offsets[-1]))
        line.n_rows, line.n_steps = self.n_rows + len(times), self.n_steps + int(steps.sum())
        if self.spelling.endswith("Z") or offsets.any():
            line.spelling = line.spelling if line.spelling.endswith("Z") else "sZ"
            utc, offsets = np.append(self.last_in_utc, utc), np.append(self.offset, offsets)
            line.zone = matching_zone(self.zone, utc, offsets)
        return line, steps

    @property
    def last_in_utc(self) -> float:
        return self.last - self.offset if self.is_local else self.last

    def clock_steps(self, first: int, end: int) -> Steps | None:
        """Return how far the local clock moves at each of the values `first` to `end - 1`.

        That is one step, except that it leaps in spring, and stands still in the hour that is
        repeated in autumn. Returns None if it always moves by one.
        """
        if self.unit != "second" or self.is_local or not self.zone or self.step > 3600:
            return None
        start = self.last + (first + 1 - self.n_steps) * self.step
        span = start - DAY, start + (end - first) * self.step
        changes = [each for each in clock_changes(self.zone, *span) if each[1] % self.step == 0]
        if not changes:
            return None
        steps = np.ones(end - first, np.int64)
        for time, seconds in changes:
            at, shift = math.ceil((time - start) / self.step), round(seconds / self.step)
            if shift < 0:
                steps[max(at, 0) : max(at - shift, 0)] = 0
            elif 0 <= at < len(steps):
                steps[at] += shift
        return steps

    def at_step(self, n_steps: int) -> Self:
        """Return the timeline after that many steps in all, of which some may have had no times."""
        if (n := n_steps - self.n_steps) <= 0:
            return self
        last = float(self.at(np.array([n]))[0])
        return replace(self, last=last, n_rows=self.n_rows + n, n_steps=n_steps)

    def starting_at(self, utc: float) -> Self:
        """Return a timeline with the same steps, for a series of one row."""
        return replace(self, last=utc + self.last - self.last_in_utc, n_rows=1, n_steps=1)

    def at(self, steps: Steps) -> Floats:
        """The times that many steps after the latest."""
        if self.unit in ("number", "second"):
            return self.last + steps * self.step
        today, moves = _days(np.array(self.last)), steps * int(self.step)
        if self.unit == "weekday":
            days = np.busday_offset(today, moves, roll="forward")
        else:
            days = _day_of(today.astype("M8[M]") + moves, self.day, self.roll)
        return days.astype(np.float64) * DAY + self.last % DAY

    def dates(self, steps: Steps) -> NDArray[Any]:
        """As `at`, but as NumPy dates unless the times are plain numbers."""
        times = self.at(steps)
        return times if self.unit == "number" else np.rint(times * 1000).astype("M8[ms]")

    def times(self, steps: Steps) -> NDArray[Any]:
        """As `dates`, but times with a zone are `datetime` objects in that zone."""
        if not (self.spelling.endswith("Z") or self.zone):
            return self.dates(steps)
        zone = zone_info(self.zone, self.offset)
        dates: list[datetime] = self.dates(steps).tolist()
        if self.is_local:
            return np.array([date.replace(tzinfo=zone) for date in dates])
        return np.array([date.replace(tzinfo=UTC).astimezone(zone) for date in dates])

    def labels(self, steps: Steps) -> list[str]:
        if self.unit == "number":
            return [f"{time:.15g}" for time in self.at(steps)]
        if self.spelling == "Q":
            months = self.dates(steps).astype("M8[M]").astype(int).tolist()
            return [f"{1970 + month // 12}-Q{month % 12 // 3 + 1}" for month in months]
        if self.spelling == "W":
            return ["{}-W{:02}".format(*date.isocalendar()) for date in self.dates(steps).tolist()]
        if self.offset or self.zone not in ("", "UTC"):
            precision = "milliseconds" if self.spelling == "msZ" else "seconds"
            return [time.isoformat(timespec=precision) for time in self.times(steps)]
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


def _keeps_local_time(utc: Floats, local: Floats) -> bool:
    """Whether the rows follow the local clock, as daily ones do, and not UTC, as hourly ones do."""
    n_local, n_utc = (len(np.unique(times % DAY)) for times in (local, utc))
    shortest = np.diff(local).min()
    return bool(shortest > 0 and (n_local < n_utc or (n_local == n_utc and shortest >= DAY)))


def _day_of(months: NDArray[Any], day: int, roll: str) -> NDArray[Any]:
    days: NDArray[Any] = np.minimum(months.astype("M8[D]") + day, (months + 1).astype("M8[D]")) - 1
    if roll in WEEKDAYS:
        return np.busday_offset(days, 0, "modifiedfollowing", weekmask=roll)
    within_month: Any = f"modified{roll}"
    return np.busday_offset(days, 0, within_month) if roll else days


def _unit(times: Floats) -> tuple[str, int, str]:
    """Return the `unit`, `day` and `roll` of a timeline."""
    days, spans = _days(times), np.rint(np.diff(times) / DAY)
    if spans.min() >= 25 and np.diff(months := days.astype("M8[M]")).all():
        day_numbers = (days - months).astype(int) + 1
        if ((days + 1).astype("M8[M]") != months).all():
            return "month", 31, ""
        weekday = WEEKDAYS[(days[0].astype(int) + 3) % 7]
        for day in 1, 8, 15, 22, 31:  # as in "the third Friday" and "the last Monday"
            if np.ptp(spans) and len(days) > 3 and (_day_of(months, day, weekday) == days).all():
                return "month", day, weekday
        if np.ptp(day_numbers) and np.is_busday(days).all():
            first, last = int(day_numbers.min()), int(day_numbers.max())
            for day, roll in (31, "preceding"), (first, "following"), (last, "preceding"):
                # A holiday moves a few of them further.
                if (_day_of(months, day, roll) == days).mean() >= 0.75:
                    return "month", day, roll
        # Steps of 28 or 30 days creep through the month; "the first working day" does not.
        if not np.ptp(day_numbers) or (np.ptp(day_numbers) <= 6 and np.ptp(spans)):
            day = int(day_numbers.min() if day_numbers.max() < 28 else day_numbers.max())
            return "month", day, ""
    if spans.min() == 1 and days[-1] - days[0] >= 7 and np.is_busday(days).all():
        return "weekday", 0, ""
    return "second", 0, ""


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
