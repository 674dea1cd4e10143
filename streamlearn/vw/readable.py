"""The weights as text, in the layout of VW's --readable_model and --invert_hash."""

import os
from typing import BinaryIO

from streamlearn._core.names import SlotNames
from streamlearn.io.pipeline import default_threads, ordered_map
from streamlearn.vw import layout
from streamlearn.vw.model import Model


def write_readable(
    file: BinaryIO, model: Model, resumable: bool, names: SlotNames | None = None
) -> None:
    settings = model.engine.settings
    records = layout.record_layout(model.flags, settings, resumable)
    marks_unnamed = names is not None and not resumable

    def lines(piece: bytes) -> bytes:
        return records.lines(piece, names, settings.factor_shift, marks_unnamed)

    file.write(_header(model, resumable))
    file.writelines(ordered_map(lines, layout.records(model, records), default_threads()))


def _header(model: Model, resumable: bool) -> bytes:
    flags, state = model.flags, model.engine.learner.state
    pieces = [
        b"Id %b\n" % os.fsencode(flags.get("id", "")),
        *(b"Min label:%g\n" % state["low"], b"Max label:%g\n" % state["high"]),
        *(b"bits:%d\n" % flags.get("bit_precision", 18), b"lda:0\n"),
    ]
    for name, title in (("ngram", b"ngram"), ("skips", b"skip")):
        entries = [entry.encode("latin-1") + b" " for entry in flags.get(name, ())]
        pieces += [b"%d %b:" % (len(entries), title), *entries, b"\n"]
    stored = layout.stored_names(resumable) - model.inferred
    pieces.append(b"options:%b\n" % layout.options(flags, stored))
    rest = f"Checksum: {layout.checksum(pieces)}\n"
    for name, place in layout.policy_counts(flags).items():
        rest += f"{name} {model.policy_state[place]:.0f}\n"
    rest += f":{resumable:d}\n"
    for name, value in layout.resume_state(model).items() if resumable else ():
        rest += f"{name} {value}\n" if layout.RESUME_FIELDS[name] == "Q" else f"{name} {value:g}\n"
    return b"".join([f"Version {layout.VW_VERSION}\n".encode(), *pieces, rest.encode()])
