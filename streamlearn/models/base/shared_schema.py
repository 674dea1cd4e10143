"""`schema_from`: a model that has learnt nothing, but reads rows just as another does."""

import os
from numbers import Real
from typing import Any

from streamlearn.errors import SettingsError
from streamlearn.features.online import OnlineEncoder
from streamlearn.features.targets import Classes
from streamlearn.models.base.columns import KINDS, as_names
from streamlearn.models.base.estimator import Estimator, load
from streamlearn.models.linear import fit as linear_fit
from streamlearn.models.linear import kernel as rbf
from streamlearn.models.linear.state import LinearState
from streamlearn.text import flag_of

# The parameters that shape a schema. It is settled, so they can only repeat what it was made with.
SHAPING = (*KINDS, "cross", "ngrams", "tfidf", "bins", "bits", "encoding", "likelihood", "columns")
SHAPING += rbf.PARAMETERS
_OF_ONE_RUN = ("passes", "shuffle", "warm_start", "threads")


def like(path: str, given: dict[str, Any]) -> Any:
    """For the commands: such a model, with the saved one's settings where none are `given`."""
    origin = load(path)
    if origin._kind not in _TAKERS:
        raise SettingsError(f"{path}: a {type(origin).__name__} has no schema that can be shared")
    kept = {key: value for key, value in origin.get_params().items() if key not in _OF_ONE_RUN}
    for key in sorted(given.keys() - origin.get_params().keys()):
        option = flag_of(key)
        raise SettingsError(f"{option} is not for a {type(origin).__name__}, which {path} is")
    take_schema(model := type(origin)(**kept | given), origin, path)
    return model


def take_schema(model: Any, origin: Any, name: str = "schema_from") -> None:
    """Give a new model the columns, encoding and classes of `origin`, a model or a path."""
    name = os.fspath(origin) if isinstance(origin, str | os.PathLike) else name
    if model.__sklearn_is_fitted__():
        raise SettingsError("a model that goes on learning keeps its schema; leave out schema_from")
    origin = load(name) if isinstance(origin, str | os.PathLike) else origin
    if not isinstance(origin, Estimator) or origin._kind != model._kind:
        raise SettingsError(
            f"{name}: a {type(model).__name__} cannot take its schema from "
            f"a {type(origin).__name__}"
        )
    if model._kind not in _TAKERS:
        raise SettingsError(f"a {type(model).__name__} cannot share a schema")
    with origin.lock.steady():
        if not origin.__sklearn_is_fitted__():  # type: ignore[attr-defined]
            raise SettingsError(f"{name}: it has learnt nothing, so it has no schema yet")
        _require_agreement(model, origin, name)
        _TAKERS[model._kind](model, origin, name)


def _require_agreement(model: Any, origin: Any, name: str) -> None:
    ours, theirs, defaults = model.get_params(), origin.get_params(), model._defaults()
    if "bits" in theirs:
        theirs["bits"] = origin._fitted.settings.bits
    for key in ours.keys() & SHAPING:
        # These three also decide the prior, the penalties, and which optimizers will do.
        is_given = ours[key] != defaults[key] or key in ("likelihood", "encoding", "kernel")
        if is_given and as_names(_listed(ours[key])) != as_names(_listed(theirs[key])):
            raise SettingsError(
                f"{name}: its schema was made with {key}={theirs[key]!r}, not {ours[key]!r}"
            )


def _listed(value: Any) -> Any:
    return str(value) if isinstance(value, Real) else value


def _linear(model: Any, origin: Any, name: str) -> None:
    params, old = model.get_params(), origin._fitted
    linear_fit.check(params, model._classifies)
    if isinstance(old.encoding, OnlineEncoder):
        raise SettingsError(
            f"{name}: it began with partial_fit or learn_one, so its schema is still changing; "
            "take the schema from a model that fit has made"
        )
    for what, differs in {
        "poisson loss": (params["loss"] == "poisson") != (origin.loss == "poisson"),
        "newton's method": linear_fit.is_plain(params) != linear_fit.is_plain(origin.get_params()),
    }.items():
        if differs:
            raise SettingsError(
                f"{name}: {what} needs a schema of its own; use it for both or neither"
            )
    target = Classes(old.target.names) if isinstance(old.target, Classes) else old.target
    settings = linear_fit.settings_for(params, old.settings.weight_unit)._replace(
        bits=old.settings.bits, terms=old.settings.terms
    )
    model._learnt = LinearState(old.encoding, target, settings, fixed_bits=True, kernel=old.kernel)
    model._first_params = params
    model._width, model._labels = origin._width, origin._class_labels()


def _bayes(model: Any, origin: Any, name: str) -> None:
    from streamlearn.models.naive_bayes.columns import Columns
    from streamlearn.models.naive_bayes.state import BayesState

    model._learnt = BayesState(
        Columns.from_json(origin._fitted.columns.to_json()), model.get_params()
    )
    model._learnt.add_classes(origin._fitted.classes.names, name)
    model._width, model._labels = origin._width, origin._class_labels()


def _kmeans(model: Any, origin: Any, name: str) -> None:
    from streamlearn.models.kmeans.settings import FIT_SAMPLE_FACTOR, Settings

    stream, layout = origin._fitted()
    settings, empty = Settings.checked(vars(model)), stream.pieces[0][:0].copy()
    model._learnt = settings.new_stream(empty, layout.sparse, FIT_SAMPLE_FACTOR), layout


_TAKERS = {
    "linear-classifier": _linear,
    "linear-regressor": _linear,
    "naive-bayes": _bayes,
    "kmeans": _kmeans,
}
