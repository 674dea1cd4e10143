"""The parameters of trees, checked, and what follows from them and the data."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from streamlearn._core.encoder import MAX_NGRAMS
from streamlearn._core.trees import Trees
from streamlearn.errors import SettingsError
from streamlearn.features.targets import Classes
from streamlearn.io.block import Floats
from streamlearn.models.trees.builder import Aim, Growth, Part, joined, rounding_for
from streamlearn.models.trees.cache import NO_FOLD, Cache, Rows
from streamlearn.models.trees.state import TreeState
from streamlearn.training.job import Callbacks
from streamlearn.training.metrics import ClassMetrics, ErrorMetrics

MOST_MODEL_BYTES = 2 << 30
RANGES = {
    "trees": (Integral, 1, 100_000),
    "max_leaves": (Integral, 2, 1 << 20),
    "max_depth": (Integral, 1, 1 << 20),
    "min_leaf_rows": (Integral, 1, 10**12),
    "max_features": (Real, 1e-9, 1),
    "learning_rate": (Real, 1e-9, 1),
    "l2": (Real, 0, 1e18),
    "patience": (Integral, 0, 100_000),
    "ngrams": (Integral, 1, MAX_NGRAMS),
    "seed": (Integral, 0, 2**32 - 1),
    "threads": (Integral, 1, 256),
}
OPTIONAL = ("max_depth", "min_leaf_rows", "max_features", "threads")


def check(params: dict[str, Any]) -> None:
    for name, (kind, least, most) in RANGES.items():
        value: Any = params.get(name, least)
        if not (isinstance(value, kind) and least <= params.get(name, least) <= most) and not (
            value is None and name in OPTIONAL
        ):
            wanted = f"a whole number from {least} to {most:,}"
            wanted = wanted if kind is Integral else f"a number from {least:g} to {most:g}"
            raise SettingsError(f"{name} must be {wanted}, not {value!r}")


@dataclass
class Task:
    """What a tree, a forest or boosting is given, once the rows are in the cache."""

    params: dict[str, Any]
    state: TreeState
    cache: Cache
    threads: int
    callbacks: Callbacks

    def __post_init__(self) -> None:
        self.has_classes = isinstance(self.state.target, Classes)
        self.n_columns = len(self.state.binning.columns)
        self.metrics = ClassMetrics() if self.has_classes else ErrorMetrics()
        self.tested_on = "held-out rows"

    def aim(self, held_fold: int = NO_FOLD) -> Aim:
        scale = self.cache.n_rows / self.cache.label_sums[0]
        return Aim(scale, held_fold, self.state.n_outputs, self.has_classes)

    def growth(self, min_rows: int, share: float = 1, caution: float = 0) -> Growth:
        """The defaults of `min_leaf_rows` and `max_features`, and `sl_growth`'s `caution`."""
        params, state, is_boosted = self.params, self.state, self.state.are_logits
        min_rows = params["min_leaf_rows"] or min_rows
        max_leaves = min(params["max_leaves"], max(self.cache.n_rows // min_rows, 1))
        node_bytes = 16 * state.n_outputs if is_boosted else 12 + 4 * state.n_outputs
        if (size := 2 * max_leaves * node_bytes * params.get("trees", 1)) > MOST_MODEL_BYTES:
            raise SettingsError(
                f"the model could take {size / 2**30:.1f} GiB, and {MOST_MODEL_BYTES >> 30} is the "
                "most\nLower --trees or --max-leaves"
            )
        return Growth(
            n_bins=[column.n_bins for column in state.binning.columns],
            is_unordered=[column.kind == "category" for column in state.binning.columns],
            n_outputs=1 if is_boosted else state.n_outputs,
            n_tried=max(math.floor((params["max_features"] or share) * self.n_columns + 1e-9), 1),
            max_leaves=max_leaves,
            max_depth=params["max_depth"] or max_leaves,
            has_classes=self.has_classes and not is_boosted,
            min_rows=min_rows,
            l2=params.get("l2", 0),
            caution=caution,
            rounding=rounding_for(self.cache, self.has_classes),
        )

    def seed(self, tree: int) -> int:
        return (int(self.params["seed"]) + 1 << 31) + tree

    def joined(self, parts: Iterable[Part]) -> Trees:
        return joined(list(parts), self.n_columns, self.state.n_outputs)

    def record(self, rows: Rows, scores: Floats) -> None:
        self.metrics.update(
            self.state.truths(rows.labels), self.state.answers(scores), rows.weights
        )
