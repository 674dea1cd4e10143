"""Explanations of models whose score is not a sum over columns."""

import json
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import streamlearn as sl
from streamlearn.cli.explain import main
from streamlearn.errors import DataError, SettingsError
from streamlearn.models.base.sampled_explaining import SamplingExplainer

EFFECTS = {"north": 2.0, "south": -1.0, "west": -1.0}


def planted(n_rows, seed=0):
    """Return the rows, and what each of three columns adds to the label."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.uniform(-2, 2, (n_rows, 4)), columns=["noise", "a", "b", "spare"])
    X["region"] = rng.choice(list(EFFECTS), n_rows)
    parts = {"a": 3 * X.a, "b": X.b**2 - 4 / 3, "region": X.region.map(EFFECTS)}
    return X, pd.DataFrame(parts)


@pytest.fixture(scope="module")
def kernel():
    X, parts = planted(3000)
    return sl.LinearRegressor(kernel="rbf").fit(X, 10 + parts.sum(axis=1))


def test_the_parts_of_an_additive_truth_are_recovered_and_sum_to_the_score(kernel):
    X, truth = planted(40, seed=1)
    found = pd.DataFrame([kernel.explain_one(row) for row in X.to_dict("records")]).fillna(0)
    assert_allclose(found.sum(axis=1), kernel.predict(X), rtol=1e-6)
    errors = np.sqrt(((found[truth.columns] - truth) ** 2).mean()) / truth.std()
    assert errors.max() < 0.05
    assert_allclose(found["(intercept)"], 10, atol=0.15)


def test_importance_is_the_spread_of_what_a_column_adds(kernel):
    X, truth = planted(2000, seed=2)
    for rows, tolerance in (None, 0.15), (X, 0.05):
        columns = kernel.explain(rows=rows).columns
        assert list(columns)[:3] == ["a", "region", "b"]
        assert_allclose([columns[name] for name in truth], truth.std(), rtol=tolerance)


@pytest.mark.parametrize("column", ["a", "region"])
def test_importance_does_not_depend_on_the_order_of_the_rows(kernel, column):
    X, truth = planted(100_000, seed=3)  # several blocks
    columns = kernel.explain(rows=X.sort_values(column)).columns
    assert_allclose([columns[name] for name in truth], truth.std(), rtol=0.05)


def test_importance_is_measured_on_files_that_write_dates_and_numbers_differently(tmp_path):
    X, parts = planted(2000)
    days = pd.Series(pd.date_range("2024-01-01", periods=2000))
    weekend = 4 * (days.dt.dayofweek > 4)
    model = sl.NeuralRegressor().fit(X.assign(day=days), parts.a + weekend)
    paths = [tmp_path / "iso.csv", tmp_path / "german.csv"]
    X.assign(day=days)[:1000].to_csv(paths[0], index=False)
    german = X.assign(day=days.dt.strftime("%d.%m.%Y"))[1000:]
    german.to_csv(paths[1], sep=";", decimal=",", index=False)
    columns = model.explain(rows=paths).columns
    assert_allclose([columns["a"], columns["day"]], [parts.a.std(), weekend.std()], rtol=0.1)


def test_one_row_does_not_get_the_importance_of_the_training_rows(kernel):
    with pytest.raises(DataError, match="two or more rows"):
        kernel.explain(rows=planted(1)[0])


def test_parts_equal_shapley_values_that_are_counted_out():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(2000, 3)), columns=list("abc"))
    model = sl.FactorRegressor().fit(X, X.a * X.b + X.c)
    row, exact = {"a": 1.5, "b": -1.0, "c": 0.5}, dict.fromkeys("abc", 0.0)
    for order in permutations("abc"):
        rows = pd.DataFrame(model.learner.reference.background)
        for name in order:
            before, rows[name] = model.predict(rows).mean(), row[name]
            exact[name] += (model.predict(rows).mean() - before) / 6
    found = model.explain_one(row)
    assert_allclose([found[name] for name in exact], list(exact.values()), atol=1e-4)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_command_gives_the_log_odds_of_a_file_as_python_does(tmp_path, capfd, n_classes):
    X, parts = planted(600)
    X["day"] = pd.date_range("2024-01-01", periods=600).strftime("%d.%m.%Y")
    X["note"] = np.where(X.a > 0, "it was much too slow today", "all went very well today")
    X.loc[::7, "b"], y = np.nan, pd.qcut(parts.sum(axis=1), n_classes, labels=False)
    X.assign(y=y).to_csv(data := tmp_path / "d.csv", sep=";", decimal=",", index=False)
    model = sl.LinearClassifier(kernel="rbf", landmarks=50).fit(data, label="y")
    model.save(path := tmp_path / "m.sl")
    X[10:30].to_csv(data, sep=";", decimal=",", index=False)
    main([str(path), str(data), "--class", "1", "-o", str(tmp_path / "parts.csv")])
    found, p = pd.read_csv(tmp_path / "parts.csv"), model.predict_proba(data)[:, 1]
    assert_allclose(found.groupby("row").contribution.sum(), np.log(p / (1 - p)), atol=1e-3)
    last = found[found.row == 20].set_index("feature").contribution.to_dict()
    assert last == pytest.approx(model.explain_one(X.iloc[29].to_dict(), label=1), abs=1e-4)
    main([str(path), "--json"])
    assert json.loads(capfd.readouterr().out)["columns"] == model.explain().columns


def test_a_model_begun_online_needs_rows_only_for_importance():
    X, parts = planted(3000)
    model = sl.FactorRegressor().partial_fit(X, parts.sum(axis=1))
    row = X.iloc[0].to_dict()
    assert sum(model.explain_one(row).values()) == pytest.approx(model.predict_one(row), abs=1e-4)
    with pytest.raises(SettingsError, match="has not measured"):
        model.explain()
    assert next(iter(model.explain(rows=X).columns)) == "a"


def test_the_background_keeps_no_rare_or_private_name(kernel, tmp_path):
    X, parts = planted(600)
    X.loc[0, "region"] = "one person's street"
    sl.FactorRegressor().fit(X, parts.sum(axis=1)).save(tmp_path / "m.sl")
    assert b"north" not in (tmp_path / "m.sl").read_bytes()
    model = sl.LinearRegressor(kernel="rbf", landmarks=20).fit(X, parts.sum(axis=1))
    assert set(model.learner.reference.background["region"]) == set(EFFECTS)


def test_sparse_features_are_refused_by_name():
    model = sl.FactorRegressor().fit([f"{i % 3} |u {i % 5} |i {i % 7}" for i in range(200)])
    with pytest.raises(SettingsError, match="whole columns"):
        SamplingExplainer(model.learner)
