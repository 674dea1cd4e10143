"""A random typed table gives the same features in every form that can hold it."""

import csv
import datetime
import json
from decimal import Decimal
from zoneinfo import ZoneInfo

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose

import streamlearn as sl
from streamlearn.io.batch_arrays import hashes_of

pytestmark = [pytest.mark.usefixtures("in_tmp"), pytest.mark.filterwarnings("ignore:.*a constant")]
N_ROWS = 150
WORDS = ["red", "Green", "blue sky", 'say "hi"', "a,b", "Zürich", "東京"]
START = datetime.datetime(2024, 1, 1)


def word(rng):
    return WORDS[rng.integers(len(WORDS))]


def moment(rng):
    return START + datetime.timedelta(milliseconds=250 * int(rng.integers(10**8)))


def zoned(zone):
    return pa.timestamp(
        "us", zone
    ), lambda rng: moment(rng).replace(tzinfo=datetime.UTC).astimezone(ZoneInfo(zone))


def some(rng, make):
    return [make(rng) for _ in range(rng.integers(1, 4))]


def counts(rng):
    return {key: int(rng.integers(9)) for key in "abc" if key == "a" or rng.random() < 0.5}


# By column: its Arrow type, and a function that draws a cell.
COLUMNS = {
    "real": (pa.float64(), lambda rng: float(rng.normal())),
    "small": (pa.int8(), lambda rng: int(rng.integers(-100, 100))),
    "shop_id": (pa.int64(), lambda rng: 2**24 + int(rng.integers(8))),
    "user_id": (pa.int64(), lambda rng: 2**62 + int(rng.integers(8))),
    "hash_id": (pa.uint64(), lambda rng: 2**64 - 1 - int(rng.integers(8))),
    "price": (pa.decimal128(9, 2), lambda rng: Decimal(int(rng.integers(10**6))).scaleb(-2)),
    "flag": (pa.bool_(), lambda rng: bool(rng.integers(2))),
    "colour": (pa.string(), word),
    "category": (pa.dictionary(pa.int32(), pa.string()), word),
    "remark": (pa.large_string(), lambda rng: " ".join(word(rng) for _ in range(6))),
    "day": (pa.date32(), lambda rng: moment(rng).date()),
    "local": (pa.timestamp("us"), moment),
    "utc": zoned("UTC"),
    "in_india": zoned("Asia/Kolkata"),
    "in_berlin": zoned("Europe/Berlin"),
    "clock": (pa.time64("us"), lambda rng: moment(rng).time()),
    "wait": (pa.duration("us"), lambda rng: (moment(rng) - START) / 50),
    "tags": (pa.list_(pa.string()), lambda rng: some(rng, word)),
    "seen": (pa.list_(pa.int64()), lambda rng: some(rng, lambda r: 2**60 + int(r.integers(5)))),
    "vector": (pa.list_(pa.float64()), lambda rng: [1.0, *rng.normal(size=2).tolist()]),
    "counts": (pa.map_(pa.string(), pa.int64()), counts),
    "person": (
        pa.struct({"age": pa.int32(), "home": pa.struct({"town": pa.string()})}),
        lambda rng: {"age": int(rng.integers(90)), "home": {"town": word(rng)}},
    ),
}


def random_table(seed):
    """Return rows as dicts, and their schema. About half of the columns have gaps."""
    rng = np.random.default_rng(seed)
    names = rng.permutation(list(COLUMNS))[:9].tolist()
    gaps = dict(zip(names, rng.choice([0, 0.2], len(names)), strict=True))
    rows = [
        {name: None if rng.random() < gaps[name] else COLUMNS[name][1](rng) for name in names}
        | {"y": float(rng.normal())}
        for _ in range(N_ROWS)
    ]
    return rows, pa.schema({name: COLUMNS[name][0] for name in names} | {"y": pa.float64()})


def flat(row, prefix=""):
    cells = {}
    for key, value in row.items():
        cells |= (
            flat(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
        )
    return {key: value for key, value in cells.items() if value is not None}


def forms_of(rows, schema):
    """Return a function for each form, since a query can be read only once."""
    table = pa.Table.from_pylist(rows, schema)
    pq.write_table(table, "t.parquet", row_group_size=64)
    with open("t.jsonl", "w") as file:
        file.writelines(json.dumps(row, default=str) + "\n" for row in rows)
    with open("t.csv", "w", newline="") as file:
        writer = csv.DictWriter(file, dict.fromkeys(key for row in rows for key in flat(row)))
        writer.writeheader()
        for row in map(flat, rows):
            writer.writerow(
                {k: json.dumps(v) if isinstance(v, list) else v for k, v in row.items()}
            )
    return {
        "csv": lambda: "t.csv",
        "jsonl": lambda: "t.jsonl",
        "parquet": lambda: "t.parquet",
        "arrow": lambda: table,
        "pandas": lambda: table.to_pandas(types_mapper=pd.ArrowDtype),
        "pandas of objects": lambda: pd.DataFrame(rows, dtype=object),
        "polars": lambda: pl.from_arrow(table),
        "duckdb": lambda: duckdb.connect().from_arrow(table),
        "dicts": lambda: rows,
        "columns": lambda: {name: [row[name] for row in rows] for name in schema.names},
    }


def kinds(model):
    return {field.name: field.kind for field in model.schema_.fields if field.kind != "ignored"}


def features(model, X):
    """Return the hashes and the values of all the rows' features."""
    batches = list(model.map_blocks(model.learner, X, model.learner.encoder.encode))
    values = [np.frombuffer(batch.arrays()[4], np.float32) for batch in batches]
    return np.concatenate([hashes_of(batch) for batch in batches]), np.concatenate(values)


@pytest.mark.parametrize("seed", range(8))
def test_every_form_gives_the_same_features(seed):
    rows, schema = random_table(seed)
    forms = forms_of(rows, schema)
    models = {
        name: sl.LinearRegressor(passes=1, bits=12, bins=True).fit(X(), label="y")
        for name, X in forms.items()
    }
    model = models["arrow"]
    assert {name.partition(".")[0] for name in kinds(model)} == set(schema.names) - {"y"}
    hashes, values = features(model, rows)
    assert len(hashes) > 7 * N_ROWS
    for name, X in forms.items():
        assert kinds(models[name]) == kinds(model), name
        for found in features(model, X()), features(models[name], X()):
            assert np.array_equal(found[0], hashes), name
            assert_allclose(found[1], values, atol=1e-5, err_msg=name)
    assert_allclose([model.predict_one(row) for row in rows], model.predict(rows), atol=1e-5)
