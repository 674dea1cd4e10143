"""A linear model's weights by column, in the units of the data. They are read off its scores."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from streamlearn.io.block import Floats
from streamlearn.models.linear.learner import LinearLearner


def slopes(learner: LinearLearner, linear_scores: Callable[[Any], Floats]) -> tuple[Floats, Any]:
    """Return the slope for each column, and the intercept.

    A slope is taken from one standard deviation below the column's centre to one above. It is NaN
    for a column that holds no numbers.
    """
    schema, width = learner.encoder.schema, learner.matrix_width
    if schema.names("hashed", "pairs"):
        if not width:
            raise AttributeError("this model's features are not the columns of a matrix")
        from scipy.sparse import eye_array

        scores = linear_scores(eye_array(width + 1, width, format="csr"))
        return scores[:-1] - scores[-1], scores[-1]
    codings = [c for c in learner.encoder.codings if c.kind in ("numeric", "mixed")]
    centres = {c.name: c.centre for c in codings}
    steps = [c.scale if c.scale < math.inf else abs(c.centre) or 1 for c in codings]
    ends = [
        {c.name: c.centre + side * step}
        for c, step in zip(codings, steps, strict=True)
        for side in (-1, 1)
    ]
    scores = linear_scores([*ends, centres])
    known = ((scores[1::2] - scores[:-1:2]).T / (2 * np.array(steps))).T
    places = {field.name: place for place, field in enumerate(schema.fields)}
    by_column = np.full((len(places), *scores.shape[1:]), math.nan)
    by_column[[places[name] for name in centres]] = known
    return by_column, scores[-1] - np.array([*centres.values()]) @ known
