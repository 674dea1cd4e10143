"""`streamlearn forecast`, and `fit` on a file."""

import io
import json
import re
import select
import signal
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import streamlearn as sl
from streamlearn import ARIMA, Forecaster
from streamlearn.cli.forecast import main
from streamlearn.errors import DataError, SettingsError
from streamlearn.models.forecasting import groups
from tests.common import command
from tests.common.series import simulate

pytestmark = pytest.mark.usefixtures("in_tmp")
Y = (100 + 10 * simulate(120, ar=[0.6], sar=[0.5], season=12)).round(2)
MONTHS = pd.DataFrame({"month": pd.period_range("2010-01", periods=len(Y), freq="M"), "y": Y})


def forecast(table, options="", name="in.csv"):
    if table is not None:
        Path(name).write_text(table if isinstance(table, str) else table.to_csv(index=False))
    main([*[name] * (table is not None), "-o", "out", *options.split()])
    if "--json" in options:
        return json.loads(Path("out").read_text())
    return pd.read_csv("out", dtype={"t": str})


def lines(values):
    return "".join(f"{value}\n" for value in values)


def assert_matches(table, expected):
    assert_allclose(table[["forecast", "lower", "upper"]].T, expected[:3], rtol=1e-12)


def test_fancy_from_bare_numbers(shared):
    done = command.run("forecast", shared / "data/fancy.dat", "--model", "arima", "--season", 12)
    table = pd.read_csv(io.StringIO(done.stdout))
    assert list(table) == ["step", "forecast", "lower", "upper"]
    assert table.step.tolist() == list(range(1, 13))
    assert_allclose(table.forecast[:3], [15502.4, 15313.9, 27533.1], rtol=5e-5)
    assert "ARIMA(1,1,1)(0,1,1)[12]" in done.stderr
    assert "log likelihood -693.69, AIC 1395.38" in done.stderr


def test_options_reach_the_model():
    options = "--order 1,0,0 --seasonal-order 1,0,0 --season 12 --trend drift --half-life 40"
    table = forecast(lines(Y), f"{options} --buffer-size 60 --horizon 3 --level 0.8")
    model = ARIMA((1, 0, 0), (1, 0, 0, 12), trend="drift", half_life=40, buffer_size=60)
    assert_matches(table, model.fit(Y).forecast(3, level=0.8))


@pytest.mark.parametrize("suffix", ["csv.gz", "parquet", "jsonl"])
def test_fit_reads_any_format_and_takes_the_season_from_the_dates(suffix):
    table, path = MONTHS.assign(month=MONTHS.month.dt.to_timestamp(), other=1), f"in.{suffix}"
    if suffix == "jsonl":
        table.to_json(path, orient="records", lines=True, date_format="iso")
    else:
        (table.to_parquet if suffix == "parquet" else table.to_csv)(path, index=False)
    model = ARIMA().fit(path, column="y")
    assert model.coef_ == ARIMA(season=12).fit(Y).coef_
    assert model.get_params() == ARIMA().get_params()


@pytest.mark.parametrize(
    ("start", "step", "spelling", "zone"),
    [
        ("2020-01-01", "MS", "%Y-%m", None),
        ("2020-01-31", "ME", "%Y-%m-%d", None),
        ("2020-03-31", "QE", "%Y-%m-%d", None),
        ("1990-01-01", "YS", "%Y-%m-%d", None),
        ("1990-01-01", "YS", "%Y", None),
        ("2020-01-05", "W", "%Y-%m-%d", None),
        ("2020-01-05", "28D", "%Y-%m-%d", None),
        ("2020-01-30", "D", "%Y-%m-%d", None),
        ("2020-01-06", "B", "%Y-%m-%d", None),
        ("2020-02-28", "h", "%Y-%m-%dT%H:%M:%S", None),
        ("2020-03-28 12:00", "h", "%Y-%m-%dT%H:%M:%SZ", "UTC"),
    ],
)
def test_times_are_continued_and_absent_rows_are_gaps(start, step, spelling, zone):
    times = pd.date_range(start, periods=34, freq=step, tz=zone)
    labels = (times.tz_convert("UTC") if zone else times).strftime(spelling)
    table = pd.DataFrame({"t": times[:30] if zone else labels[:30], "y": Y[:30]})
    result = forecast(table.drop([1, 9, 10, 28]), "--time t --order 1,0,0 --horizon 4")
    assert result.t.tolist() == labels[30:].tolist()
    y = np.where(np.isin(np.arange(30), [1, 9, 10, 28]), np.nan, Y[:30])
    assert_matches(result, ARIMA((1, 0, 0)).fit(y).forecast(4))


