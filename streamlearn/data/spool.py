"""Rows kept in a temporary file, and read back in order or shuffled, in constant memory.

The file is a run of small pieces. A shuffled batch takes one piece from each of several hundred
stretches of the file and mixes their rows, so it is a fair sample however the rows were sorted.
"""

import errno
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Self

import numpy as np

from streamlearn._core.batch import Batch
from streamlearn._core.records import Packer, piece_bounds, uniform, unpack
from streamlearn.errors import DataError
from streamlearn.files import StrPath, scratch_file

PIECE_BYTES = 8 << 10
PIECES_PER_BATCH = 256
READ_AHEAD_PIECES = 32
READ_AHEAD_FROM_BYTES = 1 << 30  # smaller files are still in the page cache


class Spool:
    """Keeps the labelled rows that are not held out."""

    def __init__(self, folder: StrPath | None = None, seed: int = 0) -> None:
        self._records, self._index = scratch_file(folder), scratch_file(folder)
        self._packer = Packer(seed, PIECE_BYTES // 4)
        self._folder, self._n_pieces = folder, 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for file in self._records, self._index:
            file.raw.close()  # type: ignore[attr-defined]  # a full disk would fail a flush

    def __len__(self) -> int:
        return self._packer.n_rows

    @property
    def n_bytes(self) -> int:
        return 4 * self._packer.n_words

    def append(self, batch: Batch) -> None:
        words, starts = self._packer.pack(batch)
        self._n_pieces += len(starts)
        with self._explaining_a_full_disk():
            self._records.write(words.data)
            self._index.write(starts.data)
            self._index.write(np.uint64(self._packer.n_words).tobytes())  # until more pieces come
            self._index.seek(-8, os.SEEK_CUR)
            self._records.flush()
            self._index.flush()

    def check_room(self, progress: float) -> None:
        """Raise if the rest will not fit, given the share of the rows that has come."""
        disk = os.fstatvfs(self._records.fileno())
        free, needed = disk.f_bavail * disk.f_frsize, self.n_bytes / progress
        if needed - self.n_bytes > free and disk.f_blocks:
            raise self._no_room(
                f"need about {needed / 1e6:,.0f} MB, and {free / 1e6:,.0f} MB is free"
            )

    @contextmanager
    def _explaining_a_full_disk(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EFBIG, errno.EDQUOT):
                raise
            raise self._no_room(f"do not fit ({error.strerror})") from None

    def _no_room(self, cause: str) -> DataError:
        from tempfile import gettempdir

        return DataError(
            f"{self._folder or gettempdir()}: the rows kept for shuffling {cause}\n"
            "Name another folder with --temp-dir, or learn in order with --no-shuffle --passes 1"
        )

    def batches(
        self, seed: int | None, held: float = 0
    ) -> Iterator[Callable[[], tuple[Batch, Batch]]]:
        """The work of reading each batch, which any thread may do; shuffled unless `seed` is None.

        Each gives the rows to learn, and those in the share `held`, which is always the same rows.
        """
        count = -(-self._n_pieces // PIECES_PER_BATCH)
        # Stretch k is `count` pieces long, and batch b takes the one at (b + turn[k]) % count.
        firsts = np.arange(0, self._n_pieces, max(count, 1), dtype=np.uint64)
        turns = (uniform(seed or 0, 0, len(firsts)) * count).astype(np.uint64)
        for batch in range(count):
            if seed is None:
                pieces = np.arange(PIECES_PER_BATCH, dtype=np.uint64) + batch * PIECES_PER_BATCH
            else:
                pieces = firsts + (turns + batch) % count
            order = 0 if seed is None else (seed * count + batch) % (1 << 63) + 1
            yield partial(self._read, pieces[pieces < self._n_pieces], order, held, batch)

    def _read(self, pieces: np.ndarray, seed: int, held: float, number: int) -> tuple[Batch, Batch]:
        bounds = piece_bounds(self._index.fileno(), pieces)
        is_large = self.n_bytes > READ_AHEAD_FROM_BYTES and hasattr(os, "posix_fadvise")
        if seed and is_large and number % READ_AHEAD_PIECES == 0:
            ahead = 2 * READ_AHEAD_PIECES * PIECE_BYTES
            for start in bounds[:, 0].tolist():
                os.posix_fadvise(self._records.fileno(), 4 * start, ahead, os.POSIX_FADV_WILLNEED)
        held_out = Batch()
        return unpack(self._records.fileno(), bounds, seed, int(held * 2**32), held_out), held_out
