"""The positive class, thresholds, breakdowns, and the choice of task."""

import json
import pickle
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import streamlearn as sl
from streamlearn.errors import DataError, SettingsError
from tests.common.tables import call


def loans(rare="bad", common="good", n=2000, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=n)
    label = np.where(x + rng.normal(size=n) > 1.5, rare, common)
    return pd.DataFrame({"x": x, "shop": rng.choice(["a", "b", None], n), "y": label})


@pytest.fixture(scope="module")
def model():
    return sl.LinearClassifier().fit(loans(), label="y")


@pytest.fixture
def run(capsys, in_tmp):
    def run(command):
        return SimpleNamespace(out=call(*command.split()), err=capsys.readouterr().err)

    return run


@pytest.mark.parametrize(
    ("rare", "common", "positive"),
    [
        ("bad", "good", "bad"),
        ("z", "a", "z"),
        ("F", "M", "F"),
        ("no", "Yes", "Yes"),
        ("N", "Y", "Y"),
        ("not churned", "churned", "churned"),
        (0, 1, 1),
        (False, True, True),
    ],
)
def test_the_names_tell_the_positive_class_or_else_it_is_the_rarer(rare, common, positive):
    model = sl.LinearClassifier().fit(loans(rare, common, 300), label="y")
    assert model.positive_class_ == positive
    assert model.classes_.tolist() == sorted([rare, common])


@pytest.mark.parametrize(
    "cls", [sl.LinearClassifier, sl.FactorClassifier, sl.NaiveBayes, sl.BoostingClassifier]
)
def test_setting_it_changes_the_metrics_and_not_the_predictions(cls):
    rows = loans()
    usual, other = (cls().fit(rows, label="y", positive=name) for name in (None, "good"))
    assert np.array_equal(usual.predict_proba(rows), other.predict_proba(rows))
    for fitted, name in (usual, "bad"), (other, "good"):
        assert fitted.summary_.figures["positive"] == name
        assert (fitted.summary_.figures["mean_label"] < 0.5) == (name == "bad")
        loaded = pickle.loads(pickle.dumps(fitted))
        recall = metrics.recall_score(rows.y, fitted.predict(rows), pos_label=name)
        assert sl.evaluate(loaded, rows)["recall"] == pytest.approx(recall)


def test_scores_speak_for_the_second_class_and_explanations_for_the_positive(model):
    rows = loans()
    assert np.array_equal(model.decision_function(rows) > 0, model.predict(rows) == "good")
    assert {feature.label for feature in model.explain().features} == {"bad"}


def test_resuming_and_merging_keep_it(model):
    flipped = loans("good", "bad")
    resumed = pickle.loads(pickle.dumps(model)).set_params(warm_start=True).fit(flipped)
    shard = sl.LinearClassifier().fit(loans(seed=1), schema_from=model)
    assert resumed.positive_class_ == sl.merge([shard, model]).positive_class_ == "bad"


def test_a_model_that_was_saved_without_one_keeps_the_later_class(model, monkeypatch):
    with monkeypatch.context() as patched:
        patched.setattr(sl.LinearClassifier, "get_notes", lambda _: {})
        saved = pickle.dumps(model)
    assert pickle.loads(pickle.dumps(pickle.loads(saved))).positive_class_ == "good"


@pytest.mark.parametrize("positive", ["bad", "good"])
def test_thresholds_agree_with_scikit_learn(model, positive):
    rows, weights = loans(seed=1), np.random.default_rng(0).integers(1, 4, 2000)
    truth = rows.y == positive
    scores = model.predict_proba(rows)[:, model.classes_.tolist().index(positive)]
    least = 0.6 if positive == "bad" else 0.95
    asked = {"threshold": 0.3, "precision": least, "false_positive_rate": 0.05}
    found = sl.evaluate(model, rows[["x", "shop"]], rows.y, weights, positive=positive, **asked)
    weighted = {"sample_weight": weights}
    for name in "accuracy", "precision", "recall":
        expected = getattr(metrics, f"{name}_score")(truth, scores >= 0.3, **weighted)
        assert found[name] == pytest.approx(expected)
    assert found["average_precision"] == pytest.approx(
        metrics.average_precision_score(truth, scores, **weighted)
    )
    assert found["mean_prediction"] == pytest.approx(np.average(scores, weights=weights))
    assert found["mean_label"] == pytest.approx(np.average(truth, weights=weights))
    precisions, recalls, _ = metrics.precision_recall_curve(truth, scores, **weighted)
    rates, hits, _ = metrics.roc_curve(truth, scores, drop_intermediate=False, **weighted)
    for key, best in (
        ("precision", recalls[precisions >= least]),
        ("false_positive_rate", hits[rates <= 0.05]),
    ):
        point = found[f"at_{key}"]
        reached = metrics.recall_score(truth, scores >= point["threshold"], **weighted)
        assert point["recall"] == pytest.approx(best.max()) == reached


