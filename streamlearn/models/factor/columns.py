"""Which columns of whole numbers are names, and which columns hold the users and the items."""

from collections.abc import Sequence

import numpy as np

from streamlearn.data.block import Floats, folded
from streamlearn.data.schema import Sample, Schema

_USERS = "user|customer|member|visitor|reader|listener|viewer|player|client|reviewer"
_ITEMS = "item|product|movie|film|book|song|track|article|video|game|recipe|ad"
_ENDINGS = ("", "id", "_id")
USER_NAMES = [word + ending for word in _USERS.split("|") for ending in _ENDINGS] + ["uid"]
ITEM_NAMES = [word + ending for word in _ITEMS.split("|") for ending in _ENDINGS]
ITEM_NAMES += ["iid", "sku", "isbn", "asin"]

RUNS = 10  # of neighbouring values, as in the encoding's coarse bins
SIGNIFICANT = 4.0  # standard deviations


def column_for(given: str | None, usual: Sequence[str], schema: Schema) -> str | None:
    """The column of names that is `given`, or else the only one that has a usual title."""
    wanted = usual if given is None else [folded(str(given))]
    found = [name for name in schema.names("categorical") if folded(name) in wanted]
    return found[0] if len(found) == 1 else None


def taken_for_names(sample: Sample, schema: Schema, label: str) -> list[str]:
    """The columns that hold names, although a linear model would take them for something else."""
    found = _numbered_names(sample, schema.names("numeric", "mixed"), label)
    for name in schema.names("numeric", "mixed", "text"):
        if folded(name) in (*USER_NAMES, *ITEM_NAMES):
            numbers = sample.numbers(name)
            is_prose = name in schema.names("text") and sample.distinct_share(name) > 0.5
            found += [] if is_prose or (numbers[np.isfinite(numbers)] % 1).any() else [name]
    return found


def _numbered_names(sample: Sample, candidates: Sequence[str], label: str) -> list[str]:
    """The columns of whole numbers that recur, and whose order says little about the label."""
    blocks = [block for block in sample.blocks if block.header.find(label) is not None]
    labels, found = _labels(Sample(blocks), label), []
    for name in candidates:
        has_it = [block.header.find(name) is not None for block in blocks]
        if not any(has_it):
            continue
        numbers = Sample(blocks).numbers(name)
        known = labels[np.repeat(has_it, list(map(len, blocks)))]
        present = np.isfinite(numbers) & np.isfinite(known)
        if _are_names(numbers[present], known[present]):
            found.append(name)
    return found


def _labels(sample: Sample, label: str) -> Floats:
    """As numbers that a few wild ones cannot rule."""
    numbers = sample.numbers(label)
    if np.isinf(numbers).sum() > np.isfinite(numbers).sum():
        common, each = sample.counts(label).most_common(1)[0][0], []
        for codes, names in (block.categories(label) for block in sample.blocks):
            each.append(np.array([*(name == common for name in names), np.nan])[codes])
        return np.concatenate(each)
    ordered = np.sort(numbers[np.isfinite(numbers)])
    return np.where(np.isfinite(numbers), ordered.searchsorted(numbers), np.nan)


def _are_names(numbers: Floats, labels: Floats) -> bool:
    """A quantity's effect shows in runs of neighbouring values; that of names only one by one."""
    if not len(numbers) or (numbers != np.rint(numbers)).any():
        return False
    values, codes, counts = np.unique(numbers, return_inverse=True, return_counts=True)
    if not RUNS < len(values) <= len(numbers) / 2:
        return False
    labels = (labels - labels.mean()) / (labels.std() or 1)
    runs = ((np.cumsum(counts) - counts) * RUNS // len(numbers))[codes]
    by_run, by_value = _explained(runs, labels), _explained(codes, labels)
    # Between values, chance alone explains a chi-squared of one degree of freedom for each.
    within_runs = by_value - by_run - len(values) - SIGNIFICANT * (2 * len(values)) ** 0.5
    return bool(by_run - RUNS < max(within_runs, SIGNIFICANT * (2 * RUNS) ** 0.5))


def _explained(groups: np.ndarray, labels: Floats) -> float:
    """The sum of squares between the groups, for labels of mean 0."""
    return float((np.bincount(groups, labels) ** 2 / np.maximum(np.bincount(groups), 1)).sum())
