"""Which columns are categorical, which hold the users and the items, and which are times."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from streamlearn.features.hashing import HashingEncoder
from streamlearn.io.block import Floats
from streamlearn.io.column_names import ITEM_NAMES, USER_NAMES, suggests_timestamp
from streamlearn.io.schema import Sample, Schema
from streamlearn.messages import folded

RUNS = 10  # of neighbouring values, as in the encoding's coarse bins
SIGNIFICANT = 4.0  # standard deviations
_EPOCH_RANGE = 1e8, 4e18  # since 1970, in seconds or finer


def column_for(given: str | None, usual: Sequence[str], schema: Schema) -> str | None:
    """Return the categorical column that is `given`, or else the only one with a usual name."""
    wanted = usual if given is None else [folded(str(given))]
    found = [name for name in schema.names("categorical") if folded(name) in wanted]
    return found[0] if len(found) == 1 else None


def taken_for_names(sample: Sample, schema: Schema, label: str) -> list[str]:
    """Return the columns to treat as categorical, although a linear model would not."""
    found = _numbered_names(sample, schema.names("numeric", "mixed"), label)
    for name in schema.names("numeric", "mixed", "text"):
        if folded(name) in (*USER_NAMES, *ITEM_NAMES):
            numbers = sample.numbers(name)
            is_prose = name in schema.names("text") and sample.distinct_share(name) > 0.5
            found += [] if is_prose or (numbers[np.isfinite(numbers)] % 1).any() else [name]
    # A sample of a long log may show no user twice. In a table of customers, none comes twice.
    titles = {folded(field.name) for field in schema.fields}
    if titles & set(USER_NAMES) and titles & set(ITEM_NAMES):
        distinct = [f.name for f in schema.fields if f.note in ("all different", "row numbers")]
        found += [name for name in distinct if folded(name) in (*USER_NAMES, *ITEM_NAMES)]
    return found


def times_of(sample: Sample, schema: Schema) -> dict[str, Floats]:
    """The columns of dates and of timestamps, with their sampled values."""
    times = {name: sample.times(name) for name in schema.names("date")}
    for name in filter(suggests_timestamp, schema.names("numeric")):
        numbers, (first, last) = sample.numbers(name), _EPOCH_RANGE
        if 2 * ((first < numbers) & (numbers < last)).sum() > np.isfinite(numbers).sum():
            times[name] = numbers
    return times


def stands_for(sample: Sample, time: str, times: Floats, column: str) -> bool:
    """Whether a time nearly identifies the category in `column`, as when users rate in bursts.

    The model would then credit the time with part of each category's effect, which is lost when
    it comes back later. A time that is fixed for each category, as a release date is, is harmless.
    """
    if any(block.header.find(name) is None for block in sample.blocks for name in (time, column)):
        return False
    numbers, each = dict[str, int](), []
    for codes, names in (block.categories(column) for block in sample.blocks):
        each.append(np.array([*(numbers.setdefault(n, len(numbers)) for n in names), -1])[codes])
    groups = np.concatenate(each)
    known = (groups >= 0) & np.isfinite(times)
    ranks = np.sort(times[known]).searchsorted(times[known])  # which are robust to outliers
    groups = groups[known]
    order = np.argsort(groups, kind="stable")
    firsts = np.flatnonzero(np.diff(groups[order], prepend=-1))
    ranks, counts = ranks[order], np.diff(firsts, append=len(order))
    within = np.square(ranks - np.repeat(np.add.reduceat(ranks, firsts) / counts, counts)).sum()
    return bool(within and within / (len(ranks) - len(firsts)) < ranks.var() / 2)


def with_clipped_times(encoding: HashingEncoder, times: dict[str, Floats]) -> HashingEncoder:
    """Clip times to the sampled range, so that a trend is not extrapolated into the future."""
    codings = list(encoding.codings)
    for place, coding in enumerate(codings):
        if coding.name in times and np.isfinite(values := times[coding.name]).any():
            reach = np.abs(values[np.isfinite(values)] - coding.centre).max() / coding.scale
            limit = float(np.clip(reach, 1e-6, coding.limit or 1e18))
            codings[place] = replace(coding, limit=limit)
    return HashingEncoder(encoding.schema, codings, encoding.crosses, encoding.idf)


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
    """Return the labels' ranks or, for classes, whether each is the commonest one."""
    numbers = sample.numbers(label)
    if np.isinf(numbers).sum() > np.isfinite(numbers).sum():
        common, each = sample.counts(label).most_common(1)[0][0], []
        for codes, names in (block.categories(label) for block in sample.blocks):
            each.append(np.array([*(name == common for name in names), np.nan])[codes])
        return np.concatenate(each)
    ordered = np.sort(numbers[np.isfinite(numbers)])
    return np.where(np.isfinite(numbers), ordered.searchsorted(numbers), np.nan)


def _are_names(numbers: Floats, labels: Floats) -> bool:
    """Return whether the numbers are categories: their bins explain little of the label."""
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
