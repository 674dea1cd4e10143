"""A buffer that keeps bytes and arrays in memory up to a limit, and the rest on disk."""

import os
import threading
from array import array
from collections.abc import Iterator
from typing import Any, BinaryIO, Self

from streamlearn.atomic_write import StrPath, scratch_file


class SpillBuffer:
    """A growing list of byte strings or contiguous NumPy arrays, numbered from 0.

    The first `max_bytes` stay in memory, and the rest go to a temporary file in `folder`.
    Several threads may use the buffer, as long as each changes only its own items.
    NumPy is loaded only if an array is read back from the file.
    """

    def __init__(self, max_bytes: int, folder: StrPath | None) -> None:
        self.n_bytes = 0
        self._free_bytes, self._folder = max_bytes, folder
        self._in_memory: dict[int, Any] = {}
        self._array_types: dict[int, tuple[Any, Any]] = {}  # the shape and dtype of those on disk
        self._offsets = array("Q", [0])  # item i is from offsets[i] to offsets[i + 1] in the file
        self._file: BinaryIO | None = None
        self._lock = threading.RLock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._in_memory.clear()
        if self._file:
            self._file.close()

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __iter__(self) -> Iterator[Any]:
        return map(self.read, range(len(self)))

    def add(self, item: Any) -> int:
        """Append an item, which is not copied if it stays in memory, and return its index."""
        size = len(item) if isinstance(item, bytes) else item.nbytes
        with self._lock:
            index, end = len(self), self._offsets[-1]
            self.n_bytes += size
            if size <= self._free_bytes:
                self._free_bytes -= size
                self._in_memory[index] = item
                self._offsets.append(end)
                return index
            self._file = self._file or scratch_file(self._folder)
            self._offsets.append(end + size)
            if not isinstance(item, bytes):
                self._array_types[index] = item.shape, item.dtype
            self.write(index, item)
        return index

    def is_in_memory(self, index: int) -> bool:
        return index in self._in_memory

    def read(self, index: int) -> Any:
        if index in self._in_memory:
            return self._in_memory[index]
        assert self._file
        start, end = self._offsets[index : index + 2]
        item: Any
        if index in self._array_types:
            import numpy as np

            item = np.empty(*self._array_types[index])
            size = os.preadv(self._file.fileno(), [item.data], start)
        else:
            item = os.pread(self._file.fileno(), end - start, start)
            size = len(item)
        if size != end - start:
            raise OSError("a temporary file was cut short")
        return item

    def write(self, index: int, item: Any) -> None:
        """Store an array that `read` returned, after it has been changed in place."""
        if index not in self._in_memory:
            assert self._file
            with self._lock:
                self._file.seek(self._offsets[index])
                self._file.write(memoryview(item))
                self._file.flush()
