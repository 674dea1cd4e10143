"""The figures of a live run: `--metrics`, `--report`, the progress line and `metrics_`."""

import json
import pickle
import signal
import subprocess

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as reference

import streamlearn as sl
from streamlearn.cli import progress, train
from streamlearn.errors import BadRowError, SettingsError
from streamlearn.inspection.reports.live_page import MOST_POINTS, History
from streamlearn.training.monitor import Monitor
from tests.common.command import start
from tests.common.learners import LEARNERS
from tests.live.test_late_labels import CLICKS, ONLINE, clicks, trained

AT = 12_345


def steady(n_rows=AT + 4000, seed=0):
    rng = np.random.default_rng(seed)
    a, b, noise = rng.normal(size=(3, n_rows)).round(3)
    frame = pd.DataFrame({"a": a, "b": b, "shop": rng.zipf(1.5, n_rows) % 300})
    frame["shop"] = "s" + frame["shop"].astype(str)
    frame.loc[rng.random(n_rows) < 0.3, "b"] = np.nan
    return frame.assign(y=1 * (a + noise > 0))


def lines_of(folder):
    return [json.loads(line) for line in (folder / "m.jsonl").read_text().splitlines()]


def monitored(folder, frame, *options):
    frame.to_csv(folder / "in.csv", index=False)
    args = folder / "in.csv", "--label", "y", "-o", folder / "m.sl", "--metrics", folder / "m.jsonl"
    train.main(list(map(str, [*args, *options])))
    return lines_of(folder)


def test_the_figures_are_those_of_the_predictions(tmp_path):
    frame, log = steady(5500), tmp_path / "p.csv"
    lines = monitored(tmp_path, frame, "--predictions", log, "--metrics-every", 2000)
    assert [line["rows"] for line in lines] == [2000, 4000, 5500]
    for line in lines:
        y, p = frame["y"][: line["rows"]], pd.read_csv(log)["p_1"][: line["rows"]]
        expected = {"loss": reference.log_loss(y, p)}
        y, p = y[-1000:], p[-1000:]
        expected |= {
            "recent_loss": reference.log_loss(y, p),
            "recent_baseline_loss": reference.log_loss(y, np.full(1000, y.mean())),
            "recent_auc": reference.roc_auc_score(y, p),
            "recent_accuracy": reference.accuracy_score(y, p > 0.5),
            "recent_mean_prediction": p.mean(),
            "recent_mean_label": y.mean(),
        }
        assert {name: line[name] for name in expected} == pytest.approx(expected, rel=1e-5)
        assert (line["changes"], line["drifted_columns"]) == (0, {})


@pytest.mark.parametrize("task", ["classify", "regress"])
def test_flipped_labels_show_within_1000_rows(tmp_path, task):
    frame = steady()
    frame.loc[AT:, "y"] = 1 - frame["y"]
    lines = monitored(tmp_path, frame, "--task", task)
    assert AT < next(line["rows"] for line in lines if line["changes"]) <= AT + 1000
    assert lines[-1]["changes"] == 1


@pytest.mark.parametrize(
    ("column", "change", "reason", "within"),
    [
        ("a", lambda a: np.nan, "gaps", 1000),
        ("b", lambda b: np.nan, "gaps", 1000),
        ("shop", lambda shop: "x" + shop, "new_categories", 1000),
        ("a", lambda a: 100 * a, "distribution", 4000),
    ],
)
def test_a_column_that_moves_is_named_without_labels(tmp_path, column, change, reason, within):
    frame = steady()
    frame.loc[AT:, column] = change(frame[column])
    frame["y"] = frame["y"].where(frame.index < 500).astype("Int64")
    line = next(line for line in monitored(tmp_path, frame) if line["drifted_columns"])
    assert line["drifted_columns"] == {column: reason}
    assert AT < line["rows"] <= AT + within


def test_a_resumed_model_compares_with_its_training_and_goes_on_in_the_same_files(tmp_path):
    sl.LinearClassifier().fit(steady(3000), label="y").save(tmp_path / "m.sl")
    frame = steady(900, 1).assign(a=np.nan)
    options = "--resume", tmp_path / "m.sl", "--report", tmp_path / "r.html"
    first = monitored(tmp_path, frame, *options)
    assert first[-1]["drifted_columns"] == {"a": "gaps"}
    assert monitored(tmp_path, steady(500, 2), *options)[:-1] == first
    page = (tmp_path / "r.html").read_text()
    assert "A new run began" in page
    assert "<polyline" in page


def test_a_new_profile_accepts_the_columns_as_they_are_now(tmp_path):
    sl.LinearClassifier().fit(steady(3000), label="y").save(tmp_path / "m.sl")
    options = "--resume", tmp_path / "m.sl"
    moved = steady(3000, 1).assign(a=np.nan)
    assert monitored(tmp_path, moved[:900], *options, "--new-profile")[-1]["drifted_columns"] == {}
    assert monitored(tmp_path, moved, *options)[-1]["drifted_columns"] == {}
    assert monitored(tmp_path, steady(900, 2), *options)[-1]["drifted_columns"] == {"a": "gaps"}


