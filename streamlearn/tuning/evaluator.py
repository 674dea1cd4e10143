"""What successive halving needs of a learner: a way to fit candidates and score them by row.

A candidate is a dict of changes to the model's parameters. The empty one stands for the defaults.
"""

import math
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field

import numpy as np

from streamlearn.errors import DataError
from streamlearn.io.block import Floats
from streamlearn.io.source import Source
from streamlearn.models.base.table import TableEstimator
from streamlearn.training.job import Job, Summary
from streamlearn.training.learner import Params, Setup
from streamlearn.training.split_choice import splitter_for
from streamlearn.training.splitters import FOLDS, HOLDOUT_SHARE
from streamlearn.tuning.candidates import from_declarations

MAX_CROSS_VALIDATED_ROWS = 10_000  # by default; more rows are tested on one holdout
KEPT_SHARE = 1 / 4  # of the candidates after each round; the next has 1 / KEPT_SHARE times the rows


@dataclass
class Result:
    """The loss and weight of each test row under one candidate, in an array for each split."""

    losses: list[Floats] = field(default_factory=list)
    weights: list[Floats] = field(default_factory=list)
    curve: list[tuple[int, float]] = field(default_factory=list)  # rows and loss, in one split
    rows: int = 0  # learnt, over all splits and passes
    best_passes: list[int | None] = field(default_factory=list)  # None where an exact fit won

    @classmethod
    def failed(cls) -> "Result":
        return cls([np.full(1, math.inf)], [np.ones(1)])

    def extend(self, other: "Result") -> None:
        """Add the result of another split."""
        self.losses += other.losses
        self.weights += other.weights
        self.best_passes += other.best_passes
        self.curve = self.curve or other.curve
        self.rows += other.rows

    @property
    def loss(self) -> float:
        return mean_loss(np.concatenate(self.losses), np.concatenate(self.weights))

    def lead(self, other: "Result") -> float:
        """Return by how many standard errors its loss is below that of `other`, row for row."""
        if not math.isfinite(gain := other.loss - self.loss):
            return gain
        weights = np.concatenate(self.weights)
        gains = np.concatenate(other.losses) - np.concatenate(self.losses)
        error = np.linalg.norm(weights * (gains - gain)) / (weights.sum() or 1)
        return float(gain / error) if error else 0


def mean_loss(losses: Floats, weights: Floats) -> float:
    mean = float((losses * weights).sum() / (weights.sum() or 1))
    return mean if math.isfinite(mean) else math.inf


class Evaluator:
    """Fits candidates on some rows and scores them on others.

    A subclass supplies `prepare` and `evaluate`.

    Attributes
    ----------
    params : dict
        The model's checked parameters, which the candidates change.
    tested_on : str
        Which rows the losses are of. `prepare` sets it.
    holdout_share : float
        The draw below which rows are held out, where there are no folds. It takes a fifth of them.
    label_scale : float
        One unit of a regression's losses, in the units of the labels.
    """

    tested_on: str
    label_scale = 1.0

    def __init__(self, model: TableEstimator, source: Source, job: Job) -> None:
        self.model, self.source = model, source
        self.params = model.checked_params()
        self.seed = self.params.get("seed", 0)
        schema = model.make_schema(Setup(self.params, source.sample(), source, job))
        self.splitter = splitter_for(source, schema, job, self.seed)
        self.job = job._replace(splitter=self.splitter)
        self.holdout_share = HOLDOUT_SHARE if self.splitter.is_by_time else 1 / FOLDS
        self.loss = "log" if model.is_classifier else self.params.get("loss", "squared")

    def takes_folds(self, n_rows: int) -> bool:
        """Return whether to cross-validate by default. Folds would learn from the future."""
        return n_rows <= MAX_CROSS_VALIDATED_ROWS and not self.splitter.is_by_time

    def candidates(self, fixed: set[str]) -> Iterable[Params]:
        """Yield what to try without a grid, the most promising first. None changes the `fixed`."""
        return from_declarations(self.model, fixed, self.seed)

    def prepare(self, candidates: list[Params], folds: int | None, files: ExitStack) -> None:
        """Split the rows. `files` closes any temporary files."""
        raise NotImplementedError

    def evaluate(self, candidates: list[Params], number: int, n_rounds: int) -> list[Result]:
        """Run one round, numbered from 1. The defaults come first; the last round has all rows."""
        raise NotImplementedError

    def combinations(self, ranked: list[Params]) -> list[Params]:
        """Return new candidates for the next round, given the best of this one."""
        return []

    def fit_best(self, changes: Params, job: Job) -> tuple[Params, Summary]:
        """Fit the model to all rows. Returns the changes that it was given, and the summary."""
        return changes, self.model.set_params(**changes).fit_source(self.source, job)

    @property
    def loss_name(self) -> str:
        return {"squared": "RMSE", "poisson": "Poisson loss"}.get(self.loss, f"{self.loss} loss")

    def reported_loss(self, loss: float) -> float:
        """Return a mean loss as the leaderboard shows it, in the labels' units if they have any."""
        return self.label_scale * (math.sqrt(loss) if self.loss == "squared" else loss)


def too_few_rows(source: Source, n_labelled: int) -> DataError:
    rows = f"{n_labelled:,} rows with a label"
    return DataError(f"{source.name}: {rows} are too few to compare settings on")
