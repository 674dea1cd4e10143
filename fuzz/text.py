"""VW's lines, events and JSON, CSV, JSON Lines and libsvm, and their cells as any kind of value.

The first byte of an input picks the reader, and the second its options.
"""

import numpy as np

from fuzz.common import EVENTS
from streamlearn._core import split
from streamlearn._core.batch import Batch
from streamlearn._core.encoder import KINDS, Encoder
from streamlearn._core.table import Table, print_rows
from streamlearn.features.hashing import Coding
from streamlearn.io.block import Style
from streamlearn.io.vw_text import TextOptions, TextReader
from streamlearn.vw.model import Model
from streamlearn.vw.policies import PolicyPredictor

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
EVENT_OPTIONS = [
    {"events": "action lines", "training": True},
    {"events": "action lines", "grams": (("a", 2, 1),), "ignored": "b", "hash_all": True},
    {"events": "logged action", "n_actions": 3, "min_label": -1, "max_label": 1},
    {"events": "class costs", "n_actions": 3, "first_action": 0},
    {"events": "class costs", "n_actions": 2, "label_names": ("a", "1")},
]
JSON_OPTIONS = [
    *({"json": "json"} | options for options in [*VW_OPTIONS[:6], *EVENT_OPTIONS]),
    *({"json": "dsjson", "chain_hash": True} | options for options in EVENT_OPTIONS[:3]),
]
EVENT_READERS, JSON_READERS = (
    [TextReader(TextOptions(**o | {"skip_bad_rows": skips})) for o in each for skips in (0, 1)]
    for each in (EVENT_OPTIONS, JSON_OPTIONS)
)
POLICIES = [
    {"cb_type": "dr"},
    {"squarecb": True, "epsilon": 0.1},
    {"softmax": True, "epsilon": 1.0, "cb_type": "ips", "cubic": ["aab"]},
]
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
    parsed_soundly(reader, text)
    # A control byte makes the parser leave its vector results aside, and nothing else may change.
    vector, scalar = (reader.parse(first + text).batch for first in (b"|z zz\n", b"|z zz\1\n"))
    assert reader.options.hash_all or vector.arrays() == scalar.arrays()


def vw_events(text, choice):
    decide(EVENT_READERS[choice % len(EVENT_READERS)], text, choice)


def vw_json(text, choice):
    decide(JSON_READERS[choice % len(JSON_READERS)], text, choice)


def decide(reader, text, choice):
    """Whatever events were read must be ones that a policy takes."""
    batch, options = parsed_soundly(reader, text), reader.options
    if not options.events:
        return
    flags = {"csoaa": options.n_actions, "raw_predictions": ""}
    if options.events != "class costs":
        flags = {"cb_explore": options.n_actions} if options.n_actions else {"cb_explore_adf": True}
        flags |= {"predictions": ""} | POLICIES[(choice >> 5) % len(POLICIES)]
    predictor = PolicyPredictor(Model.untrained(flags | {"bit_precision": 6, "quadratic": ["::"]}))
    for answers in predictor.answers(batch, learning=True):
        predictor.lines(answers)


def parsed_soundly(reader, text):
    parsed = reader.parse(text)
    require_sound(parsed.batch)
    if parsed.report["status"]:
        assert parsed.report["bad_start"] <= parsed.report["bad_end"] <= len(text)
        reader.describe(parsed)
    return parsed.batch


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
READERS += [vw_events, vw_json]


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
    texts[vw_events] = [
        EVENTS.encode(),
        b"1:-1:0.5 2 't|a x\n1:0 2:1e-2 |a x |b y\n1 2: |a\na:1 |\n",
    ]
    texts[vw_json] = [
        b'{"_label": {"Label": 1, "Weight": 2}, "a": {"x": "y\\u00e9 z", "v": [1, null, '
        b'{"t": true}]}, "_text": "a b", "_tag": "t", "_x": [{}, -1, "s"]}\n'
        b'{"_label": "1:0.5 2:0", "b": -2e1}\n',
        b'{"_label_cost": -1, "_label_probability": 0.5, "_labelIndex": 1, "a": 1, "_multi": [{}, '
        b'{"b": {"x": 1}}]}\n{"_label": {"Action": 1, "Cost": 0, "Probability": 1}, "pdrop": 0.5, '
        b'"_labelIndex": 0, "_skipLearn": false, "c": {"a": "x", "_multi": [{"a": 2}]}}\n',
    ]
    for reader, samples in texts.items():
        for text in samples:
            for choice in range(0, 256, 17):
                yield bytes([READERS.index(reader), choice]) + text
