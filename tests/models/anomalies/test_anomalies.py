"""The anomaly detector, against a plain reference, planted anomalies and the isolation forest."""

import io
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import streamlearn as sl
from benchmarks import anomalies as benchmark
from streamlearn.errors import DataError, ModelFileError
from tests.common.command import run

PLANTED = {100: "amount", 900: "shop", 1500: "age", 2500: "time"}


def payments(n_rows=3000, seed=0):
    rng = np.random.default_rng(seed)
    hours = pd.to_timedelta(24 * rng.integers(300, size=n_rows) + rng.integers(9, 17, n_rows), "h")
    columns = {
        "amount": rng.normal(50, 10, n_rows).round(2),
        "age": rng.integers(20, 70, n_rows).astype(float),
        "tip": np.where(rng.random(n_rows) < 0.3, np.nan, rng.integers(3, size=n_rows)),
        "shop": rng.choice(["north", "south", "west"], n_rows),
        "card": [f"c{k}" for k in rng.integers(n_rows, size=n_rows)],
        "time": pd.Timestamp("2024-01-01") + hours,
    }
    return pd.DataFrame(columns)


def planted():
    table = payments()
    for (row, name), cell in zip(
        PLANTED.items(), [400, "=moon", np.nan, pd.Timestamp("2024-03-01 03:00")], strict=True
    ):
        table.loc[row, name] = cell
    return table


@pytest.mark.parametrize("n_rows", [5, 40, 256])
def test_scores_are_the_mean_distance_to_the_nearest_row_of_each_group(n_rows):
    rng = np.random.default_rng(0)
    X, new = rng.normal(size=(n_rows, 3)) * [1, 1e6, 1e-6], rng.normal(size=(20, 3))
    detector = sl.AnomalyDetector().fit(X)
    scales = 1 / detector.learner.detector.columns["inverse_scale"]
    assert_allclose(scales, 1.13 * np.array([1, 1e6, 1e-6]), rtol=2 / n_rows**0.5)  # E|x - y|
    distances = (np.abs(new[:, None] - X) / scales).sum(axis=2)
    nearest = np.sort([distances[:, group::16].min(axis=1) for group in range(min(n_rows, 16))], 0)
    assert_allclose(detector.anomaly_score(new), nearest[1:].mean(axis=0), rtol=1e-5)


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_a_strange_number_category_gap_and_hour_come_first_and_are_named(method):
    detector = getattr(sl.AnomalyDetector(), method)(table := planted())
    scores, parts = detector.anomaly_score(table), pd.DataFrame(detector.score_parts(table))
    assert set(scores.argsort()[-4:]) == set(PLANTED)
    assert parts.idxmax(axis=1)[list(PLANTED)].to_dict() == PLANTED
    assert_allclose(parts.sum(axis=1), scores, rtol=1e-5)
    rows = table.iloc[list(PLANTED)].to_dict("records")
    assert list(map(detector.score_one, rows)) == scores[list(PLANTED)].tolist()
    assert list(map(detector.predict_one, rows)) == [True] * 4


def test_common_values_that_never_come_together_are_strange():
    X = np.random.default_rng(0).normal(size=(3000, 1)).repeat(2, axis=1)
    detector = sl.AnomalyDetector().fit(X + np.random.default_rng(1).normal(0, 0.1, X.shape))
    assert detector.predict([[1.2, 1.2], [1.2, -1.2]]).tolist() == [False, True]


def test_a_wild_number_in_the_sample_does_not_flatten_its_column():
    X = np.random.default_rng(0).normal(size=(200, 2))
    X[:2, 0] = 1e15, 12
    assert sl.AnomalyDetector().fit(X).anomaly_score(X).argsort()[-2:].tolist() == [1, 0]


@pytest.mark.parametrize("share", [0.003, 0.05])
def test_the_threshold_gives_its_share_of_new_rows_and_of_a_stream(share):
    X, new = np.random.default_rng(0).normal(size=(2, 40_000, 4))
    detector = sl.AnomalyDetector(contamination=share).fit(X)
    assert detector.predict(new).mean() == pytest.approx(share, rel=0.25)  # of about 120 rows
    flags = []
    for chunk in np.split(new * np.linspace(1, 2, len(new))[:, None], 200):
        flags.append(detector.predict(chunk))
        detector.partial_fit(chunk)
    assert np.mean(flags) == pytest.approx(share, rel=0.25)


def test_a_share_too_small_for_the_sample_still_gets_its_rows():
    X = np.random.default_rng(0).normal(size=(500_000, 2))
    assert 3 <= sl.AnomalyDetector(contamination=1e-5).fit(X).predict(X).sum() <= 5


def test_a_stream_forgets_and_a_file_does_not():
    X = np.random.default_rng(0).normal(size=(100_000, 2))
    X[50_000:] += 20
    ends = [[0, 0], [20, 20]]
    assert sl.AnomalyDetector().fit(X).predict(ends).tolist() == [False, False]
    assert sl.AnomalyDetector().partial_fit(X).predict(ends).tolist() == [True, False]


def test_a_key_that_comes_late_is_learnt():
    detector, rng = sl.AnomalyDetector(), np.random.default_rng(0)
    assert detector.score_one({"a": 1.0}) == 0
    for row, (a, b) in enumerate(rng.normal(size=(1000, 2)).tolist()):
        detector.learn_one({"a": a} if row < 100 else {"a": a, "b": b})
    assert [detector.predict_one({"a": 0, "b": b}) for b in (0, 30)] == [False, True]


