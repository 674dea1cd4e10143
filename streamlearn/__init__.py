"""Out-of-core streaming learning."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from streamlearn.association.calls import rules as rules
    from streamlearn.data.reading import read as read
    from streamlearn.describing.calls import describe as describe
    from streamlearn.models.arima import ARIMA as ARIMA
    from streamlearn.models.base import load as load
    from streamlearn.models.bayes import NaiveBayes as NaiveBayes
    from streamlearn.models.factor import FactorClassifier as FactorClassifier
    from streamlearn.models.factor import FactorRegressor as FactorRegressor
    from streamlearn.models.follower import Follower as Follower
    from streamlearn.models.kmeans import KMeans as KMeans
    from streamlearn.models.linear import LinearClassifier as LinearClassifier
    from streamlearn.models.linear import LinearRegressor as LinearRegressor
    from streamlearn.models.merging import merge as merge
    from streamlearn.models.predicting import predict as predict
    from streamlearn.models.trees import BoostingClassifier as BoostingClassifier
    from streamlearn.models.trees import BoostingRegressor as BoostingRegressor
    from streamlearn.models.trees import ForestClassifier as ForestClassifier
    from streamlearn.models.trees import ForestRegressor as ForestRegressor
    from streamlearn.models.trees import TreeClassifier as TreeClassifier
    from streamlearn.models.trees import TreeRegressor as TreeRegressor
    from streamlearn.models.tuning import tune as tune
    from streamlearn.reports.evaluation import evaluate as evaluate

__version__ = "0.2.0"

# Imported on first use, so that a command pays only for what it needs.
_EXPORTS = {
    "NaiveBayes": "streamlearn.models.bayes",
    "KMeans": "streamlearn.models.kmeans",
    "ARIMA": "streamlearn.models.arima",
    "FactorClassifier": "streamlearn.models.factor",
    "FactorRegressor": "streamlearn.models.factor",
    "Follower": "streamlearn.models.follower",
    "read": "streamlearn.data.reading",
    "load": "streamlearn.models.base",
    "describe": "streamlearn.describing.calls",
    "evaluate": "streamlearn.reports.evaluation",
    "LinearClassifier": "streamlearn.models.linear",
    "LinearRegressor": "streamlearn.models.linear",
    "BoostingClassifier": "streamlearn.models.trees",
    "BoostingRegressor": "streamlearn.models.trees",
    "ForestClassifier": "streamlearn.models.trees",
    "ForestRegressor": "streamlearn.models.trees",
    "TreeClassifier": "streamlearn.models.trees",
    "TreeRegressor": "streamlearn.models.trees",
    "merge": "streamlearn.models.merging",
    "predict": "streamlearn.models.predicting",
    "rules": "streamlearn.association.calls",
    "tune": "streamlearn.models.tuning",
}
__all__ = list(_EXPORTS)


def __getattr__(name: str) -> Any:
    if name not in _EXPORTS:
        raise AttributeError(f"module 'streamlearn' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(_EXPORTS[name]), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
