"""A model of the `vw` command: an engine, and the flags that made it."""

import math
from array import array
from collections.abc import Collection
from typing import Any, BinaryIO, NamedTuple

from streamlearn.errors import SettingsError
from streamlearn.io.model_file import ModelFile, write_model
from streamlearn.model_file_checks import refusing, require_valid
from streamlearn.models.linear.sgd.engine import CONSTANT_HASH, Engine, Settings
from streamlearn.vw import reductions
from streamlearn.vw.flags import FULL_NAMES, LETTER_TERMS, SAVED_NAMES, Flags
from streamlearn.vw.saved_flags import check_saved
from streamlearn.vw.translate import RULE_PARTS, engine_settings

KIND = "vw"
GRADIENT_FLAGS = ("sgd", *RULE_PARTS)
_RULE_FLAGS = ("ftrl", "coin", *GRADIENT_FLAGS)
# Giving any flag of such a family replaces all of the model's.
_FAMILIES = ((*LETTER_TERMS, FULL_NAMES), _RULE_FLAGS, ("ignore", "keep"))
# These decide what each weight stands for. Their values are those of a model without them.
_FIXED = {"bit_precision": 18, "hash": "strings", "hash_seed": 0, "oaa": None, "lrq": None}
_FIXED |= {"csoaa": None, "cb": None, "cb_explore": None, "cb_type": "mtr"}
_OF_THE_TABLE = ("loss_since_last_row", "labelled_at_last_row", "next_row_at")


class Counters(NamedTuple):
    """The progress of the run that saved a model; sums are weighted by importance."""

    loss: float = 0.0
    labelled: float = 0.0
    unlabelled: float = 0.0
    held_weight: float = 0.0
    label_sum: float = 0.0
    rows: int = 0
    features: int = 0
    passes: int = 0
    loss_since_last_row: float = 0.0
    labelled_at_last_row: float = 0.0
    next_row_at: float = 0.0


