"""Files on S3 and other stores that PyArrow can open by a URI. It is loaded only for those."""

import errno
import io
import mmap
import os
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from typing import Any, BinaryIO

from pyarrow import ArrowException, fs

from streamlearn.errors import DataError, shrank
from streamlearn.messages import without_secrets

# A request costs about as much as reading a megabyte, so files up to the longest range take one.
SHORTEST_RANGE, LONGEST_RANGE, BUFFERED_BYTES = 1 << 18, 16 << 20, 64 << 20


@contextmanager
def store_errors(name: str) -> Iterator[None]:
    """Report the store's own words, such as a refusal of access, with the file's name."""
    try:
        yield
    except FileNotFoundError:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), name) from None
    except (ArrowException, OSError) as error:
        raise DataError(f"{name}: cannot reach it: {without_secrets(str(error))}") from None


def file_system(uri: str) -> tuple[Any, str]:
    """Return the store that a URI names, and the path within it."""
    with store_errors(without_secrets(uri)):
        system, path = fs.FileSystem.from_uri(uri)
    return system, path


class RemoteFile:
    def __init__(self, system: Any, path: str, size: int, name: str) -> None:
        self.system, self.path, self.size, self.name = system, path, size, name

    @classmethod
    def at(cls, uri: str) -> "RemoteFile":
        system, path = file_system(uri)
        with store_errors(name := without_secrets(uri)):
            if not (found := system.get_file_info(path)).is_file:
                raise FileNotFoundError
        return cls(system, path, found.size, name)

    def open(self) -> io.BufferedReader:
        is_small = self.size <= LONGEST_RANGE
        return io.BufferedReader(io.BytesIO(_whole(self)) if is_small else _ReadAhead(self))

    def connect(self) -> Any:
        with store_errors(self.name):
            file = self.system.open_input_file(self.path)
        if file.size() < self.size:
            raise shrank(self.name)
        return file


@lru_cache(maxsize=2)  # a file is opened for its format, its sample, and then its rows
def _whole(remote: RemoteFile) -> bytes:
    with remote.connect() as file, store_errors(remote.name):
        return bytes(file.read())


class _ReadAhead(io.RawIOBase):
    """Reads ever longer ranges wherever reading goes on in order, as an operating system does.

    There may be many such places at once: Parquet is read at one for each column.
    """

    def __init__(self, remote: RemoteFile) -> None:
        self._remote, self._file, self._position = remote, remote.connect(), 0
        self._ranges: OrderedDict[int, bytes] = OrderedDict()  # by start; the latest used is last

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._remote.size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._remote.size:
            return 0
        holding = (s for s, data in self._ranges.items() if s <= self._position < s + len(data))
        if (start := next(holding, None)) is None:
            start = self._fetch(len(buffer))
        self._ranges.move_to_end(start)
        data = memoryview(self._ranges[start])[self._position - start :][: len(buffer)]
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def _fetch(self, needed: int) -> int:
        start, ranges = self._position, self._ranges
        before = next((s for s, data in ranges.items() if s + len(data) == start), None)
        wanted = SHORTEST_RANGE if before is None else 8 * len(ranges.pop(before))
        size = max(min(wanted, LONGEST_RANGE, BUFFERED_BYTES // (len(ranges) + 1)), needed)
        while ranges and size + sum(map(len, ranges.values())) > 2 * BUFFERED_BYTES:
            ranges.popitem(last=False)
        with store_errors(self._remote.name):
            ranges[start] = self._file.read_at(min(size, self._remote.size - start), start)
        return start


@cache
def check_uploadable(uri: str) -> None:
    """Raise now if the store will not take a file there, by writing an empty one beside it."""
    system, path = file_system(uri)
    probe = f"{path}.{os.urandom(4).hex()}.writing"
    with store_errors(without_secrets(uri)):
        system.open_output_stream(probe, compression=None).close()
    with suppress(ArrowException, OSError):  # the right to write need not bring that to delete
        system.delete_file(probe)


def upload(file: BinaryIO, uri: str) -> None:
    """Copy a finished file. An object store shows it only once all of it has arrived."""
    system, path = file_system(uri)
    file.flush()
    # Closing publishes whatever has been written, so it is one write, which no signal can cut.
    data = mmap.mmap(file.fileno(), 0) if os.fstat(file.fileno()).st_size else b""
    with store_errors(without_secrets(uri)), system.open_output_stream(path, None) as target:
        target.write(data)
