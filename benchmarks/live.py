"""Late labels and monitoring: accuracy, how soon a change shows, false alarms, and cost.

python -m benchmarks.live [PART ...] [--data FOLDER]

The parts are rates, elec2, changes, steady and cost. The second needs river, and elec2.csv.gz in
FOLDER, which is by default the folder data in STREAMLEARN_TEST_DATA.
"""

import argparse
import json
import os
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl

import streamlearn as sl
from benchmarks.timing import (
    STREAMLEARN,
    alternate,
    generated,
    print_header,
    print_row,
    run_call,
    run_piped,
    run_process,
)

DELAY = 48
RATES = np.array([0.001, 0.01, 0.05, 0.3])


def train(data, folder, *options):
    """Time `train` on a pipe."""
    command = [*STREAMLEARN, "train", "-", "--label", "y", "-o", folder / "m.sl", *options]
    return run_piped(command, data)


def metrics(data, folder, *options):
    (path := folder / "metrics.jsonl").unlink(missing_ok=True)
    train(data, folder, "--metrics", path, *options)
    return [json.loads(line) for line in path.read_text().splitlines()]


def with_late_labels(rows, labels, delays):
    """Return the lines of a log, in which each label that is not null follows its row."""
    ids = np.arange(len(rows))
    late = pl.DataFrame({"id": ids, "y": labels, "at": ids + delays + 0.5}).drop_nulls()
    both = pl.concat([rows.with_columns(id=ids, at=1.0 * ids), late], how="diagonal")
    return both.sort("at").drop("at")


