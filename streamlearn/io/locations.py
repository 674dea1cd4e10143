"""Turns paths, folders, URIs, "-" and open files into things that can be opened."""

import errno
import io
import os
import re
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, NamedTuple

from streamlearn.errors import DataError
from streamlearn.io.streams import open_binary

_NOT_DATA = re.compile(r"(^|/)([._]|readme|licen[cs]e)|\.(md|crc|sl|writing)$", re.IGNORECASE)


class Location(NamedTuple):
    name: str
    open: Callable[[], AbstractContextManager[Any]]  # gives a buffered binary file
    size: int | None  # None for a stream, which can be read only once


def locate(source: Any) -> list[Location]:
    if isinstance(source, Location):
        return [source]
    if hasattr(source, "read"):
        if isinstance(source, io.TextIOBase):
            raise DataError("expected a binary file; open it with mode 'rb'")
        file = source if hasattr(source, "peek") else io.BufferedReader(source)
        return [Location(str(getattr(source, "name", "input")), partial(nullcontext, file), None)]
    path = os.fspath(source)
    if path == "-":
        return [Location("stdin", partial(open_binary, path), None)]
    if re.match(r"[a-z][a-z0-9+]+://", path):
        return _remote(path)
    if not os.path.isdir(path):
        size = os.stat(path).st_size
        is_file = os.path.isfile(path) and not path.startswith("/dev/")
        return [Location(path, partial(open, path, "rb"), size if is_file else None)]
    walk = os.walk(path, onerror=_raise, followlinks=True)
    inside = [os.path.join(folder, name) for folder, _, names in walk for name in names]
    return [found for file in _data_files(path, inside) for found in locate(file)]


def _raise(error: OSError) -> None:
    raise error


def _data_files(folder: str, paths: list[str]) -> list[str]:
    """Leave out notes, and the markers and checksums that Spark and Hadoop write."""
    chosen = [p for p in paths if not _NOT_DATA.search(os.path.relpath(p, folder))]
    if not chosen:
        raise DataError(f"{folder}: the folder holds no data files")
    return sorted(chosen)


def _remote(uri: str) -> list[Location]:
    from pyarrow import ArrowException, fs

    try:
        system, path = fs.FileSystem.from_uri(uri)
    except ArrowException as error:
        raise DataError(f"cannot open this URI: {_without_secrets(str(error))}") from None
    found = system.get_file_info(path)
    name = _without_secrets(uri)
    if found.type == fs.FileType.NotFound:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), name)
    sizes = {path: found.size}
    if found.type == fs.FileType.Directory:
        inside = system.get_file_info(fs.FileSelector(path, recursive=True))
        sizes = {file.path: file.size for file in inside if file.is_file}
        sizes = {file: sizes[file] for file in _data_files(path, list(sizes))}

    def opened(file: str) -> Any:
        return io.BufferedReader(system.open_input_file(file))

    return [
        Location(name + file.removeprefix(path), partial(opened, file), size)
        for file, size in sizes.items()
    ]


def _without_secrets(uri: str) -> str:
    return re.sub(r"(?<=://)[^/\s]*@|\?\S*", "", uri)
