"""The default linear fit on one and on two one-thread Dask workers, beside its cost model.

python -m benchmarks.scaling [--rows N] [--rounds] [case ...]

The model's constants come from one worker on a tenth of the rows. Of the other runs it is told
only the bytes, the workers, and the numbers of weights and of passes.
"""

import argparse
import math
import tempfile
import time
from collections import defaultdict
from typing import NamedTuple

import numpy as np
import polars as pl

import streamlearn as sl
from benchmarks.tables import effect, labels, zipf
from benchmarks.timing import generated, print_header, print_row, warm
from streamlearn.distributed.dispatcher import FAN_IN
from streamlearn.distributed.opening import cluster_source
from streamlearn.training.job import Callbacks, Job
from tests.common.cluster import local_cluster

CASES = {"clicks": 4, "wide": 6}  # the digits of a column's largest token
CHUNK_ROWS = 250_000
SHARDS = 2  # whatever the workers, so that every run has the same passes to make
TERABYTE, THREADS, WEIGHTS, NETWORK = 1e12, 16, 1 << 22, 1.25e9  # a machine has 10 Gbit/s


def clicks(digits, rows, seed=0):
    """A CSV file of 13 counts and 26 tokens."""

    def chunk(rng, count):
        columns, scores = {}, np.full(count, -1.3)
        for c in range(13):
            columns[f"n{c}"] = rng.lognormal(c % 5, 1.3, count).astype(np.int64)
            scores += (-1) ** c * 0.15 * (np.log1p(columns[f"n{c}"]) - c % 5)
        for c in range(26):
            tokens = zipf(rng, 10 ** (1 + c % digits), count)
            scores += 0.25 * effect(tokens + c / 26)
            columns[f"c{c}"] = "t" + pl.Series(tokens + 10**6).cast(pl.String)
        return pl.DataFrame({"label": labels(rng, scores), **columns})

    def write(path):
        rng = np.random.default_rng(seed)
        with open(path, "wb") as file:
            for first in range(0, rows, CHUNK_ROWS):
                chunk(rng, min(CHUNK_ROWS, rows - first)).write_csv(file, include_header=not first)

    return generated(f"scaling-{digits}-{rows}-{seed}.csv", write)


class Run(NamedTuple):
    model: object
    workers: int
    size: int
    seconds: float
    setup: float  # seconds before the first round
    latency: float  # of a round that does nothing
    rounds: list

    @property
    def weights(self):
        return self.model.learner.engine.used_slots()[0]


def fitted(client, path):
    warm(path)
    model, workers, stamps = sl.LinearClassifier(), len(client.nthreads()), []
    began = time.perf_counter()
    with cluster_source(client, path, n_shards=SHARDS) as source:
        model.summary_ = model.fit_source(
            source, Job("label", callbacks=Callbacks(lambda _: stamps.append(time.perf_counter())))
        )
        seconds, rounds = time.perf_counter() - began, source.dispatcher.rounds.copy()
        for _ in range(9):
            source.dispatcher.map(bool)
        latency = np.median([each.seconds for each in source.dispatcher.rounds[-9:]])
    return Run(model, workers, path.stat().st_size, seconds, stamps[0] - began, latency, rounds)


class Costs(NamedTuple):
    """See docs/distributed.md."""

    setup: float
    once: float  # seconds for each byte of input, to read, cache and learn it online
    again: float  # likewise, in a pass of L-BFGS
    latency: float
    per_weight: float  # seconds in a round

    @classmethod
    def of(cls, run):
        gradients = [each.busy_seconds for each in run.rounds if each.name == "gradient"]
        busy = sum(each.busy_seconds for each in run.rounds)
        rest = (run.seconds - run.setup - busy) / len(run.rounds) - run.latency
        once = (busy - sum(gradients)) / run.size
        return cls(run.setup, once, np.mean(gradients) / run.size, run.latency, rest / run.weights)

    def seconds(self, size, threads, weights, passes, rounds, network=math.inf):
        """Those of the work on rows, and those of the rounds."""
        levels = max(math.ceil(math.log(threads, FAN_IN) - 1e-9), 1)
        wire = 2 * FAN_IN * 8 * weights / network
        each = levels * (self.latency + weights * self.per_weight + wire)
        return self.setup + size / threads * (self.once + passes * self.again), rounds * each


