"""A model of the `vw` command: an engine, and the flags that made it."""

from collections.abc import Collection
from typing import BinaryIO, NamedTuple

from streamlearn.errors import SettingsError
from streamlearn.models.file import ModelFile, write_model
from streamlearn.models.sgd import Engine, Settings
from streamlearn.vw.flags import KEPT_NAMES, Flags
from streamlearn.vw.translate import RULE_PARTS, TERM_FLAGS, engine_settings

KIND = "vw"
_RULE_FLAGS = ("sgd", "ftrl", *RULE_PARTS)
# Giving any flag of such a family replaces all of the model's.
_FAMILIES = (TERM_FLAGS, _RULE_FLAGS, ("ignore", "keep"))


class Model(NamedTuple):
    engine: Engine
    flags: Flags

    def write(self, file: BinaryIO) -> None:
        state, arrays = self.engine.saved()
        kept = {name: value for name, value in self.flags.items() if name in KEPT_NAMES}
        write_model(file, KIND, {"flags": kept, "engine": state}, arrays)


def new_model(flags: Flags) -> Model:
    return Model(Engine(engine_settings(flags)), flags)


def load_model(file: ModelFile, given: Flags, scoring_only: bool = False) -> Model:
    """The model in `file`, going on with its own flags except where others are `given`."""
    if file.kind != KIND:
        raise file.error("`streamlearn vw` did not make it; use `streamlearn predict`")
    # Starting values belong to the table, whose unused slots still hold them.
    given = _without(given, ("initial_t", "initial_weight"))
    if "testonly" in given:
        given = _without(given, _RULE_FLAGS)
    flags = _merged(file.meta["flags"], given)
    before, settings = engine_settings(file.meta["flags"]), engine_settings(flags)
    if settings.bits != before.bits:
        raise SettingsError(f"{file.name} was trained with -b {before.bits}, not {settings.bits}")
    if _rule(settings) != _rule(before):
        raise SettingsError(
            f"{file.name} was trained with another update rule; to go on with it, leave out "
            + ", ".join(f"--{name}" for name in _RULE_FLAGS if name in given)
        )

    engine = Engine.restored(file.meta["engine"], file, scoring_only)
    engine.configure(settings)
    if settings.rate != before.rate:
        engine.update_state(rate=settings.rate)
    if (settings.low, settings.high) != (before.low, before.high):
        state = engine.learner.state
        low, high = min(state["low"], settings.low), max(state["high"], settings.high)
        if settings.fixed_range:
            low, high = settings.low, settings.high
        engine.update_state(low=low, high=high)
    return Model(engine, flags)


def _rule(settings: Settings) -> object:
    return (
        (settings.adaptive, settings.normalized) if settings.rule == "gradient" else settings.rule
    )


def _without(flags: Flags, names: Collection[str]) -> Flags:
    return {name: value for name, value in flags.items() if name not in names}


def _merged(kept: Flags, given: Flags) -> Flags:
    for family in _FAMILIES:
        if given.keys() & family:
            kept = _without(kept, family)
    if given.get("loss_function", "quantile") != "quantile":
        kept = _without(kept, ["quantile_tau"])
    return kept | given
