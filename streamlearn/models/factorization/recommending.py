"""Each user's best items.

The score of a row that joins a user's columns to an item's is the sum of their own scores, less one
intercept, plus the product of their summed factors. So each side is put through the model once.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamlearn._core.batch import Batch
from streamlearn.errors import DataError, SettingsError
from streamlearn.features.targets import Classes
from streamlearn.io.batch_arrays import hashes_of
from streamlearn.io.block import Block, Floats, Header
from streamlearn.io.column_names import ITEM_NAMES, USER_NAMES
from streamlearn.io.memory.containers import table_of
from streamlearn.io.memory.forms import is_empty, is_files
from streamlearn.io.memory.source import table_source
from streamlearn.io.options import ReadOptions
from streamlearn.io.source import Source
from streamlearn.messages import listed, option, quoted
from streamlearn.models.factorization.columns import column_for
from streamlearn.models.factorization.item_names import MAX_ITEMS
from streamlearn.models.factorization.learner import FactorLearner

NO_KEYS = np.empty(0, np.uint64)
SCORES_AT_ONCE = 1 << 20
_WHOLE = re.compile(r"0|-?[1-9][0-9]{0,18}")
Keys = NDArray[np.uint64]  # the hashes of names, by which two spellings of one are equal


class Recommendation(NamedTuple):
    """An item for a user.

    Attributes
    ----------
    item : str or int
        Its name.
    prediction : float
        The rating, or the probability of the positive class.
    """

    item: Any
    prediction: float


class Side(NamedTuple):
    """Some users or some items, each once, in the order of their keys if they are items."""

    names: NDArray[Any]
    keys: Keys
    scores: NDArray[np.float32]
    factors: NDArray[np.float32]
    columns: frozenset[str]  # those that count in the scores

    def taken(self, places: NDArray[np.intp]) -> "Side":
        return Side._make([*(part[places] for part in self[:-1]), self.columns])


class Choices(NamedTuple):
    """For some users, a run each, with the best first."""

    users: NDArray[np.intp]  # places in the two sides
    items: NDArray[np.intp]
    ranks: NDArray[np.intp]
    predictions: Floats


def block_of(columns: Mapping[Any, Any], what: str) -> Block:
    names = list(map(str, columns))
    cells = list(map(list, columns.values()))
    return Block(Header(names), table_of(names, cells, len(cells[0])), what)


class Recommender:
    """A view of a model. The caller keeps the model from changing."""

    def __init__(self, learner: FactorLearner, user: str | None) -> None:
        self._learner, schema = learner, learner.encoder.schema
        item = column_for(learner.params["item"], ITEM_NAMES, schema)
        others = [name for name in schema.names() if name != item]
        user = column_for(others[0] if len(others) == 1 else user, USER_NAMES, schema)
        if item is None or user is None:
            raise SettingsError(
                "this model does not know which columns of a table hold the users and the items\n"
                f"Train it with {option('user', 'COLUMN')} and {option('item', 'COLUMN')}"
            )
        self.user, self.item = user, item
        self._kept: Side | None = None
        self._whole: tuple[Side, bool] | None = None
        self._encodings: dict[tuple[str, ...], Callable[[Block], Batch]] = {}

    def _encoded(self, block: Block, names: Sequence[str]) -> Batch:
        """The features of these columns alone."""
        if (key := tuple(names)) not in self._encodings:
            self._encodings[key] = self._learner.encoder.only(names)
        return self._encodings[key](block)

    def keys(self, block: Block, *columns: str) -> list[Keys]:
        """For each of these columns of names. Rows that lack one leave the block."""
        for column in columns:
            block.rows = block.rows[block.table.codes(block.index(column), block.rows)[0] >= 0]
        return [hashes_of(self._encoded(block, [name])).astype(np.uint64) for name in columns]

    def side(self, block: Block, column: str, alone: bool = False) -> Side:
        """Unless `column` counts `alone`, so do the model's other columns that the block has."""
        other = self.item if column == self.user else self.user
        found = [
            n for n in self._learner.encoder.schema.names() if block.header.find(n) is not None
        ]
        self.keys(block, column)
        batch = self._encoded(
            block, used := [column] if alone else [n for n in found if n != other]
        )
        names = block.table.strings(block.index(column), block.rows, as_names=True)
        scores, factors = self._learner.ready_engine().learner.embed(batch)
        [keys] = self.keys(block, column)
        return Side(np.array(names, object), keys, scores, factors, frozenset(used))

    def items(self, sides: Iterable[Side]) -> Side:
        items = joined(sides, MAX_ITEMS)
        return items.taken(np.argsort(items.keys))

    def read(self, source: Source, column: str) -> Iterator[Side]:
        """In a log of users and items, other columns may be about either, so they do not count."""

        def side(block: Block) -> Side:
            if not block.header.named and len(block.header.names) == 1:  # a bare list of names
                block.header = Header([column])
            self._learner.encoder.schema.align(block)
            is_log = all(block.header.find(name) is not None for name in (self.user, self.item))
            return self.side(block, column, is_log)

        is_empty = True
        for found in source.map(side):
            is_empty &= not len(found.keys)
            yield found
        if is_empty:
            raise DataError(f"{source.name}: it has no names in column {quoted(column)}")

    def named(self, column: str, names: Any) -> Side:
        return self.side(block_of({column: names}, column), column)

    def count_new(self, users: Side) -> int:
        """Those that the model has not met."""
        if len(users.columns) > 1:
            users = self.named(self.user, users.names)
        return int(np.count_nonzero(~users.factors.any(axis=1)))

    def are_whole(self, items: Side) -> bool:
        """Whether all their names are whole numbers, and so are best given back as such."""
        if self._whole is None or self._whole[0] is not items:
            self._whole = items, all(map(_WHOLE.fullmatch, items.names))
        return self._whole[1]

    def kept_items(self) -> Side:
        if self._kept is None:
            known = self._learner.item_names
            if not (known and known.names):
                raise SettingsError(
                    "this model holds no names of items\n"
                    f"Give the items to choose from with {option('items')}, "
                    f"or train it without {option('names', False)}"
                )
            block = block_of({self.item: sorted(known.names)}, "the model's items")
            self._kept = self.items([self.side(block, self.item)])
        return self._kept

    def seen(self, source: Source, users: Side) -> Keys:
        """The source's pairs of these users, each as user << 32 | item."""
        wanted = np.sort(users.keys)

        def pairs(block: Block) -> Keys:
            self._learner.encoder.schema.align(block)
            who, what = self.keys(block, self.user, self.item)
            return (who << np.uint64(32) | what)[_places(wanted, who)[1]]

        return np.sort(np.concatenate([NO_KEYS, *source.map(pairs)]))

    def best(
        self, users: Side, items: Side, top: int, barred: Keys, seen: Keys
    ) -> Iterator[Choices]:
        """Without the `barred` items, and the `seen` pairs."""
        if twice := users.columns & items.columns:
            raise DataError(
                f"both the users and the items give {listed(sorted(twice))}; "
                "leave each such column out of one of them"
            )
        learner, n_items = self._learner, len(items.keys)
        classes = learner.target if isinstance(learner.target, Classes) else None
        positive = classes.positive if classes else 1
        sign = np.float32(1 if positive else -1)  # a score speaks for class number 1
        costs = -sign * items.scores
        places, found = _places(items.keys, barred)
        costs[places[found]] = np.inf
        top, step = min(top, n_items), SCORES_AT_ONCE // n_items + 1
        for first in range(0, len(users.keys), step):
            some = slice(first, first + step)
            table = (-sign * users.factors[some]) @ items.factors.T
            table += costs
            rows, keys = _pairs_of(users.keys[some], seen)
            places, found = _places(items.keys, keys)
            table[rows[found], places[found]] = np.inf
            chosen = np.argpartition(table, top - 1, axis=1)[:, :top]
            least = np.take_along_axis(table, chosen, 1)
            order = np.lexsort((chosen, least))
            chosen, least = (np.take_along_axis(each, order, 1) for each in (chosen, least))
            rows, ranks = np.nonzero(least < np.inf)
            own = users.scores[some] - np.float32(learner.engine.learner.state["intercept"])
            values = learner.link((own[rows] - sign * least[rows, ranks])[:, None])
            values = values[:, positive] if classes else values
            yield Choices(first + rows, chosen[rows, ranks], ranks + 1, values)


