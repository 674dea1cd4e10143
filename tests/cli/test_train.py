import gzip
import io
import json
import pickle
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import log_loss, roc_auc_score

import streamlearn as sl
from streamlearn.errors import BadRowError, DataError, SettingsError
from tests.common.command import ROOT
from tests.common.tables import call, evaluate, predict, read_rows, shoppers, train, write_rows

pytestmark = pytest.mark.usefixtures("in_tmp")
EXAMPLES = ROOT / "examples"


@pytest.fixture
def rows(in_tmp):
    write_rows("test.csv", shoppers(2000, seed=1))
    write_rows("train.csv", rows := shoppers(2000))
    return rows


def numbers(rows, name):
    return np.array([float(row[name]) for row in rows])


def test_the_first_example_prints_its_schema_and_beats_a_constant(capsys):
    train(EXAMPLES / "customers.csv", label="left")
    log = capsys.readouterr().err
    for line in "ignored (row numbers): 'customer_id'", "date: 'joined'", "model  constant":
        assert line in log
    report = evaluate(EXAMPLES / "new_customers.csv")
    assert report["log_loss"] < 0.6 * report["baseline"]["log_loss"]
    assert "true \\ predicted" in call("evaluate", "m.sl", EXAMPLES / "new_customers.csv")


def test_predict_and_evaluate_agree_with_each_other_and_with_the_truth(rows):
    train("train.csv")
    predicted, report = predict("test.csv", "--keep", "y,shop"), evaluate("test.csv")
    assert list(predicted[0]) == ["y", "shop", "prediction", "p_no", "p_yes"]
    truth, p = [row["y"] for row in read_rows("test.csv")], numbers(predicted, "p_yes")
    assert [row["y"] for row in predicted] == truth
    assert report["accuracy"] == np.mean([row["y"] == row["prediction"] for row in predicted]) > 0.8
    assert report["log_loss"] == pytest.approx(log_loss(truth, p), abs=1e-6)
    assert report["auc"] == pytest.approx(roc_auc_score(truth, p), abs=1e-6)


def test_the_command_and_fit_give_one_model_for_a_seed_whatever_the_threads(rows):
    train("train.csv", "--seed", 3, "--threads", 3, "--cross", "shop:price")
    model = sl.LinearClassifier(seed=3, cross=["shop:price"]).fit("train.csv", label="y", threads=1)
    pickle.loads(pickle.dumps(model)).save("fitted.sl")
    assert Path("fitted.sl").read_bytes() == Path("m.sl").read_bytes()
    train("train.csv", "--seed", 4, "--cross", "shop:price", model="other.sl")
    assert predict("test.csv") != predict("test.csv", model="other.sl")


