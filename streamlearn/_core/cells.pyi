from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamlearn._core.table import Table

class Walker:
    places: dict[str, int]
    def __init__(
        self, places: dict[str, int], place_of: Callable[[str], str], is_closed: bool = False
    ) -> None: ...

def is_missing(value: object) -> bool: ...
def columns_of(rows: Sequence[Any], most: int) -> dict[str, list[Any]] | None: ...
def factorized(values: list[Any]) -> tuple[NDArray[np.int32], list[Any]]: ...
def set_objects(table: Table, index: int, values: list[Any], name: str) -> None: ...