def joined(sides: Iterable[Side], most: int | None = None) -> Side:
    """The first row of each name. Repeats are dropped as they pile up."""
    parts: list[Side] = []

    def distinct() -> Side:
        *arrays, columns = zip(*parts, strict=True)
        whole = Side._make([*map(np.concatenate, arrays), frozenset().union(*columns)])
        firsts = np.sort(np.unique(whole.keys, return_index=True)[1])
        if most and len(firsts) > most:
            raise DataError(f"there are over {most:,} items to choose from, which is the limit")
        return whole.taken(firsts)

    for side in sides:
        parts.append(side)
        if sum(len(part.keys) for part in parts) > 2 * len(parts[0].keys):
            parts = [distinct()]
    if not any(len(part.keys) for part in parts):
        raise DataError("the list of users or of items has no names")
    return distinct()


def _places(ordered: Keys, keys: Keys) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
    """Where each key is among the ordered ones, and whether it is there at all."""
    places = np.minimum(ordered.searchsorted(keys), len(ordered) - 1)
    return places, ordered[places] == keys


def _pairs_of(users: Keys, seen: Keys) -> tuple[NDArray[np.intp], Keys]:
    """For each seen pair of these users, the user's place and the item's key."""
    low, shifted = np.uint64(0xFFFFFFFF), users << np.uint64(32)
    starts = seen.searchsorted(shifted)
    counts = seen.searchsorted(shifted | low, "right") - starts
    at = np.repeat(starts - (np.cumsum(counts) - counts), counts) + np.arange(counts.sum())
    return np.repeat(np.arange(len(users)), counts), seen[at] & low


