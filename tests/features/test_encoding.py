import datetime as dt
import io
import json
from itertools import pairwise

import mmh3
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamlearn.features.hashing import fit_encoder
from streamlearn.features.inference import infer_schema
from streamlearn.io.batch_arrays import hashes_of, rows_of
from streamlearn.io.options import ReadOptions
from streamlearn.io.source import Source
from streamlearn.io.spool import Spool
from tests.common.tables import write_rows


def json_source(rows, **options):
    lines = "".join(json.dumps(row) + "\n" for row in rows)
    return Source(io.BytesIO(lines.encode()), ReadOptions(**options))


def encoding_of(source, kinds=None, **settings):
    return fit_encoder(source.sample(), infer_schema(source.sample(), kinds=kinds), **settings)


def features(encoding, source):
    """Each row as {hash: value}."""
    rows = []
    for block in source.blocks():
        batch = encoding.encode(block)
        assert batch.is_valid()
        starts = np.append(np.frombuffer(batch.arrays()[1], np.uint32)[::2], batch.size[2])
        bounds = np.append(starts[rows_of(batch)["section"]], batch.size[2]).astype(int)
        values = np.frombuffer(batch.arrays()[4], np.float32).tolist()
        pairs = list(zip(hashes_of(batch).tolist(), values, strict=True))
        assert all(value != 0 and np.isfinite(value) for value in values)
        rows += [dict(pairs[start:end]) for start, end in pairwise(bounds)]
    return rows


def words(*texts, **settings):
    source = json_source([{"t": text} for text in texts])
    return features(encoding_of(source, {"text": ["t"]}, **settings), source)


def test_a_row_has_the_same_features_in_every_format(tmp_path):
    rows = [
        {
            "count": i % 7 if i % 11 else None,
            "price": i / 8,
            "code": i % 3 + 0.5 * (i % 2),
            "flag": i % 2 == 0,
            "city": ["Zürich", 'the "Hague"', None][i % 3],
            "seen": dt.datetime(2024, 1, 1) + dt.timedelta(hours=31 * i),
            "body": f"Привет, 世界! line {i}\nends here",
            "tags": ["é", 'a,"b"', f"t{i % 4}"][i % 4 :],
            "place": [i / 4, -0.5],
        }
        for i in range(300)
    ]
    write_rows(tmp_path / "t.csv", [dict(reversed(row.items())) for row in rows])
    (tmp_path / "t.jsonl").write_text("".join(json.dumps(r, default=str) + "\n" for r in rows))
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "t.parquet")
    results = []
    for suffix in "csv", "jsonl", "parquet":
        source = Source(tmp_path / f"t.{suffix}")
        results.append(features(encoding_of(source, {"categorical": ["code", "flag"]}), source))
    assert results[0] == results[1] == results[2]
    assert min(map(len, results[0])) > 20


def test_hashes_are_fixed_for_ever():
    source = json_source([{"City": "Oslo", "x": 1}, {"City": None, "x": 3}])
    city, x = mmh3.hash("city", signed=False), mmh3.hash("x", signed=False)
    assert features(encoding_of(source), source) == [
        {x: -1, mmh3.hash("oslo", city, signed=False): 1},
        {x: 1, city + 1: 1},
    ]
    assert list(words("Hello 世界", tfidf=False)[0]) == [
        1342361054,
        4214701463,
        714421446,
        3763992602,
        554809605,
    ]


@pytest.mark.parametrize(
    ("text", "same", "count"),
    [
        ("Hello, WORLD! hello", "hello world", 2),
        ("ПРИВЕТ — Straße", "привет «straße»", 2),
        ("ΟΔΟΣ", "οδος", 1),
        ("हिन्दी भाषा।", "हिन्दी, भाषा", 2),
        ("\uff21\uff22\u3000x\u00a0y", "ab x y", 3),
        ("東京都", "東京都。", 5),
        ("ok👍", "ok 👍", 2),
    ],
)
def test_words_are_found_in_any_script(text, same, count):
    first, second = words(text, same, tfidf=False)
    assert first == second
    assert len(first) == count


