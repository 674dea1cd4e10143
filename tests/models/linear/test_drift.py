"""The online rule: short forms of benchmarks/drift.py, and the rule's state."""

import math
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import streamlearn as sl
from benchmarks.drift import AFTER, FAMILIES, after_change, changing, log_loss, rows_to_recover
from streamlearn.errors import SettingsError

pytestmark = pytest.mark.filterwarnings("ignore:.*worse than a constant")
CLASSIFIERS = [sl.LinearClassifier, sl.FactorClassifier]


def drift_of(model):
    return model.learner.engine.learner.drift


def logistic_rows(n_rows, intercept, seed=0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(n_rows, 3))
    shares = 1 / (1 + np.exp(-intercept - X @ [0.6, -0.6, 0.3]))
    return X, random.random(n_rows) < shares, shares


@pytest.mark.parametrize("regression", [False, True])
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("path", ["learn_one", "pipe", "after fit", "warm_start"])
def test_an_old_model_recovers_from_an_abrupt_change(path, family, regression):
    table = changing(30_000, regression, seed=0)
    predictions = after_change(path, family, regression, table)
    assert rows_to_recover(predictions, table["y"][-AFTER:]) <= (500 if regression else 1500)


def test_several_classes_recover_too_and_the_change_is_counted_once():
    random = np.random.default_rng(0)
    X, weights = random.normal(size=(52_500, 6)), random.normal(size=(6, 4))
    y = (X @ weights + random.gumbel(size=(len(X), 4)) / 4).argmax(axis=1)
    model = sl.LinearClassifier().partial_fit(X[:50_000], y[:50_000])
    before = model.score(X[-1000:], y[-1000:])
    assert drift_of(model)["changes"] == 0
    model.partial_fit(X[50_000:-1000], (y[50_000:-1000] + 1) % 4)
    assert model.score(X[-1000:], (y[-1000:] + 1) % 4) > before - 0.05
    assert drift_of(model)["changes"] == 1


@pytest.mark.parametrize("intercept", [0, -7])
@pytest.mark.parametrize("kind", CLASSIFIERS)
def test_watching_steady_data_costs_nothing(kind, intercept):
    X, y, _ = logistic_rows(400_000, intercept)
    tests, _, shares = logistic_rows(20_000, intercept, seed=1)
    models = [kind(half_life=life).partial_fit(X, y) for life in (None, math.inf)]
    found = [model.predict_proba(tests) for model in models]
    losses = [-(shares * np.log(p[:, 1]) + (1 - shares) * np.log(p[:, 0])).mean() for p in found]
    assert losses[0] < 1.005 * losses[1]
    assert drift_of(models[0])["changes"] == 0


def test_shuffled_passes_raise_no_alarm():
    table = changing(4000, False, seed=0)
    assert drift_of(sl.LinearClassifier().fit(table, label="y"))["alarms"] == 0


@pytest.mark.parametrize("half_life", [None, 20])
@pytest.mark.parametrize("kind", CLASSIFIERS)
def test_cutting_and_saving_change_nothing_through_alarms(kind, half_life):
    table = changing(2000, False, seed=0)
    table["day"] = pd.date_range("2024-01-01", periods=len(table), freq="h").astype(str)
    whole = kind(half_life=half_life).partial_fit(table, label="y")
    model = kind(half_life=half_life)
    for first in range(0, len(table), 701):
        model = pickle.loads(pickle.dumps(model.partial_fit(table[first:][:701], label="y")))
    assert_array_equal(model.predict_proba(table), whole.predict_proba(table))
    assert half_life or drift_of(model)["alarms"]


def test_a_half_life_discounts_the_sums_of_a_plain_loop():
    """With the intercept alone, over enough rows for the stored sums to be rescaled."""
    y = np.random.default_rng(0).random(100_000) < 0.3
    model = sl.LinearClassifier(half_life=1000, learning_rate=0.01)
    model.partial_fit(np.zeros((len(y), 1)), y, classes=[False, True])
    weight = squares = 0.0
    for label in y.tolist():
        slope = 1 / (1 + math.exp(-weight)) - label
        squares = squares * 0.5 ** (1 / 1000) + slope**2
        weight -= 0.01 * slope / math.sqrt(squares)
    assert_allclose(model.decision_function([[0.0]]), weight, atol=1e-3)  # the step is invariant


@pytest.mark.parametrize(
    "params", [{"half_life": 0}, {"half_life": "1"}, {"half_life": 9, "optimizer": "ftrl"}]
)
def test_a_half_life_that_cannot_work_is_refused(params):
    with pytest.raises(SettingsError, match="half_life"):
        sl.LinearClassifier(**params).learn_one({"x": 1.0}, True)


def test_daily_resuming_makes_one_pass_and_does_not_chase_each_days_luck():
    luck = np.random.default_rng(0).normal(0, 0.6, 40)
    days = [logistic_rows(900, level - 1, seed)[:2] for seed, level in enumerate(luck)]
    first = [np.concatenate(each) for each in zip(*days[:20], strict=True)]
    model, frozen = sl.LinearClassifier(warm_start=True).fit(*first), sl.LinearClassifier()
    frozen.fit(*first)
    losses = np.zeros(2)
    for X, y in days[20:]:
        losses += [log_loss(each.predict_proba(X)[:, 1], y) for each in (model, frozen)]
        assert model.fit(X, y).summary_.passes == 1
    assert losses[0] < 1.02 * losses[1]  # yesterday's luck, taken in full, would add about 5%


@pytest.mark.parametrize("shape", ["straight", "bowl", "step"])
def test_bins_are_kept_only_for_a_curve(shape):
    table = changing(16_000, False, seed=0)[:-AFTER]
    curves = {"bowl": table.x0.abs() > 1.5, "step": table.x0 > 1}
    table["y"] |= curves.get(shape, False)
    default, binned, plain = (
        sl.LinearClassifier(bins=bins, passes=1).fit(table, label="y").predict_proba(table)
        for bins in (None, True, False)
    )
    assert_allclose(default, plain if shape == "straight" else binned, atol=1e-3)


@pytest.mark.parametrize("end", ["2024-10-20", "2024-11-01", "2025-01-01"])
@pytest.mark.parametrize("kind", CLASSIFIERS)
def test_a_new_day_month_or_year_makes_no_jump(kind, end):
    X, y, _ = logistic_rows(30_000, -3)
    times = pd.date_range("2024-10-01", end, periods=len(X), inclusive="left").astype(str)
    model = kind().partial_fit(pd.DataFrame({"time": times, "x": X[1:, 0]}), y[1:])
    days = [str(pd.Timestamp(end) + pd.Timedelta(hours=hours)) for hours in (-12, 12)]
    before, after = (model.predict_proba_one({"time": day, "x": 0.0})[True] for day in days)
    assert 2 / 3 < after / before < 3 / 2
