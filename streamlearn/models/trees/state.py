"""What trees have learnt, and how it is saved."""

from dataclasses import asdict, dataclass, field
from typing import Any, Self

import numpy as np

from streamlearn._core.trees import FIXED_SETS, Trees
from streamlearn.features.hashing import HashingEncoder
from streamlearn.features.targets import Classes
from streamlearn.io.block import Floats
from streamlearn.io.model_file import ModelFile
from streamlearn.models.trees.binning import Binning, Bins
from streamlearn.training.curve import Curve
from streamlearn.training.examples import Numeric, outputs_of


@dataclass
class TreeState:
    """A row's scores are `base` + `factor` * the sum of its leaves' values. They are the scaled
    quantity, or each class's probability or logit; of two classes, only the second has one."""

    encoding: HashingEncoder
    target: Classes | Numeric
    are_logits: bool
    binning: Binning = field(init=False)
    trees: Trees = field(init=False)
    base: Floats = field(init=False)
    factor: float = 1.0
    importance: dict[str, float] = field(default_factory=dict)
    node_rows: Any = None  # of a single tree
    curve: Curve = field(default_factory=Curve)

    @property
    def n_outputs(self) -> int:
        return outputs_of(self.target)

    def predictions(self, bins: Bins) -> Floats:
        return self.answers(self.base + self.factor * self.trees.sums(bins))

    def answers(self, scores: Floats) -> Floats:
        """A quantity for each row, or a probability for each row and class."""
        if isinstance(self.target, Numeric):
            return self.target.centre + self.target.scale * scores[:, 0]
        if self.n_outputs == 1:
            first = np.zeros_like(scores) if self.are_logits else 1 - scores
            scores = np.concatenate([first, scores], axis=1)[:, : len(self.target)]
        shares = np.exp(scores - scores.max(axis=1, keepdims=True)) if self.are_logits else scores
        return shares / shares.sum(axis=1, keepdims=True)  # type: ignore[no-any-return]

    def truths(self, labels: Floats) -> Floats:
        """Labels of the cache, as metrics take them."""
        return self.answers(labels[:, None]) if isinstance(self.target, Numeric) else labels

    def saved(self, names: bool) -> tuple[dict[str, Any], dict[str, Any]]:
        about, arrays = self.binning.saved(names)
        if isinstance(target := self.target, Classes):
            about["classes"] = {"names": target.names, "counts": target.counts}
        else:
            about["quantity"] = target._asdict()
        about |= {name: getattr(self, name) for name in ("are_logits", "base", "factor")}
        about |= {"importance": self.importance, "curve": asdict(self.curve)}
        arrays |= {name: getattr(self.trees, name) for name in ("roots", "nodes", "values")}
        arrays["sets"] = self.trees.sets[len(FIXED_SETS) :].ravel()
        return about, arrays | ({} if self.node_rows is None else {"node_rows": self.node_rows})

    @classmethod
    def restored(cls, about: dict[str, Any], file: ModelFile) -> Self:
        binning = Binning.restored(about, file)
        target = Classes(**about["classes"]) if "classes" in about else Numeric(**about["quantity"])
        state = cls(binning.encoding, target, about["are_logits"], float(about["factor"]))
        state.binning, state.base = binning, np.array(about["base"], float).reshape(state.n_outputs)
        state.importance, state.curve = dict(about["importance"]), Curve(**about["curve"])
        roots, nodes, sets, values = (
            np.asarray(file.read(name)) for name in ("roots", "nodes", "sets", "values")
        )
        nodes, sets = nodes.reshape(-1, 3), sets.reshape(-1, FIXED_SETS.shape[1])
        values = values.reshape(len(nodes), -1)
        if not len(roots) or len(roots) * values.shape[1] % state.n_outputs:
            raise ValueError("a class lacks a tree")
        state.trees = Trees(roots, nodes, sets, values, len(binning.columns), state.n_outputs)
        if file.kind.startswith("tree-"):
            state.node_rows = np.asarray(file.read("node_rows")).reshape(len(nodes))
        return state
