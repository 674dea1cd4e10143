"""The parameters in which a user names columns, for any model of a table."""

from collections.abc import Mapping, Sequence
from typing import Any

Names = Sequence[str] | None
KINDS = {name: name for name in ("numeric", "categorical", "mixed", "text", "date")}
KINDS |= {"lists": "list", "ignore": "ignored"}


def as_names(value: Any) -> list[str]:
    if isinstance(value, set | frozenset):  # in the order in which it is saved
        value = sorted(value)
    return [value] if isinstance(value, str) else list(map(str, () if value is None else value))


def named_columns(params: Mapping[str, Any]) -> list[str]:
    return [name for option in KINDS for name in as_names(params[option])]


def declared_kinds(params: Mapping[str, Any]) -> dict[str, list[str]]:
    """As `infer_schema` takes them."""
    return {kind: as_names(params[option]) for option, kind in KINDS.items()}
