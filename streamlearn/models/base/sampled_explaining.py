"""Explains a model whose score is not a sum over columns, by scoring rows with swapped cells.

A row's parts are sampled Shapley values (Štrumbelj and Kononenko, 2014). A column's importance is
sqrt(E[(f(x) - f(x with that column permuted))²] / 2), which for an additive model is the standard
deviation of what the column adds.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from msgspec import convert

from streamlearn.errors import DataError, SettingsError
from streamlearn.features.cells import BACKGROUND_ROWS, Cells, Reference, background_of
from streamlearn.features.name_index import NameIndex
from streamlearn.features.targets import Numeric
from streamlearn.io.block import Block, Floats, Style
from streamlearn.io.model_file import ModelFile
from streamlearn.io.source import Source
from streamlearn.model_file_checks import require_valid
from streamlearn.models.base.explaining import Explainable, Explainer, Feature, Parts
from streamlearn.training.job import Job, Summary
from streamlearn.training.learner import Learner

CELLS_AT_ONCE = 1 << 21
FEWEST_MEASURED_ROWS, MOST_MEASURED_ROWS = 16, 500  # at the end of a fit
MOST_SAMPLED_ROWS = 10_000  # of those that are given to `explain`
MOST_COLUMNS = 2000  # as the work for one row grows with their square
LEAST_PROBABILITY = 1e-12


class _Reservoir:
    """A uniform sample of rows: those that drew the least keys, in the order in which they came."""

    def __init__(self, like: Cells) -> None:
        self.cells, self.n_seen = like.rows(slice(0)), 0
        self._size = min(CELLS_AT_ONCE // len(like.columns), MOST_SAMPLED_ROWS)
        self._keys, self._rng = np.zeros(0), np.random.default_rng(1)

    def add(self, cells: Cells) -> None:
        keys = np.concatenate([self._keys, self._rng.random(cells.n_rows)])
        kept = np.sort(keys.argsort()[: self._size])
        pairs = zip(self.cells.columns, cells.columns, strict=True)
        self.cells = cells._replace(columns=[np.concatenate(pair)[kept] for pair in pairs])
        self._keys, self.n_seen = keys[kept], self.n_seen + cells.n_rows


class SamplingExplainer:
    def __init__(self, learner: Learner) -> None:
        self._learner, self.name_index = learner, NameIndex()
        self._schema, self._reference = learner.encoder.schema, learner.reference or Reference()
        self._names = self._schema.names()
        if self._schema.names("hashed", "pairs") or len(self._names) > MOST_COLUMNS:
            raise SettingsError(
                f"this model is explained by swapping whole columns, so it needs a table of at most"
                f" {MOST_COLUMNS:,} columns, not sparse features\nTrain a linear model for those"
            )
        # Files may write dates differently, so only rows with the same styles can swap cells.
        self._samples: dict[tuple[Style, ...], _Reservoir] = {}

    @property
    def has_names(self) -> bool:
        return bool(self._samples or self._reference.importance)

    def see(self, block: Block) -> None:
        """Only sample the rows: in sorted data, swaps within one block would change little."""
        self._learner.encoder.encode(block)
        cells = Cells.of([block], self._schema)
        each = zip(cells.header.styles, cells.columns, strict=True)
        styles = tuple(style for style, column in each if column.dtype == object)
        if styles not in self._samples:
            self._samples[styles] = _Reservoir(cells)
        self._samples[styles].add(cells)

    def strongest(self, top: int, by: str, classes: list[int]) -> list[Feature]:
        return []  # no feature has a weight of its own

    def columns(self) -> dict[str, float]:
        if not self._samples:
            return self._reference.importance
        if not (samples := [each for each in self._samples.values() if each.n_seen > 1]):
            raise DataError("importance is measured by swapping cells, so give two or more rows")
        variances = [self.variances(each.cells) for each in samples]
        return self.spreads(np.average(variances, 0, [each.n_seen for each in samples]))

    def spreads(self, variances: Floats) -> dict[str, float]:
        return dict(zip(self._names, np.sqrt(variances).tolist(), strict=True))

    def variances(self, cells: Cells) -> Floats:
        """Give each row, in turn, each cell of another. Returns half the mean square changes."""
        n_rows, n_columns = cells.n_rows, len(self._names)
        order, squares = np.random.default_rng(0).permutation(n_rows), np.zeros(n_columns)
        is_swapped = np.eye(n_columns, n_columns + 1, dtype=bool)[:, None]  # the last is the row
        step = max(CELLS_AT_ONCE // is_swapped.size, 1)
        for first in range(0, n_rows, step):
            places = np.arange(first, min(first + step, n_rows))
            origins = np.where(is_swapped, order[places - 1, None], order[places, None])
            scores = self._scores(cells, origins)
            squares += np.square(scores[:, :-1] - scores[:, -1:]).mean(axis=2).sum(axis=0)
        return squares / n_rows / 2

    def parts(self, block: Block, label: int | None) -> Iterator[Parts]:
        """Walk from background rows to each row, a column at a time, and average the steps.

        Every row takes the same walks, so its parts do not depend on the rows beside it.
        """
        ends = self._link(self._learner.predict(self._learner.encoder.encode(block)))
        labels = ends.argmax(axis=1) if label is None else np.full(len(ends), label)
        cells = Cells.of([block], self._schema).joined(self._reference.background)
        n_columns, (starts, turns) = len(self._names), self._walks()
        has_arrived = turns.T[:, None, :, None] < np.arange(n_columns)  # column, row, walk, step
        step = max(CELLS_AT_ONCE // has_arrived.size, 1)
        for first in range(0, len(ends), step):
            rows = np.arange(first, min(first + step, len(ends)))
            origins = np.where(has_arrived, BACKGROUND_ROWS + rows[:, None, None], starts[:, None])
            path = self._scores(cells, origins)[rows - first, :, :, labels[rows]]
            steps = np.diff(
                path, append=ends[rows, labels[rows], None, None].repeat(len(starts), 1)
            )
            values = np.take_along_axis(steps, turns[None], axis=2).mean(axis=1)
            which, codes = np.nonzero(values)
            found = which, codes, values[which, codes], self._names
            yield Parts(first, path[:, :, 0].mean(axis=1), labels[rows], *found)

    def _walks(self) -> tuple[Any, Any]:
        """Return each walk's background row, and the turn at which it takes each column.

        Each has a twin in reverse, which makes the share of any pair of columns exact.
        """
        n_columns = len(self._names)
        n_pairs = min(max(CELLS_AT_ONCE // n_columns**2, 1), BACKGROUND_ROWS)
        turns = np.random.default_rng(0).random((n_pairs, n_columns)).argsort(axis=1)
        return np.tile(np.arange(n_pairs), 2), np.concatenate([turns, n_columns - 1 - turns])

    def _scores(self, cells: Cells, origins: Any) -> Floats:
        """Score the rows that `origins[column, ...]` puts together, with a last axis of classes."""
        learner, flat = self._learner, origins.reshape(len(origins), -1)
        step, scores = learner.target.block_rows, []
        for first in range(0, flat.shape[1], step):
            block = cells.block(flat[:, first : first + step])
            batch = learner.encoder.encode(block)
            if block.error:
                raise DataError(f"these rows cannot be explained: {block.error}")
            scores.append(self._link(learner.predict(batch)))
        return np.concatenate(scores).reshape(*origins.shape[1:], -1)

    def _link(self, predictions: Any) -> Floats:
        """Return each class's log-odds against the rest, or a quantity, or a count's logarithm."""
        values, target = np.asarray(predictions, float), self._learner.target
        if isinstance(target, Numeric):
            return (np.log(values.clip(1e-300)) if target.is_count else values)[:, None]
        others = 1 - values  # which rounding spoils for the likeliest class
        others[np.arange(len(values)), values.argmax(axis=1)] = np.sort(values)[:, :-1].sum(axis=1)
        return np.log(values.clip(LEAST_PROBABILITY) / others.clip(LEAST_PROBABILITY))  # type: ignore[no-any-return]


class ExplainedBySampling(Explainable):
    """Gives `explain` to any supervised estimator. One that can do better overrides both of
    `has_feature_weights` and `explainer`."""

    @property
    def has_feature_weights(self) -> bool:
        return False

    def explainer(self) -> Explainer:
        return SamplingExplainer(self.learner)

    def private_columns(self) -> list[str]:
        """Return the columns whose cells the model promises not to keep."""
        return []

    def fit_source(self, source: Any, job: Job) -> Summary:
        summary = super().fit_source(source, job)
        if isinstance(source, Source) and not self.has_feature_weights:
            with suppress(SettingsError, DataError):  # `explain` says why, if it is ever called
                self.learner.reference = self._reference(source)
        return summary

    def _reference(self, source: Source) -> Reference:
        learner, sample, schema = self.learner, source.sample(), self.schema_
        view, [first, *_] = SamplingExplainer(learner), sample.blocks
        n_rows = CELLS_AT_ONCE // len(schema.names()) ** 2
        step = len(sample) // min(max(n_rows, FEWEST_MEASURED_ROWS), MOST_MEASURED_ROWS) + 1
        blocks = [
            b.part(0, len(b)) for b in sample.blocks if b.header.styles == first.header.styles
        ]
        for block in blocks:
            block.rows = block.rows[::step].copy()
            learner.encoder.encode(block)
        cells = Cells.of(blocks, schema)
        importance = view.spreads(view.variances(cells)) if cells.n_rows > 1 else {}
        return Reference(background_of(sample, schema, self.private_columns()), importance)

    def get_notes(self) -> dict[str, Any]:
        notes = super().get_notes()
        if not (self.learner_ and (reference := self.learner_.reference)):
            return notes
        kept = self.schema_.names() if self.names else self.schema_.names("numeric")
        background = {name: cells for name, cells in reference.background.items() if name in kept}
        return notes | {"reference": {"background": background, "importance": reference.importance}}

    def set_state(self, state: Any, file: ModelFile) -> None:
        super().set_state(state, file)
        if self.learner_ and (saved := file.meta.get("notes", {}).get("reference")):
            self.learner_.reference = reference = convert(saved, Reference)
            numbers = (reference.background.get(name, []) for name in self.schema_.names("numeric"))
            require_valid(not any(isinstance(c, str) for cells in numbers for c in cells), "cells")
