"""The bandits, --csoaa and --classweight of `streamlearn vw` give Vowpal Wabbit's numbers."""

import random
import re
from pathlib import Path

import pytest

import streamlearn as sl
from streamlearn.errors import BadRowError, DataError, SettingsError, StreamlearnError
from streamlearn.io import vw_text
from streamlearn.vw import translate
from tests.common import vw_data
from tests.common.oracle import (
    as_vw,
    assert_same_decisions,
    assert_same_run,
    assert_same_text,
    ours,
    summary,
    table,
    theirs,
    written,
)
from tests.common.vw_events import action_lines, class_costs, logged_action, write

pytestmark = pytest.mark.usefixtures("in_tmp")


def log_for(flags, path="log.txt", **options):
    form = class_costs if "csoaa" in flags else action_lines if "adf" in flags else logged_action
    return f"-d {write(path, form, **options)}"


@pytest.mark.parametrize(
    "flags",
    [
        "--cb_adf -q UA",
        "--cb_adf -q UA --rank_all --cb_type ips --clip_p 0.3",
        "--cb_adf -q :: --rank_all --cb_type dr",
        "--cb_adf -q bb --cubic UAb --rank_all --cb_type dm --noconstant",
        "--cb_adf -q UA --rank_all --cb_type dr --coin",
        "--cb_adf -q UA --rank_all --ftrl --l1 0.01",
        "--cb_adf -q UA --rank_all --cb_type ips --sgd -l 0.02",
        "--cb_adf -q UA --rank_all --l2 1e-4 --l1 1e-5 --ignore_linear U",
        "--cb_adf -q User|Action --rank_all --ngram b2 --affix +1A",
        "--cb_adf -q UA --rank_all --loss_function logistic",
        "--cb_explore_adf -q UA",
        "--cb_explore_adf -q UA --epsilon 0.2 --cb_type dr --passes 2 -c -k --holdout_off",
        "--cb_explore_adf -q UA --softmax --lambda 10",
        "--cb_explore_adf -q UA --softmax --lambda -30 --epsilon 0.3 --cb_type ips",
        "--cb_explore_adf -q UA --squarecb",
        "--cb_explore_adf -q UA --squarecb --gamma_scale 50 --gamma_exponent 0.3 --epsilon 0.1",
        "--cb 6",
        "--cb 8 -q UA --cb_type dr --rank_all",
        "--cb_explore 6 --cb_type ips -q UA",
        "--cb_explore 6 --squarecb --passes 3 -c -k",
        "--csoaa 6",
        "--csoaa 6 -q UA --l2 1e-4 --passes 3 -c -k",
        "--csoaa 7 --indexing 0 --coin",
        "--csoaa 6 --sgd -l 0.1",
    ],
)
def test_decisions_and_loss_are_vws(flags):
    if "|" in flags:  # VW has a flag of its own for whole names
        flags = flags.replace("-q", "--experimental_full_name_interactions")
    assert_same_decisions(f"{flags} {log_for(flags)}")


@pytest.mark.parametrize("flags", ["", "--cb_type dr -q UA"])
def test_shared_features_that_collide_with_the_actions_are_learnt_as_in_vw(flags):
    rng = random.Random(0)

    def line(namespace):
        features = (f"f{rng.randrange(8)}:{rng.uniform(0.1, 2):.2f}" for _ in range(3))
        return f"|{namespace} {' '.join(features)}\n"

    events = (f"shared {line('U')}0:-{e % 2}:0.5 {line('A')}{line('A')}\n" for e in range(100))
    Path("log.txt").write_text("".join(events))
    assert_same_decisions(f"--cb_adf --rank_all -b 5 {flags} -d log.txt")


def test_an_event_of_many_actions_and_features_is_scored_in_blocks():
    wide = " ".join(f"f{i}:0.1" for i in range(300))
    lines = [f"|Action a{a} b{a % 9}\n" for a in range(150)]
    events = (
        f"shared |User u{e} {wide}\n{''.join(lines[:a])}0:-{e}:0.1 {''.join(lines[a:])}\n"
        for e, a in enumerate([3, 70, 149, 70], 1)
    )
    Path("wide.txt").write_text("".join(events))
    assert_same_decisions("--cb_explore_adf --softmax -q UA -b 22 -d wide.txt")


@pytest.mark.parametrize("flags", ["--cb_explore_adf -q UA", "--cb 6", "--csoaa 6"])
def test_the_progress_table_is_vws(flags):
    run = f"{flags} {log_for(flags)}"
    assert [row.split()[2:] for row in table(as_vw(run))] == [
        row.split()[2:] for row in table(theirs(run))
    ]


