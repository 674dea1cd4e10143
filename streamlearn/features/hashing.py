"""Blocks to batches: a fixed function, whose constants are taken from a sample once."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, repeat
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from streamlearn._core.batch import Batch
from streamlearn._core.cells import Walker
from streamlearn._core.encoder import IDF_SLOTS, calendar_cycles, name_seed
from streamlearn._core.encoder import Encoder as TableEncoder
from streamlearn._core.row_encoder import RowEncoder
from streamlearn.errors import SettingsError
from streamlearn.features.column_checks import MANY_ROWS
from streamlearn.features.encoder import Encoder
from streamlearn.features.spellings import are_words
from streamlearn.io.batch_arrays import hashes_of, rows_of, taken
from streamlearn.io.block import Block, Floats
from streamlearn.io.schema import ColumnFinder, Field, Sample, Schema
from streamlearn.messages import folded, listed, option, quoted

COARSE_BINS, FINE_BINS = 10, 32
ROWS_PER_BIN = 20
CLIP = 5.0  # standard deviations
IDF_UNIT = 16  # an idf is stored in a byte, as a multiple of 1 / 16
OUTLIER_DEVIATIONS = 30  # an outlier alone would make the deviation so many times larger
FIRST_CROSSED_GROUP, MAX_CROSSED = 128, 128  # the engine takes group ":" for a wildcard
TOKEN_KINDS = ("categorical", "text", "list", "date")


@dataclass(frozen=True)
class Coding:
    """How one column becomes features: `sl_field` in csrc/features/encode.h."""

    name: str
    kind: str
    seed: int
    group: int = 0
    date_order: str = ""
    ngrams: int = 1
    sparse: bool = False
    centre: float = 0.0
    scale: float = 1.0
    limit: float = 0.0  # 0 for none
    coarse: Sequence[float] = ()
    fine: Sequence[float] = ()
    folds: bool = False
    counts: bool = False
    composes: bool = False  # whether a letter and a separate accent are the accented letter
    unpads: bool = False
    plain_spaces: bool = False  # whether `folds` takes a no-break space for a plain one


class HashingEncoder(Encoder):
    """Hashes each column's tokens and standardised numbers, by a fixed `Coding` for each."""

    def __init__(
        self,
        schema: Schema,
        codings: Sequence[Coding],
        crosses: Sequence[Sequence[int]] = (),
        idf: NDArray[np.uint8] | None = None,
    ) -> None:
        self.schema, self.codings, self.idf = schema, list(codings), idf
        self.crosses = crosses  # each is a list of groups
        fields = {field.name: field for field in schema.fields}
        self.fields = [fields[coding.name] for coding in codings]
        self.find_columns = ColumnFinder(self.fields)
        self.compiled = TableEncoder(self.codings, idf)
        self.cycles = calendar_cycles([c.seed for c in self.codings if c.kind == "date"])

    @property
    def terms(self) -> tuple[str, ...]:
        """The crosses as the engine's settings spell them: a character for each group."""
        return tuple("".join(map(chr, groups)) for groups in self.crosses)

    def encode(self, block: Block) -> Batch:
        """The features of the block's rows, unlabelled. Bad rows leave the block."""
        if (block.batch is None) == bool(self.schema.names("hashed")):
            raise SettingsError(f"{block.source}: VW text and tables cannot share a model")
        if block.batch is not None:
            lines = rows_of(block.batch)["line"]
            batch = taken(block.batch, lines.searchsorted(block.lines[block.rows]))
        else:
            indices = self.find_columns(block)
            batch, misfits = self.compiled.encode(block.table, indices, block.rows)
            if misfits is not None:
                kept = block.reject(misfits > 0, lambda r: self._why(block, r, misfits[r] - 1))
                batch = taken(batch, np.flatnonzero(kept))
        batch.source, batch.first_line = block.source, block.first_line
        rows_of(batch)["line"] = block.lines[block.rows]
        return batch

    def _why(self, block: Block, row: int, field: int) -> str:
        name, kind = self.codings[field].name, self.codings[field].kind
        retrain = f", train with the column as {option('categorical')}"
        retrain += f" or {option('mixed')}" if kind == "numeric" else ""
        expected = {"date": "date", "vector": "list of numbers", "pairs": "list of index:value"}
        return block.parse_error(
            name, row, expected.get(kind, "number"), retrain * (kind in ("numeric", "date"))
        )

    @cached_property
    def rows(self) -> RowEncoder:
        """The same function, for one dict at a time."""
        names = [coding.name for coding in self.codings]
        rows = RowEncoder(Walker(places_of(names), folded, is_closed=True))
        rows.set_fields(0, self.compiled, names, packed_styles(self.fields))
        return rows

    def encode_row(self, row: Any, learning: bool = False) -> Batch:
        return row if isinstance(row, Batch) else self.rows.encode_one(row, learning)

    def only(self, names: Sequence[str]) -> Callable[[Block], Batch]:
        """As `encode`, for these columns alone."""
        codings = [coding for coding in self.codings if coding.name in names]
        return HashingEncoder(self.schema, codings, (), self.idf).encode

    def with_schema(self, schema: Schema) -> Self:
        if schema == self.schema:
            return self
        schema.check_label(schema.label)
        return type(self)(schema, self.codings, self.crosses, self.idf)

    def extended(self, sample: Sample, fields: Sequence[Field]) -> "HashingEncoder":
        """Return an encoder that has more columns, whose constants come from their own sample."""
        has_bins = any(coding.coarse or coding.fine for coding in self.codings)
        clips = any(coding.limit for coding in self.codings)
        ngrams = max(coding.ngrams for coding in self.codings)
        more = fit_encoder(sample, Schema(tuple(fields)), (), ngrams, False, has_bins, clips)
        schema = replace(self.schema, fields=(*self.schema.fields, *fields))
        codings = sorted([*self.codings, *more.codings], key=lambda coding: coding.group)
        return HashingEncoder(schema, codings, self.crosses, self.idf)

    def by_column(self) -> "HashingEncoder":
        """Give each column of tokens a group of its own. Numbers stay together in group 0."""
        groups = lone_groups()
        codings = [
            replace(c, group=next(groups) if c.kind in TOKEN_KINDS else 0) for c in self.codings
        ]
        return HashingEncoder(self.schema, sorted(codings, key=lambda c: c.group), (), self.idf)

    def without_bins(self) -> "HashingEncoder":
        codings = [replace(coding, coarse=(), fine=()) for coding in self.codings]
        return HashingEncoder(self.schema, codings, self.crosses, self.idf)

    def plain(self) -> "HashingEncoder":
        """Numbers without bins or clipping, and words by their counts. Numbers stay standardised,
        for precision, unless they are crossed: a product must be that of the cells."""
        codings = [replace(c, limit=0.0, counts=True) for c in self.without_bins().codings]
        codings = [
            replace(c, centre=0.0, scale=1.0) if c.group and c.kind in ("numeric", "mixed") else c
            for c in codings
        ]
        return HashingEncoder(self.schema, codings, self.crosses, self.idf)

    def get_state(self) -> tuple[dict[str, Any], dict[str, Any]]:
        codings = [vars(coding) for coding in self.codings]
        about = {"schema": self.schema.to_json(), "codings": codings, "crosses": self.crosses}
        return about, {} if self.idf is None else {"idf": self.idf}

    @classmethod
    def from_state(cls, about: dict[str, Any], idf: Any) -> Self:
        codings = [Coding(**coding) for coding in about["codings"]]
        idf = None if idf is None else np.asarray(idf)
        return cls(Schema.from_json(about["schema"]), codings, about["crosses"], idf)


