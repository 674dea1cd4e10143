"""A policy learns from another's log, and is judged by one."""

import enum
import json
from collections import OrderedDict
from datetime import datetime

import numpy as np
import pandas as pd
import pytest

import streamlearn as sl
from streamlearn.errors import BadRowError, DataError, SettingsError
from tests.common.command import run

pytestmark = pytest.mark.usefixtures("in_tmp")
ACTIONS, SEGMENTS = ["a", "b", "c"], ["new", "old"]
MEANS = np.array([[0.6, 0.3, 0.2], [0.2, 0.3, 0.5]])  # by segment and action
LOGGING = np.array([[0.2, 0.5, 0.3], [0.6, 0.25, 0.15]])
ESTIMATES = "ips", "snips", "dr"


def log(n_rows, seed=0, logging=LOGGING):
    rng = np.random.default_rng(seed)
    segments = rng.integers(2, size=n_rows)
    taken = (rng.random((n_rows, 1)) > logging.cumsum(axis=1)[segments]).sum(axis=1)
    rewards = (rng.random(n_rows) < MEANS[segments, taken]).astype(int)
    columns = {"segment": np.take(SEGMENTS, segments), "action": np.take(ACTIONS, taken)}
    return pd.DataFrame(columns | {"reward": rewards, "probability": logging[segments, taken]})


def probabilities(policy):
    return np.array([policy.probabilities({"segment": each}, ACTIONS) for each in SEGMENTS])


@pytest.fixture(scope="module")
def policy():
    return sl.Bandit(epsilon=0.2, bits=10).fit(log(5000))


def test_the_command_learns_the_best_actions_as_python_does(policy):
    log(5000).rename(columns={"reward": "click"}).to_csv("log.csv", index=False)
    run("bandit", "log.csv", "--reward", "click", "--epsilon", 0.2, "--bits", 10, "-o", "p.sl")
    np.testing.assert_array_equal(probabilities(sl.load("p.sl")), probabilities(policy))
    assert probabilities(policy).argmax(axis=1).tolist() == MEANS.argmax(axis=1).tolist()


def test_what_only_the_logging_policy_knew_does_not_mislead():
    rng = np.random.default_rng(0)
    is_keen = rng.random(20_000) < 0.5
    of_a = np.where(is_keen, 0.9, 0.1)
    is_a = rng.random(20_000) < of_a
    rows = {"action": np.where(is_a, "a", "b"), "reward": is_keen + 0.2 * ~is_a}
    rows["probability"] = np.where(is_a, of_a, 1 - of_a)
    found = sl.Bandit().fit(pd.DataFrame(rows)).expected_rewards(None, ["a", "b"])
    np.testing.assert_allclose(found, [0.5, 0.7], atol=0.04)


def test_the_estimates_follow_their_formulas(policy):
    rows = log(900, seed=1)
    segments, taken = rows.segment.map(SEGMENTS.index), rows.action.map(ACTIONS.index)
    own = probabilities(policy)
    model = np.array([policy.expected_rewards({"segment": each}, ACTIONS) for each in SEGMENTS])
    weights = own[segments, taken] / rows.probability
    robust = (own * model).sum(axis=1)[segments] + weights * (rows.reward - model[segments, taken])
    report = sl.evaluate(policy, rows)
    for name, terms in {"logged": rows.reward, "ips": weights * rows.reward, "dr": robust}.items():
        expected = terms.mean() + np.array([0, -1.959964, 1.959964]) * terms.sem()
        np.testing.assert_allclose(list(report[name].values()), expected, rtol=1e-5)
    assert report["snips"]["reward"] == pytest.approx(np.average(rows.reward, weights=weights))
    assert report["is_reliable"]


