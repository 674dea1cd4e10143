"""The hashed linear engine behind every linear model: settings, table, learning and saving."""

import math
import mmap
from array import array
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple, Self

from streamlearn._core import linear
from streamlearn._core.batch import Batch
from streamlearn._core.linear import Crossing, Learner, RowLearner, Scores
from streamlearn.errors import BadRowError, SettingsError
from streamlearn.features.crosses import has_wildcard, resolve_terms
from streamlearn.io.machine import machine_bytes
from streamlearn.io.model_file import ModelFile, Pieces
from streamlearn.model_file_checks import require_valid

CONSTANT_HASH = 11650396  # SL_CONSTANT_HASH
MAX_BITS = 31
MAX_OUTPUTS = 65_536
MAX_TERM_LENGTH = 32
_PIECE_FLOATS = 1 << 18  # tables are saved and loaded in pieces, so no second copy is needed
# What a file may hold for a setting, by the type of its default.
_JSON_TYPES = {
    bool: (bool, int),
    int: (int,),
    float: (float, int),
    str: (str,),
    tuple: (list, tuple),
}


class Settings(NamedTuple):
    """How the engine learns. A model file stores these, by name."""

    bits: int = 18  # features hash into 2**bits slots, each with a weight per output
    outputs: int = 1  # if several, a label is a class's number
    softmax: bool = False  # for several outputs with logistic loss; otherwise one against all
    first_class: int = 0
    rule: str = "gradient"
    adaptive: bool = True  # these three are the parts of the gradient rule; none is plain SGD
    normalized: bool = True
    invariant: bool = True
    approximate_step: bool = False  # VW's own step and rounding, which are biased on long runs
    loss: str = "squared"  # logistic and hinge take the labels -1 and 1
    tau: float = 0.5  # of the quantile loss
    link: str = "identity"
    rate: float = 0.5
    power_t: float = 0.5
    initial_t: float = 0.0
    detects_change: bool = (
        False  # these two are for the adaptive gradient rule; see csrc/linear/drift.h
    )
    half_life: float = 0.0  # rows; 0 for none
    l1: float = 0.0
    l2: float = 0.0
    alpha: float = 0.5  # these two belong to FTRL and coin betting
    beta: float = 1.0
    weight_unit: float = 1.0  # of rows, for which the rate and the four above have been scaled
    initial_weight: float = 0.0
    low: float = -math.inf  # scores are clamped to this range
    high: float = math.inf
    fixed_range: bool = True  # otherwise labels widen it
    constant: bool = True
    terms: tuple[str, ...] = ()  # a character per group, by its code; ":" is any printable one
    permutations: bool = False
    duplicate_terms: bool = False
    crossed_only: str = ""  # groups that count only within terms
    copies: str = ""  # likewise, and as they repeat other features they are not counted either
    factors: tuple[str, ...] = ()  # two groups and a rank, such as "ab4"; see csrc/linear/factors.h

    @property
    def factor_shift(self) -> int:
        """A feature takes 2**factor_shift slots: its weight, and then its factors."""
        return max((int(pair[2:]) for pair in self.factors), default=0).bit_length()

    @property
    def is_softmax(self) -> bool:
        return self.softmax and self.loss == "logistic" and self.outputs > 1

    @property
    def split_factors(self) -> tuple[float, float]:
        """What turns the one score of two classes into a score for each, among more classes."""
        return (-0.5, 0.5) if self.is_softmax else (-1, 1)

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Settings":
        settings = cls(**saved)
        for name, default in cls._field_defaults.items():
            require_valid(type(getattr(settings, name)) in _JSON_TYPES[type(default)], name)
        require_valid(0 <= settings.first_class < 2**64, "first_class")
        groups = "".join(
            [*settings.terms, *settings.factors, settings.crossed_only, settings.copies]
        )
        require_valid(all(ord(group) < 256 for group in groups), "groups")
        return settings._replace(terms=tuple(settings.terms), factors=tuple(settings.factors))

    @property
    def planes(self) -> tuple[str, ...]:
        """The names of what a slot holds; csrc/linear/kernels/rules.h explains them."""
        if self.rule == "coin":
            return "weight", "z", "n", "X", "R", "L"
        if self.rule == "ftrl":
            return "weight", "z", "n"
        return ("weight", "G", "s") if self.adaptive or self.normalized else ("weight",)

    def check(self) -> None:
        choices = {"rule": linear.RULES, "loss": linear.LOSSES, "link": linear.LINKS}
        for name, allowed in choices.items():
            if (value := getattr(self, name)) not in allowed:
                raise SettingsError(f"unknown {name} {value!r}; choose from {', '.join(allowed)}")
        sizes = ("rate", "power_t", "initial_t", "l1", "l2", "alpha", "beta")
        ranges: dict[str, tuple[float, float]]
        ranges = {"bits": (0, MAX_BITS), "outputs": (1, MAX_OUTPUTS), "tau": (0, 1)}
        ranges |= dict.fromkeys(sizes, (0, 10**18)) | {"initial_weight": (-(10**18), 10**18)}
        ranges["half_life"] = int(self.half_life != 0), math.inf
        for name, (least, most) in ranges.items():
            if not least <= (value := getattr(self, name)) <= most:
                label = "the learning rate" if name == "rate" else name
                raise SettingsError(f"{label} must be from {least:g} to {most:g}, not {value}")
        if self.rule == "ftrl" and not self.alpha:
            raise SettingsError("FTRL's alpha must be above 0")
        if not self.low <= self.high:
            raise SettingsError(f"the range of scores, {self.low} to {self.high}, is empty")
        if self.factors and (self.outputs > 1 or self.factor_shift > self.bits):
            raise SettingsError("factors need one output, and a rank below the number of slots")
        for term in self.terms:
            if not 2 <= len(term) <= MAX_TERM_LENGTH:
                raise SettingsError(f"{term!r}: a cross takes 2 to {MAX_TERM_LENGTH} groups")


