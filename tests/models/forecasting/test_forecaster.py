"""`Forecaster`: its smoothing, its seasons, its backtest, and dated series."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from statsmodels.tsa.exponential_smoothing.ets import ETSModel

from streamlearn import ARIMA, Forecaster
from streamlearn._core.smoothing import Smoother
from streamlearn.errors import DataError, SettingsError
from tests.common.series import simulate


def noise(n, seed=0):
    return np.random.default_rng(seed).normal(size=n)


def waves(n, *periods):
    """Each season has a second harmonic, so it is no plain sine."""
    angles = 2 * np.pi * np.arange(n) / np.array(periods)[:, None]
    return 100 + (6 * np.sin(angles) + 3 * np.cos(2 * angles + 1)).sum(axis=0)


def dated(values, step, zone=None):
    return pd.Series(values, pd.date_range("2020-01-06", periods=len(values), freq=step, tz=zone))


def test_smoothing_matches_statsmodels():
    y, seasonal = waves(60, 4) + noise(60).cumsum(), np.array([1.0, 3, 2, -6])
    alpha, beta, phi, gamma = 0.5, 0.2, 0.9, 0.3
    smoother = Smoother.start([4], [seasonal], 0, 100, 0.5, 0, 1e4, 60)
    smoother.params[:] = alpha, beta, phi, 0, 0, gamma, 0, 0
    smoother.learn(y)
    smoother.forecast(y[:0], 0, found := np.empty((2, 1, 10)))
    first = {"initial_level": 100, "initial_trend": 0.5, "initial_seasonal": seasonal}
    form = {"trend": "add", "damped_trend": True, "seasonal": "add", "seasonal_periods": 4}
    peer = ETSModel(pd.Series(y), **form, initialization_method="known", **first)
    expected = peer.smooth([alpha, alpha * beta, gamma * (1 - alpha), phi]).get_prediction(60, 69)
    assert_allclose(found[0, 0], expected.predicted_mean)
    variances = np.array(expected.var_pred_mean)
    assert_allclose(found[1, 0] / found[1, 0, 0], variances / variances[0])


@pytest.mark.parametrize(
    ("step", "n", "periods"),
    [
        ("MS", 60, [12]),
        ("W", 300, [365.25 / 7]),
        ("D", 1500, [7, 365.25]),
        ("h", 1200, [24, 168]),
        ("15min", 3000, [96, 672]),
        ("D", 400, [10]),
        (None, 1200, [24, 168]),
        (None, 600, [17.3]),
    ],
)
def test_seasons_are_found_and_continued(step, n, periods):
    horizon = round(periods[-1])
    truth = waves(n + horizon, *periods)
    y = truth[:n] + noise(n)
    model = Forecaster().fit(dated(y, step) if step else y)
    assert model.seasons_ == pytest.approx(periods, rel=2e-3)
    assert np.abs(model.forecast(horizon).mean - truth[n:]).mean() < 0.8  # the noise's own is 0.8


@pytest.mark.parametrize("process", [{}, {"ar": [0.8]}, {"d": 1}])
def test_series_without_seasons_seldom_get_one(process):
    found = [Forecaster().fit(simulate(400, seed=seed, **process)).seasons_ for seed in range(30)]
    assert sum(map(bool, found)) <= 4


def test_a_long_gap_does_not_blur_the_season():
    truth = waves(624, 24)
    y = truth[:600] + noise(600)
    y[200:580] = np.nan
    assert np.abs(Forecaster().fit(y).forecast(24).mean - truth[600:]).mean() < 0.8


def test_the_backtest_reports_the_naive_forecast_on_the_last_third():
    y = waves(90, 12) + np.arange(90) + noise(90)
    test = Forecaster().fit(y).backtest_
    errors = [y[t] - y[t - 12] for origin in range(60, 90) for t in range(90)[origin : origin + 12]]
    assert (test.n_origins, test.horizon, test.naive_lag) == (30, 12, 12)
    assert test.naive_error == pytest.approx(np.abs(errors).mean())
    assert 0.7 < test.error < test.naive_error / 4  # it cannot do better than the noise


def test_intervals_cover_a_random_walk():
    walks = 100 + noise((200, 90)).cumsum(axis=1)
    forecasts = np.array([Forecaster().fit(walk[:80]).forecast(10, level=0.8) for walk in walks])
    is_inside = (forecasts[:, 1] < walks[:, 80:]) & (walks[:, 80:] < forecasts[:, 2])
    assert 0.77 < is_inside.mean() < 0.92


def test_only_a_series_that_has_been_negative_is_forecast_below_zero():
    y = np.linspace(300, 5, 40) + noise(40)
    assert Forecaster().fit(y).forecast(20).lower.min() == 0
    assert Forecaster().fit(y).forecast(20).mean.min() >= 0
    assert Forecaster().fit(y - 20).forecast(20).mean[-1] < -100


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize("last", [0, 100, 5000, 1e200])
@pytest.mark.parametrize("n", [20, 101])
def test_one_last_outlier_does_not_send_the_forecast_away(n, last, method):
    y = 800 + 10 * noise(n).cumsum()
    model = getattr(Forecaster(), method)([*y[:-1], last])
    assert_allclose(model.forecast(6).mean, y[-2], rtol=0.15)


def test_a_shift_of_level_is_followed():
    y = 100 + noise(300).cumsum()
    assert Forecaster().fit(y).partial_fit([500, 501, 500]).predict_one() > 450


def test_rare_sales_are_not_taken_for_outliers():
    y = 5.0 * (np.random.default_rng(0).random(500) < 0.1)
    assert Forecaster().fit(y).forecast(30).mean.mean() == pytest.approx(0.5, rel=0.6)


def test_a_stream_finds_a_season_that_begins_late():
    truth = np.append(np.full(2000, 100), waves(1212, 12))
    model = Forecaster(buffer_size=500).partial_fit(truth[:2000] + noise(2000))
    assert model.seasons_ == []
    model.partial_fit(truth[2000:-12] + noise(1200))
    assert_allclose(model.forecast(12).mean, truth[-12:], atol=1.5)


def test_forecasts_along_the_way_do_not_change_the_model():
    y = waves(700, 7) + noise(700)
    y[:5] = y[300:420] = np.nan
    model = Forecaster(buffer_size=60)
    for n, value in enumerate(y.tolist(), 1):
        model.learn_one(value)
        expected = Forecaster(buffer_size=60).partial_fit(y[:n]) if n % 23 == 0 else model
        assert_array_equal(model.predict_one(), expected.predict_one())


@pytest.mark.parametrize("scale", [1e-290, 1e290])
def test_the_unit_does_not_matter(scale):
    y = waves(100, 12) + noise(100)
    assert_allclose(
        Forecaster().fit(y * scale).forecast(5), np.array(Forecaster().fit(y).forecast(5)) * scale
    )


@pytest.mark.parametrize("season", [None, 2, 12, [3, 7.5]])
def test_any_short_series_has_a_forecast(season):
    for n in range(2, 30):
        for y in np.zeros(n), np.full(n, -3.0), noise(n), np.where(noise(n) > 0, np.nan, 1.0):
            assert np.isfinite(Forecaster(season=season).fit([1.0, *y, 1.0]).forecast(30)).all()


def test_regressors_are_told_from_the_season():
    x = (np.arange(214) % 7 == 5) + noise(214, seed=1)
    truth = waves(214, 7) + 20 * x
    model = Forecaster().fit(truth[:200] + noise(200), {"offer": x[:200]})
    assert model.coef_ == pytest.approx({"offer": 20}, abs=0.3)
    assert_allclose(model.forecast(14, {"offer": x[200:]}).mean, truth[200:], atol=2)


@pytest.mark.parametrize("kind", [Forecaster, ARIMA])
@pytest.mark.parametrize("zone", [None, "Europe/Berlin"])
def test_every_form_of_a_dated_series_gives_one_dated_forecast(kind, zone, tmp_path):
    whole = dated(waves(87, 7) + noise(87), "D", zone)
    y = whole[:80].drop(whole.index[76])
    frame = y.rename("y").rename_axis("day").reset_index()
    expected = kind().fit(y).forecast(7)
    assert_allclose(expected.mean, whole[80:], atol=4)
    assert expected.to_pandas().index.tolist() == whole.index[80:].tolist()
    frame.to_parquet(tmp_path / "y.parquet")
    for form in y[::-1], y.to_frame(), frame, pl.from_pandas(frame), tmp_path / "y.parquet":
        found = kind().fit(form).forecast(7)
        assert_array_equal(found, expected)
        assert_array_equal(found.time, expected.time)


@pytest.mark.parametrize("kind", [Forecaster, ARIMA])
def test_later_dates_must_follow_those_already_learnt(kind):
    y = dated(waves(60, 12) + noise(60), "MS").to_period()
    model = kind().fit(y[:48]).partial_fit(y[50:55])
    with pytest.raises(DataError, match=r"position 0: .* already learnt"):
        model.partial_fit(y[53:])
    model.learn_one(y.iloc[55])
    assert (model.n_seen_, model.forecast().time[0]) == (56, y.index[56].start_time)


def test_changed_settings_are_not_passed_over():
    model = Forecaster().partial_fit(noise(50)).set_params(season=5)
    with pytest.raises(SettingsError, match="call fit"):
        model.learn_one(1.0)
