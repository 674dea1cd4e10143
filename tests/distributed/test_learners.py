"""Naive Bayes, k-means, evaluation and prediction on a real cluster, against one machine."""

import json
import os
import signal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import make_blobs

import streamlearn as sl
from streamlearn.errors import BadRowError, DataError, SettingsError
from tests.common.command import run
from tests.models.base.test_merge import classes, table

N_ROWS = 6000


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("spread"), classes(N_ROWS, n_classes=3)
    rows.loc[::6, "y"] = None  # once sorted, these fill whole shards
    rows.to_csv(folder / "mixed.csv", index=False)
    rows.sort_values("y").to_csv(folder / "sorted.csv", index=False)
    classes(500, 1, 3).to_csv(folder / "test.csv", index=False)
    rows.assign(x=rows["x"].astype(object).mask(rows.index == 5000, "oops")).to_csv(
        folder / "bad.csv", index=False
    )
    return folder


@pytest.fixture(scope="module")
def bayes(files):
    return sl.NaiveBayes().fit(files / "mixed.csv", label="y")


def assert_same(model, expected, files):
    assert model.summary_[:2] == expected.summary_[:2]
    test = files / "test.csv"
    assert_allclose(model.predict_log_proba(test), expected.predict_log_proba(test), atol=1e-7)


@pytest.mark.parametrize("order", ["mixed", "sorted"])
@pytest.mark.parametrize("shards", [2, 8, 32])
def test_bayes_equals_one_machine(client, files, bayes, shards, order):
    model = sl.NaiveBayes().fit(files / f"{order}.csv", label="y", client=client, shards=shards)
    assert_same(model, bayes, files)
    held_out = model.summary_.figures  # of the merged model, which a sorted shard's is not like
    assert held_out["log_loss"] == pytest.approx(bayes.summary_.figures["log_loss"], rel=0.25)


def test_bayes_goes_on_with_a_late_class_and_tests_on_other_files(client, files, bayes):
    rows = pd.read_csv(files / "sorted.csv")
    model = sl.NaiveBayes(warm_start=True).fit(rows[:2000], label="y")
    assert len(model.classes_) < 3
    later = dd.from_pandas(rows[2000:], npartitions=5)
    model.fit(later, client=client, shards=3, valid=files / "test.csv")
    expected = sl.evaluate(bayes, files / "test.csv")["log_loss"]
    assert model.summary_.figures["log_loss"] == pytest.approx(expected)


@pytest.fixture
def dying(client, tmp_path):
    """Makes one worker die, once, in the middle of a shard. Then checks that it did."""
    marker = tmp_path / "died"

    def arm():
        from streamlearn.io.source import Source

        plain = Source.plain_map = Source.map

        def fatal(self, *args):
            for result in plain(self, *args):
                yield result
                if not marker.exists():
                    marker.touch()
                    os.kill(os.getpid(), signal.SIGKILL)

        Source.map = fatal

    def disarm():
        from streamlearn.io.source import Source

        Source.map = getattr(Source, "plain_map", Source.map)

    yield lambda: client.run(arm, workers=[min(client.nthreads())])
    client.wait_for_workers(2, timeout=120)
    client.run(disarm)
    assert marker.exists()


def test_a_killed_worker_does_not_change_bayes(client, files, bayes, dying):
    dying()
    model = sl.NaiveBayes().fit(files / "sorted.csv", label="y", client=client, shards=8)
    assert_same(model, bayes, files)


def test_a_killed_worker_does_not_change_predictions(client, files, bayes, dying, tmp_path):
    dying()
    sl.predict(bayes, files / "mixed.csv", tmp_path / "many.csv", client=client, shards=8)
    sl.predict(bayes, files / "mixed.csv", tmp_path / "one.csv")
    assert (tmp_path / "many.csv").read_bytes() == (tmp_path / "one.csv").read_bytes()


def test_a_bad_row_is_located_or_counted_and_loses_nothing(client, files, bayes, tmp_path):
    bad, output, where = files / "bad.csv", tmp_path / "out.csv", {"client": client, "shards": 4}
    output.write_text("earlier")
    for call in (
        lambda: sl.NaiveBayes(numeric=["x"]).fit(bad, label="y", **where),
        lambda: sl.KMeans(2, columns=["x"]).fit(bad, **where),
        lambda: sl.evaluate(bayes, bad, **where),
        lambda: sl.predict(bayes, bad, output, **where),
    ):
        with pytest.raises(BadRowError, match=r"bad\.csv:5002"):
            call()
    assert (list(tmp_path.iterdir()), output.read_text()) == ([output], "earlier")
    assert sl.evaluate(bayes, bad, skip_bad_rows=True, **where)["skipped_rows"] == 1
    assert sl.predict(bayes, bad, output, skip_bad_rows=True, **where) == N_ROWS - 1


