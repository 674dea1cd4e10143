"""Hashed linear models for classes and for quantities."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from streamlearn.io.block import Floats
from streamlearn.models.base.columns import Names
from streamlearn.models.base.predictor import Regressor
from streamlearn.models.linear.coefficients import ReadableModel
from streamlearn.models.linear.serving import ServingClassifier


class LinearClassifier(ReadableModel, ServingClassifier):
    """Logistic regression on hashed columns, in memory that does not grow with the data.

    Parameters
    ----------
    numeric, categorical, mixed, text, date, lists, ignore : list of str, optional
        Columns whose kind is not to be inferred from a sample.
    cross : list of str, optional
        Each, such as ``"user:ad"``, adds a feature for every combination of those columns.
    encoding : {"auto", "plain"}, default="auto"
        "plain" takes columns as they are: no bins, no clipping, and words by their counts.
    ngrams : int, default=1
        Text gives runs of up to this many words. 2 often helps, and doubles the work.
    tfidf : bool, default=True
        Weigh words by tf-idf at unit length. If false, each word present counts as 1.
    bins : bool, optional
        Whether numbers also give a token for their bin, which fits curves but cannot
        extrapolate. By default they do, unless the sample shows that straight lines will do.
    bits : int, optional
        Features hash into ``2**bits`` weights. One more bit doubles the memory and about halves
        the collisions. By default 18 to 22, from the sample.
    kernel : {"rbf"}, optional
        Learn from each row's nearness, ``exp(-gamma * distance**2)``, to some landmarks. With hinge
        loss this is a kernel SVM. The landmarks are rows of the data, and the saved model has them.
    gamma : float, optional
        A larger one gives a more wiggly model. By default, one over the sample's total variance.
    landmarks : int, optional
        At most 512 by default. More come closer to the exact kernel; time grows as their square.
    loss : {"logistic", "hinge"}, default="logistic"
        Only logistic loss gives calibrated probabilities.
    optimizer : {"adaptive", "sgd", "ftrl", "coin", "lbfgs", "newton"}, default="adaptive"
        The last two go to the optimum, and fill `summary_.exact`; "newton" is for narrow tables,
        and gives standard errors.
    learning_rate : float, optional
    half_life : float, optional
        By default, a model that learns online takes ever smaller steps while the data is steady,
        and larger ones when it detects a change. With a half-life, in rows, it forgets at that
        fixed pace instead, and `fit` makes one pass in order. ``math.inf`` never forgets.
    l1, l2 : float or "cv"
        Penalties that make weights zero, or keep them small. With "lbfgs", "cv" cross-validates
        one, as is done for `l2` if neither is given and the encoding is "auto". Otherwise 0.
    class_weight : "balanced" or dict, optional
        Makes errors on some classes cost more. This shifts the probabilities towards them.
    negative_rate : float, default=1
        Learn only this share of the commonest class, weighted so that probabilities stay right.
    passes : int, optional
        By default, as many as lower the loss on held-out rows; one for a stream or a warm start.
    shuffle : bool, optional
        By default true, except for one pass over a stream.
    learners : int, default=1
        In `fit`, this many threads each learn a copy of the weights, and the copies are pooled.
        That is faster where there are crosses or many passes, and gives a slightly different model.
    seed : int, default=0
        The same seed gives the same model.
    names : bool, default=True
        Whether to keep the names of features for `explain`. They are words and cells of the
        data, so anyone who gets the saved model can read them.
    warm_start : bool, default=False
        Whether `fit` goes on from what has been learnt.

    Examples
    --------
    >>> model = LinearClassifier().fit("examples/customers.csv", label="left")
    >>> model.classes_.tolist(), model.schema_.names("text")
    (['no', 'yes'], ['last_remark'])
    """

    _kind, _classifies = "linear-classifier", True

    def __init__(
        self,
        *,
        numeric: Names = None,
        categorical: Names = None,
        mixed: Names = None,
        text: Names = None,
        date: Names = None,
        lists: Names = None,
        ignore: Names = None,
        cross: Names = None,
        encoding: str = "auto",
        ngrams: int = 1,
        tfidf: bool = True,
        bins: bool | None = None,
        bits: int | None = None,
        kernel: str | None = None,
        gamma: float | None = None,
        landmarks: int | None = None,
        loss: str = "logistic",
        optimizer: str = "adaptive",
        learning_rate: float | None = None,
        half_life: float | None = None,
        l1: float | str = 0.0,
        l2: float | str | None = None,
        class_weight: Mapping[Any, float] | str | None = None,
        negative_rate: float = 1.0,
        passes: int | None = None,
        shuffle: bool | None = None,
        learners: int = 1,
        seed: int = 0,
        names: bool = True,
        warm_start: bool = False,
    ) -> None:
        self._store(locals())

    def decision_function(self, X: Any, **reading: Any) -> Floats:
        """The log odds of the second of two classes, or else each class's against the rest."""
        model = self._present()
        parts = (np.c_[-s, s] if s.shape[1] == 1 else s for s in model._scores(X, **reading))
        if len(model.classes_) == 1:
            return np.concatenate(list(parts), dtype=float)[:, 1]
        scores = model._by_class(parts, -np.inf).astype(float)
        return scores[:, 1] if scores.shape[1] == 2 else scores

    def _decisions(self, X: Any) -> Floats:
        return self.decision_function(X)

    @property
    def coef_(self) -> Floats:
        """The slope of the log odds: a row, or a row for each class, with a value per column."""
        return np.atleast_2d(self._slopes()[0].T)

    @property
    def intercept_(self) -> Floats:
        return np.atleast_1d(self._slopes()[1])


class LinearRegressor(ReadableModel, Regressor):
    """Linear regression on hashed columns, for labels and inputs of any scale.

    It has the parameters of `LinearClassifier`, apart from those about classes, and:

    Parameters
    ----------
    loss : {"squared", "quantile", "poisson"}, default="squared"
        Predict the mean, a quantile, or the mean of counts through a logarithm.
    quantile : float, default=0.5
        For quantile loss; 0.5 is the median, which outliers hardly move.

    Examples
    --------
    >>> model = LinearRegressor().fit("examples/customers.csv", label="monthly_bill")
    >>> model.summary_.rows
    1500
    """

    _kind, _classifies = "linear-regressor", False

    def __init__(
        self,
        *,
        numeric: Names = None,
        categorical: Names = None,
        mixed: Names = None,
        text: Names = None,
        date: Names = None,
        lists: Names = None,
        ignore: Names = None,
        cross: Names = None,
        encoding: str = "auto",
        ngrams: int = 1,
        tfidf: bool = True,
        bins: bool | None = None,
        bits: int | None = None,
        kernel: str | None = None,
        gamma: float | None = None,
        landmarks: int | None = None,
        loss: str = "squared",
        quantile: float = 0.5,
        optimizer: str = "adaptive",
        learning_rate: float | None = None,
        half_life: float | None = None,
        l1: float | str = 0.0,
        l2: float | str | None = None,
        passes: int | None = None,
        shuffle: bool | None = None,
        learners: int = 1,
        seed: int = 0,
        names: bool = True,
        warm_start: bool = False,
    ) -> None:
        self._store(locals())

    def _decisions(self, X: Any) -> Floats:
        predictions = self.predict(X)
        return np.log(predictions) if self._fitted.settings.loss == "poisson" else predictions

    @property
    def coef_(self) -> Floats:
        """The slope of the prediction for each column; with Poisson loss, of its logarithm."""
        return self._slopes()[0]

    @property
    def intercept_(self) -> float:
        return float(self._slopes()[1])
