"""A learner that no file of the package names gets the commands from its one line of registry."""

import csv
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import streamlearn as sl
from tests.common import toy_learner
from tests.common.command import ENV, ROOT
from tests.common.tables import call, evaluate, train
from tests.common.toy_learner import SoftmaxClassifier

pytestmark = pytest.mark.usefixtures("in_tmp")


def write_table(name, n_rows, seed):
    """The class is that of the largest of three numbers."""
    X = np.random.default_rng(seed).normal(size=(n_rows, 3)).round(3)
    with open(name, "w", newline="") as file:
        csv.writer(file).writerows([[*"abc", "y"], *([*x, "abc"[x.argmax()]] for x in X)])
    return name


def test_it_is_small_and_unknown_to_the_package():
    assert len(Path(toy_learner.__file__).read_text().splitlines()) < 100
    sources = (path.read_text() for path in (ROOT / "streamlearn").rglob("*.py"))
    assert not any("SoftmaxClassifier" in text or "toy_learner" in text for text in sources)


def test_train_evaluate_and_resume():
    test = write_table("test.csv", 300, 0)
    train(write_table("few.csv", 40, 1), "--model", "softmax", "--step-size", 0.1, "--passes", 1)
    before = evaluate(test)
    train(write_table("more.csv", 600, 2), "--resume", "m.sl")
    after, model = evaluate(test), sl.load("m.sl")
    assert (type(model), model.step_size) == (SoftmaxClassifier, 0.1)
    assert after["accuracy"] > 0.85
    assert after["log_loss"] < before["log_loss"] < before["baseline"]["log_loss"]


def test_the_loop_chooses_its_passes():
    model = SoftmaxClassifier(step_size=0.01).fit(write_table("rows.csv", 200, 0), label="y")
    assert model.summary_.passes > 1
    assert model.summary_.tested_on == "held-out rows"


def test_a_pipe_gives_the_model_of_a_stream_in_python():
    rows = Path(write_table("rows.csv", 300, 0)).read_bytes()
    program = "import tests.common.toy_learner; from streamlearn.cli import main; main()"
    options = [
        "train",
        "-",
        "--label",
        "y",
        "--model",
        "softmax",
        "--checkpoint-every",
        "100",
        "-o",
        "m.sl",
    ]
    subprocess.run([sys.executable, "-c", program, *options], input=rows, env=ENV, check=True)
    with open("rows.csv") as file:
        expected = SoftmaxClassifier().fit(csv.DictReader(file), label="y")
    assert_allclose(sl.load("m.sl").predict_proba("rows.csv"), expected.predict_proba("rows.csv"))


def test_tune_searches_its_declared_values():
    data = write_table("rows.csv", 300, 0)
    options = [
        "--model",
        "softmax",
        "--label",
        "y",
        "--passes",
        "1",
        "--folds",
        "2",
        "--json",
        "-o",
        "m.sl",
    ]
    found = json.loads(call("tune", data, *options))
    assert {trial["changes"].get("step_size") for trial in found["trials"]} >= {None, 0.01, 0.2}
    assert sl.load("m.sl").step_size == 0.2
