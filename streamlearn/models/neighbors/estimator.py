"""The estimators that predict from the nearest rows."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

from streamlearn.errors import SettingsError
from streamlearn.features.encoder import Encoder
from streamlearn.features.hashing import fit_encoder
from streamlearn.io.schema import Schema
from streamlearn.io.source import Source
from streamlearn.messages import option
from streamlearn.models.base.columns import ColumnParameters
from streamlearn.models.base.online import OnlineEstimator
from streamlearn.models.base.predictors import Classifier, Regressor
from streamlearn.models.base.sampled_explaining import ExplainedBySampling
from streamlearn.models.neighbors.learner import MOST_K, ONLINE_K, NeighborsLearner
from streamlearn.models.neighbors.sampling import fit_on_sample
from streamlearn.parameters import Integer, parameter
from streamlearn.training.job import Job, Summary
from streamlearn.training.learner import Params, Setup
from streamlearn.training.loop import train

MOST_ROWS = 1_000_000


class NeighborsModel(ColumnParameters, OnlineEstimator, ExplainedBySampling):
    """What the two estimators of neighbours share.

    Attributes
    ----------
    k_ : int
        The number of neighbours that a prediction comes from.
    """

    learner_class = NeighborsLearner
    refusals: ClassVar[Mapping[str, str]] = dict.fromkeys(
        ["merge", "cluster"], "it keeps a sample of rows, which one machine can draw"
    )

    k: int | None = parameter(
        Integer(1, MOST_K),
        "The number of neighbours.",
        default=None,
        otherwise=f"the best on held-out rows; {ONLINE_K} for a stream",
        search=[3, 10, 30],
    )
    sample_size: int = parameter(
        Integer(1, MOST_ROWS),
        "The most rows that a first fit keeps. A prediction's time is in proportion.",
        default=50_000,
    )
    window: int = parameter(
        Integer(1, MOST_ROWS),
        "The latest rows that are kept online. After a larger sample, as many as that had.",
        default=1000,
    )
    seed: int = parameter(Integer(0, 2**32 - 1), "Chooses the sample and the holdout.", default=0)

    @property
    def k_(self) -> int:
        """The number of neighbours that a prediction comes from."""
        return self.learner.params["k"] or self.learner.k  # type: ignore[no-any-return]

    def check_together(self, params: Params) -> None:
        super().check_together(params)
        self._require_names()

    def _require_names(self) -> None:
        if not self.names:
            raise SettingsError(
                f"{option('names', False)} would hide nothing, as this model holds rows of the data"
            )

    def get_state(self) -> tuple[Any, dict[str, Any]]:
        self._require_names()
        return super().get_state()

    def make_encoder(self, schema: Schema, setup: Setup) -> Encoder:
        if setup.is_online:
            return super().make_encoder(schema, setup)
        return fit_encoder(
            setup.sample, schema, ngrams=setup.params["ngrams"], bins=False, clip=False
        )

    def fit_learner(self, learner: NeighborsLearner, source: Source, job: Job) -> Summary:
        if not (learner.has_learnt or source.is_stream or job.callbacks.wants_predictions):
            return fit_on_sample(learner, source, job)
        schedule = replace(learner.schedule(source, job), passes=1, shuffle=False)
        return train(learner, source, schedule, job)


class NeighborsClassifier(NeighborsModel, Classifier):
    """Classifies by a vote of the nearest rows.

    `fit` keeps a bounded sample, and chooses k, the scaling of the columns and the weighting on
    held-out rows. Online, it keeps the latest rows. **The saved model holds those rows.**

    Examples
    --------
    >>> model = NeighborsClassifier().fit("examples/customers.csv", label="left")
    >>> model.k_ > 1
    True
    """


class NeighborsRegressor(NeighborsModel, Regressor):
    """Predicts the mean label of the nearest rows.

    It keeps rows as `NeighborsClassifier` does. **The saved model holds those rows.**
    """
