"""`explain`: names, importances and the parts of a score."""

import json
import math
import pickle
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import streamlearn as sl
from streamlearn.errors import BadRowError, SettingsError
from streamlearn.features import name_index
from tests.common.command import run
from tests.common.tables import call, predict, read_rows, shoppers, train, write_rows

WORDS = ["Grüße", "cheap", "offer", "meeting", "東京", "lunch", "report", "$"]


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def every_kind(count, seed=0):
    rng = np.random.default_rng(seed)
    rows = []
    for _ in range(count):
        x, shop, words = rng.normal(), int(rng.integers(4)), rng.choice(WORDS, 6).tolist()
        score = x + shop - 3 + 3 * ("cheap" in words) + rng.logistic()
        rows.append(
            {
                "price": "" if rng.random() < 0.1 else round(50 + 10 * x, 2),
                "shop": f"s{shop}",
                "size": "unknown" if rng.random() < 0.1 else int(rng.integers(100)),
                "body": ", ".join(words),
                "day": f"2024-{rng.integers(1, 13):02}-{rng.integers(1, 29):02}",
                "tags": json.dumps(rng.choice(["red", "new", "big"], 2).tolist()),
                "shape": json.dumps(rng.random(3).round(3).tolist()),
                "y": "yes" if score > 0 else "no",
                "grade": "abc"[int(score > -1) + int(score > 1)],
                "amount": round(1000 + 100 * score, 1),
                "visits": int(rng.poisson(math.exp(1 + x / 3))),
            }
        )
    return rows


def fitted(label, *options):
    others = ",".join({"y", "grade", "amount", "visits"} - {label})
    train(write_rows("rows.csv", every_kind(600)), "--ignore", others, *options, label=label)


def explained(data, *options):
    call("explain", "m.sl", data, "-o", "parts.csv", *options)
    rows = defaultdict(list)
    for part in read_rows("parts.csv"):
        rows[int(part["row"])].append(part)
    return list(rows.values())


def summary(*options):
    call("explain", "m.sl", "--json", "-o", "summary.json", *options)
    return json.loads(Path("summary.json").read_text())


def total(parts):
    return sum(float(part["contribution"]) for part in parts)


@pytest.mark.parametrize(
    "options",
    [
        [],
        ["--ngrams", 3, "--l1", 1e-4, "--l2", 1e-4],
        ["--cross", "shop:price", "--cross", "body:body", "--cross", "tags:shop:day", "--bits", 12],
        ["--optimizer", "ftrl", "--l1", 0.5, "--no-names"],
    ],
)
def test_the_parts_of_a_row_sum_to_its_log_odds(options):
    fitted("y", "--passes", 1, *options)
    odds = [math.log(float(row["p_yes"]) / float(row["p_no"])) for row in predict("rows.csv")]
    for top in 3, 1000:
        rows = explained("rows.csv", "--top", top)
        assert_allclose(list(map(total, rows)), odds, atol=1e-4)  # float32 sums in another order
        assert_allclose([float(parts[0]["score"]) for parts in rows], odds, atol=1e-4)
        assert max(map(len, rows)) <= top + 2


@pytest.mark.parametrize(
    ("label", "options", "link"),
    [("amount", [], float), ("visits", ["--loss", "poisson", "--task", "regress"], math.exp)],
)
def test_the_parts_of_a_quantity_are_in_its_units(label, options, link):
    fitted(label, "--passes", 2, *options)
    expected = [float(row["prediction"]) for row in predict("rows.csv")]
    assert_allclose([link(total(parts)) for parts in explained("rows.csv")], expected, rtol=1e-5)


def test_of_many_classes_each_can_be_explained_and_the_predicted_one_is():
    fitted("grade", "--passes", 1)
    predicted = predict("rows.csv")
    assert [parts[0]["class"] for parts in explained("rows.csv")] == [
        row["prediction"] for row in predicted
    ]
    scores = np.array([list(map(total, explained("rows.csv", "--class", c))) for c in "abc"]).T
    odds = np.exp(scores)
    expected = [[float(row[f"p_{c}"]) for c in "abc"] for row in predicted]
    assert_allclose(odds / odds.sum(axis=1, keepdims=True), expected, atol=1e-5)
    assert [f["label"] for f in summary("--top", 2)["features"]] == list("aabbcc")
    with pytest.raises(SettingsError, match="no class 'd' among"):
        summary("--class", "d")


