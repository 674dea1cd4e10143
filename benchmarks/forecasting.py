"""`Forecaster` beside statsforecast's AutoETS and MSTL, and `forecast --by` on many series.

python -m benchmarks.forecasting [accuracy] [many] [--part tuning] [--cache FILE]

Times are CPU time, on one thread. --cache keeps the peers' results, which take minutes.
"""

import argparse
import os
import pickle
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.forecasting_cases import competitions, rolling
from benchmarks.timing import print_header, print_row
from streamlearn import Forecaster


def ours(case):
    series, start = case.dated(), time.process_time()
    forecast = Forecaster().fit(series).forecast(len(case.future))
    return *forecast[:3], time.process_time() - start


def theirs(case):
    from statsforecast.models import MSTL, AutoETS

    start = time.process_time()
    model = MSTL(case.mstl_seasons) if case.mstl_seasons else AutoETS(season_length=case.season)
    found = model.forecast(case.history, len(case.future), level=[95])
    return found["mean"], found["lo-95"], found["hi-95"], time.process_time() - start


def scores(case, own, peer):
    y, future, lag = case.history, case.future, case.season
    scale = np.abs(y[lag:] - y[:-lag]).mean()
    row = {"naive": np.abs(np.resize(y[-lag:], len(future)) - future).mean() / scale}
    for who, (mean, lower, upper, seconds) in ("ours", own), ("peer", peer):
        row[who] = np.abs(mean - future).mean() / scale
        row[f"{who}_covers"] = ((lower <= future) & (future <= upper)).mean()
        row[f"{who}_seconds"] = seconds
    return row | {"group": case.group, "name": case.name, "step": case.step}


def coverage_and_speed(rows):
    covers = f"{rows.ours_covers.mean():.1%}", f"{rows.peer_covers.mean():.1%}"
    return *covers, f"{rows.peer_seconds.sum() / rows.ours_seconds.sum():.1f}x"


def accuracy(args):
    cases = [*rolling(args.part), *competitions(args.part)]
    if args.cache and args.cache.exists():
        peers = pickle.loads(args.cache.read_bytes())
    else:
        peers = list(map(theirs, cases))
        if args.cache:
            args.cache.write_bytes(pickle.dumps(peers))
    table = pd.DataFrame([scores(c, ours(c), peer) for c, peer in zip(cases, peers, strict=True)])
    is_short = table.group.isin(["M3", "Tourism"])
    shared = ["Our coverage", "Their coverage", "Our speed"]

    print_header("Series", "Count", "Our MASE", "AutoETS", "Seasonal naive", *shared)
    short = table[is_short]
    short = short.assign(step=short.step.map({"YS": "yearly", "QS": "quarterly", "MS": "monthly"}))
    for name, rows in [*short.groupby("group"), *short.groupby("step"), ("All", short)]:
        errors = (f"{rows[who].mean():.3f}" for who in ("ours", "peer", "naive"))
        print_row(name, len(rows), *errors, *coverage_and_speed(rows))

    print_header("Series", "Count", "Error over MSTL's", "Over naive's", "Worst", *shared)
    long = table[~is_short].groupby(["group", "name"], sort=False).mean(numeric_only=True)
    for name, rows in [*long.groupby("group", sort=False), ("All", long)]:
        ratios = [np.exp(np.log(rows.ours / rows[who]).mean()) for who in ("peer", "naive")]
        ratios.append((rows.ours / rows.naive).max())
        print_row(name, len(rows), *(f"{r:.2f}" for r in ratios), *coverage_and_speed(rows))


def many(args):
    """Daily series in one file, with the rows of each day together."""
    print_header("Series", "Values in each", "Seconds", "CPU ms per series", "Peak MB of a process")
    for n_series, n_days in args.sizes:
        rng, days = np.random.default_rng(0), pd.date_range("2001-01-01", periods=n_days)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "shops.csv")
            with path.open("w") as file:
                print("day,shop,y", file=file)
                for day in days:
                    sales = rng.poisson(50 + 20 * (day.day_of_week == 5), n_series).tolist()
                    date = day.date().isoformat()
                    file.writelines(f"{date},s{shop},{y}\n" for shop, y in enumerate(sales))
            command = [sys.executable, "-m", "streamlearn", "forecast", path, "--by", "shop"]
            start = time.perf_counter()
            process = subprocess.Popen(
                command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
            )
            _, status, usage = os.wait4(process.pid, 0)
            assert status == 0
        seconds, cpu = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
        figures = f"{seconds:.1f}", f"{1000 * cpu / n_series:.2f}", f"{usage.ru_maxrss / 1024:.0f}"
        print_row(f"{n_series:,}", f"{n_days:,}", *figures)


def size(text):
    return tuple(map(int, text.split("x")))


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # statsforecast's, about convergence
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=["accuracy", "many"])
    parser.add_argument("--part", choices=["tuning", "test"], default="test")
    parser.add_argument("--cache", type=Path)
    sizes = map(size, ["1000x40", "10000x40", "100000x40", "500x2000", "500x8000"])
    parser.add_argument("--sizes", type=size, nargs="+", default=list(sizes), help="SERIESxVALUES")
    arguments = parser.parse_args()
    for table in arguments.tables:
        {"accuracy": accuracy, "many": many}[table](arguments)
