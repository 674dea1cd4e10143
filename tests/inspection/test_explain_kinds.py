"""`explain` for naive Bayes and vw models, and the learning curves of the report."""

import math
import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.naive_bayes import MultinomialNB

import streamlearn as sl
from streamlearn.errors import BadRowError, SettingsError
from tests.common.command import run
from tests.common.tables import call, predict, train, write_rows
from tests.inspection.test_explain import every_kind, explained, learnt, summary, total

INPUTS = ("price", "shop", "size", "body", "day", "tags", "shape")


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def bayes(label, **params):
    rows = [{key: row[key] for key in (*INPUTS, label)} for row in every_kind(400)]
    rows[0] |= {"shape": "", "shop": "", "body": "", "tags": "", "day": ""}
    model = sl.NaiveBayes(**params).fit(write_rows("rows.csv", rows), label=label)
    model.save("m.sl")
    return model


@pytest.mark.parametrize("label", ["y", "grade"])
@pytest.mark.parametrize("likelihood", ["auto", "bernoulli", "complement", "categorical"])
def test_bayes_parts_sum_to_the_log_odds_against_the_likeliest_other_class(label, likelihood):
    logs = bayes(label, likelihood=likelihood, names=False).predict_log_proba("rows.csv")
    ordered = np.sort(logs, axis=1)
    expected = logs[:, 1] - logs[:, 0] if label == "y" else ordered[:, -1] - ordered[:, -2]
    assert_allclose(list(map(total, explained("rows.csv"))), expected, atol=1e-4)
    first = explained("rows.csv", "--class", "no" if label == "y" else "a", "--top", 2)
    assert_allclose(list(map(total, first)), logs[:, 0] - logs[:, 1:].max(axis=1), atol=1e-4)


def test_bayes_weights_of_words_are_scikit_learns():
    words, rng = ["ant", "bee", "cat", "dog"], np.random.default_rng(0)
    y = rng.integers(2, size=300)
    counts = rng.poisson(1 + np.outer(y, [2, 0, 1, -0.5]))
    texts = [" ".join(np.repeat(words, row)) for row in counts]
    logs = MultinomialNB(alpha=0.1).fit(counts, y).feature_log_prob_
    ratios = logs[1] - logs[0]
    features, columns = sl.NaiveBayes().fit(texts, y).explain()
    found = {f.name: (f.weight, f.importance) for f in features}
    expected = np.c_[ratios, np.abs(ratios) * counts.std(axis=0)]
    assert_allclose([found[f"text:{word}"] for word in words], expected, rtol=1e-6)
    assert columns["text"] == pytest.approx((counts @ ratios).std())


def test_bayes_importance_of_a_number_is_the_spread_of_its_parts():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=1500)
    X = np.c_[rng.normal(y, 1), rng.normal(0, 1 + y / 2), rng.random(1500) < 0.2 + y / 2]
    model = sl.NaiveBayes().fit(X, y)
    model.save("m.sl")
    write_rows("rows.csv", [dict(zip("012", row, strict=True)) for row in X.tolist()])
    parts = [
        {p["feature"]: float(p["contribution"]) for p in row}
        for row in explained("rows.csv", "--header")
    ]
    expected = {name: np.std([row[name] for row in parts]) for name in "012"}
    features, columns = model.explain()
    assert columns == pytest.approx(expected, rel=0.1)  # the sample is not quite normal
    assert next(f.weight for f in features if f.name == "0") == pytest.approx(1, rel=0.15)


@pytest.mark.parametrize("size", [1, 50])
@pytest.mark.parametrize("likelihood", ["auto", "multinomial"])
def test_bayes_keeps_names_as_it_goes(size, likelihood):
    rows = [{"body": row["body"], "n": row["visits"], "m": 1} for row in every_kind(300)]
    labels = [row["y"] for row in every_kind(300)]
    model = learnt(sl.NaiveBayes(text=["body"], likelihood=likelihood), rows, labels, size)
    features = {f.name: f for f in pickle.loads(pickle.dumps(model)).explain().features}
    assert next(name for name in features if ":" in name) == "body:cheap"
    assert features["body:cheap"].share == np.mean(["cheap" in row["body"] for row in rows])
    assert features["n"].weight > 0
    chances = model.predict_proba_one(rows[0])
    odds = math.log(chances["yes"] / chances["no"])
    assert sum(model.explain_one(rows[0]).values()) == pytest.approx(odds)


