"""The k-means learner: a `Stream`, as the shared training loop and the model file need it."""

from collections.abc import Iterable, Iterator
from copy import copy
from typing import Any, NamedTuple, Self

import numpy as np

from streamlearn._core.kmeans import Centres, KMeansServer, Points
from streamlearn.errors import DataError, SettingsError, not_fitted
from streamlearn.features.dense import DenseEncoder
from streamlearn.features.targets import Target
from streamlearn.io.model_file import ModelFile
from streamlearn.io.pipeline import default_threads, ordered_map
from streamlearn.io.source import Source
from streamlearn.models.base.locking import is_held, new_turn
from streamlearn.models.kmeans import storage
from streamlearn.models.kmeans.sample import Doubles, Labels, are_blank, assign
from streamlearn.models.kmeans.stream import Stream
from streamlearn.training.job import Job
from streamlearn.training.learner import OnlineLearner, Params, Schedule, State

MAX_CENTRE_VALUES = 2**27  # clusters times columns: 1 GB for each of the few arrays of that shape
SAMPLE_ROWS, SAMPLE_ROWS_PER_CENTRE, LEAST_ROWS_PER_CENTRE = 16_384, 64, 16
FIT_SAMPLE_FACTOR = 8  # `fit` puts accuracy before speed
MAX_SAMPLE_VALUES = 2**23
SPARSE_VALUES_PER_ROW = 256  # assumed, as the sample's size must not depend on the first batch
CHUNK_VALUES = 2**18  # so many stay in the cache while they are converted, checked and labelled

WeightedPoints = tuple[Points, Doubles | None]


class ClusterTotals(NamedTuple):
    """The weight and the inertia of each cluster, after `n_rows` rows."""

    sizes: Doubles
    inertias: Doubles
    is_exact: bool
    n_rows: int
    labels: Labels | None = None  # of those rows, if they were in memory


