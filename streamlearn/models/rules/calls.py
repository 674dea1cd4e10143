"""`streamlearn.rules`."""

from collections.abc import Callable, Sequence
from typing import Any

from streamlearn.files import StrPath
from streamlearn.io.options import ReadOptions
from streamlearn.models.rules import settings as defaults
from streamlearn.models.rules.mining import mine
from streamlearn.models.rules.opening import open_baskets
from streamlearn.models.rules.results import Rules
from streamlearn.models.rules.settings import Layout, Settings
from streamlearn.training.job import Callbacks, Progress

Names = str | Sequence[str] | None


def rules(
    X: Any,
    support: float = defaults.SUPPORT,
    confidence: float = defaults.CONFIDENCE,
    *,
    min_length: int = 1,
    max_length: int = defaults.MAX_LENGTH,
    max_results: int = defaults.MAX_RESULTS,
    layout: str | None = None,
    basket: Names = None,
    item: Names = None,
    numeric: Names = None,
    categorical: Names = None,
    ignore: Names = None,
    bins: int = defaults.BINS,
    temp_dir: StrPath | None = None,
    progress: Callable[[Progress], object] | None = None,
    **reading: Any,
) -> Rules:
    """Find all frequent itemsets and association rules, as `streamlearn rules` does.

    Parameters
    ----------
    X : paths, a binary file, an iterable of baskets, or any table that `describe` takes
    support : float, default=0.01
        The least share of baskets that hold all items of a rule. Results multiply as it falls.
    confidence : float, default=0.5
        The least share of the baskets with the antecedent that also hold the consequent.
    min_length, max_length : int, default=1 and 10
        Items in a rule, on both sides. With `min_length=2`, no antecedent is empty.
    max_results : int, default=5_000_000
        More itemsets or rules than this are refused.
    layout : {"baskets", "table", "one-hot"}, optional
        What a row is, if the start of the input suggests the wrong thing.
    basket, item : column names, optional
        `item` holds items as they are. Rows that agree in `basket` are one basket.
    numeric, categorical, ignore : column names, optional
        Cut these into `bins` ranges, take each of their values as it is, or leave them out.
    **reading
        The fields of `ReadOptions`, such as `separator`.

    Examples
    --------
    >>> found = rules([["tea", "milk"], ["tea", "milk"], ["milk"], ["milk"], ["jam"]], 0.4, 0.9)
    >>> list(found)
    [Rule(antecedent=('tea',), consequent='milk', support=0.4, confidence=1.0, lift=1.25)]
    >>> found.itemsets[0]
    Itemset(items=('milk',), support=0.8, baskets=4)
    """
    settings = Settings(support, confidence, min_length, max_length, max_results, temp_dir)
    named = map(_names, (basket, item, numeric, categorical, ignore))
    shape = Layout._make([layout, *named, bins])
    settings.check()
    shape.check()
    baskets = open_baskets(X, shape, ReadOptions(**reading), temp_dir)
    return mine(baskets, settings, Callbacks(progress).progressed)


def _names(names: Names) -> list[str]:
    return [str(names)] if isinstance(names, str | int) else list(map(str, names or ()))
