"""Writing files so that a failure, or a kill, never costs the earlier file."""

import errno
import fcntl
import glob
import io
import os
import re
import stat
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, BinaryIO, Protocol

from streamlearn.errors import SettingsError
from streamlearn.messages import without_secrets

StrPath = str | os.PathLike[str]
DRAFT_SUFFIX = ".writing"
_CONTROL = re.compile(rb"[\x00-\x08\x0b-\x1f\x7f]|\xc2[\x80-\x9f]")
_open_drafts: set[str] = set()


def is_uri(path: str) -> bool:
    return bool(re.match(r"[a-z][a-z0-9+]+://", path))


def local_path(path: StrPath) -> str:
    """Return the path that a file:// URI stands for, and anything else as it is."""
    if not (name := os.fspath(path)).startswith("file://"):
        return name
    from urllib.parse import unquote, urlsplit

    return unquote(urlsplit(name).path)


def open_input(path: StrPath) -> io.BufferedReader:
    """Open a file by its path or its URI."""
    if not is_uri(name := local_path(path)):
        return open(name, "rb")
    from streamlearn.remote import RemoteFile

    return RemoteFile.at(name).open()


class _NamedFile(io.FileIO):
    """A file whose write errors carry the name that the user knows it by.

    A terminal gets no control characters, since it would obey them.
    """

    def __init__(self, file: str | int, mode: str, known_as: str) -> None:
        self.known_as = known_as
        self.after_write: Callable[[], None] = lambda: None
        with self._naming_errors():
            super().__init__(file, mode)
        self._is_terminal = self.isatty()

    def write(self, data: Any) -> int:
        with self._naming_errors():
            if self._is_terminal:
                shown = _CONTROL.sub("\ufffd".encode(), data)
                while shown:
                    shown = shown[super().write(shown) :]
                return len(data)
            written = super().write(data)
            self.after_write()
        return written

    @contextmanager
    def _naming_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            error.filename = self.known_as
            raise


def _buffered(raw: _NamedFile) -> BinaryIO:
    return io.BufferedRandom(raw) if raw.readable() else io.BufferedWriter(raw)


@contextmanager
def replacing(path: StrPath, sync: bool = True, live: bool = False) -> Iterator[BinaryIO]:
    """Open a draft that takes the place of `path` only if the block ends without error.

    Devices, pipes and "-" (standard output) are written through. Missing folders are made.
    A `live` file replaces `path` at the first write, so that a reader can follow it. A URI
    gets its file at the end.
    """
    name = local_path(path)
    if not os.path.basename(without_secrets(name)):
        raise SettingsError(f"{without_secrets(name)!r} is not the name of a file")
    if is_uri(name):
        from streamlearn import remote

        remote.check_uploadable(name)
        with scratch_file() as file:
            yield file
            remote.upload(file, name)
        return
    if is_written_through(name):
        through = name if (number := _descriptor(name)) is None else os.dup(number)
        with _buffered(_NamedFile(through, "w", name)) as file:
            yield file
        return
    target = os.path.realpath(name)  # a link stays a link
    with suppress(FileExistsError):  # a file in a folder's place is reported on opening
        os.makedirs(os.path.dirname(target), exist_ok=True)
    _remove_abandoned_drafts(target)
    draft = f"{target}.{os.urandom(4).hex()}{DRAFT_SUFFIX}"

    @cache
    def publish() -> None:
        try:
            os.replace(draft, target)
        except OSError as error:
            if error.errno not in (errno.EBUSY, errno.EXDEV, errno.EPERM):
                raise
            _overwrite(target, draft, raw.fileno())

    with suppress(
        FileNotFoundError, NotADirectoryError
    ):  # a file that is mounted may differ from its folder
        if os.statvfs(target).f_flag & os.ST_RDONLY:
            raise OSError(errno.EROFS, os.strerror(errno.EROFS), name)
    _open_drafts.add(draft)
    try:
        raw = _NamedFile(draft, "x+", name)
        with _buffered(raw) as file:
            if live:
                raw.after_write = publish
            fcntl.flock(file, fcntl.LOCK_EX)  # tells other runs that this draft is alive
            with suppress(FileNotFoundError):
                os.chmod(draft, stat.S_IMODE(os.stat(target).st_mode))
            yield file
            file.flush()
            if sync:
                os.fsync(file)
            publish()
    finally:
        _remove_draft(draft)


