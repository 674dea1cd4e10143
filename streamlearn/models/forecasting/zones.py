"""Time zones, and how to recognise one from the UTC offsets that a series shows."""

from bisect import bisect_left
from collections import Counter
from datetime import datetime, timedelta, timezone, tzinfo
from functools import cache, lru_cache, partial
from zoneinfo import ZoneInfo, available_timezones

import numpy as np

from streamlearn.io.block import Floats

DAY = 86_400
WEEK = 7 * DAY
CHANGES_COMPARED = 4
SEARCHED_SPAN = 52 * WEEK  # of a zone's history at a time
FARTHEST_WEST = 10.5 * 3600  # in seconds behind UTC, for a zone with summer time


def zone_info(name: str, offset: float) -> tzinfo:
    """Return the zone of this name. If there is none, return one with a fixed offset."""
    return _named(name) or timezone(timedelta(seconds=offset))


def offset_at(zone: tzinfo, time: float) -> float:
    return (datetime.fromtimestamp(time, zone).utcoffset() or timedelta()).total_seconds()


def offsets_in(name: str, times: Floats) -> Floats:
    zone = zone_info(name, 0)
    return np.array([offset_at(zone, time) for time in times.tolist()])


def zone_of_midnights(utc: Floats) -> str:
    """Return a zone in which these times are midnights, if summer time moves them in UTC."""
    clock = np.unique(utc % DAY)
    if len(clock) != 2 or np.ptp(clock) not in (3600, DAY - 3600):
        return ""
    offsets = (FARTHEST_WEST - utc) % DAY - FARTHEST_WEST
    zone = matching_zone("", utc, offsets)
    return zone if zone and np.array_equal(offsets_in(zone, utc), offsets) else ""


def clock_changes(name: str, start: float, end: float) -> list[tuple[int, float]]:
    """Return the times in this span at which the zone's clocks change, and by how many seconds."""
    spans = range(int(start // SEARCHED_SPAN), int(end // SEARCHED_SPAN) + 1)
    changes = (change for span in spans for change in _changes_in_span(name, span))
    return [change for change in changes if start <= change[0] <= end]


@lru_cache(maxsize=1024)
def _changes_in_span(name: str, span: int) -> list[tuple[int, float]]:
    offset, changes = partial(offset_at, zone_info(name, 0)), []
    for week in range(span * SEARCHED_SPAN, (span + 1) * SEARCHED_SPAN, WEEK):
        if (before := offset(week)) != (after := offset(week + WEEK)):
            seconds = range(week, week + WEEK + 1)
            at = bisect_left(seconds, True, key=lambda time: offset(time) != before)
            changes.append((seconds[at], after - before))
    return changes


def matching_zone(name: str, times: Floats, offsets: Floats) -> str:
    """Return a zone with these offsets at these times: `name` if it will do, and "" if none will.

    Offsets that never change say too little to choose another zone by.
    """
    changes = np.flatnonzero(offsets[1:] != offsets[:-1])[-CHANGES_COMPARED:]
    rows = np.concatenate([changes, changes + 1, [-1]])
    evidence = tuple(zip(times[rows].tolist(), offsets[rows].tolist(), strict=True))
    if _agrees(_named(name), evidence):
        return name
    return _search(evidence) if len(changes) else ""


@lru_cache(maxsize=1024)
def _named(name: str) -> ZoneInfo | None:
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        return None


@cache
def _all_zones() -> list[ZoneInfo]:
    return list(filter(None, map(_named, sorted(available_timezones()))))


def _agrees(zone: ZoneInfo | None, evidence: tuple[tuple[float, float], ...]) -> bool:
    return zone is not None and all(offset_at(zone, time) == offset for time, offset in evidence)


@lru_cache(maxsize=256)
def _search(evidence: tuple[tuple[float, float], ...]) -> str:
    """Of the zones that agree, take one that keeps the commonest rule over the next year."""
    weeks = [evidence[-1][0] + week * WEEK for week in range(53)]
    zones = (zone for zone in _all_zones() if _agrees(zone, evidence))
    rules = {zone.key: tuple(offset_at(zone, time) for time in weeks) for zone in zones}
    counts = Counter(rules.values())
    return max(rules, key=lambda name: counts[rules[name]], default="")
