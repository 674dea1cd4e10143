"""scikit-learn's and river's interfaces, for any model that learns a label from a table."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from copy import deepcopy
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from streamlearn.errors import DataError, NotFittedError, SettingsError, not_fitted
from streamlearn.files import StrPath
from streamlearn.io.block import Block, Floats
from streamlearn.io.memory import forms as inputs
from streamlearn.io.memory import labels as targets
from streamlearn.io.memory.containers import Matrix, batch_of_one
from streamlearn.io.options import ReadOptions
from streamlearn.io.schema import Schema
from streamlearn.io.source import Source
from streamlearn.models.base.distributed_sources import refuse_client, source_factory
from streamlearn.models.base.fit_warnings import WORSE, fit_warnings
from streamlearn.models.base.sources import SourceFactory
from streamlearn.models.base.supervised import TableModel
from streamlearn.training.job import Callbacks, Job, Progress, Summary

Row = Any  # a dict, a line of VW text, a text, or a row of a matrix


class Predictor(TableModel):
    """A subclass supplies `TableModel`'s four members, `_learn_source` and `_is_open`.

    Its `_schema` raises `NotFittedError` until it has learnt, and `_fit_source` must assign new
    attributes, and leave the objects in the old ones as they are, unless it is warm-started.
    """

    summary_: Summary
    _supervised = True  # for river
    _width: int | None = None  # of the matrix that it learnt from
    _labels: Mapping[str, Any] = {}  # by class name, as the user gave them

    def _store(self, given: dict[str, Any]) -> None:
        """Keep the parameters among a constructor's `locals()`."""
        vars(self).update({name: given[name] for name in self._defaults()})

    def _learn_source(self, source: Source, job: Job) -> None:
        """One more pass, in order. Make each change within `self.lock.changing()`."""
        raise NotImplementedError

    def _expected(self) -> list[str]:
        """The columns that the parameters name."""
        return []

    def _is_open(self) -> bool:
        """Whether columns may still join."""
        raise NotImplementedError

    def _takes_features(self, rows: Matrix) -> bool:
        """Whether the first matrix is taken as features by index, or else as a table."""
        return rows.is_wide

    def _changed(self) -> None:
        """Drop whatever was worked out from the state or the parameters."""

    def _ranking(self) -> tuple[list[int], list[Any]]:
        """The classes' numbers and labels, in the order of `classes_`."""
        if not (classes := self._classes):
            return [], []
        order = classes.order()
        each = zip(order, classes.values().tolist(), strict=True)
        labels = {k: self._labels.get(classes.names[k], value) for k, value in each}
        if all(isinstance(label, str) for label in labels.values()):
            order = sorted(order, key=labels.__getitem__)
        return order, [labels[k] for k in order]

    def _class_name(self, label: Any) -> str:
        """Labels that Python takes for equal, as it does 1 and True, are one class."""
        name = targets.label_name(label)
        twin = {"1": "true", "true": "1", "0": "false", "false": "0"}.get(name)
        classes = self._classes if twin and self.__sklearn_is_fitted__() else None
        return (
            twin
            if twin and classes and twin in classes.names and name not in classes.names
            else name
        )

    def set_params(self, **params: Any) -> Self:
        with self.lock.changing():
            self._changed()
            return super().set_params(**params)

    def _label_column(self, y: Any) -> Any:
        """y as a column of a table."""
        raise NotImplementedError

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        label: str | None = None,
        weight: str | None = None,
        relabel: Mapping[Any, Any] | None = None,
        valid: Any = None,
        schema_from: Any = None,
        client: Any = None,
        shards: int | None = None,
        temp_dir: StrPath | None = None,
        progress: Callable[[Progress], object] | None = None,
        **reading: Any,
    ) -> Self:
        """Learn a new model, as `streamlearn train` does. Until then, the old one serves.

        X is a matrix, a data frame, a list of dicts or of strings, a path, several paths, a binary
        file, an Arrow stream, or an iterable of rows, of batches or of (x, y) pairs. Without y,
        `label` and `weight` name columns. `relabel` renames classes, as `{"Y": "yes"}` does.
        `valid` holds rows to stop on, instead of a holdout: a source like X, or (X, y). `reading`
        takes the fields of `ReadOptions`, such as `separator` and `skip_bad_rows`. Afterwards,
        `summary_` holds the counts and the held-out figures. `schema_from`, a model or its path,
        gives the columns, their encoding and the label, so that the two models can be merged.

        With `client`, a Dask cluster does the work. X is then paths, globs or a Dask DataFrame,
        which is cut into `shards`; by default, one for each thread of the workers.
        """
        is_warm = getattr(self, "warm_start", False) and self.__sklearn_is_fitted__()
        new = deepcopy(self) if is_warm else type(self)(**self.get_params())
        if schema_from is not None:
            from streamlearn.models.base.shared_schema import take_schema

            take_schema(new, schema_from)
        with ExitStack() as stack:
            options = ReadOptions.for_call(self.fit, reading)
            feed = source_factory(client, shards, stack, new, label, weight, options)
            source = feed.source(X, y, sample_weight)
            if sample_weight is not None and client is None and not np.asarray(sample_weight).any():
                raise DataError("sample_weight: every weight is zero, so there is nothing to learn")
            tests = None
            if valid is not None:
                tests = feed.source(*valid) if inputs.is_pair(valid) else feed.source(valid)
            if relabel:
                new._relabel([source, *filter(None, [tests])], feed.label, relabel)
            try:
                job = Job(feed.label, feed.weight, tests, temp_dir, Callbacks(progress))
                new.summary_ = new._fit(source, job)
            except KeyboardInterrupt:
                if new.__sklearn_is_fitted__() and (is_warm or not self.__sklearn_is_fitted__()):
                    self._become(new)
                raise
        self._become(new)
        for doubt in fit_warnings(self, self.summary_):
            if WORSE in doubt:  # the others are common, and plain from the figures
                warnings.warn(doubt, stacklevel=2)
        return self

    def _become(self, new: Self) -> None:
        with self.lock.changing():
            self._changed()
            mine, params = vars(self), self.get_params()
            learnt: dict[str, Any] = {"_width": None, "_labels": {}} | vars(new) | params
            mine.update(learnt, lock=self.lock)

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
        """Learn these rows once, in order. X is as for `fit`; `classes` is never needed."""
        feed = SourceFactory(self, label, weight, ReadOptions.for_call(self.partial_fit, reading))
        try:
            source = feed.source(X, y, sample_weight)
            ahead = () if classes is None else tuple(classes)
            self._learn_source(source, Job(feed.label, feed.weight, classes=ahead))
        finally:
            if not self.__sklearn_is_fitted__():
                self._width, self._labels = None, {}
        return self

    def learn_one(self, x: Row, y: Any = None, w: float = 1.0) -> None:
        """Learn one row, with the weight `w`."""
        labels, weights = None if y is None else [y], None if w == 1 else [w]
        self.partial_fit(batch_of_one(x), labels, sample_weight=weights)

    def _map(self, X: Any, function: Callable[[Block], Any], **reading: Any) -> Iterator[Any]:
        """The function of each block, which sees the model between two changes."""
        self._require_fitted()
        refuse_client(reading)

        def guarded(block: Block) -> Any:
            with self.lock.reading():
                self._schema.align(block)
                return function(block)

        options = ReadOptions(**reading)
        return (
            SourceFactory(self, None, None, options)
            .source(X, learning=False)
            .map(guarded, self._block_rows())
        )

    def _predicted(self, X: Any, **reading: Any) -> Iterator[Floats]:
        """`_predictions` for some rows at a time."""
        return self._map(X, self._predictions, **reading)

    def _present(self) -> Self:
        """A twin for one long call, which a `fit` in another thread cannot pull from under it."""
        self._require_fitted()
        twin = type(self).__new__(type(self))
        with self.lock.reading():
            vars(twin).update(vars(self))
        return twin

    def _not_fitted(self) -> NotFittedError:
        return not_fitted(f"this {type(self).__name__} has not learnt anything yet")

    def _require_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise self._not_fitted()

    @property
    def schema_(self) -> Schema:
        """What each column was taken to be."""
        return self._schema

    @property
    def n_features_in_(self) -> int:
        return self._width or len(self._schema.fields)

    @property
    def feature_names_in_(self) -> NDArray[Any]:
        if self._width or self._schema.names("hashed"):
            raise AttributeError("this model's columns have no names")
        return np.array([field.name for field in self._schema.fields], object)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_schema")

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import InputTags, Tags, TargetTags

        accepted = InputTags(sparse=True, categorical=True, string=True, allow_nan=True)
        return Tags(None, TargetTags(required=True), input_tags=accepted)

    def __reduce__(self) -> tuple[Any, ...]:
        """A model file has only plain labels, where these may be dates or members of an enum."""
        with self.lock.steady():
            return *super().__reduce__(), {"_labels": self._class_labels()}

    def _class_labels(self) -> dict[str, Any]:
        """Without those that came only with bad rows."""
        names = classes.names if (classes := getattr(self, "_classes", None)) else []
        return {name: self._labels[name] for name in names if name in self._labels}

    def _notes(self) -> dict[str, Any]:
        labels = {name: targets.storable(label) for name, label in self._class_labels().items()}
        return {"_width": self._width, "_labels": labels}


