"""Forests and boosting against scikit-learn's, from a CSV to a saved model.

python -m benchmarks.trees [--rows N] [--forest-trees N] [--rounds N] [CASE ...]

Each side is a whole process on every core, and has the same number of trees: boosting has
100, and the forest only 4, as scikit-learn needs many minutes for 100. Few trees count against
streamlearn, whose time is then mostly reading, and against the peer's accuracy, since its
unlimited trees need more averaging. The forest is therefore also compared whole on fewer rows.
"""

import argparse
import pickle
import sys
import tempfile
from functools import partial
from pathlib import Path

LABEL, TEST_ROWS = "_label", 100_000
CASES = ("forest", "whole-forest", "boosting")


def peer(family, trees, path, output):
    import pandas
    from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier

    X = pandas.read_csv(path, engine="pyarrow")
    y = X.pop(LABEL)
    model = {
        "forest": RandomForestClassifier(int(trees), n_jobs=-1, random_state=0),
        "boosting": HistGradientBoostingClassifier(max_iter=int(trees), random_state=0),
    }[family]
    Path(output).write_bytes(pickle.dumps(model.fit(X, y)))


def inputs(rows):
    """The path of a table to learn, and more rows of its kind."""
    import numpy as np

    from benchmarks.shapes import numbers
    from benchmarks.timing import generated

    table = numbers(np.random.default_rng(0), rows + TEST_ROWS)
    return generated(f"trees-{rows}.csv", table[:rows].write_csv), table[rows:].to_pandas()


def compare(family, trees, rows, rounds, folder):
    import streamlearn
    from benchmarks.timing import STREAMLEARN, alternate, print_row, run_process

    (path, tests), saved, pickled = inputs(rows), folder / "model.sl", folder / "model.pickle"
    options = ["--label", LABEL, "--model", family, "--trees", trees, "-o", saved]
    commands = {
        "ours": [*STREAMLEARN, "train", path, *options],
        "peer": [sys.executable, "-m", "benchmarks.trees", "peer", family, trees, path, pickled],
    }
    runs = alternate({side: partial(run_process, c) for side, c in commands.items()}, rounds)
    ours, theirs, y = runs["ours"], runs["peer"], tests.pop(LABEL)
    models = streamlearn.load(saved), pickle.loads(pickled.read_bytes())
    accuracies = [model.score(tests, y) for model in models]
    print_row(
        f"{family}, {trees} trees",
        f"{rows:,} x {tests.shape[1]}",
        f"{ours.seconds:.2f} / {theirs.seconds:.2f}",
        f"{theirs.seconds / ours.seconds:.1f}x",
        "{:.4f} / {:.4f}".format(*accuracies),
        f"{ours.peak_mb:,.0f} / {theirs.peak_mb:,.0f}",
    )
    assert accuracies[0] > accuracies[1] - 0.005, "the models are not equally accurate"


def main():
    from benchmarks.timing import print_header

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--forest-trees", type=int, default=4)
    parser.add_argument("--rounds", type=int, default=1)
    args = parser.parse_args()
    settings = {
        "forest": ("forest", args.forest_trees, args.rows),
        "whole-forest": ("forest", 100, args.rows // 20),
        "boosting": ("boosting", 100, args.rows),
    }
    both = "ours / scikit-learn's"
    print_header("Model", "Table", f"Seconds, {both}", "Speed", "Accuracy on new rows", "Peak MB")
    with tempfile.TemporaryDirectory() as folder:
        for case in args.cases or CASES:
            compare(*settings[case], args.rounds, Path(folder))


if __name__ == "__main__":
    peer(*sys.argv[2:]) if sys.argv[1:2] == ["peer"] else main()
