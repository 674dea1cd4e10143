"""Runs Vowpal Wabbit and `streamlearn vw` on the same flags, in this process, to compare them."""

import contextlib
import io
import re
import shlex
from pathlib import Path

import numpy as np
import vowpalwabbit

from streamlearn.cli import vw as command


def split(flags):
    return shlex.split(flags) if isinstance(flags, str) else [str(word) for word in flags]


def ours(flags):
    """Returns what was printed on standard error."""
    with contextlib.redirect_stderr(io.StringIO()) as log:
        command.main(split(flags))
    return log.getvalue()


def theirs(flags):
    """Returns the progress table and summary. The data must be given with -d."""
    workspace = vowpalwabbit.Workspace(arg_list=split(flags), enable_logging=True)
    workspace.finish()
    return "\n".join(workspace.get_driver_output())


def numbers(path):
    """The first word of each line."""
    return np.array([float(line.split()[0]) for line in Path(path).read_bytes().splitlines()])


def predictions(program, flags):
    program([*split(flags), "-p", "predicted.txt"])
    return numbers("predicted.txt")


def deviation(found, expected):
    """The largest difference, relative where the expected value is above 1."""
    assert len(found) == len(expected) > 0
    return np.max(np.abs(found - expected) / np.maximum(1, np.abs(expected)))


def summary(log):
    return dict(re.findall(r"^(.+?) = (.*)$", log.partition("finished run")[2], re.MULTILINE))


def table(log):
    return [line for line in log.splitlines() if re.match(r"(\S+ +){2}\d+ +\d+\.\d ", line)]
