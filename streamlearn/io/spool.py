"""Rows kept in a temporary file, and read back in order or shuffled, in constant memory."""

import errno
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Self

import numpy as np

from streamlearn._core.batch import Batch
from streamlearn._core.records import Packer, piece_bounds, prefetch, unpack
from streamlearn.atomic_write import StrPath, scratch_file
from streamlearn.errors import DataError
from streamlearn.io.block import Floats
from streamlearn.io.block_shuffle import PIECE_BYTES, Draw, draws
from streamlearn.messages import either, option

PIECES_PER_BATCH = 256
CACHED_BYTES = 1 << 30  # smaller files are still in the page cache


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

    def append(self, batch: Batch, draws: Floats | None = None) -> None:
        """Each row's draw, from 0 to 1, decides whether it is held out. By default it is random."""
        keys = None if draws is None else (draws * 2**32).astype(np.uint32)
        words, starts = self._packer.pack(batch, keys)
        self._n_pieces += len(starts)
        with self._explaining_a_full_disk():
            self._records.write(words.data)
            self._index.write(starts.data)
            self._index.write(np.uint64(self._packer.n_words).tobytes())  # until more pieces come
            self._index.seek(-8, os.SEEK_CUR)
            self._records.flush()
            self._index.flush()

    def whole(self) -> tuple[Batch, Floats]:
        """Return all the rows in order, and their draws. They must fit in memory."""
        whole = Batch()
        for read_batch in self.batches(None):
            batch = read_batch()[0]
            whole.extend(batch, np.arange(len(batch), dtype=np.uint32))
        return whole, self._packer.keys(self._records.fileno()) / 2**32

    def check_room(self, progress: float) -> None:
        """Raise if the rest will not fit, given the fraction of the rows written so far."""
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
            f"Name another folder with {option('temp_dir')}, or learn in order with "
            f"{option('shuffle', False)} {either(python='and ', command='')}{option('passes', 1)}"
        )

    def batches(
        self, seed: int | None, held: float = 0
    ) -> Iterator[Callable[[], tuple[Batch, Batch]]]:
        """Yield a function for each batch that reads it, shuffled unless `seed` is None.

        Any thread may call it. It returns the rows to learn and the holdout rows. The holdout is
        the fraction `held` of all rows, and is the same in every pass.
        """
        if seed is not None:
            for draw in draws(self._n_pieces, PIECES_PER_BATCH, seed):
                yield partial(self._read, draw, held)
            return
        for first in range(0, self._n_pieces, PIECES_PER_BATCH):
            end = min(first + PIECES_PER_BATCH, self._n_pieces)
            pieces = np.arange(first, end, dtype=np.uint64)
            yield partial(self._read, Draw(pieces, 0, pieces[:0], 0), held)

    def _read(self, draw: Draw, holdout: float) -> tuple[Batch, Batch]:
        records, index = self._records.fileno(), self._index.fileno()
        if self.n_bytes > CACHED_BYTES:
            prefetch(records, 4 * piece_bounds(index, draw.upcoming)[:, 0], draw.run * PIECE_BYTES)
        bounds, held_out = piece_bounds(index, draw.pieces), Batch()
        return unpack(records, bounds, draw.seed, int(holdout * 2**32), held_out), held_out
