"""The names of the items that a model has met, which it needs to recommend them."""

import json
import warnings
from collections.abc import Iterable
from typing import Annotated, Any, Self

from msgspec import Meta, convert
from msgspec.json import decode

from streamlearn.io.model_file import ModelFile
from streamlearn.messages import quoted

MAX_ITEMS, MAX_CHARACTERS = 1_000_000, 64_000_000


class ItemNames:
    """Past a limit it keeps none, since the best of some items may not be the best of all."""

    def __init__(self, column: str) -> None:
        self.column, self.names = column, set[str]()
        self.is_whole, self._characters = True, 0

    def add(self, names: Iterable[str]) -> None:
        if not self.is_whole:
            return
        new = set(names) - self.names
        self.names |= new
        self._characters += sum(map(len, new))
        if len(self.names) > MAX_ITEMS or self._characters > MAX_CHARACTERS:
            self.names, self.is_whole = set(), False
            warnings.warn(
                f"column {quoted(self.column)} has over {MAX_ITEMS:,} items, or "
                f"{MAX_CHARACTERS:,} characters of their names, so the model keeps none; "
                "give recommend the items to choose from",
                stacklevel=2,
            )

    def saved(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The names are sorted, so that their order does not show which user had which item."""
        names = json.dumps(sorted(self.names), separators=(",", ":")).encode()
        return {"column": self.column, "is_whole": self.is_whole}, {"items": names}

    @classmethod
    def restored(cls, about: dict[str, Any], file: ModelFile) -> Self:
        items = cls(convert(about["column"], str))
        items.add(decode(file.read("items"), type=list[Annotated[str, Meta(min_length=1)]]))
        items.is_whole = convert(about["is_whole"], bool)
        return items
