"""The estimators of the online forest."""

from collections.abc import Mapping
from typing import ClassVar

from streamlearn._core.online_forest import MOST_TREES
from streamlearn.features.hashing import HashingEncoder
from streamlearn.features.online import online_encoder
from streamlearn.io.memory.containers import Matrix, is_sparse
from streamlearn.io.schema import Schema
from streamlearn.models.base.columns import ColumnParameters, declared_kinds
from streamlearn.models.base.online import MultiPassEstimator
from streamlearn.models.base.predictors import Classifier, Regressor
from streamlearn.models.base.sampled_explaining import ExplainedBySampling
from streamlearn.models.online_forest.learner import MOST_MEMORY_MB, OnlineForestLearner
from streamlearn.models.trees.bin_selection import raw_encoding
from streamlearn.parameters import Integer, Real, parameter
from streamlearn.training.learner import Setup


class OnlineForest(ColumnParameters, ExplainedBySampling, MultiPassEstimator):
    """What the two estimators share.

    Attributes
    ----------
    n_leaves_ : list of int
        The leaves of each tree.
    tree_ages_ : list of int
        The rows that each tree has learnt since it last started again.
    """

    learner_class = OnlineForestLearner
    refusals: ClassVar[Mapping[str, str]] = dict.fromkeys(
        ["merge", "cluster"], "its trees grow and are replaced in the order of one stream"
    )

    trees: int = parameter(
        Integer(2, MOST_TREES),
        "The trees of the forest. More predict better, and cost time in proportion.",
        default=10,
        search=[30],
        scope="model",
    )
    memory_mb: float = parameter(
        Real(0.01, MOST_MEMORY_MB),
        "Megabytes for the trees. One that has filled its share learns on without growing.",
        default=64,
    )
    split_penalty: float = parameter(
        Real(0, 1e9),
        "The evidence that a split needs. Raise it for noisy labels that change little.",
        default=3.0,
        search=[8.0, 1.0, 20.0],
    )
    seed: int = parameter(
        Integer(0, 2**32 - 1),
        "The seed of the order of the rows, and of the splits that are tried.",
        default=0,
    )

    @property
    def n_leaves_(self) -> list[int]:
        """The leaves of each tree."""
        return list(map(int, self.learner.forest.trees["n_leaves"]))

    @property
    def tree_ages_(self) -> list[int]:
        """The rows that each tree has learnt since it last started again."""
        return list(map(int, self.learner.forest.trees["age"]))

    def hashes_matrix(self, rows: Matrix) -> bool:
        return rows.is_wide and is_sparse(rows.matrix)

    def make_encoder(self, schema: Schema, setup: Setup) -> HashingEncoder:
        ngrams = setup.params["ngrams"]
        if setup.is_online:  # running statistics would move the numbers under the thresholds
            kinds = declared_kinds(setup.params)
            return online_encoder(schema, kinds, [], ngrams, clips=False, standardises=False)
        return raw_encoding(setup.sample, schema, ngrams)


class OnlineForestClassifier(OnlineForest, Classifier):
    """Hoeffding trees that grow row by row, and are replaced when the data changes.

    Examples
    --------
    >>> model = OnlineForestClassifier()
    >>> for row in range(2000):
    ...     hour = row * 7 % 24
    ...     model.learn_one({"hour": hour}, "open" if 9 <= hour < 17 else "shut")
    >>> [model.predict_one({"hour": hour}) for hour in (3, 12, 21)]
    ['shut', 'open', 'shut']
    """


class OnlineForestRegressor(OnlineForest, Regressor):
    """Hoeffding trees for a number, which grow row by row, and are replaced when it changes."""
