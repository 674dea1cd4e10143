"""Why a model says what it says: its strongest features, and the parts of a row's score.

A kind of model takes part by being `Explainable`, and supplying an `Explainer`.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from streamlearn.errors import SettingsError
from streamlearn.features.name_index import NameIndex
from streamlearn.features.names import INTERCEPT, Records
from streamlearn.features.targets import Classes, Numeric, Target
from streamlearn.io.block import Block, Floats
from streamlearn.io.memory.labels import class_name
from streamlearn.messages import either, listed, option, quoted
from streamlearn.models.base.rows import Row
from streamlearn.models.base.table import TableEstimator
from streamlearn.parameters import Boolean, Choice, Integer, parameter

OTHERS = "(others)"
ORDERS = ("importance", "weight")
WEIGHTS_AT_ONCE = 1 << 22


class Feature(NamedTuple):
    """One feature of an `Explanation`.

    Attributes
    ----------
    name, column : str
        The feature, and the input column that it comes from.
    label : str or None
        The class that a positive weight speaks for.
    weight : float
        What it adds to the score; for a number, per unit of its column.
    importance : float
        The standard deviation of what it adds, over the training rows.
    share : float
        Of those rows that have it.
    """

    name: str
    column: str
    label: str | None
    weight: float
    importance: float
    share: float


class Explanation(NamedTuple):
    """What `explain` returns.

    Attributes
    ----------
    features : list of Feature
        The strongest first; with more than two classes, class by class.
    columns : dict
        The importance of each column, the largest first.
    """

    features: list[Feature]
    columns: dict[str, float]


class Parts(NamedTuple):
    """Of the scores of consecutive rows of a block, in any order."""

    first: int  # the first of those rows
    intercepts: Floats  # one for each of them
    labels: NDArray[np.intp]  # likewise: the number of the class that is explained
    rows: NDArray[np.intp]  # of each part, counted from `first`
    codes: NDArray[Any]  # of each part, among `names`; parts of one row and name are summed
    values: Floats
    names: list[str]


class Contributions(NamedTuple):
    """The same parts row by row: the largest first, and the intercept last."""

    rows: NDArray[np.intp]  # of each part, among the block's rows
    codes: NDArray[np.intp]
    values: Floats
    names: list[str]
    labels: NDArray[np.intp]  # of each part

    def by_name(self) -> dict[str, float]:
        """For one row."""
        return dict(zip([self.names[k] for k in self.codes], self.values.tolist(), strict=True))


class Explainer(Protocol):
    """A view of a model. The caller keeps the model from changing."""

    name_index: NameIndex  # the model's own, until the caller replaces it

    @property
    def has_names(self) -> bool:
        """Whether `strongest` and `columns` can answer."""

    def see(self, block: Block) -> None:
        """Add the block to the name_index. Bad rows leave it first."""

    def strongest(self, top: int, by: str, classes: list[int]) -> list[Feature]:
        """The `top` features of each of these classes; a regression has the one class 0."""

    def columns(self) -> dict[str, float]:
        """The standard deviation of what each column adds to the score."""

    def parts(self, block: Block, label: int | None) -> Iterator[Parts]:
        """For that class, or each row's predicted one. Bad rows leave the block first."""


class Explainable(TableEstimator):
    """An estimator whose score is a sum of named parts. A subclass supplies `explainer`."""

    names: bool = parameter(
        Boolean(),
        """Keep the names of features for `explain`. They are words and cells of the training rows,
        so anyone who gets the saved model can read them.""",
        default=True,
    )

    @property
    def has_feature_weights(self) -> bool:
        """Whether `explain` lists features, or only gives the importance of each column."""
        return True

    def explainer(self) -> Explainer:
        raise NotImplementedError

    def explain(
        self, top: int = 20, by: str = "importance", label: Any = None, rows: Any = None
    ) -> Explanation:
        """Name the strongest features, and give the importance of every column.

        Parameters
        ----------
        top : int, default=20
            How many features to list. With more than two classes, each class gets so many.
        by : {"importance", "weight"}, default="importance"
            Rank them by their effect on all training rows, or on the rows that have them.
        label : label, optional
            The one class to explain.
        rows : table, optional
            Rows to take the names and the statistics from. A model that kept none needs them.

        Returns
        -------
        Explanation
        """
        top, by = Integer(1).check("top", top), Choice(*ORDERS).check("by", by)
        name_index = NameIndex()
        measuring = None if self.has_feature_weights else self.explainer()

        def explainer() -> Explainer:
            if measuring:
                return measuring
            made = self.explainer()
            made.name_index = made.name_index if rows is None else name_index
            return made

        for block in () if rows is None else self.map_blocks(self.learner, rows, lambda b: b):
            with self.lock.reading():
                explainer().see(block)
        with self.lock.reading():
            return self.explanation(explainer(), top, by, label)

    def explanation(
        self, view: Explainer, top: int, by: str = "importance", label: Any = None
    ) -> Explanation:
        if not (view.has_names or self.has_feature_weights):
            raise SettingsError(
                "this model has not measured its columns, as only a finished fit does\n"
                f"Give it two or more rows, {either(python='as rows', command='with --importance')}"
            )
        if not view.has_names:
            raise SettingsError(
                "this model holds no names of features\n"
                f"Give it rows to explain, or train it without {option('names', False)}"
            )
        features = view.strongest(top, by, _explained_classes(self.learner.target, label))
        return Explanation(features, dict(sorted(view.columns().items(), key=lambda c: -c[1])))

    def explain_one(self, x: Row, label: Any = None) -> dict[str, float]:
        """Split one row's score into named parts.

        The score is the predicted value (for Poisson loss, its logarithm), or a class's log-odds.

        Parameters
        ----------
        x : dict, str or array-like
            A row, as for `predict_one`.
        label : label, optional
            The class. By default the positive one of two, and the predicted one of more.

        Returns
        -------
        dict
            The parts, which sum to the score, with the largest first.
        """
        [[found]] = self.map_blocks(self.learner, [x], lambda b: self.contributions(b, None, label))
        return found.by_name()  # type: ignore[no-any-return]

    def contributions(self, block: Block, top: int | None, label: Any) -> list[Contributions]:
        self.schema_.align(block)
        number, *others = _explained_classes(self.learner.target, label)
        return [ranked(p, top) for p in self.explainer().parts(block, None if others else number)]


