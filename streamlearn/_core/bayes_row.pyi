from typing import Any

from streamlearn._core.bayes import Statistics
from streamlearn._core.name_table import NameSampler
from streamlearn._core.server import Server

class BayesServer(Server):
    sampler: NameSampler | None  # which lists the features of some of the rows that it learns
    def __init__(
        self, statistics: Statistics, words: dict[int, str], declared: set[Any], is_open: bool
    ) -> None:
        """It notes the words that it meets in `words`. A key that is `declared` is no word."""

    @property
    def n_places(self) -> int: ...
    def add(self, name: str, number: int, bag: int, coding: Any, style: bytes) -> None:
        """Call it for each column, once the statistics have room for it."""

    def follow(self, learner: Any) -> None:
        """Take the learner's present classes."""

    def new_keys(self, x: Any) -> dict[str, Any]: ...
    def add_words(self, x: Any) -> bool:
        """Add the new keys if all are counts, and the model has such columns. So does `learn`."""

    def takes(self, x: Any) -> bool:
        """Return whether x is a dict whose known keys are all good."""
