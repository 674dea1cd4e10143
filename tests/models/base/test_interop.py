"""scikit-learn's metadata routing and river's wrappers, with the real libraries."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
import sklearn
from river import (
    base,
    compose,
    datasets,
    drift,
    ensemble,
    evaluate,
    imblearn,
    metrics,
    model_selection,
    multiclass,
    multioutput,
    preprocessing,
    utils,
)
from sklearn.exceptions import UnsetMetadataPassedError
from sklearn.model_selection import GridSearchCV, KFold, cross_validate
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import streamlearn as sl
from tests.common.command import ENV

RNG = np.random.default_rng(0)
X = RNG.normal(size=(300, 2))
WEIGHTS = np.tile([1, 1e-3, 1e-3], 100)
Y = (X[:, 0] > 0) == (WEIGHTS == 1)  # the light rows are the majority, and say the opposite


@pytest.fixture
def routing():
    with sklearn.config_context(enable_metadata_routing=True):
        yield


@pytest.mark.parametrize("cls", [sl.LinearClassifier, sl.NaiveBayes, sl.TreeClassifier])
def test_weights_reach_fit_and_score_through_meta_estimators(routing, cls):
    model = cls().set_fit_request(sample_weight="importance").set_score_request(sample_weight=True)
    pipeline = pickle.loads(pickle.dumps(make_pipeline(FunctionTransformer(), model)))
    params = {"importance": WEIGHTS, "sample_weight": WEIGHTS**2}
    expected = [
        cls().fit(X[train], Y[train], WEIGHTS[train]).score(X[test], Y[test], WEIGHTS[test] ** 2)
        for train, test in KFold(2).split(X)
    ]
    assert min(expected) > 0.7
    assert cross_validate(pipeline, X, Y, cv=KFold(2), params=params)["test_score"].tolist() == (
        expected
    )
    search = GridSearchCV(model, {"ngrams": np.arange(1, 3)}, cv=KFold(2), error_score="raise")
    assert search.fit(X, Y, **params).best_score_ == pytest.approx(np.mean(expected))


def test_weights_that_are_neither_requested_nor_declined_are_an_error(routing):
    with pytest.raises(UnsetMetadataPassedError, match="set_fit_request"):
        make_pipeline(sl.NaiveBayes()).fit(X, Y, sample_weight=WEIGHTS)
    with pytest.raises(TypeError, match="did you mean 'sample_weight'"):
        sl.NaiveBayes().set_fit_request(sample_weights=True)


def test_weights_reach_partial_fit(routing):
    model = sl.LinearRegressor().set_partial_fit_request(sample_weight=True)
    wrapper = MultiOutputRegressor(model)
    wrapper.partial_fit(X, np.c_[Y, Y] * 1.0, sample_weight=WEIGHTS)
    alone = sl.LinearRegressor().partial_fit(X, Y * 1.0, sample_weight=WEIGHTS)
    assert wrapper.predict(X)[:, 0].tolist() == alone.predict(X).tolist()


def test_a_request_needs_routing_to_be_enabled():
    with pytest.raises(RuntimeError, match="enable_metadata_routing"):
        sl.NaiveBayes().set_fit_request(sample_weight=True)


def rates(model):
    return utils.expand_param_grid(model, {"learning_rate": [0.1, 0.5]})


CLASSIFIERS = {
    "pipeline": lambda m: preprocessing.StandardScaler() | m,
    "function": lambda m: (lambda x: x) | m,
    "one against the rest": multiclass.OneVsRestClassifier,
    "one against one": multiclass.OneVsOneClassifier,
    "bagging": lambda m: ensemble.BaggingClassifier(m, n_models=3, seed=0),
    "adwin bagging": lambda m: ensemble.ADWINBaggingClassifier(m, n_models=3, seed=0),
    "boosting": lambda m: ensemble.AdaBoostClassifier(m, n_models=3, seed=0),
    "voting": lambda m: ensemble.VotingClassifier([m, sl.NaiveBayes(), m.clone()]),
    "retraining": drift.DriftRetrainingClassifier,
    "sampling": lambda m: imblearn.RandomOverSampler(m, {False: 0.5, True: 0.5}, seed=0),
    "halving": lambda m: model_selection.SuccessiveHalvingClassifier(
        rates(m), metrics.Accuracy(), budget=200
    ),
}
REGRESSORS = {
    "pipeline": lambda m: compose.Select("a", "b") | m,
    "scaled target": preprocessing.TargetStandardScaler,
    "bagging": lambda m: ensemble.BaggingRegressor(m, n_models=3, seed=0),
    "greedy": lambda m: model_selection.GreedyRegressor(rates(m)),
}


def scores_before_and_after_cloning(model, rows, metric):
    """A clone has learnt nothing, so it must score as the model did.

    river's `clone` copies a list of models with what they have learnt, as it does for its own.
    """
    untaught = model.clone() if isinstance(model, base.Ensemble) else model
    first = evaluate.progressive_val_score(rows, model, metric()).get()
    assert "Linear" in repr(model)
    return first, evaluate.progressive_val_score(rows, untaught.clone(), metric()).get()


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_rivers_wrappers_take_a_classifier(name):
    model, rows = CLASSIFIERS[name](sl.LinearClassifier()), list(datasets.Phishing().take(300))
    first, again = scores_before_and_after_cloning(model, rows, metrics.Accuracy)
    assert first == again > 0.75


@pytest.mark.parametrize("name", REGRESSORS)
def test_rivers_wrappers_take_a_regressor(name):
    rows = [({"a": a, "b": b}, 100 + 3 * a - b) for a, b in X.tolist()]
    model = REGRESSORS[name](sl.LinearRegressor())
    first, again = scores_before_and_after_cloning(model, rows, metrics.MAE)
    assert first == pytest.approx(again)  # river orders the selected keys as a set does
    assert first < 1.5  # a constant has 2.5


def test_a_chain_of_rivers_learns_several_labels():
    chain = multioutput.ClassifierChain(sl.LinearClassifier())
    for a, b in X.tolist():
        chain.learn_one({"a": a, "b": b}, {"right": a > 0, "up": b > 0})
    assert chain.predict_one({"a": 2, "b": -2}) == {"right": True, "up": False}


def test_river_needs_no_registration_by_the_user():
    script = """if True:
        import streamlearn as sl
        sl.NaiveBayes()
        from river import metrics, preprocessing
        assert metrics.Accuracy().works_with(preprocessing.StandardScaler() | sl.NaiveBayes())
        assert not metrics.Accuracy().works_with(sl.LinearRegressor())"""
    subprocess.run([sys.executable, "-c", script], env=ENV, check=True)
