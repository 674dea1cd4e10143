"""Out-of-core streaming learning."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from streamlearn import pickles as pickles  # which lets earlier releases' pickles load

if TYPE_CHECKING:
    from streamlearn.features.reading import read as read
    from streamlearn.inspection.describe.calls import describe as describe
    from streamlearn.inspection.evaluate import evaluate as evaluate
    from streamlearn.models.arima import ARIMA as ARIMA
    from streamlearn.models.base.estimator import load as load
    from streamlearn.models.factorization import FactorClassifier as FactorClassifier
    from streamlearn.models.factorization import FactorRegressor as FactorRegressor
    from streamlearn.models.kmeans import KMeans as KMeans
    from streamlearn.models.linear.estimator import LinearClassifier as LinearClassifier
    from streamlearn.models.linear.estimator import LinearRegressor as LinearRegressor
    from streamlearn.models.merging import merge as merge
    from streamlearn.models.naive_bayes import NaiveBayes as NaiveBayes
    from streamlearn.models.rules.calls import rules as rules
    from streamlearn.models.trees import BoostingClassifier as BoostingClassifier
    from streamlearn.models.trees import BoostingRegressor as BoostingRegressor
    from streamlearn.models.trees import ForestClassifier as ForestClassifier
    from streamlearn.models.trees import ForestRegressor as ForestRegressor
    from streamlearn.models.trees import TreeClassifier as TreeClassifier
    from streamlearn.models.trees import TreeRegressor as TreeRegressor
    from streamlearn.serving.follower import Follower as Follower
    from streamlearn.serving.predict import predict as predict
    from streamlearn.tuning import tune as tune

__version__ = "0.2.0"

# Imported on first use, so that a command pays only for what it needs.
_EXPORTS = {
    "NaiveBayes": "streamlearn.models.naive_bayes",
    "KMeans": "streamlearn.models.kmeans",
    "ARIMA": "streamlearn.models.arima",
    "FactorClassifier": "streamlearn.models.factorization",
    "FactorRegressor": "streamlearn.models.factorization",
    "Follower": "streamlearn.serving.follower",
    "read": "streamlearn.features.reading",
    "load": "streamlearn.models.base.estimator",
    "describe": "streamlearn.inspection.describe.calls",
    "evaluate": "streamlearn.inspection.evaluate",
    "LinearClassifier": "streamlearn.models.linear.estimator",
    "LinearRegressor": "streamlearn.models.linear.estimator",
    "BoostingClassifier": "streamlearn.models.trees",
    "BoostingRegressor": "streamlearn.models.trees",
    "ForestClassifier": "streamlearn.models.trees",
    "ForestRegressor": "streamlearn.models.trees",
    "TreeClassifier": "streamlearn.models.trees",
    "TreeRegressor": "streamlearn.models.trees",
    "merge": "streamlearn.models.merging",
    "predict": "streamlearn.serving.predict",
    "rules": "streamlearn.models.rules.calls",
    "tune": "streamlearn.tuning",
}
__all__ = list(_EXPORTS)


def __getattr__(name: str) -> Any:
    if name not in _EXPORTS:
        raise AttributeError(f"module 'streamlearn' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(_EXPORTS[name]), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
