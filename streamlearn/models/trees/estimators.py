"""The estimators of trees: a single tree, a random forest and gradient boosting."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar, NoReturn

import numpy as np

from streamlearn.features.hashing import HashingEncoder, centre_and_scale
from streamlearn.features.targets import Numeric, Target, sampled_numeric
from streamlearn.io.block import Floats
from streamlearn.io.memory.containers import Matrix, is_sparse
from streamlearn.io.schema import Schema
from streamlearn.models.base.columns import ColumnParameters
from streamlearn.models.base.explaining import Explainable
from streamlearn.models.base.losses import ClassWeighting, RegressionLoss
from streamlearn.models.base.predictors import Classifier, Regressor
from streamlearn.models.trees.bin_selection import raw_encoding
from streamlearn.models.trees.explaining import TreeExplainer
from streamlearn.models.trees.export_text import rule_lines
from streamlearn.models.trees.learners import BoostingLearner, ForestLearner, TreeLearner
from streamlearn.parameters import Boolean, Integer, Real, parameter
from streamlearn.training.learner import Setup

NEEDS_ALL_ROWS = "trees choose each split from all the rows at once"


def _max_leaves(default: int, advice: str, search: list[int]) -> Any:
    doc = f"The most leaves of a tree. {advice}"
    return parameter(Integer(2, 1 << 20), doc, default=default, search=search)


class TreeModel(ColumnParameters, Explainable):
    """What the estimators of trees share.

    Attributes
    ----------
    n_trees_ : int
        The number of trees.
    feature_importances_ : ndarray of shape (n_features_in_,)
        Each column's share of the importance that `explain` gives.
    """

    refusals: ClassVar[Mapping[str, str]] = dict.fromkeys(["merge", "resume"], NEEDS_ALL_ROWS) | {
        "cluster": f"{NEEDS_ALL_ROWS}, on one machine"
    }

    max_depth: int | None = parameter(
        Integer(1, 1 << 20),
        "The most conditions from the root to a leaf.",
        default=None,
        otherwise="any number",
    )
    min_leaf_rows: int | None = parameter(
        Integer(1, 10**12),
        "The fewest rows in a leaf. More makes the model smoother.",
        default=None,
        otherwise="1; for boosting 3 to 20, by the size of the table, or more for a quantile",
        search=[5, 50, 200],
    )
    max_features: float | None = parameter(
        Real(1e-9, 1),
        "The share of the columns that each split chooses from. Raise it if few columns matter.",
        default=None,
        otherwise="all; in a forest their square root, or a third for a regression; "
        "half for boosting on up to 20,000 rows",
        search=[0.5, 0.2, 0.8],
    )
    seed: int = parameter(
        Integer(0, 2**32 - 1),
        "The seed of the holdout, and of the rows and columns that are drawn.",
        default=0,
    )
    threads: int | None = parameter(
        Integer(1, 256),
        "The threads that grow trees. The model does not depend on it.",
        default=None,
        otherwise="one for each core, up to 8",
        scope="run",
    )

    @property
    def partial_fit(self) -> NoReturn:
        # This is not a method, since scikit-learn calls any that it finds.
        raise AttributeError(f"{NEEDS_ALL_ROWS}; call fit, which takes data of any size")

    learn_one = partial_fit

    @property
    def n_trees_(self) -> int:
        """The number of trees."""
        return len(self.learner.trees.roots)

    @property
    def feature_importances_(self) -> Floats:
        """Each input column's share of the importance that `explain` gives."""
        learner, names = self.learner, [field.name for field in self.schema_.fields]
        if self.schema_.names("hashed", "pairs"):
            if not learner.matrix_width:
                raise AttributeError("these features have no positions; see explain")
            names = list(map(str, range(learner.matrix_width)))
        found = np.array([learner.importance.get(name, 0.0) for name in names])
        return found / (found.sum() or 1)  # type: ignore[no-any-return]

    def hashes_matrix(self, rows: Matrix) -> bool:
        return rows.is_wide and is_sparse(rows.matrix)

    def make_target(self, schema: Schema, setup: Setup) -> Target:
        """A number is centred on its median and scaled by a power of two, to lose few digits."""
        if self.is_classifier:
            return super().make_target(schema, setup)
        if setup.params.get("loss") == "poisson":
            return sampled_numeric(setup.sample, schema.label or "", is_count=True)
        values = setup.sample.numbers(schema.label or "")
        values = np.sort(values[np.isfinite(values)])
        if not len(values):
            return Numeric(0.0, 1.0)
        centre, scale = centre_and_scale(values, values[len(values) // 2])
        return Numeric(centre, 2.0 ** (math.frexp(scale)[1] - 1))

    def make_encoder(self, schema: Schema, setup: Setup) -> HashingEncoder:
        return raw_encoding(setup.sample, schema, setup.params["ngrams"])

    def explainer(self) -> TreeExplainer:
        return TreeExplainer(self.learner)

    @property
    def has_feature_weights(self) -> bool:
        return False


class SingleTree(TreeModel):
    learner_class = TreeLearner

    prune: bool = parameter(
        Boolean(), "Cut the tree back to the size that does best on held-out rows.", default=True
    )
    max_leaves: int = _max_leaves(4096, "Lower it for rules that fit on a page.", [])

    def rules(self, max_depth: int | None = None) -> str:
        """Write the tree as indented conditions. Each leaf has its answer and its training rows.

        Parameters
        ----------
        max_depth : int, optional
            The most conditions to show on the way to a leaf.

        Returns
        -------
        str
        """
        depth = None if max_depth is None else Integer(1).check("depth", max_depth)
        return "\n".join(rule_lines(self.learner, depth))


class Forest(TreeModel):
    learner_class = ForestLearner

    trees: int = parameter(
        Integer(1, 100_000),
        "The trees of a forest. More are never worse, but cost time and space in proportion.",
        default=100,
    )
    max_leaves: int = _max_leaves(
        8192, "It bounds the model's size. Raise it for many rows with little noise.", []
    )


class Boosting(TreeModel):
    learner_class = BoostingLearner

    trees: int | None = parameter(
        Integer(1, 100_000),
        "The most rounds of boosting. With more than two classes, a round grows a tree for each.",
        default=None,
        otherwise="until held-out loss stops falling, or 5,000 trees; 100 without a holdout",
    )
    learning_rate: float = parameter(
        Real(1e-9, 1),
        "The share of each tree that is added. Less is slower, and a little better.",
        default=0.1,
        search=[0.05, 0.2],
    )
    patience: int = parameter(
        Integer(0, 100_000),
        """Stop after so many rounds that have not lowered the held-out loss. The best round is
        kept. With 0, all the rows are learnt for all the rounds.""",
        default=30,
    )
    l2: float = parameter(
        Real(0, 1e18),
        "The penalty that shrinks the values of leaves with few rows.",
        default=1.0,
        search=[10.0, 100.0],
    )
    thresholds: int | None = parameter(
        Integer(0, 255),
        """The thresholds of each column that a split draws at random, which makes the model
        smoother. Another is taken only if it is far better. With 0, the best is always taken.""",
        default=None,
        otherwise="2, or 8 on more than 20,000 rows",
        search=[0],
    )
    subsample: float | None = parameter(
        Real(1e-3, 1),
        """About what share of the rows each tree learns. Those with large errors are likelier to
        be drawn, and weights make up for that. Less is faster.""",
        default=None,
        otherwise="all of up to 25,000 rows, half of 100,000, a quarter of 400,000, and so on",
    )
    max_leaves: int = _max_leaves(32, "More capture more interactions and more noise.", [8, 128, 4])


class TreeClassifier(SingleTree, Classifier):
    """One decision tree, which can be read. A forest or boosting predicts better.

    Examples
    --------
    >>> rows = [{"age": 9}, {"age": 12}, {"age": 30}, {"age": 41}]
    >>> print(TreeClassifier().fit(rows, ["child", "child", "adult", "adult"]).rules())
    age <= 21: child (83%, 2 rows)
    age > 21: adult (83%, 2 rows)
    """


class TreeRegressor(SingleTree, Regressor):
    """One decision tree, whose leaves hold means. A forest or boosting predicts better.

    Examples
    --------
    >>> rows = [{"size": "S"}, {"size": "L"}, {"size": "S"}] * 3
    >>> print(TreeRegressor().fit(rows, [2, 9, 3] * 3).rules())
    size not in {L}: 2.5 (6 rows)
    size in {L}: 9 (3 rows)
    """


class ForestClassifier(Forest, Classifier):
    """The mean of deep trees, each grown on a bootstrap sample. It needs little tuning.

    Examples
    --------
    >>> model = ForestClassifier(trees=20).fit("examples/customers.csv", label="left")
    >>> model.summary_.tested_on, model.n_trees_
    ('out-of-bag rows', 20)
    """


class ForestRegressor(Forest, Regressor):
    """The mean of deep regression trees, each grown on a bootstrap sample."""


class BoostingClassifier(Boosting, ClassWeighting, Classifier):
    """A sum of small trees, each fitted to the errors so far. Often the most accurate on a table.

    Examples
    --------
    >>> model = BoostingClassifier().fit("examples/customers.csv", label="left")
    >>> model.n_trees_ < 100
    True
    """


class BoostingRegressor(Boosting, RegressionLoss, Regressor):
    """A sum of small trees, each fitted to the errors so far."""
