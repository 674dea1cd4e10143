"""The default estimators, which mix a linear model with boosted trees where those help."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from streamlearn.errors import SettingsError
from streamlearn.io.source import Source
from streamlearn.models.auto.learner import AutoLearner
from streamlearn.models.base.columns import ColumnParameters
from streamlearn.models.base.explaining import Explainer
from streamlearn.models.base.losses import ClassWeighting, RegressionLoss
from streamlearn.models.linear.estimator import LinearClassifier, LinearModel, LinearRegressor
from streamlearn.training.job import Job, Summary
from streamlearn.training.learner import Schedule

_SHARED = {"seed", "names", "warm_start"}.union(
    *(each.parameters for each in (ColumnParameters, ClassWeighting, RegressionLoss))
)


def asks_for_linear(given: Iterable[tuple[str, Any]]) -> bool:
    """Return whether any of these parameters, with its value, is one that trees lack."""
    return any(name not in _SHARED or value == "hinge" for name, value in given)


class AutoModel(LinearModel):
    """What the two automatic estimators share.

    Attributes
    ----------
    tree_share_ : float
        How much the trees count in a score, from 0 to 1. The linear model has the rest.
    n_trees_ : int
        The number of trees. With none, this is a plain linear model.
    """

    learner_class = AutoLearner

    @property
    def tree_share_(self) -> float:
        """How much the trees count in a score, from 0 to 1."""
        return mixture.share if (mixture := self.learner.mixture) else 0.0

    @property
    def n_trees_(self) -> int:
        """The number of trees."""
        return len(mixture.trees.roots) if (mixture := self.learner.mixture) else 0

    def make_schedule(self, learner: Any, source: Source, job: Job) -> Schedule:
        schedule, defaults = super().make_schedule(learner, source, job), self.default_params()
        given = (item for item in learner.params.items() if item[1] != defaults[item[0]])
        if schedule.passes or not learner.may_grow_trees or asks_for_linear(given):
            return schedule
        from streamlearn.models.auto.growing import AutoRun

        return replace(schedule, run_class=AutoRun)

    def fit_distributed(self, source: Any, job: Job) -> Summary:
        if self.reuses_learner() and self.n_trees_:
            raise SettingsError(
                "this model has trees, which learn on one machine\n"
                "Resume it without a cluster, or train a linear model"
            )
        return super().fit_distributed(source, job)

    def merger(self, name: str) -> Any:
        from streamlearn.models.auto.merging import AutoMerger

        return AutoMerger(self, name)

    def explainer(self) -> Explainer:
        if not (mixture := self.learner.mixture):
            return super().explainer()
        from streamlearn.models.auto.explaining import MixtureExplainer

        return MixtureExplainer(self.learner, mixture)

    def _require_additive(self, error: type[Exception] = SettingsError) -> None:
        if self.learner.mixture:
            raise error(
                "this model has trees, so a column has no one coefficient\n"
                "Use explain, or train a linear model (--model linear)"
            )
        super()._require_additive(error)


class AutoClassifier(AutoModel, LinearClassifier):
    """The default classifier: logistic regression, mixed with boosted trees where those help.

    `fit` grows the trees on a bounded sample, and held-out rows decide how much they count. Both
    models then go on learning. A stream, a cluster, a start by `partial_fit` or `learn_one`, or
    any parameter that boosting lacks, such as `passes`, gives the linear model alone.

    Examples
    --------
    >>> model = AutoClassifier().fit("examples/customers.csv", label="left")
    >>> 0 <= model.tree_share_ < 1
    True
    """


class AutoRegressor(AutoModel, LinearRegressor):
    """The default regressor: linear regression, mixed with boosted trees where those help.

    It chooses as `AutoClassifier` does.
    """
