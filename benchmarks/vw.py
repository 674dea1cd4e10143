"""`streamlearn vw` beside Vowpal Wabbit, as whole processes.

python -m benchmarks.vw [--rounds N] [--ours-only] [CASE ...]
"""

import argparse
import re
import statistics
from functools import partial
from typing import NamedTuple

from benchmarks import vw_inputs as inputs
from benchmarks.timing import (
    INPUTS,
    STREAMLEARN,
    VW,
    alternate,
    print_header,
    print_row,
    run_piped,
    run_process,
)


class Case(NamedTuple):
    shape: object
    rows: int
    flags: str = ""
    source: str = "file"  # or cache, scoring, gzip, stdin
    loss: str = "logistic"


HEADLINE = {
    "clicks": Case(inputs.clicks, 3_000_000, "-b 22"),
    "cached": Case(inputs.clicks, 6_000_000, "-b 22", "cache"),
    "fields": Case(inputs.fields, 8_000_000),
    "text": Case(inputs.text, 1_800_000),
    "pairs": Case(inputs.pairs, 3_000_000, "-q ff"),
    "pairs-sgd": Case(inputs.pairs, 5_000_000, "-q ff --sgd -l 0.1 --l1 1e-8 --l2 1e-7"),
}
OTHERS = {
    "scoring": Case(inputs.clicks, 3_000_000, "-b 22", "scoring"),
    "long-names": Case(inputs.long_names, 1_000_000),
    "repeated-words": Case(inputs.repeated_words, 1_000_000),
    "gzip": Case(inputs.clicks, 1_000_000, "-b 22", "gzip"),
    "stdin": Case(inputs.clicks, 1_000_000, "-b 22", "stdin"),
    "b26": Case(inputs.clicks, 1_000_000, "-b 26"),
}
PROGRAMS = {"ours": [*STREAMLEARN, "vw"], "vw": VW}


def contender(case, program, *more_flags):
    """Prepare what the case needs, untimed, and return the timed part."""
    path = inputs.vw_file(case.shape, case.rows)
    command = [*PROGRAMS[program], "--loss_function", case.loss, *case.flags.split(), *more_flags]
    kept = INPUTS / f"{path.stem}.{program}"
    if case.source == "stdin":
        return partial(run_piped, [*command, "-d", "/dev/stdin"], path)
    command += ["-d", inputs.gzipped(path) if case.source == "gzip" else path]
    if case.source == "cache":
        command += ["--cache_file", f"{kept}.cache"]
        run_process(command)
    if case.source == "scoring":
        run_process([*command, "-f", f"{kept}.model"])
        command += ["-t", "-i", f"{kept}.model", "-p", f"{kept}.predictions"]
    return partial(run_process, command)


def average_loss(run):
    return float(re.search(r"average loss = (\S+)", run.log)[1])


def compare(name, case, rounds):
    runs = alternate({program: contender(case, program) for program in PROGRAMS}, rounds)
    ours, vw = runs["ours"], runs["vw"]
    # The default step is the one that is timed, and VW's own is the one that must give its loss.
    checked = average_loss(contender(case, "ours", "--approximate_step")())
    if abs(checked - average_loss(vw)) > 1e-4:
        raise SystemExit(f"{name}: the losses differ: {checked}, {average_loss(vw)}")
    megabytes = inputs.vw_file(case.shape, case.rows).stat().st_size / 1e6
    ratio = vw.seconds / ours.seconds
    times = (f"{vw.seconds:.2f}", f"{ours.seconds:.2f}", f"{ratio:.1f}x", f"{ours.peak_mb:.0f}")
    losses = (f"{average_loss(run):.6f}" for run in (vw, ours))
    print_row(name, f"{case.rows:,}", f"{megabytes:,.0f}", *times, *losses)
    return ratio


def main(cases):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="CASE", help=", ".join(cases))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--ours-only", action="store_true", help="for tuning")
    args = parser.parse_args()
    chosen = {name: cases[name] for name in args.names or cases}
    if args.ours_only:
        for name, case in chosen.items():
            run = alternate({name: contender(case, "ours")}, args.rounds)[name]
            print_row(name, f"{run.seconds:.3f} s", f"{run.peak_mb:.0f} MB", average_loss(run))
        return
    print_header(
        "Case", "Rows", "MB", "VW s", "Ours s", "Ratio", "Our peak MB", "VW loss", "Our loss"
    )
    ratios = {name: compare(name, case, args.rounds) for name, case in chosen.items()}
    if ratios.keys() >= HEADLINE.keys():
        mean = statistics.geometric_mean(ratios[name] for name in HEADLINE)
        print(f"\nGeometric mean of {', '.join(HEADLINE)}: {mean:.1f}x")


if __name__ == "__main__":
    main(HEADLINE | OTHERS)
