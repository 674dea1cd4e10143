"""Out-of-core streaming learning."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from streamlearn import pickles as pickles  # which lets earlier releases' pickles load
from streamlearn import registry

if TYPE_CHECKING:
    from streamlearn.features.reading import read as read
    from streamlearn.inspection.describe.calls import describe as describe
    from streamlearn.inspection.evaluate import evaluate as evaluate
    from streamlearn.models.anomalies.estimator import AnomalyDetector as AnomalyDetector
    from streamlearn.models.arima import ARIMA as ARIMA
    from streamlearn.models.auto.estimator import AutoClassifier as AutoClassifier
    from streamlearn.models.auto.estimator import AutoRegressor as AutoRegressor
    from streamlearn.models.bandits.estimator import Bandit as Bandit
    from streamlearn.models.base.loading import load as load
    from streamlearn.models.factorization.estimator import FactorClassifier as FactorClassifier
    from streamlearn.models.factorization.estimator import FactorRegressor as FactorRegressor
    from streamlearn.models.forecasting.estimator import Forecaster as Forecaster
    from streamlearn.models.kmeans import KMeans as KMeans
    from streamlearn.models.linear.estimator import LinearClassifier as LinearClassifier
    from streamlearn.models.linear.estimator import LinearRegressor as LinearRegressor
    from streamlearn.models.merging import merge as merge
    from streamlearn.models.naive_bayes.estimator import NaiveBayes as NaiveBayes
    from streamlearn.models.neighbors.estimator import NeighborsClassifier as NeighborsClassifier
    from streamlearn.models.neighbors.estimator import NeighborsRegressor as NeighborsRegressor
    from streamlearn.models.neighbors.tables import neighbors as neighbors
    from streamlearn.models.neural.estimator import NeuralClassifier as NeuralClassifier
    from streamlearn.models.neural.estimator import NeuralRegressor as NeuralRegressor
    from streamlearn.models.online_forest.estimator import (
        OnlineForestClassifier as OnlineForestClassifier,
    )
    from streamlearn.models.online_forest.estimator import (
        OnlineForestRegressor as OnlineForestRegressor,
    )
    from streamlearn.models.rules.calls import rules as rules
    from streamlearn.models.trees.estimators import BoostingClassifier as BoostingClassifier
    from streamlearn.models.trees.estimators import BoostingRegressor as BoostingRegressor
    from streamlearn.models.trees.estimators import ForestClassifier as ForestClassifier
    from streamlearn.models.trees.estimators import ForestRegressor as ForestRegressor
    from streamlearn.models.trees.estimators import TreeClassifier as TreeClassifier
    from streamlearn.models.trees.estimators import TreeRegressor as TreeRegressor
    from streamlearn.serving.follower import Follower as Follower
    from streamlearn.serving.predict import predict as predict
    from streamlearn.tuning import tune as tune

__version__ = "0.3.0"

# Imported on first use, so that a command pays only for what it needs.
_EXPORTS = {
    "Follower": "streamlearn.serving.follower",
    "read": "streamlearn.features.reading",
    "load": "streamlearn.models.base.loading",
    "describe": "streamlearn.inspection.describe.calls",
    "evaluate": "streamlearn.inspection.evaluate",
    "merge": "streamlearn.models.merging",
    "neighbors": "streamlearn.models.neighbors.tables",
    "predict": "streamlearn.serving.predict",
    "rules": "streamlearn.models.rules.calls",
    "tune": "streamlearn.tuning",
}


def _exports() -> dict[str, str]:
    learners = {entry.name: entry.module for entry in registry.KINDS.values() if entry.is_exported}
    return learners | _EXPORTS


__all__ = list(_exports())


def __getattr__(name: str) -> Any:
    if (module := _exports().get(name)) is None:
        raise AttributeError(f"module 'streamlearn' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(module), name)
    return value


def __dir__() -> list[str]:
    return [*_exports(), "__version__"]
