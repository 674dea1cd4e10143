from typing import Any

from streamlearn._core.bayes import Statistics
from streamlearn._core.lock import LockState
from streamlearn._core.name_table import NameSampler

class OneRow:
    """With a gate, a call gives up if another thread is in the way. Without, hold the guard."""

    ranked_for: object
    is_open: bool
    survey: NameSampler | None  # which lists some of the rows that it learns
    """Whether a key that is not known stops `learn`."""
    is_stale: bool
    """Whether the parameters may have changed, which stops `learn` too."""
    def __init__(self, statistics: Statistics, words: dict[int, str], declared: set[Any]) -> None:
        """It notes the words that it meets in `words`. A key that is `declared` is no word."""

    @property
    def n_places(self) -> int: ...
    def add(self, name: str, number: int, bag: int, coding: Any, style: bytes) -> None:
        """Call it for each column, once the statistics have room for it."""

    def __contains__(self, name: str) -> bool: ...
    def rank(self, order: list[int], labels: list[Any], spellings: object) -> None:
        """The classes' numbers and labels, which hold while `spellings` is the same object."""

    def strangers(self, x: Any) -> list[tuple[str, Any, str]]: ...
    def meet_words(self, x: Any) -> bool:
        """Add the new keys if all are counts, and the model has such columns. So does `learn`."""
    def takes(self, x: Any, y: Any, w: float) -> bool: ...
    def learn(self, gate: LockState | None, x: Any, y: Any, w: Any) -> bool: ...
    def probabilities(
        self, gate: LockState | None, x: Any, spellings: object
    ) -> dict[Any, float] | None: ...
