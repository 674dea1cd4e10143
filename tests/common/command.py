"""Runs the command as a user does, in a process of its own."""

import os
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).parents[2]
COMMAND = [sys.executable, "-m", "streamlearn"]
ENV = {**os.environ, "PYTHONPATH": str(ROOT)}


def start(*args, **options):
    return subprocess.Popen([*COMMAND, *map(str, args)], **{"env": ENV, **options})


def run(*args, stdin=b"", status=0, env=None, **options):
    """Return the finished process, having checked its status and that it left no traceback."""
    done = subprocess.run(
        [*COMMAND, *map(str, args)],
        input=stdin.encode() if isinstance(stdin, str) else stdin,
        capture_output=True,
        env={**ENV, **(env or {})},
        timeout=300,
        **options,
    )
    done.stdout, done.stderr = (
        text.decode(errors="replace") for text in (done.stdout, done.stderr)
    )
    assert "Traceback" not in done.stderr, done.stderr
    assert done.returncode == status, done.stderr
    return done


@contextmanager
def running(*args, **options):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with start(*args, **pipes | options) as process:
        try:
            yield process
        finally:
            process.kill()


def send(process, data):
    process.stdin.write(data)
    process.stdin.flush()


def wait_for(condition):
    """Wait until a call returns true, or until a file of that name exists."""
    deadline = time.monotonic() + 60
    while not (condition() if callable(condition) else Path(condition).exists()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
