"""The anomaly detector beside isolation forests, Random Cut Forest and half-space trees.

python -m benchmarks.anomalies [--data FOLDER] [--again]

FOLDER has tables of ADBench as .npz files; by default it is data/anomalies in
STREAMLEARN_TEST_DATA. A batch is fitted and then scored. A stream is the same rows, shuffled, each
scored and then learnt from Python. Every detector has its defaults. Our AUC is the median of five
seeds. The peers' results come from one, and are kept until --again.
"""

import argparse
import json
import os
import time
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

import streamlearn as sl
from benchmarks.timing import INPUTS, generated, print_header, print_row


def dicts(X):
    names = [f"x{column}" for column in range(X.shape[1])]
    return [dict(zip(names, row, strict=True)) for row in X.tolist()]


def one_by_one(score, learn, rows):
    scores = []
    for row in rows:
        scores.append(score(row))
        learn(row)
    return scores


# Each contender makes what it needs, and returns the call to time.
def our_batch(X, seed):
    return lambda: sl.AnomalyDetector(seed=seed).fit(X).anomaly_score(X)


def our_stream(X, seed):
    model, rows = sl.AnomalyDetector(seed=seed), dicts(X)
    return lambda: one_by_one(model.score_one, model.learn_one, rows)


def isolation_forest(X, seed):
    from sklearn.ensemble import IsolationForest

    return lambda: -IsolationForest(random_state=seed).fit(X).score_samples(X)


def random_cut_forest(X, seed):
    from krcf import RandomCutForest

    model = RandomCutForest({"dimensions": X.shape[1], "shingle_size": 1, "random_seed": seed})
    rows = X.tolist()
    return lambda: one_by_one(model.score, model.update, rows)


def half_space_trees(X, seed):
    """They need columns from 0 to 1, which they are given in hindsight and for nothing."""
    from river.anomaly import HalfSpaceTrees

    model, rows = HalfSpaceTrees(seed=seed), dicts((X - X.min(axis=0)) / np.ptp(X, axis=0))
    return lambda: one_by_one(model.score_one, model.learn_one, rows)


def measured(contender, X, y, seed=0):
    """Return the AUC, and the microseconds of CPU time for a row."""
    call, start = contender(X, seed), time.process_time()
    scores = call()
    micros = (time.process_time() - start) / len(X) * 1e6
    return roc_auc_score(y, scores), micros


def cached(peer, name, X, y, again):
    name = f"{peer.__name__}-{name}.json"
    if again:
        (INPUTS / name).unlink(missing_ok=True)
    path = generated(name, lambda path: path.write_text(json.dumps(measured(peer, X, y))))
    return json.loads(path.read_text())


def tables(folder):
    for path in sorted(folder.glob("*.npz")):
        with np.load(path) as arrays:
            order = np.random.default_rng(0).permutation(len(arrays["y"]))
            yield path.stem, arrays["X"][order].astype(float), arrays["y"][order]


def compare(ours, peers, folder, again):
    names = [peer.__name__.replace("_", " ") for peer in peers]
    print_header("Table", "AUC", *names, "µs a row", *names)
    lines = {}
    for name, X, y in tables(folder):
        own = np.median([measured(ours, X, y, seed) for seed in range(5)], axis=0)
        lines[name] = np.array([own, *(cached(peer, name, X, y, again) for peer in peers)]).T
    for name, (aucs, micros) in (lines | {"mean": np.mean([*lines.values()], axis=0)}).items():
        times = [f"{each:.0f} ({each / micros[0]:.0f}x)" for each in micros[1:]]
        print_row(name, *(f"{auc:.3f}" for auc in aucs), f"{micros[0]:.2f}", *times)


def main():
    shared = os.environ.get("STREAMLEARN_TEST_DATA")
    parser = argparse.ArgumentParser(usage=__doc__)
    default = shared and Path(shared, "data", "anomalies")
    parser.add_argument("--data", type=Path, default=default, required=not default)
    parser.add_argument("--again", action="store_true")
    args = parser.parse_args()
    compare(our_batch, [isolation_forest], args.data, args.again)
    compare(our_stream, [random_cut_forest, half_space_trees], args.data, args.again)


if __name__ == "__main__":
    main()