class BatchEngine:
    """Puts batches through a learner.

    One thread may learn at a time. Scoring writes nothing, so any number of threads may score.
    """

    settings: Settings
    learner: RowLearner
    _has_wildcard = False

    def learn(
        self, batch: Batch, on_bad_row: Callable[[BadRowError], None] | None = None
    ) -> Scores:
        """Score each row, and then learn it if it is labelled and not held out."""
        return self._process(self.learner.learn, batch, on_bad_row)

    def score(
        self, batch: Batch, on_bad_row: Callable[[BadRowError], None] | None = None
    ) -> Scores:
        return self._process(self.learner.score, batch, on_bad_row)

    def saved_drift(self) -> dict[str, Any]:
        """The state of the online rule, if that has run."""
        drift = self.learner.drift
        return {"drift": drift} if drift["n_noise"] else {}

    def restore_drift(self, drift: dict[str, Any]) -> None:
        self.learner.drift = drift
        self.apply_drift_settings()

    def restart_drift(self) -> None:
        """Start the online rule from sums of gradients that it has not seen grow."""
        rows, squares = self._intercept_sums()
        rows = min(rows, 1e15)
        drift = RowLearner().drift | {"age": rows, "calm": rows}
        if rows >= 1 and squares:
            # Several outputs are tested as one, by coefficients whose mean square is a third.
            noise = squares / rows * max(self.settings.outputs / 3, 1)
            drift |= {"noise": noise, "long_noise": noise, "row_squares": squares / rows}
            drift |= {"n_noise": rows, "n_rows": rows}
        self.restore_drift(drift)

    def _intercept_sums(self) -> tuple[float, float]:
        """The rows that were learnt, and the sum of their squared gradients, or 0 if unknown."""
        raise NotImplementedError

    def apply_drift_settings(self) -> None:
        self.learner.follow_change(self.settings.detects_change, self.settings.half_life)

    def crossing(self, batch: Batch, max_features: int = linear.MAX_ROW_FEATURES) -> Crossing:
        return _crossing(self.settings, batch.groups() if self._has_wildcard else b"", max_features)

    def _process(
        self,
        process: Callable[[Crossing, Scores], None],
        batch: Batch,
        on_bad_row: Callable[[BadRowError], None] | None,
    ) -> Scores:
        crossing, scores = self.crossing(batch), Scores(batch, self.settings.outputs)
        while scores.n_done < len(batch):
            try:
                process(crossing, scores)
            except BadRowError as error:
                if on_bad_row is None:
                    raise
                on_bad_row(error)
                scores.skip_row()
        return scores


