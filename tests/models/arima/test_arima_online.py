"""Online updates, the Python interfaces, and saving."""

import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import streamlearn as sl
from streamlearn import ARIMA
from streamlearn.errors import BadRowError, DataError, NotFittedError, SettingsError
from tests.common.command import ROOT
from tests.common.series import simulate, with_gaps

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning:streamlearn")


@pytest.mark.parametrize("gaps", [0, 0.1])
@pytest.mark.parametrize(
    "process",
    [
        {"ar": [0.6, -0.3], "ma": [0.4]},
        {"ar": [1.45, -0.75], "ma": [-0.13]},
        {"ar": [0.99]},
        {"ma": [-0.9], "d": 1},
        {"ar": [0.5], "ma": [0.3], "sar": [0.6], "sma": [-0.3]},
        {"ma": [-0.4], "sma": [-0.6], "d": 1, "D": 1},
    ],
)
def test_online_estimates_reach_the_truth(process, gaps):
    ar, ma, sar, sma = (process.get(name, []) for name in ("ar", "ma", "sar", "sma"))
    model = ARIMA(
        (len(ar), process.get("d", 0), len(ma)), (len(sar), process.get("D", 0), len(sma), 12)
    )
    model.partial_fit(with_gaps(50 + 3 * simulate(100_000, season=12, **process), gaps))
    truth = [*ar, *ma, *sar, *sma]
    assert model.n_exact_ == 512
    assert_allclose(list(model.coef_.values())[: len(truth)], truth, atol=0.02)
    assert model.variance_ == pytest.approx(9, rel=0.02)


def test_online_estimates_and_errors_are_those_of_the_exact_fit():
    x = np.random.default_rng(1).normal(size=20_000)
    y = simulate(len(x), ar=[0.7], ma=[0.3]) + 2 * x + 0.001 * np.arange(len(x))
    online = ARIMA((1, 0, 1), trend="drift").partial_fit(y, x)
    exact = ARIMA((1, 0, 1), trend="drift", buffer_size=len(y)).fit(y, x)
    for name, error in exact.standard_errors_.items():
        assert online.coef_[name] == pytest.approx(exact.coef_[name], abs=error / 2)
        assert online.standard_errors_[name] == pytest.approx(error, rel=0.1)


@pytest.mark.parametrize("half_life", [None, 200])
def test_online_intervals_cover_as_they_say(half_life):
    y = simulate(40_000, ar=[0.5], ma=[0.3], sma=[-0.6], season=7, d=1, D=1)
    model = ARIMA((1, 1, 1), (0, 1, 1, 7), half_life=half_life).fit(y[:100])
    covered = []
    for ahead in y[100:].reshape(-1, 10):
        forecast = model.forecast(10)
        covered.append((forecast.lower < ahead) & (ahead < forecast.upper))
        model.partial_fit(ahead)
    assert_allclose(np.mean(covered, axis=0), 0.95, atol=0.02)


def test_intervals_of_exact_fits_cover_as_they_say():
    covered = []
    for seed in range(400):
        y = simulate(205, ar=[0.6], ma=[0.3], seed=seed)
        forecast = ARIMA((1, 0, 1)).fit(y[:200]).forecast(5)
        covered.append((forecast.lower < y[200:]) & (y[200:] < forecast.upper))
    assert np.mean(covered) == pytest.approx(0.95, abs=0.02)


def test_forgetting_follows_a_change():
    y = np.concatenate([simulate(4000, ar=[0.8]), 10 + 3 * simulate(4000, ar=[-0.5])])
    model = ARIMA((1, 0, 0), half_life=200).fit(y)
    assert model.coef_["ar1"] == pytest.approx(-0.5, abs=0.12)
    assert model.coef_["mean"] == pytest.approx(10, abs=0.3)
    assert model.variance_ == pytest.approx(9, rel=0.2)
    assert ARIMA((1, 0, 0)).fit(y).coef_["ar1"] > 0


@pytest.mark.parametrize("n", [3, 100, 1500])
@pytest.mark.parametrize(
    "settings", [{}, {"order": (1, 1, 1), "seasonal_order": (0, 1, 1, 4), "half_life": 50}]
)
def test_cuts_questions_and_saves_change_nothing(settings, n, tmp_path):
    y = with_gaps(simulate(n, ar=[0.6], d=1), 0.05)
    expected = ARIMA(**settings).partial_fit(y).forecast(6)
    one_by_one, in_pieces = ARIMA(**settings), ARIMA(**settings)
    for value in y.tolist():
        one_by_one.learn_one(value)
    for start, stop in pairwise([0, 1, 2, 50, 51, 511, 513, 900, 1500]):
        in_pieces.partial_fit(y[start:stop]).forecast(2)
        in_pieces.save(tmp_path / "m.sl")
        in_pieces = pickle.loads(pickle.dumps(sl.load(tmp_path / "m.sl")))
    for model in one_by_one, in_pieces:
        assert_array_equal(model.forecast(6), expected)
        assert model.predict_one() == expected.mean[0]
        assert (model.n_seen_, repr(model)) == (n, repr(ARIMA(**settings)))