@pytest.mark.parametrize(
    ("flags", "events"),
    [
        ("--cb_explore 3", "1:0.5:0.4 |\n3:-1:0.3 |\n"),
        ("--csoaa 2", "1:1 2:0 |\n"),
        ("--cb_explore_adf", "shared |s x:0\n0:-1:0.5 |a y:0\n|a z:0\n\n"),
    ],
)
def test_events_without_features_are_learnt_with_a_warning(flags, events):
    Path("log.txt").write_text(events * 5)
    assert_same_decisions(f"{flags} -d log.txt")
    assert "no event has a feature" in ours(f"{flags} -d log.txt")


def test_named_classes_and_their_raw_costs_are_vws():
    text = Path(write("log.txt", class_costs)).read_text()
    labelled = "".join(line for line in text.splitlines(True) if re.match(r"\d:", line))
    Path("log.txt").write_text(labelled)
    assert_same_text(*(written(run, "--csoaa 6 -d log.txt", "-r") for run in (as_vw, theirs)))
    Path("log.txt").write_text(re.sub(r"(?m)(^| )(\d):", r"\1c\2:", labelled))
    assert_same_decisions("--csoaa 6 --named_labels c6,c5,c4,c3,c2,c1 -d log.txt")


@pytest.mark.parametrize(
    ("labels", "flags"),
    [
        ("signs", "--classweight -1:0.2,1:3 --loss_function logistic --passes 2 -c -k"),
        ([1, 2, 3], "--oaa 3 --classweight 1:0 --classweight 3:4"),
        (["a", "b", "c"], "--oaa 3 --named_labels a,b,c --classweight 2:4"),
    ],
)
def test_class_weights_are_vws(labels, flags):
    assert_same_run(f"{flags} -d {vw_data.write('rows.txt', labels=labels)}")


MODELS = [
    "--cb_adf --rank_all -q UA",
    "--cb_explore_adf --squarecb -q UA",
    "--cb_explore_adf --softmax --lambda 5 --cb_type dr -q UA",
    "--cb_explore_adf --epsilon 0.2 --predict_only_model",
    "--cb_explore 6",
    "--cb 6 --cb_type dr",
    "--csoaa 6 -q UA",
]


@pytest.mark.parametrize("flags", MODELS)
def test_models_load_from_vw_and_export_to_it(flags):
    first, later = log_for(flags), log_for(flags, "later.txt", seed=1)
    as_vw(f"{flags} {first} --export_vw ours.vw --readable_model ours.txt")
    theirs(f"{flags} {first} -f theirs.vw --readable_model theirs.txt")
    headers = (Path(name).read_text().partition("\n:")[0] for name in ("ours.txt", "theirs.txt"))
    assert_same_text(*(re.sub(r"Checksum.*", "", header) for header in headers))
    for mode in ("-t", ""):
        expected = written(theirs, f"{later} {mode} -i theirs.vw")
        assert_same_text(written(as_vw, f"{later} {mode} -i theirs.vw"), expected)
        assert_same_text(written(theirs, f"{later} {mode} -i ours.vw"), expected)


@pytest.mark.parametrize("flags", [flags for flags in MODELS if "predict_only" not in flags])
def test_going_on_from_our_model_equals_one_run(flags):
    first, later = log_for(flags), log_for(flags, "later.txt", seed=1)
    start = written(as_vw, f"{flags} {first} -f model.sl")
    assert start + written(as_vw, f"{later} -i model.sl") == written(
        as_vw, f"{flags} {first} {later}"
    )


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_results_do_not_depend_on_where_the_text_is_cut(monkeypatch, line_end):
    flags = f"--cb_explore_adf -q UA --passes 2 {log_for('adf')}"
    expected = written(ours, flags)
    Path("log.txt").write_text(Path("log.txt").read_text().rstrip(), newline=line_end)
    monkeypatch.setattr(translate, "CHUNK_BYTES", 150)
    assert written(ours, f"{flags} --threads 3") == expected


def test_every_tenth_event_is_held_out_and_never_learnt():
    events = Path(write("log.txt", action_lines)).read_text().split("\n\n")
    Path("rest.txt").write_text("\n\n".join(e for k, e in enumerate(events, 1) if k % 10))
    flags = "--cb_adf -q UA --passes 2 --predict_only_model"
    held = written(ours, f"{flags} -d log.txt", "--readable_model")
    assert held == written(ours, f"{flags} -d rest.txt --holdout_off", "--readable_model")


def test_the_best_pass_is_saved_with_its_own_counts():
    flags = f"--cb_explore_adf --squarecb -q UA -l 5 {log_for('adf')} --passes 8"
    best = ours(f"{flags} --early_terminate 1 --save_per_pass -f model")
    last = int(summary(best)["passes used"])
    assert last < 8
    assert Path("model").read_bytes() == Path(f"model.{last - 1}").read_bytes()


GOOD = "shared |s a\n0:1:0.5 |a x\n|a y\n\n"


