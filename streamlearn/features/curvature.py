"""Whether a classifier can do without bins: a score test on the residuals of one that has none."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from streamlearn._core.batch import Batch
from streamlearn.features.hashing import Coding, HashingEncoder
from streamlearn.features.targets import Classes
from streamlearn.io.batch_arrays import rows_of
from streamlearn.io.block import Floats
from streamlearn.io.schema import Sample

MOST_ROWS, MOST_CELLS = 20_000, 200_000  # cells are rows times binned columns times classes
SCORE_GROUPS = 16
DEVIATIONS = 3  # of a chi-squared statistic, beyond which it is no accident
LEAST_GAIN = 0.01  # of the log loss; a slighter curve does not make up for the noise of bins
MOST_LOST = 0.07  # of the log loss: what may be given up unseen, or for the link's shape


def is_straight(
    sample: Sample,
    binned: HashingEncoder,
    classes: Classes,
    learn: Callable[[Batch], Floats],
    seed: int,
) -> bool:
    """True if the sample is large enough to show a curve in some column, and shows none.

    `learn` takes rows without bins, and gives their probabilities from before it learnt them.
    """
    codings = [coding for coding in binned.codings if coding.coarse or coding.fine]
    tested = range(len(classes) == 2, len(classes))
    n_rows = min(MOST_ROWS, MOST_CELLS // max(len(codings) * len(tested), 1))
    if len(classes) < 2 or n_rows < 1000 or not len(sample):
        return False
    values, labels, shares = _trial(sample, binned, codings, classes, learn, n_rows, seed)
    loss = -np.log(np.maximum(shares[np.arange(len(labels)), labels], 1e-15)).sum()
    residuals = [_residuals(labels == k, shares[:, k]) for k in tested]
    for level in "coarse", "fine":
        totals = np.zeros(3)
        for coding, column in zip(codings, values, strict=True):
            for each in residuals:
                totals += _chi_squared(column - coding.centre, getattr(coding, level), *each)
        whole, beyond_link, freedom = totals
        chance = DEVIATIONS * math.sqrt(2 * freedom)
        # Half of a statistic's excess over its degrees of freedom is the loss that bins would save.
        may_save = max(whole - freedom, chance if level == "coarse" else 0) / 2
        is_curved = beyond_link - freedom > max(chance, 2 * LEAST_GAIN * loss)
        if is_curved or may_save >= MOST_LOST * loss:
            return False
    return True


def _trial(
    sample: Sample,
    binned: HashingEncoder,
    codings: list[Coding],
    classes: Classes,
    learn: Callable[[Batch], Floats],
    n_rows: int,
    seed: int,
) -> tuple[Floats, NDArray[np.intp], Floats]:
    """For rows from all over the sample: each column's values, the classes, the probabilities."""
    plain, label = binned.without_bins(), binned.schema.label or ""
    random, values, labels, shares = np.random.default_rng(seed), [], [], []
    step = math.ceil(len(sample) / n_rows)
    for whole in sample.blocks:
        block = whole.part(0, len(whole))
        block.rows = block.rows[::step].copy()
        block.rows = block.rows[classes.numbered(*block.categories(label)) >= 0]
        if not sample.is_start:  # a stream keeps its order, in which the learner follows change
            block.rows = random.permutation(block.rows)
        batch = plain.encode(block)
        rows = rows_of(batch)
        rows["label"], rows["weight"] = classes.numbered(*block.categories(label)), 1
        labels.append(rows["label"].astype(np.intp))
        shares.append(learn(batch))
        missing, part = np.full(len(block), np.nan), Sample([block])
        is_there = [block.header.find(coding.name) is not None for coding in codings]
        each = zip(codings, is_there, strict=True)
        values.append([part.numbers(c.name) if there else missing for c, there in each])
    return np.hstack(values), np.concatenate(labels), np.concatenate(shares)


def _residuals(is_class: NDArray[np.bool_], shares: Floats) -> tuple[Floats, Floats, Floats]:
    """The residuals, what is left of them among rows with like scores, and its variance there.

    Noisy labels bend the link, which looks like a slight curve in every column, but is none.
    """
    groups = np.empty(len(shares), np.intp)
    groups[shares.argsort()] = np.arange(len(shares)) * SCORE_GROUPS // max(len(shares), 1)
    residuals, sizes = is_class - _calibrated(is_class, shares), np.maximum(np.bincount(groups), 1)
    left = residuals - (np.bincount(groups, residuals) / sizes)[groups]
    return residuals, left, (np.bincount(groups, left**2) / sizes)[groups]


def _calibrated(is_class: NDArray[np.bool_], shares: Floats) -> Floats:
    """Platt scaling, by Newton's method, since one pass leaves a model too unsure of itself."""
    shares = shares.clip(1e-6, 1 - 1e-6)
    terms = np.array([np.log(shares / (1 - shares)), np.ones(len(shares))])
    weights = np.zeros(2)
    for _ in range(8):
        shares = 0.5 + 0.5 * np.tanh(weights @ terms / 2)
        curvature = (terms * (shares * (1 - shares))) @ terms.T + np.eye(2)
        weights += np.linalg.solve(curvature, terms @ (is_class - shares))
    return shares


def _chi_squared(
    values: Floats, edges: Sequence[float], residuals: Floats, left: Floats, variances: Floats
) -> tuple[float, float, int]:
    """How far the bins' means of both residuals lie off a line, and the degrees of freedom."""
    known = np.isfinite(values)
    bins = np.searchsorted(edges, values[known], side="right")
    terms = variances, variances * np.where(known, values, 0), residuals, left
    sums = np.array([np.bincount(bins, term[known]) for term in terms], float)
    sums = sums[:, sums[0] > 0]
    if sums.shape[1] < 3:
        return 0, 0, 0
    deviations = np.sqrt(sums[0])
    lines, found = np.linalg.qr((sums[:2] / deviations).T)[0], (sums[2:] / deviations).T
    whole, beyond_link = np.square(found - lines @ (lines.T @ found)).sum(axis=0)
    return whole, beyond_link, sums.shape[1] - 2
