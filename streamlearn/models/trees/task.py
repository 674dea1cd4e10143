"""One run of growing trees, and the settings that follow from its parameters and its data."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamlearn._core.trees import Trees
from streamlearn.errors import SettingsError
from streamlearn.features.targets import Classes
from streamlearn.io.batch_arrays import rows_of
from streamlearn.io.block import Floats
from streamlearn.messages import option
from streamlearn.models.trees.builder import Growth, Objective, Part, joined, rounding_for
from streamlearn.models.trees.cache import NO_FOLD, Cache, Rows
from streamlearn.models.trees.ensemble import Ensemble
from streamlearn.training.job import Callbacks
from streamlearn.training.scoring import metrics_for

MOST_MODEL_BYTES = 2 << 30


@dataclass
class Task:
    """What a tree, a forest or boosting is given, once the rows are in the cache."""

    params: dict[str, Any]
    ensemble: Ensemble
    cache: Cache
    threads: int
    callbacks: Callbacks
    costs: Floats | None = None  # of the classes, which the weights in the cache include

    def __post_init__(self) -> None:
        self.has_classes = isinstance(self.ensemble.target, Classes)
        self.n_columns = len(self.ensemble.binning.columns)
        self.metrics = metrics_for(self.ensemble)
        self.tested_on = self.cache.splitter.name

    def objective(self, holdout_fold: int = NO_FOLD) -> Objective:
        scale = self.cache.n_rows / self.cache.label_sums[0]
        return Objective(scale, holdout_fold, self.ensemble.n_outputs)

    def growth(self, min_rows: int, share: float = 1, category_smoothing: float = 0) -> Growth:
        """The defaults of `min_leaf_rows` and `max_features` are the first two arguments."""
        params, ensemble, is_boosted = self.params, self.ensemble, self.ensemble.are_logits
        min_rows = params["min_leaf_rows"] or min_rows
        max_leaves = min(params["max_leaves"], max(self.cache.n_rows // min_rows, 1))
        node_bytes = 16 * ensemble.n_outputs if is_boosted else 12 + 4 * ensemble.n_outputs
        if (size := 2 * max_leaves * node_bytes * (params.get("trees") or 1)) > MOST_MODEL_BYTES:
            raise SettingsError(
                f"the model could take {size / 2**30:.1f} GiB, and {MOST_MODEL_BYTES >> 30} is the "
                f"most\nLower {option('trees')} or {option('max_leaves')}"
            )
        return Growth(
            n_bins=[column.n_bins for column in ensemble.binning.columns],
            is_unordered=[column.kind == "category" for column in ensemble.binning.columns],
            n_outputs=1 if is_boosted else ensemble.n_outputs,
            n_tried=max(math.floor((params["max_features"] or share) * self.n_columns + 1e-9), 1),
            max_leaves=max_leaves,
            max_depth=params["max_depth"] or max_leaves,
            has_classes=self.has_classes and not is_boosted,
            min_rows=min_rows,
            l2=params.get("l2", 0),
            category_smoothing=category_smoothing,
            rounding=rounding_for(self.cache, self.has_classes),
        )

    def seed(self, tree: int) -> int:
        return (int(self.params["seed"]) + 1 << 31) + tree

    def joined(self, parts: Iterable[Part]) -> Trees:
        return joined(list(parts), self.n_columns, self.ensemble.n_outputs)

    def record(self, rows: Rows, scores: Floats) -> None:
        """Add held-out rows to the metrics of the summary."""
        ensemble, weights = self.ensemble, rows.weights
        if self.costs is not None:
            weights = weights / np.maximum(self.costs, 1e-30)[rows.labels.astype(np.intp)]
        self.metrics.update(ensemble.target.truth(rows.labels), ensemble.link(scores), weights)
        self.keep_errors(rows, scores)

    def keep_errors(self, rows: Rows, scores: Floats) -> None:
        """Offer held-out rows to a regression's intervals."""
        if self.metrics.held_out:
            ensemble = self.ensemble
            batch = ensemble.binning.noise_features(rows.bins)
            rows_of(batch)["label"], rows_of(batch)["weight"] = rows.labels, rows.weights
            self.metrics.held_out.update(batch, ensemble.target.scaled(ensemble.link(scores)))
