"""Cuts files into shards: runs of whole rows that another process can read by itself."""

import errno
import glob
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any, NamedTuple

import numpy as np

from streamlearn.errors import DataError, SettingsError
from streamlearn.io.block import Block
from streamlearn.io.formats.part import Span
from streamlearn.io.locations import Location, locate
from streamlearn.io.options import ReadOptions
from streamlearn.io.source import opened_part

SLACK = 0.02  # of a shard; a file is not split for the sake of less


def absolute(path: Any) -> str:
    """Return a name that means the same in a process with another working folder."""
    if not isinstance(path, str | os.PathLike) or path == "-":
        what = "standard input" if isinstance(path, str) else f"a {type(path).__name__}"
        raise SettingsError(
            f"workers read their own rows, so give files or a Dask DataFrame, not {what}"
        )
    return str(path) if "://" in str(path) else os.path.abspath(path)


def list_files(names: Sequence[str]) -> list[Location]:
    """Return the files that paths, folders, URIs and globs stand for."""
    files = [file for name in names for file in _matches(name)]
    for file in files:
        if file.size is None:
            raise DataError(f"{file.name}: workers cannot share a pipe or a device; give files")
    if not files:
        raise DataError("no input was given")
    return [file for file in files if file.size] or files


def _matches(name: str) -> list[Location]:
    if folder := re.match(r"([a-z][a-z0-9+]+://[^*?]*)/[^?]*\*[^?]*$", name):
        found = [file for file in locate(folder[1]) if PurePosixPath(file.name).match(name)]
    elif "://" in name or os.path.lexists(name):
        return locate(name)
    else:
        found = [file for path in sorted(glob.glob(name, recursive=True)) for file in locate(path)]
    if not found:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), name)
    return list({file.name: file for file in found}.values())  # `**` gives folders and files


@dataclass(frozen=True)
class FilePart:
    """A `Part` that can be pickled: a file, or a span of it, which is opened when it is read."""

    location: Location
    options: ReadOptions
    expected: Sequence[str]
    reader: Any = None  # the opened file, if a sample has fixed its keys and styles
    span: Span | None = None

    @property
    def name(self) -> str:
        return self.location.name

    @property
    def size(self) -> int | None:
        return self.span.end - self.span.start if self.span else self.location.size

    def opened(self) -> Any:
        return self.reader or opened_part(self.location, self.options, self.expected)

    def pieces(self, max_rows: int) -> Iterator[Callable[[], Block]]:
        yield from self.opened().pieces(max_rows, self.span)

    def sample(self, budget: int) -> Block:
        """Sample the whole file, even if this part is only a span of it."""
        block: Block = self.opened().sample(budget)
        return block


class Cut(NamedTuple):
    """The rows between two fractions of a file, and the shard that they belong to."""

    shard: int
    low: float
    high: float


def plan_cuts(sizes: Sequence[int], n_shards: int) -> list[list[Cut]]:
    """Return the cuts of each file. Shards take equal ranges of the bytes, in order."""
    edges = np.cumsum([0, *sizes]) * (n_shards / (sum(sizes) or 1))
    plan = []
    for start, end in zip(edges[:-1].tolist(), edges[1:].tolist(), strict=True):
        inside = range(int(start + SLACK) + 1, int(np.ceil(end - SLACK)))
        shares = [0.0, *((edge - start) / (end - start) for edge in inside), 1.0]
        first = inside[0] - 1 if inside else min(int((start + end) / 2), n_shards - 1)
        plan.append([Cut(first + k, *shares[k : k + 2]) for k in range(len(inside) + 1)])
    return plan


def scan_cut(file: FilePart, cut: Cut, start: int | None = None) -> Span | None:
    """See `TextPart.span`."""
    span: Span | None = file.opened().span(cut.low, cut.high, start)
    return span


def join_spans(
    cuts: Sequence[Cut],
    spans: Sequence[Span | None],
    scan: Callable[[Cut, int], Span | None],
) -> Iterator[tuple[int, Span | None]]:
    """Yield each shard's span of a file, with its first line number.

    A span that does not start where the previous one ends guessed wrongly, and is scanned again.
    """
    if None in spans:
        yield cuts[len(cuts) // 2].shard, None
        return
    end, lines = None, 0
    for cut, span in zip(cuts, spans, strict=True):
        assert span
        if end is not None and span.start != end:
            span = scan(cut, end)
            assert span
        if span.end > span.start:
            yield cut.shard, span._replace(first_line=lines)
        end, lines = span.end, lines + span.n_lines
