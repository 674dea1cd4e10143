"""Bytes from files, pipes and compressed streams, in chunks of whole lines."""

import fcntl
import io
import os
import stat
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple, Self

from streamlearn.atomic_write import StrPath
from streamlearn.errors import DataError, shrank

CHUNK_BYTES = 1 << 20
MAX_LINE_BYTES = 1 << 28

_ZSTD = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"


def _zstd(file: Any) -> Any:
    zstd = import_module(_ZSTD)
    window = zstd.DecompressionParameter.window_log_max  # `zstd --long=31` needs the largest
    return zstd.open(file, options={window: window.bounds()[1]}).read1


def _lz4(file: Any) -> Any:
    return import_module("pyarrow").CompressedInputStream(file, "lz4").read


_DECOMPRESSORS: dict[bytes | tuple[bytes, ...], Callable[[Any], Callable[[int], bytes]]] = {
    b"\x1f\x8b": lambda file: import_module("isal.igzip").open(file).read1,
    b"\x28\xb5\x2f\xfd": _zstd,
    tuple(b"%c\x2a\x4d\x18" % k for k in range(0x50, 0x60)): _zstd,  # pzstd's skippable frame
    b"\x04\x22\x4d\x18": _lz4,
    b"\xfd7zXZ\x00": lambda file: _MultiStream(file, import_module("lzma").LZMADecompressor).read,
    tuple(b"BZh%d" % level for level in range(1, 10)): lambda file: (
        _MultiStream(file, import_module("bz2").BZ2Decompressor).read
    ),
}


class LineChunk(NamedTuple):
    """Whole lines, which a call returns. A plain file is read only then, on the calling thread."""

    read: Callable[[], bytes]
    size: int

    @classmethod
    def of(cls, text: bytes) -> Self:
        return cls(lambda: text, len(text))

    def __call__(self) -> bytes:
        return self.read()

    def weight(self) -> int:
        """Return its weight in `ordered_map`. A chunk with a huge line counts as several."""
        return max(self.size // CHUNK_BYTES, 1)


def source_name(path: StrPath) -> str:
    return "stdin" if path == "-" else os.fspath(path)


def open_binary(path: StrPath) -> io.BufferedReader:
    """Open a file as it is, or standard input for "-"."""
    return open(0, "rb", closefd=False) if path == "-" else open(path, "rb")


def decompressed(file: io.BufferedReader, name: str) -> io.BufferedReader:
    """Wrap `file` in a decompressor if its content is gzip, zstd, lz4, xz or bzip2."""
    start = file.peek(6)
    for magic, reader in _DECOMPRESSORS.items():
        if start.startswith(magic):
            return io.BufferedReader(_Decoded(reader(file), name))
    return file


def from_utf16(file: io.BufferedReader, name: str) -> io.BufferedReader:
    """Wrap `file` in a converter to UTF-8 if it starts with a UTF-16 byte order mark."""
    if not file.peek(2).startswith((b"\xff\xfe", b"\xfe\xff")):
        return file
    text = io.TextIOWrapper(file, "utf-16", newline="")
    # A character takes at most four bytes.
    return io.BufferedReader(_Decoded(lambda size: text.read(size // 4).encode(), name))


class _MultiStream:
    """Reads concatenated compressed streams.

    bz2.open and lzma.open would take a damaged later stream for trailing junk, and silently stop.
    """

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
    """Turns the failure of any decoder into a `DataError` that names the file."""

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


def line_chunks(file: io.BufferedReader, name: str, size: int = CHUNK_BYTES) -> Iterator[LineChunk]:
    """Cut `file` at line ends about every `size` bytes, or a pipe after whatever has arrived."""
    if is_plain_file(file):
        return _file_chunks(file, name, size)
    _widen_pipe(file)
    texts = whole_rows(iter(partial(file.read1, size), b""), partial(_check_line, name=name))
    return map(LineChunk.of, texts)


def _file_chunks(file: io.BufferedReader, name: str, size: int) -> Iterator[LineChunk]:
    start, total = file.tell(), os.fstat(file.fileno()).st_size
    while start < total:
        file.seek(min(start + size, total) - 1)
        _check_line(file.readline(MAX_LINE_BYTES + 1), name)
        end = max(file.tell(), start + 1)
        yield LineChunk(partial(_read_at, file, name, start, end - start), end - start)
        start = end


def _read_at(file: io.BufferedReader, name: str, offset: int, size: int) -> bytes:
    data = os.pread(file.fileno(), size, offset)
    if len(data) < size:
        raise shrank(name)
    return data


def whole_rows(
    chunks: Iterable[bytes],
    check_remainder: Callable[[bytearray], None],
    skip_lines: int = 0,
    rows_end: Callable[[bytes], int] | None = None,
    min_bytes: int = 0,
) -> Iterator[bytes]:
    """Regroup chunks that are cut anywhere into chunks that end where a row ends.

    A row is a line, unless `rows_end` is given: it returns the size of the whole rows at the start
    of a text. Every chunk but the last has more than `min_bytes`. `check_remainder` sees the bytes
    that are carried over to the next chunk, and should raise if there are too many.
    """
    remainder = bytearray()
    for chunk in chunks:
        while skip_lines and chunk:
            _, newline, chunk = chunk.partition(b"\n")
            skip_lines -= len(newline)
        if rows_end:  # quotes may have opened in the remainder
            chunk, remainder = b"".join([remainder, chunk]), bytearray()
        end = rows_end(chunk) if rows_end else chunk.rfind(b"\n") + 1
        if end and len(remainder) + end > min_bytes:
            yield b"".join([remainder, memoryview(chunk)[:end]])
            chunk, remainder = chunk[end:], bytearray()
        remainder += chunk
        check_remainder(remainder)
    if remainder:
        yield bytes(remainder)


def _widen_pipe(file: io.BufferedReader) -> None:
    """Enlarge a pipe. With Linux's 64 KB, its ends would wait for each other 16 times as often."""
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
