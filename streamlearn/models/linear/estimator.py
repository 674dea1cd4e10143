"""Hashed linear models, for classes and for numbers."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from streamlearn.errors import SettingsError
from streamlearn.features.targets import Target
from streamlearn.io.block import Block, Floats
from streamlearn.io.memory.forms import is_empty
from streamlearn.io.source import Source
from streamlearn.messages import option
from streamlearn.models.base.explaining import Explainer
from streamlearn.models.base.sampled_explaining import ExplainedBySampling
from streamlearn.models.linear.base import SgdClassifier, SgdModel, SgdRegressor
from streamlearn.models.linear.bins import with_bins_if_useful
from streamlearn.models.linear.coefficients import slopes
from streamlearn.models.linear.explaining import LinearExplainer
from streamlearn.models.linear.learner import LinearLearner
from streamlearn.models.linear.rbf import LEAST_GAMMA, MOST_GAMMA, MOST_LANDMARKS, Points
from streamlearn.models.linear.rbf import check as check_kernel
from streamlearn.models.linear.settings import EXACT, OPTIMIZERS, is_plain, new_settings
from streamlearn.models.linear.sgd.parallel import MOST_LEARNERS
from streamlearn.parameters import Choice, Integer, Names, OrWord, Real, parameter
from streamlearn.training.examples import Examples
from streamlearn.training.job import Job, Summary
from streamlearn.training.learner import Learner, Params, Setup
from streamlearn.training.loop import examples_for

_NO_PROCESS = (
    "a Gaussian process needs kernel='rbf' with squared loss, in a model fitted since version 0.3"
)


class _Crosses(Names):
    def parse(self, text: str) -> list[str]:
        return [] if text == "none" else text.split("+")

    def argument(self) -> dict[str, Any]:
        return {"action": "append", "metavar": "A:B"}


class LinearModel(SgdModel, ExplainedBySampling):
    """What the two linear estimators share.

    Attributes
    ----------
    coef_ : ndarray
        The slope of the score for each column, in the units of the data. It is NaN for a column
        that holds no numbers. A classifier has a row of them, or a row for each of several classes.
    intercept_ : float or ndarray
        The score where every number is 0.
    """

    learner_class: ClassVar[type[LinearLearner]] = LinearLearner

    cross: Sequence[str] | None = parameter(
        _Crosses(),
        """Add a feature for every combination of some columns, as user:ad does. Several crosses
        may be given.""",
        default=None,
        scope="schema",
    )
    encoding: str = parameter(
        Choice("auto", "plain", hint="a file's character set is given by the charset option"),
        """How columns become features. "plain" takes them as they are: no bins, no clipping, and
        words by their counts. A file's character set is given by `charset`.""",
        default="auto",
        scope="schema",
    )
    bits: int | None = parameter(
        Integer(1, 31),
        """Features hash into 2**bits weights. One more bit doubles the memory and about halves the
        collisions.""",
        default=None,
        otherwise="18 to 22, from the sample",
        scope="schema",
    )
    kernel: str | None = parameter(
        Choice("rbf"),
        """Fit a curved surface, from each row's nearness to some landmarks. With hinge loss this is
        a kernel SVM. The landmarks are rows of the data, and the saved model holds them.""",
        default=None,
        scope="schema",
    )
    gamma: float | None = parameter(
        Real(LEAST_GAMMA, MOST_GAMMA),
        "The kernel is exp(-gamma * distance**2). A larger one gives a more wiggly model.",
        default=None,
        otherwise="1 / the sample's variance",
        scope="schema",
    )
    landmarks: int | None = parameter(
        Integer(1, MOST_LANDMARKS),
        """The rows that the kernel compares each row with. More come closer to the exact kernel,
        and time grows as their square.""",
        default=None,
        otherwise="at most 512",
        scope="schema",
    )
    optimizer: str = parameter(
        Choice(*OPTIMIZERS, *EXACT),
        """The update rule. The last two go to the optimum, and fill `summary_.exact`; "newton" is
        for narrow tables, and gives standard errors.""",
        default="adaptive",
        search=["ftrl", "coin", "sgd"],
        scope="model",
    )
    learning_rate: float | None = parameter(
        Real(0, 1e6, above=True),
        "The size of the steps.",
        default=None,
        otherwise="0.5 for the adaptive optimizer",
    )
    l1: float | str = parameter(
        OrWord(Real(0, 1e18), "cv"),
        'The penalty that makes weights zero. With lbfgs, "cv" chooses it by cross-validation.',
        default=0.0,
    )
    l2: float | str | None = parameter(
        OrWord(Real(0, 1e18), "cv"),
        'The penalty that keeps weights small. With lbfgs, "cv" chooses it by cross-validation.',
        default=None,
        otherwise="0; cv for lbfgs without l1 or the plain encoding",
    )
    learners: int = parameter(
        Integer(1, MOST_LEARNERS),
        """The threads that each learn a copy of the weights in `fit`. The copies are averaged. That
        is faster where there are crosses or many passes, and gives a slightly different model.""",
        default=1,
    )

    def check_together(self, params: Params) -> None:
        super().check_together(params)
        optimizer, half_life = params["optimizer"], option("half_life")
        if params["half_life"] is not None and optimizer != "adaptive":
            raise SettingsError(f"{half_life} needs the adaptive optimizer, which is the default")
        if params["half_life"] is not None and params["learners"] > 1:
            raise SettingsError(
                f"{half_life} needs the rows in order, so learners cannot share them"
            )
        if [params["l1"], params["l2"]].count("cv") > (optimizer == "lbfgs"):
            lbfgs = option("optimizer", "lbfgs")
            raise SettingsError(f"cv needs {lbfgs}, and chooses either l1 or l2")
        if is_plain(params) and params["bins"]:
            raise SettingsError("the plain encoding has no bins")
        check_kernel(params, optimizer in EXACT)
        if optimizer in EXACT:
            _check_exact(params)

    def check_online(self, params: Params) -> None:
        super().check_online(params)
        if params["optimizer"] in EXACT:
            raise SettingsError(f"{params['optimizer']} needs all the rows at once; call fit")
        if self.learner_ is None and is_plain(params):
            raise SettingsError("the plain encoding needs a sample; call fit on some rows first")
        if self.learner_ is None and params["kernel"]:
            raise SettingsError(
                "a kernel takes its landmarks from a sample; call fit on some rows first"
            )

    def make_learner(self, encoder: Any, target: Target, setup: Setup) -> LinearLearner:
        params, kernel = setup.params, None
        if params["kernel"]:
            points = Points.sampled(setup.sample, encoder, params["seed"])
            kernel = points.kernel(params["gamma"], params["landmarks"])
        settings = new_settings(encoder, target, setup)
        if kernel and settings.loss == "squared":
            examples = Examples(Source(setup.sample), Learner(encoder, target.blank(), params))
            kernel = kernel.with_process((batch for _, batch in examples), params["seed"])
        encoder = with_bins_if_useful(encoder, target, settings, setup)
        fixed_bits = params["bits"] is not None
        return self.learner_class(encoder, target, params, settings, fixed_bits, kernel)

    def fit_learner(self, learner: LinearLearner, source: Source, job: Job) -> Summary:
        if learner.params["optimizer"] not in EXACT:
            return super().fit_learner(learner, source, job)
        from streamlearn.models.linear.solvers import fit as exact

        examples, valid = examples_for(learner, source, learner.schedule(source, job), job)
        params = learner.params | ({"encoding": "plain"} if is_plain(learner.params) else {})
        return exact.fit(learner, params, examples, valid, job)

    def fit_distributed(self, source: Any, job: Job) -> Summary:
        from streamlearn.models.linear.distributed.fit import fit

        return fit(self, source, job)

    def merger(self, name: str) -> Any:
        from streamlearn.models.linear.merging import LinearMerger

        return LinearMerger(self, name)

    def schema_params(self) -> Params:
        return super().schema_params() | {"bits": self.learner.settings.bits}

    @property
    def has_feature_weights(self) -> bool:
        return not self.learner.kernel

    def explainer(self) -> Explainer:
        if self.learner.kernel:
            return super().explainer()
        return LinearExplainer(self.learner)

    def _require_additive(self, error: type[Exception] = SettingsError) -> None:
        if self.learner.kernel:
            raise error(
                "this model has a kernel: its weights belong to landmarks, so its score does not "
                "split into columns\nUse explain, or train without one"
            )

    def _linear_scores(self, X: Any) -> Floats:
        """Return the score that is linear in the features: one by row, or by row and class."""
        raise NotImplementedError

    def _slopes(self) -> tuple[Floats, Any]:
        self._require_additive(AttributeError)
        return slopes(self.learner, self._linear_scores)

    def coefficients(self, column: str, values: Any) -> Floats:
        """Find what each of some values of a column adds to the score, against a missing cell.

        The score is that of `decision_function`, or a regressor's prediction (its logarithm, with
        Poisson loss).

        Parameters
        ----------
        column : str
            An input column.
        values : iterable
            Cells that it might hold.

        Returns
        -------
        ndarray of shape (n_values,) or (n_values, n_classes)
            With more than two classes, each has a column.
        """
        self._require_additive()
        if column not in self.schema_.names():
            raise SettingsError(f"the model reads no column {column!r}")
        scores = self._linear_scores([{column: value} for value in [None, *values]])
        return scores[1:] - scores[:1]


