"""`tune`: what it finds, what it leaves alone, and the command that it prints."""

import itertools
import json
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import streamlearn as sl
from streamlearn._core.pairing import score_pairs
from streamlearn.errors import DataError, SettingsError
from streamlearn.io.source import Source
from tests.common.command import COMMAND, ENV, run
from tests.common.tables import call, evaluate, shoppers, train, write_rows


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def tune(data, *options, label="y"):
    return json.loads(call("tune", data, "--label", label, "-o", "best.sl", "--json", *options))


def planted(count, seed=0, kind="tokens"):
    """Of twelve columns, c2 and c5 (or x1 and x3) matter only together."""
    rng = np.random.default_rng(seed)
    tokens, numbers = rng.integers(8, size=(count, 8)), rng.normal(size=(count, 4)).round(3)
    together = {
        "tokens": 2.0 * ((tokens[:, 2] + tokens[:, 5]) % 2) - 1,
        "numbers": 1.5 * numbers[:, 1] * numbers[:, 3],
    }[kind]
    scores = numbers[:, 0] + 0.2 * tokens[:, 0] - 0.7 + together + rng.logistic(size=count)
    return [
        {f"c{k}": f"t{token}" for k, token in enumerate(names)}
        | {f"x{k}": x for k, x in enumerate(values)}
        | {"y": score}
        for names, values, score in zip(tokens, numbers.tolist(), scores.tolist(), strict=True)
    ]


def classed(rows, edges=(0,)):
    return [row | {"y": f"k{np.searchsorted(edges, row['y'])}"} for row in rows]


@pytest.mark.parametrize(
    ("kind", "edges", "count", "cross", "loss"),
    [
        ("tokens", [0], 12_000, "c2:c5", "log_loss"),
        ("tokens", [-1, 1], 3000, "c2:c5", "log_loss"),
        ("numbers", [0], 12_000, "x1:x3", "log_loss"),
        ("numbers", None, 2000, "x1:x3", "rmse"),
    ],
)
def test_it_finds_a_planted_cross_and_prints_the_command_that_makes_the_same_model(
    kind, edges, count, cross, loss
):
    for seed, name in enumerate(["rows.csv", "test.csv"]):
        rows = planted(count, seed, kind)
        write_rows(name, classed(rows, edges) if edges else rows)
    found = tune("rows.csv", "--trials", 8, "--bits", 18)
    assert found["changes"]["cross"] == [cross]
    train("rows.csv", "--model", "linear")
    assert evaluate("test.csv", model="best.sl")[loss] < 0.97 * evaluate("test.csv")[loss]
    tuned = Path("best.sl").rename("tuned.sl")
    call(*shlex.split(found["command"])[1:])
    assert Path("best.sl").read_bytes() == tuned.read_bytes()


def write_large(kind, is_crossed):
    """Enough rows for the last round to be `train` itself."""
    rng = np.random.default_rng(0)
    tokens, x = rng.integers(6, size=(3, 110_000)), rng.normal(size=110_000).round(3)
    scores = x + 0.3 * tokens[0] + is_crossed * 2.0 * ((tokens[1] + tokens[2]) % 2)
    scores += rng.logistic(size=len(x))
    y = scores.round(3) if kind == "regress" else np.searchsorted([1, 3][: int(kind) - 1], scores)
    columns = {f"c{k}": "t" + pl.Series(line).cast(pl.String) for k, line in enumerate(tokens)}
    labels = pl.Series(y).scatter(range(0, len(x), 100), None)
    pl.DataFrame(columns | {"x": x, "y": labels}).write_csv("rows.csv")


@pytest.mark.parametrize(
    ("kind", "is_crossed", "is_refitted", "options", "readings"),
    [
        ("2", True, False, ["--trials", 4, "--class-weight", "balanced"], 1),
        ("3", False, True, ["--trials", 3, "--no-names"], 1),
        ("regress", True, True, ["--trials", 4], 1),
        ("2", False, False, ["--grid", "cross=c0:c1", "--grid", "learning-rate=1e6"], 2),
        ("2", True, False, ["--trials", 2, "--negative-rate", 0.5], 2),
        ("2", True, True, ["--trials", 2, "--learners", 2], 2),
    ],
)
def test_a_large_file_is_read_once_if_that_makes_the_model_of_the_printed_command(
    monkeypatch, kind, is_crossed, options, readings, is_refitted
):
    write_large(kind, is_crossed)
    if not is_refitted:
        monkeypatch.setattr("streamlearn.training.pass_search.SMALL_BYTES", 1 << 20)
    names, read = [], Source.map
    monkeypatch.setattr(Source, "map", lambda s, *args: names.append(s.name) or read(s, *args))
    found = tune("rows.csv", "--bits", 18, *options)
    assert found["changes"].get("cross") == (["c1:c2"] if is_crossed else None)
    assert names.count("rows.csv") == readings
    tuned = Path("best.sl").rename("tuned.sl")
    call(*shlex.split(found["command"])[1:])
    assert Path("best.sl").read_bytes() == tuned.read_bytes()


