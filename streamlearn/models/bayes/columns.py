"""Which likelihood each column gets, and how a block becomes what csrc/bayes.h takes."""

from collections.abc import Iterable
from dataclasses import asdict, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from streamlearn._core.batch import Batch
from streamlearn._core.bayes import MAX_NUMBER, WHOLE, Statistics
from streamlearn.data.block import Block, Floats, quoted
from streamlearn.data.encoding import Coding, Encoding, fit_encoding
from streamlearn.data.rows import taken
from streamlearn.data.schema import Field, Sample, Schema, require
from streamlearn.errors import DataError

COUNTED = ("multinomial", "complement", "bernoulli")
# A column that gives one name is known by its position in the first group, and numbers that are
# counts share the second. Every other column has a group of its own.
NAMES, COUNTS, N_GROUPS = 0, 1, 256
ALL_BITS, AT_MISSING = 2**32 - 1, 1
NO_VALUE = 1e-300  # as a limit, it leaves a date or a mixed cell only its tokens


class Bag(NamedTuple):
    """`sl_bag` in csrc/bayes.h."""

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


class Columns:
    """Columns can be added at any time, and those already there keep their places."""

    def __init__(self, schema: Schema, likelihood: str) -> None:
        self.roles, self.likelihood = replace(schema, fields=()), likelihood
        self.fields: list[Field] = []
        self.numbers: list[Field] = []  # those that have moments
        self.codings: list[Coding] = []
        self.bags: list[Bag] = []

    @classmethod
    def fitted(cls, sample: Sample, schema: Schema, likelihood: str, ngrams: int) -> Self:
        columns = cls(schema, likelihood)
        fields = [columns.adapted(field) for field in schema.fields]
        others = replace(schema, fields=tuple(f for f in fields if f.kind != "numeric"))
        encoding = fit_encoding(sample, others, ngrams=ngrams, tfidf=False, bins=False)
        codings = {coding.name: coding for coding in encoding.codings}
        signed = bool(schema.names("pairs", "hashed")) and _has_negatives(encoding, sample)
        for field in fields:
            columns.add(field, codings.get(field.name), signed)
        return columns

    def adapted(self, field: Field) -> Field:
        as_names = self.likelihood == "categorical" and field.kind in ("numeric", "mixed")
        return replace(field, kind="categorical") if as_names else field

    def add(self, field: Field, coding: Coding | None, signed: bool = False) -> None:
        """A numeric field needs no coding. `signed` tells that sparse values are not counts."""
        kind, counted = field.kind, self.likelihood in COUNTED
        if kind == "hashed":
            likelihood = self._likelihood_of(kind, signed)
            self.bags.append(Bag("a feature", likelihood, WHOLE, repeats=True))
        elif kind == "numeric" and counted:
            if not any(bag.group == COUNTS for bag in self.bags):
                self.bags.append(Bag("a column", self.likelihood, COUNTS, missing_mask=1))
            # Even seeds, so that the mark of a missing cell is odd.
            self.codings.append(Coding(field.name, kind, 2 * len(self.codings), COUNTS))
        elif coding:
            self._add_bag(replace(coding, counts=True), signed)
        if kind == "mixed" or (kind == "numeric" and not counted):
            self.numbers.append(field)
        self.fields.append(field)
        for cached in "schema", "encoding":
            vars(self).pop(cached, None)

    def _add_bag(self, coding: Coding, signed: bool) -> None:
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
                likelihood=self._likelihood_of(kind, signed),
                optional=kind == "vector",
                repeats=kind in ("list", "pairs"),
            )
        self.bags.append(bag)
        self.codings.append(replace(coding, group=group))

    def _likelihood_of(self, kind: str, signed: bool) -> str:
        if self.likelihood in COUNTED:
            return self.likelihood
        is_measured = kind == "vector" or signed or self.likelihood == "gaussian"
        return "gaussian" if is_measured and kind not in ("text", "list") else "multinomial"

    @cached_property
    def schema(self) -> Schema:
        return replace(self.roles, fields=tuple(self.fields))

    @cached_property
    def encoding(self) -> Encoding:
        return Encoding(self.schema, sorted(self.codings, key=lambda coding: coding.group))

    def read(self, block: Block, statistics: Statistics) -> Rows:
        """Bad rows leave the block."""
        batch = self.encoding.encode(block) if self.bags else None
        rows = Rows(self._numbers(block), batch)
        causes = statistics.check(*rows)
        if not causes.any():
            return rows

        def why(row: int) -> str:
            index = causes[row] - 1
            if index < len(self.numbers) and np.isinf(rows.numbers[row, index]):
                remedy = ", train with the column as --categorical or --mixed"
                return block.misfit(self.numbers[index].name, row, other_remedy=remedy)
            return self.refusal(index)

        return rows.taken(np.flatnonzero(block.reject(causes > 0, why)))

    def refusal(self, index: int) -> str:
        """Why `sl_bayes_check` named this number or bag."""
        if index < len(self.numbers):
            name = quoted(self.numbers[index].name)
            return f"the number in column {name} is beyond ±{MAX_NUMBER:g}\nCorrect the cell"
        bag = self.bags[index - len(self.numbers)]
        return (
            f"{bag.name} has a negative value, but the {bag.likelihood} likelihood takes counts\n"
            "Correct it, train with the gaussian likelihood"
        )

    def _numbers(self, block: Block) -> Floats:
        """NaN for a missing cell, and infinity for one that is not a number."""
        indices = [require(block, field) for field in self.numbers]
        chosen = np.array([index for index in indices if index is not None], np.uint32)
        numbers, misfits = block.table.numbers(chosen, block.rows)
        if len(chosen) < len(indices):
            found, numbers = numbers, np.full((len(block), len(indices)), np.nan)
            numbers[:, [index is not None for index in indices]] = found
        if misfits:
            numbers[np.isinf(numbers) & [field.kind == "mixed" for field in self.numbers]] = np.nan
        return numbers

    def to_json(self) -> dict[str, Any]:
        return {
            "likelihood": self.likelihood,
            "schema": self.schema.to_json(),
            "numbers": [field.name for field in self.numbers],
            "codings": list(map(asdict, self.codings)),
            "bags": [bag._asdict() for bag in self.bags],
        }

    @classmethod
    def from_json(cls, about: dict[str, Any]) -> Self:
        columns = cls(schema := Schema.from_json(about["schema"]), about["likelihood"])
        fields = {field.name: field for field in schema.fields}
        columns.fields = list(schema.fields)
        columns.numbers = [fields[name] for name in about["numbers"]]
        columns.codings = [Coding(**coding) for coding in about["codings"]]
        columns.bags = [Bag(**bag) for bag in about["bags"]]
        return columns


def _has_negatives(encoding: Encoding, sample: Sample) -> bool:
    batches: Iterable[Batch] = (encoding.encode(b.part(0, len(b))) for b in sample.blocks)
    return any((np.frombuffer(batch.arrays()[4], np.float32) < 0).any() for batch in batches)
