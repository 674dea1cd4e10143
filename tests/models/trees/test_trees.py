"""Trees, forests and boosting: the search against exact trees, accuracy, and the cache."""

import itertools
import tracemalloc
from functools import partial

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import mean_pinball_loss, mean_poisson_deviance
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from sklearn.utils.estimator_checks import check_estimator
from threadpoolctl import threadpool_limits

import streamlearn as sl
from streamlearn.errors import BadRowError, DataError, ModelFileError, SettingsError
from streamlearn.io.model_file import write_model
from streamlearn.models.trees import builder, cache

SMALL = {
    "tree": lambda **more: sl.TreeClassifier(**more),
    "forest": lambda **more: sl.ForestClassifier(trees=6, **more),
    "boosting": lambda **more: sl.BoostingClassifier(trees=6, learning_rate=0.5, **more),
}
each_family = pytest.mark.parametrize("new", SMALL.values(), ids=SMALL)


def grid(n_rows, seed=0, gaps=False):
    """Few distinct values, so that every cut is an edge; weights, so that no two gains tie."""
    rng = np.random.default_rng(seed)
    X = rng.integers(-6, 7, size=(n_rows, 5)).astype(float)
    y = np.sin(X[:, 0]) + X[:, 1] * X[:, 2] / 12 + rng.normal(size=n_rows) / 2
    if gaps:
        X[(rng.random(X.shape) < 0.3) & (y > 0)[:, None] | (rng.random(X.shape) < 0.05)] = np.nan
    return X, y, rng.integers(64, 1024, n_rows) / 256


def classes(y, count=3):
    return np.digitize(y, np.quantile(y, np.arange(1, count) / count))


@pytest.mark.parametrize("gaps", [False, True])
def test_a_regression_tree_is_the_exact_one(gaps):
    X, y, w = grid(3000, gaps=gaps)
    ours = sl.TreeRegressor(prune=False, max_depth=6, min_leaf_rows=7).fit(X, y, w)
    exact = DecisionTreeRegressor(max_depth=6, min_samples_leaf=7).fit(X, y, w)
    assert_allclose(ours.predict(X), exact.predict(X), atol=1e-6)  # single precision


@pytest.mark.parametrize("n_classes", [2, 4])
def test_a_classification_tree_is_the_exact_one(n_classes):
    X, y, w = grid(3000, gaps=True)
    y = classes(y, n_classes)
    ours = sl.TreeClassifier(prune=False, max_depth=5, min_leaf_rows=25).fit(X, y, w)
    exact = DecisionTreeClassifier(max_depth=5, min_samples_leaf=25).fit(X, y, w)
    leaves = exact.apply(X)
    assert len({*zip(leaves, map(tuple, ours.predict_proba(X)), strict=True)}) == len({*leaves})
    # Our leaves have one more row, with their parent's shares.
    assert_allclose(ours.predict_proba(X), exact.predict_proba(X), atol=1 / 26)


def test_a_split_of_categories_is_the_best_of_all_subsets():
    rng = np.random.default_rng(0)
    codes = rng.integers(8, size=500)
    y = rng.normal(size=8)[codes] + rng.normal(size=500)
    X = [{"c": None if code == 7 else "abcdefg"[code]} for code in codes]
    sides = (subset >> codes & 1 for subset in range(1, 128))
    best = min(sum(y[side == s].var() * (side == s).sum() for s in (0, 1)) for side in sides)
    predicted = sl.TreeRegressor(prune=False, max_depth=1).fit(X, y).predict(X)
    assert ((predicted - y) ** 2).sum() == pytest.approx(best)


@pytest.mark.parametrize("classify", [False, True])
def test_boosting_takes_the_steps_that_scikit_learn_takes(classify):
    X, y, _ = grid(4000, gaps=True)
    y = y > 0 if classify else y
    kind = sl.BoostingClassifier if classify else sl.BoostingRegressor
    plain = {"thresholds": 0, "max_features": 1, "min_leaf_rows": 20}
    ours = kind(trees=15, max_depth=3, patience=0, l2=2, **plain).fit(X, y)
    kind = HistGradientBoostingClassifier if classify else HistGradientBoostingRegressor
    method = "predict_proba" if classify else "predict"
    with threadpool_limits(1):
        theirs = getattr(kind(max_iter=15, max_depth=3, l2_regularization=2).fit(X, y), method)(X)
    assert_allclose(getattr(ours, method)(X), theirs, atol=1e-5)


