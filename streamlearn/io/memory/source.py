"""In-memory data as a source of blocks."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np

from streamlearn._core.matrix import MAX_VALUE, MatrixRows
from streamlearn.errors import BadRowError, DataError
from streamlearn.io.block import AS_WRITTEN, Block, Header, Style
from streamlearn.io.block_shuffle import Draw, draws
from streamlearn.io.cell_formats import infer_styles
from streamlearn.io.memory.containers import (
    Chosen,
    Dicts,
    InMemory,
    Matrix,
    Texts,
    in_memory,
    is_sparse,
    table_of,
    take,
)
from streamlearn.io.memory.forms import (
    first_or_only,
    is_files,
    is_stream,
    pieces_of,
    stream_options,
)
from streamlearn.io.memory.input_spec import InputSpec
from streamlearn.io.options import ReadOptions
from streamlearn.io.schema import Sample
from streamlearn.io.source import ShuffledSource, Source
from streamlearn.messages import folded

BLOCK_CELLS, SAMPLE_CELLS = 1 << 19, 1 << 21
SAMPLED_RUNS, LONG_ROW_BYTES = 1024, 1024
SHUFFLED_BLOCKS, SHUFFLE_STRATA = 8, 64  # fewer blocks are spooled, as the same rows in a file are
STREAM_SAMPLE_ROWS, STREAM_SAMPLE_CHUNKS = 20_000, 256
_EXTRAS = Style(rules=AS_WRITTEN)  # labels that come as y have their final names


class Chunk(NamedTuple):
    rows: InMemory
    extras: dict[str, Any]  # columns that came beside the rows: labels and weights


class MemorySource(Source):
    """A source over one chunk, which can be read repeatedly, or over an iterator of chunks."""

    def __init__(
        self, chunks: Chunk | Iterator[Chunk], options: ReadOptions, spec: InputSpec
    ) -> None:
        self.part = _Chunks(chunks, options, spec)
        self.first = self.part.head[0].rows
        self.asked_threads = options.threads
        if self.part.size and self.first.n_rows <= block_rows(self.first):
            options = options._replace(threads=1)
        super().__init__(self.part, options)

    def draw_sample(self) -> Sample:
        return Sample(self.part.sample_blocks(), self.is_stream)

    def shuffled(self, seed: int) -> Source | None:
        is_large = self.first.n_rows > SHUFFLED_BLOCKS * block_rows(self.first)
        if self.is_stream or not (is_large and self.first.is_quick_to_shuffle):
            return None
        return ShuffledSource(self, self.part, seed)


def table_source(X: Any, options: ReadOptions, expected: list[str]) -> Source:
    """Open files or in-memory data as a plain table, without any model's input specification."""

    def chunk(piece: Any) -> Chunk:
        if isinstance(rows := in_memory(piece), Matrix):
            rows.set_wide(False)
        return Chunk(rows, {})

    if is_files(first_or_only(X)):
        return Source(X, options, expected)
    chunks = map(chunk, pieces_of(X)) if is_stream(X) else chunk(X)
    return MemorySource(chunks, stream_options(X, options), InputSpec(expected=expected))