class Model:
    def __init__(self, engine: Engine, flags: Flags, counters: Counters | None = None) -> None:
        self.engine, self.flags, self.counters = engine, flags, counters or Counters()
        self.inferred: set[str] = set()  # those of the flags that the data has decided
        self.policy_state = reductions.initial_state(flags)

    @classmethod
    def untrained(cls, flags: Flags, scoring_only: bool = False) -> "Model":
        model = cls(Engine(engine_settings(flags), scoring_only), flags)
        if flags.get("constant") and model.engine.settings.rule == "gradient":
            weights = array("f", [flags["constant"]] * model.engine.settings.outputs)
            model.engine.learner.write_plane(0, model.constant_slot(), weights)
        return model

    def constant_slot(self) -> "array[int]":
        settings = self.engine.settings
        return array("I", [(CONSTANT_HASH << settings.factor_shift) % (1 << settings.bits)])

    def saved(self, resumable: bool = True) -> tuple[dict[str, Any], dict[str, Any]]:
        """JSON-able state and arrays. Unless `resumable`, the engine must have been settled."""
        engine, arrays = self.engine.saved()
        if not resumable:
            arrays = {name: arrays[name] for name in ("slots", "weight") if name in arrays}
        saved = {name: self.flags[name] for name in sorted(self.flags.keys() & SAVED_NAMES)}
        # Without the table's place, so that --quiet and -P do not change the file.
        counters = {k: v for k, v in self.counters._asdict().items() if k not in _OF_THE_TABLE}
        state: dict[str, Any] = {"flags": saved, "engine": engine, "counters": counters}
        if self.policy_state:
            state["policy"] = list(self.policy_state)
        return state | {"resumable": resumable}, arrays

    def write(self, file: BinaryIO, resumable: bool = True) -> None:
        state, arrays = self.saved(resumable)
        write_model(file, KIND, {"params": {}, "state": state}, arrays)

    @classmethod
    def restored(cls, file: ModelFile, given: Flags, scoring_only: bool = False) -> "Model":
        """The model in `file`, going on with its own flags except where others are `given`."""
        if file.kind != KIND:
            raise file.error("`streamlearn vw` did not make it; use `streamlearn predict`")
        with refusing(file.error):
            if (state := file.meta["state"]) is None:
                raise file.error("it has learnt nothing")
            counters = state["counters"].values()
            require_valid(all(isinstance(value, int | float) for value in counters), "counters")
            check_saved(state["flags"])
            if not state["resumable"]:
                return cls._from_weights(file, given, scoring_only)
            engine = Engine.restored(state["engine"], file, scoring_only)
            model = cls(engine, state["flags"], Counters(**state["counters"]))
            model.take_policy_state(state)
            model.apply(given, file.name)
            model.start_run()
            return model

    @classmethod
    def _from_weights(cls, file: ModelFile, given: Flags, scoring_only: bool) -> "Model":
        """As in VW, learning then starts afresh from these weights, by any rule."""
        state = file.meta["state"]
        flags = merged(state["flags"], _without(given, ["initial_weight"]), file.name, False)
        settings = engine_settings(flags)
        fresh = Engine(settings._replace(bits=settings.factor_shift))  # the smallest table will do
        meta = fresh.saved()[0] | {"settings": settings._asdict()}
        model = cls(Engine.restored(meta, file, scoring_only), flags)
        model.take_range(state["engine"]["state"]["low"], state["engine"]["state"]["high"])
        model.take_policy_state(state)
        model.policy_state[reductions.NORMS] = reductions.initial_state(flags)[reductions.NORMS]
        return model

    def take_policy_state(self, saved: dict[str, Any]) -> None:
        sums = array("d", saved.get("policy", ()))
        is_sound = len(sums) == len(self.policy_state) and all(0 <= s < math.inf for s in sums)
        require_valid(is_sound, "policy")
        self.policy_state[:] = sums

    def apply(self, given: Flags, name: str) -> None:
        """Go on with other flags. `name` is the model's, for messages."""
        # Starting values belong to the table, whose unused slots still hold them.
        flags = merged(self.flags, _without(given, ("initial_t", "initial_weight")), name)
        before, settings = engine_settings(self.flags), engine_settings(flags)
        self.engine.configure(settings)
        self.flags, state = flags, self.engine.learner.state
        if settings.rate != before.rate:
            self.engine.update_state(rate=settings.rate)
        self.take_range(state["low"], state["high"])

    def take_range(self, low: float, high: float) -> None:
        """Clamp to the range of earlier labels, unless the flags fix another."""
        settings = self.engine.settings
        low, high = min(low, settings.low), max(high, settings.high)
        if settings.fixed_range:
            low, high = settings.low, settings.high
        self.engine.update_state(low=low, high=high)

    def start_run(self) -> None:
        """Add earlier runs' unlearnt rows to `t`, as VW subtracts only those of the present run."""
        idle = self.counters.held_weight
        if "preserve_performance_counters" in self.flags:
            self.counters = self.counters._replace(held_weight=0.0)
        else:
            idle, self.counters = idle + self.counters.unlabelled, Counters()
        self.engine.update_state(t=self.engine.learner.state["t"] + idle)


def merged(saved: Flags, given: Flags, name: str, resumable: bool = True) -> Flags:
    """The flags that the model `name` has saved, overridden by those that are given now."""
    for flag, default in _FIXED.items():
        _require_same(name, flag, saved.get(flag, default), given)
    if reductions.chosen(given) and not reductions.chosen(saved):
        raise SettingsError(f"{name} was trained without --{reductions.chosen(given)}")
    for flag in saved.keys() & {"named_labels", "indexing"}:
        _require_same(name, flag, saved[flag], given)
    if "testonly" in given:
        given = _without(given, _RULE_FLAGS)
    flags = saved
    for family in _FAMILIES:
        if given.keys() & family:
            flags = _without(flags, family)
    if given.get("loss_function", "quantile") != "quantile":
        flags = _without(flags, ["quantile_tau"])
    flags = flags | given
    if resumable and _rule(engine_settings(flags)) != _rule(engine_settings(saved)):
        raise SettingsError(
            f"{name} was trained with another update rule; to go on with it, leave out "
            + ", ".join(f"--{flag}" for flag in _RULE_FLAGS if flag in given)
        )
    return flags


def _require_same(name: str, flag: str, trained: Any, given: Flags) -> None:
    found = given.get(flag, trained)
    if flag == "lrq" and found and trained:
        found, trained = (" ".join(sorted(set(pairs))) for pairs in (found, trained))
    if found != trained:
        spelled = "-b" if flag == "bit_precision" else f"--{flag}"
        how = f"without {spelled}" if trained is None else f"with {spelled} {trained}, not {found}"
        raise SettingsError(f"{name} was trained {how}")


def _rule(settings: Settings) -> object:
    return (
        (settings.adaptive, settings.normalized) if settings.rule == "gradient" else settings.rule
    )


def _without(flags: Flags, names: Collection[str]) -> Flags:
    return {name: value for name, value in flags.items() if name not in names}
