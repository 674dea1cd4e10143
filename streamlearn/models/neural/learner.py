"""The learner of neural networks."""

from typing import Any, Self

from streamlearn._core.batch import Batch
from streamlearn.io.block import Floats
from streamlearn.io.model_file import ModelFile
from streamlearn.model_file_checks import require_valid
from streamlearn.models.factorization.base import SlotLearner
from streamlearn.models.neural.engine import NeuralEngine, Shape, Steps
from streamlearn.training.learner import Params


class NeuralLearner(SlotLearner):
    """Two classes share one output. More get one each, and softmax gives their probabilities."""

    shape: Shape
    steps = Steps()  # of `update`
    is_wide = False  # whether the sample's rows had many features

    def ready_engine(self) -> Any:
        self.settings = self.settings._replace(outputs=self.target.n_outputs)
        if self.engine is None:
            seed = self.params["seed"]
            self.engine = NeuralEngine(self.settings, self.shape, seed, self.usual_weight)
            self.engine.initialize()
        elif self.engine.settings.outputs != self.settings.outputs:
            self.engine = self.engine.grown(self.settings)
        self.engine.learner.set_cycles(self.encoder.cycles)
        return self.engine

    def update(self, batch: Batch) -> Floats:
        with self.ready_engine().taking(self.steps, batch):
            return super().update(batch)

    def shift_intercepts(self, steps: Floats) -> None:
        self.ready_engine().learner.arrays["intercepts"] += steps

    @staticmethod
    def load_engine(about: dict[str, Any], file: ModelFile) -> Any:
        return NeuralEngine.restored(about, file)

    @classmethod
    def from_state(cls, about: dict[str, Any], file: ModelFile, params: Params) -> Self:
        require_valid("kernel" not in about, "kernel")
        learner = super().from_state(about, file, params)
        learner.shape, learner.usual_weight = learner.engine.shape, learner.engine.usual_weight
        return learner
