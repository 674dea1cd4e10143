"""The client's side of a linear fit: it orders the rounds, and holds nothing but weights."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from streamlearn.distributed.source import ClusterSource, Skipped
from streamlearn.errors import DataError, MergeError, SettingsError
from streamlearn.features.targets import Classes, Numeric, no_labelled_rows
from streamlearn.io.block import Floats
from streamlearn.io.source import Source
from streamlearn.messages import listed, option
from streamlearn.models.base.columns import KINDS
from streamlearn.models.linear.distributed import worker as cache
from streamlearn.models.linear.distributed.design import DistributedDesign
from streamlearn.models.linear.distributed.refinement import FIRST_STRENGTH, Refinement
from streamlearn.models.linear.distributed.validation import Validator
from streamlearn.models.linear.distributed.worker import HOLDOUT_FOLD, PassResult, Plan, ShardCounts
from streamlearn.models.linear.label_shift import ClassMix, NumericMix
from streamlearn.models.linear.learner import LinearLearner
from streamlearn.models.linear.settings import is_plain
from streamlearn.models.linear.sgd.averaging import Average
from streamlearn.models.linear.solvers import fit as exact
from streamlearn.models.linear.solvers.design import LOSSES
from streamlearn.training.class_weights import class_to_thin
from streamlearn.training.examples import Examples
from streamlearn.training.job import Callbacks, Job, Progress, Summary
from streamlearn.training.learner import Params, Setup
from streamlearn.training.metrics import Metrics, figures_of
from streamlearn.training.passes import pass_seed
from streamlearn.training.scoring import tested
from streamlearn.training.split_choice import splitter_for
from streamlearn.training.splitters import holdout_share

# Any other parameter must have its default, so that a new one is never ignored.
HONOURED = {*KINDS, "cross", "encoding", "ngrams", "tfidf", "bins", "bits", "loss", "quantile"}
HONOURED |= {"optimizer", "learning_rate", "l1", "l2", "class_weight", "negative_rate", "passes"}
HONOURED |= {"shuffle", "seed", "names", "warm_start"}


def fit(model: Any, source: ClusterSource, job: Job) -> Summary:
    params, earlier, reuses_learner = model.checked_params(), model.learner_, model.reuses_learner()
    _check(params, model.default_params(), earlier if reuses_learner else None)
    sent = job._replace(valid=None, callbacks=Callbacks())
    if params["passes"] and (job.time or job.group):
        raise SettingsError(f"a cluster holds out no rows under {option('passes')}; leave that out")
    if source.is_small and not job.valid:
        return _on_one_worker(model, source, sent, job.callbacks)
    if reuses_learner:
        model.resume(params, job)
    begun, plan = source.on_sample(_begun, model, reuses_learner, sent)
    model.set_learner(begun.learner)
    if reuses_learner:
        source.read_as(model.schema_)
    try:
        job.callbacks.started(model.schema_)
        return _Run(model, source, plan, job).summary()
    except BaseException:  # the weights between two rounds are no model
        model.learner_ = earlier if earlier and earlier.rows_learnt else None
        raise


def _check(params: Params, defaults: Params, earlier: LinearLearner | None) -> None:
    for name in sorted(params.keys() - HONOURED):
        if params[name] != defaults[name]:
            raise SettingsError(f"{name} does not work on a cluster; leave it out")
    if params["optimizer"] == "newton":
        raise SettingsError("optimizer newton does not run on a cluster; use lbfgs")
    if earlier and earlier.encoder.is_online:
        raise SettingsError(
            "a cluster cannot resume (warm_start) a model that began with partial_fit or learn_one"
        )
    for name, is_unfit in (
        ("loss", params["loss"] not in LOSSES),
        ("optimizer", params["optimizer"] == "coin"),
    ):
        if is_unfit and not params["passes"]:
            raise SettingsError(
                f"a fit on a cluster ends with L-BFGS, which cannot follow {name} {params[name]}; "
                "give a number of passes, for averaged online passes alone"
            )


def _on_one_worker(model: Any, source: ClusterSource, job: Job, callbacks: Callbacks) -> Summary:
    """Rounds would take longer than the whole fit."""
    fitted, summary, skipped, advice = source.on_sample(_fitted_alone, model, job)
    for warning in advice:
        warnings.warn(warning, stacklevel=2)
    source.count_skipped([skipped])
    model.set_learner(fitted.learner)
    callbacks.started(model.schema_)
    return summary  # type: ignore[no-any-return]


def _fitted_alone(source: Source, model: Any, job: Job) -> tuple[Any, ...]:
    with warnings.catch_warnings(record=True, action="always", category=RuntimeWarning) as caught:
        summary = model.fit_source(source, job)
    return model, summary, Skipped.of(source), [warning.message for warning in caught or ()]


def _begun(source: Source, model: Any, reuses_learner: bool, job: Job) -> tuple[Any, Plan]:
    params = model.checked_params()
    if not reuses_learner:
        model.set_learner(model.new_learner(Setup(params, source.sample(), source, job)))
    learner = model.learner
    thinned = class_to_thin(learner, source)
    if params["optimizer"] == "lbfgs" and is_plain(params) and not reuses_learner:
        exact.avoid_collisions(learner, source)
    seed = int(params["seed"])
    splitter = splitter_for(source, learner.encoder.schema, job, seed)
    return model, Plan(seed, job.temp_dir, thinned, splitter)


def _named(source: Source, model: Any) -> tuple[Any, Metrics]:
    """Return the model with the names of the sample's features, and its metrics on the sample."""
    learner, sample = model.learner, Source(source.sample())
    sample.renamers = source.renamers
    return model, tested(learner, Examples(sample, learner, is_test=True, records_names=True))


