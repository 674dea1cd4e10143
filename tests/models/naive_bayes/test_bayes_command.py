"""`train --model bayes`, and `predict` and `evaluate` on its models."""

import gzip
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import dump_svmlight_file
from sklearn.naive_bayes import BernoulliNB, GaussianNB, MultinomialNB

from streamlearn.errors import BadRowError, DataError, SettingsError
from tests.common import tables
from tests.common.command import ROOT, run
from tests.common.tables import call, evaluate, predict, read_rows, shoppers, write_rows

pytestmark = pytest.mark.usefixtures("in_tmp")


def train(data, *options, **named):
    tables.train(data, "--model", "bayes", *options, **named)


def probabilities(rows):
    return np.array([[float(v) for k, v in row.items() if k.startswith("p_")] for row in rows])


def split_fifth(path):
    lines = path.read_bytes().splitlines(keepends=True)
    names = "train" + path.suffix, "test" + path.suffix
    Path(names[0]).write_bytes(b"".join(line for i, line in enumerate(lines, 1) if i % 5))
    Path(names[1]).write_bytes(b"".join(lines[4::5]))
    return names


@pytest.mark.parametrize(
    ("name", "label", "options", "least"),
    [
        ("spambase.data", "58", ["--likelihood", "gaussian"], 0.81),
        ("spambase.data", "58", ["--likelihood", "bernoulli"], 0.885),
        ("sms_spam.tsv", "1", [], 0.98),
    ],
)
def test_accuracy_on_every_fifth_row(shared, name, label, options, least):
    training, test = split_fifth(shared / "data" / name)
    train(training, *options, label=label)
    assert evaluate(test)["accuracy"] >= least


def test_accuracy_on_newsgroups(shared):
    train(shared / "data/news20_train.tsv.gz", label="1")
    assert evaluate(shared / "data/news20_test.tsv.gz")["accuracy"] >= 0.79


def test_every_table_format_gives_one_model():
    frame = pd.read_csv(ROOT / "examples/customers.csv")
    frame.to_csv("a.csv", index=False)
    frame.to_parquet("a.parquet")
    frame.to_json("a.jsonl", orient="records", lines=True)
    Path("a.csv.gz").write_bytes(gzip.compress(Path("a.csv").read_bytes()))
    results = []
    for name in "a.csv", "a.parquet", "a.jsonl", "a.csv.gz":
        train(name, label="left")
        results.append(probabilities(predict("a.csv")))
    piped = Path("a.csv").read_bytes()
    run("train", "-", "--label", "left", "--model", "bayes", "-o", "m.sl", stdin=piped)
    for result in results:
        assert_allclose(result, probabilities(predict("a.csv")), atol=1e-6)


@pytest.mark.parametrize("form", ["libsvm", "vw"])
@pytest.mark.parametrize(
    ("options", "low", "peer"),
    [
        ([], 0, MultinomialNB(alpha=0.1)),
        (["--likelihood", "bernoulli"], -2, BernoulliNB(alpha=0.1)),
        (["--var-smoothing", 0], -2, GaussianNB(var_smoothing=0)),
    ],
)
def test_sparse_files_match_scikit_learn(form, options, low, peer):
    rng = np.random.default_rng(0)
    X, y = rng.integers(low, 4, (200, 6)) * rng.integers(2, size=(200, 6)), rng.integers(1, 4, 200)
    dump_svmlight_file(X, y, "a.libsvm")
    # VW text may name a feature twice, and then its values add up.
    lines = [" ".join(f"f{j}:{x / 2}" for j, x in enumerate(row) if x) for row in X]
    Path("a.vw").write_text("".join(f"{k} | {s} {s}\n" for k, s in zip(y, lines, strict=True)))
    train(f"a.{form}", *options, label=None)
    expected = peer.fit(X, y).predict_proba(X)
    assert_allclose(probabilities(predict(f"a.{form}")), expected, atol=1e-6)


def test_resuming_equals_one_run_even_with_forgetting_and_a_late_class():
    rows = shoppers(600)
    rows[500]["y"] = rows[550]["y"] = "maybe"
    for name, part in {"all": rows, "first": rows[:300], "rest": rows[300:]}.items():
        write_rows(f"{name}.csv", part)
    train("all.csv", "--half-life", 100)
    expected = probabilities(predict("all.csv"))
    train("first.csv", "--half-life", 100)
    call("train", "rest.csv", "--resume", "m.sl", "-o", "m.sl")
    assert_allclose(probabilities(predict("all.csv")), expected, atol=1e-7)
    with pytest.raises(SettingsError, match="likelihood cannot change"):
        call("train", "rest.csv", "--resume", "m.sl", "-o", "m.sl", "--likelihood", "bernoulli")