@pytest.mark.slow
def test_the_estimates_are_unbiased_and_their_intervals_cover_95_percent(policy):
    truth = (probabilities(policy) * MEANS).sum(axis=1).mean()
    reports = [sl.evaluate(policy, log(2000, seed)) for seed in range(1, 501)]
    for name in ESTIMATES:
        found = pd.DataFrame([report[name] for report in reports])
        assert abs(found.reward.mean() - truth) < 3 * found.reward.sem()
        assert 0.93 <= ((found.low < truth) & (truth < found.high)).mean() <= 0.97


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        (log(150, seed=1), "agrees with the policy in only"),
        (log(5000, 1, np.array([[0, 0.5, 0.5]] * 2)), "actions that the log never does"),
        (log(5000, seed=1).assign(probability=0.9), "probabilities or offers are wrong"),
        (log(5000, seed=1).assign(reward=np.arange(5000) < 6), "rest on a few rewards"),
        (log(5000, seed=1).assign(probability=[1e-300, *[0.3] * 4999]), "in only 1 rows"),
        (log(5000), "has learnt this log"),
    ],
)
def test_it_says_when_the_log_cannot_support_an_answer(policy, rows, words):
    report = sl.evaluate(policy, rows)
    assert words in " ".join(report["warnings"])
    assert not report["is_reliable"]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("new,a,1,0,a|b", "a probability above 0"),
        ("new,a,1,1.5,a|b", "a probability above 0"),
        ("new,a,,0.5,a|b", "a reward"),
        ("new,,1,0.5,a|b", "an action"),
        ("new,c,1,0.5,a|b", "one of the actions in 'actions'"),
    ],
)
def test_a_bad_row_is_named_by_its_line_or_skipped(policy, line, words):
    log(50).assign(actions="a|b|c").to_csv("log.csv", index=False)
    with open("log.csv", "a") as file:
        print(line, file=file)
    for call in sl.Bandit().fit, lambda path: sl.evaluate(policy, path):
        with pytest.raises(BadRowError, match=f"log.csv:52:.*expected {words}"):
            call("log.csv")
    assert sl.Bandit().fit("log.csv", skip_bad_rows=True).n_rewards_ == 50


@pytest.mark.parametrize("items", [[1, 2, 3, 4], [{"item": k, "price": 2.5 * k} for k in range(4)]])
def test_by_its_own_log_a_policy_earns_what_it_earned(policy, items):
    policy, rng = policy.clone({"epsilon": 0.5, "seed": 0}), np.random.default_rng(0)
    for k in range(200):
        policy.learn_one({"segment": "new"}, items[k % 4], k % 4 == 1)
    writer = policy.clone(include_attributes=True).log_to("log.jsonl")
    for k in range(300):
        writer.choose({"segment": "new"}, [items[i] for i in rng.permutation(4)[:3]], id=k)
    for k in range(300):
        writer.learn_one(id=k, reward=rng.random())
    writer.log_to(None)
    report = sl.evaluate(policy, "log.jsonl")
    assert report["effective_rows"] == pytest.approx(300)
    assert report["ips"] == pytest.approx(report["logged"])
    assert sl.Bandit().fit("log.jsonl").n_rewards_ == 300


DICTS, NAMES = [{"segment": each} for each in SEGMENTS], ["a", "b"]


@pytest.mark.parametrize("is_late", [False, True])
@pytest.mark.parametrize(
    ("contexts", "actions"),
    [
        (SEGMENTS, NAMES),
        ([1, 2], NAMES),
        ([None, "old"], NAMES),
        (list(map(pd.Series, DICTS)), pd.Series(NAMES, index=[5, 6])),
        (DICTS, [OrderedDict(item=name) for name in NAMES]),
        (DICTS, list(enum.Enum("Action", NAMES))),
        (DICTS, [datetime(2020, 1, 1, hour) for hour in (9, 17)]),
        (DICTS, ["null", "NA"]),
        (DICTS, ["1.50", 2.0]),
    ],
)
def test_a_context_or_an_action_means_the_same_in_a_call_and_in_the_log(contexts, actions, is_late):
    policy = sl.Bandit(seed=0, epsilon=0.4, bits=12).log_to("log.jsonl")
    for k in range(600):
        index, probability = policy.choose(contexts[k % 2], actions, id=k if is_late else None)
        if is_late:
            policy.learn_one(id=k, reward=index == k % 2)
        else:
            policy.learn_one(contexts[k % 2], list(actions)[index], index == k % 2, probability)
    policy.log_to(None)
    for each in policy, policy.clone().fit("log.jsonl"):
        found = [each.probabilities(context, actions) for context in contexts]
        np.testing.assert_allclose(found, [[0.8, 0.2], [0.2, 0.8]], atol=0.01)
        assert sl.evaluate(each, "log.jsonl")["snips"]["reward"] == pytest.approx(0.8, abs=0.02)


