"""Any number of files of any format, as one stream of blocks."""

import os
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import Any, TypeVar

from streamlearn._core.table import Table
from streamlearn.errors import BadRowError, DataError
from streamlearn.io.block import Block, Header
from streamlearn.io.formats.decoding import NoRowsError, Text
from streamlearn.io.formats.delimited import Delimited
from streamlearn.io.formats.detection import COLUMNAR, detected
from streamlearn.io.formats.lines import JsonLines, Libsvm, VwText
from streamlearn.io.formats.part import SAMPLE_BYTES, OrderNeededError, Part
from streamlearn.io.formats.text import TextPart
from streamlearn.io.locations import Listing, Location
from streamlearn.io.options import ReadOptions
from streamlearn.io.pipeline import default_threads, ordered_map
from streamlearn.io.schema import Sample
from streamlearn.io.stream_reader import StreamReader
from streamlearn.io.widening import Partitioned, Widener
from streamlearn.messages import folded, listed

Result = TypeVar("Result")
SAMPLED_PARTS, GLIMPSED_PARTS = 16, 1000
_LACKING = "some files lack the columns"
BLOCK_ROWS = 1 << 15


class Source:
    """Paths, folders, globs, URIs, open binary files, "-" for standard input, or ready `Part`s.

    `expected` names columns that the caller will ask for, which helps to find the header.
    """

    def __init__(
        self, sources: Any, options: ReadOptions | None = None, expected: Sequence[str] = ()
    ) -> None:
        self.options, self._expected = options or ReadOptions(), expected
        several = sources if isinstance(sources, list | tuple) else [sources]
        listing = Listing(several, expected)
        if not listing.files:
            raise DataError("no input was given")
        if self.options.list_files:
            listing.show()
        self.files, self.paths = listing.files, listing.paths
        self._parts: list[Location | Part] = list(listing.files)  # some of which stay open
        self.notes = listing.notes()  # for a command to print
        self.columns: list[str] | None = None  # of all the files together, once they are known
        self.names = [part.name for part in self._parts]
        self.name = self.names[0] + (" and others" if len(self.names) > 1 else "")
        self.is_stream = any(part.size is None for part in self._parts)
        self.size = sum(part.size or 0 for part in self._parts)
        self.unknown_keys: set[str] = set()  # some JSON keys that the sample did not show
        self.renamers: dict[str, Callable[[str], str]] = {}  # which all its blocks share
        self._sample: Sample | None = None
        self.n_skipped = 0  # bad rows in the latest pass
        self.first_skipped: BadRowError | None = None
        # For each file, the lines below its header that passes have come to, and those above.
        self.rows_read = [0] * len(self.files)
        self.header_lines = [0] * len(self.files)

    @property
    def threads(self) -> int:
        return self.options.threads or default_threads()

    def with_files(self, files: Sequence[Location], **options: Any) -> "Source":
        """Return a source that reads these files as this one would, and has the same notes."""
        source = Source(files, self.options._replace(list_files=False, **options), self._expected)
        source.notes, source.paths = list(self.notes), self.paths
        return source

    def wait_for_sample(self) -> None:
        """Have a stream's sample wait until it is full, so that the clock cannot change it."""
        first = self._parts[0]
        if isinstance(first, Location) and first.size is None and not first.reader:
            self._parts[0] = first._replace(reader=StreamReader(first, is_patient=True))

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
        """Sample a few of the files throughout, and take as many rows from the others' starts."""
        count = 1 if self.is_stream else len(self._parts)
        chosen, budget = sampled_parts(count)
        found = {index: self._part(index, keep=True).sample(budget) for index in chosen}
        others = [index for index in _evenly_spaced(count, GLIMPSED_PARTS) if index not in found]
        rows = sum(map(len, found.values())) // (len(others) or 1) + 1
        rows = BLOCK_ROWS if self.size < SAMPLE_BYTES else rows
        glimpse = partial(self._first_block, max_rows=rows, keep=True)
        # Most of the work on the start of a text file holds the GIL.
        is_text = isinstance(self._parts[0], TextPart) and os.path.isfile(self.names[0])
        threads = 1 if is_text or not others else self.threads
        found.update(zip(others, ordered_map(glimpse, others, threads), strict=True))
        blocks = [found[index] for index in sorted(found)]
        if not any(blocks):
            cause = next((f"; {block.error}" for block in blocks if block.error), "")
            raise DataError(f"{self.name}: it holds no rows{cause}")
        blocks = [block for block in blocks if block]
        if count > 1:
            self._unite(blocks)
            blocks = [self._widener(block.header)(block) for block in blocks]
        return Sample(blocks, self.is_stream)

    def _first_block(self, index: int, max_rows: int, keep: bool = False) -> Block:
        """Return the first rows of a file. The pass over all rows reports any bad ones."""
        part = self.files[index]
        if isinstance(part, Location):
            part = self._opened(part)
        if keep and getattr(part, "is_worth_keeping", False):
            self._parts[index] = part
        make = next(part.pieces(max_rows), None)
        block: Block = make() if make else _Empty(part).sample(0)
        block.skip_bad_rows = True
        return block

    def _unite(self, blocks: Sequence[Block]) -> None:
        """Settle the columns of all the files, from a block of each."""
        headers = [block.header for block in blocks if block.header.named]
        names = (name for each in headers for name in each.names if name not in each.unseen)
        first, *_ = headers or [Header([])]
        own = [name for name in first.names if name not in first.unseen]
        new = {folded(name): name for name in dict.fromkeys(names)}
        known = set(map(folded, own))
        self.columns = [*own, *(name for key, name in new.items() if key not in known)]

    def _widener(self, header: Header) -> Widener:
        """Return what gives a file the other files' columns, as missing cells.

        A file that has few of them is more likely another table, and is left to be refused.
        """
        columns = self.columns or []
        lacking = [n for n in columns if header.find(n) is None or n in header.unseen]
        lacking = [name for name in lacking if not header.is_key(name)]
        if not header.sparse and lacking:
            if 2 * len(lacking) > len(columns) and len(columns) - len(lacking) < 2:
                return Widener({})
            if not any(note.startswith(_LACKING) for note in self.notes):
                self.notes.append(f"{_LACKING} {listed(lacking)}, which are missing in their rows")
        return Widener(dict.fromkeys(lacking))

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
        n_lines, threads = [0] * len(self.files), self.threads
        threads = min(threads, getattr(self._part(0, keep=True), "most_threads", threads))
        with closing(
            ordered_map(work, enumerate(self.block_makers(max_rows)), threads, self.is_stream)
        ) as results:
            for block, result in results:
                index = block.file_index
                n_lines[index] += block.n_lines
                self.rows_read[index] = max(self.rows_read[index], n_lines[index])
                self.header_lines[index] = block.header_lines
                yield result
                if block.error and (block.is_cut or not block.skip_bad_rows):  # to be read again
                    n_used = int(block.lines[block.rows[-1]]) + 1 if len(block) else 0
                    self.rows_read[index] = n_lines[index] - block.n_lines + n_used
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
        is_local = len(self._parts) == 1 and os.path.isfile(self.name) and not self._rows_done(0)
        if not (is_local and isinstance(part, TextPart) and part.can_shuffle):
            return None
        return ShuffledSource(self, part, seed)

    def block_makers(self, max_rows: int) -> Iterator[Callable[[], Block]]:
        wideners: dict[Header, Widener] = {}

        def placed(make: Callable[[], Block], index: int, before: int, size: int) -> Block:
            block = make()
            block.file_index = index
            block.progress = (before + block.progress * size) / (self.size or 1)
            if rows_done := self._rows_done(index):
                block.rows = block.rows[block.line_numbers() >= block.header_lines + rows_done]
            if len(self._parts) == 1 and self.columns is None:
                return block
            if (widen := wideners.get(block.header)) is None:
                self._find_columns(block.header)
                wideners.clear()
                widen = wideners[block.header] = self._widener(block.header)
            return widen(block)

        before, n_empty = 0, 0
        for index, file in enumerate(self.files):
            part = self._part(index, keep=index == 0)
            n_empty += isinstance(part, _Empty)
            for make in part.pieces(max_rows):
                yield partial(placed, make, index, before, file.size or 0)
            before += file.size or 0
        if n_empty == len(self.files):
            raise NoRowsError(f"{self.name}: it holds no rows")

    def _rows_done(self, index: int) -> int:
        return getattr(self.files[index], "rows_done", 0)

    def _find_columns(self, header: Header) -> None:
        """Without a sample, look at the other files only if this one lacks an expected column."""
        if self.columns is not None or self.is_stream or not header.named:
            return
        if any(header.find(name) is None or name in header.unseen for name in self._expected):
            chosen = _evenly_spaced(len(self.files), GLIMPSED_PARTS)
            self._unite([self._first_block(index, 100) for index in chosen])

    def _part(self, index: int, keep: bool) -> Part:
        part = self._parts[index]
        if isinstance(part, Location):
            part = self._opened(part, self.columns or ())
            if keep:
                self._parts[index] = part
        return part

    def _opened(self, location: Location, keys: Sequence[str] = ()) -> Part:
        return opened_part(location, self.options, self._expected, keys=keys, notes=self.notes)


