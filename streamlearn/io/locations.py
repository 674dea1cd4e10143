"""Turns paths, folders, globs, URIs, "-" and open files into the list of files to read."""

import errno
import glob
import io
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, NamedTuple

from streamlearn.atomic_write import is_uri, local_path
from streamlearn.errors import DataError
from streamlearn.io.stream_reader import StreamReader, StreamStart
from streamlearn.io.streams import open_binary
from streamlearn.messages import counted, folded, listed, option, printable, without_secrets

# Hidden files, the markers and drafts of Spark, Hadoop and Office, notes, and our own models.
_NOT_DATA = re.compile(
    r"(^|/)(\.|_(?![^/]*=[^/]*/)|~\$)|\.(md|crc|sl|writing)$|_\$folder\$$"
    r"|(^|/)(readme([-_.][a-z]+)?|licen[cs]e([-_.](mit|apache|bsd|l?gpl|cc)[-\d.]*)?)"
    r"(?<!\.csv)(?<!\.tsv)(?<!\.jsonl)(?<!\.parquet)(\.(txt|rst|html|pdf))?$"
    r"|(^|/)(thumbs\.db|desktop\.ini)$",
    re.IGNORECASE,
)


class Location(NamedTuple):
    name: str
    open: Callable[[], AbstractContextManager[Any]]  # gives a buffered binary file
    size: int | None  # None for a stream, which can be read only once
    partition: tuple[tuple[str, str], ...] = ()  # columns with one value in all of its rows
    rows_done: int = 0  # at its start, which an earlier run has used
    reader: "StreamReader | StreamStart | None" = None  # of a stream that is open already
    awaited: tuple[str, ...] = ()  # keys that a stream's rows may lack at first
    note: str = ""  # on what is left unread, for a command to print


class Listing:
    """The files that some inputs stand for, in order, and those that are left out.

    A folder such as `store=a` gives a column if it lies within an input, if it differs among the
    files, or if the column is `expected`. Locations and opened parts pass through as they are.
    """

    def __init__(self, inputs: Iterable[Any], expected: Sequence[str] = ()) -> None:
        self.files: list[Any] = []
        self.skipped: dict[str, str] = {}  # the reason, by name
        self._keys = set(map(folded, expected))  # of the folders that give columns
        self._found_by: dict[str, int] = {}  # a file's real path, and its place in `files`
        named: set[str] = set()
        for given in inputs:
            if isinstance(given, Location) or hasattr(given, "pieces"):
                self.files.append(given)
            elif hasattr(given, "read"):
                self.files.append(_open_file(given))
            elif (path := local_path(given)) == "-":
                named.add(path)
                self.files.append(Location("stdin", partial(open_binary, path), None))
            else:
                if path in named:  # to name an input twice is to ask for its rows twice
                    self._found_by.clear()
                named.add(path)
                self._add(_Remote(path) if is_uri(path) else _Local(path))
        self.paths = [*named, *(file.name for file in self.files)]  # which no output may replace
        if any(file.size != 0 for file in self.files):  # Spark and failed exports leave others
            self.skipped |= {file.name: "empty" for file in self.files if file.size == 0}
            self.files = [file for file in self.files if file.size != 0]
        if named:
            self._choose_partition_columns()

    def notes(self) -> list[str]:
        """Return a line on the skipped files, if there are any."""
        if not self.skipped:
            return []
        counts = f"read {counted(len(self.files), 'file')} and skipped {len(self.skipped):,}"
        return [f"{counts}: {listed(self.skipped, 5)}; {option('list_files', True)} says why"]

    def show(self) -> None:
        lines = [f"reading {file.name}" for file in self.files]
        lines += [f"skipping {name} ({why})" for name, why in self.skipped.items()]
        print(*map(printable, lines), sep="\n", file=sys.stderr)

    def _add(self, store: "_Local | _Remote") -> None:
        if store.is_file:
            self._add_file(store, store.base, _partition_of(store.base))
            return
        paths = sorted(store.paths(), key=_natural_order)
        if not paths and store.is_pattern:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), store.name)
        tables, n_chosen = _tables(store, paths), 0
        for path in paths:
            root = next((root for root in tables if path.startswith(root)), None)
            inside = path[len(store.base) :].lstrip("/")
            if _NOT_DATA.search(inside) and not _NOT_DATA.search(store.pattern.replace("*", "x")):
                self.skipped[store.name_of(path)] = "not data"
            elif root is not None and path[len(root) :] not in tables[root]:
                self.skipped[store.name_of(path)] = "not in the table's current version"
            else:
                logged = () if root is None else tables[root][path[len(root) :]]
                self._keys.update(folded(key) for key, _ in _partition_of(inside) + logged)
                self._add_file(store, path, tuple(dict(_partition_of(path) + logged).items()))
                n_chosen += 1
        if not store.is_pattern:
            logged_paths = {root + path for root, files in tables.items() for path in files}
            if lost := {p for p in logged_paths if p.startswith(store.base)}.difference(paths):
                raise DataError(
                    f"{store.name_of(min(lost))}: the table's log names it, but it is gone"
                )
        if not n_chosen:
            raise DataError(f"{store.name}: the folder holds no data files")

    def _add_file(self, store: "_Local | _Remote", path: str, partition: Any) -> None:
        """Add a file once, however many links lead to it, and under its own name if that comes."""
        file, real = store.location(path)._replace(partition=partition), store.real_path(path)
        if file.size is None or real not in self._found_by:
            self._found_by[real] = len(self.files)
            self.files.append(file)
            return
        kept = self.files[self._found_by[real]]
        if _n_links(file.name) < _n_links(kept.name):
            self.files[self._found_by[real]], kept, file = file, file, kept
        if file.name != kept.name:
            self.skipped[file.name] = f"the same file as {kept.name}"

    def _choose_partition_columns(self) -> None:
        partitions = [set(getattr(file, "partition", ())) for file in self.files]
        differing = set.union(*partitions) - set.intersection(*partitions)
        self._keys.update(folded(key) for key, _ in differing)
        for index, file in enumerate(self.files):
            if isinstance(file, Location):
                chosen = tuple(pair for pair in file.partition if folded(pair[0]) in self._keys)
                self.files[index] = file._replace(partition=chosen)


