"""What scikit-learn and river ask of an estimator beyond its own methods.

Neither library is imported here until the user has imported it, or calls a method that needs it.
"""

import inspect
import sys
from typing import Any, Self

from streamlearn.parameters import refuse_unknown

ROUTED_METHODS = ("fit", "partial_fit", "score")
SKLEARN_SETTINGS = ("_metadata_request", "_sklearn_output_config")  # attributes that `clone` keeps
Request = bool | str | None


class MetadataRouting:
    """Tells scikit-learn's meta-estimators which keywords, such as `sample_weight`, to pass on.

    The requests are kept in `_metadata_request`, which is the attribute that `clone` copies.
    """

    def get_metadata_routing(self) -> Any:
        """Get the requests that scikit-learn's metadata routing follows.

        Returns
        -------
        sklearn.utils.metadata_routing.MetadataRequest
            A keyword that is neither requested nor declined raises an error if it is passed.
        """
        from sklearn.utils.metadata_routing import MetadataRequest, get_routing_for_object

        if (requests := vars(self).get("_metadata_request")) is not None:
            return get_routing_for_object(requests)  # a copy
        requests = MetadataRequest(owner=type(self).__name__)
        for method in ROUTED_METHODS:
            for keyword in _keywords(getattr(self, method)) if hasattr(self, method) else []:
                getattr(requests, method).add_request(param=keyword, alias=None)
        return requests

    def set_fit_request(self, **requests: Request) -> Self:
        """Say which keywords of `fit` scikit-learn's meta-estimators should pass on.

        It needs ``sklearn.set_config(enable_metadata_routing=True)``.

        Parameters
        ----------
        **requests : bool, str or None
            For a keyword such as `sample_weight`: True to receive it, False to go without it, a
            name to receive what is passed under that name, or None to make passing it an error.

        Returns
        -------
        self
        """
        return self._set_requests("fit", requests)

    def set_partial_fit_request(self, **requests: Request) -> Self:
        """Say which keywords of `partial_fit` scikit-learn's meta-estimators should pass on.

        Parameters
        ----------
        **requests : bool, str or None
            As for `set_fit_request`.

        Returns
        -------
        self
        """
        return self._set_requests("partial_fit", requests)

    def set_score_request(self, **requests: Request) -> Self:
        """Say which keywords of `score` scikit-learn's meta-estimators should pass on.

        Parameters
        ----------
        **requests : bool, str or None
            As for `set_fit_request`.

        Returns
        -------
        self
        """
        return self._set_requests("score", requests)

    def _set_requests(self, method: str, requests: dict[str, Request]) -> Self:
        from sklearn import get_config
        from sklearn.utils.metadata_routing import UNCHANGED

        if not get_config()["enable_metadata_routing"]:
            raise RuntimeError(
                f"set_{method}_request needs sklearn.set_config(enable_metadata_routing=True)"
            )
        refuse_unknown(requests, _keywords(getattr(self, method)), f"set_{method}_request")
        routing = self.get_metadata_routing()
        for keyword, alias in requests.items():
            if alias is not UNCHANGED:
                getattr(routing, method).add_request(param=keyword, alias=alias)
        vars(self)["_metadata_request"] = routing
        return self


def _keywords(method: Any) -> list[str]:
    """Return the names of a method's parameters, apart from the data."""
    parameters = inspect.signature(method).parameters.values()
    named = (each.name for each in parameters if each.kind is not each.VAR_KEYWORD)
    return [name for name in named if name not in ("X", "y")]


class Interoperable(MetadataRouting):
    """Also makes a model one of river's estimators, if river was imported before it was made."""

    _multiclass = True
    _tags: frozenset[str] = frozenset()

    def __new__(cls) -> Self:
        if "river.base" in sys.modules:
            _register_with_river(cls)
        return super().__new__(cls)

    def __ror__(self, step: Any) -> Any:
        """Make a river pipeline of ``step | model``, where the step is a function or a list."""
        from river.compose import Pipeline

        _register_with_river(type(self))
        return Pipeline(step, self)

    def __str__(self) -> str:
        return repr(self)  # river's base class would give only the name


def _register_with_river(cls: Any) -> None:
    from river import base

    # A wrapper's `clone` resets only the models that inherit `Base`, and copies any other with all
    # that it has learnt. `Base` is not abstract, so it cannot be had by registering.
    if not issubclass(Interoperable, base.Base):
        Interoperable.__bases__ += (base.Base,)
    if cls.is_classifier:
        base.Classifier.register(cls)
    elif hasattr(cls, "score_one"):
        getattr(base, "AnomalyDetector", base.Estimator).register(cls)  # earlier rivers lack it
    elif hasattr(cls, "fit_predict"):
        base.Clusterer.register(cls)
    else:
        base.Regressor.register(cls)
