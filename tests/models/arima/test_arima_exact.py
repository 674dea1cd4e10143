"""The exact fit and the choice of order, against R's published figures and statsmodels."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from statsmodels.tsa.statespace.sarimax import SARIMAX
from statsmodels.tsa.stattools import kpss as reference_kpss

from streamlearn import ARIMA
from streamlearn.errors import DataError, SettingsError
from streamlearn.models.arima.search import kpss
from tests.common.series import public, simulate, with_gaps

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning:streamlearn")
TWELVE = [4, 6, 5, 7, 6, 9, 7, 8, 6, 7, 9, 8]


def test_fancy_gets_the_published_order_coefficients_and_forecasts(shared):
    model = ARIMA(season=12).fit(public(shared, "fancy.dat"))
    assert (model.order_, model.seasonal_order_) == ((1, 1, 1), (0, 1, 1, 12))
    # R starts from a large but finite variance, which moves the fourth decimal.
    assert model.coef_ == pytest.approx({"ar1": 0.2401, "ma1": -0.9013, "sma1": 0.7499}, abs=2e-4)
    assert (model.log_likelihood_, model.aic_) == pytest.approx((-693.69, 1395.38), abs=0.005)
    assert model.variance_ == pytest.approx(15464184, rel=1e-4)
    assert_allclose(model.forecast(3).mean, [15502.4, 15313.9, 27533.1], rtol=5e-5)


def test_air_passengers_get_the_airline_model(shared):
    model = ARIMA(season=12).fit(np.log(public(shared, "airpassengers.csv")))
    assert (model.order_, model.seasonal_order_) == ((0, 1, 1), (0, 1, 1, 12))
    assert model.coef_ == pytest.approx({"ma1": -0.40183, "sma1": -0.55694}, abs=1e-4)
    assert model.variance_ == pytest.approx(0.001348, abs=5e-7)
    assert model.log_likelihood_ == pytest.approx(244.70, abs=0.005)


@pytest.mark.parametrize(
    ("order", "coefs", "log_likelihood"),
    [
        ((2, 0, 0), [1.38864, -0.69063, 49.128], -1222.19),
        ((2, 0, 1), [1.45723, -0.74707, -0.13116, 49.128], -1220.77),
    ],
)
def test_sunspots_match_r(shared, order, coefs, log_likelihood):
    model = ARIMA(order).fit(public(shared, "sunspots_yearly.csv"))
    assert_allclose(list(model.coef_.values()), coefs, rtol=5e-5, atol=5e-5)
    assert model.log_likelihood_ == pytest.approx(log_likelihood, abs=0.005)


@pytest.mark.parametrize("gaps", [0, 0.15])
@pytest.mark.parametrize(
    ("order", "seasonal", "trend", "process"),
    [
        ((2, 0, 1), (0, 0, 0, 0), "mean", {"ar": [0.6, -0.3], "ma": [0.4]}),
        ((1, 0, 0), (0, 0, 0, 0), "drift", {"ar": [0.7]}),
        ((0, 2, 2), (0, 0, 0, 0), "none", {"ma": [-0.5, 0.2], "d": 2}),
        ((1, 1, 1), (0, 0, 0, 0), "drift", {"ar": [0.5], "ma": [0.3], "d": 1}),
        ((1, 0, 1), (1, 0, 1, 4), "mean", {"ar": [0.5], "ma": [0.3], "sar": [0.7], "sma": [0.4]}),
        ((1, 0, 0), (0, 1, 1, 4), "drift", {"ar": [0.5], "sma": [-0.5], "D": 1}),
        ((0, 1, 1), (1, 1, 0, 4), "none", {"ma": [-0.4], "sar": [0.4], "d": 1, "D": 1}),
    ],
)
def test_likelihood_errors_and_forecasts_match_statsmodels(order, seasonal, trend, process, gaps):
    n, horizon = 160, 9
    x = np.random.default_rng(1).normal(3, 2, n + horizon)
    y = with_gaps(simulate(n, season=4, **process) + 2 * x[:n] + 5, gaps, seed=2)
    model = ARIMA(order, seasonal, trend=trend).fit(y, x[:n])
    coefs, errors = model.coef_, model.standard_errors_
    columns = {"mean": np.ones(len(x)), "drift": np.arange(1, len(x) + 1), "x1": x}
    names = [name for name in columns if name in coefs]
    X = np.column_stack([columns[name] for name in names])
    names += [name for name in coefs if name not in names]
    peer = SARIMAX(y, X[:n], order, seasonal, use_exact_diffuse=True)
    params = np.array([*(coefs[name] for name in names), model.variance_])
    result = peer.smooth(params, cov_type="approx")

    # statsmodels also counts a constant for each value that differencing uses up.
    diffuse = result.filter_results.forecasts_error_diffuse_cov
    is_scored = np.full(n, True) if diffuse is None else diffuse[0, 0] < 1e-9
    assert model.log_likelihood_ == pytest.approx(result.llf_obs[is_scored].sum(), abs=1e-3)
    assert np.abs(peer.score(params) * result.bse).max() < 0.01  # at the peak
    assert_allclose([errors[name] for name in names], result.bse[:-1], rtol=0.01)
    ours, theirs = model.forecast(horizon, x[n:]), result.get_forecast(horizon, exog=X[n:])
    n_scored = np.count_nonzero(is_scored & ~np.isnan(y))
    correction = np.sqrt(n_scored / (n_scored - len(coefs)))
    assert_allclose(ours.mean, theirs.predicted_mean, atol=1e-4)
    assert_allclose(ours.standard_error, theirs.se_mean * correction, rtol=1e-4)
    assert_allclose(ours.upper - ours.mean, 1.959964 * ours.standard_error, rtol=1e-6)


def test_an_ma_unit_root_is_reached():
    """For differenced noise, the peak is exactly there 66% of the time (Cryer and Ledolter)."""
    estimates = [ARIMA((0, 1, 1)).fit(simulate(100, seed=i)).coef_["ma1"] for i in range(200)]
    assert np.mean(np.array(estimates) < -0.999) == pytest.approx(0.66, abs=0.1)


@pytest.mark.parametrize(
    ("signal", "season"),
    [(np.sin(np.arange(330) / 4), None), (np.arange(330) / 9, None), (np.arange(330) % 6, 6)],
)
def test_a_fixed_pattern_is_seen_through_noise(signal, season):
    forecast = ARIMA(season=season).fit(signal[:300] + simulate(300) / 10).forecast(30)
    assert_allclose(forecast.mean, signal[300:], atol=0.15)


@pytest.mark.filterwarnings("ignore:The test statistic is outside", "ignore::FutureWarning")
def test_kpss_matches_statsmodels():
    y = simulate(400, ar=[0.8])
    assert kpss(y) == pytest.approx(reference_kpss(y, nlags=4)[0])


@pytest.mark.parametrize(
    ("process", "order", "seasonal"),
    [
        ({"ar": [0.5, -0.6]}, (2, 0, 0), (0, 0, 0, 0)),
        ({"ma": [0.7], "d": 1}, (0, 1, 1), (0, 0, 0, 0)),
        ({"sma": [-0.4], "D": 1, "season": 12}, (0, 0, 0), (0, 1, 1, 12)),
    ],
)
def test_the_true_order_is_the_one_most_often_chosen(process, order, seasonal):
    models = [
        ARIMA(season=process.get("season")).fit(simulate(300, seed=seed, **process))
        for seed in range(12)
    ]
    chosen = [(model.order_, model.seasonal_order_) for model in models]
    assert max(chosen, key=chosen.count) == (order, seasonal)


def test_only_the_part_left_out_is_searched(shared):
    y = np.log(public(shared, "airpassengers.csv"))
    model = ARIMA((2, 1, 0), season=12).fit(y)
    assert (model.order_, model.seasonal_order_) == ((2, 1, 0), (0, 1, 1, 12))
    model = ARIMA(seasonal_order=(1, 1, 0, 12)).fit(y)
    assert (model.order_[1], model.seasonal_order_) == (1, (1, 1, 0, 12))


def test_a_drift_is_found_and_given_per_step():
    y = simulate(200, d=1) + 2 * np.arange(200)
    assert ARIMA().fit(y).coef_["drift"] == pytest.approx(2, abs=0.2)


@pytest.mark.parametrize(
    ("y", "ahead"),
    [([7] * 30, [7, 7]), ([0] * 3, [0, 0]), (range(30), [30, 31]), ([1, 5] * 20, [1, 5])],
)
def test_series_without_noise_are_continued(y, ahead):
    forecast = ARIMA().fit(y).forecast(2)
    assert_allclose([forecast.lower, forecast.upper], [ahead, ahead], atol=0.02)


def test_a_short_series_gets_students_interval():
    forecast = ARIMA((0, 0, 0)).fit([1, 2, 3]).forecast()
    assert forecast.upper[0] == pytest.approx(2 + 4.302653)


@pytest.mark.parametrize(("scale", "shift"), [(1e-200, 0), (1e200, 0), (1, 1e9), (-3, 5)])
def test_the_units_do_not_matter(scale, shift):
    y = simulate(300, ar=[0.6], ma=[0.3])
    plain, scaled = ARIMA().fit(y), ARIMA().fit(y * scale + shift)
    assert scaled.order_ == plain.order_
    assert_allclose((scaled.forecast(5).mean - shift) / scale, plain.forecast(5).mean, atol=1e-4)
    errors = scaled.forecast(5).standard_error / abs(scale)
    assert_allclose(errors, plain.forecast(5).standard_error, rtol=1e-4)


def test_appending_in_steps_keeps_the_trend():
    """The case that https://github.com/statsmodels/statsmodels/issues/7428 reports."""
    at_once = ARIMA((1, 0, 0), trend="drift").fit(TWELVE).append([7, 9])
    in_steps = ARIMA((1, 0, 0), trend="drift").fit(TWELVE).append([7]).append([9])
    assert in_steps.forecast().mean[0] == at_once.forecast().mean[0]
    assert at_once.forecast().mean[0] == pytest.approx(9.288, abs=1e-3)


