"""`KMeans` takes every form of input, is saved whole, and refuses what is wrong."""

import copy
import itertools
import pickle
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist

import streamlearn as sl
from streamlearn.errors import BadRowError, DataError, SettingsError
from tests.models.kmeans.data import blobs, inertia, shuffled, streamed


def test_every_kind_of_input_gives_one_model(in_tmp):
    X = blobs(300, 3, 2)[0].round(3)
    frame = pd.DataFrame({"a": X[:, 0], "note": "text", "b": X[:, 1]})
    frame.to_csv("rows.csv", index=False)
    frame.to_parquet("rows.parquet")
    frame.to_json("rows.jsonl", orient="records", lines=True)
    table, dicts = pa.table(frame), frame.to_dict("records")
    expected = sl.KMeans(3).fit(X)
    with open("rows.csv", "rb") as file:
        inputs = [X.tolist(), np.asfortranarray(X), iter(X), iter(np.split(X, 3)), iter(dicts)]
        inputs += [frame, pl.from_arrow(table), table, table.to_reader(70), dicts]
        for rows in *inputs, "rows.csv", [in_tmp / "rows.parquet"], "rows.jsonl", file:
            model = sl.KMeans(3).fit(rows)
            assert_allclose(model.cluster_centers_, expected.cluster_centers_, atol=1e-12)
    for rows in X, frame[["b", "a"]], dicts, "rows.parquet":
        assert_array_equal(model.predict(rows), expected.labels_)
    assert model.predict_one({"b": X[0, 1], "a": X[0, 0]}) == expected.labels_[0]
    assert_allclose(model.transform(X), cdist(X, model.cluster_centers_))


@pytest.mark.parametrize("form", [np.float32, sparse.csr_array])
def test_a_pickled_model_goes_on_as_if_it_had_never_stopped(tmp_path, form):
    X = form(blobs(5000, 4, 70, separation=0.3)[0])
    settings = {"sample_size": 400, "standardize": True, "half_life": 3000}
    expected = sl.KMeans(4, **settings).partial_fit(X).cluster_centers_
    half = sl.KMeans(4, **settings).partial_fit(X[:2345])
    half.save(tmp_path / "half.sl")
    for model in copy.deepcopy(half), pickle.loads(pickle.dumps(half)), half:
        assert_array_equal(model.partial_fit(X[2345:]).cluster_centers_, expected)
    assert copy.deepcopy(sl.KMeans(3)).get_params() == sl.KMeans(3).get_params()


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize("settings", [{}, {"standardize": True, "sample_size": 300}])
def test_a_model_file_holds_no_rows_and_predicts_as_the_model_does(tmp_path, method, settings):
    X = shuffled(blobs(2000, 4, 3, separation=2)[0])
    model = getattr(sl.KMeans(4, **settings), method)(X[:1000])
    model.save(tmp_path / "m.sl")
    saved, loaded = (tmp_path / "m.sl").read_bytes(), sl.load(tmp_path / "m.sl")
    assert not any(value.tobytes() in saved for value in X.ravel())
    assert_array_equal(loaded.cluster_centers_, model.cluster_centers_)
    assert loaded.inertia_ == model.inertia_
    loaded.save(tmp_path / "m.sl")
    assert (tmp_path / "m.sl").read_bytes() == saved
    assert_allclose(loaded.partial_fit(X[1000:]).scale_, model.partial_fit(X[1000:]).scale_, 0.05)
    assert loaded.score(X) == pytest.approx(model.score(X), rel=0.02)


@pytest.mark.parametrize("order", [shuffled, np.asarray])
def test_a_stream_that_is_often_saved_and_loaded_finds_every_cluster(tmp_path, order):
    (X, means), model = blobs(3000, 8, 4, separation=3), sl.KMeans(8)
    for part in np.split(order(X), 30):
        model.partial_fit(part).save(tmp_path / "m.sl")
        model = sl.load(tmp_path / "m.sl")
    assert inertia(X, model.cluster_centers_) < 1.02 * inertia(X, means)


