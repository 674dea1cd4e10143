"""`partial_fit` and `learn_one`, for every estimator whose learner updates itself as rows come."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any, Self

import numpy as np

from streamlearn.errors import DataError
from streamlearn.features.targets import MAX_LABEL
from streamlearn.io.batch_arrays import taken
from streamlearn.io.block import Block, Floats
from streamlearn.io.memory.containers import Matrix, batch_of_one, is_sparse
from streamlearn.io.memory.forms import vw_source
from streamlearn.io.memory.labels import (
    as_number,
    as_regression_targets,
    as_vector,
    as_weights,
    unboxed,
)
from streamlearn.io.memory.source import MemorySource, block_rows
from streamlearn.io.options import ReadOptions
from streamlearn.io.schema import Sample
from streamlearn.io.source import BLOCK_ROWS, Source
from streamlearn.models.base.live import LiveEstimator
from streamlearn.models.base.rows import Row, as_row, is_line, split_line
from streamlearn.models.base.sources import SourceFactory
from streamlearn.parameters import Boolean, Integer, parameter
from streamlearn.training.examples import ReadAhead, read_labelled
from streamlearn.training.job import Job, Progress
from streamlearn.training.learner import Learner, OnlineLearner, Params, Setup

_Start = Callable[[Params], Learner]  # makes a learner, for a model that has none


class OnlineEstimator(LiveEstimator):
    """An estimator whose `learner_class` is an `OnlineLearner`.

    How rows are cut into calls makes no difference, and a call with a bad row changes nothing.
    """

    warm_start: bool = parameter(
        Boolean(), "Whether `fit` goes on from what has been learnt.", default=False, scope="run"
    )

    def check_online(self, params: Params) -> None:
        """Raise if the model cannot learn rows as they come, with these parameters."""

    def partial_fit(
        self,
        X: Any,
        y: Any = None,
        classes: Any = None,
        sample_weight: Any = None,
        *,
        label: str | None = None,
        weight: str | None = None,
        **reading: Any,
    ) -> Self:
        """Learn these rows once, in order. If X is in memory and has a bad row, none is learnt.

        Parameters
        ----------
        X : table
            Rows in any form that `fit` takes.
        y : array-like of shape (n_rows,), optional
            The labels, unless they are a column of X.
        classes : array-like, optional
            Classes to know of before their first rows come. It is never needed.
        sample_weight : array-like of shape (n_rows,), optional
            Each row's importance, unless that is a column of X.
        label, weight : str, optional
            The columns of X that hold the labels and the weights.
        **reading
            How to read files, as for `fit`.

        Returns
        -------
        self
        """
        learner = self.learner_
        server = learner.server if learner else None
        known = server.numbers if server else {}
        declared = () if classes is None else tuple(each for each in classes if each not in known)
        is_watched = self.watch_ is not None and self.watch_.is_on  # then rows go by blocks
        is_plain = y is not None and not (label or weight or reading or is_watched)
        is_row = is_plain and sample_weight is None and not declared and _is_one_row(learner, X, y)
        if is_row and server and server.learn(X, np.asarray(y).item(), 1.0, self.lock) is None:
            return self
        options = ReadOptions.for_call(self.partial_fit, reading) if reading else None
        sources = SourceFactory(self, label, weight, options)
        n_labels = len(sources.class_labels)
        if not (is_plain and self._learn_matrix(sources, X, y, sample_weight, declared)):
            source = sources.source(X, y, sample_weight)
            self.learn_source(source, sources.job(classes=declared))
        if learner and len(sources.class_labels) > n_labels:  # a class has got a label of its own
            self.set_learner(self.learner_)
        return self

    def learn_one(self, x: Row, y: Any = None, w: float = 1.0) -> None:
        """Learn one row. A bad row raises `BadRowError`, and changes nothing.

        Parameters
        ----------
        x : dict, str or array-like
            A dict, a line of VW text, a text, or a row of a matrix.
        y : label or float, optional
            The label, unless the row holds it.
        w : float, default=1
            The row's importance. If it is left at 1, a dict may hold it in the weight column.

        Returns
        -------
        None
        """
        learner = self.learner_
        server = None
        if learner is not None:
            server = learner.server
            column = learner.encoder.schema.weight if server is None else server.weight_column
            if column and w == 1 and isinstance(x, Mapping) and column in x:
                w = as_number(x[column], f"column {column!r}")
        if self.watch_ is not None and self.watch_.is_on:
            self.watch_.learn_one(partial(OnlineEstimator.learn_one, self), x, y, w)
        elif server is None or server.learn(x, y, w, self.lock) is NotImplemented:
            self._learn_one_slowly(x, y, w)

    @contextmanager
    def learning(self, job: Job, start: _Start | None) -> Iterator[OnlineLearner]:
        """Lock the model and yield its learner, ready to learn.

        A failure before any row is learnt leaves no trace of a new learner or of new columns.
        """
        with self.lock.changing():
            earlier = self.learner_
            if earlier and earlier.server and earlier.server.can_learn:
                params = earlier.params  # which have been checked, and have not been set since
            else:
                self.check_online(params := self.checked_params())
            if earlier is None and start:
                self.learner_ = start(params)
            learner = self.learner
            encoder, schema = learner.encoder, learner.encoder.schema
            rows_learnt = learner.rows_learnt
            try:
                self.resume(params, job)
                yield learner
                learner.get_server().can_learn, learner.guard = True, None
            except BaseException:
                if learner.rows_learnt == rows_learnt:
                    learner.encoder = encoder.with_schema(schema) if encoder.is_online else encoder
                    self.learner_ = earlier
                learner.reset_server()
                raise

    def _start(self, source: Source, job: Job, block: Block, params: Params) -> Learner:
        return self.new_learner(Setup(params, Sample([block]), source, job, is_online=True))

    def learn_source(self, source: Source, job: Job) -> None:
        """Learn the rows of a source once, in order, as `partial_fit` does."""
        size = self.learner_.target.block_rows if self.learner_ else BLOCK_ROWS
        rows = source.first if isinstance(source, MemorySource) and not source.is_stream else None
        has_several_blocks = rows is not None and rows.n_rows > min(size, block_rows(rows))
        if has_several_blocks and rows and rows.kind != "text":  # no text is a bad row
            self._check_rows(source, job, size)

        def start_reading(block: Block) -> ReadAhead:
            learner = self.learner_
            has_roles = learner and _roles(learner, job) == _roles(learner, Job())
            return ReadAhead.start(
                learner if has_roles else None, block, needs_weights=bool(job.weight)
            )

        n_rows = 0
        for ahead in source.map(start_reading, size):
            with self.learning(job, partial(self._start, source, job, ahead.block)) as learner:
                self._learn_block(learner, ahead, job)
            n_rows += len(ahead.block)
            job.callbacks.progressed(Progress("learning", n_rows, ahead.block.progress or None))

    def _check_rows(self, source: Source, job: Job, size: int) -> None:
        """Raise if any row is bad. A copy of the encoder takes in the new columns."""
        with self.lock.reading():
            learner = self.learner_
            encoder = learner.encoder.copy() if learner else None
        for block in source.map(lambda block: block, size):
            learner = learner or self._start(source, job, block, self.checked_params())
            encoder = encoder or learner.encoder
            encoder = encoder.with_schema(replace(encoder.schema, **_roles(learner, job)))
            encoder.add_columns(block)
            read_labelled(block, encoder, learner.target, needs_weights=bool(job.weight))

    def _learn_block(self, learner: OnlineLearner, ahead: ReadAhead, job: Job) -> None:
        block = ahead.block
        batch, labels, weights = ahead.finish(learner, needs_weights=bool(job.weight))
        if block.error and not block.skip_bad_rows:
            raise block.error
        if not learner.has_learnt and np.isnan(learner.target.numbers(labels)).all():
            raise DataError(f"{block.source}: it has no row with a label")
        counted = np.flatnonzero(weights > 0)
        if len(counted) < len(weights):  # the others must stay out of running statistics too
            block.rows, batch = block.rows[counted], taken(batch, counted)
        batch = learner.encoder.encode_and_update(block) or batch
        learner.look_ahead(batch)
        if self.watch_ and self.watch_.is_on:
            self.watch_.see_block(
                block, batch, learner.target.numbers(labels)[counted], weights[counted]
            )
        for first, end, numbers in self._runs(learner, labels, len(weights), job):
            some = np.arange(*counted.searchsorted([first, end]))
            part = batch if len(some) == len(batch) else taken(batch, some)
            learner.learn_online(part, numbers[counted[some]], weights[counted[some]])
        learner.record_names(block, is_online=True)

    def _runs(
        self, learner: Learner, labels: Any, n_rows: int, job: Job
    ) -> Iterator[tuple[int, int, Floats]]:
        """Yield runs of rows, each with the labels of all rows, once its new classes have joined.

        A class joins at its first row, as it would if the rows came one by one.
        """
        target = learner.target
        if job.classes:
            names = {label: name for name, label in target.labels.items()}  # so True finds y's 1
            declared = {names.get(y) or self.class_name(y): unboxed(y) for y in job.classes}
            target.labels.update(declared | target.labels)
            learner.add_classes(declared, "y")
        joining = target.arrivals(labels)
        for first, end in pairwise(sorted({0, *joining, n_rows})):
            learner.add_classes(joining.get(first, []), "y")
            yield first, end, target.numbers(labels)

    def _learn_matrix(
        self, sources: SourceFactory, X: Any, y: Any, weights: Any, classes: tuple[Any, ...]
    ) -> bool:
        """Learn a matrix of numbers without making a table of it. Returns False if it cannot."""
        rows = self.as_matrix(X)
        if rows is None:
            return False
        y = as_vector(y, rows.n_rows)
        weights = None if weights is None else as_weights(weights, rows.n_rows)
        if weights is not None and not weights.all():
            return False
        labels, learner = sources.labels(y), self.learner_
        if learner is None:  # the first rows show what the columns are
            first_weights = None if weights is None else weights[:2]
            source = sources.source(rows.matrix[:2], y[:2], first_weights)
            [block] = source.blocks()
            self.check_online(params := self.checked_params())
            learner = self._start(source, sources.job(), block, params)
            learner.add_columns(block)
            rows.set_wide(self.hashes_matrix(rows))
        job = sources.job(classes=classes)
        with self.lock.reading():
            if not learner.takes_matrix(rows, is_learning=True):
                return False
        learner.target.check(labels)
        steps = self._matrix_steps(learner, rows, labels, weights, job)
        # Other threads may predict between steps. If `fit` replaces the learner, the rest is moot.
        with self.learning(job, lambda _: learner) as current:
            rows_left = current is learner and next(steps)
        while rows_left:
            with self.lock.changing():
                rows_left = self.learner_ is learner and next(steps)
        return current is learner

    def _matrix_steps(
        self, learner: Any, rows: Matrix, labels: Any, weights: Floats | None, job: Job
    ) -> Iterator[int]:
        """Learn some rows for each item, which is the number of rows that are left."""
        for start, stop, numbers in self._runs(learner, labels, rows.n_rows, job):
            step = min(block_rows(rows), learner.target.block_rows)
            for first in range(start, stop, step):
                end = min(first + step, stop)
                some_weights = None if weights is None else weights[first:end]
                learner.learn_matrix(rows, first, end, numbers[first:end], some_weights)
                yield rows.n_rows - end

    def _learn_one_slowly(self, x: Any, y: Any, w: Any) -> None:
        learner = self.learner_
        labels, weights = None if y is None else [y], None if w == 1 else [w]
        is_text_label, start = False, None
        if is_line(learner, x):
            server = learner and learner.server
            row, label, weight = split_line(x, getattr(server, "wants_names", True))
            y, is_text_label = (label, True) if y is None else (y, False)
            y = y if self.is_classifier else as_number(y, "y")
            w = w if weight is None else w * as_number(weight, "the weight")
            start = partial(self._start_from_line, x, y)
        elif learner is None:
            self.partial_fit(batch_of_one(x), labels, sample_weight=weights)
            return
        else:
            row = as_row(learner, x)
            if y is None and hasattr(row, "get"):
                y = row.get(learner.encoder.schema.label)
        server = learner and learner.server
        if server and row is not x and server.learn(row, y, w, self.lock) is None:
            return
        name = self.class_name(y) if self.is_classifier else ""
        y = y if self.is_classifier else float(as_regression_targets([y])[0])
        w = as_weights([w], 1)[0]
        with self.learning(Job(), start) as learner:
            if not self.is_classifier:
                learner.target.check(np.array([y]))
            if not learner.prepare_row(row):
                self.partial_fit(batch_of_one(x), labels, sample_weight=weights)
                return
            if self.is_classifier:
                y = _served_label(learner, name, y, is_text_label)
            server = learner.get_server()
            server.can_learn = True
            refusal = server.learn(row, y, w, None)
            assert refusal is None, "the learner was made ready for this row"

    def _start_from_line(self, line: str, y: Any, params: Params) -> Learner:
        label = "" if self.is_classifier or not abs(y) <= MAX_LABEL else f"{y:f} "
        source = vw_source([label + line[line.index("|") :]], ReadOptions())
        [block] = source.blocks()
        return self._start(source, Job(), block, params)


class MultiPassEstimator(OnlineEstimator):
    """An online estimator whose user may choose the passes of `fit`, and the order of the rows."""

    passes: int | None = parameter(
        Integer(1, 10**6),
        "The passes over the rows.",
        default=None,
        otherwise="while held-out loss falls; 1 for a stream or a resumed model",
        scope="run",
    )
    shuffle: bool | None = parameter(
        Boolean(),
        "Learn the rows in random order.",
        default=None,
        otherwise="yes, except for one pass over a stream",
        scope="run",
    )


def _served_label(learner: Learner, name: str, y: Any, is_text: bool) -> Any:
    """Make y a class if it is none, and return the label by which the server knows that class.

    A label that `is_text` comes from a line, so it is typed as a file's labels are.
    """
    target = learner.target
    if name not in target.names and not is_text:
        target.labels[name] = unboxed(y)
    learner.add_classes([name], "y")
    [number] = target.numbers((np.zeros(1, np.int32), [name]))
    numbers = learner.get_server().numbers
    if type(y) is str and len(numbers) < 3 * target.n_classes:
        numbers[y] = int(number)  # so that the server finds "1" next time, where the class is 1
    return next(label for label, known in numbers.items() if known == number)


def _roles(learner: Learner, job: Job) -> dict[str, Any]:
    schema = learner.encoder.schema
    return {"label": job.label or schema.label, "weight": job.weight or schema.weight}


def _is_one_row(learner: Learner | None, X: Any, y: Any) -> bool:
    is_matrix = isinstance(X, np.ndarray) or is_sparse(X)
    is_row = learner and is_matrix and X.shape == (1, learner.matrix_width)
    return bool(is_row) and np.shape(y) == (1,)
