"""What VW's binary and text models have in common: options, the state for resuming, and records."""

import os
import re
import struct
from collections.abc import Collection, Iterator
from typing import Any

from streamlearn._core.text import murmur
from streamlearn._core.vw_records import Records
from streamlearn.models.linear.sgd.engine import Settings
from streamlearn.vw import reductions
from streamlearn.vw.flags import FULL_NAMES, LETTER_TERMS, Flags
from streamlearn.vw.model import GRADIENT_FLAGS, Model
from streamlearn.vw.translate import class_shift

VW_VERSION = "9.11.9"  # whose layout is written

# The block of a resumable model: each figure's name in a text model, and its struct code.
RESUME_FIELDS = {
    "initial_t": "f",
    "norm normalizer": "d",
    "t": "d",
    "sum_loss": "d",
    "sum_loss_since_last_dump": "d",
    "dump_interval": "f",
    "min_label": "f",
    "max_label": "f",
    "weighted_labeled_examples": "d",
    "weighted_labels": "d",
    "weighted_unlabeled_examples": "d",
    "example_number": "Q",
    "total_features": "Q",
    "total_weight": "d",
    "sd::oec.weighted_labeled_examples": "d",
    "current_pass": "Q",
    "l1_state": "d",
    "l2_state": "d",
}
COUNTER_FIELDS = {
    "loss": "sum_loss",
    "labelled": "weighted_labeled_examples",
    "unlabelled": "weighted_unlabeled_examples",
    "label_sum": "weighted_labels",
    "rows": "example_number",
    "features": "total_features",
    "passes": "current_pass",
    "loss_since_last_row": "sum_loss_since_last_dump",
    "labelled_at_last_row": "sd::oec.weighted_labeled_examples",
    "next_row_at": "dump_interval",
}

_GROUP_SETS = ("ignore", "ignore_linear", "keep")
_OF_GROUPS = {*LETTER_TERMS, FULL_NAMES, "affix", "lrq", *_GROUP_SETS}
_ALWAYS_STORED = {"binary", "coin", "ftrl", "hash", "hash_seed", "indexing", "link"}
_ALWAYS_STORED |= {"named_labels", "noconstant", "oaa", *_OF_GROUPS}
_ALWAYS_STORED |= {*reductions.NAMES, "chain_hash"}
_STORED_TO_RESUME = {*GRADIENT_FLAGS, "learning_rate", "power_t"}


def stored_names(resumable: bool) -> set[str]:
    """The flags that VW itself keeps among a model's options."""
    return _ALWAYS_STORED | _STORED_TO_RESUME if resumable else _ALWAYS_STORED


def options(flags: Flags, names: Collection[str]) -> bytes:
    """Those of `names` that are among the flags, in VW's order and spelling."""
    words = []
    if reductions.is_bandit(flags):
        implied = reductions.implied(flags)
        flags, names = implied | flags, {*names, *implied}
    for name in sorted(flags.keys() & names, key=lambda name: (name in _GROUP_SETS, name)):
        values = flags[name] if isinstance(flags[name], list) else [flags[name]]
        for value in ["".join(sorted(set("".join(values))))] if name in _GROUP_SETS else values:
            words += [f"--{name}".encode(), *([] if value is True else [_spelled(name, value)])]
    return b"".join(b" " + word for word in words)


def _spelled(name: str, value: Any) -> bytes:
    if isinstance(value, float):
        return b"%.15g" % struct.unpack("f", struct.pack("f", value))[0]
    if name in _OF_GROUPS:  # options are split at white space
        return re.sub(rb"[\0- \\]", lambda byte: b"\\x%02x" % byte[0][0], value.encode("latin-1"))
    return os.fsencode(str(value))


def checksum(pieces: list[bytes]) -> int:
    total = 0
    for piece in pieces:
        total = murmur(piece, total)
    return total


def policy_counts(flags: Flags) -> dict[str, int]:
    """What a bandit's file holds before its weights: the start of each count's line in a text
    model, and its place in the policy's state."""
    counts = {"event_sum": reductions.MTR_EVENTS, "action_sum": reductions.MTR_ACTIONS}
    if "squarecb" in flags:
        return {"cb squarecb adf storing example counter:  =": reductions.EVENTS_LEARNT} | counts
    return counts if reductions.is_bandit(flags) else {}


def resume_state(model: Model) -> dict[str, Any]:
    learner, counters = model.engine.learner, model.counters
    found = {field: getattr(counters, name) for name, field in COUNTER_FIELDS.items()}
    found |= {
        "initial_t": model.engine.settings.initial_t,
        "norm normalizer": learner.norms[0],
        "total_weight": learner.norms[1],
        "t": learner.state["t"] + counters.unlabelled + counters.held_weight,
        "dump_interval": counters.next_row_at or 1.0,
        "min_label": learner.state["low"],
        "max_label": learner.state["high"],
        "l1_state": learner.state["gravity"],
        "l2_state": learner.state["contraction"],
    }
    if "oaa" in model.flags:
        found["weighted_labels"] = 0.0
    return {name: found[name] for name in RESUME_FIELDS}


def record_layout(flags: Flags, settings: Settings, resumable: bool) -> Records:
    used = {"G": settings.adaptive, "s": settings.normalized}
    planes = [plane for plane, name in enumerate(settings.planes) if used.get(name, True)]
    number_bytes = 8 if flags.get("bit_precision", 18) >= 31 else 4
    return Records(class_shift(flags), number_bytes, planes if resumable else planes[:1])


def records(model: Model, layout: Records) -> Iterator[bytes]:
    """In pieces. A slot that is left out is zero, whatever it started as."""
    engine = model.engine
    starts_at_zero = not any(engine.initial_values())
    for slots in engine.used_slots()[1]() if starts_at_zero else engine.all_slots():
        yield layout.pack(engine.learner, slots)
