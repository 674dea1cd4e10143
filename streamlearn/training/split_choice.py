"""Chooses how to split a source: by time, by group, by the content of rows, or by their numbers."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamlearn.errors import DataError, SettingsError
from streamlearn.features.row_weights import without_zero_weights
from streamlearn.io import column_names
from streamlearn.io.block import Block, Floats
from streamlearn.io.formats.part import SAMPLE_BYTES
from streamlearn.io.schema import Field, Sample, Schema
from streamlearn.io.source import Source
from streamlearn.messages import option, quoted
from streamlearn.training.job import Job
from streamlearn.training.splitters import FOLDS, MIN_HOLDOUT_ROWS, Key, Splitter

Hashes = NDArray[np.uint64]

QUANTILES = 20  # of the keys, so that a tenth and a fifth of the rows are cut off exactly
LEAST_ORDER = 0.98  # the rank correlation of times with row numbers; logs are never quite sorted
LEAST_TIMESTAMP = 1e7  # dates such as 20240131 are above this, and most durations below
LARGE_ROWS, CHEAP_COLUMNS = 50_000, 4
RANKED_ROWS, RANKED_COLUMNS = 2000, 256  # that are searched for the most varied columns
CHANCE_SHARE = 0.1  # the most that chance may account for, if repeated rows are to be copies
GROUP_SLOTS = 1 << 21


def splitter_for(source: Source, schema: Schema, job: Job, seed: int) -> Splitter:
    """Return the split that the job asks for, or else the one that the source's sample suggests."""
    if job.splitter:
        return job.splitter
    if job.time and source.is_stream:
        raise SettingsError(
            f"{option('time')} needs a file, since a stream's latest rows are not known\n"
            "Save the rows in one; or learn them in order, which tests each on the rows before it"
        )
    if job.valid or not schema.label:
        return Splitter(seed)
    sample = without_zero_weights(source.sample(), schema.weight)
    time = _time_field(sample, job.time) if job.time else None
    if job.group:
        return _by_group(
            source, sample, Field(sample.resolve(job.group), "categorical"), time, seed
        )
    if job.time is None and not source.is_stream:
        time = _ordering_field(sample, schema)
    if time:
        name = f"the latest rows by {quoted(time.name)}"
        splitter = Splitter(seed, partial(_ages, time), name, is_random=False, is_by_time=True)
        return _ranked(splitter, sample, time.name)
    return _by_content(source, sample, schema, seed)


