"""The flags for classes, derived features, factors and names give what Vowpal Wabbit gives."""

import random
import re
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import streamlearn as sl
from streamlearn._core import cpu
from streamlearn.errors import BadRowError, DataError, SettingsError
from streamlearn.vw.flags import PER_RUN, SAVED
from tests.common import vw_data
from tests.common.command import ROOT, run
from tests.common.oracle import (
    as_vw,
    assert_same_run,
    assert_same_text,
    ours,
    predictions,
    summary,
    table,
    theirs,
    written,
)

pytestmark = pytest.mark.usefixtures("in_tmp")

FULL = "--experimental_full_name_interactions"
RULES = ["", "--sgd -l 0.02", "--ftrl --ftrl_alpha 0.1", "--coin", "--adaptive -l 0.1"]
FEATURES = [
    "--ngram 2",
    "--ngram 3 --skips 2",
    "--ngram a4 --skips a1 --ngram b2 -q bc",
    "--affix +1a,-2b,3c,-7a",
    "--affix -1a --ignore a --ngram 2 --hash all",
    "--affix +1a --keep a",
    "--hash all",
    "--hash_seed 7 -q ac",
    "--ignore_linear a -q ab",
    "--sort_features -q aa",
    "--sort_features -b 5",
    f"{FULL} also|b",
    f"{FULL} c|a {FULL} a|a -q ab",
    f"{FULL} b|also|b --affix +1a",
    "--constant 0.7",
    "--examples 37",
    "--lrq bc3",
    "--lrq bb2 --lrq cb1 -b 12",
    "--lrq bc2 -q bc --noconstant",
    "--lrq cb5 --passes 2 -c -k",
]


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("features", FEATURES)
def test_each_kind_of_feature(features, rule):
    assert_same_run(f"-d {vw_data.write('d.vw', 150)} --loss_function logistic {rule} {features}")


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize(
    ("classes", "flags"),
    [
        ([1, 2, 3], "--oaa 3 --loss_function logistic"),
        ([1, 2, 3], "--oaa 3 --scores --l1 1e-4 --l2 1e-4 -b 6"),
        ([1, 2, 3, -1], "--oaa 3 --loss_function logistic --probabilities -q bc"),
        ([1, 2, 3], "--oaa 3 --loss_function logistic --probabilities --passes 3 -c -k"),
        ([1, 2, 3], "--oaa 3 --loss_function logistic --link logistic --scores"),
        ([2, 1, 3, 0], "--oaa 4 --loss_function hinge --scores"),
        ([0, 1, 2], "--oaa 3 --indexing 0 --loss_function logistic"),
        (list(range(1, 22)), "--oaa 21 --scores --loss_function logistic --ngram 2"),
        (["cat", "dog"], "--oaa 2 --named_labels dog,cat --loss_function logistic"),
        (["cat", "dog"], "--oaa 2 --named_labels dog,cat --loss_function logistic --probabilities"),
    ],
)
def test_one_against_all(classes, flags, rule):
    assert_same_run(f"-d {vw_data.write('d.vw', 150, labels=classes)} {flags} {rule}")


@pytest.mark.parametrize(
    ("labels", "flags"),
    [
        ("signs", "-P 7"),
        ("signs", "-P 0.5"),
        ([1, 2, 3, -1], "--oaa 3 --loss_function logistic"),
        ([1, 2, 3], "--oaa 3 --loss_function logistic --probabilities"),
        (["cat", "dog"], "--oaa 2 --named_labels dog,cat --loss_function logistic"),
    ],
)
def test_table_summary_and_raw_scores(labels, flags):
    flags = f"-d {vw_data.write('d.vw', labels=labels)} {flags}"
    found, expected = as_vw(flags), theirs(flags)
    assert_same_text("\n".join(table(found)), "\n".join(table(expected)))
    for name, value in summary(expected).items():
        assert_same_text(summary(found)[name], value)
    if "--probabilities" not in flags:
        assert_same_text(written(as_vw, flags, "-r"), written(theirs, flags, "-r"))


@pytest.mark.parametrize("option", ["--invert_hash", "--readable_model"])
@pytest.mark.parametrize("saved", ["", "--predict_only_model"])
@pytest.mark.parametrize(
    ("labels", "flags"),
    [
        ("signs", "-q ab --cubic bbc --ngram a2 --skips a1 --affix +1a,-2c -l 0.1"),
        ("signs", "-b 5 --initial_weight 0.1 --keep cb --id mine --link glf1"),
        ("signs", "-b 12 --initial_t 2 --l1 1e-3 --hash_seed 3"),
        ("signs", f"--coin {FULL} also|b"),
        ([1, 2, 3], "--oaa 3 --ftrl -q bc"),
    ],
)
def test_text_models(labels, flags, saved, option):
    flags = (
        f"-d {vw_data.write('d.vw', 60, labels=labels)} --loss_function logistic {flags} {saved}"
    )
    assert_same_text(written(as_vw, flags, option), written(theirs, flags, option))