@pytest.mark.parametrize(
    ("event", "message"),
    [
        ("|a x\n0:1:0 |a y", "6:1: expected action:cost:probability with a probability above 0"),
        ("|a x\n0:1:1.5 |a y", "6:1: .* at most 1, found '0:1:1.5'"),
        ("0:1 |a x", "5:1: expected action:cost:probability"),
        ("0:one:0.5 |a x", "5:1: expected nothing, `shared`, or action:cost:probability"),
        ("0:1:0.5 |a x\n1:1:0.5 |a y", "6:1: '1:1:0.5' is one cost too many"),
        ("|a x\nshared |s a", "6:1: 'shared' must be alone on its label and first"),
        ("shared |s a", "5:1: this event has no actions"),
        ("shared|s a\n|a x", "5:1: 'shared' touches the bar"),
        ("0:1:0.5|a x", "5:1: '0:1:0.5' touches the bar"),
        ("0:1:0.5 |a x\n|a y:3kg\n|a z", "6:4: expected only a number"),
        ("0:1:0.5 |a x\nprice,colour\n|a z", "6:1: expected a line such as"),
    ],
)
def test_a_bad_line_is_located_and_spoils_only_its_event(event, message):
    Path("bad.txt").write_text(f"{GOOD}{event}\n\n{GOOD}")
    Path("good.txt").write_text(GOOD * 2)
    with pytest.raises(BadRowError, match=f"bad.txt:{message}"):
        ours("--cb_explore_adf -d bad.txt")
    log = ours("--cb_explore_adf -d bad.txt --skip-bad-rows -p kept.txt")
    assert "bad lines skipped: 1;" in log
    assert Path("kept.txt").read_text() == written(ours, "--cb_explore_adf -d good.txt")


@pytest.mark.parametrize(
    ("flags", "label", "message"),
    [
        ("--cb 3", "4:1:0.5", "expected an action from 1 to 3"),
        ("--cb 3", "0:1:0.5", "expected an action from 1 to 3"),
        ("--cb 3", "1:1", "with a probability above 0"),
        ("--cb 3", "1:1:0.5 2:0:0.5", "one cost too many"),
        ("--cb 3 --loss_function logistic", "1:2:0.5", "a number from -1 to 1"),
        ("--csoaa 3", "0:1 1:0", r"a class from 1 to 3 \(--indexing"),
        ("--csoaa 3", "1:1 1:0", "one cost too many"),
        ("--csoaa 3", "1:1 2", "for every listed class or for none"),
        ("--csoaa 3", "1:1:0.5", "expected class:cost"),
    ],
)
def test_a_bad_label_of_one_line_is_refused(flags, label, message):
    Path("bad.txt").write_text(f"{label} | a\n")
    with pytest.raises(BadRowError, match=f"bad.txt:1:.*{message}"):
        ours(f"{flags} -d bad.txt")


def test_a_log_without_blank_lines_is_refused_at_the_limit(monkeypatch):
    monkeypatch.setattr(vw_text, "MAX_EVENT_BYTES", 1000)
    Path("log.txt").write_text("|a x\n" * 1000)
    with pytest.raises(DataError, match="end each event with a blank line"):
        ours("--cb_adf -d log.txt")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--cb_explore_adf --cover 3", "--cover is not supported"),
        ("--csoaa_ldf m", "--csoaa_ldf is not supported"),
        ("--cb_adf --cb_type sm", "invalid choice: 'sm'"),
        ("--cb_adf --epsilon 0.1", "--epsilon needs --cb_explore or --cb_explore_adf"),
        ("--cb_explore_adf --epsilon 2", "a number from 0 to 1"),
        ("--cb_explore_adf --squarecb --cb_type dr", "together with --cb_type dr"),
        ("--cb 3 --csoaa 3", "--cb is not supported together with --csoaa"),
        ("--cb_adf --lrq ab2", "together with --lrq"),
        ("--cb_adf -r raw.txt", "together with --raw_predictions"),
        ("--csoaa 3 --classweight 1:2", "together with --classweight"),
        ("--classweight 1=2", "whole numbers with their weights"),
    ],
)
def test_what_is_not_built_is_refused_by_name(flags, message):
    with pytest.raises(SettingsError, match=message):
        ours(f"{flags} --no_stdin")


def test_a_model_keeps_its_kind():
    ours(f"--cb_adf {log_for('adf')} -f bandit.sl")
    ours(f"-d {vw_data.write('rows.txt')} -f plain.sl")
    with pytest.raises(SettingsError, match="with --cb_type mtr, not dr"):
        ours("-i bandit.sl --cb_type dr -d log.txt")
    with pytest.raises(SettingsError, match="trained without --cb_adf"):
        ours("-i plain.sl --cb_adf -d log.txt")
    with pytest.raises(StreamlearnError, match="only on the command line"):
        sl.load("bandit.sl")
