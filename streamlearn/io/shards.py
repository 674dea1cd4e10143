"""Cuts files into shards: runs of whole rows that another process can read by itself."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from streamlearn.errors import DataError, SettingsError
from streamlearn.io.block import Block
from streamlearn.io.formats.part import Span
from streamlearn.io.locations import Listing, Location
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


def list_files(names: Sequence[str], expected: Sequence[str] = ()) -> Listing:
    listing = Listing(names, expected)
    for file in listing.files:
        if file.size is None:
            raise DataError(f"{file.name}: workers cannot share a pipe or a device; give files")
    if not listing.files:
        raise DataError("no input was given")
    return listing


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