def recommend_one(
    view: Recommender, user: Any, top: int, exclude: Any, items: Any
) -> list[Recommendation]:
    """See `FactorModel.recommend`."""
    row = dict(user) if hasattr(user, "keys") else {view.user: user}
    _require_names([row.get(view.user)], "user")
    asked = view.side(block_of({k: [v] for k, v in row.items()}, "user"), view.user)
    if not len(asked.keys):
        raise DataError("user: it is missing; give a name, even one that is new")
    if items is None:
        choice = view.kept_items()
    elif _is_table(items):
        offered = table_source(items, ReadOptions(), [view.item])
        choice = view.items(view.read(offered, view.item))
    else:
        choice = view.items([view.named(view.item, _listed(items, "items"))])
    barred = seen = NO_KEYS
    if exclude is not None and not _is_table(exclude):
        barred = view.named(view.item, _listed(exclude, "exclude")).keys
    elif exclude is not None and not is_empty(exclude):
        pairs = table_source(exclude, ReadOptions(), [view.user, view.item])
        seen = view.seen(pairs, asked)
    [found] = view.best(asked, choice, top, barred, seen)
    names = choice.names[found.items].tolist()
    names = list(map(int, names)) if view.are_whole(choice) else names
    return list(map(Recommendation, names, found.predictions.tolist()))


def _is_table(given: Any) -> bool:
    return is_files(given) or hasattr(given, "columns") or hasattr(given, "column_names")


def _listed(given: Any, what: str) -> list[Any]:
    """A lone number stands for a list of one, and a recommendation for its item."""
    names = [given] if isinstance(given, Real | Recommendation) else given
    names = [name.item if isinstance(name, Recommendation) else name for name in names]
    _require_names(names, what)
    return names


def _require_names(names: list[Any], what: str) -> None:
    """A pair or a list would be spelt out as one new name, which matches nothing."""
    for kind in set(map(type, names)):
        if issubclass(kind, Iterable) and not issubclass(kind, str | bytes):
            raise DataError(f"{what}: expected a name or a number, found a {kind.__name__}")
