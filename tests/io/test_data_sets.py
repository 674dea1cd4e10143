"""Which files of a folder are read, with which columns, and in which formats."""

import datetime
import gzip
import json
import os
import struct
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import feather, orc

import streamlearn as sl
from streamlearn.errors import DataError
from streamlearn.io.options import ReadOptions
from streamlearn.io.source import Source
from tests.common.command import run

pytestmark = pytest.mark.usefixtures("in_tmp")
zstd = import_module("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd")


def write(files):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)


def column(source, name, **options):
    blocks = Source(source, ReadOptions(**options), [name]).blocks()
    return [cell for block in blocks for cell in block.strings(name)]


def sales(rows=600):
    rng = np.random.default_rng(3)
    table = pd.DataFrame({"store": rng.choice(["a", "b/c"], rows), "x": rng.normal(size=rows)})
    return table.assign(y=10 * (table.store == "a") + table.x)


def test_only_notes_and_markers_are_skipped_and_they_are_listed():
    data = ["license.csv", "license=de/0.csv", "license_sales.csv", "licensed/0.csv"]
    data += ["readme.csv", "readmes/0.csv", "_day=1/0.csv", "licenses.txt"]
    others = ["LICENSE", "LICENSE-MIT.txt", "README", "_SUCCESS", "_temporary/0.csv", ".0.csv.crc"]
    write({f"d/{name}": f"name,y\n{name},1\n" for name in data + others})
    assert column("d", "name") == sorted(data)
    said = run("describe", "d", "--list-files").stderr
    assert all(f"reading d/{name}\n" in said for name in data)
    assert all(f"skipping d/{name} (not data)\n" in said for name in others)
    assert "read 8 files and skipped 6: " in run("describe", "d").stderr


def test_a_file_is_read_once_however_many_links_lead_to_it():
    write({"d/day=1/0.csv": "x,y\n1,1\n", "elsewhere/0.csv": "x,y\n2,2\n"})
    for link, target in [("current", "day=1"), ("day=1/up", ".."), ("z", "../elsewhere")]:
        os.symlink(target, f"d/{link}")
    for inputs in "d", "d/*", ["d/current", "d/day=1", "d/z"]:
        assert column(inputs, "x") == ["1", "2"]
        assert column(inputs, "day") == ["1", ""]
    assert column(["d/z/0.csv", "d/z/0.csv"], "x") == ["2", "2"]


def test_a_glob_stands_for_its_files_in_natural_order():
    write({f"d/part-{k}.csv": f"x,y\n{k},0\n" for k in (1, 2, 10)} | {"d/e/3.csv": "x,y\n3,0\n"})
    write({"[1].csv": "x,y\n4,0\n", "d/_SUCCESS": "done"})
    assert column("d/*.csv", "x") == ["1", "2", "10"]
    assert column("d/**/*", "x") == ["3", "1", "2", "10"]
    assert column("[1].csv", "x") == ["4"]
    with pytest.raises(FileNotFoundError):
        column("d/*.tsv", "x")


@pytest.mark.parametrize("format", ["parquet", "csv", "ipc"])
def test_hive_folders_are_columns(format):
    import pyarrow.dataset as ds

    table = sales()
    ds.write_dataset(
        pa.table(table),
        "run=1/d",
        format=format,
        partitioning=["store"],
        partitioning_flavor="hive",
    )
    model = sl.LinearRegressor().fit("run=1/d", label="y")
    assert sorted(model.schema_.names()) == ["store", "x"]
    assert model.score(table[["store", "x"]], table.y) > 0.99
    [one] = Path("run=1/d/store=a").iterdir()
    np.testing.assert_allclose(model.predict(one), table.y[table.store == "a"], atol=0.5)


def test_a_partition_may_be_null_or_the_label_and_a_files_own_column_wins():
    write({f"d/month={m}/0.jsonl": '{"x": 1}\n' for m in (10, 2, "__HIVE_DEFAULT_PARTITION__")})
    write({"d/month=3/0.csv": "x,month\n1,March\n"})
    assert column("d", "month") == ["2", "March", "10", ""]


@pytest.mark.parametrize("suffix", ["csv", "parquet", "jsonl"])
def test_the_columns_are_those_of_all_the_files(suffix):
    os.mkdir("d")
    table = sales(4000)
    for k in range(40):  # only the second has the store
        part = table[:1000] if k == 1 else table[1000 + 50 * k :][:50].drop(columns="store")
        if suffix == "jsonl":
            part.to_json(f"d/{k}.jsonl", orient="records", lines=True)
        else:
            getattr(part, f"to_{suffix}")(f"d/{k}.{suffix}", index=False)
    assert sl.describe("d").columns["store"].missing == 39 * 50
    model = sl.TreeRegressor().fit("d", label="y")
    assert np.std(model.predict("d")[50:1050] - table.y[:1000]) < 1  # 5 without the store


