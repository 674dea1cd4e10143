"""What trees have learnt, and how it is saved."""

from dataclasses import asdict
from typing import Any, Self

import numpy as np
from msgspec import Struct, convert

from streamlearn._core.batch import Batch
from streamlearn._core.matrix import MatrixRows
from streamlearn._core.trees import FIXED_SETS, Trees, TreeServer, probabilities
from streamlearn.errors import BadRowError
from streamlearn.features.hashing import HashingEncoder
from streamlearn.features.targets import Numeric, Target, load_target
from streamlearn.io.block import Floats
from streamlearn.io.memory.containers import Matrix
from streamlearn.io.memory.source import check_values
from streamlearn.io.model_file import ModelFile
from streamlearn.model_file_checks import require_valid
from streamlearn.model_file_types import Count, Finite, Fraction, NonNegative
from streamlearn.models.linear.serving import matrix_layout
from streamlearn.models.trees.binning import Binning, Bins
from streamlearn.training.curve import Curve
from streamlearn.training.learner import BatchLearner, Params, State


class _SavedEnsemble(Struct):
    base: list[Finite]
    factor: Fraction
    importance: dict[str, NonNegative]
    rows_learnt: Count = 1


class Ensemble(BatchLearner):
    """A row's scores are `base` + `factor` * the sum of its leaves' values. They are the scaled
    value (of a count, its logarithm), or each class's probability or logit; of two classes, only
    the second has one."""

    are_logits = False
    encoder: HashingEncoder
    binning: Binning
    trees: Trees
    base: Floats

    def __init__(self, encoder: HashingEncoder, target: Target, params: Params) -> None:
        super().__init__(encoder, target, params)
        self.factor = 1.0
        self.importance: dict[str, float] = {}
        self.node_rows: Any = None  # of a single tree

    @property
    def n_outputs(self) -> int:
        return self.target.n_outputs

    def scores(self, batch: Batch) -> Floats:
        return self.binned_scores(self.binning.bins(batch))

    def binned_scores(self, bins: Bins) -> Floats:
        return self.base + self.factor * self.trees.sums(bins)

    def make_server(self) -> TreeServer:
        rows = None if self.encoder.schema.names("hashed") else self.encoder.rows
        places, _ = matrix_layout(self.encoder, self.matrix_width) or (None, 0)
        return TreeServer(self, rows, places)

    def takes_matrix(self, rows: Matrix, is_learning: bool = False) -> bool:
        return isinstance(rows.matrix, np.ndarray) and self.get_server().matrix_width == rows.width

    def matrix_scores(self, rows: Matrix, first: int, end: int) -> Floats:
        values = MatrixRows(rows.matrix, first, end)
        if (bins := self.get_server().matrix_bins(values)) is None:
            check_values(values, first)
            raise BadRowError(f"X:row {first + 1} or later: a number is too large for its column")
        return self.binned_scores(bins)

    def shift_predictions(self, step: float) -> None:
        self.base = self.base + step

    def noise_features(self, batch: Batch) -> Batch:
        return self.binning.noise_features(self.binning.bins(batch))

    def link(self, scores: Floats) -> Floats:
        if isinstance(self.target, Numeric):
            return self.target.truth(np.exp(scores[:, 0]) if self.target.is_count else scores[:, 0])
        return probabilities(
            np.ascontiguousarray(scores, float), self.target.n_classes, self.are_logits
        )

    def get_state(self) -> State:
        about, arrays = self.binning.saved(self.params["names"])
        about |= self.target.get_state() | {"rows_learnt": self.rows_learnt}
        about |= {name: getattr(self, name) for name in ("are_logits", "base", "factor")}
        about |= {"importance": self.importance, "curve": asdict(self.curve)}
        arrays |= {name: getattr(self.trees, name) for name in ("roots", "nodes", "values")}
        arrays["sets"] = self.trees.sets[len(FIXED_SETS) :].ravel()
        return about, arrays | ({} if self.node_rows is None else {"node_rows": self.node_rows})

    @classmethod
    def from_state(cls, about: dict[str, Any], file: ModelFile, params: Params) -> Self:
        binning = Binning.restored(about, file)
        ensemble = cls(binning.encoding, load_target(about), params)
        require_valid(isinstance(ensemble.target, Numeric) or ensemble.target.n_classes, "target")
        saved = convert(about, _SavedEnsemble)
        ensemble.factor, ensemble.rows_learnt = saved.factor, saved.rows_learnt
        ensemble.binning, ensemble.base = binning, np.reshape(saved.base, ensemble.n_outputs)
        ensemble.importance, ensemble.curve = saved.importance, Curve.from_state(about)
        require_valid(not (ensemble.curve.spans or ensemble.curve.descent), "curve")
        roots, nodes, sets, values = (
            np.asarray(file.read(name)) for name in ("roots", "nodes", "sets", "values")
        )
        nodes, sets = nodes.reshape(-1, 3), sets.reshape(-1, FIXED_SETS.shape[1])
        values = values.reshape(len(nodes), -1)
        if not len(roots) or len(roots) * values.shape[1] % ensemble.n_outputs:
            raise ValueError("a class lacks a tree")
        ensemble.trees = Trees(roots, nodes, sets, values, len(binning.columns), ensemble.n_outputs)
        if file.kind.startswith("tree-"):
            ensemble.node_rows = np.asarray(file.read("node_rows")).reshape(len(nodes))
        return ensemble
