"""What a user can say about which rules are wanted, and about what makes a basket."""

import os
from collections.abc import Sequence
from numbers import Integral, Real
from typing import NamedTuple

from streamlearn.errors import SettingsError
from streamlearn.files import StrPath

SUPPORT, CONFIDENCE, MAX_LENGTH, MAX_RESULTS, BINS = 0.01, 0.5, 10, 5_000_000, 4
LAYOUTS = ("baskets", "table", "one-hot")


class Settings(NamedTuple):
    support: float
    confidence: float
    min_length: int
    max_length: int
    max_results: int
    temp_dir: StrPath | None

    def check(self) -> None:
        for name, lowest in ("support", "above 0"), ("confidence", "at least 0"):
            share = getattr(self, name)
            if not (isinstance(share, Real) and 0 <= float(share) <= 1 and self.support):
                raise SettingsError(
                    f"{name} must be {lowest} and at most 1, such as 0.05 for 5%; found {share!r}"
                )
        _check_count("max_length", self.max_length, 1_000_000)
        _check_count("min_length", self.min_length, self.max_length)
        _check_count("max_results", self.max_results, 1_000_000_000)
        if self.temp_dir and not os.path.isdir(self.temp_dir):
            raise SettingsError(f"{self.temp_dir}: no such folder for temporary files")


class Layout(NamedTuple):
    """The fields that are lists name columns."""

    kind: str | None
    basket: Sequence[str]
    item: Sequence[str]
    numeric: Sequence[str]
    categorical: Sequence[str]
    ignore: Sequence[str]
    bins: int

    @property
    def columns(self) -> list[str]:
        return [*self.basket, *self.item, *self.numeric, *self.categorical, *self.ignore]

    def check(self) -> None:
        if self.kind not in (None, *LAYOUTS):
            raise SettingsError(f"layout must be one of {', '.join(map(repr, LAYOUTS))}")
        _check_count("bins", self.bins, 1000)
        if self.kind == "baskets" and self.columns:
            raise SettingsError("--layout baskets has no columns to name")
        if self.item and (self.kind or self.numeric or self.categorical or self.ignore):
            raise SettingsError(
                "--item names all the columns that give items, so it does not go with --layout, "
                "--numeric, --categorical or --ignore"
            )
        if self.basket and not self.item:
            raise SettingsError("--basket needs --item, the column that names each row's item")


def _check_count(name: str, count: object, most: int) -> None:
    if not (isinstance(count, Integral) and 1 <= int(count) <= most):
        raise SettingsError(f"{name} must be a whole number from 1 to {most:,}; found {count!r}")
