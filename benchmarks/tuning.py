"""`tune` beside two runs of Vowpal Wabbit, its gain on new rows, and what names cost `train`.

python -m benchmarks.tuning [--rows N] [--rounds N] [case ...]

The cases `shapes` and `sizes` run only when they are named.
"""

import argparse
import json
from functools import partial

import numpy as np
import polars as pl

from benchmarks.tables import TEST_ROWS, clicks, effect, labels, messages, printed, table, zipf
from benchmarks.timing import (
    INPUTS,
    STREAMLEARN,
    VW,
    alternate,
    generated,
    print_header,
    print_row,
    run_process,
)

MODEL = INPUTS / "tuned.sl"
VW_RUN = [*VW, "-b", "22", "-f", INPUTS / "tuned.vw", "-d"]


def crossed(rng, rows):
    """Twenty tokens, of which c3 and c11 also matter together."""
    tokens = rng.integers(40, size=(rows, 20))
    scores = 0.2 * effect(tokens + np.arange(20) / 20).sum(axis=1)
    scores += effect(tokens[:, 3] * tokens[:, 11] + tokens[:, 3] / 7)
    columns = {f"c{c}": "t" + pl.Series(tokens[:, c]).cast(pl.String) for c in range(20)}
    return pl.DataFrame({"_label": labels(rng, scores), **columns})


def amounts(rng, rows):
    """A quantity, from twelve numbers, of which x2 and x7 also matter together."""
    x = rng.normal(size=(rows, 12)).round(3)
    y = x @ effect(np.arange(12)) + 0.5 * x[:, 2] * x[:, 7] + rng.normal(size=rows)
    return pl.DataFrame({"_label": y.round(3), **{f"x{c}": x[:, c] for c in range(12)}})


def sensors(rng, rows):
    """Two hundred numbers."""
    x = rng.normal(size=(rows, 200)).round(3)
    scores = 0.2 * x @ effect(np.arange(200))
    return pl.DataFrame({"_label": labels(rng, scores), **{f"x{c}": x[:, c] for c in range(200)}})


def visits(rng, rows):
    """Five tokens with long tails."""
    tokens = zipf(rng, 20_000, (rows, 5))
    columns = {f"c{c}": "v" + pl.Series(tokens[:, c]).cast(pl.String) for c in range(5)}
    scores = 0.5 * effect(tokens + np.arange(5) / 5).sum(axis=1)
    return pl.DataFrame({"_label": labels(rng, scores), **columns})


def write_vw(frame, target):
    """The same table as VW text, with a namespace for each column of tokens."""
    numbers = [name for name in frame.columns[1:] if frame[name].dtype.is_numeric()]
    tokens = [name for name in frame.columns[1:] if name not in numbers]
    cells = [pl.col("_label"), pl.lit("|_")]
    cells += [pl.lit(f"{name}:") + pl.col(name).cast(pl.String) for name in numbers]
    cells += [pl.lit(f"|{chr(65 + k)} ") + pl.col(name) for k, name in enumerate(tokens)]
    lines = frame.select(pl.concat_str(cells, separator=" ", ignore_nulls=True))
    lines.write_csv(target, include_header=False, quote_style="never")


def as_vw(path):
    return generated(f"{path.stem}.vw", lambda target: write_vw(pl.read_csv(path), target))


def ours(command, path, *options):
    label = ["--label", "_label"] * (path.suffix == ".csv")
    return [*STREAMLEARN, command, path, *label, "-o", MODEL, *options]


def loss(test):
    """Log loss, or RMSE for a quantity."""
    figures = json.loads(printed(*STREAMLEARN, "evaluate", MODEL, test, "--json"))
    return figures.get("log_loss") or figures["rmse"]


def timed(commands, rounds):
    return alternate({k: partial(run_process, c) for k, c in enumerate(commands)}, rounds).values()


def tuning(rows, rounds):
    compare([(clicks, rows, "csv"), (clicks, rows, "vw"), (crossed, rows, "csv")], rounds)


def shapes(rows, rounds):
    tables = [(crossed, rows, "vw"), (amounts, rows, "csv"), (sensors, rows // 5, "csv")]
    compare([*tables, (visits, rows, "csv")], rounds)


def sizes(rows, rounds):
    tables = [(crossed, rows // 10, "csv"), (clicks, rows // 10, "csv")]
    compare([*tables, (crossed, 4 * rows, "csv")], rounds)


def compare(tables, rounds):
    titles = ["tune, s", "two VW runs, s", "ratio", "peak MB", "loss", "of defaults", "winner"]
    print_header("32 settings on", *titles)
    for make, rows, suffix in tables:
        path, test = table(make, rows, "csv"), table(make, TEST_ROWS, "csv", seed=1)
        text = as_vw(path)
        path, test = (path, test) if suffix == "csv" else (text, as_vw(test))
        printed(*ours("train", path))
        default = loss(test)
        by_vw = [*VW_RUN, text, "--loss_function", "squared" if make is amounts else "logistic"]
        tuned, vw = timed([ours("tune", path), by_vw], rounds)
        times = (
            f"{x:.2f}" for x in (tuned.seconds, 2 * vw.seconds, 2 * vw.seconds / tuned.seconds)
        )
        losses = f"{loss(test):.4f}", f"{default:.4f}"
        show = "import sys, streamlearn; print(streamlearn.load(sys.argv[1]))"
        winner = printed(STREAMLEARN[0], "-c", show, MODEL).strip()
        title = f"{make.__name__}, {rows:,} rows of {suffix}"
        print_row(title, *times, f"{tuned.peak_mb:.0f}", *losses, winner)


def naming(rows, rounds):
    print_header("train on", "with names, s", "without, s", "cost", "more MB")
    for make, count, options in [
        (clicks, rows, []),
        (clicks, rows, ["--passes", "1"]),
        (messages, rows * 3 // 20, []),
        (clicks, TEST_ROWS, []),
    ]:
        train = ours("train", table(make, count, "csv"), *options)
        named, bare = timed([train, [*train, "--no-names"]], rounds + 2)
        title = " ".join([f"{make.__name__}, {count:,} rows", *options])
        cost = f"{named.seconds / bare.seconds - 1:+.1%}", f"{named.peak_mb - bare.peak_mb:.0f}"
        print_row(title, f"{named.seconds:.2f}", f"{bare.seconds:.2f}", *cost)


CASES = {"tuning": tuning, "shapes": shapes, "sizes": sizes, "naming": naming}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=", ".join(CASES))
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=1)
    args = parser.parse_args()
    for name in args.cases or ["tuning", "naming"]:
        CASES[name](args.rows, args.rounds)
