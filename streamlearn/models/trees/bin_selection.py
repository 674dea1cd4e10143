"""Chooses the columns that trees split, and their bins, from a bounded share of the rows."""

import struct
from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np

from streamlearn._core.name_table import AT_FINE, AT_MISSING, NameTable
from streamlearn._core.trees import BINS, BY_VALUE
from streamlearn.errors import DataError
from streamlearn.features.hashing import Coding, HashingEncoder, fit_encoder
from streamlearn.features.names import (
    DATE_PARTS,
    ONE_BIN,
    RARE,
    FeatureNamer,
    are_private,
    list_features,
)
from streamlearn.io.block import Block
from streamlearn.io.schema import Sample, Schema
from streamlearn.messages import option
from streamlearn.models.trees.binning import Binning, Column

MOST_USES = 1 << 20  # of features, in the rows that are kept
MOST_EDGES, CATEGORIES_PER_COLUMN = BINS - 2, BINS - 1
MOST_CATEGORIES, FEWEST_USES = 8 * CATEGORIES_PER_COLUMN, 5
MOST_SPARSE = 1000  # words, items and sparse features, over all columns
MOST_COLUMNS = 10_000
MISSING = "(missing)"
QUANTITIES = ("numeric", "mixed", "date")


def raw_encoding(sample: Sample, schema: Schema, ngrams: int) -> HashingEncoder:
    encoding = fit_encoder(sample, schema, ngrams=ngrams, tfidf=False, bins=False)
    return HashingEncoder(
        schema, [_raw(c, sample) if c.kind in QUANTITIES else c for c in encoding.codings]
    )


