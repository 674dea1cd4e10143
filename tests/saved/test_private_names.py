"""A model file holds no word or category of a single row."""

import pickle

import numpy as np
import pytest

import streamlearn as sl
from tests.common.command import run

SECRET = "zebedee"
KINDS = {"categorical": ["city", "address"], "text": ["note"]}


def rows(count=60):
    """The first row has the secret in every kind of column, and several times over."""
    cities = np.random.default_rng(0).choice(["oslo", "lima"], count).tolist()
    found = [
        {"city": city, "address": f"home{k}", "note": f"went to {city}", "tags": [city], "x": k % 5}
        for k, city in enumerate(cities)
    ]
    found[0] |= dict.fromkeys(["city", "address"], SECRET)
    found[0] |= {"note": f"{SECRET} " * 9, "tags": [SECRET] * 9}
    return found, [city == "oslo" for city in cities]


def learnt(model, how, X, y):
    if how != "learn_one":
        return getattr(model, how)(X, y)
    for row, label in zip(X, y, strict=True):
        model.learn_one(row, label)
    return model


MODELS = {
    "linear": lambda: sl.LinearClassifier(**KINDS),
    "crossed": lambda: sl.LinearClassifier(cross=["address:tags", "city:x"], **KINDS),
    "passes": lambda: sl.LinearClassifier(passes=8, **KINDS),
    "lbfgs": lambda: sl.LinearClassifier(optimizer="lbfgs", **KINDS),
    "bayes": lambda: sl.NaiveBayes(**KINDS),
    "tree": lambda: sl.TreeClassifier(**KINDS),
    "boosting": lambda: sl.BoostingClassifier(trees=3, **KINDS),
}
WAYS = [(name, "fit") for name in MODELS]
WAYS += [(n, how) for n in ("linear", "crossed", "bayes") for how in ("partial_fit", "learn_one")]


@pytest.mark.parametrize(("name", "how"), WAYS)
def test_only_names_of_several_rows_are_stored(name, how):
    X, y = rows()
    model = learnt(MODELS[name](), how, X, y)
    saved = pickle.dumps(model)
    assert SECRET.encode() not in saved
    assert b"home" not in saved
    assert b"oslo" in saved
    loaded = pickle.loads(saved)
    np.testing.assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    assert loaded.explain().columns == pytest.approx(model.explain().columns)
    assert pickle.dumps(loaded).count(b"oslo") == saved.count(b"oslo")


def test_a_sampled_row_counts_as_one():
    X = [{"address": f"home{k}", "city": f"city{k % 2}"} for k in range(100_000)]
    model = sl.LinearClassifier(categorical=["address"]).partial_fit(X, np.arange(len(X)) % 2)
    assert b"home" not in (saved := pickle.dumps(model))
    assert b"city1" in saved


def test_vw_text_keeps_its_namespaces(in_tmp):
    lines = "".join(f"{k % 2} |address home{k} |city city{k % 2}\n" for k in range(40))
    (in_tmp / "a.vw").write_text(lines)
    run("train", "a.vw", "-o", "m.sl")
    assert b"home" not in (in_tmp / "m.sl").read_bytes()
    assert {"address", "city"} <= set(sl.load("m.sl").explain().columns)
