"""Labels that come after their rows, on the command line and in Python."""

import json
import pickle
import threading
import time
import tracemalloc
from datetime import timedelta

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import streamlearn as sl
from streamlearn.cli import train
from streamlearn.errors import BadRowError, SettingsError
from streamlearn.training.waiting import WaitingRows
from tests.common.command import run
from tests.common.learners import CLASSES, LEARNERS, QUANTITIES, TWO_CLASSES

RATES = {"a": 0.02, "b": 0.1, "c": 0.4}
ONLINE = [
    name
    for name, entry in LEARNERS.items()
    if entry.has("learn_one") and entry.task in (TWO_CLASSES, CLASSES, QUANTITIES)
]


def clicks(n_rows, longest, seed=0):
    """Rows, and a later line for each click alone."""
    rng = np.random.default_rng(seed)
    events = []
    for i, ad in enumerate(rng.choice(list(RATES), n_rows).tolist()):
        events.append((i, {"id": f"r{i}", "ad": ad, "x": round(rng.normal(), 2)}))
        if rng.random() < RATES[ad]:
            events.append((i + rng.integers(longest) + 0.5, {"id": f"r{i}", "click": 1}))
    return [event for _, event in sorted(events, key=lambda pair: pair[0])]


def trained(folder, events, *options):
    (folder / "in.jsonl").write_text("".join(json.dumps(event) + "\n" for event in events))
    train.main([str(each) for each in (folder / "in.jsonl", "-o", folder / "m.sl", *options)])
    return sl.load(folder / "m.sl")


def late(rows, labels, delay, default=None):
    for i, row in enumerate(rows):
        yield {"id": i, **row}
        if i >= delay and labels[i - delay] != default:
            yield {"id": i - delay, "y": labels[i - delay]}


CLICKS = ("--label", "click", "--id", "id", "--label-wait", 5000, "--default-label", 0)


def test_clicks_that_come_late_give_the_true_rates_from_the_first_rows_on(tmp_path):
    log = tmp_path / "p.csv"
    events = clicks(40_000, 5000)
    model = trained(tmp_path, events, *CLICKS, "--predictions", log, "--keep", "id,ad")
    found = model.predict_proba([{"ad": ad, "x": 0} for ad in RATES])[:, 1]
    assert_allclose(found, list(RATES.values()), rtol=0.2)
    assert "id" not in model.schema_.names()
    served = pd.read_csv(log)
    assert served["id"].tolist() == [f"r{i}" for i in range(40_000)]
    # If clicks were learnt as they came, these would be near 1.
    assert served["p_1"][5500:6500].mean() == pytest.approx(np.mean([*RATES.values()]), abs=0.04)


@pytest.mark.parametrize("family", ["linear", "bayes", "factor"])
def test_the_command_learns_as_a_loop_that_holds_rows_back(tmp_path, capsys, family):
    rows, labels = TWO_CLASSES.data(900, 0)
    start = [{**row, "y": y} for row, y in zip(rows[:300], labels, strict=False)]
    trained(tmp_path, start, "--label", "y", "--model", family)
    model, rows, labels = sl.load(tmp_path / "m.sl"), rows[300:], labels[300:]
    log = tmp_path / "p.csv"
    options = "--resume", tmp_path / "m.sl", "--id", "id", "--predictions", log
    capsys.readouterr()
    trained(tmp_path, late(rows, labels, 48), *options)
    served = []
    for i, row in enumerate(rows):
        served.append(model.predict_proba_one(row)["yes"])
        if i >= 48:
            model.learn_one(rows[i - 48], labels[i - 48])
    assert_allclose(pd.read_csv(log)["p_yes"], served, atol=1e-5)
    given = np.where(np.array(labels) == "yes", served, 1 - np.array(served))[:-48]
    [line] = [line for line in capsys.readouterr().err.splitlines() if "log loss" in line]
    assert float(line.split()[2]) == pytest.approx(-np.log(given).mean(), rel=1e-3)