def fifth(path, label, without=(), has_copies=True, **reading):
    X = pd.read_csv(path, **reading).drop(columns=list(without))
    X = X if has_copies else X.drop_duplicates()
    y, tested = X.pop(label).to_numpy(), np.arange(len(X)) % 5 == 4
    X = X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), "category"))
    return X[~tested], y[~tested], X[tested], y[tested]


def median_accuracy(kind, X, y, *tests):
    return np.median([kind(seed=seed).fit(X, y).score(*tests) for seed in range(5)])


DATA = {
    "diamonds": ("diamonds.csv.gz", "cut"),
    "wine": ("wine.csv", "good", ["free.sulfur.dioxide", "density", "color", "white", "quality"]),
    "adult": ("adult_train.csv.gz", "income"),
}
DATA["distinct wine"] = (*DATA["wine"], False)
LEAKS = pytest.mark.xfail(
    reason="1.1 points behind: many test rows are copies of learnt ones, and we memorise less"
)


def data(shared, name):
    file, *rest = DATA[name]
    names = [*"abcdefghijklmn", "income"] if name == "adult" else None
    return fifth(shared / "data" / file, *rest, names=names)


def test_one_tree_on_the_cut_of_diamonds(shared):
    assert median_accuracy(sl.TreeClassifier, *data(shared, "diamonds")) >= 0.76


def test_a_forest_on_wine(shared):
    assert median_accuracy(sl.ForestClassifier, *data(shared, "wine")) >= 0.82


@pytest.mark.parametrize(
    "name", ["diamonds", "adult", "distinct wine", pytest.param("wine", marks=LEAKS)]
)
def test_boosting_is_within_a_point_of_scikit_learn(shared, name):
    X, y, *tests = data(shared, name)
    with threadpool_limits(1):
        peer = HistGradientBoostingClassifier(random_state=0).fit(X, y).score(*tests)
    assert median_accuracy(sl.BoostingClassifier, X, y, *tests) >= peer - 0.01


@each_family
def test_threads_chunks_passes_and_disk_leave_the_model_as_it_is(new, monkeypatch, tmp_path):
    X, y, w = grid(5000, gaps=True)
    expected = new(threads=1).fit(X, classes(y), w).predict_proba(X)
    monkeypatch.setattr(cache, "RESIDENT_BYTES", 10_000)
    monkeypatch.setattr(cache, "CHUNK_ROWS", 700)
    monkeypatch.setattr(builder, "THREAD_CELLS", 1)
    monkeypatch.setattr(builder, "SLOT_BYTES", 50_000 if new is SMALL["tree"] else 1 << 25)
    found = new(threads=3).fit(X, classes(y), w, temp_dir=tmp_path).predict_proba(X)
    assert_array_equal(found, expected)
    assert not list(tmp_path.iterdir())


def test_the_seed_chooses_a_forests_samples():
    X, y, _ = grid(200)
    first, again, other = (sl.ForestRegressor(trees=20, seed=s).fit(X, y) for s in (1, 1, 2))
    assert first.predict(X).tolist() == again.predict(X).tolist() != other.predict(X).tolist()


@pytest.mark.parametrize("subsample", [1, 0.3])
@pytest.mark.parametrize(
    "limits",
    [
        {},
        {"MOST_KEPT_BYTES": 0},
        {"MOST_KEPT_BYTES": 0, "MOST_LISTED_LEAVES": 0},
        {"RESIDENT_BYTES": 60_000},
    ],
    ids=["by subtraction", "by leaf", "by chunk", "partly on disk"],
)
def test_every_way_to_fill_histograms_gives_the_same_trees(limits, subsample, monkeypatch):
    X, y, w = grid(9000, gaps=True)
    new = partial(sl.BoostingRegressor, trees=10, max_features=1, subsample=subsample, patience=3)
    expected = new(threads=1).fit(X, y, w).predict(X)
    for name, limit in (limits | {"THREAD_CELLS": 1}).items():
        monkeypatch.setattr(builder if hasattr(builder, name) else cache, name, limit)
    assert_array_equal(new(threads=3).fit(X, y, w).predict(X), expected)


