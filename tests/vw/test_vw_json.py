"""`streamlearn vw` reads --json and --dsjson as Vowpal Wabbit does."""

import json
from pathlib import Path

import pytest

from streamlearn.errors import BadRowError, SettingsError
from tests.common.oracle import assert_same_decisions, assert_same_run, ours, written
from tests.common.vw_events import dsjson_line, json_line, write

pytestmark = pytest.mark.usefixtures("in_tmp")


@pytest.mark.parametrize(
    "flags",
    [
        "--json --cb_adf --rank_all -q UA",
        "--json --cb_explore_adf --chain_hash -q :: --hash_seed 3",
        "--json --cb_adf --rank_all --hash all --ignore V --ngram b2",
        "--dsjson --cb_explore_adf --softmax -q UA --chain_hash",
        "--dsjson --cb_explore_adf --cb_type dr -q UA --passes 2 -c -k --holdout_off",
    ],
)
def test_events_are_vws(flags):
    form = dsjson_line if "dsjson" in flags else json_line
    assert_same_decisions(f"{flags} -d {write('log.json', form)}")


def one_line_rows(label):
    def line(event):
        row = (
            event.context | event.actions[0] | {"_tag": event.tag, "size": str(len(event.actions))}
        )
        return json.dumps(row | ({} if event.logged is None else {"_label": label(event)})) + "\n"

    return write("rows.json", line)


@pytest.mark.parametrize(
    ("flags", "label"),
    [
        ("-q UA", lambda e: e.cost),
        ("--chain_hash", lambda e: f"{e.cost} {e.probability}"),
        ("", lambda e: {"Label": e.cost, "Weight": e.probability, "Initial": 0.1}),
        ("--oaa 6", lambda e: e.logged + 1),
        ("--csoaa 6", lambda e: f"{e.logged + 1}:{e.probability} {(e.logged + 1) % 6 + 1}:0.5"),
        ("--cb_explore 6", lambda e: {"Action": e.logged + 1, "Cost": e.cost, "Probability": 0.5}),
    ],
)
def test_each_form_of_label_is_vws(flags, label):
    assert_same_run(f"--json {flags} -d {one_line_rows(label)}")


def test_an_action_can_hold_its_own_label():
    actions = [{"a": 1}, {"b": 1, "_label": {"Action": 2, "Cost": -1, "Probability": 0.5}}]
    Path("log.json").write_text(f"{json.dumps({'s': 1, '_multi': actions})}\n" * 3)
    assert_same_decisions("--json --cb_adf --rank_all -d log.json")


GOOD = '{"_label_cost":1,"_label_probability":0.5,"_labelIndex":0,"c":{"_multi":[{"a":1},{}]}}\n'


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("}]}}", "}]}", "86: expected a line of one JSON object"),
        ("}]}}", "}]}} x", "88: expected a line of one JSON object, .* found 'x'"),
        ('{"a":1}', '{"a":1,}', "81: expected a line of one JSON object"),
        ('{"a":1}', '{"a":' * 40 + "1" + "}" * 40, r"\d+: .* nested at most 32 deep"),
        ('"a":1', '"a":1e30', "79: '1e30' is infinite"),
        ('"a":1', '"a":["x"]', "76: the key 'a' cannot have this value"),
        ('"a":1', '"_tag":"x\\n"', "76: the key '_tag' cannot have this value"),
        ('"a":1', '"_slots":[]', "76: the key '_slots' belongs to a reduction"),
        ("0.5", "0", "16: .* a probability above 0"),
        (":1,", ':"NaN",', "3: the key '_label_cost' cannot have this value"),
        ('Index":0', 'Index":2', "57: expected a _labelIndex .* found '2'"),
        ('"_labelIndex":0,', "", "16: expected a _labelIndex"),
        ('"c":', '"pdrop":1,"c":', "60: the key 'pdrop' cannot have this value"),
        ('{"a":1},{}', "", "1: this event has no actions"),
    ],
)
def test_a_bad_line_is_located_and_can_be_skipped(old, new, message):
    Path("bad.json").write_text(GOOD + GOOD.replace(old, new) + GOOD)
    Path("good.json").write_text(GOOD + '\n{"EventId":"only an outcome","v":1}\n' + GOOD)
    flags = "--dsjson --cb_explore_adf"
    with pytest.raises(BadRowError, match=f"bad.json:2:{message}"):
        ours(f"{flags} bad.json")
    assert written(ours, f"{flags} bad.json --skip-bad-rows") == written(ours, f"{flags} good.json")


@pytest.mark.parametrize("line", ['{"_multi":[{}]}', '{"_label_cost":1}', '{"_label":"1 |a x"}'])
def test_a_supervised_run_refuses_what_it_would_misread(line):
    Path("rows.json").write_text(line)
    with pytest.raises(BadRowError, match=r"rows\.json:1:"):
        ours("--json rows.json")


@pytest.mark.parametrize("flags", ["--dsjson", "--json --affix 2", "--json --audit"])
def test_what_needs_the_text_format_is_refused(flags):
    with pytest.raises(SettingsError, match="json"):
        ours(f"{flags} --no_stdin")
