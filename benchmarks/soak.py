"""Kills a live trainer at random moments, and checks that it ends as an unbroken one does.

python -m benchmarks.soak [--rows N] [--kills N] [--folder FOLDER]

The stream has changes, late labels and bad rows. Each restart is the same command line, and is fed
from the row that `streamlearn checkpoint` names. It needs Linux, and 30 bytes of disk for each row.
"""

import argparse
import json
import signal
import subprocess
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.special import expit
from xxhash import xxh3_64

import streamlearn as sl
from benchmarks.timing import STREAMLEARN, print_header, print_row

N_PERIODS = 8  # in each of which the weights have the opposite sign to the one before
MOST_BLOCK_ROWS = 250_000
WAIT_ROWS, BAD_SHARE = 2_000, 0.001
MOST_GROWTH = 1.15  # of the memory, from the second quarter of the run to the second half


class Stream:
    """Blocks of impressions, and of clicks that come later. A few come too late, or twice."""

    def __init__(self, n_rows, seed=0):
        self.block_rows = min(n_rows // N_PERIODS, MOST_BLOCK_ROWS)
        n_blocks = n_rows // self.block_rows
        self.n_good_rows, self._blocks = 0, []
        kinds = [self._block(np.random.default_rng(seed), sign) for sign in (1, -1)]
        for number in range(n_blocks):
            text, starts, n_good = kinds[number * N_PERIODS // n_blocks % 2]
            self._blocks.append((text, starts))
            self.n_good_rows += n_good
        self.n_lines = sum(len(starts) for _, starts in self._blocks)

    def _block(self, rng, sign):
        n = self.block_rows
        ads, prices, is_bad = (
            rng.integers(50, size=n),
            rng.normal(size=n),
            rng.random(n) < BAD_SHARE,
        )
        chances = expit(sign * (rng.normal(size=50)[ads] + 1.5 * prices) - 2)
        lines = [
            f"{i},a{ads[i]},{'1.2.3' if is_bad[i] else f'{prices[i]:.2f}'},\n" for i in range(n)
        ]
        clicks = np.flatnonzero(rng.random(n) < chances)
        clicks = np.concatenate([clicks, clicks[::100]])
        lines += [f"{i},,,1\n" for i in clicks]
        times = np.concatenate([np.arange(n), clicks + rng.exponential(WAIT_ROWS / 4, len(clicks))])
        lines = [lines[i] for i in np.argsort(times, kind="stable")]
        starts = np.cumsum([0, *map(len, lines[:-1])])
        return memoryview("".join(lines).encode()), starts, n - int(is_bad.sum())

    def feed(self, pipe, first_line):
        with suppress(BrokenPipeError), pipe:
            pipe.write(b"id,ad,price,click\n")
            for text, starts in self._blocks:
                if first_line < len(starts):
                    pipe.write(text[starts[max(first_line, 0)] :])
                first_line -= len(starts)


class Log(NamedTuple):
    n_bytes: int
    n_lines: int
    digest: str


def read_log(file, after_piece=lambda n_lines: None):
    n_bytes, n_lines, digest = 0, 0, xxh3_64()
    while piece := file.read1(1 << 20):
        n_bytes, n_lines = n_bytes + len(piece), n_lines + piece.count(b"\n")
        digest.update(piece)
        after_piece(n_lines)
    return Log(n_bytes, n_lines, digest.hexdigest())


def start(stream, folder, predictions):
    model = folder / "live.sl"
    asked = [*STREAMLEARN, "checkpoint", model, "--rows"]
    first_line = int(subprocess.run(asked, capture_output=True, check=True).stdout)
    options = f"""--label click --id id --label-wait {WAIT_ROWS} --default-label 0 --keep id
        --skip-bad-rows --checkpoint-every {max(stream.n_good_rows // 200, 1)} --quiet""".split()
    files = ["--resume", model, "-o", model, "--predictions", predictions]
    command = [*STREAMLEARN, "train", "-", *options, *files, "--metrics", folder / "metrics.jsonl"]
    with open(folder / "messages.txt", "ab") as messages:
        process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=messages
        )
    threading.Thread(target=stream.feed, args=[process.stdin, first_line], daemon=True).start()
    return process


def require_status(process, folder, *expected):
    process.stdout.close()
    if process.wait() not in expected:
        messages = (folder / "messages.txt").read_text()[-2000:]
        raise RuntimeError(f"the trainer ended with {process.returncode}:\n{messages}")


def megabytes(process):
    return int(Path(f"/proc/{process.pid}/statm").read_text().split()[1]) * 4096 / 1e6


def unbroken(stream, folder):
    """Return its log, and its highest memory in each quarter of the rows."""
    process, peaks = start(stream, folder, "-"), [0.0] * 4

    def measure(n_lines):
        if (quarter := 4 * n_lines // (stream.n_good_rows + 1)) < 4:
            peaks[quarter] = max(peaks[quarter], megabytes(process))

    log = read_log(process.stdout, measure)
    require_status(process, folder, 0)
    return log, peaks


def broken(stream, folder, log_bytes, n_kills, seed=0):
    """Return its log, the kills that found it running, and the highest memory of any run."""
    rng, path, n_killed, peak = np.random.default_rng(seed), folder / "predictions.csv", 0, 0.0
    for size in np.sort(rng.integers(log_bytes, size=n_kills)):
        process = start(stream, folder, path)
        while process.poll() is None and not (path.exists() and path.stat().st_size >= size):
            peak = max(peak, megabytes(process))
            time.sleep(0.01)
        time.sleep(rng.random() / 100)
        number = signal.SIGKILL if rng.random() < 0.8 else signal.SIGTERM
        process.send_signal(number)
        require_status(process, folder, 0, -number, 128 + number)
        n_killed += process.returncode != 0
    require_status(start(stream, folder, path), folder, 0)
    with open(path, "rb") as file:
        return read_log(file), n_killed, peak


def state_of(folder):
    """Return the weights, all that learning goes on from, and the place in the input."""
    model = sl.load(folder / "live.sl")
    engine, arrays = model.learner.get_weights()
    weights = {name: b"".join(map(bytes, array.buffers)) for name, array in arrays.items()}
    return engine, weights, model.waiting_.to_bytes(), model.checkpoint_.rows


def soak(n_rows, n_kills, folder):
    """Return each check's name, what was found, and whether it passed."""
    stream, (one, other) = Stream(n_rows), (Path(folder, name) for name in ("unbroken", "broken"))
    one.mkdir()
    other.mkdir()
    expected, peaks = unbroken(stream, one)
    log, n_killed, peak = broken(stream, other, expected.n_bytes, n_kills)
    state, counts = state_of(other), sl.load(other / "live.sl").waiting_.counts
    changes = [
        json.loads((each / "metrics.jsonl").read_text().splitlines()[-1])["changes"]
        for each in (one, other)
    ]
    late = ", ".join(f"{counts[name]:,} {name}" for name in ("matched", "too_late", "repeated"))
    memory = f"{', '.join(f'{each:.0f}' for each in peaks)}; restarted, {peak:.0f}"
    return {
        "Kills": (n_killed, n_killed > 0),
        "Lines read": (f"{state[-1]:,}", state[-1] == stream.n_lines),
        "Late labels": (late, all(counts[name] for name in ("matched", "too_late", "repeated"))),
        "Changes detected": (f"{changes[0]}; restarted, {changes[1]}", changes[0] >= N_PERIODS - 1),
        "A prediction for each good row": (
            f"{log.n_lines - 1:,}",
            log.n_lines - 1 == stream.n_good_rows,
        ),
        "The log of an unbroken run": (f"{log.n_bytes:,} bytes", log == expected),
        "The model of an unbroken run": ("bit for bit", state == state_of(one)),
        "MB in each quarter": (memory, max(*peaks[2:], peak) <= MOST_GROWTH * max(peaks[:2])),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=4_000_000)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--folder", help="for the models and the log (the temporary one)")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=args.folder) as folder:
        checks = soak(args.rows, args.kills, folder)
    print_header("Check", "Found", "Passed")
    for name, (found, passed) in checks.items():
        print_row(name, found, "yes" if passed else "NO")
    if not all(passed for _, passed in checks.values()):
        raise SystemExit(1)


if __name__ == "__main__":
    main()
