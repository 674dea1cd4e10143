"""Any line, sound or not, against a plain reading of the whole grammar."""

import re

import mmh3
import numpy as np
from hypothesis import example, given, settings
from hypothesis import strategies as st

from streamlearn.io.vw_text import TextOptions, TextReader
from tests.vw.test_vw_text import features, hashed

NUMBER = re.compile(rb"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


def bounded(value):
    if not abs(value) < 2**64:
        raise ValueError("its square is not finite")
    return np.float32(value)


def number(word):
    if not NUMBER.fullmatch(word):
        raise ValueError("not a number")
    return float(word)


def read_head(head, has_bar):
    words, tag = head.split(), b""
    if words and (words[-1].startswith(b"'") or (has_bar and not head[-1:].isspace())):
        tag = words.pop().removeprefix(b"'")
    if len(words) > 3:
        raise ValueError("too many words")
    return [*(bounded(number(word)) for word in words), *[None, 1, 0][len(words) :]], tag


def read_section(section):
    first, *words = re.split(rb"[ \t]+", section)
    space, colon, scale = first.partition(b":")
    scale = bounded(number(scale if space else b"")) if colon else np.float32(1)
    seed = hashed(space, 0) if space else mmh3.hash(b"", 0, signed=False)
    words, anonymous = filter(None, words), iter(range(seed, 2**33))
    for word in words:
        name, colon, text = word.partition(b":")
        unsigned = re.sub(rb"^[-+]", b"", text).lower()
        if not colon:
            value = 1
        elif not text or NUMBER.match(text) or unsigned in (b"inf", b"infinity"):
            value = number(text or next(words, b""))
        elif unsigned == b"nan":
            value = 0
        else:
            yield (space or b" ")[0], hashed(text, hashed(name, seed)), 1
            continue
        index = hashed(name, seed) if name else next(anonymous) % 2**32
        with np.errstate(all="ignore"):
            value = bounded(scale * np.float32(value))
        if value:
            yield (space or b" ")[0], index, value


def read_line(line):
    head, *sections = line.split(b"|")
    found = [feature for section in sections for feature in read_section(section)]
    groups = [group for group, *_ in found]
    return *read_head(head, bool(sections)), sorted(found, key=lambda f: groups.index(f[0]))


def parsed_rows(batch):
    rows, tags = [batch.row(r) for r in range(len(batch))], bytes(batch.arrays()[2])
    ends = [*(row["tag"] for row in rows), len(tags)][1:]
    for row, end, found in zip(rows, ends, features(batch), strict=True):
        label = None if np.isnan(row["label"]) else row["label"]
        yield row["line"], ([label, row["weight"], row["base"]], tags[row["tag"] : end], found)


def joined(*pieces, most):
    return st.lists(st.sampled_from(pieces), max_size=most).map(b"".join)


HEADS = joined(b"1 ", b"1 ", b"-.5\t", b"2e1", b" ", b"'", b"t", b"1e30 ", most=4)
ODDITIES = (
    b"|",
    b"|a",
    b"|b:2 ",
    b":",
    b"-",
    b".",
    b"e",
    b"0",
    b"19",
    b"nan",
    b"Inf",
    b"\t",
    b"\xff",
)
BODIES = joined(*ODDITIES, b" ", b" x", b" x:", b" y:3", b" 12", b"|a ", b"| ", most=9)


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(HEADS, BODIES).map(b"|".join) | HEADS, min_size=10, max_size=20))
@example([b"1 |a y", b"1 'tag|a x|b z:1e99", b"1 |b z"])  # bad only after a sound namespace
def test_the_same_lines_are_refused_and_the_rest_read_alike(lines):
    expected, n_bad = {}, 0
    for index, line in enumerate(lines):
        try:
            expected |= {index: read_line(line)} if line.strip() else {}
        except ValueError:
            n_bad += 1
    reader = TextReader(TextOptions(skip_bad_rows=True))
    batch, report, *_ = reader.parse(b"\n".join(lines))
    assert (dict(parsed_rows(batch)), report["skipped_rows"]) == (expected, n_bad)
