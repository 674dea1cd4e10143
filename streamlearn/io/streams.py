"""Bytes from files, pipes and compressed streams, in chunks of whole lines."""

import fcntl
import io
import os
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

from streamlearn.errors import DataError
from streamlearn.files import StrPath

CHUNK_BYTES = 1 << 20
MAX_LINE_BYTES = 1 << 28

_ZSTD = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
_DECOMPRESSORS: dict[bytes | tuple[bytes, ...], Callable[[Any], Callable[[int], bytes]]] = {
    b"\x1f\x8b": lambda file: import_module("isal.igzip").open(file).read1,
    b"\x28\xb5\x2f\xfd": lambda file: import_module(_ZSTD).open(file).read1,
    b"\xfd7zXZ\x00": lambda file: _Joined(file, import_module("lzma").LZMADecompressor).read,
    tuple(b"BZh%d" % level for level in range(1, 10)): lambda file: (
        _Joined(file, import_module("bz2").BZ2Decompressor).read
    ),
}


class Chunk(NamedTuple):
    """Calling it gives its bytes. For a plain file that does the reading, on any thread."""

    read: Callable[[], bytes]
    size: int

    def __call__(self) -> bytes:
        return self.read()

    def weight(self) -> int:
        """For `ordered_map`: one with a huge line stands for many."""
        return max(self.size // CHUNK_BYTES, 1)


def source_name(path: StrPath) -> str:
    return "stdin" if path == "-" else os.fspath(path)


def open_binary(path: StrPath) -> io.BufferedReader:
    """Open a file as it is, or standard input for "-"."""
    return open(0, "rb", closefd=False) if path == "-" else open(path, "rb")


def decompressed(file: io.BufferedReader, name: str) -> io.BufferedReader:
    """`file` itself or, if its content is gzip, zstd, xz or bzip2, a reader of what that holds."""
    start = file.peek(6)
    for magic, reader in _DECOMPRESSORS.items():
        if start.startswith(magic):
            return io.BufferedReader(_Decoded(reader(file), name))
    return file


def from_utf16(file: io.BufferedReader, name: str) -> io.BufferedReader:
    """`file` itself or, if it starts with a UTF-16 byte order mark, a reader of it as UTF-8."""
    if not file.peek(2).startswith((b"\xff\xfe", b"\xfe\xff")):
        return file
    text = io.TextIOWrapper(file, "utf-16", newline="")
    # A character takes at most four bytes.
    return io.BufferedReader(_Decoded(lambda size: text.read(size // 4).encode(), name))


class _Joined:
    """Compressed streams back to back. bz2.open and lzma.open would take a later stream that is
    damaged for junk after the end, and silently stop there."""

    def __init__(self, file: io.BufferedReader, new_decompressor: Callable[[], Any]) -> None:
        self._file, self._new, self._stream = file, new_decompressor, new_decompressor()

    def read(self, size: int) -> bytes:
        while True:
            packed = b""
            if self._stream.eof:
                packed = self._stream.unused_data
                while not (packed := packed.lstrip(b"\0")):  # padding
                    if not (packed := self._file.read1()):
                        return b""
                self._stream = self._new()
            elif self._stream.needs_input and not (packed := self._file.read1()):
                raise EOFError("it ends within a stream")
            if data := self._stream.decompress(packed, size):
                return bytes(data)


class _Decoded(io.RawIOBase):
    """Gives the failures of any decoder one type, and the name of the file."""

    def __init__(self, read: Callable[[int], bytes], name: str) -> None:
        self._read, self._name = read, name

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            data = self._read(len(buffer))
        except (DataError, MemoryError):
            raise
        except Exception as error:  # the decoders' exceptions share no other base
            cause = f"the data is damaged or cut short ({error})"
            raise DataError(f"{self._name}: {cause}; copy or make the file again") from None
        buffer[: len(data)] = data
        return len(data)


def is_plain_file(file: io.BufferedReader) -> bool:
    """Whether any part of `file` can be read at any time."""
    if not isinstance(file.raw, io.FileIO):
        return False
    status = os.fstat(file.fileno())
    return stat.S_ISREG(status.st_mode) and status.st_size > 0


def line_chunks(file: io.BufferedReader, name: str, size: int = CHUNK_BYTES) -> Iterator[Chunk]:
    """Cut `file` at line ends, about every `size` bytes; a pipe, after whatever has arrived."""
    return (_file_chunks if is_plain_file(file) else _stream_chunks)(file, name, size)


def _file_chunks(file: io.BufferedReader, name: str, size: int) -> Iterator[Chunk]:
    start, total = file.tell(), os.fstat(file.fileno()).st_size
    while start < total:
        file.seek(min(start + size, total) - 1)
        _check_line(file.readline(MAX_LINE_BYTES + 1), name)
        end = max(file.tell(), start + 1)
        yield Chunk(partial(_read_at, file, name, start, end - start), end - start)
        start = end


def _read_at(file: io.BufferedReader, name: str, offset: int, size: int) -> bytes:
    data = os.pread(file.fileno(), size, offset)
    if len(data) < size:
        raise DataError(f"{name}: the file shrank while it was being read; run again")
    return data


def _stream_chunks(file: io.BufferedReader, name: str, size: int) -> Iterator[Chunk]:
    _widen_pipe(file)
    unfinished = bytearray()
    while data := file.read1(size):
        if end := data.rfind(b"\n") + 1:
            yield Chunk(
                partial(b"".join, [unfinished, memoryview(data)[:end]]), len(unfinished) + end
            )
            unfinished = bytearray()
        unfinished += data[end:]
        _check_line(unfinished, name)
    if unfinished:
        yield Chunk(partial(bytes, unfinished), len(unfinished))


def _widen_pipe(file: io.BufferedReader) -> None:
    """Linux's 64 KB would make both ends of a pipe wait for each other 16 times as often."""
    if sys.platform == "linux":
        with suppress(OSError):  # not a pipe, or over the user's quota
            fcntl.fcntl(file, fcntl.F_SETPIPE_SZ, CHUNK_BYTES)


def _check_line(line: bytes | bytearray, name: str) -> None:
    if len(line) > 2 * CHUNK_BYTES and b"\r" in line[:CHUNK_BYTES]:
        raise DataError(f"{name}: its lines end in carriage returns; save it with LF or CRLF")
    if len(line) > MAX_LINE_BYTES:
        raise DataError(
            f"{name}: a line is longer than the limit of {MAX_LINE_BYTES >> 20} MiB; "
            "check that this is text, and that its lines end in LF or CRLF"
        )