def _ranked(splitter: Splitter, sample: Sample, column: str) -> Splitter:
    """Give the splitter the quantiles of the sample's keys."""
    keys = _sampled(sample, splitter.key)
    keys = np.sort(keys[np.isfinite(keys)])
    if not len(keys) or keys[0] == keys[-1]:
        raise DataError(f"column {quoted(column)} needs two values or more to split the rows by")
    places = np.minimum(-(-np.arange(QUANTILES + 1) * len(keys) // QUANTILES), len(keys) - 1)
    knots = np.unique(keys[places])
    return replace(splitter, quantiles=(knots, keys.searchsorted(knots) / len(keys)))


def _sampled(sample: Sample, function: Any) -> NDArray[Any]:
    return np.concatenate([function(block) for block in sample.blocks])


def _numbers(field: Field, block: Block) -> Floats:
    """Return a column of numbers or dates. A cell that is neither is NaN, and its row stays."""
    if (index := block.header.find(field.name)) is None:
        return np.full(len(block), np.nan)
    if field.kind == "date":
        numbers = block.table.times(index, block.rows)[0]
    else:
        numbers = block.table.numbers(np.array([index], np.uint32), block.rows)[0][:, 0]
    return np.where(np.isfinite(numbers), numbers, np.nan)


def _ages(time: Field, block: Block) -> Floats:
    return -_numbers(time, block)


def _time_field(sample: Sample, name: str) -> Field:
    name = sample.resolve(name)
    n_cells = np.count_nonzero(~np.isnan(sample.numbers(name)))
    are_words = all(map(str.isalpha, sample.strings(name)))  # "yes" would be read as 1
    for field in () if are_words else (Field(name, "numeric"), Field(name, "date")):
        if 2 * np.isfinite(_sampled(sample, partial(_numbers, field))).sum() > n_cells:
            return field
    raise DataError(f"{option('time')} needs dates or numbers, and {quoted(name)} has neither")


def _ordering_field(sample: Sample, schema: Schema) -> Field | None:
    """Return the first column of times by which the rows are sorted, in either direction."""
    for field in schema.fields:
        is_period = column_names.suggests_period(field.name)
        if field.kind == "date" or is_period or column_names.suggests_timestamp(field.name):
            try:
                time = _time_field(sample, field.name)
            except DataError:
                continue
            times = _sampled(sample, partial(_numbers, time))
            times = times[~np.isnan(times)]
            is_time = "date" in (field.kind, time.kind) or is_period
            if (is_time or times.min() >= LEAST_TIMESTAMP) and _is_sorted(times):
                return time
    return None


def _is_sorted(times: Floats) -> bool:
    """Also requires that the latest time leaves most rows to learn from."""
    if FOLDS * np.count_nonzero(times == times.max()) > len(times):
        return False
    ranks = np.sort(times).searchsorted(times)
    return bool(abs(np.corrcoef(ranks, np.arange(len(ranks)))[0, 1]) > LEAST_ORDER)


def _cell_hashes(field: Field, block: Block) -> NDArray[Any]:
    """Return a hash of each cell that is the same in every form of input."""
    if field.kind in ("numeric", "date"):
        bits = _numbers(field, block).view(np.uint64)
        return bits ^ bits >> np.uint64(32)  # whole numbers differ only in their high bits
    index = block.header.find(field.name)
    return (
        np.zeros(len(block), np.uint32) if index is None else block.table.hashes(index, block.rows)
    )


def _mixed(hashes: Hashes, more: NDArray[Any]) -> Hashes:
    """Fold one more value into each polynomial hash."""
    hashes = hashes * np.uint64(0x9E3779B97F4A7C15)
    hashes += more
    return hashes


def _hash_keys(fields: Sequence[Field], seed: int, block: Block) -> Floats:
    """Return a number from 0 to 1 for each row. The finaliser of SplitMix64 makes them uniform."""
    z = np.full(len(block), seed, np.uint64)
    for field in fields:
        z = _mixed(z, _cell_hashes(field, block))
    z = (z ^ z >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ z >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return (z >> np.uint64(11)) / 2.0**53


def _by_group(
    source: Source, sample: Sample, group: Field, time: Field | None, seed: int
) -> Splitter:
    key: Key = partial(_hash_keys, [group], seed)
    if time:
        name = f"the newest groups of {quoted(group.name)} by {quoted(time.name)}"
        return Splitter(
            seed, _newest_first(source, key, time), name, is_random=False, is_by_time=True
        )
    splitter = Splitter(seed, key, f"held-out groups of {quoted(group.name)}", is_random=False)
    return splitter if source.is_stream else _ranked(splitter, sample, group.name)


def _newest_first(source: Source, group_key: Key, time: Field) -> Key:
    """Return a key that is the share of rows whose group began later. It takes a pass to find.

    Groups share a table of fixed size. Those that began together are in random order.
    """
    firsts, counts = np.full(GROUP_SLOTS, np.inf), np.zeros(GROUP_SLOTS)

    def slots_of(block: Block) -> NDArray[np.intp]:
        return (group_key(block) * GROUP_SLOTS).astype(np.intp)

    for slots, times in source.map(lambda block: (slots_of(block), _numbers(time, block))):
        np.fmin.at(firsts, slots, times)
        np.add.at(counts, slots, 1.0)
    used = np.flatnonzero(counts)
    order = used[np.argsort(-np.nan_to_num(firsts[used], posinf=-np.inf), kind="stable")]
    counts[order] = (np.cumsum(counts[order]) - counts[order]) / counts.sum()
    return lambda block: counts[slots_of(block)]


def _n_distinct(hashes: Hashes) -> int:
    return 1 + int(np.count_nonzero(np.diff(np.sort(hashes))))


def _by_content(source: Source, sample: Sample, schema: Schema, seed: int) -> Splitter:
    """Keep copies of a row together, by a hash of as few columns as tell the other rows apart.

    The sample of a large source may miss its copies, so such a source is split in this way even
    if none are seen, provided that a few columns will do.
    """
    by_number = Splitter(seed)
    fields = [field for field in schema.fields if field.kind not in ("ignored", "hashed")]
    if is_large := len(sample) >= LARGE_ROWS or source.size > SAMPLE_BYTES:
        some = sample.blocks[0].part(0, RANKED_ROWS)
        fields[:RANKED_COLUMNS] = sorted(
            fields[:RANKED_COLUMNS], key=lambda field: -_n_distinct(_cell_hashes(field, some))
        )
    hashes, n_distinct = np.zeros(len(sample), np.uint64), {0: 1}  # by the number of columns
    for count, field in enumerate(fields, 1):
        hashes = _mixed(hashes, _sampled(sample, partial(_cell_hashes, field)))
        if count.bit_count() == 1 or count == len(fields):
            n_distinct[count] = _n_distinct(hashes)
            if n_distinct[count] == len(sample):
                break
    needed = max(n_distinct, key=n_distinct.__getitem__)
    has_repeats = n_distinct[needed] < len(sample)
    is_cheap_caution = is_large and needed <= CHEAP_COLUMNS
    if n_distinct[needed] < FOLDS * MIN_HOLDOUT_ROWS or not (has_repeats or is_cheap_caution):
        return by_number
    if has_repeats and not _are_copies(sample, fields, Field(schema.label or "", "text"), hashes):
        return by_number
    key = partial(_hash_keys, fields[:needed], seed)
    return _ranked(Splitter(seed, key, is_random=not has_repeats), sample, fields[0].name)


def _are_copies(sample: Sample, fields: Sequence[Field], label: Field, inputs: Hashes) -> bool:
    """Return whether rows that repeat are copies, and not separate cases that happen to be alike.

    In a table of a few categories, new rows will repeat old ones too, and a holdout without them
    would mislead. Two permutation tests tell: copies agree on the label, as shuffled labels do not,
    and they vanish when each column is shuffled.
    """
    shuffle = np.random.default_rng(0).permutation
    labels = _sampled(sample, partial(_cell_hashes, label))
    n_inputs, n_rows = _n_distinct(inputs), _n_distinct(_mixed(inputs, labels))
    shuffled = shuffle(labels).astype(np.uint64)
    if n_rows - n_inputs > CHANCE_SHARE * (_n_distinct(_mixed(inputs, shuffled)) - n_inputs):
        return False
    for field in fields:
        cells = shuffle(_sampled(sample, partial(_cell_hashes, field)))
        shuffled = _mixed(shuffled, cells)
    return len(sample) - _n_distinct(shuffled) < CHANCE_SHARE * (len(sample) - n_rows)