def test_a_file_may_not_lack_a_column_that_training_always_had():
    table = sales()
    model = sl.LinearRegressor().fit(table[["store", "x"]], table.y)
    write({"d/0.csv": "store,x,id\na,1,1\n", "d/1.csv": "x,id\n1,2\n"})
    with pytest.raises(DataError, match=r"1\.csv: no column 'store'"):
        model.predict("d")


def test_trees_learn_from_many_sorted_files_as_from_one():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": np.sort(rng.uniform(0, 60, 20_000))})
    table["y"] = np.sin(table.x) + rng.normal(0, 0.1, len(table))
    write({f"d/{k}.csv": table[100 * k :][:100].to_csv(index=False) for k in range(200)})
    model = sl.TreeRegressor().fit("d", label="y")
    assert np.sqrt(np.mean((model.predict(table[["x"]]) - table.y) ** 2)) < 0.14


def test_a_category_is_not_all_different_for_being_spread_over_files():
    write(
        {f"d/{k}.csv": "shop,y\n" + "".join(f"s{i},{i}\n" for i in range(1500)) for k in range(3)}
    )
    assert Source("d").sample().distinct_share("shop") == pytest.approx(1 / 3)


@pytest.mark.parametrize("at", [0, 1, 2])
def test_an_empty_compressed_part_has_no_rows(at):
    write(
        {f"d/{k}.csv.gz": gzip.compress(b"" if k == at else b"x,y\na,1\nb,2\n") for k in range(3)}
    )
    assert sl.describe("d").rows == 4
    assert "4 baskets" in run("rules", "d", "--layout", "table").stderr
    with pytest.raises(DataError, match="holds no rows"):
        column(f"d/{at}.csv.gz", "x")


def test_a_file_that_is_cut_while_it_is_read_stops_the_run():
    write({"a.csv": "x,y\n" + "1.5,2.5\n" * 1_500_000})
    blocks = Source("a.csv", ReadOptions(threads=1)).blocks()
    next(blocks)
    os.truncate("a.csv", 4 + 8 * 1_200_000)
    with pytest.raises(DataError, match=r"a\.csv: the file shrank"):
        list(blocks)


def test_a_delta_table_gives_its_current_rows(monkeypatch):
    from deltalake import DeltaTable, write_deltalake

    old = pa.table({"x": [1, 2], "shop": ["a b", "c"]})
    write_deltalake("lake/t", old, partition_by=["shop"])
    new = pa.table({"x": [3, 4, 5, 6], "shop": ["a b", "a b", "c%", None]})
    write_deltalake("lake/t", new, partition_by=["shop"], mode="overwrite")
    DeltaTable("lake/t").delete("x = 4")
    for source in "lake/t", "lake", "lake/t/*/*.parquet":
        rows = zip(column(source, "x"), column(source, "shop"), strict=True)
        assert sorted(rows) == [("3", "a b"), ("5", "c%"), ("6", "")]
    assert column("lake/t/shop=a%20b", "x") == ["3"]
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(DataError, match=r"Delta table(?s:.*)streamlearn\[delta\]"):
        column("lake/t", "x")


def test_a_delta_table_whose_files_do_not_show_its_rows_is_refused():
    from deltalake import write_deltalake

    write_deltalake("t", pa.table({"x": [1]}))
    features = {"readerFeatures": ["deletionVectors"], "writerFeatures": ["deletionVectors"]}
    protocol = {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}}
    write({f"t/_delta_log/{1:020}.json": json.dumps(protocol)})
    with pytest.raises(DataError, match="deletionVectors"):
        column("t", "x")


@pytest.mark.parametrize("source", ["t", "t/data", "t/data/*.csv"])
@pytest.mark.parametrize(
    ("kind", "log"), [("Iceberg", "t/metadata/v1.metadata.json"), ("Hudi", "t/.hoodie/1.commit")]
)
def test_other_tables_with_logs_are_refused(kind, log, source):
    write({log: "{}", "t/data/0.csv": "x\n1\n"})
    with pytest.raises(DataError, match=kind):
        column(source, "x")


def arrow_stream(table, name):
    with pa.ipc.new_stream(name, table.schema) as writer:
        writer.write_table(table, 250)


def csv_as(compress):
    return lambda table, name: write(
        {name: compress(table.to_pandas().to_csv(index=False).encode())}
    )


def long_zstd(data):
    packer = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: 29})
    return packer.compress(data) + packer.flush()


def parallel_zstd(data):
    frames = zstd.compress(data[:1000]), zstd.compress(data[1000:])
    return b"".join(struct.pack("<3I", 0x184D2A50, 4, len(frame)) + frame for frame in frames)


