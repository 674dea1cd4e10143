"""Runs of bytes that are put aside: in memory while they are few, and then on disk."""

import os
from array import array
from collections.abc import Iterator
from typing import BinaryIO, Self

from streamlearn.files import StrPath, scratch_file


class Shelf:
    def __init__(self, most_held: int, folder: StrPath | None) -> None:
        self._most_held, self._folder = most_held, folder
        self._held: list[bytes] = []  # the latest ones
        self._file: BinaryIO | None = None
        self._ends = array("Q", [0])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._held.clear()
        if self._file:
            self._file.close()

    def __len__(self) -> int:
        return len(self._ends) - 1

    @property
    def size(self) -> int:
        return self._ends[-1]

    def add(self, data: bytes) -> None:
        self._held.append(data)
        self._ends.append(self.size + len(data))
        if self.size - self._ends[-1 - len(self._held)] > self._most_held:
            self._file = self._file or scratch_file(self._folder)
            self._file.writelines(self._held)
            self._file.flush()
            self._held.clear()

    def __getitem__(self, index: int) -> bytes:
        if self._file and index < len(self) - len(self._held):
            start, end = self._ends[index : index + 2]
            return os.pread(self._file.fileno(), end - start, start)
        return self._held[index - len(self)]

    def __iter__(self) -> Iterator[bytes]:
        return map(self.__getitem__, range(len(self)))
