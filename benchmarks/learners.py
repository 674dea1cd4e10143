"""Two learner threads beside one, as whole processes. One learner still has a thread that reads.

python -m benchmarks.learners [--rounds N]
"""

import argparse
import json
from functools import partial

from benchmarks import tables, vw_inputs
from benchmarks.timing import INPUTS, STREAMLEARN, alternate, print_header, print_row, run_process
from benchmarks.tuning import crossed
from benchmarks.vw import average_loss

MODEL = INPUTS / "learners.model"


def cached(shape, rows, flags):
    """The rows at the end of the file are held out."""
    path = vw_inputs.vw_file(shape, rows)
    command = [*STREAMLEARN, "vw", "--loss_function", "logistic", *flags.split()]
    learning = [*command, "--cache_file", INPUTS / f"{path.stem}.ours.cache", "-f", MODEL, path]
    run_process(learning)
    learning += ["--holdout_after", rows - 100_000]
    testing = [*command, "-t", "-i", MODEL, "--holdout_after", rows - 100_000, path]
    return learning, lambda: average_loss(run_process(testing))


def table(rows, passes):
    path, test = (tables.table(crossed, n, "csv", seed) for n, seed in [(rows, 0), (50_000, 1)])
    crosses = [f"--cross=c{a}:c{b}" for a in range(12) for b in range(a)]
    learning = [*STREAMLEARN, "train", path, "--label", "_label", *crosses, "-o", MODEL]
    testing = [*STREAMLEARN, "evaluate", MODEL, test, "--json"]
    return [*learning, "--passes", passes], lambda: json.loads(tables.printed(*testing))["log_loss"]


CASES = {
    "vw, cached pairs, 5M rows": partial(cached, vw_inputs.pairs, 5_000_000, "-q ff"),
    "the same with -b 22": partial(cached, vw_inputs.pairs, 5_000_000, "-q ff -b 22"),
    "vw, cached fields, -q ::, 8M rows": partial(cached, vw_inputs.fields, 8_000_000, "-q ::"),
    "vw, cached clicks, no crosses, 3M rows": partial(cached, vw_inputs.clicks, 3_000_000, "-b 22"),
    "train, 66 crosses, 5 passes, 1M rows": partial(table, 1_000_000, 5),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help="a part of each one's name")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    print_header("Case", "One, s", "Two, s", "Ratio", "Peak MB", "Held-out log loss")
    for name, prepare in CASES.items():
        if not any(part in name for part in args.cases or [""]):
            continue
        command, loss = prepare()
        contenders = {n: partial(run_process, [*command, "--learners", n]) for n in (1, 2)}
        one, two = alternate(contenders, args.rounds).values()
        after_two, _, after_one = loss(), contenders[1](), loss()
        times = f"{one.seconds:.2f}", f"{two.seconds:.2f}", f"{one.seconds / two.seconds:.2f}x"
        peaks = f"{one.peak_mb:.0f}, {two.peak_mb:.0f}"
        print_row(name, *times, peaks, f"{after_one:.4f}, {after_two:.4f}")


if __name__ == "__main__":
    main()