def test_factors_are_named_after_their_feature():
    Path("d.vw").write_text("1 |u ann |i pen\n")
    listed = written(as_vw, "d.vw --lrq ui2 --predict_only_model", "--invert_hash")
    assert_same_text(
        listed, written(theirs, "-d d.vw --lrq ui2 --predict_only_model", "--invert_hash")
    )


def test_numbers_are_printed_as_percent_g():
    rng = np.random.default_rng(0)
    values = rng.normal(size=20_000) * 10.0 ** rng.integers(-44, 18, 20_000)
    values = np.float32([*values, 999999.5, 100000.5, 100001.5, 1e-4, 9.999995e-5, 1, -120000])
    values = values[values != 0]
    flags = "d.vw --noconstant --sgd --power_t 0 --loss_function hinge -l 1"
    with open("d.vw", "w") as file:  # one row for each value keeps the sum of squares finite
        file.writelines(f"1 | {i}:{v:.9g}\n" for i, v in enumerate(values))
    lines = written(ours, f"{flags} --predict_only_model", "--readable_model").split(":0\n")[-1]
    assert lines.splitlines() == [f"{i}:{float(v):g}" for i, v in enumerate(values)]


@pytest.mark.parametrize(
    ("labels", "flags"),
    [
        ("signs", "-q bc --affix -1b --ngram b2"),
        ("signs", "--sgd -l 0.1 --l2 0.01"),
        ([1, 2, 3], "--oaa 3 --loss_function logistic"),
    ],
)
def test_audit(labels, flags):
    def items(text):  # those of equal effect may swap places
        return "\n".join(
            "\t".join(sorted(line.split("\t"), key=lambda item: item.split(":")[:3]))
            for line in text.splitlines()
            if not line.startswith("[")
        )

    words = f"-d {vw_data.write('d.vw', 30, labels=labels)} --quiet --audit {flags}".split()
    expected = subprocess.check_output([sys.executable, "-m", "vowpalwabbit", *words], text=True)
    found = run("vw", *words).stdout
    assert_same_text(items(found), items(expected))
    for line in found.splitlines()[1::2]:
        fields = [item.partition("@")[0].split(":") for item in line.split("\t")[1:]]
        effects = [abs(float(x) * float(w)) for *_, x, w in fields]
        assert np.all(np.diff(effects) < 1e-5)


def test_names_come_from_the_text_even_if_there_is_a_cache():
    ours(f"{vw_data.write('d.vw')} -c")
    assert "\nb^x0:" in written(ours, "d.vw -c --passes 2", "--invert_hash")
    audit = run("vw", "d.vw", "-c", "--passes", 2, "--audit").stdout
    assert audit.count("Constant:") == 800


@pytest.mark.parametrize("flags", ["--oaa 21 --coin", "--oaa 21 --ngram 3 --skips 1", "--lrq ab5"])
def test_every_cpu_path_gives_the_same_bits(flags):
    vw_data.write("d.vw", labels=list(range(1, 22)))
    for path in cpu.supported():
        run("vw", *f"d.vw -b 12 {flags} -f {path}".split(), env={"STREAMLEARN_CPU": path})
    assert len({Path(path).read_bytes() for path in cpu.supported()}) == 1


def random_run(rng):
    """Flags under which learning is stable, so that rounding does not grow."""

    def maybe(*choices):
        return rng.choice(choices) if rng.random() < 0.3 else ""

    task = rng.choice(["signs", "reals", "classes"])
    losses = ["logistic"] if task != "reals" else ["squared", "quantile"]
    flags = [
        f"--loss_function {rng.choice(losses)}",
        rng.choice(
            [
                *("", "-l 0.1 --power_t 0.3", "--sgd -l 0.005", "--invariant -l 0.05"),
                *("--adaptive -l 0.03", "--normalized --invariant -l 0.1"),
                *("--ftrl --ftrl_alpha 0.02", "--coin --ftrl_alpha 0.5"),
            ]
        ),
        maybe("-b 10", "-b 22"),
        maybe("-q bc", "-q ::", "--cubic bcc", "-q cc --permutations", f"{FULL} also|c"),
        maybe("--ngram 2", "--ngram a3 --skips a1"),
        maybe("--affix +1a", "--affix -1b,+2c"),
        maybe("--ignore c", "--keep ab", "--ignore_linear b"),
        maybe("--hash all", "--hash_seed 99"),
        maybe("--l1 1e-5", "--l2 1e-4"),
        maybe("--noconstant", "--initial_weight 0.01"),
        maybe("--passes 2 -c -k --holdout_off", "--passes 3 -c -k", "--holdout_after 90"),
        maybe("--predict_only_model", "--examples 100", "--save_resume"),
    ]
    if task == "classes":
        n = rng.randint(2, 9)
        return list(range(1, n + 1)), [*flags, f"--oaa {n} --scores"]
    return task, [*flags, maybe("--link logistic", "--link glf1")]


