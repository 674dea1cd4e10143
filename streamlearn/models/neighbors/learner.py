"""Predicts from the nearest remembered rows."""

from typing import Annotated, Any

import numpy as np
from msgspec import Meta, Struct, convert

from streamlearn._core.batch import Batch
from streamlearn._core.kmeans import Points
from streamlearn.features.encoder import Encoder
from streamlearn.features.targets import Target
from streamlearn.io.batch_arrays import in_pieces, rows_of, taken
from streamlearn.io.block import Floats
from streamlearn.io.model_file import ModelFile
from streamlearn.model_file_checks import require_valid
from streamlearn.model_file_types import Count, Finite
from streamlearn.models.neighbors.memory import OWN_COLUMNS, Columns, Memory
from streamlearn.models.neighbors.search import Neighbors, Search
from streamlearn.training.learner import OnlineLearner, Params, State

ONLINE_K, MOST_K = 10, 1000
ROWS_AT_ONCE = 512
LEAST_SQUARE = 1e-10  # so that a copy of the row outweighs the others, but finitely
PRIOR_NEIGHBORS = 0.25  # the class frequencies count as so many, so that no probability is 0


class _Saved(Struct):
    k: Annotated[int, Meta(ge=1, le=MOST_K)]
    by_distance: bool
    sampled: Count
    totals: list[Finite]


