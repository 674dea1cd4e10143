"""The online forest beside river's adaptive random forest, each row predicted and then learnt.

python -m benchmarks.online_forest [--data FOLDER] [--again]

FOLDER has elec2.csv.gz and weather.csv; by default it is data/ in STREAMLEARN_TEST_DATA. Both
forests have their defaults, which are ten trees. Our scores are the median of five seeds. River's
come from one, and are kept until --again, as they take a minute.
"""

import argparse
import json
import os
import pickle
import time
from itertools import islice
from pathlib import Path

import numpy as np

import streamlearn as sl
from benchmarks.drift import drifting_streams
from benchmarks.timing import INPUTS, generated, print_header, print_row

REGRESSIONS = {"Friedman, abrupt": "gra", "Friedman, local": "lea", "Friedman, gradual": "gsg"}


def streams(folder):
    from river.datasets import synth

    yield from drifting_streams(folder)
    parts = (synth.LEDDrift(seed, 0.1, True, 2 * seed) for seed in range(3))
    yield "LED", [row for part in parts for row in islice(part, 5000)]
    for name, kind in REGRESSIONS.items():
        changes = (2500, 5000, 7500) if kind == "lea" else (3000, 7000)
        yield name, list(islice(synth.FriedmanDrift(kind, changes, 1000, seed=1), 10_000))


def progressive(model, rows, is_regression):
    """Return the RMSE or the accuracy, and the microseconds of CPU time for a row."""
    predictions, start = [], time.process_time()
    for x, y in rows:
        predictions.append(model.predict_one(x))
        model.learn_one(x, y)
    micros = (time.process_time() - start) / len(rows) * 1e6
    labels = np.array([y for _, y in rows])
    if is_regression:
        return float(np.sqrt(np.mean((predictions - labels) ** 2))), micros
    return float(np.mean(predictions == labels)), micros


def rivers_result(name, rows, again):
    from river import forest

    def write(path):
        kind = forest.ARFRegressor if name in REGRESSIONS else forest.ARFClassifier
        path.write_text(json.dumps(progressive(kind(seed=1), rows, name in REGRESSIONS)))

    if again:
        (INPUTS / f"arf-{name}.json").unlink(missing_ok=True)
    return json.loads(generated(f"arf-{name}.json", write).read_text())


def main():
    shared = os.environ.get("STREAMLEARN_TEST_DATA")
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--data", type=Path, default=shared and Path(shared, "data"))
    parser.add_argument("--again", action="store_true")
    args = parser.parse_args()
    kept = generated(
        f"drifting-streams-{bool(args.data)}.pickle",
        lambda path: path.write_bytes(pickle.dumps(list(streams(args.data)))),
    )
    print_header("Stream", "Accuracy or RMSE", "river's", "µs a row", "river's", "Ratio")
    for name, rows in pickle.loads(kept.read_bytes()):
        is_regression = name in REGRESSIONS
        kind = sl.OnlineForestRegressor if is_regression else sl.OnlineForestClassifier
        runs = [progressive(kind(seed=seed), rows, is_regression) for seed in range(5)]
        score, micros = np.median(runs, axis=0)
        theirs, their_micros = rivers_result(name, rows, args.again)
        times = f"{micros:.1f}", f"{their_micros:.0f}", f"{their_micros / micros:.0f}x"
        print_row(name.split(".csv")[0], f"{score:.4f}", f"{theirs:.4f}", *times)


if __name__ == "__main__":
    main()
