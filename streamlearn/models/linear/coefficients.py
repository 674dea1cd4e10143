"""A linear model's weights by column, in the units of the data. They are read off its scores."""

import math
from typing import Any

import numpy as np

from streamlearn.errors import SettingsError
from streamlearn.io.block import Floats
from streamlearn.models.linear.serving import ServingModel


class ReadableModel(ServingModel):
    def _decisions(self, X: Any) -> Floats:
        """The score that is linear in the features: one for each row, or for each row and class."""
        raise NotImplementedError

    def coefficients(self, column: str, values: Any) -> Floats:
        """What each of `values` in `column` adds to the score, against a missing cell.

        The score is that of `decision_function`, or a regressor's prediction (its logarithm, with
        Poisson loss). With more than two classes, each has a column.
        """
        self._require_additive()
        if column not in self._schema.names():
            raise SettingsError(f"the model reads no column {column!r}")
        scores = self._decisions([{column: value} for value in [None, *values]])
        return scores[1:] - scores[:1]

    def _slopes(self) -> tuple[Floats, Any]:
        """The slope for each column, and the intercept. A column's slope is taken from one
        deviation below its centre to one above, and is NaN if it holds no numbers."""
        self._require_additive(AttributeError)
        if self._schema.names("hashed", "pairs"):
            if not self._width:
                raise AttributeError("this model's features are not the columns of a matrix")
            from scipy.sparse import eye_array

            scores = self._decisions(eye_array(self._width + 1, self._width, format="csr"))
            return scores[:-1] - scores[-1], scores[-1]
        codings = [c for c in self._fitted.encoding.codings if c.kind in ("numeric", "mixed")]
        centres = {c.name: c.centre for c in codings}
        steps = [c.scale if c.scale < math.inf else abs(c.centre) or 1 for c in codings]
        ends = [
            {c.name: c.centre + side * step}
            for c, step in zip(codings, steps, strict=True)
            for side in (-1, 1)
        ]
        scores = self._decisions([*ends, centres])
        known = ((scores[1::2] - scores[:-1:2]).T / (2 * np.array(steps))).T
        places = {field.name: place for place, field in enumerate(self._schema.fields)}
        slopes = np.full((len(places), *scores.shape[1:]), math.nan)
        slopes[[places[name] for name in centres]] = known
        return slopes, scores[-1] - np.array([*centres.values()]) @ known
