"""The same baskets give the same rules, however they are saved or held."""

import gzip
import io
import json
import random
import unicodedata
from collections import Counter

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

import streamlearn as sl
from streamlearn.errors import BadRowError, DataError, SettingsError
from streamlearn.models.rules import lines, tables
from tests.common.command import run

NAMES = ["whole milk", "rye bread", "café", "tea", "jam", "soda", "eggs"]
_rng = random.Random(0)
BASKETS = [_rng.sample(NAMES, _rng.randint(1, 5)) for _ in range(200)]
PURCHASES = [(f"o{number}", item) for number, basket in enumerate(BASKETS) for item in basket]
_rng.shuffle(PURCHASES)
ONE_HOT = pd.DataFrame([{name: name in basket for name in NAMES} for basket in BASKETS])
LONG = pd.DataFrame(PURCHASES, columns=["order_id", "product"])
BY_ORDER = {"basket": "order_id", "item": "product"}


def counts(X, **options):
    found = sl.rules(X, 0.001, **options)
    return found.n_baskets, {each.items: each.baskets for each in found.itemsets}


def text(separator=",", end="\n", cell=str, baskets=BASKETS):
    return "".join(separator.join(map(cell, basket)) + end for basket in baskets)


PADDED_FRAME = pd.DataFrame([basket + [None] * (5 - len(basket)) for basket in BASKETS])
PADDED = PADDED_FRAME.to_csv(index=False, header=False)
SAVED = {
    "commas": text(),
    "commas and spaces": text(" , "),
    "semicolons": text(";", "\r\n"),
    "tabs": text("\t"),
    "bars": text("|"),
    "spaces and quotes": text("  ", " \r\n", lambda item: f'"{item}"'),
    "quotes": text(cell=lambda item: f'"{item}"'),
    "each line in quotes": "".join(f'"{line}"\n' for line in text().splitlines()),
    "carriage returns": text(end="\r"),
    "blank lines, no last newline": "\n" + text(end=",\n\n").rstrip(),
    "repeats": text(baskets=[basket + basket[:1] for basket in BASKETS]),
    "notes and a title": "# March\nsep=,\nItems\n" + text(),
    "numbered": "TID,Items\n" + text(baskets=[[at, *each] for at, each in enumerate(BASKETS)]),
    **{
        f"an id, and a list parted by {mark}": f"TID,{name}\n"
        + text(baskets=[[at, f'"{mark.join(each)}"'] for at, each in enumerate(BASKETS)])
        for name, mark in [("Items", ","), ("goods", "; "), ("genres", "|")]
    },
    "joined": "".join(f"items\n{text(baskets=half)}" for half in (BASKETS[:99], BASKETS[99:])),
    "accents apart": unicodedata.normalize("NFD", text()),
    "padded": PADDED,
    "padded, with a header": "Item 1,Item 2,Item 3,Item 4,Item 5\n" + PADDED,
    "padded by pandas": PADDED_FRAME.to_csv(index=False),
    "padded by pandas, with its index": PADDED_FRAME.to_csv(),
    "byte-order mark": text().encode("utf-8-sig"),
    "UTF-16": text().encode("utf-16"),
    "Windows-1252": text().encode("cp1252"),
    "gzip": gzip.compress(text().encode()),
    "one-hot": ONE_HOT.to_csv(),
    "one-hot, under a title": "March\n\n" + ONE_HOT.to_csv(lineterminator=",\n"),
    "one-hot digits": ONE_HOT.astype(int).to_csv(index=False, sep=";"),
    "JSON objects": "".join(json.dumps({"items": basket}) + "\n" for basket in BASKETS),
    "JSON lists": "".join(json.dumps(basket) + "\n" for basket in BASKETS),
    "JSON flags": "".join(json.dumps(dict.fromkeys(basket, 1)) + "\n" for basket in BASKETS),
    "Python lists": pd.DataFrame({"id": range(200), "items": BASKETS}).to_csv(index=False),
}


@pytest.mark.parametrize("is_piped", [False, True])
@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_baskets_as_people_save_them(content, is_piped, tmp_path):
    content = content.encode() if isinstance(content, str) else content
    (path := tmp_path / "baskets.txt").write_bytes(content)
    assert counts(io.BytesIO(content) if is_piped else path) == counts(BASKETS)