def test_a_restart_goes_on_with_the_rows_that_were_waiting(tmp_path):
    events = clicks(12_000, 5500)
    trained(tmp_path, events[:7000], *CLICKS)
    (tmp_path / "m.sl").rename(start := tmp_path / "start.sl")
    whole = trained(tmp_path, events[7000:], "--resume", start)
    trained(tmp_path, events[7000:9000], "--resume", start)
    parts = trained(tmp_path, events[9000:], "--resume", tmp_path / "m.sl")
    assert parts.waiting_.to_bytes() == whole.waiting_.to_bytes()
    assert_array_equal(parts.predict_proba(events[:1]), whole.predict_proba(events[:1]))
    assert whole.waiting_.counts["waiting"] == 5001


def test_each_kind_of_label_is_counted(tmp_path):
    lines = "id,x,y\n1,1,\n2,2,\n1,,a\n1,,b\n2,5,\n3,3,\n4,4,\n2,,b\n9,,b\n5,5,b\n,6,\n,,b\n"
    options = "--label", "y", "--id", "id", "--label-wait", 2, "-o", tmp_path / "m.sl"
    done = run("train", "-", *options, stdin=lines)
    assert (
        "late labels: 1 waiting, 1 matched, 1 repeated, 1 too late, 2 unknown, 2 dropped, "
        "1 repeated rows, 1 without id"
    ) in done.stderr
    assert "learnt 2 rows" in done.stderr


def test_a_file_of_labels_needs_no_other_column(tmp_path):
    rows, labels = QUANTITIES.data(400, 0)
    trained(tmp_path, late(rows, labels, 100), "--label", "y", "--id", "id")
    pd.DataFrame({"id": range(300, 400), "y": labels[300:]}).to_csv(tmp_path / "y.csv", index=False)
    train.main([f"{tmp_path}/y.csv", "--resume", f"{tmp_path}/m.sl", "-o", f"{tmp_path}/m.sl"])
    model = sl.load(tmp_path / "m.sl")
    assert model.waiting_.counts["matched"] == 400
    assert model.score(rows, labels) > 0.7


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--label-wait 5", "--label-wait needs --id"),
        ("--id id --default-label 0", "needs .*label.wait"),
        ("--id id --label-wait soon", "a number of rows, or a time"),
        ("--id click", "cannot be the id"),
        ("--id id --passes 2", "one pass in order"),
        ("--id id --model boosting", "learns row by row"),
        ("--id id --label-memory 0", "above 0"),
        ("--id id --label-wait 5 --default-label no --task regress", "is a number"),
    ],
)
def test_options_that_cannot_work_are_refused(tmp_path, options, message):
    with pytest.raises(SettingsError, match=message):
        trained(tmp_path, clicks(50, 5), "--label", "click", *options.split())


@pytest.mark.parametrize("name", ONLINE)
def test_every_online_learner_learns_late_labels_as_it_would_the_rows(name):
    rows, labels = LEARNERS[name].task.data(60, 0)
    model, plain = LEARNERS[name].model.clone(), LEARNERS[name].model.clone()
    for i, row in enumerate(rows):
        model.remember(i, row)
        if i == 30:
            model, plain = pickle.loads(pickle.dumps((model, plain)))
        if i >= 10:
            assert model.learn_label(str(i - 10), labels[i - 10]) == "matched"
            plain.learn_one(rows[i - 10], labels[i - 10])
    answers = LEARNERS[name].task.answers
    assert_array_equal(answers(model, rows), answers(plain, rows))


@pytest.mark.parametrize(
    "row",
    [
        np.array([1.5, 2.0]),
        sparse.csr_array([[0.0, 2.0, 0.0]]),
        "| price:3 red",
        {"n": np.float32(2), "big": 1 << 70, "gap": timedelta(hours=1), "tags": ["a", "b"]},
        {"user": {"age": np.float64(31), "home": {"city": "Oslo"}}},
    ],
)
def test_any_form_of_row_can_wait(row):
    model, plain = sl.LinearRegressor(), sl.LinearRegressor()
    for y in 1, 5:
        model.remember(y, row)
        model.learn_label(y, y)
        plain.learn_one(row, y)
    assert model.predict_one(row) == plain.predict_one(row)


