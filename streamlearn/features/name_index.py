"""What a model remembers of its features: their names and variances, in bounded memory."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from streamlearn._core.name_table import ENTRY, NameSampler, numbered
from streamlearn.features.crosses import resolve_terms
from streamlearn.features.hashing import HashingEncoder
from streamlearn.features.names import (
    FEWEST_ROWS,
    FeatureNamer,
    Records,
    are_private,
    list_features,
)
from streamlearn.io.block import Block, Floats
from streamlearn.io.model_file import ModelFile

# A budget is the number of features to list, and the least fraction of rows to sample.
# Online calls are quick, so they get a smaller one.
FOR_FITS, FOR_ONLINE, FOR_MATRICES = (1 << 17, 1 / 512), (1 << 12, 1 / 128), (1 << 12, 1 / 512)
FIRST_ROWS = 32  # these show how many features a row has
MOST_BYTES = 8 << 20
NAMES_KEPT, NAMES_SAVED = 16_000, 5_000  # by each of the measures in `_most_useful`
PROBE_FEATURES = 1 << 16
SCORES_AT_ONCE, ENTRIES_IN_CACHE = 1 << 20, 1 << 13
_WORDS, _TOTALS = ("hash", "column", "length", "start"), ("rows", "sum", "squares")


class Scorer(Protocol):
    """A model whose scores are sums over features."""

    @property
    def outputs(self) -> int: ...

    def weights(self, entries: Records) -> NDArray[Any]:
        """Return what one unit of each feature adds to each output."""

    def sums(self, uses: Records, starts: NDArray[np.intp]) -> NDArray[Any]:
        """Return what each run of uses adds to each output."""


class NameIndex:
    def __init__(self) -> None:
        self.name_table = NameSampler(FOR_ONLINE, FOR_MATRICES, PROBE_FEATURES, MOST_BYTES)
        self._progress = 0.0  # through the source, after the last block
        self._saved_stds: dict[int, float] = {}  # by column, from the model file

    @property
    def rows(self) -> float:
        """The number of rows that the name table's totals represent."""
        return self.name_table.counts[0]

    def see(
        self,
        block: Block,
        encoding: HashingEncoder,
        scorer: Callable[[], Scorer | None],
        is_online: bool = False,
    ) -> None:
        """Record the features of a sample of a block that has been encoded."""
        budget, ahead = (FOR_ONLINE, len(block) / 2) if is_online else self._budget(block)
        first = 0 if self.rows else FIRST_ROWS
        for rows in filter(len, [block.rows[:first], block.rows[first:]]):
            if len(chosen := self.name_table.choose(len(rows), budget, ahead)):
                list_features(self.name_table, encoding, terms_of(encoding), block, rows[chosen])
                self.make_room(scorer)

    def _budget(self, block: Block) -> tuple[tuple[float, float], float]:
        """Return the sampling budget, and the number of rows still to come.

        If that number is known, rows are sampled at a constant rate. With four times the budget,
        this names as many rare features as a falling rate does, and gives more precise totals.
        """
        before, self._progress = self._progress % 1, block.progress
        if not before < block.progress or (not before and block.progress >= 1):
            return FOR_FITS, len(block) / 2
        ahead = len(block) * (1 - before) / (block.progress - before)
        return (4 * FOR_FITS[0], FOR_FITS[1]), ahead

    def make_room(self, scorer: Callable[[], Scorer | None]) -> None:
        if self.name_table.is_full:
            kept = self._most_useful(self.name_table.entries(borrowed=True), NAMES_KEPT, scorer())
            self.name_table.clear()
            self.name_table.add(*kept)

    def add(
        self,
        other: "NameIndex",
        seeds: Mapping[int, int] | None = None,
        scorer: Scorer | None = None,
    ) -> None:
        """Merge in the names of a model that has learnt other rows.

        If its `scorer` is given, each column's standard deviation becomes the weighted mean of the
        two. `seeds` maps its hash seeds to ours, for those single-feature columns that differ.
        """
        entries = other.name_table.entries().copy()
        if seeds:
            columns = np.array([seeds.get(c, c) for c in entries["column"].tolist()], np.uint32)
            entries["hash"] += columns - entries["column"]
            entries["column"] = columns
        self.name_table.add(entries, other.name_table.text())
        ours, theirs = self.name_table.counts, other.name_table.counts
        self.name_table.counts = ours[0] + theirs[0], ours[1] + theirs[1], ours[2] + theirs[2]
        if scorer and other.rows:
            share, stds = other.rows / self.rows, other.column_stds(scorer)
            self._saved_stds = {
                column: (1 - share) * self._saved_stds.get(column, 0) + share * stds.get(column, 0)
                for column in self._saved_stds | stds
            }
        self.make_room(lambda: None)

    def feature_std(self, entries: Records) -> Floats:
        """Return the standard deviation of each feature over all rows, zeros included."""
        mean: Floats = entries["sum"] / self.rows
        variance: Floats = entries["squares"] / self.rows - mean**2
        return np.sqrt(np.maximum(variance, 0))

    def _most_useful(
        self, entries: Records, count: int, scorer: Scorer | None
    ) -> tuple[Records, bytes]:
        """Return a copy of the most useful entries, and a text that holds no other names."""
        if len(entries) > count or entries["length"].sum() >= MOST_BYTES // 2:
            entries = entries.compress(self._are_useful(entries, count, scorer))
        entries = entries.copy()
        lengths, starts = entries["length"].astype(np.intp), entries["start"].astype(np.intp)
        entries["start"] = np.cumsum(lengths) - lengths
        places = np.repeat(starts - entries["start"], lengths) + np.arange(lengths.sum())
        return entries, np.frombuffer(self.name_table.text(), np.uint8).take(places).tobytes()

    def _are_useful(self, entries: Records, count: int, scorer: Scorer | None) -> NDArray[np.bool_]:
        """Mark the commonest features, the most important, and the strongest where they occur."""
        measures = np.empty((3 if scorer else 1, len(entries)), np.float32)
        measures[0] = entries["rows"]
        step = min(SCORES_AT_ONCE // (scorer.outputs if scorer else 1), ENTRIES_IN_CACHE)
        for first in range(0, len(entries) if scorer else 0, step):
            some = slice(first, first + step)
            part = entries[some]
            sizes = np.abs(scorer.weights(part)).max(axis=1)  # type: ignore[union-attr]
            with np.errstate(over="ignore"):
                measures[1:, some] = sizes * self.feature_std(part), sizes * typical_value(part)
        kept = np.zeros(len(entries), bool)
        for measure in measures:
            kept[_largest(measure, count * (1 if scorer else 3), entries["length"])] = True
        kept[numbered(entries["column"])[1]] = True  # these name the columns
        return kept

    def column_stds(self, scorer: Scorer) -> dict[int, float]:
        """Return the standard deviation, over the rows, of what each column adds to the score."""
        uses, draws = self.name_table.probe()
        if not len(draws):
            return self._saved_stds or self._estimated_stds(scorer)
        if len(uses) * scorer.outputs > 8 * SCORES_AT_ONCE:
            kept = draws <= np.quantile(draws, 8 * SCORES_AT_ONCE / scorer.outputs / len(uses))
            uses, draws = uses.compress(kept[uses["row"]]), draws[kept]
        if not len(uses):
            return {}
        rows, columns = uses["row"], uses["column"]
        is_new = (rows[1:] != rows[:-1]) | (columns[1:] != columns[:-1])
        starts = np.flatnonzero(np.r_[True, is_new])
        added, columns = scorer.sums(uses, starts).astype(float), columns[starts]
        index, samples = numbered(columns)
        squares = np.bincount(index, np.square(added).sum(axis=1)) / len(draws)
        means = np.array([np.bincount(index, output) for output in added.T]) / len(draws)
        stds = np.sqrt(np.maximum(squares - np.square(means).sum(axis=0), 0) / scorer.outputs)
        return dict(zip(columns[samples].tolist(), stds.tolist(), strict=True))

    def _estimated_stds(self, scorer: Scorer) -> dict[int, float]:
        """Estimate `column_stds` from the totals alone, when no sampled rows are left.

        A column's features are assumed mutually exclusive if it has one a row, else independent.
        """
        entries = self.name_table.entries()
        entries = entries[np.argsort(-entries["rows"])[: SCORES_AT_ONCE // scorer.outputs]]
        if not len(entries):
            return {}
        index, samples = numbered(entries["column"])
        is_single = np.bincount(index, entries["rows"]) <= 1.001 * self.rows
        variances = np.zeros(len(samples))
        for weights in scorer.weights(entries).astype(float).T:
            means = weights * entries["sum"] / self.rows
            variances += np.bincount(index, weights**2 * entries["squares"] / self.rows)
            variances -= np.where(
                is_single, np.bincount(index, means) ** 2, np.bincount(index, means**2)
            )
        stds = np.sqrt(np.maximum(variances, 0) / scorer.outputs)
        return dict(zip(entries["column"][samples].tolist(), stds.tolist(), strict=True))

    def names(self, encoding: HashingEncoder) -> dict[int, str]:
        """Return each recorded name, by its feature's 32-bit hash."""
        namer = FeatureNamer(encoding, self.name_table)
        return dict(zip(namer.entries["hash"].tolist(), namer.names(), strict=True))

    def _storable(self, encoding: HashingEncoder, scorer: Scorer) -> tuple[Records, bytes]:
        """Leave out the names of few rows. A column with no others keeps one, redacted."""
        namer = FeatureNamer(encoding, self.name_table)
        every, is_private = namer.entries, are_private(namer.entries)
        entries, text = self._most_useful(every.compress(~is_private), NAMES_SAVED, scorer)
        firsts = numbered(every["column"])[1]
        firsts = firsts[~np.isin(every["column"][firsts], entries["column"])]
        names, redacted = list(map(namer.redacted, firsts.tolist())), every[firsts]
        redacted["length"] = lengths = np.array(list(map(len, names)), np.uint32)
        redacted["start"] = len(text) + np.cumsum(lengths) - lengths
        redacted["hash"] = redacted["column"] - 1  # or else it would hide that feature's name later
        redacted["rows"] = redacted["sum"] = redacted["squares"] = 0
        return np.append(entries, redacted), text + b"".join(names)

    def saved(
        self, encoding: HashingEncoder, scorer: Scorer
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        entries, text = self._storable(encoding, scorer)
        rows, drawn, features = self.name_table.counts
        stds = list(self.column_stds(scorer).items())
        about = {"rows": rows, "drawn": drawn, "features": features, "spreads": stds}
        arrays = {f"names.{key}": entries[key].copy() for key in _WORDS + _TOTALS}
        return about, arrays | {"names.text": text}

    @classmethod
    def restored(cls, about: dict[str, Any], file: ModelFile) -> Self:
        entries = np.zeros(file.shape("names.hash")[0], ENTRY)
        for key in _WORDS + _TOTALS:
            entries[key] = file.read(f"names.{key}")
        entries["n_seen"] = entries["rows"].clip(0, FEWEST_ROWS)  # older files hold rarer names
        name_index = cls()
        name_index.name_table.add(entries, bytes(file.read("names.text")))
        name_index.name_table.counts = about["rows"], about["drawn"], about["features"]
        name_index._saved_stds = dict(about["spreads"])
        return name_index


def _largest(values: NDArray[Any], count: int, lengths: NDArray[np.uint32]) -> NDArray[np.intp]:
    """Return the indices of the largest values, as far as their names fit in memory."""
    least = np.sort(values)[-min(count, len(values))]
    chosen = np.append(np.flatnonzero(values > least), np.flatnonzero(values == least))[:count]
    if lengths[chosen].sum() < MOST_BYTES // 8:
        return chosen
    chosen = chosen[np.argsort(-values[chosen], kind="stable")]
    return chosen[np.cumsum(lengths[chosen]) < MOST_BYTES // 8]


def terms_of(encoding: HashingEncoder) -> bytes:
    """Return the encoder's crosses, packed as csrc/features/name_table.h takes them."""
    terms = encoding.crosses and resolve_terms(map(bytes, encoding.crosses), b"", False)
    return b"".join(bytes([len(term), *term]) for term in terms)


def typical_value(entries: Records) -> Floats:
    """Return the root mean square of each feature, in the rows that have it."""
    return np.sqrt(entries["squares"] / np.maximum(entries["rows"], 1))  # type: ignore[no-any-return]
