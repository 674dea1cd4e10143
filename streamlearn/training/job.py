"""What a run of training is given apart from a model's parameters, and what it gives back."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from streamlearn.errors import SettingsError
from streamlearn.messages import option

if TYPE_CHECKING:  # progress is shown without NumPy
    from streamlearn.atomic_write import StrPath
    from streamlearn.io.block import Block, Floats
    from streamlearn.io.schema import Schema
    from streamlearn.io.source import Source
    from streamlearn.training.arrivals import Arrivals
    from streamlearn.training.monitor import Monitor
    from streamlearn.training.splitters import Splitter
    from streamlearn.training.waiting import WaitingRows


class Progress(NamedTuple):
    """How far a run has come, as `callback` is told.

    Attributes
    ----------
    stage : str
        Such as "reading" or "pass 2".
    rows : int
        The rows done in this stage.
    share : float or None
        The fraction of this stage that is done, or None for a stream.
    loss : float or None
        The mean loss of those rows, each scored before it was learnt.
    recent_loss : float or None
        That of the latest thousand, if they are learnt as they are read.
    """

    stage: str
    rows: int
    share: float | None
    loss: float | None = None
    recent_loss: float | None = None


class Callbacks:
    """Follows a run. This one only calls `callback` with each `Progress`."""

    wants_predictions = False  # if so, the run is one pass in order
    wants_order = False  # the same, unless the parameters ask for passes or shuffling
    arrivals: Arrivals | None = None  # of a stream's rows, if it may be read again from its start

    def __init__(self, callback: Callable[[Progress], object] | None = None) -> None:
        self._callback = callback

    def started(self, schema: Schema) -> None:
        """The model now has its schema."""

    def progressed(self, progress: Progress) -> None:
        if self._callback:
            self._callback(progress)

    def note(self, text: str) -> None:
        """Something that a user would want to see in a log."""

    def warn(self, text: str) -> None:
        """Something that a user must see."""
        warnings.warn(text, stacklevel=2)

    def following(self) -> None:
        """From now on, each block is learnt as soon as it is read, in the order of the input."""

    def changing(self, rows: int = 0) -> AbstractContextManager[None]:
        """Surrounds each change to the model, as by learning `rows`. Outside, it can be saved."""
        return nullcontext()

    def predicted(self, block: Block, predictions: Floats) -> None:
        """What the model said of each row before it learnt that row."""


class Job(NamedTuple):
    """The arguments of one run of training, apart from its rows.

    Attributes
    ----------
    label, weight : str or None
        The names of those columns.
    valid : Source or None
        Rows to test on, in place of a holdout.
    temp_dir : path or None
        The folder for temporary files.
    callbacks : Callbacks
    classes : tuple
        Labels that were declared in advance.
    matrix_width : int or None
        The number of columns, if a new model is given a matrix.
    class_labels : dict or None
        Each label of `y`, by the name of its class.
    time : str, False or None
        The column whose latest rows are held out. None looks for one that the rows are sorted by.
    group : str or None
        The column whose equal values fall on one side of the holdout.
    positive : label or None
        The positive class of two.
    splitter : Splitter or None
        The split, if it has been chosen already.
    ignore : list of str
        Columns that this call leaves out of a new model.
    waiting : WaitingRows or None
        If labels come late, the rows that wait for theirs.
    add_columns : bool
        Whether a model that goes on learning takes in the columns that it lacks.
    monitor : Monitor or None
        Sees the rows and their predictions.
    only_classes : bool
        Whether a label that is neither in `classes` nor known to the model makes its row bad.
    """

    label: str | None = None
    weight: str | None = None
    valid: Source | None = None
    temp_dir: StrPath | None = None
    callbacks: Callbacks = Callbacks()
    classes: tuple[object, ...] = ()
    matrix_width: int | None = None
    class_labels: dict[str, Any] | None = None
    time: str | Literal[False] | None = None
    group: str | None = None
    positive: object = None
    splitter: Splitter | None = None
    ignore: Sequence[str] = ()
    waiting: WaitingRows | None = None
    add_columns: bool = False
    monitor: Monitor | None = None
    only_classes: bool = False

    def check_split(self) -> None:
        if self.valid and (self.time or self.group):
            asked = option("time" if self.time else "group")
            raise SettingsError(f"{option('valid')} replaces the holdout, so leave out {asked}")


class ExactFit(NamedTuple):
    """What L-BFGS or Newton's method found. A table is a dict of columns, and may be empty.

    Attributes
    ----------
    statistics : dict
        Values that describe the whole fit, by name.
    coefficients : dict
        A table with a row for each term.
    path : dict
        A table with a row for each penalty that was cross-validated.
    """

    statistics: dict[str, Any]
    coefficients: dict[str, Any]
    path: dict[str, Any]


class Summary(NamedTuple):
    """What a fit learnt from, and how well the model did. It is an estimator's `summary_`.

    Attributes
    ----------
    rows : int
        The number of rows with a label.
    unlabelled_rows : int
        The number without one.
    passes : int
        The number of passes over the rows.
    figures : dict or None
        The metrics, named as by `evaluate`, or None if no row was measured.
    tested_on : str
        The rows that the metrics were measured on.
    exact : ExactFit or None
        The details of a fit by L-BFGS or Newton's method.
    """

    rows: int
    unlabelled_rows: int
    passes: int
    figures: dict[str, Any] | None
    tested_on: str
    exact: ExactFit | None = None