@pytest.mark.parametrize("scale", [1e-90, 1e90])
def test_the_estimates_and_their_reliability_hold_at_any_scale(policy, scale):
    rows = log(2000, seed=1)
    found = sl.evaluate(policy, rows.assign(reward=rows.reward * scale))
    expected = sl.evaluate(policy, rows)
    assert found["is_reliable"]
    assert found["ips"]["high"] / scale == pytest.approx(expected["ips"]["high"])


def test_a_column_that_has_been_learnt_cannot_be_ignored_in_silence(policy):
    resumed = policy.clone(include_attributes=True).set_params(ignore=["segment"])
    with pytest.raises(SettingsError, match="'segment' is part of this policy's context"):
        resumed.fit(log(99), resume=True)


def test_a_resumed_policy_does_not_take_a_lost_column_for_gaps(policy):
    resumed, rows = policy.clone(include_attributes=True), log(99).drop(columns="segment")
    with pytest.raises(ValueError, match="no column 'segment'"):
        resumed.fit(rows, resume=True)
    assert resumed.n_rewards_ == 5000
    assert resumed.fit(rows, resume=True, check_columns=False).n_rewards_ == 5099
    assert resumed.fit(rows.to_dict("records"), resume=True).n_rewards_ == 5198


def test_one_probability_for_all_rows_holds_for_that_log_alone():
    rows = log(2000, logging=np.array([[0.5, 0.5, 0]] * 2))
    policy = sl.Bandit().fit(bare := rows.drop(columns="probability"), probability=0.5)
    np.testing.assert_array_equal(probabilities(policy), probabilities(sl.Bandit().fit(rows)))
    assert sl.evaluate(policy, bare, probability=0.5) == sl.evaluate(policy, rows)
    with pytest.raises(ValueError, match="no column 'probability'"):
        sl.evaluate(policy, bare)


def test_the_options_of_one_kind_of_model_are_refused_for_the_other(policy):
    with pytest.raises(SettingsError, match="only its log"):
        sl.evaluate(policy, log(99), threshold=0.5)
    with pytest.raises(SettingsError, match="log of a bandit"):
        sl.evaluate(sl.NaiveBayes().fit(log(99), label="reward"), log(99), action="action")


def test_a_real_log(shared):
    rows = pd.read_csv(shared / "data/obd_bts_men.csv.gz", index_col=0)
    rows[:5000].to_csv("first.csv"), rows[5000:].to_csv("second.csv")
    columns = "--action", "item_id", "--reward", "click", "--probability", "propensity_score"
    run("bandit", "first.csv", *columns, "-o", "p.sl")
    done = run("evaluate", "p.sl", "second.csv", "--json")
    report = json.loads(done.stdout)
    assert report["logged"]["reward"] == pytest.approx(rows.click[5000:].mean())
    assert all(report[name]["low"] < rows.click.mean() < report[name]["high"] for name in ESTIMATES)
    assert "cannot support an answer" in done.stderr  # as it has only 27 clicks


def test_evaluate_stops_where_every_category_of_a_context_was_renamed():
    log = pd.DataFrame({"seg": ["n", "o"] * 50, "action": [*"aabb"] * 25, "probability": 0.5})
    log["reward"] = np.arange(100) % 3
    renamed = log.assign(seg=["NEW", "OLD"] * 50)
    sl.Bandit().fit(log).save("policy.sl")
    policy = sl.load("policy.sl")
    with pytest.raises(DataError, match="'seg' holds only values that training did not"):
        sl.evaluate(policy, renamed)
    sl.evaluate(policy, renamed, check_columns=False)
    sl.evaluate(policy.fit(renamed, resume=True), renamed)
