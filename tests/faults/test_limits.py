"""Past a limit of docs/limits.md the refusal is quick and clear, and below it the cost is modest.

Each run has a cap on memory and on processor time. The latter is many times what the run needs,
and far below what work that grows with the square would take.
"""

import gzip
import json
import resource
import sys
from pathlib import Path

import pytest

import streamlearn as sl
from streamlearn.errors import ModelFileError
from streamlearn.io.model_file import MAX_HEADER_BYTES
from tests.faults.commands import each_command, files
from tests.faults.process import run

pytestmark = [
    pytest.mark.usefixtures("with_samples"),
    pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_DATA"),
]
MB = 1 << 20


def capped(seconds=8, megabytes=1024):
    return {"limits": {resource.RLIMIT_CPU: seconds}, "memory": megabytes * MB}


def table(n_columns, n_rows=6):
    rows = ([(r * c + r) % 7 + 0.5 for c in range(n_columns - 1)] for r in range(n_rows))
    lines = (f"{r % 2}," + ",".join(map(str, row)) for r, row in enumerate(rows))
    return "\n".join(["y," + ",".join(f"c{c}" for c in range(n_columns - 1)), *lines, ""])


def classes(count):
    return "y,x\n" + "".join(f"k{i % count},{i % 5}\n" for i in range(2 * count))


def words(count):
    return " ".join(f"w{i}" for i in range(count))


@each_command(lambda command: command.name in ("vw", "linear", "predict", "cluster", "forecast"))
def test_a_line_of_gigabytes_is_refused_without_being_read(command):
    Path(command.data).write_bytes(gzip.compress(b"ab " * MB) * 2000)
    assert "longer than" in command.refusal(**capped())


PAST = {
    "columns": (lambda: table(100_001, 2), "describe rows", "more than 100,000 columns"),
    "cells": (lambda: ("a," * 20_000_000 + "\n") * 2, "describe rows", "more than 100,000 columns"),
    "keys": (
        lambda: json.dumps(dict.fromkeys(words(300_000).split(), 1)),
        "describe rows",
        "more than 2,000 different keys",
    ),
    "classes": (lambda: classes(10_001), "train rows --label y -o m", "more than 10,000 classes"),
    "oaa": (lambda: "1 | a\n", "vw rows --oaa 65537", "65"),
    "crossing": (
        lambda: f"y,t\n0,{words(3000)}\n1,a\n",
        "train rows --label y --text t --cross t:t:t -o m",
        "over 250,000,000 features",
    ),
    "f65-crossing": (lambda: f"1 | {words(9999)}\n", "vw rows --cubic :::", "is the limit"),
    "f67-bits": (lambda: table(3), "train rows --label y --bits 32 -o m", "from 1 to 31"),
    "f67-memory": (lambda: table(3), "train rows --label y --bits 31 -o m", "needs 32.0 GiB"),
    "terms": (
        lambda: table(1500, 40),
        "train rows --label y --optimizer newton -o m",
        "1,000 terms",
    ),
    "clusters": (lambda: table(3), "cluster rows -k 65537", "65,536"),
    "order": (lambda: table(3), "forecast rows --column c0 --order 51,0,0", "50"),
    "horizon": (lambda: table(3), "forecast rows --column c0 --horizon 1000001", "1,000,000"),
}


@pytest.mark.parametrize("limit", PAST)
def test_past_a_limit_the_message_names_it(limit):
    content, line, message = PAST[limit]
    Path("rows").write_text(content())
    done = run(line.split(), **capped(4, 3000 if "newton" in line else 1024))
    assert done.status in (1, 2)
    assert message in done.stderr


def test_a_header_past_the_limit_is_not_written(monkeypatch):
    before, model = files(), sl.load("linear.sl")
    monkeypatch.setattr("streamlearn.io.model_file.MAX_HEADER_BYTES", 500)
    with pytest.raises(ModelFileError, match="over 500 bytes"):
        model.save("linear.sl")
    assert files() == before


def test_a_model_that_claims_a_vast_header_is_refused():
    with open("vast.sl", "wb") as file:
        file.write((2 * MAX_HEADER_BYTES).to_bytes(8, "little") + b'{"__metadata__":')
        file.truncate(3 * MAX_HEADER_BYTES)
    done = run(["predict", "vast.sl", "d.csv"], **capped(megabytes=50))
    assert (done.status, "vast.sl: cannot load" in done.stderr) == (1, True)


LEARNERS = ["train rows --label y --passes 1", "train rows --label y --model bayes"]
BELOW = {
    "columns": (lambda: table(30_000), [LEARNERS[0], "cluster rows -k 2"], 500),
    "classes": (lambda: classes(10_000), [f"{LEARNERS[0]} --bits 4", LEARNERS[1]], 500),
    "f53-line": (lambda: "y,t\n0,a b\n1," + "some longer words " * (2 * MB) + "\n", LEARNERS, 1500),
}


@pytest.mark.parametrize("size", BELOW)
@pytest.mark.slow
def test_below_the_limits_models_learn_and_predict_within_the_caps(size):
    content, lines, megabytes = BELOW[size]
    Path("rows").write_text(content())
    Path("few").write_text("".join(Path("rows").read_text().splitlines(True)[:20]))
    for line in lines:
        for step in f"{line} -o model --threads 1", "predict model few -o out --threads 1":
            done = run(step.split(), **capped(15, megabytes))
            assert done.status == 0, (step, done.stderr)
