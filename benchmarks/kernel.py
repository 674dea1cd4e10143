"""A kernel SVM beside scikit-learn's exact one and its approximation, all by their defaults.

python -m benchmarks.kernel [--rows N]

Each fits the same matrix in memory, and is tested on new rows. The peers get it standardised.
"""

import argparse
from functools import partial

from sklearn.datasets import make_classification
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import SGDClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import streamlearn as sl
from benchmarks.timing import alternate, print_header, print_row, run_call
from streamlearn.models.linear.rbf import LANDMARKS

TEST_ROWS = 5_000


def blobs(n_rows):
    """Eight overlapping blobs of each of two classes, in 12 columns."""
    shape = {"n_informative": 8, "n_clusters_per_class": 8, "class_sep": 1.5}
    X, y = make_classification(n_rows + TEST_ROWS, 12, **shape, random_state=0)
    return (X[:n_rows], y[:n_rows]), (X[n_rows:], y[n_rows:])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    rows, tests = blobs(parser.parse_args().rows)
    ours = partial(sl.LinearClassifier, kernel="rbf", loss="hinge")
    nystroem = Nystroem(n_components=LANDMARKS, random_state=0), SGDClassifier(random_state=0)
    models = {
        "streamlearn": (ours(), 3),
        "streamlearn, 1,024 landmarks": (ours(landmarks=1024), 1),
        "streamlearn, no kernel": (ours(kernel=None), 1),
        "Nystroem + SGDClassifier": (make_pipeline(StandardScaler(), *nystroem), 1),
        "SVC": (make_pipeline(StandardScaler(), SVC()), 1),
    }
    print_header(f"{len(rows[1]):,} rows", "Fit, s", "Ratio", "Predict, µs a row", "Accuracy")
    first = None
    for name, (model, rounds) in models.items():
        [fit] = alternate({name: partial(run_call, partial(model.fit, *rows))}, rounds).values()
        first = first or fit
        predicting = run_call(partial(model.predict, tests[0])).seconds / TEST_ROWS
        times = (
            f"{fit.seconds:.2f}",
            f"{fit.seconds / first.seconds:.1f}x",
            f"{predicting * 1e6:.1f}",
        )
        print_row(name, *times, f"{model.score(*tests):.4f}")


if __name__ == "__main__":
    main()
