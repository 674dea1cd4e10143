"""Forests and boosting against scikit-learn, LightGBM, XGBoost and CatBoost.

python -m benchmarks.trees [--rows N] [--forest-trees N] [--rounds N] [CASE ...]

The first table goes from a CSV to a saved model, against scikit-learn.
Each side is a whole process on every core, and has the same number of trees: boosting has
100, and the forest only 4, as scikit-learn needs many minutes for 100. Few trees count against
streamlearn, whose time is then mostly reading, and against the peer's accuracy, since its
unlimited trees need more averaging. The forest is therefore also compared whole on fewer rows.

`fit` and `predict` race 100 boosted trees of 32 leaves on matrices in memory, whose widths come
from --seed. The peers use every core. So does our `fit`, while our predictions use one.
"""

import argparse
import pickle
import sys
import tempfile
from functools import partial
from pathlib import Path

LABEL, TEST_ROWS = "_label", 100_000
CASES = ("forest", "whole-forest", "boosting", "fit", "predict")
SINGLE_ROWS = 2000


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


def boosters():
    from catboost import CatBoostClassifier
    from lightgbm import LGBMClassifier
    from xgboost import XGBClassifier

    import streamlearn as sl

    shared = {"n_estimators": 100, "learning_rate": 0.1}
    return {
        "ours": sl.BoostingClassifier(trees=100, patience=0),
        "ours, all rows": sl.BoostingClassifier(trees=100, patience=0, subsample=1),
        "LightGBM": LGBMClassifier(**shared, num_leaves=32, verbose=-1),
        "XGBoost": XGBClassifier(**shared, max_leaves=32, max_depth=0, grow_policy="lossguide"),
        "CatBoost": CatBoostClassifier(**shared, depth=5, verbose=0, allow_writing_files=False),
    }


def matrices(rows, seed):
    """Return X and y to learn, and X and y to test on."""
    import numpy as np

    from benchmarks.shapes import numbers

    table = numbers(np.random.default_rng(seed), rows + TEST_ROWS)
    X, y = table.drop(LABEL).to_numpy(order="c").astype(np.float32), table[LABEL].to_numpy() > 0
    return X[:rows], y[:rows], X[rows:], y[rows:]


def medians(calls, rounds):
    from benchmarks.timing import alternate, run_call

    runs = alternate({name: partial(run_call, call) for name, call in calls.items()}, rounds)
    return {name: run.seconds for name, run in runs.items()}


def race_fits(rows, seed, rounds):
    from sklearn.metrics import log_loss

    from benchmarks.timing import print_header, print_row

    models, peers = boosters(), ("LightGBM", "XGBoost")
    del models["CatBoost"]
    print_header("Table", "Model", "Fit, s", "Speed, over the faster peer", "Log loss on new rows")
    for step, n_rows in enumerate([rows // 10, rows]):
        X, y, new, truth = matrices(n_rows, seed + step)
        seconds = medians({name: partial(each.fit, X, y) for name, each in models.items()}, rounds)
        for name, model in models.items():
            speed = min(map(seconds.get, peers)) / seconds[name]
            loss = log_loss(truth, model.predict_proba(new))
            shape = f"{n_rows:,} x {X.shape[1]}"
            print_row(shape, name, f"{seconds[name]:.2f}", f"{speed:.1f}x", f"{loss:.4f}")


def race_predictions(seed, rounds):
    import pandas

    import streamlearn as sl
    from benchmarks.timing import print_header, print_row

    def each(call, rows):
        for row in rows:
            call(row)

    X, y, new, _ = matrices(30_000, seed)
    models = boosters() | {"ours, the default model": sl.AutoClassifier()}
    del models["ours, all rows"]
    frame = pandas.DataFrame(new).rename(columns=str)
    single, dicts = [row[None] for row in new[:SINGLE_ROWS]], frame[:SINGLE_ROWS].to_dict("records")
    print_header("µs a row", "Matrix", "Frame", "One row of a matrix", "One dict")
    for name, model in models.items():
        many = one = model.fit(X, y).predict_proba
        if name == "LightGBM":  # the peers' quickest calls
            many, one = model.booster_.predict, partial(model.booster_.predict, num_threads=1)
        elif name == "XGBoost":
            one = model.get_booster().inplace_predict
        calls = {
            "matrix": partial(many, new),
            "frame": partial(many, frame),
            "row": partial(each, one, single),
        }
        if name.startswith("ours"):
            calls["dict"] = partial(each, model.predict_proba_one, dicts)
        seconds = medians(calls, 2 * rounds + 1)
        counts = {"matrix": len(new), "frame": len(new), "row": SINGLE_ROWS, "dict": SINGLE_ROWS}
        cells = (f"{1e6 * seconds[k] / n:.2f}" if k in seconds else "" for k, n in counts.items())
        print_row(f"{name}, {getattr(model, 'n_trees_', 100)} trees", *cells)


def main():
    from benchmarks.timing import SEED, print_header

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--forest-trees", type=int, default=4)
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--seed", type=int, default=SEED)
    args = parser.parse_args()
    settings = {
        "forest": ("forest", args.forest_trees, args.rows),
        "whole-forest": ("forest", 100, args.rows // 20),
        "boosting": ("boosting", 100, args.rows),
    }
    cases, both = args.cases or CASES, "ours / scikit-learn's"
    if whole := [case for case in cases if case in settings]:
        titles = f"Seconds, {both}", "Speed", "Accuracy on new rows", "Peak MB"
        print_header("Model", "Table", *titles)
    with tempfile.TemporaryDirectory() as folder:
        for case in whole:
            compare(*settings[case], args.rounds, Path(folder))
    if "fit" in cases:
        race_fits(args.rows, args.seed, args.rounds)
    if "predict" in cases:
        race_predictions(args.seed, args.rounds)


if __name__ == "__main__":
    peer(*sys.argv[2:]) if sys.argv[1:2] == ["peer"] else main()
