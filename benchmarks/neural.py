"""The neural network beside xLearn's field-aware machine and scikit-learn's MLPClassifier.

python -m benchmarks.neural [--rounds N] [--rows N] [CASE ...]

pairs: one pass from a text file to a saved model, by a call from Python, with default settings.
The log loss is on further rows. digits: needs STREAMLEARN_TEST_DATA; every fifth is held out.
"""

import argparse
import os
import statistics
import warnings
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
from sklearn.neural_network import MLPClassifier

import streamlearn as sl
from benchmarks.shapes import planted_pairs
from benchmarks.timing import INPUTS, alternate, generated, print_header, print_row, run_call

TESTED_ROWS, DIGIT_PASSES = 100_000, 20


def write_fields(table, path):
    """LIBFFM's format: a label, and then field:feature:value."""
    ids = [
        pl.format(f"{c}:{{}}:1", 10 * pl.col(name).str.slice(1).cast(int) + c)
        for c, name in enumerate(table.columns[1:])
    ]
    table.select("_label", *(each.alias(str(c)) for c, each in enumerate(ids))).write_csv(
        path, separator=" ", include_header=False
    )


@contextmanager
def silenced():
    """xLearn prints from C++."""
    kept = os.dup(1)
    with open(os.devnull, "w") as nothing:
        os.dup2(nothing.fileno(), 1)
    try:
        yield
    finally:
        os.dup2(kept, 1)
        os.close(kept)


class XLearn:
    def __init__(self, kind, train, test):
        os.environ.setdefault("USER", "benchmark")  # or it crashes
        import xlearn

        self.create, self.train, self.test = getattr(xlearn, f"create_{kind}"), train, test
        self.path = str(INPUTS / f"xlearn-{kind}.model")

    def fit(self):
        Path(f"{self.train}.bin").unlink(missing_ok=True)  # its cache of the parsed text
        self.model = self.create()
        self.model.setTrain(str(self.train))
        self.model.setQuiet()
        with silenced():
            self.model.fit({"task": "binary", "epoch": 1}, self.path)

    def scores(self):
        self.model.setTest(str(self.test))
        with silenced():
            self.model.predict(self.path, f"{self.path}.txt")
        return np.loadtxt(f"{self.path}.txt")


class Ours:
    def __init__(self, kind, train, test):
        self.model, self.train, self.test = kind(passes=1), train, test

    def fit(self):
        self.model.fit(self.train, label="_label").save(INPUTS / "pairs.sl")

    def scores(self):
        return np.diff(self.model.predict_log_proba(self.test))[:, 0]


def pairs(args):
    table, truth = planted_pairs(np.random.default_rng(0), args.rows + TESTED_ROWS)
    parts = {"train": table[: args.rows], "test": table[args.rows :]}
    tables, texts = (
        [generated(f"pairs-{args.rows}-{n}.{end}", partial(write, p)) for n, p in parts.items()]
        for end, write in [("csv", pl.DataFrame.write_csv), ("ffm", write_fields)]
    )
    learners = {
        "xLearn, field-aware": XLearn("ffm", *texts),
        "xLearn, factorisation machine": XLearn("fm", *texts),
        "Neural": Ours(sl.NeuralClassifier, *tables),
        "Factor": Ours(sl.FactorClassifier, *tables),
        "Linear": Ours(sl.LinearClassifier, *tables),
    }
    runs = alternate({k: partial(run_call, each.fit) for k, each in learners.items()}, args.rounds)

    def loss_of(scores):
        return f"{np.logaddexp(0, -parts['test']['_label'].to_numpy() * scores).mean():.4f}"

    print_header("Planted pairs", "Log loss", "Seconds", "Speed over the first")
    for name, learner in learners.items():
        ratio = runs["xLearn, field-aware"].seconds / runs[name].seconds
        print_row(name, loss_of(learner.scores()), f"{runs[name].seconds:.2f}", f"{ratio:.1f}x")
    print_row("The truth", loss_of(truth[args.rows :]), "", "")


def digits(args):
    path = Path(os.environ["STREAMLEARN_TEST_DATA"], "data/mnist_5k.csv.gz")
    table = pd.read_csv(path, header=None).to_numpy()
    X, y, tested = table[:, :-1] / 255, table[:, -1], np.arange(len(table)) % 5 == 4
    learnt = X[~tested], y[~tested]
    print_header("Layers", "Accuracy", "scikit-learn's", "Seconds", "scikit-learn's", "Ratio")
    for units, layers in (64, 2), (128, 2), (256, 1):
        seconds, accuracies = [[], []], [[], []]
        for seed in range(args.rounds):
            ours = sl.NeuralClassifier(units=units, layers=layers, passes=DIGIT_PASSES, seed=seed)
            theirs = MLPClassifier([units] * layers, max_iter=DIGIT_PASSES, random_state=seed)
            for side, model in enumerate([ours, theirs]):
                with warnings.catch_warnings(action="ignore"):  # that it has not converged
                    seconds[side].append(run_call(partial(model.fit, *learnt)).seconds)
                accuracies[side].append(model.score(X[tested], y[tested]))
        figures = [statistics.median(each) for each in (*accuracies, *seconds)]
        cells = (f"{figure:.3f}" for figure in figures)
        print_row(f"{layers} of {units}", *cells, f"{figures[3] / figures[2]:.1f}x")


def main():
    cases = {"pairs": pairs, "digits": digits}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(cases))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--rows", type=int, default=1_000_000, help="of the planted pairs")
    args = parser.parse_args()
    for name in args.cases or cases:
        cases[name](args)


if __name__ == "__main__":
    main()