def _open_file(file: Any) -> Location:
    if isinstance(file, io.TextIOBase):
        raise DataError("expected a binary file; open it with mode 'rb'")
    buffered = file if hasattr(file, "peek") else io.BufferedReader(file)
    return Location(str(getattr(file, "name", "input")), partial(nullcontext, buffered), None)


def _natural_order(path: str) -> list[Any]:
    """A key by which month=2 comes before month=10."""
    runs = re.split(r"([0-9]+)", path)
    return [[int(run) if index % 2 else run for index, run in enumerate(runs)], path]


def _partition_of(path: str) -> tuple[tuple[str, str], ...]:
    """Return the keys and values of a file's folders, as Hive writes them."""
    if not (pairs := re.findall(r"(?<![^/])([^/=]+)=([^/]*)/", path)):
        return ()
    from urllib.parse import unquote

    return tuple(
        (unquote(key), "" if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value))
        for key, value in pairs
    )


def _n_links(path: str) -> int:
    ends = (found.end() for found in re.finditer("[^/]+", path))
    return sum(os.path.islink(path[:end]) for end in ends)


def _tables(store: "_Local | _Remote", paths: list[str]) -> dict[str, Any]:
    """Return the current files of each table with a log that `paths` lie in, by its folder."""
    from streamlearn.io.table_formats import MARKERS, current_files

    # A glob, or one partition, shows a table's files without its log.
    starts = {path[: path.rfind("/") + 1] for path in paths} if store.is_pattern else {store.base}
    folders = {start[: slash.end()] for start in starts for slash in re.finditer("/", start)}
    if not (is_uri(store.name) or os.path.isabs(store.base) or store.base.startswith("..")):
        folders.add("")
    logs = [f + log for f in folders for log in ("_delta_log", ".hoodie") if store.has(f + log)]
    for folder in folders:
        if folder.rstrip("/").rpartition("/")[2] == "data":  # as in Iceberg
            logs += store.within(folder.removesuffix("data/") + "metadata")
    marks = filter(None, map(MARKERS.search, [*paths, *logs]))
    kinds = {mark.string[: mark.start(mark.lastgroup or 0)]: mark.lastgroup for mark in marks}
    return {root: current_files(kind or "", store.uri_of(root)) for root, kind in kinds.items()}


