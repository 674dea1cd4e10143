"""An encoding that needs no sample: columns join as they come, and numbers are standardised by
running statistics. csrc/features/moments.h has the arithmetic."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, Literal, Self

import numpy as np
from msgspec import Meta, Struct, convert

from streamlearn._core.aligned import aligned_zeros
from streamlearn._core.batch import Batch
from streamlearn._core.cells import Walker
from streamlearn._core.encoder import Encoder, calendar_cycles, name_seed
from streamlearn._core.row_encoder import RowEncoder
from streamlearn._core.table import FLAGS
from streamlearn.errors import DataError, SettingsError
from streamlearn.features.hashing import (
    FIRST_CROSSED_GROUP,
    MAX_CROSSED,
    TOKEN_KINDS,
    Coding,
    HashingEncoder,
    lone_groups,
    packed_styles,
)
from streamlearn.features.inference import infer_schema
from streamlearn.io import column_names
from streamlearn.io.batch_arrays import rows_of, taken
from streamlearn.io.block import Block, Floats, Header
from streamlearn.io.memory.containers import MAX_KEYS, table_of
from streamlearn.io.model_file import ModelFile
from streamlearn.io.schema import Field, Sample, Schema, read_as
from streamlearn.messages import folded, quoted

Kinds = Mapping[str, Sequence[str]]
WORDS_AT_FIRST = "words at first"
N_MOMENTS = 6  # as in `sl_moments`


class _SavedOptions(Struct):
    kinds: dict[str, list[str]]
    cross: list[str]
    ngrams: int
    matching: dict[str, dict[Literal["folds", "unpads", "plain_spaces"], bool]] = {}


class _SavedEncoder(Struct):
    open: _SavedOptions
    rows: Annotated[float, Meta(ge=0, le=2.0**63)]
    moments: list[list[float]]


def restored_moments(saved: list[Any]) -> Floats:
    """Release 0.1 kept no moments of the later values, so those of all stand in for them."""
    return np.array([*saved, *saved[1:], np.zeros_like(saved[0])][:N_MOMENTS], float)


def first_fields(block: Block, names: Sequence[str], kinds: Kinds) -> list[Field]:
    """What these columns are, at first sight. Those that hold nothing yet are left out."""
    sample = Sample([block])
    sample.names = list(names)
    spelt = {folded(name): name for name in names}
    declared = {
        kind: [spelt[folded(name)] for name in given if folded(name) in spelt]
        for kind, given in kinds.items()
    }
    fields = []
    for field in infer_schema(sample, kinds=declared).fields:
        is_guess = field.name not in declared.get(field.kind, ())
        if is_guess:
            field = at_first_sight(field, sample)
        if field.note != "empty":
            fields.append(replace(field, optional=True))
    return fields


def at_first_sight(field: Field, sample: Sample) -> Field:
    """Loosen a kind that was inferred from a few cells, as later ones may be of another."""
    name = field.name
    if field.note == "all different":
        field = replace(field, kind="categorical", note="")
    if field.kind == "numeric" and sample.is_text(name):
        return replace(field, kind="mixed")  # a code may happen to be all digits
    is_code = column_names.suggests_id(name) or column_names.suggests_code(name)
    if field.kind == "categorical" and not (is_code or sample.declared_kind(name)):
        [first, *_] = sample.strings(name, len(sample))
        if not any(map(str.isdigit, first)):  # a word such as "unknown" may come before numbers
            flag = FLAGS.index(("no", "yes")) if first.lower() in ("no", "yes") else 0
            return replace(field, kind="mixed", note=WORDS_AT_FIRST, rules=0, flag=flag)
    return replace(field, flag=0) if field.kind == "categorical" else field


class OnlineEncoder(HashingEncoder):
    """Past `MAX_KEYS` columns, new ones get no statistics: their numbers are taken as they are."""

    is_online = True

    def __init__(
        self,
        schema: Schema,
        kinds: Kinds,
        cross: Sequence[str],
        ngrams: int,
        clips: bool,
        composes: bool = True,
        standardises: bool = True,
        by_column: bool = False,
        whole_cells: bool = False,
        matching: Mapping[str, Mapping[str, Any]] | None = None,
    ) -> None:
        """With `by_column`, and no crosses, groups are as in `HashingEncoder.by_column`.

        `matching` has the `name_matching` of each column for which there was a sample.
        """
        self._about = {"kinds": kinds, "cross": cross, "ngrams": ngrams, "clips": clips}
        self._about["composes"] = self._composes = composes
        self._about["standardises"] = self._standardises = standardises
        self._about["by_column"] = self._by_column = by_column
        self._about["whole_cells"] = self.whole_cells = whole_cells  # see csrc/features/row.h
        self._about["matching"] = self._matching = matching or {}
        self._kinds, self._ngrams, self.idf = kinds, ngrams, None
        terms = [list(map(folded, term.split(":"))) for term in cross]
        crossed = sorted({name for term in terms for name in term})
        if len(crossed) > MAX_CROSSED or not all(2 <= len(term) <= 4 for term in terms):
            raise SettingsError("a cross names two to four columns, as user:ad does")
        self._groups = {name: group for group, name in enumerate(crossed, FIRST_CROSSED_GROUP)}
        self.crosses = [[self._groups[name] for name in term] for term in terms]
        self._moments, self._places = aligned_zeros((N_MOMENTS, MAX_KEYS)), dict[str, int]()
        groups = bytes([0, *self._groups.values()])
        walker = Walker(self._places, folded)
        self.rows = RowEncoder(
            walker, self._moments, groups, clips, standardises, by_column, whole_cells
        )
        self._start_from(schema)

    def _start_from(self, schema: Schema) -> None:
        self.schema, self._codings = replace(schema, fields=()), list[Coding]()
        self._fields: list[Field] = []  # of the codings
        self._places.clear()
        self.cycles, self._lone_groups = b"", lone_groups()
        for name in filter(None, [schema.label, schema.weight]):
            self._places[name] = self._places[folded(name)] = -1
        self.rows.set_fields(0, Encoder([], None), [], b"")
        self._add(schema.fields)

    def _add(self, fields: Sequence[Field]) -> None:
        added: list[Field] = []
        spellings = set[str]()
        for field in fields:
            name, place = folded(field.name), len(self._codings)
            if name in spellings:  # columns that come together, as t and T may, are not one
                name += f".{place}"
            if name in self._places or len(self.schema.fields) + len(added) == MAX_KEYS:
                continue
            added.append(field)
            spellings.add(name)
            self._places[field.name] = self._places[name] = -1 if field.kind == "ignored" else place
            if field.kind != "ignored":
                group = self._groups.get(name, 0)
                has_tokens = field.kind in TOKEN_KINDS or field.note == WORDS_AT_FIRST
                if has_tokens and self._by_column:
                    group = next(self._lone_groups)
                coding = Coding(
                    field.name, field.kind, name_seed(name), group, field.date_order, self._ngrams
                )
                is_flag = bool(field.flag) and field.kind == "categorical"
                matching = self._matching.get(field.name, {"folds": is_flag})
                # A stream's dates only grow, so only their place in the calendar counts.
                self._codings.append(
                    replace(coding, scale=math.inf, composes=self._composes, **matching)
                )
                self._fields.append(field)
                self.cycles += calendar_cycles([coding.seed] if field.kind == "date" else [])
                encoder = Encoder(self._codings[-1:], None)
                self.rows.set_fields(place, encoder, [field.name], packed_styles([field]))
        self.schema = replace(self.schema, fields=(*self.schema.fields, *added))
        self.rows.hashes_unseen = len(self.schema.fields) == MAX_KEYS

    @property
    def codings(self) -> list[Coding]:  # type: ignore[override]
        """As they stand now."""
        if not self._standardises:
            return [c if c.kind == "date" else replace(c, scale=1.0) for c in self._codings]
        each = zip(self._codings, *self._moments[1:3].tolist(), strict=False)
        return [
            replace(coding, centre=mean, scale=math.sqrt(variance) or math.inf)
            for coding, mean, variance in each
        ]

    @property
    def n_fields(self) -> int:
        return len(self._codings)

    def _place(self, name: str) -> int | None:
        place = self._places.get(name)
        return self._places.get(folded(name)) if place is None else place

    def indices(self, block: Block) -> list[int | None]:
        """The block's column for each coding."""
        found = {self._place(name): column for column, name in enumerate(block.header.names)}
        return list(map(found.get, range(len(self._codings))))

    def add_columns(self, block: Block) -> None:
        new = [name for name in block.header.names if self._place(name) is None]
        if new and not self.rows.hashes_unseen:
            self._add(first_fields(block, new, self._kinds))

    def ignore(self, name: str) -> None:
        self._add([Field(name, "ignored")])

    def add_keys(self, row: Any) -> None:
        if isinstance(row, Batch):
            return
        if not self.rows.hashes_unseen and (new := self.rows.unseen_keys(row)):
            table = table_of(list(new), [[value] for value in new.values()], 1)
            self.add_columns(Block(Header(new), table, "the row"))

    def encode_and_update(self, block: Block) -> Batch | None:
        return None if self.whole_cells else self.encode(block, learning=True)

    def frozen(self) -> None:
        return None

    def copy(self) -> Self:
        return self.from_state(self.get_state()[0], None)

    def only(self, names: Sequence[str]) -> Callable[[Block], Batch]:
        return partial(self.encode, among=set(map(self._place, names)))

    def encode(self, block: Block, learning: bool = False, among: Any = None) -> Batch:
        if block.batch is not None or (self.schema.named and not block.header.named):
            raise DataError(f"{block.source}: this model takes columns that have names")
        places = [self._place(name) for name in block.header.names]
        places = places if among is None else [place if place in among else -1 for place in places]
        chosen = [
            (column, -1, name_seed(folded(name))) if place is None else (column, place, 0)
            for column, (name, place) in enumerate(zip(block.header.names, places, strict=True))
            if place != -1 and (place is not None or self.rows.hashes_unseen)
        ]
        if not (chosen or block.header.sparse or learning) and self._codings:
            block.index(self._codings[0].name)  # to say what is missing
        for column, place, _ in chosen:
            if place >= 0:
                read_as(block, column, self._fields[place])
        batch, misfits = self.rows.encode_table(block.table, chosen, block.rows, learning)
        if misfits is not None:

            def why(row: int) -> str:
                column, place, _ = chosen[misfits[row] - 1]
                is_date = place >= 0 and self._codings[place].kind == "date"
                return block.parse_error(
                    block.header.names[column], row, "date" if is_date else "number"
                )

            batch = taken(batch, np.flatnonzero(block.reject(misfits > 0, why)))
        batch.source, batch.first_line = block.source, block.first_line
        rows_of(batch)["line"] = block.lines[block.rows]
        return batch

    def by_column(self) -> Self:
        about: dict[str, Any] = self._about | {"by_column": True}
        return type(self)(self.schema, **about)

    def with_schema(self, schema: Schema) -> Self:
        for name in filter(None, [schema.label, schema.weight]):
            if self._place(name) not in (None, -1):
                raise SettingsError(f"column {quoted(name)} is one of this model's inputs")
        if schema != self.schema:
            self._start_from(schema)
        return self

    def get_state(self) -> tuple[dict[str, Any], dict[str, Any]]:
        moments = self._moments[:, : len(self._codings)].tolist()
        about = {"schema": self.schema.to_json(), "moments": moments, "rows": self.rows.n_rows}
        return about | {"open": self._about}, {}

    @classmethod
    def from_state(cls, about: dict[str, Any], idf: Any) -> Self:
        convert(about, _SavedEncoder)
        encoding = cls(Schema.from_json(about["schema"]), **{"composes": False} | about["open"])
        encoding._moments[:, : len(encoding._codings)] = restored_moments(about["moments"])
        encoding.rows.n_rows = about["rows"]
        return encoding


def online_schema(sample: Sample, label: str, weight: str | None) -> Schema:
    """Return a schema with no fields yet, or with the one that stands for hashed features."""
    roles = {role: name for name, role in sample.header.kinds.items()}
    fields = () if sample.blocks[0].batch is None else (Field("features", "hashed"),)
    return Schema(fields, label, weight or roles.get("weight"), sample.header.named)


def online_encoder(
    schema: Schema,
    kinds: Kinds,
    cross: Sequence[str],
    ngrams: int,
    clips: bool,
    standardises: bool = True,
) -> HashingEncoder:
    """Features that come hashed need no statistics, so only a table gets an `OnlineEncoder`."""
    if not schema.fields:
        return OnlineEncoder(schema, kinds, cross, ngrams, clips, standardises=standardises)
    groups = [[name.encode()[0] for name in term.split(":")] for term in cross]
    return HashingEncoder(schema, [], groups)


def load_encoder(about: dict[str, Any], file: ModelFile) -> HashingEncoder:
    kind = OnlineEncoder if "open" in about else HashingEncoder
    return kind.from_state(about, file.read("idf") if "idf" in file else None)
