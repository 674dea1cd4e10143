"""What a linear model remembers of its features: their names and spread, in bounded memory."""

import math
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from streamlearn._core.batch import Batch
from streamlearn._core.lexicon import ENTRY, USE, Lexicon
from streamlearn._core.linear import Crossing, Scores
from streamlearn._core.records import uniform
from streamlearn.data.block import Block, Floats
from streamlearn.data.encoding import Encoding
from streamlearn.data.naming import Records, Speller, list_features
from streamlearn.data.rows import hashes_of, rows_of
from streamlearn.models.file import ModelFile
from streamlearn.models.sgd import Engine
from streamlearn.models.terms import resolve_terms

FEATURES_READ_IN_FULL = 1 << 17  # then a share of the rows that falls as they come
LEAST_SHARE = 1 / 512
MOST_BYTES = 8 << 20
NAMES_KEPT, NAMES_SAVED = 16_000, 5_000  # by each of the measures in `_chosen`
PROBE_FEATURES = 1 << 16
SCORES_AT_ONCE = 1 << 20
_SEED = 0x6E616D65
_WORDS, _TOTALS = ("hash", "column", "length", "start"), ("rows", "sum", "squares")


class Glossary:
    def __init__(self) -> None:
        self.lexicon = Lexicon()
        self.rows = 0.0  # that the lexicon's totals stand for
        self._n_drawn, self._n_features = 0, 0.0
        # The probe is the features of the rows whose draw is below a bar, and each one's draw.
        self._probe: list[tuple[Records, Floats]] = []
        self._bar = 1.0
        self._spreads: dict[int, float] = {}  # as they were saved

    def see(self, block: Block, encoding: Encoding, engine: Engine | None) -> None:
        """Take note of some rows of a block that has been encoded."""
        share = max(
            FEATURES_READ_IN_FULL / max(self._n_features, FEATURES_READ_IN_FULL), LEAST_SHARE
        )
        draws = uniform(_SEED, self._n_drawn, len(block))
        self._n_drawn += len(block)
        chosen = np.flatnonzero(draws < share)
        if not len(chosen):
            return
        n_rows, uses = list_features(
            self.lexicon, encoding, terms_of(encoding), block, block.rows[chosen], 1 / share
        )
        self.rows += n_rows / share
        self._n_features += len(uses) * len(block) / max(n_rows, 1)
        self._add_to_probe(uses, draws[chosen[:n_rows]])
        if self.lexicon.n_bytes > MOST_BYTES:
            self.lexicon = self._chosen(NAMES_KEPT, engine)

    def _add_to_probe(self, uses: Records, draws: Floats) -> None:
        self._probe.append(_below(self._bar, uses, draws))
        if len(self._probe) > 64 or sum(len(u) for u, _ in self._probe) > 2 * PROBE_FEATURES:
            uses, draws = self._joined_probe()
            self._bar *= min(PROBE_FEATURES / max(len(uses), 1), 1)
            self._probe = [_below(self._bar, uses, draws)]

    def _joined_probe(self) -> tuple[Records, Floats]:
        uses = np.frombuffer(bytearray().join(u.data for u, _ in self._probe), USE)
        counts = [len(draws) for _, draws in self._probe]
        firsts = np.cumsum([0, *counts[:-1]], dtype=np.uint32)
        uses["row"] += np.repeat(firsts, [len(u) for u, _ in self._probe])
        return uses, np.concatenate([draws for _, draws in self._probe])

    def spread(self, entries: Records) -> Floats:
        """The standard deviation of each feature over all rows, in which it is mostly zero."""
        mean: Floats = entries["sum"] / self.rows
        variance: Floats = entries["squares"] / self.rows - mean**2
        return np.sqrt(np.maximum(variance, 0))

    def _chosen(self, count: int, engine: Engine | None) -> Lexicon:
        """The commonest features, the most important, and those that add most where they occur."""
        entries = self.lexicon.entries()
        if len(entries) <= count and self.lexicon.n_bytes < MOST_BYTES // 2:
            return self.lexicon
        measures = [entries["rows"]] * (1 if engine else 3)
        if engine:
            step = SCORES_AT_ONCE // engine.settings.outputs
            parts = (entries["hash"][i : i + step] for i in range(0, len(entries), step))
            sizes = np.concatenate([np.abs(weights_of(engine, h)).max(axis=1) for h in parts])
            measures += [sizes * self.spread(entries), sizes * typical_value(entries)]
        kept = np.zeros(len(entries), bool)
        for measure in measures:
            order = _largest(measure, count * (1 if engine else 3))
            fits = np.cumsum(entries["length"][order]) < MOST_BYTES // 8
            kept[order[fits]] = True
        kept[np.unique(entries["column"], return_index=True)[1]] = True  # these name the columns
        return Lexicon(entries[kept], self.lexicon.text())

    def column_spreads(self, engine: Engine) -> dict[int, float]:
        """The standard deviation, over the rows, of what each column adds to the score."""
        if not any(len(draws) for _, draws in self._probe):
            return self._spreads
        uses, draws = self._joined_probe()
        outputs = engine.settings.outputs
        if len(uses) * outputs > 8 * SCORES_AT_ONCE:
            bar = np.quantile(draws, 8 * SCORES_AT_ONCE / outputs / len(uses))
            uses, draws = _below(np.nextafter(bar, 1), uses, draws)
        if not len(uses):
            return {}
        rows, columns = uses["row"], uses["column"]
        starts = np.flatnonzero(
            np.r_[True, (rows[1:] != rows[:-1]) | (columns[1:] != columns[:-1])]
        )
        added = _sums(engine, uses["hash"], uses["value"], starts).astype(float)
        ids = np.unique(columns[starts])
        index = ids.searchsorted(columns[starts])
        squares = np.bincount(index, np.square(added).sum(axis=1)) / len(draws)
        means = np.array([np.bincount(index, output) for output in added.T]) / len(draws)
        spreads = np.sqrt(np.maximum(squares - np.square(means).sum(axis=0), 0) / outputs)
        return dict(zip(ids.tolist(), spreads.tolist(), strict=True))

    def names(self, encoding: Encoding) -> dict[int, str]:
        """Each name that is known, by its feature's 32-bit hash."""
        speller = Speller(encoding, self.lexicon)
        return dict(zip(speller.entries["hash"].tolist(), speller.names(), strict=True))

    def saved(self, engine: Engine) -> tuple[dict[str, Any], dict[str, Any]]:
        lexicon = self._chosen(NAMES_SAVED, engine)
        entries = lexicon.entries()
        about = {"rows": self.rows, "drawn": self._n_drawn, "features": self._n_features}
        arrays = {f"names.{key}": entries[key].copy() for key in _WORDS + _TOTALS}
        about |= {"spreads": list(self.column_spreads(engine).items())}  # type: ignore[dict-item]
        return about, arrays | {"names.text": lexicon.text()}

    @classmethod
    def restored(cls, about: dict[str, Any], file: ModelFile) -> Self:
        entries = np.zeros(file.shape("names.hash")[0], ENTRY)
        for key in _WORDS + _TOTALS:
            entries[key] = file.read(f"names.{key}")
        glossary = cls()
        glossary.lexicon = Lexicon(entries, bytes(file.read("names.text")))
        glossary.rows, glossary._n_drawn = about["rows"], about["drawn"]
        glossary._n_features, glossary._spreads = about["features"], dict(about["spreads"])
        return glossary


