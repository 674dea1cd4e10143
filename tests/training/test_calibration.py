"""The mean prediction is the mean label, with rare classes and with labels that are mostly zero."""

import warnings

import numpy as np
import pytest
from scipy import sparse
from scipy.special import expit
from sklearn.metrics import mean_pinball_loss

import streamlearn as sl
from benchmarks.long_streams import Stream
from streamlearn.training import examples


def rare(count, seed=0):
    """Under 1% of the rows are positive."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(count, 8))
    truth = expit(X[:, 0] - X[:, 1] / 2 - 5.4)
    return X, rng.random(count) < truth


def claims(count, seed):
    rng = np.random.default_rng(seed)
    risk = rng.uniform(0, 2, count)
    return risk[:, None], (rng.random(count) < 0.03) * rng.lognormal(7 + risk, 1.2)


@pytest.mark.parametrize(
    "model",
    [
        sl.LinearClassifier(),
        sl.LinearClassifier(passes=1),
        sl.LinearClassifier(passes=3, l1=1e-6, l2=1e-5),
        sl.LinearClassifier(optimizer="ftrl"),
        sl.FactorClassifier(),
        sl.LinearClassifier(negative_rate=0.01),
        sl.LinearClassifier(negative_rate=0.01, passes=1),
        sl.LinearClassifier(negative_rate=0.01, passes=5),
        sl.LinearClassifier(negative_rate=0.01, optimizer="lbfgs"),
        sl.FactorClassifier(negative_rate=0.01),
    ],
    ids=repr,
)
def test_a_rare_class_is_predicted_as_often_as_it_occurs(model):
    X, y = rare(20_000)
    assert model.fit(X, y).predict_proba(X)[:, 1].sum() == pytest.approx(y.sum(), rel=0.02)
    new, _ = rare(20_000, seed=1)
    assert model.predict_proba(new)[:, 1].sum() == pytest.approx(y.sum(), rel=0.15)


def test_a_thinned_class_is_calibrated_from_a_sample_of_its_rows(monkeypatch):
    monkeypatch.setattr(examples, "WHOLE_SAMPLE_ROWS", 5000)
    X, y = rare(60_000)
    model = sl.LinearClassifier(negative_rate=0.01).fit(X, y)
    assert model.predict_proba(X)[:, 1].sum() == pytest.approx(y.sum(), rel=0.1)


@pytest.mark.parametrize("seed", range(3))
def test_one_pass_that_keeps_no_copy_is_calibrated_too(seed):
    stream = Stream("1%", 40, seed)
    X, y = np.tile(stream.X, (6, 1)), np.concatenate([stream.labels() for _ in range(6)])
    model = sl.LinearClassifier(passes=1, bins=True).fit(X, y)
    assert model.predict_proba(stream.X)[:, 1].mean() == pytest.approx(y.mean(), rel=0.02)


def test_an_early_overshoot_does_not_freeze_a_model_of_rare_counts():
    """The first rows' weights suit tiny values, so the next row's score is far too high."""
    stream = Stream("counts", 40)
    X, y = stream.X.copy(), stream.labels()
    X[:3], y[:3] = X[:3] / 1000, [0, 2, 1]
    rows = sparse.csr_array(np.c_[X, np.zeros((len(X), 300))])  # which are not standardised
    model = sl.LinearRegressor(loss="poisson", passes=1, shuffle=False)
    with warnings.catch_warnings(action="ignore"):  # of that row's loss
        model.fit(rows, y)
    assert stream.figures(model.predict(rows))[1] < 0.02  # a constant has 0.2


def test_several_rare_classes_are_calibrated_when_the_common_one_is_thinned():
    X, y = rare(40_000)
    labels = y * (1 + (X[:, 2] > 0))
    predicted = sl.LinearClassifier(negative_rate=0.02).fit(X, labels).predict_proba(X)
    assert predicted.sum(axis=0) == pytest.approx(np.bincount(labels), rel=0.15)


@pytest.mark.parametrize("seed", [1, 2])
@pytest.mark.parametrize(
    "model",
    [sl.LinearRegressor(), sl.LinearRegressor(loss="poisson"), sl.FactorRegressor()],
    ids=repr,
)
def test_predictions_of_a_label_that_is_mostly_zero_add_up_to_its_total(model, seed):
    X, y = claims(30_000, seed)
    assert model.fit(X, y).predict(X).sum() == pytest.approx(y.sum(), rel=0.01)


def test_the_mean_that_is_matched_is_the_weighted_one():
    X, y = claims(5000, 0)
    weights = np.where(y > 0, 1.0, 4.0)
    predicted = sl.LinearRegressor(passes=2).fit(X, y, sample_weight=weights).predict(X)
    assert predicted @ weights == pytest.approx(y @ weights, rel=0.01)


@pytest.mark.parametrize("quantile", [0.05, 0.5, 0.95])
def test_a_quantile_covers_what_it_says_on_a_small_table(quantile):
    """With so many columns, it fits the rows that it learns far more closely than new ones."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(5000, 60))
    y = 50 + X[:, :5].sum(axis=1) + rng.exponential(3, len(X))
    model = sl.LinearRegressor(loss="quantile", quantile=quantile).fit(X[:600], y[:600])
    predictions = model.predict(X[600:])
    covered = np.mean(y[600:] <= predictions)
    assert abs(covered - quantile) < 3 * np.sqrt(quantile * (1 - quantile) / 500)
    figures = sl.evaluate(model, X[600:], y[600:])
    assert figures["coverage"] == pytest.approx(covered)
    pinball = mean_pinball_loss(y[600:], predictions, alpha=quantile)
    assert figures["pinball_loss"] == pytest.approx(pinball)
    assert model.summary_.figures["pinball_loss"] == pytest.approx(pinball, rel=0.25)