@pytest.mark.parametrize(
    ("times", "following"),
    [
        ("202410 202411 202412 202501", "2025-02"),
        ("20240227 20240228 20240229 20240301", "2024-03-02"),
        ("29/01/2024 30/01/2024 31/01/2024 01/02/2024", "2024-02-02"),
        ("2023-10-30 2023-11-30 2023-12-30 2024-01-30", "2024-02-29"),
        ("1969Q1 1969Q2 1969Q3 1969Q4", "1970-Q1"),
        ("Q3-2023 Q4-2023 Q1-2024 Q3-2024", "2024-Q4"),
        ("0.1 0.2 0.3 0.4", "0.5"),
        ("100 161 220 280", "340"),
    ],
)
def test_other_spellings_of_time(times, following):
    table = pd.DataFrame({"t": times.split(), "y": Y[:4]})
    assert forecast(table, "--time t").t[0] == following


def test_rows_may_come_in_any_order():
    expected = Forecaster().fit(MONTHS).forecast(2)
    assert_matches(forecast(MONTHS[::-1], "--horizon 2"), expected)
    assert_matches(forecast(MONTHS.sample(frac=1, random_state=0), "--horizon 2"), expected)
    as_they_come = forecast(MONTHS[::-1], "--horizon 2 --no-time")
    assert_matches(as_they_come, Forecaster().fit(Y[::-1]).forecast(2))


def test_a_long_file_gives_what_its_array_gives():
    y = simulate(150_000, ar=[0.5]).round(4)
    times = pd.date_range("2001-01-01", periods=len(y), freq="min")
    y[[5, 9999, 10_000, 100_000]] = np.nan
    table = forecast(pd.DataFrame({"t": times, "y": y}).dropna(), "--order 1,0,1 --buffer-size 500")
    assert_matches(table, ARIMA((1, 0, 1), buffer_size=500).fit(y).forecast(10))


def shops():
    parts = [
        MONTHS.assign(shop=name, y=(Y * k).round(2))[k:]
        for k, name in enumerate(["z", "=b", "a"], 1)
    ]
    return pd.concat(parts).assign(region="north").sort_values("month", kind="stable")


def test_many_series_are_each_fitted_alone():
    table = forecast(shops(), "--by region,shop --time month --horizon 2 --model arima")
    assert list(table) == ["region", "shop", "month", "step", "forecast", "lower", "upper"]
    assert table.shop.tolist() == ["z", "z", "'=b", "'=b", "a", "a"]
    assert table.month.tolist() == ["2020-01", "2020-02"] * 3
    for k in 1, 2, 3:
        assert_matches(
            table[2 * k - 2 : 2 * k], ARIMA(season=12).fit((Y[k:] * k).round(2)).forecast(2)
        )


def test_json():
    [first, *others] = forecast(shops(), "--by shop --json --horizon 1 --model arima")["series"]
    model = ARIMA(season=12).fit(Y[1:])
    assert (first["by"], first["time"], len(others)) == ({"shop": "z"}, ["2020-01"], 2)
    assert (first["coef"], first["forecast"]) == (model.coef_, [model.predict_one()])
    assert forecast("5\n", "--json --horizon 1")["upper"] == [None]


@pytest.mark.parametrize("model", ["--order 1,0,1 --buffer-size 50", "", "--buffer-size 50"])
@pytest.mark.parametrize("by", ["", "--by shop"])
def test_resuming_equals_one_run(by, model):
    table = shops() if by else MONTHS
    expected = forecast(table, f"{by} {model} --time month")
    forecast(table[table.month < "2016-06"], f"{by} {model} --save m.sl")
    later = table[table.month >= "2016-06"]
    assert forecast(later, "--resume m.sl --save m.sl --time month").equals(expected)
    assert forecast(None, "--resume m.sl --time month").equals(expected)
    saved = Path("m.sl").read_bytes()
    with pytest.raises(DataError, match=r"in.csv:2: .* already learnt"):
        forecast(later, "--resume m.sl --save m.sl")
    assert Path("m.sl").read_bytes() == saved