HELD = {
    "sets": lambda: (map(set, BASKETS), {}),
    "accents apart": lambda: (
        [[unicodedata.normalize("NFD", i).replace(" ", "\xa0") for i in b] for b in BASKETS],
        {},
    ),
    "a series": lambda: (pd.Series(BASKETS), {}),
    "a Polars series": lambda: (pl.Series(BASKETS), {}),
    "padded": lambda: (PADDED_FRAME, {}),
    "padded, said so": lambda: (PADDED_FRAME, {"layout": "baskets"}),
    "padded Polars, said so": lambda: (pl.from_pandas(PADDED_FRAME), {"layout": "baskets"}),
    "one-hot": lambda: (ONE_HOT, {}),
    "one-hot Polars": lambda: (pl.from_pandas(ONE_HOT), {}),
    "one-hot reader": lambda: (pa.table(ONE_HOT).to_reader(30), {}),
    "one-hot batches": lambda: ((ONE_HOT[at : at + 50] for at in range(0, 200, 50)), {}),
    "quantities": lambda: (ONE_HOT * 3, {"layout": "one-hot"}),
    "dicts": lambda: ((dict.fromkeys(basket, True) for basket in BASKETS), {}),
    "a column of lists": lambda: (pl.DataFrame({"items": BASKETS}), {}),
    "a column of text": lambda: ({"a": text(", ").splitlines(), "b": [1] * 200}, {"item": "a"}),
    "long": lambda: (LONG, BY_ORDER),
    "long, two keys": lambda: (
        LONG.assign(day=LONG.order_id.str[:2], order_id="k" + LONG.order_id.str[2:]),
        {"basket": ["day", "order_id"], "item": "product"},
    ),
}


@pytest.mark.parametrize("held", HELD.values(), ids=HELD)
def test_baskets_as_programs_hold_them(held):
    X, options = held()
    assert counts(X, **options) == counts(BASKETS)


@pytest.mark.parametrize("kind", [np.array, sparse.csr_array, sparse.coo_matrix])
def test_a_matrix_of_flags_names_items_by_position(kind):
    numbered = [[NAMES.index(item) for item in basket] for basket in BASKETS]
    assert counts(kind(ONE_HOT.to_numpy())) == counts(numbered)


def test_libsvm_items_are_the_label_and_the_indices_that_are_not_zero(tmp_path):
    (path := tmp_path / "d.libsvm").write_text("1 3:1 7:0.5 9:0\n0 3:2\n")
    assert counts(path) == counts([["label=1", 3, 7], ["label=0", 3]])


@pytest.mark.parametrize("grouped_bytes", [1 << 24, 300, 20])
def test_rows_of_a_basket_may_lie_in_any_file(grouped_bytes, tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "GROUPED_BYTES", grouped_bytes)
    LONG[:300].to_csv(tmp_path / "a.csv.gz", index=False)
    LONG[300:].to_parquet(tmp_path / "b.parquet", index=False)
    assert counts(tmp_path, **BY_ORDER) == counts(BASKETS)


def test_a_long_table_is_not_silently_mined_by_row():
    message = run("rules", "-", stdin=LONG.to_csv(index=False), status=2).stderr
    assert "Pass --basket order_id and --item with one of 'product'" in message
    assert sl.rules(LONG, layout="table").n_baskets == len(LONG)
    with pytest.raises(BadRowError, match="row 2: column 'order_id' is empty"):
        sl.rules({"order_id": [1, None], "product": ["a", "b"]}, **BY_ORDER)


def test_many_chunks_and_files_keep_every_line(tmp_path, monkeypatch):
    monkeypatch.setattr("streamlearn.io.formats.decoding.CHUNK_BYTES", 7)
    monkeypatch.setattr(lines, "CHUNK_BYTES", 100)
    for name in "ab":
        (tmp_path / name).write_text("a title, to be skipped\nand another\n" + text())
    assert counts(tmp_path, skip_lines=2, threads=3) == counts(BASKETS * 2)


