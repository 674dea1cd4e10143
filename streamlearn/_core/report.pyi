from typing import Any

from streamlearn._core.linear import Scores

class Tally:
    def figures(self) -> dict[str, Any]:
        """The fields of sl_tally."""
    def add(self, scores: Scores, losses: Any, first: int, limit: float) -> int:
        """Count from row `first`; return the row that reaches `limit`, or the number of rows."""

def binarise(scores: Scores, losses: Any) -> memoryview[float]:
    """The signs of the scores. `losses` becomes the mistakes."""

def prediction_lines(scores: Scores, values: Any) -> memoryview: ...
