"""Default options on public data, against figures that other libraries reach."""

import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.metrics import root_mean_squared_error
from statsmodels.datasets import star98

import streamlearn as sl
from tests.common import tables
from tests.common.tables import evaluate

pytestmark = pytest.mark.usefixtures("in_tmp")


def train(data, *options, **named):
    tables.train(data, "--model", "linear", *options, **named)


def split(path, header):
    """Every fifth row is for testing."""
    lines = (gzip.open if path.suffix == ".gz" else open)(path, "rb")
    with lines:
        top, rows = [next(lines) for _ in range(header)], list(lines)
    Path("test").write_bytes(b"".join(top + rows[4::5]))
    del rows[4::5]
    Path("train").write_bytes(b"".join(top + rows))


@pytest.mark.parametrize(
    ("name", "header", "label", "least"),
    [
        ("spambase.data", 0, "58", 0.935),
        ("sms_spam.tsv", 0, "1", 0.975),
        ("mnist_5k.csv.gz", 0, "785", 0.90),
        ("train_titanic.csv", 1, "Survived", 0.77),
    ],
)
def test_accuracy_on_every_fifth_row(shared, name, header, label, least):
    split(shared / "data" / name, header)
    train("train", label=label)
    assert evaluate("test")["accuracy"] >= least


def test_adult(shared):
    train(shared / "data/adult_train.csv.gz", label="15")
    without_stops = ["--relabel", "<=50K.", "<=50K", "--relabel", ">50K.", ">50K"]
    assert evaluate(shared / "data/adult_test.csv.gz", *without_stops)["log_loss"] <= 0.295


def test_a9a(shared):
    train(shared / "data/a9a.gz", label=None)
    assert evaluate(shared / "data/a9a.t.gz")["log_loss"] <= 0.326


@pytest.mark.slow
def test_newsgroups(shared):
    train(shared / "data/news20_train.tsv.gz", label="1")
    assert evaluate(shared / "data/news20_test.tsv.gz")["accuracy"] >= 0.83


def test_diamond_prices_are_no_worse_than_least_squares(shared):
    split(shared / "data/diamonds.csv.gz", header=1)
    train("train", label="price")
    known, new = (pd.get_dummies(pd.read_csv(name)).astype(float) for name in ("train", "test"))
    prices, new_prices = known.pop("price"), new.pop("price")
    errors = new @ np.linalg.lstsq(known, prices)[0] - new_prices
    assert evaluate("test")["rmse"] <= np.sqrt(np.mean(errors**2))


@pytest.mark.parametrize(("copies", "valid"), [(1, False), (1, True), (6, False)])
@pytest.mark.slow
def test_a_collinear_table_is_fitted_about_as_well_as_by_least_squares(copies, valid):
    """Copies of the rows take it past cross-validation, to a single holdout."""
    table = star98.load_pandas().data
    X, y, is_new = table.drop(columns="NABOVE"), table["NABOVE"], table.index % 5 == 4
    known, new = (pd.concat([X[~is_new]] * copies), np.tile(y[~is_new], copies)), X[is_new]
    model = sl.LinearRegressor(bins=None if copies == 1 else False)  # bins would memorise copies
    model.fit(*known, valid=(new, y[is_new]) if valid else None)
    least = root_mean_squared_error(y[is_new], LinearRegression().fit(*known).predict(new))
    assert root_mean_squared_error(y[is_new], model.predict(new)) < 1.1 * least
    before = model.predict(new)
    model.partial_fit(X[:20], y[:20])
    assert 0 < np.std(model.predict(new) - before) < least
