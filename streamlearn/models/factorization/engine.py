"""The table of a factorisation machine or a neural network: its size, saving and loading."""

from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from msgspec import Meta, Struct, convert

from streamlearn._core.fm import HEAD, FeatureTable, Machine
from streamlearn.io.machine import machine_bytes
from streamlearn.io.model_file import ModelFile, Pieces
from streamlearn.models.linear.sgd.engine import BatchEngine, Settings, zeroed_pages

SHARED_SHARE = 4  # one slot in so many is for the features that come too late to own one
_PIECE_SLOTS = 1 << 14


class _SavedEngine(Struct):
    seed: Annotated[int, Meta(ge=0, lt=2**32)]
    state: dict[str, Annotated[float, Meta(ge=-1e38, le=1e308)]]
    usual_weight: Annotated[float, Meta(ge=1e-30, le=1e30)] = 1


class TableEngine(BatchEngine):
    """An engine that gives each feature a slot, with `rank` factors.

    Of its settings, only the bits, the loss, tau, the rate, l2 and those of drift count.
    """

    learner: FeatureTable
    # The members of `sl_fm_slot` that it uses, with their types.
    planes: ClassVar = {"hash": "I", "weight": "f", "unit": "f", "squares": "f", "count": "f"}

    def __init__(self, settings: Settings, rank: int, seed: int, usual_weight: float = 1) -> None:
        self.usual_weight = usual_weight
        self.rank, self.seed, n_slots = rank, seed, 1 << settings.bits
        self._n_shared = max(n_slots // SHARED_SHARE, 1)
        self._most_owned = n_slots - self._n_shared
        self.learner = self.make_learner(settings, self._most_owned, self._n_shared, _allocate)
        self.configure(settings)

    def make_learner(self, settings: Settings, *table: Any) -> FeatureTable:
        """`table` is the last three arguments of `FeatureTable`."""
        raise NotImplementedError

    def configure(self, settings: Settings) -> None:
        self.settings = settings
        numbers = {name: getattr(settings, name) for name in ("tau", "rate", "l2")}
        numbers["usual_weight"] = self.usual_weight
        self.learner.configure(loss=settings.loss, seed=self.seed, **numbers)
        self.apply_drift_settings()

    def _intercept_sums(self) -> tuple[float, float]:
        return self.learner.state["count"], self.learner.state["squares"]

    @property
    def is_full(self) -> bool:
        return bool(self.learner.state["n_owned"] == self._most_owned)

    @property
    def n_used(self) -> int:
        return int(self.learner.state["n_owned"]) + self._n_shared * self.is_full

    def _pieces(self, count: int) -> Iterator[tuple[int, Any]]:
        """The first `count` slots after the empty one, and where each piece of them starts."""
        slots = self.learner.slots[1 : 1 + count]
        return ((i, slots[i : i + _PIECE_SLOTS]) for i in range(0, count, _PIECE_SLOTS))

    def saved(self) -> tuple[dict[str, Any], dict[str, Pieces]]:
        state, count = self.learner.state, self.n_used

        def columns(chosen: int | slice) -> Iterator[Any]:
            return (slots[:, chosen].tobytes() for _, slots in self._pieces(count))

        arrays = {
            name: Pieces(code, (count,), columns(place))
            for place, (name, code) in enumerate(self.planes.items())
        }
        arrays["factors"] = Pieces("f", (count, self.rank), columns(slice(HEAD, HEAD + self.rank)))
        meta = {"settings": self.settings._asdict(), "seed": self.seed, "state": state}
        return meta | {"usual_weight": self.usual_weight} | self.saved_drift(), arrays

    @staticmethod
    def saved_arguments(meta: dict[str, Any]) -> dict[str, Any]:
        """Return the arguments that every such engine takes, from what `saved` gave."""
        saved = convert(meta, _SavedEngine)
        settings = Settings.from_json(meta["settings"])
        return {"settings": settings, "seed": saved.seed, "usual_weight": saved.usual_weight}

    def restore_table(self, meta: dict[str, Any], file: ModelFile) -> None:
        (count, _), rank = file.shape("factors"), self.rank
        for first, slots in self._pieces(count):
            end = first + len(slots)
            for place, name in enumerate(self.planes):
                slots.view(np.uint32)[:, place] = np.asarray(file.read(name, first, end)).view("u4")
            factors = np.asarray(file.read("factors", first * rank, end * rank))
            slots[:, HEAD : HEAD + rank] = factors.reshape(len(slots), rank)
        self.learner.state = meta["state"]
        if "drift" in meta:
            self.restore_drift(meta["drift"])
        else:
            self.restart_drift()
        if count != self.n_used:
            raise ValueError("the slots are not those in use")


class FactorEngine(TableEngine):
    learner: Machine

    def make_learner(self, settings: Settings, *table: Any) -> Machine:
        return Machine(self.rank, *table)

    @classmethod
    def restored(cls, meta: dict[str, Any], file: ModelFile) -> Self:
        _, rank = file.shape("factors")
        engine = cls(rank=rank, **cls.saved_arguments(meta))
        engine.restore_table(meta, file)
        return engine


def _allocate(size: int) -> Any:
    """Slots are handed out in order, so only those in use take up memory."""
    if size > machine_bytes():
        raise MemoryError(
            f"the table may need {size / 2**30:.1f} GiB of memory, more than is available; "
            "use fewer bits or a smaller model"
        )
    return zeroed_pages(size)
