"""A learner is a fitted model: an encoder, a target, and the maths between them."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass
from typing import Any, BinaryIO, NamedTuple, Protocol, Self

import numpy as np
from msgspec import convert

from streamlearn._core.server import Server
from streamlearn.features.cells import Reference
from streamlearn.features.column_checks import ColumnGuard
from streamlearn.features.encoder import Encoder
from streamlearn.features.online import load_encoder
from streamlearn.features.targets import Numeric, Target, load_target
from streamlearn.io.batch_arrays import rows_of
from streamlearn.io.block import Block, Floats
from streamlearn.io.memory.containers import Matrix
from streamlearn.io.model_file import ModelFile, write_model
from streamlearn.io.schema import Field, Sample
from streamlearn.io.source import Source
from streamlearn.model_file_types import Count
from streamlearn.training.checkpoint import Checkpoint
from streamlearn.training.column_drift import Profile
from streamlearn.training.curve import Curve
from streamlearn.training.intervals import Intervals, hashed_rows, quantile_step
from streamlearn.training.job import Callbacks, Job, Summary
from streamlearn.training.metrics import ErrorMetrics, Metrics, row_losses

Params = dict[str, Any]
State = tuple[dict[str, Any], dict[str, Any]]  # data for JSON, and arrays by name


class Setup(NamedTuple):
    """What a new learner is made from."""

    params: Params
    sample: Sample  # of the source; for an online start, its first block
    source: Source
    job: Job
    is_online: bool = False  # begun by `partial_fit` or `learn_one`, so columns may come later


class Learner:
    """The base of learners. Subclass `OnlineLearner` or `BatchLearner`.

    A learner takes no locks and checks no parameters; its estimator does both.

    Attributes
    ----------
    encoder : Encoder
    target : Target
    params : dict
        The estimator's checked parameters, as they were when it last learnt.
    matrix_width : int or None
        The number of columns, if it learnt from a matrix.
    rows_learnt : int
        Over all passes.
    curve : Curve
        How its loss fell.
    intervals : Intervals or None
        A regression's errors on rows that it had not yet learnt.
    server : Server or None
        Answers the one-row calls. It is made on first use, and dropped by `reset_server`.
    guard : ColumnGuard or None
        Column statistics for checking later input. None after `partial_fit` or `learn_one`.
    reference : Reference or None
        For explaining a score that is not a sum over columns.
    profile : Profile or None
        What its columns held in training, which a monitor compares later rows with.
    sampled_columns : set of str or None
        During a fit, the folded names of the columns so far. Any other one comes late.
    declared_kinds : dict
        For a fit that goes on from it, the columns that the user has declared, by kind.
    checkpoint : Checkpoint or None
        The place in its input at which `streamlearn train` saved it.
    """

    def __init__(self, encoder: Encoder, target: Target, params: Params) -> None:
        self.encoder, self.target, self.params = encoder, target, params
        self.matrix_width: int | None = None
        self.rows_learnt, self.curve = 0, Curve()
        self.intervals = Intervals() if isinstance(target, Numeric) else None
        self.server: Server | None = None
        self.guard: ColumnGuard | None = None
        self.profile: Profile | None = None
        self.reference: Reference | None = None
        self.sampled_columns: set[str] | None = None
        self.declared_kinds: dict[str, list[str]] = {}
        self.checkpoint: Checkpoint | None = None

    def scores(self, batch: Any) -> Any:
        """Return the model's raw output for each row. Any thread may call this."""
        raise NotImplementedError

    def link(self, scores: Any) -> Floats:
        """Turn scores into a value for each row, or a probability for each row and class number."""
        return scores  # type: ignore[no-any-return]

    def get_weights(self) -> State:
        """Return what has been learnt, apart from the encoder and the target."""
        raise NotImplementedError

    def set_weights(self, about: dict[str, Any], file: ModelFile) -> None:
        """Take back what `get_weights` gave. The arrays are in `file`."""
        raise NotImplementedError

    def predict(self, batch: Any) -> Floats:
        return self.link(self.scores(batch))

    def row_losses(self, batch: Any, predictions: Floats) -> tuple[Floats, Floats]:
        """Return the loss that it minimises for each row of a labelled batch, and the weights."""
        rows = rows_of(batch)
        return row_losses(self.target.truth(rows["label"]), predictions), rows["weight"]

    def noise_features(self, batch: Any) -> Any:
        """Return the rows as its intervals see them: numbers should be standardised."""
        return batch

    @property
    def quantile(self) -> float | None:
        """The quantile that it predicts, if its loss is that of one."""
        return self.params.get("quantile") if self.params.get("loss") == "quantile" else None

    def shift_predictions(self, step: float) -> None:
        """Add this, in the units of a batch's labels, to every prediction of a quantile."""
        raise NotImplementedError

    def fit_intervals(self, metrics: Metrics) -> Metrics:
        """Fit its intervals to the held-out rows that `metrics` has kept, if there are any.

        A quantile fits the rows that were learnt too closely to cover new ones, so it is first
        shifted to cover these. Returns the metrics of the predictions as they then are.
        """
        if not (held_out := metrics.held_out):
            return metrics
        batch, predictions = held_out.shuffled()
        if not len(batch):
            return metrics
        if self.quantile:
            self.shift_predictions(step := quantile_step(batch, predictions, self.quantile))
            predictions, rows, truth = predictions + step, rows_of(batch), self.target.truth
            metrics = ErrorMetrics(self.quantile)
            metrics.update(truth(rows["label"]), truth(predictions), rows["weight"].astype(float))
        self.take_holdout(batch, predictions)
        self.reset_server()
        return metrics

    def take_holdout(self, batch: Any, predictions: Floats) -> None:
        """Take `noise_features` of held-out rows, and their predictions, scaled as labels are."""
        self.intervals = Intervals.fitted(batch, predictions)

    def note_errors(self, batch: Any, predictions: Floats) -> None:
        """Keep its intervals up to date, by predictions made before these rows were learnt."""
        if self.intervals:
            rows = hashed_rows(self.noise_features(batch))
            self.intervals.note(rows, self.target.scaled(predictions))

    def half_widths(self, batch: Any, predictions: Floats, level: float) -> Floats:
        """Return half of each row's interval, in the units of the labels."""
        assert self.intervals
        assert isinstance(self.target, Numeric)
        rows, scaled = self.noise_features(batch), self.target.scaled(predictions)
        return self.target.scale * self.intervals.half_widths(rows, scaled, level)

    @property
    def has_learnt(self) -> bool:
        return self.rows_learnt > 0

    def add_classes(self, names: Iterable[str], source: str) -> None:
        """Make room for any of these classes that are new. `source` is for messages."""
        before = self.target.n_classes
        self.target.add(names, source)
        if self.target.n_classes > before:
            self.reset_server()

    def add_columns(self, block: Block) -> None:
        """Make room for the columns that an online encoder meets for the first time."""
        self.encoder.add_columns(block)

    def add_late_columns(self, sample: Sample, fields: list[Field]) -> bool:
        """Go on with columns that the sample of its first fit lacked. False if it cannot."""
        return False

    def check_columns(self, block: Block) -> None:
        """Name the columns of a block that is to be predicted, and raise if one has changed."""
        self.encoder.schema.align(block)
        if self.guard:
            self.guard.check(block, self.encoder.schema)

    def record_names(self, block: Block, is_online: bool = False) -> None:
        """Note the names of features in a block that is being learnt, if it keeps any."""

    def takes_matrix(self, rows: Matrix, is_learning: bool = False) -> bool:
        """Return whether it can take this matrix of numbers as it is, without making a table."""
        return False

    def matrix_scores(self, rows: Matrix, first: int, end: int) -> Any:
        """As `scores`, for some rows of a matrix that it takes."""
        raise NotImplementedError

    def make_server(self) -> Server:
        """Return a new server. A learner with compiled one-row calls returns a subclass."""
        return Server(self)

    def get_server(self) -> Any:
        server = self.server = self.server or self.make_server()
        return server

    def reset_server(self) -> None:
        """Drop the server, after a change to anything that it holds."""
        if self.server:
            self.server.can_learn = False  # another thread may still have it
        self.server = None

    def blank(self, params: Params) -> Self:
        """Return a learner that reads rows as this one does, and has learnt nothing."""
        return type(self)(self.encoder, self.target.blank(), params)

    def get_state(self) -> State:
        """Return all that a model file holds of it."""
        encoder, encoder_arrays = self.encoder.get_state()
        weights, arrays = self.get_weights()
        about = {"encoding": encoder, "rows_learnt": self.rows_learnt, "curve": asdict(self.curve)}
        return about | self.target.get_state() | weights, encoder_arrays | arrays

    @classmethod
    def from_state(cls, about: dict[str, Any], file: ModelFile, params: Params) -> Self:
        """Rebuild a learner from what `get_state` gave."""
        learner = cls(load_encoder(about["encoding"], file), load_target(about), params)
        learner.rows_learnt = convert(about["rows_learnt"], Count)
        learner.curve = Curve.from_state(about)
        learner.set_weights(about, file)
        return learner