def _largest(values: Floats, count: int) -> NDArray[np.intp]:
    """Their indices, from the top. Only the candidates are sorted."""
    least = np.partition(values, -min(count, len(values)))[-min(count, len(values))]
    candidates = np.flatnonzero(values >= least)
    return candidates[np.argsort(-values[candidates], kind="stable")[:count]]


def _below(bar: float, uses: Records, draws: Floats) -> tuple[Records, Floats]:
    kept = draws < bar
    if kept.all():
        return uses, draws
    uses = uses.compress(kept[uses["row"]])
    uses["row"] = (np.cumsum(kept) - 1)[uses["row"]]
    return uses, draws[kept]


def terms_of(encoding: Encoding) -> list[bytes]:
    return resolve_terms(map(bytes, encoding.crosses), b"", keep_duplicates=False)


def typical_value(entries: Records) -> Floats:
    """The root mean square of each feature, in the rows that have it."""
    return np.sqrt(entries["squares"] / np.maximum(entries["rows"], 1))  # type: ignore[no-any-return]


def weights_of(engine: Engine, hashes: NDArray[Any]) -> NDArray[np.float32]:
    """A weight for each hash and output, with the penalties that are pending applied."""
    return _sums(engine, hashes, 1, np.arange(len(hashes)))


def _sums(engine: Engine, hashes: Any, values: Any, starts: Any) -> NDArray[np.float32]:
    """What each run of features adds to each output. The engine scores them, as rows."""
    batch = Batch()
    batch.resize(len(starts), len(starts), len(hashes), 0)
    rows = rows_of(batch)
    rows.view(np.uint32)[:] = 0
    rows["label"], rows["section"] = math.nan, np.arange(len(starts))
    _, sections, _, _, cells = batch.arrays()
    np.frombuffer(sections, np.uint32).reshape(-1, 2)[:] = np.c_[starts, np.zeros_like(starts)]
    hashes_of(batch)[:], np.frombuffer(cells, np.float32)[:] = hashes, values
    scores = Scores(batch, engine.settings.outputs)
    engine.learner.score(Crossing([], False, False, b""), scores)
    return np.asarray(scores.raw).reshape(-1, scores.n_outputs)
