from collections.abc import Sequence
from typing import Any

from streamlearn._core.batch import Batch

RULES: tuple[str, ...]
LOSSES: tuple[str, ...]
LINKS: tuple[str, ...]
MAX_ROW_FEATURES: int

def table_bytes(n_slots: int, n_outputs: int, n_planes: int) -> int: ...
def list_slots(used: memoryview, first: int) -> memoryview:
    """The slots of a bitmap whose first bit stands for slot `first`."""

def linked(link: str, scores: Any) -> memoryview[float]: ...

class Crossing:
    def __init__(
        self,
        terms: Sequence[bytes],
        constant: bool,
        permutations: bool,
        crossed_only: bytes,
        copies: bytes = b"",
        factor_pairs: Sequence[tuple[int, int, int]] = (),
        factor_shift: int = 0,
        max_features: int = ...,
    ) -> None: ...

class Scores:
    """A batch's results, as flat float32 buffers; see sl_scores in csrc/linear/linear.h."""

    batch: Batch
    n_outputs: int
    n_done: int  # rows; after a failure, the index of the row at fault
    raw: memoryview[float]
    clamped: memoryview[float]
    shown: memoryview[float]
    n_features: memoryview
    def __init__(self, batch: Batch, n_outputs: int) -> None: ...
    def so_far(self) -> Scores: ...
    def skip_row(self) -> None:
        """Go past the row at fault, and mark it by the largest count of features."""

class RowLearner:
    drift: dict[str, Any]  # `sl_drift_state` in csrc/linear/drift.h
    def follow_change(self, detects: bool, half_life: float) -> None:
        """Forget when a change is detected, or else at this pace. Call it after setting `drift`."""
    def set_cycles(self, cycles: bytes) -> None: ...
    def set_horizon(self, rows: float) -> None: ...
    def learn(self, crossing: Crossing, scores: Scores) -> None:
        """Go on from row `scores.n_done` to the end of the batch."""
    def score(self, crossing: Crossing, scores: Scores) -> None: ...
    def advance(self, crossing: Crossing, scores: Scores, stop: int, learning: bool) -> None:
        """Go on towards row `stop`, for a bounded amount of work."""

class Learner(RowLearner):
    state: dict[str, float]
    turns: int  # added to a row's line number, it decides which factors are learnt first
    @property
    def norms(self) -> Any: ...
    def __init__(self, memory: Any, n_slots: int, n_outputs: int, n_planes: int) -> None: ...
    def configure(self, *, rule: str, loss: str, link: str, **numbers: float) -> None: ...
    def losses(self, scores: Scores) -> memoryview[float]: ...
    def settle(self) -> None: ...
    def fill_cycles(self) -> None: ...
    def hand_out(self, copy: Learner, n_copies: int, roles: list[str]) -> None: ...
    def pool(self, copies: list[Learner], roles: list[str], part: int) -> None: ...
    def fill(self, plane: int, value: float) -> None: ...
    def used_slots(self, initial: Sequence[float]) -> tuple[memoryview, int]:
        """A bitmap of the slots that differ from `initial`, and their number."""
    def read_plane(self, plane: int, slots: Any) -> memoryview[float]: ...
    def write_plane(self, plane: int, slots: Any, values: Any) -> None: ...
