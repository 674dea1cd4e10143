"""`Bandit` beside Vowpal Wabbit's --epsilon 0.05 and --squarecb, each driven from Python.

python -m benchmarks.bandits [--chart FILE]

A figure is the mean of the chosen actions' true rewards. The untouched problems had no part in
choosing any default. VW gets its lines ready made, so its time leaves out their formatting.
"""

import argparse
import json
import time
from functools import partial

import numpy as np

import streamlearn as sl
from benchmarks.bandit_cases import TUNING, UNTOUCHED, segments
from benchmarks.timing import generated, print_header, print_row

PEERS = "--epsilon 0.05", "--squarecb"


def ours(problem):
    """Return the true reward of each choice, and the seconds that they took."""
    policy, chosen, start = sl.Bandit(seed=0), [], time.perf_counter()
    for context, actions, rewards in zip(*problem[:2], problem.rewards.tolist(), strict=True):
        index, probability = policy.choose(context, actions)
        policy.learn_one(context, actions[index], rewards[index], probability)
        chosen.append(index)
    return problem.means[range(len(chosen)), chosen], time.perf_counter() - start


def _features(row):
    cells = row.items() if isinstance(row, dict) else [("name", row)]
    words = (f"{k}={v}".replace(":", "_") if isinstance(v, str) else f"{k}:{v:g}" for k, v in cells)
    return " ".join(word.replace(" ", "_") for word in words)


def by_vw(problem, flags):
    from vowpalwabbit import Workspace

    vw, rng, chosen = (
        Workspace(f"--cb_explore_adf {flags} -q ca --quiet"),
        np.random.default_rng(0),
        [],
    )
    events = [
        [f"shared |c {_features(context)}", *(f"|a {_features(action)}" for action in actions)]
        for context, actions in zip(*problem[:2], strict=True)
    ]
    draws, start = rng.random(len(events)).tolist(), time.perf_counter()
    for lines, rewards, draw in zip(events, problem.rewards.tolist(), draws, strict=True):
        for index, probability in enumerate(vw.predict(lines)):  # noqa: B007
            if (draw := draw - probability) < 0:
                break
        lines[index + 1] = f"0:{-rewards[index]}:{probability} {lines[index + 1]}"
        vw.learn(lines)
        chosen.append(index)
    return problem.means[range(len(chosen)), chosen], time.perf_counter() - start


def peer_rewards(name, problem):
    def write(path):
        path.write_text(json.dumps([by_vw(problem, flags)[0].mean() for flags in PEERS]))

    return json.loads(generated(f"bandit-{name}.json", write).read_text())


def compare(title, problems):
    print_header(title, "streamlearn", *(f"VW {flags}" for flags in PEERS), "The best actions")
    for name, make in problems.items():
        problem = make()
        figures = [
            ours(problem)[0].mean(),
            *peer_rewards(name, problem),
            problem.means.max(1).mean(),
        ]
        print_row(name, *(f"{each:.4f}" for each in figures))


def compare_speed():
    problem = segments(20, n_events=10_000)
    runs = {"streamlearn": ours} | {f"VW {flags}": partial(by_vw, flags=flags) for flags in PEERS}
    rounds = [[run(problem)[1] for run in runs.values()] for _ in range(3)]
    times = np.median(rounds, axis=0) / len(problem.contexts)
    print_header("Choosing and learning, ten actions", "µs an event", "Ratio")
    for name, seconds in zip(runs, times, strict=True):
        print_row(name, f"{1e6 * seconds:.1f}", f"{seconds / times[0]:.1f}")


def draw(path):
    import matplotlib.pyplot as plt

    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "0"})
    problem, (figure, axes) = TUNING["one change"](), plt.subplots(figsize=(7, 3.2), layout="tight")
    lines = {"the best actions": problem.means.max(axis=1), "streamlearn": ours(problem)[0]}
    lines |= {f"VW {flags}": by_vw(problem, flags)[0] for flags in PEERS}
    for name, rewards in lines.items():
        axes.plot(
            np.arange(500, len(rewards) + 1, 500), rewards.reshape(-1, 500).mean(1), label=name
        )
    axes.set(xlabel="events; the world changes half way", ylabel="mean reward")
    axes.legend(frameon=False, loc="lower right")
    figure.savefig(path, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chart", metavar="FILE", help="only draw reward against time")
    if chart := parser.parse_args().chart:
        draw(chart)
    else:
        compare("Tuned on", TUNING)
        compare("Untouched", UNTOUCHED)
        compare_speed()
