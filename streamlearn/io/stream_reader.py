"""Reads a stream ahead on a thread, and reads its start again while its sample is still filling."""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from queue import Empty, Queue
from typing import TYPE_CHECKING

from streamlearn.io.pipeline import LONGEST_WAIT
from streamlearn.io.streams import CHUNK_BYTES, decompressed

if TYPE_CHECKING:
    from streamlearn.io.locations import Location


class StreamReader:
    """Reads a stream on a thread, so that we can tell a pause from the end, and look ahead.

    Attributes
    ----------
    ahead : list of bytes
        What has been looked at, but not yet taken.
    has_ended : bool
    is_patient : bool
        Whether `peek` waits for all that it is asked for, however slowly that comes.
    """

    def __init__(self, location: "Location", is_patient: bool = False) -> None:
        self.ahead: list[bytes] = []
        self.has_ended, self.is_patient = False, is_patient
        self._queue: Queue[bytes | Exception] = Queue(maxsize=16)
        self._began = math.inf
        threading.Thread(target=self._read, args=[location], daemon=True).start()

    def _read(self, location: "Location") -> None:
        try:
            with location.open() as file:
                stream = decompressed(file, location.name)
                while data := stream.read1(CHUNK_BYTES):
                    self._queue.put(data)
            self._queue.put(b"")
        except Exception as error:
            self._queue.put(error)

    def peek(self, size: int, patience: float, lines: int = 0) -> bytes:
        """Wait for some bytes and for `lines` lines, then for `size` bytes if they come soon."""
        n_buffered = sum(map(len, self.ahead))
        lines -= sum(data.count(b"\n") for data in self.ahead) if lines else 0
        with suppress(Empty):
            while n_buffered < size and not self.has_ended:
                has_enough = n_buffered and lines <= 0 and not (self.is_patient and patience)
                left = min(max(self._began + patience - time.monotonic(), 0), patience)
                data = self.read_ahead(left if has_enough else None)
                n_buffered += len(data)
                lines -= data.count(b"\n") if lines > 0 else 0
        return b"".join(self.ahead)

    def read_ahead(self, timeout: float | None = None) -> bytes:
        """Add the next bytes to `ahead` and return them. Raises `Empty` if none come in time."""
        data = self._next() if timeout is None else self._queue.get(timeout=timeout)
        self._began = min(self._began, time.monotonic())
        if isinstance(data, Exception):
            raise data
        self.ahead.append(data)
        self.has_ended = not data
        return data

    def _next(self) -> bytes | Exception:
        while True:
            with suppress(Empty):
                return self._queue.get(timeout=LONGEST_WAIT)

    def __iter__(self) -> Iterator[bytes]:
        while data := self.peek(CHUNK_BYTES, 0):
            self.ahead.clear()
            yield data


class OutgrownError(Exception):
    """A stream has gone past the part of it that a `StreamStart` may give."""


class SampleFullError(OutgrownError):
    """It has ended, or has filled a whole sample."""


class StreamStart:
    """Stands in for a `StreamReader` and takes nothing from it, so its rows can be read again.

    `peek` shows the first `n_sampled` lines. Iteration gives up to `most_lines` lines as they come.
    It raises `OutgrownError` at the next, and `SampleFullError` at the end or at `most_bytes`.
    """

    def __init__(
        self, reader: StreamReader, n_sampled: int, most_lines: float, most_bytes: int
    ) -> None:
        self._reader, self._n_sampled = reader, n_sampled
        self._most_lines, self._most_bytes = most_lines, most_bytes

    def peek(self, size: int, patience: float, lines: int = 0) -> bytes:
        return first_lines(self._reader.peek(size, 0, lines), max(self._n_sampled, lines))

    def __iter__(self) -> Iterator[bytes]:
        reader, n_chunks, n_lines, n_bytes = self._reader, 0, 0, 0
        while n_bytes < self._most_bytes:
            if n_chunks == len(reader.ahead) and not reader.has_ended:
                reader.read_ahead()
            with suppress(Empty):  # all that has come makes one block
                while not reader.has_ended and len(reader.ahead) < n_chunks + 16:
                    reader.read_ahead(0)
            data, n_chunks = b"".join(reader.ahead[n_chunks:]), len(reader.ahead)
            allowed = first_lines(data[: self._most_bytes - n_bytes], self._most_lines - n_lines)
            n_lines, n_bytes = n_lines + allowed.count(b"\n"), n_bytes + len(allowed)
            if allowed:
                yield allowed
            if not data or len(allowed) < len(data):
                break
        raise SampleFullError if n_lines < self._most_lines else OutgrownError


def first_lines(text: bytes, n_lines: float) -> bytes:
    """Return that many lines, or all of `text` if it has fewer line ends."""
    if text.count(b"\n") < n_lines:
        return text
    return text[: len(text) - len(text.split(b"\n", int(n_lines))[-1])]
