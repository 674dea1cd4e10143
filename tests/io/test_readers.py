import bz2
import csv
import datetime as dt
import gzip
import io
import json
import lzma

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamlearn.errors import BadRowError, DataError
from streamlearn.features.inference import infer_schema
from streamlearn.io.block import strings_table
from streamlearn.io.formats import decoding
from streamlearn.io.formats import text as text_format
from streamlearn.io.options import ReadOptions
from streamlearn.io.output import Coded, CsvWriter, Kept
from streamlearn.io.source import Source

NAMES = ["city", "price", "day"]
CITIES = ["Zürich", "Oslo", "Lima"] * 10
PRICES = [1000.25 * i for i in range(30)]
DAYS = [dt.datetime(2024, 1 + i % 12, 1 + i % 28, tzinfo=dt.UTC) for i in range(30)]


def table(separator=",", price=str, day="%Y-%m-%d", names=NAMES):
    rows = [[c, price(p), d.strftime(day)] for c, p, d in zip(CITIES, PRICES, DAYS, strict=True)]
    return "".join(separator.join(row) + "\n" for row in [names, *rows] if row)


def source(tmp_path, content, name="data.csv", **options):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return Source(tmp_path / name, ReadOptions(**options))


def column(source, name, reader="strings"):
    return [cell for block in source.blocks() for cell in getattr(block, reader)(name)]


def assert_is_the_table(source, names=NAMES):
    assert column(source, names[0]) == CITIES
    assert column(source, names[1], "numbers") == PRICES
    assert column(source, names[2], "times") == [day.timestamp() for day in DAYS]


def european(price):
    return f"{price:,.2f}".translate(str.maketrans(".,", ",."))


AS_SAVED = {
    "clean": table(),
    "tabs": table("\t"),
    "bars": table("|"),
    "decimal commas": table(";", european),
    "thousands": table(price='"{:,.2f}"'.format),
    "currency": table(price="${}".format),
    "exponents": table(price="{:.10e}".format),
    "spaces and quotes": table(", ", price='"{}"'.format),
    "BOM and CRLF": "\ufeff" + table().replace("\n", "\r\n"),
    "old Mac": table().replace("\n", "\r"),
    "UTF-16": table("\t").encode("utf-16"),
    "Windows-1252": table().encode("cp1252"),
    "empty rows": table().replace("\nOslo", "\n\n  \n,,\nOslo"),
    "no last newline": table().rstrip(),
    "title": "Sales report\nMade on:,Monday\n\n" + table(),
    "padded title": "Sales report;;\n;;\n" + table(";"),
    "Excel's hint": "sep=;\n" + table(";"),
    "joined": table().replace("\nLima", "\n\ufeffCity,price,day\nLima"),
    "capitals": table(names=["CITY", "Price ", "Day"]),
    "ends in separators": table().replace("\n", ",\n").replace("day,", "day"),
    "day first": table(day="%d/%m/%Y"),
    "month first": table(day="%m/%d/%y"),
    "dotted": table(day="%d.%m.%Y"),
    "dotted, short": table(day="%d.%m.%y"),
    "weekday": table(day='"%A, %B %d, %Y"'),
    "as in mail": table(day='"%a, %d %b %Y 00:00:00 GMT"'),
    "currency code": table(price="USD {}".format),
    "both decimal marks": table(";", lambda price: european(price) if price > 2e4 else str(price)),
    "month names": table(day='"%B %d, %Y"'),
    "zone": table(day="%Y-%m-%dT05:30:00+05:30"),
    "clock": table(day="%d %b %Y 12:00 AM"),
    "gzip": gzip.compress(table().encode()),
    "xz": lzma.compress(table().encode()),
    "bzip2": bz2.compress(table().encode("utf-16")),
}


@pytest.mark.parametrize("way", AS_SAVED)
def test_a_file_as_people_save_it_reads_as_the_clean_one(tmp_path, way):
    assert_is_the_table(source(tmp_path, AS_SAVED[way]))


