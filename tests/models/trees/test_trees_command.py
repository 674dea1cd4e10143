"""Trees from the command line."""

import csv
import io
import json
from pathlib import Path

import pytest

import streamlearn as sl
from streamlearn.cli import _dispatch as main
from streamlearn.errors import StreamlearnError
from tests.common.command import ROOT, run

EXAMPLES = ROOT / "examples"
OLD, NEW = str(EXAMPLES / "customers.csv"), str(EXAMPLES / "new_customers.csv")
TRAIN = ["train", OLD, "--label", "left", "--quiet", "-o", "m.sl", "--model"]


@pytest.fixture
def printed(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)

    def call(*words):
        main(words)
        return capfd.readouterr().out

    return call


@pytest.mark.parametrize("family", ["tree", "forest", "boosting"])
def test_the_commands_give_what_python_gives(family, printed):
    printed(*TRAIN, family, "--max-depth", "5", "--seed", "3", "--valid", NEW, "--threads", "2")
    model = getattr(sl, f"{family.title()}Classifier")(max_depth=5, seed=3, threads=1)
    model.fit(OLD, label="left", valid=NEW)
    rows = list(csv.DictReader(io.StringIO(printed("predict", "m.sl", NEW))))
    assert [float(row["p_yes"]) for row in rows] == pytest.approx(model.predict_proba(NEW)[:, 1])

    figures = json.loads(printed("evaluate", "m.sl", NEW, "--json", "--report", "report.html"))
    assert figures["log_loss"] < figures["baseline"]["log_loss"]
    page = Path("report.html").read_text()
    assert "Top columns" in page
    assert ("Learning curve" in page) == (family == "boosting")

    found = json.loads(printed("explain", "m.sl", "--json"))
    assert found["columns"] == model.explain().columns
    assert ("rules" in found) == (family == "tree")
    listed = csv.DictReader(io.StringIO(printed("explain", "m.sl", "--csv")))
    assert [row["column"] for row in listed] == list(found["columns"])


def test_a_pipe_gives_the_rules_that_its_file_gives(printed):
    printed(*TRAIN, "tree")
    run("train", "-", *TRAIN[2:], "tree", "-o", "piped.sl", stdin=Path(OLD).read_bytes())
    assert printed("explain", "piped.sl") == printed("explain", "m.sl")
    assert printed("explain", "m.sl", "--depth", "1").startswith(sl.load("m.sl").rules(1) + "\n\n")


def test_vw_text_is_learnt_and_its_features_are_named(printed):
    Path("d.vw").write_text("1 |a size:3 red\n-1 |a size:3\n-1 |a size:1 red\n" * 5)
    printed("train", "d.vw", "--model", "tree", "--quiet", "-o", "m.sl")
    assert {"a^red is present", "a^size > 2"} <= {
        line.lstrip("| ").partition(":")[0] for line in printed("explain", "m.sl").splitlines()
    }
    assert sl.load("m.sl").predict_one("|a red size:4") == 1


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        ([*TRAIN, "tree", "--trees", "5"], "--trees is not for a TreeClassifier"),
        ([*TRAIN, "forest", "--passes", "2"], "--passes is not for"),
        ([*TRAIN, "boosting", "--l2", "cv"], "--l2: expected a number"),
        ([*TRAIN, "forest", "--checkpoint-every", "5"], "all the rows at once"),
        ([*TRAIN, "boosting", "--predictions", "p.csv"], "all the rows at once"),
        (["train", OLD, "--resume", "m.sl", "-o", "n.sl"], "all the rows at once"),
        (["merge", "m.sl", "m.sl", "-o", "n.sl"], "all the rows at once"),
        (["explain", "m.sl", "--depth", "2"], "a single tree"),
    ],
)
def test_what_does_not_apply_is_refused_with_the_reason(words, reason, printed):
    printed(*TRAIN, "forest", "--trees", "2")
    with pytest.raises(StreamlearnError, match=reason):
        printed(*words)
