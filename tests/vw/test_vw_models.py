"""Models go from Vowpal Wabbit to streamlearn and back, and into Python."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import streamlearn as sl
from streamlearn.errors import BadRowError, ModelFileError, SettingsError
from tests.common import vw_data
from tests.common.command import run
from tests.common.oracle import (
    as_vw,
    assert_same_run,
    assert_same_text,
    deviation,
    ours,
    predictions,
    summary,
    table,
    theirs,
    written,
)

pytestmark = pytest.mark.usefixtures("in_tmp")

LOGISTIC = "--loss_function logistic"
SCALAR = [
    "",
    f"{LOGISTIC} -q ab --cubic bbc --link logistic -b 20",
    f"{LOGISTIC} --binary --ngram a3 --skips a1 --affix -1b --hash all --hash_seed 5",
    f"{LOGISTIC} --sgd -l 0.1 --l1 1e-4 --l2 1e-3 --passes 2 -c -k",
    f"{LOGISTIC} --sgd -l 0.01 --initial_t 9",
    f"{LOGISTIC} --adaptive -l 0.2 --power_t 0.4 --initial_t 2 -b 10",
    f"{LOGISTIC} --normalized --invariant -l 0.2 --noconstant --initial_weight 0.1 -b 10",
    f"{LOGISTIC} --ftrl --l1 0.1 --ignore c --ignore_linear a -q ab --id mine",
    f"{LOGISTIC} --coin --keep ab --experimental_full_name_interactions also|b",
    f"{LOGISTIC} --lrq bc2",
    "--loss_function quantile --quantile_tau 0.3",
]
CLASSES = [
    ([1, 2, 3], f"--oaa 3 {LOGISTIC} -q bc"),
    ([0, 1, 2, 3, 4], f"--oaa 5 --indexing 0 {LOGISTIC} --coin"),
    (["cat", "dog"], f"--oaa 2 --named_labels dog,cat {LOGISTIC} --ftrl"),
]
MODELS = [*(("signs", flags) for flags in SCALAR), *CLASSES]


def write_data(labels="signs"):
    vw_data.write("a.vw", 150, labels=labels), vw_data.write("b.vw", 150, labels=labels, seed=1)


@pytest.mark.parametrize("saved", ["", "--predict_only_model"])
@pytest.mark.parametrize(("labels", "flags"), MODELS)
def test_a_model_predicts_the_same_in_either_program(labels, flags, saved):
    write_data(labels)
    theirs(f"-d a.vw {flags} {saved} -f theirs")
    as_vw(f"-d a.vw {flags} {saved} -f own --export_vw exported")
    test = "-d b.vw -t" + " --scores" * ("--oaa" in flags)
    expected = written(theirs, f"{test} -i theirs")
    for program, model in [
        (as_vw, "theirs"),
        (theirs, "exported"),
        (as_vw, "exported"),
        (as_vw, "own"),
    ]:
        assert_same_text(written(program, f"{test} -i {model}"), expected)


@pytest.mark.parametrize("saved", ["", "--predict_only_model"])
@pytest.mark.parametrize("flags", SCALAR)
def test_a_model_resumes_the_same_in_either_program(flags, saved):
    write_data()
    theirs(f"-d a.vw {flags} {saved} -f theirs")
    as_vw(f"-d a.vw {flags} {saved} -f own --export_vw exported")
    again = f"-d b.vw {flags.replace('--ngram a3 --skips a1', '')}"  # VW would add them twice
    expected = written(theirs, f"{again} -i theirs")
    for program, model in [(as_vw, "theirs"), (theirs, "exported"), (as_vw, "own")]:
        assert_same_text(written(program, f"{again} -i {model}"), expected)


@pytest.mark.parametrize(("labels", "flags"), CLASSES)
def test_vws_classes_go_on_learning_as_in_vw(labels, flags):
    write_data(labels)
    theirs(f"-d a.vw {flags} -f theirs")
    assert_same_run(f"-d b.vw -i theirs {LOGISTIC} --scores")


def test_an_export_tells_vw_what_it_would_forget():
    write_data()
    Path("b.vw").write_text(Path("b.vw").read_text().replace("|c ", "| "))
    flags = f"{LOGISTIC} -q aa --permutations --l1 1e-4 -q ' b' --min_prediction -1"
    ours(f"a.vw b.vw {flags} -f own")
    ours("-i own --no_stdin --export_vw exported")
    assert_same_run("-d b.vw -i own", "-d b.vw -i exported")


def test_training_goes_on_with_the_loss_that_vw_forgot():
    write_data()
    theirs(f"-d a.vw {LOGISTIC} -f theirs")
    assert_same_run("-d b.vw -i theirs", f"-d b.vw -i theirs {LOGISTIC}")


@pytest.mark.parametrize("model", ["theirs", "own"])
def test_counters_can_be_preserved(model):
    write_data()
    theirs("-d a.vw -f theirs"), as_vw("a.vw -f own")
    flags = "-d b.vw --preserve_performance_counters"
    found, expected = as_vw(f"{flags} -i {model}"), theirs(f"{flags} -i theirs")
    if model == "theirs":  # ours do not keep their place in the table
        assert_same_text("\n".join(table(found)), "\n".join(table(expected)))
    for name, value in summary(expected).items():
        assert_same_text(summary(found)[name], value)


def test_a_model_without_the_rules_state_is_smaller():
    write_data()
    ours("a.vw -q ab -f whole"), ours("a.vw -q ab -f small --predict_only_model")
    assert Path("small").stat().st_size < 0.7 * Path("whole").stat().st_size


def test_a_model_can_come_through_a_pipe():
    write_data()
    theirs("-d a.vw -f theirs")
    piped = run(
        "vw", "b.vw", "-t", "-i", "/dev/stdin", "-p", "stdout", stdin=Path("theirs").read_bytes()
    )
    assert piped.stdout == written(as_vw, "b.vw -t -i theirs")


def test_a_vw_model_is_refused_wherever_its_format_shows_damage():
    Path("a.vw").write_text("1 | 1 2 3\n")  # the constant's record comes last
    theirs("-d a.vw -f theirs")
    content = Path("theirs").read_bytes()
    header = range(11, content.index(b"\4\0\0\0") + 8)
    flipped = [content[:i] + bytes([content[i] ^ 4]) + content[i + 1 :] for i in header]
    wrong_slot, not_finite = content + b"\xff" * 4 + bytes(12), content + bytes(4) + b"\xff" * 12
    for damaged in [*(content[:n] for n in range(len(content))), *flipped, wrong_slot, not_finite]:
        Path("damaged").write_bytes(damaged)
        with pytest.raises(ModelFileError, match=r"^damaged: "):
            as_vw("a.vw -t -i damaged")


@pytest.mark.parametrize("learner", ["--nn 2", "--ect 3", "--pistol", "--spelling a", "--lda 2"])
def test_a_learner_that_we_lack_is_refused_by_name(learner):
    Path("a.vw").write_text("1 |a x\n")
    theirs(f"-d a.vw {learner} -f theirs")
    with pytest.raises(ModelFileError, match=f"{learner.split()[0]} is not supported"):
        sl.load("theirs")


@pytest.mark.parametrize("flags", ["--oaa 3", "--hash all", "--hash_seed 1", "--lrq ab1", "-b 9"])
def test_flags_that_would_change_what_the_weights_mean_are_refused(flags):
    write_data()
    theirs("-d a.vw -f theirs"), as_vw("a.vw -f own")
    for model in ("theirs", "own"):
        with pytest.raises(SettingsError, match=f"{model} was trained with"):
            as_vw(f"b.vw -i {model} {flags}")


@pytest.mark.parametrize("maker", [ours, theirs])
def test_a_loaded_model_predicts_and_learns_in_python(maker):
    write_data()
    maker(f"-d a.vw {LOGISTIC} -q ab -f model")
    lines, model = Path("b.vw").read_text().splitlines(), sl.load("model")
    expected = predictions(theirs if maker is theirs else ours, "-d b.vw -t -i model")
    assert deviation(model.predict(lines), expected) < 1e-5
    assert np.array_equal(model.predict("b.vw"), [model.predict_one(line) for line in lines])
    positive = 1 / (1 + np.exp(-expected))
    assert deviation(model.predict_proba(lines)[:, 1], positive) < 1e-5
    assert model.predict_proba_one(lines[0]) == pytest.approx(
        {-1: 1 - positive[0], 1: positive[0]}, abs=1e-5
    )

    for line in lines[:70]:
        model.learn_one(line)
    model = pickle.loads(pickle.dumps(model)).partial_fit(lines[70:])
    model.save("saved"), model.export_vw("exported")
    theirs(f"-d a.vw {LOGISTIC} -q ab -f first"), theirs(f"-d b.vw {LOGISTIC} -i first -f second")
    expected = predictions(theirs, "-d a.vw -t -i second")
    assert deviation(sl.load("saved").predict("a.vw"), expected) < 1e-4
    assert deviation(predictions(ours, "a.vw -t -i saved"), expected) < 1e-4
    assert deviation(predictions(theirs, "-d a.vw -t -i exported"), expected) < 1e-4


def test_classes_in_python():
    write_data(["cat", "dog"])
    theirs(f"-d a.vw --oaa 2 --named_labels dog,cat {LOGISTIC} -f model")
    model, first = sl.load("model"), Path("b.vw").read_text().splitlines()[1]
    expected = written(theirs, "-d b.vw -t -i model").splitlines()
    assert model.predict("b.vw").tolist() == [line.split()[0] for line in expected]
    shares = written(theirs, "-d b.vw -t -i model --probabilities").splitlines()[1].split()
    expected = {name: float(share) for name, share in (pair.split(":") for pair in shares)}
    assert model.predict_proba_one(first) == pytest.approx(expected, abs=1e-5)


def test_python_refuses_what_it_cannot_answer():
    write_data()
    ours("a.vw -f model")
    model = sl.load("model")
    with pytest.raises(BadRowError, match="lines:2:3: expected only a number"):
        model.predict(["| a", "| x:3kg"])
    with pytest.raises(BadRowError, match="one row in each line"):
        model.predict(["| a", "", "| b"])
    with pytest.raises(TypeError, match="found dict"):
        model.predict_one({"a": 1})
    with pytest.raises(SettingsError, match="need logistic loss"):
        model.predict_proba_one("| a")
    assert set(model.set_params(flags="--binary").predict("b.vw")) == {-1, 1}
