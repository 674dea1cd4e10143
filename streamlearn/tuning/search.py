"""Successive halving: many settings learn a little, and the best go on to learn more."""

import math
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple

from streamlearn.errors import DataError, SettingsError
from streamlearn.io.source import Source
from streamlearn.models.linear.estimator import LinearModel
from streamlearn.models.linear.learner import LinearLearner
from streamlearn.parameters import as_names
from streamlearn.training.job import Callbacks, Job, Progress, Summary
from streamlearn.training.learner import Params, Setup
from streamlearn.tuning import candidates
from streamlearn.tuning.context import TABLES_BYTES, Finalist, SearchContext
from streamlearn.tuning.crosses import promising
from streamlearn.tuning.successive_halving import Budget, Result, TrialRunner

TRIALS, MOST_FOLDS = 32, 20
FINALISTS, KEPT_SHARE = 2, 1 / 4
FIRST_BYTES, FIRST_PASSES = 4 << 20, 3  # of the first round, if the data is small
LEAST_LEAD = 2.0  # standard errors, by which a setting must beat the defaults


class Trial(NamedTuple):
    changes: Params  # to the model's parameters; none for the defaults
    round: int  # the last that it ran in, from 1
    loss: float  # on held-out rows, in that round; infinite if it diverged
    default_loss: float  # of the defaults, in the same round
    lead: float  # over the defaults, in standard errors
    rows: int  # that it learnt in that round
    curve: list[tuple[int, float]]  # loss by rows learnt, in that round's first fold


class Search(NamedTuple):
    changes: Params  # the winner's
    trials: list[Trial]  # the best first
    loss: str  # what the losses are
    tested_on: str