def test_predictions_come_from_before_each_row_was_learnt():
    rows = shoppers(60)
    train(write_rows("a.csv", rows), "--predictions", "log.csv")
    train(write_rows("b.csv", rows[:40]))
    expected = probabilities(predict("a.csv"))[40]
    assert_allclose(probabilities(read_rows("log.csv"))[40], expected, atol=1e-6)


def test_figures_are_of_rows_that_were_not_learnt(capsys):
    """Each row's own word gives its label away, so training accuracy is 1 and the truth 0.5."""
    labels = np.sort(np.random.default_rng(0).integers(2, size=4000))
    write_rows("a.csv", [{"word": f"w{i}", "y": y} for i, y in enumerate(labels)])
    train("a.csv", "--text", "word")
    line = next(line for line in capsys.readouterr().err.splitlines() if "accuracy" in line)
    assert float(line.split()[1]) == pytest.approx(0.5, abs=0.08)
    assert evaluate("a.csv")["accuracy"] == 1


def test_valid_rows_give_the_figures_of_evaluate(capsys):
    train(write_rows("a.csv", shoppers(300)), "--valid", write_rows("b.csv", shoppers(200, 1)))
    assert f"{evaluate('b.csv')['accuracy']:.4f}" in capsys.readouterr().err


def test_vectors_dates_and_mixed_cells_each_tell_the_class():
    rng = np.random.default_rng(0)
    cells = {
        "vector": lambda y: rng.normal([3 * y, 1, -2], 0.3).tolist(),
        "date": lambda y: f"2024-{1 + 6 * y:02}-{rng.integers(1, 29):02}",
        "mixed": lambda y: rng.normal(9 * y) if rng.random() < 0.7 else ["low", "high"][y],
        "list": lambda y: [f"t{rng.integers(3) + 3 * y}", "common"],
    }
    for kind, cell in cells.items():
        rows = [{"x": cell(y), "y": y} for y in [0, 1] * 100]
        Path("a.jsonl").write_text("\n".join(map(json.dumps, rows)))
        train("a.jsonl")
        assert evaluate("a.jsonl")["accuracy"] == 1, kind


@pytest.mark.parametrize(
    ("cell", "options", "message"),
    [
        ("abc", [], "a.csv:152: expected a number in column 'price', found 'abc'"),
        ("1e200", [], "a.csv:152: the number in column 'price' is beyond"),
        ("-1", ["--likelihood", "multinomial"], "a.csv:152: Negative values in data"),
    ],
)
def test_a_bad_row_stops_the_run_or_is_skipped(cell, options, message):
    rows = shoppers(200)
    train(write_rows("clean.csv", rows[:150] + rows[151:]), *options)
    expected = probabilities(predict("clean.csv"))
    train(write_rows("before.csv", rows[:150]), *options)
    before = probabilities(predict("clean.csv"))
    rows[150]["price"] = cell
    with pytest.raises(BadRowError, match=message):
        train(write_rows("a.csv", rows), *options)
    assert_allclose(probabilities(predict("clean.csv", model="m.partial.sl")), before, atol=1e-7)
    train("a.csv", "--skip-bad-rows", *options)
    assert_allclose(probabilities(predict("clean.csv")), expected, atol=1e-7)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--likelihood", "poisson"], "likelihood must be one of"),
        (["--alpha", "0"], "alpha must be a number from"),
        (["--half-life", "nan"], "--half-life must be a number from"),
        (["--class-prior", "yes=1"], "--class-prior gives no share to 'no'"),
        (["--passes", "3"], "--passes is not for a NaiveBayes"),
        (["--task", "regress"], "cannot regress"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(SettingsError, match=message):
        train(write_rows("a.csv", shoppers(50)), *options)
    assert not Path("m.sl").exists()


def test_rows_that_all_weigh_nothing_give_no_model():
    write_rows("a.csv", [row | {"w": 0} for row in shoppers(50)])
    with pytest.raises(DataError, match="no row with a label and a weight"):
        train("a.csv", "--weight", "w")


def test_every_cpu_path_writes_the_same_model_and_predictions():
    data, results = ROOT / "examples/customers.csv", set()
    for cpu in "baseline", "avx2", "avx512":
        env = {"STREAMLEARN_CPU": cpu}
        run("train", data, "--label", "left", "--model", "bayes", "-o", "m.sl", env=env)
        results.add((Path("m.sl").read_bytes(), run("predict", "m.sl", data, env=env).stdout))
    assert len(results) == 1
