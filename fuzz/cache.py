"""`streamlearn vw` on a cache alone. The first byte of an input picks the flags."""

import io
import struct
from contextlib import redirect_stderr, suppress

from xxhash import xxh3_64_intdigest

from fuzz.common import EVENTS, FILE, LINES, OUTPUT, refusals_allowed
from streamlearn.vw import flags, passes
from streamlearn.vw.cache import _HEADER, _PREFIX_BYTES, MAGIC

RUNS = [
    flags.parse([*words.split(), "-b", "6", "--onethread", "--cache_file", str(FILE)])
    for words in (
        "-q :: --passes 2 --holdout_period 2",
        "--oaa 3 --probabilities --loss_function logistic",
        "--oaa 2 --named_labels 1,2 --ftrl",
        "--lrq ab2 --sgd --l1 0.01",
        "--coin --cubic aab --ignore_linear a --binary --loss_function hinge",
        "--cb_explore_adf --cb_type dr -q ab --passes 2 --holdout_period 2",
        "--cb_explore 3 --squarecb",
        "--csoaa 3",
    )
]
EVENT_LINES = {
    "cb_explore_adf": EVENTS.splitlines(),
    "cb_explore": ["1:-1:0.5 'tag|a x", "|a y"],
    "csoaa": ["1:0 3:1 |a x", "1 2 |a y"],
}


def repaired(cache):
    """With right checksums, so that a mutation reaches the code behind them."""
    blocks, start, trailer = cache[: -16 - len(MAGIC)].rpartition(b'{"sources"')
    blocks, trailer, at = bytearray(blocks), start + trailer, len(MAGIC)
    with suppress(struct.error, OverflowError):
        while True:
            end = at + _PREFIX_BYTES + _HEADER.unpack_from(blocks, at + 8)[0]
            struct.pack_into("=Q", blocks, at, xxh3_64_intdigest(blocks[at + 8 : end], seed=at))
            at = end
    return blocks + trailer + struct.pack("=QQ", len(trailer), xxh3_64_intdigest(trailer)) + MAGIC


def run(given):
    with redirect_stderr(io.StringIO()):
        passes.run(given | {"no_stdin": True, "predictions": str(OUTPUT)}, passes.Passes)


def check(data):
    if data:
        FILE.write_bytes(repaired(data[1:]))
        with refusals_allowed():
            run(RUNS[data[0] % len(RUNS)])


def seeds():
    FILE.unlink(missing_ok=True)
    text = FILE.with_name("text")
    for choice, given in enumerate(RUNS):
        events = [lines for name, lines in EVENT_LINES.items() if name in given]
        for lines in events or [LINES, ["1 |a x y"]]:
            text.write_text("\n".join(lines))
            run(given | {"data": [str(text)] * 2, "kill_cache": True})
            yield bytes([choice]) + FILE.read_bytes()
