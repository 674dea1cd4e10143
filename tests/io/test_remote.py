"""Inputs and outputs by URI, against a mock of S3."""

import io
import os

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import streamlearn as sl
from streamlearn import remote
from streamlearn.errors import DataError
from tests.common.command import run
from tests.common.s3 import mock_bucket
from tests.io.test_data_sets import column

TABLE = pd.DataFrame(np.random.default_rng(0).normal(size=(100_000, 8)), columns=[*"abcdefgy"])
SMALL = TABLE[:200].to_csv(index=False).encode()


@pytest.fixture(scope="module")
def server():
    with mock_bucket() as bucket:
        bucket.put("big.parquet", TABLE.to_parquet(row_group_size=40_000))
        bucket.put("big.csv.zst", pa.compress(TABLE[:40_000].to_csv().encode(), "zstd", True))
        bucket.put("small.csv", SMALL)
        yield bucket


@pytest.fixture
def bucket(server, in_tmp):
    server.requests, server.refused = [], ()
    return server


@pytest.mark.parametrize("key", ["big.parquet", "big.csv.zst"])
def test_a_file_of_megabytes_takes_one_read(bucket, key):
    found = sl.describe(bucket.uri(key))
    assert found.columns["y"].mean == pytest.approx(TABLE.y[: found.rows].mean())
    assert bucket.requests.count("GET") == 1
    assert len(bucket.requests) <= 3


@pytest.mark.parametrize("key", ["big.parquet", "big.csv.zst"])
def test_a_larger_file_is_read_in_growing_ranges(bucket, key, monkeypatch):
    monkeypatch.setattr(remote, "LONGEST_RANGE", 2 << 20)
    values = column(bucket.uri(key), "y")
    np.testing.assert_allclose(np.array(values, float), TABLE.y[: len(values)])
    assert len(values) >= 40_000
    assert 1 < bucket.requests.count("GET") < 40


@pytest.mark.parametrize("longest", [1 << 20, 1 << 30])
@pytest.mark.parametrize("key", ["big.parquet", "big.csv.zst"])
def test_a_refusal_is_not_called_damage(bucket, key, longest, monkeypatch):
    monkeypatch.setattr(remote, "LONGEST_RANGE", longest)
    bucket.refused = ["GET"]
    with pytest.raises(DataError, match=rf"^s3://bucket/{key}: cannot reach it: .*ACCESS_DENIED"):
        sl.describe(bucket.uri(key))


def test_folders_and_globs_are_as_on_disk(bucket):
    for key in "month=10/0.csv", "month=2/0.csv", "month=2/_SUCCESS", "month=2/1.txt":
        bucket.put(f"sales/{key}", b"x,y\n1,2\n")
    assert column(bucket.uri("sales"), "month") == ["2", "2", "10"]
    assert column(bucket.uri("sales/**/*.csv"), "month") == ["2", "10"]
    assert column(bucket.uri("sales/month=1*"), "x") == ["1"]


def test_a_delta_table_gives_its_current_rows(bucket, in_tmp):
    from deltalake import write_deltalake

    write_deltalake("table", pa.table({"x": [1, 2]}))
    write_deltalake("table", pa.table({"x": [3]}), mode="overwrite")
    for path in filter(os.path.isfile, in_tmp.rglob("*")):
        bucket.put(str(path.relative_to(in_tmp)), path.read_bytes())
    assert column(bucket.uri("table"), "x") == ["3"]


def test_models_and_predictions_go_to_uris_and_come_back(bucket):
    data, model = bucket.uri("small.csv"), bucket.uri("out/m.sl")
    said = run("train", data, "--label", "y", "-o", model, env=bucket.env).stderr
    assert "saved s3://bucket/out/m.sl" in said
    assert "endpoint" not in said
    run("train", data, "--resume", model, "-o", model, env=bucket.env)
    run("predict", model, data, "-o", bucket.uri("out/p.csv"), env=bucket.env)
    assert bucket.keys("out/") == ["out/m.sl", "out/p.csv"]
    assert not os.listdir()
    written = pd.read_csv(io.BytesIO(bucket.get("out/p.csv"))).iloc[:, 0]
    np.testing.assert_allclose(written, sl.load(model).predict(TABLE[:200]), rtol=1e-4, atol=1e-6)


def test_an_output_is_checked_first_and_a_failure_keeps_the_old_one(bucket):
    data = bucket.uri("small.csv")
    assert (
        "also an input"
        in run("train", data, "-o", data, "--label", "y", env=bucket.env, status=2).stderr
    )
    bucket.put("kept.csv", b"old")
    sl.LinearRegressor().fit(TABLE[:50].drop(columns="y"), TABLE.y[:50]).save("m.sl")
    run(
        "predict",
        "m.sl",
        "-",
        "-o",
        bucket.uri("kept.csv"),
        stdin=SMALL + b"1\n",
        env=bucket.env,
        status=1,
    )
    assert bucket.get("kept.csv") == b"old"
    bucket.refused = ["PUT", "POST"]
    done = run("train", data, "--label", "y", "-o", bucket.uri("m.sl"), env=bucket.env, status=1)
    assert "ACCESS_DENIED" in done.stderr
    assert "pass" not in done.stderr


def test_a_file_uri_is_its_path(in_tmp):
    sl.LinearRegressor().fit([[1], [2]], [5, 5]).save((in_tmp / "a b.sl").as_uri())
    assert os.listdir() == ["a b.sl"]
    assert sl.load((in_tmp / "a b.sl").as_uri()).predict([[1]]) == pytest.approx(5, abs=0.1)