def lone_groups() -> Iterator[int]:
    """Yield a group for each column in turn. Once they have run out, columns join group 0."""
    return chain(range(1, 256), repeat(0))


def places_of(names: Sequence[str], first: int = 0) -> dict[str, int]:
    """Each name's position, under its own spelling and under the one that matches any case."""
    places = {name: place for place, name in enumerate(names, first)}
    return {folded(name): place for name, place in reversed(places.items())} | places


def packed_styles(fields: Sequence[Field]) -> bytes:
    return b"".join(field.style.pack() for field in fields)


def fit_encoder(
    sample: Sample,
    schema: Schema,
    cross: Sequence[str] = (),
    ngrams: int = 1,
    tfidf: bool = True,
    bins: bool = True,
    clip: bool = True,
) -> HashingEncoder:
    if schema.names("hashed"):
        return HashingEncoder(schema, [], [_namespace_groups(term, sample) for term in cross])
    _require_readable_row(sample, schema)
    crossed = [_crossed_names(term, sample, schema) for term in cross]
    names = sorted({name for term in crossed for name in term}, key=folded)
    if len(names) > MAX_CROSSED:
        raise SettingsError(f"at most {MAX_CROSSED} columns can be crossed")
    groups = {name: group for group, name in enumerate(names, start=FIRST_CROSSED_GROUP)}
    # Outliers are kept where the model is to be linear, and where the label has outliers too,
    # since the column's outliers may be what predicts those.
    drops_outliers = bins and (
        clip or not (schema.label and _has_outliers(sample.numbers(schema.label)))
    )
    codings, seeds = [], set[int]()
    for field in schema.fields:
        if field.kind == "ignored":
            continue
        seed, group = name_seed(folded(field.name)), groups.get(field.name, 0)
        while seed in seeds:  # as for "a" and "A"
            seed = name_seed(f"{field.name}{seed}")
        seeds.add(seed)
        coding = Coding(field.name, field.kind, seed, group, field.date_order, ngrams)
        coding = replace(
            coding, composes=True, **_scaling(sample, field, bins, clip, drops_outliers)
        )
        if field.kind == "categorical":
            coding = replace(coding, **name_matching(sample.strings(field.name)))
        codings.append(coding)
    # The order of the file's columns must not matter. Tokens come last, where they pack best.
    codings.sort(key=lambda c: (c.group, c.kind in ("categorical", "list"), folded(c.name)))
    idf = _idf(sample, schema, [c for c in codings if c.kind == "text"]) if tfidf else None
    return HashingEncoder(
        schema, codings, [[groups[name] for name in term] for term in crossed], idf
    )


