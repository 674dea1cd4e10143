"""The weights as text, in the layout of VW's --readable_model."""

from itertools import chain
from types import SimpleNamespace
from typing import BinaryIO

from streamlearn._core.text import murmur
from streamlearn.vw.flags import KEPT_NAMES, Flags
from streamlearn.vw.model import Model

VW_VERSION = "9.11.9"  # whose layout this is


def write_readable(file: BinaryIO, model: Model, total: SimpleNamespace, passes: int) -> None:
    engine = model.engine
    file.write(_header(model, total, passes).encode("latin-1"))
    planes = [
        plane
        for plane, name in enumerate(engine.planes)
        if {"G": engine.settings.adaptive, "s": engine.settings.normalized}.get(name, True)
    ]
    line = b"%d:" + b" ".join([b"%g"] * len(planes)) + b"\n"
    for slots in engine.used_slots()[1]():
        columns = [engine.learner.read_plane(plane, slots) for plane in planes]
        file.write(
            line * len(slots) % tuple(chain.from_iterable(zip(slots, *columns, strict=True)))
        )


def _header(model: Model, total: SimpleNamespace, passes: int) -> str:
    settings, state = model.engine.settings, model.engine.learner.state
    pieces = [
        *("Id \n", f"Min label:{state['low']:g}\n", f"Max label:{state['high']:g}\n"),
        *(f"bits:{settings.bits}\n", "lda:0\n", "0 ngram:", "\n", "0 skip:", "\n"),
        f"options:{_spelled(model.flags)}\n",
    ]
    checksum = 0
    for piece in pieces:
        checksum = murmur(piece.encode("latin-1"), checksum)
    figures = {
        "initial_t": settings.initial_t,
        "norm normalizer": model.engine.learner.norms[0],
        "t": state["t"],
        "sum_loss": total.loss,
        "min_label": state["low"],
        "max_label": state["high"],
        "weighted_labeled_examples": total.labelled,
        "weighted_labels": total.label_sum,
        "weighted_unlabeled_examples": total.unlabelled,
        "example_number": total.rows,
        "total_features": total.features,
        "total_weight": model.engine.learner.norms[1],
        "current_pass": passes,
        "l1_state": state["gravity"],
        "l2_state": state["contraction"],
    }
    lines = [f"{k} {v}\n" if isinstance(v, int) else f"{k} {v:g}\n" for k, v in figures.items()]
    return "".join([f"Version {VW_VERSION}\n", *pieces, f"Checksum: {checksum}\n:1\n", *lines])


def _spelled(flags: Flags) -> str:
    words = []
    for name in sorted(flags.keys() & KEPT_NAMES - {"bit_precision"}):
        for value in flags[name] if isinstance(flags[name], list) else [flags[name]]:
            text = "".join(c if " " < c <= "~" else f"\\x{ord(c):02x}" for c in str(value))
            words += [f"--{name}"] if value is True else [f"--{name}", text]
    return "".join(f" {word}" for word in words)