@pytest.mark.parametrize(
    "rows",
    [
        np.ma.masked_equal([[1, 0], [2, -999], [3, 1]], -999),
        pd.DataFrame({"a": [1, 2, 3], "b": pd.array([False, None, True], "boolean")}),
        pd.DataFrame({"a": [1, 2, 3], "b": pd.Series([0, pd.NA, 1], dtype=object)}),
        pd.DataFrame({"a": [1, 2, 3], "code": pd.Categorical([7, 8, 9]), "b": 0.5}),
        pl.DataFrame({"a": [1, 2, 3], "b": [Decimal(0), None, Decimal(1)]}),
        [{"a": 1, "b": Decimal(0)}, {"a": 2, "b": pd.NA}, {"a": 3, "b": True}],
        [{"a": "1", "b": "0", "name": "x"}, {"a": "2", "b": ""}, {"a": "3", "b": "1"}],
        {"a": [1, 2, 3], "b": [0, None, 1]},
    ],
)
def test_numbers_and_gaps_of_every_type_are_read(rows):
    assert sl.KMeans(1).fit(rows).cluster_centers_.tolist() == [[2, 0.5]]


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_ids_and_ignored_columns_are_left_out_of_every_form(in_tmp, method):
    X = blobs(90, 3, 3)[0].round(3)
    frame = pd.DataFrame(X, columns=list("abc")).assign(id=np.arange(90) * 1000)
    frame.to_csv("rows.csv", index=False)
    expected = getattr(sl.KMeans(3), method)(X[:, :2])
    for rows, name in (frame, "c"), (frame.to_dict("records"), "c"), ("rows.csv", "c"), (X, "2"):
        by_keyword = getattr(sl.KMeans(3), method)(rows, ignore=[name])
        for model in by_keyword, getattr(sl.KMeans(3, ignore=[name]), method)(rows):
            assert_allclose(model.cluster_centers_, expected.cluster_centers_)
            assert_array_equal(model.predict(rows), expected.predict(X[:, :2]))


def test_a_frame_with_weights_is_measured_exactly_and_summarised():
    X, weights = blobs(2000, 3, 2)[0], np.arange(2000) % 3
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "w": weights})
    model = sl.KMeans(3, sample_size=100).fit(frame, weight="w")
    squares = cdist(X, model.cluster_centers_, "sqeuclidean")
    assert_array_equal(model.labels_, squares.argmin(axis=1))
    assert model.summary_.rows == 2000
    expected = pytest.approx(weights @ squares.min(axis=1))
    assert model.summary_.figures == {"inertia": expected, "is_exact": True}


def test_dicts_with_gaps_are_learnt_one_by_one_as_in_a_batch():
    X = shuffled(blobs(900, 3, 2)[0])
    rows = [{"b": b, "name": "x"} | ({"a": a} if i % 5 < 4 else {}) for i, (a, b) in enumerate(X)]
    ones, whole = (sl.KMeans(3, standardize=True, sample_size=100) for _ in range(2))
    for row in rows:
        ones.learn_one(row, 2)
    whole.partial_fit(rows, sample_weight=[2] * 900)
    assert_array_equal(ones.cluster_centers_, whole.cluster_centers_)
    assert [ones.predict_one(row) for row in rows] == whole.predict(rows).tolist()


def test_transform_gives_the_container_that_was_set():
    from sklearn.utils import estimator_checks as checks

    checks.check_set_output_transform("KMeans", sl.KMeans(3))
    checks.check_set_output_transform_pandas("KMeans", sl.KMeans(3))
    checks.check_global_output_transform_pandas("KMeans", sl.KMeans(3))
    checks.check_set_output_transform_polars("KMeans", sl.KMeans(3))
    model = sl.KMeans(2).set_output(transform="pandas").fit(np.eye(3))
    restored = pickle.loads(pickle.dumps(model))
    assert list(restored.transform(np.eye(3))) == ["kmeans0", "kmeans1"]


def test_a_stray_word_does_not_drop_its_column():
    with pytest.raises(BadRowError, match=r"column 'b'.*oops"):
        sl.KMeans(1).fit([{"a": 1, "b": 2}] * 20 + [{"a": 1, "b": "oops"}])


def test_a_row_with_names_is_never_read_by_position():
    model = sl.KMeans(2).fit(pd.DataFrame({"a": [0, 0, 5], "b": [5, 5, 0]}))
    assert model.predict_one(pd.Series({"b": 5, "a": 0})) == 0
    model.learn_one(pd.Series({"b": 2, "a": 5}))
    assert model.cluster_centers_.tolist() == [[0, 5], [5, 1]]
    assert not hasattr(model, "labels_")
    with pytest.raises(DataError, match="no names"):
        sl.KMeans(2).fit([[0, 5], [5, 0]]).predict_one({"b": 5, "a": 0})


