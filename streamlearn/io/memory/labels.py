"""Labels and weights that come beside their rows, as y and sample_weight."""

import re
import sys
import warnings
from collections.abc import Hashable
from typing import Any
from unicodedata import normalize

import numpy as np
from numpy.typing import NDArray

from streamlearn._core.cells import factorized, is_missing
from streamlearn._core.values import MAX_WEIGHT, plain_value
from streamlearn.errors import BadRowError, DataError
from streamlearn.io.block import Floats
from streamlearn.messages import quoted

NUMBER = re.compile(r"[-+]?(0|[1-9]\d{0,17})(\.\d+)?")


def class_name(label: object) -> str:
    """Return the name of a class, as `Block.categories` spells it; "+1" is "1"."""
    if isinstance(label, bool | np.bool_) or str(label).lower() in ("true", "false"):
        return str(label).lower()
    name = normalize("NFC", str(label).strip())
    if NUMBER.fullmatch(name):
        return name.removeprefix("+").removesuffix(".0")
    return name


def label_name(label: Any) -> str:
    """Return the name of the class of a label that came as y."""
    plain = plain_value(label, "y")
    if not isinstance(label, Hashable):
        raise BadRowError(f"expected one label in y, found {quoted(repr(label))}")
    if is_missing(plain) and not (isinstance(label, str) and label.strip()):
        raise BadRowError(f"expected a label in y, found {label!r} (None, NaN or empty)")
    if isinstance(plain, float) and not plain.is_integer():
        raise BadRowError(
            f"Unknown label type: continuous. y has {plain}, which cannot be a class; "
            "use a regressor, or give the classes as text"
        )
    return class_name(plain)


def as_vector(y: Any, n_rows: int, what: str = "y") -> Any:
    is_mixed = isinstance(y, list) and y and isinstance(y[0], str)
    vector = np.array(y, object) if is_mixed else np.asarray(y)
    if hasattr(y, "filled") and y.mask.any():
        vector = np.where(y.mask, np.array(None), vector)
    if vector.shape == (n_rows, 1) and what == "y":
        category = getattr(sys.modules.get("sklearn.exceptions"), "DataConversionWarning", None)
        message = "A column-vector y was passed when a 1d array was expected"
        warnings.warn(message, category or UserWarning, stacklevel=2)
        vector = vector[:, 0]
    if vector.shape != (n_rows,):
        raise DataError(f"{what} needs one value for each of {n_rows:,} rows, not {vector.shape}")
    if vector.dtype.kind == "c":
        raise DataError("Complex data not supported")
    return vector


def require_same_order(X: Any, name: str = "X", /, **beside: Any) -> None:
    """Raise if a pandas Series has the index of X in another order, as rows pair by position.

    Aligning them would be as wrong where the Series was made from values, with a fresh index.
    """
    if isinstance(X, dict):  # of columns, which pair with the first Series among them
        columns = {f"{name}[{key!r}]": v for key, v in X.items() if hasattr(type(v), "iloc")}
        if columns:
            first = next(iter(columns))
            require_same_order(columns.pop(first), first, **columns, **beside)
        return
    index = getattr(X, "index", None) if hasattr(type(X), "iloc") else None
    for what, series in beside.items():
        if index is None or not hasattr(type(series), "iloc") or len(series) != len(index):
            continue
        if not index.equals(series.index) and index.isin(series.index).all():
            raise DataError(
                f"{name} and {what} have the same index in different orders. Pass "
                f"{what}.loc[{name}.index] to pair rows by the index, or {what}.to_numpy() to "
                "pair them by position"
            )


def class_codes(y: Any) -> tuple[Any, list[Any]]:
    """Return each label's code, and each code's label."""
    is_whole = np.can_cast(y.dtype, np.intp)
    if is_whole and len(y) > 64 and int(y.max()) - int(y.min()) < 1 << 16:
        least = int(y.min())
        offsets = y.astype(np.intp) - least
        present = np.bincount(offsets) > 0
        labels = (np.flatnonzero(present) + least).astype(y.dtype)
        return (np.cumsum(present) - 1)[offsets], labels.tolist()
    return factorized(y.tolist())


def as_numbers(values: Any, what: str) -> Floats:
    try:
        return np.asarray(values, float)
    except (TypeError, ValueError) as error:
        raise BadRowError(f"expected numbers in {what}, but {error}") from None


def as_regression_targets(y: Any) -> Floats:
    numbers = as_numbers(y, "y")
    if not (good := np.isfinite(numbers)).all():
        row = int(good.argmin())
        raise BadRowError(f"y:row {row + 1}: expected a finite number, found {quoted(str(y[row]))}")
    return numbers


def as_weights(weights: Any, n_rows: int) -> Floats:
    weights = np.full(n_rows, weights) if np.isscalar(weights) else weights
    numbers = as_numbers(as_vector(weights, n_rows, "sample_weight"), "sample_weight")
    if not (good := (numbers >= 0) & (numbers <= MAX_WEIGHT)).all():
        row = int(good.argmin())
        raise BadRowError(
            f"sample_weight:row {row + 1}: expected a weight from 0 to {MAX_WEIGHT:g}, "
            f"found {numbers[row]}"
        )
    return numbers


def label_array(labels: list[Any]) -> NDArray[Any]:
    """Return an array of numbers or booleans if all labels have one such type, else of objects."""
    if len(kinds := set(map(type, labels))) == 1 and kinds <= {bool, int, float}:
        return np.array(labels)
    return np.fromiter(labels, object, len(labels))


def unboxed(label: Any) -> Any:
    return label.item() if isinstance(label, np.generic) else label


def as_number(text: Any, what: str) -> float:
    return float(as_numbers(text, what))


def one_row_matrix(row: Any) -> Any:
    return (row if hasattr(row, "reshape") else as_numbers(row, "the row")).reshape(1, -1)


def storable(label: Any) -> Any:
    return plain_value(label, "y")
