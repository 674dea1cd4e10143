"""K-means beside scikit-learn, faiss and river: python -m benchmarks.kmeans [case ...]

Unset OPENBLAS_CORETYPE and OPENBLAS_L2_SIZE if they are set, or the peers run below their speed.
The case `quality` reads the public tables from the folder that STREAMLEARN_TEST_DATA names.
"""

import os
import sys
from functools import partial
from pathlib import Path

import faiss
import numpy as np
import pandas as pd
from river import cluster as river_cluster
from scipy import sparse
from sklearn.cluster import KMeans, MiniBatchKMeans
from sklearn.metrics import pairwise_distances_argmin_min

import streamlearn as sl
from benchmarks.timing import (
    STREAMLEARN,
    alternate,
    generated,
    print_header,
    print_row,
    run_call,
    run_process,
)

# Clusters, columns and rows.
SHAPES = [
    (64, 32, 4_000_000),
    (64, 32, 500_000),
    (8, 32, 4_000_000),
    (1000, 32, 1_000_000),
    (64, 4, 4_000_000),
    (64, 784, 200_000),
]
BATCH_ROWS = 10_000
SCORED_ROWS = 100_000


def blobs(k, d, n):
    rng = np.random.default_rng(0)
    centres = 2 * rng.standard_normal((k, d), np.float32)
    X = rng.standard_normal((n, d), np.float32)
    for start in range(0, n, BATCH_ROWS):
        X[start : start + BATCH_ROWS] += centres[rng.integers(k, size=min(BATCH_ROWS, n - start))]
    return X


def inertia(X, centres):
    distances = pairwise_distances_argmin_min(X, np.asarray(centres, X.dtype))[1]
    return float(np.square(distances, dtype=np.float64).sum())


def race(contenders, rounds=3):
    """Each contender's median time and its result."""
    results = {}

    def timed(name):
        return run_call(lambda: results.update({name: contenders[name]()}))

    runs = alternate({name: partial(timed, name) for name in contenders}, rounds)
    return {name: (runs[name].seconds, results[name]) for name in contenders}


