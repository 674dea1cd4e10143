"""One copy of a model's weights for all the processes that serve it.

A model file holds only the slots in use, and may be overwritten, so it is not mapped itself. The
first process unpacks the weights into a temporary file that is named by the model's checksum. Each
holds a shared lock on that file, and whoever finds one that is not locked removes it.
"""

import fcntl
import mmap
import os
import stat
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from streamlearn._core.linear import table_bytes
from streamlearn.errors import SettingsError
from streamlearn.io.model_file import ModelFile
from streamlearn.models.linear.sgd.engine import Engine, Settings

_PIECE_BYTES = 1 << 20


def shared_engine(meta: dict[str, Any], model: ModelFile) -> Engine:
    """An engine that can only score."""
    settings = Settings.from_json(meta["settings"])._replace(initial_weight=0)
    size = table_bytes(1 << settings.bits, settings.outputs, 1)
    folder = _own_folder()
    path = folder / f"{model.checksum.hex()}-{size}.weights"
    with _tidied(folder):
        if not path.exists():
            try:
                with open(path, "x+b") as draft:
                    _unpack(meta, model, draft, size)
            except BaseException:
                path.unlink(missing_ok=True)
                raise
        holder = os.open(path, os.O_RDONLY)
        fcntl.flock(holder, fcntl.LOCK_SH)
    with open(path, "rb") as file:
        weights = mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ)
    weakref.finalize(weights, _release, holder, path)
    engine = Engine(settings, scoring_only=True, memory=weights)
    engine.take_progress(meta)
    return engine


def _unpack(meta: dict[str, Any], model: ModelFile, file: BinaryIO, size: int) -> None:
    for start in range(0, size, _PIECE_BYTES):  # a full disk must fail here, not in a page fault
        file.write(bytes(min(_PIECE_BYTES, size - start)))
    file.flush()
    Engine.restored(meta, model, scoring_only=True, memory=mmap.mmap(file.fileno(), size))
    model.confirm()


def _own_folder() -> Path:
    folder = Path(tempfile.gettempdir(), f"streamlearn-{os.geteuid()}")
    folder.mkdir(0o700, exist_ok=True)
    status = folder.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid() or status.st_mode & 0o077:
        raise SettingsError(f"{folder} is not a private folder; remove it, or set TMPDIR")
    return folder


@contextmanager
def _tidied(folder: Path) -> Iterator[None]:
    """Keeps other processes out of the folder, in which every file is then whole and in use."""
    lock = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for path in folder.glob("*.weights"):
            _remove_if_unused(path)
        yield
    finally:
        fcntl.flock(lock, fcntl.LOCK_UN)  # a forked child may have the descriptor too
        os.close(lock)


def _remove_if_unused(path: Path) -> None:
    with suppress(BlockingIOError, FileNotFoundError), open(path, "rb") as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        path.unlink()


def _release(holder: int, path: Path) -> None:
    """This may run at any moment, even within `_tidied`, so it never waits."""
    os.close(holder)
    with suppress(OSError):
        lock = os.open(path.parent, os.O_RDONLY)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            _remove_if_unused(path)
        finally:
            os.close(lock)
