"""The function `streamlearn.rules`."""

from collections.abc import Callable, Sequence
from typing import Any

from streamlearn.atomic_write import StrPath
from streamlearn.io.options import ReadOptions
from streamlearn.models.rules import settings as defaults
from streamlearn.models.rules.mining import mine
from streamlearn.models.rules.opening import open_baskets
from streamlearn.models.rules.results import Rules
from streamlearn.models.rules.settings import MiningSettings, basket_layout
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
    X : path, list of paths, binary file, iterable of baskets or table
        A basket is a collection of items. A table is anything that `describe` takes.
    support : float, default=0.01
        The least fraction of baskets that hold all items of a rule. Results multiply as it falls.
    confidence : float, default=0.5
        The least fraction of the baskets with the antecedent that also hold the consequent.
    min_length : int, default=1
        The fewest items in a rule, counting both sides. With 2, no antecedent is empty.
    max_length : int, default=10
        The most items in a rule or an itemset.
    max_results : int, default=5_000_000
        If there are more itemsets or rules than this, an error is raised.
    layout : {"baskets", "table", "one-hot"}, optional
        Whether a row is a list of items, gives column=value items, or has a flag for each item.
        By default, the start of the input decides.
    basket : str or list of str, optional
        Rows that agree in these columns are one basket. This needs `item`.
    item : str or list of str, optional
        The columns whose cells are items, or lists of items.
    numeric : str or list of str, optional
        Columns to cut into `bins` ranges.
    categorical : str or list of str, optional
        Columns in which every value is an item of its own.
    ignore : str or list of str, optional
        Columns to leave out.
    bins : int, default=4
        The number of ranges, of about equal frequency, for a numeric column.
    temp_dir : path, optional
        The folder for a compact copy of a large input. By default, the system's.
    progress : callable, optional
        It is called from time to time with the stage and the rows done so far.
    **reading
        The options of `ReadOptions`, such as `separator`.

    Returns
    -------
    Rules
        A sequence of `Rule`, by falling lift. Its `itemsets` are the frequent itemsets.

    Examples
    --------
    >>> found = rules([["tea", "milk"], ["tea", "milk"], ["milk"], ["milk"], ["jam"]], 0.4, 0.9)
    >>> list(found)
    [Rule(antecedent=('tea',), consequent='milk', support=0.4, confidence=1.0, lift=1.25)]
    >>> found.itemsets[0]
    Itemset(items=('milk',), support=0.8, baskets=4)
    """
    settings = MiningSettings(support, confidence, min_length, max_length, max_results, temp_dir)
    settings = settings.checked()
    shape = basket_layout(layout, bins, basket, item, numeric, categorical, ignore)
    baskets = open_baskets(X, shape, ReadOptions.for_call(rules, reading), temp_dir)
    return mine(baskets, settings, Callbacks(progress).progressed)
