"""Prediction intervals. tests/models/base/test_learners.py checks every regressor's coverage."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import streamlearn as sl
from streamlearn.cli import predict as command
from streamlearn.errors import SettingsError
from streamlearn.io.batch_arrays import DenseBatch, rows_of
from streamlearn.training.intervals import MOST_ROWS, HeldOut

SAVED = Path(__file__).parents[1] / "saved" / "models"


def line(n_rows, seed, noise=1.0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 3))
    return X, 10 + X @ [2, -1, 0] + noise * rng.normal(size=n_rows)


def coverage(model, X, y):
    lower, upper = model.predict_interval(X)
    return np.mean((lower <= y) & (y <= upper))


def test_even_noise_gives_the_normal_interval():
    lower, upper = sl.LinearRegressor().fit(*line(20_000, 0)).predict_interval(line(100, 1)[0])
    assert_allclose(upper - lower, 2 * 1.645, rtol=0.1)


@pytest.mark.parametrize("noise", [0.2, 5])
@pytest.mark.parametrize("method", ["partial_fit", "fit"])
def test_intervals_follow_a_change_in_the_noise(method, noise):
    model = sl.LinearRegressor(warm_start=True).fit(*line(30_000, 0))
    assert abs(coverage(model, *line(3000, 2, noise)) - 0.9) > 0.09
    getattr(model, method)(*line(12_000, 1, noise))
    assert abs(coverage(model, *line(3000, 2, noise)) - 0.9) < 0.04


def test_intervals_are_the_same_however_the_rows_are_cut_into_calls():
    X, y = line(3000, 0)
    whole, by_row = sl.LinearRegressor().partial_fit(X, y), sl.LinearRegressor()
    for row, label in zip(X, y, strict=True):
        by_row.learn_one(row, label)
    assert_allclose(by_row.predict_interval(X[:20]), whole.predict_interval(X[:20]), rtol=1e-5)


@pytest.mark.parametrize("params", [{"optimizer": "lbfgs", "l2": 1e-6}, {"passes": 40}])
def test_a_model_that_overfits_does_not_take_its_training_errors_for_real_ones(params):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(3000, 200)), rng.normal(size=3000)
    model = sl.LinearRegressor(**params).fit(X[:500], y[:500])
    assert coverage(model, X[500:], y[500:]) > 0.82  # its training errors would cover 0.65


def test_a_merged_model_has_intervals():
    first = sl.LinearRegressor().fit(*line(5000, 0))
    merged = sl.merge([first, sl.LinearRegressor().fit(*line(5000, 1), schema_from=first)])
    assert abs(coverage(merged, *line(3000, 2)) - 0.9) < 0.04


def test_the_command_writes_the_same_intervals(in_tmp):
    X, y = line(500, 0)
    pd.DataFrame(X).add_prefix("x").assign(y=y).to_csv("rows.csv", index=False)
    (model := sl.LinearRegressor().fit("rows.csv", label="y")).save("m.sl")
    command.main(["m.sl", "rows.csv", "--interval", "0.8", "-o", "out.csv", "--quiet"])
    written = pd.read_csv("out.csv")
    assert list(written) == ["prediction", "lower", "upper"]
    expected = model.predict("rows.csv"), *model.predict_interval("rows.csv", 0.8)
    assert_allclose(written.T, expected, rtol=1e-6)
    with pytest.raises(SettingsError, match="needs a regression, not a LinearClassifier"):
        sl.predict(sl.LinearClassifier().fit(X, y > 10), "rows.csv", "out.csv", interval=0.9)


@pytest.mark.parametrize(
    ("level", "message"),
    [(90, "between 0 and 1"), ("0.9", "between 0 and 1"), (0.999, "needs 999 errors")],
)
def test_a_level_that_cannot_be_met_is_refused(level, message):
    X, y = line(200, 0)
    with pytest.raises(SettingsError, match=message):
        sl.LinearRegressor().fit(X, y).predict_interval(X, level)


def test_a_model_of_an_earlier_release_says_that_it_has_none():
    models = [sl.load(path) for path in sorted(SAVED.glob("*regressor-0.[12].sl"))]
    assert models
    for model in models:
        with pytest.raises(SettingsError, match=r"saved before version 0\.3"):
            model.predict_interval([dict.fromkeys(model.schema_.names())])


def test_the_sample_of_the_holdout_is_bounded_fair_and_can_be_sent():
    sample = HeldOut()
    for first in range(0, 100_000, 5000):
        batch = DenseBatch(np.zeros((5000, 1)))
        batch.rows["label"], batch.rows["weight"] = np.arange(first, first + 5000), 1
        sample.update(batch, -batch.rows["label"])
    batch, predictions = pickle.loads(pickle.dumps(sample)).shuffled()
    assert len(batch) == MOST_ROWS
    assert_array_equal(rows_of(batch)["label"], -predictions)
    assert abs(predictions.mean() + 50_000) < 1500  # five standard errors