def test_dates_keep_up_with_values_learnt_in_python():
    forecast(MONTHS, "--save m.sl")
    sl.load("m.sl").partial_fit([100, 101]).save("m.sl")
    assert forecast(None, "--resume m.sl --time month").month[0] == "2020-03"


def test_follow_answers_each_value_before_the_next_comes():
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    arguments = ["forecast", "-", "--follow", "--order", "1,0,0", "--save", "m.sl"]
    model = ARIMA((1, 0, 0))
    with command.start(*arguments, **options) as process:
        process.stdin.write(b"load\n")
        for index, value in enumerate(Y[:20]):
            process.stdin.write(f"{value}\n".encode())
            assert select.select([process.stdout], [], [], 30)[0]
            if index == 0:
                assert process.stdout.readline() == b"step,forecast,lower,upper,surprise\n"
            model.learn_one(value)
            answer = float(process.stdout.readline().split(b",")[1])
            assert answer == pytest.approx(model.predict_one())
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130
    assert sl.load("m.sl").coef_ == model.coef_


def test_follow_with_times_and_several_series():
    table = forecast(shops(), "--follow --by shop --time month --model arima")
    assert table.shop.tolist() == shops().shop.replace("=b", "'=b").tolist()
    assert table.month[table.shop == "z"][1:-1].tolist() == MONTHS.month[3:].astype(str).tolist()
    assert_matches(table[-1:], ARIMA(season=12).partial_fit((Y[3:] * 3).round(2)).forecast())


def test_missing_bad_and_blank_values_keep_their_place():
    y = np.where(np.arange(len(Y)) == 100, np.nan, Y)
    expected = Forecaster(season=12).fit(y).forecast(12)
    for cell, option in [
        ("NA", ""),
        ('""', ""),
        ("x", "--skip-bad-rows"),
        ("", "--blank-lines gap"),
    ]:
        text = lines([*Y[:100], cell, *Y[101:]])
        assert_matches(forecast(text, f"--season 12 {option}"), expected)
    text = lines([*Y[:100], "", *Y[100:], ""])
    assert_matches(
        forecast(text, "--blank-lines skip --horizon 10"), Forecaster().fit(Y).forecast(10)
    )


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("1\n2\nx\n4\n", "", "in.csv:3: expected a number"),
        ("1\n2\n\n4\n", "", "in.csv:3: this line has no value"),
        ("1\n2\n3\n", "--order 2,1,2", r"ARIMA\(2,1,2\) needs at least 6 values, found 3"),
        ("y\nNA\nNA\n", "", "found 0"),
        ("y\n", "", "no rows"),
        ("a,b\n1,2\n3,5\n", "", "column: 'a', 'b'"),
        ("a,b\n1,2\n3,5\n", "--column c", "no column 'c'"),
        ("t,y\n1,5\n2,6\n2,7\n", "", "in.csv:4: the series already has a value"),
        ("t,y\n1,5\n2,6\n,7\n", "--time t", "in.csv:4: expected a time"),
        ("t,y\n10,5\n20,6\n30,7\n40,1\n47,2\n", "", "in.csv:6: .* does not fit steps of 10"),
        ("t,y\n2001,5\n2002,6\n2003,7\n2204,1\n", "", "in.csv:5: this time is 201 steps"),
        ("k,y\na,1\na,2\na,4\nb,1\n", "--by k --order 1,0,0", "series 'b': .* found 1"),
        ("w,y\n202351,5\n202352,6\n202353,7\n", "--time w", "in.csv:4: expected an ISO week"),
        ("x,y\n1,5\n2,6\n", "--regressors x", "coming values of 'x' in --future"),
        ("1\n2\n", "--model forecaster --trend drift", "only for --model arima"),
        ("1\n2\n", "--season 1,7", "1 for no season"),
        ("1\n2\n", "--level 95", "between 0 and 1"),
        ("1\n2\n", "--horizon 0", "horizon must be a whole number from 1"),
        ("1\n2\n", "--seasonal-order 0,1,1", "--season"),
        ("1\n2\n", "--save in.csv", "also an input"),
        ("1\n2\n", "--plot p.txt", "must end in"),
        ("1\n2\n", "--resume m.sl --order 1,0,0", "leave out --order"),
    ],
)
def test_bad_input_is_named_and_costs_nothing(text, options, message):
    Path("out").write_text("earlier")
    with pytest.raises((DataError, SettingsError), match=message):
        forecast(text, options)
    assert (Path("out").read_text(), Path("in.csv").read_text()) == ("earlier", text)