def _check_exact(params: Params) -> None:
    optimizer = params["optimizer"]
    if params["loss"] in ("hinge", "quantile"):
        raise SettingsError(f"{optimizer} needs a smooth loss: logistic, squared or poisson")
    if params["learners"] != 1:
        raise SettingsError(f"{optimizer} uses every thread already, so leave out learners")
    if params["learning_rate"] is not None:
        raise SettingsError(f"{optimizer} has no learning rate")
    reweighs = params.get("class_weight") or params.get("negative_rate", 1) < 1
    if optimizer == "newton" and (params["l1"] or params["l2"] or reweighs or params["passes"]):
        remedy = f"{option('optimizer', 'lbfgs')} with {option('encoding', 'plain')}"
        raise SettingsError(
            "newton's standard errors do not hold with l1, l2, class_weight, negative_rate or "
            f"a limit on passes; use {remedy}"
        )


class LinearClassifier(LinearModel, SgdClassifier):
    """Logistic regression on hashed columns, in memory that does not grow with the data.

    Examples
    --------
    >>> model = LinearClassifier().fit("examples/customers.csv", label="left")
    >>> model.classes_.tolist(), model.schema_.names("text")
    (['no', 'yes'], ['last_remark'])
    """

    def decision_function(self, X: Any, **reading: Any) -> Floats:
        """Predict log odds.

        Parameters
        ----------
        X : table
            Rows in any form that `fit` takes.
        **reading
            How to read files, as for `fit`.

        Returns
        -------
        ndarray of shape (n_rows,) or (n_rows, n_classes)
            Those of the second of two classes. With more, each class has a score, and the
            difference of two scores is the log odds of one class against the other.
        """
        learner = self.learner
        blocks = self.iter_scores(learner, X, **reading)
        parts = (np.c_[-scores, scores] if scores.shape[1] == 1 else scores for scores in blocks)
        if learner.target.n_classes == 1:
            return np.concatenate(list(parts), dtype=float)[:, 1]
        scores = self.by_class(learner, parts, -np.inf).astype(float)
        return scores[:, 1] if scores.shape[1] == 2 else scores

    def _linear_scores(self, X: Any) -> Floats:
        return self.decision_function(X)

    @property
    def coef_(self) -> Floats:
        """The slope of the log odds: a row, or a row for each class, with a value per column."""
        return np.atleast_2d(self._slopes()[0].T)

    @property
    def intercept_(self) -> Floats:
        """The log odds where every number is 0."""
        return np.atleast_1d(self._slopes()[1])


