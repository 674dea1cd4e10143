"""The automatic model is the linear one, with boosted trees mixed in where they help."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.metrics import log_loss, mean_pinball_loss, root_mean_squared_error

import streamlearn as sl
from streamlearn.cli import _dispatch as main


def rows(n_rows, seed):
    """An interaction, which a linear model cannot learn, and a slope."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 3))
    return X, 2 * np.sign(X[:, 0]) * np.sign(X[:, 1]) + X[:, 2] + rng.normal(size=n_rows) / 2


def classes(y, n_classes=2):
    return np.digitize(y, [0] if n_classes == 2 else [-1, 1])


TASKS = {
    "quantity": (sl.AutoRegressor, lambda y: 100 + 10 * y),
    "two": (sl.AutoClassifier, classes),
    "three": (sl.AutoClassifier, lambda y: classes(y, 3)),
}
TEST = rows(2000, 99)


def answers(model, X):
    return getattr(model, "predict_proba", model.predict)(X)


def loss(model, X, y):
    return (log_loss if model.is_classifier else root_mean_squared_error)(y, answers(model, X))


@pytest.fixture(scope="module", params=TASKS)
def fitted(request):
    kind, label_of = TASKS[request.param]
    X, y = rows(1500, 0)
    model = kind().fit(X, label_of(y))
    assert model.n_trees_
    return model, label_of


def copy(model):
    return pickle.loads(pickle.dumps(model))


def test_it_is_as_good_as_scikit_learns_boosting_on_an_interaction():
    X, y = rows(3000, 0)
    model, peer = sl.AutoRegressor().fit(X, y), HistGradientBoostingRegressor().fit(X, y)
    peers_loss = root_mean_squared_error(TEST[1], peer.predict(TEST[0]))
    assert loss(model, *TEST) < 1.05 * peers_loss
    assert model.summary_.figures["rmse"] == pytest.approx(loss(model, *TEST), rel=0.15)
    with pytest.raises(AttributeError, match="has trees"):
        model.coef_  # noqa: B018


@pytest.mark.parametrize("task", TASKS)
def test_a_small_table_gets_trees_too(task):
    (kind, label_of), (X, y) = TASKS[task], rows(200, 0)
    model, linear = (kind(**params).fit(X, label_of(y)) for params in ({}, {"bits": 18}))
    test = TEST[0], label_of(TEST[1])
    assert loss(model, *test) < 0.9 * loss(linear, *test)


def test_every_row_of_a_small_regression_counts_for_its_intervals():
    model = sl.AutoRegressor().fit(*rows(300, 0))
    assert model.n_trees_
    lower, upper = model.predict_interval(TEST[0], 0.99)  # which takes 99 errors
    assert np.mean((lower <= TEST[1]) & (TEST[1] <= upper)) > 0.97


@pytest.mark.parametrize("task", TASKS)
def test_most_rows_may_have_no_weight(task):
    (kind, label_of), (X, y) = TASKS[task], rows(600, 0)
    model = kind().fit(X, label_of(y), sample_weight=np.arange(600) < 60)
    assert np.isfinite(answers(model, X)).all()


def test_where_trees_do_not_help_it_is_the_linear_model():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 12))
    y = X.sum(axis=1) + rng.normal(size=3000) / 2
    model, linear = sl.AutoRegressor().fit(X, y), sl.LinearRegressor().fit(X, y)
    assert (model.n_trees_, model.tree_share_) == (0, 0)
    assert_array_equal(model.predict(X), linear.predict(X))
    assert_array_equal(model.coef_, linear.coef_)


def test_a_parameter_that_trees_lack_gives_the_linear_model():
    model, linear = (kind(passes=2).fit(*TEST) for kind in (sl.AutoRegressor, sl.LinearRegressor))
    assert_array_equal(model.predict(TEST[0]), linear.predict(TEST[0]))


def test_one_row_a_file_and_shared_weights_give_the_same_answers(fitted, tmp_path):
    model, X = fitted[0], TEST[0][:50]
    model.save(path := tmp_path / "m.sl")
    expected = answers(model, X)
    for other in sl.load(path), sl.load(path, mmap=True):
        assert_array_equal(answers(other, X), expected)
    one = (lambda x: list(model.predict_proba_one(x).values())) if expected.ndim > 1 else None
    assert_allclose(list(map(one or model.predict_one, X)), expected, rtol=1e-6)


