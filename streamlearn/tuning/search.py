"""One search, from the checks of its arguments to the fit of the best setting."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from typing import Any, NamedTuple

from streamlearn.errors import DataError, SettingsError
from streamlearn.io.source import Source
from streamlearn.messages import option
from streamlearn.models.base.table import TableEstimator
from streamlearn.models.linear.estimator import LinearModel
from streamlearn.parameters import Integer
from streamlearn.training.job import Callbacks, Job, Summary
from streamlearn.training.learner import Params
from streamlearn.tuning.candidates import MOST_SETTINGS, distinct, from_grid
from streamlearn.tuning.linear.candidates import check_tunable
from streamlearn.tuning.linear.evaluator import LinearEvaluator
from streamlearn.tuning.refitting import RefittingEvaluator
from streamlearn.tuning.successive_halving import Trial, successive_halving

TRIALS, MOST_FOLDS = 32, 20
LEAST_LEAD = 2.0  # standard errors, by which a setting must beat the defaults


class Search(NamedTuple):
    changes: Params  # that the fitted model has
    trials: list[Trial]  # the best first
    loss: str  # the name of the loss
    tested_on: str


def search(
    model: TableEstimator,
    source: Source,
    job: Job,
    grid: Mapping[str, Any] | None = None,
    trials: int | None = None,
    folds: int | None = None,
    fixed: Iterable[str] = (),
    callbacks: Callbacks | None = None,
) -> tuple[Search, Summary]:
    """Find changes to the model's parameters, make them, and fit it.

    Without a grid, the `fixed` parameters stay. If there are `callbacks`, they follow the trials,
    and the job's own follow only the last fit.
    """
    trials = None if trials is None else Integer(2, MOST_SETTINGS).check("trials", trials)
    folds = None if folds is None else Integer(2, MOST_FOLDS).check("folds", folds)
    if grid is not None and trials:
        raise SettingsError(f"{option('grid')} is tried in full, so leave out {option('trials')}")
    if folds and job.valid:
        raise SettingsError(
            f"settings are tested on {option('folds')} or on {option('valid')}, but not on both"
        )
    job.check_split()
    offers = None if grid is None else from_grid(model, grid)
    for changes in [{}, *(offers or [])]:
        _check_candidate(model, changes)
    if source.is_stream or (job.valid and job.valid.is_stream):
        raise DataError(f"{source.name}: tuning reads the rows again; save them in a file")

    evaluator_class = LinearEvaluator if isinstance(model, LinearModel) else RefittingEvaluator
    evaluator = evaluator_class(model, source, job._replace(callbacks=callbacks or job.callbacks))
    if offers is None:
        candidates = distinct(evaluator.params, evaluator.candidates(set(fixed)), trials or TRIALS)
        for changes in candidates:
            _check_candidate(model, changes)
    else:
        candidates = distinct(evaluator.params, offers)
    with ExitStack() as files:
        evaluator.prepare(candidates, folds, files)
        leaderboard = successive_halving(evaluator, candidates)
        best = leaderboard[0].changes if leaderboard[0].lead > LEAST_LEAD else {}
        changes, summary = evaluator.fit_best(best, job)
    return Search(changes, leaderboard, evaluator.loss_name, evaluator.tested_on), summary


def _check_candidate(model: TableEstimator, changes: Params) -> None:
    params = model.get_params()
    if isinstance(model, LinearModel):
        check_tunable(params, changes)
    loss = model.clone(changes).checked_params().get("loss")
    if (loss == "poisson") != (params.get("loss") == "poisson"):
        poisson = option("loss", "poisson")
        raise SettingsError(f"{poisson} reads labels differently, so it must be tuned by itself")