def _split_pattern(path: str, wildcards: str) -> tuple[str, str]:
    """Return the folder in which a glob starts, and the rest of it."""
    fixed = re.split(f"[{re.escape(wildcards)}]", path)[0]
    cut = fixed.rfind("/") + 1
    return path[:cut], path[cut:]


class _Local:
    """A path or a glob. `base` is the file, or else the folder that holds all that it names."""

    def __init__(self, path: str) -> None:
        self.name = path
        self.is_pattern = not os.path.lexists(path) and glob.escape(path) != path
        self.is_file = not (self.is_pattern or os.path.isdir(path))
        self.base, self.pattern = path if self.is_file else os.path.join(path, ""), ""
        if self.is_pattern:
            self.base, self.pattern = _split_pattern(path, "*?[")

    def paths(self) -> set[str]:
        found = glob.glob(self.name, recursive=True) if self.is_pattern else [self.base]
        return {file for path in found for file in _walk(path, frozenset())}

    def location(self, path: str) -> Location:
        size = os.stat(path).st_size
        is_file = os.path.isfile(path) and not path.startswith("/dev/")
        return Location(path, partial(open, path, "rb"), size if is_file else None)

    def within(self, folder: str) -> list[str]:
        return glob.glob(f"{glob.escape(folder)}/*")

    def name_of(self, path: str) -> str:
        return path

    def uri_of(self, folder: str) -> str:
        return folder or "."

    def has(self, path: str) -> bool:
        return os.path.exists(path)

    def real_path(self, path: str) -> str:
        return os.path.realpath(path)


def _walk(path: str, above: frozenset[str]) -> Iterator[str]:
    """Yield the files under a path. Links are followed, except back to a folder above."""
    if not os.path.isdir(path):
        yield path
    elif (real := os.path.realpath(path)) not in above:
        for name in os.listdir(path):
            yield from _walk(os.path.join(path, name), above | {real})


class _Remote:
    """The same for a URI. Its only wildcards are * and **, since ? starts its settings."""

    def __init__(self, uri: str) -> None:
        from streamlearn import remote

        self._remote, self.name = remote, without_secrets(uri)
        self._uri, self._query = uri.partition("?")[0].rstrip("/"), "".join(uri.partition("?")[1:])
        self._system, path = remote.file_system(uri)
        self._path = path = path.rstrip("/")
        self._sizes: dict[str, int] = {}
        self._folders: set[str] = set()
        self.is_pattern, self.is_file = "*" in path, False
        self.base, self.pattern = _split_pattern(path, "*") if self.is_pattern else (path + "/", "")
        if not self.is_pattern:
            found = self._info(path)
            if found.type.name == "NotFound":
                raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), self.name)
            if found.is_file:
                self.is_file, self.base, self._sizes[path] = True, path, found.size

    def _info(self, what: Any) -> Any:
        with self._remote.store_errors(self.name):
            return self._system.get_file_info(what)

    def within(self, folder: str) -> list[str]:
        from pyarrow.fs import FileSelector

        found = self._info(FileSelector(folder.rstrip("/"), allow_not_found=True, recursive=True))
        sizes = {file.path: file.size for file in found if file.is_file}
        self._sizes |= sizes
        self._folders.update(file.path for file in found if not file.is_file)
        return list(sizes)

    def paths(self) -> set[str]:
        pattern = re.escape(self.pattern or "*").replace(r"\*\*/", "(.+/)?").replace(r"\*", "[^/]*")
        matches = re.compile(f"{re.escape(self.base)}{pattern}(/.+)?").fullmatch
        return set(filter(matches, self.within(self.base)))

    def location(self, path: str) -> Location:
        file = self._remote.RemoteFile(self._system, path, self._sizes[path], self.name_of(path))
        return Location(file.name, file.open, file.size)

    def has(self, path: str) -> bool:
        if path.startswith(self.base):  # which has been listed, and a request costs more
            return path in self._folders
        return bool(self._info(path).type.name != "NotFound")

    def uri_of(self, path: str) -> str:
        root = self._uri.rsplit("/", self._path.count("/"))[0]
        return root + "".join(path.partition("/")[1:]) + self._query

    def name_of(self, path: str) -> str:
        return without_secrets(self.uri_of(path))

    real_path = name_of