def test_a_row_names_its_features_as_they_were_written():
    fitted("y", "--ngrams", 2, "--cross", "shop:size", "--passes", 1)
    row = {"price": None, "shop": "s1", "size": "unknown", "body": "GRÜßE  cheap!東京"}
    row |= {"day": "2024-02-03", "tags": ["red", "big"], "shape": [0.5, 0.0, 0.25]}
    model = sl.load("m.sl")
    parts = model.explain_one(row)
    words = ["grüße", "cheap", "grüße cheap", "東", "cheap!東", "京", "東京"]
    assert set(parts) == {
        *("price is missing", "shop=s1", "size=unknown", "shop=s1 * size=unknown", "day"),
        *("tags=red", "tags=big", "shape[0]", "shape[2]", "(intercept)"),
        *(f"body:{word}" for word in words),
    }
    chances = model.predict_proba_one(row)
    assert sum(parts.values()) == pytest.approx(math.log(chances["yes"] / chances["no"]), abs=1e-4)
    assert model.explain_one(row, label="no") == {name: -part for name, part in parts.items()}
    with pytest.raises(BadRowError, match="expected a number in column 'price'"):
        model.explain_one(row | {"price": "dear"})


def test_the_model_alone_names_the_planted_word_and_the_bins_that_rows_fall_in():
    fitted("y", "--no-tfidf", "--bins")
    features = {f["name"]: f for f in summary("--top", 1000)["features"]}
    rows = every_kind(600)
    assert next(iter(features)) == "body:cheap"
    assert features["body:cheap"]["weight"] > 1
    expected = {
        "body:cheap": lambda row: "cheap" in row["body"],
        "day month=3": lambda row: "-03-" in row["day"],
        "day weekday=Sunday": lambda row: np.is_busday(row["day"], "Sun"),
        "price is missing": lambda row: row["price"] == "",
    }
    for name in features:
        if name.startswith("price") and " to " in name:
            low, high = map(float, name.split()[1:4:2])
            expected[name] = lambda row, a=low, b=high: row["price"] != "" and a <= row["price"] < b
    assert len(expected) > 20
    for name, has in expected.items():
        assert features[name]["share"] == pytest.approx(np.mean(list(map(has, rows)))), name


def test_a_columns_importance_is_the_spread_of_its_parts():
    fitted("y", "--cross", "shop:tags", "--passes", 1)
    added = defaultdict(lambda: np.zeros(600))
    for number, parts in enumerate(explained("rows.csv", "--top", 1000)):
        for part in parts[:-1]:
            names = part["feature"].translate(str.maketrans("=:[", "   ")).split(" * ")
            column = ":".join(name.split()[0] for name in names)
            added[column][number] += float(part["contribution"])
    expected = {column: amounts.std() for column, amounts in added.items()}
    assert summary()["columns"] == pytest.approx(expected, rel=1e-4)


def test_a_regressions_weights_are_per_unit_of_their_columns():
    rng = np.random.default_rng(0)
    x = rng.normal(500, [100, 0.01], (500, 2))
    rows = [{"area": a, "tilt": b} for a, b in x.tolist()]
    features, columns = sl.LinearRegressor().fit(rows, x @ [3, -2000]).explain()
    assert {f.name: f.weight for f in features} == pytest.approx({"area": 3, "tilt": -2000}, 1e-2)
    assert list(columns.values()) == pytest.approx(x.std(axis=0) * [3, 2000], 1e-2)


def test_a_late_feature_is_named_among_more_names_than_fit(monkeypatch):
    for name, value in {"MOST_BYTES": 1 << 17, "NAMES_KEPT": 200, "NAMES_SAVED": 100}.items():
        monkeypatch.setattr(name_index, name, value)
    monkeypatch.setattr(name_index, "FOR_FITS", (1 << 15, 1 / 512))
    rng = np.random.default_rng(0)
    late = (np.arange(300_000) > 250_000) & (rng.random(300_000) < 0.05)
    labels = rng.random(300_000) < np.where(late, 0.95, 0.1)
    cells = np.where(late, -1, np.arange(300_000))
    lines = (f"u{cell},{y}\n" for cell, y in zip(cells.tolist(), labels.tolist(), strict=True))
    Path("rows.csv").write_text("user,y\n" + "".join(lines))
    model = sl.LinearClassifier(categorical=["user"]).fit("rows.csv", label="y")
    assert model.learner.name_index.name_table.n_bytes <= 1 << 17
    model.save("m.sl")
    best = summary()["features"][0]
    assert best["name"] == "user=u-1"
    assert best["share"] == pytest.approx(late.mean(), rel=0.25)  # from a sample of the rows


