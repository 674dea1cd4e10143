"""The public face of trees."""

from streamlearn.errors import SettingsError
from streamlearn.models.base.columns import Names
from streamlearn.models.trees.bagging import fit_forest, fit_tree
from streamlearn.models.trees.base import TreeModel, TreeModelClassifier, TreeModelRegressor
from streamlearn.models.trees.boosting import fit_boosting
from streamlearn.models.trees.export_text import rule_lines


class SingleTree(TreeModel):
    _grow = fit_tree

    def __init__(
        self,
        *,
        prune: bool = True,
        max_leaves: int = 4096,
        max_depth: int | None = None,
        min_leaf_rows: int | None = None,
        max_features: float | None = None,
        numeric: Names = None,
        categorical: Names = None,
        mixed: Names = None,
        text: Names = None,
        date: Names = None,
        lists: Names = None,
        ignore: Names = None,
        ngrams: int = 1,
        names: bool = True,
        seed: int = 0,
        threads: int | None = None,
    ) -> None:
        self._store(locals())

    def rules(self, max_depth: int | None = None) -> str:
        """The tree as indented conditions. Each leaf has its answer and its training rows."""
        if max_depth is not None and max_depth < 1:
            raise SettingsError("the depth must be 1 or more")
        return "\n".join(rule_lines(self._fitted, max_depth))


class Forest(TreeModel):
    _grow = fit_forest

    def __init__(
        self,
        *,
        trees: int = 100,
        max_leaves: int = 8192,
        max_depth: int | None = None,
        min_leaf_rows: int | None = None,
        max_features: float | None = None,
        numeric: Names = None,
        categorical: Names = None,
        mixed: Names = None,
        text: Names = None,
        date: Names = None,
        lists: Names = None,
        ignore: Names = None,
        ngrams: int = 1,
        names: bool = True,
        seed: int = 0,
        threads: int | None = None,
    ) -> None:
        self._store(locals())


class Boosting(TreeModel):
    _grow, _is_boosted = fit_boosting, True

    def __init__(
        self,
        *,
        trees: int = 100,
        learning_rate: float = 0.1,
        patience: int = 20,
        l2: float = 1.0,
        max_leaves: int = 32,
        max_depth: int | None = None,
        min_leaf_rows: int | None = None,
        max_features: float | None = None,
        numeric: Names = None,
        categorical: Names = None,
        mixed: Names = None,
        text: Names = None,
        date: Names = None,
        lists: Names = None,
        ignore: Names = None,
        ngrams: int = 1,
        names: bool = True,
        seed: int = 0,
        threads: int | None = None,
    ) -> None:
        self._store(locals())


class TreeClassifier(SingleTree, TreeModelClassifier):
    """One decision tree, which can be read. A forest or boosting predicts better.

    Parameters
    ----------
    prune : bool, default=True
        Whether to cut the tree back to the size that does best on held-out rows.
    max_leaves : int, default=4096
        Lower it, or `max_depth`, for rules that fit on a page.
    max_depth : int, optional
        The most conditions in a rule.
    min_leaf_rows : int, default=1
        More makes the tree smoother.
    max_features : float, default=1
        The share of the columns that each split chooses from.
    numeric, categorical, mixed, text, date, lists, ignore : list of str, optional
        Columns whose kind is not to be inferred.
    ngrams : int, default=1
        Text gives runs of up to this many words.
    names : bool, default=True
        Whether to save the categories and words that rules name. They are cells of the training
        rows, which anyone who has the model can read.
    seed : int, default=0
        For the held-out rows, and the rows and columns that are drawn.
    threads : int, optional
        By default one for each core, up to 8. The model does not depend on it.

    Examples
    --------
    >>> rows = [{"age": 9}, {"age": 12}, {"age": 30}, {"age": 41}]
    >>> print(TreeClassifier().fit(rows, ["child", "child", "adult", "adult"]).rules())
    age <= 21: child (83%, 2 rows)
    age > 21: adult (83%, 2 rows)
    """

    _kind = "tree-classifier"


class TreeRegressor(SingleTree, TreeModelRegressor):
    """One tree of means. Its parameters are those of `TreeClassifier`.

    >>> print(TreeRegressor().fit([{"size": "S"}, {"size": "L"}, {"size": "S"}], [2, 9, 3]).rules())
    size not in {L}: 2.5 (2 rows)
    size in {L}: 9 (1 row)
    """

    _kind = "tree-regressor"


class ForestClassifier(Forest, TreeModelClassifier):
    """The mean of deep trees, each grown on a bootstrap sample. It needs little tuning.

    Parameters
    ----------
    trees : int, default=100
        More are never worse, but cost time and space in proportion.
    max_leaves : int, default=8192
        Of each tree, which bounds the model's size. Raise it for many rows with little noise.
    max_features : float, optional
        The share of the columns that each split chooses from; by default, the square root of
        their number. Raise it if few columns matter.

    The others are those of `TreeClassifier`.

    Examples
    --------
    >>> model = ForestClassifier(trees=20).fit("examples/customers.csv", label="left")
    >>> model.summary_.tested_on, model.n_trees_
    ('out-of-bag rows', 20)
    """

    _kind = "forest-classifier"


class ForestRegressor(Forest, TreeModelRegressor):
    """As `ForestClassifier`, for a quantity. A split chooses from a third of the columns."""

    _kind = "forest-regressor"


class BoostingClassifier(Boosting, TreeModelClassifier):
    """A sum of small trees, each fitted to the errors so far. Often the most accurate on a table.

    Parameters
    ----------
    trees : int, default=100
        The most rounds. With more than two classes, a round grows a tree for each.
    learning_rate : float, default=0.1
        The share of each tree that is added. Less, with more `trees`, is slower and a bit better.
    patience : int, default=20
        Stop once so many rounds have not lowered the held-out loss, and keep the best round.
        With 0, all the rows are learnt for all the rounds.
    l2 : float, default=1.0
        Shrinks the values of leaves that have few rows.
    max_leaves : int, default=32
        More leaves capture more interactions, and more noise.
    min_leaf_rows : int, optional
        By default 20, or about a twentieth of the rows if that is less.

    The others are those of `TreeClassifier`.

    Examples
    --------
    >>> model = BoostingClassifier().fit("examples/customers.csv", label="left")
    >>> model.n_trees_ < 100
    True
    """

    _kind = "boosting-classifier"


class BoostingRegressor(Boosting, TreeModelRegressor):
    """As `BoostingClassifier`, for a quantity, by squared error."""

    _kind = "boosting-regressor"