def _require_readable_row(sample: Sample, schema: Schema) -> None:
    """Raise the error of the sample's first row, if every row has a cell that cannot be read.

    Otherwise whatever is fitted to the sample would fail for want of rows, and hide the cause.
    """
    fields = [field for field in schema.fields if field.kind in ("numeric", "date", "vector")]
    # At the start of a stream, a few rows say little of those to come.
    if not fields or len(sample) < (MANY_ROWS if sample.is_start else 1):
        return
    codings = [Coding(f.name, f.kind, name_seed(f.name), 0, f.date_order, 1) for f in fields]
    encoder = HashingEncoder(schema, codings, ())
    blocks = [block for block in sample.blocks if len(block)]
    first = blocks[0].part(0, 1)
    first.skip_bad_rows, first.error = False, None
    encoder.encode(first)
    if first.error and not any(len(encoder.encode(b.part(0, len(b)))) for b in blocks):
        raise first.error


def _namespace_groups(term: str, sample: Sample) -> list[int]:
    """VW text groups its namespaces by their first byte."""
    names = term.split(":")
    seen = {name for block in sample.blocks for name in block.header.namespaces}
    for name in names:
        alike = sorted(other for other in seen if other.encode()[:1] == name.encode()[:1])
        if alike != [name]:
            cause = "another starts as it does" if name in seen else "there is no such namespace"
            raise SettingsError(
                f"cannot cross {quoted(name)}: {cause} among {listed(sorted(seen))}"
            )
    return [name.encode()[0] for name in names]


def _crossed_names(term: str, sample: Sample, schema: Schema) -> list[str]:
    names = [sample.resolve(name) for name in term.split(":")]
    if not 2 <= len(names) <= 4:
        raise SettingsError(f"a cross names two to four columns, as user:ad does; got {term!r}")
    for name in set(names) - set(schema.names()):
        raise SettingsError(f"cannot cross {quoted(name)}: it is the label, the weight or ignored")
    return names


def name_matching(cells: list[str]) -> dict[str, Any]:
    """Return the entries of a `Coding` that say which spellings of a category are one."""
    return {"folds": are_words(cells), "unpads": _zeros_are_padding(cells), "plain_spaces": True}


def _zeros_are_padding(cells: list[str]) -> bool:
    """Whether 02139 would be the same code once a spreadsheet has saved it as 2139. Where codes
    such as 01 and 001, or 01 and 1, come together, their zeros may tell them apart."""
    codes = set(filter(str.isdecimal, cells))
    widths = {len(code) for code in codes if code.startswith("0") and code != "0"}
    return len(widths) <= 1 and len({code.lstrip("0") for code in codes}) == len(codes)


