"""What factorisation machines and neural networks share: a slot for each feature, and one rule."""

from typing import Any, ClassVar

from streamlearn.features.row_weights import usual_weight
from streamlearn.features.targets import Target
from streamlearn.io.block import Block
from streamlearn.io.source import Source
from streamlearn.messages import option
from streamlearn.models.base.sampled_explaining import ExplainedBySampling
from streamlearn.models.linear.base import SgdModel
from streamlearn.models.linear.bins import with_bins_if_useful
from streamlearn.models.linear.learner import LinearLearner
from streamlearn.models.linear.settings import FEWEST_BITS, new_settings, settings_for
from streamlearn.models.linear.sgd.engine import Settings
from streamlearn.parameters import Integer, Real, parameter
from streamlearn.training.job import Job, Summary
from streamlearn.training.learner import Params, Setup

DEFAULT_BITS, MAX_BITS = 22, 30
DEFAULT_RATE, MOST_PASSES = 0.25, 50
NO_EXACT_FIT = "its loss is not convex, so it has no exact fit, and one rule of its own"


class SlotLearner(LinearLearner):
    """The linear model's encoder, target and losses, around a `TableEngine`."""

    is_linear = False
    engine: Any
    usual_weight = 1.0

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.max_passes = MOST_PASSES

    @staticmethod
    def settings_for(params: Params, weight_unit: float = 1) -> Settings:
        return settings_for(params | {"learning_rate": params["learning_rate"] or DEFAULT_RATE})

    def set_settings(self, settings: Settings) -> None:
        self.settings = settings
        self.ready_engine().configure(settings)

    def record_names(self, block: Block, is_online: bool = False) -> None:
        """No feature has one weight to show."""


class SlotModel(SgdModel, ExplainedBySampling):
    """An estimator whose learner is a `SlotLearner`."""

    learner_class: ClassVar[type[SlotLearner]]

    bits: int | None = parameter(
        Integer(1, MAX_BITS),
        """The table has 2**bits slots. Only those in use take up memory. Features get one each
        until three quarters are taken, and later ones share the rest.""",
        default=None,
        otherwise=str(DEFAULT_BITS),
        scope="schema",
    )
    learning_rate: float | None = parameter(
        Real(0, 1e6, above=True),
        "The size of the steps.",
        default=None,
        otherwise=str(DEFAULT_RATE),
        search=[0.1, 0.5, 0.04],
    )

    def make_learner(self, encoder: Any, target: Target, setup: Setup) -> Any:
        params, kind = setup.params, self.learner_class
        settings = kind.settings_for(params)._replace(bits=params["bits"] or DEFAULT_BITS)
        if setup.is_online:
            return kind(encoder, target, params, settings)
        # The linear model that tries out the bins has its own rate, and needs a smaller table.
        trial = setup._replace(params=params | {"learning_rate": None, "bits": FEWEST_BITS})
        encoder = with_bins_if_useful(encoder, target, new_settings(encoder, target, trial), trial)
        learner = kind(encoder, target, params, settings)
        learner.usual_weight = usual_weight(setup.sample, encoder.schema.weight)
        return learner

    def fit_learner(self, learner: Any, source: Source, job: Job) -> Summary:
        summary = super().fit_learner(learner, source, job)
        if learner.ready_engine().is_full:
            job.callbacks.note(
                f"the table is full, so late features share slots; try more {option('bits')}"
            )
        return summary