def test_one_sparse_row_is_learnt_and_labelled():
    X, model = sparse.csr_matrix(np.eye(2, 100)), sl.KMeans(2)
    for row in X[0], X[0], X[1]:
        model.learn_one(row)
    assert [model.predict_one(row) for row in X] == [0, 1]


@pytest.mark.filterwarnings("ignore")
def test_it_passes_the_checks_of_scikit_learn():
    from sklearn.utils.estimator_checks import check_estimator

    results = check_estimator(sl.KMeans(3), on_fail=None)
    assert [result["check_name"] for result in results if result["status"] == "failed"] == []


def test_threads_may_predict_while_one_learns():
    X, means = blobs(20_000, 3, 4)
    model = sl.KMeans(3, sample_size=500).partial_fit(X[::10])
    expected = model.predict(means)
    with ThreadPoolExecutor(3) as pool:
        learning = pool.submit(streamed, model, shuffled(X), 100)
        assert (np.array(list(pool.map(model.predict, [means] * 500))) == expected).all()
    assert learning.result().n_rows_ == 22_000


def test_an_interrupted_pass_leaves_a_model_that_can_go_on():
    X, means = blobs(50_000, 6, 4)
    model, main = sl.KMeans(6, sample_size=200).partial_fit(X[::50]), threading.get_ident()
    for delay in np.linspace(0.01, 0.03, 10):
        timer = threading.Timer(delay, signal.pthread_kill, [main, signal.SIGINT])
        with suppress(KeyboardInterrupt):
            timer.start()
            model.partial_fit(itertools.repeat(X[::50]))
    model = pickle.loads(pickle.dumps(model)).partial_fit(X)
    assert inertia(X, model.cluster_centers_) < 1.05 * inertia(X, means)


@pytest.mark.parametrize(
    ("rows", "weights", "error", "message"),
    [
        ([[1, 2], [3, np.inf]], None, BadRowError, "row 2, column 'b'.*inf"),
        ([[1e200, 2]], None, BadRowError, "row 1, column 'a'"),
        ([[1, 2]], [-1], BadRowError, "weight from 0"),
        ([[1, 2]], [np.nan], BadRowError, "weight from 0"),
        ([[1, 2]], [1, 1], DataError, "one value for each"),
        ([[1, 2, 3]], None, DataError, "has 3 features.*expecting 2"),
        ([[1, 2], [3]], None, DataError, "one length"),
        ([["x", "y"]], None, DataError, "must hold numbers"),
        ([1, 2], None, DataError, "reshape"),
        (np.empty((0, 2)), None, DataError, "no rows"),
        ([{"a": 1, "b": "x"}], None, BadRowError, "number in column 'b', found 'x'"),
        ([{"a": 1, "c": 2}], None, BadRowError, "no number under 'c'"),
        (pd.DataFrame({"a": [1]}), None, DataError, "no column 'b'"),
    ],
)
def test_bad_rows_are_refused_and_change_nothing(rows, weights, error, message):
    model = sl.KMeans(2).partial_fit([{"a": 1, "b": 2}, {"a": 5, "b": None}])
    before = pickle.dumps(model)
    with pytest.raises(error, match=message):
        model.partial_fit(rows, sample_weight=weights)
    assert pickle.dumps(model) == before


@pytest.mark.parametrize(
    "settings",
    [
        *({"n_clusters": k} for k in (0, 2.5, 10**9)),
        *({"half_life": h} for h in (0, np.nan)),
        *({"columns": c} for c in ("a", ["a"])),
        {"sample_size": 5},
        {"seed": -1},
        {"threads": 0},
    ],
)
def test_bad_settings_are_refused_by_name(settings):
    with pytest.raises(SettingsError, match=next(iter(settings))):
        sl.KMeans(**settings).fit([[1.0], [2.0]])


@pytest.mark.parametrize("keyword", ["label", "valid", "wieght"])
def test_a_keyword_that_would_have_no_effect_is_refused(keyword):
    with pytest.raises(SettingsError, match=keyword):
        sl.KMeans(1).fit([{"a": 1.5, "b": 2}], **{keyword: "a"})


def test_it_works_in_a_scikit_learn_search():
    from sklearn.model_selection import GridSearchCV
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    pipeline = make_pipeline(StandardScaler(), sl.KMeans())
    search = GridSearchCV(pipeline, {"kmeans__n_clusters": [1, 3]}, cv=2)
    assert search.fit(shuffled(blobs(90, 3, 2)[0])).best_params_ == {"kmeans__n_clusters": 3}
