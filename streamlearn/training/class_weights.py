"""Applies the parameters `class_weight` and `negative_rate` of a learner, if it has them."""

import numpy as np

from streamlearn.errors import SettingsError
from streamlearn.features.targets import Classes
from streamlearn.io.block import Floats
from streamlearn.io.memory.labels import class_name
from streamlearn.io.source import Source
from streamlearn.messages import listed, option
from streamlearn.training.learner import Learner


def class_weight_of(learner: Learner) -> dict[str, float] | str | None:
    """Return a weight by the name of a class, "balanced", or None."""
    given = learner.params.get("class_weight")
    return {class_name(k): w for k, w in given.items()} if isinstance(given, dict) else given


def class_costs(learner: Learner) -> Floats | None:
    """Return the factor on the weights of each class, by its number, or None if there is none."""
    if (given := class_weight_of(learner)) is None or not isinstance(learner.target, Classes):
        return None
    if isinstance(given, dict):
        return np.array([given.get(name, 1) for name in learner.target.names])
    counts = learner.target.counts
    return counts.sum() / np.count_nonzero(counts) / np.where(counts, counts, np.inf)  # type: ignore[no-any-return]


def class_to_thin(learner: Learner, source: Source) -> tuple[int, float] | None:
    """Check the classes' weights. Returns the class to thin, if any, and the share to learn."""
    names, rate = learner.target.names, learner.params.get("negative_rate", 1)
    weights = class_weight_of(learner)
    unknown = sorted(weights.keys() - set(names)) if isinstance(weights, dict) else []
    if unknown and not source.is_stream:
        raise SettingsError(
            f"{option('class_weight')} names {listed(unknown)}, but the classes are {listed(names)}"
        )
    if rate < 1 and learner.has_learnt and source.is_stream:  # a restart thins the same class
        assert isinstance(learner.target, Classes)
        return int(learner.target.counts.argmax()), rate
    counts = source.sample().counts(learner.encoder.schema.label or "") if rate < 1 else None
    if not counts:
        return None
    common = class_name(max(counts, key=counts.__getitem__))
    learner.add_classes([common], source.name)
    return names.index(common), rate
