"""The public face of k-means."""

import copy
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self

import numpy as np

from streamlearn._core.kmeans import Centres, Points
from streamlearn.errors import DataError, SettingsError, not_fitted
from streamlearn.files import StrPath
from streamlearn.io.block import Block
from streamlearn.io.memory.forms import is_stream
from streamlearn.io.memory.labels import as_weights
from streamlearn.io.model_file import ModelFile
from streamlearn.io.schema import Schema
from streamlearn.models.base.estimator import Estimator
from streamlearn.models.base.loading import load
from streamlearn.models.kmeans import storage
from streamlearn.models.kmeans.inputs import (
    Layout,
    as_batch,
    as_matrix,
    as_points,
    batches,
    first_matrix,
    quick_row,
)
from streamlearn.models.kmeans.labelling import labelled, labelled_pieces
from streamlearn.models.kmeans.sample import Doubles, Labels, Sample, are_blank
from streamlearn.models.kmeans.settings import (
    FIT_SAMPLE_FACTOR,
    Settings,
    check_size,
    cluster_count,
    thread_count,
)
from streamlearn.models.kmeans.stream import Stream
from streamlearn.models.kmeans.tables import Reader, Table, is_source, refuse_reading_options


class KMeans(Estimator):
    """K-means in one pass and in constant memory, whatever the order of the rows.

    Rows come as an array, a sparse matrix, a data frame, a list of dicts, an iterator of such
    batches, or files. NaN and None are missing values, which distances leave out.

    Parameters
    ----------
    n_clusters : int, default=8
        Time per row grows in proportion. If the data has fewer distinct rows, each is a centre.
    standardize : bool, default=False
        Measure each column in its standard deviations. Use it when the columns' units differ, or
        the one with the largest numbers decides alone. Centres stay in the original units.
    half_life : float, optional
        A row counts half as much after so many more rows, so that the centres follow drift.
    columns : list of str, optional
        Of named columns, those to use. By default, all that hold numbers in the first rows.
    sample_size : int, optional
        The most rows kept for revising the centres; up to that many, the result is batch k-means.
        By default 16,384 or 64 a cluster, and eight times that in `fit`, within about 64 MB.
    seed : int, default=0
    threads : int, optional
        By default, one per core. Results do not depend on it.

    Attributes
    ----------
    cluster_centers_ : ndarray of shape (clusters, columns)
        In the original units. After `fit`, the largest cluster comes first.
    cluster_sizes_ : ndarray of shape (clusters,)
        The weight of each cluster's rows.
    cluster_inertias_ : ndarray of shape (clusters,)
        Each cluster's sum of squared distances to its centre, standardised if the columns are.
    inertia_ : float
        Their sum. Sizes and inertias are estimated from the sample unless `is_exact_`.
    labels_ : ndarray of shape (rows,)
        Only after `fit` on rows in memory. They are not saved.

    Examples
    --------
    >>> model = KMeans(n_clusters=2).fit([[1, 10], [2, 10], [3, 10], [9, 0], [11, 0]])
    >>> model.cluster_centers_.tolist(), model.inertia_
    ([[2.0, 10.0], [10.0, 0.0]], 4.0)
    >>> model.predict([[8, 1]]).tolist()
    [1]
    """

    labels_: Labels

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        standardize: bool = False,
        half_life: float | None = None,
        columns: Sequence[str] | None = None,
        sample_size: int | None = None,
        seed: int = 0,
        threads: int | None = None,
    ) -> None:
        self.n_clusters, self.standardize, self.half_life = n_clusters, standardize, half_life
        self.columns, self.sample_size = columns, sample_size
        self.seed, self.threads = seed, threads
        self._learnt: tuple[Stream, Layout] | None = None
        self._figures: tuple[Doubles, Doubles, bool] | None = None  # sizes, inertias, exactness

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, **reading: Any) -> Self:
        """Learn from scratch in one pass, then search thoroughly. `y` is not used.

        For files, `weight=` names a column of weights, `ignore=` lists columns to leave out,
        `progress=` is called after each block, and other keywords say how to read them.
        `schema_from=`, a model or its path, gives the columns, so that the two can be merged.
        With `client=`, a Dask cluster does the work, on `shards=` of files or a Dask DataFrame.
        """
        fitted = self.fit_each(X, [self.n_clusters], sample_weight, **reading)[self.n_clusters]
        with self.lock.turn:
            self._outdate()
            self._learnt, self._figures = fitted._learnt, fitted._figures
            if hasattr(fitted, "labels_"):
                self.labels_ = fitted.labels_
        return self

    def fit_each(
        self, X: Any, n_clusters: Iterable[int], sample_weight: Any = None, **reading: Any
    ) -> dict[int, Self]:
        """A fitted model for each number of clusters, from one pass. This one is unchanged.

        >>> rows = [[0], [1], [10], [11], [30]]
        >>> {k: model.inertia_ for k, model in KMeans().fit_each(rows, [2, 3, 4]).items()}
        {2: 101.0, 3: 1.0, 4: 0.5}
        """
        counts = [cluster_count(k) for k in n_clusters]
        if not counts:
            raise SettingsError("n_clusters lists no number")
        reader = self._with(max(counts))
        if (origin := reading.pop("schema_from", None)) is not None:
            reader._take_schema(origin)
        if reading.get("client") is not None or hasattr(X, "n_threads"):  # a ClusterSource
            from streamlearn.models.kmeans import distributed

            return distributed.fit_each(reader, X, counts, sample_weight, **reading)
        reading.pop("client", None)
        if reading.pop("shards", None) is not None:
            raise SettingsError("shards needs a client")
        whole = reader._learn(X, sample_weight, reading, FIT_SAMPLE_FACTOR)
        return {k: reader._finished(k, whole) for k in counts}

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None, **reading: Any) -> Self:
        """Go on learning. The result does not depend on how the rows are cut into calls."""
        with self.lock.turn:
            self._learn(X, sample_weight, reading)
        return self

    def finish(self) -> Self:
        """End a run of `partial_fit` as `fit` ends: search thoroughly, and drop the sampled rows.

        The clusters keep their numbers, and the model can still learn.
        """
        with self.lock.turn:
            model = self._finished(self._fitted()[0].k, renumber=False)
            self._learnt, self._figures = model._learnt, model._figures
        return self

    def save(self, path: StrPath) -> None:
        """Write the model, with the means of groups of rows in place of the sampled rows.

        It predicts as this one does, and can go on learning. A pickle keeps the rows themselves.
        """
        with self.lock.turn:
            model = self
            if self._learnt and self._learnt[0].holds_rows:
                model = copy.deepcopy(self)
                model._measured()
                model._fitted()[0].condense()
            Estimator.save(model, path)

    def learn_one(self, x: Any, w: float = 1.0) -> None:
        """Learn a dict, or a sequence of numbers, with weight `w`."""
        with self.lock.turn:
            if self._learnt and w == 1 and (row := quick_row(x, self._learnt[1])):
                self._outdate()
                self._learnt[0].learn(row, None)
            else:
                self._take(as_batch(x, self._learnt[1] if self._learnt else None), w)

    def predict(self, X: Any, **reading: Any) -> Labels:
        """The number of each row's nearest centre; -1 for a row with no value at all."""
        return np.concatenate([labels for labels, _ in self._assigned(X, reading)])

    def predict_one(self, x: Any) -> int:
        centres, layout = self._current()
        row = quick_row(x, layout, extra_keys=True)
        return centres.label(row) if row else int(self.predict(as_batch(x, layout))[0])

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Labels:
        """Fit rows that are in memory, and label them."""
        if is_source(X) or is_stream(X):
            raise SettingsError("fit_predict takes rows in memory; call fit, then predict")
        return self.fit(X, y, sample_weight).labels_

    def score(self, X: Any, y: Any = None, sample_weight: Any = None, **reading: Any) -> float:
        """Minus the sum of squared distances from the rows to their nearest centres."""
        parts = (distances for _, distances in self._assigned(X, reading, measures=True))
        if sample_weight is None:
            return -float(sum(part.sum() for part in parts))
        distances = np.concatenate(list(parts))
        return -float((distances * as_weights(sample_weight, len(distances))).sum())

    def transform(self, X: Any) -> Doubles:
        """The distance from each row in memory to each centre."""
        centres, layout = self._current()
        points = as_points(as_matrix(X, layout), layout)
        squares = np.empty((len(points), len(centres)))
        for j in range(len(centres)):
            squares[:, j] = centres.distances(points, np.full(len(points), j, np.int32))
        if points.has_missing:
            squares[are_blank(points)] = np.nan
        return np.sqrt(squares, out=squares)

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Doubles:
        return self.fit(X, y, sample_weight).transform(X)

    @property
    def cluster_centers_(self) -> Doubles:
        return self._current()[0].positions.copy()

    @property
    def cluster_sizes_(self) -> Doubles:
        return self._measured()[0].copy()

    @property
    def cluster_inertias_(self) -> Doubles:
        return self._measured()[1].copy()

    @property
    def inertia_(self) -> float:
        return float(self._measured()[1].sum())

    @property
    def is_exact_(self) -> bool:
        """Whether the sizes and inertias were measured on every row."""
        return self._measured()[2]

    @property
    def scale_(self) -> Doubles:
        """Each column's unit of distance: its standard deviation if standardised, otherwise 1."""
        return 1 / self._current()[0].scale

    @property
    def n_rows_(self) -> int:
        return self._fitted()[0].tally.n_rows

    @property
    def n_features_in_(self) -> int:
        return self._fitted()[1].width

    @property
    def feature_names_in_(self) -> Any:
        if (names := self._fitted()[1].names) is None:
            raise AttributeError("the columns have no names")
        return np.array(names, object)

    def __sklearn_is_fitted__(self) -> bool:
        return self._learnt is not None

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import InputTags, Tags, TargetTags, TransformerTags

        inputs = InputTags(sparse=True, allow_nan=True)
        return Tags("clusterer", TargetTags(False), TransformerTags(), input_tags=inputs)

    def _learn(
        self, X: Any, weights: Any, reading: dict[str, Any], sample_factor: int = 1
    ) -> tuple[Points, Doubles | None] | None:
        """Returns the rows and their weights, if they are all in memory."""
        settings = Settings.checked(vars(self))
        if self._learnt is not None:
            settings.resume(self._learnt[0])
        if weights is not None and (is_source(X) or is_stream(X)):
            raise SettingsError("sample_weight is for rows in memory; for files, pass weight=NAME")
        if is_source(X):
            table = Table(X, self._learnt[1] if self._learnt else None, self.columns, **reading)
            for points, row_weights in table.points(learning=True):
                self._absorb(points, row_weights, table.layout, sample_factor)
            return None
        refuse_reading_options(reading)
        if not is_stream(X):
            return self._take(X, weights, sample_factor)
        for batch in batches(X):
            self._take(batch, None, sample_factor)
        return None

    def _take(self, X: Any, weights: Any, sample_factor: int = 1) -> tuple[Points, Doubles | None]:
        if self._learnt is None:
            matrix, layout = first_matrix(X, self.columns)
        else:
            layout = self._learnt[1]
            matrix = as_matrix(X, layout, self.columns is None and layout.schema is None)
        points = as_points(matrix, layout)
        checked = None if weights is None else as_weights(weights, len(points)).copy()
        if not len(points):
            raise DataError("there are no rows")
        self._absorb(points, checked, layout, sample_factor)
        return points, checked

    def _absorb(self, points: Points, weights: Doubles | None, layout: Layout, factor: int) -> None:
        width = points.matrix.shape[1]
        if self._learnt is None:
            settings = Settings.checked(vars(self))
            stream = settings.new_stream(points.matrix[:0].copy(), layout.sparse, factor)
            self._learnt = stream, layout._replace(width=width)
        stream, layout = self._learnt
        if width > layout.width:  # a sparse file shows its columns as it goes
            check_size(stream.k, width)
            stream.widen(width)
            self._learnt = stream, layout._replace(width=width)
        elif width < layout.width:
            points.matrix.resize((len(points), layout.width))
            points = Points(points.matrix)
        if points.has_missing:
            weights = np.where(are_blank(points), 0.0, 1 if weights is None else weights)
        self._outdate()
        stream.learn(points, weights)

    def _take_schema(self, origin: Any) -> None:
        name = os.fspath(origin) if isinstance(origin, str | os.PathLike) else "schema_from"
        origin = load(name) if isinstance(origin, str | os.PathLike) else origin
        if not isinstance(origin, KMeans):
            other = type(origin).__name__
            raise SettingsError(f"{name}: a KMeans cannot take its schema from a {other}")
        if self.columns not in (None, origin.columns):
            raise SettingsError(f"{name}: its schema was made with columns={origin.columns!r}")
        stream, layout = origin._fitted()
        settings, empty = Settings.checked(vars(self)), stream.pieces[0][:0].copy()
        self._learnt = settings.new_stream(empty, layout.sparse, FIT_SAMPLE_FACTOR), layout

    def merger(self, name: str) -> Any:
        from streamlearn.models.kmeans.merging import KMeansMerger

        return KMeansMerger(self, name)

    def _outdate(self) -> None:
        self._figures = None
        vars(self).pop("labels_", None)

    def _with(self, k: int) -> Self:
        return type(self)(**self.get_params()).set_params(n_clusters=k)

    def _finished(
        self, k: int, whole: tuple[Points, Doubles | None] | None = None, renumber: bool = True
    ) -> Self:
        """A model of k clusters from this one's stream, which no longer holds any row."""
        if self._learnt is None or not self._learnt[0].tally.weight:
            raise DataError("there are no rows with a value and a weight above zero")
        model, stream = self._with(k), self._learnt[0].finished(k, renumber)
        model._learnt = stream, self._learnt[1]
        model._measured()
        if whole is not None:
            points, weights = whole
            labels, distances = labelled(stream.centres, points, stream.threads, measures=True)
            model.labels_ = labels
            if self.half_life is None:
                sample = Sample(
                    points, np.where(labels < 0, 0.0, 1 if weights is None else weights)
                )
                model._figures = (
                    *sample.figures(labels.clip(0), distances, len(stream.centres)),
                    True,
                )
        stream.condense()
        return model

    def _fitted(self) -> tuple[Stream, Layout]:
        if self._learnt is None or not self._learnt[0].tally.weight:
            raise not_fitted("this model has learnt no rows; call fit, partial_fit or learn_one")
        return self._learnt

    def _current(self) -> tuple[Centres, Layout]:
        with self.lock.turn:
            stream, layout = self._fitted()
            return stream.current(), layout

    def _measured(self) -> tuple[Doubles, Doubles, bool]:
        with self.lock.turn:
            if self._figures is None:
                stream = self._fitted()[0]
                self._figures = *stream.figures(), stream.exact and not stream.scatter
            return self._figures

    def _assigned(
        self, X: Any, reading: dict[str, Any], measures: bool = False
    ) -> Iterator[tuple[Labels, Doubles]]:
        return labelled_pieces(*self._current(), X, reading, thread_count(self.threads), measures)

    @property
    def schema_(self) -> Schema:
        return Reader(self._fitted()[1]).schema

    def _input_names(self) -> list[str]:
        return Reader(self._fitted()[1]).names

    def predict_block(self, block: Block) -> dict[str, Labels]:
        centres, layout = self._current()
        return {"prediction": labelled(centres, Reader(layout).read(block)[0])[0]}

    def get_state(self) -> tuple[Any, dict[str, Any]]:
        if self._learnt is None:
            return None, {}
        stream, layout = self._learnt
        state, arrays = storage.stored(stream)
        state["layout"] = layout._asdict()
        if self._figures is not None:
            arrays["sizes"], arrays["inertias"], state["exact_figures"] = self._figures
        return state, arrays

    def set_state(self, state: Any, file: ModelFile) -> None:
        if state is None:
            return
        self._learnt = storage.restored(state, file), Layout(**state["layout"])
        self._learnt[0].threads = thread_count(self.threads)
        if "sizes" in file:
            sizes, inertias = (np.asarray(file.read(name)) for name in ("sizes", "inertias"))
            self._figures = sizes, inertias, state["exact_figures"]