def test_fit_goes_on_online_past_the_buffer():
    y = simulate(70_000, ar=[0.6])
    whole = ARIMA((1, 0, 0), buffer_size=300).fit(iter(y))
    assert (whole.n_exact_, whole.n_seen_) == (300, len(y))
    assert whole.coef_ == ARIMA((1, 0, 0)).fit(y[:300]).partial_fit(y[300:]).coef_


NOISE, TIME = np.random.default_rng(0).normal(size=3000), np.arange(3000)
AWKWARD = {
    "starts late": NOISE * (TIME > 1000),
    "falls silent": NOISE * ((TIME < 700) | (TIME > 2700)),
    "changes scale": NOISE * np.where(TIME > 1500, 1e9, 1),
    "changes level": NOISE + 1e6 * (TIME > 1500),
    "spikes": NOISE + 1e12 * (TIME == 1500),
    "sine": np.sin(TIME / 5),
    "square": TIME // 50 % 2,
    "explodes": np.exp(TIME / 50),
    "heavy tails": NOISE / NOISE[::-1],
    "tiny": NOISE * 1e-250,
    "huge": NOISE.cumsum() * 1e250,
    "half gaps": np.where(TIME % 2, np.nan, NOISE),
}


@pytest.mark.parametrize("half_life", [None, 10])
@pytest.mark.parametrize("order", [(2, 0, 2), (3, 1, 3)])
@pytest.mark.parametrize("name", AWKWARD)
def test_it_never_diverges(name, order, half_life):
    y, model = AWKWARD[name], ARIMA(order, half_life=half_life)
    for stop in range(100, len(y) + 1, 100):
        forecast = model.partial_fit(y[stop - 100 : stop]).forecast(3)
        assert np.isfinite(forecast).all()
        assert np.abs(forecast.mean).max() <= 30 * np.nanmax(np.abs(y[:stop]))
        coefs = list(model.coef_.values())
        ar, ma = coefs[: order[0]], coefs[order[0] :][: order[2]]
        assert np.abs(np.roots([1, *np.negative(ar)])).max() < 1.0001  # np.roots is inexact
        assert np.abs(np.roots([1, *ma])).max() < 1.0001


def test_the_order_is_not_chosen_from_an_idle_start():
    y = np.concatenate([[np.nan] * 700, np.zeros(2000), simulate(5000, ar=[0.8])])
    model = ARIMA().fit(y[:800]).partial_fit(y[800:])
    assert model.n_seen_ == len(y)
    assert model.variance_ < 1.5  # that of the series is 2.8


def test_a_gap_is_a_step_without_a_value():
    y = simulate(2000, ar=[0.7], d=1)
    model = ARIMA((1, 1, 0)).partial_fit(y)
    ahead = model.forecast(5)
    for gap in None, np.nan, float("nan"):
        model.learn_one(gap)
    assert_allclose(model.forecast(2), np.array(ahead)[:, 3:])


@pytest.mark.parametrize("n", [50, 1000])
def test_a_bad_value_changes_nothing(n):
    model = ARIMA((1, 0, 1)).partial_fit(simulate(n, ar=[0.5]))
    before = pickle.dumps(model)
    with pytest.raises(BadRowError, match="inf"):
        model.partial_fit([1, 2, np.inf])
    with pytest.raises(BadRowError, match="inf"):
        model.learn_one(-np.inf)
    with pytest.raises(DataError, match="must hold numbers"):
        model.learn_one("high")
    assert pickle.dumps(model) == before


@pytest.mark.parametrize(
    "convert",
    [
        tuple,
        iter,
        pl.Series,
        pa.array,
        lambda y: pd.Series(y, dtype="Int64"),
        lambda y: pd.DataFrame({"y": y}, dtype="Int64"),
        lambda y: np.ma.masked_equal([value or -1 for value in y], -1),
    ],
)
def test_any_container_gives_the_same_model(convert):
    y = [4, 6, 5, None, 6, 9, 7, 8, 6, 7, 9, 8]
    expected = ARIMA((1, 0, 0)).fit(np.array(y, dtype=float)).coef_
    assert ARIMA((1, 0, 0)).fit(convert(y)).coef_ == expected
    assert ARIMA((1, 0, 0)).partial_fit(convert(y)).coef_ == expected


