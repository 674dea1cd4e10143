"""What naive Bayes learns: sufficient statistics for each class and column."""

from collections.abc import Iterable
from dataclasses import asdict
from typing import Any, Self

import numpy as np
from msgspec import convert

from streamlearn._core.bayes import MAX_NUMBER, Statistics
from streamlearn._core.bayes_row import BayesServer
from streamlearn._core.matrix import MAX_VALUE
from streamlearn.errors import SettingsError
from streamlearn.features.hashing import without_outliers
from streamlearn.features.name_index import NameIndex
from streamlearn.features.targets import Classes, Target
from streamlearn.io.batch_arrays import DenseBatch
from streamlearn.io.block import Block, Floats, Header
from streamlearn.io.memory.containers import Matrix, table_of
from streamlearn.io.memory.labels import class_name
from streamlearn.io.model_file import ModelFile
from streamlearn.io.schema import Field, Sample
from streamlearn.io.source import Source
from streamlearn.messages import listed, option
from streamlearn.model_file_checks import require_valid
from streamlearn.model_file_types import Count
from streamlearn.models.base.columns import declared_columns, declared_kinds
from streamlearn.models.naive_bayes.encoder import COUNTED, BayesEncoder
from streamlearn.models.naive_bayes.terms import Terms
from streamlearn.training.curve import Curve
from streamlearn.training.job import Job
from streamlearn.training.learner import OnlineLearner, Params, Schedule, State

INDEX_BYTES = 24  # that a feature takes apart from its cells
ARRAYS = ("weights", "moments", "binary", "totals")
IN_FORCE = ("alpha", "var_smoothing", "class_prior", "half_life", "memory_mb")
CURVE_ROWS = 1024  # about as many are scored each time that the rows double
FEATURES_PER_SCORE = 200  # of a bag whose every feature takes part in each score
FIRST_ROWS = 1000
CELLS_IN_CACHE = 1 << 16


