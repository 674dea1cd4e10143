"""Some forms of input take a quicker path, which must give what the general one does."""

from itertools import chain, pairwise

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import streamlearn as sl
from streamlearn.errors import BadRowError, DataError
from streamlearn.io.formats import arrow
from streamlearn.io.locations import Listing
from streamlearn.io.memory import source as memory
from streamlearn.io.memory.arrow_rows import RowTaker
from streamlearn.io.memory.containers import in_memory, table_of
from streamlearn.io.options import ReadOptions
from streamlearn.models.base.predictors import Classifier, Regressor
from tests.common.learners import LEARNERS, table

SUPERVISED = [name for name in LEARNERS if isinstance(LEARNERS[name].model, Classifier | Regressor)]


@pytest.mark.parametrize("name", SUPERVISED)
def test_a_few_rows_get_the_answers_that_a_table_does(name):
    model, task = LEARNERS[name].model, LEARNERS[name].task
    model = type(model)(**model.get_params()).fit(*task.data(100, 0))
    rows = task.data(40, 1)[0]
    for X in rows, pd.DataFrame(rows), pl.DataFrame(rows):
        labels, by_table = model.predict(X), model.predict(X, threads=1)  # an option needs a table
        assert labels.dtype == by_table.dtype
        if model.is_classifier:
            assert_array_equal(labels, by_table)
            assert_allclose(model.predict_proba(X), model.predict_proba(X, threads=1), rtol=1e-12)
        else:
            assert_allclose(labels, by_table, rtol=1e-12)


@pytest.mark.parametrize("form", [list, pd.DataFrame, pl.DataFrame])
def test_a_few_rows_are_checked_as_a_table_is(form):
    model, rows = sl.LinearRegressor(passes=1).fit(*table(200, 0)), table(60, 1)[0]
    with pytest.raises(DataError, match="'c' holds only values that training did not"):
        model.predict(form([row | {"c": "xy"[i % 2]} for i, row in enumerate(rows)]))
    with pytest.raises(BadRowError, match="X:row 61: expected a number in column 'a'"):
        model.predict(form([*rows, rows[0] | {"a": np.inf}]))
    if form is not list:
        with pytest.raises(DataError, match="'a' is empty"):
            model.predict(form([row | {"a": None} for row in rows]))
        with pytest.raises(DataError, match="no column 'a'"):
            model.predict(form([{"b": row["b"], "c": row["c"]} for row in rows]))


@pytest.mark.parametrize("last", ["z", "é", "long" * 100, 3, 2.5])
def test_arrays_of_strings_read_as_lists_do(last):
    cells = ["skipped", " a ", None, "NA", "", np.nan, "b", last]
    spaced = np.array(cells, object).repeat(2)[::2]
    columns = [cells[1:], spaced[1:]]
    if isinstance(last, str):
        columns.append(pa.array(cells, pa.large_string(), from_pandas=True)[1:])
    found = table_of("abc", columns, 7)
    for index in range(len(columns)):
        strings = found.strings(index, np.arange(7, dtype=np.uint32))
        assert strings == ["a", "", "", "", "", "b", str(last)]


@pytest.mark.parametrize("kind", [pa.int32(), pa.int64(), pa.float32(), pa.float64()])
def test_typed_numbers_read_alike_in_any_order(kind):
    numbers = np.arange(-20.0, 30)
    is_null = numbers % 7 == 0
    found = table_of("a", [pa.array(numbers, mask=is_null).cast(kind)], 50)
    for rows in np.arange(50), np.random.default_rng(0).permutation(50):
        read, n_errors = found.numbers(np.zeros(1, np.uint32), rows.astype(np.uint32))
        assert_array_equal(read[:, 0], np.where(is_null, np.nan, numbers)[rows])
        assert not n_errors