def test_late_labels_are_measured_by_what_was_served(tmp_path):
    events, log = clicks(9000, 5000), tmp_path / "p.csv"
    trained(tmp_path, events, *CLICKS, "--metrics", tmp_path / "m.jsonl", "--predictions", log)
    last, clicked = lines_of(tmp_path)[-1], {e["id"] for e in events if "click" in e}
    y = [f"r{i}" in clicked for i in range(3999)]
    assert (last["rows"], last["labelled_rows"]) == (9000, 3999)
    assert last["loss"] == pytest.approx(reference.log_loss(y, pd.read_csv(log)["p_1"][:3999]))
    assert last["late_labels"]["matched"] == len(clicked)


def test_a_stalled_stream_shows_and_a_signal_writes_the_last_line(tmp_path):
    options = "--label", "y", "-o", tmp_path / "m.sl", "--metrics", "-", "--metrics-every", "0.2s"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with start("train", "-", *options, "--skip-bad-rows", **pipes) as process:
        lines = map(json.loads, process.stdout)
        assert next(lines)["rows_per_second"] == 0  # before any row has come
        process.stdin.write(steady(300).to_csv(index=False).encode() + b"1,2,3,4,5,6\n")
        process.stdin.flush()
        stalled = [next(line for line in lines if line["skipped_rows"]) for _ in range(2)]
        process.send_signal(signal.SIGTERM)
        assert [line["rows"] for line in [*stalled, list(lines)[-1]]] == [300] * 3


def test_another_file_is_not_added_to(tmp_path):
    (tmp_path / "m.jsonl").write_text('{"a": 1}\n')
    with pytest.raises(SettingsError, match="other than metrics"):
        monitored(tmp_path, steady(50))


def test_the_progress_line_shows_the_recent_loss(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(progress, "LINE_EVERY_SECONDS", -1)
    frame = steady().assign(y=lambda frame: 1 * (frame["a"] > 0))
    frame.loc[len(frame) - 1000 :, "y"] = np.arange(1000) % 2
    last = monitored(tmp_path, frame)[-1]
    assert last["recent_loss"] > 3 * last["loss"]
    shown = f"loss {last['loss']:.5g} overall, {last['recent_loss']:.5g} recently"
    assert shown in capsys.readouterr().err


@pytest.mark.parametrize("name", ONLINE)
def test_every_online_learner_is_measured_and_learns_the_same(name):
    entry = LEARNERS[name]
    rows, labels = entry.task.data(80, 0)
    model, plain, losses = entry.model.clone(), entry.model.clone(), []
    for each in model, plain:
        each.partial_fit(rows[:40], labels[:40])
    model.monitor()
    for row, y in zip(rows[40:], labels[40:], strict=True):
        is_class = plain.is_classifier
        found = plain.predict_proba_one(row)[y] if is_class else plain.predict_one(row)
        losses.append(-np.log(max(found, 1e-15)) if is_class else (found - y) ** 2)
        for each in model, plain:
            each.learn_one(row, y)
    assert (model.metrics_.rows, model.metrics_.labelled_rows) == (40, 40)
    assert model.metrics_.loss == pytest.approx(np.mean(losses) ** (1 if is_class else 0.5))
    assert (entry.task.answers(model, rows) == entry.task.answers(plain, rows)).all()


@pytest.mark.parametrize("method", ["learn_one", "partial_fit", "remember"])
def test_changes_show_in_python(method):
    frame = steady(4500)
    frame.loc[3500:, "y"] = 1 - frame["y"]
    frame.loc[3500:, "shop"] = None
    model, labels = sl.LinearClassifier().monitor(), frame.pop("y").tolist()
    rows = frame.to_dict("records")
    for i, row in enumerate(rows):
        if i == 3500:
            assert (model.metrics_.changes, model.metrics_.drifted_columns) == (0, {})
        if method == "learn_one":
            model.learn_one(row, labels[i])
        elif method == "remember":
            model.remember(i, row)
            model.learn_label(i - 9, labels[i - 9])
        elif i % 50 == 0:
            model.partial_fit(rows[i : i + 50], labels[i : i + 50])
    figures = model.metrics_
    assert (figures.rows, figures.changes, figures.drifted_columns) == (4500, 1, {"shop": "gaps"})
    copy = pickle.loads(pickle.dumps(model)).monitor()
    for row in rows[-400:]:
        copy.remember(None, row)
    assert copy.metrics_.drifted_columns == {"shop": "gaps"}


def test_bad_rows_are_counted_in_python():
    model = sl.LinearRegressor().monitor()
    model.learn_one({"x": 1.0}, 1)
    with pytest.raises(BadRowError):
        model.learn_one({"x": "many"}, 1)
    assert (model.metrics_.rows, model.metrics_.skipped_rows) == (1, 1)


@pytest.mark.parametrize("rate", [0.5, 0.01, 0.0001])
def test_steady_labels_raise_no_alarm(rate):
    rng, monitor = np.random.default_rng(0), Monitor()
    p = np.minimum(rng.lognormal(size=1_000_000) * rate / 1.65, 1)
    monitor.update(1.0 * (rng.random(len(p)) < p), np.column_stack([1 - p, p]), np.ones(len(p)))
    assert monitor.changes == 0


def test_the_history_of_a_long_run_stays_small_and_even():
    history, figures = History(), Monitor().figures()
    for second in range(10_000):
        history.add(type(figures)(**vars(figures) | {"time": second}))
    times = [point.time for point in history.points]
    assert len(times) <= MOST_POINTS
    assert (times[0], times[-1]) == (0, 9999)
    assert len(set(np.diff(times[:-1]))) == 1
