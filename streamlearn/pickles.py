"""What pickles of models name. Those of earlier releases name modules that have since moved."""

import sys
from collections.abc import Callable
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# A module that released pickles name, and the module that now holds what they take from it.
MOVED = {
    "association.results": "models.rules.results",
    "data.schema": "io.schema",
    "describing.description": "inspection.describe.description",
    "models.arima.panel": "models.forecasting.panel",
    "models.base": "pickles",
    "models.bayes.estimator": "models.naive_bayes.estimator",
    "models.explaining": "models.base.explaining",
    "models.factor.base": "models.factorization.recommending",
    "models.factor.estimator": "models.factorization.estimator",
    "models.follower": "serving.follower",
    "models.linear": "models.linear.estimator",
    "models.tuning": "tuning",
    "models.tuning.search": "tuning.successive_halving",
}
RENAMED = {("describing.description", "Column"): "ColumnSummary"}
_PACKAGES = {name.rpartition(".")[0] for name in MOVED}


def restore(saved: bytes, params: dict[str, Any], subclass: type | None = None) -> Any:
    """Rebuild a pickled model. Pickles name this function, so it can never move."""
    return import_module("streamlearn.models.base.loading").from_pickle(saved, params, subclass)


_unpickle = restore  # its name in 0.1.0 and 0.2.0


def forwarding(module: str, *names: str) -> Callable[[str], Any]:
    """Return a module `__getattr__` that finds `names`, or else any name, in their new module."""

    def find(name: str) -> Any:
        old = module.removeprefix("streamlearn.")
        new = MOVED.get(old)
        if not new or name.startswith("__") or (names and name not in names):
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        return getattr(import_module(f"streamlearn.{new}"), RENAMED.get((old, name), name))

    return find


class _MovedModules:
    """An importer of last resort, which stands in for the modules that no longer exist."""

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        package, _dot, inner = name.partition(".")
        if package == "streamlearn" and (inner in MOVED or inner in _PACKAGES):
            return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = forwarding(module.__name__)


sys.meta_path.append(_MovedModules())
