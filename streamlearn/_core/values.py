"""Any Python value as text, a number or None, spelt as JSON Lines would have it."""

import datetime
import json
from collections.abc import Mapping
from decimal import Decimal
from enum import Enum
from numbers import Integral, Real
from pathlib import PurePath
from typing import Any
from uuid import UUID

import numpy as np

from streamlearn.errors import BadRowError
from streamlearn.messages import quoted

Plain = str | int | float | None
MAX_DEPTH = 32
MAX_WEIGHT = 1e18  # of a row
_SPELT_BY_PANDAS = "Period", "Interval"


def plain_row(row: Any, prefix: str = "", depth: int = 0) -> dict[str, Plain]:
    """A row with plain values. Key b of the dict under key a becomes "a.b"."""
    if not hasattr(row, "items") or depth > MAX_DEPTH:
        raise BadRowError(f"expected a row as a dict of values, found {quoted(repr(row))}")
    plain: dict[str, Plain] = {}
    for key, value in row.items():
        name = f"{prefix}{key}"
        if isinstance(value, Mapping):
            plain |= plain_row(value, f"{name}.", depth + 1)
        else:
            plain[name] = plain_value(value, name)
    return plain


def plain_value(value: Any, name: str) -> Plain:
    if value is None or isinstance(value, float | bool):
        return value
    if value is np.ma.masked:
        return None
    if isinstance(value, str):
        return value.encode(errors="replace").decode()
    if isinstance(value, np.datetime64 | np.timedelta64):
        return plain_value(value.astype(f"{value.dtype.kind}8[us]").item(), name)
    if isinstance(value, Integral):
        return int(value) if abs(int(value)) < 1 << 63 else str(value)
    if isinstance(value, Real):
        return float(value)
    if isinstance(value, np.bool_):
        return bool(value)
    if isinstance(value, Enum):
        return plain_value(value.value, name)
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    # The missing values of pandas print as missing cells do.
    if isinstance(value, datetime.date | datetime.time) or type(value).__name__ == "NAType":
        return str(value).removesuffix(" 00:00:00")
    if type(value).__name__ == "MonthDayNano":
        return (30.0 * value.months + value.days) * 86400 + value.nanoseconds / 1e9  # type: ignore[no-any-return]
    if isinstance(value, Decimal | UUID | PurePath) or type(value).__name__ in _SPELT_BY_PANDAS:
        return str(value)
    if _is_list(value):
        return json.dumps(_nested(value, name, 0), ensure_ascii=False)
    raise BadRowError(
        f"expected text, a number, a date or a list in column {quoted(name)}, "
        f"found {quoted(repr(value))} of type {type(value).__name__}"
    )


def _is_list(value: Any) -> bool:
    if isinstance(value, list | tuple | set | frozenset):
        return type(value).__name__ != "MonthDayNano"
    return not isinstance(value, str | bytes) and np.ndim(value) > 0


def _nested(value: Any, name: str, depth: int) -> Any:
    """Return an item of a list as JSON holds it."""
    if depth > MAX_DEPTH:
        raise BadRowError(f"the list in column {quoted(name)} is nested too deeply")
    if isinstance(value, str | int | float):
        return plain_value(value, name)
    if isinstance(value, Mapping):
        return {str(key): _nested(item, name, depth + 1) for key, item in value.items()}
    if not _is_list(value):
        return plain_value(value, name)
    items = [_nested(item, name, depth + 1) for item in value]
    return sorted(items, key=str) if isinstance(value, set | frozenset) else items
