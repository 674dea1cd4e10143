"""Reads blocks as labelled batches. Training, online learning and evaluation all read here."""

import math
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from streamlearn._core.records import uniform
from streamlearn.errors import DataError
from streamlearn.features.encoder import Encoder
from streamlearn.features.online import first_fields
from streamlearn.features.row_weights import table_weights
from streamlearn.features.targets import Target
from streamlearn.io.batch_arrays import rows_of, taken
from streamlearn.io.block import Block, Floats, Header
from streamlearn.io.schema import Field, Sample, Schema
from streamlearn.io.source import Source
from streamlearn.io.spool import Spool
from streamlearn.messages import folded, listed, option
from streamlearn.training.job import Callbacks
from streamlearn.training.learner import Learner

WHOLE_SAMPLE_ROWS = 30_000  # of the common label, and of the others; later rows are drawn
COMMON_SHARE = 0.9  # of the rows; beyond it, the few other labels shake the intercept


class Labelled(NamedTuple):
    """The good rows of a block."""

    batch: Any
    labels: Any  # as `Target.read` gives them
    weights: Floats


def read_labelled(
    block: Block,
    encoder: Encoder,
    target: Target,
    is_test: bool = False,
    needs_weights: bool = False,
    schema: Schema | None = None,
) -> Labelled:
    """Read a block's features, labels and weights. Bad rows leave it; nothing else changes.

    In a test, a class that the target lacks makes its row bad. Unless it `needs_weights`, a block
    without their column has weights of 1. `schema` may name another label and weight.
    """
    encoder.schema.align(block)
    schema = schema or encoder.schema
    # Each step may remove bad rows, so earlier results are looked up again at the end.
    weights = table_weights(block, schema.weight, required=needs_weights)
    labels = target.read(block, schema.label, is_test)
    batch = encoder.encode(block)
    return Labelled(batch, labels(), weights[block.rows])


class ReadAhead(NamedTuple):
    """A block, read on another thread as far as that is safe while the learner changes."""

    block: Block
    encoder: Encoder | None  # the frozen one that read it
    labelled: Labelled | None

    @classmethod
    def start(cls, learner: Learner | None, block: Block, **options: Any) -> Self:
        encoder = learner.encoder.frozen() if learner else None
        if not learner or not encoder:
            return cls(block, None, None)
        return cls(block, encoder, read_labelled(block, encoder, learner.target, **options))

    def finish(self, learner: Learner, **options: Any) -> Labelled:
        """Let the learner take in new columns, and read the block again if it has changed."""
        if not options.get("is_test"):
            learner.add_columns(self.block)
        if self.labelled and self.encoder is learner.encoder.frozen():
            return self.labelled
        return read_labelled(self.block, learner.encoder, learner.target, **options)


