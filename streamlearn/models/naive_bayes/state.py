"""All that a naive Bayes model has learnt: its columns, its classes and their statistics."""

from collections.abc import Iterable
from dataclasses import asdict
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from streamlearn._core.bayes import Statistics
from streamlearn._core.bayes_row import OneRow
from streamlearn.errors import SettingsError
from streamlearn.features.name_index import NameIndex
from streamlearn.features.targets import Classes
from streamlearn.io.block import Block, Floats, Style
from streamlearn.io.memory.labels import class_name
from streamlearn.io.model_file import ModelFile
from streamlearn.models.base.columns import KINDS, as_names, named_columns
from streamlearn.models.naive_bayes.columns import Columns, Rows
from streamlearn.models.naive_bayes.settings import Settings, checked
from streamlearn.models.naive_bayes.terms import Terms
from streamlearn.text import listed
from streamlearn.training.curve import Curve

INDEX_BYTES = 24  # that a feature takes apart from its cells
ARRAYS = ("weights", "moments", "binary", "totals")


class BayesState:
    def __init__(self, columns: Columns, params: dict[str, Any]) -> None:
        self.columns, self.classes, self.statistics = columns, Classes(), Statistics()
        self.params, self.settings = params, checked(params)  # those that are in force
        self.declared = {*named_columns(params), columns.roles.weight}
        self.one_row = OneRow(self.statistics, columns.words, self.declared)
        self.one_row.is_open = columns.is_open
        self.name_index, self.curve = NameIndex(), Curve()
        self.make_room()

    @property
    def has_learnt(self) -> bool:
        return bool(self.statistics.weights.any())

    def configure(self, params: dict[str, Any]) -> None:
        """Take on the parameters that can change in a model that has learnt."""
        for name in (*KINDS, "likelihood", "ngrams"):
            spelt = as_names if name in KINDS else str
            if spelt(params[name]) != spelt(self.params[name]):
                raise SettingsError(f"{name} cannot change in a model that has learnt")
        if (settings := checked(params)) != self.settings:
            self._require_priors(settings, self.classes.names)
            self.params, self.settings = params, settings
            self.make_room()
        self.one_row.is_stale = False

    def add_classes(self, labels: Iterable[str], source: str) -> None:
        count, labels = len(self.classes), list(labels)
        self._require_priors(self.settings, map(class_name, labels))
        self.classes.add(labels, source)
        if len(self.classes) > count:
            self.one_row.ranked_for = None
            self.make_room()

    @staticmethod
    def _require_priors(settings: Settings, names: Iterable[str]) -> None:
        if isinstance(settings.prior, dict) and (lacking := set(names) - settings.prior.keys()):
            raise SettingsError(f"class_prior gives no share to {listed(sorted(lacking))}")

    def make_room(self) -> None:
        """Bring the statistics in line with the settings, the classes and the columns."""
        statistics, settings, columns = self.statistics, self.settings, self.columns
        width, old_width = _width(len(self.classes)), len(statistics.weights)
        statistics.most_cells = settings.most_bytes // (8 * width + INDEX_BYTES) * width
        self._fold(statistics.most_cells // width * old_width)
        statistics.resize(width, columns.n_numbers, columns.bags)
        self.one_row.survey = (
            self.name_index.name_table if settings.names and columns.bags else None
        )
        if columns.likelihood != "auto":
            statistics.binary[:] = False
        given = settings.prior if isinstance(settings.prior, dict) else {}
        prior = [given.get(name, 1) for name in self.classes.names] if settings.prior else None
        statistics.configure(settings.alpha, settings.var_smoothing, settings.growth, prior)
        for field, number, bag, coding in columns.all[self.one_row.n_places :]:
            style = Style(date_order=field.date_order, unit=field.unit)
            self.one_row.add(field.name, number, bag, coding, style.pack())

    def _fold(self, most_cells: int) -> None:
        """Shorten the keys until the features fit, which joins those whose keys become equal.

        The length that is reached depends on which features have been seen, and not on when.
        """
        statistics = self.statistics
        while statistics.n_cells > most_cells and statistics.mask:
            enough = (1 << (most_cells // len(statistics.weights)).bit_length()) - 1
            statistics.mask = min(statistics.mask >> 1, enough)
        if statistics.n_cells > most_cells:
            raise SettingsError("memory_mb is too small for so many columns and classes")

    def learn(
        self, rows: Rows, labels: NDArray[np.int32], weights: Floats, every: int = 0
    ) -> Floats:
        """A negative label is none. Gives the probabilities of every so many rows, if asked to,
        from before each was learnt."""
        statistics, done = self.statistics, 0
        scores = np.empty((-(-len(labels) // every) if every else 0, len(statistics.weights)))
        while done < len(labels):
            done = statistics.learn(*rows, labels, weights, done, scores if every else None, every)
            self._fold(statistics.most_cells)
        return np.exp(scores[:, : len(self.classes)])

    def see(self, block: Block, is_online: bool) -> None:
        """Note the names of features, from a block that has been learnt."""
        if self.settings.names and (encoding := self.columns.layout.encoding):
            self.name_index.see(block, encoding, self.terms, is_online)

    def terms(self) -> Terms:
        return Terms(self.columns, self.statistics)

    def log_probabilities(self, rows: Rows) -> Floats:
        return self.statistics.score(*rows)[:, : len(self.classes)]

    def saved(self, names: bool = True) -> tuple[dict[str, Any], dict[str, Any]]:
        statistics = self.statistics
        about: dict[str, Any] = {"columns": self.columns.to_json(), "classes": self.classes.names}
        about |= {
            "params": self.params | {"class_prior": self.settings.prior},
            "mask": statistics.mask,
            "gain": statistics.gain,
        }
        used = self._used()
        arrays = {name: getattr(statistics, name)[used[name]].copy() for name in ARRAYS}
        for bag in range(len(self.columns.bags)):
            keys, cells = statistics.features(bag)
            # A word is seen in few classes, so most cells are empty.
            cells = cells[:, :, : len(self.classes)].ravel()
            filled = np.flatnonzero(cells)
            arrays |= {f"keys.{bag}": keys, f"cells.{bag}": cells[filled]}
            arrays[f"filled.{bag}"] = filled.astype(np.uint32)
        arrays = {n: a for n, a in arrays.items() if a.size}
        about["curve"] = asdict(self.curve)
        if names and self.name_index.rows:
            about["glossary"], listed = self.name_index.saved(self.terms())
            arrays |= listed
        return about, arrays

    @classmethod
    def restored(cls, about: dict[str, Any], file: ModelFile) -> Self:
        state = cls(Columns.from_json(about["columns"]), about["params"])
        state.curve = Curve(**about.get("curve", {}))
        if "glossary" in about:
            state.name_index = NameIndex.restored(about["glossary"], file)
        state.add_classes(about["classes"], file.name)
        statistics, used = state.statistics, state._used()
        statistics.mask, statistics.gain = about["mask"], about["gain"]
        for name in filter(file.__contains__, ARRAYS):
            getattr(statistics, name)[used[name]] = np.reshape(file.read(name), file.shape(name))
        for bag in range(len(state.columns.bags)):
            if f"keys.{bag}" in file:
                keys, planes = np.asarray(file.read(f"keys.{bag}")), statistics.features(bag)[1]
                cells = np.zeros((len(keys), planes.shape[1], len(state.classes)))
                if f"cells.{bag}" in file:
                    cells.put(np.asarray(file.read(f"filled.{bag}")), file.read(f"cells.{bag}"))
                statistics.add_features(bag, keys, cells)
        state._fold(statistics.most_cells)
        return state

    def _used(self) -> dict[str, Any]:
        """The part of each array that is not spare room."""
        classes, numbers = slice(len(self.classes)), slice(self.columns.n_numbers)
        parts = classes, (classes, ..., numbers), numbers, (..., classes)
        return dict(zip(ARRAYS, parts, strict=True))


def _width(n_classes: int) -> int:
    """Rounded up by an eighth at most, so that classes which come one by one cost little."""
    step = 1 << max(n_classes.bit_length() - 4, 0)
    return max(-(-n_classes // step) * step, 1)
