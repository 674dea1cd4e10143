"""The learner of automatic models: a linear one, whose scores may have trees mixed in."""

from typing import Any, Self

import numpy as np

from streamlearn._core.batch import Batch
from streamlearn._core.linear import RowLearner, Scores
from streamlearn._core.trees import MixedLearner
from streamlearn.io.block import Floats
from streamlearn.io.model_file import ModelFile
from streamlearn.models.auto.mixture import Mixture
from streamlearn.models.linear.learner import LinearLearner
from streamlearn.models.linear.sgd.engine import Engine
from streamlearn.models.trees.binning import Binning
from streamlearn.training.learner import Params, State

MOST_CLASSES = 32  # each has trees of its own, which every row passes through


class AutoLearner(LinearLearner):
    """Without a mixture, it is a `LinearLearner` in every way."""

    mixture: Mixture | None = None
    # Models that are to be merged share their bins, and have no trees unless the first had some.
    shared_binning: Binning | None = None
    may_grow_trees = True

    def set_mixture(self, mixture: Mixture | None) -> None:
        self.mixture = mixture
        self.reset_server()

    def ready_engine(self) -> Engine:
        mixture, target = self.mixture, self.target
        if mixture and len(mixture.base) != target.n_outputs:
            known = range(max(len(mixture.base), 2))
            fits = target.n_classes <= MOST_CLASSES
            self.mixture = mixture.renumbered(known, target) if fits else None
        return super().ready_engine()

    def row_learner(self, engine: Engine) -> RowLearner:
        linear = super().row_learner(engine)
        # Threads that learn copies of the weights cannot share the trees' steps.
        trees_learn = not self.is_in_parallel
        return MixedLearner(linear, self.mixture, trees_learn) if self.mixture else linear

    def raw_scores(self, engine: Engine, batch: Batch, learning: bool = False) -> Any:
        if not self.mixture:
            return super().raw_scores(engine, batch, learning)
        learner, scores = self.row_learner(engine), Scores(batch, engine.settings.outputs)
        (learner.learn if learning else learner.score)(engine.crossing(batch), scores)
        return np.asarray(scores.raw).reshape(-1, engine.settings.outputs)

    def shift_intercepts(self, steps: Floats) -> None:
        super().shift_intercepts(steps)
        if self.mixture:
            self.mixture.base[:] += steps

    def reset(self) -> None:
        super().reset()
        self.mixture = None

    def blank(self, params: Params) -> Self:
        blank = super().blank(params)
        blank.shared_binning = self.mixture.binning if self.mixture else None
        blank.may_grow_trees = bool(self.mixture)
        return blank

    def get_weights(self) -> State:
        about, arrays = super().get_weights()
        if not self.mixture:
            return about, arrays
        self.mixture.ensemble.params = self.params  # which say whether names are saved
        self.mixture.ensemble.target = self.target
        about["trees"], trees = self.mixture.get_state()
        return about, arrays | trees

    def set_weights(self, about: dict[str, Any], file: ModelFile) -> None:
        super().set_weights(about, file)
        self._load_mixture(about, file)

    @classmethod
    def from_state(cls, about: dict[str, Any], file: ModelFile, params: Params) -> Self:
        learner = super().from_state(about, file, params)
        learner._load_mixture(about, file)
        return learner

    def _load_mixture(self, about: dict[str, Any], file: ModelFile) -> None:
        self.mixture = None
        if "trees" in about and self.engine:
            self.mixture = Mixture.from_state(about["trees"], file, self.params)
            self.row_learner(self.engine)  # which checks that the two fit together
