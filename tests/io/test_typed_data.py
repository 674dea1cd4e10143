"""Typed data keeps its type, in whatever container it comes."""

import datetime
import json
import sqlite3
import uuid
from dataclasses import replace
from functools import partial

import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose

import streamlearn as sl
from streamlearn.errors import BadRowError, DataError
from streamlearn.io.formats.arrow import BLOCK_BYTES
from streamlearn.io.source import Source
from tests.common.command import run
from tests.common.tables import read_rows

pytestmark = [pytest.mark.usefixtures("in_tmp"), pytest.mark.filterwarnings("ignore:.*a constant")]
Classifier = partial(sl.LinearClassifier, bits=12, passes=3, bins=False)
Regressor = partial(sl.LinearRegressor, bits=12, passes=3, bins=False)
N = 240
RNG = np.random.default_rng(0)
NOISE, Y = RNG.normal(size=N), np.arange(N) % 2


def kinds(model):
    return {field.name: field.kind for field in model.schema_.fields}


def fitted(X, **options):
    return Classifier(**options).fit(X, label="y")


@pytest.mark.parametrize("first", [2**24, 2**53, 2**63 - 4, 2**64 - 4, 2**100])
def test_integers_keep_every_digit(first):
    ids = [first + i % 4 for i in range(N)]
    forms = [[{"0": i} for i in ids], {"0": ids}, pd.DataFrame({"0": ids}, dtype=object)]
    forms += [[[i] for i in ids], np.array(ids)[:, None], np.ma.array(ids)[:, None]]
    forms += [pl.DataFrame({"0": pl.Series(ids, dtype=pl.Int128)})]
    for X in forms:
        model = Classifier(categorical=["0"]).fit(X, Y)
        assert model.score(X, Y) == 1
        assert [model.predict_one({"0": i}) for i in ids[:4]] == [0, 1, 0, 1]


DECLARED = {
    "category of integers": (pd.Categorical(np.arange(N) % 6), "categorical"),
    "category of digits": (pd.Categorical((np.arange(N) % 6).astype(str)), "categorical"),
    "intervals": (pd.arrays.IntervalArray(pd.cut(np.arange(N) % 6, 6)), "categorical"),
    "months": (pd.period_range("2001-01", periods=N, freq="M"), "date"),
    "quarters": (pd.period_range("1971Q1", periods=N, freq="Q"), "date"),
    "weeks": (pd.period_range("2001-01-01", periods=N, freq="W"), "date"),
    "durations": (pd.to_timedelta(NOISE.round(2), "D"), "numeric"),
}


@pytest.mark.parametrize("name", DECLARED)
def test_a_declared_type_means_the_same_in_a_frame_and_in_its_files(name):
    cells, kind = DECLARED[name]
    frame = pd.DataFrame({"x": cells, "y": Y})
    frame.to_csv("t.csv", index=False)
    frame.to_parquet("t.parquet")
    model = fitted(frame)
    expected = model.predict_proba(frame)
    assert kinds(model) == {"x": kind}
    assert len(set(expected[:, 0])) >= 6
    for X in "t.csv", "t.parquet", pa.table(frame), frame.to_dict("records"):
        assert_allclose(model.predict_proba(X), expected, atol=1e-6)
    options = "--bits", 12, "--passes", 3, "--no-bins"
    run("train", "t.parquet", "--label", "y", "-o", "m.sl", *options)  # pandas is not loaded there
    assert_allclose(sl.load("m.sl").predict_proba(frame), expected, atol=1e-6)


def test_the_bins_of_cut_are_categories_as_in_csv():
    frame = pd.DataFrame({"x": pd.cut(np.arange(N) % 6, 6), "y": Y})
    frame.to_csv("t.csv", index=False)
    assert_allclose(fitted(frame).predict_proba("t.csv"), fitted("t.csv").predict_proba(frame))
    assert fitted(frame).score(frame, Y) == 1


def test_an_interval_of_duckdb_is_its_seconds():
    query = "select to_months(i % 3) + to_hours(i) x, i % 2 y "
    query += "from (select range::int i from range(200))"
    rows = [{"x": x.total_seconds(), "y": y} for x, y in duckdb.sql(query).fetchall()]
    expected = fitted(iter(rows)).predict_proba(rows)
    assert_allclose(fitted(duckdb.sql(query)).predict_proba(rows), expected)


def test_a_block_may_lack_a_key_of_a_map():
    rows = [{"m": {"a": i % 2, "b": float(NOISE[i])}, "y": i % 2} for i in range(N)]
    kind = pa.map_(pa.string(), pa.float64())
    model = fitted(pa.Table.from_pylist(rows, pa.schema({"m": kind, "y": pa.int8()})))
    later = [{"m": {"a": 1, "new": 2}}, {"m": None}, {"m": {}}]
    pq.write_table(pa.Table.from_pylist(later, pa.schema({"m": kind})), "t.parquet")
    assert_allclose(model.predict_proba("t.parquet"), model.predict_proba(later))
    sl.predict(model, "t.parquet", "out.csv", keep="m")
    assert json.loads(read_rows("out.csv")[0]["m"]) == later[0]["m"]


