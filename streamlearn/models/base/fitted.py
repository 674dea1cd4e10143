"""What a fitted model of a table knows of its input, and how it predicts."""

from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from streamlearn.io.block import Block
from streamlearn.io.memory.containers import Matrix, batch_of_one, in_memory, is_sparse
from streamlearn.io.memory.input_spec import InputSpec
from streamlearn.io.memory.labels import label_name
from streamlearn.io.memory.source import block_rows
from streamlearn.io.options import ReadOptions
from streamlearn.io.output import Column
from streamlearn.io.schema import Schema
from streamlearn.models.base.columns import declared_columns
from streamlearn.models.base.interop import Interoperable
from streamlearn.models.base.rows import Row, as_row
from streamlearn.models.base.saving import SavedLearner
from streamlearn.models.base.sources import SourceFactory, refuse_client
from streamlearn.training.checkpoint import Checkpoint
from streamlearn.training.learner import Learner


class FittedTable(SavedLearner, Interoperable):
    """The half of `TableEstimator` that changes no learner."""

    is_supervised: ClassVar[bool] = True

    def hashes_matrix(self, rows: Matrix) -> bool:
        """Return whether a new model takes a matrix as features by index, and not as a table."""
        return rows.is_wide

    def class_name(self, label: Any) -> str:
        """Return the name of a label's class. 1 and True are one class, as Python equates them."""
        name = label_name(label)
        if self.learner_ and name not in (labels := self.learner_.target.labels):
            # Earlier releases put NA in quotes, and dropped the last zeros of a decimal.
            earlier = f'"{name}"', name.rstrip("0").rstrip(".")
            name = next((each for each in earlier if labels.get(each) == label), name)
        twin = {"1": "true", "true": "1", "0": "false", "false": "0"}.get(name)
        known = self.learner_.target.names if twin and self.learner_ else []
        return twin if twin in known and name not in known else name

    def named_columns(self) -> list[str]:
        """Return the columns that the parameters name, which the input must have."""
        return declared_columns(vars(self))

    def input_spec(self, *also_expected: str) -> InputSpec:
        """Return what the model knows of its input."""
        learner, name = self.learner_, type(self).__name__
        expected = [*self.named_columns(), *also_expected]
        if learner is None:
            return InputSpec(None, None, name, expected)
        encoder = learner.encoder
        return InputSpec(encoder.schema, learner.matrix_width, name, expected, encoder.is_online)

    @property
    def learner(self) -> Any:
        """The fitted learner. A long call holds on to it, so `fit` cannot replace it midway."""
        if (learner := self.learner_) is None:
            raise self.not_fitted_error()
        return learner

    @property
    def schema_(self) -> Schema:
        """What each column was taken to be."""
        return self.learner.encoder.schema  # type: ignore[no-any-return]

    @property
    def checkpoint_(self) -> Checkpoint | None:
        """The place in its input at which `streamlearn train` saved it."""
        return self.learner.checkpoint  # type: ignore[no-any-return]

    @property
    def n_features_in_(self) -> int:
        """The number of input columns."""
        return self.learner.matrix_width or len(self.schema_.fields)

    @property
    def feature_names_in_(self) -> NDArray[Any]:
        """The names of the input columns, if they had any."""
        if self.learner.matrix_width or self.schema_.names("hashed"):
            raise AttributeError("this model's columns have no names")
        return np.array([field.name for field in self.schema_.fields], object)

    def map_blocks(
        self, learner: Learner, X: Any, function: Callable[[Block], Any], **reading: Any
    ) -> Iterator[Any]:
        """Yield the function of each block of X. It sees the learner between two changes."""

        def locked(block: Block) -> Any:
            with self.lock.reading():
                learner.check_columns(block)
                return function(block)

        refuse_client(reading)
        source = SourceFactory(self, options=ReadOptions(**reading)).source(X, learning=False)
        return source.map(locked, learner.target.block_rows)

    def as_matrix(self, X: Any) -> Matrix | None:
        """Return X if it is a matrix of numbers, with its columns named as the model's are."""
        if not (isinstance(X, np.ndarray) or is_sparse(X)):
            return None
        rows = in_memory(X)
        if not (isinstance(rows, Matrix) and rows.kind and rows.n_rows):
            return None
        self.input_spec().fit(rows)
        return rows

    def iter_scores(self, learner: Learner, X: Any, **reading: Any) -> Iterator[Any]:
        """Yield the learner's raw scores for some rows of X at a time."""
        rows = None if reading else self.as_matrix(X)
        with self.lock.reading():
            is_direct = rows is not None and learner.takes_matrix(rows)
        if rows is None or not is_direct:
            encode = learner.encoder.encode
            yield from self.map_blocks(learner, X, lambda b: learner.scores(encode(b)), **reading)
            return
        step = min(block_rows(rows), learner.target.block_rows)
        for first in range(0, rows.n_rows, step):
            with self.lock.reading():
                scores = learner.matrix_scores(rows, first, min(first + step, rows.n_rows))
            yield scores

    def predict_block(self, block: Block) -> dict[str, Column]:
        """Return the columns that `streamlearn predict` writes. The caller holds the lock."""
        learner = self.learner
        learner.check_columns(block)
        return learner.target.columns(learner.predict(learner.encoder.encode(block)))  # type: ignore[no-any-return]

    def serve(self, method: str, x: Row, if_unfitted: Any) -> Any:
        """Answer a one-row call that the server has given up on, or that came before it was made.

        Returns NotImplemented if the row needs the batch methods.
        """
        learner = self.learner_
        if learner and learner.server and (row := as_row(learner, x)) is not x:
            found = getattr(learner.server, method)(row, self.lock)
            if found is not NotImplemented:
                return found
        with self.lock.reading():
            if (learner := self.learner_) is None:
                return if_unfitted
            return getattr(learner.get_server(), method)(as_row(learner, x), None)

    def predict_one(self, x: Row) -> Any:
        """Predict for one row, in about a microsecond for most models.

        Parameters
        ----------
        x : dict, str or array-like
            A dict, a line of VW text, a text, or a row of a matrix.

        Returns
        -------
        label or float
            The likeliest class, or the predicted value. Until something has been learnt, a
            classifier gives None and a regressor 0.
        """
        learner, found = self.learner_, NotImplemented
        if learner is not None and (server := learner.server) is not None:
            found = server.predict(x, self.lock)
        if found is NotImplemented:
            found = self.serve("predict", x, None if self.is_classifier else 0.0)
        return self.predict(batch_of_one(x)).tolist()[0] if found is NotImplemented else found

    def predict(self, X: Any, **reading: Any) -> NDArray[Any]:
        raise NotImplementedError

    def __sklearn_is_fitted__(self) -> bool:
        return self.learner_ is not None