@pytest.mark.parametrize("separator", [",", ";"])
def test_columns_without_a_header_are_numbered(tmp_path, separator):
    price = european if separator == ";" else str
    assert_is_the_table(source(tmp_path, table(separator, price, names=[])), ["1", "2", "3"])


def test_json_lines_and_parquet_hold_the_same_table(tmp_path):
    rows = [
        {"city": c, "sale": {"price": p}, "day": d.date()}
        for c, p, d in zip(CITIES, PRICES, DAYS, strict=True)
    ]
    lines = "".join(json.dumps(row, default=str) + "\n" for row in rows)
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "data", row_group_size=7)
    for one in source(tmp_path, lines, "lines"), Source((tmp_path / "data").as_uri()):
        assert_is_the_table(one, ["city", "sale.price", "day"])


def test_literal_quotes_in_two_cells_of_a_tsv_do_not_join_them(tmp_path):
    text = "word\ttag\tn\n" + 'a\tDT\t1\n"\t"\t2\n"b\tc"\tNN\t3\n' * 3
    assert column(source(tmp_path, text, "data.tsv"), "word") == ["a", '"', "b\tc"] * 3


@pytest.mark.parametrize("name", ["", "Unnamed: 0", "__index_level_0__"])
def test_the_index_of_some_rows_of_a_frame_is_no_feature(tmp_path, name):
    text = f"{name},x\n" + "".join(f"{7 * i},{i % 3}\n" for i in range(30))
    assert infer_schema(source(tmp_path, text).sample()).names() == ["x"]


def test_a_folder_is_its_data_files_in_order(tmp_path):
    for name, text in {"b.csv": "y,x\n0,2\n", "a.csv": "x,y\n1,0\n", "_SUCCESS": "?"}.items():
        (tmp_path / name).write_text(text)
    assert column(Source(tmp_path), "x", "numbers") == [1, 2]


CELLS = st.text(alphabet='ab",\n\\é😀 ', max_size=6).map(lambda text: f"<{text}>")


@settings(max_examples=60, deadline=None)
@given(st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=20), st.integers(1, 40))
def test_what_the_standard_library_writes_is_read_back_however_it_is_cut(rows, chunk_bytes):
    csv.writer(as_csv := io.StringIO()).writerows([("x", "y"), *rows])
    as_json = "".join(json.dumps({"x": x, "y": y}) + "\n" for x, y in rows)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(decoding, "CHUNK_BYTES", chunk_bytes)
        for text in as_csv.getvalue(), as_json:
            options = ReadOptions(charset="utf-8", header=True)
            blocks = list(Source(io.BytesIO(text.encode()), options, ["x"]).blocks())
            assert [r for b in blocks for r in zip(*map(b.strings, "xy"), strict=True)] == rows


def test_quotes_in_a_tsv_may_be_literal(tmp_path):
    texts = ['"so it begins', "middle", 'and ends"', '"a" and "b"', '5" disk']
    content = "".join(f"ham\t{text}\n" for text in texts)
    assert column(source(tmp_path, content, "mail.tsv"), "2") == texts


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("1", "expected 2 cells, found 1"),
        ("1,2,3", "expected 2 cells, found 3"),
        ("x,12kg", "expected a number in column 'b', found '12kg'"),
        ("x,inf", "found 'inf'"),
        ('x,"1,5"', "decimal=','"),
        ('x,"3', "never closes"),
    ],
)
def test_a_bad_row_stops_the_pass_at_its_line_or_is_counted(tmp_path, row, message):
    content = 'a,b\n"two\nlines",1\n\n' + "x,2\n" * 20 + row + "\n"
    good = []
    with pytest.raises(BadRowError, match=f"(?s)data.csv:25: .*{message}"):
        good.extend(n for block in source(tmp_path, content).blocks() for n in block.numbers("b"))
    assert good == [1] + [2] * 20
    skipping = source(tmp_path, content, skip_bad_rows=True)
    assert column(skipping, "b", "numbers") == good
    assert skipping.n_skipped == 1


