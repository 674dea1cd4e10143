"""`describe` beside pandas and Polars, as whole processes.

python -m benchmarks.describe [--rows N] [--rounds N] [case ...]
"""

import argparse
import json
import sys
from functools import partial
from itertools import product

import numpy as np
import polars as pl

from benchmarks.tables import clicks, printed, table
from benchmarks.timing import STREAMLEARN, alternate, drawn, print_header, print_row, run_process

PANDAS = "import sys, pandas; print(pandas.read_csv(sys.argv[1]).describe().to_json())"

POLARS = """
import sys, polars
frame = (polars.read_csv if sys.argv[1].endswith("csv") else polars.read_parquet)(sys.argv[1])
print(frame.describe(), frame.select(polars.all().n_unique()))
"""


def measurements(rng, rows, width=20):
    """Reals that hardly ever repeat, which is the worst case for counting values."""
    values = rng.lognormal(size=(drawn(width), rows)).round(6)
    label = (values[0] > rng.lognormal(size=rows)).astype(int)
    return pl.DataFrame({"_label": label, **{f"x{c}": column for c, column in enumerate(values)}})


def wide(rng, rows):
    return measurements(rng, rows, 1000)


# How each table is made, and its share of --rows.
CASES = {
    "clicks": (clicks, 1),
    "reals": (measurements, 1),
    "reals, 4 times the rows": (measurements, 4),
    "wide": (wide, 0.02),
    "small": (clicks, 0.002),
}


def worst_quartile(path, command):
    """The largest gap from pandas' quartiles, in interquartile ranges. All else must agree."""
    ours, worst = json.loads(printed(*command, "--json")), 0
    for name, theirs in json.loads(printed(sys.executable, "-c", PANDAS, path)).items():
        column = ours["columns"][name]
        assert ours["rows"] - column["missing"] == theirs["count"]
        for key in "mean", "std", "min", "max":
            assert np.isclose(column[key], theirs[key], rtol=1e-8), (name, key)
        gaps = [abs(column["quantiles"][key] - theirs[key]) for key in ("25%", "50%", "75%")]
        worst = max(worst, max(gaps) / (theirs["75%"] - theirs["25%"] or 1))
    return worst


def beside_polars(rows, rounds):
    """Polars also counts the distinct values, as we do. It holds the whole table in memory."""
    print_header("table", "rows", "ours", "Polars", "Polars / ours")
    for make, suffix in product([clicks, measurements], ["csv", "parquet"]):
        path = table(make, rows, suffix)
        commands = [*STREAMLEARN, "describe", path], [sys.executable, "-c", POLARS, path]
        contenders = {n: partial(run_process, command) for n, command in enumerate(commands)}
        ours, theirs = alternate(contenders, rounds).values()
        cells = [f"{run.seconds:.2f} s, {run.peak_mb:.0f} MB" for run in (ours, theirs)]
        ratio = f"{theirs.seconds / ours.seconds:.1f}x"
        print_row(f"{make.__name__}, {suffix}", f"{rows:,}", *cells, ratio)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"the start of any of: {'; '.join(CASES)}; polars")
    parser.add_argument("--rows", type=int, default=400_000)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    print_header(
        "table",
        "rows",
        "ours",
        "with --label",
        "pandas",
        "pandas / ours",
        "quartiles off",
    )
    for case, (make, share) in CASES.items():
        if not case.startswith(tuple(args.cases) or ""):
            continue
        path = table(make, rows := int(args.rows * share), "csv")
        ours = [*STREAMLEARN, "describe", path]
        commands = [ours, [*ours, "--label", "_label"]]
        commands.append([sys.executable, "-c", PANDAS, path])
        contenders = {n: partial(run_process, command) for n, command in enumerate(commands)}
        runs = alternate(contenders, args.rounds if share <= 1 else 1)
        cells = [f"{run.seconds:.2f} s, {run.peak_mb:.0f} MB" for run in runs.values()]
        ratio, off = runs[2].seconds / runs[0].seconds, worst_quartile(path, ours)
        print_row(case, f"{rows:,}", *cells, f"{ratio:.1f}x", f"{off:.2%}")
    if "polars".startswith(tuple(args.cases) or ""):
        beside_polars(args.rows * 5 // 2, args.rounds)


if __name__ == "__main__":
    main()
