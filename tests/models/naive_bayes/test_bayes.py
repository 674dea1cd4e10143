"""NaiveBayes in Python, against scikit-learn, river and plain arithmetic."""

import pickle
import threading

import numpy as np
import pandas as pd
import pytest
import river.naive_bayes
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special, stats
from sklearn import naive_bayes as peers
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.utils.estimator_checks import check_estimator

from streamlearn import NaiveBayes, load
from streamlearn.errors import BadRowError
from tests.common.command import ROOT

CUSTOMERS = ROOT / "examples/customers.csv"
PEERS = {
    "gaussian": peers.GaussianNB(var_smoothing=0),
    "multinomial": peers.MultinomialNB(alpha=0.1),
    "bernoulli": peers.BernoulliNB(alpha=0.1),
    "complement": peers.ComplementNB(alpha=0.1),
    "categorical": peers.CategoricalNB(alpha=0.1),
}


def counts(n_rows=300, width=7, n_classes=3):
    rng = np.random.default_rng(0)
    y = rng.integers(n_classes, size=n_rows)
    return rng.binomial(3, rng.uniform(0.2, 0.5, (n_classes, width))[y]), y


def texts(n_rows=300):
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=n_rows)
    return [" ".join(f"w{w}" for w in rng.zipf(1.5, 12) % 90 + 5 * k) for k in y], y


def customers():
    frame = pd.read_csv(CUSTOMERS).drop(columns="customer_id")[:400]
    return frame.drop(columns="left"), frame["left"].to_numpy()


def in_batches(model, X, y, size):
    for first in range(0, len(y), size):
        model.partial_fit(X[first : first + size], y[first : first + size])
    return model


@pytest.mark.parametrize("likelihood", PEERS)
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("width", "n_classes"), [(7, 3), (600, 19)])
def test_weighted_matrices_match_scikit_learn(likelihood, form, width, n_classes):
    X, y = counts(900, width, n_classes)
    weights = np.random.default_rng(1).uniform(0, 3, len(y))
    model = NaiveBayes(likelihood=likelihood, var_smoothing=0).fit(form(X), y, weights)
    expected = PEERS[likelihood].fit(X, y, weights).predict_log_proba(X)
    assert_allclose(model.predict_log_proba(form(X)), expected, atol=1e-9)


@pytest.mark.parametrize("likelihood", ["multinomial", "bernoulli", "complement"])
def test_text_matches_scikit_learn_and_unseen_words_count_for_nothing(likelihood):
    X, y = texts()
    words = CountVectorizer().fit(X)
    peer = PEERS[likelihood].fit(words.transform(X), y)
    model, asked = NaiveBayes(likelihood=likelihood).fit(X, y), [*X, "w1 w1 new", "new", ""]
    assert_allclose(model.predict_proba(asked), peer.predict_proba(words.transform(asked)), 1e-9)


