"""Runs the command in a process of its own, forked from one that has already imported it."""

import multiprocessing
import os
import resource
import signal
import sys
from contextlib import suppress
from multiprocessing.connection import wait
from typing import NamedTuple
from unittest.mock import patch

from streamlearn import cli
from tests.common.command import ROOT

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(
    [
        __name__,
        *(f"streamlearn.cli.{name}" for name in cli.COMMANDS),
        *(
            "streamlearn.models.linear.estimator",
            "streamlearn.models.naive_bayes.estimator",
            "charset_normalizer",
        ),
        *("scipy.optimize", "scipy.special", "matplotlib.figure", "pytest"),
    ]
)


class Done(NamedTuple):
    status: int
    stdout: bytes
    stderr: str


class Process:
    """`stdin` and `stdout` may name files. `limits` are by resource, and `memory` is what it may
    take beyond the start. Past its limit on a file's size, one that is `fragile` dies at once."""

    def __init__(self, words, **options):
        pipes = [_FORKS.Pipe(duplex=False) for _ in range(2)]
        self.stdout, self.stderr = (reader for reader, _ in pipes)
        writers = [writer for _, writer in pipes]
        if options.pop("unread", False):
            self.stdout.close()
        arguments = (list(map(str, words)), os.getcwd(), writers)
        self._process = _FORKS.Process(target=_main, args=arguments, kwargs=options)
        with patch.dict(os.environ, PYTHONPATH=str(ROOT), OPENBLAS_NUM_THREADS="1"):
            self._process.start()  # and with it, the first time, the process to fork from
        for writer in writers:
            writer.close()

    def send_signal(self, number):
        if self.is_alive():
            with suppress(ProcessLookupError):
                os.kill(self._process.pid, number)

    def is_alive(self):
        return self._process.is_alive()

    def finish(self, patience=60):
        texts = {self.stdout: b"", self.stderr: b""}
        unfinished = [pipe for pipe in texts if not pipe.closed]
        while unfinished:
            if not (ready := wait(unfinished, patience)):
                self._process.kill()
                raise TimeoutError(texts[self.stderr].decode())
            for pipe in ready:
                texts[pipe] += (data := os.read(pipe.fileno(), 1 << 16))
                if not data:
                    unfinished.remove(pipe)
        self._process.join()
        done = Done(self._process.exitcode, texts[self.stdout], texts[self.stderr].decode())
        assert "Traceback" not in done.stderr, done.stderr
        return done


def run(words, **options):
    return Process(words, **options).finish()


def _main(words, folder, pipes, stdin=os.devnull, stdout=None, limits=(), memory=0, fragile=False):
    os.chdir(folder)
    os.environ["TMPDIR"] = folder  # where the tests look for anything left behind
    os.dup2(os.open(stdin, os.O_RDONLY), 0)
    os.dup2(os.open(stdout, os.O_WRONLY) if stdout else pipes[0].fileno(), 1)
    os.dup2(pipes[1].fileno(), 2)
    sys.stdin = open(0, closefd=False)  # noqa: SIM115
    sys.stdout, sys.stderr = (open(fd, "w", closefd=False) for fd in (1, 2))  # noqa: SIM115
    limits = {resource.RLIMIT_CORE: 0, **dict(limits)}
    if memory:
        with open("/proc/self/statm") as sizes:
            held = int(sizes.read().split()[5]) * resource.getpagesize()
        limits[resource.RLIMIT_DATA] = held + memory
    for kind, amount in limits.items():
        resource.setrlimit(kind, (amount, amount))
    if fragile:
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    cli.main(words)