@pytest.mark.parametrize(
    ("content", "reader", "option", "expected"),
    [
        ("a;b\nx;1.234\n", "numbers", {"decimal": ","}, 1234),
        ("a\tb\nx\t1,234\n", "numbers", {"decimal": ","}, 1.234),
        ("a,b\nx,01/02/1970\n", "times", {"date_order": "mdy"}, 86400),
    ],
)
def test_an_ambiguous_cell_names_the_option_that_settles_it(
    tmp_path, content, reader, option, expected
):
    with pytest.raises(BadRowError, match="{}={!r}".format(*min(option.items()))):
        column(source(tmp_path, content), "b", reader)
    assert column(source(tmp_path, content, **option), "b", reader) == [expected]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no rows"),
        ("a,b\n1,2\n3,4\n5,6\nTotal,12\n", ":5: this row holds totals"),
        ("x,y\n1,2\n", "no column 'b' among 'x', 'y'"),
        (gzip.compress(table().encode() * 99)[:-30], "cut short"),
        ("a,b\n1,2\n".encode("utf-16-le"), "charset='utf-16-le'"),
        (b"PK\3\4 and so on", "save it as CSV"),
        (b"PAR1 and no more", "Parquet"),
        ('{"b": 1}\n{"b": 2\n', ":2: expected one JSON object"),
    ],
)
def test_unusable_input_is_refused_with_its_cause(tmp_path, content, message):
    with pytest.raises(DataError, match=message):
        column(source(tmp_path, content, "data"), "b")


def test_windows_text_is_recognised_far_into_a_file(tmp_path):
    content = ("a,b\n" + "1,plain\n" * 200_000 + "2,Zürich\n").encode("cp1252")
    assert column(source(tmp_path, content), "b")[-1] == "Zürich"


def test_a_category_has_one_name_however_it_is_spelled(tmp_path):
    cells = ["3", "3.0", "3.00", "02139", "2139", "2.50", "TRUE", "true", "NA", "?", "", "1.2.3"]
    [block] = source(tmp_path, "a,b\n" + "".join(f"x,{cell}\n" for cell in cells)).blocks()
    codes, names = block.categories("b")
    assert names == ["3", "02139", "2139", "2.5", "true", "1.2.3"]
    assert codes.tolist() == [0, 0, 0, 1, 2, 3, 4, 4, -1, -1, -1, 5]


@given(st.datetimes())
def test_dates_agree_with_the_standard_library(moment):
    seconds, _ = strings_table([moment.isoformat()]).times(0, np.zeros(1, np.uint32))
    expected = (moment - dt.datetime(1970, 1, 1)).total_seconds()
    assert seconds[0] == pytest.approx(expected, abs=1e-4)  # a double's step in the year 9999


def test_the_kind_of_each_column_is_inferred(tmp_path):
    cells = {
        "row_id": ("ignored", lambda i: i),
        "session": ("ignored", lambda i: f"s{i * 7919:x}"),
        "userId": ("categorical", lambda i: i % 9),
        "post": ("categorical", lambda i: f"{2139 + i % 5:05}"),
        "age": ("numeric", lambda i: i % 40 or "?"),
        "size": ("mixed", lambda i: i if i % 5 else "unknown"),
        "gaps": ("numeric", lambda i: i / 3 if i % 5 else ["na", "NAN", ".", "Null"][i % 4]),
        "mostly unknown": ("mixed", lambda i: "unknown" if i % 3 else i),
        "soon names": ("mixed", lambda i: i / 7 if i < 40 else f"n{i}"),
        "seat": ("categorical", lambda i: i % 80 if i < 30 else f"A{i % 60}"),
        "seen": ("date", lambda i: f"2024-03-{1 + i % 28:02} 10:00"),
        "body": ("text", lambda i: f"call me on {i} now"),
        "tags": ("list", lambda i: json.dumps(["a", f"b{i % 3}"])),
        "place": ("vector", lambda i: json.dumps([i / 7, 0.5])),
    }
    rows = [[cell(i) for _, cell in cells.values()] for i in range(100)]
    csv.writer(text := io.StringIO()).writerows([list(cells), *rows])
    schema = infer_schema(source(tmp_path, text.getvalue()).sample())
    assert {f.name: f.kind for f in schema.fields} == {n: kind for n, (kind, _) in cells.items()}


