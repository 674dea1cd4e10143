"""`rules` beside pyfim and mlxtend, as whole processes, from a file to the rules.

We write every rule as CSV. The peers only hold theirs in memory, which favours them. pyfim gets
the faster of its FP-growth and Eclat, and mlxtend the cases that it can do in seconds.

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
print(len(getattr(fim, sys.argv[5])(baskets, "r", **given)), file=sys.stderr)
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
    "shop, large": Case((shapes.baskets, 2_000_000), 0.001, 0.5),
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
    given = [path, case.separator, case.support, case.confidence]
    ours = [*STREAMLEARN, "rules", path, "--support", case.support, "--confidence", case.confidence]
    commands = {"ours": ours}
    for method in "fpgrowth", "eclat":
        commands[method] = [sys.executable, "-c", READING + PYFIM, *given, method]
    runs = alternate({key: partial(run_process, each) for key, each in commands.items()}, rounds)
    ours, pyfim = runs["ours"], min(runs["fpgrowth"], runs["eclat"])
    n_rules, _, _, n_sets, _, _, n_baskets, *_ = ours.log.splitlines()[-1].split()
    assert int(n_rules.replace(",", "")) == int(pyfim.log), (ours.log, pyfim.log)
    peers = [pyfim]
    if case.with_mlxtend:
        peers.append(run_process([sys.executable, "-c", READING + MLXTEND, *given]))
        assert int(n_sets.replace(",", "")) == int(peers[1].log.split()[-1])
    cells = [f"{run.seconds:.3f} s, {run.peak_mb:.0f} MB" for run in (ours, *peers)]
    ratios = [f"{run.seconds / ours.seconds:.1f}x" for run in peers]
    print_row(name, n_baskets, n_rules, *[*cells, ""][:3], *[*ratios, ""][:2])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"any of: {'; '.join(CASES)}")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    print_header(
        *("input", "baskets", "rules", "ours", "pyfim", "mlxtend", "pyfim / ours", "mlxtend / ours")
    )
    for name in args.cases or CASES:
        if (path := path_of(CASES[name].source)).exists():
            compare(name, CASES[name], path, 1 if name.endswith("large") else args.rounds)


if __name__ == "__main__":
    main()
