"""What a run of training is given apart from a model's parameters, and what it gives back."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:  # progress is shown without NumPy
    from streamlearn.files import StrPath
    from streamlearn.io.block import Block, Floats
    from streamlearn.io.schema import Schema
    from streamlearn.io.source import Source


class Progress(NamedTuple):
    stage: str  # such as "reading" or "pass 2"
    rows: int  # done in this stage
    share: float | None  # of this stage; None for a stream
    loss: float | None = None  # of those rows, each scored before it was learnt


class Callbacks:
    """Follows a run. This one only calls `callback` with each `Progress`."""

    wants_predictions = False  # if so, the run is one pass in order

    def __init__(self, callback: Callable[[Progress], object] | None = None) -> None:
        self._callback = callback

    def started(self, schema: Schema) -> None:
        """The model now has its schema."""

    def progressed(self, progress: Progress) -> None:
        if self._callback:
            self._callback(progress)

    def note(self, text: str) -> None:
        """Something that a user would want to see in a log."""

    def changing(self, rows: int = 0) -> AbstractContextManager[None]:
        """Surrounds each change to the model, as by learning `rows`. Outside, it can be saved."""
        return nullcontext()

    def predicted(self, block: Block, predictions: Floats) -> None:
        """What the model said of each row before it learnt that row."""


class Job(NamedTuple):
    label: str | None = None
    weight: str | None = None
    valid: Source | None = None
    temp_dir: StrPath | None = None
    callbacks: Callbacks = Callbacks()
    classes: tuple[object, ...] = ()  # labels that `partial_fit` was told of ahead
    matrix_width: int | None = None  # if a new model is given a matrix
    class_labels: dict[str, Any] | None = None  # each label of `y`, by the name of its class


class ExactFit(NamedTuple):
    """What L-BFGS or Newton's method found. The tables are columns by name, and may be empty."""

    statistics: dict[str, Any]
    coefficients: dict[str, Any]
    path: dict[str, Any]  # of a penalty that was cross-validated


class Summary(NamedTuple):
    rows: int  # with a label
    unlabelled_rows: int
    passes: int
    figures: dict[str, Any] | None  # from `Metrics.report`
    tested_on: str  # which rows the figures are of
    exact: ExactFit | None = None