@pytest.mark.parametrize("format", ["csv", "gz", "parquet"])
def test_the_sample_is_bounded_and_spans_the_file(tmp_path, monkeypatch, format):
    monkeypatch.setattr("streamlearn.io.source.SAMPLE_BYTES", 1 << 17)
    monkeypatch.setattr(text_format, "SEEK_FROM_BYTES", 0)
    monkeypatch.setattr(decoding, "CHUNK_BYTES", 1 << 14)
    monkeypatch.setattr("streamlearn.io.formats.arrow.BLOCK_CELLS", 1 << 12)
    text = ("x\n" + "\n".join(map(str, range(10**6, 10**6 + 300_000)))).encode()
    (tmp_path / "csv").write_bytes(text)
    (tmp_path / "gz").write_bytes(gzip.compress(text, 1))
    pq.write_table(pa.table({"x": np.arange(300_000) + 10**6}), tmp_path / "parquet")
    numbers = Source(tmp_path / format).sample().numbers("x") - 10**6
    assert 1000 < len(numbers) < 40_000
    assert np.quantile(numbers, [0.1, 0.5, 0.9]) == pytest.approx([3e4, 15e4, 27e4], abs=2e4)


def test_written_rows_read_back_and_hold_no_formulas(tmp_path):
    [block] = source(tmp_path, 'a,b\n1,"x,""y"""\n2,NA\n3,=1+1\n4,-5\n', header=True).blocks()
    reals = np.array([0.1, -1234.5678, 3e-12, np.nan])
    writer = CsvWriter(file := io.BytesIO(), ["b", "@class", "real"])
    writer.write([Kept(block, "b"), Coded(np.array([1, 0, 0, 1]), ["no", "yes"]), reals])
    assert list(csv.reader(io.StringIO(file.getvalue().decode()))) == [
        ["b", "'@class", "real"],
        ['x,"y"', "yes", "0.1"],
        ["NA", "no", "-1234.5678"],
        ["'=1+1", "no", "3e-12"],
        ["-5", "yes", ""],
    ]


@pytest.mark.parametrize("header", ["", "\ufeff", "title\n\nx,y\n"])
@pytest.mark.parametrize("end", ["", "\n"])
def test_a_plain_file_is_shuffled_in_place_and_every_row_comes_once(
    tmp_path, monkeypatch, header, end
):
    monkeypatch.setattr(text_format, "SEEK_FROM_BYTES", 0)
    count = 60_000
    lines = [f'{i},"{"long " * (900 if i % 9000 == 5 else i % 3)}"' for i in range(count)]
    shuffled = source(tmp_path, header + "\n".join(lines) + end).shuffled(seed=1)
    name = "x" if "x" in header else "1"
    blocks = list(shuffled.map(lambda block: block.numbers(name), max_rows=1000))
    order = np.concatenate(blocks)
    assert sorted(order) == list(range(count))
    assert abs(np.corrcoef(order[1:], order[:-1])[0, 1]) < 0.02
    rare = np.flatnonzero(order >= 0.997 * count) / count  # less than one stretch
    assert np.histogram(rare, 3, (0, 1))[0].min() > len(rare) / 6


@pytest.mark.parametrize("cell", ["€", "\u200bname", "\xadx"])
def test_valid_utf8_is_never_taken_for_another_character_set(tmp_path, cell):
    text = "a,b\n" + f"1,{cell}\n2,plain words\n" * 100
    assert column(source(tmp_path, text), "b")[0] == cell


def test_a_quote_that_never_closes_costs_only_its_own_row(tmp_path):
    rows = [f"{n},Oslo\n" if n != 300 else '300,"Oslo\n' for n in range(600)]
    read = source(tmp_path, "n,city\n" + "".join(rows), skip_bad_rows=True)
    found = np.concatenate(list(read.map(lambda block: block.numbers("n"))))
    assert found.tolist() == [n for n in range(600) if n != 300]
    assert read.n_skipped == 1
