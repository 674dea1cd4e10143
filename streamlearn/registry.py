"""The list of learners. A line here gives a learner its export, its kind of file and its --model.

Classes are imported only when they are used, so that a command pays only for what it needs.
"""

import re
from importlib import import_module
from typing import Any, NamedTuple


class Entry(NamedTuple):
    """Where an estimator's class is, and the value of `train --model` that chooses it."""

    module: str
    name: str
    family: str | None
    is_exported: bool

    def load(self) -> Any:
        return getattr(import_module(self.module), self.name)


# A model file names its kind, never a class, so loading a file can import nothing but these.
KINDS: dict[str, Entry] = {}


def register(
    family: str | None, module: str, *classes: str, kind: str | None = None, export: bool = True
) -> None:
    """Add a family of estimators: usually a classifier and a regressor.

    Parameters
    ----------
    family : str or None
        The value of ``--model`` that chooses it, or None if `train` does not make it.
    module : str
        The module that defines the classes.
    *classes : str
        Their names.
    kind : str, optional
        What model files call the class. By default ``NaiveBayes`` is "naive-bayes".
    export : bool, default=True
        Whether the classes are attributes of the package.
    """
    for name in classes:
        default_kind = re.sub(r"(?<=[a-z])(?=[A-Z])", "-", name).lower()
        KINDS[kind or default_kind] = Entry(module, name, family, export)


def families() -> dict[str, list[Entry]]:
    """Return the estimators for each value of ``--model``."""
    found: dict[str, list[Entry]] = {}
    for entry in KINDS.values():
        if entry.family:
            found.setdefault(entry.family, []).append(entry)
    return found


def kind_of(cls: type) -> str | None:
    """Return the kind of the class, or of the nearest registered class that it inherits from."""
    kinds = {(entry.module, entry.name): kind for kind, entry in KINDS.items()}
    places = ((base.__module__, base.__name__) for base in cls.__mro__)
    return next((kinds[place] for place in places if place in kinds), None)


_MODELS = "streamlearn.models"
register("auto", f"{_MODELS}.auto.estimator", "AutoClassifier", "AutoRegressor")
register("linear", f"{_MODELS}.linear.estimator", "LinearClassifier", "LinearRegressor")
register("factor", f"{_MODELS}.factorization.estimator", "FactorClassifier", "FactorRegressor")
register("neural", f"{_MODELS}.neural.estimator", "NeuralClassifier", "NeuralRegressor")
register("bayes", f"{_MODELS}.naive_bayes.estimator", "NaiveBayes")
register("tree", f"{_MODELS}.trees.estimators", "TreeClassifier", "TreeRegressor")
register("forest", f"{_MODELS}.trees.estimators", "ForestClassifier", "ForestRegressor")
register("boosting", f"{_MODELS}.trees.estimators", "BoostingClassifier", "BoostingRegressor")
register("neighbors", f"{_MODELS}.neighbors.estimator", "NeighborsClassifier", "NeighborsRegressor")
register(
    "online-forest",
    f"{_MODELS}.online_forest.estimator",
    "OnlineForestClassifier",
    "OnlineForestRegressor",
)
register(None, f"{_MODELS}.bandits.estimator", "Bandit")
register(None, f"{_MODELS}.kmeans.estimator", "KMeans")
register(None, f"{_MODELS}.anomalies.estimator", "AnomalyDetector")
register(None, f"{_MODELS}.arima.estimator", "ARIMA")
register(None, f"{_MODELS}.forecasting.estimator", "Forecaster")
register(None, f"{_MODELS}.forecasting.panel", "Panel", kind="arima-panel", export=False)
register(None, "streamlearn.vw.estimator", "VWModel", kind="vw", export=False)