@pytest.mark.parametrize("shards", [2, 8])
def test_kmeans_is_as_good_as_on_one_machine_on_sorted_rows(client, tmp_path, shards):
    X, y = make_blobs(8000, 4, centers=6, cluster_std=2, random_state=2)
    pd.DataFrame(X[np.argsort(y)], columns=list("abcd")).to_csv(
        path := tmp_path / "x.csv", index=False
    )
    model = sl.KMeans(6, standardize=True).fit(path, client=client, shards=shards)
    one = sl.KMeans(6, standardize=True).fit(path)
    assert model.n_rows_ == 8000
    assert_allclose(model.scale_, one.scale_)
    assert -model.score(path) < 1.01 * one.inertia_


def test_evaluation_equals_one_machine(client, files, bayes, tmp_path):
    rows = table(3000).drop(columns="y")
    regressor = sl.LinearRegressor().fit(rows, label="amount")
    for model, local, spread in [
        (bayes, files / "sorted.csv", files / "sorted.csv"),
        (regressor, rows, dd.from_pandas(rows, npartitions=7)),
    ]:
        expected = sl.evaluate(model, local)
        found = sl.evaluate(model, spread, client=client, shards=8, report=tmp_path / "r.html")
        assert found.pop("baseline") == pytest.approx(expected.pop("baseline"))
        for key in "classes", "confusion":
            assert found.pop(key, None) == expected.pop(key, None)
        assert found == pytest.approx(expected)
    assert "A random 1,000 of the rows" in (tmp_path / "r.html").read_text()


def test_a_folder_gets_a_part_for_each_shard_and_keeps_no_stale_one(client, files, bayes, tmp_path):
    rows, folder = pd.read_csv(files / "mixed.csv"), f"{tmp_path}/scores/"
    for X, shards in (files / "mixed.csv", 5), (dd.from_pandas(rows, npartitions=4), 2):
        assert sl.predict(bayes, X, folder, keep=["city"], client=client, shards=shards) == N_ROWS
        parts = sorted(os.listdir(folder))
        assert len(parts) == shards
        found = pd.concat(pd.read_csv(folder + part) for part in parts)
        assert found["city"].tolist() == rows["city"].tolist()
        assert found["prediction"].tolist() == bayes.predict(rows).tolist()


def test_a_frame_is_read_with_the_models_units_and_order_of_dates(client, tmp_path):
    rows = classes(400).dropna().sort_values("day", key=lambda days: days.dt.day)
    rows = rows.assign(day=rows["day"].dt.strftime("%d/%m/%Y"), x=rows["x"].map("${:.2f}".format))
    rows.to_csv(path := tmp_path / "rows.csv", index=False)
    frame = dd.from_pandas(rows.reset_index(drop=True), npartitions=4)
    for model in sl.KMeans(2).fit(path), sl.LinearClassifier().fit(path, label="y"):
        sl.predict(model, path, tmp_path / "one.csv")
        sl.predict(model, frame, tmp_path / "many.csv", client=client)
        assert (tmp_path / "many.csv").read_text() == (tmp_path / "one.csv").read_text()
    expected = sl.evaluate(model, path)["log_loss"]
    assert sl.evaluate(model, frame, client=client)["log_loss"] == pytest.approx(expected)


def test_refusals(client, files, bayes, tmp_path):
    data = files / "mixed.csv"
    (empty := tmp_path / "empty.csv").write_text("x,flag,city,note,day\n")
    for call, reason in [
        (lambda: sl.NaiveBayes(half_life=9).fit(data, label="y", client=client), "in order"),
        (lambda: sl.KMeans(half_life=9).fit(data, client=client), "in order"),
        (lambda: bayes.predict(data, client=client), "call streamlearn.predict"),
        (lambda: sl.predict(bayes, data, "-", client=client), "name a file or a folder"),
        (lambda: sl.predict(bayes, files / "mix*.csv", data, client=client), "also an input"),
        (lambda: sl.predict(bayes, empty, tmp_path / "out.csv", client=client), "no rows"),
    ]:
        with pytest.raises((SettingsError, DataError), match=reason):
            call()


def test_the_commands(client, files, bayes, tmp_path):
    data, model = files / "sorted.csv", tmp_path / "model.sl"
    cluster = "--scheduler", client.scheduler.address, "--shards", 3
    run("train", data, "--label", "y", "--model", "bayes", "-o", model, *cluster)
    report = json.loads(run("evaluate", model, data, "--json", *cluster).stdout)
    assert report["log_loss"] == pytest.approx(sl.evaluate(bayes, data)["log_loss"])
    found = json.loads(run("cluster", data, "-k", "2..4", "--json", "-o", model, *cluster).stdout)
    assert (found["rows"], len(found["range"])) == (N_ROWS, 3)
    run("predict", model, data, "--keep", "note", "-o", tmp_path / "out.csv", *cluster)
    assert (tmp_path / "out.csv").read_text() == run(
        "predict", model, data, "--keep", "note"
    ).stdout
