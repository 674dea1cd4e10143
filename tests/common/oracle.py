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


def as_vw(flags):
    """`ours` with VW's own step, for comparing digits."""
    return ours([*split(flags), "--approximate_step"])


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


def assert_same_text(found, expected):
    """The same words, and the same numbers among them to within 1e-4."""
    number = r"(-?\d+(?:\.\d+)?(?:e[-+]\d+)?)"
    found, expected = re.split(number, f"{found} 0"), re.split(number, f"{expected} 0")
    assert found[::2] == expected[::2]
    assert deviation(np.array(found[1::2], float), np.array(expected[1::2], float)) < 1e-4


def written(program, flags, option="-p"):
    program([*split(flags), option, "written.txt"])
    return Path("written.txt").read_text("latin-1")


def assert_same_run(flags, their_flags=None):
    """The same predictions, average loss and number of features."""
    logs = (
        as_vw([*split(flags), "-p", "ours.txt"]),
        theirs([*split(their_flags or flags), "-p", "vw.txt"]),
    )
    assert_same_text(Path("ours.txt").read_text(), Path("vw.txt").read_text())
    found, expected = map(summary, logs)
    for name in ("average loss", "total feature number", "average multiclass log loss"):
        if re.search(r"\d", expected.get(name, "")):
            assert_same_text(found[name], expected[name])


def assert_same_decisions(flags):
    """The same predictions and average loss."""
    logs = as_vw(f"{flags} -p ours.txt"), theirs(f"{flags} -p vw.txt")
    assert_same_text(Path("ours.txt").read_text(), Path("vw.txt").read_text())
    assert_same_text(*(summary(log)["average loss"] for log in logs))