def test_a_subsample_is_unbiased_and_keeps_a_rare_class():
    rng = np.random.default_rng(0)
    X = rng.integers(2, size=(40_000, 1)).astype(float)
    y = rng.random(len(X)) < np.where(X[:, 0], 0.004, 0.001)
    model = sl.BoostingClassifier(trees=60, patience=0, subsample=0.1, l2=0).fit(X, y)
    shares = [y[X[:, 0] == value].mean() for value in (0, 1)]
    # A tenth of the rare rows would leave an error of about 10%.
    assert_allclose(model.predict_proba([[0.0], [1.0]])[:, 1], shares, rtol=0.03)


def test_a_disk_that_fails_while_threads_grow_a_tree_stops_the_fit(monkeypatch):
    X, y, _ = grid(9000)
    monkeypatch.setattr(cache, "RESIDENT_BYTES", 0)
    monkeypatch.setattr(builder, "THREAD_CELLS", 1)
    write, calls = cache.SpillBuffer.write, itertools.count()

    def failing(*arguments):
        if next(calls) == 60:
            raise OSError("the disk is full")
        write(*arguments)

    monkeypatch.setattr(cache.SpillBuffer, "write", failing)
    with pytest.raises(OSError, match="the disk is full"):
        sl.BoostingRegressor(trees=10, max_features=1, threads=3).fit(X, y)


@pytest.mark.parametrize(
    "model",
    [sl.TreeRegressor(), sl.ForestRegressor(trees=2), sl.BoostingRegressor(trees=2)],
    ids=SMALL,
)
def test_memory_does_not_grow_with_the_rows(model, monkeypatch):
    monkeypatch.setattr(cache, "RESIDENT_BYTES", 0)
    monkeypatch.setattr("streamlearn.models.trees.bin_selection.MOST_USES", 20_000)
    X, y, _ = grid(10_000)

    def peak(n_batches):
        tracemalloc.start()
        model.set_params(max_leaves=4, threads=1).fit(((X, y) for _ in range(n_batches)), threads=1)
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    assert peak(50) - peak(10) < 400_000  # a byte for each further row


def test_a_sorted_stream_gets_bins_and_categories_from_all_its_rows():
    x = np.arange(60_000.0)
    frame = pd.DataFrame({"x": x, "c": np.where(x < 50_000, "early", np.tile(["p", "q"], 30_000))})
    y = x / 1000 + 30 * (frame.c == "q").to_numpy()
    batches = ((frame[i : i + 5000], y[i : i + 5000]) for i in range(0, len(y), 5000))
    assert sl.TreeRegressor().fit(batches).score(frame, y) > 0.9999


def test_a_file_that_is_sorted_by_a_category_loses_none(tmp_path, monkeypatch):
    monkeypatch.setattr("streamlearn.io.source.SAMPLE_BYTES", 20_000)
    shop = np.arange(100_000) // 200
    frame = pd.DataFrame({"shop": [f"s{k}" for k in shop], "label": shop % 2})
    frame.to_csv(tmp_path / "sorted.csv", index=False)
    assert sl.TreeClassifier().fit(tmp_path / "sorted.csv").score(frame, shop % 2) == 1


@each_family
def test_many_categories_are_told_apart_and_noise_among_them_is_not_learnt(new):
    rng = np.random.default_rng(0)
    shop, noise, x = *rng.integers(600, size=(2, 30_000)), rng.normal(size=30_000)
    X = pd.DataFrame({"shop": [f"s{k}" for k in shop], "noise": [f"n{k}" for k in noise], "x": x})
    y = ((shop % 2 == 0) & (x > -1)) ^ (rng.random(len(x)) < 0.05)
    model = new(max_features=1).fit(X[:25_000], y[:25_000])
    assert model.score(X[25_000:], y[25_000:]) > 0.94  # of a possible 0.95
    importance = model.explain().columns
    assert importance["noise"] < importance["shop"] / 3
    assert model.predict_one({"shop": "never seen", "x": -3}) in (True, False)


