"""Turns the values and regressors that a caller passes into checked arrays."""

import re
import sys
from collections.abc import Mapping
from datetime import tzinfo
from typing import Any

import numpy as np

from streamlearn._core.arima import MAX_REGRESSORS
from streamlearn.errors import BadRowError, DataError
from streamlearn.io.block import Floats
from streamlearn.io.memory.containers import in_memory
from streamlearn.io.memory.floats import as_floats

MAX_VALUE = 1e300  # the difference of any two must be finite
ZONED = re.compile(r":\d\d(\.\d+)? ?(Z|UTC|[-+]\d\d(:?\d\d)?)$")


def dates_of(y: Any) -> Any:
    """Return the index of a pandas object as a DatetimeIndex, or None if it holds no dates."""
    if not hasattr(type(y), "iloc") or not len(index := y.index):
        return None
    if hasattr(index, "month"):
        return index.to_timestamp() if hasattr(index, "to_timestamp") else index
    if index.dtype.kind != "M" and index.inferred_type not in ("date", "datetime", "string"):
        return None
    zoned = getattr(index[0], "tzinfo", None) or ZONED.search(str(index[0]))
    try:
        dates = sys.modules["pandas"].to_datetime(index.tolist(), format="ISO8601", utc=bool(zoned))
    except ValueError:
        return None
    return dates.tz_convert(index[0].tzinfo) if isinstance(zoned, tzinfo) else dates


def seconds_of(dates: Any) -> Floats:
    naive = dates.tz_convert(None) if dates.tz else dates
    return naive.to_numpy().astype("M8[us]").view(np.int64) / 1e6  # type: ignore[no-any-return]


def at_dates(X: Any, dates: Any) -> Any:
    """Return the rows of the regressors for these dates, or all the rows if they have no dates."""
    if (own := dates_of(X)) is None or own.equals(dates):
        return X
    advice = "Give it one row for each date of y, or pass X.to_numpy() to pair them by position"
    if not own.is_unique:
        raise DataError(f"X has several rows for {own[own.duplicated()][0]}\n{advice}")
    if (rows := own.get_indexer(dates)).min() < 0:
        raise DataError(f"X has no row for {dates[rows.argmin()]}\n{advice}")
    return X.iloc[rows]


def as_series(y: Any) -> Floats:
    if (dates := dates_of(y)) is not None and not dates.is_monotonic_increasing:
        raise DataError("the dates of the series' index are not oldest first; call sort_index()")
    values = as_floats(y, "the series")
    if values.ndim != 1 and values.shape[1:] != (1,):
        raise DataError(f"expected one series of numbers, found the shape {values.shape}")
    values = values.ravel()
    if (too_large := np.abs(values) > MAX_VALUE).any():
        at = int(too_large.argmax())
        raise BadRowError(f"the value at index {at} is {values[at]}; give NaN for a gap")
    return values


def as_regressors(X: Any, n_rows: int, names: list[str] | None) -> tuple[Floats, list[str]]:
    """A row per value, and the columns' names. These must be `names`, if the model has any yet.

    A data frame or a dict of columns is matched by name, and an array by position.
    """
    by_name = _named_columns(X, n_rows)
    if by_name:
        found = names if names and by_name.keys() == set(names) else list(by_name)
        columns = [as_floats(by_name[name], f"the regressor {name!r}") for name in found]
        if any(column.size != n_rows for column in columns):
            raise DataError(f"every regressor needs {n_rows} values, one per step")
        x = np.column_stack([column.ravel() for column in columns])
    else:
        x = np.empty((n_rows, 0)) if X is None or by_name is not None else as_floats(X, "X")
        if x.ndim < 2:
            x = x.reshape((1, -1) if n_rows == 1 else (-1, 1))
        if x.ndim > 2 or len(x) != n_rows:
            raise DataError(f"X needs {n_rows} rows, one per step, but has the shape {x.shape}")
        is_known = names is not None and len(names) == x.shape[1]
        found = names if names and is_known else [f"x{i + 1}" for i in range(x.shape[1])]
    if names is not None and found != names:
        raise DataError(f"the model's regressors are {names or 'none'}; found {found or 'none'}")
    if len(found) > MAX_REGRESSORS:
        raise DataError(f"found {len(found)} regressors; the limit is {MAX_REGRESSORS}")
    if found and (bad := ~(np.abs(x) <= MAX_VALUE)).any():
        row, column = np.argwhere(bad)[0]
        raise BadRowError(
            f"the regressor {found[column]!r} is {x[row, column]} at index {row}; "
            "regressors must be known and finite, even where the series has a gap"
        )
    return x, found


def _named_columns(X: Any, n_rows: int) -> dict[str, Any] | None:
    is_series = hasattr(X, "iloc") and X.ndim == 1
    if isinstance(X, Mapping) or (is_series and n_rows == 1 and X.index.inferred_type == "string"):
        return {str(key): column for key, column in X.items()}
    if hasattr(X, "columns") or (isinstance(X, list) and X and isinstance(X[0], Mapping)):
        names, columns = in_memory(X).take(slice(None))
        if len(set(names)) < len(names):
            raise DataError("two regressors have one name; rename or drop one")
        return dict(zip(names, columns, strict=True))
    return None
