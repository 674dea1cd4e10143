"""Which pairs of columns are worth crossing: those that explain what a model gets wrong."""

import itertools
import math
from copy import deepcopy
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from streamlearn._core.batch import Batch
from streamlearn._core.records import uniform
from streamlearn.data.block import Floats
from streamlearn.data.encoding import Encoding
from streamlearn.data.examples import Examples
from streamlearn.data.rows import hashes_of, rows_of, taken
from streamlearn.data.schema import Sample
from streamlearn.data.source import Source
from streamlearn.models.linear_state import LinearState

MOST_CROSSES, MOST_COLUMNS = 4, 128
MOST_CELLS, MOST_ROWS = 20_000_000, 200_000  # the first is rows times pairs
FEATURES_PER_NAMESPACE = 4
LEAST_SCORE = 5.0  # standard deviations, which chance hardly gives among thousands of pairs
PRIOR_ROWS = 10  # a cell's mean is shrunk as if it had so many more rows, all at zero
_CELLS = 1 << 14


class _View(NamedTuple):
    """One feature of a column in each row."""

    column: str
    codes: Any
    values: Floats | None  # None if all are 1


def promising(base: LinearState, sample: Sample, seed: int) -> list[str]:
    """The best crosses of two columns, as `cross` takes them."""
    encoding, places = _grouped(base.encoding, sample)
    if len({name for name, _, _ in places}) < 2:
        return []
    state = LinearState(encoding, deepcopy(base.target), base.settings._replace(terms=()))
    batch = Batch()
    for _, part in Examples(Source(sample), encoding, state.target):
        batch.extend(part, np.flatnonzero(~np.isnan(rows_of(part)["label"])).astype(np.uint32))
    n_rows = min(MOST_CELLS // math.comb(len(places), 2), MOST_ROWS)
    batch = taken(batch, np.argsort(uniform(seed, 0, len(batch)))[:n_rows])
    if not len(batch):
        return []
    residuals = _residuals(state, batch, seed)
    views = [view for place in places if (view := _view(batch, *place))]
    for view in views:  # what one column explains would count for all of its pairs
        values = 1 if view.values is None else view.values
        sizes = np.bincount(view.codes, None if view.values is None else view.values**2)
        means = np.bincount(view.codes, residuals * values) / (sizes + PRIOR_ROWS)
        residuals -= means[view.codes] * values
    scores: dict[str, float] = {}
    for first, second in itertools.combinations(views, 2):
        if first.column != second.column:
            cross = ":".join(sorted([first.column, second.column]))
            scores[cross] = max(scores.get(cross, 0), _score(first, second, residuals))
    best = sorted(scores, key=lambda cross: -scores[cross])[:MOST_CROSSES]
    return [cross for cross in best if scores[cross] > LEAST_SCORE]


def _grouped(encoding: Encoding, sample: Sample) -> tuple[Encoding, list[tuple[str, int, int]]]:
    """An encoding with a group for each column to try, and each view's name, group and position."""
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
    return Encoding(encoding.schema, codings, (), encoding.idf), places


def _residuals(state: LinearState, batch: Batch, seed: int) -> Floats:
    """Each row's error after one pass. Classes are put on a line, at random."""
    residuals = np.empty(len(batch))
    parts = np.array_split(np.arange(len(batch)), math.ceil(len(batch) / state.batch_rows))
    for rows in parts:
        state.learn(taken(batch, rows))
    for rows in parts:
        predictions, labels = state.predict(taken(batch, rows)), rows_of(batch)["label"][rows]
        if predictions.ndim == 1:
            residuals[rows] = state.truth(labels.astype(float)) - predictions
        else:
            places = np.argsort(uniform(seed, 0, predictions.shape[1]))
            residuals[rows] = places[labels.astype(np.intp)] - predictions @ places
    residuals /= np.abs(residuals).max() or 1
    return residuals * np.minimum(rows_of(batch)["weight"], 1e9)  # type: ignore[no-any-return]


def _view(batch: Batch, name: str, group: int, position: int) -> _View | None:
    _, sections, _, _, cells = batch.arrays()
    starts, groups = np.frombuffer(sections, np.uint32).reshape(-1, 2).T
    chosen = np.flatnonzero(groups == group)
    lasts = np.append(starts[1:], batch.size[2])[chosen] - 1
    if not (starts[chosen] + position <= lasts).any():
        return None
    features = np.minimum(starts[chosen] + position, lasts)
    rows = rows_of(batch)["section"].searchsorted(chosen, side="right") - 1
    hashes, values = np.zeros(len(batch), np.uint32), np.zeros(len(batch))
    hashes[rows], values[rows] = hashes_of(batch)[features], np.frombuffer(cells, "f4")[features]
    codes = np.unique(hashes, return_inverse=True)[1]
    return _View(name, codes, None if (values == 1).all() else values / np.abs(values).max() * 4)


def _score(first: _View, second: _View, residuals: Floats) -> float:
    """How far rows that share both features agree in their errors, in standard deviations.

    A cell of n rows with sum S and sum of squares Q has S^2 - Q = the sum of products of two
    rows' errors. If those are independent, its mean is 0 and its variance about 2 Q^2 (1 - 1/n).
    """
    for values in first.values, second.values:
        residuals = residuals if values is None else residuals * values
    cells = (first.codes * 10007 + second.codes) & (_CELLS - 1)
    counts = np.bincount(cells)
    shared = np.flatnonzero(counts > 1)
    counts = counts[shared]
    sums, squares = (np.bincount(cells, each)[shared] for each in (residuals, residuals**2))
    shrink = 1 / (counts + PRIOR_ROWS)
    variance = 2 * np.square(shrink * squares) @ (1 - 1 / counts)
    return float(shrink @ (sums**2 - squares) / math.sqrt(variance)) if variance else 0
