"""What linear models and factorisation machines share: their parameters, encoder and passes."""

import math
from dataclasses import replace

from streamlearn.errors import DataError, SettingsError
from streamlearn.features.hashing import HashingEncoder, fit_encoder
from streamlearn.features.online import online_encoder
from streamlearn.features.targets import Numeric, RunningNumeric, sampled_numeric
from streamlearn.io.schema import Schema
from streamlearn.io.source import Source
from streamlearn.messages import listed
from streamlearn.models.base.columns import ColumnParameters, declared_kinds
from streamlearn.models.base.losses import ClassWeighting, RegressionLoss
from streamlearn.models.base.online import MultiPassEstimator
from streamlearn.models.base.predictors import Classifier, Regressor
from streamlearn.models.linear.learner import LinearLearner
from streamlearn.models.linear.settings import is_plain
from streamlearn.parameters import Boolean, Choice, Integer, Real, parameter
from streamlearn.training.job import Job, Summary
from streamlearn.training.learner import Params, Schedule, Setup
from streamlearn.training.loop import train


class SgdModel(ColumnParameters, MultiPassEstimator):
    """An estimator that takes gradient steps on hashed features."""

    tfidf: bool = parameter(
        Boolean(),
        "Weigh words by tf-idf at unit length. If false, each word that is present counts as 1.",
        default=True,
        scope="schema",
    )
    bins: bool | None = parameter(
        Boolean(),
        "Give each number a token for its bin too. That fits curves, but cannot extrapolate.",
        default=None,
        otherwise="unless straight lines will do",
        scope="schema",
    )
    half_life: float | None = parameter(
        Real(1),
        """The rows after which a row's weight has halved. Without it, a model that learns online
        takes ever smaller steps while the data is steady, and larger ones when it detects a change.
        With it, the model forgets at that fixed pace, and `fit` makes one pass in order.
        ``math.inf`` never forgets.""",
        default=None,
        otherwise="on a change",
    )
    seed: int = parameter(
        Integer(0, 2**32 - 1),
        "The seed of shuffling and the holdout. The same seed gives the same model.",
        default=0,
    )

    def check_online(self, params: Params) -> None:
        if self.learner_ and self.learner.is_shared:
            raise SettingsError("this model was loaded with mmap=True, so it cannot learn")

    def make_encoder(self, schema: Schema, setup: Setup) -> HashingEncoder:
        params, cross = setup.params, setup.params.get("cross") or []
        if setup.is_online:
            kinds = declared_kinds(params)
            return online_encoder(schema, kinds, cross, params["ngrams"], self.is_classifier)
        # A matrix holds features that its maker has chosen, so by default the model is linear in
        # them. A kernel needs outliers handled as they are for bins, but no bins.
        has_kernel, plain = bool(params.get("kernel")), is_plain(params)
        is_linear_matrix = bool(setup.job.matrix_width) and not params["bins"] and not has_kernel
        bins = has_kernel or not (params["bins"] is False or is_linear_matrix or plain)
        tfidf, clip = params["tfidf"] and not plain, self.is_classifier or has_kernel
        encoder = fit_encoder(setup.sample, schema, cross, params["ngrams"], tfidf, bins, clip)
        if is_linear_matrix:
            codings = [replace(coding, limit=0.0) for coding in encoder.codings]
            encoder = HashingEncoder(schema, codings, encoder.crosses, encoder.idf)
        return encoder.plain() if plain else encoder.without_bins() if has_kernel else encoder

    def make_schedule(self, learner: LinearLearner, source: Source, job: Job) -> Schedule:
        return learner.schedule(source, job)

    def fit_learner(self, learner: LinearLearner, source: Source, job: Job) -> Summary:
        schedule, before = self.make_schedule(learner, source, job), learner.rows_learnt
        if not schedule.in_parallel:
            learner.kernel_threads = source.threads
        # Shuffled rows can show no change among themselves, but can against what a model knew.
        is_one_pass = schedule.passes == 1 and not schedule.in_parallel
        is_online = is_one_pass and (before or not schedule.shuffle)
        if is_online:
            learner.horizon = len(source.sample()) if schedule.shuffle else 0
        try:
            summary = train(learner, source, schedule, job)
        finally:
            learner.kernel_threads, learner.horizon = 1, math.inf
        if learner.is_linear and not is_online:  # a solver or other threads may have set weights
            learner.ready_engine().learner.fill_cycles()
        learner.mark_first_pass(before + summary.rows)
        if learner.target.n_classes == 1 and not before and not source.is_stream:
            learner.forget()
            raise DataError(
                f"{source.name}: every label is {listed(learner.target.names)}, "
                "and with one class there is nothing to learn"
            )
        return summary


class SgdClassifier(SgdModel, ClassWeighting, Classifier):
    loss: str = parameter(
        Choice("logistic", "hinge"),
        "The loss of a classifier. Only logistic loss gives calibrated probabilities.",
        default="logistic",
        scope="model",
    )


class SgdRegressor(SgdModel, RegressionLoss, Regressor):
    def make_target(self, schema: Schema, setup: Setup) -> Numeric:
        is_count = setup.params["loss"] == "poisson"
        if setup.is_online:
            return RunningNumeric(is_count)
        return sampled_numeric(setup.sample, schema.label or "", is_count)
