"""Evaluates linear models on rows that are read and encoded once, and kept in spools."""

from collections.abc import Iterable
from contextlib import ExitStack
from functools import partial
from statistics import median_high
from typing import Any

from streamlearn._core.linear import table_bytes
from streamlearn.errors import DataError
from streamlearn.features.targets import Classes, Numeric
from streamlearn.io.source import Source
from streamlearn.io.spool import Spool
from streamlearn.models.base.table import TableEstimator
from streamlearn.models.linear import rbf
from streamlearn.models.linear.learner import LinearLearner
from streamlearn.parameters import as_names
from streamlearn.training.class_weights import class_to_thin
from streamlearn.training.examples import Examples
from streamlearn.training.job import Job, Progress, Summary
from streamlearn.training.learner import Params, Setup
from streamlearn.training.metrics import figures_of
from streamlearn.training.pass_search import PassSearch
from streamlearn.training.splitters import FOLDS, holdout_share
from streamlearn.tuning.candidates import key_of
from streamlearn.tuning.evaluator import (
    KEPT_SHARE,
    Evaluator,
    Result,
    too_few_rows,
)
from streamlearn.tuning.linear.candidates import around_defaults
from streamlearn.tuning.linear.crosses import promising
from streamlearn.tuning.linear.runner import (
    FEWEST_TEST_ROWS,
    Budget,
    Split,
    TrialRunner,
    batches_of,
    spool_folds,
    with_holdout,
)

TABLES_BYTES = 512 << 20  # of the trials' weights, at any time
FIRST_SHARE = 1 / 32  # of the rows, at most, in the first round
FIRST_BYTES, FIRST_PASSES = 4 << 20, 3  # of the first round, if the data is small