@pytest.mark.parametrize("text", [pa.string(), pa.large_string()])
@pytest.mark.parametrize("code", [pa.int8(), pa.uint16(), pa.int64()])
def test_a_dictionary_reads_as_its_strings(text, code):
    words = pa.array(["skipped", " a ", "", "é", "long" * 100], text)[1:]
    coded = pa.DictionaryArray.from_arrays(pa.array([0, 3, None, 0, 2, 1, 0], code), words)[1:]
    strings = table_of("a", [coded], 6).strings(0, np.arange(6, dtype=np.uint32))
    assert strings == ["long" * 100, "", "a", "é", "", "a"]


@pytest.fixture
def long_parquet(tmp_path, monkeypatch):
    """Its row groups end within blocks, and have dictionaries of their own."""
    monkeypatch.setattr(arrow, "BLOCK_CELLS", 7 * 30)
    rows = np.arange(1500)
    columns = {
        "row": pa.array(rows, mask=rows % 11 == 0),
        "word": pa.array([f"w{r // 300}{r % 3}" for r in rows], mask=rows % 7 == 0),
        "large": pa.array([f"w{r % 5}" for r in rows], pa.large_string()),
        "late": pa.array(["x"] * 1500, mask=rows < 900),
        "price": [f"{r % 4},5" for r in rows],
        "time": pa.array(rows * 5000, pa.timestamp("s", "Asia/Tokyo")),
        "y": (rows % 3 == 0) ^ (rows % 13 == 0),
    }
    pq.write_table(pa.table(columns), path := tmp_path / "long.parquet", row_group_size=401)
    return path


@pytest.mark.parametrize("shares", [None, (0.3, 0.9)])
def test_parquet_decoded_in_bulk_gives_each_row_in_its_place(long_parquet, shares):
    part = arrow.Parquet(Listing([long_parquet], ()).files[0], ReadOptions())
    span = shares and part.span(*shares)
    blocks = [make() for make in part.pieces(1000, span)]
    assert max(map(len, blocks)) == 30
    lines = np.concatenate([block.line_numbers() for block in blocks])
    assert_array_equal(lines, np.arange(450, 1350) if span else np.arange(1500))
    expected = pq.read_table(long_parquet).take(lines).to_pydict()
    for name in "row", "word", "large", "late", "price":
        found = [cell for block in blocks for cell in block.strings(name)]
        assert found == ["" if cell is None else str(cell) for cell in expected[name]]
    assert_array_equal(np.concatenate([block.times("time") for block in blocks]), lines * 5000)


@pytest.mark.parametrize("word", ["id", "long" * 20])
@pytest.mark.parametrize("group_rows", [800, 2500, 20_000])
def test_a_dictionary_that_overflowed_does_not_grow_with_its_row_group(
    word, group_rows, tmp_path, monkeypatch
):
    monkeypatch.setattr(arrow, "BLOCK_CELLS", 2 * 100)
    monkeypatch.setattr(arrow, "DICTIONARY_BYTES", 2000)
    columns = {
        "sparse": [None if row % 3 else f"{word} {row:09}" for row in range(20_000)],
        "late": [f"{word} {row * (row > 15_000)}" for row in range(20_000)],
    }
    path = tmp_path / "ids.parquet"
    pq.write_table(pa.table(columns), path, group_rows, dictionary_pagesize_limit=100)
    sizes, iter_batches = [], pq.ParquetFile.iter_batches

    def watched(*arguments, **options):
        for batch in iter_batches(*arguments, **options):
            sizes.extend(len(c.dictionary) for c in batch.columns if hasattr(c, "dictionary"))
            yield batch

    monkeypatch.setattr(pq.ParquetFile, "iter_batches", watched)
    part = arrow.Parquet(Listing([path], ()).files[0], ReadOptions())
    blocks = [make() for make in part.pieces(1000)]
    assert max(sizes) <= 3 * arrow.BULK_BLOCKS * 100
    for name, cells in columns.items():
        assert [cell or None for block in blocks for cell in block.strings(name)] == cells


def test_parquet_decoded_in_bulk_gives_the_same_model(long_parquet, monkeypatch):
    def probabilities(threads):
        model = sl.LinearClassifier(passes=1).fit(long_parquet, label="y", threads=threads)
        return model.predict_proba(long_parquet, threads=threads)

    in_bulk = probabilities(3)
    monkeypatch.setattr(arrow, "BULK_BLOCKS", 10**6)
    assert_array_equal(in_bulk, probabilities(1))


