"""`--schema-from` and `streamlearn merge`, as a user runs them."""

import json
import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose

import streamlearn as sl
from tests.common.command import ROOT, run

CUSTOMERS = ROOT / "examples" / "customers.csv"


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parts")
    header, *lines = CUSTOMERS.read_text().splitlines(keepends=True)
    for number in range(2):
        (folder / f"{number}.csv").write_text(header + "".join(lines[number::2]))
    return folder


def merged(parts, command, first, *options):
    paths = [parts / f"{first}{number}.sl" for number in range(2)]
    run(command, parts / "0.csv", *options, "-o", paths[0])
    run(command, parts / "1.csv", "--schema-from", paths[0], "-o", paths[1])
    run("merge", *paths, "-o", output := parts / f"{first}.sl")
    return output


def test_linear_shards_inherit_the_settings_and_the_merged_model_resumes(parts):
    model = merged(parts, "train", "linear", "--label", "left", "--optimizer", "ftrl")
    report = json.loads(run("evaluate", model, CUSTOMERS, "--json").stdout)
    assert report["log_loss"] < 0.9 * report["baseline"]["log_loss"]
    assert "monthly_bill" in run("explain", model).stdout
    run("train", CUSTOMERS, "--resume", model, "-o", model)


def test_bayes(parts):
    model = sl.load(merged(parts, "train", "bayes", "--label", "left", "--model", "bayes"))
    whole = sl.NaiveBayes().fit(CUSTOMERS, label="left")
    assert_allclose(model.predict_proba(CUSTOMERS), whole.predict_proba(CUSTOMERS), atol=1e-9)


@pytest.mark.parametrize("option", ["--schema-from", "--resume"])
@pytest.mark.parametrize("kind", ["linear", "bayes"])
def test_an_input_cannot_become_the_label(parts, tmp_path, kind, option):
    first, second = tmp_path / "first.sl", tmp_path / "second.sl"
    run("train", parts / "0.csv", "--label", "left", "--model", kind, "-o", first)
    result = run("train", parts / "1.csv", option, first, "--label", "Plan", "-o", second, status=2)
    assert "one of this model's inputs" in result.stderr
    assert not second.exists()


def test_kmeans(parts):
    model = sl.load(merged(parts, "cluster", "centres", "-k", 3, "--standardize"))
    whole = sl.KMeans(3, standardize=True).fit(CUSTOMERS)
    assert -model.score(CUSTOMERS) < 1.02 * whole.inertia_


def test_rows_never_count_twice_and_a_refusal_loses_nothing(tmp_path):
    a, b, copy, output = (tmp_path / f"{name}.sl" for name in ("a", "b", "copy", "output"))
    sl.NaiveBayes().fit(np.eye(4), [0, 1, 0, 1]).save(a)
    sl.KMeans(2).fit(np.eye(4)).save(b)
    shutil.copy(a, copy)
    output.write_bytes(b"earlier")
    for models, status, reason in [
        ([a, a], 1, "given twice"),
        ([a, copy], 1, f"the same model as {a}"),
        ([a, output], 2, "is also an input"),
        ([a, b], 1, f"{b} does not fit with {a}: it is a KMeans"),
    ]:
        assert reason in run("merge", *models, "-o", output, status=status).stderr
    refused = run("train", CUSTOMERS, "--schema-from", b, "-o", output, status=2)
    assert "does not predict a label" in refused.stderr
    assert output.read_bytes() == b"earlier"
