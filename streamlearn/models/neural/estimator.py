"""Neural networks, for classes and for numbers."""

from collections.abc import Mapping
from typing import Any, ClassVar

from streamlearn._core.neural import MAX_FIELDS
from streamlearn.features.hashing import HashingEncoder
from streamlearn.features.targets import Target
from streamlearn.io.batch_arrays import hashes_of
from streamlearn.io.schema import Schema
from streamlearn.io.source import Source
from streamlearn.models.factorization.base import NO_EXACT_FIT, SlotModel
from streamlearn.models.linear.base import SgdClassifier, SgdRegressor
from streamlearn.models.neural.engine import (
    MAX_EMBEDDINGS,
    MAX_LAYERS,
    MAX_RANK,
    MAX_UNITS,
    Shape,
    Steps,
)
from streamlearn.models.neural.learner import NeuralLearner
from streamlearn.parameters import Integer, Real, parameter
from streamlearn.training.job import Job, Summary
from streamlearn.training.learner import Schedule, Setup

ONLINE_FIELDS = 16
UNITS, CATEGORY_UNITS = 64, 32  # the pairs do most of the work where all columns are categories
WIDE_FEATURES, WIDE_UNITS, WIDE_DROPOUT = 100, 128, 0.2
EMBEDDING_BYTES = 256 << 20
_NO_AVERAGE = "the units of networks that learn apart do not correspond, so cannot be averaged"


class NeuralModel(SlotModel):
    """What the two neural estimators share."""

    learner_class = NeuralLearner
    refusals: ClassVar[Mapping[str, str]] = {
        **dict.fromkeys(["merge", "learners", "cluster"], _NO_AVERAGE),
        "optimizer": NO_EXACT_FIT,
        "cross": "it learns the interactions of columns itself",
    }

    units: int | None = parameter(
        Integer(1, MAX_UNITS),
        "The units of each hidden layer. Time and memory go up in steps of 16.",
        default=None,
        otherwise=f"{UNITS}; {WIDE_UNITS} for wide rows; {CATEGORY_UNITS} for categories alone",
        search=[32, 128, 256],
        scope="model",
    )
    layers: int = parameter(
        Integer(1, MAX_LAYERS), "The hidden layers.", default=2, search=[1, 3], scope="model"
    )
    rank: int = parameter(
        Integer(1, MAX_RANK),
        "The factors that a feature has for each other column. Their cost goes up in steps of 8.",
        default=8,
        search=[16, 32],
        scope="model",
    )
    embeddings: int | None = parameter(
        Integer(1, MAX_EMBEDDINGS),
        """The most features that get an embedding. As they run out, a feature must be ever more
        common to get one. The others have only a linear weight.""",
        default=None,
        otherwise=f"as many as fit in {EMBEDDING_BYTES >> 20} MB",
        scope="model",
    )
    l2: float = parameter(
        Real(0, 1e18),
        "A penalty on the embeddings of each row's features.",
        default=0.0,
        search=[0.001, 0.01],
    )
    dropout: float | None = parameter(
        Real(0, 0.9),
        "The share of a row's features that `fit` hides from the layers, against overfitting.",
        default=None,
        otherwise=f"{WIDE_DROPOUT} for wide rows that are learnt more than once",
        search=[0.0, 0.2, 0.5],
    )
    batch_size: int = parameter(
        Integer(1, 1024),
        """The shuffled rows that are scored together, on several threads, before any is learnt.
        Rows that come in order are learnt one by one.""",
        default=32,
    )

    def make_encoder(self, schema: Schema, setup: Setup) -> HashingEncoder:
        return super().make_encoder(schema, setup).by_column()

    def make_learner(self, encoder: Any, target: Target, setup: Setup) -> NeuralLearner:
        learner: NeuralLearner = super().make_learner(encoder, target, setup)
        params, units, fields = setup.params, UNITS, ONLINE_FIELDS
        if not setup.is_online:
            batch = encoder.without_bins().encode(setup.sample.blocks[0])
            fields = len({coding.group for coding in encoder.codings} | set(batch.groups()))
            learner.is_wide = len(hashes_of(batch)) > WIDE_FEATURES * len(batch)
            if learner.is_wide:
                units = WIDE_UNITS
            elif {coding.kind for coding in encoder.codings} == {"categorical"}:
                units = CATEGORY_UNITS
        units, fields = params["units"] or units, min(max(fields, 1), MAX_FIELDS)
        fitting = EMBEDDING_BYTES // (4 * (units + fields * params["rank"]))
        embeddings = params["embeddings"] or fitting
        learner.shape = Shape(units, params["layers"], params["rank"], fields, embeddings)
        return learner

    def make_schedule(self, learner: Any, source: Source, job: Job) -> Schedule:
        schedule, params = super().make_schedule(learner, source, job), learner.params
        if (dropout := params["dropout"]) is None:
            dropout = WIDE_DROPOUT if learner.is_wide and schedule.passes != 1 else 0
        rows = params["batch_size"] if schedule.shuffle else 1
        learner.steps = Steps(rows, source.threads, dropout)
        return schedule

    def fit_learner(self, learner: Any, source: Source, job: Job) -> Summary:
        try:
            return super().fit_learner(learner, source, job)
        finally:
            learner.steps = Steps()


class NeuralClassifier(NeuralModel, SgdClassifier):
    """A neural network for any number of classes, with embeddings for categories and words.

    Examples
    --------
    >>> rows = [{"x": x, "y": y} for x in range(-5, 6) for y in range(-5, 6) if x and y] * 10
    >>> signs = ["same" if row["x"] * row["y"] > 0 else "opposite" for row in rows]
    >>> NeuralClassifier().fit(rows, signs).predict_one({"x": -3, "y": 4})
    'opposite'
    """


class NeuralRegressor(NeuralModel, SgdRegressor):
    """A neural network for numbers, with embeddings for categories and words.

    Examples
    --------
    >>> rows = [{"width": w, "height": h} for w in range(1, 21) for h in range(1, 21)] * 5
    >>> areas = [row["width"] * row["height"] for row in rows]
    >>> round(NeuralRegressor().fit(rows, areas).predict_one({"width": 10, "height": 15}), -1)
    150.0
    """