class LinearEvaluator(Evaluator):
    """One encoder, which has the crosses of every candidate, serves a learner for each."""

    def __init__(self, model: TableEstimator, source: Source, job: Job) -> None:
        super().__init__(model, source, job)
        self._default = self._new_learner(self.params, job)
        # Whether there are bins depends on the other settings, but the trials must share them.
        self._bins = {"bins": any(c.coarse or c.fine for c in self._default.encoder.codings)}
        self._results: dict[str, Result] = {}  # of the latest round
        self._unfinished: dict[str, tuple[LinearLearner, PassSearch]] = {}

    def _new_learner(self, params: Params, job: Job) -> LinearLearner:
        learner = self.model.new_learner(Setup(params, self.source.sample(), self.source, job))
        assert isinstance(learner, LinearLearner)
        return learner

    def candidates(self, fixed: set[str]) -> Iterable[Params]:
        kernel, crosses = self._default.kernel, []
        if not kernel and "cross" not in fixed:
            crosses = promising(self._default, self.source.sample(), self.seed, self.source.threads)
        return around_defaults(self.params, fixed, crosses, kernel.gamma if kernel else None)

    def prepare(self, candidates: list[Params], folds: int | None, files: ExitStack) -> None:
        params, self._files = self.params | self._bins, files
        self._crosses = list(
            dict.fromkeys(c for each in candidates for c in self._crosses_of(each))
        )
        self._shared = self._default
        if self._crosses != self._crosses_of({}):
            self._shared = self._new_learner(params | {"cross": self._crosses}, self.job)
        class_to_thin(self._shared, self.source)  # which checks the names in `class_weight`
        if isinstance(self._shared.target, Numeric):
            self.label_scale = self._shared.target.scale
        self._kernels = {self._kernel_key({}): self._default.kernel}
        for changes in candidates:
            if (key := self._kernel_key(changes)) not in self._kernels:
                self._kernels[key] = self._new_learner(params | changes, self.job).kernel
        self._examples = Examples(self.source, self._shared, records_names=True)
        splits, self.tested_on = self._split(folds)
        self._runner = runner = TrialRunner(
            splits=splits,
            row_losses=self._shared.row_losses,
            seed=self.seed,
            threads=self.source.threads,
            at_once=max(TABLES_BYTES // max(map(self._table_bytes, candidates)), 1),
            job=self.job,
            solver_for=partial(LinearLearner.solver, job=self.job),
            added_row_bytes=self._default.added_row_bytes,
        )
        cheap_rows = runner.n_rows * FIRST_BYTES / (runner.n_bytes * len(splits))
        first_share = min(1 / len(candidates), FIRST_SHARE)
        self._first_rows = max(runner.n_rows * first_share, cheap_rows, 100)

    def _kernel_key(self, changes: Params) -> tuple[object, ...]:
        return tuple(map((self.params | changes).get, rbf.PARAMETERS))

    def _crosses_of(self, changes: Params) -> list[str]:
        return as_names((self.params | changes)["cross"])

    def _split(self, folds: int | None) -> tuple[list[Split], str]:
        """Read the rows into spools. Returns the splits, and a name for their test rows."""
        job, target, files = self.job, self._shared.target, self._files
        spools = self._spooled(self._examples, folds or 1)
        if not (folds or job.valid) and self.takes_folds(len(spools[0])):
            spools = spool_folds([spools[0].whole()], FOLDS, self.splitter, job, files)
            _require_rows(spools, self._examples)
        if isinstance(target, Classes) and len(target) < 2:
            raise DataError(f"{self.source.name}: it has one class, so there is nothing to learn")
        if job.valid:
            [test] = self._spooled(Examples(job.valid, self._shared, is_test=True), 1)
            return [Split(spools, test)], job.valid.name
        if len(spools) == 1:
            split = with_holdout(spools[0], self.holdout_share, self.seed, job, files)
            return [split], self.splitter.name
        splits = [Split([each for each in spools if each is not test], test) for test in spools]
        return splits, f"{len(spools)} folds"

    def _spooled(self, examples: Examples, n_folds: int) -> list[Spool]:
        batches = batches_of(examples, self.splitter, self.job)
        spools = spool_folds(batches, n_folds, self.splitter, self.job, self._files)
        _require_rows(spools, examples)
        return spools

    def _learner_for(self, changes: Params) -> LinearLearner:
        params, shared = self.params | self._bins | changes, self._shared
        terms = tuple(
            shared.settings.terms[self._crosses.index(cross)] for cross in self._crosses_of(changes)
        )
        bits = params["bits"] or (shared if terms else self._default).settings.bits
        settings = shared.settings_for(params, shared.settings.weight_unit)
        settings = settings._replace(bits=int(bits), terms=terms)
        is_fixed, kernel = params["bits"] is not None, self._kernels[self._kernel_key(changes)]
        return LinearLearner(shared.encoder, shared.target, params, settings, is_fixed, kernel)

    def _table_bytes(self, changes: Params) -> int:
        settings = self._learner_for(changes).settings
        return table_bytes(1 << settings.bits, self._shared.target.n_outputs, len(settings.planes))

    def evaluate(self, candidates: list[Params], number: int, n_rounds: int) -> list[Result]:
        makers = [partial(self._learner_for, changes) for changes in candidates]
        most_passes = self.params["passes"] or Budget().passes
        if number < n_rounds:
            growth = KEPT_SHARE ** (1 - number)
            budget = Budget(self._first_rows * growth, min(int(FIRST_PASSES * growth), most_passes))
            return self._runner.run(makers, budget)
        if self._can_use_training_loop(candidates):
            return self._run_training_loop(candidates)
        budget = Budget(passes=most_passes, tries_exact_fits=not self.params["passes"])
        results = self._runner.run(makers, budget)
        self._results = dict(zip(map(key_of, candidates), results, strict=True))
        return results

    def _can_use_training_loop(self, candidates: list[Params]) -> bool:
        """Return whether `fit` would choose its passes on a holdout large enough to compare on."""
        split, params = self._runner.splits[0], self.params
        n_rows = len(split.train[0])
        return (
            bool(split.holdout_share)
            and params["passes"] is None
            and params["shuffle"] in (None, True)
            and params.get("negative_rate", 1) == params["learners"] == 1
            and n_rows * holdout_share(n_rows) >= FEWEST_TEST_ROWS
            and sum(map(self._table_bytes, candidates)) <= TABLES_BYTES
        )

    def _run_training_loop(self, candidates: list[Params]) -> list[Result]:
        """Run the last round as `fit` would, and keep the learners, so the best can be finished."""
        learners = [self._learner_for(changes) for changes in candidates]
        outcomes = list(self._runner.train(learners, self._examples, self._files))
        for changes, learner, (_, passes) in zip(candidates, learners, outcomes, strict=True):
            learner.name_index = self._shared.name_index
            if passes:
                self._unfinished[key_of(changes)] = learner, passes
        return [result for result, _ in outcomes]

    def combinations(self, ranked: list[Params]) -> list[Params]:
        """Join the best settings to the best crosses, which need more rows to show their worth."""
        crosses = next((changes["cross"] for changes in ranked if changes.get("cross")), None)
        settings = next((changes for changes in ranked if set(changes) != {"cross"}), {})
        return [settings | {"cross": crosses}] if crosses else []

    def fit_best(self, changes: Params, job: Job) -> tuple[Params, Summary]:
        unfinished = self._unfinished.pop(key_of(changes), None)
        self._unfinished.clear()  # which frees the others' weights
        if changes:
            changes = changes | self._choices_as_tested(changes)
        self.model.set_params(**changes)
        if unfinished and (summary := self._finish(*unfinished, job)):
            return changes, summary
        del unfinished
        self._files.close()
        return changes, self.model.fit_source(self.source, job)

    def _choices_as_tested(self, changes: Params) -> Params:
        """Return what `fit` would otherwise choose anew, and so make a model that was not tested.

        It would choose the passes on a tenth of the rows, where the folds have used them all.
        """
        params, choices = self.params, dict[str, Any]()
        has_numbers = self._default.encoder.schema.names("numeric", "mixed", "date", "vector")
        if params["bins"] is None and has_numbers and not self._default.kernel:
            choices |= self._bins
        is_free = params["passes"] is params["half_life"] is None and params["shuffle"] is not False
        if is_free and len(self._runner.splits) > 1:
            best_passes = self._results[key_of(changes)].best_passes
            if all(best_passes):
                choices["passes"] = median_high(filter(None, best_passes))
        return choices

    def _finish(self, learner: LinearLearner, passes: PassSearch, job: Job) -> Summary | None:
        """Make a learner of the last round the model, if it began as `fit` would begin.

        It did not if its rows were encoded for crosses that it lacks, which orders their features
        differently. Then only learning again gives the model that the printed command does.
        """
        fresh = self._new_learner(self.model.checked_params(), job)
        if (
            fresh.encoder.get_state()[0] != learner.encoder.get_state()[0]
            or fresh.settings._replace(outputs=learner.settings.outputs) != learner.settings
            or fresh.added_row_bytes != self._runner.added_row_bytes  # which shaped its passes
        ):
            return None
        self.model.set_learner(fresh)  # whose classes are those of the sample, as callbacks expect
        job.callbacks.started(fresh.encoder.schema)
        learner.params, learner.matrix_width = fresh.params, fresh.matrix_width
        learner.guard, learner.profile = fresh.guard, fresh.profile
        self.model.set_learner(learner)
        passes.finish()
        figures = figures_of(learner.fit_intervals(passes.metrics))
        learner.mark_first_pass(passes.summary.rows)
        job.callbacks.progressed(Progress("learning", passes.summary.rows, 1))
        return passes.summary._replace(figures=figures)


def _require_rows(spools: list[Spool], examples: Examples) -> None:
    if not all(map(len, spools)):
        raise too_few_rows(examples.source, examples.n_labelled)
