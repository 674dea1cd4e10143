"""`evaluate` for vw models, against scikit-learn's metrics of what `vw -p` writes."""

import json
from pathlib import Path

import numpy as np
import pytest
from sklearn import metrics

import streamlearn as sl
from streamlearn.errors import BadRowError, DataError, SettingsError
from streamlearn.vw.estimator import VWModel
from tests.common.command import run

pytestmark = pytest.mark.usefixtures("in_tmp")

RANDOM = np.random.default_rng(0)
X, WEIGHTS = RANDOM.normal(size=(300, 2)).round(3), RANDOM.integers(1, 4, 300)
NOISY = (X[:, 0] + RANDOM.normal(size=300)).round(3)
SIGNS, THIRDS = np.where(NOISY > 0, 1, -1), np.digitize(NOISY, [-0.5, 0.5])
LOGISTIC = "--loss_function logistic"


def measured(labels, flags, predicting="", saving="-f"):
    """Return the metrics of a model trained on these labels, and the lines that `-p` writes."""
    rows = zip(labels, WEIGHTS, X, strict=True)
    lines = [f"{y} {w} |a u:{u} |b v:{v}\n" for y, w, (u, v) in rows]
    Path("rows.vw").write_text("".join(lines) + "|a u:1\n")
    run("vw", "rows.vw", saving, "model", *flags.split())
    written = run("vw", "rows.vw", "-t", "-i", "model", "-p", "-", *predicting.split()).stdout
    found = sl.evaluate(sl.load("model"), "rows.vw", report="report.html")
    assert (found["rows"], found["unlabelled_rows"]) == (300, 1)
    return found, written.splitlines()[:-1]


def expected(metric, *arrays, **options):
    # `-p` writes six decimal places.
    return pytest.approx(metric(*arrays, sample_weight=WEIGHTS, **options), abs=1e-4)


@pytest.mark.parametrize(("labels", "saving"), [(SIGNS, "--export_vw"), (SIGNS.clip(0), "-f")])
def test_a_binary_logistic_model(labels, saving):
    found, written = measured(labels, f"{LOGISTIC} -q ab", saving=saving)
    positive = 1 / (1 + np.exp(-np.array(written, float)))
    assert found["log_loss"] == expected(metrics.log_loss, SIGNS, positive)
    assert found["auc"] == expected(metrics.roc_auc_score, SIGNS, positive)
    assert found["recall"] == expected(metrics.recall_score, SIGNS > 0, positive > 0.5)
    assert json.loads(run("evaluate", "model", "rows.vw", "--json").stdout) == found
    assert "Calibration" in Path("report.html").read_text()


@pytest.mark.parametrize(
    ("labels", "flags", "link"),
    [(NOISY, "", np.array), (THIRDS, "--loss_function poisson", np.exp)],
)
def test_a_regressor(labels, flags, link):
    found, written = measured(labels, flags)
    predictions = link(np.array(written, float))
    assert found["rmse"] == expected(metrics.root_mean_squared_error, labels, predictions)
    assert found["mae"] == expected(metrics.mean_absolute_error, labels, predictions)
    assert found["r2"] == expected(metrics.r2_score, labels, predictions)


@pytest.mark.parametrize(("first", "saving"), [(0, "-f"), (1, "--export_vw")])
def test_one_against_all_with_probabilities(first, saving):
    found, written = measured(THIRDS + first, f"--oaa 3 {LOGISTIC}", "--probabilities", saving)
    each = np.array([[pair.split(":")[1] for pair in line.split()] for line in written], float)
    each /= each.sum(axis=1, keepdims=True)
    assert found["classes"] == [str(first + k) for k in range(3)]
    assert found["log_loss"] == expected(metrics.log_loss, THIRDS, each)
    assert found["auc"] == expected(metrics.roc_auc_score, THIRDS, each, multi_class="ovr")


@pytest.mark.parametrize(
    ("labels", "flags"),
    [
        (SIGNS, "--binary --loss_function hinge"),
        (np.array(["low", "mid", "top"])[THIRDS], "--oaa 3 --named_labels top,low,mid"),
    ],
)
def test_a_classifier_without_probabilities_has_no_log_loss(labels, flags):
    found, written = measured(labels, flags)
    confusion = metrics.confusion_matrix(
        labels.astype(str), written, labels=found["classes"], sample_weight=WEIGHTS
    )
    assert found["confusion"] == confusion.tolist()
    assert found["log_loss"] is None
    printed = run("evaluate", "model", "rows.vw", "--report", "page.html").stdout
    assert "accuracy" in printed
    assert "log loss" not in printed
    page = Path("page.html").read_text()
    assert "ROC" in page
    assert "Calibration" not in page


def test_what_a_vw_model_cannot_measure_is_refused():
    model = VWModel("--oaa 2").partial_fit(["1 | a", "2 | b"] * 9)
    assert sl.evaluate(model, ["1 | a", "1 | b"])["accuracy"] == 0.5
    with pytest.raises(SettingsError, match="by its own flags"):
        sl.evaluate(model, ["| a"], [1])
    with pytest.raises(SettingsError, match="by its own flags"):
        sl.evaluate(model, ["1 | a"], separator=";")
    with pytest.raises(DataError, match="no row with a label"):
        sl.evaluate(model, ["| a"])
    for label in 0, 3:
        with pytest.raises(BadRowError, match=f"lines:2.*found .?{label}"):
            sl.evaluate(model, ["1 | a", f"{label} | a"])