def test_learning_does_not_depend_on_how_rows_are_cut(fitted):
    (model, label_of), (X, y) = fitted, rows(200, 1)
    at_once, singly = copy(model).partial_fit(X, label_of(y)), copy(model)
    for index, (x, label) in enumerate(zip(X, label_of(y), strict=True)):
        singly = copy(singly) if index == 100 else singly
        singly.learn_one(x, label)
    assert_allclose(answers(singly, TEST[0]), answers(at_once, TEST[0]), rtol=1e-5, atol=1e-7)
    assert singly.tree_share_ != model.tree_share_


def test_the_leaves_follow_a_change_that_no_linear_model_could(fitted):
    (model, label_of), (X, y) = fitted, rows(6000, 1)
    changed = copy(model).partial_fit(X, label_of(-y))
    before = loss(model, TEST[0], label_of(TEST[1]))
    assert loss(changed, TEST[0], label_of(-TEST[1])) < 1.5 * before


def test_the_parts_of_a_score_add_up_to_it(fitted):
    model = fitted[0]
    for x in TEST[0][:5]:
        scores = getattr(model, "decision_function", model.predict)(x[None])
        assert sum(model.explain_one(x).values()) == pytest.approx(scores.max(), abs=1e-3)
    columns = model.explain().columns
    assert min(columns["0"], columns["1"]) > 0.3 * columns["2"]


def test_shards_that_share_a_schema_merge(fitted):
    first, label_of = fitted
    X, y = rows(1500, 1)
    second = type(first)().fit(X, label_of(y), schema_from=first)
    merged = copy(sl.merge([first, second]))
    assert merged.n_trees_ == first.n_trees_ + second.n_trees_
    losses = [loss(each, TEST[0], label_of(TEST[1])) for each in (merged, first, second)]
    assert losses[0] < np.mean(losses[1:])


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_late_class_leaves_the_trees_at_work(n_classes):
    X, y = rows(1000, 0)
    model = sl.AutoClassifier().fit(X, classes(y, n_classes))
    before = model.predict_proba(TEST[0])
    model.learn_one(X[0], 7)
    after = copy(model).predict_proba(TEST[0])
    assert np.abs(after[:, :-1] - before).mean() < 0.05


def test_quantile_and_poisson_loss_keep_their_meaning():
    X, y = rows(3000, 0)
    high = sl.AutoRegressor(loss="quantile", quantile=0.9).fit(X, y).predict(TEST[0])
    assert 0.85 < np.mean(TEST[1] <= high) < 0.95
    assert mean_pinball_loss(TEST[1], high, alpha=0.9) < 0.15  # the truth has 0.088
    counts = np.random.default_rng(0).poisson(np.exp(y / 3))
    model = sl.AutoRegressor(loss="poisson").fit(X, counts)
    assert model.n_trees_
    assert model.predict(X).mean() == pytest.approx(counts.mean(), rel=0.05)


def test_one_surprising_row_does_not_carry_the_trees_past_its_label():
    X, y = rows(4000, 0)
    model = sl.AutoClassifier().fit(X, signs := X[:, 0] * X[:, 1] > 0)
    model.learn_one(np.array([2.0, 2, 0]), False)
    assert model.score(X, signs) > 0.99
    model = sl.AutoRegressor(loss="poisson").fit(X, np.random.default_rng(0).poisson(np.exp(y / 2)))
    model.learn_one(row := np.array([-2.0, 2, -2]), 100)
    assert model.predict_one(row) < 100


def test_mixing_keeps_the_total_of_counts(monkeypatch):
    """Half of each model's logarithm loses a fifth of it here."""
    monkeypatch.setattr("streamlearn.models.auto.growing.SHARES", np.array([0.5]))
    X, y = rows(4000, 0)
    counts = np.random.default_rng(0).poisson(np.exp(y - X[:, 2]))
    model = sl.AutoRegressor(loss="poisson").fit(X, counts)
    assert model.predict(X).sum() == pytest.approx(counts.sum(), rel=0.05)


@pytest.mark.parametrize(
    ("options", "kind"),
    [
        ([], sl.AutoRegressor),
        (["--seed", "1", "--loss", "quantile"], sl.AutoRegressor),
        (["--model", "linear"], sl.LinearRegressor),
        (["--passes", "2"], sl.LinearRegressor),
    ],
)
def test_train_makes_it_unless_an_option_needs_the_linear_model(options, kind, in_tmp):
    np.savetxt("d.csv", np.c_[TEST][:400], delimiter=",", header="a,b,c,y", comments="")
    main(["train", "d.csv", "--label", "y", "-o", "m.sl", *options])
    model = sl.load("m.sl")
    assert type(model) is kind
    assert kind is sl.LinearRegressor or model.n_trees_
