"""The parser against a plain reading of the grammar, with mmh3 as the judge of hashes."""

import os
import subprocess
import sys

import mmh3
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamlearn._core import cpu
from streamlearn.errors import BadRowError
from streamlearn.io.vw_text import TextOptions, TextReader
from tests.common.command import ROOT


def parse(text, **options):
    reader = TextReader(TextOptions(**options))
    parsed = reader.parse(text)
    parsed.batch.source = "data"
    reader.account(parsed)
    return parsed.batch


def features(batch):
    """For each row, its (group, hash, value) in order."""
    _, sections, _, hashes, values = (bytes(array) for array in batch.arrays())
    hashes, values = np.frombuffer(hashes, np.uint32), np.frombuffer(values, np.float32)
    starts, groups = np.frombuffer(sections, np.uint32).reshape(-1, 2).T
    starts = [*starts, len(hashes)]
    firsts = [*(batch.row(r)["section"] for r in range(len(batch))), len(groups)]
    return [
        [
            (groups[s], hashes[i], values[i])
            for s in range(firsts[r], firsts[r + 1])
            for i in range(starts[s], starts[s + 1])
        ]
        for r in range(len(batch))
    ]


def hashed(name, seed):
    name = name.strip(bytes(range(33)))
    if not name or name.isdigit():
        return (int(name or 0) + seed) % 2**32
    return mmh3.hash(name, seed, signed=False)


def expected_features(sections, seed):
    groups = {}
    for space, scale, tokens in sections:
        base = hashed(space, seed) if space else mmh3.hash(b"", seed, signed=False)
        anonymous = 0
        for name, value in tokens:
            index = hashed(name, base)
            if value.startswith(b"s"):
                index, number = hashed(value, index), 1
            else:
                number = np.float32(float(scale or 1)) * np.float32(float(value or 1))
                if not name:
                    index, anonymous = (base + anonymous) % 2**32, anonymous + 1
            if number:
                group = (space or b" ")[0]
                groups.setdefault(group, []).append((group, index, number))
    return [feature for group in groups.values() for feature in group]


def spelled(sections, gap):
    def pair(name, value):
        return name + b":" + value if value else name

    return b"1 " + b"".join(
        b"|" + gap.join([pair(space, scale), *(pair(*token) for token in tokens)])
        for space, scale, tokens in sections
    )


def words(alphabet):
    return st.lists(st.sampled_from(alphabet), min_size=1, max_size=45).map(bytes)


def pattern(regex):
    return st.from_regex(regex, fullmatch=True)


NAMES = words(b"0123456789") | words(b"ab019./\xc3\xa9\xff") | st.sampled_from([b"a\0b", b"\x01a"])
NUMBERS = pattern(rb"[-+]?([0-9]{1,8}\.?[0-9]{0,7}|\.[0-9]{1,14})([eE](-[01]?[0-9]|\+?0?[0-4]))?")
VALUES = NUMBERS | st.sampled_from([b"0", b"str", b"s:1"])
TOKENS = st.tuples(NAMES, st.just(b"") | VALUES) | st.tuples(st.just(b""), VALUES)
SPACES = st.tuples(NAMES, st.sampled_from([b"", b"", b"", b"2.5"])) | st.just((b"", b""))
SECTIONS = st.builds(lambda space, tokens: (*space, tokens), SPACES, st.lists(TOKENS, max_size=20))
LINES = st.lists(st.lists(SECTIONS, min_size=1, max_size=4), min_size=1, max_size=3)


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(LINES, st.sampled_from([b" ", b"\t", b"  "]), st.sampled_from([0, 7]))
def test_features_follow_the_grammar(lines, gap, seed):
    text = b"\n".join(spelled(sections, gap) for sections in lines)
    assert features(parse(text, hash_seed=seed)) == [expected_features(s, seed) for s in lines]


def test_names_and_numbers_of_every_length_across_many_windows():
    rng = np.random.default_rng(0)
    lines = []
    for _ in range(1500):
        names = [
            bytes(rng.choice(list(b"0123456789ab"[: rng.choice([10, 12])]), n).tolist())
            for n in rng.integers(1, 70, 4)
        ]
        number = rng.normal() * 10.0 ** rng.integers(-9, 9)
        values = [
            b"",
            *(form % (int(rng.integers(12)), number) for form in (b"%.*f", b"%.*e", b"%.*g")),
        ]
        lines.append([(names[0][:20], b"", list(zip(names, values, strict=True)))])
    text = b"\n".join(spelled(sections, b" ") for sections in lines)
    assert features(parse(text)) == [expected_features(sections, 0) for sections in lines]


def test_words_and_heads_that_fill_whole_blocks_of_64_bytes():
    rng, lines, texts = np.random.default_rng(0), [], []
    for _ in range(400):
        space, name, tag, digits = (rng.choice([1, rng.integers(60, 200)]) for _ in range(4))
        tokens = [(b"n" * name, b"1." + b"0" * digits), (b"m" * name, b"")]
        lines.append([(b"s" * space, b"", tokens)])
        texts.append(b"1 '" + b"t" * tag + b" |" + spelled(lines[-1], b" ").partition(b"|")[2])
    assert features(parse(b"\n".join(texts))) == [expected_features(each, 0) for each in lines]


