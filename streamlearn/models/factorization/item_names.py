"""The names of the items that a model has met, which it needs to recommend them."""

import json
import warnings
from collections.abc import Iterable
from typing import Any, Self

from streamlearn.io.model_file import ModelFile
from streamlearn.saved import check_shape
from streamlearn.text import quoted

MAX_ITEMS, MAX_CHARACTERS = 1_000_000, 64_000_000


class ItemNames:
    """Past a limit it gives up, since a choice among some of the items would pass for the best."""

    def __init__(self, column: str) -> None:
        self.column, self.names = column, set[str]()
        self.is_whole, self._characters = True, 0

    def add(self, names: Iterable[str]) -> None:
        if not (self.is_whole and (new := set(names) - self.names)):
            return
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
        """In order of spelling, which tells nothing of who had which."""
        names = json.dumps(sorted(self.names), separators=(",", ":")).encode()
        return {"column": self.column, "is_whole": self.is_whole}, {"items": names}

    @classmethod
    def restored(cls, about: dict[str, Any], file: ModelFile) -> Self:
        catalogue = cls(about["column"])
        check_shape(names := json.loads(bytes(file.read("items"))), [str.encode], "items")
        catalogue.add(names)
        catalogue.is_whole = about["is_whole"]
        return catalogue
