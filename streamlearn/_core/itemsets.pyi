from array import array
from collections.abc import Callable, Iterable, Iterator
from typing import Any

N_PARTITIONS: int

def one_spelling(text: str) -> str:
    """Join accents to their letters, and replace no-break spaces with plain ones."""

class Items:
    """Names with their numbers and counts, and a stream of baskets in those numbers."""

    n_baskets: int
    def __len__(self) -> int: ...
    def number(self, name: str) -> int:
        """Adds the name if it is new. A blank one gets -1."""
    def add_numbered(self, stream: Any) -> None:
        """Int32 numbers, with -1 after each basket."""
    def add_basket(self, basket: Iterable[Any], name_of: Callable[[Any], str]) -> None: ...
    def add_lines(self, text: bytes, separator: str, quotes: bool) -> tuple[int, int]:
        """Returns how many lines it left out for an open quote, and the first of them."""
    def add_purchases(self, purchases: bytes) -> None: ...
    def vocabulary(self) -> bytes: ...
    def stream(self) -> bytes: ...
    def add_candidates(self, vocabulary: bytes, least: int) -> None: ...
    def count(self, vocabulary: bytes) -> None: ...
    def frequent(self, least: int) -> dict[str, int]: ...
    def renumbered(self, vocabulary: bytes, stream: bytes, chunk_bytes: int) -> list[bytes]:
        """Translate another vocabulary's stream to this one's numbers, in chunks of baskets."""

def purchases(baskets: list[str], items: list[str]) -> bytes: ...
def partitioned(purchases: bytes, seed: int) -> list[bytes]:
    """Split purchases into `N_PARTITIONS` parts, keeping each basket whole."""

class Itemsets:
    def __init__(self, counts: array[int], max_length: int, max_results: int) -> None:
        """`counts` has the number of baskets, then the count of each item."""
    def search(self, baskets: bytearray, least: int, share: float = 1) -> bool:
        """As `sl_search` says. False if there are too many sets."""
    def forget_counts(self) -> None: ...
    def frequent(self, least: int) -> Results: ...

class Results:
    """Itemsets or rules, in order. Item i is shown by the `places[i]`-th name."""

    def __len__(self) -> int: ...
    def rules(self, min_length: int, confidence: float) -> Results | None:
        """Return the rules of these itemsets, or None if there are too many."""
    def rows(
        self, indices: Iterable[int], places: array[int], names: list[str]
    ) -> Iterator[tuple[Any, ...]]: ...
    def lines(
        self, start: int, end: int, places: array[int], ends: array[int], text: bytes
    ) -> bytes: ...
