"""The trees of an automatic model, and their share in its scores. See csrc/trees/mixture.h."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, Self

import numpy as np
from msgspec import Meta, Struct, convert

from streamlearn._core.trees import FIXED_SETS, LEAF, Trees
from streamlearn.io.block import Floats
from streamlearn.io.model_file import ModelFile
from streamlearn.model_file_checks import require_valid
from streamlearn.model_file_types import Fraction, NonNegative
from streamlearn.models.linear.learner import LATE_CLASS_SCORE
from streamlearn.models.trees.binning import Binning
from streamlearn.models.trees.builder import Loss, Part, joined
from streamlearn.models.trees.ensemble import Ensemble
from streamlearn.training.learner import Params, State

_Positive = Annotated[float, Meta(gt=0, le=1e30)]
_LEAF = np.array([[0, 0, LEAF]], np.uint32)


class _SavedMixture(Struct):
    share: tuple[Fraction, NonNegative]
    loss: tuple[str, Fraction, NonNegative]
    learning_rate: _Positive
    weight_scale: _Positive


@dataclass
class Mixture:
    ensemble: Ensemble
    precisions: Any  # by node
    share_state: Floats  # `sl_share`
    loss: Loss
    learning_rate: float
    weight_scale: float  # which makes the mean weight of a row 1

    @property
    def share(self) -> float:
        return float(self.share_state[0])

    @property
    def binning(self) -> Binning:
        return self.ensemble.binning

    @property
    def trees(self) -> Trees:
        return self.ensemble.trees

    @property
    def base(self) -> Floats:
        return self.ensemble.base

    def parts(self) -> list[Part]:
        """Return copies of the trees, with their precisions in place of their curvatures."""
        trees, parts = self.trees, []
        for first, end in zip(trees.roots, [*trees.roots[1:], len(trees.nodes)], strict=True):
            nodes = trees.nodes[first:end].copy()
            nodes[:, 0] -= first
            has_set = nodes[:, 2] >= len(FIXED_SETS)
            sets = trees.sets[nodes[has_set, 2]]
            nodes[has_set, 2] = len(FIXED_SETS) + np.arange(len(sets))
            values, precisions = trees.values[first:end].copy(), self.precisions[first:end].copy()
            parts.append(Part(nodes, sets, values, precisions))
        return parts

    def with_trees(self, parts: Sequence[Part], base: Floats, target: Any) -> Self:
        """Return a mixture like this one, with other trees in the form that `parts` gives."""
        ensemble = type(self.ensemble)(self.ensemble.encoder, target, self.ensemble.params)
        ensemble.binning, ensemble.importance = self.binning, self.ensemble.importance
        ensemble.base, ensemble.trees = base, joined(parts, len(self.binning.columns), len(base))
        precisions = np.concatenate([part.curvatures for part in parts])
        share = self.share_state.copy()
        return replace(self, ensemble=ensemble, precisions=precisions, share_state=share)

    def renumbered(self, numbers: Sequence[int], target: Any) -> Self:
        """Return it for a target in which its class k is `numbers[k]`.

        A class that the trees have not seen gets trees of one leaf, and starts as an unlikely one.
        """
        parts, n_own, n_outputs = self.parts(), len(self.base), target.n_outputs
        base, places = np.zeros(n_outputs), list(numbers[:n_own])
        if n_outputs == 1:
            sign = -1 if len(numbers) == 2 and numbers[0] == 1 else 1
            parts = [part._replace(values=sign * part.values) for part in parts]
            return self.with_trees(parts, sign * self.base, target)
        base[np.setdiff1d(range(n_outputs), numbers)] = LATE_CLASS_SCORE + min(self.base.min(), 0)
        places = places if n_own > 1 else list(numbers[1:2])  # whose log odds the trees give
        base[places] = self.base
        widened = []
        for first in range(0, len(parts), n_own):
            own = dict(zip(places, parts[first : first + n_own], strict=True))
            precision = parts[first].curvatures[:1]
            leaf = Part(_LEAF, FIXED_SETS[:0], np.zeros((1, 1), np.float32), precision)
            widened += [own.get(output, leaf) for output in range(n_outputs)]
        return self.with_trees(widened, base, target)

    def get_state(self) -> State:
        about, arrays = self.ensemble.get_state()
        about |= {"share": self.share_state.tolist(), "loss": list(self.loss)}
        about |= {"learning_rate": self.learning_rate, "weight_scale": self.weight_scale}
        return about, arrays | {"precisions": self.precisions}

    @classmethod
    def from_state(cls, about: dict[str, Any], file: ModelFile, params: Params) -> Self:
        saved, ensemble = convert(about, _SavedMixture), Ensemble.from_state(about, file, params)
        precisions = np.array(file.read("precisions"), np.float32)
        require_valid((precisions >= 1e-6).all() and (precisions < 1e30).all(), "precisions")
        share, loss = np.array(saved.share), Loss(*saved.loss)
        loaded = cls(ensemble, precisions, share, loss, saved.learning_rate, saved.weight_scale)
        return loaded.with_trees(loaded.parts(), ensemble.base, ensemble.target)  # which can change