class LinearRegressor(LinearModel, SgdRegressor):
    """Linear regression on hashed columns, for labels and inputs of any scale.

    Examples
    --------
    >>> model = LinearRegressor().fit("examples/customers.csv", label="monthly_bill")
    >>> model.summary_.rows
    1500
    """

    def predict_gaussian_process(self, X: Any, **reading: Any) -> tuple[Floats, Floats]:
        """Predict by the Gaussian process that a kernel regression fits to its sample.

        It is exact where every row is a landmark. Rows that are learnt later do not change it.

        Parameters
        ----------
        X : table
            Rows in any form that `fit` takes.
        **reading
            How to read files, as for `fit`.

        Returns
        -------
        mean, std : ndarray of shape (n_rows,)
            Of the function. For a label's variance, add the noise of `gaussian_process_`.
        """
        learner = self.learner
        if not (learner.kernel and learner.kernel.process):
            raise SettingsError(_NO_PROCESS)

        def posterior(block: Block) -> Any:
            return learner.kernel.posterior(learner.encoder.encode(block))

        parts = () if is_empty(X) else self.map_blocks(learner, X, posterior, **reading)
        means, variances = np.concatenate([np.empty((2, 0)), *parts], axis=1)
        return learner.target.truth(means), learner.target.scale * np.sqrt(variances)

    @property
    def gaussian_process_(self) -> dict[str, float]:
        """The prior `mean`, its variance `amplitude`, `gamma`, and the variance of the `noise`."""
        kernel, target = self.learner.kernel, self.learner.target
        if not (kernel and (process := kernel.process)):
            raise AttributeError(_NO_PROCESS)
        return {
            "mean": target.centre + target.scale * process.mean,
            "amplitude": target.scale**2 * process.amplitude,
            "gamma": kernel.gamma,
            "noise": target.scale**2 * process.noise,
        }

    def _linear_scores(self, X: Any) -> Floats:
        predictions = self.predict(X)
        return np.log(predictions) if self.learner.settings.loss == "poisson" else predictions

    @property
    def coef_(self) -> Floats:
        """The slope of the prediction for each column; with Poisson loss, of its logarithm."""
        return self._slopes()[0]

    @property
    def intercept_(self) -> float:
        """The prediction, or its logarithm, where every number is 0."""
        return float(self._slopes()[1])
