"""What mining needs from an input, and baskets from in-memory lists."""

import math
import re
from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from itertools import islice, pairwise
from numbers import Integral, Real
from typing import Any

from streamlearn._core.itemsets import Items
from streamlearn.errors import BadRowError, DataError

PIECE_BASKETS = 1 << 15


class Baskets:
    names: Sequence[str] = ("X",)
    paths: Sequence[str] = ()
    description = "a list of baskets"  # of how the input is understood
    progress: float | None = None
    notes: Sequence[str] = ()  # on files that were skipped
    threads = 1
    n_skipped = 0
    first_skipped: BadRowError | None = None

    def pieces(self) -> Generator[Items, None, None]:
        """Make one pass, and yield some thousands of baskets at a time."""
        raise NotImplementedError


class BasketLists(Baskets):
    def __init__(self, baskets: Iterator[Any]) -> None:
        self._baskets = baskets

    def pieces(self) -> Generator[Items, None, None]:
        done = 0
        while True:
            piece = Items()
            for basket in islice(self._baskets, PIECE_BASKETS):
                try:
                    if type(basket) is not list and not is_basket(basket):
                        raise DataError(f"expected a list of items, found {basket!r:.60}")
                    piece.add_basket(basket, item_name)
                except (DataError, UnicodeError) as error:
                    row = done + piece.n_baskets + 1
                    raise BadRowError(f"{self.names[0]}:row {row}: {error}") from None
            if not piece.n_baskets:
                return
            done += piece.n_baskets
            yield piece


def is_basket(row: Any) -> bool:
    """Whether it is a collection of items, and not a text, a row of a table or a whole table."""
    is_table = hasattr(row, "_asdict") or hasattr(row, "columns") or getattr(row, "ndim", 1) != 1
    return isinstance(row, Iterable) and not (is_table or isinstance(row, str | bytes | Mapping))


def are_padded(rows: Sequence[Sequence[str]]) -> bool:
    """Whether some rows of cells stop short, and none has a gap."""
    has_gap = any(after and not cell for row in rows for cell, after in pairwise(row))
    return not has_gap and not all(map(all, rows))


def often_repeat(rows: Sequence[Sequence[str]]) -> bool:
    """Whether most rows have equal cells, as a table's answers do and a basket's items do not."""
    filled = (list(filter(None, row)) for row in rows)
    return 2 * sum(len(set(cells)) < len(cells) for cells in filled) > len(rows)


def share_words(rows: Sequence[Sequence[str]]) -> bool:
    """Whether all cells are words, and most that recur do so in several columns, as items do.

    Survey answers on one scale recur so too, but they are few, and often repeat within a row.
    """
    counts = Counter(cell for row in rows for cell in row if cell)
    if any(re.fullmatch(r"[-+.,\d]+", cell) for cell in counts):
        return False
    n_columns = Counter(cell for column in zip(*rows, strict=True) for cell in set(column) if cell)
    recurring = [cell for cell, count in counts.items() if count > 1]
    never_repeat = len(rows) >= 20 and not any(often_repeat([row]) for row in rows)
    are_many = len(recurring) > 10 or never_repeat
    return are_many and 2 * sum(n_columns[cell] > 1 for cell in recurring) > len(recurring)


def joining_mark(cells: Iterable[str], marks: str) -> str | None:
    """Return the first of `marks` that splits these cells into lists of items.

    Such lists vary in length, and have fewer distinct members than there are distinct lists.
    Cells such as "Paris, France" and "Smith, Jo" do not qualify.
    """
    different = set(cells)
    for mark in filter("".join(different).__contains__, marks):
        lists = [cell.split(mark) for cell in different]
        members = [member.strip() for each in lists for member in each]
        lengths = Counter(map(len, lists))
        is_varied = 5 * max(lengths.values()) <= 4 * len(lists)
        if is_varied and len(set(members)) < len(lists):
            return mark
    return None


def is_bracketed(text: str) -> bool:
    return text[:1] + text[-1:] in ("[]", "{}")


def item_name(item: Any) -> str:
    """Return an item as text. As in a table, 3 and 3.0 are one item, and None or NaN is none."""
    if type(item) is int:
        return str(item)
    if isinstance(item, Real) and not isinstance(item, Integral):
        number = float(item)
        return "" if math.isnan(number) else str(int(number) if number.is_integer() else item)
    if isinstance(item, list | dict | set):
        raise DataError(f"expected an item, found {item!r:.60}")
    if isinstance(item, bytes):
        return item.decode()
    return "" if item is None or type(item).__name__ in ("NAType", "NaTType") else str(item)
