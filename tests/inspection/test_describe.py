"""`describe`, against pandas, NumPy and scikit-learn."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from pytest import approx  # noqa: PT013
from sklearn.metrics import mutual_info_score

import streamlearn as sl
from streamlearn.errors import BadRowError, DataError, SettingsError
from tests.common.command import ROOT, run

CUSTOMERS = ROOT / "examples/customers.csv"


def text(content):
    return io.BytesIO(content.encode())


def test_a_small_table_matches_pandas_exactly():
    found, frame = sl.describe(CUSTOMERS, "left"), pd.read_csv(CUSTOMERS)
    assert found.classes == frame.left.value_counts().to_dict()
    for name, column in found.columns.items():
        assert (column.missing, column.distinct) == (
            frame[name].isna().sum(),
            frame[name].nunique(),
        )
    for name in "visits", "monthly_bill":
        column, theirs = found.columns[name], frame[name].describe([0.01, 0.05, 0.25, 0.5, 0.75])
        ours = vars(column) | column.quantiles
        assert [ours[key] for key in theirs.index[1:]] == approx(list(theirs)[1:])
        assert column.correlation == approx(frame[name].corr(frame.left == "yes"))
    assert dict(found.columns["plan"].top) == frame.plan.value_counts().to_dict()
    assert found.columns["joined"].min == pd.Timestamp(frame.joined.min()).timestamp()
    assert not found.notes


def test_every_kind_of_input_gives_the_same_columns(tmp_path):
    frame, expected = pd.read_csv(CUSTOMERS), sl.describe(CUSTOMERS, "left").columns
    frame.to_parquet(parquet := tmp_path / "a.parquet")
    frame.to_json(lines := tmp_path / "a.jsonl", orient="records", lines=True)
    for source in frame, parquet, lines, iter(frame.to_dict("records")):
        assert sl.describe(source, "left").columns == expected
    assert sl.describe(np.eye(300)).columns["299"].top == [(0, 299), (1, 1)]


def test_estimates_hold_on_a_long_sorted_table():
    rng, rows = np.random.default_rng(0), 400_000
    x, tokens = np.sort(rng.lognormal(size=rows)) + 1e9, rng.zipf(1.2, rows)
    frame = pd.DataFrame({"x": x, "token": tokens, "y": x + rng.normal(size=rows)})
    found = sl.describe(frame, "y", categorical="token")
    assert found == sl.describe(frame, "y", categorical="token", threads=1)
    column, token = found.columns["x"], found.columns["token"]
    assert not column.exact
    assert column.std == approx(x.std(ddof=1))
    assert column.correlation == approx(frame.x.corr(frame.y))
    for share, value in column.quantiles.items():
        assert (x < value).mean() == approx(float(share[:-1]) / 100, abs=0.002)
    assert column.histogram["counts"] == np.histogram(x, column.histogram["edges"])[0].tolist()
    # The estimate's standard error is 1 / sqrt(16,384), and this is four of them.
    assert column.distinct == approx(frame.x.nunique(), rel=0.032)
    assert token.distinct == approx(frame.token.nunique(), rel=0.032)
    assert token.top == [(str(k), n) for k, n in frame.token.value_counts().head(10).items()]


@pytest.mark.parametrize("scale", [1e-300, 1, 1e300])
def test_extreme_and_constant_numbers(scale):
    found = sl.describe({"x": np.array([-1.0, 0, 4]) * scale, "same": np.full(3, 0.1 * scale)})
    assert found.columns["x"].std / scale == approx(7**0.5)
    assert (found.columns["same"].std, found.columns["same"].histogram["counts"]) == (0, [3])


def test_the_widest_range_still_makes_a_page(tmp_path):
    found = sl.describe({"x": [1.7e308, -1.7e308], "y": [5e-324, 0]}, report=tmp_path / "r.html")
    assert (found.columns["x"].mean, found.columns["x"].std) == (0, None)


def test_information_matches_scikit_learn_and_noise_has_none():
    rng, rows = np.random.default_rng(0), 200_000
    code = rng.integers(6, size=rows)
    y = np.sort(rng.integers(3, size=rows))
    code = np.where(rng.random(rows) < 0.4, y, code)
    frame = pd.DataFrame({"y": y, "a": code, "b": code, "noise": rng.integers(3000, size=rows)})
    found = sl.describe(frame, "y", categorical=["b", "noise"]).columns
    for name in "ab":
        assert found[name].mutual_information == approx(mutual_info_score(y, code), rel=0.05)
    assert found["noise"].mutual_information < 0.005
    assert found["a"].correlation is None


@pytest.mark.parametrize(("rows", "rate"), [(2000, 0.3), (2000, 0.02), (150_000, 0.001)])
def test_leaks_are_noted_and_honest_columns_are_not(rows, rate):
    rng = np.random.default_rng(0)
    score = rng.normal(size=rows)
    y = score > np.quantile(score, 1 - rate)
    leaks = {
        "threshold": score,
        "status": np.where(y, "closed", rng.choice(["new", "open"], rows)),
        "refund": np.where(y, rng.random(rows), np.nan),
    }
    honest = {"hint": score + rng.normal(size=rows), "email": [f"u{i}@a.b" for i in range(rows)]}
    found = sl.describe(pd.DataFrame({"y": y} | leaks | honest), "y")
    assert {name for name, column in found.columns.items() if column.leaks} == set(leaks)
    assert len(found.notes) == 3


def test_a_quantity_leaks_through_any_monotonic_function():
    y = np.random.default_rng(0).lognormal(size=5000)
    found = sl.describe({"y": y, "log": -np.log(y), "other": y[::-1]}, "y").columns
    assert (found["log"].leaks, found["other"].leaks) == (True, False)


def test_stray_cells_are_counted_and_placed(tmp_path):
    (path := tmp_path / "a.csv").write_text("x,empty\n" + "1.5,\n" * 500 + "oops,\n")
    found = sl.describe(path)
    assert (found.columns["x"].misfits, found.columns["x"].mean) == (1, 1.5)
    assert found.columns["empty"].type == "empty"
    assert f"'oops' at {path}:502" in found.notes[0]


def test_bad_input_is_refused_by_name():
    ragged = "a,b\n" + "1,2\n" * 50 + "1,2,3\n"
    with pytest.raises(BadRowError, match=":52"):
        sl.describe(text(ragged))
    assert sl.describe(text(ragged), skip_bad_rows=True).skipped_rows == 1
    with pytest.raises(DataError, match="Did you mean 'left'"):
        sl.describe(CUSTOMERS, "lefts")
    with pytest.raises(DataError, match="no row has a value"):
        sl.describe(text("a,b\n1,\n2,\n"), "b")
    with pytest.raises(SettingsError, match="also an input"):
        sl.describe(CUSTOMERS, report=CUSTOMERS.parent / "../examples/customers.csv", task="no")


def test_the_command_reads_a_pipe_and_keeps_names_harmless():
    rows = "y,\x1b[2Jname\n" + "a,\x1b]0;x\x07b\nb,c\n" * 20
    shown = run("describe", "-", "--label", "y", stdin=rows).stdout
    assert "\x1b" not in shown
    assert "40 rows, 2 columns" in shown
    printed = json.loads(run("describe", "-", "--json", "--ignore", "y", stdin=rows).stdout)
    assert list(printed["columns"]) == ["\x1b[2Jname"]


@pytest.mark.parametrize("name", ["clicks.vw", "customers.csv"])
def test_figures_are_plain_json(name):
    found = sl.describe(ROOT / "examples" / name)
    assert json.loads(json.dumps(found.to_json(), allow_nan=False))["rows"] == found.rows > 1000


def test_one_class_is_counted_in_the_singular():
    assert "\n1 class " in str(sl.describe([{"a": 1, "y": "no"}], label="y"))