def score_units(target: Target) -> tuple[float, float]:
    """Return the offset and the factor that take a learner's raw score to the explained one."""
    if not isinstance(target, Numeric):
        return 0.0, 1.0
    return (math.log(target.scale), 1.0) if target.is_count else (target.centre, target.scale)


def ranked(parts: Parts, top: int | None) -> Contributions:
    """Beyond `top`, a row's parts are summed as OTHERS."""
    numbers = {INTERCEPT: 0, OTHERS: 1}
    names = (f"column {name}" if name in (INTERCEPT, OTHERS) else name for name in parts.names)
    codes = np.array([numbers.setdefault(name, len(numbers)) for name in names], np.intp)
    rows, codes, values = _summed(parts.rows, codes[parts.codes], parts.values)
    with np.errstate(over="ignore"):
        sizes = np.abs(values).astype(np.float32).view(np.uint32)  # these sort as the floats do
    order = np.argsort(rows << 32 | ~sizes, kind="stable")
    codes, values = codes[order], values[order]
    kept = np.arange(len(rows)) - rows.searchsorted(rows) < (top or len(rows))
    rest, each = _summed(rows[~kept], 1, values[~kept]), np.arange(len(parts.intercepts))
    order = np.argsort(rows := np.r_[rows[kept], rest[0], each], kind="stable")
    codes = np.r_[codes[kept], rest[1], 0 * each][order]
    values, rows = np.r_[values[kept], rest[2], parts.intercepts][order], rows[order]
    return Contributions(rows + parts.first, codes, values, list(numbers), parts.labels[rows])


def best_weights(
    entries: Records, measure: Floats, weigh: Callable[[Records], Any], outputs: int, top: int
) -> tuple[NDArray[np.intp], Floats]:
    """For each output, a column of the `top` entries by |weight| * measure, and of their weights.

    Only the best so far are kept, as a weight for every name and class may not fit in memory.
    """
    best, weights = np.zeros((0, outputs), np.intp), np.zeros((0, outputs))
    for first in range(0, len(entries), step := WEIGHTS_AT_ONCE // outputs):
        more = weigh(entries[first : first + step])
        best = np.r_[best, np.arange(first, first + len(more)).repeat(outputs).reshape(more.shape)]
        weights = np.r_[weights, more]
        order = np.argsort(-np.abs(weights) * measure[best], axis=0, kind="stable")[:top]
        best, weights = (np.take_along_axis(each, order, 0) for each in (best, weights))
    return best, weights


def class_number(classes: Classes, label: object) -> int:
    [number] = classes.numbered(np.zeros(1, np.int32), [name := class_name(label)])
    if not number >= 0:
        raise SettingsError(f"no class {quoted(name)} among {listed(classes.names)}")
    return int(number)


def _summed(rows: Any, codes: Any, values: Any) -> tuple[Any, Any, Any]:
    """One amount for each row and code."""
    keys, index = np.unique(rows << 32 | codes, return_inverse=True)
    return keys >> 32, keys & 0xFFFFFFFF, np.bincount(index, values)


def _explained_classes(classes: Target, label: object) -> list[int]:
    """The class `label`; or else the positive one of two, all of more, and 0 for a quantity."""
    if not isinstance(classes, Classes):
        if label is not None:
            raise SettingsError("a regression has no classes")
        return [0]
    if label is None:
        return [classes.positive] if len(classes) == 2 else classes.order()
    return [class_number(classes, label)]
