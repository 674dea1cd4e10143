"""Tells which columns no longer hold what they held in training. It needs no labels."""

from collections.abc import Sequence
from copy import copy
from typing import Any, NamedTuple, Self

import numpy as np
from msgspec import convert
from numpy.typing import NDArray

from streamlearn._core import monitor as core
from streamlearn._core.fingerprint import fingerprints
from streamlearn.features.column_checks import ROWS_PER_CATEGORY
from streamlearn.io.block import Block, Floats
from streamlearn.io.model_file import ModelFile
from streamlearn.io.schema import Field, Sample, Schema, read_as
from streamlearn.model_file_checks import require_valid

PROFILED_ROWS, FEWEST_PROFILED_ROWS = 2048, 500
MOST_COLUMNS = 200
REASONS = "gaps", "new_categories", "distribution"  # by the bits of csrc/training/monitor.h
_FORMS = {"numeric": core.NUMBERS, "mixed": core.NUMBERS, "categorical": core.NAMES}
_N_MARKS = core.VALUE_BINS - 1
_RECORD_WIDTH = 1 + _N_MARKS + core.COLUMN_BINS

Drifted = dict[str, str]  # a reason for each column that has moved


class Profile(NamedTuple):
    """What some columns held.

    Attributes
    ----------
    names : list of str
    records : ndarray
        A row for each column, which is `sl_column_profile` of csrc/training/monitor.h.
    known : ndarray
        For each column of categories, the bits of those that it had.
    """

    names: list[str]
    records: Floats
    known: NDArray[np.uint8]

    @classmethod
    def from_sample(cls, sample: Sample, schema: Schema) -> Self | None:
        if len(sample) < FEWEST_PROFILED_ROWS:
            return None
        step, fields = -(-len(sample) // PROFILED_ROWS), _watched(schema)
        # The rows are drawn, as every nth row could follow a period in the data.
        rng = np.random.default_rng(0)
        parts = [_some(b, np.flatnonzero(rng.random(len(b)) * step < 1)) for b in sample.blocks]
        return cls.from_cells(fields, np.concatenate([_both(b, fields) for b in parts], axis=2))

    @classmethod
    def from_cells(cls, fields: Sequence[Field], cells: Floats) -> Self:
        """`cells` has numbers and then fingerprints, by column and row."""
        records = np.zeros((len(fields), _RECORD_WIDTH))
        known = []
        for field, record, numbers, names in zip(fields, records, *cells, strict=True):
            marks, counts = record[1 : 1 + _N_MARKS], record[1 + _N_MARKS :]
            names, finite = names[~np.isnan(names)], numbers[np.isfinite(numbers)]
            record[0] = form = _FORMS.get(field.kind, core.ONLY_GAPS)
            if form == core.NAMES or (form == core.NUMBERS and 2 * len(finite) < len(names)):
                record[0] = core.NAMES
                known.append(_profile_names(names, marks, counts))
            elif form == core.NUMBERS:
                _profile_numbers(finite, marks, counts)
                counts[core.NEW_BIN] = len(names) - len(finite)
            else:
                counts[0] = len(names)
            counts[core.GAP_BIN] = len(numbers) - len(names)
        bits = np.array(known, np.uint8).reshape(len(known), core.KNOWN_BITS // 8)
        return cls([field.name for field in fields], records, bits)

    def get_state(self) -> tuple[list[str], dict[str, Any]]:
        return self.names, {"profile": self.records.ravel(), "profile_known": self.known.ravel()}

    @classmethod
    def from_state(cls, names: Any, file: ModelFile) -> Self:
        names = convert(names, list[str])
        records = np.asarray(file.read("profile")).reshape(len(names), _RECORD_WIDTH)
        known = np.asarray(file.read("profile_known")).reshape(-1, core.KNOWN_BITS // 8)
        require_valid((records[:, 1 + _N_MARKS :] >= 0).all(), "profile")
        core.ColumnTests(records, known)  # which checks their types and shapes
        return cls(names, records, known)


def _profile_numbers(numbers: Floats, edges: Floats, counts: Floats) -> None:
    """Edges lie between two values, near the deciles, and on both sides of a very common value."""
    values, repeats = np.unique(numbers, return_counts=True)
    deciles = np.arange(1, core.VALUE_BINS) * len(numbers) / core.VALUE_BINS
    at, times = np.unique(np.cumsum(repeats).searchsorted(deciles), return_counts=True)
    at = np.array(sorted({*at, *(at[times > 1] - 1)}))  # `union1d` would load numpy.ma
    at = at[(at >= 0) & (at < len(values) - 1)]
    edges[:] = np.inf
    edges[: len(at)] = values[at] / 2 + values[at + 1] / 2
    if len(values) == 1:
        edges[:2] = np.nextafter(values[0], -np.inf), values[0]
    counts[: core.VALUE_BINS] = np.bincount(edges.searchsorted(numbers), minlength=core.VALUE_BINS)


def _profile_names(names: Floats, commonest: Floats, counts: Floats) -> NDArray[np.uint8]:
    """The names that came only once tell how often new ones will come (Good and Turing)."""
    values, repeats = np.unique(names, return_counts=True)
    top = np.argsort(-repeats, kind="stable")[:_N_MARKS]
    top = top[repeats[top] >= ROWS_PER_CATEGORY]
    commonest[:] = np.nan
    commonest[: len(top)], counts[1 : 1 + len(top)] = values[top], repeats[top]
    by_bit = np.bincount(names.astype(np.int64) % core.KNOWN_BITS, minlength=core.KNOWN_BITS)
    counts[core.NEW_BIN] = np.count_nonzero(by_bit == 1)
    counts[0] = len(names) - counts.sum()
    return np.packbits(by_bit > 0, bitorder="little")


class ColumnDrift:
    """Compares a sample of the rows with a profile. Without one, its first rows make that.

    Attributes
    ----------
    profile : Profile or None
    drifted : dict
        By name, why each column that has moved is named: one of `REASONS`.
    """

    def __init__(self, profile: Profile | None = None) -> None:
        self.profile, self.drifted = profile, Drifted()
        self._tests = profile and core.ColumnTests(profile.records, profile.known)
        self._n_rows, self._n_whole = 0, 0 if profile else PROFILED_ROWS  # the first are all taken
        self._first_cells: dict[str, Floats] = {}
        self._n_gathered = 0
        self._flags = np.zeros((len(profile.names) if profile else 0, 1), np.uint8)

    def see(self, block: Block, schema: Schema) -> list[tuple[int, Drifted]]:
        """Take rows. Returns each change to `drifted`, with how many of them had come by then."""
        first, self._n_rows = self._n_rows, self._n_rows + len(block)
        n_whole = min(max(self._n_whole - first, 0), len(block))
        rows = core.sampled_rows(first + n_whole, len(block) - n_whole) + n_whole
        rows = np.append(np.arange(n_whole), rows) if n_whole else rows
        changes = self.see_sampled(_some(block, rows), schema) if len(rows) else []
        return [(int(rows[place]) + 1, drifted) for place, drifted in changes]

    def samples_next(self) -> bool:
        """Count one row, and return whether it is for `see_sampled`."""
        self._n_rows += 1
        return self._n_rows <= self._n_whole or core.is_sampled(self._n_rows - 1)

    def see_sampled(self, block: Block, schema: Schema) -> list[tuple[int, Drifted]]:
        """As `see`, but all the rows are tested, and a change comes with its row's index."""
        n_used = 0 if self.profile else self._gather(block, _watched(schema))
        if not (self.profile and self._tests and n_used < len(block)):
            return []
        by_name = {field.name: field for field in schema.fields}
        fields = [by_name.get(name) or Field(name, "ignored") for name in self.profile.names]
        are_numbers = self.profile.records[:, 0] == core.NUMBERS
        flags = self._tests.take(_cells(_some(block, slice(n_used, None)), fields, are_numbers))
        changes = []
        if flags.any() or self.drifted:
            for place in np.flatnonzero(np.diff(flags, prepend=self._flags).any(axis=0)).tolist():
                each = zip(self.profile.names, flags[:, place].tolist(), strict=True)
                # The lowest bit is the plainest reason.
                drifted = {name: REASONS[(f & -f).bit_length() - 1] for name, f in each if f}
                changes += [(n_used + place, drifted)] * (drifted != self.drifted)
                self.drifted = drifted
        self._flags = flags[:, -1:]
        return changes

    def _gather(self, block: Block, fields: list[Field]) -> int:
        """Keep the first rows until they make a profile. Returns how many of these it took."""
        start = self._n_gathered
        self._n_gathered = end = min(start + len(block), PROFILED_ROWS)
        cells = _both(_some(block, slice(end - start)), fields)
        for column, field in enumerate(fields):
            if field.name not in self._first_cells:  # an online model's columns join as they come
                self._first_cells[field.name] = np.full((2, PROFILED_ROWS), np.nan)
            self._first_cells[field.name][:, start:end] = cells[:, column]
        if end == PROFILED_ROWS:
            kept = np.array([self._first_cells[field.name] for field in fields])
            kept = kept.reshape(len(fields), 2, end).swapaxes(0, 1)
            self.profile, self._first_cells = Profile.from_cells(fields, kept), {}
            self._tests = core.ColumnTests(self.profile.records, self.profile.known)
            self._flags = np.zeros((len(fields), 1), np.uint8)
        return end - start


def _watched(schema: Schema) -> list[Field]:
    return [f for f in schema.fields if f.kind not in ("ignored", "hashed")][:MOST_COLUMNS]


def _some(block: Block, rows: Any) -> Block:
    some = copy(block)
    some.rows = np.ascontiguousarray(block.rows[rows])
    return some


def _both(block: Block, fields: Sequence[Field]) -> Floats:
    """Return the cells as numbers and as fingerprints, each read as the model reads it."""
    block = copy(block)
    block.table = block.table.widened(0)  # a copy, whose styles can change
    for field in fields:
        if (index := block.header.find(field.name)) is not None:
            read_as(block, index, field)
    return np.array([_cells(block, fields, np.full(len(fields), each)) for each in (True, False)])


def _cells(block: Block, fields: Sequence[Field], are_numbers: NDArray[np.bool_]) -> Floats:
    """Return a row of cells for each column. One that the block lacks is all gaps."""
    found = [block.header.find(field.name) for field in fields]
    indices = np.array([-1 if index is None else index for index in found], np.intp)
    cells = np.full((len(fields), len(block)), np.nan)
    chosen = are_numbers & (indices >= 0)
    cells[chosen] = block.table.numbers(indices[chosen].astype(np.uint32), block.rows)[0].T
    chosen = ~are_numbers & (indices >= 0)
    names = np.empty((np.count_nonzero(chosen), len(block)))
    fingerprints(block.table, indices[chosen].astype(np.uint32), block.rows, names)
    cells[chosen] = names
    return cells
