"""Itemsets and rules as Python objects and as CSV."""

from array import array
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import accumulate
from typing import Any, BinaryIO, NamedTuple, TypeVar, overload

from streamlearn._core.itemsets import Results
from streamlearn.atomic_write import StrPath, replacing
from streamlearn.io.pipeline import default_threads, ordered_map

Row = TypeVar("Row")
LINES_AT_A_TIME = 4096


class Itemset(NamedTuple):
    """A set of items that often occur together.

    Attributes
    ----------
    items : tuple of str
        The items, in alphabetical order.
    support : float
        The fraction of baskets that hold all of them.
    baskets : int
        The number of such baskets.
    """

    items: tuple[str, ...]
    support: float
    baskets: int


class Rule(NamedTuple):
    """An association rule: baskets with the antecedent tend to hold the consequent too.

    Attributes
    ----------
    antecedent : tuple of str
        The items of the condition, in alphabetical order. It may be empty.
    consequent : str
        The item that the rule predicts.
    support : float
        The fraction of baskets that hold both the antecedent and the consequent.
    confidence : float
        The fraction of the baskets with the antecedent that also hold the consequent.
    lift : float
        The confidence divided by the consequent's own support. It is 1 if they are independent.
    """

    antecedent: tuple[str, ...]
    consequent: str
    support: float
    confidence: float
    lift: float


class ResultRows(Sequence[Row]):
    """A read-only sequence of itemsets or rules, which take 16 bytes each until they are read."""

    def __init__(self, row_type: Any, results: Results, items: list[str]) -> None:
        self._type, self._results, self._names = row_type, results, sorted(items)
        places = {name: place for place, name in enumerate(self._names)}
        self._places = array("I", [*map(places.__getitem__, items), 0])  # never an empty buffer

    def __len__(self) -> int:
        return len(self._results)

    def _rows(self, indices: range) -> Iterator[Row]:
        rows = self._results.rows(indices, self._places, self._names)
        return map(partial(tuple.__new__, self._type), rows)

    def __iter__(self) -> Iterator[Row]:
        return self._rows(range(len(self)))

    @overload
    def __getitem__(self, index: int) -> Row: ...
    @overload
    def __getitem__(self, index: slice) -> list[Row]: ...
    def __getitem__(self, index: int | slice) -> Row | list[Row]:
        chosen = range(len(self))[index]
        if isinstance(chosen, range):
            return list(self._rows(chosen))
        return next(self._rows(range(chosen, chosen + 1)))

    def __repr__(self) -> str:
        first = "".join(f"\n  {row}" for row in self[:5])
        return f"<{len(self):,} {self._type.__name__.lower()}s{first}>"

    def to_csv(self, path: StrPath) -> None:
        """Write the rows to a CSV file, as `streamlearn rules` does.

        Parameters
        ----------
        path : path
            The file, which is replaced only once it is complete. "-" is standard output.
        """
        with replacing(path) as file:
            self.write(file)

    def write(self, file: BinaryIO, threads: int | None = None) -> None:
        """Write the rows as CSV to an open file.

        Parameters
        ----------
        file : binary file
            It is left open.
        threads : int, optional
            The number of threads that format the rows. By default, one for each core, up to 8.
        """
        names = map(_printable, self._names) if file.isatty() else self._names
        texts = [_quoted_item(name).replace('"', '""').encode() for name in names]
        spelling = self._places, array("Q", accumulate(map(len, texts), initial=0)), b"".join(texts)

        def lines(start: int) -> bytes:
            return self._results.lines(start, start + LINES_AT_A_TIME, *spelling)

        file.write(f"{','.join(self._type._fields)}\n".encode())
        starts = range(0, len(self), LINES_AT_A_TIME)
        threads = (threads or default_threads()) if len(starts) > 4 else 1
        with closing(ordered_map(lines, starts, threads)) as chunks:
            file.writelines(chunks)


class Rules(ResultRows[Rule]):
    """A sequence of `Rule`, by falling lift.

    Attributes
    ----------
    itemsets : sequence of Itemset
        All frequent itemsets, by falling support.
    n_baskets : int
        The number of baskets in the input.
    read_as : str
        How the input was understood.
    """

    def __init__(
        self, rules: Results, itemsets: Results, items: list[str], n_baskets: int, read_as: str
    ) -> None:
        super().__init__(Rule, rules, items)
        self.itemsets: ResultRows[Itemset] = ResultRows(Itemset, itemsets, items)
        self.n_baskets, self.read_as = n_baskets, read_as


def _quoted_item(name: str) -> str:
    """Quote an item that is ambiguous in a list, or that a spreadsheet would run as a formula."""
    is_plain = name[0] not in "=+-@" and "," not in name and '"' not in name and name.isprintable()
    return name if is_plain else '"' + name.replace('"', '""') + '"'


def _printable(name: str) -> str:
    return "".join(each if each.isprintable() else "\ufffd" for each in name)