DAYS = pd.date_range("2024-01-01", periods=200)
KINDS = {
    "date": (DAYS.strftime("%Y-%m-%d"), DAYS.day_of_week >= 5, "x weekday > 4.5"),
    "time": (DAYS, DAYS >= "2024-03-01", "x > 2024-02-29T12:00:00"),
    "text": ([f"we all {'won' if i % 2 else 'met'} on day {i}" for i in range(200)], None, "x:"),
    "list": ([["a", "b"] if i % 2 else ["a"] for i in range(200)], None, "x=b is present"),
    "mixed": ([0 if i % 2 else [i + 1, "none"][i % 8 == 0] for i in range(200)], None, "x <= "),
    "category": (["b,c", "b,d"] * 100, None, "x in {'b,"),
    "missing": ([None if i % 2 else i for i in range(200)], None, "x is missing"),
    "large": (1e15 + np.arange(200), np.arange(200) > 70, "x > 1000000000000070.5"),
    "small": (1e-200 * np.arange(200), np.arange(200) > 70, "x > 7.05e-199"),
}


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_column_needs_no_preparation(kind, tmp_path):
    cells, y, rule = KINDS[kind]
    X, y = [{"x": cell} for cell in cells], np.arange(200) % 2 == 1 if y is None else y
    sl.TreeClassifier().fit(X, y).save(tmp_path / "tree.sl")
    model = sl.load(tmp_path / "tree.sl")
    assert model.predict(X).tolist() == list(map(model.predict_one, X)) == list(y)
    assert rule in model.rules()


def test_the_printed_rules_are_the_tree():
    X, y, _ = grid(400, gaps=True)
    rows = [
        {"a": a, "b": b / 8, "c": None if c != c else f"k{c:.0f}"} for a, b, c, *_ in X.tolist()
    ]
    model = sl.TreeRegressor(prune=False, max_leaves=30).fit(rows, y)

    def holds(condition, row):
        name, test = condition.split(" ", 1)
        if name == "c":
            return ((row["c"] or "(missing)") in test.split("{")[1][:-1].split(", ")) ^ (
                "not" in test
            )
        if np.isnan(value := row[name]) or test.startswith("is"):
            return test.endswith("missing") and np.isnan(value) ^ ("not" in test)
        return (value <= float(test.split()[1])) ^ test.startswith(">")

    def answer(row):
        depth = 0
        for line in model.rules().splitlines():
            condition, _, leaf = line.replace("|   ", "").partition(": ")
            if line.count("|") == depth and holds(condition, row):
                if leaf:
                    return float(leaf.split()[0])
                depth += 1

    assert_allclose(list(map(answer, rows)), model.predict(rows), rtol=1e-5)


def test_sparse_and_wide_matrices_are_learnt():
    X = scipy.sparse.random_array((600, 400), density=0.3, rng=0).tocsr()
    y = X[:, [377]].toarray()[:, 0] > 0.4
    for given in X, X.toarray():
        assert (model := sl.TreeClassifier().fit(given, y)).score(given, y) == 1
        assert model.feature_importances_.argmax() == 377


@each_family
def test_a_row_of_weight_zero_is_as_if_absent_and_weights_have_no_scale(new):
    X, y, w = grid(1000)
    y, w[::3] = y > 0, 0
    expected = new().fit(X[w > 0], y[w > 0], w[w > 0]).predict_proba(X)
    assert_array_equal(new().fit(X, y, w * 2.0**40).predict_proba(X), expected)


@each_family
def test_the_figures_of_valid_rows_are_those_of_the_model(new):
    (X, y, _), (others, truths, _) = grid(1000), grid(700, seed=1)
    model = new().fit(X, classes(y), valid=(others, classes(truths)))
    expected = sl.evaluate(model, others, classes(truths))
    for key in "rows", "accuracy", "log_loss":
        assert model.summary_.figures[key] == pytest.approx(expected[key])


@pytest.mark.parametrize("kind", [sl.TreeRegressor, sl.ForestRegressor, sl.BoostingRegressor])
def test_held_out_figures_are_like_those_of_new_rows(kind):
    model = kind().fit(*grid(3000)[:2])
    expected = sl.evaluate(model, *grid(3000, seed=1)[:2])["rmse"]
    assert model.summary_.figures["rmse"] == pytest.approx(expected, rel=0.08)


