"""The online forest, against known truths and against river's adaptive random forest."""

import os
import pickle
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.metrics import log_loss

import streamlearn as sl
from benchmarks.drift import rows_of
from benchmarks.online_forest import progressive
from streamlearn.errors import DataError, ModelFileError


def uniform(n_rows, seed=0, width=3):
    return np.random.default_rng(seed).random((n_rows, width))


def quadrants(X):
    return (X[:, 0] > 0.4) ^ (X[:, 1] > 0.7)


def test_it_learns_an_interaction_whatever_the_scale_and_sign_of_the_numbers():
    X, new = uniform(5000), uniform(2000, 1)
    for scale in 1, -1e12, 1e-12:
        model = sl.OnlineForestClassifier().partial_fit(X * scale, quadrants(X))
        assert model.score(new * scale, quadrants(new)) > 0.97


def test_thresholds_hold_while_the_mean_of_a_column_moves():
    x = np.random.default_rng(0).uniform(0, np.repeat([2, 50], [2000, 500]))[:, None]
    model = sl.OnlineForestClassifier().partial_fit(x, x[:, 0] > 1)
    assert model.predict([[0.8], [1.2]]).tolist() == [False, True]


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_it_tells_a_gap_from_a_zero_and_learns_categories(method):
    kinds = [{"x": x, "shop": shop} for x in (1.0, 0.0, -1.0, None) for shop in "abc"]
    values = np.arange(12.0) * 5 % 12
    chosen = np.random.default_rng(0).integers(12, size=4000)
    model = getattr(sl.OnlineForestRegressor(), method)([kinds[k] for k in chosen], values[chosen])
    assert_allclose(model.predict(kinds), values, atol=0.2)


def test_whole_numbers_are_keys_like_their_names():
    X = uniform(300)
    by_number, by_name = sl.OnlineForestClassifier(), sl.OnlineForestClassifier()
    for x, y in zip(X.tolist(), quadrants(X).tolist(), strict=True):
        by_number.learn_one(dict(enumerate(x)), y)
        by_name.learn_one(dict(zip("012", x, strict=True)), y)
    assert pickle.dumps(by_number) == pickle.dumps(by_name)


@pytest.mark.parametrize("age", [2000, 100_000])
def test_every_tree_is_replaced_soon_after_a_change_at_any_age(age):
    old, later, new = uniform(age), uniform(1500, 1), uniform(2000, 2)
    model = sl.OnlineForestClassifier().partial_fit(old, quadrants(old))
    assert np.median(model.tree_ages_) == age
    model.partial_fit(later, later[:, 2] > 0.5)
    assert max(model.tree_ages_) <= len(later)
    assert model.score(new, new[:, 2] > 0.5) > 0.97


@pytest.mark.parametrize(("intercept", "share"), [(0, 0.85), (-4, 0.5)])
def test_probabilities_on_a_steady_noisy_stream_approach_the_truth(intercept, share):
    """`share` is of the way from the best constant's log loss to that of the true odds."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(150_000, 4))
    truth = expit(intercept + X[:, 0] + X[:, 1] * X[:, 2] / 2)
    y, new = rng.random(len(X)) < truth, slice(100_000, None)
    model = sl.OnlineForestClassifier().partial_fit(X[:100_000], y[:100_000])
    found = model.predict_proba(X[new])[:, 1]
    constant = np.full(len(found), y.mean())
    ours, best, worst = (log_loss(y[new], p) for p in (found, truth[new], constant))
    assert (worst - ours) / (worst - best) > share
    assert found.mean() == pytest.approx(y.mean(), rel=0.15)


def test_weights_count_as_rows_do_in_any_unit():
    y = np.random.default_rng(0).random(5000) < 0.5
    for unit in 1e-9, 1e9:
        model = sl.OnlineForestClassifier()
        model.partial_fit(np.ones((5000, 1)), y, sample_weight=unit * (1 + 2 * y))
        assert model.predict_proba([[1.0]])[0, 1] == pytest.approx(0.75, abs=0.04)


@pytest.mark.parametrize(("row", "label"), [(0, 1e6), (1, 1e12), (3000, 1e12)])
def test_one_wild_label_does_no_lasting_harm(row, label):
    X, new = uniform(6000), uniform(500, 1)
    y = 10 * X[:, 0]
    y[row] = label
    assert sl.OnlineForestRegressor().partial_fit(X, y).score(new, 10 * new[:, 0]) > 0.95


def test_a_full_forest_is_cut_back_for_late_classes_and_keeps_what_it_knew(tmp_path):
    X, new = uniform(20_000), uniform(1000, 1)
    model = sl.OnlineForestClassifier(memory_mb=0.25).partial_fit(X, X[:, 0] > X[:, 1])
    most = max(model.n_leaves_)
    model.partial_fit(new[:4], [2, 3, 4, 5])
    assert max(model.n_leaves_) < most / 2
    assert model.score(new, new[:, 0] > new[:, 1]) > 0.9
    model.save(tmp_path / "model.sl")
    assert (tmp_path / "model.sl").stat().st_size < 0.27 * 2**20
    assert_array_equal(sl.load(tmp_path / "model.sl").predict_proba(new), model.predict_proba(new))


def test_too_many_classes_are_refused():
    with pytest.raises(DataError, match="more than 256 classes"):
        sl.OnlineForestClassifier().partial_fit(uniform(300), np.arange(300))


def test_a_row_of_many_words():
    rng = np.random.default_rng(0)
    texts = [" ".join(f"{side}{k}" for k in rng.integers(3000, size=2500)) for side in "ab" * 60]
    model = sl.OnlineForestClassifier().partial_fit(texts[:100], list("ab" * 50))
    assert model.predict(texts[100:]).tolist() == list("ab" * 10)


@pytest.mark.parametrize(
    ("array", "field", "value"),
    [
        ("nodes", "left", 10**6),
        ("nodes", "left", 3),
        ("nodes", "leaf", 10**6),
        ("trees", "rival", 10),
        ("trees", "n_leaves", 10**6),
        ("leaves", "weight", np.nan),
    ],
)
def test_a_file_with_a_broken_tree_is_refused(array, field, value, tmp_path):
    model = sl.OnlineForestClassifier().partial_fit(X := uniform(500), quadrants(X))
    getattr(model.learner.forest, array)[field].flat[0] = value
    model.save(tmp_path / "model.sl")
    with pytest.raises(ModelFileError, match=f"invalid {array}"):
        sl.load(tmp_path / "model.sl")


def test_it_is_no_worse_than_rivers_forest_on_a_drifting_stream():
    forest, synth = map(pytest.importorskip, ["river.forest", "river.datasets.synth"])
    rows = [row for f in (2, 5) for row in islice(synth.Agrawal(f, seed=f), 3000)]
    ours = progressive(sl.OnlineForestClassifier(), rows, False)[0]
    assert ours >= progressive(forest.ARFClassifier(seed=0), rows, False)[0]


@pytest.mark.skipif("STREAMLEARN_TEST_DATA" not in os.environ, reason="needs the public data")
def test_it_beats_the_adaptive_forest_of_moa_on_elec2():
    table = pd.read_csv(Path(os.environ["STREAMLEARN_TEST_DATA"], "data", "elec2.csv.gz"))
    assert progressive(sl.OnlineForestClassifier(), rows_of(table, "class"), False)[0] > 0.876
