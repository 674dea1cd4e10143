"""Factorisation machines for two classes and for quantities."""

from collections.abc import Mapping
from typing import Any

from streamlearn.models.base.columns import Names
from streamlearn.models.base.predictor import Regressor
from streamlearn.models.factorization.base import FactorModel
from streamlearn.models.linear.serving import ServingClassifier


class FactorClassifier(FactorModel, ServingClassifier):
    """Logistic regression for two classes, plus a low-rank weight for every pair of features.

    The columns, text, loss, class weights, passes and half-life are as for `LinearClassifier`.

    Parameters
    ----------
    rank : int, default=16
        The factors of each feature. More can fit richer tastes; each 16 take 64 bytes a feature.
    user, item : str, optional
        The columns for `recommend`, if their titles do not tell, as "userId" and "movie" do.
    bits : int, default=22
        The table has ``2**bits`` slots, of which only those in use take up memory. Features get
        one each until three quarters are taken, and later ones share the rest.
    learning_rate : float, default=0.25
    l2 : float, default=0
        A penalty on the factors of each row's features, beyond one that follows from the noise.
    seed : int, default=0
        For shuffling, the holdout and the factors' first values.
    names : bool, default=True
        Whether to keep the names of items for `recommend`. Anyone who gets the saved model can
        read them. The names of users are never kept.

    Examples
    --------
    >>> rows = [{"user": u, "ad": a} for u in "abcd" for a in "wxyz"] * 50
    >>> clicks = [(row["user"] in "ab") == (row["ad"] in "wx") for row in rows]
    >>> FactorClassifier().fit(rows, clicks).recommend("a", 1, exclude=["w"])[0].item
    'x'
    """

    _kind, _classifies = "factor-classifier", True

    def __init__(
        self,
        *,
        rank: int = 16,
        user: str | None = None,
        item: str | None = None,
        numeric: Names = None,
        categorical: Names = None,
        mixed: Names = None,
        text: Names = None,
        date: Names = None,
        lists: Names = None,
        ignore: Names = None,
        ngrams: int = 1,
        tfidf: bool = True,
        bins: bool | None = None,
        bits: int | None = None,
        loss: str = "logistic",
        learning_rate: float | None = None,
        half_life: float | None = None,
        l2: float = 0.0,
        class_weight: Mapping[Any, float] | str | None = None,
        negative_rate: float = 1.0,
        passes: int | None = None,
        shuffle: bool | None = None,
        seed: int = 0,
        names: bool = True,
        warm_start: bool = False,
    ) -> None:
        self._store(locals())


class FactorRegressor(FactorModel, Regressor):
    """A factorisation machine for ratings and other quantities.

    It has the parameters of `FactorClassifier`, apart from those about classes, and the `loss`
    and `quantile` of `LinearRegressor`.

    Examples
    --------
    >>> rows = [{"user": u, "film": f} for u in range(4) for f in range(4)] * 50
    >>> stars = [5 if row["user"] % 2 == row["film"] % 2 else 1 for row in rows]
    >>> [best] = FactorRegressor().fit(rows, stars).recommend(0, 1, exclude=[0])
    >>> best.item, round(best.prediction)
    (2, 5)
    """

    _kind, _classifies = "factor-regressor", False

    def __init__(
        self,
        *,
        rank: int = 16,
        user: str | None = None,
        item: str | None = None,
        numeric: Names = None,
        categorical: Names = None,
        mixed: Names = None,
        text: Names = None,
        date: Names = None,
        lists: Names = None,
        ignore: Names = None,
        ngrams: int = 1,
        tfidf: bool = True,
        bins: bool | None = None,
        bits: int | None = None,
        loss: str = "squared",
        quantile: float = 0.5,
        learning_rate: float | None = None,
        half_life: float | None = None,
        l2: float = 0.0,
        passes: int | None = None,
        shuffle: bool | None = None,
        seed: int = 0,
        names: bool = True,
        warm_start: bool = False,
    ) -> None:
        self._store(locals())