def test_every_format_gives_the_same_model(rows):
    Path("t.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    Path("t.csv.gz").write_bytes(gzip.compress(Path("train.csv").read_bytes()))
    pq.write_table(pa.Table.from_pylist(rows), "t.parquet", row_group_size=300)
    Path("parts").mkdir()
    write_rows("parts/1.csv", rows[:700]), write_rows("parts/2.csv", rows[700:])
    train("train.csv")
    expected = predict("test.csv")
    for data in "t.jsonl", "t.csv.gz", "t.parquet", "parts":
        train(data)
        assert predict("test.csv") == expected, data


@pytest.mark.parametrize("line", ["{y} 0:{x} {shop}:1 # note", "{y} 2 'id|a x:{x} |b s{shop}"])
def test_libsvm_and_vw_text_need_no_options(rows, line):
    cells = [(r["y"] == "yes", r["price"] / 1000 - 5, int(r["shop"][1]) + 1) for r in rows]
    lines = [line.format(y="+1" if y else "-1", x=x, shop=shop) + "\n" for y, x, shop in cells]
    Path("data").write_text("".join(lines))
    train("data", label=None)
    assert evaluate("data")["accuracy"] > 0.8
    assert list(predict("data")[0]) == ["prediction", "p_-1", "p_1"]
    Path("data").write_text("".join(lines) + lines[0].replace(":", ":1,", 1))
    with pytest.raises(BadRowError, match="data:2001"):
        train("data", label=None)


@pytest.mark.parametrize("spool_limit", [0, 64 << 20])
def test_a_file_sorted_by_label_learns_as_well_as_a_shuffled_one(rows, monkeypatch, spool_limit):
    monkeypatch.setattr("streamlearn.training.pass_search.SMALL_BYTES", spool_limit)
    many = shoppers(60_000)
    scores = []
    for order in many, sorted(many, key=lambda row: row["y"]):
        train(write_rows("big.csv", order))
        scores.append(evaluate("test.csv")["accuracy"])
    train("big.csv", "--no-shuffle", "--passes", 1)
    assert evaluate("test.csv")["accuracy"] + 0.1 < scores[1] == pytest.approx(scores[0], abs=0.01)


def test_passes_stop_before_they_overfit(monkeypatch):
    monkeypatch.setattr(
        "streamlearn.training.pass_search.SMALL_BYTES", 0
    )  # goes back to the best pass
    rng = np.random.default_rng(0)
    for name, seed in ("train.csv", 0), ("test.csv", 1):
        noise = [{f"c{c}": f"t{rng.integers(900)}" for c in range(9)} for _ in range(3000)]
        write_rows(name, [a | b for a, b in zip(shoppers(3000, seed), noise, strict=True)])
    losses = []
    for options in [], ["--valid", "test.csv"], ["--passes", 30]:
        train("train.csv", *options)
        losses.append(evaluate("test.csv")["log_loss"])
    assert max(losses[:2]) < 0.8 * losses[2]


@pytest.mark.parametrize("scale", [1, 1e-30, 1e30])
def test_regression_extrapolates_at_any_scale(scale):
    train(write_rows("line.csv", [{"x": x, "y": 2 * x * scale} for x in range(1, 5)]))
    [row] = predict(write_rows("far.csv", [{"x": 10}]))
    assert float(row["prediction"]) == pytest.approx(20 * scale, rel=1e-3)


def test_regression_takes_bins_only_for_a_curve():
    x, noise = np.random.default_rng(0).normal(size=(2, 3000))
    train(
        write_rows("t.csv", [{"x": a, "y": 1e6 + a + b} for a, b in zip(x, noise / 9, strict=True)])
    )
    [row] = predict(write_rows("far.csv", [{"x": 100}]))
    assert float(row["prediction"]) - 1e6 == pytest.approx(100, rel=0.02)
    train(write_rows("t.csv", [{"x": a, "y": np.cos(2 * a)} for a in x]))
    assert evaluate("t.csv")["r2"] > 0.9


def test_quantile_and_poisson_losses_estimate_what_they_say():
    rng = np.random.default_rng(0)
    counts = {"a": rng.poisson(30, 2000), "b": rng.poisson(300, 2000)}
    write_rows("t.csv", [{"g": g, "y": y} for g, ys in counts.items() for y in ys])
    write_rows("groups.csv", [{"g": "a", "n": 1}, {"g": "b", "n": 1}])
    for options, expected in {
        ("--loss", "poisson"): [30, 300],
        ("--loss", "quantile", "--quantile", 0.9): [np.quantile(y, 0.9) for y in counts.values()],
    }.items():
        train("t.csv", *options)
        assert numbers(predict("groups.csv"), "prediction") == pytest.approx(expected, rel=0.05)


def test_a_cross_learns_what_single_columns_cannot():
    cells = [(a, b) for a in "pq" for b in "pq"] * 50
    write_rows("t.csv", [{"user": a, "url": b, "y": a == b} for a, b in cells])
    train("t.csv")
    assert evaluate("t.csv")["accuracy"] <= 0.75
    train("t.csv", "--cross", "user:url")
    assert evaluate("t.csv")["accuracy"] == 1


@pytest.mark.parametrize("optimizer", ["adaptive", "sgd", "ftrl", "coin"])
def test_classes_may_appear_late_in_a_stream(monkeypatch, optimizer):
    monkeypatch.setattr("streamlearn.io.source.SAMPLE_BYTES", 1000)
    monkeypatch.setattr("streamlearn.features.targets.BLOCK_ROWS", 100)
    names = [*"zy" * 300, *"zyb" * 300, *"zyba" * 300]
    write_rows("t.csv", [{"hint": f"is {name}", "y": name} for name in names])
    stream = io.BytesIO(Path("t.csv").read_bytes())
    model = sl.LinearClassifier(optimizer=optimizer).fit(stream, label="y")
    model.save("m.sl")
    assert model.classes_.tolist() == list("abyz")
    assert model.summary_.figures["accuracy"] > 0.9  # the early classes were not forgotten
    assert [row["prediction"] for row in predict("t.csv")] == names


def test_class_weights_shift_probabilities_and_down_sampling_does_not():
    write_rows("t.csv", rare := shoppers(30_000, bias=-5))
    share = np.mean([row["y"] == "yes" for row in rare])

    def mean_probability(*options):
        train("t.csv", *options)
        return numbers(predict("t.csv"), "p_yes").mean()

    assert mean_probability("--negative-rate", 0.1) == pytest.approx(share, rel=0.2)
    assert mean_probability("--class-weight", "balanced") > 3 * share
    assert mean_probability("--class-weight", "yes=20") > 3 * share


def test_a_weight_counts_as_repeats_do():
    cells = [("a", 9), ("b", 1), ("c", 0)] * 30
    train(write_rows("t.csv", [{"x": "k", "y": y, "w": w} for y, w in cells]), "--weight", "w")
    assert float(predict("t.csv")[0]["p_a"]) == pytest.approx(0.9, abs=0.03)


def test_resuming_equals_one_run_over_both_files(rows):
    in_order = ["--passes", 1, "--no-shuffle", "--ignore", "price"]
    train(write_rows("both.csv", rows + shoppers(2000, seed=1)), *in_order, model="both.sl")
    train("train.csv", *in_order)
    train("test.csv", "--resume", "m.sl", label=None)
    assert predict("test.csv") == predict("test.csv", model="both.sl")
    with pytest.raises(SettingsError, match="bits cannot change"):
        train("test.csv", "--resume", "m.sl", "--bits", 5)


def test_predictions_come_before_each_row_is_learnt(rows):
    train("train.csv", "--predictions", "p.csv", "--keep", "y")
    written = read_rows("p.csv")
    assert [row["y"] for row in written] == [row["y"] for row in rows]
    assert written[0]["p_yes"] == "0.5"
    assert np.mean([row["y"] == row["prediction"] for row in written[1000:]]) > 0.78


def test_predict_matches_columns_by_name_and_reports_a_missing_one(rows):
    train("train.csv")
    write_rows("other.csv", [{"SHOP": r["shop"], "new": 1, "Price": r["price"]} for r in rows])
    assert predict("other.csv") == predict("train.csv")
    Path("other.jsonl").write_text('{"shop": "s1", "prize": 1}\n')
    for data in write_rows("other.csv", [{"shop": "s1", "prize": 1}]), "other.jsonl":
        with pytest.raises(DataError, match=r"no column 'price'.*Did you mean 'prize'"):
            predict(data)


def test_without_a_header_the_label_may_be_left_out(rows):
    Path("t.csv").write_text("".join(f"{r['y']},{r['price']},{r['shop']}\n" for r in rows))
    Path("new.csv").write_text("".join(f"{r['price']},{r['shop']}\n" for r in rows))
    train("t.csv", label="1")
    assert predict("new.csv") == predict("t.csv")
    Path("new.csv").write_text("7,yes,5000,s1\n")
    with pytest.raises(DataError, match="4 columns, but the model was trained on 3"):
        predict("new.csv")


def test_an_unseen_label_is_named(rows):
    train("train.csv")
    write_rows("dots.csv", [row | {"y": row["y"] + "."} for row in rows])
    with pytest.raises(BadRowError, match=r"dots.csv:2: .* never seen the label '(yes|no)\.'"):
        evaluate("dots.csv")
    renamed = evaluate("dots.csv", "--relabel", "yes.", "yes", "--relabel", "no.", "no")
    assert renamed == evaluate("train.csv")


def test_two_spellings_of_a_label_are_not_two_classes_unless_asked(rows):
    write_rows("both.csv", [*rows[:200], *({**row, "y": row["y"] + "."} for row in rows[:200])])
    with pytest.raises(DataError, match=r"'no', 'no\.' look like two spellings"):
        train("both.csv")
    train("both.csv", "--categorical", "y")
    assert len(evaluate("both.csv")["classes"]) == 4


def test_quantities_that_change_their_spelling_are_not_learnt_as_names(rows):
    later = [{**row, "price": f"({row['price']})"} for row in rows[300:400]]
    with pytest.raises(BadRowError, match=r"joined.csv:302: expected a number in column 'price'"):
        train(write_rows("joined.csv", rows[:300] + later))


@pytest.mark.parametrize("seed", range(4))
def test_a_small_regression_is_near_least_squares_whatever_the_seed(seed):
    rng = np.random.default_rng(0)
    size = rng.lognormal(size=(2150, 1))
    x = size * (1 + 0.3 * rng.normal(size=(2150, 3)))  # alike, so passes gain slowly
    y = x @ [3, -2, 0] + size[:, 0] * rng.normal(size=2150) / 2
    table = [dict(zip("abcy", row, strict=True)) for row in np.column_stack([x, y]).tolist()]
    train(write_rows("few.csv", table[:150]), "--seed", seed)
    x = np.column_stack([x, np.ones(len(x))])
    errors = x[150:] @ np.linalg.lstsq(x[:150], y[:150])[0] - y[150:]
    assert evaluate(write_rows("t.csv", table[150:]))["rmse"] < 1.15 * np.sqrt(np.mean(errors**2))


def test_a_bad_row_leaves_the_old_model_and_saves_the_learning_beside_it(rows, capsys):
    write_rows("bad.csv", [*rows, rows[0] | {"price": "12,50 or so"}])
    Path("m.sl").write_text("old")
    with pytest.raises(BadRowError, match=r"(?s)bad.csv:2002: .*m.partial.sl"):
        train("bad.csv")
    assert Path("m.sl").read_text() == "old"
    assert evaluate("test.csv", model="m.partial.sl")["accuracy"] > 0.8
    train("bad.csv", "--skip-bad-rows", "--quiet")
    assert "skipped 1 bad row, such as bad.csv:2002" in capsys.readouterr().err


def test_a_lack_of_temporary_space_is_reported_early(monkeypatch):
    disk = type("Disk", (), {"f_bavail": 1, "f_frsize": 4096, "f_blocks": 9})
    monkeypatch.setattr("os.fstatvfs", lambda _: disk)
    monkeypatch.setattr("streamlearn.io.formats.decoding.CHUNK_BYTES", 1 << 16)
    seen = []
    with pytest.raises(DataError, match=r"(?s)need about \d+ MB.*temp_dir"):
        sl.LinearClassifier().fit(
            write_rows("t.csv", shoppers(80_000)), label="y", progress=seen.append
        )
    assert seen[-1].share < 0.5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--label", "Y2"], "no column 'Y2'"),
        (["--text", "shoop"], "Did you mean 'shop'"),
        (["--text", "shop", "--numeric", "shop"], "is both"),
        (["--ignore", "shop,price"], "nothing to predict"),
        (["--cross", "shop:y"], "cannot cross 'y'"),
        (["--class-weight", "maybe=2"], "classes are 'no', 'yes'"),
        (["--label", "price", "--class-weight", "balanced"], "not for an AutoRegressor"),
        (["--label", "price", "--task", "classify"], "not classes"),
        (["--task", "regress"], "train.csv:2: expected a number"),
        (["--passes", 0], "passes must be"),
        (["--predictions", "p.csv", "--passes", 2], "one pass in order"),
        (["--temp-dir", "nowhere"], "no such folder"),
        (["--checkpoint-every", "soon"], "a time such as"),
        (["-o", "train.csv"], "also an input"),
    ],
)
def test_a_wrong_option_is_refused_and_writes_no_model(rows, options, message):
    with pytest.raises((SettingsError, DataError), match=message):
        train("train.csv", *options)
    assert not list(Path().glob("*.sl"))