def test_rows_of_a_matrix_are_learnt_one_by_one_as_together():
    X, detector = np.random.default_rng(0).normal(size=(400, 3)), sl.AnomalyDetector()
    for row, other in zip(X, np.where(X[:, :1] > 0, X, -X), strict=True):
        detector.score_one(other)
        detector.learn_one(row)
    together = sl.AnomalyDetector().partial_fit(X)
    assert_array_equal(list(map(detector.score_one, X)), together.anomaly_score(X))
    assert detector.threshold_ == together.threshold_


def test_input_that_it_cannot_take_is_refused():
    with pytest.raises(DataError, match="need a table"):
        sl.AnomalyDetector().fit("examples/clicks.vw")
    with pytest.raises(DataError, match="fewer than 2,000 columns"):
        sl.AnomalyDetector().fit(np.zeros((3, 2000)))


def test_a_file_with_too_large_a_sample_is_refused(tmp_path):
    detector = sl.AnomalyDetector().fit(payments(50))
    detector.learner.detector.state["n_sampled"] = 10**6
    detector.save(tmp_path / "model.sl")
    with pytest.raises(ModelFileError, match="invalid state"):
        sl.load(tmp_path / "model.sl")


def listed(*words, **options):
    return pd.read_csv(io.StringIO(run("anomalies", *words, **options).stdout))


def test_the_command_lists_what_python_finds(in_tmp):
    (table := planted()).to_csv("rows.csv", index=False)
    top = listed("rows.csv", "--top", "50", "--save", "model.sl")
    scores = sl.load("model.sl").anomaly_score(table)
    assert (top["row"] - 1).tolist() == np.argsort(-scores, kind="stable")[:50].tolist()
    assert dict(zip(top["row"][:4] - 1, top["columns"], strict=False)) == PLANTED
    assert "'=moon" in top["shop"].tolist()
    flagged = listed("rows.csv", "--contamination", "0.01", "--keep", "card")
    expected = table["card"][sl.load("model.sl").predict(table)]
    assert flagged["card"].tolist() == expected.tolist()
    assert 20 <= len(flagged) <= 30


def test_a_pipe_scores_each_row_before_it_is_learnt():
    table, detector = payments(600).drop(columns="time"), sl.AnomalyDetector()
    found = listed("-", stdin=table.to_csv(index=False))
    rows = table.to_dict("records")
    expected = benchmark.one_by_one(detector.score_one, detector.learn_one, rows)
    assert_allclose(found["score"][50:], expected[50:], rtol=1e-5)


def test_the_top_of_a_pipe_is_not_its_first_rows():
    top = listed("-", "--top", "4", stdin=planted().to_csv(index=False))
    assert set(top["row"] - 1) == set(PLANTED)


@pytest.mark.slow
@pytest.mark.skipif("STREAMLEARN_TEST_DATA" not in os.environ, reason="needs the public data")
def test_its_mean_auc_is_above_that_of_the_isolation_forest():
    tables = list(benchmark.tables(Path(os.environ["STREAMLEARN_TEST_DATA"], "data", "anomalies")))

    def mean_auc(contender, seed):
        return np.mean([benchmark.measured(contender, X, y, seed)[0] for _, X, y in tables])

    ours = np.median([mean_auc(benchmark.our_batch, seed) for seed in range(5)])
    assert ours > mean_auc(benchmark.isolation_forest, 0)


def test_a_resumed_detector_does_not_take_a_lost_column_for_gaps(tmp_path):
    sl.AnomalyDetector().fit(payments()).save(saved := tmp_path / "usual.sl")
    payments(200, seed=1).drop(columns="age").to_csv(data := tmp_path / "new.csv", index=False)
    assert "no column 'age'" in run("anomalies", data, "--resume", saved, status=1).stderr
    done = run("anomalies", data, "--resume", saved, "--no-check-columns")
    assert len(pd.read_csv(io.StringIO(done.stdout))) == 200


@pytest.mark.parametrize("spelling", ["PRO MAX", "pro max.", "\uff50ro max", "pro\xa0max"])
def test_spellings_of_one_category_score_alike(spelling, tmp_path):
    plans = ["pro max", "basic"] * 100
    usual = sl.AnomalyDetector().fit(pd.DataFrame({"plan": plans, "x": np.arange(200) % 7}))
    frame = pd.DataFrame({"plan": [spelling, *plans[1:]], "x": np.arange(200) % 7})
    sl.AnomalyDetector().fit(frame).save(path := tmp_path / "model.sl")
    assert_array_equal(sl.load(path).anomaly_score(frame), usual.anomaly_score(frame))
    assert usual.score_one({"plan": spelling, "x": 1}) == usual.score_one(
        {"plan": "pro max", "x": 1}
    )


def test_codes_that_differ_in_case_stay_apart():
    model = sl.AnomalyDetector().fit(pd.DataFrame({"code": ["a"] * 199 + ["A"]}))
    assert model.score_one({"code": "A"}) > model.score_one({"code": "a"})


def test_a_trailing_separator_adds_no_column_to_the_output(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("x,y,\n" + "".join(f"{i % 7},{i % 5},\n" for i in range(50)))
    assert run("anomalies", path).stdout.split()[0] == "row,score,anomaly,columns,x,y"


def test_a_number_beyond_single_precision_is_called_too_large():
    with pytest.raises(DataError, match="is too large for this model"):
        sl.AnomalyDetector().fit(np.random.default_rng(0).normal(size=(50, 2)) * 1e25)