def test_boosting_keeps_the_round_that_was_best_on_the_valid_rows():
    (X, y, _), valid = grid(500), grid(500, seed=1)[:2]
    model = sl.BoostingRegressor(trees=1000, learning_rate=0.5, patience=5).fit(X, y, valid=valid)

    def error(trees):
        fixed = sl.BoostingRegressor(trees=trees, learning_rate=0.5, patience=0).fit(X, y)
        return -fixed.score(*valid)

    assert 1 + np.argmin([error(n) for n in range(1, model.n_trees_ + 6)]) == model.n_trees_ < 50


def test_pruning_leaves_little_of_a_tree_of_noise():
    X, y, _ = grid(3000)
    assert len(sl.TreeRegressor().fit(X[:, 3:], y).rules().splitlines()) < 5


def test_one_wild_label_does_not_hide_the_others():
    X, y, _ = grid(2000)
    y[0] = 1e9
    model = sl.TreeRegressor(prune=False).fit(X, y)
    assert model.score(X[1:], y[1:]) > 0.99


@pytest.mark.parametrize("n_classes", [2, 3])
@each_family
def test_a_rows_parts_sum_to_its_score(new, n_classes):
    X, y, _ = grid(1000)
    model = new().fit(X, classes(y, n_classes))
    scores = np.array([sum(model.explain_one(X[0], k).values()) for k in range(n_classes)])
    if new is SMALL["boosting"]:
        scores = np.exp(scores) / (1 + np.exp(scores) if n_classes == 2 else np.exp(scores).sum())
    assert_allclose(scores, model.predict_proba(X[:1])[0], atol=1e-6)
    assert set(list(model.explain().columns)[:3]) == {"0", "1", "2"}


def test_a_trees_importance_is_the_root_of_the_gain_of_each_column():
    X, y, _ = grid(1500)
    model = sl.TreeRegressor(prune=False, max_depth=1).fit(X, y)
    assert max(model.explain().columns.values()) == pytest.approx(model.predict(X).std())
    assert model.explain(rows=X).columns == pytest.approx(model.explain().columns)
    assert sum(model.explain_one(X[0]).values()) == pytest.approx(model.predict_one(X[0]))


def test_a_model_without_names_holds_none_and_predicts_the_same(tmp_path):
    X = [{"who": who, "said": f"{who}word is what I say to {who}"} for who in ("Ingrid", "Zo") * 20]
    sl.TreeClassifier(names=False).fit(X, [0, 1] * 20).save(tmp_path / "tree.sl")
    assert b"ngrid" not in (tmp_path / "tree.sl").read_bytes()
    assert sl.load(tmp_path / "tree.sl").predict(X).tolist() == [0, 1] * 20


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("model", [sl.TreeClassifier(), sl.BoostingRegressor(trees=20)], ids=repr)
def test_scikit_learns_estimator_checks(model):
    failed = {
        r["check_name"] for r in check_estimator(model, on_fail=None) if r["status"] == "failed"
    }
    # A weight is no repeated row where rows are counted or drawn, as in its own forests.
    assert failed <= {f"check_sample_weight_equivalence_on_{k}_data" for k in ("dense", "sparse")}


def test_what_cannot_be_done_is_refused():
    X, y, _ = grid(900)
    for params in {"trees": 0}, {"max_leaves": 1}, {"max_features": 2}, {"seed": 0.5}:
        with pytest.raises(SettingsError, match=next(iter(params))):
            sl.ForestRegressor(**params).fit(X, y)
    with pytest.raises(DataError, match="at most 256 classes"):
        sl.TreeClassifier().fit(X, np.arange(900) % 300)
    with pytest.raises(SettingsError, match="GiB"):
        sl.ForestRegressor(trees=100_000).fit(X, y)
    with pytest.raises(AttributeError, match="call fit"):
        sl.TreeRegressor().partial_fit(X, y)
    with pytest.raises(BadRowError, match="column '0'"):
        sl.TreeRegressor().fit(X, y).predict_one({"0": "seven"})


