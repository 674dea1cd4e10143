from collections.abc import Callable, Iterable
from typing import Any

from streamlearn._core.batch import Batch

POSTERIOR: Any
MAX_ACTIONS: int

class Side:
    """Encodes contexts, or actions: a dict by an online encoder, and an action's name by `hash_of`.

    The scales of numbers stop moving `span` rows after the last new key, at row `most_counted`.
    """

    encoder: Any
    most_counted: float
    def __init__(
        self, encoder: Any, span: float, hash_of: Callable[[Any], int] | None = None
    ) -> None: ...
    def encode(self, items: Iterable[Any], learning: bool = False) -> Batch: ...

class Rewards:
    """The model of csrc/bandits/rewards.h."""

    table: Any
    state: dict[str, Any]
    contexts: Side
    actions: Side
    expected: float  # of the last action chosen
    def __init__(self, bits: int, contexts: Side, actions: Side) -> None: ...
    def choose(self, context: Any, actions: Any, epsilon: float, draw: float) -> tuple[int, float]:
        """Return the action at which a draw from 0 to 1 falls, and its probability."""
    def consider(
        self, context: Any, actions: Any, epsilon: float
    ) -> tuple[list[float], list[float]]:
        """Return each action's expected reward, and its probability."""
    def learn(self, context: Any, action: Any, reward: float) -> float:
        """Return the reward that it had expected."""
    def learn_batch(
        self, contexts: Batch, actions: Batch, taken: Any, rewards: Any, weights: Any
    ) -> None:
        """`taken` has the row of `actions` for each context."""
    def replay(self, contexts: Batch, rows: Any, actions: Batch, taken: Any, epsilon: float) -> Any:
        """For these contexts, which were all offered `actions`, return three rows: the probability
        of the action taken, its expected reward, and the expected reward of the policy."""
