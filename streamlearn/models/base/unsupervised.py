"""The bases of online estimators that learn without labels."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any, Self

import numpy as np

from streamlearn.errors import DataError, SettingsError
from streamlearn.features.dense import DenseEncoder, fit_dense_encoder
from streamlearn.features.targets import Target
from streamlearn.io.memory import forms
from streamlearn.io.memory.containers import Dicts, Matrix, batch_of_one, in_memory, is_sparse
from streamlearn.io.memory.floats import as_floats
from streamlearn.io.memory.labels import as_weights
from streamlearn.io.options import ReadOptions
from streamlearn.io.schema import Sample
from streamlearn.io.source import Source
from streamlearn.messages import option
from streamlearn.models.base.online import OnlineEstimator
from streamlearn.models.base.rows import Row, as_row
from streamlearn.models.base.sources import SourceFactory
from streamlearn.parameters import Names, as_names, parameter, refuse_unknown
from streamlearn.training.job import Callbacks, Job, Summary
from streamlearn.training.learner import Learner, Params, Setup

_FLOATS = np.dtype(np.float64), np.dtype(np.float32)
_NO_ROLES = Job()


class Unlabelled(OnlineEstimator):
    """An online estimator whose rows have no label. A subclass supplies `new_learner`."""

    is_supervised = False
    _supervised = False  # river asks for this

    def find_matrices(self, X: Any, ignore: Any = None) -> tuple[Any, Iterator[Any] | None]:
        """Return X and, if it is to be learnt by `learn_matrices` and not as a table, those."""
        return X, None

    def learn_matrices(self, X: Any, matrices: Iterator[Any], weights: Any, online: bool) -> None:
        raise NotImplementedError

    def partial_fit(  # type: ignore[override]
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        weight: str | None = None,
        ignore: Sequence[str] = (),
        progress: Any = None,
        **reading: Any,
    ) -> Self:
        """Learn these rows once, in order. If X is in memory and has a bad row, none is learnt.

        Parameters
        ----------
        X : table
            Rows in any form that `fit` takes.
        y : ignored
        sample_weight : array-like of shape (n_rows,), optional
            How many times each row counts, unless that is a column of X.
        weight : str, optional
            The column of X that holds the weights.
        ignore : list of str, optional
            Columns to leave out, if these are the first rows.
        progress : callable, optional
            Is called with a `Progress` after each block of a table.
        **reading
            How to read files, as for `fit`.

        Returns
        -------
        self
        """
        X, matrices = self.find_matrices(X, ignore)
        if matrices is not None:
            refuse_table_options({"weight": weight, **reading})
            self.learn_matrices(X, matrices, sample_weight, online=True)
            return self
        sources = SourceFactory(self, None, weight, ReadOptions.for_call(self.partial_fit, reading))
        source = sources.source(X, None, sample_weight)
        self.learn_source(
            source, sources.job(ignore=as_names(ignore), callbacks=Callbacks(progress))
        )
        return self

    def learn_one(self, x: Row, w: float = 1.0) -> None:  # type: ignore[override]
        """Learn one row. A bad row raises `BadRowError`, and changes nothing.

        Parameters
        ----------
        x : dict or array-like
            A dict, or a row of a matrix.
        w : float, default=1
            How many times the row counts.

        Returns
        -------
        None
        """
        learner = self.learner_
        server = learner.server if learner is not None else None
        if server is None or server.learn(x, 0.0, w, self.lock) is NotImplemented:
            self.learn_row_slowly(x, w)

    def learn_row_slowly(self, x: Row, w: float) -> None:
        """Learn a row that the server has given up on, or that came before it was made."""
        learner = self.learner_
        server = learner and learner.server
        if not (learner and server and server.learn(as_row(learner, x), 0, w, self.lock) is None):
            self.partial_fit(batch_of_one(x), sample_weight=None if w == 1 else [w])


class Unsupervised(Unlabelled):
    """An estimator with a `DenseEncoder` and no label.

    Its learner is made by ``learner_class(encoder, target, params, is_online)``, and takes a
    matrix that is already in memory by ``learn_array(matrix, weights)``.

    Attributes
    ----------
    n_features_in_ : int
        The number of columns that it uses.
    feature_names_in_ : ndarray of str
        Their names, if the input had any.
    """

    columns: Sequence[str] | None = parameter(
        Names(),
        "The columns to use.",
        default=None,
        otherwise="all that hold numbers, apart from IDs",
        scope="schema",
    )
    ignore: Sequence[str] | None = parameter(
        Names(), "Columns to leave out.", default=None, scope="run"
    )

    def named_columns(self) -> list[str]:
        return [*as_names(self.columns), *as_names(self.ignore)]

    def hashes_matrix(self, rows: Matrix) -> bool:
        return False

    def new_learner(self, setup: Setup) -> Learner:
        params, job = setup.params, setup.job
        # More rows follow an online start, so a column that is empty so far may yet fill up.
        sample = Sample(setup.sample.blocks, is_start=True) if setup.is_online else setup.sample
        ignore = [*as_names(params["ignore"]), *job.ignore]
        encoder = fit_dense_encoder(sample, params["columns"], ignore, job.weight)
        learner = self._learner_for(encoder, setup.is_online, params)
        learner.matrix_width = job.matrix_width
        return learner

    def _learner_for(self, encoder: DenseEncoder, is_online: bool, params: Params) -> Learner:
        return self.learner_class(encoder, Target(), params, is_online)  # type: ignore[call-arg]

    @property
    def n_features_in_(self) -> int:
        """The number of columns that it uses."""
        return self.learner.matrix_width or self.learner.encoder.width  # type: ignore[no-any-return]

    @property
    def feature_names_in_(self) -> Any:
        """The names of the columns that it uses, if they had any."""
        names = self.learner.encoder.names
        if names is None or self.learner.matrix_width:
            raise AttributeError("this model's columns have no names")
        return np.array(names, object)

    def find_matrices(self, X: Any, ignore: Any = None) -> tuple[Any, Iterator[Any] | None]:
        """Return X and, if its columns go by position and not by name, its matrices.

        Use the X that is returned, since the first batch of a stream has been read.
        """
        learner: Any = self.learner_
        is_floats = type(X) is np.ndarray and X.dtype in _FLOATS
        if (
            is_floats
            and learner
            and not learner.matrix_width
            and X.shape[1:] == (learner.encoder.width,)
        ):
            return X, iter([X])  # for small batches, the checks below take as long as the work
        first = forms.first_or_only(X)
        if isinstance(first, Source) or forms.is_files(first):
            return X, None
        if learner.matrix_width if learner else as_names(ignore) or as_names(self.ignore):
            return X, None  # some of the columns are left out, as they are from a table
        if forms.is_cursor(X) and not (learner and learner.encoder.names is None):
            return X, None  # it has named columns
        rest: Iterator[Any] = iter(())
        if forms.is_stream(X) or forms.are_batches(X):
            rest = (piece for piece in forms.pieces_of(X) if is_sparse(piece) or len(piece))
            if (first := next(rest, None)) is None:
                return X, rest
            X = chain([first], rest)
        else:
            first = X
        is_unnamed = learner is not None and learner.encoder.names is None
        if hasattr(type(first), "columns") and not is_unnamed:
            return X, None
        rows = in_memory(first)
        if rows.is_named and not is_unnamed:
            return X, None
        return X, map(self._matrix_of, chain([rows], map(in_memory, rest)))

    def _matrix_of(self, rows: Any) -> Any:
        if isinstance(rows, Dicts):  # the order of their keys means nothing
            raise DataError("the model's columns have no names, so give rows as lists, not dicts")
        if isinstance(rows, Matrix):
            matrix = rows.matrix if rows.kind else as_floats(rows.matrix, "X")
        else:
            matrix = np.column_stack([as_floats(column, "X") for column in rows.columns])
        if self.learner_ and matrix.shape[1] != (width := self.learner.encoder.width):
            raise DataError(
                f"X has {matrix.shape[1]} features, but {type(self).__name__} is expecting "
                f"{width} features as input"
            )
        return matrix

    def learn_matrices(self, X: Any, matrices: Iterator[Any], weights: Any, online: bool) -> None:
        if weights is not None and forms.is_stream(X):
            raise SettingsError("sample_weight is for rows in memory, and X is a stream")
        for matrix in matrices:
            if not (n_rows := matrix.shape[0]):
                raise DataError("X: it holds no rows")
            checked = None if weights is None else as_weights(weights, n_rows).copy()
            with self.learning(_NO_ROLES, partial(self._start_matrix, matrix, online)) as learner:
                learner.learn_array(matrix, checked)  # type: ignore[attr-defined]
                learner.rows_learnt += n_rows

    def _start_matrix(self, matrix: Any, is_online: bool, params: Params) -> Learner:
        if params["columns"] is not None:
            raise SettingsError(
                f"{option('columns')} needs columns that have names; slice the matrix instead"
            )
        return self._learner_for(DenseEncoder.for_matrix(matrix), is_online, params)

    def fit_in_place(self, X: Any, sample_weight: Any, **options: Any) -> None:
        """As `fit`, for a model that nothing else uses yet. A matrix is read without a table."""
        known = ["weight", "ignore", "schema_from", "client", "shards", "progress"]
        refuse_unknown(options, [*known, *ReadOptions._fields], f"{type(self).__name__}.fit")
        if (origin := options.pop("schema_from", None)) is not None:
            self.take_schema(origin)
        matrices = None
        if options.get("client") is None:
            X, matrices = self.find_matrices(X)
        if matrices is None:
            OnlineEstimator.fit(self, X, None, sample_weight, **options)
            return
        options.pop("progress", None)
        refuse_table_options(options)
        self.learn_matrices(X, matrices, sample_weight, online=False)
        self.summary_ = Summary(self.learner_.rows_learnt if self.learner_ else 0, 0, 1, None, "")

    def learn_row_slowly(self, x: Row, w: float) -> None:
        self.partial_fit(self.batch_of(x), sample_weight=None if w == 1 else [w])

    def batch_of(self, x: Row) -> Any:
        """Return one row as a batch. A Series goes by its labels, if the columns have names."""
        has_labels = hasattr(x, "iloc") and any(isinstance(key, str) for key in x.index)
        has_names = self.learner_ is None or self.learner.encoder.names
        return batch_of_one(x.to_dict() if has_labels and has_names else x)


def refuse_table_options(options: dict[str, Any]) -> None:
    """Raise if any of these keywords is set, since a matrix has no names and needs no parsing."""
    if given := [name for name, value in options.items() if value is not None]:
        raise SettingsError(f"{option(given[0])} applies only to files and tables, not to a matrix")
