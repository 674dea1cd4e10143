"""The parameters of `rules`: which rules are wanted, and what makes a basket."""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

from streamlearn.atomic_write import StrPath
from streamlearn.errors import SettingsError
from streamlearn.messages import option
from streamlearn.parameters import Choice, Integer, Names, Real

SUPPORT, CONFIDENCE, MAX_LENGTH, MAX_RESULTS, BINS = 0.01, 0.5, 10, 5_000_000, 4
LAYOUTS = ("baskets", "table", "one-hot")


class _Fraction(Real):
    def __init__(self, above: bool) -> None:
        super().__init__(0, 1, above)
        self.description += ", such as 0.05 for 5%"


class MiningSettings(NamedTuple):
    support: float
    confidence: float
    min_length: int
    max_length: int
    max_results: int
    temp_dir: StrPath | None

    def checked(self) -> "MiningSettings":
        """Return the settings as plain Python values, or raise an error that names a wrong one."""
        if self.temp_dir and not os.path.isdir(self.temp_dir):
            raise SettingsError(f"{self.temp_dir}: no such folder for temporary files")
        max_length = Integer(1, 1_000_000).check("max_length", self.max_length)
        return MiningSettings(
            _Fraction(above=True).check("support", self.support),
            _Fraction(above=False).check("confidence", self.confidence),
            Integer(1, max_length).check("min_length", self.min_length),
            max_length,
            Integer(1, 1_000_000_000).check("max_results", self.max_results),
            self.temp_dir,
        )


class BasketLayout(NamedTuple):
    """What makes a basket. The fields that are lists name columns."""

    kind: str | None
    bins: int
    basket: Sequence[str]
    item: Sequence[str]
    numeric: Sequence[str]
    categorical: Sequence[str]
    ignore: Sequence[str]

    @property
    def columns(self) -> list[str]:
        return [*self.basket, *self.item, *self.numeric, *self.categorical, *self.ignore]


def basket_layout(kind: str | None, bins: int, *columns: Any) -> BasketLayout:
    """Check the fields of a `BasketLayout`. Columns may be None, a name, a number or a list."""
    kind = None if kind is None else Choice(*LAYOUTS).check("layout", kind)
    names = (
        Names().check(field, [given] if isinstance(given, int) else given or ())
        for field, given in zip(BasketLayout._fields[2:], columns, strict=True)
    )
    layout = BasketLayout(kind, Integer(1, 1000).check("bins", bins), *names)
    if kind == "baskets" and layout.columns:
        raise SettingsError(f"{option('layout', kind)} has no columns to name")
    if layout.item and (kind or layout.numeric or layout.categorical or layout.ignore):
        others = ", ".join(map(option, ["layout", "numeric", "categorical"]))
        raise SettingsError(
            f"{option('item')} names all the columns that give items, so it does not go with "
            f"{others} or {option('ignore')}"
        )
    if layout.basket and not layout.item:
        raise SettingsError(
            f"{option('basket')} needs {option('item')}, the column that names each row's item"
        )
    return layout
