"""The one pass of `describe`."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from streamlearn._core.fingerprint import fingerprints
from streamlearn.errors import DataError, SettingsError
from streamlearn.features.inference import infer_schema
from streamlearn.features.targets import Classes, suggests_classes
from streamlearn.inspection.describe.columns import BlockGroup, ColumnTracker
from streamlearn.inspection.describe.dependence import LabelledSample
from streamlearn.inspection.describe.description import Description
from streamlearn.io.block import Block, Floats
from streamlearn.io.pipeline import ordered_map
from streamlearn.io.schema import Field, require
from streamlearn.io.source import Source
from streamlearn.messages import listed, option, quoted
from streamlearn.parameters import Choice
from streamlearn.training.job import Callbacks, Progress

# Blocks are gathered, so that each NumPy call handles many rows of a column.
GROUP_BLOCKS, GROUP_CELLS, GROUP_ROWS = 24, 1 << 21, 1 << 17
COLUMNS_PER_SCALE, MOST_SCALE = 2000, 8  # a wide table's groups are that much larger
COUNTED_VALUES, MOST_PER_COLUMN, FEWEST_PER_COLUMN = 1 << 21, 1 << 14, 1 << 10
THREADED_ROWS = 10_000  # of a group; with fewer, threads would mostly wait for the GIL
LEAK_CORRELATION = 0.99
Kinds = Mapping[str, Iterable[str] | None]


class _ParsedBlock(NamedTuple):
    block: Block
    numbers: Floats  # a row for each column that has them
    names: Floats
    labels: Any  # from `Block.categories`, if they are classes


def scan(
    source: Source, label: str | None, task: str | None, kinds: Kinds, callbacks: Callbacks
) -> Description:
    if task is not None:
        Choice("classify", "regress").check("task", task)
        if label is None:
            raise SettingsError(f"{option('task')} needs {option('label')}")
    return _Scan(source, label, task, kinds).run(callbacks)


class _Scan:
    def __init__(self, source: Source, label: str | None, task: str | None, kinds: Kinds) -> None:
        sample = source.sample()
        self.source, self.sample = source, sample
        self.label = label = None if label is None else sample.resolve(label)
        schema = infer_schema(sample, kinds=kinds)
        fields = {f.name: f for f in schema.fields if f.note or f.kind not in ("ignored", "hashed")}
        for name in filter(None, [schema.label, schema.weight]):  # as in libsvm and VW text
            fields[name] = Field(name, "mixed")
        self.classes = None
        if label is not None:
            is_named = label in map(sample.resolve, kinds.get("categorical") or ())
            if task == "classify" or (not task and (is_named or suggests_classes(sample, label))):
                self.classes = Classes()
            kind = "numeric" if self.classes is None else "categorical"
            fields[label] = replace(fields.get(label, Field(label, "")), kind=kind, note="")
        if not fields:
            raise DataError(f"{source.name}: it has no columns to describe")
        capacity = min(max(COUNTED_VALUES // len(fields), FEWEST_PER_COLUMN), MOST_PER_COLUMN)
        trackers = [ColumnTracker(fields[n], capacity) for n in sample.names if n in fields]
        self.trackers = {tracker.field.name: tracker for tracker in trackers}
        self.numbered = [tracker for tracker in trackers if tracker.has_numbers]
        self._dates = [at for at, each in enumerate(self.numbered) if each.kind == "date"]
        self.named = [tracker for tracker in trackers if tracker.has_names]
        self.labelled = LabelledSample(len(self.numbered + self.named), self.classes is not None)
        self._places: tuple[object, Any, Any] = None, None, None

    def run(self, callbacks: Callbacks) -> Description:
        reads, rows, done = list[_ParsedBlock](), 0, 0
        scale = min(len(self.trackers) // COLUMNS_PER_SCALE + 1, MOST_SCALE)
        most_rows = min(scale * GROUP_CELLS // len(self.trackers), GROUP_ROWS)
        for read in self.source.map(self._read):
            reads.append(read)
            rows += len(read.block)
            if len(reads) == scale * GROUP_BLOCKS or rows - done >= most_rows:
                self._add(reads)
                reads, done = [], rows
            share = self.source.share_read(read.block)
            callbacks.progressed(Progress("reading", rows, share))
        if rows > done:
            self._add(reads)
        return self._description(rows)

    def _read(self, block: Block) -> _ParsedBlock:
        header, numbered, named = self._places
        if header is not block.header:
            found = {t: require(block, t.field) for t in self.trackers.values()}
            numbered, named = (
                np.array([-1 if found[t] is None else found[t] for t in trackers], np.intp)
                for trackers in (self.numbered, self.named)
            )
            self._places = block.header, numbered, named
        table, rows = block.table, block.rows
        numbers = table.numbers(np.maximum(numbered, 0).astype(np.uint32), rows)[0].T.copy()
        for at in self._dates:
            numbers[at] = table.times(max(numbered[at], 0), rows)[0]
        names = np.empty((len(named), len(rows)))
        fingerprints(table, np.maximum(named, 0).astype(np.uint32), rows, names)
        numbers[numbered < 0] = names[named < 0] = np.nan  # keys that this file lacks
        labels = None if self.classes is None else block.categories(self.label or "")
        return _ParsedBlock(block, numbers, names, labels)

    def _add(self, reads: list[_ParsedBlock]) -> None:
        group, split = BlockGroup([read.block for read in reads]), len(self.numbered)
        values = np.empty((split + len(self.named), sum(len(read.block) for read in reads)))
        np.concatenate([read.numbers for read in reads], axis=1, out=values[:split])
        np.concatenate([read.names for read in reads], axis=1, out=values[split:])
        labels = None
        if (classes := self.classes) is not None:
            for read in reads:
                classes.add(read.labels[1], self.source.name)
            labels = np.concatenate([classes.numbered(*read.labels) for read in reads])
            present = labels[~np.isnan(labels)]
            classes.count(present, np.ones(len(present)))
        elif self.label is not None:
            labels = values[self.numbered.index(self.trackers[self.label])]
        if labels is not None:
            self.labelled.add(values, labels)
        paired = labels if len(classes or ()) <= 2 else None

        def add_column(index: int) -> None:
            if index < split:
                self.numbered[index].add_numbers(values[index], paired, group)
            else:
                self.named[index - split].add_names(values[index], group)

        threads = self.source.threads if values.shape[1] >= THREADED_ROWS else 1
        list(ordered_map(add_column, range(len(values)), threads))

    def _description(self, rows: int) -> Description:
        columns = {name: tracker.result() for name, tracker in self.trackers.items()}
        for name in self.sample.header.nameless:  # as where every row ends with a separator
            if name in columns and columns[name].type == "empty" and name != self.label:
                del columns[name]
        found = Description(self.source.name, rows, self.source.n_skipped, columns, self.label)
        if self.label is not None:
            self._relate(found, self.label)
        for name, column in columns.items():
            if column.misfits and column.type != "mixed":
                what = "date" if column.type == "date" else "number"
                found.notes.append(
                    f"{quoted(name)} is not a {what} in {column.misfits:,} of its cells, "
                    f"such as {self.trackers[name].first_error}"
                )
        if self.source.unknown_keys:
            keys = listed(sorted(self.source.unknown_keys))
            found.notes.append(f"keys too rare to be in the sample are left out: {keys}")
        if self.sample.blocks[0].batch is not None:
            found.notes.append("hashed features are not columns, and are left out")
        return found

    def _relate(self, found: Description, label: str) -> None:
        own = found.columns[label]
        if own.missing + own.misfits == found.rows:
            what = "a number" if own.misfits else "a value"
            raise DataError(f"{found.source}: no row has {what} for the label {quoted(label)}")
        sign = 1
        if (classes := self.classes) is not None:
            found.classes = {classes.names[k]: int(classes.counts[k]) for k in classes.order()}
            sign = {(0, 1): 1, (1, 0): -1}.get(tuple(classes.order()), 0)  # type: ignore[arg-type]
        are_ordered = [True] * len(self.numbered) + [False] * len(self.named)
        each = zip(self.numbered + self.named, self.labelled.dependences(are_ordered), strict=True)
        # A mixed column is read both as numbers and as names, and the higher information counts.
        for tracker, (nats, share, leaks) in sorted(each, key=lambda pair: pair[1].nats):
            if (column := found.columns.get(tracker.field.name, own)) is not own:
                column.mutual_information, column.information_share = nats, share
                column.leaks |= leaks
        for name, column in found.columns.items():
            correlation = column.correlation if sign and column is not own else None
            column.correlation = None if correlation is None else sign * correlation
            column.leaks |= abs(correlation or 0) >= LEAK_CORRELATION and found.rows >= 20
            if column.leaks:
                found.notes.append(
                    f"{quoted(name)} alone all but gives the label. If it is not known at the time "
                    f"of a prediction, it is a leak: train with it under {option('ignore')}"
                )