class BatchLearner(Learner):
    """A learner that needs all the rows at once, and so makes its own passes over them."""

    def fit(self, source: Source, job: Job) -> Summary:
        """Learn from the source, and test on `job.valid` or on the rows that splitters hold out."""
        raise NotImplementedError


class Solver(Protocol):
    """Exact fits, which replace the result of the passes if they do better on held-out rows."""

    def suits(self, batches: Iterable[Any]) -> bool:
        """Return whether these rows are cheap to solve."""

    def optima(self, batches: Iterable[Any]) -> list[Callable[[], None]]:
        """For each of a fixed list of penalties, return a call that sets the learner's weights.

        The learner has just learnt these rows, and keeps the rest of its state to go on from.
        """


# Learns batches within `Callbacks.changing`, and yields each with what `learn` would return.
BatchLoop = Callable[[Iterable[Any], Callbacks], Iterator[tuple[Any, Floats]]]


@dataclass(frozen=True)
class Schedule:
    """How the training loop goes about its passes."""

    passes: int | None = None  # None: as many as lower the loss on held-out rows
    shuffle: bool = True
    seed: int = 0
    holds_out: bool = False  # in one pass in order: test on a holdout, and learn it last
    thinned: tuple[int, float] | None = None  # a class, and the share of its rows to learn
    only_testing: bool = False  # stop once the held-out metrics are known
    records_names: bool = False  # whether the learner notes the names of features
    solver: Solver | None = None
    in_parallel: BatchLoop | None = None  # takes the place of `learn`, for rows that are spooled
    run_class: Any = None  # a subclass of the loop's `Run`, to take its place
    added_row_bytes: int = 0  # of features that the learner makes, which cost time but no room