@pytest.fixture
def sorted_frame(monkeypatch):
    """It is many blocks long, and sorted by its label."""
    monkeypatch.setattr(memory, "BLOCK_CELLS", 2000)
    x = np.random.default_rng(0).normal(size=20_001)
    return pd.DataFrame({"x": x + (np.arange(len(x)) > 10_000), "y": np.arange(len(x)) // 10_001})


def test_a_shuffle_in_memory_gives_each_row_once_and_fair_blocks(sorted_frame):
    source = memory.table_source(sorted_frame, ReadOptions(), []).shuffled(1)
    blocks = list(source.map(lambda block: block.matrix(["x", "y"])))
    assert_array_equal(np.sort(np.concatenate(blocks)[:, 0]), np.sort(sorted_frame.x))
    assert all(abs(block[:100, 1].mean() - 0.5) < 0.25 for block in blocks)


@pytest.mark.parametrize("form", [pa.table, pl.from_arrow])
@pytest.mark.parametrize("block_cells", [2000, 8000])  # rows are taken singly, or in slices
def test_a_shuffle_keeps_the_cells_of_a_row_together(form, block_cells, monkeypatch):
    monkeypatch.setattr(memory, "BLOCK_CELLS", block_cells)
    numbers = range(30_001)
    texts = pa.array([None if n % 7 == 0 else f"a rather long name {n}" for n in numbers])
    whole = pa.table({"n": numbers, "text": texts, "code": texts.dictionary_encode()})
    chunked = form(pa.Table.from_batches(whole.to_batches(1111)))
    source, found = memory.table_source(chunked, ReadOptions(), []).shuffled(1), []
    for block in source.blocks():
        found += zip(*(block.table.strings(c, block.rows) for c in range(3)), strict=True)
    expected = [(str(n), *[text or ""] * 2) for n, text in enumerate(texts.to_pylist())]
    assert found != expected
    assert sorted((n, a or "", b or "") for n, a, b in found) == sorted(expected)


TEXTS = [None, "", "a", "twelve bytes", "sixteen bytes...", "é" * 40]
CELLS = [
    *((kind, TEXTS) for kind in (pa.string(), pa.large_string(), pa.string_view())),
    *((kind, [None, 0, 1, 100]) for kind in (pa.int8(), pa.uint16(), pa.float32(), pa.int64())),
    (pa.timestamp("ms", "Europe/Oslo"), [None, 5, 10**12]),
    (pa.string(), [""]),
    (pa.bool_(), [None, True, False]),
    (pa.bool_(), [True, False]),
    (pa.dictionary(pa.int8(), pa.string()), TEXTS),
    (pa.list_(pa.int32()), [None, [], [1, 2]]),
    (pa.list_(pa.string_view()), [None, [], ["a", "b"]]),
    (pa.run_end_encoded(pa.int32(), pa.int64()), [None, 1, 2]),
    (pa.null(), [None]),
]


@pytest.mark.parametrize("cuts", [[], [0, 1, 37, 37, 200]])
@pytest.mark.parametrize("run", [1, 25])
def test_scattered_rows_of_arrow_columns_are_those_of_their_lists(cuts, run):
    rng, columns = np.random.default_rng(0), []
    for shift, (kind, cells) in enumerate(CELLS):
        array = pa.array([cells[k] for k in rng.integers(len(cells), size=303)], kind)[3:]
        ends = [0, *(cut + shift % 2 for cut in cuts), 300]
        columns.append(pa.chunked_array([array[a:b] for a, b in pairwise(ends)]))
    starts = [0, 300 - run, *rng.integers(300 - run, size=8)]
    rows = rng.permutation(np.unique(np.add.outer(starts, range(run))))
    for chosen in [columns, *([column] for column in columns)]:
        for found, column in zip(RowTaker(chosen)(rows), chosen, strict=True):
            found.validate(full=True)
            cells = column.to_pylist()
            assert found.to_pylist() == [cells[row] for row in rows]


@pytest.mark.parametrize("kind", [pa.string(), pa.binary_view()])
def test_chunks_that_are_empty_slices_are_passed_over(kind, monkeypatch):
    monkeypatch.setattr(memory, "BLOCK_CELLS", 100)
    cells = [f"c{n}" for n in range(1000)]
    array = pa.array(cells, kind)
    frame = pa.table({"c": pa.chunked_array([array[5:5], array[:77], array[77:77], array[77:]])})
    ordered = memory.table_source(frame, ReadOptions(), [])
    for source in ordered, ordered.shuffled(1):
        assert sorted(cell for b in source.blocks() for cell in b.strings("c")) == sorted(cells)


def test_objects_need_not_be_aligned_in_a_record_array():
    records = np.array([(1, "a"), (2, None), (3, "b")], [("flag", "i1"), ("text", object)])
    table = table_of(["text"], [records["text"]], 3)
    assert table.strings(0, np.arange(3, dtype=np.uint32)) == ["a", "", "b"]


@pytest.mark.parametrize("nulls", ["mask", "encode"])
@pytest.mark.parametrize("block_cells", [2000, 8000])
def test_chunks_whose_dictionaries_arrow_cannot_unify(nulls, block_cells, monkeypatch):
    monkeypatch.setattr(memory, "BLOCK_CELLS", block_cells)
    names = [None if n % 9 == 0 else f"{n // 11_111}-{n % 100}" for n in range(33_333)]
    chunks = [pa.array(names[k : k + 11_111]).dictionary_encode(nulls) for k in (0, 11_111, 22_222)]
    coded = pa.chunked_array([c.cast(pa.dictionary(pa.int8(), pa.string())) for c in chunks])
    ordered = memory.table_source(pa.table({"n": range(33_333), "c": coded}), ReadOptions(), [])
    for source in ordered, ordered.shuffled(1):
        found = [zip(b.numbers("n"), b.strings("c"), strict=True) for b in source.blocks()]
        assert sorted(chain(*found)) == [(n, name or "") for n, name in enumerate(names)]


@pytest.mark.parametrize("odd", ["plain", "é", 5, ["a"]])
def test_a_shuffle_keeps_the_objects_of_a_row_together(odd, monkeypatch):
    monkeypatch.setattr(memory, "BLOCK_CELLS", 2000)
    texts = [None if n % 7 == 0 else odd if n % 1000 == 1 else f"name {n}" for n in range(20_001)]
    frame = pd.DataFrame({"n": range(len(texts)), "text": pd.Series(texts, dtype=object)})
    ordered = memory.table_source(frame, ReadOptions(), [])

    def rows(source):
        blocks = source.blocks()
        return [row for b in blocks for row in zip(b.numbers("n"), b.strings("text"), strict=True)]

    assert sorted(found := rows(ordered.shuffled(1))) == rows(ordered) != found


def test_views_of_strings_are_sized_by_what_they_show():
    frame = pl.DataFrame({"a": ["x" * 5000, "y" * 3000]})[np.arange(10_001) % 3 // 2]
    for rows in frame, frame.head(200), frame.with_columns(a=pl.col("a") + "z").head(200):
        assert in_memory(rows).row_bytes == pytest.approx(rows["a"].str.len_bytes().mean(), rel=0.2)


def test_a_shuffle_in_memory_ignores_threads_and_places_a_bad_row(sorted_frame):
    def probabilities(threads):
        model = sl.LinearClassifier(passes=1).fit(sorted_frame, label="y", threads=threads)
        return model.predict_proba(sorted_frame)

    assert_array_equal(found := probabilities(1), probabilities(3))
    assert found[:, 1].mean() == pytest.approx(0.5, abs=0.05)
    sorted_frame.loc[12_344, "x"] = np.inf
    with pytest.raises(BadRowError, match="X:row 12345"):
        probabilities(1)
