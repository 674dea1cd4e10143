"""Hashed linear models for classes and for quantities."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

from numpy.typing import NDArray

from streamlearn.data.options import ReadOptions
from streamlearn.data.schema import Schema
from streamlearn.data.source import Source
from streamlearn.files import StrPath
from streamlearn.models.linear_base import LinearModel
from streamlearn.models.linear_fit import named_columns
from streamlearn.training.job import Job, Progress, Watcher

Names = Sequence[str] | None


class _Linear(LinearModel):
    def fit(
        self,
        X: Any,
        *,
        label: str | None = None,
        weight: str | None = None,
        valid: Any = None,
        temp_dir: StrPath | None = None,
        progress: Callable[[Progress], object] | None = None,
        **reading: Any,
    ) -> Self:
        """Learn from a path, several paths or a binary file, as `streamlearn train` does.

        `label` and `weight` name columns, and `valid` is a source of rows to stop on, instead of
        a holdout. `reading` takes the fields of `ReadOptions`, such as `separator` and
        `skip_bad_rows`. Afterwards, `summary_` holds the counts and the held-out figures.
        """
        options = ReadOptions(**reading)
        expected = [*named_columns(self.get_params()), *filter(None, [label, weight])]
        tests = None if valid is None else Source(valid, options, expected)
        job = Job(label, weight, tests, temp_dir, Watcher(progress))
        self.summary_ = self._fit_source(Source(X, options, expected), job)
        return self

    @property
    def schema_(self) -> Schema:
        """What each column was taken to be."""
        return self._schema


class LinearClassifier(_Linear):
    """Logistic regression on hashed columns, in memory that does not grow with the data.

    Parameters
    ----------
    numeric, categorical, mixed, text, date, lists, ignore : list of str, optional
        Columns whose kind is not to be inferred from a sample.
    cross : list of str, optional
        Each, such as ``"user:ad"``, adds a feature for every combination of those columns.
    ngrams : int, default=1
        Text gives runs of up to this many words. 2 often helps, and doubles the work.
    tfidf : bool, default=True
        Weigh words by tf-idf at unit length. If false, each word present counts as 1.
    bins : bool, optional
        Whether numbers also give a token for their bin, which fits curves but cannot
        extrapolate. By default they do; in a regression, only if that lowers held-out error.
    bits : int, optional
        Features hash into ``2**bits`` weights. One more bit doubles the memory and about halves
        the collisions. By default 18 to 22, from the sample.
    loss : {"logistic", "hinge"}, default="logistic"
        Only logistic loss gives calibrated probabilities.
    optimizer : {"adaptive", "sgd", "ftrl", "coin"}, default="adaptive"
    learning_rate : float, optional
    l1, l2 : float, default=0
        Penalties that make weights zero, or keep them small.
    class_weight : "balanced" or dict, optional
        Makes errors on some classes cost more. This shifts the probabilities towards them.
    negative_rate : float, default=1
        Learn only this share of the commonest class, weighted so that probabilities stay right.
    passes : int, optional
        By default, as many as lower the loss on held-out rows; one for a stream.
    shuffle : bool, optional
        By default true, except for one pass over a stream.
    seed : int, default=0
        The same seed gives the same model.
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
        ngrams: int = 1,
        tfidf: bool = True,
        bins: bool | None = None,
        bits: int | None = None,
        loss: str = "logistic",
        optimizer: str = "adaptive",
        learning_rate: float | None = None,
        l1: float = 0.0,
        l2: float = 0.0,
        class_weight: Mapping[Any, float] | str | None = None,
        negative_rate: float = 1.0,
        passes: int | None = None,
        shuffle: bool | None = None,
        seed: int = 0,
        warm_start: bool = False,
    ) -> None:
        given = locals()
        vars(self).update({name: given[name] for name in self._defaults()})

    @property
    def classes_(self) -> NDArray[Any]:
        assert self._classes is not None
        return self._classes.values()


class LinearRegressor(_Linear):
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
        ngrams: int = 1,
        tfidf: bool = True,
        bins: bool | None = None,
        bits: int | None = None,
        loss: str = "squared",
        quantile: float = 0.5,
        optimizer: str = "adaptive",
        learning_rate: float | None = None,
        l1: float = 0.0,
        l2: float = 0.0,
        passes: int | None = None,
        shuffle: bool | None = None,
        seed: int = 0,
        warm_start: bool = False,
    ) -> None:
        given = locals()
        vars(self).update({name: given[name] for name in self._defaults()})