class Engine(BatchEngine):
    """A table of weights."""

    learner: Learner

    def __init__(self, settings: Settings, scoring_only: bool = False, memory: Any = None) -> None:
        """`memory` holds the table; by default it is new, and the engine's own."""
        settings.check()
        self.settings = settings
        self.planes = settings.planes[:1] if scoring_only else settings.planes
        self.learner = Learner(memory or self._allocate(), *self._shape())
        for plane, value in enumerate(self.initial_values()):
            if value:
                self.learner.fill(plane, value)
        self.learner.norms[0] = self.learner.norms[1] = self._gradient_t0()
        self.learner.state = {
            **{name: getattr(settings, name) for name in ("rate", "low", "high")},
            **{"t": settings.initial_t, "gravity": 0, "contraction": 1},
        }
        self.configure(settings)

    def configure(self, settings: Settings) -> None:
        """Go on with other settings. They must not change the table's shape."""
        settings.check()
        old = self.settings
        if (settings.bits, settings.outputs, settings.planes) != (
            old.bits,
            old.outputs,
            old.planes,
        ):
            raise SettingsError("a trained model cannot change its bits, outputs or update rule")
        self.settings = settings
        self.learner.configure(**{name: getattr(settings, name) for name in _LEARNER_SETTINGS})
        self.apply_drift_settings()
        self._has_wildcard = has_wildcard(_encoded(settings.terms))

    def update_state(self, **changes: float) -> None:
        self.learner.state |= changes

    def learn(
        self, batch: Batch, on_bad_row: Callable[[BadRowError], None] | None = None
    ) -> Scores:
        if self.planes != self.settings.planes:
            raise SettingsError("this model was loaded for scoring only, so it cannot learn")
        return super().learn(batch, on_bad_row)

    def used_slots(self) -> tuple[int, Callable[[], Iterator[memoryview]]]:
        """How many slots have learnt something, and a function that lists them in pieces."""
        used, count = self.learner.used_slots(self.initial_values())
        step = self._piece_slots() // 64
        starts = range(0, len(used), step)
        return count, lambda: (linear.list_slots(used[i : i + step], 64 * i) for i in starts)

    def saved(self) -> tuple[dict[str, Any], dict[str, Pieces]]:
        """What `write_model` needs. The arrays are read from the table as they are written."""
        count, slots = self.used_slots()
        n_slots, outputs, n_planes = self._shape()
        arrays = {}
        if count * (outputs * n_planes + 1) >= n_slots * outputs * n_planes:
            count, slots = n_slots, self.all_slots
        else:
            arrays["slots"] = Pieces("I", (count,), slots())

        def values(plane: int) -> Iterator[Any]:
            return (self.learner.read_plane(plane, piece) for piece in slots())

        for plane, name in enumerate(self.planes):
            arrays[name] = Pieces("f", (count, outputs), values(plane))
        return {"settings": self.settings._asdict(), **self.progress()}, arrays

    @classmethod
    def restored(
        cls, meta: dict[str, Any], file: ModelFile, scoring_only: bool = False, memory: Any = None
    ) -> Self:
        """The inverse of `saved`. Scoring needs only the weights, a quarter of the memory."""
        engine = cls(settings := Settings.from_json(meta["settings"]), scoring_only, memory)
        count, step, outputs = file.shape("weight")[0], engine._piece_slots(), settings.outputs
        for start, slots in zip(range(0, count, step), engine.all_slots(), strict=False):
            if "slots" in file:
                slots = file.read("slots", start, start + step)
            for plane, name in enumerate(engine.planes):
                if name in file:  # a model may have been saved without its rule's state
                    values = file.read(name, start * outputs, (start + step) * outputs)
                    engine.learner.write_plane(plane, slots, values)
        engine.take_progress(meta)
        return engine

    def progress(self) -> dict[str, Any]:
        """All that learning has changed, apart from the table."""
        return {"state": self.learner.state, "norms": list(self.learner.norms)} | self.saved_drift()

    def take_progress(self, progress: dict[str, Any]) -> None:
        self.learner.state = progress["state"]
        for index, norm in enumerate(progress["norms"]):
            self.learner.norms[index] = norm
        if "drift" in progress:
            self.restore_drift(progress["drift"])
        else:
            self.restart_drift()

    def _intercept_sums(self) -> tuple[float, float]:
        unit, squares = self.settings.weight_unit, 0.0
        if "G" in self.planes and self.settings.detects_change:
            slot = array("I", [CONSTANT_HASH % (1 << self.settings.bits)])
            squares = sum(self.learner.read_plane(1, slot)) / self.settings.outputs * unit
        return self.learner.state["t"] / unit, squares

    @property
    def n_bytes(self) -> int:
        return linear.table_bytes(*self._shape())

    def _shape(self) -> tuple[int, int, int]:
        return 1 << self.settings.bits, self.settings.outputs, len(self.planes)

    def _gradient_t0(self) -> float:
        return self.settings.initial_t if self.settings.rule == "gradient" else 0

    def initial_values(self) -> list[float]:
        initial = {"weight": self.settings.initial_weight}
        initial["G"] = self._gradient_t0() if self.settings.adaptive else 0
        return [initial.get(plane, 0) for plane in self.planes]

    def _piece_slots(self) -> int:
        return max(_PIECE_FLOATS // self.settings.outputs // 64, 1) * 64

    def all_slots(self) -> Iterator[memoryview]:
        n_slots, step = self._shape()[0], self._piece_slots()
        every = memoryview(b"\xff" * (step // 8)).cast("Q")
        return (linear.list_slots(every, i)[: n_slots - i] for i in range(0, n_slots, step))

    def _allocate(self) -> mmap.mmap:
        if (size := self.n_bytes) <= machine_bytes():
            with suppress(OSError):
                return zeroed_pages(size)
        raise MemoryError(
            f"a table of 2^{self.settings.bits} slots needs {size / 2**30:.1f} GiB of memory, "
            "more than is available; use fewer bits"
        )


_LEARNER_SETTINGS = (
    *("rule", "adaptive", "normalized", "invariant", "loss", "link", "softmax", "fixed_range"),
    *("power_t", "l1", "l2", "tau", "alpha", "beta", "first_class", "approximate_step"),
)
_HUGE_PAGE = 2 << 20


def zeroed_pages(size: int) -> mmap.mmap:
    """Huge pages where the system has them: with small ones, most features miss the TLB."""
    if size < _HUGE_PAGE // 4 or not hasattr(mmap, "MADV_HUGEPAGE"):
        return mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    pages = mmap.mmap(-1, size + -size % _HUGE_PAGE, flags=mmap.MAP_PRIVATE)
    with suppress(OSError):
        pages.madvise(mmap.MADV_HUGEPAGE)
    return pages


def _encoded(terms: tuple[str, ...]) -> list[bytes]:
    return [term.encode("latin-1") for term in terms]


@lru_cache(maxsize=32)
def _crossing(settings: Settings, groups: bytes, max_features: int) -> Crossing:
    terms = resolve_terms(_encoded(settings.terms), groups, settings.duplicate_terms)
    return Crossing(
        terms,
        settings.constant,
        settings.permutations,
        crossed_only=settings.crossed_only.encode("latin-1"),
        copies=settings.copies.encode("latin-1"),
        factor_pairs=[(ord(pair[0]), ord(pair[1]), int(pair[2:])) for pair in settings.factors],
        factor_shift=settings.factor_shift,
        max_features=max_features,
    )
