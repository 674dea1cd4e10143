"""What every learner shares: parameters, saving, loading and pickling."""

import inspect
import io
from collections.abc import Mapping
from functools import cached_property
from importlib import import_module
from typing import TYPE_CHECKING, Any, BinaryIO, ClassVar, Self

from streamlearn.errors import SettingsError
from streamlearn.files import StrPath, replacing
from streamlearn.io.model_file import ModelFile, write_model
from streamlearn.models.base.file_schemas import check_contents
from streamlearn.models.base.foreign import is_vw_binary
from streamlearn.saved import refusing

if TYPE_CHECKING:
    from streamlearn.models.base.locking import ReadWriteLock

# A model file names its kind, never a class, so loading can import nothing but these.
KINDS = {
    "arima": "streamlearn.models.arima:ARIMA",
    "arima-panel": "streamlearn.models.arima.panel:Panel",
    "factor-classifier": "streamlearn.models.factorization:FactorClassifier",
    "factor-regressor": "streamlearn.models.factorization:FactorRegressor",
    "kmeans": "streamlearn.models.kmeans:KMeans",
    "linear-classifier": "streamlearn.models.linear.estimator:LinearClassifier",
    "linear-regressor": "streamlearn.models.linear.estimator:LinearRegressor",
    "vw": "streamlearn.vw.estimator:VWModel",
    "naive-bayes": "streamlearn.models.naive_bayes:NaiveBayes",
    "tree-classifier": "streamlearn.models.trees:TreeClassifier",
    "tree-regressor": "streamlearn.models.trees:TreeRegressor",
    "forest-classifier": "streamlearn.models.trees:ForestClassifier",
    "forest-regressor": "streamlearn.models.trees:ForestRegressor",
    "boosting-classifier": "streamlearn.models.trees:BoostingClassifier",
    "boosting-regressor": "streamlearn.models.trees:BoostingRegressor",
}


class Estimator:
    """A learner whose constructor only stores its parameters, as in scikit-learn."""

    _kind: ClassVar[str]
    _refusals: ClassVar[Mapping[str, str]] = {}  # why it lacks a parameter, or "merge"

    @cached_property
    def lock(self) -> "ReadWriteLock":
        from streamlearn.models.base.locking import ReadWriteLock

        guard: ReadWriteLock = vars(self).setdefault(
            "_guard", ReadWriteLock()
        )  # two threads may get here
        return guard

    def _notes(self) -> dict[str, Any]:
        """Private attributes that are saved as they are."""
        return {}

    def _state(self) -> tuple[Any, dict[str, Any]]:
        """What has been learnt, if anything: JSON-able data, and arrays by name."""
        raise NotImplementedError

    def _restore(self, state: Any, file: ModelFile) -> None:
        """Take back what `_state` gave. The arrays are in `file`."""
        raise NotImplementedError

    @classmethod
    def _defaults(cls) -> dict[str, Any]:
        return {name: p.default for name, p in inspect.signature(cls).parameters.items()}

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._defaults()}

    def set_params(self, **params: Any) -> Self:
        if unknown := params.keys() - self._defaults().keys():
            known = ", ".join(self._defaults())
            raise SettingsError(f"unknown parameter {min(unknown)!r}; choose from {known}")
        vars(self).update(params)
        return self

    def __repr__(self) -> str:
        defaults = self._defaults()
        changed = [
            f"{name}={value!r}"
            for name, value in self.get_params().items()
            if repr(value) != repr(defaults[name])
        ]
        return f"{type(self).__name__}({', '.join(changed)})"

    def save(self, path: StrPath) -> None:
        """Write the model. A reader of `path` finds the old model or the new one, never a mix."""
        with replacing(path) as file:
            self._write(file)

    def _write(self, file: BinaryIO) -> None:
        with self.lock.steady():
            state, arrays = self._state()
            meta = {"params": self.get_params(), "state": state, "notes": self._notes()}
            write_model(file, self._kind, meta, arrays)

    def __reduce__(self) -> tuple[Any, ...]:
        self._write(saved := io.BytesIO())
        return _unpickle, (saved.getvalue(), self.get_params(), type(self))


def load(path: StrPath, mmap: bool = False) -> Any:
    """Read a model of any kind. Loading runs no code from the file.

    With `mmap`, all the processes that load one linear model share one copy of its weights, and
    it can predict but not learn.
    """
    with open(path, "rb") as opened:
        if is_vw_binary(opened):
            return imported(KINDS["vw"])._from_vw(opened, str(path))
        file = ModelFile(opened, str(path))
        file.shares = mmap
        try:
            with refusing(file.error):
                check_contents(file)
                return _from_file(file)
        finally:
            file.confirm()


def imported(place: str) -> Any:
    """The class that a registry names as "module:Class"."""
    module, name = place.split(":")
    return getattr(import_module(module), name)


def _unpickle(saved: bytes, params: dict[str, Any], cls: Any = None) -> Estimator:
    """JSON has no tuples, and only strings as keys, so the parameters come beside it."""
    file = ModelFile(io.BytesIO(saved), "pickle")
    file.meta["params"] = params
    return _from_file(file, cls)


def _from_file(file: ModelFile, cls: Any = None) -> Estimator:
    if file.kind not in KINDS:
        raise file.error(f"its kind, {file.kind!r}, is unknown to this version of streamlearn")
    model: Estimator = (cls or imported(KINDS[file.kind]))(**file.meta["params"])
    notes = file.meta.get("notes", {})
    vars(model).update({name: notes[name] for name in model._notes() if name in notes})
    model._restore(file.meta["state"], file)
    return model
