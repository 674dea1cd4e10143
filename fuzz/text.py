"""VW lines, CSV, JSON Lines and libsvm, and their cells as numbers, dates, words and lists.

The first byte of an input picks the reader, and the second its options.
"""

import numpy as np

from streamlearn._core import split
from streamlearn._core.batch import Batch
from streamlearn._core.encoder import KINDS, Encoder
from streamlearn._core.table import Table, print_rows
from streamlearn.features.hashing import Coding
from streamlearn.io.block import Style
from streamlearn.io.vw_text import TextOptions, TextReader

VW_OPTIONS = [
    {"skip_bad_rows": True},
    {"training": True, "hash_seed": 7, "zero_is_negative": True, "min_label": -1, "max_label": 1},
    {"skip_bad_rows": True, "hash_all": True, "ignored": "a "},
    {"skip_bad_rows": True, "classes": True, "min_label": 1, "max_label": 3},
    {"skip_bad_rows": True, "label_names": ("a", "ab", "1")},
    {"skip_bad_rows": True, "grams": (("a", 3, 1), (" ", 2, 0)), "sort_bits": 4},
    {"skip_bad_rows": True, "affixes": (("a", 2), (" ", -3)), "copies": (("ab", "\x85"),)},
    {"skip_bad_rows": True, "feature_names": True, "grams": (("a", 2, 1),), "ignored": "b"},
]
VW_READERS = [TextReader(TextOptions(**options)) for options in VW_OPTIONS]
STYLES = [Style(), Style(",", "dmy", "€"), Style("", "", "kg"), Style(".", "mdy", "%")]
ENCODERS = [
    Encoder([Coding("", kind, 1, ngrams=1 + 3 * rich, folds=rich, coarse=(0, 1))], None)
    for kind in KINDS
    for rich in (False, True)
]
JSON_KEYS = b"abc.d", np.array([[0, 1], [1, 2], [2, 5]], np.uint32)


def vw_lines(text, choice):
    reader = VW_READERS[choice % len(VW_READERS)]
    if choice >= 248:
        text *= 13_000 // (len(text) + 8) + 1  # more than one window
    parsed = reader.parse(text)
    require_sound(parsed.batch)
    if parsed.report["status"]:
        assert parsed.report["bad_start"] <= parsed.report["bad_end"] <= len(text)
        reader.describe(parsed)
    # A control byte makes the parser leave its vector results aside, and nothing else may change.
    vector, scalar = (reader.parse(first + text).batch for first in (b"|z zz\n", b"|z zz\1\n"))
    assert reader.options.hash_all or vector.arrays() == scalar.arrays()


def require_sound(batch):
    values = np.frombuffer(batch.arrays()[4], np.float32)
    assert batch.is_valid()
    assert values.all()
    assert np.isfinite(values * values).all()


def csv(text, choice):
    separator, quotes, width = ",; \t"[choice % 4], choice & 4 == 0, 1 + (choice >> 3) % 3
    assert split.cut_records(text, separator, quotes) <= len(text)
    split.records(text, separator, quotes, 5, 4)
    cells(split.split_csv(text, separator, quotes, width, b"a\1" * width), width, choice)


def json_lines(text, choice):
    cells(split.split_json(text, *JSON_KEYS), 3, choice)


def libsvm(text, choice):
    cells(split.split_libsvm(text), 2, choice)


def vw_columns(text, choice):
    cells(split.split_vw(text), 3, choice)


def one_cell(text, choice):
    """With no padding behind it, as in an Arrow array."""
    table = Table(1, 1)
    table.set_strings(0, np.frombuffer(text, np.uint8).copy(), np.array([0, len(text)], np.int32))
    read_column(table, 0, choice)


def cells(grid, width, choice):
    starts, ends = grid.spans[: 2 * width * len(grid)].reshape(-1, 2).T
    assert ((starts <= ends) & (ends <= len(grid.text))).all()
    table = Table(width, len(grid))
    table.set_spans(grid.text, grid.spans)
    read_column(table, width - 1, choice)


def read_column(table, column, choice):
    rows = np.arange(table.height, dtype=np.uint32)
    table.set_styles(STYLES[choice >> 6].pack() * table.width)
    table.numbers(np.array([column], np.uint32), rows)
    table.times(column, rows)
    table.codes(column, rows)
    table.strings(column, rows, as_names=True)
    print_rows([(table, column, rows)], bool(choice & 32))
    require_sound(ENCODERS[choice % len(ENCODERS)].encode(table, [column], rows)[0])


READERS = [vw_lines, vw_lines, vw_lines, csv, json_lines, libsvm, vw_columns, one_cell]


def check(data):
    # A recycled batch has room to spare, which would hide an overflow; so take those away.
    _recycled = [Batch() for _ in range(12)]
    if len(data) >= 2:
        READERS[data[0] % len(READERS)](data[2:], data[1])


def seeds():
    lines = b"1 2 .5 'tag|ab:2 x:1.5e-03 y:red :3 12 |b z: 4 n:nan |a w\r\n-1 | a b c\nsave_x|\n"
    table = b'a,a\n"x ""y""\n",1.5\n2024-02-29,NA\n"1,234.5",true\n'
    objects = (
        b'{"a": -1e3, "B": "\\u00e9\\ud83d\\ude00\\n", "c": {"d": [1, "x", null]}, "e": true}\n'
    )
    values = ["-1.234,5 €", "(12%)", "2024-02-29T12:30:45.5+01:00", "3/4/24 1:05 PM", "5 Jan 2024"]
    values += [
        "Élan's \uff21\uff22 漢字 words.",
        '[1.5, "a", null]',
        "3:1 7:-2e1",
        "TRUE",
        "1 000 kg",
    ]
    texts = {vw_lines: [lines], vw_columns: [lines], csv: [table], json_lines: [objects]}
    texts |= {libsvm: [b"# c\n+1 qid:2 1:0.5 9:1e2 # d\n"], one_cell: map(str.encode, values)}
    for reader, samples in texts.items():
        for text in samples:
            for choice in range(0, 256, 17):
                yield bytes([READERS.index(reader), choice]) + text
