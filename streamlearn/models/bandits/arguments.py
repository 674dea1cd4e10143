"""What a caller gives a policy, in the one form that is learnt, kept waiting and logged."""

from collections.abc import Iterable, Mapping, Set
from typing import Any

from streamlearn.errors import BadRowError
from streamlearn.io.memory.labels import as_number, label_name
from streamlearn.messages import quoted

MAX_REWARD = 1e100
A_PROBABILITY = "a probability above 0 and at most 1"
CONTEXT_NAME = "context_name"  # the column of a context that is given as a name
Action = Any  # a name, or a dict


def checked_probability(probability: Any) -> float:
    if not 0 < (value := as_number(probability, "probability")) <= 1:
        raise BadRowError(f"expected {A_PROBABILITY}, found {probability!r}")
    return value


def checked_reward(reward: Any) -> float:
    if reward is None or not -MAX_REWARD <= (value := as_number(reward, "reward")) <= MAX_REWARD:
        raise BadRowError(f"expected a reward within ±{MAX_REWARD:g}, found {reward!r}")
    return value


def name_of(value: Any, role: str = "an action") -> str:
    try:
        return label_name(str(value) if isinstance(value, float) else value)
    except BadRowError:
        raise BadRowError(
            f"expected a name or a dict as {role}, found {quoted(repr(value))}"
        ) from None


def plain_action(action: Action) -> str | dict[Any, Any]:
    return dict(action.items()) if hasattr(action, "items") else name_of(action)


def plain_context(context: Any) -> dict[Any, Any]:
    if hasattr(context, "items"):
        return dict(context.items())
    return {} if context is None else {CONTEXT_NAME: name_of(context, "the context")}


def action_list(actions: Any) -> list[Action]:
    """Refuse what has no order, or would be listed by its letters, keys or column names."""
    is_other = isinstance(actions, str | bytes | Mapping | Set) or hasattr(actions, "columns")
    if is_other or not isinstance(actions, Iterable):
        raise BadRowError(f"expected a list of actions, found {quoted(repr(actions))}")
    return list(actions)
