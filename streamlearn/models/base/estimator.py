"""What every estimator shares: its parameters, its lock, and being saved and pickled."""

import inspect
import io
from collections.abc import Mapping
from contextlib import suppress
from copy import deepcopy
from functools import cache
from typing import Any, BinaryIO, ClassVar, Self, dataclass_transform

from streamlearn import pickles, registry
from streamlearn.atomic_write import StrPath, replacing
from streamlearn.errors import NotFittedError, SettingsError, not_fitted
from streamlearn.io.model_file import ModelFile, write_model
from streamlearn.models.base.docstrings import with_shared_sections
from streamlearn.models.base.locking import ReadWriteLock
from streamlearn.parameters import Parameter, parameter, refuse_unknown


class _Locked:
    """The lock is in a slot, since scikit-learn takes all that is in `__dict__` for state."""

    __slots__ = ("lock",)
    lock: ReadWriteLock


@dataclass_transform(kw_only_default=True, eq_default=False, field_specifiers=(parameter,))
class Estimator(_Locked):
    """The base of all estimators.

    A subclass declares each parameter once, as an attribute made by `parameter`. Its constructor
    and the Parameters section of its docstring are written from those declarations. As in
    scikit-learn, the constructor only stores the values, and they are checked when it learns.
    """

    parameters: ClassVar[dict[str, Parameter]] = {}
    # Why it lacks a parameter, or a feature such as "merge" or "resume", that others have.
    refusals: ClassVar[Mapping[str, str]] = {}

    def __new__(cls, *args: Any, **params: Any) -> Self:
        self = super().__new__(cls)
        self.lock = ReadWriteLock()
        return self

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        own = {name: value for name, value in vars(cls).items() if isinstance(value, Parameter)}
        for name in own:
            delattr(cls, name)
        _DECLARED[cls], cls.parameters = own, {}
        for base in cls.__mro__:
            for name, declaration in _DECLARED.get(base, {}).items():
                cls.parameters.setdefault(name, declaration)
        if cls.__init__ is object.__init__ or hasattr(cls.__init__, "__signature__"):
            cls.__init__ = _constructor(cls.parameters)  # type: ignore[method-assign]
        cls.__doc__ = with_shared_sections(cls, cls.parameters)

    @classmethod
    def kind(cls) -> str:
        """Return the name by which model files know this class."""
        if (kind := registry.kind_of(cls)) is None:
            raise SettingsError(f"{cls.__name__} needs a call of streamlearn.registry.register")
        return kind

    @classmethod
    def default_params(cls) -> dict[str, Any]:
        return _defaults(cls.__init__)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Get the parameters.

        Parameters
        ----------
        deep : bool, default=True
            Has no effect, as no parameter is an estimator. scikit-learn passes it.

        Returns
        -------
        dict
            The value of each parameter, by name.
        """
        return {name: getattr(self, name) for name in self.default_params()}

    def set_params(self, **params: Any) -> Self:
        """Change parameters. They are checked, and take effect, when the model next learns.

        Parameters
        ----------
        **params
            New values, by name.

        Returns
        -------
        self
        """
        refuse_unknown(params, self.default_params(), type(self).__name__)
        vars(self).update(params)
        return self

    def clone(
        self, new_params: Mapping[str, Any] | None = None, include_attributes: bool = False
    ) -> Self:
        """Make another model with the same parameters, as river's `clone` does.

        Parameters
        ----------
        new_params : dict, optional
            Parameters that the new model has in place of this one's.
        include_attributes : bool, default=False
            Whether the new model is a copy of what has been learnt, too.

        Returns
        -------
        estimator
            A model of the same class.
        """
        new = deepcopy(self) if include_attributes else type(self)(**deepcopy(self.get_params()))
        return new.set_params(**new_params) if new_params else new

    def checked_params(self) -> dict[str, Any]:
        """Return the parameters as plain Python values, or raise if any is wrong."""
        each = self.parameters.items()
        params = {name: declared.check(name, getattr(self, name)) for name, declared in each}
        self.check_together(params)
        return params

    def saved_params(self) -> dict[str, Any]:
        """As `checked_params`, but a wrong value passes, so that any saved model opens."""
        params = {name: getattr(self, name) for name in self.parameters}
        for name, declared in self.parameters.items():
            with suppress(SettingsError):
                params[name] = declared.check(name, params[name])
        return params

    def check_together(self, params: dict[str, Any]) -> None:
        """Raise if parameters that are each in range do not go together."""

    def not_fitted_error(self) -> NotFittedError:
        return not_fitted(f"this {type(self).__name__} has not learnt anything yet")

    def __repr__(self) -> str:
        defaults = self.default_params()
        changed = [
            f"{name}={value!r}"
            for name, value in self.get_params().items()
            if repr(value) != repr(defaults[name])
        ]
        return f"{type(self).__name__}({', '.join(changed)})"

    def get_state(self) -> tuple[Any, dict[str, Any]]:
        """Return what has been learnt: data for JSON, or None if nothing, and arrays by name."""
        raise NotImplementedError

    def set_state(self, state: Any, file: ModelFile) -> None:
        """Take back what `get_state` gave. The arrays are in `file`."""
        raise NotImplementedError

    def get_notes(self) -> dict[str, Any]:
        """Return data that is saved beside the state, and found again in `file.meta["notes"]`."""
        return {}

    def save(self, path: StrPath) -> None:
        """Write the model to a file, which `streamlearn.load` reads.

        A reader of `path` finds the old model or the new one, never a mix.

        Parameters
        ----------
        path : str or path-like
            The file to write or replace.

        Returns
        -------
        None
        """
        with replacing(path) as file, self.lock.saving():
            self.write_for_saving(file)

    def write_for_saving(self, file: BinaryIO) -> None:
        """As `write`, which pickles use, unless a model's file is to hold less than its pickle."""
        self.write(file)

    def write(self, file: BinaryIO) -> None:
        with self.lock.steady():
            state, arrays = self.get_state()
            meta = {"params": self.get_params(), "state": state, "notes": self.get_notes()}
            write_model(file, self.kind(), meta, arrays)

    def __reduce__(self) -> tuple[Any, ...]:
        saved = io.BytesIO()
        self.write(saved)
        # The file names the kind, so only a user's own subclass needs naming by its module.
        is_registered = registry.KINDS[self.kind()].load() is type(self)
        subclass = None if is_registered else type(self)
        return pickles.restore, (saved.getvalue(), self.get_params(), subclass)


