"""The naive Bayes estimator."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from streamlearn.features.inference import infer_schema
from streamlearn.features.targets import label_of
from streamlearn.io.block import Floats
from streamlearn.io.memory.containers import Matrix, is_sparse
from streamlearn.io.schema import Schema
from streamlearn.models.base.columns import ColumnParameters, declared_kinds
from streamlearn.models.base.explaining import Explainable, Explainer
from streamlearn.models.base.online import OnlineEstimator
from streamlearn.models.base.predictors import Classifier
from streamlearn.models.naive_bayes.encoder import COUNTED, BayesEncoder, present_kinds
from streamlearn.models.naive_bayes.explaining import BayesExplainer
from streamlearn.models.naive_bayes.learner import BayesLearner
from streamlearn.parameters import ByClass, Choice, OrWord, Real, parameter
from streamlearn.training.job import Job, Summary
from streamlearn.training.learner import Setup


class NaiveBayes(ColumnParameters, Explainable, OnlineEstimator, Classifier):
    """Naive Bayes in one pass, with a likelihood for each column that suits it.

    Attributes
    ----------
    likelihoods_ : dict
        The likelihood of each column.

    Examples
    --------
    >>> model = NaiveBayes().fit("examples/customers.csv", label="left")
    >>> model.likelihoods_["monthly_bill"], model.likelihoods_["last_remark"]
    ('gaussian', 'multinomial')
    >>> model = NaiveBayes()
    >>> model.learn_one("win a free prize", "spam")
    >>> model.learn_one("see you at noon", "ham")
    >>> model.predict_one("a free lunch")
    'spam'
    """

    learner_class = BayesLearner

    likelihood: str = parameter(
        Choice("auto", "gaussian", "multinomial", "bernoulli", "complement", "categorical"),
        """The distribution of each column that can take it. With "auto", numbers are Gaussian,
        columns of 0 and 1 are Bernoulli, categories are categorical, and words, lists and sparse
        counts are multinomial. Try "complement" for long texts.""",
        default="auto",
        search=["complement", "bernoulli"],
        scope="schema",
    )
    alpha: float = parameter(
        Real(1e-10, 1e10),
        "Added to each count. More makes rare words and categories count for less.",
        default=0.1,
        search=[1.0, 0.01, 0.3, 0.03, 3.0],
    )
    var_smoothing: float = parameter(
        Real(0, 1e10),
        """The share of a column's variance that is added to its variance in each class. Try 0.01
        where many columns are nearly constant, as pixels are.""",
        default=1e-9,
        search=[1e-2, 1e-4, 0.1, 1.0],
    )
    class_prior: Mapping[Any, float] | str | None = parameter(
        OrWord(ByClass(Real(0, 1e100, above=True)), "uniform"),
        """The prior of the classes: uniform, or a share for each. For the complement likelihood it
        is uniform unless given.""",
        default=None,
        otherwise="their shares of the rows",
    )
    half_life: float | None = parameter(
        Real(1, 1e15),
        "The rows after which a row's weight has halved, so that the model follows drift.",
        default=None,
        otherwise="nothing is forgotten",
    )
    memory_mb: float = parameter(
        Real(1, 16_384),
        """Megabytes for the counts of words, categories and sparse features. Once they need more,
        some share their counts.""",
        default=256,
    )

    @property
    def likelihoods_(self) -> dict[str, str]:
        """The likelihood of each column."""
        learner = self.learner
        with self.lock.reading():
            used = [column for column in learner.encoder.all if column.field.kind != "ignored"]
            return {
                c.field.name: learner.encoder.likelihood_of(c, learner.statistics) for c in used
            }

    def predict_log_proba(self, X: Any, **reading: Any) -> Floats:
        # The scores are the logarithms, which are finite where a probability would underflow.
        learner = self.learner
        return self.by_class(learner, self.iter_scores(learner, X, **reading), -np.inf)

    def hashes_matrix(self, rows: Matrix) -> bool:
        if self.likelihood in COUNTED:
            return rows.is_wide
        return is_sparse(rows.matrix) and self.likelihood != "categorical"

    def make_schema(self, setup: Setup) -> Schema:
        if not setup.is_online:
            return super().make_schema(setup)
        kinds = present_kinds(declared_kinds(setup.params), setup.sample)
        label = label_of(setup.sample, setup.job.label)
        return infer_schema(setup.sample, label, setup.job.weight, kinds)

    def make_encoder(self, schema: Schema, setup: Setup) -> BayesEncoder:
        params = setup.params
        encoder = BayesEncoder(schema, params["likelihood"], params["ngrams"], setup.is_online)
        encoder.add_sampled(setup.sample, schema.fields)
        return encoder

    def explainer(self) -> Explainer:
        return BayesExplainer(self.learner)

    def merger(self, name: str) -> Any:
        from streamlearn.models.naive_bayes.merging import BayesMerger

        return BayesMerger(self, name)

    def fit_distributed(self, source: Any, job: Job) -> Summary:
        from streamlearn.models.map_reduce import fit_by_merging

        return fit_by_merging(self, source, job)
