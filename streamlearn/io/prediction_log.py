"""The predictions that `train` writes, in a file that goes on from run to run."""

import csv
import fcntl
import io
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import BinaryIO

import numpy as np

from streamlearn.atomic_write import (
    is_uri,
    is_written_through,
    local_path,
    open_to_append,
    replacing,
)
from streamlearn.errors import SettingsError
from streamlearn.io.output import Column, CsvWriter
from streamlearn.messages import listed, without_secrets

MOST_REWRITTEN_BYTES = 64 << 20  # a log gets a new column by being written again


class PredictionLog:
    """Writes to a pipe, a device or a URI, where the first rows settle the columns for good."""

    def __init__(self, file: BinaryIO) -> None:
        self._writer = CsvWriter(file)
        self.names: list[str] = []

    def make_room(self, names: Sequence[str]) -> list[str]:
        """Add the columns that are new, and return those that cannot be added."""
        self.names = self._writer.names = self.names or list(names)
        return [name for name in names if name not in self.names]

    def write(self, columns: Mapping[str, Column], n_rows: int) -> None:
        """Write rows. A column that is not given stays empty, and one without room is left out."""
        self._writer.write(self.in_order(columns, n_rows))

    def in_order(self, columns: Mapping[str, Column], n_rows: int) -> list[Column]:
        return [columns[name] if name in columns else [""] * n_rows for name in self.names]

    def sync(self) -> int | None:
        """Put the rows so far on disk, and return the place at which a later run goes on."""
        return None


class PredictionFile(PredictionLog):
    """Appends to a file. No whole line is ever lost, and none is written twice by a replay.

    A run that was killed has written lines past its last checkpoint. If the restart is given the
    same rows, it makes the same lines, and these are passed over for as long as they match.
    """

    def __init__(self, path: str, keep: Sequence[str], goes_on: bool, place: int | None) -> None:
        super().__init__(io.BytesIO())
        self._path = path
        self._file: BinaryIO | None = None
        self._place: int | None = None  # of the next line, while that may have been written already
        if not (goes_on and os.path.isfile(path) and os.path.getsize(path)):
            return
        self._open()
        with open(path, "rb") as file:
            header = file.readline(1 << 20)
            self.names = _own_names(header, self._line_of(keep), keep)
            if not self.names:
                self.close()
                raise SettingsError(
                    f"{path}: its columns are not {listed([*keep, 'prediction'])}, so the "
                    "predictions cannot go on in it\nMove it away, or name another file"
                )
            os.truncate(path, _end_of_whole_lines(file))
        self._place = None if place is None else max(place, len(header))

    def _open(self) -> None:
        self.close()
        self._file = file = open_to_append(self._path)
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self.close()
            raise SettingsError(f"{self._path}: another run is writing to it") from None

    def close(self) -> None:
        if self._file:
            self._file.close()

    def make_room(self, names: Sequence[str]) -> list[str]:
        new = [name for name in names if name not in self.names]
        if new and self._size() <= MOST_REWRITTEN_BYTES:
            self._add_columns(new)
            return []
        return new

    def write(self, columns: Mapping[str, Column], n_rows: int) -> None:
        assert self._file
        if not self._size():  # it has been rotated, by a copy and a truncation
            self._file.write(self._line_of(self.names))
        self._file.write(self._unwritten(self._writer.format(self.in_order(columns, n_rows))))
        self._file.flush()

    def _size(self) -> int:
        return os.fstat(self._file.fileno()).st_size if self._file else 0

    def _line_of(self, names: Sequence[str]) -> bytes:
        return self._writer.format([[name] for name in names]) if names else b""

    def _add_columns(self, new: list[str]) -> None:
        self.names += new
        with replacing(self._path) as file:
            file.write(self._line_of(self.names))
            if self._file:
                with open(self._path, "rb") as old:
                    old.readline()
                    file.writelines(_padded(old, b"," * len(new)))
        self._open()
        self._place = None

    def _unwritten(self, lines: bytes) -> bytes:
        if self._place is None:
            return lines
        assert self._file
        written = os.pread(self._file.fileno(), len(lines), self._place)
        if written == lines:
            self._place += len(lines)
            return b""
        self._place = None
        differs = np.frombuffer(written, np.uint8) != np.frombuffer(lines, np.uint8, len(written))
        n_same = int(differs.argmax()) if differs.any() else len(written)
        return lines[lines.rfind(b"\n", 0, n_same) + 1 :]

    def sync(self) -> int | None:
        if not self._file:
            return None
        os.fsync(self._file)
        return self._place or self._size()


@contextmanager
def prediction_log(
    path: str, keep: Sequence[str], goes_on: bool, place: int | None
) -> Iterator[PredictionLog]:
    """Open a log. Unless it `goes_on`, its first rows replace an earlier file.

    `place` is what `sync` gave at the checkpoint from which the rows may be replayed.
    """
    path = local_path(path)
    if is_uri(path) and goes_on:
        raise SettingsError(
            f"{without_secrets(path)}: predictions cannot be appended to a URI; name a local file"
        )
    with ExitStack() as stack:
        if is_uri(path) or is_written_through(path):
            yield PredictionLog(stack.enter_context(replacing(path)))
        else:
            log = PredictionFile(path, keep, goes_on, place)
            stack.callback(log.close)
            yield log
            log.sync()


def _own_names(header: bytes, kept_header: bytes, keep: Sequence[str]) -> list[str]:
    """Return the columns of a log's header, or none if it is not a log with these kept columns."""
    start = kept_header[:-1] + b"," * bool(keep)
    if not (header.startswith(start + b"prediction") and header.endswith(b"\n")):
        return []
    [names] = csv.reader([header[len(start) :].decode(errors="replace")])
    is_log = names[0] == "prediction" and all(name.startswith("p_") for name in names[1:])
    return [*keep, *names] if is_log else []


def _end_of_whole_lines(file: BinaryIO) -> int:
    """A kill or a full disk may have cut the last line short."""
    end = file.seek(0, os.SEEK_END)
    while end:
        start = file.seek(max(end - (1 << 16), 0))
        if found := file.read(end - start).rfind(b"\n") + 1:
            return start + found
        end = start
    return 0


def _padded(lines: Iterable[bytes], padding: bytes) -> Iterator[bytes]:
    is_quoted = False
    for line in lines:
        is_quoted ^= line.count(b'"') % 2 == 1
        yield line if is_quoted else line[:-1] + padding + b"\n"
