"""More than two classes, against scikit-learn's multinomial logistic regression."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import streamlearn as sl


def softmax_rows(n_rows, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 5))
    scores = X @ np.random.default_rng(0).normal(0, 2, (5, 4))
    return X, (scores + rng.gumbel(size=scores.shape)).argmax(axis=1), softmax(scores, axis=1)


def test_the_exact_fit_has_scikit_learns_coefficients():
    X, y, _ = softmax_rows(400, 1)
    ours = sl.LinearClassifier(optimizer="lbfgs", encoding="plain", l2=1 / len(y)).fit(X, y)
    theirs = LogisticRegression(tol=1e-10, max_iter=1000).fit(X, y)
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-3)
    assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-3)
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-3)


@pytest.mark.parametrize("optimizer", ["adaptive", "sgd", "ftrl", "coin"])
def test_every_rule_finds_the_true_probabilities(optimizer):
    model = sl.LinearClassifier(optimizer=optimizer).partial_fit(*softmax_rows(100_000, 1)[:2])
    X, _, truth = softmax_rows(1000, 2)
    probabilities = model.predict_proba(X)
    assert np.abs(probabilities - truth).mean() < 0.02
    assert_allclose(probabilities, softmax(model.decision_function(X), axis=1), atol=1e-6)
    assert_allclose(list(model.predict_proba_one(X[0]).values()), probabilities[0], atol=1e-6)


def test_a_third_class_leaves_the_odds_of_the_first_two():
    X, y, _ = softmax_rows(2000, 1)
    model = sl.LinearClassifier().partial_fit(X[y < 2], y[y < 2])
    before = model.decision_function(X)
    after = model.partial_fit(X[:1], [2], sample_weight=[1e-12]).decision_function(X)
    assert_allclose(after[:, 1] - after[:, 0], before, rtol=0.02, atol=0.05)


def test_the_default_is_as_good_as_scikit_learn_on_digits():
    X, y = load_digits(return_X_y=True)
    is_test = np.arange(len(y)) % 3 == 0
    models = sl.LinearClassifier(), LogisticRegression(C=10, max_iter=1000)
    ours, theirs = (
        log_loss(
            y[is_test], model.fit(X[~is_test] / 16, y[~is_test]).predict_proba(X[is_test] / 16)
        )
        for model in models
    )
    assert ours < 1.2 * theirs
