"""`streamlearn merge` beside VW's merge_models: python -m benchmarks.merging [MODELS ...]"""

import sys
from functools import partial

import numpy as np
import vowpalwabbit

import streamlearn as sl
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

BITS = 18  # VW merges into a table of this size, whatever its inputs have
ROWS, FIELDS, TOKENS, ROUNDS = 30_000, 20, 200_000, 3
VW_SCRIPT = """
import sys, vowpalwabbit as vw
flags = "--quiet --preserve_performance_counters --loss_function logistic -i "
vw.merge_models(None, [vw.Workspace(flags + path) for path in sys.argv[2:]]).save(sys.argv[1])
"""


def write_rows(seed, path):
    """Tokens whose ranks are log-uniform, each with an effect on the log odds."""
    effects, rng = (
        np.random.default_rng(0).normal(0, 0.4, (FIELDS, TOKENS)),
        np.random.default_rng(seed),
    )
    tokens = (TOKENS ** rng.random((ROWS, FIELDS))).astype(int)
    scores = effects[np.arange(FIELDS), tokens].sum(axis=1) + rng.logistic(size=ROWS)
    line = "%d |f " + " ".join(f"f{field}_%d" for field in range(FIELDS))
    np.savetxt(path, np.c_[np.where(scores > 0, 1, -1), tokens], line)


def rows(seed):
    return generated(f"merge-{seed}.vw", partial(write_rows, seed))


def our_shard(seed, path):
    origin = None if seed == 1 else shard(our_shard, 1)
    sl.LinearClassifier(bits=BITS, passes=1).fit(rows(seed), schema_from=origin).save(path)


def vw_shard(seed, path):
    run_process([*VW, "-d", rows(seed), "-b", BITS, "--loss_function=logistic", "-f", path])


def shard(train, seed):
    return generated(f"merge-{train.__name__}-{BITS}-{seed}.model", partial(train, seed))


def vw_loss(model, test):
    workspace = vowpalwabbit.Workspace(f"--quiet -t --loss_function logistic -i {model} -d {test}")
    loss = workspace.get_sum_loss() / workspace.get_weighted_examples()
    workspace.finish()
    return loss


def main(counts):
    print_header("Models", "streamlearn", "VW", "Ratio", "Memory", "VW", "Test log loss", "VW")
    ours, theirs, test = INPUTS / "merged.sl", INPUTS / "merged.vw", rows(1000)
    for count in counts:
        seeds = range(1, count + 1)
        commands = {
            "ours": [*STREAMLEARN, "merge", *(shard(our_shard, s) for s in seeds), "-o", ours],
            "vw": [sys.executable, "-c", VW_SCRIPT, theirs, *(shard(vw_shard, s) for s in seeds)],
        }
        runs = {name: partial(run_process, command) for name, command in commands.items()}
        a, b = alternate(runs, ROUNDS).values()
        times = f"{a.seconds:.2f} s", f"{b.seconds:.2f} s", f"{b.seconds / a.seconds:.1f}x"
        losses = sl.evaluate(sl.load(ours), test)["log_loss"], vw_loss(theirs, test)
        memory = (f"{run.peak_mb:.0f} MB" for run in (a, b))
        print_row(count, *times, *memory, *(f"{loss:.4f}" for loss in losses))


if __name__ == "__main__":
    main(list(map(int, sys.argv[1:])) or [2, 8, 16])
