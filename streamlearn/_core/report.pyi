"""A function that takes `scores` and `first` covers the rows from `first` to `scores.n_done`."""

from collections.abc import Iterable
from typing import Any

from streamlearn._core.batch import Batch
from streamlearn._core.linear import Scores

class ProgressTotals:
    def __init__(self, **start: float) -> None: ...
    def fields(self) -> dict[str, Any]:
        """The fields of sl_progress."""
    def add(self, scores: Scores, first: int, losses: Any, limit: float) -> int:
        """Count rows; return the one that reaches `limit`, or the end."""

def find_label(batch: Batch, first: int, one: float, other: float) -> int:
    """The next row that has either label, or the number of rows."""

def weigh_class(batch: Batch, label: float, factor: float) -> None:
    """Multiply the importance of the rows to learn that have this label."""

def binarise(scores: Scores, first: int, losses: Any) -> memoryview[float]:
    """The signs of the scores. `losses` becomes the mistakes."""

def number_lines(scores: Scores, first: int, values: Any) -> bytes: ...

class ClassLabels:
    names: tuple[str, ...]
    def __init__(self, names: Iterable[str], first_label: int) -> None: ...
    def choose(
        self, scores: Scores, first: int, values: Any
    ) -> tuple[memoryview[float], memoryview[float]]:
        """The index of each row's highest value, and whether that is a mistake."""
    def probabilities(
        self, scores: Scores, first: int
    ) -> tuple[memoryview[float], tuple[float, float]]:
        """Also gives the summed log loss of the learnt rows, and that of the held-out ones."""
    def choice_lines(self, scores: Scores, first: int, choices: Any) -> bytes: ...
    def value_lines(self, scores: Scores, first: int, values: Any, indented: bool) -> bytes: ...
