"""Turns the values and regressors that a caller passes into checked arrays."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from streamlearn._core.arima import MAX_REGRESSORS
from streamlearn.errors import BadRowError, DataError
from streamlearn.io.block import Floats
from streamlearn.io.memory.containers import in_memory
from streamlearn.io.memory.floats import as_floats

MAX_VALUE = 1e300  # the difference of any two must be finite


def as_series(y: Any) -> Floats:
    times = y.index if hasattr(y, "iloc") else None
    if hasattr(times, "month") and not times.is_monotonic_increasing:  # type: ignore[union-attr]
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
