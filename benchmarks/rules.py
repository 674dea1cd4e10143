"""`rules` beside pyfim and mlxtend, as whole processes, from a file to the rules.

We write every rule as CSV. The peers only hold theirs in memory, but for the column "with CSV".
pyfim gets the faster of its FP-growth and Eclat, and mlxtend the cases that it can do in seconds.

python -m benchmarks.rules [--rounds N] [case ...]
"""

import argparse
import os
import sys
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks import shapes
from benchmarks.timing import (
    STREAMLEARN,
    alternate,
    generated,
    print_header,
    print_row,
    run_process,
)

# Each takes a path, a separator, a support and a confidence, and prints its count of rules.
READING = """
import sys
path, separator, support, confidence = *sys.argv[1:3], *map(float, sys.argv[3:5])
opened = __import__("gzip").open if path.endswith(".gz") else open
separator = separator.strip() or None
baskets = [line[:-1].split(separator) for line in opened(path, "rt")]
"""
PYFIM = """
import fim
given = dict(supp=100 * support, conf=100 * confidence, zmax=10, report="scl", mode="o")
rules = getattr(fim, sys.argv[5])(baskets, "r", **given)
print(len(rules), file=sys.stderr)
"""
WRITING = """
import csv
csv.writer(sys.stdout).writerows((", ".join(left), right, *rest) for right, left, *rest in rules)
"""
MLXTEND = """
import pandas
from mlxtend.frequent_patterns import association_rules, fpgrowth
from mlxtend.preprocessing import TransactionEncoder
table = pandas.DataFrame(TransactionEncoder().fit_transform(baskets))
sets = fpgrowth(table, support, max_len=10)
association_rules(sets, min_threshold=confidence, return_metrics=["support", "confidence", "lift"])
print(len(sets), file=sys.stderr)
"""


class Case(NamedTuple):
    source: object  # the name of a public file, or a function of shapes.py and its rows
    support: float
    confidence: float
    with_mlxtend: bool = False
    separator: str = ","


CASES = {
    "groceries": Case("groceries.csv", 0.001, 0.5, True),
    "retail": Case("retail.dat.gz", 0.001, 0.5, separator=" "),
    "Adult": Case("adult_baskets.txt.gz", 0.01, 0.6),
    "Adult, support 0.1": Case("adult_baskets.txt.gz", 0.1, 0.6, True),
    "shop, small": Case((shapes.baskets, 2000), 0.005, 0.5, True),
    "shop": Case((shapes.baskets, 100_000), 0.001, 0.5, True),
    "shop, large": Case((shapes.baskets, 1_000_000), 0.001, 0.5),
    "answers": Case((shapes.answers, 50_000), 0.02, 0.8),
    "answers, large": Case((shapes.answers, 500_000), 0.02, 0.8),
}


def path_of(source):
    if isinstance(source, str):
        return Path(os.environ.get("STREAMLEARN_TEST_DATA", ""), "data", source)
    make, rows = source
    return generated(
        f"{make.__name__}-{rows}.txt",
        lambda path: shapes.write_lines(make(np.random.default_rng(0), rows), path),
    )


def compare(name, case, path, rounds):
    def peer(code, *more):
        given = [path, case.separator, case.support, case.confidence, *more]
        return partial(run_process, [sys.executable, "-c", READING + code, *given])

    flags = ["--support", case.support, "--confidence", case.confidence]
    contenders = {"ours": partial(run_process, [*STREAMLEARN, "rules", path, *flags])}
    contenders |= {method: peer(PYFIM, method) for method in ("fpgrowth", "eclat")}
    runs = alternate(contenders, rounds)
    ours, best = runs.pop("ours"), min(runs, key=runs.get)
    n_rules, _, _, n_sets, _, _, n_baskets, *_ = ours.log.splitlines()[-1].split()
    assert int(n_rules.replace(",", "")) == int(runs[best].log), (ours.log, runs[best].log)
    writing = None if name.endswith("large") else peer(PYFIM + WRITING, best)()
    mlxtend = peer(MLXTEND)() if case.with_mlxtend else None
    assert not mlxtend or int(n_sets.replace(",", "")) == int(mlxtend.log.split()[-1])
    peers = [runs[best], writing, mlxtend]
    ratios = [f"{run.seconds / ours.seconds:.1f}x" if run else "" for run in peers]
    peaks = " / ".join(f"{run.peak_mb:,.0f}" for run in (ours, runs[best], mlxtend) if run)
    print_row(name, n_baskets, n_rules, f"{ours.seconds:.3f} s", *ratios, peaks)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"any of: {'; '.join(CASES)}")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    ratios = "pyfim / ours", "with CSV", "mlxtend / ours"
    print_header("input", "baskets", "rules", "ours", *ratios, "peak MB, ours / pyfim / mlxtend")
    for name in args.cases or CASES:
        if (path := path_of(CASES[name].source)).exists():
            compare(name, CASES[name], path, 1 if name.endswith("large") else args.rounds)


if __name__ == "__main__":
    main()
