"""A file of parsed batches, in blocks that can be read and checked on their own.

    MAGIC | blocks | trailer (JSON) | u64 trailer length | u64 its checksum | MAGIC
    block = u64 checksum | header | the batch's arrays, without the values where all are 1

Caches are disposable: they use this machine's byte order, and another version rebuilds them.
"""

import json
import operator
import os
import struct
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, BinaryIO, NamedTuple

from xxhash import xxh3_64, xxh3_64_intdigest

from streamlearn._core.batch import Batch
from streamlearn.errors import DataError
from streamlearn.io.pipeline import ordered_map
from streamlearn.model_file_checks import is_list_of, refusing, require_valid

MAGIC = b"streamlearn cache 1\n"
_CHECKSUM = struct.Struct("=Q")
_FOOTER = struct.Struct(f"=QQ{len(MAGIC)}s")


class DamagedCacheError(DataError):
    pass


class _Header(NamedTuple):
    n_bytes: int  # of the arrays
    all_ones: int
    source: int
    first_line: int
    lines_before: int
    n_lines: int
    rows: int
    sections: int
    features: int
    tag_bytes: int


_HEADER = struct.Struct(f"={len(_Header._fields)}Q")
_PREFIX_BYTES = _CHECKSUM.size + _HEADER.size


def _checksum(offset: int, header: _Header, arrays: list[memoryview]) -> int:
    checksum = xxh3_64(_HEADER.pack(*header), seed=offset)  # a block is right only in its place
    for array in arrays:
        checksum.update(array)
    return checksum.intdigest()


class CacheWriter:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._offset = file.write(MAGIC)
        self._sources: dict[str, int] = {}

    def add(self, batch: Batch) -> None:
        all_ones = batch.all_ones()
        arrays = batch.arrays()[: -1 if all_ones else None]
        source = self._sources.setdefault(batch.source, len(self._sources))
        place = (source, batch.first_line, batch.lines_before, batch.n_lines)
        header = _Header(sum(map(len, arrays)), all_ones, *place, *batch.size)
        prefix = _CHECKSUM.pack(_checksum(self._offset, header, arrays)) + _HEADER.pack(*header)
        self._file.writelines([prefix, *arrays])
        self._offset += len(prefix) + header.n_bytes

    def finish(self, about: Any) -> None:
        """End the file. A reader gets the JSON-able `about` back."""
        trailer = json.dumps({"sources": list(self._sources), "about": about}).encode()
        self._file.write(trailer + _FOOTER.pack(len(trailer), xxh3_64_intdigest(trailer), MAGIC))
        self._file.flush()


class CacheReader:
    """Reads through `descriptor`, which stays the caller's to close."""

    def __init__(self, descriptor: int, name: str) -> None:
        self.name, self._descriptor = name, descriptor
        footer_start = os.fstat(descriptor).st_size - _FOOTER.size
        self._require(footer_start > 0 and os.pread(descriptor, len(MAGIC), 0) == MAGIC)
        length, checksum, magic = _FOOTER.unpack(os.pread(descriptor, _FOOTER.size, footer_start))
        self._require(magic == MAGIC and length < footer_start)
        self._end = footer_start - length
        text = os.pread(descriptor, length, self._end)
        self._require(xxh3_64_intdigest(text) == checksum)
        with refusing(self.error):
            trailer = json.loads(text)
            require_valid(is_list_of(trailer["sources"], str), "sources")
            self._sources: list[str] = trailer["sources"]
            self.about: Any = trailer["about"]

    def batches(self, threads: int = 1) -> Iterator[Batch]:
        """In order. A damaged block raises DamagedCacheError in its place."""
        return ordered_map(operator.call, self.blocks(), threads)

    def blocks(self) -> Iterator[Callable[[], Batch]]:
        """For each block, a function that reads it, on any thread and in any order."""
        offset = len(MAGIC)
        while offset < self._end:
            prefix = os.pread(self._descriptor, _PREFIX_BYTES, offset)
            self._require(len(prefix) == _PREFIX_BYTES)
            header = _Header(*_HEADER.unpack_from(prefix, _CHECKSUM.size))
            sizes = header[-4:]
            self._require(max(sizes) <= header.n_bytes <= self._end - offset)
            yield partial(self._read, offset, header, *_CHECKSUM.unpack_from(prefix))
            offset += _PREFIX_BYTES + header.n_bytes

    def _read(self, offset: int, header: _Header, checksum: int) -> Batch:
        batch = Batch()
        batch.resize(*header[-4:])
        arrays = batch.arrays()[: -1 if header.all_ones else None]
        os.preadv(self._descriptor, arrays, offset + _PREFIX_BYTES)
        self._require(_checksum(offset, header, arrays) == checksum)
        self._require(batch.is_valid() and header.source < len(self._sources))
        if header.all_ones:
            batch.fill_ones()
        batch.source = self._sources[header.source]
        batch.first_line, batch.lines_before = header.first_line, header.lines_before
        batch.n_lines = header.n_lines
        return batch

    def _require(self, sound: bool) -> None:
        if not sound:
            raise self.error()

    def error(self, _cause: str = "") -> DamagedCacheError:
        return DamagedCacheError(f"{self.name}: this cache is damaged or from another version")