def test_it_finds_a_cross_of_namespaces_in_vw_text():
    line = "{y} |a {c0} {c1} |b {c3} {c2} |c {c4} |d {c5} {c6} |n x:{x0}\n"
    Path("rows.vw").write_text("".join(line.format(**row) for row in classed(planted(4000))))
    found = tune("rows.vw", "--trials", 4, "--bits", 18, label="label")
    assert found["changes"]["cross"] == ["b:d"]


def test_the_score_of_a_pair_is_that_of_a_plain_loop():
    rng = np.random.default_rng(0)
    hashes = rng.integers(2**32, size=4, dtype=np.uint32)[rng.integers(4, size=(3, 60))]
    values, errors = rng.normal(size=(3, 60)).astype(np.float32), rng.normal(size=60)
    for other, score in zip([1, 2], score_pairs(hashes, values, errors, 10), strict=True):
        products = variance = 0
        for first, second in set(zip(hashes[0], hashes[other], strict=True)):
            cell = (errors * values[0] * values[other])[
                (hashes[0] == first) & (hashes[other] == second)
            ]
            n = len(cell)
            products += sum(a * b for a, b in itertools.permutations(cell, 2)) / (n + 10)
            variance += 2 * (sum(cell**2) / (n + 10)) ** 2 * (1 - 1 / n)
        assert score == pytest.approx(products / variance**0.5)


@pytest.mark.parametrize("seed", range(3))
def test_noise_gives_no_cross_and_no_model_worse_than_the_default(seed):
    def noisy(count, seed):
        tokens = np.random.default_rng(seed + 100).integers(6, size=(count, 10)).tolist()
        extras = [{f"c{k}": f"t{token}" for k, token in enumerate(row)} for row in tokens]
        return [a | b for a, b in zip(shoppers(count, seed), extras, strict=True)]

    data, test = write_rows("rows.csv", noisy(1000, seed)), write_rows("test.csv", noisy(5000, 9))
    found = tune(data, "--trials", 12, "--folds", 3)
    assert not any("cross" in trial["changes"] for trial in found["trials"])
    train(data, "--model", "linear")
    # Other seeds move the default's own loss by about this much.
    assert evaluate(test, model="best.sl")["log_loss"] < 1.01 * evaluate(test)["log_loss"]


@pytest.mark.parametrize("count", [400, 12_000, 110_000])
def test_the_exact_fit_that_train_finds_for_collinear_columns_is_not_lost(count):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(count + 2000, 1)) + 0.02 * rng.normal(size=(count + 2000, 4))
    y = 50 * (X[:, 0] - X[:, 1]) + 0.2 * rng.normal(size=len(X))
    grid = {"optimizer": ["ftrl"], "learning_rate": [0.2]}
    best = sl.tune(sl.LinearRegressor(), X[:count], y[:count], grid=grid)
    assert np.std(best.model.predict(X[count:]) - y[count:]) < 0.22
    assert best.trials[0].loss < 0.23
    best.model.save("tuned.sl")
    sl.LinearRegressor(**best.changes).fit(X[:count], y[:count]).save("trained.sl")
    assert Path("tuned.sl").read_bytes() == Path("trained.sl").read_bytes()


def test_a_trials_loss_is_what_a_model_trained_alone_gets():
    data, test = write_rows("rows.csv", shoppers(5000)), write_rows("test.csv", shoppers(2000, 1))
    found = tune(data, "--valid", test, "--passes", 1, "--grid", "learning-rate=0.002,0.01")
    assert len(found["trials"]) == 3
    for trial in found["trials"]:
        train(data, "--passes", 1, "--learning-rate", trial["changes"].get("learning_rate", 0.5))
        # The two shuffle differently.
        assert trial["loss"] == pytest.approx(evaluate(test)["log_loss"], rel=0.015)


def test_folds_test_rows_that_were_never_learnt():
    labels = np.random.default_rng(0).integers(2, size=2000)
    rows = [{"name": f"n{k}"} for k in range(2000)]
    found = sl.tune(sl.LinearClassifier(categorical=["name"]), rows, labels, trials=6, folds=4)
    assert min(trial.loss for trial in found.trials) > 0.69  # a coin's is log(2)


def test_losers_are_dropped_early_on_any_number_of_threads():
    data = write_rows("rows.csv", shoppers(12_000))
    found = tune(data, "--threads", 1)
    assert found["trials"] == tune(data, "--threads", 3)["trials"]
    assert len({repr(trial["changes"]) for trial in found["trials"]}) == 32
    assert sum(trial["round"] == 3 for trial in found["trials"]) == 3
    assert sum(trial["round"] == 1 for trial in found["trials"]) >= 23