def test_regressors_are_matched_by_name_and_survive_saving():
    X = pd.DataFrame(np.random.default_rng(1).normal(size=(400, 2)), columns=["price", "heat"])
    y = simulate(400, ar=[0.5], d=1) - 3 * X.price + X.heat
    at_once = ARIMA((1, 1, 0)).fit(y[:200], X[:200]).partial_fit(y[200:], X[200:])
    model = pickle.loads(pickle.dumps(ARIMA((1, 1, 0)).fit(y[:200], X[:200])))
    for value, row in zip(y[200:], X[200:].iloc[:, ::-1].to_dict("records"), strict=True):
        model.learn_one(value, row)
    assert model.coef_ == at_once.coef_
    assert model.coef_ == pytest.approx({"ar1": 0.5, "price": -3, "heat": 1}, abs=0.1)
    assert model.predict_one({"heat": 1, "price": 2}) == at_once.forecast(1, [[2, 1]]).mean[0]
    with pytest.raises(DataError, match=r"regressors are .*price.*found none"):
        model.forecast(2)
    with pytest.raises(BadRowError, match="'heat' is nan"):
        model.learn_one(1, {"price": 1, "heat": None})


def test_a_regressor_that_starts_constant_is_learnt_later():
    x = (np.arange(5000) > 1000) * np.random.default_rng(1).integers(0, 2, 5000)
    model = ARIMA((1, 0, 0)).partial_fit(simulate(5000, ar=[0.5]) + 4 * x, x)
    assert model.coef_["x1"] == pytest.approx(4, abs=0.1)


def test_a_stream_may_begin_with_fewer_values_than_regressors():
    X = np.random.default_rng(1).normal(size=(40, 3))
    model = ARIMA((1, 0, 0))
    for row in X:
        model.learn_one(row @ [1, 2, 3], row)
        ahead = model.predict_one([1, 1, 1])
    assert ahead == pytest.approx(6)


def test_a_model_of_the_first_release_carries_on():
    """Saved part of the way through a gap, so that every part of the filter is in use."""
    x = np.cos(np.arange(140.0))
    y = np.arange(140) ** 2 % 17 + 5 * x
    y[98:100] = np.nan
    saved = sl.load(ROOT / "tests/saved/models" / "arima-0.1.sl")
    fresh = ARIMA((1, 1, 1), (0, 0, 1, 4), trend="drift").fit(y[:60], x[:60])
    fresh.partial_fit(y[60:100], x[60:100])
    ours, expected = (m.partial_fit(y[100:], x[100:]).forecast(2, [0, 1]) for m in (saved, fresh))
    assert_allclose(ours, expected, rtol=1e-3)


def test_an_empty_model():
    model = clone(ARIMA((np.int64(1), 0, 0), half_life=np.float32(50)))
    model = pickle.loads(pickle.dumps(model))
    assert np.isnan(model.predict_one())
    assert not hasattr(model, "coef_")
    with pytest.raises(NotFittedError, match="no values yet"):
        model.forecast()


def test_a_series_whose_dates_run_backwards_is_sorted_or_refused():
    y = pd.Series(np.arange(30.0), pd.date_range("2024", periods=30))
    with pytest.raises(DataError, match="sort_index"):
        ARIMA().fit(y).append(y[::-1])
    assert ARIMA().fit(y[::-1]).predict_one() == pytest.approx(30)
    assert ARIMA().fit(y).predict_one() == pytest.approx(30)


def test_changed_settings_are_not_passed_over():
    y = simulate(100, ar=[0.5])
    model = ARIMA((1, 0, 0)).fit(y).set_params(half_life=20)
    with pytest.raises(SettingsError, match="call fit"):
        model.learn_one(1.0)
    model.set_params(half_life=None).learn_one(pd.NA)
    assert model.n_seen_ == 101


def test_regressors_are_matched_by_name_in_every_form():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 2)), columns=["mean", "b"])
    y = 50 + X @ [3, -2] + 0.01 * simulate(200)
    model = ARIMA((0, 0, 0)).fit(y, X.to_dict("records"))
    assert model.coef_ == pytest.approx({"mean": 50, "mean_": 3, "b": -2}, abs=0.01)
    assert model.predict_one(pd.Series({"b": 1, "mean": 0})) == pytest.approx(48, abs=0.01)


def test_threads_may_forecast_while_a_young_stream_learns():
    y, model = simulate(500, ar=[0.5]).tolist(), ARIMA((1, 0, 0))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(3) as pool:
            looks = []
            for value in y:
                model.learn_one(value)
                looks += [pool.submit(model.predict_one) for _ in range(2)]
                looks[-2].result()
    finally:
        sys.setswitchinterval(interval)
    assert np.isfinite([look.result() for look in looks]).all()
    assert model.predict_one() == ARIMA((1, 0, 0)).partial_fit(y).predict_one()