_DECLARED: dict[type, dict[str, Parameter]] = {}  # by the class in whose body they stand


@cache
def _defaults(constructor: Any) -> dict[str, Any]:
    """These come from the signature, since a user's subclass may have its own constructor."""
    parameters = inspect.signature(constructor).parameters
    return {name: each.default for name, each in parameters.items() if name != "self"}


def _constructor(parameters: dict[str, Parameter]) -> Any:
    """Return an `__init__` that stores these parameters, and shows them in its signature."""
    defaults = {name: declared.default for name, declared in parameters.items()}
    positional = [name for name, declared in parameters.items() if declared.positional]

    def __init__(self: Estimator, *args: Any, **keywords: Any) -> None:
        refuse_unknown(keywords, defaults, type(self).__name__)
        given = signature.bind(self, *args, **keywords).arguments if args else keywords
        vars(self).update({name: given.get(name, default) for name, default in defaults.items()})

    entry = inspect.Parameter
    entries = [entry("self", entry.POSITIONAL_OR_KEYWORD)]
    for name in dict.fromkeys([*positional, *parameters]):
        kind = entry.POSITIONAL_OR_KEYWORD if name in positional else entry.KEYWORD_ONLY
        entries.append(entry(name, kind, default=defaults[name]))
    signature = __init__.__signature__ = inspect.Signature(entries)  # type: ignore[attr-defined]
    return __init__