@pytest.mark.parametrize(
    ("array", "place", "value"),
    [
        ("nodes", (0, 0), 0),  # a loop
        ("nodes", (0, 0), 10**6),
        ("nodes", (0, 1), 5),
        ("nodes", (0, 2), 512),
        ("nodes", (-1, 0), 0),
        ("roots", -1, 10**6),
        ("keys", (0, 1), 5),
        ("n_edges", 0, 300),
        ("values", 0, np.nan),
    ],
)
def test_a_forged_model_is_refused(array, place, value, tmp_path):
    model = sl.ForestRegressor(trees=2).fit(*grid(100)[:2])
    state, arrays = model.get_state()
    arrays[array][place] = value
    with open(tmp_path / "bad.sl", "wb") as file:
        write_model(file, model.kind(), {"params": {}, "state": state}, arrays)
    with pytest.raises(ModelFileError, match="not valid"):
        sl.load(tmp_path / "bad.sl")


@pytest.mark.parametrize("repeats", [1, 100])
@pytest.mark.parametrize("model", [sl.TreeClassifier, sl.TreeRegressor])
def test_a_tree_finds_the_interaction_in_a_balanced_design(model, repeats):
    X = np.tile([[0, 0], [0, 1], [1, 0], [1, 1]], (repeats, 1))
    y = X[:, 0] ^ X[:, 1]
    assert (fitted := model().fit(X, y)).predict(X).tolist() == y.tolist()
    assert fitted.rules().count("row") == 4


@pytest.mark.parametrize("kind", [sl.ForestClassifier, sl.ForestRegressor])
def test_a_forest_does_not_lose_to_a_constant_on_noise(kind):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(8000, 4)), (rng.random(8000) < 0.05).astype(int)
    figures = sl.evaluate(kind(trees=20).fit(X[:4000], y[:4000]), X[4000:], y[4000:])
    loss = "log_loss" if kind.is_classifier else "rmse"
    assert figures[loss] < 1.01 * figures["baseline"][loss]


def test_boosting_goes_on_until_its_holdout_stops_it():
    X, y, _ = grid(2000)
    assert sl.BoostingRegressor(learning_rate=0.02, max_leaves=8).fit(X, y).n_trees_ > 150


@pytest.mark.parametrize("quantile", [0.1, 0.5, 0.9])
def test_boosted_quantiles_cover_what_they_say_as_well_as_scikit_learns(quantile):
    (X, y, _), (new, truth, _) = grid(3000), grid(3000, seed=1)
    y[0] = 1e6
    ours = sl.BoostingRegressor(loss="quantile", quantile=quantile).fit(X, y).predict(new)
    with threadpool_limits(1):
        peer = HistGradientBoostingRegressor(loss="quantile", quantile=quantile).fit(X, y)
        theirs = peer.predict(new)
    assert np.mean(truth <= ours) == pytest.approx(quantile, abs=0.04)
    losses = [mean_pinball_loss(truth, each, alpha=quantile) for each in (ours, theirs)]
    assert losses[0] < 1.05 * losses[1]


def test_boosted_counts_are_as_good_as_scikit_learns():
    (X, y, _), (new, truth, _) = grid(3000), grid(3000, seed=1)
    counts, truth = (np.random.default_rng(0).poisson(np.exp(each / 2)) for each in (y, truth))
    model = sl.BoostingRegressor(loss="poisson").fit(X, counts)
    with threadpool_limits(1):
        theirs = HistGradientBoostingRegressor(loss="poisson").fit(X, counts).predict(new)
    ours = model.predict(new)
    assert mean_poisson_deviance(truth, ours) < 1.02 * mean_poisson_deviance(truth, theirs)
    assert sum(model.explain_one(new[0]).values()) == pytest.approx(np.log(ours[0]), abs=1e-5)


def test_class_weights_are_weights_of_rows():
    X, y, _ = grid(1000)
    y = (y > 1).astype(int)
    by_class = sl.BoostingClassifier(trees=10, class_weight={1: 4}).fit(X, y)
    by_row = sl.BoostingClassifier(trees=10).fit(X, y, 1 + 3 * y)
    assert_allclose(by_class.predict_proba(X), by_row.predict_proba(X), atol=1e-6)


def test_down_sampling_learns_fewer_rows_and_keeps_probabilities_right():
    X, y, _ = grid(20_000)
    y = (y > 2).astype(int)
    model = sl.BoostingClassifier(trees=20, negative_rate=0.2).fit(X, y)
    assert model.learner.rows_learnt < 0.3 * len(y)
    assert model.predict_proba(X)[:, 1].mean() == pytest.approx(y.mean(), rel=0.1)