@dataclass
class Examples:
    """One pass over a source, as blocks and their labelled batches. A missing label is NaN.

    Unless the pass `is_test`, new classes and columns join the learner as they come, and its target
    counts the labels.
    """

    source: Source
    learner: Learner
    is_test: bool = False
    records_names: bool = False  # whether the learner notes the names of the features
    thinned: tuple[int, float] | None = None  # a class, and the share of it to learn
    seed: int = 0
    callbacks: Callbacks = field(default_factory=Callbacks)  # told when the learner changes
    adds_columns: bool = field(default=True, kw_only=True)  # to a model that has learnt

    def __post_init__(self) -> None:
        self.n_labelled = self.n_unlabelled = 0
        self._first_row = self.learner.rows_learnt  # so that a restart thins as one long run does
        self.goes_on = self.learner.has_learnt and not self.is_test
        self.unthinned: Spool | None = None
        self._new_spool: Callable[[], Spool] | None = None  # for that, until the first rows come
        self._common = math.nan
        self._known_header: Header | None = None  # the last that had no late column
        self._n_offered = [0, 0]  # to that sample: rows of the other classes, and of the common one

    def keep_unthinned(self, new_spool: Callable[[], Spool], is_one_pass: bool = False) -> None:
        """Also keep a weighted sample that stands for all the rows, if calibrating needs one.

        A model fits the few rows of a thinned class that it learns better than it fits the rest,
        so they cannot show whether its probabilities are right. One pass keeps no rows at all, and
        needs the sample where nearly all rows have one label.
        """
        self._new_spool = new_spool if self.thinned or is_one_pass else None

    def shuffled(self) -> "Examples | None":
        """See `Source.shuffled`."""
        source = self.source.shuffled(self.seed)
        return replace(self, source=source) if source else None

    def __iter__(self) -> Iterator[tuple[Block, Any]]:
        learner = self.learner
        options: dict[str, Any] = {"is_test": self.is_test, "needs_weights": not self.is_test}
        is_unsampled = self.source.is_stream or self.goes_on or learner.sampled_columns is None
        with closing(self.source.map(self.read_ahead, learner.target.block_rows)) as blocks:
            for ahead in blocks:
                with self.callbacks.changing():  # until the caller is done with the whole block
                    if learner.sampled_columns is not None:
                        ahead = self._with_late_columns(ahead, learner.sampled_columns)
                    labelled = ahead.finish(learner, **options)
                    for block, part in self._runs(ahead.block, labelled, options):
                        batch = self.labelled_batch(block, part)
                        if learner.guard and is_unsampled and not self.is_test:
                            learner.guard.update(block, learner.encoder.schema)
                        yield block, batch

    def _runs(
        self, block: Block, labelled: Labelled, options: dict[str, Any]
    ) -> Iterator[tuple[Block, Labelled]]:
        learner, cuts = self.learner, sorted({0, *self.cuts(block, labelled)})
        if len(cuts) == 1:
            yield block, labelled
            return
        for first, end in pairwise([*cuts, len(block)]):
            part = block.part(first, end)
            yield part, read_labelled(part, learner.encoder, learner.target, **options)

    def cuts(self, block: Block, labelled: Labelled) -> list[int]:
        """A stream's class joins at its first row, since the clock decides where blocks end."""
        is_timed = self.source.is_stream and not self.is_test
        return list(self.learner.target.arrivals(labelled.labels)) if is_timed else []

    def read_ahead(self, block: Block) -> ReadAhead:
        """Begin to read a block, on any thread."""
        is_test = self.is_test
        return ReadAhead.start(self.learner, block, is_test=is_test, needs_weights=not is_test)

    def _with_late_columns(self, ahead: ReadAhead, known: set[str]) -> ReadAhead:
        """Let the learner take in the columns that its sample lacked, or raise if it cannot."""
        block, learner = ahead.block, self.learner
        keys = block.unknown_keys
        if keys and block.read_unknown_keys:
            block.read_unknown_keys(block)
            ahead = ahead._replace(labelled=None)
        header = block.header
        if self.is_test or header is self._known_header or not len(block):
            return ahead
        late = [name for name in Sample([block]).names if folded(name) not in known]
        if not late or not header.named or block.batch is not None:
            self._known_header = header
            return ahead
        fields = first_fields(block, late, learner.declared_kinds)
        known.update(folded(field.name) for field in fields)
        if self.goes_on:
            fields = self._chosen(fields)
        if fields and not learner.add_late_columns(Sample([block]), fields):
            if block.read_unknown_keys and not (
                self.source.is_stream or self.goes_on
            ):  # too rare to be sampled
                self.source.unknown_keys.update(field.name for field in fields)
            elif block.checks_columns:
                raise DataError(
                    f"{block.locate(0)}: {listed(field.name for field in fields)} first came "
                    f"after the sample, and this model cannot add a column\nName it in "
                    f"{option('numeric')}, {option('categorical')} or {option('ignore')}, "
                    f"or pass {option('check_columns', False)} to leave it out"
                )
        return ahead

    def _chosen(self, fields: list[Field]) -> list[Field]:
        """Return the new columns that a resumed model is to add, and name the others."""
        declared = {folded(n) for names in self.learner.declared_kinds.values() for n in names}
        chosen = [field for field in fields if self.adds_columns or folded(field.name) in declared]
        used = [field for field in fields if field.kind != "ignored"]
        if left_out := [field.name for field in used if field not in chosen]:
            self.callbacks.warn(
                f"the model lacks the columns {listed(left_out)}, so they are not learnt; "
                f"pass {option('add_columns', True)}, or name them in {option('ignore')}"
            )
        if added := [field.name for field in used if field in chosen]:
            self.callbacks.note(f"new columns: {listed(added)}")
        return [field for field in used if field in chosen]

    def labelled_batch(self, block: Block, labelled: Labelled) -> Any:
        learner, (batch, labels, weights) = self.learner, labelled
        if not self.is_test:
            learner.add_classes(learner.target.class_names(labels), block.source)
            batch = learner.encoder.encode_and_update(block) or batch
        self.set_labels(block, batch, learner.target.numbers(labels), weights)
        return batch

    def set_labels(self, block: Block, batch: Any, numbers: Floats, weights: Floats) -> None:
        """Put class numbers or values into a batch that was made from `block`, and count them."""
        rows, target = rows_of(batch), self.learner.target
        rows["label"], rows["weight"] = target.scaled(numbers), weights
        if not self.is_test:
            target.count(rows["label"], rows["weight"])
        if self._new_spool:
            self._common = self.thinned[0] if self.thinned else _common_label(rows["label"])
            self.unthinned = None if math.isnan(self._common) else self._new_spool()
            self._new_spool = None
        self._sample(batch, self._common)
        if self.thinned:
            self._thin(rows, *self.thinned)
        n_unlabelled = int(np.count_nonzero(np.isnan(rows["label"])))
        self.n_labelled += len(rows) - n_unlabelled
        self.n_unlabelled += n_unlabelled
        if self.records_names:
            self.learner.record_names(block)

    def _sample(self, batch: Any, common: float) -> None:
        """The nth row of its kind is kept with a chance in proportion to 1 / n."""
        if self.unthinned is None:
            return
        labels, chances = rows_of(batch)["label"], np.zeros(len(batch))
        for kind, is_kind in enumerate([(labels != common) & ~np.isnan(labels), labels == common]):
            numbers = self._n_offered[kind] + np.arange(1, np.count_nonzero(is_kind) + 1)
            chances[is_kind] = np.minimum(WHOLE_SAMPLE_ROWS / numbers, 1)
            self._n_offered[kind] += len(numbers)
        draws = uniform(self.seed + 2, self.n_labelled + self.n_unlabelled, len(batch))
        sample = taken(batch, kept := np.flatnonzero(draws < chances))
        rows_of(sample)["weight"] /= chances[kept]
        self.unthinned.append(sample)

    def _thin(self, rows: Any, common: int, rate: float) -> None:
        """Learn a share `rate` of the common class, at a weight of 1 / rate."""
        is_common = rows["label"] == common
        draws = uniform(
            self.seed + 1, self._first_row + self.n_labelled + self.n_unlabelled, len(rows)
        )
        rows["held_out"] = is_common & (draws >= rate)
        rows["weight"][is_common] /= rate


def _common_label(labels: Floats) -> float:
    """Return the label that nearly all the labelled rows have, or else NaN."""
    values, counts = np.unique(labels[~np.isnan(labels)], return_counts=True)
    return float(next(iter(values[counts > COMMON_SHARE * counts.sum()]), math.nan))