def test_names_survive_saving_resuming_and_any_number_of_threads():
    data = write_rows("rows.csv", shoppers(500))
    model = sl.LinearClassifier().fit(data, label="y", threads=1)
    assert pickle.loads(pickle.dumps(model)).explain() == model.explain()
    assert sl.LinearClassifier().fit(data, label="y", threads=4).explain() == model.explain()
    model.save("m.sl")
    more = write_rows("more.csv", [row | {"shop": "new"} for row in shoppers(500)])
    train(more, "--resume", "m.sl")
    shares = {f["name"]: f["share"] for f in summary("--top", 100)["features"]}
    assert shares["shop=new"] == 0.5
    assert "shop=s0" in shares


def test_a_model_without_names_holds_no_cell_and_predicts_the_same():
    data = write_rows("rows.csv", [row | {"shop": f"secret{row['shop']}"} for row in shoppers(300)])
    train(data)
    train(data, "--no-names", model="bare.sl")
    call("explain", "m.sl", "--without-names", "stripped.sl")
    assert b"secrets1" in Path("m.sl").read_bytes()
    for name in "bare.sl", "stripped.sl":
        assert b"secret" not in Path(name).read_bytes()
        assert predict(data, model=name) == predict(data)
    assert "holds no names" in run("explain", "bare.sl", status=2).stderr


def test_names_stay_text_on_a_terminal_and_in_csv():
    rows = [{"=cmd": f"a\x1b[2J{row['shop']}", "y": row["y"]} for row in shoppers(300)]
    train(write_rows("rows.csv", rows))
    shown = run("explain", "m.sl").stdout
    assert "\x1b" not in shown
    assert "=cmd=a\\x1b[2Js0" in shown
    call("explain", "m.sl", "-o", "features.csv")
    assert all(row["name"].startswith("'=cmd=") for row in read_rows("features.csv"))
    assert explained("rows.csv")[0][0]["feature"].startswith("'=cmd=")


def test_a_bad_row_stops_the_run_or_is_skipped_and_kept_columns_line_up():
    rows = [row | {"id": f"r{k}"} for k, row in enumerate(shoppers(200))]
    train(write_rows("rows.csv", rows))
    rows[1]["price"] = "dear"
    write_rows("bad.csv", rows)
    with pytest.raises(BadRowError, match=r"bad\.csv:3"):
        explained("bad.csv")
    good = explained("rows.csv", "--keep", "id")
    left = explained("bad.csv", "--keep", "id", "--skip-bad-rows")
    assert [(p[0]["id"], total(p)) for p in left] == [
        (p[0]["id"], total(p)) for p in good[:1] + good[2:]
    ]
    with pytest.raises(SettingsError, match="also an input"):
        call("explain", "m.sl", "rows.csv", "-o", "rows.csv")


def test_vw_text_is_named_by_namespace():
    lines = (
        f"{r['y']} t|user {r['shop']} |ad p:{r['price'] / 5000} | x\n\n" for r in shoppers(400)
    )
    Path("rows.vw").write_text("".join(lines))
    train("rows.vw", "--cross", "user:ad", label=None)
    found = summary()
    assert {"user^s0", "ad^p", "user^s0 * ad^p", "x"} < {f["name"] for f in found["features"]}
    assert set(found["columns"]) == {"user", "ad", "user:ad", "(features)"}
    odds = [math.log(float(row["p_yes"]) / float(row["p_no"])) for row in predict("rows.vw")]
    assert_allclose(list(map(total, explained("rows.vw"))), odds, atol=1e-4)


@pytest.mark.parametrize("kind", [sl.LinearClassifier, sl.LinearRegressor])
def test_a_model_that_learnt_row_by_row_is_explained_from_rows(kind):
    model, rows = kind(cross=["shop:price"]), shoppers(500)
    labels = [int(row.pop("y") == "yes") for row in rows]
    for row, label in zip(rows, labels, strict=True):
        model.learn_one(row, label)
    for row in rows[0], {"price": 12_000}, {"shop": "s1", "new": 3}, {"shop": None, "price": None}:
        score = model.predict_one(row)
        if kind is sl.LinearClassifier:
            score = math.log(model.predict_proba_one(row)[1] / model.predict_proba_one(row)[0])
        assert sum(model.explain_one(row).values()) == pytest.approx(score, abs=1e-4), row
    features = {feature.name: feature for feature in model.explain(rows=rows).features}
    assert features["price"].weight > 0
    assert features["shop=s0"].share == np.mean([row["shop"] == "s0" for row in rows])


