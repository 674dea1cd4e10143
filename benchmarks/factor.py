"""A pass of `train --model factor` beside one of VW's `--rank` and `--lrq`, as whole processes.

python -m benchmarks.factor [--rounds N] [--scale X] [CASE ...]

Each learns the same rows once, in order, with 16 factors. We parse VW text or CSV, and save a
model. VW reads a cache that is made beforehand, and saves nothing. Of its two flags, the one that
is faster on the smaller input is timed. The losses are of each row before it was learnt.
"""

import argparse
import re
from functools import partial

import numpy as np
import polars as pl

from benchmarks import shapes
from benchmarks.contenders import RANK_FLAGS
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

CASES = {"ratings": (shapes.ratings, "squared"), "impressions": (shapes.impressions, "logistic")}
SIZES = 300_000, 1_500_000
PEERS = {  # --rank multiplies the table by its factors, and --lrq divides it among them
    "--rank": RANK_FLAGS,
    "--lrq": "--lrq ui16 -l 0.05 -b 22",
}


def inputs(shape, rows):
    table = generated(
        f"{shape.__name__}-{rows}.csv", lambda path: _frame(shape, rows).write_csv(path)
    )
    return table, generated(table.with_suffix(".vw").name, partial(_write_vw, table))


def _frame(shape, rows):
    return shape(np.random.default_rng(0), rows)


def _write_vw(table, path):
    shapes.write_two_sides(pl.read_csv(table), path)


def ours(path):
    label = ["--label", "_label"] * (path.suffix == ".csv")
    options = ["--model", "factor", "--passes", 1, "--no-shuffle", "-o", INPUTS / "factor.sl"]
    return partial(run_process, [*STREAMLEARN, "train", path, *label, *options])


def theirs(path, flags):
    cache = ["--cache_file", path.with_suffix(".cache")]
    return partial(run_process, [*VW, "-d", path, *cache, *flags.split()])


def loss_of(run):
    """RMSE or log loss from our log; the mean squared error or log loss from VW's."""
    name, value = re.search(r"(?i)(rmse|log.loss|average loss =) +([\d.]+)", run.log).groups()
    return float(value) ** (2 if name.lower() == "rmse" else 1)


def compare(name, args):
    (shape, loss), flag = CASES[name], None
    for rows in (int(size * args.scale) for size in SIZES):
        table, text = inputs(shape, rows)
        theirs(text, "-b 22")()
        peers = {key: theirs(text, f"{PEERS[key]} --loss_function {loss}") for key in PEERS}
        flag = flag or min(peers, key=lambda key: peers[key]().seconds)
        contenders = {"text": ours(text), "table": ours(table), "peer": peers[flag]}
        *our_runs, peer = runs = list(alternate(contenders, args.rounds).values())
        if max(map(loss_of, our_runs)) > 1.01 * loss_of(peer):
            raise SystemExit(f"{name}: our loss is the higher")
        print_row(
            *(name, f"{rows:,}", f"`{flag}`", *(f"{run.seconds:.2f}" for run in runs)),
            *(f"{peer.seconds / run.seconds:.1f}x" for run in our_runs),
            f"{loss_of(our_runs[0]):.4f} / {loss_of(peer):.4f}",
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--scale", type=float, default=1, help="of the inputs")
    args = parser.parse_args()
    times = "Ours, VW text, s", "Ours, CSV, s", "VW, s"
    print_header("Input", "Rows", "VW's flag", *times, "Ratio", "Ratio, CSV", "Loss: ours / VW")
    for name in args.cases or CASES:
        compare(name, args)


if __name__ == "__main__":
    main()