def test_given_settings_are_kept_and_the_given_model_is_untouched():
    rows = shoppers(500)
    model = sl.LinearClassifier(l2=1e-5, ignore=["shop"])
    found = sl.tune(model, rows, label="y", trials=8, folds=2)
    assert not any(trial.changes.keys() & {"l2", "optimizer"} for trial in found.trials)
    assert found.model.get_params() == model.get_params() | found.changes
    assert not model.__sklearn_is_fitted__()


def test_a_grid_rescues_a_bad_rate_and_survives_one_that_diverges():
    X = np.random.default_rng(0).normal(size=(2000, 3))
    y = np.random.default_rng(1).poisson(np.exp(X[:, 0] / 2))
    model = sl.LinearRegressor(loss="poisson", optimizer="sgd", learning_rate=1e-5)
    found = sl.tune(model, X, y, grid={"learning_rate": [0.3, 1e6]}, folds=2)
    assert found.changes["learning_rate"] == 0.3
    assert found.trials[-1].changes == {"learning_rate": 1e6}
    assert found.model.predict([[2, 0, 0]])[0] == pytest.approx(np.e, rel=0.3)


def test_a_pipe_is_tuned_as_its_file_is_and_names_stay_text():
    name = "<b>\x1b[1m, it's"
    rows = [{name: r["shop"], "-p": r["price"], "y": r["y"]} for r in shoppers(400)]
    text = Path(write_rows("rows.csv", rows)).read_text()
    options = ["--label", "y", "--trials", 4, "--numeric=-p", "--class-weight", "yes=2"]
    done = run("tune", "-", *options, "-o", "piped.sl", "--report", "r.html", stdin=text)
    assert "\x1b" not in done.stdout + done.stderr
    page = Path("r.html").read_text()
    assert "&lt;b&gt;" in page
    assert "<b>" not in page
    found = tune("rows.csv", *options[2:])
    assert Path("piped.sl").read_bytes() == Path("best.sl").read_bytes()
    call(*shlex.split(found["command"])[1:])
    assert Path("piped.sl").read_bytes() == Path("best.sl").read_bytes()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--grid", "l2"], "expected a name and its values"),
        (["--grid", "l2=much"], "expected a name and its values"),
        (["--grid", "ngrams=1,2"], "cannot vary 'ngrams'"),
        (["--grid", "l2=-1"], "--l2 must be cv, or a number from 0"),
        (["--grid", "optimizer=adam"], "not 'adam'"),
        (["--grid", "l2=0", "--grid", "l2=1"], "twice"),
        (["--grid", "l1=" + "1," * 40 + "1", "--grid", "l2=" + "1," * 40 + "1"], "limit is 1,000"),
        (["--optimizer", "lbfgs"], "not 'lbfgs'"),
        (["--grid", "optimizer=sgd,newton"], "not 'newton'"),
        (["--l1", "cv"], "chooses penalties itself"),
        (["--folds", 1], "folds must be"),
        (["--folds", 3, "--valid", "rows.csv"], "not on both"),
        (["--report", "rows.csv"], "also an input"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(SettingsError, match=message):
        tune(write_rows("rows.csv", shoppers(50)), *options)
    assert not Path("best.sl").exists()


def test_too_few_rows_are_refused():
    with pytest.raises(DataError, match="3 rows with a label are too few"):
        tune(write_rows("rows.csv", shoppers(3)))


def test_the_leaderboard_shows_each_setting_whole():
    grid = ["optimizer=ftrl", "learning-rate=0.25", "l1=0.125", "l2=0.5"]
    options = [word for axis in grid for word in ("--grid", axis)]
    shown = call(
        "tune", write_rows("rows.csv", shoppers(200)), "--label", "y", "-o", "b.sl", *options
    )
    assert "\n--optimizer ftrl --learning-rate 0.25 --l1 0.125 --l2 0.5  " in shown


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
def test_the_printed_command_works_in_a_shell_with_a_label_of_two_lines():
    label = "it's\n1 \\ é$HOME"
    rows = [{"price": row["price"], label: row["y"]} for row in shoppers(200)]
    shown = call(
        "tune", write_rows("rows.csv", rows), "--label", label, "-o", "b.sl", "--trials", 2
    )
    tuned = Path("b.sl").rename("tuned.sl")
    command = shlex.join(COMMAND) + shown.splitlines()[-1].removeprefix("streamlearn")
    subprocess.run(["bash", "-c", command], env=ENV, check=True)
    assert Path("b.sl").read_bytes() == tuned.read_bytes()