@pytest.mark.parametrize("longest", range(1, 18))
def test_names_and_numbers_up_to_each_length(longest):
    """The longest name and value of a window choose the code that reads all of them."""
    rng = np.random.default_rng(longest)

    def text(alphabet, length):
        return bytes(rng.choice(list(alphabet), length).tolist())

    def number():
        parts = [text(b"-", rng.integers(2)), text(b"0123456789", rng.integers(4))]
        parts += [text(b".", rng.integers(2)), text(b"0123456789", rng.integers(1, 14))]
        spelt = b"".join(parts) + b"e-%02d" % rng.integers(12) * (rng.random() < 0.3)
        return spelt if len(spelt) <= longest else spelt.lstrip(b"-.")[:1]

    names = [text(b"a0123456789", n) for n in rng.integers(1, longest + 1, 400)]
    sections = [(b"n", b"", [(name, number()) for name in names])]
    assert features(parse(spelled(sections, b" "))) == [expected_features(sections, 0)]


@pytest.mark.parametrize("value", [b"1.2.", b"1-2", b"1..", b"1e-", b"1.5/", b"12345678.9.1"])
def test_a_short_value_that_is_almost_a_number_is_refused(value):
    with pytest.raises(BadRowError):
        parse(b"1 | a:" + value)


def test_published_slots():
    [row] = features(parse(b"|a x y:red |b z |3 5"))
    assert [index % 2**18 for _, index, _ in row] == [55432, 212088, 124687, 8]


@pytest.mark.parametrize(
    ("head", "label", "weight", "base", "tag"),
    [
        (b"1 ", 1, 1, 0, b""),
        (b"-1\t", -1, 1, 0, b""),
        (b"+1 2 0.5 ", 1, 2, 0.5, b""),
        (b"1 'id ", 1, 1, 0, b"id"),
        (b"1 2 id", 1, 2, 0, b"id"),
        (b"\xef\xbb\xbf  .5e1 ", 5, 1, 0, b""),
        (b"17", None, 1, 0, b"17"),
        (b"", None, 1, 0, b""),
    ],
)
def test_heads(head, label, weight, base, tag):
    batch = parse(head + b"|a x")
    row = batch.row(0)
    assert (None if np.isnan(row["label"]) else row["label"]) == label
    assert (row["weight"], row["base"], batch.arrays()[2]) == (weight, base, tag)


@pytest.mark.parametrize(
    ("line", "same_as"),
    [
        (b"1 |a x: 2 y", b"1 |a x:2 y"),
        (b"1 |a x:nan y:NaN z", b"1 |a z"),
        (b"1 |a x:red|b y", b"1 |a x:red |b y"),
        (b"1 |a x:1.2345678e-31", b"1 |a x:0.00000000000000000000000000000012345678"),
        (b" \n\n1 |a x\r\n\t\r\n", b"1 |a x"),
    ],
)
def test_spellings_of_one_row(line, same_as):
    assert features(parse(line)) == features(parse(same_as))


@pytest.mark.parametrize("word", [b"info", b"nancy", b"e", b"E5", b"-", b"//example.org/x"])
def test_a_word_that_only_starts_like_a_number_is_a_string(word):
    assert features(parse(b"| x:" + word)) == [[(32, hashed(word, hashed(b"x", 0)), 1)]]


@pytest.mark.parametrize(
    ("line", "column", "words"),
    [
        (b"1 | a p:3,75 b", 7, "'p:3,75'"),
        (b"1 | w:12kg", 5, "'w:12kg'"),
        (b"1 | 12:30:45", 5, "'12:30:45'"),
        (b"1 | w:1.2.3", 5, "'w:1.2.3'"),
        (b"1 | w:1-2", 5, "'w:1-2'"),
        (b"1 | w: after", 5, "value after the colon of 'w:'"),
        (b"1 | w:", 5, "value after the colon"),
        (b"1 | x:inf", 5, "infinite"),
        (b"1 | x:1e39", 5, "infinite"),
        (b"1 |a:1e10 x:1e10", 11, "its square"),
        (b"1 |a: x", 3, "namespace and its scale"),
        (b"1 |:2 x", 3, "namespace and its scale"),
        (b"nan | x", 1, "as the label, found 'nan'"),
        (b"1e39 | x", 1, "as the label"),
        (b"\0\0001 | x", 1, "as the label"),
        (b"1 inf | x", 3, "importance"),
        (b"1 tag | x", 3, "put a ' before it"),
        (b"1 2 3 4 | x", 7, "expected the bar"),
        (b"1|a x", 1, "touches the bar"),
        (b"1 3:0.5 7:1", 1, "libsvm"),
        (b"1,2,3", 1, "CSV"),
        (b"ham", 1, "found 'ham'"),
        (b"ham ", 1, "found 'ham'"),
        (b"1 | a\r1 | b", 6, "carriage return"),
    ],
)
def test_a_bad_line_is_located_or_skipped(line, column, words):
    text = b"1 'a| ok\n\n" + line + b"\n1 'b| ok\n"
    with pytest.raises(BadRowError) as error:
        parse(text, training=True)
    assert str(error.value).startswith(f"data:3:{column}: ")
    assert words in str(error.value)
    kept = parse(text, training=True, skip_bad_rows=True)
    assert (features(kept), kept.arrays()[2]) == (features(parse(b"| ok\n| ok")), b"ab")


@pytest.mark.parametrize("path", [path for path in cpu.supported() if path != cpu.chosen()])
def test_the_other_cpu_paths_parse_alike(path):
    command = [sys.executable, "-m", "pytest", "-q", __file__, "-k", "not cpu_paths"]
    env = {**os.environ, "STREAMLEARN_CPU": path}
    check = f"from streamlearn._core import cpu; assert cpu.chosen() == {path!r}"
    subprocess.run([sys.executable, "-c", check], env=env, cwd=ROOT, check=True)
    subprocess.run(command, env=env, cwd=ROOT, check=True)
