from typing import Any

from streamlearn._core.batch import Batch

MAX_VALUE: float

class MatrixRows:
    def __init__(self, matrix: Any, first: int, end: int) -> None: ...
    def features(self, seed: int) -> Batch | None: ...
    def first_too_large(self) -> tuple[int, int, float] | None: ...
