"""VW's binary model file, both ways.

version | id | 'm', range, bits, topics | n-grams | skips | options | checksum of those
| a bandit's counts | whether it can resume
| if so, the block of layout.RESUME_FIELDS | records, to the end of the file
"""

import math
import os
import re
import struct
from collections.abc import Callable
from typing import Any, BinaryIO, NamedTuple

from streamlearn._core.text import murmur
from streamlearn.errors import ModelFileError, SettingsError
from streamlearn.vw import layout, reductions
from streamlearn.vw.flags import SAVED_NAMES, Flags, parse
from streamlearn.vw.model import GRADIENT_FLAGS, Counters, Model, merged
from streamlearn.vw.translate import LOG_ODDS_LIMIT, engine_settings, text_options

_MAX_TEXT_BYTES = 1 << 24
_RECORDS_AT_A_TIME = 1 << 16
# The header has its own fields for these, or the records hold what they did.
_NOT_OPTIONS = {"bit_precision", "id", "ngram", "skips", "initial_weight", "constant"}
_NOT_OPTIONS |= {"approximate_step"}  # which VW does not know
_CUT_SHORT = "it is damaged or cut short; restore it from a copy, or train again"


def write_binary(file: BinaryIO, model: Model, resumable: bool) -> None:
    """The options also hold the flags that VW would forget, such as the loss; it obeys them."""
    flags, state = model.flags, model.engine.learner.state
    names = SAVED_NAMES - _NOT_OPTIONS - (set() if resumable else {*GRADIENT_FLAGS, "initial_t"})
    if model.engine.settings.fixed_range:  # VW takes a missing bound to be 0
        bounds = {
            "min_prediction": max(state["low"], -1e38),
            "max_prediction": min(state["high"], 1e38),
        }
        flags = flags | bounds
    pieces = [*_text(os.fsencode(flags.get("id", ""))), b"m"]
    pieces += [struct.pack("<f", state["low"]), struct.pack("<f", state["high"])]
    pieces += [_count(flags.get("bit_precision", 18)), _count(0)]
    for name in ("ngram", "skips"):
        entries = [struct.pack("3s", entry.encode("latin-1")) for entry in flags.get(name, ())]
        pieces += [_count(len(entries)), *entries]
    pieces += _text(layout.options(flags, names))
    file.writelines([*_text(layout.VW_VERSION.encode()), *pieces])
    counts = [
        int(model.policy_state[place]) % 2**64 for place in layout.policy_counts(flags).values()
    ]
    file.write(struct.pack(f"<II{len(counts)}Q?", 4, layout.checksum(pieces), *counts, resumable))
    if resumable:
        codes = "".join(layout.RESUME_FIELDS.values())
        file.write(struct.pack(f"<{codes}", *layout.resume_state(model).values()))
    records = layout.record_layout(flags, model.engine.settings, resumable)
    file.writelines(layout.records(model, records))


def _count(number: int) -> bytes:
    return struct.pack("<I", number)


def _text(text: bytes) -> list[bytes]:
    return [_count(len(text) + 1), text + b"\0"]


class _Header(NamedTuple):
    version: tuple[int, ...]
    low: float
    high: float
    flags: Flags
    penalties: dict[str, float]  # before 9.0, the fields l1_state and l2_state were options


