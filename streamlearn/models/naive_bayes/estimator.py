"""The public face of naive Bayes."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Self

import numpy as np

from streamlearn._core.bayes_row import OneRow
from streamlearn.features.targets import Classes
from streamlearn.io.block import Block, Floats
from streamlearn.io.memory import labels as targets
from streamlearn.io.memory.containers import Matrix, is_sparse
from streamlearn.io.memory.source import MemorySource
from streamlearn.io.model_file import ModelFile
from streamlearn.io.schema import Schema
from streamlearn.io.source import Source
from streamlearn.models.base.columns import Names, named_columns
from streamlearn.models.base.explaining import Explained, Explainer
from streamlearn.models.base.locking import ReadWriteLock
from streamlearn.models.base.predictor import Classifier, Row
from streamlearn.models.naive_bayes import fit, matrix
from streamlearn.models.naive_bayes.columns import COUNTED
from streamlearn.models.naive_bayes.explaining import BayesExplainer
from streamlearn.models.naive_bayes.online_schema import meet_keys, new_state
from streamlearn.models.naive_bayes.state import BayesState
from streamlearn.training.job import Callbacks, Job, Summary


class NaiveBayes(Explained, Classifier):
    """Naive Bayes in one pass, with a likelihood for each column that suits it.

    Parameters
    ----------
    likelihood : str, default="auto"
        By default numbers are Gaussian, columns of 0 and 1 are Bernoulli, names are categorical,
        and words, lists and sparse counts are multinomial. ``"gaussian"``, ``"multinomial"``,
        ``"bernoulli"``, ``"complement"`` or ``"categorical"`` applies to each column that can
        take it. Try ``"complement"`` for long texts.
    alpha : float, default=0.1
        Added to each count. More makes rare words and names count for less.
    var_smoothing : float, default=1e-9
        This share of a column's own variance is added to its variance in each class. Try 0.01
        where many columns are nearly constant, as pixels are.
    class_prior : "uniform" or dict, optional
        By default each class's share of the rows; for the complement likelihood, uniform.
    half_life : float, optional
        Rows after which a row's weight has halved, to follow drift. By default none is forgotten.
    numeric, categorical, mixed, text, date, lists, ignore : list of str, optional
        Columns whose kind is not to be inferred.
    ngrams : int, default=1
        Text gives runs of up to this many words.
    memory_mb : float, default=256
        For words, names and sparse features. Once they need more, some share their counts.
    names : bool, default=True
        Whether to keep the names of features for `explain`. They are words and cells of the
        training rows, which anyone who has the model can read.
    warm_start : bool, default=False
        Whether `fit` goes on from what has been learnt.

    Examples
    --------
    >>> model = NaiveBayes().fit("examples/customers.csv", label="left")
    >>> model.likelihoods_["monthly_bill"], model.likelihoods_["last_remark"]
    ('gaussian', 'multinomial')
    >>> model = NaiveBayes()
    >>> model.learn_one("win a free prize", "spam")
    >>> model.learn_one("see you at noon", "ham")
    >>> model.predict_one("a free lunch")
    'spam'
    """

    _kind = "naive-bayes"
    _learnt: BayesState | None = None
    likelihood: str
    names: bool
    warm_start: bool

    def __init__(
        self,
        *,
        likelihood: str = "auto",
        alpha: float = 0.1,
        var_smoothing: float = 1e-9,
        class_prior: Mapping[Any, float] | str | None = None,
        half_life: float | None = None,
        numeric: Names = None,
        categorical: Names = None,
        mixed: Names = None,
        text: Names = None,
        date: Names = None,
        lists: Names = None,
        ignore: Names = None,
        ngrams: int = 1,
        memory_mb: float = 256,
        names: bool = True,
        warm_start: bool = False,
    ) -> None:
        self._store(locals())

    @property
    def likelihoods_(self) -> dict[str, str]:
        """The likelihood of each column."""
        state = self._fitted
        with self.lock.reading():
            used = [column for column in state.columns.all if column.field.kind != "ignored"]
            return {c.field.name: state.columns.likelihood_of(c, state.statistics) for c in used}

    def partial_fit(
        self, X: Any, y: Any = None, classes: Any = None, sample_weight: Any = None, **options: Any
    ) -> Self:
        self._learn_rows(X, y, sample_weight, options)
        if classes is not None:
            with self.lock.changing():
                self._take_labels(list(map(targets.unboxed, classes)))
        return self

    def _take_labels(self, labels: list[Any]) -> None:
        self._fitted.add_classes(map(self._class_name, labels), "y")
        self._label_column(targets.label_array(labels))

    def _learn_rows(self, X: Any, y: Any, sample_weight: Any, options: dict[str, Any]) -> None:
        is_new = not (self._learnt or self._expected()) and self.likelihood in ("auto", "gaussian")
        if options or y is None or not (self._takes_directly(X) or (is_new and matrix.is_plain(X))):
            super().partial_fit(X, y, None, sample_weight, **options)
            return
        y = targets.as_vector(y, len(X))
        weights = targets.as_weights(1.0 if sample_weight is None else sample_weight, len(X))
        codes, labels = targets.class_codes(y)
        names, first = list(map(self._class_name, labels)), 0
        if is_new:  # a row that has some weight sets up the columns
            first = int((weights > 0).argmax()) + 1
            super().partial_fit(
                X[:first], y[:first], None, weights[:first] if weights[0] != 1 else None
            )
        if state := self._learnt:
            with self.lock.changing():
                state.configure(self.get_params())
                self._take_labels(labels)
            numbers = state.classes.numbered(np.arange(len(names), dtype=np.int32), names)
            for chosen, rows in matrix.parts(X, first):
                with self.lock.changing():
                    state.learn(rows, numbers.astype(np.int32)[codes[chosen]], weights[chosen])

    def predict_log_proba(self, X: Any, **reading: Any) -> Floats:
        """Finite even where a probability is too small for a float."""
        model = self._present()
        return model._by_class(model._logs(X, **reading), -np.inf)

    def _predicted(self, X: Any, **reading: Any) -> Iterator[Floats]:
        return map(np.exp, self._logs(X, **reading))

    def _logs(self, X: Any, **reading: Any) -> Iterator[Floats]:
        if reading or not self._takes_directly(X):
            yield from self._map(X, self._log_probabilities, **reading)
            return
        for _, rows in matrix.parts(X):
            with self.lock.reading():
                logs = self._fitted.log_probabilities(rows)
            yield logs

    def _takes_directly(self, X: Any) -> bool:
        columns = self._learnt and self._learnt.columns
        if not columns or columns.bags or not self._width == columns.n_numbers == len(columns.all):
            return False
        return matrix.is_plain(X) and X.shape[1] == self._width

    def learn_one(self, x: Row, y: Any = None, w: float = 1.0) -> None:
        if (state := self._learnt) and state.one_row.learn(self.lock, x, y, w):
            return
        with self.lock.changing():
            if state := self._learnt:
                if state.one_row.is_stale:
                    state.configure(self.get_params())
                state.name_index.make_room(state.terms)
                one_row = self._ranked(state)
                if state.columns.is_open and isinstance(x, dict) and one_row.takes(x, y, w):
                    meet_keys(state, {key: value for key, value, _ in one_row.strangers(x)})
                if one_row.learn(None, x, y, w):
                    return
            super().learn_one(x, y, w)

    def predict_proba_one(self, x: Row) -> dict[Any, float]:
        if not (state := self._learnt):
            return {}
        if found := state.one_row.probabilities(self.lock, x, self._labels):
            return found
        with self.lock.reading():
            found = self._ranked(self._fitted).probabilities(None, x, self._labels)
        return found or super().predict_proba_one(x)

    def _ranked(self, state: BayesState) -> OneRow:
        if state.one_row.ranked_for is not self._labels:
            state.one_row.rank(*self._ranking(), self._labels)
        return state.one_row

    @property
    def _fitted(self) -> BayesState:
        if self._learnt is None:
            raise self._not_fitted()
        return self._learnt

    @property
    def _schema(self) -> Schema:
        return self._fitted.columns.layout.schema

    @property
    def _classes(self) -> Classes:
        return self._fitted.classes

    def _explainer(self) -> Explainer:
        return BayesExplainer(self._fitted)

    def _changed(self) -> None:
        if self._learnt:
            self._learnt.one_row.is_stale = True

    def _expected(self) -> list[str]:
        return named_columns(self.get_params())

    def _is_open(self) -> bool:
        return not self._learnt or self._learnt.columns.is_open

    def _takes_features(self, rows: Matrix) -> bool:
        if self.likelihood in COUNTED:
            return rows.is_wide
        return is_sparse(rows.matrix) and self.likelihood != "categorical"

    def _fit_source(self, source: Source, job: Job) -> Summary:
        with self._learning(source, job, is_partial=False) as state:
            state.columns.rename_roles(job.label, job.weight)
            job.callbacks.started(self._schema)
            summary = fit.learn(state, source, job)
            fit.require_rows(state, source, summary)
        return summary

    def _fit_cluster(self, source: Any, job: Job) -> Summary:
        from streamlearn.models.naive_bayes.distributed import fit_cluster

        return fit_cluster(self, source, job)

    def _learn_source(self, source: Source, job: Job) -> None:
        with self._learning(source, job, is_partial=True) as state:
            job = job._replace(callbacks=_Guarding(self.lock))
            rows = source.first if isinstance(source, MemorySource) else None
            if (
                rows
                and rows.kind != "text"
                and not (source.is_stream or source.options.skip_bad_rows)
            ):
                fit.check(state, source, job)
            fit.learn(state, source, job, testing=False)

    @contextmanager
    def _learning(self, source: Source, job: Job, is_partial: bool) -> Iterator[BayesState]:
        """A new state is kept only if it learns something."""
        with self.lock.changing():
            earlier = self._learnt
            if earlier and (is_partial or self.warm_start or not earlier.has_learnt):
                (state := earlier).configure(self.get_params())
            else:
                state = self._learnt = new_state(self.get_params(), source, job, is_partial)
        try:
            yield state
        finally:
            with self.lock.changing():
                if self._learnt is state and not state.has_learnt:
                    self._learnt = None if earlier is state else earlier

    def _log_probabilities(self, block: Block) -> Floats:
        state = self._fitted
        rows = state.columns.checked(block, state.columns.layout.read(block), state.statistics)
        return state.log_probabilities(rows)

    def _predictions(self, block: Block) -> Floats:
        return np.exp(self._log_probabilities(block))

    def _state(self) -> tuple[Any, dict[str, Any]]:
        return self._learnt.saved(self.names) if self._learnt else (None, {})

    def _restore(self, state: Any, file: ModelFile) -> None:
        if state is not None:
            self._learnt = BayesState.restored(state, file)
            self._changed()


class _Guarding(Callbacks):
    def __init__(self, guard: ReadWriteLock) -> None:
        super().__init__()
        self.lock = guard

    def changing(self, rows: int = 0) -> AbstractContextManager[None]:
        return self.lock.changing()