def test_few_names_match_in_any_case_but_short_codes_do_not():
    names = ["Über-Zone", "üBER-zone.", "BASIC@[`{", "basic@[`{", "\uff22asic@[`{", "basic`{@["]
    source = json_source([{"name": name} for name in names])
    rows = features(encoding_of(source, {"categorical": ["name"]}), source)
    assert [rows.index(row) for row in rows] == [0, 0, 2, 2, 2, 5]
    source = json_source([{"code": code} for code in "aAaA"])
    rows = features(encoding_of(source), source)
    assert [rows.index(row) for row in rows] == [0, 1, 0, 1]


@given(st.lists(st.from_regex(r"-?[0-9]{0,6}[.]?[0-9]{1,4}", fullmatch=True), min_size=1))
def test_numbers_and_bins_equal_a_plain_reference(cells):
    sample = json_source([{"x": x**3 / 1e4} for x in range(-500, 500)])
    encoding = encoding_of(sample)
    [c] = encoding.codings
    for cell, row in zip(
        cells, features(encoding, json_source({"x": x} for x in cells)), strict=True
    ):
        offset = float(cell) - c.centre
        coarse, fine = (
            int((np.float32(e) <= np.float32(offset)).sum()) for e in (c.coarse, c.fine)
        )
        assert row.pop(c.seed, 0) == pytest.approx(np.clip(offset / c.scale, -5, 5), rel=1e-6)
        assert row == {c.seed + 2 + coarse: 1, c.seed + 19 + fine: 1}


def test_ngrams_tell_word_order():
    forward, backward = words("a b c", "c b a", ngrams=3, tfidf=False)
    assert (len(forward), len(forward.keys() & backward.keys())) == (6, 3)


def test_tfidf_is_as_scikit_learn_computes_it():
    from sklearn.feature_extraction.text import TfidfVectorizer

    texts = ["the cat sat", "the dog sat down", "the end", "cat and dog and the rest"]
    expected = TfidfVectorizer().fit(texts).transform(texts[:3]).toarray()
    for ours, theirs in zip(words(*texts), expected, strict=False):
        # An idf is stored to the nearest sixteenth.
        assert sorted(ours.values()) == pytest.approx(sorted(theirs[theirs > 0]), rel=0.03)


@settings(max_examples=150, deadline=None)
@given(st.text(alphabet="[]\"'\\u,:;| 019.e-$é世\ud7ff", max_size=600))
def test_any_cell_is_encoded_or_refused(text):
    for kind in "text", "list", "vector", "pairs", "date", "numeric", "mixed":
        source = json_source([{"t": text}, {"t": f"[{text}]"}], skip_bad_rows=True)
        encoding = encoding_of(json_source([{"t": ""}]), {kind: ["t"]})
        assert len(features(encoding, source)) + source.n_skipped == 2


def test_the_spool_gives_each_row_once_and_mixes_a_sorted_file_evenly(monkeypatch):
    monkeypatch.setattr("streamlearn.io.spool.PIECE_BYTES", 256)
    count = 50_000
    source = json_source([{"x": i, "c": f"c{i % 9}"} for i in range(count)])
    encoding = encoding_of(source)
    with Spool() as spool:
        for block in source.blocks():
            batch = encoding.encode(block)
            rows_of(batch)["label"] = block.numbers("x")
            spool.append(batch)

        def labels(seed, held=0, side=0):
            return [rows_of(read()[side])["label"] for read in spool.batches(seed, held)]

        assert np.concatenate(labels(None)).tolist() == list(range(count))
        shuffled = labels(1)
        assert len(shuffled) > 20
        assert sorted(np.concatenate(shuffled)) == list(range(count))
        assert all(abs(batch.mean() / count - 0.5) < 0.01 for batch in shuffled)
        assert abs(np.corrcoef(np.concatenate(shuffled), np.concatenate(labels(2)))[0, 1]) < 0.02
        held = [sorted(np.concatenate(labels(seed, 0.1, side=1))) for seed in (1, 2)]
        assert held[0] == held[1]
        assert len(held[0]) == pytest.approx(count / 10, rel=0.05)
