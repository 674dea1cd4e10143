"""`Bandit` chooses, and learns from its rewards."""

import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from scipy.stats import chisquare

import streamlearn as sl
from benchmarks import bandit_cases, bandits
from streamlearn.errors import BadRowError

pytestmark = pytest.mark.usefixtures("in_tmp")
ACTIONS = ["a", "b", "c"]
BEST = {"new": "a", "old": "c"}


def play(policy, n_events, best=BEST, scale=1.0, shift=0.0, seed=0):
    """Return whether each choice was the best, which is clicked 70% of the time, not 30%."""
    rng, found = np.random.default_rng(seed), []
    for segment, draw in zip(rng.choice([*best], n_events), rng.random(n_events), strict=True):
        index, probability = policy.choose(context := {"segment": segment}, ACTIONS)
        found.append(ACTIONS[index] == best[segment])
        click = draw < (0.7 if found[-1] else 0.3)
        policy.learn_one(context, ACTIONS[index], shift + scale * click, probability)
    return np.array(found)


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1e-9, 0), (1e9, 0), (1, -1e6)])
def test_it_finds_the_best_action_of_each_context_at_any_scale(scale, shift):
    policy = sl.Bandit(seed=0)
    assert play(policy, 3000, scale=scale, shift=shift)[-1000:].mean() > 0.95
    expected = (policy.expected_rewards({"segment": "new"}, ACTIONS) - shift) / scale
    assert expected[0] == pytest.approx(0.7, abs=0.05)


def test_an_old_policy_follows_a_change():
    play(policy := sl.Bandit(seed=0), 30_000)
    assert play(policy, 2000, {"new": "b", "old": "a"})[-1000:].mean() > 0.9


def test_actions_are_drawn_with_the_probabilities_that_it_gives():
    play(policy := sl.Bandit(seed=1, epsilon=0.3), 40)
    expected = policy.probabilities(None, ACTIONS)
    assert expected.min() == pytest.approx(0.1)
    indices, given = np.array([policy.choose(None, ACTIONS) for _ in range(9000)]).T
    np.testing.assert_allclose(given, expected[indices.astype(int)], rtol=1e-6)
    counts = np.bincount(indices.astype(int))
    assert chisquare(counts, 9000 * expected / expected.sum()).pvalue > 0.01


def test_a_new_action_is_judged_by_its_features():
    policy, rng = sl.Bandit(seed=0), np.random.default_rng(0)
    for event in range(1500):
        user, offer = rng.choice(["x", "y"]), [{"id": f"{t}{event}", "topic": t} for t in "xyz"]
        index, probability = policy.choose({"user": user}, offer)
        policy.learn_one({"user": user}, offer[index], offer[index]["topic"] == user, probability)
    assert policy.probabilities({"user": "y"}, [{"id": "new", "topic": t} for t in "xyz"])[1] > 0.9


def test_it_earns_as_much_as_vowpal_wabbit():
    pytest.importorskip("vowpalwabbit")
    problem = bandit_cases.segments(0, n_events=3000)
    peers = [bandits.by_vw(problem, flags)[0].mean() for flags in bandits.PEERS]
    assert bandits.ours(problem)[0].mean() >= max(peers)


def test_a_late_reward_teaches_what_a_prompt_one_does_even_after_a_restart():
    late, prompt = sl.Bandit(seed=0), sl.Bandit()
    contexts = [{"segment": "new", "age": np.float64(age)} for age in range(50)]
    chosen = [late.choose(context, ACTIONS, id=k)[0] for k, context in enumerate(contexts)]
    late = pickle.loads(pickle.dumps(late))
    for k, (context, index) in enumerate(zip(contexts, chosen, strict=True)):
        assert late.learn_one(id=k, reward=index) == "matched"
        prompt.learn_one(context, ACTIONS[index], index)
    assert [late.learn_one(id=k, reward=1) for k in (3, 99)] == ["repeated", "unknown"]
    found, expected = (each.expected_rewards(contexts[0], ACTIONS) for each in (late, prompt))
    np.testing.assert_array_equal(found, expected)


def test_where_only_clicks_are_reported_it_learns_their_rate():
    policy = sl.Bandit(seed=0).wait_for_rewards(20, default_reward=0).monitor()
    for event in range(3000):
        policy.choose(None, ["a"], id=event)
        if event % 5 == 0 and event >= 10:
            policy.learn_one(id=event - 10, reward=1)
    assert policy.expected_rewards(None, ["a"]) == pytest.approx([0.2], abs=0.01)
    assert policy.metrics_.recent_mean_label == pytest.approx(0.2, abs=0.02)


def test_threads_lose_no_reward_and_no_line_of_the_log():
    policy = sl.Bandit().log_to("log.jsonl")
    with ThreadPoolExecutor(4) as pool:
        runs = [pool.submit(play, policy, 500, seed=seed) for seed in range(4)]
        while not all(run.done() for run in runs):
            policy.save("policy.sl")
    policy.log_to(None)
    with open("log.jsonl") as log:
        lines = list(map(json.loads, log))
    assert len(lines) == policy.n_rewards_ == 2000
    assert all(line["actions"] == ACTIONS for line in lines)


def test_the_log_has_each_offer_when_choices_and_rewards_interleave():
    policy = sl.Bandit(seed=0).log_to("log.jsonl")
    offers = [[f"a{k}", f"b{k}"] for k in range(5)]
    chosen = [policy.choose("new", offer) for offer in offers]
    with ThreadPoolExecutor(1) as pool:
        for offer, (index, probability) in zip(offers, chosen, strict=True):
            pool.submit(policy.learn_one, "new", offer[index], 1, probability).result()
    policy.log_to(None)
    with open("log.jsonl") as log:
        assert [json.loads(line)["actions"] for line in log] == offers


def test_a_follower_serves_the_latest_policy():
    (policy := sl.Bandit(seed=0)).save("policy.sl")
    follower = sl.Follower("policy.sl", interval=0)
    play(policy, 1000)
    policy.save("policy.sl")
    found, expected = (each.probabilities("new", ACTIONS) for each in (follower.model, policy))
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda policy: policy.choose({}, []), "1 to 100,000 actions"),
        (lambda policy: policy.choose({}, "ab"), "a list of actions"),
        (lambda policy: policy.choose({}, {"a", "b"}), "a list of actions"),
        (lambda policy: policy.choose({}, None), "a list of actions"),
        (lambda policy: policy.probabilities({}, pd.DataFrame({"a": [1]})), "a list of actions"),
        (lambda policy: policy.choose(np.ones(3), ACTIONS), "a dict as the context"),
        (lambda policy: policy.choose({}, [None]), "a name or a dict"),
        (lambda policy: policy.learn_one({}, "a", float("nan")), "reward"),
        (lambda policy: policy.learn_one({}, "a"), "reward"),
        (lambda policy: policy.learn_one({}, "a", 1.0, 0.0), "probability"),
        (lambda policy: policy.learn_one({"age": float("inf")}, "a", 1.0), "age"),
    ],
)
def test_a_bad_call_is_refused_and_changes_nothing(call, words):
    (policy := sl.Bandit(seed=0)).learn_one({"age": 3}, "a", 1.0)
    before = pickle.dumps(policy)
    with pytest.raises(BadRowError, match=words):
        call(policy)
    assert pickle.dumps(policy) == before
