"""Which likelihood each column gets, and how a block becomes what the statistics take."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from streamlearn._core.batch import Batch
from streamlearn._core.bayes import MAX_NUMBER, WHOLE, Statistics
from streamlearn.errors import DataError
from streamlearn.features.encoder import Encoder
from streamlearn.features.hashing import Coding, HashingEncoder, fit_encoder
from streamlearn.features.inference import infer_schema
from streamlearn.features.online import at_first_sight
from streamlearn.io.batch_arrays import DenseBatch, taken
from streamlearn.io.block import Block, Floats
from streamlearn.io.schema import Field, Sample, Schema, require
from streamlearn.messages import folded, option, quoted
from streamlearn.model_file_checks import require_valid

COUNTED = ("multinomial", "complement", "bernoulli")
# A column that gives one name is known by its position in the first group, and numbers that are
# counts share the second. Every other column has a group of its own.
NAMES, COUNTS, N_GROUPS = 0, 1, 256
ALL_BITS, AT_MISSING = 2**32 - 1, 1
NO_VALUE = 1e-300  # as a limit, it leaves a date or a mixed cell only its tokens


class Bag(NamedTuple):
    """`sl_bag` in csrc/naive_bayes/bayes.h."""

    name: str  # for messages
    likelihood: str
    group: int
    position: int = WHOLE
    missing_mask: int = 0
    missing: int = AT_MISSING
    optional: bool = False
    repeats: bool = False


class Column(NamedTuple):
    field: Field
    number: int = -1  # its place among those that have moments
    bag: int = -1
    coding: Coding | None = None


class FrozenEncoder(Encoder):
    """Reads blocks, for the columns that a `BayesEncoder` had at one time."""

    def __init__(self, schema: Schema, columns: list[Column], bags: list[Bag]) -> None:
        self.schema, self._bags = schema, bags
        self.numbers = [column.field for column in columns if column.number >= 0]
        codings = sorted((c.coding for c in columns if c.coding), key=lambda c: c.group)
        has_bags = codings or schema.names("hashed")
        self.hashing = HashingEncoder(schema, codings) if has_bags else None

    @cached_property
    def _checker(self) -> Statistics:
        """These stay empty. The model's own may be resized while a block is being read."""
        statistics = Statistics()
        statistics.resize(1, len(self.numbers), self._bags)
        return statistics

    def encode(self, block: Block) -> DenseBatch:
        hashed = self.hashing.encode(block) if self.hashing else None
        batch = DenseBatch(self._read_numbers(block), hashed)
        causes = self._checker.check(batch.matrix, hashed)
        if not causes.any():
            return batch
        kept = block.reject(causes > 0, lambda row: self._why(block, batch, row, causes[row] - 1))
        return taken(batch, np.flatnonzero(kept))

    def _read_numbers(self, block: Block) -> Floats:
        """A cell that is no number is infinite, unless its column is mixed."""
        indices = [require(block, field) for field in self.numbers]
        chosen = np.array([index for index in indices if index is not None], np.uint32)
        numbers, n_unreadable = block.table.numbers(chosen, block.rows)
        if len(chosen) < len(indices):
            found, numbers = numbers, np.full((len(block), len(indices)), np.nan)
            numbers[:, [index is not None for index in indices]] = found
        if n_unreadable:
            numbers[np.isinf(numbers) & [field.kind == "mixed" for field in self.numbers]] = np.nan
        return numbers

    def _why(self, block: Block, batch: DenseBatch, row: int, index: int) -> str:
        if index >= len(self.numbers):
            bag = self._bags[index - len(self.numbers)]
            return (
                f"Negative values in data: {bag.name} has one, but the {bag.likelihood} "
                "likelihood takes counts\nCorrect it, train with the gaussian likelihood"
            )
        name = self.numbers[index].name
        if np.isinf(batch.matrix[row, index]):
            remedy = f", train with the column as {option('categorical')} or {option('mixed')}"
            return block.parse_error(name, row, other_remedy=remedy)
        return f"the number in column {quoted(name)} is beyond ±{MAX_NUMBER:g}\nCorrect the cell"


