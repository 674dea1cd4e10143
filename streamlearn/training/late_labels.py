"""Reads a stream in which a row's label comes on a later line, with the same id."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from streamlearn._core.batch import Batch
from streamlearn._core.waiting import (
    entry_columns,
    exchange_served,
    filled_cells,
    pack_rows,
    unpack_rows,
)
from streamlearn.features.targets import Classes
from streamlearn.io.batch_arrays import AnyBatch, DenseBatch, compressed, rows_of
from streamlearn.io.block import Block, Floats
from streamlearn.io.memory.labels import class_name
from streamlearn.messages import folded
from streamlearn.training.arrivals import Arrivals
from streamlearn.training.examples import Examples, Labelled, ReadAhead
from streamlearn.training.learner import OnlineLearner
from streamlearn.training.waiting import WaitingRows


class Joined(NamedTuple):
    """What came of a block of lines."""

    rows: Block  # the lines that were rows, and not only labels
    scores: Floats  # what the model said of those
    batch: Any  # in order, those rows and the ones whose wait ended; NaN labels are not measured
    served: Floats  # what the model said of each when it first came
    n_rows: NDArray[np.intp]  # for each, how many of `rows` had come by then


@dataclass
class LateExamples(Examples):
    """Its batches are of lines. `learn` turns each into rows to score and rows to learn.

    These go to the learner in the order of the lines, so where blocks end changes nothing.
    """

    waiting: WaitingRows = None  # type: ignore[assignment]

    def __post_init__(self) -> None:
        super().__post_init__()
        self._id = self.waiting.column or ""
        self.learner.encoder.ignore(self._id)
        self.learner.reset_server()
        target, default = self.learner.target, self.waiting.default
        if isinstance(target, Classes) and default is not None:
            # It is the commonest class, although no line of the sample may show it.
            [number] = self._as_numbers([default], self.source.name).astype(int).tolist()
            self.thinned = self.thinned and (number, self.thinned[1])
            if not self.learner.has_learnt:
                target.sides = target.sides._replace(commonest=target.names[number])

    def _inputs(self) -> list[str]:
        schema = self.learner.encoder.schema
        unread = {folded(self._id), *map(folded, schema.names("hashed"))}
        return [name for name in schema.names() if folded(name) not in unread]

    def read_ahead(self, block: Block) -> ReadAhead:
        """Lines of labels need none of the model's inputs, and rows need no label."""
        header, schema = block.header, self.learner.encoder.schema

        def lacking(names: Sequence[str | None]) -> list[str]:
            return [n for n in names if n and (header.find(n) is None or n in header.unseen)]

        inputs = self._inputs()
        absent = lacking([*inputs, schema.weight])
        absent = lacking([schema.label]) or (absent if set(inputs) <= set(absent) else [])
        if absent and header.named:
            block.header = header.widened([n for n in absent if header.find(n) is None], absent, ())
            block.table = block.table.widened(len(block.header.names))
            block.table.set_styles(block.header.packed_styles)
        return super().read_ahead(block)

    @property
    def _arrivals(self) -> Arrivals | None:
        return None if self.waiting.counts_rows else self.callbacks.arrivals

    def cuts(self, block: Block, labelled: Labelled) -> list[int]:
        return super().cuts(block, labelled) + (
            self._arrivals.cuts(block) if self._arrivals else []
        )

    def labelled_batch(self, block: Block, labelled: Labelled) -> Any:
        self._lines = labelled
        return labelled.batch

    def learn(self, block: Block) -> Joined:
        """Score the rows of the latest block, and learn those whose labels are now known."""
        learner, (lines, labels, weights) = cast(OnlineLearner, self.learner), self._lines
        learner.add_classes(learner.target.class_names(labels), block.source)
        numbers = learner.target.numbers(labels)
        ids = block.strings(self._id)
        is_row = np.isnan(numbers) | self._are_whole(block, lines, numbers)
        self.waiting.advance(self._arrivals.time_of(block) if self._arrivals else None)
        entries, places = self.waiting.join(
            ids,
            packed(lines),
            self._as_kept(numbers),
            weights,
            is_row.view(np.uint8),
            max(learner.target.n_classes, 1),
        )
        records, known, weights = entry_columns(entries)
        batch, is_new = unpacked(records, lines), places >= 0
        rows = copy(block)
        rows.rows = block.rows[places[is_new]]
        learner.encoder.encode_and_update(rows)
        batch.source, batch.first_line = block.source, block.first_line
        truth = np.where(is_new, numbers[places], self._as_numbers(known, block.source))
        self.set_labels(rows, batch, truth, weights)
        try:
            learner.set_late(True)
            served = learner.learn(batch)
        finally:
            learner.set_late(False)
        scores = served[is_new]
        served = np.array(served, float, order="C")
        exchange_served(entries, places, served.reshape(len(batch), served[:1].size or 1))
        return Joined(rows, scores, batch, _measurable(batch, served), np.cumsum(is_new))

    def _are_whole(self, block: Block, lines: Any, numbers: Floats) -> NDArray[np.bool_]:
        """A label's line may hold a time or two as well. A row fills most of the model's inputs."""
        if block.batch is not None:
            hashed: Any = lines.hashed if isinstance(lines, DenseBatch) else lines
            starts = compressed(hashed)[2]
            return starts[1:] > starts[:-1]
        inputs, found = self._inputs(), np.zeros(len(block), bool)
        columns = [index for name in inputs if (index := block.header.find(name)) is not None]
        labelled = np.flatnonzero(~np.isnan(numbers))
        found[labelled] = 2 * filled_cells(block.table, columns, block.rows[labelled]) > len(inputs)
        return found

    def _as_kept(self, numbers: Floats) -> list[Any]:
        """Return the labels as the waiting rows hold them: a class's name, a number or None."""
        names, is_absent = self.learner.target.names, np.isnan(numbers)
        kept = np.full(len(numbers), None, object)
        present = numbers[~is_absent]
        kept[~is_absent] = np.array(names, object)[present.astype(int)] if names else present
        return list(kept)

    def _as_numbers(self, labels: list[Any], source: str) -> Floats:
        target = self.learner.target
        if not isinstance(target, Classes):
            return np.array(labels, float)
        distinct = [label for label in dict.fromkeys(labels) if label is not None]
        names = list(map(class_name, distinct))
        self.learner.add_classes(names, source)
        numbers = target.numbers((np.arange(len(names)), names)).tolist()
        found = dict(zip(distinct, numbers, strict=True)) | {None: np.nan}
        return np.fromiter(map(found.__getitem__, labels), float, len(labels))


def packed(batch: AnyBatch) -> list[bytes]:
    """Return the features of each row as bytes."""
    if isinstance(batch, DenseBatch):
        return pack_rows(np.ascontiguousarray(batch.matrix, float), batch.hashed)
    return pack_rows(np.empty((len(batch), 0)), batch)


def unpacked(rows: list[bytes], like: AnyBatch) -> Any:
    """Undo `packed`, for a learner that takes batches like this one."""
    if isinstance(like, Batch):
        return unpack_rows(rows, 0)[1]
    matrix, hashed = unpack_rows(rows, like.matrix.shape[1])
    return DenseBatch(matrix.astype(like.matrix.dtype), None if like.hashed is None else hashed)


def _measurable(batch: AnyBatch, served: Floats) -> Floats:
    """Take the label off each row for which nothing was served, as its class was not yet known."""
    labels = rows_of(batch)["label"]
    if np.isnan(served).any():
        at = np.flatnonzero(~np.isnan(labels))
        given = served[at] if served.ndim == 1 else served[at, labels[at].astype(np.intp)]
        labels[at[np.isnan(given)]] = np.nan
    return np.nan_to_num(served, copy=False)
