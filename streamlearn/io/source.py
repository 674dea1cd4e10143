"""Any number of files of any format, as one stream of blocks."""

import os
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import Any, TypeVar

from streamlearn.errors import BadRowError, DataError
from streamlearn.io.block import Block
from streamlearn.io.formats.decoding import Text
from streamlearn.io.formats.delimited import Delimited
from streamlearn.io.formats.detection import format_of
from streamlearn.io.formats.lines import JsonLines, Libsvm, VwText
from streamlearn.io.formats.part import SAMPLE_BYTES, OrderNeededError, Part
from streamlearn.io.formats.text import TextPart
from streamlearn.io.locations import Location, locate
from streamlearn.io.options import ReadOptions
from streamlearn.io.pipeline import default_threads, ordered_map
from streamlearn.io.schema import Sample

Result = TypeVar("Result")
SAMPLED_PARTS = 16
BLOCK_ROWS = 1 << 15


class Source:
    """Paths, folders, URIs, open binary files, "-" for standard input, or ready `Part`s.

    `expected` names columns that the caller will ask for, which helps to find the header.
    """

    def __init__(
        self, sources: Any, options: ReadOptions | None = None, expected: Sequence[str] = ()
    ) -> None:
        self.options, self._expected = options or ReadOptions(), expected
        several = sources if isinstance(sources, list | tuple) else [sources]
        self._parts: list[Location | Part] = [
            part for one in several for part in ([one] if hasattr(one, "pieces") else locate(one))
        ]
        # Spark and failed exports leave empty files among the others.
        self._parts = [part for part in self._parts if part.size != 0] or self._parts
        if not self._parts:
            raise DataError("no input was given")
        self.names = [part.name for part in self._parts]
        self.name = self.names[0] + (" and others" if len(self.names) > 1 else "")
        self.is_stream = any(part.size is None for part in self._parts)
        self.size = sum(part.size or 0 for part in self._parts)
        self.unknown_keys: set[str] = set()  # some JSON keys that the sample did not show
        self.renamers: dict[str, Callable[[str], str]] = {}  # which all its blocks share
        self._sample: Sample | None = None
        self.n_skipped = 0  # bad rows in the latest pass
        self.first_skipped: BadRowError | None = None

    @property
    def threads(self) -> int:
        return self.options.threads or default_threads()

    def share_read(self, block: Block) -> float | None:
        """Return the fraction of a pass that ends with this block, or None for a stream."""
        return None if self.is_stream else block.progress

    def sample(self) -> Sample:
        """Return a bounded sample from all over the files, or from the start of a stream."""
        self._sample = self._sample or self.draw_sample()
        for block in self._sample.blocks:
            block.renamers = self.renamers
        return self._sample

    def on_sample(self, function: Callable[..., Result], *args: Any) -> Result:
        """Call `function(source, *args)`. A `ClusterSource` makes this call on a worker."""
        return function(self, *args)

    def draw_sample(self) -> Sample:
        chosen, budget = sampled_parts(1 if self.is_stream else len(self._parts))
        blocks = [self._part(index, keep=True).sample(budget) for index in chosen]
        if not any(blocks):
            cause = next((f"; {block.error}" for block in blocks if block.error), "")
            raise DataError(f"{self.name}: it holds no rows{cause}")
        return Sample([block for block in blocks if block], self.is_stream)

    def blocks(self) -> Generator[Block, None, None]:
        """Make one pass over the rows, in order."""
        return self.map(lambda block: block)

    def map(
        self, function: Callable[[Block], Result], max_rows: int = BLOCK_ROWS
    ) -> Generator[Result, None, None]:
        """Call `function` on every block, on several threads, and yield the results in order.

        A block has about `max_rows` rows at most.
        """

        def work(numbered: tuple[int, Callable[[], Block]]) -> tuple[Block, Result]:
            block = numbered[1]()
            block.renamers = self.renamers
            block.is_first, block.checks_columns = not numbered[0], self.options.check_columns
            return block, function(block)

        self.n_skipped, self.first_skipped = 0, None
        threads = self.threads
        threads = min(threads, getattr(self._part(0, keep=True), "most_threads", threads))
        with closing(
            ordered_map(work, enumerate(self.block_makers(max_rows)), threads, self.is_stream)
        ) as results:
            for block, result in results:
                yield result
                if block.error and not block.skip_bad_rows:
                    raise block.error
                self.n_skipped += block.n_skipped
                if len(self.unknown_keys) < 100:
                    self.unknown_keys.update(k.decode(errors="replace") for k in block.unknown_keys)
                self.first_skipped = self.first_skipped or block.error

    def shuffled(self, seed: int) -> "Source | None":
        """Return the same rows in random order, or None if that would need a copy on disk.

        Its passes raise `OrderNeededError` at a row that is bad, very long or on several lines.
        """
        part = self._part(0, keep=True)
        is_local = len(self._parts) == 1 and os.path.isfile(self.name)
        if not (is_local and isinstance(part, TextPart) and part.can_seek):
            return None
        self.sample()
        shuffled = _Shuffled(part, self.options, seed)
        shuffled.unknown_keys, shuffled.renamers = self.unknown_keys, self.renamers
        return shuffled

    def block_makers(self, max_rows: int) -> Iterator[Callable[[], Block]]:
        def placed(make: Callable[[], Block], before: int, size: int) -> Block:
            block = make()
            block.progress = (before + block.progress * size) / (self.size or 1)
            return block

        before = 0
        for index in range(len(self._parts)):
            part = self._part(index, keep=index == 0)
            for make in part.pieces(max_rows):
                yield partial(placed, make, before, part.size or 0)
            before += part.size or 0

    def _part(self, index: int, keep: bool) -> Part:
        part = self._parts[index]
        if isinstance(part, Location):
            part = opened_part(part, self.options, self._expected)
            if keep:
                self._parts[index] = part
        return part


class _Shuffled(Source):
    def __init__(self, part: TextPart, options: ReadOptions, seed: int) -> None:
        super().__init__(part, options)
        self._text, self._seed = part, seed

    def block_makers(self, max_rows: int) -> Iterator[Callable[[], Block]]:
        return self._text.shuffled_pieces(max_rows, self._seed)

    def map(
        self, function: Callable[[Block], Result], max_rows: int = BLOCK_ROWS
    ) -> Generator[Result, None, None]:
        def checked(block: Block) -> Result:
            result = function(block)
            if block.error:
                raise OrderNeededError
            return result

        try:
            yield from super().map(checked, max_rows)
        except DataError:  # its line number would be wrong
            raise OrderNeededError from None


def sampled_parts(n_parts: int) -> tuple[list[int], int]:
    """Return which files a sample is drawn from, and the bytes that each may give."""
    count = min(n_parts, SAMPLED_PARTS)
    return [i * (n_parts - 1) // max(count - 1, 1) for i in range(count)], SAMPLE_BYTES // count


def opened_part(
    location: Location, options: ReadOptions, expected: Sequence[str], text: Text | None = None
) -> Part:
    """Open a file with its format's reader. Pass `text` if a stream is already open."""
    text = text or Text(location, options.charset)
    format = format_of(text, options)
    if format == "parquet":
        from streamlearn.io.formats.arrow import Parquet

        return Parquet(location, options)
    if format == "jsonl":
        return JsonLines(text, options, expected)
    if format == "vw":
        return VwText(text, options)
    if format == "libsvm":
        return Libsvm(text, options)
    return Delimited(text, options, expected, "\t" if format == "tsv" else ",")
