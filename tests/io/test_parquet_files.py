"""The data files of Apache's parquet-testing read as PyArrow reads them."""

import datetime
import json
import math
import os
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streamlearn.errors import DataError
from streamlearn.io.source import Source

FOLDER = Path(os.environ.get("STREAMLEARN_TEST_DATA", "absent")) / "parquet-testing" / "data"
MARKS = {"?", "NA", "N/A", "n/a", "NaN", "nan", "null", "NULL"}
PATHS = sorted(FOLDER.rglob("*.parquet"))


def flat(name, value, kind):
    """Return a cell by the name of its column, or several if it is a struct or a map."""
    if value is None:
        return {}
    if pa.types.is_struct(kind):
        parts = [(field.name, value[field.name], field.type) for field in kind]
    elif pa.types.is_map(kind):
        parts = [(key, item, kind.item_type) for key, item in value]
    else:
        return {name: value}
    return {k: v for key, *part in parts for k, v in flat(f"{name}.{key}", *part).items()}


def leaves(value):
    """Return the keys and values within a list, however it is nested, as text."""
    if isinstance(value, dict | list | tuple):
        parts = value.items() if isinstance(value, dict) else value
        return [leaf for part in parts for leaf in leaves(part)]
    text = value.decode() if isinstance(value, bytes) else "" if value is None else str(value)
    return [text.lower().removesuffix(".0")]


def is_same(value, text, number, time):
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return not text
    if isinstance(value, datetime.date):
        moment = datetime.datetime.fromisoformat(value.isoformat())
        return time == pytest.approx(
            moment.replace(tzinfo=moment.tzinfo or datetime.UTC).timestamp(), abs=1e-3
        )
    if isinstance(value, float):
        return number == value or (math.isinf(number) and math.isinf(value))
    if isinstance(value, int | Decimal) and not isinstance(value, bool):
        return Decimal(text) == value
    if isinstance(value, list):
        return "".join(leaves(json.loads(text))) == "".join(leaves(value))
    written = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    written = written.strip("".join(map(chr, range(33))))
    return text.lower() == written.lower() or (not text and written in MARKS)


@pytest.mark.skipif(not PATHS, reason="it needs parquet-testing/ in STREAMLEARN_TEST_DATA")
@pytest.mark.parametrize("path", PATHS, ids=[path.name for path in PATHS])
def test_a_file_reads_as_pyarrow_reads_it(path):
    if path.name.startswith("large_string_map"):
        pytest.skip("it has two keys of 1 GB")
    try:
        options = {"coerce_int96_timestamp_unit": "us", "page_checksum_verification": True}
        table = pq.ParquetFile(path, **options).read()
    except (OSError, pa.ArrowException):
        with pytest.raises(DataError):
            list(Source(path).blocks())
        return
    while any(map(pa.types.is_struct, table.schema.types)):
        table = table.flatten()
    done = 0
    for block in Source(path).blocks():
        rows = block.rows[:: len(block) // 200 + 1].copy()
        expected = [{} for _ in rows]
        for field, column in zip(table.schema, table.take(rows + done).columns, strict=True):
            for cells, cell in zip(expected, column, strict=True):
                try:
                    cells |= flat(field.name, cell.as_py(), field.type)
                except OverflowError:  # a year past 9999
                    cells[field.name] = ...
        assert {name for cells in expected for name in cells} <= set(block.header.names)
        for index, name in enumerate(block.header.names):
            numbers = block.table.numbers(np.array([index], np.uint32), rows)[0][:, 0]
            found = block.table.strings(index, rows), numbers, block.table.times(index, rows)[0]
            for cells, *readings in zip(expected, *found, strict=True):
                assert cells.get(name) is ... or is_same(cells.get(name), *readings), name
        done += len(block)
    assert done == len(table)
