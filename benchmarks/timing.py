"""Timing that the benchmarks share: contenders take turns, and medians are compared."""

import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

STREAMLEARN = [sys.executable, "-m", "streamlearn"]
VW = [sys.executable, "-m", "vowpalwabbit"]
INPUTS = Path(os.environ.get("STREAMLEARN_BENCH_DIR", Path(tempfile.gettempdir(), "sl-bench")))
SEED = int(os.environ.get("STREAMLEARN_BENCH_SEED", 0))  # of shapes that nothing was tuned to
INPUTS /= f"seed-{SEED}" if SEED else ""


def drawn(usual):
    """A size of an input: the usual one or, with a seed, one that is 15 to 45% off it."""
    draws = random.Random(f"{SEED} {usual}")
    return round(usual * (1 + draws.choice([-1, 1]) * draws.uniform(0.15, 0.45))) if SEED else usual


class Run(NamedTuple):
    seconds: float
    peak_mb: float
    log: str  # standard error


def warm(path):
    """Read a file into the page cache, which the system may have emptied since the last round."""
    with open(path, "rb", buffering=0) as file:
        buffer = bytearray(1 << 20)
        while file.readinto(buffer):
            pass


def run_process(command, stdin=subprocess.DEVNULL):
    """Time a whole process, start-up included, with the files that it names in the page cache."""
    for word in filter(os.path.isfile, map(str, command[1:])):
        warm(word)
    with tempfile.NamedTemporaryFile("r") as peak:
        # A child's peak memory starts from its parent's, so a small program must start it.
        timed = ["/usr/bin/time", "-f", "%M", "-o", peak.name, *map(str, command)]
        start = time.perf_counter()
        done = subprocess.run(timed, stdin=stdin, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
        seconds = time.perf_counter() - start
        log = done.stderr.decode(errors="replace")
        if done.returncode:
            raise RuntimeError(f"{command} failed:\n{log}")
        return Run(seconds, int(peak.read()) / 1024, log)


def run_piped(command, path):
    warm(path)
    with subprocess.Popen(["cat", path], stdout=subprocess.PIPE) as cat:
        return run_process(command, cat.stdout)


def run_call(function):
    start = time.perf_counter()
    function()
    return Run(time.perf_counter() - start, 0, "")


def alternate(contenders, rounds):
    """Call each contender (it returns a Run) in turn; give each one's median run."""
    runs = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, contender in contenders.items():
            runs[name].append(contender())
    return {name: statistics.median_low(results) for name, results in runs.items()}


def generated(name, write):
    """The path of an input, which `write(path)` makes the first time."""
    path = INPUTS / name
    if not path.exists():
        INPUTS.mkdir(parents=True, exist_ok=True)
        write(draft := path.with_name(f"draft-{name}"))
        draft.rename(path)
    return path


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*titles):
    print()
    print_row(*titles)
    print_row(*["---"] * len(titles))
