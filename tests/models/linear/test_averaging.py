"""Averaging linear engines, against plain formulas over whole tables."""

from functools import reduce
from operator import add

import numpy as np
import pytest
from numpy.testing import assert_allclose

import streamlearn as sl
from streamlearn.models.linear.sgd.averaging import Average

OPTIMIZERS = ["adaptive", "sgd", "ftrl", "coin"]
BITS = 10


def rows(seed, n_classes, n_rows=400):
    random = np.random.default_rng(seed)
    words = random.integers(0, 60, (n_rows, 3)) + 10 * seed
    X = [{"a": f"a{a}", "b": f"b{b}", "c": f"c{c}"} for a, b, c in words]
    return X, (words[:, 0] + (random.random(n_rows) < 0.2)) % n_classes


def fitted(seed, n_classes=2, n_rows=400, **params):
    return sl.LinearClassifier(bits=BITS, passes=1, **params).fit(*rows(seed, n_classes, n_rows))


def table(engine, plane):
    every = np.arange(1 << BITS, dtype=np.uint32)
    values = engine.learner.read_plane(engine.planes.index(plane), every)
    return np.array(values, float).reshape(1 << BITS, -1)


@pytest.mark.parametrize("n_classes", [2, 5])
@pytest.mark.parametrize(
    ("optimizer", "gradient"), [("adaptive", "G"), ("ftrl", "n"), ("coin", "n"), ("sgd", None)]
)
def test_weights_are_averaged_by_gradient_in_any_order(optimizer, gradient, n_classes):
    models = [fitted(k, n_classes, 200 + 100 * k, optimizer=optimizer) for k in range(4)]
    engines = [model.learner.engine for model in models]
    says = np.array(
        [table(e, gradient) if gradient else [[200 + 100 * k]] for k, e in enumerate(engines)]
    )
    weights = np.array([table(engine, "weight") for engine in engines])
    expected = (says * weights).sum(axis=0) / np.maximum(says.sum(axis=0), 1e-300)
    a, b, c, d = map(Average.of, engines)
    for average in reduce(add, [a, b, c, d]), (d + b) + (a + c):
        assert_allclose(table(average.engine(), "weight"), expected, atol=1e-5)  # float32
        if gradient:
            assert_allclose(table(average.engine(), gradient), says.sum(axis=0), rtol=1e-5)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("penalties", [{}, {"l1": 1e-4, "l2": 1e-3}])
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_the_mean_of_equal_engines_learns_on_as_they_do(optimizer, penalties, n_classes):
    one, other = (fitted(0, n_classes, optimizer=optimizer, **penalties) for _ in range(2))
    one.learner.engine.learner.settle()
    average = Average.of(other.learner.engine)
    other.learner.engine = (average + average + average).engine(pooled=False)
    other.learner.reset_server()
    X, y = rows(1, n_classes, 100)
    expected = one.partial_fit(X, y).predict_proba(X)
    assert_allclose(other.partial_fit(X, y).predict_proba(X), expected, atol=1e-4)


def test_classes_move_to_their_new_numbers():
    two, three = (fitted(0, n).learner.engine for n in (2, 3))
    weights = table(two, "weight")
    assert_allclose(table(Average.of(two).renumbered([1, 0], 2).engine(), "weight"), -weights)
    wide = table(Average.of(two).renumbered([2, 0], 3).engine(), "weight")
    assert_allclose(wide, weights * [0.5, 0, -0.5])  # softmax then gives the same odds
    wide = table(Average.of(three).renumbered([3, 0, 1], 4).engine(), "weight")
    assert_allclose(wide[:, [3, 0, 1]], table(three, "weight"))
