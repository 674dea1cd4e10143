"""Our model file, of every kind: loads it, and then predicts, learns and saves."""

import csv
import json
import math
import pickle
import random
import struct
import warnings
from contextlib import suppress
from pathlib import Path

from xxhash import xxh3_64_digest

import streamlearn as sl
from fuzz import vw_model
from fuzz.common import FILE, refusals_allowed
from streamlearn.errors import StreamlearnError

SAVED = Path(__file__).parent.parent / "tests" / "saved" / "models"
with open(SAVED / "rows.csv") as table:
    ROWS = list(csv.DictReader(table))
NUMBERS = [0, 1, -1, 2, 3, 33, 256, 70_000, 2**31, 2**32, 2**64, 0.5, 1e-300, 1e300]
ODD_VALUES = [*NUMBERS, math.inf, math.nan, None, True, "", "a", "\ud800", [], [0], [[]], {}]


def use_on_rows(model):
    try:
        model.predict(ROWS)
    except StreamlearnError:
        with suppress(StreamlearnError):
            return model.predict(SAVED / "rows.svm")
        return model.predict(SAVED / "rows.vw")
    prediction = model.predict_one(ROWS[0])
    if hasattr(model, "learn_one"):
        model.learn_one(ROWS[0], *[prediction] * model.is_supervised)
    return model.predict_one(ROWS[1])


def use_factors(model):
    with suppress(StreamlearnError):
        model.recommend("new", exclude=[1])
        model.recommend(1, items=[1, 2, "new"])
        model.learn_one(pair := {"userId": 1, "movieId": 2}, model.predict([pair])[0])
    use_on_rows(model)


def use_trees(model):
    use_on_rows(model)
    model.explain()
    model.explain_one(ROWS[0])
    if hasattr(model, "rules"):
        model.rules()


def use_series(model):
    x = [0.5] * len(model.regressor_names) or None
    model.forecast(1, x and [x])
    model.learn_one(1.0, x)
    model.summary()


def use_panel(panel):
    for model in panel.models.values():
        use_series(model)


def use_policy(policy):
    actions = ["a", {"size": 2}]
    index, probability = policy.choose(ROWS[0], actions, id=1)
    policy.learn_one(ROWS[0], actions[index], 1, probability)
    policy.learn_one(id=1, reward=0)
    sl.evaluate(policy, ROWS, probability=0.3)


USES = {"vw": vw_model.use, "arima": use_series, "forecaster": use_series, "arima-panel": use_panel}
USES["bandit"] = use_policy
for task in ("classifier", "regressor"):
    USES[f"factor-{task}"] = use_factors
    USES |= {f"{kind}-{task}": use_trees for kind in ("tree", "forest", "boosting")}


def check(data):
    FILE.write_bytes(data[:-8] + xxh3_64_digest(data[:-8]))
    with refusals_allowed(), warnings.catch_warnings(action="ignore"):
        model = sl.load(FILE)
        USES.get(model.kind(), use_on_rows)(model)
        pickle.dumps(model)


def mutate(data, max_size, seed, mutate_bytes):
    """Most changes to the bytes of the header would only break its JSON, so change its values."""
    rng, end = random.Random(seed), 8 + int.from_bytes(data[:8], "little")
    with suppress(ValueError, LookupError, TypeError):
        header, arrays = json.loads(data[8:end]), bytearray(data[end:])
        about = header["__metadata__"]
        if (choice := rng.random()) < 0.55:
            about["meta"] = json.dumps(changed(json.loads(about["meta"]), rng))
        elif choice < 0.7:
            header = changed(header, rng)
        elif choice < 0.95:
            start, stop = rng.choice([*header.values()][1:])["data_offsets"]
            piece = mutate_bytes(bytes(arrays[start:stop]) or b"\0", max(stop - start, 1))
            arrays[start : start + len(piece)] = piece
        else:
            return mutate_bytes(data, max_size)
        text = json.dumps(header, separators=(",", ":")).encode()
        return (struct.pack("<Q", len(text)) + text + arrays)[:max_size]
    return mutate_bytes(data, max_size)


def changed(tree, rng):
    everywhere = list(places(tree))
    parent, key = rng.choice(everywhere)
    if (choice := rng.random()) < 0.1:
        del parent[key]
    elif choice < 0.3:
        other, other_key = rng.choice(everywhere)
        parent[key] = json.loads(json.dumps(other[other_key]))
    elif choice < 0.8 and isinstance(parent[key], int | float):
        parent[key] = rng.choice([parent[key] + 1, parent[key] - 1, *rng.sample(NUMBERS, 3)])
    else:
        parent[key] = rng.choice(ODD_VALUES)
    return tree


def places(tree):
    keys = tree if isinstance(tree, dict) else range(len(tree)) if isinstance(tree, list) else ()
    for key in keys:
        yield tree, key
        yield from places(tree[key])


def seeds():
    yield from map(Path.read_bytes, sorted([*SAVED.glob("*.sl"), *SAVED.glob("0.2/*.sl")]))
    for flags in vw_model.FLAGS:
        vw_model.trained(flags).save(FILE)
        yield FILE.read_bytes()
