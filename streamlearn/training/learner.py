"""What the training loop asks of a learner, and how it is told to go about the passes."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import BinaryIO, Protocol

from streamlearn._core.batch import Batch
from streamlearn.io.block import Floats
from streamlearn.training.job import Callbacks
from streamlearn.training.metrics import Metrics


class Learner(Protocol):
    rows_learnt: int
    most_passes: int  # however small the data

    @property
    def batch_rows(self) -> int:
        """How many rows it should be given at once, at most."""

    def learn(self, batch: Batch) -> Floats:
        """Learn the labelled rows that are not held out; give each row's earlier prediction."""

    def predict(self, batch: Batch) -> Floats: ...

    def truth(self, labels: Floats) -> Floats:
        """A batch's labels as metrics take them."""

    def new_metrics(self, detailed: bool) -> Metrics: ...

    def loss(self, batch: Batch, predictions: Floats) -> tuple[float, float]:
        """The weighted sum of what it minimises, and the sum of the weights."""

    def calibrate(self, batches: Callable[[], Iterable[Batch]]) -> None:
        """Make the mean prediction right for these rows, which it may read several times."""

    def forget(self) -> None: ...
    def keep(self, file: BinaryIO) -> None: ...
    def go_back(self, file: BinaryIO) -> None:
        """Return to the state that `keep` wrote."""


# Learns the batches, within `Callbacks.changing`, and gives each back with what `learn` would give.
Lessons = Callable[[Iterable[Batch], Callbacks], Iterator[tuple[Batch, Floats]]]


class Solver(Protocol):
    """Exact fits, which take the place of the passes' result if they do better on held-out rows."""

    def suits(self, batches: Iterable[Batch]) -> bool:
        """Whether these rows are cheap to solve."""

    def optima(self, batches: Iterable[Batch]) -> list[Callable[[], None]]:
        """For each of a fixed list of penalties, a call that gives the learner those weights.

        The learner has just learnt these rows, and keeps the rest of its state to go on from.
        """


@dataclass(frozen=True)
class Schedule:
    passes: int | None = None  # None: as many as help on held-out rows
    shuffle: bool = True
    seed: int = 0
    only_testing: bool = False  # stop once the held-out figures are known
    solver: Solver | None = None
    in_parallel: Lessons | None = None  # takes the place of `learn`, for rows that are spooled
    added_row_bytes: int = 0  # of features that the learner makes, which cost time but no room
