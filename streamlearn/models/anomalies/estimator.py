"""The anomaly detector."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from streamlearn._core.batch import Batch
from streamlearn.errors import DataError
from streamlearn.features.column_checks import ColumnGuard
from streamlearn.features.hashing import name_matching
from streamlearn.features.inference import infer_schema
from streamlearn.features.online import OnlineEncoder
from streamlearn.features.targets import Target
from streamlearn.io.batch_arrays import rows_of
from streamlearn.io.block import Block, Floats
from streamlearn.io.memory.containers import MAX_KEYS, Matrix, batch_of_one
from streamlearn.io.memory.forms import is_empty
from streamlearn.io.output import Column
from streamlearn.io.schema import Field, Schema
from streamlearn.io.source import Source
from streamlearn.models.anomalies.learner import STREAM_HALF_LIFE, AnomalyLearner
from streamlearn.models.base.columns import (
    Columns,
    declared_columns,
    declared_kinds,
    require_columns,
)
from streamlearn.models.base.rows import Row
from streamlearn.models.base.unsupervised import Unlabelled
from streamlearn.parameters import Integer, Names, Real, parameter
from streamlearn.training.examples import read_labelled
from streamlearn.training.job import Job, Progress, Summary
from streamlearn.training.learner import Learner, Schedule, Setup
from streamlearn.training.loop import train

# For its threshold, a fit scores enough rows to have so many past it. If the sample has fewer than
# the fewest, the rows come from a second pass.
ROWS_PAST_THRESHOLD, FEWEST_PAST_THRESHOLD = 200, 50
PREVIEWED_ROWS = 1000


def _columns(doc: str) -> Any:
    return parameter(Names(), doc, default=None, scope="schema")


class AnomalyDetector(Unlabelled):
    """Scores how strange each row of a table is, and names the columns that make it so.

    A row is strange if it is far from the nearest rows of several small samples, or has a rare
    category or a rare gap. Columns need no scaling or encoding.

    Attributes
    ----------
    threshold_ : float
        The score from which a row is an anomaly. It is infinite until enough rows have come.

    Examples
    --------
    >>> detector = AnomalyDetector(ignore=["left"]).fit("examples/customers.csv")
    >>> row = {"plan": "basic", "monthly_bill": 900.0, "visits": 3}
    >>> detector.score_one(row) > detector.threshold_
    True
    >>> next(iter(detector.explain_one(row)))
    'monthly_bill'
    """

    learner_class = AnomalyLearner
    refusals: ClassVar[Mapping[str, str]] = dict.fromkeys(
        ["merge", "cluster"], "it keeps one small sample, so learning is as quick as reading"
    )

    contamination: float = parameter(
        Real(0, 0.5, above=True),
        "The share of the rows that are taken for anomalies.",
        default=0.01,
        scope="run",
    )
    half_life: float | None = parameter(
        Real(100, 1e300),
        "The rows after which a row's weight has halved, so that the detector follows change.",
        default=None,
        otherwise=f"{STREAM_HALF_LIFE:,.0f} on a stream; a file's rows all count alike",
    )
    seed: int = parameter(Integer(0, 2**32 - 1), "The seed of the sample.", default=0)
    numeric: Columns = _columns("Columns of numbers.")
    categorical: Columns = _columns("Columns of categories, even if they look like numbers.")
    ignore: Columns = _columns("Columns to leave out.")

    def hashes_matrix(self, rows: Matrix) -> bool:
        return False

    def new_learner(self, setup: Setup) -> AnomalyLearner:
        sample, job, kinds = setup.sample, setup.job, declared_kinds(setup.params)
        if sample.blocks[0].batch is not None or "pairs" in sample.header.kinds.values():
            raise DataError(f"{setup.source.name}: anomalies need a table, not sparse features")
        kinds["ignored"] += job.ignore
        is_sampled = not (setup.is_online or _is_plain_matrix(setup))
        if is_sampled:
            schema = infer_schema(sample, None, job.weight, kinds)
            schema.require_inputs(setup.source.name)
        else:  # the columns of an online start join as they come
            names = [] if setup.is_online else [n for n in sample.names if n != job.weight]
            fields = tuple(Field(name, "numeric", optional=True) for name in names)
            schema = Schema(fields, None, job.weight, sample.header.named)
        if len(sample.names) >= MAX_KEYS:
            raise DataError(
                f"{setup.source.name}: anomalies take fewer than {MAX_KEYS:,} columns, and it has "
                f"{len(sample.names):,}\nGive it only the columns that matter"
            )
        named = [f.name for f in schema.fields if f.kind in ("categorical", "text") and not f.flag]
        matching = {name: name_matching(sample.strings(name)) for name in named}
        encoder = OnlineEncoder(
            schema, kinds, [], 1, False, standardises=False, whole_cells=True, matching=matching
        )
        learner = AnomalyLearner(encoder, Target(), setup.params)
        learner.matrix_width = job.matrix_width
        learner.guard = ColumnGuard.from_sample(sample, schema) if is_sampled else None
        return learner

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        weight: str | None = None,
        progress: Callable[[Progress], object] | None = None,
        **reading: Any,
    ) -> Self:
        """Learn what is usual from these rows, in one pass. They may include anomalies.

        Parameters
        ----------
        X : table
            A matrix, a data frame, a list of dicts, a path, several paths, or a stream of rows.
        y : ignored
        sample_weight : array-like of shape (n_rows,), optional
            How many times each row counts, unless that is a column of X.
        weight : str, optional
            The column of X that holds the weights.
        progress : callable, optional
            Is called with a `Progress` from time to time.
        **reading
            How to read files: the fields of `ReadOptions`, such as `skip_bad_rows`.

        Returns
        -------
        self
        """
        return super().fit(X, None, sample_weight, weight=weight, progress=progress, **reading)

    def preview(self, source: Source) -> None:
        """Start from a stream's first rows, which would seem strange if nothing were known."""
        sample = source.sample()
        learner = self.new_learner(Setup(self.checked_params(), sample, source, Job()))
        first = sample.blocks[0].part(0, PREVIEWED_ROWS)
        learner.update_unscored(_weighted(first, learner))
        self.set_learner(learner)
        self.set_params(warm_start=True)

    def fit_learner(self, learner: Any, source: Source, job: Job) -> Summary:
        if learner.has_learnt and learner.encoder.schema.named and source.options.check_columns:
            require_columns(source.sample(), learner.encoder.schema)
        has_order = source.is_stream or job.callbacks.wants_predictions or learner.has_learnt
        learner.set_order(has_order or self.half_life is not None)
        try:
            summary = train(learner, source, Schedule(passes=1, shuffle=False), job)
            if not learner.has_order:
                batches = _threshold_rows(source, learner, summary.rows, self.contamination)
                with job.callbacks.changing():
                    learner.count_scores(batches)
        finally:
            learner.set_order(True)
        return summary._replace(figures=None, tested_on="")

    @property
    def threshold_(self) -> float:
        """The score from which a row is an anomaly."""
        with self.lock.reading():
            return float(self.learner.threshold(self.checked_params()["contamination"]))

    def anomaly_score(self, X: Any, **reading: Any) -> Floats:
        """Score each row, without learning it.

        Parameters
        ----------
        X : table
            Rows in any form that `fit` takes.
        **reading
            How to read files, as for `fit`.

        Returns
        -------
        ndarray of shape (n_rows,)
            From 0 up. Higher is stranger.
        """
        learner = self.learner
        parts = () if is_empty(X) else self.iter_scores(learner, X, **reading)
        return np.concatenate([np.empty(0), *parts])

    def predict(self, X: Any, **reading: Any) -> NDArray[np.bool_]:
        """Tell which rows are anomalies.

        Parameters
        ----------
        X : table
            Rows in any form that `fit` takes.
        **reading
            How to read files, as for `fit`.

        Returns
        -------
        ndarray of bool, of shape (n_rows,)
            True where the score reaches `threshold_`.
        """
        return self.anomaly_score(X, **reading) >= self.threshold_

    def score_parts(self, X: Any, **reading: Any) -> dict[str, Floats]:
        """Divide each row's score among the columns.

        Parameters
        ----------
        X : table
            Rows in any form that `fit` takes.
        **reading
            How to read files, as for `fit`.

        Returns
        -------
        dict
            An array of shape (n_rows,) for each column. They add up to the scores.
        """
        learner = self.learner
        names = learner.names

        def parts_of(block: Block) -> Any:
            return learner.findings(learner.encoder.encode(block)).parts[:, : len(names)]

        parts = () if is_empty(X) else self.map_blocks(learner, X, parts_of, **reading)
        return dict(zip(names, np.concatenate([np.empty((0, len(names))), *parts]).T, strict=True))

    def score_one(self, x: Row) -> float:
        """Score one row, without learning it.

        Parameters
        ----------
        x : dict or array-like
            A dict, or a row of a matrix.

        Returns
        -------
        float
            Higher is stranger. It is 0 until two rows have been learnt.
        """
        learner, found = self.learner_, NotImplemented
        if learner is not None and (server := learner.server) is not None:
            found = server.predict(x, self.lock)
        return self.serve("predict", x, 0.0) if found is NotImplemented else found  # type: ignore[no-any-return]

    def predict_one(self, x: Row) -> bool:
        """Tell whether one row is an anomaly.

        Parameters
        ----------
        x : dict or array-like
            A dict, or a row of a matrix.

        Returns
        -------
        bool
        """
        return self.learner_ is not None and self.score_one(x) >= self.threshold_

    def explain_one(self, x: Row) -> dict[str, float]:
        """Divide one row's score among the columns.

        Parameters
        ----------
        x : dict or array-like
            A dict, or a row of a matrix.

        Returns
        -------
        dict
            Each column's part, the largest first.
        """
        parts = {name: float(part) for name, [part] in self.score_parts(batch_of_one(x)).items()}
        return dict(sorted(parts.items(), key=lambda item: -item[1]))

    def predict_block(self, block: Block) -> dict[str, Column]:
        learner: AnomalyLearner = self.learner
        learner.check_columns(block)
        return learner.columns(learner.findings(learner.encoder.encode(block)), self.contamination)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = False
        return tags


def _is_plain_matrix(setup: Setup) -> bool:
    """Then there are no kinds to infer, which would take longer than learning a small one."""
    rows = getattr(setup.source, "first", None)
    return isinstance(rows, Matrix) and bool(rows.kind) and not declared_columns(setup.params)


def _threshold_rows(source: Source, learner: Learner, n_rows: int, share: float) -> Iterator[Batch]:
    """Yield random rows of a source of `n_rows`, enough to place the threshold for this share."""
    rng, sample = np.random.default_rng(0), source.sample()
    has_enough = len(sample) >= min(FEWEST_PAST_THRESHOLD / share, n_rows)
    chance = ROWS_PAST_THRESHOLD / share / (len(sample) if has_enough else n_rows)
    for whole in sample.blocks if has_enough else source.blocks():
        block = whole.part(0, len(whole))
        block.rows = block.rows[rng.random(len(block)) < chance]
        yield _weighted(block, learner)


def _weighted(block: Block, learner: Learner) -> Batch:
    batch, _, weights = read_labelled(block, learner.encoder, learner.target)
    rows_of(batch)["weight"] = weights
    return batch  # type: ignore[no-any-return]