def test_the_plot_has_a_panel_for_each_series():
    forecast(shops().replace("a", "$a_$"), "--by shop --plot p.svg")
    picture = Path("p.svg").read_text()
    assert picture.count('id="axes_') == 3
    assert re.search(r"\$a_\$: .*, backtest error [\d.]+ \(naive [\d.]+\)", picture)
    assert "naive backtest" in picture
    assert "95% interval" in picture


@pytest.mark.parametrize(
    "times",
    [{"when": pd.period_range("1990Q1", periods=len(Y), freq="Q")}, {"Year": range(1900, 2020)}],
)
def test_a_table_with_the_newest_row_first_is_not_forecast_backwards(times):
    table = pd.DataFrame({**times, "y": Y, "other": 1})[::-1]
    found = forecast(table, "--column y --order 1,0,0 --horizon 2")
    assert_matches(found, ARIMA((1, 0, 0)).fit(Y).forecast(2))


def test_times_that_are_not_recognised_get_a_note(capsys):
    forecast("when,y\nlate,3\nmiddle,2\nearly,1\n")
    assert "last row counts as newest" in capsys.readouterr().err


def test_commas_within_bare_numbers_are_named_as_a_cause():
    with pytest.raises(SettingsError, match="separator"):
        forecast("1,5\n2,25\n3,5\n")
    assert forecast(None, "in.csv --separator ; --order 0,1,0").forecast[0] == 3.5


def test_a_series_that_begins_with_one_row_keeps_its_time():
    forecast("t,y\n2024-01-01,5\n", "--time t --save m.sl")
    daily = "--time t --resume m.sl --save m.sl --horizon 1"
    with pytest.raises(DataError, match=r"in.csv:2: the series already has a value"):
        forecast("t,y\n2024-01-01,5\n", daily)
    assert forecast("t,y\n2024-01-02,6\n", daily).t.tolist() == ["2024-01-03"]
    assert forecast("t,y\n2024-01-05,6\n", daily).t.tolist() == ["2024-01-06"]
    assert sl.load("m.sl").n_seen_ == 5


def test_a_new_series_of_one_row_takes_the_step_of_the_others():
    rows = "t,shop,y\n2024-01-01,a,5\n2024-01-02,a,6\n2024-01-02,b,9\n"
    options = "--time t --by shop --horizon 1 --save m.sl"
    assert forecast(rows, options).t.tolist() == ["2024-01-03"] * 2
    later = forecast("t,shop,y\n2024-01-05,b,8\n", f"{options} --resume m.sl")
    assert later.t.tolist() == ["2024-01-03", "2024-01-06"]


@pytest.mark.parametrize("name", ["in.csv", "in.parquet"])
@pytest.mark.parametrize(
    ("start", "step", "zone"),
    [
        ("2019-07-01", "MS", "Europe/London"),
        ("2023-03-01", "W", "America/New_York"),
        ("2024-03-04", "B", "Australia/Sydney"),
        ("2024-03-30", "h", "Europe/Paris"),
        ("2024-03-24", "D", "Asia/Kolkata"),
    ],
)
def test_times_with_a_zone_keep_the_local_calendar(start, step, zone, name):
    times = pd.date_range(start, periods=42, freq=step, tz=zone)
    table = pd.DataFrame({"t": times[:32], "y": Y[:32]})
    (table.to_csv if name == "in.csv" else table.to_parquet)(name, index=False)
    result = forecast(None, f"{name} --time t --horizon 10 --save m.sl")
    assert result.t.tolist() == [time.isoformat() for time in times[32:]]
    assert sl.load("m.sl").n_seen_ == 32


