"""Merging k-means models, by clustering their weighted centres.

Beside each centre, a model holds the centres of groups of that cluster's rows. Those are what is
clustered, so a cluster that one shard has cut in two, or lumped with another, can be put right.
"""

import copy
from dataclasses import replace
from typing import Any

import numpy as np

from streamlearn._core.kmeans import Points
from streamlearn.models.base.merger import Merger, columns_of
from streamlearn.models.kmeans.inputs import Layout
from streamlearn.models.kmeans.sample import Doubles, Sample
from streamlearn.models.kmeans.settings import FIT_SAMPLE_FACTOR, Settings
from streamlearn.models.kmeans.stream import Stream
from streamlearn.models.kmeans.tables import Reader
from streamlearn.text import quoted


class KMeansMerger(Merger):
    settings = ("n_clusters", "standardize", "half_life")

    def __init__(self, first: Any, name: str) -> None:
        super().__init__(first, name)
        self._layout = first._fitted()[1]
        self._pool = self.model_class(
            **self.params | {"half_life": None}
        )  # whose rows are the groups
        self._rows = 0
        self._moments = np.zeros((4, 0))  # of the models' rows, if they are standardised
        self._scatter = np.zeros(0)  # within the groups, by column, in its own units

    def absorb(self, model: Any) -> None:
        self.require_same(_columns(model._fitted()[1]), _columns(self._layout))
        stream = copy.deepcopy(model)._fitted()[0]
        stream.current()
        if stream.holds_rows:
            stream.condense()
        groups, boost = stream.groups(), stream.tally.boost
        self._pool._absorb(
            Points(groups.points.matrix), groups.weights, self._layout, FIT_SAMPLE_FACTOR
        )
        self._rows += stream.tally.n_rows
        width, scale = self._pool.n_features_in_, stream.centres.scale
        shares = np.ones(len(scale))  # of the scatter; they matter only if the scale changes
        if stream.moments is not None:
            moments = np.vstack([stream.moments[:1], stream.moments[1:] / boost])
            self._moments = _pooled(_padded(self._moments, width), _padded(moments, width))
            shares = _within(groups, moments) * scale**2 + 1e-100
        scatter = stream.scatter / boost * shares / shares.sum() / scale**2
        self._scatter = _padded(self._scatter, width) + _padded(scatter, width)

    def merged(self) -> Any:
        return self.finished(self.params["n_clusters"])

    def finished(self, k: int) -> Any:
        """With k clusters, which may be fewer than the models have."""
        model: Any = self.model_class(**self.params | {"n_clusters": k})
        pool, layout = self._pool._fitted()
        stream: Stream = copy.copy(pool)
        stream.stand_for(self._rows, None if pool.moments is None else self._moments, self._scatter)
        stream = stream.finished(k, renumber=True)
        model._learnt = stream, layout
        model._figures = *stream.figures(), False
        stream.condense(least_rows=1)  # they are groups already
        stream.forget_at(Settings.checked(model.get_params()).growth)
        return model


def _columns(layout: Layout) -> dict[str, Any]:
    grows = layout.sparse and layout.schema  # a sparse file shows its columns as it goes
    about: dict[str, Any] = {"its input": "sparse" if layout.sparse else "dense"}
    about |= {"the number of columns": "open" if grows else layout.width}
    about |= {f"column {n}": quoted(name) for n, name in enumerate(layout.names or (), 1)}
    if layout.names or grows:
        schema = Reader(layout).schema
        used = tuple(field for field in schema.fields if field.name in Reader(layout).names)
        about |= columns_of(replace(schema, fields=used))
    return about


def _padded(array: Doubles, width: int) -> Doubles:
    return np.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, width - array.shape[-1])])


def _within(groups: Sample, moments: Doubles) -> Doubles:
    """The part of each column's sum of squares that the groups' means do not show."""
    rows = groups.points.matrix
    squares = rows.power(2) if groups.points.sparse else np.nan_to_num(rows - moments[0]) ** 2
    return np.asarray(np.maximum(moments[3] - squares.T @ groups.weights, 0))


def _pooled(a: Doubles, b: Doubles) -> Doubles:
    """Moments as in sl_kmeans_moments(), about the first's shift if it has seen a value."""
    shift = np.where(a[1] > 0, a[0], b[0])
    step, (_, weight, first, second) = np.nan_to_num(b[0] - shift), b
    moved = first + step * weight
    return np.array([shift, a[1] + weight, a[2] + moved, a[3] + second + step * (first + moved)])
