"""Finds pairs of columns to cross, by how well they explain the residuals of a model."""

import math
from dataclasses import replace

import numpy as np

from streamlearn._core.batch import Batch
from streamlearn._core.pairing import pick_features, score_pairs
from streamlearn._core.records import uniform
from streamlearn.features.hashing import HashingEncoder
from streamlearn.io.batch_arrays import rows_of, taken
from streamlearn.io.block import Floats
from streamlearn.io.pipeline import ordered_map
from streamlearn.io.schema import Sample
from streamlearn.io.source import Source
from streamlearn.models.linear.learner import LinearLearner
from streamlearn.training.examples import Examples

MOST_CROSSES, MOST_COLUMNS = 4, 128
MOST_CELLS, MOST_ROWS = 20_000_000, 200_000  # the first is rows times pairs
FEATURES_PER_NAMESPACE = 4
LEAST_SCORE = 5.0  # standard deviations, which chance hardly gives among thousands of pairs
PRIOR_ROWS = 10  # a cell's mean is shrunk as if it had so many more rows, all at zero


def promising(base: LinearLearner, sample: Sample, seed: int, threads: int) -> list[str]:
    """The best crosses of two columns, as `cross` takes them."""
    encoding, places = _grouped(base.encoder, sample)
    if len({name for name, _, _ in places}) < 2:
        return []
    learner = LinearLearner(encoding, base.target.blank(), {}, base.settings._replace(terms=()))
    batch = Batch()
    for _, part in Examples(Source(sample), learner):
        batch.extend(part, np.flatnonzero(~np.isnan(rows_of(part)["label"])).astype(np.uint32))
    n_rows = min(MOST_CELLS // math.comb(len(places), 2), MOST_ROWS)
    batch = taken(batch, np.argsort(uniform(seed, 0, len(batch)))[:n_rows])
    if not len(batch):
        return []
    residuals = _residuals(learner, batch, seed)
    hashes, values, reached = pick_features(batch, [place[1:] for place in places])
    columns = [name for (name, _, _), is_there in zip(places, reached, strict=True) if is_there]
    hashes, values = hashes[reached], values[reached]
    mask = (4 << len(batch).bit_length()) - 1
    for names, line in zip(hashes, values, strict=True):
        if (line != 1).any():
            line[:] = line / np.abs(line).max() * 4
        # Remove the column's own effect, which would raise the score of every pair that has it.
        codes, x = (names & mask).astype(np.intp), line.astype(float)
        sums, sizes = np.bincount(codes, residuals * x), np.bincount(codes, x * x)
        residuals -= sums[codes] / (sizes[codes] + PRIOR_ROWS) * x

    def later_scores(first: int) -> Floats:
        return score_pairs(hashes[first:], values[first:], residuals, PRIOR_ROWS)

    scores: dict[str, float] = {}
    for first, found in enumerate(ordered_map(later_scores, range(len(columns) - 1), threads)):
        for other, score in zip(columns[first + 1 :], found.tolist(), strict=True):
            if other != columns[first] and score > LEAST_SCORE:
                cross = ":".join(sorted([columns[first], other]))
                scores[cross] = max(scores.get(cross, 0), score)
    return sorted(scores, key=lambda cross: -scores[cross])[:MOST_CROSSES]


def _grouped(
    encoding: HashingEncoder, sample: Sample
) -> tuple[HashingEncoder, list[tuple[str, int, int]]]:
    """Return an encoder with a group for each column, and each one's name, group and position."""
    if encoding.schema.names("hashed"):
        names = sorted({name for block in sample.blocks for name in block.header.namespaces})
        firsts = [name.encode()[0] for name in names]
        return encoding, [
            (name, group, position)
            for position in range(FEATURES_PER_NAMESPACE)
            for name, group in zip(names, firsts, strict=True)
            if firsts.count(group) == 1 and name.isprintable()
        ][:MOST_COLUMNS]
    fits = [
        coding
        for coding in encoding.codings
        if coding.kind in ("numeric", "mixed", "categorical")
        and coding.name.isprintable()
        and ":" not in coding.name
    ][:MOST_COLUMNS]
    groups = {coding.name: group for group, coding in enumerate(fits, 1)}
    codings = [replace(coding, group=groups.get(coding.name, 0)) for coding in encoding.codings]
    codings.sort(key=lambda coding: coding.group)
    # A number's first bin follows its value.
    places = [(c.name, groups[c.name], int(bool(c.coarse or c.fine))) for c in fits]
    return HashingEncoder(encoding.schema, codings, (), encoding.idf), places


def _residuals(learner: LinearLearner, batch: Batch, seed: int) -> Floats:
    """Return each row's residual after one pass. Classes count as numbers, in a random order."""
    residuals = np.empty(len(batch))
    spans = np.array_split(np.arange(len(batch)), math.ceil(len(batch) / learner.target.block_rows))
    parts = [taken(batch, rows) for rows in spans]
    for part in parts:
        learner.learn(part)
    for rows, part in zip(spans, parts, strict=True):
        predictions, labels = learner.predict(part), rows_of(part)["label"]
        if predictions.ndim == 1:
            residuals[rows] = learner.target.truth(labels.astype(float)) - predictions
        else:
            places = np.argsort(uniform(seed, 0, predictions.shape[1]))
            residuals[rows] = places[labels.astype(np.intp)] - predictions @ places
    residuals /= np.abs(residuals).max() or 1
    return residuals * np.minimum(rows_of(batch)["weight"], 1e9)  # type: ignore[no-any-return]