class KMeansLearner(OnlineLearner):
    """Learns centres in one pass. Reading them may revise them, so readers take turns at that."""

    encoder: DenseEncoder

    def __init__(
        self, encoder: DenseEncoder, target: Target, params: Params, is_online: bool = False
    ) -> None:
        super().__init__(copy(encoder), target, params)
        self.encoder.refuses_new_keys = params["columns"] is None
        self.totals: ClusterTotals | None = None
        self._revising = new_turn()
        k, width = params["n_clusters"], encoder.width
        _check_size(k, width)
        rows = max(SAMPLE_ROWS, SAMPLE_ROWS_PER_CENTRE * k) * (
            1 if is_online else FIT_SAMPLE_FACTOR
        )
        rows = min(rows, MAX_SAMPLE_VALUES // (SPARSE_VALUES_PER_ROW if encoder.sparse else width))
        capacity = params["sample_size"] or max(rows, LEAST_ROWS_PER_CENTRE * k, 256)
        empty = encoder.points(np.empty((0, width), np.float32)).matrix
        growth = growth_for(params["half_life"])
        self.stream = Stream(k, empty, capacity, params["seed"], growth, params["standardize"])
        self.configure(params)

    def configure(self, params: Params) -> None:
        self.params = params
        self.stream.threads = params["threads"] or default_threads()

    def schedule(self, source: Source, job: Job) -> Schedule:
        self.stream.threads = self.params["threads"] or source.threads
        return Schedule(passes=1, shuffle=False)

    @property
    def has_learnt(self) -> bool:
        return self.stream.totals.weight > 0

    @property
    def is_revising(self) -> bool:
        """Whether this thread is in the middle of a revision."""
        return is_held(self._revising)

    def learn_array(self, matrix: Any, weights: Doubles | None) -> None:
        """Learn the rows of a matrix, which may show new columns if the encoder `grows`."""
        if matrix.shape[1] > self.encoder.width:
            _check_size(self.stream.k, matrix.shape[1])
            self.stream.widen(matrix.shape[1])
            self.encoder.width = matrix.shape[1]
        points = self.points(matrix)
        if points.has_missing:
            weights = np.where(are_blank(points), 0.0, 1 if weights is None else weights)
        self.stream.learn(points, weights)

    def update_unscored(self, batch: Any) -> None:
        self.learn_array(batch.matrix, np.ascontiguousarray(batch.rows["weight"]))

    def learn_and_sample(self, batch: Any, is_tested: bool) -> tuple[Any, int]:
        self.update_unscored(batch)
        self.rows_learnt += len(batch)
        return None, 1

    def points(self, matrix: Any) -> Points:
        """Return checked rows. Columns that the model lacks are equally far from every centre."""
        if self.encoder.grows:
            matrix.resize((matrix.shape[0], self.encoder.width))
        return self.encoder.points(matrix)

    def centres(self) -> Centres:
        """Return centres that take account of every row so far."""
        if not self.has_learnt:
            raise not_fitted("this model has learnt no rows; call fit, partial_fit or learn_one")
        with self._revising:
            return self.stream.current()

    def nearest(self, points: Points, threads: int, measures: bool) -> tuple[Labels, Doubles]:
        """Return each row's cluster (-1 without a value) and perhaps its squared distance."""
        labels, distances = assign(self.centres(), points, threads, measures=measures)
        if points.has_missing:
            labels[are_blank(points)] = -1
        return labels, distances

    def map_chunks(self, function: Any, matrix: Any) -> Iterator[Any]:
        """Yield ``function(points, threads)`` for some rows of a matrix at a time."""
        n_rows, threads = matrix.shape[0], self.stream.threads
        step = max(CHUNK_VALUES * n_rows // max(matrix.size, 1), 1)
        if n_rows <= step:
            return iter([function(self.encoder.points(matrix), threads)])

        def of_chunk(first: int) -> Any:
            return function(self.encoder.points(matrix[first : first + step], first), 1)

        return ordered_map(of_chunk, range(0, n_rows, step), threads)

    def scores(self, batch: Any) -> Labels:
        return self.nearest(self.points(batch.matrix), 1, measures=False)[0]

    def measured(self) -> ClusterTotals:
        """Return the clusters' totals, which are estimated from the sample if need be."""
        with self._revising:
            self.centres()
            stream, n_rows = self.stream, self.stream.totals.n_rows
            if self.totals is None or self.totals.n_rows != n_rows:
                is_exact = stream.exact and not stream.scatter
                self.totals = ClusterTotals(*stream.sizes_and_inertias(), is_exact, n_rows)
            return self.totals

    def finished(
        self, k: int, renumber: bool, rows: Iterable[WeightedPoints] | None = None
    ) -> Self:
        """Return a learner with the best k centres of a thorough search, and no sampled rows.

        Given all the `rows` that were learnt, it labels them and measures the clusters exactly.
        """
        if not self.has_learnt:
            raise DataError("there are no rows with a value and a weight above zero")
        new = copy(self)
        new.encoder, new.server, new._revising = copy(self.encoder), None, new_turn()
        new.stream, new.totals = copy(self.stream), None
        new.configure(self.params | {"n_clusters": k})
        new.stream = new.stream.finished(k, renumber)
        new.totals = new.measured()
        if rows:
            new.totals = new._measured_on(rows)
        new.stream.condense()
        return new

    def _measured_on(self, rows: Iterable[WeightedPoints]) -> ClusterTotals:
        k, parts = len(self.centres()), []
        sums = np.zeros((2, k))
        for points, weights in rows:
            labels, distances = self.nearest(points, self.stream.threads, measures=True)
            parts.append(labels)
            if points.has_missing:
                weights = np.where(labels < 0, 0.0, 1 if weights is None else weights)
                labels = labels.clip(0)
            costs = distances if weights is None else distances * weights
            sums += np.bincount(labels, weights, k), np.bincount(labels, costs, k)
        totals = self.measured()._replace(labels=np.concatenate(parts))
        if self.params["half_life"] is None:
            totals = totals._replace(sizes=sums[0], inertias=sums[1], is_exact=True)
        return totals

    def finish_shard(self) -> None:
        if self.has_learnt:  # only the means of groups leave the worker, and never the rows
            self.stream = self.finished(self.stream.k, renumber=True).stream

    def make_server(self) -> KMeansServer:
        return KMeansServer(self)

    def get_state(self) -> State:
        with self._revising:
            state, arrays = storage.stored(self.stream)
            state["layout"] = self.encoder.get_state()[0]
            if self.totals and self.totals.n_rows == self.stream.totals.n_rows:
                arrays["sizes"], arrays["inertias"], state["exact_figures"] = self.totals[:3]
        return state, arrays

    @classmethod
    def from_state(cls, about: dict[str, Any], file: ModelFile, params: Params) -> Self:
        stream = storage.restored(about, file)
        encoder, centres = DenseEncoder.from_state(about["layout"]), stream.centres
        form = centres.positions.shape[1], centres.sparse
        if (encoder.width, encoder.sparse) != form or not encoder.is_consistent():
            raise file.error("its columns do not match its centres")
        # The parameters may have been set after it learnt, so those of the stream count.
        params = params | {"n_clusters": stream.k, "standardize": stream.moments is not None}
        learner = cls(encoder, Target(), params | _PLACEHOLDERS)
        learner.stream, learner.rows_learnt = stream, stream.totals.n_rows
        learner.configure(params)
        if "sizes" in file:
            sizes, inertias = (np.asarray(file.read(name)) for name in ("sizes", "inertias"))
            is_exact = about["exact_figures"]
            learner.totals = ClusterTotals(sizes, inertias, is_exact, learner.rows_learnt)
        return learner


# For the empty stream that a saved one replaces.
_PLACEHOLDERS = {"n_clusters": 1, "sample_size": 2, "half_life": None, "seed": 0}


def growth_for(half_life: float | None) -> float:
    """Return how many times as much each row counts as the one before."""
    return 2 ** (1 / half_life) if half_life else 1.0


def _check_size(k: int, width: int) -> None:
    if k * width > MAX_CENTRE_VALUES:
        raise SettingsError(
            f"{k:,} clusters of {width:,} columns are too many; "
            f"their product may be {MAX_CENTRE_VALUES:,} at most"
        )