class NeighborsLearner(OnlineLearner):
    """Each row that it learns pushes out the oldest, once it remembers `capacity` of them.

    Attributes
    ----------
    k : int
        As `fit` chose it. The parameter takes its place, if that is set.
    by_distance : bool
        Whether a neighbour counts by the inverse of its squared distance, or all count alike.
    scales : ndarray
        A factor for each of the first columns. Later ones have 1.
    totals : ndarray
        Over all the rows learnt: the sum of the weights, and then of each output's weighted label.
    """

    max_passes = 1

    def __init__(self, encoder: Encoder, target: Target, params: Params) -> None:
        super().__init__(encoder, target, params)
        self.reset()

    def reset(self) -> None:
        self.columns, self.scales, self.totals = Columns(), np.ones(0), np.zeros(1)
        self.memory = Memory(np.zeros((0, self.columns.width), np.float32), np.zeros((0, 2)))
        self.k, self.by_distance, self.n_sampled = ONLINE_K, False, 0

    @property
    def capacity(self) -> int:
        return max(int(self.params["window"]), self.n_sampled)

    def scores(self, batch: Batch) -> Floats:
        points, parts = Points(self.memory.matrix), [self.outputs(np.zeros(0))]
        for piece in in_pieces(batch, ROWS_AT_ONCE):
            found = self.nearest(self.columns.matrix(piece), points)
            parts.append(self.votes(found, self.memory.facts, self._totals()[None]))
        return np.concatenate(parts)

    def link(self, scores: Floats) -> Floats:
        return scores if self.target.n_classes else self.target.truth(scores[:, 0])

    def update(self, batch: Batch) -> Floats:
        parts = [self.outputs(np.zeros(0))]
        for piece in in_pieces(batch, ROWS_AT_ONCE):
            is_learnt, n_before = _is_learnt(piece), len(self.memory)
            totals = self._append(piece)
            n_earlier = np.cumsum(is_learnt) - is_learnt
            ends = n_before + n_earlier  # each row sees the window as it stood just before it
            visible = np.column_stack([ends - self.capacity, ends])
            points = Points(self.memory.matrix)
            found = self.nearest(self.columns.matrix(piece), points, visible=visible)
            parts.append(self.votes(found, self.memory.facts, totals[n_earlier]))
            self.memory.keep_latest(self.capacity)
        return self.link(np.concatenate(parts))

    def update_unscored(self, batch: Batch) -> None:
        for piece in in_pieces(batch, ROWS_AT_ONCE):
            self._append(piece)
            self.memory.keep_latest(self.capacity)

    def learn_online(self, batch: Batch, labels: Floats, weights: Floats) -> None:
        """Remember the labels in double precision, as the centre may be an outlier."""
        super().learn_online(batch, labels, weights)
        exact = self.target.scaled(labels)[_is_learnt(batch)][-self.capacity :]
        self.memory.facts[len(self.memory) - len(exact) :, 0] = exact

    def _append(self, batch: Batch) -> Floats:
        """Remember the rows to be learnt. Returns the totals before each, and after the last."""
        batch = taken(batch, np.flatnonzero(_is_learnt(batch)))
        rows, self.columns = rows_of(batch), self.columns.extended(batch)
        facts = np.column_stack([rows["label"], rows["weight"]]).astype(float)
        self.memory.append(self.columns.matrix(batch), facts)
        terms = facts[:, 1:] * np.column_stack([np.ones(len(facts)), self.outputs(facts[:, 0])])
        totals: Floats = np.vstack([self._totals(), terms]).cumsum(axis=0)
        self.totals = totals[-1]
        return totals

    def outputs(self, labels: Floats) -> Floats:
        """Return a value, or else an indicator for each class."""
        classes = np.arange(self.target.n_classes)
        return (labels[:, None] == classes).astype(float) if len(classes) else labels[:, None]

    def _totals(self) -> Floats:
        return np.pad(self.totals, (0, max(self.target.n_classes, 1) + 1 - len(self.totals)))

    def nearest(self, queries: Any, points: Points, k: int = 0, visible: Any = None) -> Neighbors:
        scales = np.pad(self.scales, (0, queries.shape[1] - len(self.scales)), constant_values=1)
        search = Search(queries, k or self.params["k"] or self.k, scales, visible)
        search.offer(points)
        return search.result()

    def votes(self, found: Neighbors, facts: Floats, totals: Floats) -> Floats:
        """Return each query's outputs. `facts` are those of the rows that were searched."""
        n_queries, n_classes = len(found.indices), self.target.n_classes
        labels, weights = facts[found.indices].T if len(facts) else np.zeros((2, 1, n_queries))
        nearness = 1 / found.distances.clip(LEAST_SQUARE)  # 0 for a neighbour that was not found
        labels, weights = labels.T, weights.T * (nearness if self.by_distance else nearness > 0)
        sums = weights.sum(axis=1, keepdims=True)
        shares = weights / np.where(sums, sums, 1)
        if not n_classes:
            return (shares * labels).sum(axis=1, keepdims=True)  # type: ignore[no-any-return]
        places = np.arange(n_queries)[:, None] * n_classes + labels.astype(np.intp)
        votes = np.bincount(places.ravel(), shares.ravel(), n_queries * n_classes)
        counts = (found.indices >= 0).sum(axis=1, keepdims=True)
        prior = totals + 1e-3 * np.where(totals[:, :1], totals[:, :1], 1) / n_classes
        prior = prior[:, 1:] / prior[:, 1:].sum(axis=1, keepdims=True)
        votes = counts * votes.reshape(n_queries, n_classes) + PRIOR_NEIGHBORS * prior
        return votes / (counts + PRIOR_NEIGHBORS)  # type: ignore[no-any-return]

    def get_weights(self) -> State:
        about = {"k": self.k, "sampled": self.n_sampled, "totals": self.totals.tolist()}
        about["by_distance"] = self.by_distance
        arrays = {"hashes": self.columns.hashes, "scales": self.scales}
        return about, arrays | {"rows": self.memory.matrix, "facts": self.memory.facts}

    def set_weights(self, about: dict[str, Any], file: ModelFile) -> None:
        saved, self.columns = convert(about, _Saved), Columns(file.read("hashes"))
        self.k, self.n_sampled, self.totals = saved.k, saved.sampled, np.array(saved.totals)
        self.scales, self.by_distance = np.array(file.read("scales"), float), saved.by_distance
        matrix = np.array(file.read("rows"), np.float32).reshape(-1, self.columns.width)
        facts = np.array(file.read("facts"), float).reshape(len(matrix), 2)
        self.memory, n_classes = Memory(matrix, facts), self.target.n_classes
        are_finite = all(np.isfinite(each).all() for each in (matrix, facts, self.scales))
        require_valid(are_finite and len(self.columns.hashes) < OWN_COLUMNS, "rows")
        require_valid(len(self.scales) <= self.columns.width and len(self._totals()), "columns")
        require_valid(not n_classes or np.isin(facts[:, 0], range(n_classes)).all(), "labels")


def _is_learnt(batch: Batch) -> Any:
    rows = rows_of(batch)
    return ~np.isnan(rows["label"]) & (rows["held_out"] == 0) & (rows["weight"] > 0)
