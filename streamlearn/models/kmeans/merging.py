"""Merging k-means models, by clustering their weighted centres.

Beside each centre, a model holds the centres of groups of that cluster's rows. Those are what is
clustered, so a cluster that one shard has cut in two, or lumped with another, can be put right.
"""

import copy
from dataclasses import replace
from typing import Any

import numpy as np

from streamlearn.features.dense import DenseEncoder
from streamlearn.messages import quoted
from streamlearn.models.base.merger import Merger, columns_of
from streamlearn.models.kmeans.learner import ClusterTotals, growth_for
from streamlearn.models.kmeans.sample import Doubles, WeightedSample


class KMeansMerger(Merger):
    """Learns the groups of each model as weighted rows, and then clusters those."""

    settings = ("n_clusters", "standardize", "half_life")

    def __init__(self, first: Any, name: str) -> None:
        super().__init__(first, name)
        self._pool = first.learner.blank(first.checked_params() | {"half_life": None})
        self._pool.matrix_width = first.learner.matrix_width
        self._rows = 0
        self._moments = np.zeros((4, 0))  # of the models' rows, if they are standardised
        self._scatter = np.zeros(0)  # within the groups, by column, in its own units

    def absorb(self, model: Any) -> None:
        self.require_same(_columns(model.learner.encoder), _columns(self._pool.encoder))
        if not model.learner.has_learnt:  # such as an empty shard
            return
        stream = copy.deepcopy(model).learner.stream
        stream.current()
        if stream.holds_rows:
            stream.condense()
        groups, boost = stream.groups(), stream.totals.boost
        self._pool.learn_array(groups.points.matrix.copy(), groups.weights)
        self._rows += stream.totals.n_rows
        width, scale = self._pool.encoder.width, stream.centres.scale
        shares = np.ones(len(scale))  # of the scatter; they matter only if the scale changes
        if stream.moments is not None:
            moments = np.vstack([stream.moments[:1], stream.moments[1:] / boost])
            self._moments = _pooled(_padded(self._moments, width), _padded(moments, width))
            shares = _within(groups, moments) * scale**2 + 1e-100
        scatter = stream.scatter / boost * shares / shares.sum() / scale**2
        self._scatter = _padded(self._scatter, width) + _padded(scatter, width)

    def merged(self) -> Any:
        model, learner = self.model_class(**self.params), self._pool
        if learner.has_learnt:
            stream = learner.stream
            moments = None if stream.moments is None else self._moments
            stream.stand_for(self._rows, moments, self._scatter)
            stream = learner.stream = stream.finished(stream.k, renumber=True)
            sizes, inertias = stream.sizes_and_inertias()
            learner.totals = ClusterTotals(sizes, inertias, False, self._rows)
            stream.condense(least_rows=1)  # they are groups already
        learner.rows_learnt = self._rows
        learner.configure(model.checked_params())
        learner.stream.forget_at(growth_for(learner.params["half_life"]))
        model.set_learner(learner)
        return model


def _columns(encoder: DenseEncoder) -> dict[str, Any]:
    about: dict[str, Any] = {"its input": "sparse" if encoder.sparse else "dense"}
    about |= {"the number of columns": "open" if encoder.grows else encoder.width}
    about |= {f"column {n}": quoted(name) for n, name in enumerate(encoder.names or (), 1)}
    if encoder.names or encoder.grows:
        used = tuple(field for field in encoder.schema.fields if field.name in encoder.inputs)
        about |= columns_of(replace(encoder.schema, fields=used))
    return about


def _padded(array: Doubles, width: int) -> Doubles:
    return np.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, width - array.shape[-1])])


def _within(groups: WeightedSample, moments: Doubles) -> Doubles:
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
