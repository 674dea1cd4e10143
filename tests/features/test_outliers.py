"""One huge value must not spoil a model."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import streamlearn as sl
from tests.common.command import run
from tests.common.tables import evaluate


def rows(count, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(50, 10, (count, 2))
    return X, (X - 50) @ [0.2, -0.05] + rng.normal(0, 0.5, count)


def error(X, y, classify):
    new, truth = rows(2000, 1)
    if classify:
        return 1 - sl.LinearClassifier().partial_fit(X, y > 0).score(new, truth > 0)
    return np.std(sl.LinearRegressor().partial_fit(X, y).predict(new) - truth)


@pytest.mark.parametrize("classify", [True, False])
@pytest.mark.parametrize("places", [[0], [1], [2], [20], [500], [0, 12]], ids=str)
@pytest.mark.parametrize("value", [1e4, 999_999_999, -1e17])
def test_a_column_is_still_learnt(classify, places, value):
    X, y = rows(4000)
    clean = error(X, y, classify)
    X[places, 0] = value
    assert error(X, y, classify) < 1.2 * clean  # without the column, it is four times as large


@pytest.mark.parametrize("classify", [True, False])
def test_a_column_that_had_not_varied_is_still_learnt(classify):
    X, y = rows(4000)
    X[:100, 0] = 50
    clean = error(X, y, classify)
    X[99, 0] = 1e12
    assert error(X, y, classify) < 1.2 * clean


@pytest.mark.parametrize("place", [0, 5, 500])
def test_a_huge_label_is_got_over(place):
    X, y = rows(4000)
    clean = error(X, y, classify=False)
    y[place] = 1e12
    assert error(X, y, classify=False) < 1.2 * clean


def test_a_lasting_change_of_scale_is_followed():
    X, y = rows(6000)
    spread = y.std()
    X[:300], y[:300] = X[:300] / 1e9, y[:300] / 1e9
    assert error(X, y, classify=False) < 0.7 * spread


def test_rows_batches_and_saved_models_treat_them_alike(tmp_path):
    X, y = rows(200)
    X[[0, 70], 0], y[[1, 90]] = 1e12, 1e9
    whole, single = sl.LinearRegressor().partial_fit(X, y), sl.LinearRegressor()
    for place, (x, label) in enumerate(zip(X, y, strict=True)):
        single.learn_one(x, label)
        if place == 12:
            single.save(tmp_path / "m.sl")
            single = sl.load(tmp_path / "m.sl")
    assert_array_equal(single.predict(X), whole.predict(X))


@pytest.mark.parametrize("place", [0, 30])
def test_a_pipe_is_still_learnt(in_tmp, place):
    X, y = rows(4000)
    table = pd.DataFrame(X, columns=["a", "b"]).assign(y=np.where(y > 0, "yes", "no"))
    table[3000:].to_csv("new.csv", index=False)
    table.loc[place, "a"] = 1e12
    run("train", "-", "--label", "y", "-o", "m.sl", stdin=table[:3000].to_csv(index=False))
    assert evaluate("new.csv")["accuracy"] > 0.88


@pytest.mark.parametrize("follows", [True, False])
def test_a_fitted_regression_clips_a_wild_value_unless_the_label_follows_it(follows):
    X, y = rows(2000)
    X[7, 0] = 1e6
    y[7] += 0.2e6 * follows
    table = pd.DataFrame(X, columns=["a", "b"])
    model = sl.LinearRegressor().fit(table, y)
    assert model.score(table[8:], y[8:]) > 0.85
    assert (model.predict(table[7:8])[0] > 1e5) == follows


@pytest.mark.parametrize("kind", [sl.LinearClassifier, sl.NaiveBayes])
def test_the_word_inf_does_not_make_a_column_a_category(kind):
    X, y = rows(500)
    model = kind()
    model.learn_one({"a": "inf"}, True)
    for x, label in zip(X[:, 0].tolist(), y > 0, strict=True):
        model.learn_one({"a": str(x)}, label)
    assert_allclose(model.predict_proba([{"a": "20.5"}, {"a": "80.5"}]), np.eye(2), atol=0.1)


@pytest.mark.parametrize("place", [0, 500, 3999])
@pytest.mark.parametrize("value", [1e5, 999_999_999, -1e17])
@pytest.mark.parametrize("how", ["fit", "partial_fit"])
def test_gaussian_bayes_still_learns_the_column(how, place, value):
    (X, y), (new, truth) = rows(4000), rows(2000, 1)
    clean = 1 - sl.NaiveBayes().fit(X, y > 0).score(new, truth > 0)
    X[place, 0] = value
    for form in np.asarray, pd.DataFrame, lambda X: [{"a": a, "b": b} for a, b in X.tolist()]:
        model = getattr(sl.NaiveBayes(), how)(form(X), y > 0)
        assert 1 - model.score(form(new), truth > 0) < 1.2 * clean
    assert X[place, 0] == value


def test_gaussian_bayes_gets_over_a_huge_value_in_one_row_and_follows_a_lasting_change():
    (X, y), (new, truth) = rows(4000), rows(2000, 1)
    X[300, 0] = 1e12
    model = sl.NaiveBayes(half_life=500)
    for x, label in zip(X, y > 0, strict=True):
        model.learn_one(x, label)
    assert model.score(new, truth > 0) > 0.88
    X, y = rows(30_000, 2)
    assert model.partial_fit(X * 1e6, y > 0).score(new * 1e6, truth > 0) > 0.88


@pytest.mark.parametrize("place", [0, 7, 500])
@pytest.mark.parametrize("value", [500, 1e6, -1e12])
def test_a_huge_label_does_not_flatten_a_pruned_tree(place, value):
    (X, y), (new, truth) = rows(4000), rows(2000, 1)
    clean = np.std(sl.TreeRegressor().fit(X, y).predict(new) - truth)
    y[place] = value
    assert np.std(sl.TreeRegressor().fit(X, y).predict(new) - truth) < 1.2 * clean


@pytest.mark.parametrize("n_amounts", [1, 3, 40])
def test_rare_amounts_among_zeros_are_no_outliers(n_amounts):
    X, y = rows(4000)[0], np.zeros(4000)
    y[:n_amounts] = np.linspace(100, 900, n_amounts)
    assert sl.TreeRegressor().fit(X, y).predict(X).sum() == pytest.approx(y.sum(), rel=1e-4)