@pytest.mark.parametrize("seed", range(200))
def test_random_flags_on_random_input(seed):
    labels, flags = random_run(random.Random(seed))
    vw_data.write("d.vw", 120, labels=labels, seed=seed)
    assert_same_run(f"-d d.vw {' '.join(flags)}")


def test_namespaces_that_share_a_letter_draw_a_warning_and_can_be_told_apart():
    Path("d.vw").write_text("1 |user u1 |url home |item i9\n")
    for _ in range(2):  # the second time from the cache
        assert "'u' takes all of 'url', 'user'" in ours("d.vw -q ui -c --quiet")
    for flags in ("-q user|item", f"{FULL} user|item"):
        assert ours(f"d.vw {flags} --quiet --invert_hash names") == ""
        crosses = [line for line in Path("names").read_text().splitlines() if "*" in line]
        assert [line.split(":")[0] for line in crosses] == ["user^u1*item^i9"]
    assert "no namespace is named 'users'" in ours("d.vw -q users|item --quiet")


def test_sorting_gives_one_weight_to_an_unordered_pair():
    Path("d.vw").write_text("1 |t red blue\n1 |t blue red\n")
    assert written(ours, "d.vw -q tt", "--invert_hash").count("*") == 4
    assert written(ours, "d.vw -q tt --sort_features", "--invert_hash").count("*") == 3


def test_reported_cases_of_classes(shared):
    for link in ("", "--link logistic"):
        log = ours(f"{shared}/cases/three_classes.vw --oaa 3 --loss_function logistic {link}")
        assert summary(log)["average loss"] == "0.222222"


@pytest.mark.parametrize("link", ["identity", "logistic"])
def test_scores_below_the_limit_of_the_log_odds_do_not_tie(link):
    Path("d.vw").write_text("1 | a\n2 | b\n3 | c\n" * 30)
    ours(f"d.vw --oaa 3 --loss_function logistic --link {link} -f m")
    lines = ["| a:40 b:45 c:50", "| a"]  # the first scores about -92, -76 and -59
    Path("d.vw").write_text("\n".join(lines))
    printed = written(ours, "d.vw -t -i m --probabilities").split()
    found = np.reshape([float(part.partition(":")[2]) for part in printed], (2, 3))
    assert found[0] == pytest.approx([0, 0, 1], abs=1e-4)
    assert sl.load("m").predict_proba(lines) == pytest.approx(found, abs=1e-5)
    assert predictions(ours, "d.vw -t -i m --link identity").tolist() == [3, 1]


def test_very_low_scores_still_give_probabilities():
    Path("d.vw").write_text("1 | a\n2 | b\n3 | c\n" * 9)
    ours("d.vw --oaa 3 --loss_function logistic --noconstant -f m")
    Path("d.vw").write_text("| a:900 b:1000 c:2000\n| a:-1 b:2000 c:2000\n")
    flags = "d.vw -t -i m --min_prediction -9000 --max_prediction -800 --probabilities"
    assert written(ours, flags).splitlines()[0] == "1:0 2:0 3:1"


@pytest.mark.parametrize(
    ("content", "flags", "words"),
    [
        ("1 | k\n2 | j\nnull | z\n3 | y\n", "", "d.vw:3:1: expected a class from 0 to 3"),
        ("1.5 | k\n", "--indexing 1", "d.vw:1:1: expected a class from 1 to 3"),
        ("1 1 0 | k\n", "", "d.vw:1:5: expected the bar"),
        ("3 | k\n1 | j\n0 | z\n", "", "d.vw:3: expected a class from 1 to 3"),
        ("0 | k\n3 | z\n", "", "d.vw:2: expected a class from 0 to 2"),
        ("a | k\nd | z\n", "--named_labels a,b,c", "d.vw:2:1: expected one of a, b, c"),
    ],
)
def test_an_unknown_class_stops_the_run_or_is_skipped(content, flags, words):
    Path("d.vw").write_text(content + ("a | x\n" if "named" in flags else "1 | x\n"))
    with pytest.raises(BadRowError, match=words):
        ours(f"d.vw --oaa 3 {flags}")
    assert "bad lines skipped: 1" in ours(f"d.vw --oaa 3 {flags} --skip-bad-rows -p p")
    assert Path("p").read_text().count("\n") == content.count("\n")