class _Run:
    def __init__(self, model: Any, source: ClusterSource, plan: Plan, job: Job) -> None:
        self._model, self._source, self._plan, self._job = model, source, plan, job
        self._params: Params = model.checked_params()
        self._learner: LinearLearner = model.learner
        self._valid: Any = job.valid
        self._before = self._learner.rows_learnt
        self._rows = 0

    def summary(self) -> Summary:
        is_exact = self._params["optimizer"] == "lbfgs"
        passes, result = self._params["passes"], None
        self._job.callbacks.progressed(Progress("reading", 0, None))
        shards = self._read(self._source, "counted" if is_exact else "learnt")
        self._rows = sum(shard.labelled for shard in shards)
        self._take_labels(shards)
        if self._valid:
            self._valid.read_as(self._learner.encoder.schema)
            self._read(self._valid, "tested")
        if is_exact:
            sizes = [shard.labelled + shard.unlabelled for shard in shards]
            firsts = np.cumsum([0, *sizes]).tolist()
            self._source.dispatcher.prepare(cache.design_from_source, self._model, firsts)
            design = DistributedDesign(self._source.dispatcher, self._learner.settings.bits)
            solver = _ExactFit(
                self, self._learner, design, self._params, self._rows, self._source.name, self._job
            )
            result, passes = solver.by_lbfgs(), design.passes
            metrics, tested_on = solver.metrics, "rows that were learnt"
        else:
            online = self._averaged(shards) if passes else self._refined(shards)
            passes, metrics, tested_on = online
            with self._job.callbacks.changing(self._rows):
                self._learner.rows_learnt = self._before + self._rows
                if self._params["names"]:
                    self.name_features()
        if self._valid:
            metrics, tested_on = self._test(), self._valid.name
        if self._valid or not is_exact or exact.is_far_from_overfitting(design):
            metrics = self._learner.fit_intervals(metrics)
        unlabelled = sum(shard.unlabelled for shard in shards)
        return Summary(self._rows, unlabelled, passes, figures_of(metrics), tested_on, result)

    def name_features(self) -> Metrics:
        named, metrics = self._source.on_sample(_named, self._model)
        self._learner.name_index = named.learner.name_index
        return metrics  # type: ignore[no-any-return]

    def _read(self, source: ClusterSource, role: str) -> list[ShardCounts]:
        shards: list[ShardCounts] = source.dispatcher.prepare(
            cache.read, self._model, self._plan, role
        )
        source.count_skipped([shard.skipped for shard in shards])
        if not any(shard.labelled for shard in shards):
            raise no_labelled_rows(source)
        return shards

    def _take_labels(self, shards: list[ShardCounts]) -> None:
        """Give each shard's totals the model's class numbers, and add them to the model's."""
        learner, name = self._learner, self._source.name
        if isinstance(classes := learner.target, Classes):
            classes.add((each for shard in shards for each in shard.classes), name)
            for index, shard in enumerate(shards):
                codes = np.arange(len(shard.classes), dtype=np.int32)
                numbers = classes.numbered(codes, shard.classes).astype(np.intp)
                totals = np.bincount(numbers, shard.totals, len(classes)).astype(float)
                shards[index] = shard._replace(totals=totals)
                classes.counts += totals
            if len(classes) < 2 and not self._before:
                raise DataError(
                    f"{name}: every label is {listed(classes.names)}, "
                    "and with one class there is nothing to learn"
                )
        elif isinstance(learner.target, Numeric):
            learner.target.sums += sum(shard.totals for shard in shards)
        if not self._before:
            learner.engine = None  # which was made before all the classes were known
        learner.ready_engine()

    def _pass(self, number: int, is_last: bool) -> PassResult:
        """Every shard learns from the model's weights, which then become their average."""
        seed = None if self._params["shuffle"] is False else pass_seed(self._plan.seed, number)
        learnt: PassResult = self._source.dispatcher.reduce(
            cache.online_pass, PassResult.plus, self._model, seed
        )
        self._learner.engine = learnt.average.engine(pooled=is_last and not self._before)
        metrics = learnt.metrics
        self._job.callbacks.progressed(Progress(f"pass {number}", metrics.rows, 1, metrics.loss))
        return learnt

    def _averaged(self, shards: list[ShardCounts]) -> tuple[int, Metrics, str]:
        mix = ClassMix() if isinstance(self._learner.target, Classes) else NumericMix()
        for number, shard in enumerate(shards, 1):
            mix.add(f"shard {number}", shard.totals, shard.labelled)
        try:
            mix.check(self._learner.target)
        except MergeError as error:
            raise DataError(
                f"{self._source.name}: {str(error).splitlines()[0]}\nAveraged passes alone would "
                f"predict badly. Shuffle the rows, or leave out {option('passes')}, so that L-BFGS "
                "ends the fit"
            ) from None
        passes = self._params["passes"]
        metrics = self._pass(1, passes == 1).metrics
        for number in range(2, passes + 1):
            self._pass(number, number == passes)
        tested_on = "each row before its shard learnt it"
        tested_on += ", in the first pass" if passes > 1 else ""
        return passes, metrics, tested_on

    def _test(self) -> Metrics:
        dispatcher = (self._valid or self._source).dispatcher
        metrics: Metrics = dispatcher.reduce(cache.holdout_test, _added, self._model)
        return metrics

    def _refined(self, shards: list[ShardCounts]) -> tuple[int, Metrics, str]:
        """One averaged pass, then L-BFGS; at last the held-out rows are learnt too."""
        learner, dispatcher = self._learner, self._source.dispatcher
        rows = sum(shard.spooled for shard in shards)
        share = 0 if self._valid else holdout_share(rows)
        dispatcher.prepare(cache.design_from_spool, self._model, share)
        design = DistributedDesign(dispatcher, learner.settings.bits)
        problem = exact.problem_of(learner, design, self._source.name)
        l1, l2 = self._params["l1"], self._params["l2"]
        # A model that is resumed is pulled towards what it knew, and not towards zero.
        centre = _weights(learner, design) * (not l1 and l2 is None)
        average, metrics = self._pass(1, is_last=True)
        tested_on, start = "each row before its shard learnt it", _weights(learner, design)

        def passed() -> None:
            self._job.callbacks.progressed(Progress("L-BFGS", design.passes * self._rows, None))

        def take(weights: Floats) -> None:
            learner.engine = _with_weights(average, design, weights).engine(not self._before)

        refinement, is_given = Refinement(design, problem, centre, passed), l1 or l2 is not None
        l1 = refinement.uniform(l1)
        l2 = refinement.uniform(l2 or 0 if is_given else FIRST_STRENGTH / self._rows)
        if is_given or not (share or self._valid):
            optimum, final_l2, scale = refinement.minimised(start, l1, l2, HOLDOUT_FOLD), l2, 1.0
        else:
            tester = (self._valid or self._source).dispatcher
            # New rows cannot tell how far to trust what a resumed model knew.
            validator = Validator(
                tester, self._model, design, self._job.callbacks, not centre.any()
            )
            (_, scale, _), optimum, final_l2 = refinement.best(
                start, l2, HOLDOUT_FOLD, validator.scores
            )
        if share:
            take(scale * refinement.shifted(optimum, final_l2))
            metrics, tested_on = self._test(), self._plan.splitter.name
            optimum = refinement.minimised(optimum.weights, l1, optimum.l2, -1)
        take(scale * refinement.shifted(optimum, final_l2))
        return design.passes + 1, metrics, tested_on


class _ExactFit(exact.Fit):
    def __init__(self, run: _Run, *args: Any) -> None:
        super().__init__(*args)
        self._run = run

    def _publish(self, bits: int, slots: Any, weights: Floats) -> None:
        """The table of coefficients, which comes next, needs their names."""
        super()._publish(bits, slots, weights)
        self.metrics = self._run.name_features()


def _added(a: Metrics, b: Metrics) -> Metrics:
    return a.add(b)


def _weights(learner: LinearLearner, design: DistributedDesign) -> Floats:
    """Those of the design's columns, output by output."""
    known = Average.of(learner.ready_engine()).over(design.slots)
    return known.planes["weight"][known.slots.searchsorted(design.slots)].T.astype(float).ravel()


def _with_weights(average: Average, design: DistributedDesign, weights: Floats) -> Average:
    wider = average.over(design.slots)
    plane = wider.planes["weight"].copy()
    plane[wider.slots.searchsorted(design.slots)] = weights.reshape(-1, design.width).T
    return replace(wider, planes=wider.planes | {"weight": plane})
