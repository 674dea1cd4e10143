"""Evaluation from Python, and the HTML pages."""

import json
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from pytest import approx  # noqa: PT013
from sklearn import metrics

import streamlearn as sl
from streamlearn.training.curve import Curve
from streamlearn.training.metrics import Ranking
from tests.common.command import ROOT, run

MARKUP = '</td><script>"&amp;<img src=x>'
RANKING = ["ROC", "Precision and recall", "Calibration"]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.headings, self.texts = [], {}, [], []
        self.feed(path.read_text())
        assert not {"script", "img", "link", "a"} & set(self.tags)
        assert not {"src", "href"} & self.attributes.keys()

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= dict(attributes)
        assert not any("nan" in value for key, value in attributes if key in ("points", "d"))

    def handle_data(self, data):
        (self.headings if self.tags[-1:] == ["h2"] else self.texts).append(data)


def rows(n_classes, size=600):
    rng = np.random.default_rng(0)
    y = rng.integers(n_classes, size=size)
    frame = pd.DataFrame({MARKUP: y + rng.normal(size=size), "c": rng.choice([MARKUP, "b"], size)})
    return frame, np.array([MARKUP, *map(str, range(1, n_classes))])[y]


def test_the_command_draws_the_saved_models_curve_and_agrees_with_python(tmp_path):
    model = sl.LinearClassifier(passes=3).fit(ROOT / "examples/customers.csv", label="left")
    model.save(saved := tmp_path / "m.sl")
    test, path = ROOT / "examples/new_customers.csv", tmp_path / "new/r.html"
    printed = json.loads(run("evaluate", saved, test, "--json", "--report", path).stdout)
    assert printed == sl.evaluate(model, test)
    page = Page(path)
    assert {*RANKING, "Confusion matrix", "Learning curve"} <= set(page.headings)
    assert {"Top features", "Top columns"} <= set(page.headings)
    assert "monthly_bill" in page.texts
    assert {f"{printed['auc']:.4f}", "rows seen before"} <= set(page.texts)
    run("evaluate", saved, test, "--report", saved, status=2)
    run("evaluate", saved, "-", "--report", path, stdin="a,b\n1,2\n", status=1)
    assert Page(path).texts == page.texts


@pytest.mark.parametrize(
    ("n_classes", "last"), [(2, "Confusion matrix"), (25, "Commonest mistakes")]
)
def test_class_names_stay_text(tmp_path, n_classes, last):
    X, y = rows(n_classes)
    model, weights = sl.LinearClassifier(passes=2).fit(X, y), np.arange(len(y)) % 3
    figures = sl.evaluate(model, X, y, weights, report=tmp_path / "r.html")
    assert figures["accuracy"] == approx(model.score(X, y, weights))
    page = Page(tmp_path / "r.html")
    assert {*RANKING, last} <= set(page.headings)
    assert MARKUP in page.texts


@pytest.mark.parametrize("size", [1, 600])
def test_a_regression_shows_residuals(tmp_path, size):
    X = rows(5)[0]
    model = sl.LinearRegressor().fit(X, y := 3 * X[MARKUP] + np.sin(X.index))
    figures = sl.evaluate(model, X[:size], y[:size], report=tmp_path / "r.html")
    assert figures["mae"] == approx(metrics.mean_absolute_error(y[:size], model.predict(X[:size])))
    assert {"Residuals", "Learning curve"} <= set(Page(tmp_path / "r.html").headings)


def test_parts_that_do_not_apply_are_left_out(tmp_path):
    model, text = tmp_path / "m.sl", "label,x\n" + "a,1\n" * 5
    run("train", "-", "--model", "bayes", "-o", model, stdin=text + "b,2\n")
    run("evaluate", model, "-", "--report", tmp_path / "r.html", stdin=text)
    of_model = ["Learning curve", "Top features", "Top columns"]
    assert Page(tmp_path / "r.html").headings == ["Figures", "Confusion matrix", *of_model]


def test_a_description_keeps_names_as_text(tmp_path):
    X, y = rows(2)
    sl.describe(X.assign(y=y), "y", report=tmp_path / "r.html")
    page = Page(tmp_path / "r.html")
    assert MARKUP in page.headings
    assert MARKUP in page.texts


@pytest.mark.parametrize("digits", [1, 9])
def test_curves_match_scikit_learn(digits):
    rng, ranking = np.random.default_rng(0), Ranking(1 << 14)
    scores, weights = rng.random(50_000).round(digits), rng.random(50_000)
    positive = rng.random(len(scores)) < scores / 2
    ranking.update(scores, positive, weights)
    curves = ranking.curves()
    false_rates, recalls, _ = metrics.roc_curve(positive, scores, sample_weight=weights)
    assert curves.recalls == approx(np.interp(curves.false_rates, false_rates, recalls), abs=2e-3)
    area = (np.diff(curves.recalls) * curves.precisions[1:]).sum()
    expected = metrics.average_precision_score(positive, scores, sample_weight=weights)
    assert area == approx(expected, abs=2e-3)
    assert curves.observed == approx(curves.predicted / 2, abs=0.03)


def test_the_learning_curve_is_the_mean_loss_and_stays_short():
    curve, ones = Curve(), np.ones(1000)
    for before in range(0, 3_000_000, 1000):
        curve.add(before, 0 * ones, np.sqrt(before + np.arange(1000.0)), ones)
    ends, sums, weights = np.array(curve.spans).T
    assert len(ends) < 40
    assert sums / weights == approx((np.append(0, ends[:-1]) + ends) / 2, rel=0.04)
