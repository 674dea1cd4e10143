"""Odd cells, labels and scales, in every learner that meets them."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import streamlearn as sl
from streamlearn.errors import DataError
from tests.common.tables import evaluate, predict, read_rows, shoppers, train, write_rows
from tests.faults.commands import SAMPLES, each_command
from tests.faults.process import run
from tests.models.arima import test_arima_online
from tests.models.kmeans import test_kmeans
from tests.serving import test_serving

pytestmark = pytest.mark.usefixtures("with_samples")
each_table_learner = each_command(
    lambda command: command.data == "d.csv" and "out.sl" in command.outputs
)
FRAME_MODELS = ["linear.sl", "regression.sl", "bayes.sl", "cluster.sl"]

# These stand with the other tests of their learners.
test_f23_in_python = test_serving.test_ctrl_c_ends_an_endless_call_and_leaves_a_usable_model
test_p10 = (
    test_kmeans.test_a_first_batch_smaller_than_k_is_usable_at_once_and_later_rows_fill_the_rest
)
test_p11 = test_arima_online.test_a_gap_is_a_step_without_a_value


@pytest.mark.parametrize("name", [*FRAME_MODELS, "vw.sl"])
def test_f32_threads_predict_as_one_does(name):
    model = sl.load(name)
    rows = SAMPLES["d.vw"].decode().splitlines() if name == "vw.sl" else read_rows("d.csv")

    def answers(_):
        return [model.predict_one(row) for row in rows * 5], list(model.predict(rows * 50))

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(answers, range(4))) == [answers(0)] * 4


@each_table_learner
def test_f56_f73_nan_and_an_empty_cell_are_both_missing(command):
    results = []
    for cell in b"", b"nan":
        Path("d.csv").write_bytes(
            SAMPLES["d.csv"] + b"west,%s,3,no\nwest,%s,3,yes\n" % (cell, cell)
        )
        results.append(command.result())
    assert results[0] == results[1]


@pytest.mark.parametrize("model", ["linear", "bayes"])
def test_f58_f73_a_row_without_a_label_is_counted_and_predicted_but_not_learnt(model, capsys):
    Path("d.csv").write_bytes(SAMPLES["d.csv"] + b"west,50,3,\nwest,50,3,nan\n")
    train("d.csv", "--model", model)
    assert "rows without a label, not learnt: 2" in capsys.readouterr().err
    assert sl.load("m.sl").classes_.tolist() == ["no", "yes"]
    assert len(predict("d.csv")) == 122


@pytest.mark.parametrize("weight", [b"inf", b"-1"])
@pytest.mark.parametrize(
    "line", ["train --label y", "train --label y --model bayes", "cluster -k 2"]
)
def test_f60_f61_an_impossible_weight_is_located(line, weight):
    Path("d.csv").write_bytes(SAMPLES["d.csv"] + b"west,50,%s,no\n" % weight)
    done = run([*line.split(), "d.csv", "--weight", "visits", "-o", "out.sl"])
    assert (done.status, Path("out.sl").exists()) == (1, False)
    assert "d.csv:122: " in done.stderr


@pytest.mark.parametrize("optimizer", ["adaptive", "sgd"])
def test_f62_f63_p02_unscaled_prices_are_fitted(optimizer):
    rng = np.random.default_rng(0)
    areas = rng.uniform(1000, 4000, 2000)
    prices = 120_000 + 100 * areas + rng.normal(0, 5000, 2000)
    pd.DataFrame({"area": areas, "y": prices}).to_csv("houses.csv", index=False)
    train("houses.csv", "--optimizer", optimizer)
    assert evaluate("houses.csv")["rmse"] < 5500
    online = sl.LinearRegressor().partial_fit(areas[:, None], areas / 1000)
    assert online.predict([[2500]]) == pytest.approx(2.5, abs=0.05)


@pytest.mark.parametrize("model", ["linear", "bayes"])
def test_f54_f64_labels_of_0_and_1_in_sorted_order_learn_as_well_as_any(model):
    rows, scores = [row | {"y": int(row["y"] == "yes")} for row in shoppers(4000)], []
    for order in rows[:3000], sorted(rows[:3000], key=lambda row: row["y"]):
        train(write_rows("rows.csv", order), "--model", model)
        scores.append(evaluate(write_rows("test.csv", rows[3000:]))["accuracy"])
    assert 0.78 < scores[1] == pytest.approx(scores[0], abs=0.015)


def test_f71_f76_p08_quoted_commas_quotes_and_newlines_stay_in_their_cell():
    shops = ["Smith, Jones", 'the "best"', "two\nlines"]
    rows = [{"shop": shops[i % 3], "y": i % 3} for i in range(90)]
    train(write_rows("quoted.csv", rows))
    found = predict("quoted.csv", "--keep", "shop")
    assert [{"shop": row["shop"], "y": int(row["prediction"])} for row in found] == rows


def test_f75_postcodes_are_names_and_other_numbers_can_be_declared_so(capsys):
    codes = ["02139", "10001", "94110"]
    rows = [{"where": codes[i % 3], "floor": i % 7, "y": "ab"[i % 3 % 2]} for i in range(90)]
    train(write_rows("codes.csv", rows), "--categorical", "floor")
    assert "categorical: 'where', 'floor'" in capsys.readouterr().err
    assert evaluate("codes.csv")["accuracy"] == 1


def test_f78_an_absent_label_is_refused_with_the_columns_that_there_are():
    done = run(["train", "d.csv", "-o", "out.sl"])
    assert done.status == 2
    assert "'shop', 'price', 'visits', 'y'" in done.stderr


@pytest.mark.parametrize("name", FRAME_MODELS)
def test_p06_the_columns_of_a_frame_are_matched_by_name(name):
    model, frame = sl.load(name), pd.read_csv("d.csv")
    assert np.array_equal(model.predict(frame[frame.columns[::-1]]), model.predict(frame))


@pytest.mark.parametrize(
    "kind", [sl.LinearClassifier, sl.LinearRegressor, sl.NaiveBayes, sl.KMeans]
)
def test_p01_p05_nan_is_a_gap_and_infinity_or_no_rows_change_nothing(kind):
    X, y = np.random.default_rng(0).normal(size=(60, 2)), np.arange(60) % 2
    X[5, 0] = np.nan
    model = kind().partial_fit(X, y)
    assert np.isfinite(getattr(model, "predict_proba", model.predict)(X)).all()
    before = pickle.dumps(model)
    for rows, labels in ([[1, np.inf]], [1]), (X[:0], y[:0]):
        with pytest.raises(DataError):
            model.partial_fit(rows, labels)
        assert pickle.dumps(model) == before