class BayesEncoder(Encoder):
    """Columns can be added at any time, and those already there keep their places."""

    def __init__(self, roles: Schema, likelihood: str, ngrams: int, is_online: bool) -> None:
        self._schema, self.likelihood, self.ngrams = replace(roles, fields=()), likelihood, ngrams
        self.is_online = is_online
        self.kinds: dict[str, list[str]] = {}  # that the user has declared, for columns yet to come
        self._all: list[Column] = []
        self._folded_names: set[str] = set()
        self.words: dict[int, str] = {}  # by place: the counts that the server has met by itself
        self.bags: list[Bag] = []
        self.n_numbers = 0
        self._frozen: FrozenEncoder | None = None

    @property
    def all(self) -> list[Column]:
        """Words come too often to make a column of each at once, so they wait until now."""
        while (place := len(self._all)) in self.words:
            field = Field(self.words[place], "numeric", optional=True)
            self._all[place : place + 1] = [self._counted(field, place)]  # other readers may too
        return self._all

    def new_columns(self, block: Block) -> list[str]:
        """Return the block's columns that an online encoder would take in."""
        roles = self.schema
        if not (self.is_online and roles.named and len(block)) or block.batch is not None:
            return []
        others = set(map(folded, filter(None, [roles.label, roles.weight])))
        names = (name for name in Sample([block]).names if folded(name) not in others)
        return [name for name in names if folded(name) not in self._folded_names]

    def add_columns(self, block: Block) -> None:
        if names := self.new_columns(block):
            sample = Sample([block])
            sample.names = names
            self.add_sampled(
                sample, infer_schema(sample, kinds=present_kinds(self.kinds, sample)).fields
            )

    def ignore(self, name: str) -> None:
        if self.is_online and folded(name) not in (folded(f.name) for f in self.schema.fields):
            self.add(Field(name, "ignored"))

    def add_sampled(self, sample: Sample, fields: Sequence[Field]) -> None:
        if self.is_online:
            declared = {folded(name) for names in self.kinds.values() for name in names}
            fields = list(_at_first_sight(fields, sample, declared))
        if self.likelihood == "categorical":
            numeric = ("numeric", "mixed")
            fields = [replace(f, kind="categorical") if f.kind in numeric else f for f in fields]
        others = Schema(tuple(field for field in fields if field.kind != "numeric"))
        encoding = fit_encoder(sample, others, ngrams=self.ngrams, tfidf=False, bins=False)
        # Whether case and leading zeros count is not for the first few rows to settle.
        codings = {
            c.name: replace(c, folds=False, unpads=False) if self.is_online else c
            for c in encoding.codings
        }
        signed = bool(others.names("pairs", "hashed")) and _has_negatives(encoding, sample)
        for field in fields:
            field = replace(field, optional=True) if self.is_online else field
            self.add(field, codings.get(field.name), signed)

    def add(self, field: Field, coding: Coding | None = None, signed: bool = False) -> None:
        """A numeric field needs no coding. `signed` tells that sparse values are not counts."""
        kind, number, bag = field.kind, -1, -1
        if kind == "hashed":
            likelihood = self._suiting(kind, signed)
            self.bags.append(Bag("a feature", likelihood, WHOLE, repeats=True))
        elif kind == "numeric" and self.likelihood in COUNTED:
            if all(bag.group != COUNTS for bag in self.bags):
                self.bags.append(Bag("a column", self.likelihood, COUNTS, missing_mask=1))
            _, _, bag, coding = self._counted(field, len(self.all))
        else:
            if coding:
                bag, coding = len(self.bags), self._add_bag(replace(coding, counts=True), signed)
            if kind in ("numeric", "mixed"):
                number, self.n_numbers = self.n_numbers, self.n_numbers + 1
        self.all.append(Column(field, number, bag, coding))

    def _counted(self, field: Field, place: int) -> Column:
        """Its seed is even, so that the mark of a missing cell is odd."""
        bag = [bag.group for bag in self.bags].index(COUNTS)
        return Column(field, -1, bag, Coding(field.name, "numeric", 2 * place, COUNTS))

    def _add_bag(self, coding: Coding, signed: bool) -> Coding:
        kind = coding.kind
        if kind in ("categorical", "mixed"):
            group, position = NAMES, sum(bag.group == NAMES for bag in self.bags)
        else:
            group, position = max([COUNTS, *(bag.group for bag in self.bags)]) + 1, WHOLE
        if group == N_GROUPS:
            raise DataError(
                f"naive Bayes takes at most {N_GROUPS - 2} columns of text, dates or lists; "
                f"leave some out with {option('ignore')}"
            )
        bag = Bag(f"column {quoted(coding.name)}", "multinomial", group, position)
        if kind in ("categorical", "mixed", "date"):
            bag = bag._replace(missing_mask=ALL_BITS, missing=coding.seed + AT_MISSING & ALL_BITS)
            # In its one bin, a mixed cell that is a number has the same token as any other.
            fine = [-3e38] * (kind == "mixed")
            coding = replace(coding, sparse=False, limit=NO_VALUE, fine=fine)
        else:
            bag = bag._replace(
                likelihood=self._suiting(kind, signed),
                optional=kind == "vector",
                repeats=kind in ("list", "pairs"),
            )
        self.bags.append(bag)
        return replace(coding, group=group)

    def _suiting(self, kind: str, signed: bool) -> str:
        if self.likelihood in COUNTED:
            return self.likelihood
        is_measured = kind == "vector" or signed or self.likelihood == "gaussian"
        return "gaussian" if is_measured and kind not in ("text", "list") else "multinomial"

    @property
    def schema(self) -> Schema:  # type: ignore[override]
        schema, columns = self._schema, self.all
        if added := [column.field for column in columns[len(schema.fields) :]]:
            self._folded_names.update(folded(field.name) for field in added)
            schema = self._schema = replace(schema, fields=(*schema.fields, *added))
        return schema

    def frozen(self) -> FrozenEncoder:
        schema, frozen = self.schema, self._frozen
        if frozen is None or frozen.schema is not schema:
            columns = self.all[: len(schema.fields)]  # another thread may be adding to them
            frozen = self._frozen = FrozenEncoder(schema, columns, self.bags.copy())
        return frozen

    def encode(self, block: Block) -> DenseBatch:
        return self.frozen().encode(block)

    def with_schema(self, schema: Schema) -> Self:
        if (schema.label, schema.weight) != (self._schema.label, self._schema.weight):
            self.schema.check_label(schema.label)
            self._schema = replace(self.schema, label=schema.label, weight=schema.weight)
        return self

    def copy(self) -> Self:
        other = self.from_state(self.get_state()[0])
        other.kinds = self.kinds
        return other

    def likelihood_of(self, column: Column, statistics: Statistics) -> str:
        if column.number >= 0:
            return "bernoulli" if statistics.binary[column.number] else "gaussian"
        is_named = column.field.kind in ("categorical", "date")
        return "categorical" if is_named else self.bags[column.bag].likelihood

    def get_state(self) -> tuple[dict[str, Any], dict[str, Any]]:
        return {
            "settings": [self.likelihood, self.ngrams, self.is_online],
            "schema": self.schema.to_json(),
            "places": [[c.number, c.bag, c.coding and vars(c.coding)] for c in self.all],
            "bags": [bag._asdict() for bag in self.bags],
        }, {}

    @classmethod
    def from_state(cls, about: dict[str, Any]) -> Self:
        columns = cls(schema := Schema.from_json(about["schema"]), *about["settings"])
        columns._all = [
            Column(field, number, bag, coding and Coding(**coding))
            for field, (number, bag, coding) in zip(schema.fields, about["places"], strict=True)
        ]
        numbers = [column.number for column in columns.all if column.number >= 0]
        require_valid(numbers == list(range(len(numbers))), "places")
        for c in columns.all:
            require_valid(c.coding.name == c.field.name if c.coding else c.bag < 0, "places")
        columns.n_numbers = len(numbers)
        columns.bags = [Bag(**bag) for bag in about["bags"]]
        return columns


def present_kinds(kinds: Mapping[str, list[str]], sample: Sample) -> dict[str, list[str]]:
    """Return the declared columns that the sample has. In online learning, others may follow."""
    present = set(map(folded, sample.names))
    return {kind: [n for n in names if folded(n) in present] for kind, names in kinds.items()}


def _at_first_sight(fields: Sequence[Field], sample: Sample, declared: set[str]) -> Iterator[Field]:
    """A few rows cannot rule a column out, and one that is empty so far may yet hold anything."""
    for field in fields:
        if field.kind != "numeric" and field.note != "empty" and folded(field.name) not in declared:
            yield at_first_sight(field, sample)
        elif field.note != "empty":
            yield field
        elif not sample.header.sparse:
            yield replace(field, kind="mixed", note="")


def _has_negatives(encoding: HashingEncoder, sample: Sample) -> bool:
    batches: Iterable[Batch] = (encoding.encode(b.part(0, len(b))) for b in sample.blocks)
    return any((np.frombuffer(batch.arrays()[4], np.float32) < 0).any() for batch in batches)