class BayesLearner(OnlineLearner):
    encoder: BayesEncoder
    target: Classes

    def __init__(self, encoder: BayesEncoder, target: Target, params: Params) -> None:
        super().__init__(encoder, target, params)
        encoder.kinds = declared_kinds(params)
        self.statistics, self.name_index = Statistics(), NameIndex()
        self._outliers: tuple[Matrix, Any] | None = None  # in the first matrix, yet to be reached
        self._declared = {*declared_columns(params), encoder.schema.weight}
        self._server = BayesServer(
            self.statistics, encoder.words, self._declared, encoder.is_online
        )
        self.configure(params)

    @property
    def has_learnt(self) -> bool:
        return bool(self.statistics.weights.any())

    def configure(self, params: Params) -> None:
        _require_priors(params, self.target.names)
        self.params = params
        self.make_room()

    def add_classes(self, names: Iterable[str], source: str) -> None:
        before, names = self.target.n_classes, list(names)
        _require_priors(self.params, names)
        super().add_classes(names, source)
        if self.target.n_classes > before:
            self.make_room()

    def add_columns(self, block: Block) -> None:
        if self.encoder.new_columns(block):
            # A column cannot be taken out again, so a copy first shows whether the rows are good.
            trial, rows = self.encoder.copy(), block.part(0, len(block))
            trial.add_columns(rows)
            trial.encode(rows)
            if rows.error and not block.skip_bad_rows:
                raise rows.error
            self.encoder.add_columns(block)
            self.make_room()

    def add_late_columns(self, sample: Sample, fields: list[Field]) -> bool:
        self.encoder.add_sampled(sample, fields)
        self.make_room()
        return True

    def make_room(self) -> None:
        """Bring the statistics in line with the parameters, the classes and the columns."""
        statistics, params, encoder = self.statistics, self.params, self.encoder
        width, old_width = _width(self.target.n_classes), len(statistics.weights)
        most_bytes = int(params["memory_mb"] * 2**20)
        statistics.most_cells = most_bytes // (8 * width + INDEX_BYTES) * width
        self._fold(statistics.most_cells // width * old_width)
        statistics.resize(width, encoder.n_numbers, encoder.bags)
        keeps_names = params["names"] and encoder.bags
        self._server.sampler = self.name_index.name_table if keeps_names else None
        if encoder.likelihood != "auto":
            statistics.binary[:] = False
        growth = 2 ** (1 / params["half_life"]) if params["half_life"] else 1.0
        statistics.configure(params["alpha"], params["var_smoothing"], growth, self._prior())
        for field, number, bag, coding in encoder.all[self._server.n_places :]:
            self._server.add(field.name, number, bag, coding, field.style.pack())

    def _prior(self) -> list[float] | None:
        """None stands for the classes' shares, which the complement's scores already favour."""
        if self.params["class_prior"] is None and self.encoder.likelihood != "complement":
            return None
        given = _prior_by_name(self.params) or {}
        return [given.get(name, 1) for name in self.target.names]

    def _fold(self, most_cells: int) -> None:
        """Shorten the keys until the features fit, which joins those whose keys become equal.

        The length that is reached depends on which features have been seen, and not on when.
        """
        statistics = self.statistics
        while statistics.n_cells > most_cells and statistics.mask:
            enough = (1 << (most_cells // len(statistics.weights)).bit_length()) - 1
            statistics.mask = min(statistics.mask >> 1, enough)
        if statistics.n_cells > most_cells:
            raise SettingsError(
                f"{option('memory_mb')} is too small for so many columns and classes"
            )

    def schedule(self, source: Source, job: Job) -> Schedule:
        """The order of rows matters only to forgetting, so a file's held-out rows can come last."""
        has_order = source.is_stream or self.params["half_life"] or self.encoder.is_online
        holds_out = not (has_order or job.callbacks.wants_predictions or job.callbacks.wants_order)
        return Schedule(1, False, holds_out=holds_out, records_names=True)

    def scores(self, batch: DenseBatch) -> Floats:
        """Return the logarithms of the probabilities."""
        return self.statistics.score(batch.matrix, batch.hashed)[:, : self.target.n_classes]

    def link(self, scores: Floats) -> Floats:
        return np.exp(scores)

    def update(self, batch: DenseBatch, step: int = 1) -> Floats:
        """Only every `step`th row is scored, and none if that is 0."""
        rows = batch.rows
        labels = np.where(np.isnan(rows["label"]) | rows["held_out"], -1, rows["label"])
        self.look_ahead(batch)
        return self._add_rows(batch.matrix, batch.hashed, labels, rows["weight"].copy(), step)

    def look_ahead(self, batch: DenseBatch) -> None:
        if not self.has_learnt:
            batch.matrix[_first_outliers(batch.matrix)] = np.nan

    def _add_rows(
        self, matrix: Floats, hashed: Any, labels: Any, weights: Floats, step: int
    ) -> Floats:
        statistics, labels, done = self.statistics, labels.astype(np.int32), 0
        scores = np.empty((-(-len(labels) // step) if step else 0, len(statistics.weights)))
        while done < len(labels):
            done = statistics.learn(
                matrix, hashed, labels, weights, done, scores if step else None, step
            )
            self._fold(statistics.most_cells)
        return np.exp(scores[:, : self.target.n_classes])

    def update_unscored(self, batch: DenseBatch) -> None:
        self.update(batch, step=0)

    def learn_and_sample(self, batch: DenseBatch, is_tested: bool) -> tuple[Floats, int]:
        step, encoder = 1, self.encoder
        # With these likelihoods, a score after each change means working through every feature.
        if any(bag.likelihood in ("gaussian", "bernoulli") for bag in encoder.bags):
            step += self.statistics.n_cells // len(self.statistics.weights) // FEATURES_PER_SCORE
        if not is_tested:
            step += encoder.n_numbers * self.target.n_classes // FEATURES_PER_SCORE
            step *= 1 + (self.rows_learnt + len(batch)) // CURVE_ROWS
        predictions = self.update(batch, step)
        self.count_rows(batch, predictions, step)
        return predictions, step

    def takes_matrix(self, rows: Matrix, is_learning: bool = False) -> bool:
        encoder, matrix = self.encoder, rows.matrix
        is_all_numbers = self.matrix_width == encoder.n_numbers == len(encoder.all)
        return is_all_numbers and not encoder.bags and _is_in_range(matrix)

    def matrix_scores(self, rows: Matrix, first: int, end: int) -> Floats:
        numbers = np.ascontiguousarray(rows.matrix[first:end], float)
        return self.statistics.score(numbers, None)[:, : self.target.n_classes]

    def learn_matrix(
        self, rows: Matrix, first: int, end: int, labels: Floats, weights: Floats | None
    ) -> None:
        numbers = np.ascontiguousarray(rows.matrix[first:end], float)
        if not self.has_learnt:
            self._outliers = rows, _first_outliers(np.asarray(rows.matrix[:FIRST_ROWS], float))
        if self._outliers and self._outliers[0] is rows:
            places, columns = self._outliers[1]
            if (is_here := (first <= places) & (places < end)).any():
                numbers = numbers.copy()
                numbers[places[is_here] - first, columns[is_here]] = np.nan
            self._outliers = self._outliers if (places >= end).any() else None
        weights = np.ones(len(labels)) if weights is None else np.ascontiguousarray(weights)
        self._add_rows(numbers, None, labels, weights, step=0)
        self.rows_learnt += len(labels)

    def make_server(self) -> BayesServer:
        """It holds a place for each column, so the same one is brought up to date."""
        self._server.follow(self)
        return self._server

    def prepare_row(self, row: Any) -> bool:
        self.name_index.make_room(self.terms)
        self._fold(self.statistics.most_cells)
        if not self._server.takes(row):
            return False
        new = self._server.new_keys(row) if self.encoder.is_online else {}
        if new and self._are_safe(new) and not self._server.add_words(new):
            table = table_of(list(new), [[value] for value in new.values()], 1)
            self.encoder.add_columns(Block(Header(new), table, "X"))
            self.make_room()
        return not (new and self._server.new_keys(row)) and self._server.takes(row)

    def _are_safe(self, cells: dict[str, Any]) -> bool:
        """Return whether these cells of new columns are sure not to make their row bad."""
        numbers = [value for value in cells.values() if type(value) in (int, float)]
        least = 0 if self.encoder.likelihood in COUNTED else -MAX_VALUE
        are_in_range = all(least <= number < MAX_VALUE for number in numbers)
        return are_in_range and cells.keys().isdisjoint(self._declared)

    def record_names(self, block: Block, is_online: bool = False) -> None:
        if self.params["names"] and (hashing := self.encoder.frozen().hashing):
            self.name_index.see(block, hashing, self.terms, self.encoder.is_online)

    def terms(self) -> Terms:
        return Terms(self.encoder, self.statistics)

    def blank(self, params: Params) -> Self:
        if (own := self.encoder.likelihood) != params["likelihood"]:
            raise SettingsError(
                f"its schema was made with likelihood={own!r}, not {params['likelihood']!r}"
            )
        return type(self)(self.encoder.copy(), self.target.blank(), params)

    def get_state(self) -> State:
        statistics, used = self.statistics, self._used()
        prior = _prior_by_name(self.params) or self.params["class_prior"]
        about: dict[str, Any] = {
            "columns": self.encoder.get_state()[0],
            "classes": self.target.names,
        }
        about |= {"params": self.params | {"class_prior": prior}, "curve": asdict(self.curve)}
        about |= {"mask": statistics.mask, "gain": statistics.gain, "rows_learnt": self.rows_learnt}
        arrays = {name: getattr(statistics, name)[used[name]].copy() for name in ARRAYS}
        for bag in range(len(self.encoder.bags)):
            keys, cells = statistics.features(bag)
            # A word is seen in few classes, so most cells are empty.
            cells = cells[:, :, : self.target.n_classes].ravel()
            filled = np.flatnonzero(cells)
            arrays |= {f"keys.{bag}": keys, f"cells.{bag}": cells[filled]}
            arrays[f"filled.{bag}"] = filled.astype(np.uint32)
        arrays = {name: array for name, array in arrays.items() if array.size}
        if (
            self.params["names"]
            and self.name_index.rows
            and (hashing := self.encoder.frozen().hashing)
        ):
            about["glossary"], names = self.name_index.saved(hashing, self.terms())
            arrays |= names
        return about, arrays

    @classmethod
    def from_state(cls, about: dict[str, Any], file: ModelFile, params: Params) -> Self:
        # Parameters that were set after it last learnt have not yet changed its predictions.
        params = params | {name: about["params"][name] for name in IN_FORCE}
        classes = convert(about["classes"], list[str])
        require_valid(len(set(classes)) == len(classes), "classes")
        learner = cls(BayesEncoder.from_state(about["columns"]), Classes(classes), params)
        learner.curve = Curve.from_state(about)
        last_measured = int(learner.curve.spans[-1][0]) if learner.curve.spans else 0
        learner.rows_learnt = convert(about.get("rows_learnt", last_measured), Count)
        if "glossary" in about:
            learner.name_index = NameIndex.restored(about["glossary"], file)
        learner.make_room()
        learner.set_weights(about, file)
        return learner

    def set_weights(self, about: dict[str, Any], file: ModelFile) -> None:
        statistics, used = self.statistics, self._used()
        statistics.mask, statistics.gain = about["mask"], about["gain"]
        for name in filter(file.__contains__, ARRAYS):
            getattr(statistics, name)[used[name]] = np.reshape(file.read(name), file.shape(name))
        for bag in range(len(self.encoder.bags)):
            if f"keys.{bag}" in file:
                keys, planes = np.asarray(file.read(f"keys.{bag}")), statistics.features(bag)[1]
                cells = np.zeros((len(keys), planes.shape[1], self.target.n_classes))
                if f"cells.{bag}" in file:
                    cells.put(np.asarray(file.read(f"filled.{bag}")), file.read(f"cells.{bag}"))
                statistics.add_features(bag, keys, cells)
        self._fold(statistics.most_cells)

    def _used(self) -> dict[str, Any]:
        """Return the part of each array that is not spare room."""
        classes, numbers = slice(self.target.n_classes), slice(self.encoder.n_numbers)
        parts = classes, (classes, ..., numbers), numbers, (..., classes)
        return dict(zip(ARRAYS, parts, strict=True))


def _prior_by_name(params: Params) -> dict[str, float] | None:
    prior = params["class_prior"]
    return {class_name(k): share for k, share in prior.items()} if isinstance(prior, dict) else None


def _require_priors(params: Params, names: Iterable[str]) -> None:
    prior = _prior_by_name(params)
    if prior is not None and (lacking := set(map(class_name, names)) - prior.keys()):
        raise SettingsError(f"{option('class_prior')} gives no share to {listed(sorted(lacking))}")


def _first_outliers(matrix: Floats) -> tuple[Any, ...]:
    """Return the places of huge values among a model's first rows.

    Later ones are known by their distance from the moments so far.
    """
    first = matrix[:FIRST_ROWS]
    is_outlier = np.zeros(first.shape, bool)
    means = np.nansum(first, axis=0) / np.maximum((first == first).sum(axis=0), 1)
    squares = np.square(np.nan_to_num(first - means))  # a few of them rule a column with outliers
    for column in np.flatnonzero(10 * squares.max(axis=0, initial=0) > squares.sum(axis=0)):
        values = first[:, column]
        if len(kept := without_outliers(np.sort(values[~np.isnan(values)]))):
            is_outlier[:, column] = (values < kept[0]) | (values > kept[-1])
    return is_outlier.nonzero()


def _width(n_classes: int) -> int:
    """Round up by an eighth at most, so that classes which come one by one cost little."""
    step = 1 << max(n_classes.bit_length() - 4, 0)
    return max(-(-n_classes // step) * step, 1)


def _is_in_range(matrix: Any) -> bool:
    """Return whether it is a dense matrix in which no number is too large."""
    if not isinstance(matrix, np.ndarray):
        return False
    # In pieces, so that the second look at each finds it in the cache.
    step = CELLS_IN_CACHE // matrix.shape[1] + 1
    pieces = (matrix[start : start + step] for start in range(0, len(matrix), step))
    ranges = ((np.fmin.reduce(piece, None), np.fmax.reduce(piece, None)) for piece in pieces)
    return all(-MAX_NUMBER <= float(low) <= float(high) <= MAX_NUMBER for low, high in ranges)
