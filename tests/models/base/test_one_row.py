"""Learning and predicting one row at a time, from the very first."""

import math
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from river import base, evaluate, linear_model, metrics, preprocessing

import streamlearn as sl
from streamlearn.errors import BadRowError, DivergedError
from tests.common.memory import allocated_bytes

base.Classifier.register(sl.LinearClassifier)
base.Regressor.register(sl.LinearRegressor)


def stream(n_rows, seed=0):
    """Numbers far from unit scale, a category, and gaps of every sort."""
    rng = np.random.default_rng(seed)
    for a, b, c, gap in rng.normal(size=(n_rows, 4)).tolist():
        x = {"a": 1e6 + 10 * a, "b": 1e-6 * b, "c": "up" if c > 0 else "down"}
        x |= {"d": None} if gap < -1 else {"d": math.nan} if gap < 0 else {"d": gap, "e": "rare"}
        yield x, a - b + (c > 0)


@pytest.mark.parametrize("name", ["elec2.csv.gz", "weather.csv"])
def test_progressive_accuracy_is_at_least_rivers(shared, name):
    frame = pd.read_csv(shared / "data" / name)
    rows = list(zip(frame.iloc[:, :-1].to_dict("records"), frame.iloc[:, -1] == 1, strict=True))
    peer = preprocessing.StandardScaler() | linear_model.LogisticRegression()
    ours, theirs = (
        evaluate.progressive_val_score(rows, model, metrics.Accuracy()).get()
        for model in (sl.LinearClassifier(), peer)
    )
    assert ours >= theirs > 0.75


def test_it_learns_from_the_first_rows_at_any_scale():
    labelled = [(x, y > 0.5) for x, y in stream(300)]
    both = metrics.Accuracy(), metrics.LogLoss()
    accuracy, loss = (
        evaluate.progressive_val_score(labelled, sl.LinearClassifier(), m) for m in both
    )
    assert accuracy.get() > 0.88
    assert loss.get() < 0.53  # as river's scaler with logistic regression has on these rows
    scaled = [(x, 5e8 + 1e4 * y) for x, y in stream(1000)]
    error = evaluate.progressive_val_score(
        scaled[:900], model := sl.LinearRegressor(), metrics.MAE()
    )
    assert error.get() < 1e6  # the first guess, 0, is off by 5e8
    assert np.mean([abs(model.predict_one(x) - y) for x, y in scaled[900:]]) < 0.05e4


def test_numbers_are_standardised_by_running_moments():
    rng = np.random.default_rng(0)
    xs, ys = rng.normal(50, 9, 200), rng.integers(2, size=200)
    model = sl.LinearClassifier(optimizer="sgd", learning_rate=0.1)
    weight = bias = 0.0
    for t, (x, y) in enumerate(zip(xs, ys, strict=True), 1):
        model.learn_one({"x": x}, y)
        z = (x - xs[:t].mean()) / (xs[:t].std() or 1)
        step = 0.1 / t**0.5 * (y - 1 / (1 + math.exp(-weight * z - bias)))
        weight, bias = weight + step * z, bias + step
    expected = weight * (60 - xs.mean()) / xs.std() + bias
    assert model.decision_function([{"x": 60}]) == pytest.approx(expected, abs=1e-5)


def test_classes_join_as_they_come():
    model = sl.LinearClassifier(bits=14)
    assert (model.predict_proba_one({"x": 1}), model.predict_one({"x": 1})) == ({}, None)
    for count in range(1, 6):
        for label in "edcba"[:count] * 10:
            model.learn_one({"word": label}, label)
        assert [model.predict_one({"word": label}) for label in "edcba"[:count]] == [
            *"edcba"[:count]
        ]
    shares = model.predict_proba_one({"word": "a"})
    assert list(shares) == [*"abcde"]
    assert_allclose([*shares.values()], model.predict_proba([{"word": "a"}])[0], atol=1e-6)


def test_a_bag_of_words_learns_past_the_limit_on_columns():
    model, words = sl.LinearClassifier(), [f"w{i}" for i in range(2600)]
    for _ in range(3):
        for first in range(0, len(words), 50):
            model.learn_one(dict.fromkeys(words[first : first + 50], 1), first % 100 == 0)
    assert len(model.schema_.fields) == 2000
    rows = [dict.fromkeys(words[first : first + 50], 1) for first in (1000, 1050, 2500, 2550)]
    assert list(map(model.predict_one, rows)) == model.predict(rows).tolist() == [True, False] * 2


