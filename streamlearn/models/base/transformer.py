"""scikit-learn's `set_output`, for estimators that have `transform`. It needs no scikit-learn."""

import sys
from typing import Any, Self

from streamlearn.parameters import Choice

_CONTAINERS = Choice("default", "pandas", "polars")
_CONFIG = "_sklearn_output_config"  # scikit-learn's `clone` copies the attribute of this name


class TransformerOutput:
    """A mixin whose subclass supplies `get_feature_names_out`, and calls `in_container`."""

    def get_feature_names_out(self, input_features: Any = None) -> Any:
        raise NotImplementedError

    def set_output(self, *, transform: str | None = None) -> Self:
        """Choose the container that `transform` and `fit_transform` return.

        Parameters
        ----------
        transform : {"default", "pandas", "polars"}, optional
            An array, or a data frame of that library. None changes nothing.

        Returns
        -------
        self
        """
        if transform is not None:
            vars(self)[_CONFIG] = {"transform": _CONTAINERS.check("transform", transform)}
        return self

    def in_container(self, values: Any, X: Any) -> Any:
        """Return the transformed values of X in the container that has been chosen."""
        sklearn = sys.modules.get("sklearn")
        default = sklearn.get_config()["transform_output"] if sklearn else "default"
        container = vars(self).get(_CONFIG, {}).get("transform", default)
        if container == "pandas":
            import pandas

            index = X.index if isinstance(X, pandas.DataFrame) else None
            return pandas.DataFrame(values, index, self.get_feature_names_out(), copy=False)
        if container == "polars":
            import polars

            return polars.DataFrame(values, list(self.get_feature_names_out()), orient="row")
        return values