def test_a_table_gives_values_and_ranges(tmp_path):
    ages = list(range(100, 0, -1))
    frame = pd.DataFrame({"id": range(100), "age": ages, "kids": [0, 1] * 50})
    frame = frame.assign(gain=[0] * 80 + list(range(1, 21)), town=["Oslo", None] * 50)
    frame.to_csv(path := tmp_path / "people.csv", index=False)
    singles = {items[0]: n for items, n in counts(path, max_length=1)[1].items()}
    assert singles == {
        **dict.fromkeys(["age<=25", "25<age<=50", "50<age<=75", "age>75"], 25),
        **{"gain<=0": 80, "gain>0": 20, "kids=0": 50, "kids=1": 50, "town=Oslo": 50},
    }
    assert counts(frame) == counts(path)
    chosen = counts(frame, bins=2, categorical="gain", ignore=["town", "kids"])[1]
    assert (chosen["age>50",], chosen["gain=20",], ("kids=0",) in chosen) == (50, 1, False)


@pytest.mark.parametrize(
    ("content", "item"),
    [
        (b"town,pet\nOslo,cat,\nLima,dog,\nOslo,dog,\nRome,cat,\nRome,dog,\n", "town=Oslo"),
        (b"town,,pet\nOslo,x,cat\nLima,y,dog\n", "pet=cat"),
        (b"5.1,3.5,setosa\n4.9,3.5,setosa\n5.1,2.2,other\n", "3=setosa"),
    ],
)
def test_an_untidy_table_is_not_taken_for_baskets(content, item):
    assert (item,) in counts(io.BytesIO(content))[1]


@pytest.mark.parametrize(("value", "item"), [(True, "late"), ("x", "late=x")])
def test_a_key_that_comes_late_is_counted(value, item):
    rows = [{"early": value}] * 30_000 + [{"late": value}] * 5000
    assert counts(iter(rows))[1][item,] == 5000


def test_a_late_key_on_a_pipe_is_not_lost_in_silence():
    content = b'{"early": 1, "%b": 0}\n' % (b"x" * 200) * 50_000 + b'{"late": 1}\n' * 5000
    with pytest.raises(DataError, match="'late' first came after"):
        sl.rules(io.BytesIO(content))


def test_answers_to_numbered_questions_keep_their_columns():
    answers = {"item1": ["yes", "no"], "item2": ["yes", "no"], "item3": ["no", None]}
    assert counts(answers)[1]["item1=yes", "item2=yes", "item3=no"] == 1


def test_equal_cells_of_a_table_without_a_header_stay_apart():
    rows = [["y", "y", "n"], ["y", "n", "n"], ["n", "y", "y"]]
    expected = Counter((f"{c + 1}={cell}",) for row in rows for c, cell in enumerate(row))
    assert counts(io.BytesIO(text(baskets=rows).encode()), max_length=1)[1] == expected


@pytest.mark.parametrize(
    "content",
    [
        b"1 2\n3 4\n3 5\n",
        b"a,b\nb,c\nc,a\n",
        b"7,9\n1,2\n1,3,4\n",
        b"a,b\na,b\nc,d\n",
        b"item1,item2\nitem2\nitem3\n",
        b"item7\nitem1,item2\n",
    ],
)
def test_a_first_basket_is_not_taken_for_a_header(content):
    expected = [line.replace(",", " ").split() for line in content.decode().splitlines()]
    assert counts(io.BytesIO(content)) == counts(expected)


def test_bad_rows_stop_the_run_or_are_counted():
    content = 'a,b\n\nb\n"a,c\nb,c,d\n'
    assert "stdin:4: a quote opens" in run("rules", "-", stdin=content, status=1).stderr
    done = run("rules", "-", "--skip-bad-rows", stdin=content)
    assert "skipped 1 bad row" in done.stderr
    assert "in 3 baskets" in done.stderr
    flags = {"a": [1, 1, 0], "b": ["1", "maybe", "1"]}
    with pytest.raises(BadRowError, match="row 2: expected a count, true or false in column 'b'"):
        sl.rules(flags, layout="one-hot")
    assert counts(flags, layout="one-hot", skip_bad_rows=True) == counts([["a", "b"], ["b"]])


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (b"1 2 3\n" * 30 + b"1 2,5 3\n", "cannot tell whether spaces or commas"),
        (b"a,b\n" * 9 + b"\0\0a\n", "input:10: this line has a NUL"),
        (b"a,b\n" + b"".join(b"w%d,w%d\n" % (i, i + 1) for i in range(20)), "header or a basket"),
        (b",,\n,,\n", "holds no baskets"),
        (b"1 |f a b\n", "VW text has no items"),
        ([], "holds no baskets"),
        ([["a"], "bc"], "row 2: expected a list of items"),
        ([[["a"]]], "row 1: expected an item"),
    ],
)
def test_what_cannot_be_baskets_is_refused(X, message):
    with pytest.raises((DataError, SettingsError), match=message):
        sl.rules(io.BytesIO(X) if isinstance(X, bytes) else X)