def test_a_model_remembers_that_its_classes_start_at_zero():
    Path("d.vw").write_text("0 | a\n1 | b\n2 | c\n" * 9)
    as_vw("d.vw --oaa 3 -f m --export_vw exported")
    assert list(predictions(as_vw, "d.vw -t -i m")[:3]) == [0, 1, 2]
    assert list(predictions(theirs, "-d d.vw -t -i exported")[:3]) == [0, 1, 2]


def test_a_late_label_0_draws_a_warning():
    Path("d.vw").write_text("1 | b\n2 | c\n" * 60 + "0 | a\n")
    assert "came after 120 lines" in ours("d.vw --oaa 3")
    assert "came after" not in ours("d.vw --oaa 3 --indexing 0")


def test_the_manual_lists_every_flag():
    manual = (ROOT / "docs" / "vowpal-wabbit.md").read_text()
    for section in (PER_RUN | SAVED).values():
        for flag in section:
            assert any(re.search(f"`{word}[` ]", manual) for word in flag.spellings.split()), flag


def test_each_pass_can_be_saved():
    ours(f"{vw_data.write('d.vw')} --passes 3 --holdout_off --save_per_pass -f m")
    ours("d.vw --passes 2 --holdout_off -f two")
    assert Path("m.2").read_bytes() == Path("two").read_bytes()
    assert Path("m.3").read_bytes() == Path("m").read_bytes() != Path("m.1").read_bytes()


def test_a_save_command_writes_only_the_named_model():
    Path("d.vw").write_text("1 | a\nsave_other|\nsave\n1 'saved| b\nbad line\n")
    with pytest.raises(BadRowError):
        ours("d.vw -f m --noconstant")
    assert "save commands: 2" in ours("d.vw -f m --skip-bad-rows -p p")
    assert sorted(path.name for path in Path().iterdir()) == ["d.vw", "m", "p"]
    assert Path("p").read_text().count("\n") == 2


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--csv", "--csv is not supported\n`streamlearn train` reads CSV"),
        ("--rank 3", "--lrq crosses"),
        ("--skips 1", "--skips needs --ngram"),
        ("--probabilities", "needs --oaa"),
        ("--ftrl --coin", "not supported together"),
        ("--oaa 3 --lrq ab2", "not supported together"),
        ("--oaa 1", "at least 2 classes"),
        ("--oaa 3 --named_labels a,b", "lists 2 classes"),
        ("--oaa 2 --named_labels a,a", "different names"),
        ("--ngram 9 --skips 9", "the limit is 256"),
        ("--affix +8", "lengths from 1 to 7"),
        ("--lrq a:3", "such as ab4"),
        (f"{FULL} a|:", "no ':'"),
        ("--save_per_pass", "needs -f"),
        ("--port_file p", "needs --daemon"),
    ],
)
def test_wrong_flags_are_refused(flags, words):
    with pytest.raises(SettingsError, match=words):
        ours(f"{vw_data.write('d.vw', 5)} {flags}")


@pytest.mark.parametrize("flags", ["-q ab bc", "--ignore a b", "--ngram a2 b3 --cubic abc bbc"])
def test_a_flag_takes_several_values(flags):
    assert_same_run(f"{flags} -d {vw_data.write('d.vw')}")


def test_a_path_ends_the_values_of_a_flag():
    vw_data.write("data")
    assert written(ours, "--ignore a data") == written(ours, "--ignore a -d data")
    with pytest.raises(FileNotFoundError, match="typo"):
        ours("--ignore a typo.vw")


@pytest.mark.parametrize("flags", ["-l 0.1 --learning_rate 0.2", "--link glf1 --link identity"])
def test_two_values_of_one_flag_are_refused(flags):
    with pytest.raises(SettingsError, match="given as both"):
        ours(f"{vw_data.write('d.vw')} {flags}")
    assert_same_run("-d d.vw -l 0.1 -l 0.1")


def test_no_stdin_writes_an_untrained_model_but_not_over_another():
    as_vw("--no_stdin -q ab -f model --export_vw exported")
    expected = written(theirs, f"-d {vw_data.write('d.vw')} -q ab")
    assert_same_text(written(as_vw, "d.vw -i model"), expected)
    assert_same_text(written(theirs, "-d d.vw -i exported"), expected)
    with pytest.raises(DataError, match="no rows"):
        as_vw("--no_stdin -f model")


def test_many_classes_on_short_lines_take_little_memory():
    Path("d.vw").write_text("".join(f"{i % 500 + 1} | w{i % 97}\n" for i in range(30_000)))
    tracemalloc.start()
    try:
        ours("d.vw --oaa 500")
        assert tracemalloc.get_traced_memory()[1] < 100 << 20
    finally:
        tracemalloc.stop()