def _overwrite(target: str, draft: str, descriptor: int) -> None:
    """Copy a draft into a file that cannot be replaced, such as one mounted in a container.

    The copy takes more than one step, so the draft stays, as NAME.new, until it is whole.
    Whatever is written to the draft's `descriptor` afterwards goes to the target.
    """
    import shutil

    os.replace(draft, spare := f"{target}.new")
    try:
        with open(spare, "rb") as source, open(target, "wb") as file:
            shutil.copyfileobj(source, file)
            file.flush()
            os.fsync(file)
            os.dup2(file.fileno(), descriptor)
    except OSError as error:
        cause = f"{error.strerror}; what it was to hold is in {spare}"
        raise OSError(error.errno, cause, target) from None
    os.unlink(spare)


def open_to_append(path: str) -> BinaryIO:
    return io.BufferedRandom(_NamedFile(path, "a+", path))


def _remove_draft(draft: str) -> None:
    with suppress(OSError):
        os.unlink(draft)
    _open_drafts.discard(draft)


def remove_open_drafts() -> None:
    """Remove unfinished drafts at exit, in case a signal interrupted their own clean-up."""
    for draft in list(_open_drafts):
        _remove_draft(draft)


class _OnlyTestingError(Exception):
    pass


def check_writable(path: StrPath) -> None:
    """Raise what `replacing` would, and change nothing."""
    with suppress(OSError):
        if stat.S_ISFIFO(os.stat(path).st_mode):  # its reader would see the end of the input
            return
    with suppress(_OnlyTestingError), replacing(path):
        raise _OnlyTestingError


def scratch_file(folder: StrPath | None = None) -> BinaryIO:
    """Open a nameless temporary file, which vanishes however the process ends."""
    import tempfile

    folder = os.fspath(folder or tempfile.gettempdir())
    if not os.path.isdir(folder):
        raise SettingsError(f"{folder}: no such folder for temporary files")
    with tempfile.TemporaryFile(dir=folder) as file:
        return _buffered(_NamedFile(os.dup(file.fileno()), "r+", f"a temporary file in {folder}"))


class _View(io.RawIOBase):
    """Reads an open file from a position of its own."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor, self._position = descriptor, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, os.fstat(self._descriptor).st_size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        size = os.preadv(self._descriptor, [buffer], self._position)
        self._position += size
        return size


def reopened(file: BinaryIO) -> io.BufferedReader:
    """Return another reader of a file that has no name, such as a `scratch_file`."""
    return io.BufferedReader(_View(file.fileno()))


class HasPaths(Protocol):
    """A source of rows."""

    @property
    def paths(self) -> Sequence[str]:
        """Its inputs as they were named, and the files that it found there."""


def refuse_overlap(inputs: Iterable[StrPath | HasPaths], outputs: Iterable[StrPath]) -> None:
    """Raise if an output is also an input ("-" is standard input) or another output."""
    paths = (path for each in inputs for path in getattr(each, "paths", [each]))
    taken = {_identity(0 if path == "-" else path): "an input" for path in paths}
    for path in outputs:
        identity = _identity(1 if path == "-" else path)
        role = taken.get(identity) if identity else None
        if role == "an input" or (role and path != "-"):
            shown = "standard output" if path == "-" else without_secrets(str(path))
            raise SettingsError(f"{shown} is also {role}; write to another file")
        taken[identity] = "another output"


def is_same_file(one: StrPath, other: StrPath) -> bool:
    """Return whether two paths lead to one file, which need not exist yet."""
    return "-" not in (one, other) and _identity(one) == _identity(other) is not None


def _identity(path: StrPath | int) -> object:
    if not isinstance(path, int) and is_uri(path := local_path(path)):
        return without_secrets(str(path))
    try:
        status = os.stat(path)
    except OSError:
        return None if isinstance(path, int) else os.path.realpath(path)
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None


def is_written_through(name: str) -> bool:
    """Return whether an output is a device, a pipe or a descriptor, which is never replaced."""
    return _descriptor(name) is not None or (os.path.exists(name) and not os.path.isfile(name))


def _descriptor(name: str) -> int | None:
    """Opening these by name would truncate a log that the shell has redirected them to."""
    standard = {"-": "/dev/fd/1", "/dev/stdout": "/dev/fd/1", "/dev/stderr": "/dev/fd/2"}
    folder, number = os.path.split(standard.get(name, name))
    return int(number) if folder in ("/dev/fd", "/proc/self/fd") and number.isdigit() else None


def _remove_abandoned_drafts(target: str) -> None:
    for draft in glob.glob(f"{glob.escape(target)}.{'[0-9a-f]' * 8}{DRAFT_SUFFIX}"):
        with suppress(OSError), open(draft, "rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            status = os.fstat(file.fileno())
            # One that is new and empty may be about to take its lock.
            if status.st_size or time.time() - status.st_mtime > 1:
                os.unlink(draft)
