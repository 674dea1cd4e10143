"""The estimators as scikit-learn and river see them, on every kind of input."""

import csv
import datetime
import io
import json
import pickle
import subprocess
import sys
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures
from sklearn.utils.estimator_checks import check_estimator

import streamlearn as sl
from streamlearn.cli import _dispatch as main
from streamlearn.errors import BadRowError, DataError, NotFittedError, SettingsError

CUSTOMERS, NEW = "examples/customers.csv", "examples/new_customers.csv"
ORDER_MATTERS = "a row of weight 2 is one step of learning, and two rows are two steps"
CANNOT_APPLY = {
    "check_sample_weight_equivalence_on_dense_data": ORDER_MATTERS,
    "check_sample_weight_equivalence_on_sparse_data": ORDER_MATTERS,
}


def matrix(width, n_rows=600, density=0.3):
    rng = np.random.default_rng(width)
    X = rng.normal(3, 2, (n_rows, width)) * (rng.random((n_rows, width)) < density)
    return X, X[:, :4] @ [2, -1, 0.5, 1] + 7


def dicts(path):
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A model that the command trained, and what the command predicts with it."""
    folder = tmp_path_factory.mktemp("trained")
    model, out = str(folder / "model.sl"), str(folder / "out.csv")
    main(["train", CUSTOMERS, "--label", "left", "--cross", "plan:visits", "-o", model, "--quiet"])
    main(["predict", model, NEW, "-o", out])
    return sl.load(model), pd.read_csv(out)[["p_no", "p_yes"]].to_numpy()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", [sl.LinearClassifier, sl.LinearRegressor])
def test_scikit_learn_checks_pass(kind):
    check_estimator(kind(passes=5), expected_failed_checks=CANNOT_APPLY)


def test_pipelines_searches_and_cross_validation():
    X = np.random.default_rng(0).normal(size=(300, 2))
    y = np.where(X[:, 0] * X[:, 1] > 0, "same", "other")
    pipeline = make_pipeline(PolynomialFeatures(), sl.LinearClassifier(passes=5))
    search = GridSearchCV(pipeline, {"polynomialfeatures__degree": [1, 2]}, cv=3).fit(X, y)
    assert search.best_params_ == {"polynomialfeatures__degree": 2}
    assert cross_val_score(pipeline, X, y, cv=3, scoring="roc_auc").min() > 0.95
    assert cross_val_score(sl.LinearRegressor(passes=20), *matrix(5), cv=3).min() > 0.999


def test_importing_and_serving_load_no_heavy_library():
    code = """if True:
        import sys, streamlearn as sl
        assert "numpy" not in sys.modules
        model = sl.LinearClassifier()
        model.learn_one({"a": 1}, 1), model.predict([{"a": 2}])
        assert not {"sklearn", "river", "pyarrow", "scipy", "pandas"} & set(sys.modules)"""
    subprocess.run([sys.executable, "-c", code], check=True)


FORMS = {
    "path": lambda path: path,
    "binary file": lambda path: io.BytesIO(open(path, "rb").read()),  # noqa: SIM115
    "pandas": pd.read_csv,
    "pandas objects": lambda path: pd.read_csv(path).astype(object),
    "pandas nullable": lambda path: pd.read_csv(path).convert_dtypes(),
    "polars": lambda path: pl.read_csv(path, try_parse_dates=True),
    "arrow": lambda path: pa.table(pl.read_csv(path)),
    "typed dicts": lambda path: pl.read_csv(path, try_parse_dates=True).to_dicts(),
    "text dicts": dicts,
}
STREAMS = {
    "duckdb": lambda path: duckdb.connect().sql(f"from read_csv('{path}', all_varchar=true)"),
    "generator": lambda path: iter(dicts(path)),
    "frames": lambda path: pd.read_csv(path, chunksize=70),
    "read": lambda path: sl.read(path, batch_size=70),
}


@pytest.mark.parametrize("form", FORMS | STREAMS)
def test_every_input_gives_the_commands_probabilities(trained, form):
    model, expected = trained
    assert_allclose(model.predict_proba((FORMS | STREAMS)[form](NEW)), expected, atol=1e-6)


@pytest.mark.parametrize("form", ["typed dicts", "text dicts"])
def test_one_row_gives_the_commands_probabilities(trained, form):
    model, expected = trained
    rows = FORMS[form](NEW)
    assert_allclose([[*model.predict_proba_one(x).values()] for x in rows], expected, atol=1e-6)
    assert [model.predict_one(x) for x in rows] == model.predict(NEW).tolist()


@pytest.mark.parametrize("form", [form for form in FORMS if form != "binary file"])
def test_fit_gives_the_commands_model(trained, form):
    model = sl.LinearClassifier(cross=["plan:visits"]).fit(FORMS[form](CUSTOMERS), label="left")
    assert_allclose(model.predict_proba(NEW), trained[1], atol=1e-6)


@pytest.mark.parametrize("form", STREAMS)
def test_fit_on_a_stream_reads_it_once_and_reports_progress(form):
    seen = []
    model = sl.LinearClassifier().fit(STREAMS[form](CUSTOMERS), label="left", progress=seen.append)
    assert (model.summary_.rows, model.summary_.passes, seen[-1].rows) == (1500, 1, 1500)
    assert model.score(NEW, pd.read_csv(NEW)["left"]) > 0.7


def test_fit_takes_pairs_of_rows_and_of_batches():
    X, y = matrix(5, 3000)
    batches = ((X[i : i + 100], y[i : i + 100]) for i in range(0, len(X), 100))
    named = [dict(enumerate(row)) for row in X.tolist()]
    assert sl.LinearRegressor().fit(batches).score(X, y) > 0.999
    assert sl.LinearRegressor().fit(zip(X, y, strict=True)).score(X, y) > 0.999
    assert sl.LinearRegressor().fit(zip(named, y, strict=True)).score(named, y) > 0.999


@pytest.mark.parametrize("width", [6, 300])
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_dense_and_sparse_give_one_model(width, method):
    X, y = matrix(width)
    forms = [X, np.asfortranarray(X), sparse.csr_array(X), sparse.coo_matrix(X), X.tolist()]
    models = [getattr(sl.LinearClassifier(passes=2), method)(form, y > 9) for form in forms]
    expected = models[0].predict_proba(X)
    for model, form in zip(models, forms, strict=True):
        assert_array_equal(model.predict_proba(form), expected)
    assert_allclose(models[0].predict_proba(X, threads=2), expected, atol=1e-6)
    assert_allclose(models[0].predict_proba_one(X[3])[True], expected[3, 1], atol=1e-6)


@pytest.mark.parametrize("width", [6, 300])
@pytest.mark.parametrize("kind", [sl.LinearClassifier, sl.LinearRegressor])
def test_partial_fit_does_not_depend_on_how_rows_are_cut(width, kind):
    X, y = matrix(width, 120)
    X[5:, 1][::7] = np.nan
    y = y > 9 if kind is sl.LinearClassifier else y
    whole = kind().partial_fit(X, y)._linear_scores(X)
    for form, size in [(X, 1), (sparse.csr_array(X), 1), (X, 17)]:
        model = kind()
        for first in range(0, len(y), size):
            model.partial_fit(form[first : first + size], y[first : first + size])
        assert_allclose(model._linear_scores(X), whole, rtol=1e-4, atol=1e-4)


def test_classes_can_be_named_ahead():
    X, y = matrix(5)
    model = sl.LinearClassifier().partial_fit(X, (y > 9) * 2, classes=[0, 1, 2])
    assert model.classes_.tolist() == [0, 1, 2]
    assert model.score(X, (y > 9) * 2) > 0.9


def test_coefficients_are_in_the_units_of_the_columns():
    X, y = matrix(5, density=1)
    X = X * [1, 1e-3, 1e4, 1, 1] + [0, 0, 0, 1000, 0]
    model, exact = sl.LinearRegressor().fit(X, y), LinearRegression(tol=1e-12).fit(X, y)
    assert_allclose(model.coef_[:4], exact.coef_[:4], rtol=1e-3)
    assert_allclose(X @ model.coef_ + model.intercept_, model.predict(X), atol=1e-3)


@pytest.mark.parametrize("width", [6, 300])
@pytest.mark.parametrize("edges", [[9], [7, 11]])
def test_coefficients_give_the_decision_function(width, edges):
    X, y = matrix(width)
    model = sl.LinearClassifier(passes=3, l2=1e-4).fit(X, np.digitize(y, edges))
    linear = X @ model.coef_.T + model.intercept_
    assert_allclose(linear.squeeze(), model.decision_function(X), atol=1e-3)


def test_coefficients_of_categories():
    rows = [{"city": city} for city in ["Oslo", "Lima", "Pune"] * 100]
    model = sl.LinearRegressor().fit(rows, [5, 20, 30] * 100)
    assert_allclose(np.diff(model.coefficients("city", ["Oslo", "Lima", "Pune"])), [15, 10], 1e-2)


@pytest.mark.parametrize(
    "labels", [["10", "9"], ["NA", "EU"], [True, False], [-1, 1], [2.0, 1.0], ["True", "1.50"]]
)
def test_labels_come_back_as_they_were_given(labels):
    texts = ["a fine day", "an awful night"]
    fitted, online = sl.LinearClassifier().fit(texts * 20, labels * 20), sl.LinearClassifier()
    for text, label in zip(texts * 20, labels * 20, strict=True):
        online.learn_one(text, label)
    for model in fitted, online, pickle.loads(pickle.dumps(online)):
        assert repr(model.classes_.tolist()) == repr(sorted(labels))
        assert repr(model.predict(texts).tolist()) == repr(labels)
        assert repr(list(map(model.predict_one, texts))) == repr(labels)
        assert (model.decision_function(texts) > 0).tolist() == [x == max(labels) for x in labels]


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_sample_weight_sets_the_odds(method):
    rows, y = [{"kind": "a"}] * 4000, [0, 1] * 2000
    model = getattr(sl.LinearClassifier(), method)(rows, y, sample_weight=[1, 3] * 2000)
    assert model.predict_proba_one(rows[0])[1] == pytest.approx(0.75, abs=0.03)
    model.partial_fit(rows, y)
    assert model.predict_proba_one(rows[0])[1] < 0.6


def test_python_values_mean_what_json_lines_do(tmp_path):
    def row(i):
        return {
            "user": {"age": np.int64(20 + i % 30), "paid": i % 3 == 0},
            "tags": [f"t{i % 5}", 'é"'],
            "price": Decimal(i % 11) / 4,
            "day": datetime.date(2024, 1, 1 + i % 28),
            "label": i % 3 == 0 or i % 5 == 1,
        }

    rows, path = list(map(row, range(200))), tmp_path / "rows.jsonl"
    path.write_text("".join(json.dumps(x, default=str) + "\n" for x in rows))
    model = sl.LinearClassifier().fit(path)
    expected = model.predict_proba(path)
    assert_allclose(sl.LinearClassifier().fit(rows).predict_proba(rows), expected, atol=1e-6)
    assert_allclose([model.predict_proba_one(x)[True] for x in rows], expected[:, 1], atol=1e-6)


def test_typed_columns_mean_the_same_in_every_container():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"paid": rng.random(300) < 0.5, "n": rng.integers(9, size=300, dtype="u8")}
    )
    frame["size"] = pd.Categorical(rng.choice(["S", "M"], 300))
    frame["at"] = pd.date_range("2024-01-01", periods=300, freq="7h", tz="UTC")
    model = sl.LinearClassifier(passes=2).fit(frame, frame["paid"].to_numpy())
    assert model.score(frame, frame["paid"]) == 1
    polars = pl.from_pandas(frame)
    for form in polars, polars.lazy(), pa.table(polars), frame.to_dict("records"):
        assert_allclose(model.predict_proba(form), model.predict_proba(frame), atol=1e-6)
    assert (model.predict([]).shape, model.predict_proba(frame[:0]).shape) == ((0,), (0, 2))


def test_vw_lines_and_libsvm(tmp_path):
    lines = [f"{i % 2} 2 'tag|a w{i % 2} |b x:{i % 7}" for i in range(100)]
    online = sl.LinearClassifier(cross=["a:b"])
    for line in lines:
        online.learn_one(line)
    batch = sl.LinearClassifier(cross=["a:b"]).partial_fit(lines)
    for model in online, sl.LinearClassifier().fit(lines), sl.LinearClassifier().fit(iter(lines)):
        assert model.predict(lines[:2]).tolist() == [0, 1]
        assert model.predict_one("|a w1") == 1
    assert_allclose(online.predict_proba(lines), batch.predict_proba(lines), atol=1e-6)
    with pytest.raises(BadRowError, match="x:1,5"):
        online.learn_one("1 |b x:1,5")

    (path := tmp_path / "rows.svm").write_text("1 2:1.5\n0 1:2 3:1\n" * 20)
    model, X = sl.LinearClassifier().fit(path), sparse.csr_array([[0, 0, 1.5, 0], [0, 2, 0, 1]])
    assert_allclose(model.predict_proba(X), model.predict_proba(path)[:2], atol=1e-6)


def test_read_gives_every_row_as_arrays():
    batches = list(sl.read(CUSTOMERS, batch_size=400))
    whole, expected = pd.concat(pd.DataFrame(dict(b)) for b in batches), pd.read_csv(CUSTOMERS)
    assert list(map(len, batches)) == [400, 400, 400, 300]
    assert_array_equal(whole["monthly_bill"], expected["monthly_bill"])
    assert whole["left"].tolist() == expected["left"].tolist()


def test_mistakes_are_named(trained):
    model, X = trained[0], matrix(6)[0]
    with pytest.raises(NotFittedError):
        sl.LinearRegressor().predict(X)
    with pytest.raises(DataError, match="no column 'plan'"):
        model.predict(pd.read_csv(NEW).drop(columns="plan"))
    with pytest.raises(BadRowError, match=r"expected some of the keys .* found 'colour'"):
        model.predict_one({"colour": "red"})
    with pytest.raises(DataError, match="one value for each of 600 rows"):
        sl.LinearClassifier().fit(X, [0, 1])
    with pytest.raises(SettingsError, match="bits cannot change"):
        sl.LinearRegressor().partial_fit(X, X[:, 0]).set_params(bits=9).learn_one(X[0], 1)


def test_fit_warns_of_a_model_that_is_worse_than_a_constant():
    X = np.random.default_rng(0).normal(size=(20_000, 5))
    X = X[(X @ np.arange(5)).argsort()]
    with pytest.warns(UserWarning, match="worse than a constant"):
        sl.LinearRegressor(optimizer="sgd", shuffle=False, passes=1).fit(X, X @ np.arange(5))


@pytest.mark.parametrize("optimizer", ["adaptive", "sgd", "ftrl", "coin"])
@pytest.mark.parametrize("unit", [2.0**-20, 2.0**16])
def test_the_unit_of_the_weights_does_not_matter(optimizer, unit):
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(2000, 4)), rng.choice([0.5, 1, 2], 2000)
    y = X @ [3, -2, 1, 0] + rng.logistic(size=2000) > 0
    model = sl.LinearClassifier(optimizer=optimizer, l2=1e-5, passes=2)
    expected = model.fit(X, y, weights).predict_proba(X)
    assert model.fit(X, y, weights * unit).predict_proba(X) == pytest.approx(expected, abs=1e-3)
