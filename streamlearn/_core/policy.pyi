from array import array
from typing import Any

from streamlearn._core.batch import Batch
from streamlearn._core.linear import Crossing, Learner, Scores

class Decisions(Scores):
    """Its `batch` has a row for each event of `rows`, and so has each array."""

    rows: Batch
    starts: memoryview[int]
    choices: memoryview[float]
    values: memoryview[float]
    losses: memoryview[float]
    def __init__(self, policy: Policy, rows: Batch) -> None: ...

class Policy:
    def __init__(
        self,
        options: Any,
        shift: int,
        state: array[float],
        *,
        estimator: str,
        exploration: str,
        epsilon: float,
        softmax_lambda: float,
        gamma_scale: float,
        gamma_exponent: float,
        least_probability: float,
        ranks: bool,
    ) -> None:
        """`options` are the reader's TextOptions. Learning changes `state` in place."""
    def advance(
        self,
        learner: Learner,
        crossing: Crossing,
        decisions: Decisions,
        learning: bool,
        text: bytearray | None,
    ) -> None:
        """Do a bounded amount of work from event `decisions.n_done` on, and add to `text`."""

def state_size(shift: int) -> int: ...
def hold_out_events(rows: Batch, events_before: int, period: int, after: int) -> int:
    """Returns the number of events."""
