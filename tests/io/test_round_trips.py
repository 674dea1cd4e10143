"""Whatever goes into a cache or a model file comes back, and no change to one goes unnoticed."""

import io
from tempfile import TemporaryFile

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from streamlearn.errors import ModelFileError
from streamlearn.io.model_file import ModelFile, write_model
from streamlearn.vw.cache import CacheReader, CacheWriter, DamagedCacheError
from tests.vw.test_vw_text import parse

SEEDED = settings(max_examples=60, derandomize=True, deadline=None, database=None)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=6,
)
HEADS = st.sampled_from([b"", b"1 ", b"-2.5 3 ", b"0 1 .5 'tag", b"'\xff "])
WORDS = st.lists(st.sampled_from([b"x", b"7", b"y:0", b"z:-.25", b"|a", b"|b"])).map(b" ".join)
TEXTS = st.lists(st.tuples(HEADS, WORDS).map(b"| ".join), max_size=5).map(b"\n".join)
PIECES = st.lists(st.tuples(TEXTS, st.text(max_size=2), st.integers(0, 2**40)), max_size=4)
DTYPES = st.sampled_from(["f8", "i8", "u8", "f4", "i4", "u4", "u1"])
ARRAYS = st.dictionaries(
    st.text(min_size=1), arrays(DTYPES, array_shapes(min_side=0, max_side=4)), max_size=4
)


def contents(batch):
    place = batch.source, batch.first_line, batch.lines_before, batch.n_lines
    return place, [bytes(array) for array in batch.arrays()]


def cached(pieces, about):
    """The bytes of a cache, and the contents of its batches."""
    writer, batches = CacheWriter(file := io.BytesIO()), []
    for text, source, line in pieces:
        batch = parse(text)
        batch.source, batch.first_line, batch.lines_before = source, line, 2 * line
        writer.add(batch)
        batches.append(contents(batch))
    writer.finish(about)
    return file.getvalue(), batches


def read_cache(data, threads=1):
    with TemporaryFile(buffering=0) as file:
        file.write(data)
        reader = CacheReader(file.fileno(), "cache")
        return reader.about, [contents(batch) for batch in reader.batches(threads)]


def saved(meta, named_arrays):
    write_model(file := io.BytesIO(), "kind", meta, named_arrays)
    return file.getvalue()


def damaged(data, rng):
    at = rng.randrange(len(data))
    flipped = bytes([data[at] ^ 1 << rng.randrange(8)])
    return [data[:at] + rest for rest in (flipped + data[at + 1 :], data[at + 1 :], b"")]


@SEEDED
@given(PIECES, JSON, st.sampled_from([1, 3]))
def test_a_cache_gives_back_its_batches(pieces, about, threads):
    data, batches = cached(pieces, about)
    assert read_cache(data, threads) == (about, batches)


@SEEDED
@given(PIECES, st.randoms())
def test_a_cache_with_a_changed_or_lost_byte_is_refused(pieces, rng):
    for data in damaged(cached(pieces, None)[0], rng):
        with pytest.raises(DamagedCacheError):
            read_cache(data)


@SEEDED
@given(JSON, ARRAYS)
def test_a_model_file_gives_back_its_contents_to_us_and_to_safetensors(meta, named_arrays):
    data = saved(meta, named_arrays)
    ours, theirs = ModelFile(io.BytesIO(data), "model"), safetensors.numpy.load(data)
    assert (ours.kind, ours.meta) == ("kind", meta)
    for name, array in named_arrays.items():
        for back in np.asarray(ours.read(name)).reshape(ours.shape(name)), theirs[name]:
            assert (back.dtype, back.shape) == (array.dtype, array.shape)
            assert back.tobytes() == array.tobytes()


@SEEDED
@given(ARRAYS, st.randoms())
def test_a_model_file_with_a_changed_or_lost_byte_is_refused(named_arrays, rng):
    for data in damaged(saved({}, named_arrays), rng):
        with pytest.raises(ModelFileError):
            ModelFile(io.BytesIO(data), "model")
