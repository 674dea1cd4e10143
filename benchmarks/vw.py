"""`streamlearn vw` beside Vowpal Wabbit, as whole processes.

python -m benchmarks.vw [--rounds N] [--ours-only] [--against CHECKOUT] [CASE ...]

VW's time is that of its fastest form: the PyPI build or, where a native `vw` is on the PATH, that
with and without --onethread. --against races a built checkout of streamlearn in its place.
"""

import argparse
import re
import shutil
import statistics
import sys
from functools import partial
from pathlib import Path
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
    "fields-cached": Case(inputs.fields, 8_000_000, source="cache"),
    "scoring": Case(inputs.clicks, 3_000_000, "-b 22", "scoring"),
    "long-names": Case(inputs.long_names, 1_000_000),
    "repeated-words": Case(inputs.repeated_words, 1_000_000),
    "gzip": Case(inputs.clicks, 1_000_000, "-b 22", "gzip"),
    "stdin": Case(inputs.clicks, 1_000_000, "-b 22", "stdin"),
    "b26": Case(inputs.clicks, 1_000_000, "-b 26"),
}
PROGRAMS = {"ours": [*STREAMLEARN, "vw"], "vw": VW}


def vw_builds():
    """Add the native builds to PROGRAMS, and return the names of all of VW's."""
    if native := shutil.which("vw"):
        PROGRAMS.update({"native": [native], "onethread": [native, "--onethread"]})
    return [name for name in PROGRAMS if name != "ours"]


def checkout(path):
    """Add another checkout to PROGRAMS. -P keeps Python from importing ours from this folder."""
    if not (path / "streamlearn" / "__main__.py").is_file():
        raise SystemExit(f"{path} is not a checkout of streamlearn")
    python = ["env", f"PYTHONPATH={path.resolve()}", sys.executable, "-P"]
    PROGRAMS["checkout"] = [*python, "-m", "streamlearn", "vw"]
    return ["checkout"]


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


def compare(name, case, rounds, rivals):
    """Print a row, and return the ratio of the fastest rival's time to ours, and its name."""
    runs = alternate({program: contender(case, program) for program in ["ours", *rivals]}, rounds)
    fastest = min(rivals, key=runs.get)
    ours, theirs = runs["ours"], runs[fastest]
    # The default step is the one that is timed, and VW's own is the one that must give its loss.
    if fastest != "checkout":
        checked = average_loss(contender(case, "ours", "--approximate_step")())
        if abs(checked - average_loss(theirs)) > 1e-4:
            raise SystemExit(f"{name}: the losses differ: {checked}, {average_loss(theirs)}")
    megabytes = inputs.vw_file(case.shape, case.rows).stat().st_size / 1e6
    ratio = theirs.seconds / ours.seconds
    times = (f"{theirs.seconds:.2f}", f"{ours.seconds:.2f}", f"{ratio:.3g}x", f"{ours.peak_mb:.0f}")
    losses = (f"{average_loss(run):.6f}" for run in (theirs, ours))
    print_row(name, f"{case.rows:,}", f"{megabytes:,.0f}", *times, *losses)
    return ratio, fastest


def main(cases):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="CASE", help=", ".join(cases))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--ours-only", action="store_true", help="for tuning")
    parser.add_argument("--against", type=Path, metavar="CHECKOUT")
    args = parser.parse_args()
    chosen = {name: cases[name] for name in args.names or cases}
    if args.ours_only:
        for name, case in chosen.items():
            run = alternate({name: contender(case, "ours")}, args.rounds)[name]
            print_row(name, f"{run.seconds:.3f} s", f"{run.peak_mb:.0f} MB", average_loss(run))
        return
    rivals, who = (checkout(args.against), "Their") if args.against else (vw_builds(), "VW")
    titles = f"{who} s", "Ours s", "Ratio", "Our peak MB", f"{who} loss", "Our loss"
    print_header("Case", "Rows", "MB", *titles)
    results = {name: compare(name, case, args.rounds, rivals) for name, case in chosen.items()}
    if results.keys() >= HEADLINE.keys():
        mean = statistics.geometric_mean(results[name][0] for name in HEADLINE)
        print(f"\nGeometric mean of {', '.join(HEADLINE)}: {mean:.3g}x")
    if len(rivals) > 1:
        print("\nVW's fastest:", ", ".join(f"{name}: {r[1]}" for name, r in results.items()))


if __name__ == "__main__":
    main(HEADLINE | OTHERS)
