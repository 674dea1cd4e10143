"""The printed figures must be those that new rows will give."""

import numpy as np
import pandas as pd
import pytest

import streamlearn as sl
from streamlearn.errors import DataError, SettingsError
from streamlearn.features.inference import infer_schema
from streamlearn.io.batch_arrays import DenseBatch
from streamlearn.io.source import Source
from streamlearn.training.job import Job
from streamlearn.training.split_choice import splitter_for
from streamlearn.training.splitters import MAX_KEPT_ROWS, StreamingHoldout

pytestmark = pytest.mark.filterwarnings("ignore:.*worse than a constant")

CLASSIFIERS = {
    "linear": sl.LinearClassifier,
    "one pass": lambda: sl.LinearClassifier(passes=1),
    "three passes": lambda: sl.LinearClassifier(passes=3),
    "factor": sl.FactorClassifier,
    "bayes": sl.NaiveBayes,
    "tree": sl.TreeClassifier,
    "forest": lambda: sl.ForestClassifier(trees=20),
    "boosting": lambda: sl.BoostingClassifier(trees=30),
}
each_classifier = pytest.mark.parametrize("new", CLASSIFIERS.values(), ids=CLASSIFIERS)


def copied_noise(n=600, times=8):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({f"c{k}": rng.integers(0, 150, n).astype(str) for k in range(4)}).radd("v")
    rows["y"] = rng.integers(0, 2, n)
    return pd.concat([rows] * times).sample(frac=1, random_state=0)


def customers(n=4000):
    """The label belongs to the customer, so nothing can be known of a new one."""
    rng = np.random.default_rng(1)
    who = rng.integers(0, 200, n)
    label = rng.integers(0, 2, 200)[who]
    return pd.DataFrame({"who": [f"c{k}" for k in who], "x": rng.normal(size=n), "y": label})


def turning(n=3000):
    """The last fifth of the days has the opposite rule."""
    x = np.random.default_rng(2).normal(size=n)
    day = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(n) // 10, "D")
    return pd.DataFrame({"day": day, "x": x, "y": (x > 0) ^ (np.arange(n) >= 0.8 * n)})


def draws_of(rows, tmp_path, **asked):
    rows.to_csv(tmp_path / "rows.csv", index=False)
    source = Source(tmp_path / "rows.csv")
    splitter = splitter_for(source, infer_schema(source.sample(), "y"), Job(**asked), 0)
    return splitter.key and np.concatenate(list(source.map(splitter.draws)))


@each_classifier
def test_copies_do_not_make_noise_look_learnable(new):
    assert new().fit(copied_noise(), label="y").summary_.figures["accuracy"] < 0.68


@each_classifier
def test_a_group_is_held_out_whole(new):
    summary = new().fit(customers(), label="y", group="who").summary_
    assert summary.figures["accuracy"] < 0.75
    assert summary.tested_on == "held-out groups of 'who'"
    assert new().fit(customers(), label="y").summary_.figures["accuracy"] > 0.8


@each_classifier
def test_sorted_rows_are_judged_on_the_latest(new):
    summary = new().fit(turning(), label="y").summary_
    assert (summary.tested_on, summary.figures["rows"]) == ("the latest rows by 'day'", 600)
    assert summary.figures["accuracy"] < 0.6  # random rows would give 0.8 or more


def test_time_is_found_in_either_direction_and_can_be_named_or_refused():
    def tested_on(rows, **asked):
        return sl.LinearClassifier().fit(rows, label="y", **asked).summary_.tested_on

    shuffled = turning().sample(frac=1, random_state=0)
    assert tested_on(turning()[::-1]) == tested_on(shuffled, time="day") != "held-out rows"
    assert tested_on(shuffled) == tested_on(turning(), time=False) == "held-out rows"


def test_a_sorted_duration_or_a_panel_is_not_in_order_of_time(tmp_path):
    rows = turning()
    assert draws_of(rows.assign(day=np.tile(rows.day[::10], 10)), tmp_path) is None
    assert draws_of(rows.drop(columns="day").assign(lead_time=range(3000)), tmp_path) is None


@pytest.mark.parametrize("new", [sl.LinearRegressor, sl.BoostingRegressor, sl.TreeRegressor])
def test_the_final_model_learns_the_latest_rows(new):
    n = 22_000  # more than boosting would otherwise refit
    rng, is_late = np.random.default_rng(0), np.arange(n) >= 0.9 * n
    shop = np.where(is_late, "new", rng.choice(["a", "b"], n))
    x = rng.uniform(-30, 30, n)
    y = x + 10 * is_late + rng.normal(size=n) / 10
    rows = pd.DataFrame({"timestamp": 1.7e9 + np.arange(n), "shop": shop, "x": x, "y": y})
    model = new(ignore=["timestamp"]).fit(rows, label="y")
    assert model.summary_.figures["rmse"] > 5
    assert np.mean(model.predict(rows[is_late]) - x[is_late]) > 7


