"""How the loss fell as a model learnt, in a record that grows with the logarithm of the rows."""

import math
from bisect import bisect_right
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from msgspec import convert

from streamlearn.io.block import Floats
from streamlearn.model_file_types import Count, Triple
from streamlearn.training.metrics import row_losses

FIRST_SPAN, SPANS_PER_DOUBLING = 64, 2
WINDOW, WINDOWS_PER_DOUBLING = 4096, 32  # in a long run, these rows stand for the rest


@dataclass
class Curve:
    """Each span of rows is [its last row, its summed loss, its summed weight]."""

    spans: list[Triple] = field(default_factory=list)
    repeats_after: Count | None = None  # the row that ended the first of several passes
    descent: list[float] = field(default_factory=list)  # an exact fit's objective, by pass
    rounds: list[float] = field(default_factory=list)  # boosting's held-out loss

    @classmethod
    def from_state(cls, about: dict[str, Any]) -> Self:
        """Rebuild the curve from a learner's state, which may have none."""
        convert(about.get("curve", {}), cls)
        return cls(**about.get("curve", {}))

    def wants(self, before: int, n_rows: int) -> bool:
        """Return whether any of the rows that follow the first `before` are in a window."""
        period = (1 << before.bit_length()) // (2 * WINDOWS_PER_DOUBLING) + 1
        return (before + n_rows) % period < n_rows + WINDOW

    def add(
        self, before: int, labels: Floats, predictions: Floats, weights: Any, step: int = 1
    ) -> None:
        """Note what was predicted for each `step`th row that follows the first `before`."""
        at = np.flatnonzero(~np.isnan(labels) & (weights > 0))
        if not len(at):
            return
        if len(at) < len(labels):
            labels, predictions, weights = labels[at], predictions[at], weights[at]
        rows, weights = before + at * step + 1, weights.astype(float)
        losses, first = row_losses(labels, predictions) * weights, 0
        while first < len(rows):
            span = _span(rows[first])
            end = bisect_right(rows, span, first, key=_span)
            if not self.spans or _span(self.spans[-1][0]) != span:
                self.spans.append([0, 0, 0])
            last = self.spans[-1]
            last[0] = int(rows[end - 1])
            last[1] += float(losses[first:end].sum())
            last[2] += float(weights[first:end].sum())
            first = end


def _span(row: float) -> int:
    return math.ceil(SPANS_PER_DOUBLING * math.log2(max(row / FIRST_SPAN, 1)))