def _scaling(
    sample: Sample, field: Field, bins: bool, clip: bool, drops_outliers: bool
) -> dict[str, Any]:
    if field.kind not in ("numeric", "mixed", "date"):
        return {}
    values = sample.times(field.name) if field.kind == "date" else sample.numbers(field.name)
    values = np.sort(values[np.isfinite(values)])
    if not len(values):
        return {}
    n_values, values = len(values), without_outliers(values) if drops_outliers else values
    # Where most rows share a value, leaving it out keeps rows short and learning well conditioned.
    median = values[len(values) // 2]
    sparse = bool(2 * np.count_nonzero(values == median) > len(values))
    centre, scale = centre_and_scale(values, median if sparse else None)
    # A few rows tell too little of the range to clip by it.
    limit = CLIP if clip and len(values) >= 5 * ROWS_PER_BIN and values[0] < values[-1] else 0
    if len(values) < n_values and not limit:
        limit = max(CLIP, float(np.abs(values[[0, -1]] - centre).max()) / scale)
    if field.kind == "date" and limit:  # time runs on past the sample, and a trend must not
        limit = min(limit, float(np.abs(values[[0, -1]] - centre).max()) / scale)
    scaling = {"sparse": sparse, "centre": centre, "scale": scale, "limit": limit}
    return {**scaling, **(_bins(values - centre) if bins and field.kind != "date" else {})}


def without_outliers(values: Floats) -> Floats:
    """Sorted values, less the few, such as 999999999, that would flatten all the others."""
    n_ends = len(values) // 200 + 1
    if len(values) < 20 or values[n_ends] == values[-n_ends - 1]:
        return values
    centre, scale = centre_and_scale(values[n_ends:-n_ends])
    reach = OUTLIER_DEVIATIONS * scale * len(values) ** 0.5
    return values.compress((centre - reach <= values) & (values <= centre + reach))


def _has_outliers(values: Floats) -> bool:
    values = np.sort(values[np.isfinite(values)])
    return len(without_outliers(values)) < len(values)


def centre_and_scale(values: Floats, centre: float | None = None) -> tuple[float, float]:
    """The mean, and the root mean square about it, at any magnitude. The scale is never 0."""
    size = float(np.abs(values).max()) or 1.0
    shrunk = values / size
    centre = size * float(shrunk.mean()) if centre is None else float(centre)
    deviation = size * float(np.sqrt(np.square(shrunk - centre / size).mean()))
    return centre, max(deviation if deviation > 1e-14 * size else size, 1e-300)


def _bins(values: Floats) -> dict[str, list[float]]:
    """Edges between sorted values: at quantiles of the rows, and of the distinct values."""
    steps = np.flatnonzero(values[1:] > values[:-1])
    most = len(values) // ROWS_PER_BIN
    if len(steps) < 2 or most < 5:
        return {}

    def edges(chosen: NDArray[np.intp]) -> list[float]:
        at = steps[sorted(set(np.minimum(chosen, len(steps) - 1).tolist()))]
        return [float(edge) for edge in np.clip(values[at] / 2 + values[at + 1] / 2, -3e38, 3e38)]

    def shares(count: int) -> Floats:
        return np.arange(1, count) / count

    fine = edges((shares(min(FINE_BINS, most)) * len(steps)).astype(np.intp))
    if len(steps) < COARSE_BINS:
        return {"fine": fine}
    coarse = edges(np.searchsorted(steps, shares(min(COARSE_BINS, most)) * len(values)))
    return {"coarse": coarse, "fine": fine} if most > COARSE_BINS else {"coarse": coarse}


def _idf(sample: Sample, schema: Schema, codings: list[Coding]) -> NDArray[np.uint8] | None:
    """1 + log((1 + rows) / (1 + rows with the word)), by slot."""
    if not codings:
        return None
    presence = HashingEncoder(schema, codings)
    counts = np.zeros(IDF_SLOTS)
    for block in sample.blocks:
        counts += np.bincount(hashes_of(presence.encode(block)) % IDF_SLOTS, minlength=IDF_SLOTS)
    idf = 1 + np.log((1 + len(sample)) / (1 + np.minimum(counts, len(sample))))
    stored: NDArray[np.uint8] = np.minimum(np.rint(idf * IDF_UNIT), 255).astype(np.uint8)
    return stored
