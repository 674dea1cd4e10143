"""Bandit problems in which every action's mean reward is known."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

EVENTS = 20_000


class Problem(NamedTuple):
    contexts: list  # of dicts
    actions: list  # for each event, a list of names or dicts
    means: np.ndarray  # by event and action
    rewards: np.ndarray  # likewise


def _clicks(rng, contexts, actions, means):
    return Problem(contexts, actions, means, (rng.random(means.shape) < means).astype(float))


def _names(n_actions, n_events):
    return [[f"a{k}" for k in range(n_actions)]] * n_events


def segments(seed, base=-0.5, n_phases=1, n_actions=10, n_events=EVENTS):
    """Three categories and two numbers; the best actions are drawn anew for each phase."""
    rng = np.random.default_rng(seed)
    codes, numbers = rng.integers([3, 5, 8], size=(n_events, 3)), rng.normal(size=(n_events, 2))
    phases = np.arange(n_events) * n_phases // n_events
    scores = base + rng.normal(0, 0.4, (n_phases, 8, 3, n_actions))[
        phases[:, None], codes, range(3)
    ].sum(1)
    scores += np.einsum("nk,nka->na", numbers, rng.normal(0, 0.3, (n_phases, 2, n_actions))[phases])
    contexts = [
        {"device": f"d{a}", "hour": f"h{b}", "region": f"r{c}", "x": x, "y": y}
        for (a, b, c), (x, y) in zip(codes.tolist(), numbers.tolist(), strict=True)
    ]
    return _clicks(rng, contexts, _names(n_actions, n_events), expit(scores))


def articles(seed, n_events=EVENTS):
    """Eight of the 30 newest articles are offered. Each has a topic, and a quality of its own."""
    rng = np.random.default_rng(seed)
    topics, quality = rng.integers(6, size=230), rng.normal(0, 0.5, 230)
    users, tastes = rng.integers(12, size=n_events), rng.normal(0, 0.7, (12, 6))
    offered = (
        rng.random((n_events, 30)).argsort()[:, :8] + np.arange(n_events)[:, None] * 200 // n_events
    )
    items = [{"article": f"n{k}", "topic": f"t{topic}"} for k, topic in enumerate(topics)]
    means = expit(quality[offered] + tastes[users[:, None], topics[offered]] - 1.5)
    actions = [[items[k] for k in row] for row in offered.tolist()]
    return _clicks(rng, [{"user": f"u{user}"} for user in users], actions, means)


def of_table(frame, label, seed):
    """The classes are the actions, and the right one earns 1."""
    frame = frame.dropna().sample(frac=1, random_state=seed)[:EVENTS]
    names, classes = np.unique(frame[label].astype(str), return_inverse=True)
    rows = frame.drop(columns=label)
    numeric = rows.select_dtypes("number").columns  # VW needs them scaled
    rows[numeric] = (rows[numeric] - rows[numeric].mean()) / rows[numeric].std().replace(0, 1)
    means = np.eye(len(names))[classes]
    return Problem(rows.to_dict("records"), _names(len(names), len(rows)), means, means)


def real(name, label, seed):
    from benchmarks.accuracy import whole_table

    return of_table(whole_table(name), label, seed)


TUNING = {
    "segments": lambda: segments(0),
    "rare clicks": lambda: segments(1, base=-4.5),
    "one change": lambda: segments(2, n_phases=2),
    "articles": lambda: articles(3),
    "digits": lambda: real("sklearn/digits", "target", 4),
    "hpc_data": lambda: real("modeldata/hpc_data", "class", 5),
    "diamonds": lambda: real("ggplot2/diamonds", "cut", 6),
}
UNTOUCHED = {
    "30 actions": lambda: segments(10, base=-2, n_actions=30),
    "three changes": lambda: segments(11, base=-1, n_phases=4, n_actions=5),
    "a short run": lambda: segments(12, n_actions=4, n_events=2000),
    "other articles": lambda: articles(13),
    "Cracker": lambda: real("Ecdat/Cracker", "choice", 14),
    "Chile": lambda: real("carData/Chile", "vote", 15),
    "CPS1988": lambda: real("AER/CPS1988", "region", 16),
    "mlc_churn": lambda: real("modeldata/mlc_churn", "churn", 17),
}