def search(
    model: LinearModel,
    source: Source,
    job: Job,
    grid: Mapping[str, Any] | None = None,
    trials: int | None = None,
    folds: int | None = None,
    fixed: Iterable[str] = (),
    callbacks: Callbacks | None = None,
) -> tuple[Search, Summary]:
    """Find changes to the model's parameters, make them, and fit it.

    Without a grid, the `fixed` ones stay. The trials are shown to `callbacks`, if there is one.
    """
    trying = job._replace(callbacks=callbacks or job.callbacks)
    _check(model, grid, trials, folds, job)
    params, classify = model.checked_params(), model.is_classifier
    if source.is_stream or (job.valid and job.valid.is_stream):
        raise DataError(f"{source.name}: the winner needs the rows again; save them in a file")

    def new_state(params: Params) -> LinearLearner:
        return model.new_learner(Setup(params, source.sample(), source, trying))  # type: ignore[return-value]

    base, threads = new_state(params), source.threads
    if grid is not None:
        field = _distinct(params, candidates.from_grid(grid), math.inf)
    else:
        sample, seed = source.sample(), params["seed"]
        crosses = [] if "cross" in fixed or base.kernel else promising(base, sample, seed, threads)
        gamma = base.kernel.gamma if base.kernel else None
        offers = candidates.around(params, set(fixed), crosses, gamma)
        field = _distinct(params, offers, trials or TRIALS)
    for changes in field:
        _check_trial(model, changes)
    pinned = {"bins": any(c.coarse or c.fine for c in base.encoder.codings)}
    track = SearchContext(params | pinned, base, new_state, field, source, trying)

    with ExitStack() as files:
        splits, tested_on = track.splits(folds, files)
        at_once = max(TABLES_BYTES // max(map(track.table_bytes, field)), 1)
        solver_for = partial(LinearLearner.solver, job=job)
        judge = track.all.row_losses
        race = TrialRunner(
            splits,
            judge,
            params["seed"],
            threads,
            at_once,
            trying,
            solver_for,
            base.added_row_bytes,
        )
        board = _halved(race, track, field, files)
        winner = board[0].changes if board[0].lead > LEAST_LEAD else {}
        track.finalists = [each for each in track.finalists if each.changes == winner]
        if winner and not (classify or base.kernel) and params["bins"] is None:
            winner = winner | pinned  # or other settings might settle it otherwise
        found = Search(winner, board, _LOSS_NAMES[params["loss"]], tested_on)
        model.set_params(**winner)
        if track.finalists and (
            summary := _finished(model, track.finalists.pop(), source, job, race.added_row_bytes)
        ):
            return found, summary
    return found, model.fit_source(source, job)


def _finished(
    model: LinearModel, winner: Finalist, source: Source, job: Job, added_row_bytes: int
) -> Summary | None:
    """Make the winner the model, if it began as `train` would begin.

    It did not if its rows were encoded for crosses that it lacks, which orders their features
    differently. Then only learning again gives the model that the printed command does.
    """
    fresh: Any = model.new_learner(Setup(model.checked_params(), source.sample(), source, job))
    state = winner.state
    settings = fresh.settings._replace(outputs=state.settings.outputs)
    if (fresh.encoder.get_state()[0], settings) != (state.encoder.get_state()[0], state.settings):
        return None
    if fresh.added_row_bytes != added_row_bytes:  # which shaped its passes
        return None
    model.set_learner(fresh)  # whose classes are those of the sample, as the callbacks expects
    job.callbacks.started(fresh.encoder.schema)
    state.params, state.matrix_width = fresh.params, fresh.matrix_width
    model.set_learner(state)
    winner.tried.finish()
    summary = winner.tried.summary
    state.mark_first_pass(summary.rows)
    job.callbacks.progressed(Progress("learning", summary.rows, 1))
    return summary


_LOSS_NAMES = {"squared": "RMSE", "quantile": "quantile loss", "poisson": "Poisson loss"}
_LOSS_NAMES |= dict.fromkeys(["logistic", "hinge"], "log loss")


def _check(model: LinearModel, grid: Any, trials: Any, folds: Any, job: Job) -> None:
    _check_trial(model, {})
    limits = ("trials", trials, candidates.MOST_SETTINGS), ("folds", folds, MOST_FOLDS)
    for name, value, most in limits:
        if value is not None and not (isinstance(value, Integral) and 2 <= int(value) <= most):
            raise SettingsError(f"{name} must be a whole number from 2 to {most:,}")
    if grid is not None and trials:
        raise SettingsError("a grid is tried in full, so it takes no number of trials")
    if folds and job.valid:
        raise SettingsError("settings are tested on folds or on valid rows, but not on both")


def _check_trial(model: LinearModel, changes: Params) -> None:
    params = model.get_params()
    tried = params | changes
    if tried["optimizer"] not in (allowed := candidates.ONLINE):
        raise SettingsError(f"tune compares {', '.join(allowed)}, not {tried['optimizer']!r}")
    if "cv" in (tried["l1"], tried["l2"]):
        raise SettingsError("tune chooses penalties itself; cv is for train --optimizer lbfgs")
    model.clone(changes).checked_params()
    if (tried["loss"] == "poisson") != (params["loss"] == "poisson"):
        raise SettingsError("Poisson loss reads labels differently, so it must be tuned by itself")


def _distinct(params: Params, offers: Iterable[Params], count: float) -> list[Params]:
    """The defaults, and then each offer that differs from those before it."""
    usual = params | {"cross": as_names(params["cross"])}
    field: list[Params] = [{}]
    for offer in offers:
        changes = {name: value for name, value in offer.items() if value != usual[name]}
        field += [changes] * (changes not in field)
        if len(field) >= count:
            break
    return field


def _halved(
    race: TrialRunner, track: SearchContext, field: list[Params], files: ExitStack
) -> list[Trial]:
    """Every trial, the best first. The defaults are `field[0]`, and run in every round."""
    n_rounds = 1 + max(math.ceil(math.log(len(field) / (FINALISTS + 1), 1 / KEPT_SHARE)), 0)
    cheap_rows = race.n_rows * FIRST_BYTES / (race.n_bytes * len(race.splits))
    rows, passes = max(race.n_rows / max(len(field), TRIALS), cheap_rows, 100), FIRST_PASSES
    board: dict[str, Trial] = {}
    for number in range(1, n_rounds + 1):
        most_passes = track.params["passes"] or Budget().passes
        budget = Budget(rows, min(passes, most_passes))
        makers = [partial(track.learner, changes) for changes in field]
        if number < n_rounds:
            results = race.run(makers, budget)
        elif track.can_train(race, field):
            results = track.train(race, field, files)
        else:
            results = race.run(
                makers, Budget(passes=most_passes, solves=not track.params["passes"])
            )
        trials = [
            _trial(track, c, number, r, results[0]) for c, r in zip(field, results, strict=True)
        ]
        board |= {repr(sorted(trial.changes.items())): trial for trial in trials}
        kept = FINALISTS if number == n_rounds - 1 else math.ceil(len(field) * KEPT_SHARE)
        field = _survivors(trials, kept, track.params)
        rows, passes = rows / KEPT_SHARE, int(passes / KEPT_SHARE)
    return sorted(board.values(), key=lambda trial: (-trial.round, trial.loss))


def _trial(
    track: SearchContext, changes: Params, number: int, result: Result, default: Result
) -> Trial:
    losses = track.shown(result.loss), track.shown(default.loss)
    curve = [(rows, track.shown(loss)) for rows, loss in result.curve]
    return Trial(changes, number, *losses, result.lead(default), result.rows, curve)


def _survivors(trials: list[Trial], count: int, params: Params) -> list[Params]:
    """The defaults, the best `count` others, and the best settings joined to the best crosses.

    The last is always tried, as a cross needs more rows to show its worth than a setting does.
    """
    ranked = [t.changes for t in sorted(trials[1:], key=lambda t: t.loss) if t.loss < math.inf]
    crosses = next((changes["cross"] for changes in ranked if changes.get("cross")), None)
    settings = next((changes for changes in ranked if set(changes) != {"cross"}), {})
    joined = [settings | {"cross": crosses}] if crosses else []
    return _distinct(params, [*joined, *ranked], count + 1)