def test_a_wait_in_seconds_stands_still_in_a_file(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    model = sl.LinearClassifier().wait_for_labels("30m", default_label=0)
    model.remember("a", {"x": 1})
    model.remember("b", {"x": 2})
    saved, now[0] = pickle.dumps(model), 1e6
    model = pickle.loads(saved)
    now[0] += 1799
    assert model.learn_label("a", 1) == "matched"
    now[0] += 2
    assert model.learn_label("b", 1) == "too_late"
    assert model.classes_.tolist() == [0, 1]


def test_the_memory_is_bounded():
    waiting = WaitingRows(megabytes=1)
    tracemalloc.start()
    for i in range(3000):
        waiting.add_row(f"row-{i}", bytes(200), bytes(16), 1)
    used = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert waiting.counts["evicted"] == 3000 - len(waiting) > 1000
    assert used < 2**20


def test_ids_whose_wait_is_over_are_known_for_long_and_through_a_save():
    waiting = WaitingRows(1)
    for i in range(100_002):
        waiting.add_row(str(i), b"", b"", 1)
        if i % 2:
            waiting.add_label(str(i), "a")
    saved = waiting.to_bytes()
    waiting = WaitingRows.from_bytes(saved)
    assert waiting.to_bytes() == saved
    found = [waiting.add_label(str(i), "a") for i in range(100_000)]
    # A bucket holds 8 ids, and gets 1.5 of these on average, so a few overflow.
    assert np.mean(np.equal(found, ["too_late", "repeated"] * 50_000)) > 0.9999
    assert {waiting.add_label(f"é{i}", "a") for i in range(10_000)} == {"unknown"}


def test_a_default_label_needs_a_wait_in_python_too():
    with pytest.raises(SettingsError, match="default_label needs label_wait"):
        sl.LinearClassifier().wait_for_labels(default_label=0)


def test_threads_lose_no_label_and_saves_are_consistent():
    model, stop = sl.LinearClassifier(bits=10), threading.Event()

    def serve(thread):
        for i in range(400):
            model.remember(f"{thread}-{i}", {"x": i % 5})
            model.learn_label(f"{thread}-{i}", i % 2)

    threads = [threading.Thread(target=serve, args=[k]) for k in range(4)]
    for thread in threads:
        thread.start()
    while not stop.is_set():
        if not any(thread.is_alive() for thread in threads):
            stop.set()
        copy = pickle.loads(pickle.dumps(model))
        if copy.learner_:
            assert copy.waiting_.counts["matched"] == copy.learner_.rows_learnt
    assert copy.learner_.rows_learnt == 1600


def test_a_bad_row_or_label_is_refused_at_once_and_loses_nothing():
    model = sl.LinearRegressor()
    model.learn_one({"x": 1.0}, 1)
    model.remember("a", {"x": 2.0})
    for call in (
        lambda: model.remember("b", {"x": "many"}),
        lambda: model.remember(1.5, {"x": 1.0}),
        lambda: model.learn_label("a", float("nan")),
    ):
        with pytest.raises(BadRowError):
            call()
    assert model.learn_label("a", 2) == "matched"
    assert len(model.waiting_) == 0


def test_forged_rows_are_refused(tmp_path):
    waiting = trained(tmp_path, clicks(50, 5), *CLICKS).waiting_
    waiting.add_row("forged", np.array([0, 1, 1, 5, 0, 0, 0], np.uint32).tobytes(), b"", 1)
    with pytest.raises(ValueError, match="invalid rows"):
        WaitingRows.from_bytes(waiting.to_bytes())


def test_late_labels_do_not_chase_spells_that_are_over_by_then():
    rng = np.random.default_rng(0)
    x = rng.normal(size=12_000)
    labels = (x + np.repeat(rng.normal(size=120), 100) > 0).tolist()  # spells of 100 rows
    rows, losses = [{"x": each} for each in x.tolist()], []
    model, plain = sl.LinearClassifier(), sl.LinearClassifier()
    for i, (row, y) in enumerate(zip(rows, labels, strict=True)):
        losses.append(
            [p.get(y, 0.5) for p in (model.remember(i, row), plain.predict_proba_one(row))]
        )
        if i >= 100:
            model.learn_label(i - 100, labels[i - 100])
            plain.learn_one(rows[i - 100], labels[i - 100])
    calm, chasing = -np.log(losses[1000:]).mean(axis=0)
    assert calm < 0.9 * chasing
