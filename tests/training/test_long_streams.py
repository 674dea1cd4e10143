"""The short form of benchmarks/long_streams.py: no step or sum is biased, however small it gets."""

import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.special import expit

import streamlearn as sl
from benchmarks.long_streams import LEARNERS, Stream
from streamlearn.vw.estimator import VWModel


@pytest.mark.parametrize("margin", [-45, -30, -7, -1, 0, 0.5, 4, 12])
def test_the_logistic_step_solves_its_equation(margin):
    """One weight at x = 1 moves by the d in d + e^m (e^d - 1) = rate (Karampatziakis 2011)."""
    for plain in 10.0 ** np.arange(-5, 4, 0.25):
        rate = plain * (1 + np.exp(margin))
        flags = f"--loss_function logistic --invariant --power_t 0 --noconstant -l {rate}"
        flags += " --max_prediction 99"
        model = VWModel(flags).partial_fit([f"1 1 {margin} | a"])  # the margin is the base score
        exact = brentq(lambda d, r=rate: d + np.exp(margin) * np.expm1(d) - r, 0, 90, xtol=1e-15)
        assert model.predict_one("| a") == pytest.approx(exact, rel=1e-5)


@pytest.mark.parametrize("rule", ["", "--sgd -l 0.5", "--adaptive -l 0.5", "--ftrl"])
def test_steps_below_the_last_bit_of_a_weight_add_up(rule):
    """Many light rows must move a weight as far as one row with all their weight does."""

    def moved(lines):
        model = VWModel(f"--loss_function logistic --noconstant {rule}")
        before = model.partial_fit([*["-1 | a"] * 99, "1 | a"] * 30).predict_one("| a")
        return model.partial_fit(lines).predict_one("| a") - before

    assert moved(["-1 1e-4 | a"] * 100_000) == pytest.approx(moved(["-1 | a"] * 10), rel=0.1)


@pytest.mark.parametrize("kind", [sl.LinearClassifier, sl.FactorClassifier, sl.NeuralClassifier])
@pytest.mark.parametrize("rate", [0.01, 0.001])
def test_an_old_model_stays_calibrated(kind, rate):
    """Rows of little weight take steps as small as those of a model that is far older."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100_000, 3))
    truth = expit(X[:, 0] + np.log(rate) - 0.5)
    model = kind()

    def error():
        return abs(np.log(model.predict_proba(X)[:, 1].mean() / truth.mean()))

    for _ in range(5):
        model.partial_fit(X, rng.random(len(X)) < truth)
    young = error()
    for _ in range(10):
        model.partial_fit(X, rng.random(len(X)) < truth, sample_weight=0.002)
    assert error() < young + 0.02


@pytest.mark.parametrize(
    ("learner", "stream"),
    [
        *((learner, "1%") for learner in ("linear", "factor", "neural", "vw", "ftrl", "bayes")),
        *((learner, "amounts") for learner in ("linear", "coin", "kmeans", "arima")),
    ],
)
def test_loss_falls_with_rows_and_the_mean_is_right(learner, stream):
    rows = 4_000_000 if stream == "1%" else 1_000_000
    (_, early), (ratio, late) = LEARNERS[learner](Stream(stream, 3), [50_000, rows])
    assert ratio == pytest.approx(1, abs=0.1)  # VW's step gives 0.78
    assert late < min(early, 0.002)


@pytest.mark.parametrize("learner", ["linear", "factor", "neural"])
def test_long_runs_of_the_common_class_are_not_taken_for_change(learner):
    [(ratio, _)] = LEARNERS[learner](Stream("0.1%", 3), [400_000])
    assert ratio == pytest.approx(1, abs=0.2)  # 400 positives give the rate to within 5%


def test_rare_counts_are_not_taken_for_outliers():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1_000_000, 3))
    y = rng.poisson(1e-4 * np.exp(X[:, 0] / 2))
    model = sl.LinearRegressor(loss="poisson").partial_fit(X, y)
    assert model.predict(X).mean() == pytest.approx(y.mean(), rel=0.35)
