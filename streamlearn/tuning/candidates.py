"""The settings to try: a user's grid, or else the values that the parameters declare."""

import itertools
import math
import random
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from streamlearn.errors import SettingsError
from streamlearn.messages import option
from streamlearn.models.base.estimator import Estimator
from streamlearn.parameters import Names, as_names, refuse_unknown
from streamlearn.training.learner import Params

MOST_SETTINGS = 1000


def from_grid(model: Estimator, grid: Mapping[str, Any]) -> list[Params]:
    """Return every combination of the grid's values, each checked by its parameter's domain."""
    refuse_unknown(grid, model.parameters, f"the grid of a {type(model).__name__}")
    axes = {}
    for name, values in grid.items():
        if isinstance(values, str) or not hasattr(values, "__len__") or not len(values):
            raise SettingsError(f"{option('grid')} needs a list of values for {name}")
        declared = model.parameters[name]
        axes[name] = [declared.check(name, value) for value in values]
        if isinstance(declared.domain, Names):
            axes[name] = list(map(as_names, axes[name]))
    if (count := math.prod(map(len, axes.values()))) > MOST_SETTINGS:
        raise SettingsError(f"the grid has {count:,} settings; the limit is {MOST_SETTINGS:,}")
    return [dict(zip(axes, row, strict=True)) for row in itertools.product(*axes.values())]


def from_declarations(model: Estimator, fixed: set[str], seed: int) -> Iterator[Params]:
    """Yield each declared value by itself, and then combinations of them in random order."""
    params = model.checked_params()
    axes = {
        name: [params[name], *declared.search]
        for name, declared in model.parameters.items()
        if declared.search and name not in fixed
    }
    shape = [len(values) for values in axes.values()]
    offers = [
        {name: values[rank]}
        for rank in range(1, max(shape, default=0))
        for name, values in axes.items()
        if rank < len(values)
    ]
    count = math.prod(shape)
    for index in random.Random(seed).sample(range(count), min(count, MOST_SETTINGS)):
        ranks = np.unravel_index(index, shape)
        offers.append({name: axes[name][rank] for name, rank in zip(axes, ranks, strict=True)})
    for changes in offers:
        with suppress(SettingsError):  # some values do not go together
            model.clone(changes).checked_params()
            yield changes


def distinct(params: Params, offers: Iterable[Params], count: float = math.inf) -> list[Params]:
    """Return the defaults and the offers that are new, up to `count`, with only what changes."""
    candidates: list[Params] = [{}]
    for offer in offers:
        changes = {
            name: value
            for name, value in offer.items()
            if value != params[name] and not (value == [] and params[name] is None)
        }
        if changes not in candidates:
            candidates.append(changes)
        if len(candidates) >= count:
            break
    return candidates


def key_of(changes: Params) -> str:
    """Return a key by which a dict can hold a candidate."""
    return repr(sorted(changes.items()))