def print_race(label, X, contenders, rounds=3):
    """Ours comes first. Each peer gets its time, its ratio to ours, and that of its inertia."""
    (ours, centres), *peers = race(contenders, rounds).values()
    scored, per_row = X[:: 1 + X.shape[0] // SCORED_ROWS], 1e6 / X.shape[0]
    base = inertia(scored, centres)
    cells = [
        f"{s * per_row:.3f} ({s / ours:.1f}x; {inertia(scored, c) / base:.3f})" for s, c in peers
    ]
    print_row(label, f"{ours * per_row:.3f}", *cells)


def one_pass(make, X):
    model = make()
    for start in range(0, X.shape[0], BATCH_ROWS):
        model.partial_fit(X[start : start + BATCH_ROWS])
    return model.cluster_centers_


def streaming(k, X):
    """Without `compute_labels`, scikit-learn does not label each batch a second time."""
    theirs = partial(MiniBatchKMeans, k, random_state=0)
    return {
        "ours": partial(one_pass, partial(sl.KMeans, k), X),
        "default": partial(one_pass, theirs, X),
        "no labels": partial(one_pass, partial(theirs, compute_labels=False), X),
    }


def with_faiss(k, X):
    """Its defaults: 25 iterations on at most 256 rows a centre. It needs X in memory."""
    model = faiss.Kmeans(X.shape[1], k)
    model.train(X)
    return model.centroids


def stream():
    print("\nµs a row (the peer's time over ours; its inertia over ours)")
    print_header("k, columns, rows", "streamlearn", "MiniBatchKMeans", "without labels", "faiss")
    for k, d, n in SHAPES:
        X = blobs(k, d, n)
        contenders = streaming(k, X) | {"faiss": partial(with_faiss, k, X)}
        print_race(f"{k}, {d}, {n:,}", X, contenders, rounds=3 if k * d < 10_000 else 1)


def awkward():
    print_header("500,000 rows", "streamlearn", "MiniBatchKMeans", "without labels")
    X = blobs(64, 32, 500_000)
    X = X[sl.KMeans(64).fit(X).labels_.argsort()]
    print_race("sorted by cluster; k = 64, 32 columns", X, streaming(64, X))

    rng, n, words = np.random.default_rng(0), 500_000, 30
    columns = (rng.zipf(1.3, (n, words)) + 997 * rng.integers(20, size=(n, 1))) % 50_000
    X = sparse.csr_array(
        (
            np.ones(n * words),
            columns.ravel().astype(np.int32),
            np.arange(n + 1, dtype=np.int32) * words,
        )
    )
    X.sum_duplicates()
    print_race("sparse; k = 20, 50,000 columns", X, streaming(20, X), rounds=1)


def batch():
    print_header("fit: k, columns, rows", "streamlearn", "KMeans(n_init=10)", "KMeans")
    # With no clusters to find, no solution is clearly the best, and the search takes longest.
    cases = [(8, "8, 5,000", blobs(8, 8, 5_000)), (8, "8, 5,000; no clusters", blobs(1, 8, 5_000))]
    for k, shape, X in [*cases, (64, "32, 200,000", blobs(64, 32, 200_000))]:
        models = sl.KMeans(k), KMeans(k, n_init=10, random_state=0), KMeans(k, random_state=0)
        contenders = {m: lambda m=m, X=X: m.fit(X).cluster_centers_ for m in models}
        print_race(f"{k}, {shape}", X, contenders, rounds=3 if len(X) < 10_000 else 1)


def predict():
    print_header("predict: k, columns", "streamlearn µs a row", "scikit-learn", "faiss")
    for k, d, n in SHAPES[1:]:
        X = blobs(k, d, min(n, 500_000) // (1 + d // 500))
        ours = sl.KMeans(k).partial_fit(X[:20_000])
        centres = ours.cluster_centers_.astype(np.float32)
        theirs = KMeans(k, init=centres, max_iter=1).fit(centres)
        contenders = {
            "ours": partial(ours.predict, X),
            "sklearn": partial(theirs.predict, X),
            "faiss": lambda X=X, centres=centres: faiss.knn(X, centres, 1)[1][:, 0],
        }
        (seconds, labels), *peers = race(contenders).values()
        assert all((labels == others).mean() > 0.999 for _, others in peers)
        cells = [f"{s * 1e6 / len(X):.3f} ({s / seconds:.1f}x)" for s, _ in peers]
        print_row(f"{k}, {d}", f"{seconds * 1e6 / len(X):.3f}", *cells)


def one_row():
    print_header("a dict of 8 numbers, k = 8", "streamlearn µs", "river")
    rows = [dict(zip("abcdefgh", row, strict=True)) for row in blobs(8, 8, 50_000).tolist()]
    models = sl.KMeans(8), river_cluster.KMeans(8, seed=0)
    for methods in ["learn_one"], ["predict_one"], ["learn_one", "predict_one"]:

        def calls(model, methods=methods):
            bound = [getattr(model, method) for method in methods]
            for row in rows:
                for method in bound:
                    method(row)

        (ours, _), (theirs, _) = race({m: partial(calls, m) for m in models}, rounds=1).values()
        per_row = 1e6 / len(rows)
        print_row(
            " + ".join(methods),
            f"{ours * per_row:.1f}",
            f"{theirs * per_row:.1f} ({theirs / ours:.1f}x)",
        )


def command():
    def write(path):
        pd.DataFrame(blobs(8, 16, 1_000_000)).add_prefix("x").to_csv(
            path, index=False, float_format="%.4f"
        )

    path = generated("kmeans.csv", write)
    script = (
        "import sys, pandas; from sklearn.cluster import MiniBatchKMeans\n"
        "models = [MiniBatchKMeans(k, compute_labels=False) for k in range({}, {} + 1)]\n"
        "for rows in pandas.read_csv(sys.argv[1], chunksize=10_000):\n"
        "    for model in models: model.partial_fit(rows.to_numpy())"
    )
    print_header("CSV, 1,000,000 x 16", "streamlearn", "pandas + MiniBatchKMeans")
    for low, high in (8, 8), (2, 12):
        commands = {
            "ours": [*STREAMLEARN, "cluster", path, "-k", f"{low}..{high}"],
            "theirs": [sys.executable, "-c", script.format(low, high), path],
        }
        ours, theirs = alternate(
            {n: partial(run_process, c) for n, c in commands.items()}, 1
        ).values()
        cells = [f"{run.seconds:.2f} s, {run.peak_mb:.0f} MB" for run in (ours, theirs)]
        print_row(
            f"k = {low}..{high}", cells[0], f"{cells[1]} ({theirs.seconds / ours.seconds:.1f}x)"
        )


def quality():
    if not (shared := os.environ.get("STREAMLEARN_TEST_DATA")):
        return
    print("\nInertia over that of KMeans(n_init=10), median of five seeds")
    print_header(
        "table", "k", "fit", "sorted", "partial_fit", "sorted", "MiniBatchKMeans", "sorted"
    )
    for name, header, standardize, k in [
        ("diamonds.csv.gz", 0, False, 8),
        ("diamonds.csv.gz", 0, True, 32),
        ("wine.csv", 0, True, 8),
        ("spambase.data", None, True, 8),
        ("adult_train.csv.gz", None, True, 16),
        ("mnist_5k.csv.gz", None, False, 10),
    ]:
        X = pd.read_csv(Path(shared, "data", name), header=header).select_dtypes("number")
        X = ((X - X.mean()) / X.std() if standardize else X).to_numpy(float)
        best = KMeans(k, n_init=10, random_state=0).fit(X)
        methods = [
            lambda X, seed, k=k: sl.KMeans(k, seed=seed).fit(X).cluster_centers_,
            lambda X, seed, k=k: one_pass(partial(sl.KMeans, k, seed=seed), X),
            lambda X, seed, k=k: one_pass(partial(MiniBatchKMeans, k, random_state=seed), X),
        ]
        medians = [
            np.median([inertia(X, method(rows, seed)) for seed in range(5)])
            for method in methods
            for rows in (X, X[best.labels_.argsort(kind="stable")])
        ]
        label = name.split(".")[0] + ", standardised" * standardize
        print_row(label, k, *(f"{median / best.inertia_:.3f}" for median in medians))


CASES = {
    case.__name__: case for case in (stream, awkward, batch, predict, one_row, command, quality)
}

if __name__ == "__main__":
    for name in sys.argv[1:] or CASES:
        CASES[name]()