def block_rows(rows: InMemory) -> int:
    width = rows.width
    if isinstance(rows, Matrix) and rows.is_wide and is_sparse(rows.matrix):
        width = rows.matrix.nnz // max(rows.n_rows, 1)
    elif isinstance(rows, Texts):  # a word is as much work as a cell
        some = take(rows.columns[0], slice(0, 100))
        width = sum(len(text) for text in some if isinstance(text, str)) // (4 * len(some) or 1)
    elif rows.row_bytes > LONG_ROW_BYTES:
        width = max(width, rows.row_bytes // 16)
    return max(BLOCK_CELLS // max(width, 1), 1)


def _rows_of_runs(runs: Any, length: int, n_rows: int) -> Any:
    """Return the rows of some numbered runs. Neighbours are far quicker to gather than others."""
    rows = (runs.astype(np.intp)[:, None] * length + np.arange(length)).ravel()
    return rows[rows < n_rows]


class _Chunks:
    """The `Part` of a `MemorySource`."""

    name = "X"

    def __init__(
        self, chunks: Chunk | Iterator[Chunk], options: ReadOptions, spec: InputSpec
    ) -> None:
        self.size = 1 if isinstance(chunks, Chunk) else None
        self._options, self._spec = options, spec
        self._rest = self._conformed([chunks] if isinstance(chunks, Chunk) else chunks)
        self.head = list(islice(self._rest, 1))
        if not self.head:
            raise DataError("X: it holds no rows")
        self._header: tuple[list[str], Header] | None = None
        self._styles = {
            field.name: Style(
                options.decimal or ".", field.date_order, field.unit, field.rules or 0
            )
            for field in (spec.schema.fields if spec.schema else ())
        }

    def _conformed(self, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        first: InMemory | None = None
        for chunk in chunks:
            rows = chunk.rows
            if rows.n_rows:
                self._spec.fit(rows)
                first = first or rows
                if first.width != rows.width and not rows.is_named:
                    raise DataError(f"X: a batch of {rows.width} columns follows {first.width}")
                yield chunk

    def pieces(self, max_rows: int) -> Iterator[Callable[[], Block]]:
        done = 0
        for chunk in chain(self.head, self._rest):
            n_rows, step = chunk.rows.n_rows, min(max_rows, block_rows(chunk.rows))
            for first in range(0, n_rows, step):
                yield partial(self._block, chunk, slice(first, min(first + step, n_rows)), done)
            done += n_rows

    def shuffled_pieces(self, max_rows: int, seed: int) -> Iterator[Callable[[], Block]]:
        """As `pieces`, but each block is short runs of rows from all over, in random order."""
        [chunk], done = self.head, 0
        n_rows, step = chunk.rows.n_rows, min(max_rows, block_rows(chunk.rows))
        n_strata = min(SHUFFLE_STRATA, step)
        length = step // n_strata
        n_pieces = -(-n_rows // length)

        def block(draw: Draw, progress: float) -> Block:
            rows = _rows_of_runs(draw.pieces, length, n_rows)
            np.random.default_rng(draw.seed).shuffle(rows)
            block = self._block(chunk, rows, 0)
            block.progress = progress
            return block

        for draw in draws(n_pieces, n_strata, seed):
            done += len(draw.pieces)
            if len(draw.pieces):
                yield partial(block, draw, done / n_pieces)

    def first_rows(self) -> Block:
        return self._block(self.head[0], slice(0, min(self.head[0].rows.n_rows, 2)), 0)

    def sample_blocks(self) -> list[Block]:
        count = sum(chunk.rows.n_rows for chunk in self.head)
        while count < STREAM_SAMPLE_ROWS and len(self.head) < STREAM_SAMPLE_CHUNKS:
            if (chunk := next(self._rest, None)) is None:
                break
            self.head.append(chunk)
            count += chunk.rows.n_rows
        blocks = []
        for chunk in self.head:
            n_rows = chunk.rows.n_rows
            most = SAMPLE_CELLS // BLOCK_CELLS * block_rows(chunk.rows)
            rows: Chosen = slice(0, n_rows)
            if n_rows > most:  # at random, as an even stride could fall in step with the rows
                most = most // 2 or 1  # about as many as the sample of a large file has
                length = max(most // SAMPLED_RUNS, 1)
                runs = np.random.default_rng(0).choice(n_rows // length, most // length, False)
                rows = _rows_of_runs(np.sort(runs), length, n_rows)
            blocks.append(self._block(chunk, rows, 0))
        if not self._styles and blocks[0].table.width and not self.head[0].rows.kind:
            infer_styles(blocks[0], self._options._replace(decimal=self._options.decimal or "."))
            self._styles = dict(zip(blocks[0].header.names, blocks[0].header.styles, strict=True))
            self._styles |= dict.fromkeys(self.head[0].extras, _EXTRAS)
            self._header = None
            blocks = [self._restyled(block) for block in blocks]
        return blocks

    def _restyled(self, block: Block) -> Block:
        block.header.set_styles([self._styles.get(name, Style()) for name in block.header.names])
        block.table.set_styles(block.header.packed_styles)
        return block

    def _block(self, chunk: Chunk, rows: Chosen, before: int) -> Block:
        first, end = (rows.start, rows.stop) if isinstance(rows, slice) else (0, len(rows))
        names, columns = chunk.rows.take(rows)
        if isinstance(chunk.rows, Dicts) and not before + first:
            self._spec.require_any(names)
        if not chunk.extras.keys().isdisjoint(names):  # y takes the place of the label's column
            columns = [c for n, c in zip(names, columns, strict=True) if n not in chunk.extras]
            names = [name for name in names if name not in chunk.extras]
        names, columns = [*names, *chunk.extras], columns.copy()
        columns += [None if extra is None else take(extra, rows) for extra in chunk.extras.values()]
        if isinstance(chunk.rows, Dicts):  # which leave out what is missing
            present = set(map(folded, names))
            wanted = dict.fromkeys([*self._spec.names, *self._spec.expected])
            twins = self._spec.twins.difference(names)
            names += [name for name in wanted if folded(name) not in present or name in twins]
            columns += [None] * (len(names) - len(columns))
        header = self._header_of(names, columns, chunk)
        block = Block(header, table_of(names, columns, end - first), "X")
        block.first_line, block.progress = before + first, end / chunk.rows.n_rows
        block.skip_bad_rows = self._options.skip_bad_rows
        if isinstance(chunk.rows, Matrix) and chunk.rows.is_wide:
            matrix = chunk.rows.matrix if isinstance(rows, slice) else chunk.rows.matrix[rows]
            values = MatrixRows(matrix, first, end)
            block.batch = values.features(0)
            if block.batch is None:
                check_values(values, before + first if isinstance(rows, slice) else rows)
        return block

    def _header_of(self, names: list[str], columns: list[Any], chunk: Chunk) -> Header:
        if (last := self._header) and last[0] == names:
            return last[1]
        header = chunk.rows.header(names, columns)
        plain = Style(self._options.decimal or ".", self._options.date_order or "")
        styles = self._styles | dict.fromkeys(chunk.extras, _EXTRAS)
        header.set_styles([styles.get(name, plain) for name in header.names])
        self._header = names, header
        return header


def check_values(values: MatrixRows, rows: Any = 0) -> None:
    """Raise for a value that is too large. `rows` numbers the first row, or every row."""
    if found := values.first_too_large():
        row, column, value = found
        raise BadRowError(
            f"X:row {(rows + row if isinstance(rows, int) else rows[row]) + 1}: expected a number "
            f"within ±{MAX_VALUE:.2g} in column '{column}', found {value}"
        )