def _raw(coding: Coding, sample: Sample) -> Coding:
    """Numbers stay as they are, unless single precision would not tell them apart."""
    values = (sample.times if coding.kind == "date" else sample.numbers)(coding.name)
    values = values[np.isfinite(values)]
    values = np.sort(values[:: len(values) // 1000 + 1])
    middle = float(values[len(values) // 2]) if len(values) else 0.0
    gaps = np.sort(np.abs(values[values != middle] / 2 - middle / 2))
    deviation = float(gaps[len(gaps) // 2]) if len(gaps) else abs(middle) or 1.0
    return replace(
        coding,
        centre=middle if abs(middle) > 100 * deviation or coding.kind == "date" else 0.0,
        scale=1.0 if 1e-12 < deviation < 1e12 else max(deviation, 1e-300),
        limit=1e18,
        sparse=False,
        fine=ONE_BIN if coding.kind == "mixed" else (),  # its token tells a zero from a name
    )


class BinSelector:
    """Keeps the features of a random share of the rows, which halves whenever they are too many."""

    def __init__(self, encoding: HashingEncoder, most_sparse: int = MOST_SPARSE) -> None:
        self._most_sparse = most_sparse
        self._encoding, self._lexicon = encoding, NameTable()
        self._random, self._share = np.random.default_rng(0), 1.0
        self._draws = np.zeros(0)  # of the rows
        self._uses: list[tuple[Any, Any, Any]] = []  # each one's draw, entry and value
        self._n_uses = 0

    def see(self, block: Block, rows: Any) -> None:
        """These rows of the block's table have been encoded, so none is bad."""
        draws = self._random.random(len(rows))
        rows, draws = rows[draws < self._share], draws[draws < self._share]
        _, uses = list_features(self._lexicon, self._encoding, b"", block, rows)
        self._uses.append((draws[uses["row"]], uses["entry"].copy(), uses["value"].copy()))
        self._draws, self._n_uses = np.append(self._draws, draws), self._n_uses + len(uses)
        while self._n_uses > 2 * MOST_USES and len(self._draws) > 2000:
            self._share /= 2
            self._draws = self._draws[self._draws < self._share]
            self._uses = [tuple(a[part[0] < self._share] for a in part) for part in self._uses]
            self._n_uses = sum(len(part[0]) for part in self._uses)

    def binning(self, source: str) -> Binning:
        if not len(self._draws):
            raise DataError(f"{source}: it has no row with a label and a weight")
        entries, values = (np.concatenate([part[k] for part in self._uses]) for k in (1, 2))
        layout = _Layout(
            self._encoding, self._lexicon, entries, values, len(self._draws), self._most_sparse
        )
        if not 0 < len(layout.columns) <= MOST_COLUMNS:
            raise DataError(
                f"{source}: it gives {len(layout.columns):,} columns to split, and trees take 1 to "
                f"{MOST_COLUMNS:,}\n"
                f"Use the linear model, or leave out columns with {option('ignore')}"
            )
        edges = np.full((len(layout.columns), BINS), np.inf, np.float32)
        for row, chosen in zip(edges, layout.edges, strict=True):
            row[: len(chosen)] = chosen
        keys = np.array(layout.keys, np.uint32).reshape(-1, 3)
        defaults = np.array(layout.defaults, np.uint8)
        return Binning(self._encoding, layout.columns, keys, edges, defaults)


class _Layout:
    def __init__(
        self,
        encoding: HashingEncoder,
        name_table: NameTable,
        uses: Any,
        values: Any,
        n_rows: int,
        most_sparse: int,
    ) -> None:
        self.columns: list[Column] = []
        self.keys: list[tuple[int, int, int]] = []
        self.edges: list[Any] = []
        self.defaults: list[int] = []
        self._speller, self._text, self._n_rows = (
            FeatureNamer(encoding, name_table),
            name_table.text(),
            n_rows,
        )
        self._of_indices = {"(features)", *encoding.schema.names("pairs")}  # each is a column
        self._entries = entries = self._speller.entries
        self._is_private = are_private(entries)
        self._counts = counts = np.bincount(uses, minlength=len(entries))
        ranked = np.lexsort((entries["hash"], -counts))[: np.count_nonzero(counts)]

        dense = [c for c in encoding.codings if c.kind in (*QUANTITIES, "categorical")]
        is_dense = np.isin(entries["column"][ranked], [coding.seed for coding in dense])
        sparse = ranked[~is_dense][:most_sparse]
        own = defaultdict[int, list[int]](list)
        ranked = ranked[is_dense]
        for entry, seed in zip(ranked.tolist(), entries["column"][ranked].tolist(), strict=True):
            own[seed].append(entry)
        valued = np.r_[ranked[entries["hash"][ranked] == entries["column"][ranked]], sparse]
        self._values = _grouped(values, uses, valued, len(entries))
        for coding in dense:
            self._add_field(coding, own[coding.seed])
        self._add_sparse(sparse)

    def _add(self, column: Column, edges: Any = (), default: int = 0) -> int:
        self.columns.append(column)
        self.edges.append(edges)
        self.defaults.append(default)
        return len(self.columns) - 1

    def _add_field(self, coding: Coding, entries: list[int]) -> None:
        by_hash = dict(zip(self._entries["hash"][entries].tolist(), entries, strict=True))
        missing, is_number = ((coding.seed + at) % 2**32 for at in (AT_MISSING, AT_FINE + 1))
        if coding.kind in QUANTITIES:
            values = self._values.get(by_hash.pop(coding.seed, -1), np.zeros(0, np.float32))
            n_missing, n_marked = (
                self._counts[by_hash[hash]] if hash in by_hash else 0
                for hash in (missing, is_number)
            )
            is_mixed = coding.kind == "mixed"
            edges = _edges(values, n_marked if is_mixed else self._n_rows - n_missing)
            kind, zero = "date" if coding.kind == "date" else "number", _bin_of_zero(edges)
            column = Column(coding.name, coding.name, kind, len(edges) + 2)
            column = replace(column, centre=coding.centre, scale=coding.scale)
            index = self._add(column, edges, 0 if is_mixed else zero)
            token = (is_number, index, zero) if is_mixed else (missing, index, 0)
            self.keys += [(coding.seed, index, BY_VALUE), token]
            by_hash.pop(token[0], None)
        if coding.kind == "date":
            self._add_date_parts(coding.name, by_hash)
        elif coding.kind != "numeric":
            self._add_categories(coding.name, by_hash)

    def _spelling(self, entry: int) -> bytes:
        start = int(self._entries["start"][entry])
        return self._text[start : start + int(self._entries["length"][entry])]

    def _add_date_parts(self, name: str, by_hash: dict[int, int]) -> None:
        found = defaultdict[str, dict[int, int]](dict)
        for hash, entry in by_hash.items():
            value, part = divmod(struct.unpack("=i", self._spelling(entry))[0], 8)
            found[DATE_PARTS[part]][value] = hash
        for title in DATE_PARTS[1:]:  # the time itself tells the year
            if len(values := sorted(found[title])) > 1:
                column = Column(f"{name} {title}", name, "number", len(values) + 1)
                index = self._add(column, _edges(np.array(values, np.float32), len(values)))
                self.keys += [(found[title][v], index, bin) for bin, v in enumerate(values, 1)]

    def _add_categories(self, name: str, by_hash: dict[int, int]) -> None:
        """The commonest get a bin each, in as many columns as that takes."""
        chosen = list(by_hash.items())[:MOST_CATEGORIES]
        chosen = chosen[:1] + [
            (hash, entry)
            for hash, entry in chosen[1:]
            if len(by_hash) <= CATEGORIES_PER_COLUMN or self._counts[entry] >= FEWEST_USES
        ]
        for first in range(0, len(chosen), CATEGORIES_PER_COLUMN):
            some = chosen[first : first + CATEGORIES_PER_COLUMN]
            names = tuple(
                f"{RARE} #{number}"
                if self._is_private[entry]
                else self._spelling(entry).decode(errors="replace") or MISSING
                for number, (_, entry) in enumerate(some, first + 1)
            )
            index = self._add(Column(name, name, "category", len(some) + 1, names))
            self.keys += [(hash, index, bin) for bin, (hash, _) in enumerate(some, 1)]

    def _add_sparse(self, entries: Any) -> None:
        names, sources = self._speller.names(entries), self._speller.columns(entries)
        for entry, name, source in zip(entries.tolist(), names, sources, strict=True):
            name = f"{source} {RARE} #{len(self.columns)}" if self._is_private[entry] else name
            is_flag = (self._values[entry] == 1).all()
            edges = np.array([0.5]) if is_flag else _edges(self._values[entry], self._n_rows)
            is_index = source in self._of_indices and not self._spelling(entry)
            column = Column(
                name, name if is_index else source, "flag" if is_flag else "number", len(edges) + 2
            )
            index = self._add(column, edges, _bin_of_zero(edges))
            self.keys.append((int(self._entries["hash"][entry]), index, BY_VALUE))


def _grouped(values: Any, entries: Any, wanted: Any, n_entries: int) -> dict[int, Any]:
    """The values of each wanted entry."""
    numbers = np.full(n_entries, len(wanted), np.min_scalar_type(len(wanted)))  # sorted by radix
    numbers[wanted] = np.arange(len(wanted))
    ends = np.bincount(numbers := numbers[entries], minlength=len(wanted)).cumsum()
    groups = np.split(values[np.argsort(numbers, kind="stable")], ends)
    return dict(zip(wanted.tolist(), groups, strict=False))


def _bin_of_zero(edges: Any) -> int:
    return 1 + int((edges < 0).sum())


def _edges(values: Any, n_rows: int) -> Any:
    """Midway between values, so that bins have like numbers of rows. The rows left over are 0."""
    values = np.sort(np.append(values, np.zeros(max(n_rows - len(values), 0), np.float32)))
    steps = np.flatnonzero(values[1:] > values[:-1])
    if not len(steps):  # but other rows may differ
        return np.array([np.nextafter(value := values[:1].sum(), -np.inf), value], np.float32)
    if len(steps) > MOST_EDGES:
        counts = np.diff(steps, prepend=-1, append=len(values) - 1).astype(float)
        for _ in range(10):  # a common value fills one bin, and leaves the rest to the others
            counts = np.minimum(counts, counts.sum() / (MOST_EDGES + 1))
        bins = np.floor((counts.cumsum() - counts / 2) * (MOST_EDGES + 1) / counts.sum())
        steps = steps[np.diff(bins) > 0]
    below, above = values[steps], values[steps + 1]
    middles = below / 2 + above / 2
    return np.where(middles < above, middles, below)