def test_rows_that_are_alike_by_chance_are_not_copies(tmp_path):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.integers(0, 5, (5000, 3)), columns=list("abc"))
    assert draws_of(rows.assign(y=(rows.a + rows.b) % 2), tmp_path) is None
    city = rng.integers(0, 300, 5000)  # columns that say the same, and a label with noise
    rows = pd.DataFrame({"a": city, "b": city * 7, "c": -city, "y": rng.integers(0, 2, 5000)})
    assert draws_of(rows, tmp_path) is None


def test_copies_with_their_own_ids_have_one_draw(tmp_path):
    rows = copied_noise().assign(id=range(4800))
    draws = draws_of(rows, tmp_path)
    assert rows.assign(draw=draws).groupby(["c0", "c1", "c2", "c3"]).draw.nunique().max() == 1
    assert np.mean(draws < 0.1) == pytest.approx(0.1, abs=0.005)


def test_a_large_file_keeps_copies_together_though_its_sample_has_none(tmp_path):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"k": rng.integers(0, 9, 60_000), "x": rng.normal(size=60_000), "y": 1})
    rows.to_csv(tmp_path / "once.csv", index=False)
    source = Source(tmp_path / "once.csv")
    splitter = splitter_for(source, infer_schema(source.sample(), "y"), Job(), 0)
    draws = np.concatenate(list(Source([tmp_path / "once.csv"] * 2).map(splitter.draws)))
    assert np.array_equal(draws[:60_000], draws[60_000:])
    assert np.mean(draws < 0.1) == pytest.approx(0.1, abs=0.001)


@pytest.mark.parametrize("cls", [sl.LinearClassifier, sl.NaiveBayes])
def test_a_cluster_makes_the_same_split(cls, client, tmp_path):
    rows = turning().assign(y=lambda rows: rows.y.map({True: "a", False: "b"}))
    rows.to_csv(path := tmp_path / "rows.csv", index=False)
    model = cls().fit(path, label="y", positive="a", client=client, shards=2)
    figures = model.summary_.figures
    assert model.summary_.tested_on == "the latest rows by 'day'"
    assert (figures["rows"], figures["positive"], model.positive_class_) == (600, "a", "a")
    there, here = (
        sl.evaluate(model, path, by="day", **c) for c in ({"client": client, "shards": 2}, {})
    )
    for day, found in here["groups"].items():
        assert there["groups"][day]["mean_prediction"] == pytest.approx(found["mean_prediction"])


def test_with_time_and_group_the_newest_groups_are_held_out(tmp_path):
    rng = np.random.default_rng(0)
    who = rng.integers(0, 300, 3000)
    rows = pd.DataFrame({"who": who, "t": who + rng.integers(0, 50, 3000), "y": who % 2})
    is_held = draws_of(rows, tmp_path, time="t", group="who") < 0.1
    assert not set(who[is_held]) & set(who[~is_held])
    began = rows.groupby("who").t.transform("min")
    assert began[is_held].min() >= began[~is_held].max()
    assert is_held.mean() == pytest.approx(0.2, abs=0.01)


def test_a_few_groups_still_give_a_holdout():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"site": np.arange(600) % 3, "x": rng.normal(size=600)})
    model = sl.LinearRegressor().fit(rows, rows.x + rows.site, group="site")
    assert model.summary_.figures["rows"] == 200


@pytest.mark.parametrize(
    ("model", "grid"),
    [(sl.LinearClassifier(), {"l2": [1e-3]}), (sl.TreeClassifier(), {"max_depth": [3]})],
)
def test_tune_uses_the_same_split(model, grid):
    for rows, asked in (copied_noise(), {}), (customers(), {"group": "who"}), (turning(), {}):
        best = sl.tune(model, rows, label="y", grid=grid, **asked)
        assert min(trial.loss for trial in best.trials) > 0.6


def test_a_streaming_holdout_stays_small_when_every_draw_is_low():
    holdout, n_released = StreamingHoldout(0), 0
    for _ in range(30):
        holdout.split(batch := DenseBatch(np.zeros((10_000, 1))), np.zeros(10_000))
        n_released += sum(map(len, holdout.release())) + np.sum(~batch.rows["held_out"])
        assert 0 < sum(map(len, holdout.batches)) <= 9 * MAX_KEPT_ROWS
    assert n_released + sum(map(len, holdout.batches)) == 300_000


def test_a_split_that_cannot_be_made_is_refused():
    model, rows = sl.LinearClassifier(), customers()
    with pytest.raises(DataError, match="needs dates or numbers"):
        model.fit(rows, label="y", time="who")
    with pytest.raises(DataError, match="two values or more"):
        model.fit(rows.assign(site="a"), label="y", group="site")
    with pytest.raises(SettingsError, match="replaces the holdout"):
        model.fit(rows, label="y", group="who", valid=rows)
    with pytest.raises(SettingsError, match="needs a file"):
        model.fit(iter([rows]), label="y", time="x")


@pytest.mark.parametrize("flag", [["no", "yes"], [False, True]])
def test_a_flag_is_not_a_time(flag):
    frame = pd.DataFrame({"paid": flag * 100, "x": np.arange(200.0), "y": np.arange(200.0)})
    with pytest.raises(DataError, match="needs dates or numbers"):
        sl.LinearRegressor().fit(frame, label="y", time="paid")
