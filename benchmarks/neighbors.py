"""The exact search beside faiss' flat index, and the classifier beside a tuned scikit-learn one.

python -m benchmarks.neighbors [--data FOLDER]

FOLDER has wine and the 5,000 digits; by default it is data/ in STREAMLEARN_TEST_DATA. Every fifth
row is for testing, and scikit-learn's k, weights and scaling are tuned by cross-validation.
"""

import argparse
import os
import statistics
from functools import partial
from pathlib import Path

import numpy as np

import streamlearn as sl
from benchmarks.timing import alternate, print_header, print_row, run_call

SHAPES = [(1_000_000, 32, 1000), (200_000, 384, 200), (2_000_000, 8, 10), (5000, 16, 100)]


def by_faiss(data, queries):
    import faiss

    index = faiss.IndexFlatL2(data.shape[1])
    index.add(data)
    return index.search(queries, 10)


def compare_searches():
    print_header("The 10 nearest", "streamlearn, s", "faiss, s", "Ratio")
    rng = np.random.default_rng(0)
    for n_rows, width, n_queries in SHAPES:
        arrays = [rng.standard_normal((n, width), np.float32) for n in (n_rows, n_queries)]
        calls = {f: partial(run_call, partial(f, *arrays)) for f in (sl.neighbors, by_faiss)}
        ours, peer = (run.seconds for run in alternate(calls, 3).values())
        name = f"{n_rows:,} x {width}, {n_queries:,} queries"
        print_row(name, f"{ours:.3g}", f"{peer:.3g}", f"{peer / ours:.1f}")


def compare_classifiers(folder):
    import pandas as pd
    from sklearn.model_selection import GridSearchCV
    from sklearn.neighbors import KNeighborsClassifier
    from sklearn.pipeline import Pipeline
    from sklearn.preprocessing import StandardScaler

    tables = {
        "wine, good or bad": pd.read_csv(folder / "wine.csv").drop(columns=["color", "quality"]),
        "red wine's quality": pd.read_csv(folder / "winequality-red.csv", sep=";"),
        "white wine's quality": pd.read_csv(folder / "winequality-white.csv", sep=";"),
    }
    tables["digits"] = pd.read_csv(folder / "mnist_5k.csv.gz", header=None)
    grid = {"scale": ["passthrough", StandardScaler()], "knn__weights": ["uniform", "distance"]}
    grid["knn__n_neighbors"] = [1, 3, 7, 15, 31]
    print_header("Accuracy", "streamlearn", "Tuned KNeighborsClassifier")
    for name, table in tables.items():
        X, y = table.iloc[:, :-1].to_numpy(float), table.iloc[:, -1].to_numpy()
        is_test = np.arange(len(y)) % 5 == 4
        rows, tests = (X[~is_test], y[~is_test]), (X[is_test], y[is_test])
        ours = (sl.NeighborsClassifier(seed=seed).fit(*rows).score(*tests) for seed in range(5))
        peer = Pipeline([("scale", "passthrough"), ("knn", KNeighborsClassifier())])
        tuned = GridSearchCV(peer, grid, cv=3).fit(*rows).score(*tests)
        print_row(name, f"{statistics.median(ours):.3f}", f"{tuned:.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    shared = os.environ.get("STREAMLEARN_TEST_DATA")
    parser.add_argument("--data", type=Path, default=shared and Path(shared, "data"))
    folder = parser.parse_args().data
    compare_searches()
    if folder:
        compare_classifiers(folder)
