"""Which likelihood each column gets, and how a block becomes what the statistics take."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from streamlearn._core.batch import Batch
from streamlearn._core.bayes import MAX_NUMBER, WHOLE, Statistics
from streamlearn.errors import DataError
from streamlearn.features.hashing import Coding, HashingEncoder, fit_encoder
from streamlearn.io.batch_arrays import taken
from streamlearn.io.block import Block, Floats
from streamlearn.io.schema import Field, Sample, Schema, require
from streamlearn.text import quoted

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


class Rows(NamedTuple):
    numbers: Floats
    batch: Batch | None

    def taken(self, rows: Any) -> "Rows":
        return Rows(self.numbers[rows], None if self.batch is None else taken(self.batch, rows))


class Column(NamedTuple):
    field: Field
    number: int = -1  # its place among those that have moments
    bag: int = -1
    coding: Coding | None = None


class Layout(NamedTuple):
    """What reads a block, for the columns that there were at one time."""

    schema: Schema
    numbers: list[Field]
    encoding: HashingEncoder | None

    def read(self, block: Block) -> Rows:
        """Some bad rows leave the block; `Columns.checked` finds the rest."""
        batch = self.encoding.encode(block) if self.encoding else None
        indices = [require(block, field) for field in self.numbers]
        chosen = np.array([index for index in indices if index is not None], np.uint32)
        numbers, misfits = block.table.numbers(chosen, block.rows)  # a misfit is infinite
        if len(chosen) < len(indices):
            found, numbers = numbers, np.full((len(block), len(indices)), np.nan)
            numbers[:, [index is not None for index in indices]] = found
        if misfits:
            numbers[np.isinf(numbers) & [field.kind == "mixed" for field in self.numbers]] = np.nan
        return Rows(numbers, batch)


class Columns:
    """Columns can be added at any time, and those already there keep their places."""

    def __init__(self, roles: Schema, likelihood: str, ngrams: int, is_open: bool) -> None:
        self.roles, self.likelihood, self.ngrams = replace(roles, fields=()), likelihood, ngrams
        self.is_open = is_open  # whether they may come and go
        self._all: list[Column] = []
        self.words: dict[int, str] = {}  # by place: the counts that `OneRow` has met by itself
        self.bags: list[Bag] = []
        self.n_numbers = 0
        self._layout = Layout(self.roles, [], None)

    @property
    def all(self) -> list[Column]:
        """Words come too often to make a column of each at once, so they wait until now."""
        while (place := len(self._all)) in self.words:
            field = Field(self.words[place], "numeric", optional=True)
            self._all[place : place + 1] = [self._counted(field, place)]  # other readers may too
        return self._all

    def add_sampled(self, sample: Sample, fields: Sequence[Field]) -> None:
        if self.likelihood == "categorical":
            numeric = ("numeric", "mixed")
            fields = [replace(f, kind="categorical") if f.kind in numeric else f for f in fields]
        others = Schema(tuple(field for field in fields if field.kind != "numeric"))
        encoding = fit_encoder(sample, others, ngrams=self.ngrams, tfidf=False, bins=False)
        # Whether case and leading zeros count is not for the first few rows to settle.
        codings = {
            c.name: replace(c, folds=False, unpads=False) if self.is_open else c
            for c in encoding.codings
        }
        signed = bool(others.names("pairs", "hashed")) and _has_negatives(encoding, sample)
        for field in fields:
            field = replace(field, optional=True) if self.is_open else field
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
                "leave some out with --ignore"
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
    def layout(self) -> Layout:
        layout = self._layout
        if len(layout.schema.fields) < len(self.all):
            columns = self.all.copy()  # another thread may be adding to them
            schema = replace(self.roles, fields=tuple(column.field for column in columns))
            codings = sorted((c.coding for c in columns if c.coding), key=lambda c: c.group)
            encoding = (
                HashingEncoder(schema, codings) if codings or schema.names("hashed") else None
            )
            numbers = [column.field for column in columns if column.number >= 0]
            layout = self._layout = Layout(schema, numbers, encoding)
        return layout

    def rename_roles(self, label: str | None, weight: str | None) -> None:
        roles = self.roles
        self.roles = replace(roles, label=label or roles.label, weight=weight or roles.weight)
        self._layout = Layout(self.roles, [], None)

    def checked(self, block: Block, rows: Rows, statistics: Statistics) -> Rows:
        """The rows that the statistics can take. The others leave the block."""
        causes = statistics.check(*rows)

        def why(row: int) -> str:
            if (index := causes[row] - 1) >= self.n_numbers:
                bag = self.bags[index - self.n_numbers]
                return (
                    f"Negative values in data: {bag.name} has one, but the {bag.likelihood} "
                    "likelihood takes counts\nCorrect it, train with the gaussian likelihood"
                )
            name = self.layout.numbers[index].name
            if np.isinf(rows.numbers[row, index]):
                remedy = ", train with the column as --categorical or --mixed"
                return block.misfit(name, row, other_remedy=remedy)
            return (
                f"the number in column {quoted(name)} is beyond ±{MAX_NUMBER:g}\nCorrect the cell"
            )

        return rows.taken(np.flatnonzero(block.reject(causes > 0, why))) if causes.any() else rows

    def likelihood_of(self, column: Column, statistics: Statistics) -> str:
        if column.number >= 0:
            return "bernoulli" if statistics.binary[column.number] else "gaussian"
        is_named = column.field.kind in ("categorical", "date")
        return "categorical" if is_named else self.bags[column.bag].likelihood

    def to_json(self) -> dict[str, Any]:
        return {
            "settings": [self.likelihood, self.ngrams, self.is_open],
            "schema": self.layout.schema.to_json(),
            "places": [[c.number, c.bag, c.coding and vars(c.coding)] for c in self.all],
            "bags": [bag._asdict() for bag in self.bags],
        }

    @classmethod
    def from_json(cls, about: dict[str, Any]) -> Self:
        columns = cls(schema := Schema.from_json(about["schema"]), *about["settings"])
        columns._all = [
            Column(field, number, bag, coding and Coding(**coding))
            for field, (number, bag, coding) in zip(schema.fields, about["places"], strict=True)
        ]
        columns.n_numbers = sum(column.number >= 0 for column in columns.all)
        columns.bags = [Bag(**bag) for bag in about["bags"]]
        return columns


def _has_negatives(encoding: HashingEncoder, sample: Sample) -> bool:
    batches: Iterable[Batch] = (encoding.encode(b.part(0, len(b))) for b in sample.blocks)
    return any((np.frombuffer(batch.arrays()[4], np.float32) < 0).any() for batch in batches)
