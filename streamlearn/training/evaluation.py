"""Measures a learner on labelled rows."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any, Self

import numpy as np

from streamlearn.errors import DataError
from streamlearn.features.class_names import in_order, positive_among, require_two_classes
from streamlearn.io.block import Block, Floats
from streamlearn.io.source import Source
from streamlearn.messages import option, quoted
from streamlearn.parameters import Real
from streamlearn.training.examples import read_labelled
from streamlearn.training.learner import Learner
from streamlearn.training.metrics import Decision, Metrics, figures_of

MOST_GROUPS = 1000


def decision_for(
    names: Sequence[str], default: str | None, positive: Any = None, **bounds: float | None
) -> Decision:
    """Check a user's options against a model's classes, of which `default` is positive.

    `bounds` are the last three fields of `Decision`.
    """
    given = {name: value for name, value in bounds.items() if value is not None}
    for name, value in given.items():
        require_two_classes(names, name)
        given[name] = Real(0, 1).check(name, value)
    if positive is None and default is None:
        return Decision()
    number = names.index(default) if positive is None else positive_among(names, positive)
    return Decision(number, names[number], **given)


class Breakdown:
    """The metrics of the rows with each value of a column. Each starts as a copy of `blank`."""

    def __init__(self, column: str, blank: Metrics) -> None:
        self.column, self._blank = column, blank
        self._groups: dict[str, Metrics] = {}

    def _group(self, name: str) -> Metrics:
        if name not in self._groups:
            if len(self._groups) == MOST_GROUPS:
                raise DataError(
                    f"column {quoted(self.column)} has more than {MOST_GROUPS:,} values\n"
                    f"Give {option('by')} a column of categories"
                )
            self._groups[name] = deepcopy(self._blank)
        return self._groups[name]

    def update(self, codes: Any, names: Sequence[str], *columns: Floats) -> None:
        """Take `Block.categories`, and the arguments of `Metrics.update`."""
        order, names = np.argsort(codes, kind="stable"), [*names, ""]
        present, starts = np.unique(codes[order], return_index=True)
        for code, rows in zip(present, np.split(order, starts)[1:], strict=True):
            self._group(names[code]).update(*(column[rows] for column in columns))

    def add(self, other: Self) -> Self:
        for name, metrics in other._groups.items():
            self._group(name).add(metrics)
        return self

    def report(self) -> dict[str, Any]:
        """Rows that lack a value come last, under an empty name."""
        names = in_order(filter(None, self._groups)) + [""] * ("" in self._groups)
        figures = {name: found for name in names if (found := figures_of(self._groups[name]))}
        return {"by": self.column, "groups": figures}


def score_rows(
    learner: Learner,
    source: Source,
    metrics: Metrics,
    label: str | None,
    weight: str | None,
    breakdown: Breakdown | None = None,
) -> int:
    """Add the source's rows to `metrics` and `breakdown`, and return how many have no label.

    Classes are numbered in the order in which users see them. `label` and `weight` are needed
    only if those columns are not named as in training.
    """
    encoder, target = learner.encoder, learner.target
    label = label or encoder.schema.label or "label"
    schema = replace(encoder.schema, label=label, weight=weight or encoder.schema.weight)
    order = target.order()

    def scored(block: Block) -> tuple[Floats, Floats, Floats, Any]:
        learner.check_columns(block)
        batch, labels, weights = read_labelled(block, encoder, target, True, schema=schema)
        groups = breakdown and block.categories(breakdown.column)
        return target.numbers(labels), learner.predict(batch), weights, groups

    n_unlabelled = 0
    for labels, predictions, weights, groups in source.map(scored, target.block_rows):
        known = ~np.isnan(labels)
        n_unlabelled += len(known) - int(known.sum())
        labels, predictions = labels[known], predictions[known]
        if order:
            labels = np.argsort(order)[labels.astype(np.intp)].astype(float)
            predictions = predictions[:, order]
        metrics.update(labels, predictions, weights[known])
        if breakdown:
            breakdown.update(groups[0][known], groups[1], labels, predictions, weights[known])
    return n_unlabelled
