"""`tune` on the learners that it fits again for each setting."""

import json
import shlex
from pathlib import Path

import numpy as np
import pytest

import streamlearn as sl
from streamlearn.errors import DataError, SettingsError
from streamlearn.training.splitters import fold_numbers
from tests.common.tables import call, shoppers, write_rows
from tests.common.toy_learner import SoftmaxClassifier


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "options",
    [
        "--model factor --passes 1 --bits 10 --trials 3",
        "--model factor --passes 1 --bits 10 --trials 2 --task regress --label price",
        "--model bayes --trials 8",
        "--model tree --no-prune --grid max-depth=1,none --grid min-leaf-rows=30",
        "--model forest --trees 3 --trials 3 --valid rows.csv",
        "--model boosting --trees 5 --trials 3 --task regress --label price",
        "--model softmax --passes 1",
    ],
)
def test_the_printed_command_makes_the_same_model(options):
    data = write_rows("rows.csv", shoppers(200))
    words = ["--label", "y", "-o", "best.sl", "--json", "--report", "r.html", *options.split()]
    found = json.loads(call("tune", data, *words))
    assert len({trial["loss"] for trial in found["trials"]} - {None}) > 1
    assert "Leaderboard" in Path("r.html").read_text()
    tuned = Path("best.sl").rename("tuned.sl")
    call(*shlex.split(found["command"])[1:])
    assert Path("best.sl").read_bytes() == tuned.read_bytes()


def test_a_trials_loss_is_that_of_a_plain_loop_over_the_folds():
    rng = np.random.default_rng(0)
    X, weights = rng.integers(9, size=(300, 2)), rng.uniform(0.5, 2, 300)
    y = 1000 + 50 * X[:, 0] + 80 * rng.normal(size=300)
    found = sl.tune(sl.TreeRegressor(), X, y, weights, grid={"max_depth": np.arange(1, 3)}, folds=3)
    assert len(found.trials) == 3
    for trial in found.trials:
        errors = np.empty(300)
        for test in fold_numbers(0, 0, 300, 3) == np.arange(3)[:, None]:
            model = sl.TreeRegressor(**trial.changes).fit(X[~test], y[~test], weights[~test])
            errors[test] = model.predict(X[test]) - y[test]
        assert trial.loss == pytest.approx(np.average(errors**2, weights=weights) ** 0.5, rel=1e-4)


def test_a_factor_models_loss_is_in_the_units_of_the_labels():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(600, 2)), 100 * rng.normal(size=600)
    found = sl.tune(
        sl.FactorRegressor(passes=1, bits=8), X, y, grid={"loss": ["quantile"]}, folds=2
    )
    assert all(95 < trial.loss < 120 for trial in found.trials)


def test_the_declared_values_are_tried_and_given_ones_are_kept():
    found = sl.tune(SoftmaxClassifier(passes=1), shoppers(100), label="y", folds=2)
    assert {trial.changes.get("step_size") for trial in found.trials} == {None, 0.01, 0.2}
    found = sl.tune(SoftmaxClassifier(passes=1, step_size=0.1), shoppers(100), label="y", folds=2)
    assert [trial.changes for trial in found.trials] == [{}]


def test_later_rounds_learn_more_rows_and_rescue_a_bad_setting():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(12_000, 2))
    y = X[:, 0] + rng.logistic(size=len(X)) > 0
    grid = {"var_smoothing": [1e-6, 5, 10, 20, 30]}
    best, *_, worst = sl.tune(sl.NaiveBayes(var_smoothing=100), X, y, grid=grid).trials
    assert (best.changes, best.round, worst.round) == ({"var_smoothing": 1e-6}, 2, 1)
    assert best.lead > 2
    assert best.rows == pytest.approx(9600, rel=0.02)
    assert worst.rows == pytest.approx(2400, rel=0.1)


def test_folds_test_rows_that_were_never_learnt():
    labels = np.random.default_rng(0).integers(2, size=1000)
    rows = [{"name": f"n{k}"} for k in range(1000)]
    found = sl.tune(sl.NaiveBayes(categorical=["name"]), rows, labels, trials=4)
    assert min(trial.loss for trial in found.trials) > 0.69  # a coin's is log(2)


def test_a_bad_row_is_reported_by_its_line_or_skipped_and_missing_labels_are_left_out():
    rows = shoppers(200)
    rows[9]["price"], rows[20]["y"], rows[30]["y"] = "much", "", "rare"
    data, model = write_rows("rows.csv", rows), sl.NaiveBayes(numeric=["price"])
    with pytest.raises(DataError, match=r"rows\.csv:11"):
        sl.tune(model, data, label="y", trials=2)
    found = sl.tune(model, data, label="y", trials=2, skip_bad_rows=True)
    assert found.model.summary_.rows == 198
    assert found.trials[0].rows == 4 * 198


@pytest.mark.parametrize(
    ("grid", "message"),
    [("alfa=1", "did you mean 'alpha'"), ("alpha=x", "is a number"), ("alpha=0", "--alpha must")],
)
def test_a_bad_grid_is_refused(grid, message):
    data = write_rows("rows.csv", shoppers(50))
    with pytest.raises(SettingsError, match=message):
        call("tune", data, "--label", "y", "-o", "b.sl", "--model", "bayes", "--grid", grid)