def test_a_column_named_as_the_intercept_keeps_its_own_part():
    rows = [{"(intercept)": k % 7, "(others)": k % 5} for k in range(200)]
    model = sl.LinearRegressor().fit(rows, [sum(row.values()) for row in rows])
    parts = model.explain_one(rows[6])
    assert parts.keys() == {"(intercept)", "column (intercept)", "column (others)"}
    assert sum(parts.values()) == pytest.approx(model.predict(rows[6:7])[0], rel=1e-5)


def test_a_coarse_and_a_fine_bin_of_one_range_have_different_names():
    values = np.random.default_rng(0).choice(40, 3000, p=[0.15, 0.15, 0.15, *[0.55 / 37] * 37])
    model = sl.LinearClassifier().fit([{"x": x} for x in values.tolist()], values % 2)
    names = [feature.name for feature in model.explain(100).features]
    assert any(name.endswith(" (fine)") for name in names)
    assert len(set(names)) == len(names)


def learnt(model, rows, labels, size):
    """By `learn_one` if `size` is 1, and otherwise by `partial_fit`."""
    for first in range(0, len(labels), size):
        if size == 1:
            model.learn_one(rows[first], labels[first])
        else:
            model.partial_fit(rows[first : first + size], labels[first : first + size])
    return model


@pytest.mark.parametrize("size", [1, 50])
@pytest.mark.parametrize("is_fitted", [False, True])
def test_a_model_that_learns_as_it_serves_keeps_names(size, is_fitted):
    rows = [{key: row[key] or None for key in ("body", "price", "shop")} for row in every_kind(600)]
    labels = [row["y"] for row in every_kind(600)]
    model = sl.LinearClassifier(cross=["shop:price"], text=["body"])
    if is_fitted:
        model.fit([row | {"body": "other"} for row in rows[:200]], labels[:200])
    learnt(model, rows, labels, size).save("m.sl")
    features = {f["name"]: f for f in summary("--top", 1000)["features"]}
    words = [name for name in features if name.startswith("body:") and name != "body:other"]
    assert words[0] == "body:cheap"
    assert "shop=s1 * price" in features
    expected = sum("cheap" in row["body"] for row in rows) / (600 + 200 * is_fitted)
    assert features["body:cheap"]["share"] == pytest.approx(expected, rel=0.15)  # from a sample
    for row in rows[:30]:  # among them, prices that are missing
        chances = model.predict_proba_one(row)
        odds = math.log(chances["yes"] / chances["no"])
        assert sum(model.explain_one(row).values()) == pytest.approx(odds, abs=1e-4)


@pytest.mark.parametrize("size", [1, 50])
@pytest.mark.parametrize(
    ("form", "name"),
    [
        (lambda X: X, "2"),
        (lambda X: sparse.csr_matrix(np.pad(X, [(0, 0), (0, 5000)])), "2"),
        (lambda X: [f"|n a:{a} b:{b} c:{c}" for a, b, c in X], "n^c"),
    ],
)
def test_matrices_and_vw_lines_keep_names_too(form, name, size):
    X = np.random.default_rng(0).normal(size=(300, 3))
    rows = form(X)
    model = learnt(sl.LinearRegressor(), rows, X @ [1, 0, -5], 1 if type(rows) is list else size)
    best = model.explain().features[0]
    assert best.name in (name, f"features[{name}]")
    assert best.weight == pytest.approx(-5, rel=0.1)


def test_a_service_names_a_late_feature_in_bounded_memory(monkeypatch):
    for name, value in {"MOST_BYTES": 1 << 16, "NAMES_KEPT": 100}.items():
        monkeypatch.setattr(name_index, name, value)
    model = sl.LinearClassifier()
    for k in range(100_000):
        is_late = k > 80_000 and k % 4 == 0
        model.learn_one({"user": "late" if is_late else f"u{k}"}, is_late or k % 11 == 0)
    assert model.learner.name_index.name_table.n_bytes < 1 << 17
    best = model.explain().features[0]
    assert (best.name, best.share) == ("user=late", pytest.approx(0.05, rel=0.3))


@pytest.mark.parametrize("size", [1, 10])
def test_a_service_without_names_keeps_none(size):
    model = learnt(sl.LinearRegressor(names=False), [{"x": "secret"}] * 20, [2.0] * 20, size)
    assert b"secret" not in pickle.dumps(model.set_params(names=True))
    with pytest.raises(SettingsError, match="holds no names"):
        model.explain()