def test_a_mixed_table_is_the_product_of_its_columns():
    (X, y), (words, _) = counts(), texts()
    frame = pd.DataFrame({"size": X[:, 0] * 1.5, "flag": X[:, 1] // 2, "body": words})
    frame["shop"] = [f"s{x}" for x in X[:, 2]]
    parts = {
        "gaussian": frame[["size"]],
        "bernoulli": frame[["flag"]],
        "multinomial": CountVectorizer().fit_transform(words),
        "categorical": X[:, [2]],
    }
    joint = sum(PEERS[name].fit(x, y).predict_joint_log_proba(x) for name, x in parts.items())
    model = NaiveBayes(var_smoothing=0).fit(frame, y)
    assert list(model.likelihoods_.values()) == list(parts)
    expected = special.softmax(joint - 3 * np.log(np.bincount(y)), axis=1)
    assert_allclose(model.predict_proba(frame), expected, atol=1e-9)


def test_dense_matrices_are_gaussian_and_sparse_ones_are_counts_at_any_width():
    for width in 5, 400:
        X, y = counts(width=width)
        assert set(NaiveBayes().fit(X, y).likelihoods_.values()) == {"gaussian"}
        model = NaiveBayes().partial_fit(sparse.csr_array(X), y)
        assert set(model.likelihoods_.values()) == {"multinomial"}


@pytest.mark.parametrize("half_life", [None, 30])
def test_batches_and_single_rows_give_the_same_bits(half_life):
    X, y = customers()
    kinds = {"text": ["last_remark"], "half_life": half_life}
    expected = NaiveBayes(**kinds).partial_fit(X, y).predict_proba(X)
    assert_array_equal(in_batches(NaiveBayes(**kinds), X, y, 7).predict_proba(X), expected)
    assert_allclose(NaiveBayes(**kinds).fit(X, y).predict_proba(X), expected, atol=1e-12)
    model, rows = NaiveBayes(**kinds), X.to_dict("records")
    for row, label in zip(rows, y, strict=True):
        model.learn_one(row, label)
    assert_array_equal(model.predict_proba(X), expected)
    assert_allclose([list(model.predict_proba_one(row).values()) for row in rows], expected, 1e-12)


@pytest.mark.parametrize("size", [1, 2, 4])
def test_a_constant_column_and_one_row_at_a_time(size):
    X, y = np.array([[1, 5], [2, 5], [8, 5], [9, 5]]), np.array([0, 0, 1, 1])
    model = in_batches(NaiveBayes(), X, y, size)
    assert_allclose(model.predict_proba([[8.5, 5], [8.5, 1e9]]), [[0, 1], [0, 1]], atol=1e-9)


@pytest.mark.parametrize("size", [1, 2, 6])
@pytest.mark.parametrize("smoothing", [0, 1e-9])
def test_smoothing_does_not_depend_on_the_batching(size, smoothing):
    x, y = np.array([1, 2, 3, 4, 0, 100_000.0]), np.array([0, 0, 1, 1, 1, 1])
    model = in_batches(NaiveBayes(var_smoothing=smoothing), x[:, None], y, size)
    spreads = np.sqrt(np.array([0.25, x[2:].var()]) + smoothing * x.var())
    joint = np.log([2, 4]) + stats.norm.logpdf(3, [1.5, x[2:].mean()], spreads)
    assert_allclose(model.predict_log_proba([[3]])[0], special.log_softmax(joint), atol=1e-10)


@pytest.mark.parametrize("likelihood", PEERS)
def test_one_class(likelihood):
    model = NaiveBayes(likelihood=likelihood, class_prior="uniform").fit([[1, 2], [3, 0]], [7, 7])
    assert model.predict([[0, 4]]).tolist() == [7]
    assert model.predict_proba([[0, 4]]).tolist() == [[1]]


def test_scores_far_below_zero_keep_their_order():
    X, y = np.array([[-1, 1, 9, 11, 19, 21]]).T, [0, 0, 1, 1, 2, 2]
    model = NaiveBayes(var_smoothing=0).fit(X, y)
    assert_allclose(model.predict_log_proba([[-100]]), [[0, -1050, -2200]], atol=1e-6)
    assert model.predict_proba([[-100]]).tolist() == [[1, 0, 0]]
    assert model.predict_proba([[1e100]]).sum() == pytest.approx(1)


def test_the_scale_and_offset_of_each_column_do_not_matter():
    X, y = counts(width=4)
    moved = X * [1e-90, 1, 1e90, 1] + [0, 1e9, 0, 0]
    expected = NaiveBayes(var_smoothing=0.01).fit(X, y).predict_proba(X)
    model = NaiveBayes(var_smoothing=0.01).fit(moved, y)
    assert_allclose(model.predict_proba(moved), expected, atol=1e-5)  # doubles at 1e9: 1e-7 apart


def test_missing_and_unseen_values_are_left_out():
    X, y = counts(width=2)
    frame = pd.DataFrame({"a": X[:, 0] * 1.0, "b": [f"s{x}" for x in X[:, 1]]})
    frame.loc[::3, "a"], frame.loc[1::5, "b"] = np.nan, None
    model = NaiveBayes(var_smoothing=0).fit(frame, y)
    by_class = frame["a"].groupby(y)
    joint = np.bincount(y) * stats.norm.pdf(2, by_class.mean(), by_class.std(ddof=0))
    rows = [{"a": 2}, {"a": 2, "b": "new"}, {"a": 2, "b": None}, {}]
    expected = [joint / joint.sum()] * 3 + [np.bincount(y) / len(y)]
    assert_allclose(model.predict_proba(rows), expected)
    assert_allclose([list(model.predict_proba_one(row).values()) for row in rows], expected)


def test_a_class_with_one_row_can_win_near_that_row():
    X = np.random.default_rng(0).normal(size=(100, 2))
    model = NaiveBayes().partial_fit(X, ["old"] * 100).partial_fit([[8, 8]], ["new"])
    assert model.predict([[7.5, 8.5], [0, 0]]).tolist() == ["new", "old"]


@pytest.mark.parametrize("likelihood", ["gaussian", "multinomial", "bernoulli"])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_forgetting_equals_weights_that_decay(likelihood, form):
    X, y = counts(n_rows=9000)  # 300 half-lives, so that the weights are rescaled on the way
    model = NaiveBayes(likelihood=likelihood, half_life=30, var_smoothing=0).fit(form(X), y)
    peer = PEERS[likelihood].fit(X, y, 0.5 ** (np.arange(len(y))[::-1] / 30))
    assert_allclose(model.predict_proba(form(X[:99])), peer.predict_proba(X[:99]), atol=1e-9)


def test_changed_parameters_reach_single_rows():
    X, y = texts()
    model = NaiveBayes().partial_fit(X[:100], y[:100])
    model.learn_one(X[100], y[100])
    other = pickle.loads(pickle.dumps(model.set_params(half_life=9, alpha=2)))
    for text, label in zip(X[101:], y[101:], strict=True):
        model.learn_one(text, label)
    assert_allclose(model.predict_proba(X), other.partial_fit(X[101:], y[101:]).predict_proba(X))


def test_given_priors_match_scikit_learn():
    X, y = counts()
    model = NaiveBayes(likelihood="multinomial", class_prior={0: 1, 1: 3, 2: 6}).fit(X, y)
    peer = peers.MultinomialNB(alpha=0.1, class_prior=[0.1, 0.3, 0.6]).fit(X, y)
    assert_allclose(model.predict_proba(X), peer.predict_proba(X))


def test_dicts_of_word_counts_match_river():
    model, peer = NaiveBayes(likelihood="multinomial"), river.naive_bayes.MultinomialNB(alpha=0.1)
    assert (model.predict_proba_one({"w1": 1}), model.predict_one({"w1": 1})) == ({}, None)
    for text, label in zip(*texts(), strict=True):
        bag = {word: text.split().count(word) for word in text.split()}
        model.learn_one(bag, int(label))
        peer.learn_one(bag, int(label))
        assert model.predict_proba_one(bag) == pytest.approx(peer.predict_proba_one(bag))
    assert_allclose(model.predict_proba([bag])[0], list(model.predict_proba_one(bag).values()))


@pytest.mark.parametrize("likelihood", ["multinomial", "bernoulli", "complement"])
def test_words_that_come_as_keys_are_columns_like_any_other(likelihood, tmp_path):
    X, y = counts(width=40)
    X = np.tril(X, 1)  # so that the words come one by one
    rows = [{f"w{j}": n for j, n in enumerate(row) if n} for row in X.tolist()]
    model = NaiveBayes(likelihood=likelihood)
    for i, (row, label) in enumerate(zip(rows, y.tolist(), strict=True)):
        if i == 10:
            model.partial_fit([row], [label])
        else:
            model.learn_one(row, label)
        if i == 20:
            model.save(tmp_path / "m.sl")
            model = load(tmp_path / "m.sl")
    if likelihood != "bernoulli":
        for bad in {"new": 1, "w0": -1}, {"new": 1, "newer": -1}:
            with pytest.raises(BadRowError, match="Negative"):
                model.learn_one(bad, 0)
    assert set(model.likelihoods_) == set().union(*rows)
    expected = PEERS[likelihood].fit(X, y).predict_proba(X)
    assert_allclose(model.predict_proba(rows), expected, 1e-9)
    assert_allclose([list(model.predict_proba_one(row).values()) for row in rows], expected, 1e-9)


def test_late_keys_and_classes_equal_a_fit_that_knew_them():
    rng = np.random.default_rng(0)
    y = np.sort(rng.integers(40, size=400))
    rows = [{"a": rng.normal(k), "c": None} for k in y]
    for i, row in enumerate(rows[100:]):
        row |= {f"b{i % 20}": rng.normal(), "c": f"n{rng.integers(4)}"}
    expected, model = NaiveBayes().fit(rows, y).predict_proba(rows), NaiveBayes()
    for row, label in zip(rows, y, strict=True):
        model.learn_one(row, label)
    assert_allclose(model.predict_proba(rows), expected, atol=1e-9)
    assert_allclose(in_batches(NaiveBayes(), rows, y, 30).predict_proba(rows), expected, atol=1e-9)


@pytest.mark.parametrize(
    ("row", "label", "weight", "message"),
    [
        ({"a": "abc", "b": "new"}, 0, 1, "column 'a'"),
        ({"a": np.inf}, 5, 1, "column 'a'"),
        ({"a": 1e101}, 0, 1, "column 'a'"),
        ({"a": object()}, 0, 1, "column 'a'"),
        ({"a": 1}, np.nan, 1, "label"),
        ({"a": 1}, 0, -1, "weight"),
    ],
)
def test_a_bad_row_changes_nothing(row, label, weight, message):
    model = NaiveBayes()
    for k in range(6):
        model.learn_one({"a": k, "b": "old"}, k % 2)
    before = pickle.dumps(model)
    with pytest.raises(BadRowError, match=message):
        model.learn_one(row, label, weight)
    assert pickle.dumps(model) == before


def test_past_its_memory_the_model_stays_small_right_and_free_of_the_batching():
    rng = np.random.default_rng(0)
    y = np.sort(rng.integers(4, size=6000))
    X = [f"tell{k} " + " ".join(f"w{w}" for w in rng.integers(10**9, size=20)) for k in y]
    whole = NaiveBayes(memory_mb=1, alpha=10, names=False).fit(X, y)
    assert len(pickle.dumps(whole)) < len(pickle.dumps(NaiveBayes(names=False).fit(X, y))) / 2
    assert whole.predict([f"tell{k}" for k in range(4)]).tolist() == [0, 1, 2, 3]
    single = NaiveBayes(memory_mb=1, alpha=10)
    for text, label in zip(X, y, strict=True):
        single.learn_one(text, label)
    for model in single, in_batches(NaiveBayes(memory_mb=1, alpha=10), X, y, 500):
        assert_allclose(model.predict_log_proba(X[::50]), whole.predict_log_proba(X[::50]), 0, 1e-9)


def test_a_model_of_the_first_release_still_loads():
    model = load(ROOT / "tests/saved/models/bayes-0.1.sl")
    X, y = customers()
    expected = NaiveBayes().fit(X[:40], y[:40]).predict_proba(X)
    assert_allclose(model.predict_proba(X), expected, atol=1e-12)


def test_threads_predict_while_others_learn():
    X, y = texts(600)
    y = y + np.arange(len(y)) // 30  # late classes move the statistics in memory
    model, sums = NaiveBayes().partial_fit(X[:10], y[:10]), []

    def predict():
        for text in X[:60]:
            sums.append(sum(model.predict_proba_one(text).values()))
            sums.extend(model.predict_proba(X[:50]).sum(axis=1))

    tasks = [predict, predict, lambda: in_batches(model, X[10:300], y[10:300], 5)]
    tasks.append(lambda: list(map(model.learn_one, X[300:], y[300:])))
    threads = [threading.Thread(target=task) for task in tasks]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert_allclose(sums, np.ones(2 * 60 * 51))
    assert_allclose(model.predict_proba(X), NaiveBayes().fit(X, y).predict_proba(X), atol=1e-9)


@pytest.mark.filterwarnings("ignore")
def test_scikit_learns_estimator_checks():
    results = check_estimator(NaiveBayes(), on_fail=None)
    assert {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"} == {}


def test_a_row_of_new_words_does_not_rebuild_the_schema():
    """That takes time in proportion to the words seen so far."""
    model = NaiveBayes(likelihood="multinomial")
    for n in range(20):
        model.learn_one({f"word{n}": 1, "the": 2}, n % 2)
    encoder = model.learner.encoder
    before = encoder._schema
    for n in range(20, 200):
        model.learn_one({f"word{n}": 1, "the": 2}, n % 2)
    assert encoder._schema is before
    assert len(model.schema_.fields) == 201
