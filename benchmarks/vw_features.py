"""The further flags of `streamlearn vw` beside Vowpal Wabbit, and the daemon beside a file.

python -m benchmarks.vw_features [--rounds N] [--ours-only] [CASE ...]
python -m benchmarks.vw_features daemon
"""

import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks import vw_inputs as inputs
from benchmarks.timing import INPUTS, alternate, print_header, print_row, run_call, run_process
from benchmarks.vw import PROGRAMS, Case, main


def topics(rng, n):
    """Twenty classes, each with its own favourites among 30 words a row."""
    classes = rng.integers(0, 20, n)
    words = inputs.vocabulary("{word}", 50_000, 0).tokens
    ranks = (50_000 ** rng.random((30, n))).astype(np.int64) - 1
    ranks[:6] = (ranks[:6] + 997 * classes) % 50_000
    labels = pa.array(classes + 1).cast("string")
    return pc.binary_join_element_wise(labels, "|w", *map(words.take, ranks), " ")


def _namespaces(rng, n, names, sizes):
    parts = []
    for name in names:
        parts.append(f"|{name}")
        for k, size in enumerate(sizes):
            parts.append(inputs.vocabulary(f"{name}{k}_{{rank}}", size, k).draw(rng, n))
    return inputs.lines(rng, parts)


def ratings(rng, n):
    """A user and an item."""
    return _namespaces(rng, n, "ui", [20_000])


def profiles(rng, n):
    """A user, an item and a context, with four tokens each."""
    return _namespaces(rng, n, "uic", [20_000, 300, 50, 7])


CASES = {
    "oaa": Case(topics, 400_000, "--oaa 20 -b 22"),
    "ngram": Case(inputs.repeated_words, 400_000, "--ngram 2"),
    "ftrl": Case(inputs.clicks, 1_000_000, "--ftrl -b 22"),
    "coin": Case(inputs.clicks, 1_000_000, "--coin -b 22"),
    "cubic": Case(profiles, 1_500_000, "--cubic uic"),
    "lrq": Case(ratings, 2_000_000, "--lrq ui10 -b 20 -l 0.05"),
    "lrq-wide": Case(profiles, 1_500_000, "--lrq ui4 -b 20 -l 0.05"),
    "invert_hash": Case(inputs.clicks, 300_000, f"--invert_hash {INPUTS}/names.txt"),
}


@contextmanager
def daemon(flags):
    """Gives the port of our daemon, on loopback."""
    with tempfile.TemporaryDirectory() as folder:
        port = Path(folder, "port")
        command = [*PROGRAMS["ours"], "--daemon", "--foreground", "--port", "0"]
        with subprocess.Popen([*command, "--port_file", port, *flags]) as process:
            try:
                while not port.exists() and process.poll() is None:
                    time.sleep(0.01)
                yield int(port.read_text())
            finally:
                process.terminate()


def pipeline(port, path, replies):
    def send():
        with open(path, "rb") as file:
            client.sendfile(file)
        client.shutdown(socket.SHUT_WR)

    with socket.create_connection(("127.0.0.1", port)) as client, ThreadPoolExecutor() as pool:
        pool.submit(send)
        replies[:] = iter(partial(client.recv, 1 << 20), b"")


def line_by_line(port, lines):
    with socket.create_connection(("127.0.0.1", port)) as client:
        for line in lines:
            client.sendall(line)
            client.recv(1 << 10)


def compare_daemon():
    print_header("Input", "Rows", "File s", "Daemon s", "Daemon's speed", "Round trip, µs")
    for shape, rows in [(inputs.clicks, 1_000_000), (profiles, 1_500_000)]:
        path, model, scored = inputs.vw_file(shape, rows), INPUTS / "served", INPUTS / "scored"
        run_process([*PROGRAMS["ours"], path, "--loss_function", "logistic", "-f", model])
        flags, replies = ["--quiet", "-t", "-i", model], []
        with daemon(flags) as port, open(path, "rb") as file:
            contenders = {
                "file": partial(run_process, [*PROGRAMS["ours"], *flags, path, "-p", scored]),
                "daemon": partial(run_call, partial(pipeline, port, path, replies)),
            }
            on_file, served = (run.seconds for run in alternate(contenders, 3).values())
            lines = [file.readline() for _ in range(5000)]
            trip = run_call(partial(line_by_line, port, lines)).seconds / len(lines)
        if b"".join(replies) != scored.read_bytes():
            raise SystemExit("the daemon's replies differ from the file's predictions")
        times = f"{on_file:.2f}", f"{served:.2f}", f"{on_file / served:.2f}x", f"{trip * 1e6:.0f}"
        print_row(shape.__name__, f"{rows:,}", *times)


if __name__ == "__main__":
    if sys.argv[1:] != ["daemon"]:
        main(CASES)
    if sys.argv[1:] in ([], ["daemon"]):
        compare_daemon()
