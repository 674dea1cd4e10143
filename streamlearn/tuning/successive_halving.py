"""Successive halving: many candidates learn a few rows, and the best go on to learn more."""

import math
from typing import NamedTuple

from streamlearn.training.learner import Params
from streamlearn.tuning.candidates import distinct, key_of
from streamlearn.tuning.evaluator import KEPT_SHARE, Evaluator, Result

LAST_ROUND_CANDIDATES = 2  # beside the defaults


class Trial(NamedTuple):
    """One line of the leaderboard of `tune`: how a setting did in the last round that it reached.

    Attributes
    ----------
    changes : dict
        The parameters that it changed. It is empty for the defaults.
    round : int
        That round, from 1. Losses can be compared only within a round.
    loss : float
        The loss on held-out rows. It is infinite if the fit failed or diverged.
    default_loss : float
        The loss of the defaults in the same round.
    lead : float
        By how many standard errors it beat the defaults.
    rows : int
        The rows that it learnt in that round, counting every fold and pass.
    curve : list of (int, float)
        The held-out loss by the number of rows learnt, in the first fold.
    """

    changes: Params
    round: int
    loss: float
    default_loss: float
    lead: float
    rows: int
    curve: list[tuple[int, float]]


def successive_halving(evaluator: Evaluator, candidates: list[Params]) -> list[Trial]:
    """Return a trial for each candidate, the best first. The defaults run in every round."""
    excess = len(candidates) / (LAST_ROUND_CANDIDATES + 1)
    n_rounds = 1 + max(math.ceil(math.log(excess, 1 / KEPT_SHARE)), 0)
    leaderboard: dict[str, Trial] = {}
    for number in range(1, n_rounds + 1):
        results = evaluator.evaluate(candidates, number, n_rounds)
        trials = [
            _trial(evaluator, changes, number, result, results[0])
            for changes, result in zip(candidates, results, strict=True)
        ]
        leaderboard |= {key_of(trial.changes): trial for trial in trials}
        others = sorted(trials[1:], key=lambda trial: trial.loss)
        ranked = [trial.changes for trial in others if trial.loss < math.inf]
        is_next_last = number == n_rounds - 1
        n_kept = LAST_ROUND_CANDIDATES if is_next_last else math.ceil(len(trials) * KEPT_SHARE)
        offers = [*evaluator.combinations(ranked), *ranked]
        candidates = distinct(evaluator.params, offers, n_kept + 1)
    return sorted(leaderboard.values(), key=lambda trial: (-trial.round, trial.loss))


def _trial(
    evaluator: Evaluator, changes: Params, number: int, result: Result, default: Result
) -> Trial:
    loss, default_loss = (evaluator.reported_loss(each.loss) for each in (result, default))
    curve = [(rows, evaluator.reported_loss(mean)) for rows, mean in result.curve]
    return Trial(changes, number, loss, default_loss, result.lead(default), result.rows, curve)
