"""Forecasts keep to the local clock and calendar, and regressors to their dates."""

import numpy as np
import pandas as pd
import pytest

import streamlearn as sl
from streamlearn.errors import DataError


@pytest.mark.parametrize("end", ["2025-03-29 20:00", "2025-04-01", "2025-10-25 20:00"])
def test_a_daily_season_follows_the_clocks_when_they_change(end):
    end = pd.Timestamp(end, tz="Europe/Berlin")
    times = pd.date_range(end=end + pd.Timedelta(hours=48), periods=30 * 24, freq="h")
    truth = pd.Series(100.0 + 50 * ((times.hour >= 8) & (times.hour < 17)), times)
    y = truth + np.random.default_rng(0).normal(size=len(truth))
    forecast = sl.Forecaster().fit(y[:-48]).forecast(48).to_pandas()
    assert list(forecast.index) == list(times[-48:])
    assert np.abs(forecast["mean"].to_numpy() - truth[-48:].to_numpy()).max() < 5


@pytest.mark.parametrize("rule", ["WOM-3FRI", "WOM-1MON", pd.offsets.LastWeekOfMonth(weekday=3)])
def test_a_weekday_of_the_month_is_continued(rule):
    times = pd.date_range("2020-01-01", periods=46, freq=rule)
    y = pd.Series(np.random.default_rng(0).normal(size=40), times[:40])
    assert list(sl.Forecaster().fit(y).forecast(6).to_pandas().index) == list(times[40:])


def priced():
    rng, days = np.random.default_rng(0), pd.date_range("2025-01-01", periods=107)
    X = pd.DataFrame({"price": rng.normal(size=len(days))}, days)
    return (50 - 10 * X["price"] + rng.normal(size=len(days)) / 10).rename("sales"), X


@pytest.mark.parametrize("kind", [sl.Forecaster, sl.ARIMA])
def test_regressors_are_matched_by_date_in_any_order(kind):
    y, X = priced()
    shuffled = X.sample(frac=1, random_state=0)
    forecast = kind().fit(y[:100], shuffled).forecast(7, shuffled)
    assert forecast.mean == pytest.approx(y[100:].to_numpy(), abs=1)
    with pytest.raises(DataError, match="no row for 2025-01-01"):
        kind().fit(y[:100], X[1:])


def test_partial_fit_takes_the_columns_of_a_table_as_fit_does(tmp_path):
    y, X = priced()
    table = X.assign(sales=y).rename_axis("day").reset_index()
    table[100:].to_csv(tmp_path / "more.csv", index=False)
    model = sl.Forecaster().fit(table[:100], column="sales", time="day")
    model.partial_fit(tmp_path / "more.csv", column="sales", time="day")
    expected = sl.Forecaster().fit(y[:100]).partial_fit(y[100:]).forecast(3).to_pandas()
    assert model.forecast(3).mean == pytest.approx(expected["mean"].to_numpy())
