"""A first fit: a bounded sample of the rows, and the k and the scaling that test best."""

from collections.abc import Iterator
from itertools import product
from operator import itemgetter
from typing import Any

import numpy as np

from streamlearn._core.batch import Batch
from streamlearn._core.kmeans import Points
from streamlearn._core.records import uniform
from streamlearn.features.targets import no_labelled_rows
from streamlearn.io.batch_arrays import rows_of, taken
from streamlearn.io.block import Floats
from streamlearn.io.source import Source
from streamlearn.models.neighbors.learner import NeighborsLearner
from streamlearn.models.neighbors.search import Neighbors, nearest_of
from streamlearn.training.examples import Examples
from streamlearn.training.job import Job, Progress, Summary
from streamlearn.training.metrics import figures_of
from streamlearn.training.scoring import metrics_for, record
from streamlearn.training.split_choice import splitter_for
from streamlearn.training.splitters import Splitter, holdout_draws, holdout_share

CANDIDATES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128)
TESTED_ROWS = 2000  # are enough to choose by
_Test = tuple[Batch, Any]  # rows to test on, and which of the remembered rows they may find


def fit_on_sample(learner: NeighborsLearner, source: Source, job: Job) -> Summary:
    seed = learner.params["seed"]
    splitter = splitter_for(source, learner.encoder.schema, job, seed)
    examples = Examples(source, learner)
    sample, draws = _sample(examples, splitter, learner.params["sample_size"], job)
    learner.n_sampled = len(sample)
    learner.update_unscored(sample)
    if job.valid:
        valid = Examples(job.valid, learner, is_test=True)
        tests = [(_sample(valid, Splitter(), learner.params["sample_size"], job)[0], slice(None))]
    else:
        tests = list(_folds(sample, draws, splitter.is_by_time))
    metrics = metrics_for(learner)
    if tests:
        first, *others = zip((batch for batch, _ in tests), _choose(learner, tests), strict=True)
        record(learner, metrics, *first)
        if held_out := metrics.held_out:  # intervals gain from the errors of every fold
            for batch, predictions in others:
                held_out.update(batch, learner.target.scaled(predictions))
        metrics = learner.fit_intervals(metrics)
    learner.rows_learnt = examples.n_labelled
    job.callbacks.note(f"model: the nearest {learner.k} of {len(sample):,} rows, which it holds")
    tested_on = job.valid.name if job.valid else splitter.name
    return Summary(examples.n_labelled, examples.n_unlabelled, 1, figures_of(metrics), tested_on)


def _sample(examples: Examples, splitter: Splitter, size: int, job: Job) -> tuple[Batch, Floats]:
    """Return the rows with the lowest random keys, in their order, and their holdout draws."""
    kept, marks, n_seen, limit = Batch(), np.zeros((2, 0)), 0, 1.0

    def shrink() -> None:
        nonlocal kept, marks, limit
        chosen = np.sort(np.argsort(marks[0], kind="stable")[:size])
        kept, marks, limit = taken(kept, chosen), marks[:, chosen], marks[0, chosen].max()

    for block, batch in examples:
        rows = rows_of(batch)
        labelled = np.flatnonzero(~np.isnan(rows["label"]))
        keys, draws = uniform(splitter.seed + 7, n_seen, len(labelled)), splitter.draws(block)
        draws = (
            holdout_draws(splitter.seed, n_seen, len(keys)) if draws is None else draws[labelled]
        )
        is_kept = (keys <= limit) & (rows["weight"][labelled] > 0)
        kept.extend(batch, labelled[is_kept].astype(np.uint32))
        marks, n_seen = np.hstack([marks, [keys[is_kept], draws[is_kept]]]), n_seen + len(keys)
        if len(kept) > 2 * size:
            shrink()
        job.callbacks.progressed(Progress("sampling", n_seen, examples.source.share_read(block)))
    if not len(kept):
        raise no_labelled_rows(examples.source, has_labels=bool(n_seen))
    shrink()
    return kept, marks[1]


def _folds(sample: Batch, draws: Floats, is_by_time: bool) -> Iterator[_Test]:
    """Yield the holdout and, while the rows tested are few, other shares of the same size."""
    share, n_tested = holdout_share(len(sample)), 0
    for fold in range(0 if not share else 1 if is_by_time else round(1 / share)):
        is_held = draws // share == fold
        if n_tested < TESTED_ROWS and is_held.any() and not is_held.all():
            n_tested += is_held.sum()
            yield taken(sample, np.flatnonzero(is_held)), ~is_held


def _choose(learner: NeighborsLearner, tests: list[_Test]) -> list[Floats]:
    """Set the scales, k and weighting with the least squared error (for classes, Brier's score).

    Returns their predictions for each test.
    """
    sizes = [learner.params["k"]] if learner.params["k"] else CANDIDATES
    truth = learner.outputs(np.concatenate([rows_of(batch)["label"] for batch, _ in tests]))
    weights = np.concatenate([rows_of(batch)["weight"] for batch, _ in tests])

    def search(batch: Batch, others: Any) -> tuple[Neighbors, Floats]:
        points, queries = Points(learner.memory.matrix[others]), learner.columns.matrix(batch)
        return learner.nearest(queries, points, sizes[-1]), learner.memory.facts[others]

    def trials() -> Iterator[tuple[Any, ...]]:
        for scales in _scalings(learner):
            learner.scales = scales
            searches = [search(*test) for test in tests]
            for learner.k, learner.by_distance in product(sizes, [False, True]):
                votes = [
                    learner.votes(nearest_of(found, learner.k), facts, learner.totals[None])
                    for found, facts in searches
                ]
                loss = weights @ np.square(np.concatenate(votes) - truth).sum(axis=1)
                yield loss, scales, learner.k, learner.by_distance, votes

    _, learner.scales, learner.k, learner.by_distance, votes = min(trials(), key=itemgetter(0))
    return list(map(learner.link, votes))


def _scalings(learner: NeighborsLearner) -> Iterator[Floats]:
    """Standardised numbers; and numbers in their own units, which suit pixels and embeddings."""
    yield np.ones(0)
    codings = [c for c in learner.encoder.codings if c.kind == "numeric"]  # type: ignore[attr-defined]
    columns = learner.columns.numbers(np.array([coding.seed for coding in codings], np.uint32))
    units = np.array([coding.scale for coding in codings])[columns > 0]
    if len(units) > 1:
        scales, units = np.ones(learner.columns.width), units / units.max()
        scales[columns[columns > 0]] = units / np.sqrt(np.mean(units**2))
        yield scales