@pytest.mark.parametrize("mark", [",", ";", "|", " "])
def test_a_named_column_of_lists_is_split_at_its_own_mark(mark):
    baskets = [[item.replace(" ", "_") for item in basket] for basket in BASKETS]
    frame = pd.DataFrame({"size": list(map(len, baskets)), "goods": list(map(mark.join, baskets))})
    assert counts(frame, item="goods") == counts(baskets)


def test_lists_that_all_differ_are_not_taken_for_keys():
    baskets = [[f"p{3 * at + k}" for k in range(1 + at % 3)] + ["tea"] for at in range(200)]
    frame = pd.DataFrame({"TID": range(200), "Items": list(map(",".join, baskets))})
    assert counts(frame) == counts(baskets)


def test_a_table_splits_answers_with_several_choices_but_not_places():
    places = [f"town{at % 9}, land{at % 2}" for at in range(len(BASKETS))]
    frame = pd.DataFrame({"place": places, "likes": list(map(";".join, BASKETS))})
    found = counts(frame)[1]
    assert found["likes=tea",] == sum("tea" in basket for basket in BASKETS)
    assert found["place=town0, land0",] == places.count("town0, land0")
    assert counts(frame, categorical="likes")[1]["likes=tea",] == BASKETS.count(["tea"])


def test_ids_with_no_header_are_refused_with_advice_that_works():
    in_runs = text(baskets=sorted(PURCHASES)).encode()
    with pytest.raises(DataError, match="header=False, basket=1, item=2"):
        counts(io.BytesIO(in_runs))
    assert counts(io.BytesIO(in_runs), header=False, basket=1, item=2) == counts(BASKETS)
    listed = text("\t", baskets=[(f"T{at}", ",".join(each)) for at, each in enumerate(BASKETS)])
    with pytest.raises(DataError, match="header=False, item=2"):
        counts(io.BytesIO(listed.encode()))
    assert counts(io.BytesIO(listed.encode()), header=False, item="2") == counts(BASKETS)


@pytest.mark.parametrize("names", [("user", "item"), ("Member_number", "itemDescription")])
def test_a_buyer_who_recurs_beside_products_is_refused(names):
    with pytest.raises(SettingsError, match=f"basket='{names[0]}'"):
        counts(pd.DataFrame(PURCHASES, columns=names))


def test_a_rare_first_basket_is_not_taken_for_a_header():
    pairs = [basket[:2] for basket in BASKETS if basket[1:]]
    with pytest.raises(DataError, match="header or a basket"):
        counts(io.BytesIO(text(baskets=[["caviar", "truffles"], *pairs]).encode()))
    assert counts(np.array(pairs)) == counts(pairs)


def test_lists_of_flags_and_of_narrow_floats_read_as_their_matrices_do():
    assert counts(ONE_HOT.to_numpy().tolist()) == counts(ONE_HOT.to_numpy())
    assert counts([np.float32([1, 2, np.nan])]) == counts([[1, 2]])


def test_an_empty_column_changes_no_item_and_a_header_alone_is_no_basket():
    rows = [[at, f'"{",".join(basket)}"', ""] for at, basket in enumerate(BASKETS)]
    assert counts(io.BytesIO(f"TID,Items,\n{text(baskets=rows)}".encode())) == counts(BASKETS)
    with pytest.raises(DataError, match="no baskets"):
        counts(io.BytesIO(b"TID,Items\n"))


def test_a_lone_line_is_not_taken_for_a_basket_unless_the_layout_says_so(tmp_path):
    (path := tmp_path / "a.csv").write_text("plan,city,amount\n")
    assert "may be a header with no rows" in run("rules", path, status=1).stderr
    assert "in 1 basket" in run("rules", path, "--layout", "baskets").stderr