@pytest.mark.parametrize("step", ["BME", "BMS", "BQE"])
def test_working_days_of_the_month_stay_working_days(step):
    days = pd.date_range("2019-01-01", periods=60, freq=step).strftime("%Y-%m-%d")
    table = pd.DataFrame({"t": days[:48], "y": Y[:48]})
    assert forecast(table, "--time t --horizon 12").t.tolist() == days[48:].tolist()


@pytest.mark.parametrize("spelling", ["%G%V", "%G-W%V"])
def test_weeks_run_on_over_the_new_year(spelling):
    weeks = pd.date_range("2019-01-07", periods=106, freq="7D")
    table = pd.DataFrame({"t": weeks[:102].strftime(spelling), "y": Y[:102]})
    found = forecast(table, "--time t --horizon 4 --json")
    assert (found["time"], found["n_seen"]) == (weeks[102:].strftime("%G-W%V").tolist(), 102)


@pytest.mark.parametrize("model", ["", "--order 1,0,0"])
def test_regressors_take_their_coming_values_from_a_file(model):
    table = shops().assign(price=lambda rows: np.random.default_rng(0).random(len(rows)))
    table = table.assign(y=table.y - 1000 * table.price).drop(columns="region")
    past, plan = table[table.month < "2019-09"], table[table.month >= "2019-09"]
    table.drop(columns="y")[::-1].to_csv("plan.csv", index=False)
    options = "--by shop --time month --future plan.csv"
    found = forecast(past, f"{options} --regressors price {model} --save m.sl")
    both = found.merge(plan.astype({"month": str}), on=["shop", "month"])
    assert len(found) == 12
    assert_allclose(both.forecast, both.y, atol=100)  # the price alone moves them by up to 1000
    assert forecast(None, f"{options} --resume m.sl").equals(found)
    with pytest.raises(DataError, match=r"plan.csv: series 'z' needs regressors for 5 steps"):
        forecast(None, f"{options} --resume m.sl --horizon 5")
    plan[plan.month != "2019-10"].to_csv("plan.csv", index=False)
    with pytest.raises(DataError, match=r"plan.csv:\d: expected a row for 2019-10"):
        forecast(None, f"{options} --resume m.sl")


@pytest.mark.parametrize("model", ["", "--order 0,0,0"])
def test_follow_says_how_surprising_each_value_was(model):
    y = 100 + np.random.default_rng(0).normal(size=300)
    y[[200, 250]] += 10, -10
    table = pd.DataFrame({"t": range(300), "y": y}).drop(249)
    found = forecast(table, f"--follow {model}").set_index(table.index)
    assert np.isnan(found.surprise[0])
    assert found.index[(found.surprise.abs() > 5) & (found.index > 20)].tolist() == [200, 250]
    assert found.surprise[200] > 0 > found.surprise[250]
    before = found.loc[199]
    error = (before.upper - before.forecast) / 1.959964
    assert found.surprise[200] == pytest.approx((y[200] - before.forecast) / error, rel=1e-5)


def test_workers_and_spilled_rows_give_what_each_series_gives_alone(monkeypatch):
    monkeypatch.setattr(groups, "SORTED_ROWS", 1)
    monkeypatch.setattr(groups, "ROWS_IN_MEMORY", 0)
    y = np.random.default_rng(0).normal(size=(30, 90)).cumsum(axis=0).round(3)
    table = pd.DataFrame({"k": np.tile(np.arange(90)[::-1], 30), "y": y.ravel()})
    table[:1000].to_csv("first.csv", index=False)
    table[1000:].to_csv("second.csv", index=False)
    found = forecast(None, "first.csv second.csv --by k --horizon 1 --threads 2 --save m.sl")
    assert found.k.tolist() == list(range(90))[::-1]
    expected = [Forecaster().fit(column).predict_one() for column in y.T]
    assert_allclose(found.forecast, expected, rtol=1e-12)
    assert [model.predict_one() for model in sl.load("m.sl").models.values()] == expected
    with pytest.raises(DataError, match=r"series '89': .* found 0"):
        forecast(table.assign(y=table.y.mask(table.k == 89)), "--by k --threads 2")