LISTS = [pa.list_, pa.large_list, pa.list_view, pa.large_list_view]


@pytest.mark.parametrize("new_list", [*LISTS, lambda kind: pa.list_(kind, 2)])
@pytest.mark.parametrize("item", [pa.float64(), pa.float32()])
def test_lists_of_floats_are_vectors(new_list, item):
    cells = [[float(i % 2), float(i % 7)] for i in range(N)]
    cells[3], cells[5] = [np.nan, 2.0], None
    table = pa.table({"x": pa.array([[9.0, 9.0], *cells], new_list(item))[1:], "y": Y})
    model, rows = fitted(table), [{"x": cell} for cell in cells]
    assert kinds(model) == {"x": "vector"}
    assert_allclose(model.predict_proba(table), model.predict_proba(rows))
    assert kinds(Classifier().fit(rows, Y)) == {"x": "vector"}


@pytest.mark.parametrize("new_list", LISTS[2:])
def test_views_of_lists_may_overlap_and_come_in_any_order(new_list):
    offsets, sizes = RNG.integers(0, 3, N), RNG.integers(0, 3, N)
    kind = pa.ListViewArray if new_list is pa.list_view else pa.LargeListViewArray
    views = kind.from_arrays(offsets, sizes, pa.array([*"abc", None]), mask=pa.array(NOISE > 1))
    rows = [{"x": cell} for cell in views.to_pylist()]
    model = Regressor().fit(rows, offsets)
    assert_allclose(model.predict(pa.table({"x": views})), model.predict(rows))


