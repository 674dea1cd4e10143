"""Our model file, of every kind: loads it, and then predicts, learns and saves."""

import json
import math
import pickle
import random
import struct
import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np
from scipy.sparse import csr_array
from xxhash import xxh3_64_digest

import streamlearn as sl
from fuzz import vw_model
from fuzz.common import FILE, refusals_allowed
from streamlearn.models.arima.panel import Panel

ROWS = [
    {
        "x": i % 7 / 2,
        "z": i,
        "plan": "ab"[i % 2],
        "note": f"so {i % 3} it",
        "day": f"2024-01-1{i % 9}",
    }
    for i in range(30)
]
CUSTOMER = {"customer_id": 1, "joined": "2021-06-26", "plan": "plus", "monthly_bill": 45.6}
ROW = ROWS[0] | CUSTOMER | {"visits": 0, "last_remark": "too high"}
POINTS = np.arange(60.0).reshape(30, 2) ** 2 % 11
NUMBERS = [0, 1, -1, 2, 3, 33, 256, 70_000, 2**31, 2**32, 2**64, 0.5, 1e-300, 1e300]
ODD_VALUES = [*NUMBERS, math.inf, math.nan, None, True, "", "a", "\ud800", [], [0], [[]], {}]


def use_predictor(model):
    label = model.predict_one(ROW)
    model.predict([ROW, ROW])
    model.learn_one(ROW, label)
    model.predict_one(ROW)


def use_kmeans(model):
    model.predict(POINTS)
    model.learn_one(POINTS[0])
    model.partial_fit(POINTS)


def use_arima(model):
    x = [0.5] * len(model._learner.names if model._learner else ()) or None
    model.forecast(1, x and [x])
    model.learn_one(1.0, x)
    model.summary()


def use_panel(panel):
    for model in panel.models.values():
        use_arima(model)


USES = {"vw": vw_model.use, "kmeans": use_kmeans, "arima": use_arima, "arima-panel": use_panel}


def check(data):
    FILE.write_bytes(data[:-8] + xxh3_64_digest(data[:-8]))
    with refusals_allowed(), warnings.catch_warnings(action="ignore"):
        model = sl.load(FILE)
        USES.get(model._kind, use_predictor)(model)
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


def models():
    labels, series = [i % 3 for i in range(30)], POINTS[:, 0]
    kinds = {"text": ["note"], "date": ["day"]}
    yield sl.LinearClassifier(bits=5, tfidf=False, cross=["x:plan"], **kinds).fit(ROWS, labels)
    yield sl.LinearRegressor(bits=5, tfidf=False).fit(ROWS, series)
    yield sl.NaiveBayes(half_life=9, **kinds).fit(ROWS, labels)
    for model in sl.LinearClassifier(bits=5), sl.NaiveBayes():
        for row, label in zip(ROWS[:4], "abca", strict=True):
            model.learn_one(row, label)
        yield model
    yield sl.KMeans(2, standardize=True, threads=1).fit(POINTS)
    yield sl.KMeans(3, half_life=9, threads=1).partial_fit(csr_array(POINTS))
    yield sl.ARIMA((1, 0, 0)).partial_fit(series[:8])
    panel = Panel(["shop"], {})
    panel.models["a",] = sl.ARIMA((0, 1, 1)).fit(series)
    yield panel
    yield from map(vw_model.trained, vw_model.FLAGS)


def seeds():
    for model in models():
        model.save(FILE)
        yield FILE.read_bytes()
    yield from map(Path.read_bytes, sorted(Path(__file__).parent.parent.glob("tests/models/*.sl")))
