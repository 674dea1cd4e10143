"""The k-means estimator."""

from collections.abc import Callable, Iterable, Iterator
from copy import deepcopy
from functools import partial
from typing import Any, BinaryIO, Self

import numpy as np

from streamlearn._core.kmeans import Points
from streamlearn.atomic_write import StrPath
from streamlearn.errors import DataError, SettingsError
from streamlearn.io.memory import forms
from streamlearn.io.memory.labels import as_weights
from streamlearn.io.options import ReadOptions
from streamlearn.io.source import Source
from streamlearn.messages import option
from streamlearn.models.base.locking import interrupted_error
from streamlearn.models.base.rows import Row
from streamlearn.models.base.sources import SourceFactory, refuse_client
from streamlearn.models.base.transformer import TransformerOutput
from streamlearn.models.base.unsupervised import Unsupervised, refuse_table_options
from streamlearn.models.kmeans.learner import (
    LEAST_ROWS_PER_CENTRE,
    ClusterTotals,
    KMeansLearner,
    WeightedPoints,
)
from streamlearn.models.kmeans.sample import Doubles, Labels, are_blank
from streamlearn.parameters import Boolean, Integer, Real, as_names, parameter
from streamlearn.training.examples import Examples
from streamlearn.training.job import Job, Summary


class KMeans(TransformerOutput, Unsupervised):
    """K-means in one pass and in constant memory, whatever the order of the rows.

    NaN and None are missing values, which distances leave out.

    Attributes
    ----------
    cluster_centers_ : ndarray of shape (n_clusters, n_features)
        In the original units. After `fit`, the largest cluster comes first.
    cluster_sizes_ : ndarray of shape (n_clusters,)
        The weight of each cluster's rows.
    cluster_inertias_ : ndarray of shape (n_clusters,)
        Each cluster's sum of squared distances to its centre, standardised if the columns are.
    inertia_ : float
        Their sum.
    is_exact_ : bool
        Whether sizes and inertias were measured on every row, and not estimated from the sample.
    labels_ : ndarray of shape (n_rows,)
        Each row's cluster, only after `fit` on rows in memory. They are not saved.
    scale_ : ndarray of shape (n_features,)
        Each column's unit of distance: its standard deviation if standardised, otherwise 1.
    n_rows_ : int
        The number of rows that it has learnt.

    Examples
    --------
    >>> model = KMeans(n_clusters=2).fit([[1, 10], [2, 10], [3, 10], [9, 0], [11, 0]])
    >>> model.cluster_centers_.tolist(), model.inertia_
    ([[2.0, 10.0], [10.0, 0.0]], 4.0)
    >>> model.predict([[8, 1]]).tolist()
    [1]
    """

    learner_class = KMeansLearner

    n_clusters: int = parameter(
        Integer(1, 65_536),
        """The number of clusters. Time per row grows in proportion. If the data has fewer distinct
        rows, each is a centre.""",
        default=8,
        scope="model",
        kw_only=False,
    )
    standardize: bool = parameter(
        Boolean(),
        """Measure each column in its standard deviations. Use it when the columns' units differ, or
        the one with the largest numbers decides alone. Centres stay in the original units.""",
        default=False,
        scope="model",
    )
    half_life: float | None = parameter(
        Real(1),
        "The rows after which a row's weight has halved, so that the centres follow drift.",
        default=None,
        otherwise="nothing is forgotten",
        scope="model",
    )
    sample_size: int | None = parameter(
        Integer(LEAST_ROWS_PER_CENTRE, 2**28),
        """The most rows that are kept for revising the centres. Up to that many, the result is
        batch k-means.""",
        default=None,
        otherwise="131,072 in a fit and 16,384 online, or more for many clusters",
    )
    seed: int = parameter(Integer(0, 2**64 - 1), "Another value gives another search.", default=0)
    threads: int | None = parameter(
        Integer(1, 256),
        "The threads that find the nearest centres. Results do not depend on them.",
        default=None,
        otherwise="one for each core",
        scope="run",
    )

    def check_together(self, params: dict[str, Any]) -> None:
        if params["sample_size"]:
            least = LEAST_ROWS_PER_CENTRE * params["n_clusters"]
            Integer(least, 2**28).check("sample_size", params["sample_size"])

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, **options: Any) -> Self:
        """Learn a new model in one pass, and then search its sample thoroughly.

        Parameters
        ----------
        X : table
            A matrix, a sparse matrix, a data frame, a list of dicts, a path, several paths, a
            binary file, an Arrow stream, or an iterable of rows or of batches.
        y : ignored
        sample_weight : array-like of shape (n_rows,), optional
            How many times each row counts, unless that is a column of X.
        **options
            `ignore` lists columns to leave out. `weight`, `schema_from`, `client`, `shards`,
            `progress` and the options for reading files are as for `LinearClassifier.fit`.

        Returns
        -------
        self
        """
        [fitted] = self.fit_each(X, [self.n_clusters], sample_weight, **options).values()
        self.set_learner(fitted.learner)
        self.summary_ = fitted.summary_
        return self

    def fit_each(
        self, X: Any, n_clusters: Iterable[int], sample_weight: Any = None, **options: Any
    ) -> dict[int, Self]:
        """Fit a model for each number of clusters, on one read of X. This model is unchanged.

        Parameters
        ----------
        X : table
            Rows in any form that `fit` takes.
        n_clusters : iterable of int
            The numbers of clusters.
        sample_weight : array-like of shape (n_rows,), optional
            How many times each row counts.
        **options
            As for `fit`.

        Returns
        -------
        dict
            The fitted models, by their numbers of clusters.

        Examples
        --------
        >>> rows = [[0], [1], [10], [11], [30]]
        >>> {k: model.inertia_ for k, model in KMeans().fit_each(rows, [2, 3, 4]).items()}
        {2: 101.0, 3: 1.0, 4: 0.5}
        """
        counts = [self.parameters["n_clusters"].check("n_clusters", k) for k in n_clusters]
        if not counts:
            raise SettingsError(f"{option('n_clusters')} lists no number")
        ignore = [*as_names(self.ignore), *as_names(options.pop("ignore", None))]
        is_warm = bool(self.warm_start and self.learner_)
        largest = self.clone({"n_clusters": max(counts), "ignore": ignore}, is_warm)
        largest.fit_in_place(X, sample_weight, **options)
        if largest.learner_ is None:
            raise DataError("X: it holds no rows")
        rows: Iterable[WeightedPoints] | None = None
        if _is_in_memory(X) and not is_warm and options.get("client") is None:
            rows = largest._weighted_points(X, sample_weight, options)
            rows = list(rows) if len(counts) > 1 else rows  # one model needs no copy of them all
        return {k: self.finished_from(largest, largest.summary_, k, is_warm, rows) for k in counts}

    def finished_from(
        self, other: Self, summary: Summary, k: int, keeps_numbers: bool, rows: Any = None
    ) -> Self:
        """Return a model with these parameters and k clusters, from what `other` has read."""
        model = self.clone({"n_clusters": k})
        model.set_learner(other.learner.finished(k, not keeps_numbers, rows))
        figures = {"inertia": model.inertia_, "is_exact": model.is_exact_}
        model.summary_ = summary._replace(figures=figures, tested_on="the rows that were learnt")
        return model

    def _weighted_points(self, X: Any, weights: Any, options: Any) -> Iterator[WeightedPoints]:
        learner, (X, matrices) = self.learner, self.find_matrices(X)
        for matrix in matrices or ():
            checked = None if weights is None else as_weights(weights, matrix.shape[0])
            yield learner.points(matrix), checked
        if matrices is None:
            reading = ReadOptions(**{n: options[n] for n in ReadOptions._fields if n in options})
            source = SourceFactory(self, options=reading).source(X, None, weights)
            for _, batch in Examples(source, learner, is_test=True):
                yield learner.points(batch.matrix), batch.rows["weight"]

    def fit_distributed(self, source: Any, job: Job) -> Summary:
        from streamlearn.models.map_reduce import fit_by_merging

        return fit_by_merging(self, source, job)

    def merger(self, name: str) -> Any:
        from streamlearn.models.kmeans.merging import KMeansMerger

        return KMeansMerger(self, name)

    def finish(self) -> Self:
        """End a run of `partial_fit` as `fit` ends: search thoroughly, and drop the sampled rows.

        The clusters keep their numbers, and the model can still learn.

        Returns
        -------
        self
        """
        with self.lock.changing():
            self.set_learner(self.learner.finished(self.learner.stream.k, renumber=False))
        return self

    def save(self, path: StrPath) -> None:
        """Write the model, with the means of groups of rows in place of the sampled rows.

        It predicts as this one does, and can go on learning. A pickle keeps the rows themselves.

        Parameters
        ----------
        path : str or path-like
            The file to write or replace.

        Returns
        -------
        None
        """
        super().save(path)

    def write_for_saving(self, file: BinaryIO) -> None:
        model = self
        if self.learner_ and self.learner.is_revising:
            raise interrupted_error()
        if self.learner_ and self.learner.stream.holds_rows:
            model = deepcopy(self)
            model.learner.measured()
            model.learner.stream.condense()
        model.write(file)

    def _map_points(self, function: Callable[..., Any], X: Any, reading: Any) -> Iterator[Any]:
        """Yield ``function(learner, points, threads)`` for some rows of X at a time."""
        learner = self.learner
        refuse_client(reading)
        X, matrices = self.find_matrices(X)
        if matrices is not None:
            refuse_table_options(reading)
            for matrix in matrices:
                with self.lock.reading():
                    results = list(learner.map_chunks(partial(function, learner), matrix))
                yield from results
        elif not forms.is_empty(X):

            def of_block(block: Any) -> Any:
                return function(learner, learner.points(learner.encoder.encode(block).matrix), 1)

            reading = {"threads": learner.stream.threads} | reading
            yield from self.map_blocks(learner, X, of_block, **reading)

    def predict(self, X: Any, **reading: Any) -> Labels:
        """Find the nearest centre of each row.

        Parameters
        ----------
        X : table
            Rows in any form that `fit` takes.
        **reading
            How to read files, as for `fit`.

        Returns
        -------
        ndarray of shape (n_rows,)
            Each row's cluster, or -1 for a row with no value at all.
        """
        parts = self._map_points(partial(KMeansLearner.nearest, measures=False), X, reading)
        return np.concatenate([np.empty(0, np.int32), *(labels for labels, _ in parts)])

    def predict_one(self, x: Row) -> int:
        """Find the nearest centre of one row.

        Parameters
        ----------
        x : dict or array-like
            A dict, or a row of a matrix.

        Returns
        -------
        int
            Its cluster, or -1 if it has no value at all.
        """
        learner = self.learner
        found = (learner.server or learner.get_server()).predict(x, self.lock)
        if found is NotImplemented:
            with self.lock.reading():
                found = learner.get_server().predict(x, None)
        return int(self.predict(self.batch_of(x))[0]) if found is NotImplemented else found

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Labels:
        """Fit rows that are in memory, and label them.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`.

        Returns
        -------
        ndarray of shape (n_rows,)
            Each row's cluster.
        """
        if not _is_in_memory(X):
            raise SettingsError("fit_predict takes rows in memory; call fit, then predict")
        labels = getattr(self.fit(X, y, sample_weight), "labels_", None)
        return self.predict(X) if labels is None else labels

    def score(self, X: Any, y: Any = None, sample_weight: Any = None, **reading: Any) -> float:
        """Measure how near the rows lie to their centres.

        Parameters
        ----------
        X, y, sample_weight, **reading
            As for `fit`.

        Returns
        -------
        float
            Minus the sum of squared distances from the rows to their nearest centres.
        """
        parts = self._map_points(partial(KMeansLearner.nearest, measures=True), X, reading)
        if sample_weight is None:
            return -float(sum(distances.sum() for _, distances in parts))
        distances = np.concatenate([distances for _, distances in parts])
        return -float((distances * as_weights(sample_weight, len(distances))).sum())

    def transform(self, X: Any, **reading: Any) -> Any:
        """Measure the distance from each row to each centre.

        Parameters
        ----------
        X : table
            Rows in any form that `fit` takes.
        **reading
            How to read files, as for `fit`.

        Returns
        -------
        ndarray of shape (n_rows, n_clusters)
            Or a data frame, after `set_output`.
        """
        parts = list(self._map_points(_distances, X, reading))
        parts = parts or [np.empty((0, len(self.cluster_centers_)))]
        return self.in_container(parts[0] if len(parts) == 1 else np.concatenate(parts), X)

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Call `fit` and then `transform` on the same rows.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`.

        Returns
        -------
        ndarray of shape (n_rows, n_clusters)
            Or a data frame, after `set_output`.
        """
        return self.fit(X, y, sample_weight).transform(X)

    def get_feature_names_out(self, input_features: Any = None) -> Any:
        """Name the columns of `transform`.

        Parameters
        ----------
        input_features : array-like of str, optional
            Has no effect. scikit-learn passes it.

        Returns
        -------
        ndarray of str
            "kmeans0", "kmeans1" and so on.
        """
        return np.array([f"kmeans{j}" for j in range(len(self.cluster_centers_))], object)

    def _totals(self) -> ClusterTotals:
        with self.lock.reading():
            return self.learner.measured()  # type: ignore[no-any-return]

    @property
    def cluster_centers_(self) -> Doubles:
        with self.lock.reading():
            return np.array(self.learner.centres().positions)

    @property
    def scale_(self) -> Doubles:
        with self.lock.reading():
            return np.asarray(1 / self.learner.centres().scale)

    @property
    def cluster_sizes_(self) -> Doubles:
        return self._totals().sizes.copy()

    @property
    def cluster_inertias_(self) -> Doubles:
        return self._totals().inertias.copy()

    @property
    def inertia_(self) -> float:
        return float(self._totals().inertias.sum())

    @property
    def is_exact_(self) -> bool:
        return self._totals().is_exact

    @property
    def labels_(self) -> Labels:
        totals = self.learner.totals
        if totals is None or totals.labels is None or totals.n_rows != self.n_rows_:
            raise AttributeError("only a fit on rows in memory has labels_; call predict")
        return totals.labels  # type: ignore[no-any-return]

    @property
    def n_rows_(self) -> int:
        return int(self.learner.stream.totals.n_rows)

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import InputTags, Tags, TargetTags, TransformerTags

        inputs = InputTags(sparse=True, allow_nan=True)
        return Tags("clusterer", TargetTags(False), TransformerTags(), input_tags=inputs)


def _is_in_memory(X: Any) -> bool:
    first = forms.first_or_only(X)
    is_read_once = forms.is_stream(X) or forms.are_batches(X)
    return not (isinstance(first, Source) or forms.is_files(first) or is_read_once)


def _distances(learner: KMeansLearner, points: Points, threads: int) -> Doubles:
    centres = learner.centres()
    squares = np.empty((len(points), len(centres)))
    for j in range(len(centres)):
        squares[:, j] = centres.distances(points, np.full(len(points), j, np.int32))
    if points.has_missing:
        squares[are_blank(points)] = np.nan
    return np.sqrt(squares, out=squares)