WRITERS = {
    "feather": lambda table, name: feather.write_feather(table, name, chunksize=250),
    "stream": arrow_stream,
    "orc": orc.write_table,
    "lz4": csv_as(
        lambda data: b"".join(pa.compress(d, "lz4", True) for d in (data[:99], data[99:]))
    ),
    "long": csv_as(long_zstd),
    "pzstd": csv_as(parallel_zstd),
    "excel": lambda table, name: table.to_pandas().to_excel(
        Path(name), index=False, engine="openpyxl"
    ),
}


@pytest.mark.parametrize("format", WRITERS)
def test_a_format_is_known_by_its_content_and_damage_is_reported(format):
    table = sales().round(6)
    table.to_csv("plain.csv", index=False)
    WRITERS[format](pa.table(table), "data")
    found, expected = (sl.LinearRegressor().fit(name, label="y") for name in ("data", "plain.csv"))
    np.testing.assert_allclose(found.predict("data"), expected.predict("plain.csv"), atol=1e-5)
    os.truncate("data", os.path.getsize("data") - 100)
    with pytest.raises(DataError, match=r"^data: "):
        column("data", "x")


def test_text_that_starts_like_orc_is_text():
    write({"a": "ORCID,y\n7,1\n"})
    assert column("a", "ORCID") == ["7"]


def test_a_workbook_gives_its_first_sheet_or_a_named_one(monkeypatch):
    from openpyxl import Workbook

    book = Workbook()
    for row in [
        ["Sales; all"],
        [],
        ["day", "n", "code"],
        *[[datetime.date(2024, 1, 2), 1.234, "007"]] * 3,
    ]:
        book.active.append(row)
    book.create_sheet("empty")
    for row in [["n"], [5]]:
        (book["other"] if "other" in book else book.create_sheet("other")).append(row)
    book.save("a.xlsx")
    assert [column("a.xlsx", name)[0] for name in ("day", "n", "code")] == [
        "2024-01-02",
        "1.234",
        "007",
    ]
    assert column("a.xlsx", "n", sheet="other") == ["5"]
    for sheet, message in ("empty", "holds no rows"), ("lost", "no sheet 'lost'.*'other'"):
        with pytest.raises(DataError, match=message):
            column("a.xlsx", "n", sheet=sheet)
    monkeypatch.setitem(sys.modules, "python_calamine", None)
    with pytest.raises(DataError, match=r"streamlearn\[excel\]"):
        column("a.xlsx", "n")


@pytest.mark.parametrize(
    "start",
    ["1\t1:0.5\t2:1\n", "1\n", "1 \r\n", "\n\n1 1:2\n", "1 1:1E-3\n", "1  qid:3\t1:2 3:4\n"],
)
def test_libsvm_is_known_under_any_name(start):
    write({"a.txt": start + "-1 1:1 2:3\n"})
    assert column("a.txt", "label") == ["1", "-1"]


@pytest.mark.parametrize("name", ["a.svm", "a.txt"])
@pytest.mark.parametrize("text", ["1,3 1:1 2:1\n2 1:1\n", "2 1:1\n" * 50 + "1,3,4\t1:1\n"])
def test_multilabel_libsvm_is_refused(name, text):
    write({name: text})
    with pytest.raises(DataError, match="multilabel"):
        sl.LinearRegressor().fit(name)


@pytest.mark.parametrize("count", [5, 30, 1000])
def test_rules_do_not_take_a_headerless_table_of_integers_for_baskets(count):
    rng = np.random.default_rng(0)
    np.savetxt("table.csv", rng.integers([18, 0, 900], [80, 2, 9000], (count, 3)), "%d", ",")
    assert "--layout table" in run("rules", "table.csv", status=1).stderr


def test_rules_take_numbered_items_of_one_width_for_baskets():
    rng = np.random.default_rng(0)
    np.savetxt("a.csv", [rng.permutation(12)[:3] for _ in range(100)], "%d", ",")
    assert "a basket a line" in run("rules", "a.csv").stderr


def test_long_rows_are_not_shuffled_by_seeking(monkeypatch):
    monkeypatch.setattr("streamlearn.io.formats.text.SEEK_FROM_BYTES", 1000)
    write({f"{n}.csv": "y,body\n" + f"1,{'word ' * n}\n" * 50 for n in (20, 20_000)})
    assert Source("20.csv").shuffled(0)
    assert Source("20000.csv").shuffled(0) is None


@pytest.mark.parametrize("command", [["train", "--label", "y", "-o", "model.sl"], ["rules"]])
def test_a_command_names_the_sheets_that_it_did_not_read(command):
    with pd.ExcelWriter("a.xlsx") as book:
        for name in "May", "June":
            frame = pd.DataFrame({"x": np.arange(40) / 7, "y": [*"ab"] * 20})
            frame.to_excel(book, sheet_name=name, index=False)
    assert run(*command, "a.xlsx").stderr.count("read the sheet 'May' and not 'June'") == 1
    assert "read the sheet" not in run(*command, "a.xlsx", "--sheet", "May").stderr