def n_passes(run):
    return sum(each.name == "gradient" for each in run.rounds)


def print_rounds(run):
    groups = defaultdict(list)
    for each in run.rounds:
        groups[each.name].append(each[1:])
    print_header(f"Round, {run.workers} workers", "Count", "s", "Busy s", "kB down", "kB up")
    for name, group in groups.items():
        (seconds, busy), sizes = np.sum(group, axis=0)[:2], np.median(group, axis=0)[2:] / 1e3
        print_row(name, len(group), f"{seconds:.2f}", f"{busy:.2f}", *(f"{s:,.0f}" for s in sizes))
    outside = run.seconds - run.setup - sum(each.seconds for each in run.rounds)
    print(f"\nSetup {run.setup:.2f} s; between rounds {outside:.2f} s")


def measure(case, rows, shows_rounds):
    large, tenth = clicks(CASES[case], rows), clicks(CASES[case], rows // 10)
    test, runs = clicks(CASES[case], 50_000, seed=1), []
    for workers, paths in (1, [tenth, large]), (2, [large]):
        with tempfile.TemporaryDirectory() as folder, local_cluster(workers, folder) as client:
            sl.LinearClassifier(passes=1).fit(test, client=client, shards=workers)  # for imports
            runs += [fitted(client, path) for path in paths]
    began = time.perf_counter()
    alone = sl.LinearClassifier().fit(large, threads=1)
    seconds = time.perf_counter() - began

    truth = pl.read_csv(test)["label"].to_numpy()

    def loss(model):
        return -np.log(model.predict_proba(test)[np.arange(len(truth)), (truth + 1) // 2]).mean()

    costs, least = Costs.of(runs.pop(0)), loss(alone)
    print_header(
        f"{case}: {rows:,} rows, {runs[0].size / 1e6:,.0f} MB, {runs[0].weights:,} weights",
        *("Passes", "Measured s", "Predicted s", "Speed-up", "Log loss"),
        "kB up a pass: measured, predicted",
    )
    print_row(
        "no cluster, one thread",
        alone.summary_.passes,
        f"{seconds:.1f}",
        "",
        "",
        f"{least:.4f}",
        "",
    )
    for run in runs:
        assert run.model.summary_.rows == rows
        assert loss(run.model) <= 1.005 * least
        predicted = costs.seconds(
            run.size, run.workers, run.weights, n_passes(run), len(run.rounds)
        )
        up = np.median([each.bytes_up for each in run.rounds if each.name == "gradient"])
        print_row(
            f"workers: {run.workers}",
            *(run.model.summary_.passes, f"{run.seconds:.1f}", f"{sum(predicted):.1f}"),
            *(f"{runs[0].seconds / run.seconds:.2f}x", f"{loss(run.model):.4f}"),
            f"{up / 1e3:,.0f}, {8 * run.weights * run.workers / 1e3:,.0f}",
        )
    for run in runs if shows_rounds else ():
        print_rounds(run)
    print(
        f"\nsetup {costs.setup:.2f} s, once {1e-6 / costs.once:.0f} MB/s, again "
        f"{1e-6 / costs.again:,.0f} MB/s, latency {1e3 * costs.latency:.0f} ms, "
        f"per weight {1e9 * costs.per_weight:.0f} ns"
    )
    print_header(
        f"Predicted, not measured: 1 TB, {WEIGHTS:,} weights", "Rows, min", "Rounds, min", "In all"
    )
    for machines in 10, 100:
        counts = n_passes(runs[1]), len(runs[1].rounds)
        seconds = costs.seconds(TERABYTE, machines * THREADS, WEIGHTS, *counts, NETWORK)
        print_row(
            f"{machines} machines of {THREADS} threads",
            *(f"{part / 60:.1f}" for part in (*seconds, sum(seconds))),
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=["clicks"], help=", ".join(CASES))
    parser.add_argument("--rows", type=int, default=6_000_000)
    parser.add_argument("--rounds", action="store_true", help="show what each kind of round cost")
    args = parser.parse_args()
    for case in args.cases:
        measure(case, args.rows, args.rounds)


if __name__ == "__main__":
    main()
