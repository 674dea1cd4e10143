"""Text with a row on each line, as blocks: in order, shuffled, or as a sample."""

import codecs
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from streamlearn._core.records import gather_lines, prefetch, uniform
from streamlearn._core.split import Grid, count_lines
from streamlearn._core.table import Table
from streamlearn.errors import DataError
from streamlearn.io.block import Block, Header
from streamlearn.io.block_shuffle import Draw, draws
from streamlearn.io.cell_formats import infer_styles
from streamlearn.io.formats.decoding import (
    CHUNK_BYTES,
    HEAD_BYTES,
    MAX_ROW_BYTES,
    SAMPLE_PATIENCE,
    Text,
    row_too_long,
)
from streamlearn.io.formats.part import (
    SAMPLE_BYTES,
    SAMPLE_PLACES,
    OrderNeededError,
    Span,
    thinned,
)
from streamlearn.io.options import ReadOptions
from streamlearn.io.streams import whole_rows

SHUFFLE_STRATA = 128
MAX_CELLS = 1 << 20  # in a block
SEEK_FROM_BYTES = 32 << 20  # smaller files are read as compressed ones are, and give the same model


class TextPart:
    """A format with a row on each line. A subclass splits the lines."""

    header: Header
    separator = ","  # which is also evidence for the decimal mark
    skipped_lines = 0  # above the first row
    rows_span_lines = False

    def __init__(self, text: Text, options: ReadOptions) -> None:
        self.name, self.size = text.location.name, text.location.size
        self._text, self.options = text, options
        self._has_styles = False

    def split(self, text: bytes) -> Grid:
        raise NotImplementedError

    def rows_end(self, text: bytes) -> int:
        """Return the size of the whole rows at the start of `text`."""
        return text.rfind(b"\n") + 1

    def pieces(self, max_rows: int, span: Span | None = None) -> Iterator[Callable[[], Block]]:
        if not self._has_styles:
            start = self._rows_of(self._text.start(HEAD_BYTES))
            if infer_styles(self.parse(start), self.options, self.separator) and self.size:
                self.sample(SAMPLE_BYTES)
            self._has_styles = True
        max_rows = min(max_rows, MAX_CELLS // (len(self.header.names) or 1))
        chunks = self._text.between(span.start, span.end) if span else self._text.chunks()
        for line, n_lines, text in self._rows(chunks, span.first_line if span else None):
            size = len(text) * max_rows // (n_lines + 1) + 1
            while len(first := self._shortened(text, size)) < len(text):
                yield partial(self._checked_block, first, line, self._text.progress)
                line, text = line + count_lines(first), text[len(first) :]
            yield partial(self._checked_block, text, line, self._text.progress)

    def span(self, low: float, high: float, start: int | None = None) -> Span | None:
        """Return the rows that end between two fractions of the file, or None if it cannot split.

        Only a pass from the top can tell whether a line starts a row or lies within quotes. So
        unless `start` is given, it is a guess, which the span before must confirm by ending there.
        """
        if not (self._text.is_plain and self.size):
            return None
        with self._text.location.open() as file:
            top = self._first_row_offset(file)
            first, end = (max(round(share * self.size), top) for share in (low, high))
            if start is None:  # the splitter soon resynchronises, wherever it starts
                back = max(first - HEAD_BYTES, top)
                file.seek(back)
                text = file.read(first - back)
                skipped = text.find(b"\n") + 1 if back > top else 0
                start = back + skipped + self.rows_end(text[skipped:])
        size, n_lines, rest = 0, 0, b""
        for chunk in self._text.between(start, end) if high < 1 else ():
            text = rest + chunk
            whole = self.rows_end(text)
            size, rest = size + whole, text[whole:]
            n_lines += count_lines(memoryview(text)[:whole])
            if len(rest) > MAX_ROW_BYTES:  # the pass over the rows will say where
                return Span(start, self.size)
        return Span(start, start + size if high < 1 else self.size, n_lines)

    def _first_row_offset(self, file: BinaryIO) -> int:
        """Return the offset of the first row, in a plain file that has just been opened."""
        start = sum(len(file.readline()) for _ in range(self.skipped_lines))
        return 3 if not start and file.read(3) == codecs.BOM_UTF8 else start

    @property
    def can_seek(self) -> bool:
        """Whether the file is large, allows random access, and has one row on every line."""
        is_large = (self.size or 0) > SEEK_FROM_BYTES
        return is_large and self._text.is_plain and not self.rows_span_lines

    @property
    def can_shuffle(self) -> bool:
        """Whether it can seek, and has rows that fit within the pieces that a shuffle reads."""
        if not self.can_seek:
            return False
        head = self._text.start(HEAD_BYTES, lines=self.skipped_lines + 1)
        rows = head.split(b"\n", self.skipped_lines)[-1]
        return len(rows) < count_lines(rows) * CHUNK_BYTES // SHUFFLE_STRATA

    def shuffled_pieces(self, max_rows: int, seed: int) -> Iterator[Callable[[], Block]]:
        """As `pieces`, but each block is rows from all over the file, in random order.

        This needs `can_shuffle` and an earlier `sample`, and may raise `OrderNeededError`.
        """
        # Not closed here: other threads may still be reading it.
        file = open(self.name, "rb")  # noqa: SIM115
        start, head, end = (
            self._first_row_offset(file),
            self._text.start(HEAD_BYTES),
            self.size or 0,
        )
        max_rows = min(max_rows, MAX_CELLS // len(self.header.names))
        block_bytes = min(CHUNK_BYTES, max_rows * len(head) // (count_lines(head) + 1))
        length = max(block_bytes // SHUFFLE_STRATA, 256)
        n_pieces = -((start - end) // length)

        def block(draw: Draw, progress: float) -> Block:
            prefetch(file.fileno(), draw.upcoming * length + start, draw.run * length)
            lines = gather_lines(file.fileno(), draw.pieces, length, start, end)
            if lines is None or not self.are_whole(*lines):
                raise OrderNeededError
            block = self._checked_block(lines[0], 0, progress)
            block.rows = block.rows[np.argsort(uniform(draw.seed, 0, len(block)))]
            return block

        done = 0
        for draw in draws(n_pieces, SHUFFLE_STRATA, seed):
            done += len(draw.pieces)
            yield partial(block, draw, done / n_pieces)

    def are_whole(self, text: bytes, ends: NDArray[np.uint32]) -> bool:
        """Whether no piece of `text` ends within a row."""
        return True

    def sample(self, budget: int) -> Block:
        return self.sample_block(self.sample_rows(budget))

    def sample_rows(self, budget: int) -> bytes:
        """Return the rows of a sample, in a form that can be sent to another process."""
        if self.size is None:
            pieces = [self._rows_of(self._text.start(budget, SAMPLE_PATIENCE))]
        elif self.can_seek:
            pieces = self._sample_by_seeking(self.size, budget)
        else:
            rows = (text for *_, text in self._rows(self._text.chunks()))
            pieces = thinned(rows, budget, len, self._shortened)
        for index, piece in enumerate(pieces):
            with suppress(DataError):  # the pass over all rows will say where
                pieces[index] = self._text.checked(piece, 0)
        return b"".join(pieces)

    def sample_block(self, sample_rows: bytes) -> Block:
        block = self.parse_sample(sample_rows)
        infer_styles(block, self.options, self.separator)
        self._has_styles = True
        return block

    def parse_sample(self, text: bytes) -> Block:
        return self.parse(text, self.skipped_lines, skip_bad_rows=True)

    def _sample_by_seeking(self, size: int, budget: int) -> list[bytes]:
        length = max(budget // SAMPLE_PLACES, len(self._text.start(HEAD_BYTES // 16, lines=4)))
        places = max(budget // length, 2)
        pieces = []
        with self._text.location.open() as file:
            for place in range(places):
                file.seek(place * max(size - length, 0) // (places - 1))
                text = file.read(length)
                text = text[text.find(b"\n") + 1 :] if place else self._rows_of(text)
                pieces.append(text[: self.rows_end(text)])
        return pieces

    def _shortened(self, text: bytes, size: int) -> bytes:
        while size < len(text) and not self.rows_end(text[:size]):
            size *= 2
        return text[: self.rows_end(text[:size])] if size < len(text) else text

    def _rows_of(self, start: bytes) -> bytes:
        return b"".join(text for *_, text in self._rows([start]))

    def _rows(
        self, chunks: Iterable[bytes], below: int | None = None
    ) -> Iterator[tuple[int, int, bytes]]:
        """Regroup the text into whole rows, and yield (first line, number of lines, text).

        The text is the file from its start, or else starts `below` lines under the first row.
        """
        line = self.skipped_lines + (below or 0)

        def check_length(row: bytearray) -> None:
            if len(row) > MAX_ROW_BYTES:
                raise row_too_long(self.name, line)

        to_skip = self.skipped_lines if below is None else 0
        for text in whole_rows(chunks, check_length, to_skip, self.rows_end):
            n_lines = count_lines(text)
            yield line, n_lines, text
            line += n_lines

    def _checked_block(self, text: bytes, first_line: int, progress: float) -> Block:
        text = self._text.checked(text, first_line)
        block = self.parse(text, first_line, self.options.skip_bad_rows)
        block.progress, block.header_lines = progress, self.skipped_lines
        block.is_cut = not text.endswith(b"\n")
        block.n_lines = count_lines(text) + block.is_cut
        return block

    def parse(self, text: bytes, first_line: int = 0, skip_bad_rows: bool = True) -> Block:
        return self.grid_block(self.split(text), first_line, skip_bad_rows)

    def grid_block(self, grid: Grid, first_line: int, skip_bad_rows: bool) -> Block:
        table = Table(len(self.header.names), len(grid))
        table.set_spans(grid.text, grid.spans)
        block = Block(self.header, table, self.name, grid.lines[: len(grid)])
        block.first_line, block.skip_bad_rows = first_line, skip_bad_rows
        if grid.n_faults:
            line, why = grid.first_fault
            block.reject_unread(line, f"{why}\n{self.remedy()}", grid.n_faults)
        return block

    def remedy(self) -> str:
        return "Correct the line"
