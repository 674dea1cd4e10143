"""The model file: the safetensors layout, with a format version and a checksum.

    u64 header length | JSON header | arrays, back to back | XXH3-64 of all that comes before

The checksum is itself the last array, so other safetensors readers accept the file, and it can
be written to a pipe. Arrays are plain buffers here, which keeps NumPy out of start-up.
"""

import io
import json
import math
import re
import struct
from collections.abc import Iterable, Mapping
from typing import Any, BinaryIO, NamedTuple

from xxhash import xxh3_64

from streamlearn.errors import ModelFileError
from streamlearn.model_file_checks import refusing, require_valid

FORMAT_VERSION = 3
MAX_HEADER_BYTES = 100_000_000  # as in safetensors
_CHECKSUM_BYTES = 8
_PIECE_BYTES = 1 << 20
_DTYPES = {"d": "F64", "q": "I64", "Q": "U64", "f": "F32", "i": "I32", "I": "U32", "B": "U8"}
_CODES = {dtype: code for code, dtype in _DTYPES.items()}


class Pieces(NamedTuple):
    """An array that is produced piece by piece, because a whole copy would cost too much."""

    code: str  # of the struct module
    shape: tuple[int, ...]
    buffers: Iterable[Any]


def write_model(file: BinaryIO, kind: str, meta: Any, arrays: Mapping[str, Any]) -> None:
    """Write JSON-able `meta`, and `arrays` that are buffers (NumPy arrays, say) or `Pieces`."""
    pieces = {name: _as_pieces(array) for name, array in arrays.items()}
    # The widest items come first, so that every array is aligned.
    names = sorted(pieces, key=lambda name: -struct.calcsize(pieces[name].code))
    pieces["checksum"] = Pieces("B", (_CHECKSUM_BYTES,), ())
    about = {
        "streamlearn": str(FORMAT_VERSION),
        "kind": kind,
        "meta": json.dumps(meta, default=_plain),
    }
    header: dict[str, Any] = {"__metadata__": about}
    end = 0
    for name in [*names, "checksum"]:
        code, shape, _ = pieces[name]
        start, end = end, end + math.prod(shape) * struct.calcsize(code)
        header[name] = {"dtype": _DTYPES[code], "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-(8 + len(text)) % 64)
    if len(text) > MAX_HEADER_BYTES:
        raise ModelFileError(f"the model's description is over {MAX_HEADER_BYTES:,} bytes")

    checksum = xxh3_64()
    for buffers in [[struct.pack("<Q", len(text)), text], *(pieces[n].buffers for n in names)]:
        for buffer in buffers:
            checksum.update(buffer)
            file.write(buffer)
    file.write(checksum.digest())


def _plain(value: Any) -> Any:
    """Sets, and NumPy's scalars and arrays, as JSON can hold them."""
    return sorted(value) if isinstance(value, set | frozenset) else value.tolist()


def _as_pieces(array: Any) -> Pieces:
    if isinstance(array, Pieces):
        return array
    view = memoryview(array)
    code = {"l": "q", "L": "Q"}.get(view.format, view.format)
    return Pieces(code, view.shape or (), [view if view.c_contiguous else view.tobytes()])


class ModelFile:
    """A verified model file. Its arrays can be read for as long as `file` stays open."""

    def __init__(self, file: BinaryIO, name: str) -> None:
        self.name = name
        self._file = file = file if file.seekable() else io.BytesIO(file.read())
        self._size = file.seek(0, io.SEEK_END)
        start = self._read(0, 24)
        if start[8:] != b'{"__metadata__":':
            raise self.error("it is empty" if not start else "it is not a streamlearn model")
        self.checksum = self._verified()
        self.shares = False  # whether the model should share its weights with other processes
        self._arrays_start = 8 + int.from_bytes(start[:8], "little")
        try:
            if self._arrays_start > MAX_HEADER_BYTES + 8:
                raise ValueError
            self._arrays = json.loads(self._read(8, self._arrays_start - 8))
            about = self._arrays.pop("__metadata__")
            version = int(about["streamlearn"])
            self.kind: str = about["kind"]
            self.meta: Any = json.loads(about["meta"])
            require_valid(isinstance(self.kind, str), "kind")
        except (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError):
            raise self.error("its header is not valid") from None
        if version > FORMAT_VERSION:
            raise self.error(f"its format is version {version}; upgrade streamlearn to read it")
        with refusing(self.error):
            for array in self._arrays:  # so that no shape can ask for more memory than the file has
                self._locate(array)

    def error(self, cause: str) -> ModelFileError:
        return ModelFileError(f"{self.name}: cannot load this model: {cause}")

    def __contains__(self, name: str) -> bool:
        return name in self._arrays

    def shape(self, name: str) -> tuple[int, ...]:
        return tuple(self._arrays[name]["shape"])

    def read(self, name: str, start: int = 0, stop: int | None = None) -> memoryview:
        """Items `start` to `stop` of the flattened array, as a writable copy."""
        code, offset, count = self._locate(name)
        count = (count if stop is None else min(stop, count)) - start
        width = struct.calcsize(code)
        return memoryview(self._read(offset + start * width, count * width)).cast(code)

    def _locate(self, name: str) -> tuple[Any, int, int]:
        code, count = _CODES[self._arrays[name]["dtype"]], math.prod(self.shape(name))
        start, end = self._arrays[name]["data_offsets"]
        offset = self._arrays_start + start
        sizes = offset, *self.shape(name)
        require_valid(all(isinstance(size, int) and 0 <= size < 2**64 for size in sizes), name)
        if offset + count * struct.calcsize(code) > self._size:
            raise self.error(f"its array {name!r} runs past the end of the file")
        if end - start != count * struct.calcsize(code):
            raise self.error(f"its array {name!r} does not have the size of its shape")
        return code, offset, count

    def _read(self, offset: int, size: int) -> bytearray:
        self._file.seek(offset)
        return bytearray(self._file.read(size))

    def confirm(self) -> None:
        """Raise if the file has been overwritten since it was opened."""
        if self._verified() != self.checksum:
            raise self.error("it changed while it was being read")

    def _verified(self) -> bytes:
        end = self._size - _CHECKSUM_BYTES
        checksum = xxh3_64()
        self._file.seek(0)
        for offset in range(0, end, _PIECE_BYTES):
            checksum.update(self._file.read(min(_PIECE_BYTES, end - offset)))
        if checksum.digest() != self._file.read():
            raise self.error("it is damaged or cut short; restore it from a copy, or train again")
        return checksum.digest()


def is_vw_binary(file: io.BufferedReader) -> bool:
    """Return whether it is one of VW's models, which start with a version's length and its text."""
    return bool(re.match(rb"(?s).\0\0\0\d+\.", file.peek(16)))
