"""The parameters that say what a model minimises."""

from collections.abc import Mapping
from typing import Any

from streamlearn.errors import SettingsError
from streamlearn.messages import option
from streamlearn.models.base.estimator import Estimator
from streamlearn.parameters import ByClass, Choice, OrWord, Real, parameter
from streamlearn.training.learner import Params


class ClassWeighting(Estimator):
    """For classifiers whose learners use training/class_weights.py."""

    class_weight: Mapping[Any, float] | str | None = parameter(
        OrWord(ByClass(Real(0, 1e9)), "balanced"),
        """The cost of errors on each class, or balanced. This shifts the probabilities towards
        the classes that cost more.""",
        default=None,
    )
    negative_rate: float = parameter(
        Real(0, 1, above=True),
        "Learn only this share of the commonest class. It is weighted to keep probabilities right.",
        default=1.0,
    )


class RegressionLoss(Estimator):
    """For regressors with a choice of loss."""

    loss: str = parameter(
        Choice("squared", "quantile", "poisson"),
        "The loss of a regression. These predict the mean, a quantile, and the mean of counts.",
        default="squared",
        scope="model",
    )
    quantile: float = parameter(
        Real(0, 1, above=True),
        "The quantile, for quantile loss. 0.5 is the median, which outliers hardly move.",
        default=0.5,
    )

    def check_together(self, params: Params) -> None:
        super().check_together(params)
        if params["quantile"] != 0.5 and params["loss"] != "quantile":
            raise SettingsError(f"{option('quantile')} needs {option('loss', 'quantile')}")