def test_a_bayes_model_without_names_holds_no_cell():
    bayes("grade")
    assert [f["label"] for f in summary("--top", 2)["features"]] == list("aabbcc")
    assert set(summary()["columns"]) == set(INPUTS)
    train("rows.csv", "--model", "bayes", "--no-names", model="bare.sl", label="grade")
    call("explain", "m.sl", "--without-names", "stripped.sl")
    assert b"cheap" in Path("m.sl").read_bytes()
    for name in "bare.sl", "stripped.sl":
        assert b"cheap" not in Path(name).read_bytes()
        assert predict("rows.csv", model=name) == predict("rows.csv")
        with pytest.raises(SettingsError, match="holds no names"):
            sl.load(name).explain()
    assert sl.load("bare.sl").explain(rows="rows.csv") == sl.load("m.sl").explain()


@pytest.mark.parametrize(
    "flags",
    [
        "-q ua --l1 1e-4 --ignore_linear a",
        "-q :: --ngram u2 --noconstant --ftrl -b 6",
        "--lrq ua2",
        "--oaa 3 -q uu --hash_seed 7",
    ],
)
def test_the_parts_of_a_vw_row_sum_to_its_raw_score(flags):
    base = "" if "oaa" in flags else " 1 0.5"
    lines = [f"{k % 3 + 1}{base} |user u{k % 3} v{k % 7} |ad p:{k % 5 / 4}\n" for k in range(60)]
    Path("rows.vw").write_text("".join(lines))
    run("vw", "rows.vw", "-f", "m.sl", *flags.split())
    run("vw", "rows.vw", "-i", "m.sl", "-t", "-r", "raw.txt")
    raw = [line.split() for line in Path("raw.txt").read_text().splitlines()]
    expected = [max(float(word.split(":")[-1]) for word in words) for words in raw]
    most = 1 if "oaa" in flags else None  # at which -r clamps the scores of classes
    found = np.clip(list(map(total, explained("rows.vw"))), -np.inf, most)
    assert_allclose(found, expected, atol=1e-4)
    parts = sl.load("m.sl").explain_one(lines[1])
    assert "user^u1" in parts
    assert sum(parts.values()) == pytest.approx(total(explained("rows.vw")[1]), abs=1e-4)
    with pytest.raises(SettingsError, match="Give it rows to explain"):
        call("explain", "m.sl")


@pytest.mark.parametrize("options", [["--model", "bayes"], ["--optimizer", "lbfgs", "--l2", 0.01]])
def test_the_report_has_a_learning_curve_and_features(options):
    rows = [{key: row[key] for key in ("shop", "body", "price", "y")} for row in every_kind(1500)]
    train(write_rows("rows.csv", rows), *options)
    call("evaluate", "m.sl", "rows.csv", "--report", "page.html")
    page, curve = Path("page.html").read_text(), sl.load("m.sl").learner.curve
    assert "Learning curve" in page
    assert "body:cheap" in page
    losses = curve.descent or [loss / weight for _, loss, weight in curve.spans]
    assert losses[-1] < losses[0]


def test_merged_bayes_models_keep_names_unless_one_has_none():
    def part(word, **params):
        rows = [{word: 1 + k % 2, "both": 2 - k % 2} for k in range(20)]
        rows = [dict(sorted(row.items())) for row in rows]
        return learnt(sl.NaiveBayes(likelihood="multinomial", **params), rows, [0, 1] * 10, 1)

    shares = {f.name: f.share for f in sl.merge([part("ant"), part("cat")]).explain().features}
    assert shares == {"ant": 0.5, "cat": 0.5, "both": 1}
    with pytest.raises(SettingsError, match="holds no names"):
        sl.merge([part("ant"), part("cat", names=False)]).explain()


@pytest.mark.parametrize("model", ["linear", "bayes"])
def test_a_row_of_units_is_read_as_predict_reads_it(model):
    rows = [{key: row[key] for key in ("price", "shop", "y")} for row in every_kind(100)]
    train(write_rows("rows.csv", rows), "--model", model)
    write_rows("units.csv", [{"price": "(EUR)", "shop": "", "y": ""}, *rows])
    write_rows("stray.csv", [*rows, {"price": "(EUR)", "shop": "", "y": ""}, rows[0]])
    for read in predict, explained:
        assert len(read("units.csv")) == 100
        with pytest.raises(BadRowError, match=r"stray\.csv:102"):
            read("stray.csv")
    assert len(explained("stray.csv", "--skip-bad-rows")) == 101