def rates(folder, _, n_rows=2_000_000, wait=50_000):
    """Clicks come up to `wait` rows late, and a row that is not clicked gets no label."""
    rng = np.random.default_rng(0)
    ads = rng.integers(len(RATES), size=n_rows)
    rows = pl.DataFrame(
        {"ad": np.char.add("ad", ads.astype(str)), "x": rng.random(n_rows).round(2)}
    )
    clicked = rng.random(n_rows) < RATES[ads]
    labels = pl.Series(clicked).cast(pl.Int8).replace(0, None)
    delays = np.minimum(rng.exponential(wait / 5, n_rows), wait).astype(int)
    data = generated("late-clicks.csv", with_late_labels(rows, labels, delays).write_csv)
    options = "--id", "id", "--label-wait", wait, "--default-label", 0
    run = train(data, folder, *options)
    train(data, folder, *options, "--predictions", folder / "p.csv")
    served = pl.read_csv(folder / "p.csv", columns=["p_1"])["p_1"].to_numpy()
    print_header("True rate", "Served, second tenth of the rows", "Served, second half")
    for ad, rate in enumerate(RATES):
        parts = slice(n_rows // 10, n_rows // 5), slice(n_rows // 2, None)
        print_row(rate, *(f"{served[part][ads[part] == ad].mean():.4f}" for part in parts))
    print(f"\n{n_rows / run.seconds:,.0f} rows a second, in {run.peak_mb:.0f} MB")


RIVER = f"""
import sys, time
from river import evaluate, linear_model, metrics, preprocessing, stream
names = open(sys.argv[1]).readline().strip().split(",")
rows = list(stream.iter_csv(sys.argv[1], "class", dict.fromkeys(names, float)))
model = preprocessing.StandardScaler() | linear_model.LogisticRegression()
start = time.perf_counter()
score = evaluate.progressive_val_score(rows, model, metrics.Accuracy(), delay={DELAY})
print(score.get(), time.perf_counter() - start, file=sys.stderr)
"""


def elec2(folder, data):
    """Each label comes a day after its row."""
    frame, log = pd.read_csv(data / "elec2.csv.gz"), folder / "log.csv"
    frame.to_csv(folder / "elec2.csv", index=False)
    labels = frame.pop("class").tolist()
    rows = frame.to_dict("records")
    with_late_labels(pl.from_pandas(frame), labels, DELAY).write_csv(log)
    served = []

    def in_python():
        model, served[:] = sl.LinearClassifier(), []
        for i, row in enumerate(rows):
            served.append(model.remember(i, row).get(1, 0) > 0.5)
            if i >= DELAY:
                model.learn_label(i - DELAY, labels[i - DELAY])

    def on_a_pipe():
        (folder / "p.csv").unlink(missing_ok=True)
        return train(log, folder, "--id", "id", "--predictions", folder / "p.csv")

    river = partial(run_process, [sys.executable, "-c", RIVER, folder / "elec2.csv"])
    runs = alternate({0: river, 1: partial(run_call, in_python), 2: on_a_pipe}, 3)
    accuracy, seconds = map(float, runs[0].log.split())
    logged = pd.read_csv(folder / "p.csv")["prediction"]
    cases = {
        "In Python": (served, seconds, runs[1].seconds),
        "As a process that reads a CSV": (logged, runs[0].seconds, runs[2].seconds),
    }
    (folder / "p.csv").unlink()
    run = train(log, folder, "--id", "id", "--predictions", folder / "p.csv", "--no-bins")
    logged = pd.read_csv(folder / "p.csv")["prediction"]
    cases["The same, with `--no-bins`"] = logged, runs[0].seconds, run.seconds
    print_header("Elec2", "Accuracy", "river's", "Seconds", "river's", "Times as fast")
    for name, (found, theirs, ours) in cases.items():
        figures = f"{np.mean(np.equal(found, labels)):.4f}", f"{accuracy:.4f}", f"{ours:.2f}"
        print_row(name, *figures, f"{theirs:.2f}", f"{theirs / ours:.1f}")


def table(n_rows, seed, signal=2.0, offset=0.0):
    """Six numbers, some skewed or with gaps, and six columns of 3 to a million categories."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(6, n_rows))
    score = signal * (x[0] - x[1]) / 2**0.5 + offset
    x[2], x[3] = np.exp(2 * x[2]), x[3] > 2
    x[4][rng.random(n_rows) < 0.002], x[5][rng.random(n_rows) < 0.4] = np.nan, np.nan
    frame = pl.DataFrame({f"x{k}": each.round(3) for k, each in enumerate(x)}).fill_nan(None)
    sizes = 3, 20, 300, 5000, 100_000, 1_000_000
    codes = {f"c{k}": (size ** rng.random(n_rows)).astype(int) for k, size in enumerate(sizes)}
    frame = frame.with_columns(**{name: "v" + pl.Series(c).cast(str) for name, c in codes.items()})
    return frame.with_columns(y=1 * (rng.logistic(size=n_rows) < score))


def changes(folder, _, at=200_000):
    flipped, x0 = {"y": 1 - pl.col("y")}, pl.col("x0")
    cases = {
        "Labels flip, AUC 0.85": (flipped, {}),
        "Labels flip, AUC 0.75": (flipped, {"signal": 1}),
        "Labels flip, 1% positive": (flipped, {"signal": 1, "offset": -5}),
        "A number goes empty": ({"x0": None}, {}),
        "A number with 40% gaps goes empty": ({"x5": None}, {}),
        "A category goes empty": ({"c2": None}, {}),
        "Categories are renamed": ({"c2": "new-" + pl.col("c2")}, {}),
        "A number changes its unit": ({"x0": 100 * x0}, {}),
        "A number moves by one deviation": ({"x0": x0 + 1}, {}),
    }
    print_header(f"Change at row {at:,}", "Rows until it shows, in three runs")
    for name, (change, options) in cases.items():
        found = []
        for seed in range(3):
            frame = table(at + 10_000, seed, **options)
            after = frame[at:].with_columns(**change)
            pl.concat([frame[:at], after], how="vertical_relaxed").write_csv(folder / "in.csv")
            [column] = change
            shown = [
                line["rows"] - at
                for line in metrics(folder / "in.csv", folder)
                if (line["changes"] if column == "y" else column in line["drifted_columns"])
            ]
            found.append(f"{shown[0]:,}" if shown else "never")
        print_row(name, "; ".join(found))


def written(n_millions, offset, path):
    with open(path, "wb") as file:
        for seed in range(n_millions):
            table(1_000_000, seed, offset=offset).write_csv(file, include_header=not seed)


def steady(folder, _):
    print_header("Ten million steady rows", "Changes", "Columns ever named")
    cases = {
        "Balanced classes": (0, "classify"),
        "0.6% positive": (-7, "classify"),
        "The same as a regression": (-7, "regress"),
    }
    for name, (offset, task) in cases.items():
        data = generated(f"steady{offset}.csv", partial(written, 10, offset))
        lines = metrics(data, folder, "--task", task)
        named = {column for line in lines for column in line["drifted_columns"]}
        assert lines[-1]["rows"] == 10_000_000
        print_row(name, lines[-1]["changes"], len(named))


def cost(folder, _):
    data = generated("steady0.csv", partial(written, 10, 0))
    options = {"off": (), "`--metrics`": ("--metrics", folder / "cost.jsonl")}
    runs = alternate({name: partial(train, data, folder, *o) for name, o in options.items()}, 5)
    print_header("Monitoring on a pipe", "Rows a second", "Cost")
    for name, run in runs.items():
        print_row(name, f"{1e7 / run.seconds:,.0f}", f"{1 - runs['off'].seconds / run.seconds:.1%}")


PARTS = {part.__name__: part for part in (rates, elec2, changes, steady, cost)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART")
    data = Path(os.environ.get("STREAMLEARN_TEST_DATA", "."), "data")
    parser.add_argument("--data", type=Path, default=data)
    args = parser.parse_args()
    for name in args.parts or PARTS:
        with tempfile.TemporaryDirectory() as folder:
            PARTS[name](Path(folder), args.data)


if __name__ == "__main__":
    main()