@pytest.mark.parametrize(("label", "message"), [("", "no row with a label"), ("a", "every label")])
def test_labels_that_teach_nothing_are_refused(label, message):
    with pytest.raises(DataError, match=message):
        train(write_rows("t.csv", [{"x": x % 3, "y": label} for x in range(9)]))
    assert not list(Path().glob("*.sl"))


@pytest.mark.parametrize("shop", ["s1", '"on two,\n' + "7,lines,no\n" * 900 + '"', "one,too many"])
def test_one_shuffled_pass_needs_no_copy_unless_a_row_is_odd(rows, monkeypatch, shop):
    monkeypatch.setattr("streamlearn.io.formats.text.SEEK_FROM_BYTES", 0)
    monkeypatch.setattr("streamlearn.io.formats.text.CHUNK_BYTES", 1 << 15)
    write_rows("t.csv", sorted(shoppers(40_000), key=lambda row: row["y"]))
    with open("t.csv", "a") as file:
        file.write(f"5000,{shop},yes\n")
    model, seen = sl.LinearClassifier(passes=1), []
    if "many" in shop:
        with pytest.raises(BadRowError, match="csv:40002: expected 3 cells"):
            model.fit("t.csv", label="y")
        return
    model.fit("t.csv", label="y", progress=seen.append).save("m.sl")
    assert model.summary_.rows == 40_001
    assert (seen[-1].stage == "learning") == (shop == "s1")
    assert evaluate("test.csv")["accuracy"] > 0.8


def test_a_model_worse_than_a_constant_is_called_so(rows, capsys):
    train("train.csv", "--quiet", "--class-weight", "yes=50")
    assert capsys.readouterr().err == ""
    train("train.csv", "--quiet", "--optimizer", "sgd", "--learning-rate", 1000, "--passes", 1)
    assert "warning: on each row before it was learnt, the model is" in capsys.readouterr().err


def test_a_model_saved_by_the_first_release_predicts_as_it_did():
    saved = ROOT / "tests/saved/models/linear-0.1.sl"
    predicted = predict(EXAMPLES / "new_customers.csv", model=saved)
    assert numbers(predicted, "p_yes")[:3] == pytest.approx(
        [0.01270395, 0.9893227, 0.0008466145], rel=1e-5
    )
