"""Gives readable names to the hashed features that an encoder makes from a block's rows."""

import calendar
import struct
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamlearn._core.batch import Batch
from streamlearn._core.name_table import AT_COARSE, AT_FINE, AT_MISSING, MAX_CROSSES, NameTable
from streamlearn.errors import DataError, SettingsError
from streamlearn.features.hashing import Coding, HashingEncoder
from streamlearn.features.online import OnlineEncoder
from streamlearn.io.batch_arrays import rows_of, taken
from streamlearn.io.block import Block
from streamlearn.io.vw_text import TextOptions, TextReader

Records = NDArray[Any]  # of ENTRY or USE
ONE_BIN = [-3e38]  # edges under which every number has the same token
_PART = struct.Struct("=3I")
INTERCEPT, RARE = "(intercept)", "(rare)"
FEWEST_ROWS = 3  # that must have had a word or a category for a model to store it
DATE_PARTS = ("year", "month", "day", "weekday", "hour")
WITH_NAMES = TextReader(TextOptions(feature_names=True))


def list_features(
    name_table: NameTable,
    encoding: HashingEncoder,
    terms: bytes,
    block: Block,
    rows: NDArray[np.uint32],
) -> tuple[int, Records]:
    """List the features of as many encoded `rows` as fit. Returns that count, and their uses."""
    if block.batch is not None:
        return name_table.list_batch(_named(block, block.batch, rows), terms)
    if isinstance(encoding, OnlineEncoder):
        columns = encoding.indices(block)
        return name_table.list_table(encoding.rows, block.table, columns, rows, terms)
    indices = encoding.find_columns(block)
    return name_table.list_table(encoding.compiled, block.table, indices, rows, terms)


def listings(
    encoding: HashingEncoder, terms: bytes, block: Block, step: int
) -> Iterator[tuple[slice, "FeatureNamer", Records]]:
    """List every feature of an encoded block, for at most `step` rows at a time."""
    if isinstance(encoding, OnlineEncoder) and encoding.rows.hashes_unseen:
        raise SettingsError("this model has met too many different keys to name its features")
    first = 0
    while first < len(block):
        name_table, some = NameTable(), block.rows[first : first + step]
        count, uses = list_features(name_table, encoding, terms, block, some)
        if not count:
            raise DataError(
                f"{block.locate(first)}: over {MAX_CROSSES:,} crosses are too many to explain"
            )
        yield slice(first, first + count), FeatureNamer(encoding, name_table, whole=True), uses
        first += count


def _named(block: Block, batch: Batch, rows: NDArray[np.uint32]) -> Batch:
    """Select rows that came already hashed. VW text is parsed again to recover its names."""
    lines = block.lines[rows]
    if (text := block.text) is None:
        return taken(batch, rows_of(batch)["line"].searchsorted(lines))
    starts = np.r_[0, np.flatnonzero(np.frombuffer(text, np.uint8) == ord("\n")) + 1]
    chosen = map(slice, starts[lines].tolist(), starts[lines + 1].tolist())
    return WITH_NAMES.parse(b"".join(text[line] for line in chosen)).batch


def are_private(entries: Records) -> NDArray[np.bool_]:
    """Return which names may be one person's, such as an address, and so are not to be stored."""
    return (entries["length"] > 0) & (entries["n_seen"] < FEWEST_ROWS)


class FeatureNamer:
    """Names the entries of a name table. With `whole`, a number or a date has just one."""

    def __init__(
        self, encoding: HashingEncoder, name_table: NameTable, whole: bool = False
    ) -> None:
        self.entries, self._text, self._whole = name_table.entries(), name_table.text(), whole
        self._codings = {coding.seed: coding for coding in encoding.codings}
        self._n_terms = len(encoding.crosses)

    def names(self, chosen: Any = slice(None)) -> list[str]:
        return [" * ".join(self._name(*part) for part in parts) for parts in self._parts(chosen)]

    def columns(self, chosen: Any) -> list[str]:
        return [":".join(self._column(*part) for part in parts) for parts in self._parts(chosen)]

    def redacted(self, index: int) -> bytes:
        """Return an entry's text with only what tells its column."""
        [parts], text = self._parts([index]), b""
        for hash, column, name in parts:
            namespace = b"" if column in self._codings else name[: name.find(b"^") + 1]
            name = namespace + RARE.encode() if name and not self._is_date(column) else name
            text += _PART.pack(hash, column, len(name)) * (len(parts) > 1) + name
        return text

    def _is_date(self, column: int) -> bool:
        return column in self._codings and self._codings[column].kind == "date"

    def units(self, chosen: Any) -> list[float]:
        """Return the change in each column that raises its feature by 1, or 1 if not numeric."""
        units = []
        for hash, column in self.entries[["hash", "column"]][chosen].tolist():
            coding = self._codings.get(hash) if hash == column else None
            units.append(coding.scale if coding and coding.kind in ("numeric", "mixed") else 1)
        return units

    def _parts(self, chosen: Any) -> Iterator[list[tuple[int, int, bytes]]]:
        for hash, column, length, start, *_ in self.entries[chosen].tolist():
            text = self._text[start : start + length]
            if not 0 < column <= self._n_terms:
                yield [(hash, column, text)]
                continue
            parts = []
            while text:
                hash, column, length = _PART.unpack_from(text)
                parts.append((hash, column, text[_PART.size : _PART.size + length]))
                text = text[_PART.size + length :]
            yield parts

    def _column(self, hash: int, column: int, text: bytes) -> str:
        if column in self._codings:
            return self._codings[column].name
        return text.decode(errors="replace").partition("^")[0] if column else "(features)"

    def _name(self, hash: int, column: int, text: bytes) -> str:
        if (coding := self._codings.get(column)) is None:
            return text.decode(errors="replace") or str(hash)
        name, kind, at = coding.name, coding.kind, (hash - column) % 2**32
        if kind in ("pairs", "vector"):
            return f"{name}[{at}]"
        if kind == "text":
            return f"{name}:{' '.join(text.decode(errors='replace').lower().split())}"
        if text and kind != "date":
            return f"{name}={text.decode(errors='replace')}"
        if at == AT_MISSING:
            return f"{name} is missing"
        if self._whole or not at:
            return name
        if text:
            return _date_part(name, text)
        if at >= AT_FINE and list(coding.fine) in ([], ONE_BIN):
            return f"{name} is a number"
        coarse = (_bin(coding, AT_COARSE + k) for k in range(len(coding.coarse) + 1))
        span = _bin(coding, at)
        return f"{span} (fine)" if at >= AT_FINE and coding.coarse and span in coarse else span


def _date_part(name: str, key: bytes) -> str:
    value, part = divmod(struct.unpack("=i", key)[0], 8)
    shown = calendar.day_name[value] if DATE_PARTS[part] == "weekday" else value
    return f"{name} {DATE_PARTS[part]}={shown}"


def _bin(coding: Coding, at: int) -> str:
    edges, at = (coding.fine, at - AT_FINE) if at >= AT_FINE else (coding.coarse, at - AT_COARSE)
    bounds = [coding.centre + edge for edge in edges]
    # Use as few digits as tell the edges apart.
    enough = (n for n in range(5, 17) if len({f"{b:.{n}g}" for b in bounds}) == len(edges))
    digits = next(enough, 17)
    shown = [f"{bound:.{digits}g}" for bound in bounds[max(at - 1, 0) : at + 1]]
    if len(shown) == 2:
        return f"{coding.name} {shown[0]} to {shown[1]}"
    return f"{coding.name} {'>=' if at else '<'} {shown[0]}"
