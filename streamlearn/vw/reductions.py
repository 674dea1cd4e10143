"""The flags of VW's bandits and of --csoaa: which go together, and what they mean."""

from array import array
from typing import Any

from streamlearn._core.policy import state_size
from streamlearn.errors import SettingsError
from streamlearn.models.linear.sgd.engine import MAX_OUTPUTS
from streamlearn.vw.flags import SAVED, Flags

NAMES = {flag.name for flag in SAVED["bandits and costs"]}
# Places in a policy's state; see csrc/vw/policy.h.
MTR_EVENTS, MTR_ACTIONS, EVENTS_LEARNT, NORMS = 0, 1, 2, slice(3, None)

# Each reduction, and those that VW builds it on. Its models name those too.
_BUILT_ON = {
    "cb_explore": {"cb_explore_adf", "cb_adf"},
    "cb": {"cb_adf"},
    "cb_explore_adf": {"cb_adf"},
    "cb_adf": set(),
    "csoaa": set(),
}
_EXPLORERS = ("cb_explore", "cb_explore_adf")
_BANDITS = ("cb", "cb_adf", *_EXPLORERS)
_NEEDS_ONE_OF: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("cb_type", "clip_p", "rank_all"), _BANDITS),
    **dict.fromkeys(("epsilon", "softmax", "squarecb"), _EXPLORERS),
    **dict.fromkeys(("gamma_scale", "gamma_exponent"), ("squarecb",)),
    "lambda": ("softmax",),
}
_UNSUPPORTED = {"oaa", "binary", "lrq", "constant", "classweight", "learners", "bfgs"}
_UNSUPPORTED |= {"audit", "invert_hash", "daemon", "port", "pid_file"}
_UNSUPPORTED_BY_BANDITS = {"indexing", "named_labels", "raw_predictions"}


def chosen(flags: Flags) -> str | None:
    return next(filter(flags.__contains__, _BUILT_ON), None)


def is_bandit(flags: Flags) -> bool:
    return chosen(flags) in _BANDITS


def check(flags: Flags) -> None:
    for name, needed in _NEEDS_ONE_OF.items():
        if name in flags and not flags.keys() & needed:
            raise SettingsError(f"--{name} needs {' or '.join(f'--{one}' for one in needed)}")
    if not (reduction := chosen(flags)):
        return
    others = _UNSUPPORTED | _BUILT_ON.keys() - {reduction, *_BUILT_ON[reduction]}
    others |= _UNSUPPORTED_BY_BANDITS if is_bandit(flags) else set()
    if clashing := flags.keys() & others:
        raise SettingsError(f"--{reduction} is not supported together with --{min(clashing)}")
    if "squarecb" in flags and ("softmax" in flags or flags.get("cb_type", "mtr") != "mtr"):
        other = "softmax" if "softmax" in flags else f"cb_type {flags['cb_type']}"
        raise SettingsError(f"--squarecb is not supported together with --{other}")
    if _n_actions(flags) > MAX_OUTPUTS:
        raise SettingsError(f"--{reduction} can be at most {MAX_OUTPUTS:,}")
    if submodel_shift(flags) > flags.get("bit_precision", 18):
        raise SettingsError(f"-b is too small to hold the models of --{reduction}")


def _n_actions(flags: Flags) -> int:
    """Or classes. It is 0 where each event lists its own."""
    return int(flags.get("cb_explore") or flags.get("cb") or flags.get("csoaa", 0))


def submodel_shift(flags: Flags) -> int:
    """A feature has 2**shift slots: for the classes, or for a policy and its model of costs."""
    return int(flags.get("csoaa", 2 if flags.get("cb_type") == "dr" else 1) - 1).bit_length()


def initial_state(flags: Flags) -> "array[float]":
    check(flags)  # as those of a forged model could ask for any amount of memory
    return array("d", bytes(8 * state_size(submodel_shift(flags)) if chosen(flags) else 0))


def implied(flags: Flags) -> Flags:
    """The options that VW adds to a bandit's model, and expects there."""
    beneath = dict.fromkeys(_BUILT_ON[str(chosen(flags))], True)
    return beneath | {"cb_type": "mtr", "csoaa_ldf": "multiline", "csoaa_rank": True}


def event_options(flags: Flags) -> dict[str, Any]:
    """The reader's."""
    n_actions = _n_actions(flags)
    form = "class costs" if "csoaa" in flags else "logged action" if n_actions else "action lines"
    first = 1 if "named_labels" in flags else int(flags.get("indexing", 1))
    return {"events": form, "n_actions": n_actions, "first_action": first}


def policy_options(flags: Flags) -> dict[str, Any]:
    exploration = "epsilon" if chosen(flags) in _EXPLORERS else "greedy"
    exploration = next(filter(flags.__contains__, ("softmax", "squarecb")), exploration)
    return {
        "estimator": flags.get("cb_type", "mtr"),
        "exploration": exploration,
        "epsilon": flags.get("epsilon", 0.05 if exploration == "epsilon" else 0.0),
        "softmax_lambda": min(abs(flags.get("lambda", 1.0)), 1e18),
        "gamma_scale": flags.get("gamma_scale", 10.0),
        "gamma_exponent": flags.get("gamma_exponent", 0.5),
        "least_probability": flags.get("clip_p", 0.0),
        "ranks": "rank_all" in flags,
    }
