"""The two kinds of supervised estimator: their targets, and scikit-learn's and river's methods."""

import math
import numbers
from collections.abc import Iterable
from functools import partial
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from streamlearn.errors import SettingsError
from streamlearn.features.row_weights import without_zero_weights
from streamlearn.features.targets import (
    Classes,
    Target,
    anchored_numeric,
    sampled_classes,
    sampled_numeric,
)
from streamlearn.io.block import Block, Floats
from streamlearn.io.memory.containers import batch_of_one
from streamlearn.io.memory.forms import is_empty
from streamlearn.io.memory.labels import (
    as_regression_targets,
    as_vector,
    label_array,
    require_same_order,
)
from streamlearn.io.output import Column
from streamlearn.io.schema import Schema
from streamlearn.messages import folded, option, with_article
from streamlearn.models.base.columns import declared_kinds
from streamlearn.models.base.rows import Row, served_rows
from streamlearn.models.base.table import TableEstimator
from streamlearn.training.learner import Learner, Setup


class Classifier(TableEstimator):
    """An estimator whose learner gives a probability for each class.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted. Of two, a positive score or coefficient speaks for the second.
    positive_class_ : label or None
        Of two classes, the one that metrics, thresholds and explanations are about.
    """

    is_classifier = True
    max_classes: ClassVar[float] = math.inf

    def make_target(self, schema: Schema, setup: Setup) -> Target:
        if setup.is_online:
            return Classes()
        label, declared = schema.label or "", declared_kinds(setup.params)["categorical"]
        is_declared = folded(label) in map(folded, declared)
        only = list(map(self.class_name, setup.job.classes)) if setup.job.only_classes else []
        return sampled_classes(setup.sample, label, setup.source.name, is_declared, only)

    @property
    def classes_(self) -> NDArray[Any]:
        """The labels, in the order of the columns of `predict_proba`."""
        with self.lock.reading():
            return label_array(self.learner.target.ranking()[1])

    @property
    def positive_class_(self) -> Any:
        """The positive class, or None unless there are two. It need not be `classes_[1]`."""
        with self.lock.reading():
            order, labels = (target := self.learner.target).ranking()
            return labels[order.index(target.positive)] if len(order) == 2 else None

    def get_notes(self) -> dict[str, Any]:
        notes, learner = super().get_notes(), self.learner_
        return notes | {"_sides": learner.target.sides} if learner else notes

    def by_class(self, learner: Learner, parts: Iterable[Floats], absent: float) -> Floats:
        """Join the results of blocks, with a column for each of `classes_`.

        Blocks that were scored before another thread added a class are `absent` in its column.
        """
        parts = list(parts)
        with self.lock.reading():
            order = learner.target.ranking()[0]
        for index, part in enumerate(parts):
            if n_late := len(order) - part.shape[1]:
                parts[index] = np.pad(part, [(0, 0), (0, n_late)], constant_values=absent)
        whole = parts[0] if len(parts) == 1 else np.concatenate(parts)
        return whole if order == sorted(order) else whole.take(order, axis=1)

    def predict_proba(self, X: Any, **reading: Any) -> Floats:
        """Predict the probability of each class.

        Parameters
        ----------
        X : table
            Rows in any form that `fit` takes.
        **reading
            How to read files, as for `fit`.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            The columns are in the order of `classes_`.
        """
        learner = self.learner
        if not reading and (served := served_rows(learner, X, self.lock)):
            return served[0]
        if is_empty(X):
            return np.empty((0, len(self.classes_)))
        return self.by_class(learner, map(learner.link, self.iter_scores(learner, X, **reading)), 0)

    def predict_log_proba(self, X: Any, **reading: Any) -> Floats:
        """Predict the logarithm of the probability of each class.

        Parameters
        ----------
        X : table
            Rows in any form that `fit` takes.
        **reading
            How to read files, as for `fit`.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            The columns are in the order of `classes_`.
        """
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X, **reading))

    def predict(self, X: Any, **reading: Any) -> NDArray[Any]:
        """Predict the likeliest class of each row.

        Parameters
        ----------
        X : table
            Rows in any form that `fit` takes.
        **reading
            How to read files, as for `fit`.

        Returns
        -------
        ndarray of shape (n_rows,)
        """
        learner, chosen = self.learner, []
        if not reading and (served := served_rows(learner, X, self.lock)):
            return np.asarray(label_array(served[1]).take(served[0].argmax(axis=1)))
        if is_empty(X):
            return self.classes_[:0]
        for part in map(learner.link, self.iter_scores(learner, X, **reading)):
            with self.lock.reading():
                order, labels = learner.target.ranking()
            known = [rank for rank, number in enumerate(order) if number < part.shape[1]]
            likeliest = part.take([order[rank] for rank in known], axis=1).argmax(axis=1)
            chosen.append(label_array(labels)[known][likeliest])
        return np.concatenate(chosen)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Measure the accuracy.

        Parameters
        ----------
        X : table
            Rows in any form that `fit` takes.
        y : array-like of shape (n_rows,)
            Their true classes.
        sample_weight : array-like of shape (n_rows,), optional
            Each row's importance.

        Returns
        -------
        float
            The share of rows whose likeliest class is the true one.
        """
        require_same_order(X, y=y, sample_weight=sample_weight)
        predicted = self.predict(X)
        return float(np.average(predicted == as_vector(y, len(predicted)), weights=sample_weight))

    def predict_proba_one(self, x: Row) -> dict[Any, float]:
        """Predict the probability of each class for one row.

        Parameters
        ----------
        x : dict, str or array-like
            A dict, a line of VW text, a text, or a row of a matrix.

        Returns
        -------
        dict
            A probability by label. It is empty until something has been learnt.
        """
        learner, found = self.learner_, NotImplemented
        if learner is not None and (server := learner.server) is not None:
            found = server.predict_proba(x, self.lock)
        if found is NotImplemented:
            found = self.serve("predict_proba", x, {})
        if found is NotImplemented:
            with self.lock.steady():
                probabilities = self.predict_proba(batch_of_one(x))[0].tolist()
                return dict(zip(self.classes_.tolist(), probabilities, strict=True))
        return found  # type: ignore[no-any-return]

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags

        tags = super().__sklearn_tags__()
        tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags()
        return tags


class Regressor(TableEstimator):
    """An estimator whose learner gives a number for each row."""

    def make_target(self, schema: Schema, setup: Setup) -> Target:
        if setup.is_online:
            sample = without_zero_weights(setup.sample, schema.weight)
            return anchored_numeric(sample, schema.label or "")
        return sampled_numeric(setup.sample, schema.label or "")

    def predict(self, X: Any, **reading: Any) -> Floats:
        """Predict a value for each row.

        Parameters
        ----------
        X : table
            Rows in any form that `fit` takes.
        **reading
            How to read files, as for `fit`.

        Returns
        -------
        ndarray of shape (n_rows,)
        """
        learner = self.learner
        if not reading and (served := served_rows(learner, X, self.lock)):
            return served[0].ravel()
        parts = () if is_empty(X) else map(learner.link, self.iter_scores(learner, X, **reading))
        return np.concatenate([np.empty(0), *parts])

    def predict_interval(self, X: Any, level: float = 0.9, **reading: Any) -> tuple[Floats, Floats]:
        """Predict a range for each row's label, from the model's errors on rows it had not learnt.

        The intervals are conformal: over rows like those, the share `level` of labels fall inside.
        They are wider where the noise is greater, and follow a model that learns online.

        Parameters
        ----------
        X : table
            Rows in any form that `fit` takes.
        level : float, default=0.9
            The share of labels to cover, between 0 and 1.
        **reading
            How to read files, as for `fit`.

        Returns
        -------
        lower, upper : ndarray of shape (n_rows,)
        """
        learner = self.learner
        check_level(level, "level")
        bounds = partial(_with_bounds, learner, level)
        parts = () if is_empty(X) else self.map_blocks(learner, X, bounds, **reading)
        _, lower, upper = np.concatenate([np.empty((3, 0)), *parts], axis=1)
        return lower, upper

    def predict_interval_block(self, block: Block, level: float) -> dict[str, Column]:
        """As `predict_block`, with the columns of `--interval`."""
        self.learner.check_columns(block)
        columns = _with_bounds(self.learner, level, block)
        return dict(zip(("prediction", "lower", "upper"), columns, strict=True))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Measure R², the share of the variance of y that the predictions explain.

        Parameters
        ----------
        X : table
            Rows in any form that `fit` takes.
        y : array-like of shape (n_rows,)
            Their true values.
        sample_weight : array-like of shape (n_rows,), optional
            Each row's importance.

        Returns
        -------
        float
            1 at best; 0 for a model that always predicts the mean.
        """
        require_same_order(X, y=y, sample_weight=sample_weight)
        predicted = self.predict(X)
        y = as_regression_targets(as_vector(y, len(predicted)))
        error = np.average((y - predicted) ** 2, weights=sample_weight)
        deviations = y - np.average(y, weights=sample_weight)
        variance = np.average(deviations**2, weights=sample_weight)
        return float(1 - error / variance) if variance else float(error == 0)

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import RegressorTags

        tags = super().__sklearn_tags__()
        tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags()
        return tags


def check_level(level: Any, name: str) -> None:
    if not (isinstance(level, numbers.Real) and 0 < float(level) < 1):
        raise SettingsError(f"{option(name)} must be between 0 and 1, such as 0.9, not {level!r}")


def _with_bounds(learner: Any, level: float, block: Block) -> Floats:
    """Return three rows: the predictions, and the lower and upper ends of their intervals."""
    predictions = learner.predict(batch := learner.encoder.encode(block))
    half = learner.half_widths(batch, predictions, float(level))
    least = 0 if learner.target.is_count else -np.inf
    return np.array([predictions, np.maximum(predictions - half, least), predictions + half])


def require_supervised(model: Any, prefix: str = "") -> None:
    if not isinstance(model, Classifier | Regressor):
        raise SettingsError(
            f"{prefix}{with_article(type(model).__name__)} does not predict a label"
        )
