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
from streamlearn.text import quoted

Plain = str | int | float | None
MAX_DEPTH = 32
MAX_WEIGHT = 1e18  # of a row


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
    if isinstance(value, Decimal | UUID | PurePath):
        return str(value)
    if isinstance(value, list | tuple | set | frozenset) or np.ndim(value) == 1:
        items = [plain_value(item, name) for item in value]
        is_set = isinstance(value, set | frozenset)
        return json.dumps(sorted(items, key=str) if is_set else items, ensure_ascii=False)
    raise BadRowError(
        f"expected text, a number, a date or a list in column {quoted(name)}, "
        f"found {quoted(repr(value))}"
    )