def test_a_breakdown_is_the_evaluation_of_each_group(model):
    rows = loans(seed=1)
    groups = sl.evaluate(model, rows, by="shop", threshold=0.3)["groups"]
    assert list(groups) == ["a", "b", ""]
    for name, part in rows.groupby(rows.shop.fillna("")):
        scores = model.predict_proba(rows)[part.index, 0]
        assert groups[name]["auc"] == pytest.approx(metrics.roc_auc_score(part.y == "bad", scores))
        assert groups[name]["recall"] == pytest.approx(np.mean(scores[part.y == "bad"] >= 0.3))


def test_a_regression_has_its_means_in_each_group():
    rows = loans().assign(y=lambda rows: 1000 + rows.x + 5 * (rows.shop == "a"))
    model = sl.LinearRegressor(ignore=["shop"]).fit(rows, label="y")
    found, part = sl.evaluate(model, rows, by="shop")["groups"]["a"], rows[rows.shop == "a"]
    assert found["mean_label"] == pytest.approx(part.y.mean())
    assert found["mean_prediction"] == pytest.approx(model.predict(part).mean())
    with pytest.raises(SettingsError, match="threshold is for a model of two classes"):
        sl.evaluate(model, rows, threshold=0.5)


def test_bad_options_are_refused(model):
    with pytest.raises(SettingsError, match="is not a class; there are 'bad', 'good'"):
        sl.LinearClassifier().fit(loans(), label="y", positive="fraud")
    with pytest.raises(SettingsError, match="from 0 to 1"):
        sl.evaluate(model, loans(), threshold=80)
    with pytest.raises(DataError, match="more than 1,000 values"):
        sl.evaluate(model, loans(), by="x")


def test_the_commands_name_the_class_and_agree_on_a_threshold(run):
    loans().to_csv("loans.csv", index=False)
    assert "positive 'bad'" in run("train loans.csv --label y -o m.sl").err
    shown = run("evaluate m.sl loans.csv --by shop --precision 0.6 --report page.html").out
    assert "the positive class is 'bad'" in shown
    assert "(missing)" in shown
    threshold = next(line for line in shown.splitlines() if "its threshold" in line).split()[-1]
    found = json.loads(run("evaluate m.sl loans.csv --precision 0.6 --json").out)["at_precision"]
    assert "'bad'" in run(f"predict m.sl loans.csv --threshold {threshold} --keep y -o p.csv").err
    written = pd.read_csv("p.csv")
    assert list(written) == ["y", "prediction", "p_bad", "p_good"]
    assert np.mean(written.prediction[written.y == "bad"] == "bad") == pytest.approx(
        found["recall"]
    )
    assert "positive 'good'" in run("train loans.csv --label y --positive good -o m.sl").err


def test_counts_are_not_classes_without_a_word(run):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 3, 1000)
    paid = np.where(np.arange(1000) % 70, 0, rng.integers(100, 9000, 1000))
    pd.DataFrame({"x": x, "visits": rng.poisson(x), "paid": paid}).to_csv("d.csv", index=False)
    assert "--task regress" in run("train d.csv --label visits --quiet -o m.sl").err
    assert "--task" not in run("train d.csv --label visits --task classify -o m.sl").err
    assert "(a quantity)" in run("train d.csv --label visits --loss poisson -o m.sl").err
    assert "(a quantity)" in run("train d.csv --label paid -o m.sl").err
