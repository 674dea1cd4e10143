"""Time zones, and how to recognise one from the UTC offsets that a series shows."""

from collections import Counter
from datetime import datetime, timedelta, timezone, tzinfo
from functools import cache, lru_cache
from zoneinfo import ZoneInfo, available_timezones

import numpy as np

from streamlearn.io.block import Floats

WEEK = 7 * 86_400
CHANGES_COMPARED = 4


def zone_info(name: str, offset: float) -> tzinfo:
    """Return the zone of this name. If there is none, return one with a fixed offset."""
    return _named(name) or timezone(timedelta(seconds=offset))


def offset_at(zone: tzinfo, time: float) -> float:
    return (datetime.fromtimestamp(time, zone).utcoffset() or timedelta()).total_seconds()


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