class ShuffledSource(Source):
    """The rows of a source in random order. Its one part must have `shuffled_pieces`."""

    def __init__(self, ordered: Source, part: Any, seed: int) -> None:
        ordered.sample()  # which settles how the cells are read
        super().__init__(part, ordered.options._replace(list_files=False))
        self.unknown_keys, self.renamers = ordered.unknown_keys, ordered.renamers
        self.rows_read = ordered.rows_read
        self._pieces: Callable[[int], Iterator[Callable[[], Block]]]
        self._pieces = partial(part.shuffled_pieces, seed=seed)

    def block_makers(self, max_rows: int) -> Iterator[Callable[[], Block]]:
        return self._pieces(max_rows)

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


class _Empty:
    """A file with no text, as some compressed parts of an export are."""

    def __init__(self, file: Location | Part) -> None:
        self.name, self.size = file.name, file.size

    def pieces(self, max_rows: int, span: None = None) -> Iterator[Callable[[], Block]]:
        return iter(())

    def sample(self, budget: object) -> Block:
        return Block(Header([]), Table(0, 0), self.name)

    def span(self, *_: object) -> None:
        return None

    sample_rows, sample_block = span, sample


def _evenly_spaced(n_parts: int, most: int) -> list[int]:
    count = min(n_parts, most)
    return [i * (n_parts - 1) // max(count - 1, 1) for i in range(count)]


def sampled_parts(n_parts: int) -> tuple[list[int], int]:
    """Return which files are sampled throughout, and the bytes that each may give."""
    chosen = _evenly_spaced(n_parts, SAMPLED_PARTS)
    return chosen, SAMPLE_BYTES // len(chosen)


def opened_part(
    location: Location,
    options: ReadOptions,
    expected: Sequence[str],
    opened: tuple[Text, str] | None = None,
    keys: Sequence[str] = (),
    notes: list[str] | None = None,
) -> Part:
    """Open a file with its format's reader.

    Pass `opened` if it has been `detected` already. JSON Lines also look out for `keys`.
    The file's note, if it has one, joins `notes`.
    """
    try:
        text, format = opened or detected(location, options)
        if notes is not None and text.location.note not in ("", *notes):
            notes.append(text.location.note)
        part = _reader(text, format, options, [*expected, *keys] if format == "jsonl" else expected)
    except NoRowsError:
        return _Empty(location)
    return Partitioned(part, dict(location.partition)) if location.partition else part


def _reader(text: Text, format: str, options: ReadOptions, expected: Sequence[str]) -> Part:
    if format == "parquet":
        from streamlearn.io.formats.arrow import Parquet

        return Parquet(text.location, options)
    if format in COLUMNAR:
        from streamlearn.io.formats.columnar import Columnar

        return Columnar(text.location, options, format)
    if format == "jsonl":
        return JsonLines(text, options, expected)
    if format == "vw":
        return VwText(text, options)
    if format == "libsvm":
        return Libsvm(text, options)
    if format == "sheet":
        options = options._replace(separator=",", quotes=True)
    return Delimited(text, options, expected, "\t" if format == "tsv" else ",")
