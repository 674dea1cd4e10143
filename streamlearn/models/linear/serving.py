"""The calls of a linear model that learn as they go, and its quick ways for rows and matrices."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import Any, Self

import numpy as np

from streamlearn._core.batch import Batch
from streamlearn._core.matrix import MatrixRows
from streamlearn._core.serving import Server
from streamlearn.errors import BadRowError, DataError, SettingsError
from streamlearn.features.online import OnlineEncoder
from streamlearn.features.targets import Classes, label_of
from streamlearn.io.batch_arrays import taken
from streamlearn.io.block import Block, Floats
from streamlearn.io.memory import labels as targets
from streamlearn.io.memory.containers import Matrix, as_matrix, in_memory, is_sparse, named
from streamlearn.io.memory.input_spec import InputSpec
from streamlearn.io.memory.source import MemorySource, block_rows, check_values
from streamlearn.io.schema import Sample
from streamlearn.io.source import Source
from streamlearn.models.base import explaining
from streamlearn.models.base.predictor import Classifier, Row
from streamlearn.models.base.sources import SourceFactory, free_name
from streamlearn.models.linear import fit as linear_fit
from streamlearn.models.linear import online
from streamlearn.models.linear.base import LinearModel
from streamlearn.models.linear.state import LinearState
from streamlearn.training.examples import rows_per_block
from streamlearn.training.job import Job


class ServingModel(LinearModel):
    __slots__ = ("_server",)  # a cache, which is no part of the model's state
    _server: Server | None
    names: bool

    def __new__(cls, *args: Any, **params: Any) -> Self:
        self = super().__new__(cls)
        self._server = None
        return self

    def _serving(self) -> Server:
        """The caller holds the guard."""
        if (server := self._server) is None:
            params = self._params()
            server = online.server_of(
                self._fitted, self.lock, params.get("class_weight"), self._ranking()
            )
            if layout := online.matrix_layout(self._fitted, self._width):
                server.take_matrices(*layout)
            if params["names"]:
                self._fitted.follow(server)
            if repr(params) != repr(self._first_params) or params["optimizer"] in linear_fit.EXACT:
                server.retire()
            self._server = server
        return server

    def _present(self) -> Self:
        twin = super()._present()
        with self.lock.reading():
            twin._server = self._serving() if twin._learnt is self._learnt else None
        return twin

    def _changed(self) -> None:
        if self._server:
            self._server.retire()
        self._server = None

    @contextmanager
    def _learning(self, first: Any) -> Iterator[LinearState]:
        """The state, which `first()` makes if there is none. A failure leaves no trace of a new
        state or of new columns."""
        params, earlier = self._params(), self._learnt
        if params["optimizer"] in linear_fit.EXACT:
            raise SettingsError(f"{params['optimizer']} needs all the rows at once; call fit")
        if earlier is None:
            self._learnt, self._first_params = first(params), params
        elif earlier.is_shared:
            raise SettingsError("this model was loaded with mmap=True, so it cannot learn")
        elif repr(params) != repr(self._first_params):
            self._check(params)
            linear_fit.resume(earlier, params, self._first_params, Job())
            self._first_params = params
            self._changed()
        state = self._fitted
        encoding, schema, rows_learnt = state.encoding, state.encoding.schema, state.rows_learnt
        try:
            yield state
        except BaseException:
            if state.rows_learnt == rows_learnt:
                if isinstance(encoding, OnlineEncoder):
                    encoding.with_schema(schema)
                self._learnt, state.encoding = earlier, encoding
            self._changed()
            raise

    def _take_classes(self, names: list[str]) -> None:
        classes = self._classes
        assert classes is not None
        count = len(classes)
        classes.add(names, "y")
        if len(classes) > count:
            self._changed()

    def _take_ahead(self, labels: tuple[Any, ...]) -> None:
        if labels:
            names = {label: name for name, label in self._labels.items()}  # so True finds y's 1
            ahead = {names.get(y) or self._class_name(y): targets.unboxed(y) for y in labels}
            self._labels = ahead | {**self._labels}
            self._take_classes(list(ahead))

    def _stretches(self, labels: Any, n_rows: int, job: Job) -> Iterator[tuple[int, int, Floats]]:
        """Stretches of rows, each with the labels of all rows, once its new classes have joined.

        Classes come as codes and names. The caller holds the guard as it draws a stretch.
        """
        if (classes := self._classes) is None:
            yield 0, n_rows, labels
            return
        self._take_ahead(job.classes)
        joining = classes.arrivals(*labels)
        for first, end in pairwise(sorted({0, *joining, n_rows})):
            self._take_classes(joining.get(first, []))
            yield first, end, classes.numbered(*labels)

    def learn_one(self, x: Row, y: Any = None, w: float = 1.0) -> None:
        """Learn one row: a dict, a line of VW text, a text, or a row of a matrix.

        `w` is its weight. A bad row raises `BadRowError`, and changes nothing.
        """
        if (server := self._server) is None or server.learn(x, y, w) is NotImplemented:
            self._learn_slowly(x, y, w)

    def _learn_slowly(self, x: Any, y: Any, w: Any) -> None:
        is_dict = hasattr(x := named(x), "items") and not is_sparse(x)
        if self._learnt is None and not (is_dict or self._is_line(x)):
            return super().learn_one(x, y, w)
        is_spelt = False  # whether the label is text from the line, as a file would have it
        if self._is_line(x):
            is_spelt = y is None
            x, label, weight = online.split_line(x, not (s := self._server) or s.wants_names)
            y = label if is_spelt else y
            w = w if weight is None else w * targets.as_number(weight, "the weight")
            if not self._classifies:
                y = targets.as_number(y, "y")
        x = self._as_row(x)
        if (server := self._server) is not None and server.learn(x, y, w) is None:
            return
        w = targets.as_weights([w], 1)[0]

        def first(params: dict[str, Any]) -> LinearState:
            is_hashed = isinstance(x, Batch)
            label = free_name("label", [] if is_hashed else list(map(str, x.keys())))
            schema = online.first_schema(label, None, is_hashed)
            return self._open_state(params, schema, online.bits_for(x))

        with self.lock.changing(), self._learning(first) as state:
            if not isinstance(x, Batch):
                if isinstance(state.encoding, OnlineEncoder):
                    state.encoding.take_keys(x)
                state.encoding.rows.encode_one(x)
            if isinstance(state.target, Classes):
                y = self._known_label(y, is_spelt)
            else:
                y = targets.quantities([y])
                online.check_labels(online.target_of(state), y)
                y = float(y[0])
            state.ready_engine()  # for any new column of dates
            refusal = self._serving().learn(x, y, w, True)
            assert refusal is None, "the model was made ready for this row"
            state.name_index.make_room(state.weights)

    def _known_label(self, y: Any, is_spelt: bool = False) -> Any:
        """Make y a class if it is none, and give the label by which the server knows it."""
        name, classes = self._class_name(y), self._classes
        assert classes is not None
        count = len(classes)
        self._take_classes([name])
        if len(classes) > count:
            self._labels = {**self._labels, **({} if is_spelt else {name: targets.unboxed(y)})}
        numbers, number = self._serving().numbers, explaining.class_number(classes, name)
        if type(y) is str and len(numbers) < 3 * len(classes):
            numbers[y] = number  # as for "1", where the class is 1
        return next(label for label, known in numbers.items() if known == number)

    def _is_line(self, x: Any) -> bool:
        if not isinstance(x, str):
            return False
        if self._learnt is None:
            return bool(online.VW_LINE.match(x))
        return self._learnt.encoding.schema.fields[:1] == online.HASHED

    def _as_row(self, x: Any) -> Any:
        """A dict; or a batch of one row, where the model's features come hashed."""
        if isinstance(x, Batch):
            return x
        if self._is_line(x):
            return online.split_line(x)[0]
        fields = self._schema.fields if self._learnt else ()
        if isinstance(x, str):
            if len(names := self._schema.names() if fields else ["text"]) != 1:
                raise BadRowError("this model learnt from a table, so give it a dict, not a string")
            return {names[0]: x}
        is_hashed = fields[:1] == online.HASHED
        if hasattr(x := named(x), "items") and not is_sparse(x):
            if is_hashed:
                raise BadRowError("this model takes VW text or rows of a matrix, not dicts")
            return x
        shape = np.shape(x)
        width = self._width or len(fields)
        by_index = is_hashed or [field.kind for field in fields[:1]] == ["pairs"]
        if not shape or shape[:-1] not in ((), (1,)):
            raise BadRowError(f"expected one row, such as a dict, found {type(x).__name__}")
        if shape[-1] != width and (self._width or not by_index):
            raise BadRowError(f"expected a row of {width:,} values, found {shape[-1]:,}")
        if by_index:
            matrix = x if is_sparse(x) and len(shape) == 2 else targets.one_row_matrix(x)
            rows = MatrixRows(as_matrix(matrix), 0, 1)
            if (batch := rows.features(online.matrix_seed(self._schema))) is None:
                check_values(rows)
            return batch
        x = x.toarray() if is_sparse(x) else x
        values = x.ravel().tolist() if isinstance(x, np.ndarray) else x
        names = InputSpec(self._schema, self._width, is_open=self._is_open()).by_position()
        return dict(zip(names, values, strict=True))

    def _one(self, method: str, x: Any, untaught: Any) -> Any:
        """A prediction for a row that is no dict, or while another thread changes the model."""
        if server := self._server:
            x = self._as_row(x)
            if (found := getattr(server, method)(x)) is not NotImplemented:
                return found
        with self.lock.reading():
            if self._learnt is None:
                return untaught
            return getattr(self._serving(), method)(self._as_row(x), True)

    def predict_one(self, x: Row) -> Any:
        """The prediction for one row. Until something has been learnt, a classifier gives None
        and a regressor 0."""
        if (server := self._server) is None or (found := server.predict(x)) is NotImplemented:
            return self._one("predict", x, None if self._classifies else 0.0)
        return found

    def partial_fit(
        self, X: Any, y: Any = None, classes: Any = None, sample_weight: Any = None, **options: Any
    ) -> Self:
        """Learn these rows once, in order. If X is in memory and has a bad row, none is learnt.

        X and `options` are as for `fit`. `classes` is never needed, but may name some ahead.
        """
        known = server.numbers if (server := self._server) else {}
        ahead = [] if classes is None else [label for label in classes if label not in known]
        is_one_row = _is_one_row(X, self._width) and np.shape(y) == (1,)
        if is_one_row and sample_weight is None and not (options or ahead):
            self.learn_one(X, np.asarray(y).item())
            return self
        return super().partial_fit(X, y, ahead, sample_weight, **options)

    def _learn_source(self, source: Source, job: Job) -> None:
        rows = source.first if isinstance(source, MemorySource) and not source.is_stream else None
        is_quick = isinstance(rows, Matrix) and rows.kind and not source.options.skip_bad_rows
        if is_quick and self._learn_matrix(source, rows, job):
            return
        size = rows_per_block(self._classes if self._learnt else None)
        if rows is not None and rows.n_rows > min(size, block_rows(rows)):
            self._check_all(source, job, size)
        for block in source.map(lambda block: block, size):
            with self.lock.changing(), self._learning_from(block, job) as state:
                self._learn_block(state, block, job)

    def _check_all(self, source: Source, job: Job, size: int) -> None:
        """Raise if any row is bad. A stand-in takes the new columns."""
        with self.lock.reading():
            state = self._learnt and online.stand_in(self._learnt)
        for block in source.map(lambda block: block, size):
            state = state or self._first_state(block, job, self._params())
            online.name_roles(state, job)
            online.checked(state, block, job.weight)

    @contextmanager
    def _learning_from(self, block: Block, job: Job) -> Iterator[LinearState]:
        with self._learning(lambda params: self._first_state(block, job, params)) as state:
            if online.name_roles(state, job):
                self._changed()
            yield state

    def _first_state(self, block: Block, job: Job, params: dict[str, Any]) -> LinearState:
        roles = {role: name for name, role in block.header.kinds.items()}
        label, weight = label_of(Sample([block]), job.label), job.weight or roles.get("weight")
        schema = online.first_schema(label, weight, block.batch is not None, block.header.named)
        bits = online.bits_for_width(self._width) if self._width else linear_fit.MOST_BITS
        return self._open_state(params, schema, bits)

    def _learn_block(self, state: LinearState, block: Block, job: Job) -> None:
        batch, labels, weights = online.checked(state, block, job.weight)
        is_unlabelled = labels[0] < 0 if isinstance(state.target, Classes) else np.isnan(labels)
        if is_unlabelled.all() and not state.rows_learnt:
            raise DataError(f"{block.source}: it has no row with a label")
        counted = np.flatnonzero(weights > 0)
        if len(counted) < len(weights):  # the others must stay out of the running moments too
            block.rows, batch = block.rows[counted], taken(batch, counted)
        if isinstance(state.encoding, OnlineEncoder):
            batch = state.encoding.encode(block, learning=True)
        if state.engine:
            state.ready_engine()  # for any new column of dates
        for first, end, numbers in self._stretches(labels, len(weights), job):
            some = np.arange(*counted.searchsorted([first, end]))
            part = batch if len(some) == len(batch) else taken(batch, some)
            self._serving().learn_batch(part, numbers[counted[some]], weights[counted[some]])
        if self.names:
            state.see(block, is_online=True)

    def _learn_matrix(self, source: Any, rows: Any, job: Job) -> bool:
        """False if the matrix must be learnt as a table."""
        extras = source.part.head[0].extras
        labels, weights = extras[job.label or ""], extras.get(job.weight or "")
        if weights is not None and not weights.all():
            return False
        step = block_rows(rows)
        for first in range(0, rows.n_rows, step):
            check_values(MatrixRows(rows.matrix, first, first + step), first)
        with self.lock.changing():
            is_new = self._learnt is None
            block: Any = source.part.first_rows() if is_new else None
            with self._learning(lambda params: self._first_state(block, job, params)) as state:
                if block is not None and isinstance(state.encoding, OnlineEncoder):
                    state.encoding.take_columns(block)
                if online.matrix_layout(state, self._width) is None:
                    self._learnt = None if is_new else state
                    return False
                if isinstance(state.target, Classes):
                    codes, found = targets.class_codes(labels)
                    labels = codes, list(map(str, found))
                else:
                    online.check_labels(online.target_of(state), labels)
                steps = self._steps(rows, labels, weights, job)
                rows_left = next(steps)
        while rows_left:
            with self.lock.changing():
                rows_left = self._learnt is state and next(steps)  # `fit` may have replaced it
        return True

    def _steps(self, rows: Matrix, labels: Any, weights: Any, job: Job) -> Iterator[int]:
        """Learn some rows for each item, which is the number that are left."""
        for start, stop, numbers in self._stretches(labels, rows.n_rows, job):
            step = min(block_rows(rows), self._block_rows())
            for first in range(start, stop, step):
                end = min(first + step, stop)
                some_weights = None if weights is None else weights[first:end]
                self._process(rows, first, end, numbers[first:end], some_weights)
                self._fitted.name_index.make_room(self._fitted.weights)
                yield rows.n_rows - end

    def _process(self, rows: Matrix, first: int, end: int, *labelled: Any) -> Any:
        if rows.is_wide or isinstance(rows.matrix, np.ndarray):
            values = MatrixRows(rows.matrix, first, end)
        else:
            values = MatrixRows(rows.dense(slice(first, end)), 0, end - first)
        if not labelled:
            check_values(values, first)
        if (scores := self._serving().process_matrix(values, *labelled)) is None:
            raise BadRowError(f"X:row {first + 1} or later: a number is too large for its column")
        return scores

    def _scores(self, X: Any, **reading: Any) -> Iterator[Any]:
        """The raw scores of some rows at a time, a column for each output."""
        self._require_fitted()
        if not reading and (isinstance(X, np.ndarray) or is_sparse(X)):
            rows = in_memory(X)
            if isinstance(rows, Matrix) and rows.kind and rows.n_rows:
                SourceFactory(self).known.fit(rows)
                with self.lock.reading():
                    is_quick = self._serving().takes_matrices
                if is_quick:
                    step = min(block_rows(rows), self._block_rows())
                    for first in range(0, rows.n_rows, step):
                        with self.lock.reading():
                            scores = self._process(rows, first, first + step)
                        yield scores
                    return
        state = self._fitted
        yield from self._map(X, lambda block: state.scores(state.encoding.encode(block)), **reading)

    def _predicted(self, X: Any, **reading: Any) -> Iterator[Floats]:
        return (self._fitted.predictions(scores) for scores in self._scores(X, **reading))


class ServingClassifier(ServingModel, Classifier):
    def predict_proba_one(self, x: Row) -> dict[Any, float]:
        """The probability of each class for one row; empty until something has been learnt."""
        if (server := self._server) is None or (found := server.predict_proba(x)) is NotImplemented:
            found = self._one("predict_proba", x, {})
        return found  # type: ignore[no-any-return]


def _is_one_row(X: Any, width: int | None) -> bool:
    return (isinstance(X, np.ndarray) or is_sparse(X)) and X.shape == (1, width)