class Classifier(Predictor):
    def _label_column(self, y: Any) -> Any:
        codes, found = targets.class_codes(y)
        names = list(map(self._class_name, found))
        if not self._labels.keys() >= set(names):
            with self.lock.steady():
                self._labels = dict(zip(names[::-1], found[::-1], strict=True)) | {**self._labels}
        return (
            y
            if names == list(map(str, found)) and y.dtype.kind in "iu"
            else np.array(names, object)[codes]
        )

    @property
    def classes_(self) -> NDArray[Any]:
        with self.lock.reading():
            return targets.label_array(self._ranking()[1])

    def _by_class(self, parts: Iterable[Floats], absent: float) -> Floats:
        """A column for each class. Parts that came before a class did are `absent` there."""
        parts = list(parts)
        with self.lock.reading():
            order = self._ranking()[0]
        for index, part in enumerate(parts):
            if late := len(order) - part.shape[1]:
                parts[index] = np.pad(part, [(0, 0), (0, late)], constant_values=absent)
        whole = parts[0] if len(parts) == 1 else np.concatenate(parts)
        return whole if order == sorted(order) else whole.take(order, axis=1)

    def predict_proba(self, X: Any, **reading: Any) -> Floats:
        """A probability for each row and each of `classes_`. X and `reading` are as for `fit`."""
        model = self._present()
        if inputs.is_empty(X):
            return np.empty((0, len(model.classes_)))
        return model._by_class(model._predicted(X, **reading), 0.0)

    def predict_log_proba(self, X: Any, **reading: Any) -> Floats:
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X, **reading))

    def predict(self, X: Any, **reading: Any) -> NDArray[Any]:
        """The likeliest class of each row."""
        model, chosen = self._present(), []
        if inputs.is_empty(X):
            return model.classes_[:0]
        for part in model._predicted(X, **reading):
            with self.lock.reading():
                order, labels = model._ranking()
            known = [rank for rank, number in enumerate(order) if number < part.shape[1]]
            likeliest = part.take([order[rank] for rank in known], axis=1).argmax(axis=1)
            chosen.append(targets.label_array(labels)[known][likeliest])
        return np.concatenate(chosen)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy."""
        predicted = self.predict(X)
        right = predicted == targets.as_vector(y, len(predicted))
        return float(np.average(right, weights=sample_weight))

    def predict_proba_one(self, x: Row) -> dict[Any, float]:
        """The probability of each class; empty until something has been learnt."""
        if not self.__sklearn_is_fitted__():
            return {}
        with self.lock.steady():
            shares = self.predict_proba(batch_of_one(x))[0].tolist()
            return dict(zip(self.classes_.tolist(), shares, strict=True))

    def predict_one(self, x: Row) -> Any:
        """The likeliest class; None until something has been learnt."""
        probabilities = self.predict_proba_one(x)
        return max(probabilities, key=probabilities.__getitem__, default=None)

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags

        tags = super().__sklearn_tags__()
        tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags()
        return tags


class Regressor(Predictor):
    def _relabel(self, *_: Any, **__: Any) -> None:
        raise SettingsError("relabel renames classes, and a regression has none")

    def _label_column(self, y: Any) -> Any:
        return targets.quantities(y)

    def predict(self, X: Any, **reading: Any) -> Floats:
        """A value for each row. X and `reading` are as for `fit`."""
        model = self._present()
        return np.concatenate(
            [np.empty(0), *(() if inputs.is_empty(X) else model._predicted(X, **reading))]
        )

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R², the share of the variance of y that the predictions explain."""
        predicted = self.predict(X)
        y = targets.quantities(targets.as_vector(y, len(predicted)))
        error = np.average((y - predicted) ** 2, weights=sample_weight)
        spread = np.average((y - np.average(y, weights=sample_weight)) ** 2, weights=sample_weight)
        return float(1 - error / spread) if spread else float(error == 0)

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import RegressorTags

        tags = super().__sklearn_tags__()
        tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags()
        return tags