ODD_TYPES = {
    "run-end": lambda: pa.compute.run_end_encode(pa.array(np.arange(N) // 8)),
    "half": lambda: pa.array(NOISE.astype(np.float16)),
    "uuid": lambda: pa.array([uuid.UUID(int=i % 5).bytes for i in range(N)], pa.uuid()),
    "view": lambda: pa.array([f"a long name, number {i % 5}" for i in range(N)], pa.string_view()),
    "tensor": lambda: pa.FixedShapeTensorArray.from_numpy_ndarray(RNG.normal(size=(N, 3))),
    "structs in a list": lambda: pa.array([[{"a": i % 3}, {"a": 7}] for i in range(N)]),
    "lists in a list": lambda: pa.array([[[i % 3, 4], [5]] for i in range(N)]),
    "dates in a list": lambda: pa.array([[datetime.date(2024, 1, 1 + i % 3)] for i in range(N)]),
}


@pytest.mark.parametrize("name", ODD_TYPES)
def test_other_arrow_types_read_as_their_python_values(name):
    table = pa.table({"x": ODD_TYPES[name](), "y": NOISE})
    model = Regressor().fit(table, label="y")
    assert len(set(model.predict(table))) > 2
    assert_allclose(model.predict(table), model.predict(table.to_pylist()), atol=1e-6)


def test_a_type_that_cannot_be_read_is_refused_by_name():
    with pytest.raises(BadRowError, match=r"column 'x'.* of type complex"):
        fitted([{"x": 1j, "y": 1}])
    with pytest.raises(DataError, match="column 'x' has the type Object"):
        fitted(pl.DataFrame({"x": pl.Series([object()] * N, dtype=pl.Object), "y": Y}))


def test_masked_cells_are_missing():
    query = "select if(i % 3, i, null) a, if(i % 4, 'w' || i % 5, null) b, "
    query += "if(i % 5, date '2024-01-01' + i::int, null) c, i % 2 y from range(200) t(i)"
    masked, table = duckdb.sql(query).fetchnumpy(), pa.table(duckdb.sql(query))
    assert np.ma.is_masked(masked["a"])
    assert_allclose(fitted(masked).predict_proba(masked), fitted(table).predict_proba(table))
    for model in Regressor(), Classifier():
        with pytest.raises(BadRowError, match=r"\by\b"):
            model.fit(table, masked["a"])


def test_json_keys_that_differ_in_case_are_two_columns_only_if_a_row_has_both():
    def saved(rows):
        with open("t.jsonl", "w") as file:
            file.writelines(json.dumps(row) + "\n" for row in rows)
        return "t.jsonl"

    rows = [{"p": i % 2, "P": NOISE[i], "y": i % 2} for i in range(N)]
    assert_allclose(fitted(saved(rows)).predict_proba("t.jsonl"), fitted(rows).predict_proba(rows))
    with pytest.raises(DataError, match="no column 'P'"):
        fitted(rows).predict(saved([{"p": 1}]))
    either = saved({"pP"[i % 3 == 1]: i % 2, "y": i % 2} for i in range(N))
    assert kinds(fitted(either)) == {"p": "numeric"}
    assert fitted(either).score(either, Y) == 1


def test_far_dates_as_spark_writes_them():
    days = [datetime.datetime(9999, 12, 31), datetime.datetime(1, 1, 2)]
    pq.write_table(pa.table({"t": days}), "t.parquet", use_deprecated_int96_timestamps=True)
    [rows] = sl.read("t.parquet")
    assert rows["t"].tolist() == ["9999-12-31", "0001-01-02"]


@pytest.mark.parametrize("zone", [None, "UTC", "Asia/Kolkata"])
def test_a_kept_time_has_its_fraction_and_its_zone(zone):
    times = pd.date_range("2024-03-01", periods=N, freq="1500000001ns", tz=zone)
    pd.DataFrame({"t": times, "x": NOISE, "y": Y}).to_parquet("t.parquet")
    sl.predict(fitted("t.parquet"), "t.parquet", "out.csv", keep="t")
    kept = [pd.Timestamp(row["t"]) for row in read_rows("out.csv")]
    assert [time.isoformat() for time in kept] == [time.isoformat() for time in times]


INDEXES = {
    "dask": pd.Index(np.arange(N) * 3, name="__null_dask_index__"),
    "dates": pd.date_range("2024-01-01", periods=N),
    "named": pd.Index(np.sort(NOISE), name="position"),
    "two levels": pd.MultiIndex.from_arrays([np.arange(N) // 9, np.arange(N) % 9]),
}


@pytest.mark.parametrize("name", INDEXES)
def test_a_saved_index_is_ignored(name):
    frame = pd.DataFrame({"x": NOISE, "y": np.arange(N) < N // 2}, INDEXES[name])
    frame.to_parquet("t.parquet")
    frame.to_csv("t.csv")
    for X in "t.parquet", pa.table(frame), *["t.csv"] * (name != "named"):
        assert fitted(X).schema_.names() == ["x"]
    if name == "named":
        assert "position" in fitted("t.parquet", numeric=["position"]).schema_.names()


def test_queries_and_data_sets_are_streams():
    frame = pd.DataFrame({"x": NOISE, "word": np.array(["a", "b", None])[np.arange(N) % 3], "y": Y})
    frame.to_parquet("t.parquet")
    frame.to_sql("t", database := sqlite3.connect(":memory:", check_same_thread=True), index=False)
    expected = fitted(iter([frame])).predict_proba(frame)
    for make in [
        lambda: ds.dataset("t.parquet"),
        lambda: ds.dataset("t.parquet").scanner(),
        lambda: database.execute("select * from t"),
        lambda: duckdb.connect().execute("select * from 't.parquet'"),
        lambda: dd.from_pandas(frame, npartitions=1),
    ]:
        model = fitted(make())
        assert_allclose(model.predict_proba(make()), expected)
        assert sl.describe(make()).rows == N
    database.close()


def test_a_long_result_of_sqlite_is_read_on_its_own_thread():
    query = "with recursive n(i) as (select 0 union all select i + 1 from n limit 40000) "
    database = sqlite3.connect(":memory:")
    model = Classifier().fit(
        database.execute(f"{query} select i % 2 x, i % 2 y from n"), label="y", threads=2
    )
    assert model.summary_.rows == 40_000
    database.close()


@pytest.mark.parametrize("n_short", [0, 500])
@pytest.mark.parametrize("is_dictionary", [False, True])
def test_blocks_of_repeated_long_texts_stay_small(n_short, is_dictionary):
    texts = pa.array(["short", *(f"text {i} " * 1400 for i in range(5))])
    column = pa.DictionaryArray.from_arrays([0] * n_short + [1, 2, 3, 4, 5] * 600, texts)
    pq.write_table(
        pa.table({"text": column if is_dictionary else column.cast("string")}), "t.parquet"
    )
    sizes = [sum(map(len, block.strings("text"))) for block in Source("t.parquet").blocks()]
    assert sum(sizes) > 29e6
    assert max(sizes) < 3 * BLOCK_BYTES


def test_a_released_model_reads_nested_columns_as_it_did():
    """It learnt the pieces of their repr. Its schema, which has no rules, says so."""
    kind = pa.schema(
        {"m": pa.map_(pa.string(), pa.int8()), "s": pa.list_(pa.struct({"a": pa.string()}))}
    )
    rows = [{"m": {"k": i % 3}, "s": [{"a": "xy"[i % 2]}]} for i in range(N)]
    table = pa.Table.from_pylist(rows, kind)
    reprs = [{name: str(cell) for name, cell in row.items()} for row in table.to_pylist()]
    days = [[datetime.datetime(2024, 1, 1 + i % 2)] for i in range(N)]
    pq.write_table(table.append_column("days", pa.array(days)), "t.parquet")
    reprs = [row | {"days": [f"{day}.000000"]} for row, [day] in zip(reprs, days, strict=True)]
    model = Regressor().fit(reprs, NOISE)
    encoder = model.learner.encoder
    released = tuple(replace(field, rules=None) for field in encoder.schema.fields)
    model.learner.encoder = encoder.with_schema(replace(encoder.schema, fields=released))
    assert len(set(model.predict(reprs))) == 6
    assert_allclose(model.predict("t.parquet"), model.predict(reprs))
