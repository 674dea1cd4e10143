"""The average of linear engines, each weight counted by its accumulated gradient.

This is the rule of Agarwal, Chapelle, Dudík and Langford (2014): a shard that has seen much of a
feature has most of the say in its weight. csrc/linear/kernels/rules.h explains the planes.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from streamlearn.features.targets import outputs_for
from streamlearn.models.linear.sgd.engine import Engine, Settings

Plane = NDArray[np.float32]  # a row for each used slot, a column for each output
GRADIENTS, LARGEST, SIGNED = ("G", "n"), ("s", "X", "L"), ("weight", "z")
_LEAST, _MOST = np.finfo(np.float32).tiny, np.finfo(np.float32).max


@dataclass(frozen=True)
class Average:
    """Some engines, over the slots that any of them has used. `+` is associative up to rounding.

    The engines must have equal settings, no factors, and tables that started at zero. A rule that
    accumulates no gradient counts each engine by its rows.
    """

    settings: Settings
    slots: NDArray[np.uint32]  # in rising order
    planes: dict[str, Plane]  # gradients are summed, sizes are the largest, the rest are means
    rows: NDArray[np.float64]  # by output
    norms: NDArray[np.float64]  # a pair for each output
    state: dict[str, float]
    n_engines: int = 1

    @classmethod
    def of(cls, engine: Engine, rows: float | None = None) -> Self:
        """`rows` is how much the engine has learnt from; by default, its own count."""
        settings, state = engine.settings, engine.learner.state
        slots = np.concatenate([np.asarray(piece) for piece in engine.used_slots()[1]()])
        planes = {
            name: np.asarray(engine.learner.read_plane(plane, slots)).reshape(-1, settings.outputs)
            for plane, name in enumerate(engine.planes)
        }
        weights = planes["weight"]  # with the penalties that are pending
        weights -= weights.clip(-state["gravity"], state["gravity"])
        weights *= state["contraction"]
        if "G" in planes:
            planes["G"] /= engine.learner.drift["inflation"]
        norms = np.array(engine.learner.norms).reshape(-1, 2)
        if settings.rule == "coin":
            planes["z"] *= _bet_per_z(settings, planes, norms)
        counted = np.full(settings.outputs, state["t"] if rows is None else rows, float)
        return cls(settings, slots, planes, counted, norms, state)

    @property
    def n_bytes(self) -> int:
        return self.slots.nbytes + sum(plane.nbytes for plane in self.planes.values())

    def __add__(self, other: Self) -> Self:
        slots, my_places, their_places = union(self.slots, other.slots)
        mine, theirs = self._placed(my_places, len(slots)), other._placed(their_places, len(slots))
        my_say, their_say = self._say(mine), other._say(theirs)
        share = (their_say / (my_say + their_say)).astype(np.float32)
        planes = {}
        for name, a in mine.items():
            b = theirs[name]
            if name in GRADIENTS:
                planes[name] = a + np.minimum(b, _MOST - a)
            else:
                planes[name] = np.maximum(a, b) if name in LARGEST else a + share * (b - a)
        joins = {"t": sum, "rate": min, "low": min, "high": max}
        state = {name: join([self.state[name], other.state[name]]) for name, join in joins.items()}  # type: ignore[operator]
        rows, norms = self.rows + other.rows, self.norms + other.norms
        n_engines = self.n_engines + other.n_engines
        return type(self)(self.settings, slots, planes, rows, norms, state, n_engines)

    def over(self, slots: NDArray[np.uint32]) -> Self:
        """With room for those slots too, which are in rising order."""
        slots, places, _ = union(self.slots, slots)
        return replace(self, slots=slots, planes=self._placed(places, len(slots)))

    def _placed(self, at: NDArray[np.intp], n_slots: int) -> dict[str, Plane]:
        if n_slots == len(self.slots):
            return self.planes
        shape = n_slots, self.settings.outputs
        planes = {name: np.zeros(shape, np.float32) for name in self.planes}
        for name, plane in planes.items():
            plane[at] = self.planes[name]
        return planes

    def _say(self, planes: dict[str, Plane]) -> Any:
        """Never zero, so that a weight which no gradient has reached is still a mean."""
        gradients = next((planes[name] for name in GRADIENTS if name in planes), None)
        if gradients is None or (self.settings.rule == "gradient" and not self.settings.adaptive):
            return self.rows + 1e-300
        return gradients + (1e-200 * self.rows + 1e-300)

    def renumbered(self, numbers: Sequence[int], n_classes: int) -> Self:
        """With class k as class `numbers[k]` of `n_classes`. Two classes share one output."""
        outputs = outputs_for(n_classes)
        if outputs == self.settings.outputs and list(numbers) == list(range(len(numbers))):
            return self
        settings = self.settings._replace(outputs=outputs)
        signs: Sequence[float]
        if outputs == 1:
            sources, targets, signs = [0], [0], [-1]
        elif self.settings.outputs == 1:
            sources, targets = [0] * len(numbers), list(numbers)
            signs = settings.split_factors[: len(numbers)]
        else:
            sources, targets, signs = list(range(len(numbers))), list(numbers), [1]

        def moved(values: Any) -> Any:
            wide = np.zeros((*values.shape[:-1], outputs), values.dtype)
            wide[..., targets] = values[..., sources]
            return wide

        planes = {name: moved(plane) for name, plane in self.planes.items()}
        for name in planes.keys() & SIGNED:
            planes[name][:, targets] *= np.array(signs, np.float32)
        if self.settings.rule == "coin":  # which keeps one pair of norms for all its outputs
            norms = np.pad(self.norms[:1], [(0, outputs - 1), (0, 0)])
        else:
            norms = moved(self.norms.T).T
        return replace(self, settings=settings, planes=planes, rows=moved(self.rows), norms=norms)

    def engine(self, pooled: bool = True) -> Engine:
        """An engine that goes on learning from the averaged weights.

        If `pooled`, its steps are those of a learner that has seen every engine's rows. Otherwise
        they are the mean engine's. That suits rounds of averaging, in which engines share their
        past, so that a sum would count it again and again.
        """
        settings, part = self.settings, 1 if pooled else self.n_engines
        planes = {name: p / part if name in GRADIENTS else p for name, p in self.planes.items()}
        norms = self.norms / part
        # These rules derive each weight from z, so z must be the one that gives the average.
        if settings.rule == "ftrl":
            stiffness = settings.l2 + (settings.beta + np.sqrt(planes["n"])) / settings.alpha
            weights, idle = planes["weight"], planes["z"].clip(-settings.l1, settings.l1)
            pull = weights * stiffness + np.sign(weights) * settings.l1
            planes["z"] = np.where(weights != 0, -pull, idle)
        elif settings.rule == "coin":
            planes["z"] = planes["z"] / np.maximum(_bet_per_z(settings, planes, norms), _LEAST)
        engine = Engine(settings)
        for plane, name in enumerate(engine.planes):
            engine.learner.write_plane(plane, self.slots, planes[name].ravel())
        state = self.state | {"t": self.state["t"] / part, "gravity": 0, "contraction": 1}
        engine.take_progress({"state": state, "norms": norms.ravel().tolist()})
        return engine


def union(a: NDArray[np.uint32], b: NDArray[np.uint32]) -> tuple[Any, Any, Any]:
    """The slots of both, and the places of each one's among them."""
    if np.array_equal(a, b):
        return a, np.arange(len(a)), np.arange(len(b))
    both = np.concatenate([a, b])
    order = both.argsort(kind="stable")  # which merges the two runs
    both, is_new, places = both.take(order), np.ones(len(both), bool), np.empty_like(order)
    np.not_equal(both[1:], both[:-1], out=is_new[1:])
    places[order] = is_new.cumsum() - 1
    return both.compress(is_new), places[: len(a)], places[len(a) :]


def _bet_per_z(settings: Settings, planes: dict[str, Any], norms: NDArray[Any]) -> Plane:
    """Coin betting's next weight, as a multiple of z."""
    bound = planes["L"].astype(float) * planes["X"]
    stake = bound * (bound + planes["n"]) * (norms[0, 0] + 1e-6) / (norms[0, 1] or 1)
    ratio = np.divide(settings.alpha + planes["R"], stake, np.zeros_like(stake), where=stake > 0)
    return np.minimum(ratio, _MOST).astype(np.float32)  # type: ignore[no-any-return]
