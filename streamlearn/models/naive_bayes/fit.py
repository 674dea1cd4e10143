"""One pass over a source, and figures for the model that it gives."""

from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamlearn.features.targets import no_labelled_rows, table_weights
from streamlearn.io.block import Block, Floats
from streamlearn.io.source import Source
from streamlearn.models.naive_bayes.columns import Layout, Rows
from streamlearn.models.naive_bayes.online_schema import meet_columns, stand_in
from streamlearn.models.naive_bayes.state import BayesState
from streamlearn.training.examples import rows_per_block
from streamlearn.training.job import Job, Progress, Summary
from streamlearn.training.metrics import ClassMetrics, figures_of

HELD_EVERY, MOST_HELD_ROWS, MOST_HELD_VALUES = 10, 10_000, 1 << 21
CURVE_ROWS = 1024  # about as many are scored each time that the rows double
FEATURES_PER_SCORE = 200  # of a bag whose every feature takes part in each score


class Labelled(NamedTuple):
    rows: Rows
    labels: NDArray[np.int32]  # -1 for none
    weights: Floats


class _Read(NamedTuple):
    """A block, as far as it can be read while the model is changing."""

    block: Block
    layout: Layout
    rows: Rows
    weights: Floats  # by row of the table, as bad rows may yet leave
    categories: tuple[NDArray[np.int32], list[str]]


def learn(
    state: BayesState, source: Source, job: Job, testing: bool = True, kept: "Holdout | None" = None
) -> Summary:
    """The order of rows matters only to forgetting, so a file's held-out rows are learnt last.

    If they go to `kept`, testing and learning them is left to the caller.
    """
    state.columns.layout.schema.check_label(job.label)
    callbacks, testing = job.callbacks, testing and not job.valid
    in_order = source.is_stream or state.settings.growth > 1 or state.columns.is_open
    in_order = callbacks.wants_predictions or (testing and in_order)
    metrics, holdout = ClassMetrics(detailed=not in_order), kept or Holdout()
    due = [] if kept else holdout.parts
    n_rows = n_labelled = 0
    before = int(state.curve.spans[-1][0]) if state.curve.spans else 0
    reads = source.map(partial(_read, state, job), rows_per_block(state.classes))
    try:
        for read in reads:
            block = read.block
            every = 1 if callbacks.wants_predictions else in_order * _scoring_step(state)
            with callbacks.changing(len(block)):
                meet_columns(state, job, block)
                part = _labelled(state, job, read)
                labels = holdout.keep(part, block) if testing and not in_order else part.labels
                step = every or testing * _curve_step(state, n_rows + len(block))
                predictions = state.learn(part.rows, labels, part.weights, step)
                state.see(block, is_online=state.columns.is_open)
                callbacks.predicted(block, predictions)
            if step:
                truth = np.where(part.labels < 0, np.nan, part.labels)[::step]
                state.curve.add(before + n_rows, truth, predictions, part.weights[::step], step)
            if every:
                _record(metrics, labels[::every], predictions, part.weights[::every])
            n_rows, n_labelled = n_rows + len(block), n_labelled + int((part.labels >= 0).sum())
            share = source.share_read(block)
            callbacks.progressed(
                Progress("learning", n_rows, share, metrics.loss if every else None)
            )
        for part in due if state.has_learnt else ():
            test(metrics, state, part)
    finally:
        reads.close()
        for part in due:
            with callbacks.changing():
                state.learn(*part)
    tested_on = "rows before they were learnt" if in_order else "held-out rows"
    if job.valid and state.has_learnt:
        metrics, tested_on = ClassMetrics(), job.valid.name
        for read in job.valid.map(partial(_read, state, job, testing=True)):
            test(metrics, state, _labelled(state, job, read))
    figures = figures_of(metrics)
    return Summary(n_labelled, n_rows - n_labelled, 1, figures, tested_on)


def check(state: BayesState, source: Source, job: Job) -> None:
    """Raise if any row is bad, and change nothing."""
    for block in source.map(lambda block: block):
        with job.callbacks.changing():
            state = stand_in(state, job, block)
            state.columns.checked(block, _read(state, job, block).rows, state.statistics)


def require_rows(state: BayesState, source: Source, summary: Summary) -> None:
    if not (summary.rows and state.has_learnt):
        raise no_labelled_rows(source, has_labels=bool(summary.rows))


def _read(state: BayesState, job: Job, block: Block, testing: bool = False) -> _Read:
    layout = state.columns.layout
    layout.schema.align(block)
    label, weight = job.label or layout.schema.label or "", job.weight or layout.schema.weight
    weights = table_weights(block, weight, required=not testing)
    if testing:
        state.classes.known(block, label)
    return _Read(block, layout, layout.read(block), weights, block.categories(label))


def _labelled(state: BayesState, job: Job, read: _Read) -> Labelled:
    """New classes join the state."""
    block, layout, rows, weights, categories = read
    if layout is not state.columns.layout:
        rows = state.columns.layout.read(block)
    rows = state.columns.checked(block, rows, state.statistics)
    if len(categories[0]) > len(block):
        categories = block.categories(job.label or layout.schema.label or "")
    state.add_classes(categories[1], block.source)
    labels = np.nan_to_num(state.classes.numbered(*categories), copy=False, nan=-1)
    return Labelled(rows, labels.astype(np.int32), weights[block.rows])


class Holdout:
    """A tenth of the rows, or a bounded number from all over the source."""

    def __init__(self, share: float = 1.0) -> None:
        self.parts: list[Labelled] = []
        self._share, self._used = share, 0.0  # of the bound

    def keep(self, part: Labelled, block: Block) -> NDArray[np.int32]:
        """Set rows aside, and give the labels without theirs."""
        rows, labels = part.rows, part.labels.copy()
        values = rows.numbers.size + (rows.batch.size[2] if rows.batch else 0)
        cost = max(1 / MOST_HELD_ROWS, values / (len(labels) or 1) / MOST_HELD_VALUES)
        count = min(
            len(labels) // HELD_EVERY, int((block.progress * self._share - self._used) / cost)
        )
        if count > 0:
            held = np.random.default_rng(len(self.parts)).choice(len(labels), count, replace=False)
            self.parts.append(Labelled(rows.taken(held), labels[held], part.weights[held]))
            self._used += count * cost
            labels[held] = -1
        return labels


def _curve_step(state: BayesState, n_rows: int) -> int:
    """Where no score is wanted, few enough for a learning curve to cost little."""
    cost = state.columns.n_numbers * len(state.classes) // FEATURES_PER_SCORE
    return (1 + n_rows // CURVE_ROWS) * (_scoring_step(state) + cost)


def _scoring_step(state: BayesState) -> int:
    """Score only some rows, where learning a row means working through all features again."""
    is_slow = any(bag.likelihood in ("gaussian", "bernoulli") for bag in state.columns.bags)
    n_features = state.statistics.n_cells // len(state.statistics.weights)
    return 1 + is_slow * n_features // FEATURES_PER_SCORE


def test(metrics: ClassMetrics, state: BayesState, part: Labelled) -> None:
    _record(metrics, part.labels, np.exp(state.log_probabilities(part.rows)), part.weights)


def _record(
    metrics: ClassMetrics, labels: NDArray[np.int32], predictions: Floats, weights: Floats
) -> None:
    known = labels >= 0
    metrics.update(labels[known].astype(float), predictions[known], weights[known])