class _Reader:
    def __init__(self, file: BinaryIO, name: str) -> None:
        self._file, self._name = file, name
        self._pieces: list[bytes] = []

    def error(self, cause: str) -> ModelFileError:
        return ModelFileError(f"{self._name}: cannot load this VW model: {cause}")

    def _take(self, size: int) -> bytes:
        if size > _MAX_TEXT_BYTES or len(piece := self._file.read(size)) < size:
            raise self.error(_CUT_SHORT)
        self._pieces.append(piece)
        return piece

    def number(self, code: str) -> Any:
        return struct.unpack(f"<{code}", self._take(struct.calcsize(code)))[0]

    def _text(self) -> bytes:
        return self._take(self.number("I")).rstrip(b"\0")

    def _entries(self) -> list[bytes]:
        return [self._take(3).partition(b"\0")[0] for _ in range(self.number("I"))]

    def header(self) -> _Header:
        version = tuple(map(int, re.findall(rb"\d{1,9}", self._text())))
        if version < (8,):
            raise self.error("it is older than VW 8; load and save it with a later VW")
        identity = self._text() if version >= (8, 0, 3) else b""
        mark, low, high, bits, topics = map(self.number, "cffII")
        grams, skips, options = self._entries(), self._entries(), self._text()
        self._verify(version)
        if mark != b"m" or not low <= high:
            raise self.error(_CUT_SHORT)

        if b"--cb_adf" in options.split():  # the reduction that VW puts beneath it
            options = re.sub(rb"--csoaa_ldf m(ultiline)?(?!\S)|--csoaa_rank", b"", options)
        words = ([b"--lda"] if topics else []) + options.split() + [b"-b", b"%d" % bits]
        words += [b"--ngram=" + gram for gram in grams] + [b"--skips=" + skip for skip in skips]
        words += [b"--id=" + identity] * bool(identity)
        return _Header(version, low, high, *self._flags(list(map(os.fsdecode, words))))

    def _verify(self, version: tuple[int, ...]) -> None:
        if version < (8, 0, 1):
            return
        expected = layout.checksum(self._pieces[2:])
        if version < (8, 0, 2):
            expected = murmur(b"".join(self._pieces), 0)
        if (self.number("I"), self.number("I")) != (4, expected):
            raise self.error(_CUT_SHORT)

    def _flags(self, words: list[str]) -> tuple[Flags, dict[str, float]]:
        penalties = {"l1_state": 0.0, "l2_state": 1.0}
        try:
            for name in penalties:
                if f"--{name}" in words:
                    at = words.index(f"--{name}")
                    penalties[name], words = float(words[at + 1]), words[:at] + words[at + 2 :]
            flags = parse(words, is_typed=False)
        except ValueError as error:
            raise self.error(f"among its options, {str(error).splitlines()[0]}") from None
        if "data" in flags:
            raise self.error(f"among its options, {flags['data'][0]!r} belongs to no flag")
        return {name: flags[name] for name in flags.keys() & SAVED_NAMES}, penalties

    def policy_counts(self, header: _Header) -> dict[int, int]:
        """By their places in the policy's state."""
        places = layout.policy_counts(header.flags).values()
        if header.version < (8, 11) and header.flags.keys() & {"cb", "cb_explore", "squarecb"}:
            raise self.error("this bandit is older than VW 8.11, which changed it; train again")
        return {place: self.number("Q") for place in places if header.version >= (8, 3, 2)}

    def resume_state(self, header: _Header) -> dict[str, Any]:
        absent = header.penalties if header.version < (9,) else {}
        codes = {name: code for name, code in layout.RESUME_FIELDS.items() if name not in absent}
        resume_state = {name: self.number(code) for name, code in codes.items()} | absent
        bounds = resume_state["min_label"], resume_state["max_label"]
        sums = [value for name, value in resume_state.items() if not name.endswith("_label")]
        if not (bounds[0] <= bounds[1] and all(map(math.isfinite, sums))):
            raise self.error("its running sums are not finite; train again")
        return resume_state

    def records(self, model: Model, resumable: bool) -> bool:
        """Reads them into the model, and tells whether there were any."""
        records = layout.record_layout(model.flags, model.engine.settings, resumable)
        found = False
        while piece := self._file.read(records.size * _RECORDS_AT_A_TIME):
            if len(piece) % records.size or not records.unpack(model.engine.learner, piece):
                raise self.error(_CUT_SHORT)
            found = True
        return found


def read_binary(
    file: BinaryIO, name: str, given: Flags, say: Callable[[str], None], scoring_only: bool = False
) -> Model:
    """The model, going on with its own flags except where others are `given`."""
    reader = _Reader(file, name)
    header = reader.header()
    counts, resumable = reader.policy_counts(header), reader.number("?")
    try:
        engine_settings(header.flags), text_options(header.flags)
    except SettingsError as error:
        raise reader.error(str(error)) from None
    flags = merged(header.flags, given, name, resumable)
    if not scoring_only and (loss := _forgotten_loss(header, flags)):
        say(f"{name} does not name its loss; its range of scores is that of {loss} loss")
        flags["loss_function"] = loss
    flags.pop("initial_weight", None)  # the records hold every slot that is not zero
    model = Model.untrained(flags, scoring_only)
    for place, count in counts.items():
        model.policy_state[place] = count
    resume_state = reader.resume_state(header) if resumable else {}
    has_records = reader.records(model, resumable)
    model.take_range(
        resume_state.get("min_label", header.low), resume_state.get("max_label", header.high)
    )
    if resumable:
        if _lacks_constant(model, header, has_records, resume_state):
            raise reader.error(_CUT_SHORT)
        _resume(model, resume_state)
    return model


def _forgotten_loss(header: _Header, flags: Flags) -> str | None:
    """VW does not store the loss, and would go on with squared loss."""
    if "loss_function" in flags or (header.low, header.high) != (-LOG_ODDS_LIMIT, LOG_ODDS_LIMIT):
        return None
    if flags.keys() & {"min_prediction", "max_prediction"}:
        return None
    return "poisson" if flags.get("link") == "poisson" else "logistic"


def _lacks_constant(model: Model, header: _Header, has_records: bool, resume_state: Flags) -> bool:
    """Only the header has a checksum, but every update leaves a mark in the constant's slot."""
    engine = model.engine
    if "noconstant" in header.flags or len(engine.settings.planes) == 1:
        return False
    if reductions.chosen(header.flags):
        return False  # which of its constants has learnt depends on the data
    if engine.settings.rule != "gradient" and len(engine.planes) == 1:
        return False  # its weight, which is all that was read, may be zero
    has_learnt = has_records or resume_state["total_weight"] > resume_state["initial_t"]
    planes = (
        engine.learner.read_plane(p, model.constant_slot()) for p in range(len(engine.planes))
    )
    return has_learnt and not any(map(any, planes))


def _resume(model: Model, resume_state: dict[str, Any]) -> None:
    model.counters = Counters(
        **{name: resume_state[f] for name, f in layout.COUNTER_FIELDS.items()}
    )
    norms = model.engine.learner.norms
    norms[0], norms[1] = resume_state["norm normalizer"], resume_state["total_weight"]
    model.engine.update_state(
        t=resume_state["t"] - model.counters.unlabelled,
        gravity=resume_state["l1_state"],
        contraction=resume_state["l2_state"],
    )
    model.start_run()