def test_a_regressor_may_be_constant_in_the_new_rows():
    """The case that https://github.com/statsmodels/statsmodels/issues/8991 reports."""
    model = ARIMA((1, 0, 0)).fit(TWELVE, [0] * 6 + [1] * 6).append([7, 8], [1, 1])
    assert model.forecast(1, [1]).mean[0] == pytest.approx(7.486, abs=1e-3)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"seasonal_order": (1, 0, 0, 0)}, "season length in seasonal_order is 0"),  # river 432
        ({"season": 0}, "season must be a whole number, 1 or more"),
        ({"season": 4, "seasonal_order": (1, 0, 0, 12)}, "seasonal_order says 12"),
        ({"order": (1, 1)}, r"must be \(p, d, q\)"),
        ({"order": (1, -1, 0)}, "whole number from 0"),
        ({"order": (1.5, 0, 0)}, "whole number from 0"),
        ({"seasonal_order": (2, 1, 2, 1000)}, "the limits are"),
        ({"order": (0, 1, 1), "trend": "mean"}, "difference away"),
        ({"trend": "c"}, "must be one of"),
        ({"half_life": 0.99}, "10 or more"),
        ({"order": (5, 0, 5), "buffer_size": 5}, "buffer_size must be a whole number, 12 or more"),
    ],
)
def test_bad_settings_are_refused_before_any_value_is_learnt(settings, message):
    with pytest.raises(SettingsError, match=message):
        ARIMA(**settings).partial_fit([1.0])


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([], "needs at least 5 values, found 0"),
        ([1, 2, np.nan, 3], "needs at least 5 values, found 3"),
        ([1, 2, 3, np.inf, 5, 6], "index 3 is inf"),
        ([1, 2, "many", 4, 5], "must hold numbers"),
        (np.ones((9, 2)), "one series"),
        (np.arange(9).astype("M8[D]"), "datetime64"),
    ],
)
def test_a_bad_series_is_refused_and_the_earlier_fit_stays(y, message):
    model = ARIMA((2, 0, 1)).fit(TWELVE)
    before = model.coef_
    with pytest.raises(DataError, match=message):
        model.fit(y)
    assert model.coef_ == before