def test_a_line_alone_is_predicted_as_in_a_batch():
    model = sl.LinearClassifier(cross=["a:b"])
    for i in range(50):
        model.learn_one(f"{i % 2} |a x{i % 2} é:{i % 3} |b y{i % 4}:2")
    features = "|a x1 é:1.5 |b y1:2"
    expected = model.predict_proba([features])[0]
    for head in "", "1 ", "1 2 'id", " 1  2 ":
        for end in "", "\n", "\r\n", "\n\n":
            assert_allclose(list(model.predict_proba_one(head + features + end).values()), expected)
    for bad in "1 2 3 |a x1", "x1", "|a x:1e99", "|a x1\n|a x0", "|a x1\n\t", "|a x1\rx0":
        with pytest.raises(BadRowError):
            model.predict_proba_one(bad)


BAD_ROWS = [
    ({"new": 1.0, "a": "lots"}, 1, 1, "column 'a'"),
    ({"a": math.inf}, 1, 1, "column 'a'"),
    ({"b": 1.0, "a": object()}, 1, 1, "column 'a'"),
    ({"a": 1.0}, math.nan, 1, "y"),
    ({"a": 1.0, "new": "x"}, None, 1, "y"),
    ({"a": 1.0}, 7, -1, "weight"),
    ({"a": 1.0}, 1, math.nan, "weight"),
    (None, 1, 1, "one row"),
]


@pytest.mark.parametrize("kind", [sl.LinearClassifier, sl.LinearRegressor])
@pytest.mark.parametrize("start", ["fit", "partial_fit"])
def test_a_bad_row_is_named_and_changes_nothing(kind, start):
    rows, y = zip(*((x, int(y > 0)) for x, y in stream(50)), strict=True)
    model = getattr(kind(bits=10, passes=1), start)(rows, y)
    before = pickle.dumps(model)
    for x, label, weight, cause in BAD_ROWS:
        with pytest.raises(BadRowError, match=cause):
            model.learn_one(x, label, weight)
        if x is not None:
            with pytest.raises(BadRowError, match=cause):
                model.partial_fit([*rows, x], [*y, label], sample_weight=[1] * 50 + [weight])
        assert pickle.dumps(model) == before, x


@pytest.mark.parametrize("form", [np.asarray, pd.DataFrame])
def test_a_late_bad_row_keeps_a_long_batch_out(form):
    X = np.random.default_rng(0).normal(size=(70_000, 10))
    model = sl.LinearClassifier(bits=10).partial_fit(form(X[:9]), X[:9, 0] > 0)
    before, X[-1, 3] = pickle.dumps(model), np.inf
    for each in model, (new := sl.LinearClassifier()):
        with pytest.raises(BadRowError, match=r"row 70000.*column '3'"):
            each.partial_fit(form(X), X[:, 0] > 0)
    assert pickle.dumps(model) == before
    assert not hasattr(new, "classes_")


def test_divergence_is_refused_and_leaves_finite_weights():
    model = sl.LinearRegressor(optimizer="sgd", learning_rate=1e6)
    with pytest.raises(DivergedError):
        [model.learn_one(f"{i % 5} | x:1e17") for i in range(100)]
    assert math.isfinite(pickle.loads(pickle.dumps(model)).predict_one("| y"))


def test_memory_stays_flat_while_keys_and_values_keep_changing():
    model = sl.LinearClassifier(bits=12)

    def run(first, end):
        for i in range(first, end):
            x = {"user": f"u{i}", "price": i * 0.5} | ({f"k{i}": 1} if i % 3 == 0 else {})
            model.learn_one(x, i % 2)
            model.predict_proba_one(x)

    run(0, 10_000)
    before = allocated_bytes()
    run(10_000, 110_000)
    assert allocated_bytes() - before < 1 << 20  # 16 bytes a call would be 3 MB


@pytest.mark.parametrize("kind", [sl.OnlineForestRegressor, sl.NeighborsRegressor])
@pytest.mark.parametrize("way", ["fit", "partial_fit", "dicts", "lines"])
def test_a_large_offset_in_the_labels_costs_no_accuracy(kind, way):
    X = np.random.default_rng(0).normal(size=(600, 1))
    y, model = 3 * X[:, 0] + 1e9, kind()
    if way in ("fit", "partial_fit"):
        predicted = getattr(model, way)(X, y).predict(X)
    else:
        rows = [{"x": x} if way == "dicts" else f"| x:{x}" for x in X[:, 0]]
        for row, label in zip(rows, y, strict=True):
            model.learn_one(row, label)
        predicted = np.array([model.predict_one(row) for row in rows])
    assert np.mean((predicted - y) ** 2) < 0.1 * y.var()
