"""Learning a policy from a log by `streamlearn vw`, beside Vowpal Wabbit. A row is an event.

python -m benchmarks.vw_bandits [--rounds N] [--ours-only] [CASE ...]
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks import vw_inputs as inputs
from benchmarks.vw import Case, main

N_ACTIONS = 10
CONTEXT_SIZES = [20_000, 300, 50, 24, 7, 3]
ACTION_SIZES = [2_000, 100, 10]


def _joined(*parts):
    return pc.binary_join_element_wise(*parts, "")


def _features(rng, n, name, sizes, pattern, separator):
    """A token of each size, and their total effect on the reward."""
    spellings = (pattern.replace("NAME", f"{name}{k}") for k in range(len(sizes)))
    drawn = [
        inputs.vocabulary(*known, 0).draw(rng, n) for known in zip(spellings, sizes, strict=True)
    ]
    tokens, effects = zip(*drawn, strict=True)
    return pc.binary_join_element_wise(*tokens, separator), sum(effects)


def _log(rng, n, pattern="NAME={rank}", separator=" "):
    """A context and its actions, the one that a uniform policy took, and -1 for a click."""
    context, taste = _features(rng, n, "u", CONTEXT_SIZES, pattern, separator)
    drawn = [_features(rng, n, "a", ACTION_SIZES, pattern, separator) for _ in range(N_ACTIONS)]
    actions, appeal = zip(*drawn, strict=True)
    logged = rng.integers(0, N_ACTIONS, n)
    clicks = taste * np.choose(logged, appeal) / 4 + rng.logistic(size=n) > 1
    return context, actions, logged, pa.array(-clicks.astype(int)).cast("string")


def action_lines(rng, n):
    """Six shared features, and ten actions with three each."""
    context, actions, logged, costs = _log(rng, n)
    label = _joined("0:", costs, ":0.1 ")
    lines = (
        _joined(pc.if_else(pa.array(logged == a), label, ""), "|action ", action, "\n")
        for a, action in enumerate(actions)
    )
    return _joined("shared |user ", context, "\n", *lines)


def decision_service(rng, n):
    """The same events as --dsjson."""
    context, actions, logged, costs = _log(rng, n, '"NAME":"{rank}"', ",")
    listed = pc.binary_join_element_wise(*(_joined('{"action":{', a, "}}") for a in actions), ",")
    return _joined(
        *('{"_label_cost":', costs, ',"_label_probability":0.1,"_labelIndex":'),
        *(pa.array(logged).cast("string"), f',"a":{list(range(1, N_ACTIONS + 1))}'),
        *(',"c":{"user":{', context, '},"_multi":[', listed, f']}},"p":{[0.1] * N_ACTIONS}}}'),
    )


def logged_actions(rng, n):
    """One line an event, with the shared features and those of one action."""
    context, actions, logged, costs = _log(rng, n)
    number = pa.array(logged + 1).cast("string")
    return _joined(number, ":", costs, ":0.1 |user ", context, " |action ", actions[0])


def _case(shape, rows, flags):
    return Case(shape, rows, flags, loss="squared")


CASES = {
    "mtr": _case(action_lines, 200_000, "--cb_explore_adf -q ua"),
    "dr": _case(action_lines, 100_000, "--cb_adf --cb_type dr -q ua"),
    "dsjson": _case(decision_service, 400_000, "--cb_explore_adf --dsjson -q ua"),
    "cb": _case(logged_actions, 600_000, f"--cb {N_ACTIONS}"),
}

if __name__ == "__main__":
    main(CASES)
