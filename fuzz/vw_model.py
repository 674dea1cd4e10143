"""VW's binary model: loads it, and then predicts, learns and exports."""

import io
import struct
from contextlib import suppress

import streamlearn as sl
from fuzz.common import EVENTS, FILE, LINES, refusals_allowed
from streamlearn.vw import layout, reductions
from streamlearn.vw.binary import read_binary, write_binary
from streamlearn.vw.estimator import VWModel
from streamlearn.vw.flags import parse
from streamlearn.vw.model import Model
from streamlearn.vw.policies import PolicyPredictor
from streamlearn.vw.translate import text_reader

FLAGS = [
    "-q ab --l2 0.001 --id first",
    "--oaa 3 --loss_function logistic --ftrl",
    "--oaa 2 --named_labels 1,2 --coin --hash all --hash_seed 5",
    "--lrq ab2 --sgd --power_t 0.2 --link logistic --max_prediction 4",
    "--ngram a2 --skips 1 --affix +2a,-1 --cubic aab --ignore c --loss_function quantile",
    "-q a|b --sort_features --noconstant --adaptive --binary --ignore_linear b",
]


POLICY_FLAGS = ["--cb_explore_adf --squarecb --epsilon 0.1", "--cb 2 --cb_type dr", "--csoaa 3"]


def trained(flags):
    return VWModel(f"-b 5 {flags}").partial_fit(LINES)


def use(model):
    model.predict(LINES)
    model.partial_fit(LINES)
    for resumable in True, False:
        write_binary(io.BytesIO(), model._fitted(), resumable)


def decide(model):
    """A bandit or --csoaa, which only the command line takes."""
    reader = text_reader(model.flags | {"skip_bad_rows": True}, 1)
    events = reader.parse(f"{EVENTS}\n1:1 2:0 |a x\n".encode()).batch
    list(PolicyPredictor(model).answers(events, learning=True))
    write_binary(file := io.BytesIO(), model, True)
    return file.getvalue()


def repaired(data):
    """With a right checksum, and options that run to their NUL whatever their stated length."""
    file, pieces = io.BytesIO(data), []

    def take(size):
        pieces.append(file.read(size))
        return pieces[-1]

    def count():
        return struct.unpack("<I", take(4))[0]

    with suppress(struct.error, ValueError):
        take(count()), take(count())  # the version and the id
        for size in 1, 4, 4, 4, 4:
            take(size)
        for _ in "ngram", "skips":
            for _ in range(min(count(), 100)):
                take(3)
        count()
        options = take(data.index(0, file.tell()) + 1 - file.tell())
        pieces[-2] = struct.pack("<I", len(options))
        checksum = struct.pack("<II", 4, layout.checksum(pieces[2:]))
        return b"".join(pieces) + checksum + file.read()[8:]
    return data


def check(data):
    FILE.write_bytes(repaired(data))
    with refusals_allowed():
        use(sl.load(FILE))
    with refusals_allowed(), open(FILE, "rb") as file:
        if reductions.chosen((model := read_binary(file, "model", {}, lambda _: None)).flags):
            decide(model)


def seeds():
    for flags in FLAGS:
        for resumable in True, False:
            write_binary(file := io.BytesIO(), trained(flags)._fitted(), resumable)
            yield file.getvalue()
    for flags in POLICY_FLAGS:
        yield decide(Model.untrained(parse(f"-b 5 -q ab {flags}".split())))
