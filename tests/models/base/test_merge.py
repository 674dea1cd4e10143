"""Merging, against one model of all the rows, and the refusal of models that do not fit."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.cluster import KMeans as BatchKMeans
from sklearn.datasets import make_blobs
from sklearn.metrics import log_loss
from sklearn.naive_bayes import GaussianNB

import streamlearn as sl
from streamlearn.errors import MergeError, SettingsError
from tests.io.test_spellings import visits


def table(n_rows, seed=0, n_classes=2):
    """Numbers, names, words, dates and gaps. `y` is a class, and `amount` a quantity."""
    random = np.random.default_rng(seed)
    x, city, word = random.normal(size=n_rows), *random.integers(0, 12, (2, n_rows))
    score = x + np.sin(city) + (word < 3) + random.logistic(size=n_rows) / 2
    edges = np.linspace(-1, 1.4, n_classes + 1)[1:-1]
    return pd.DataFrame(
        {
            "x": np.where(random.random(n_rows) < 0.05, np.nan, 1e6 + x),
            "flag": random.integers(0, 2, n_rows),
            "city": [f"city{c}" for c in city],
            "note": [f"it was word{w} and then {random.integers(500)}th again" for w in word],
            "day": pd.Timestamp("2024-01-01")
            + pd.to_timedelta(random.integers(0, 400, n_rows), "D"),
            "y": np.array(["no", "yes", "maybe", "never"])[edges.searchsorted(score)],
            "amount": 100 + 10 * score,
        }
    )


def classes(n_rows, seed=0, n_classes=2):
    return table(n_rows, seed, n_classes).drop(columns="amount")


def cut(rows, n_shards):
    return [rows.iloc[part] for part in np.array_split(np.arange(len(rows)), n_shards)]


def shard_models(make, shards, **fitting):
    first = make().fit(shards[0], **fitting)
    return [first, *(make().fit(shard, schema_from=first) for shard in shards[1:])]


def reloaded(model):
    return pickle.loads(pickle.dumps(model))


@pytest.mark.parametrize("likelihood", ["auto", "multinomial", "bernoulli", "complement"])
@pytest.mark.parametrize("is_sorted", [False, True])
def test_bayes_equals_one_model_of_all_rows_and_learns_on(likelihood, is_sorted):
    rows, later = classes(900, n_classes=4), classes(100, 1, 4)
    rows = rows.sort_values("y", ascending=False) if is_sorted else rows
    models = shard_models(lambda: sl.NaiveBayes(likelihood=likelihood), cut(rows, 5), label="y")
    before = [pickle.dumps(model) for model in models]
    merged, whole = sl.merge(models), sl.NaiveBayes(likelihood=likelihood).fit(rows, label="y")
    assert [pickle.dumps(model) for model in models] == before
    for model in merged, reloaded(merged):
        assert model.classes_.tolist() == whole.classes_.tolist()
        assert_allclose(model.predict_proba(later), whole.predict_proba(later), atol=1e-8)
    expected = whole.partial_fit(later).predict_proba(later)
    assert_allclose(merged.partial_fit(later).predict_proba(later), expected, atol=1e-8)


def test_bayes_equals_scikit_learn_and_keeps_the_labels():
    X, y = make_blobs(600, 5, centers=4, cluster_std=6, random_state=0)
    X[:300, 0] = X[:300, 0] > 0  # which looks Bernoulli to one shard
    parts = [slice(300), slice(300, None)]
    merged = sl.merge(sl.NaiveBayes(var_smoothing=0).fit(X[p], y[p] / 1) for p in parts)
    expected = GaussianNB(var_smoothing=0).fit(X, y / 1)
    assert_allclose(merged.predict_proba(X), expected.predict_proba(X), atol=1e-9)
    assert merged.classes_.dtype == expected.classes_.dtype


@pytest.mark.parametrize("likelihood", ["auto", "gaussian"])
def test_bayes_of_sparse_rows(likelihood):
    X = sparse.random_array((400, 300), density=0.1, rng=0, format="csr")
    y = np.arange(400) % 3
    models = [
        sl.NaiveBayes(likelihood=likelihood).fit(X[p], y[p]) for p in np.split(np.arange(400), 4)
    ]
    expected = sl.NaiveBayes(likelihood=likelihood).fit(X, y).predict_proba(X)
    assert_allclose(sl.merge(models).predict_proba(X), expected, atol=1e-8)


def test_bayes_whose_words_outgrow_their_memory():
    random = np.random.default_rng(0)
    texts = [" ".join(f"w{w}" for w in random.integers(0, 10**6, 40)) for _ in range(1500)]
    rows = pd.DataFrame({"text": texts, "y": np.arange(1500) % 2})
    models = shard_models(lambda: sl.NaiveBayes(memory_mb=1), cut(rows, 4), label="y")
    whole = sl.NaiveBayes(memory_mb=1).fit(rows, label="y")
    assert whole.learner.statistics.mask < models[0].learner.statistics.mask
    assert_allclose(
        sl.merge(models).predict_log_proba(rows), whole.predict_log_proba(rows), atol=1e-8
    )


@pytest.mark.parametrize("likelihood", ["auto", "multinomial"])
def test_online_bayes_matches_columns_by_name(likelihood):
    random = np.random.default_rng(0)
    keys = [["a", "b", "c"], ["d", "c", "a"]]
    rows = [
        [
            ({key: float(random.integers(2, 9)) for key in own} | {"k": f"name{n % 4}"}, n % 3)
            for n in range(60)
        ]
        for own in keys
    ]
    *models, whole = (sl.NaiveBayes(likelihood=likelihood) for _ in range(3))
    for model, own in zip(models, rows, strict=True):
        for x, y in own:
            model.learn_one(x, y), whole.learn_one(x, y)
    merged, x = sl.merge(models), {"a": 3.0, "b": 8.0, "c": 2.0, "d": 5.0, "k": "name1"}
    assert merged.predict_proba_one(x) == pytest.approx(whole.predict_proba_one(x))


def test_bayes_that_forgets_takes_the_shards_as_ending_together():
    rows, half_life = cut(classes(300), 3)[:2], 40
    rows[1] = rows[1].iloc[:30]
    models = shard_models(lambda: sl.NaiveBayes(half_life=half_life), rows, label="y")
    weights = np.concatenate([0.5 ** (np.arange(len(r))[::-1] / half_life) for r in rows])
    both = pd.concat(rows)
    expected = sl.NaiveBayes().fit(both.drop(columns="y"), both["y"], weights)
    assert_allclose(sl.merge(models).predict_proba(both), expected.predict_proba(both), atol=1e-6)


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("optimizer", ["adaptive", "sgd", "ftrl", "coin", "lbfgs"])
def test_linear_beats_its_shards_and_learns_on(optimizer, n_classes):
    params = {"optimizer": optimizer} | ({"l2": 1.0} if optimizer == "lbfgs" else {"passes": 1})
    rows, test = classes(3000, 0, n_classes), classes(2000, 1, n_classes)
    models = shard_models(lambda: sl.LinearClassifier(**params), cut(rows, 4), label="y")

    def loss(model):
        return log_loss(test["y"], model.predict_proba(test), labels=model.classes_)

    merged = reloaded(sl.merge(models))
    assert (before := loss(merged)) < np.mean([loss(model) for model in models])
    if optimizer != "lbfgs":
        assert loss(merged.partial_fit(classes(10, 2, n_classes))) < 1.05 * before  # with no jolt
        assert loss(merged.partial_fit(classes(6000, 3, n_classes))) < before


@pytest.mark.parametrize("loss", ["squared", "poisson", "quantile"])
def test_regression_is_near_one_model_of_all_rows(loss):
    rows, test = (table(n, seed).drop(columns="y") for n, seed in [(4000, 0), (1000, 1)])
    merged = sl.merge(
        shard_models(lambda: sl.LinearRegressor(loss=loss), cut(rows, 4), label="amount")
    )
    whole = sl.LinearRegressor(loss=loss).fit(rows, label="amount")
    assert merged.score(test, test["amount"]) > whole.score(test, test["amount"]) - 0.03


def test_linear_classes_are_matched_by_name():
    lines = [f"| word{n % 3} other{n % 7}" for n in range(300)]
    labels = [["a", "b", "c"][n % 3] for n in range(300)]
    models = [sl.LinearClassifier() for _ in range(3)]
    for start, model in enumerate(models):  # each meets the classes in another order
        for line, label in zip(lines[start:], labels[start:], strict=True):
            model.learn_one(line, label)
    assert len({tuple(model.learner.target.names) for model in models}) == 3
    assert sl.merge(models).predict(lines).tolist() == labels


def test_a_rare_class_that_some_shards_lack():
    rows = classes(3000)
    rows.loc[(rows.index >= 2000) & (rows["city"] == "city3") & (rows["flag"] == 1), "y"] = "rare"
    merged = sl.merge(shard_models(sl.LinearClassifier, cut(rows, 3), label="y"))
    assert merged.classes_.tolist() == ["no", "rare", "yes"]
    usual = rows[rows["city"] != "city3"]
    assert merged.score(usual, usual["y"]) > 0.75


def test_names_survive_unless_a_shard_withholds_them():
    shards = cut(classes(2000), 2)
    shards[1] = shards[1].assign(city=shards[1]["city"].replace("city5", "elsewhere"))
    models = list(map(reloaded, shard_models(sl.LinearClassifier, shards, label="y")))
    explanation = repr(reloaded(sl.merge(models)).explain(top=1000))
    assert "city=city5" in explanation
    assert "city=elsewhere" in explanation
    private = sl.LinearClassifier(names=False).fit(shards[1], schema_from=models[0])
    assert b"city5" not in pickle.dumps(sl.merge([models[0], private]))


@pytest.mark.parametrize("cls", [sl.LinearClassifier, sl.NaiveBayes])
def test_columns_are_about_as_important_as_in_one_model(cls):
    rows = classes(4000)
    shards = cut(rows.sort_values("y") if cls is sl.NaiveBayes else rows, 2)
    models, expected = shard_models(cls, shards, label="y"), cls().fit(rows, label="y").explain()
    for merged in sl.merge(models), reloaded(sl.merge(map(reloaded, models))):
        for name in "x", "city", "note":
            assert merged.explain().columns[name] == pytest.approx(expected.columns[name], rel=0.3)


def test_a_model_of_the_first_release_whose_classes_have_their_accents_apart():
    old = sl.load("tests/saved/models/accents-linear-0.1.sl")
    rows = visits("NFD")[:36]
    assert_allclose(sl.merge([old]).predict_proba(rows), old.predict_proba(rows), atol=1e-6)


def _online(rows):
    return sl.LinearClassifier().partial_fit(rows, label="y")


MISFITS = {
    "scaled and binned by another sample": lambda a, b: sl.LinearClassifier().fit(b, label="y"),
    "column 'city' is absent": lambda a, b: sl.LinearClassifier(ignore=["city"]).fit(b, label="y"),
    "it is a NaiveBayes": lambda a, b: sl.NaiveBayes().fit(b, label="y"),
    "bits is 12": lambda a, b: sl.LinearClassifier(bits=12).fit(classes(400), label="y"),
    "crosses other": lambda a, b: sl.LinearClassifier(cross=["city:flag"]).fit(b, label="y"),
    "differs in its ngrams": lambda a, b: sl.LinearClassifier(ngrams=2).fit(
        classes(400), label="y"
    ),
    "tf-idf": lambda a, b: sl.LinearClassifier(tfidf=False).fit(classes(400), label="y"),
    "optimizer is ftrl": lambda a, b: sl.LinearClassifier(optimizer="ftrl").fit(b, schema_from=a),
    "learning rate is 0.1": lambda a, b: sl.LinearClassifier(learning_rate=0.1).fit(
        b, schema_from=a
    ),
    "class_weight": lambda a, b: sl.LinearClassifier(class_weight="balanced").fit(b, schema_from=a),
    "the label is 'z'": lambda a, b: sl.LinearClassifier().fit(
        b.rename(columns={"y": "z"}), label="z", schema_from=a
    ),
    "label mixes": lambda a, b: sl.LinearClassifier().fit(b[b["y"] == "no"], schema_from=a),
    "running statistics": lambda a, b: _online(b),
    "learnt nothing": lambda a, b: sl.LinearClassifier(),
    "same model as": lambda a, b: a,
    "cannot be merged": lambda a, b: sl.ARIMA(),
    "expected a model or a path": lambda a, b: b,
    "vw model": lambda a, b: "tests/saved/models/vw-0.1.sl",
}


@pytest.mark.parametrize("reason", MISFITS)
def test_linear_misfits_are_refused_with_the_reason(reason):
    first = sl.LinearClassifier().fit(classes(400), label="y")
    other = MISFITS[reason](first, classes(400, 1))
    with pytest.raises(MergeError, match=reason):
        sl.merge([first, other])


def test_other_misfits():
    rows, points = classes(200), table(200)[["x", "flag", "amount"]]
    bayes, centres = sl.NaiveBayes().fit(rows, label="y"), sl.KMeans(3).fit(points)
    for first, other, reason in [
        (bayes, sl.NaiveBayes(alpha=1).fit(rows, label="y"), "alpha is 1, not 0.1"),
        (bayes, sl.NaiveBayes(categorical=["flag"]).fit(rows, label="y"), "is categorical, not"),
        (centres, sl.KMeans(4).fit(points), "n_clusters is 4, not 3"),
        (centres, sl.KMeans(3).fit(points[["flag", "x", "amount"]]), "column 1 is 'flag'"),
    ]:
        with pytest.raises(MergeError, match=reason):
            sl.merge([first, other])
    with pytest.raises(MergeError, match="no models"):
        sl.merge([])


def test_shards_sorted_by_a_quantity_are_refused_but_tiny_random_ones_are_not():
    rows = table(1000).drop(columns="y")
    models = shard_models(sl.LinearRegressor, cut(rows.sort_values("amount"), 2), label="amount")
    with pytest.raises(MergeError, match=r"the mean is 9\d\.\d+ in models\[0\]"):
        sl.merge(map(reloaded, models))
    for cls, own, label in (
        (sl.LinearRegressor, rows, "amount"),
        (sl.LinearClassifier, classes(999), "y"),
    ):
        first = cls(passes=1).fit(own, label=label)
        tiny = (cls(passes=1).fit(part, schema_from=first) for part in cut(own[:100], 20))
        assert sl.merge(tiny).learner.rows_learnt == 100


def test_schema_from_takes_no_weights_and_refuses_another_schema():
    rows = classes(500)
    first = sl.LinearClassifier(cross=["city:flag"], bits=16).fit(rows, label="y")
    again = sl.LinearClassifier().fit(rows[rows.columns[::-1]], schema_from=reloaded(first))
    assert_allclose(again.predict_proba(rows), first.predict_proba(rows), atol=1e-6)
    for model, origin, reason in [
        (sl.LinearClassifier(bits=20), first, "made with bits=16, not 20"),
        (sl.NaiveBayes(), first, "cannot take its schema from a LinearClassifier"),
        (sl.LinearClassifier(), _online(rows), "still changing"),
        (sl.LinearClassifier(), sl.LinearClassifier(), "no schema yet"),
        (again.set_params(warm_start=True), first, "keeps its schema"),
    ]:
        with pytest.raises(SettingsError, match=reason):
            model.fit(rows, schema_from=origin)


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("is_sorted", [False, True])
def test_kmeans_is_as_good_as_batch_kmeans_on_all_rows(is_sorted, standardize):
    X, y = make_blobs(4000, 4, centers=8, cluster_std=1.5, random_state=1)
    X = (X[np.argsort(y)] if is_sorted else X) * [1, 3, 1, 0.5]
    models = [sl.KMeans(8, standardize=standardize).fit(part) for part in np.split(X, 4)]
    scale = X.std(axis=0, ddof=1) if standardize else np.ones(4)
    best = BatchKMeans(8, n_init=5, random_state=0).fit(X / scale).inertia_
    tree = models
    while len(tree) > 1:
        tree = [reloaded(sl.merge(tree[i : i + 2])) for i in range(0, len(tree), 2)]
    for merged in sl.merge(models), tree[0]:
        assert_allclose(merged.scale_, scale)
        assert -merged.score(X) < 1.01 * best
        assert merged.inertia_ == pytest.approx(best, rel=0.1)
        assert (merged.n_rows_, merged.cluster_sizes_.sum()) == (4000, pytest.approx(4000))
        assert -merged.partial_fit(X[::2]).score(X) < 1.01 * best


def test_one_merged_centre_is_the_weighted_mean():
    parts = [np.random.default_rng(n).normal(n / 1000, size=(n, 3)) for n in (500, 3000, 9000)]
    models = [sl.KMeans(1, sample_size=256).partial_fit(part) for part in parts]
    assert_allclose(sl.merge(models).cluster_centers_[0], np.vstack(parts).mean(axis=0))


def test_kmeans_of_sparse_files_of_different_widths_and_of_rows_with_gaps(tmp_path):
    for name, index in ("a", 3), ("b", 90):
        (tmp_path / f"{name}.svm").write_text(
            "".join(f"0 1:{n % 2} {index}:50\n" for n in range(40))
        )
    models = [sl.KMeans(2).fit(tmp_path / f"{name}.svm") for name in "ab"]
    for order in models, models[::-1]:
        assert sorted(sl.merge(order).cluster_centers_[:, [3, 90]].tolist()) == [[0, 50], [50, 0]]
    gaps = [[[0, np.nan], [2, np.nan], [50, 50]], [[1, 4], [1, 6], [np.nan, 52]]]
    merged = sl.merge(sl.KMeans(2).fit(rows) for rows in gaps)
    assert_allclose(merged.cluster_centers_, [[1, 5], [50, 51]])


def test_memory_does_not_grow_with_the_number_of_files(tmp_path):
    X, y = sparse.random_array((2000, 5000), density=0.01, rng=0, format="csr"), np.arange(2000) % 2
    paths, first = [tmp_path / f"{seed}.sl" for seed in range(24)], sl.LinearClassifier().fit(X, y)
    for seed, path in enumerate(paths):
        sl.LinearClassifier(passes=1, seed=seed).fit(X, y, schema_from=first).save(path)
    peaks = []
    for count in 4, 4, 24:
        tracemalloc.start()
        sl.merge(paths[:count])
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.2 * peaks[1]