class OnlineLearner(Learner):
    """A learner that updates itself batch by batch, so the shared training loop can drive it.

    A subclass supplies `reset`, `update`, `scores`, `get_weights` and `set_weights`.
    """

    max_passes = 50  # however small the data
    is_repeating = False  # during a fit that may make several passes

    def reset(self) -> None:
        """Return the weights to where they start."""
        raise NotImplementedError

    def update(self, batch: Any) -> Floats:
        """Learn the rows that have a label and are not held out, in order.

        Returns what `predict` would have given for each row just before it was learnt.
        """
        raise NotImplementedError

    def update_unscored(self, batch: Any) -> None:
        """As `update`, where the predictions are not wanted."""
        self.update(batch)

    def configure(self, params: Params) -> None:
        """Go on with other parameters. Those that are fixed by the first rows are the same."""
        self.params = params

    def schedule(self, source: Source, job: Job) -> Schedule:
        """Return the passes for `fit`, from the parameters `passes`, `shuffle` and `seed`."""
        passes, shuffle = self.params.get("passes"), self.params.get("shuffle")
        if job.callbacks.wants_predictions:
            passes, shuffle = 1, False
        has_order = source.is_stream or self.params.get("half_life") is not None
        has_order |= job.callbacks.wants_order
        # More passes over a resumed model's new rows would crowd out what it had learnt.
        if passes is None and (self.has_learnt or (has_order and not shuffle)):
            passes = 1
        if shuffle is None:
            shuffle = not (has_order and passes == 1)
        seed, has_names = self.params.get("seed", 0), self.params.get("names", False)
        return Schedule(passes, shuffle, seed, records_names=has_names)

    def learn(self, batch: Any) -> Floats:
        """Call `update`, and note the rows in the count and the learning curve."""
        predictions = self.update(batch)
        self.count_rows(batch, predictions)
        return predictions

    def learn_and_sample(self, batch: Any, is_tested: bool) -> tuple[Floats, int]:
        """As `learn`, but a learner for which scoring is extra work may score only some rows.

        Returns the predictions of every so many rows, and that step. `is_tested` says that they
        go into the summary, and not only into the learning curve. Without labels there is nothing
        to score, and the predictions are None.
        """
        return self.learn(batch), 1

    def count_rows(self, batch: Any, predictions: Floats, step: int = 1) -> None:
        if step > 1 or self.curve.wants(self.rows_learnt, len(batch)):
            rows = rows_of(batch)[::step]
            truth = self.target.truth(rows["label"])
            self.curve.add(self.rows_learnt, truth, predictions, rows["weight"].copy(), step)
        self.rows_learnt += len(batch)

    def set_late(self, is_late: bool) -> None:
        """Be told whether the rows that it learns from now on had to wait for their labels.

        A learner that follows change should then not chase errors that will soon pass.
        """

    def look_ahead(self, batch: Any) -> None:
        """See a whole batch, which `learn_online` may then get in several runs."""

    def learn_online(self, batch: Any, labels: Floats, weights: Floats) -> None:
        """Learn rows of `partial_fit` or `learn_one`. Labels are class numbers or plain values."""
        rows = rows_of(batch)
        rows["label"], rows["weight"] = self.target.scaled(labels), weights
        self.target.count(rows["label"], rows["weight"])
        if self.intervals:
            self.note_errors(batch, self.update(batch))
        else:
            self.update_unscored(batch)
        self.rows_learnt += len(batch)

    def learn_matrix(
        self, rows: Matrix, first: int, end: int, labels: Floats, weights: Floats | None
    ) -> None:
        """As `learn_online`, for some rows of a matrix that it takes."""
        raise NotImplementedError

    def prepare_row(self, row: Any) -> bool:
        """Take in the new keys of a dict or a hashed row, and raise if the row is bad.

        Returns whether the server can now learn it.
        """
        self.encoder.add_keys(row)
        return self.encoder.encode_row(row) is not None

    def learn_row(self, row: Any, label: float, weight: float) -> None:
        """Learn a row that `prepare_row` has passed, unless the server does that in C."""
        if weight:
            batch = self.encoder.encode_row(row, learning=True)
            self.learn_online(batch, np.array([label]), np.array([weight]))

    def calibrate(self, batches: Callable[[], Iterable[Any]]) -> None:
        """Make the mean prediction right for these rows, which it may read several times."""

    def finish_shard(self) -> None:
        """Get ready to be sent to another worker and merged, once a shard has been learnt."""

    def forget(self) -> None:
        """Start again, with the same encoder and target."""
        self.rows_learnt, self.curve = 0, Curve()
        self.reset()
        self.reset_server()

    def write_weights(self, file: BinaryIO) -> None:
        """Put the weights aside in a temporary file, for early stopping."""
        file.truncate(file.seek(0))
        write_model(file, "weights", *self.get_weights())

    def read_weights(self, file: BinaryIO) -> None:
        """Return to the weights that `write_weights` put aside."""
        kept = ModelFile(file, "the best pass")
        self.set_weights(kept.meta, kept)
        self.reset_server()
