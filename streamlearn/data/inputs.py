"""Whatever a program passes as X, y and weights, as a source of blocks."""

import io
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np

from streamlearn._core.matrix import MAX_VALUE, MatrixRows
from streamlearn.data.block import Block, Header, Style
from streamlearn.data.held import (
    Chosen,
    Dicts,
    Held,
    Matrix,
    Texts,
    held,
    is_sparse,
    table_of,
    take,
)
from streamlearn.data.options import ReadOptions
from streamlearn.data.schema import Sample, Schema
from streamlearn.data.source import Source
from streamlearn.data.styles import settle_styles
from streamlearn.data.targets import as_numbers
from streamlearn.errors import BadRowError, DataError
from streamlearn.text import folded, listed, quoted

BLOCK_CELLS, SAMPLE_CELLS = 1 << 19, 1 << 21
ROWS_AT_A_TIME = 4096  # from an iterator of single rows
STREAM_SAMPLE_ROWS, STREAM_SAMPLE_CHUNKS = 20_000, 256


class Chunk(NamedTuple):
    rows: Held
    extras: dict[str, Any]  # columns that came beside the rows: labels and weights


@dataclass
class Known:
    """What a model knows of its input, which settles what the input leaves open."""

    schema: Schema | None = None
    width: int | None = None  # of the matrices that it takes
    owner: str = "the model"
    expected: Sequence[str] = field(default_factory=list)
    is_open: bool = True  # whether columns join as they come, each when it first has a value

    @property
    def names(self) -> list[str]:
        return [field.name for field in self.schema.fields] if self.schema else []

    @property
    def is_hashed(self) -> bool:
        return bool(self.schema and self.schema.names("hashed"))

    @property
    def is_wide(self) -> bool:
        """Whether a matrix is taken as features by index."""
        return bool(self.schema and self.schema.names("hashed", "pairs"))

    def by_position(self) -> list[str]:
        """The name of each column of a matrix."""
        if self.width:
            return list(_numerals(self.width))
        if self.schema and self.schema.named and self.is_open and len(self.names) > 1:
            raise DataError(
                f"{self.owner} learnt its columns by name, in no fixed order; "
                "give it a data frame or dicts"
            )
        return self.names

    def require_any(self, keys: list[str]) -> None:
        if keys and not self.is_open and {*map(folded, keys)}.isdisjoint(map(folded, self.names)):
            raise BadRowError(
                f"expected some of the keys {listed(self.names)}, found {listed(keys)}"
            )

    def fit(self, rows: Held) -> None:
        """Give the model's names to columns that are known only by position."""
        names = self.names[: self.width]
        if not names or isinstance(rows, Dicts):
            return
        if isinstance(rows, Matrix) and self.is_wide:
            if not rows.kind:
                rows.matrix, rows.kind = as_numbers(rows.matrix, "X"), "numeric"
            rows.set_wide(True)
        elif rows.kind == "text" and self.schema and len(self.schema.names()) == 1:
            rows.names = self.schema.names()
            return
        elif not rows.is_named or (self.width and not set(names) <= set(rows.names)):
            if isinstance(rows, Matrix):
                rows.is_wide = False
            rows.names = self.by_position()
        else:
            return
        if rows.width != (width := self.width or len(rows.names) or rows.width):
            raise DataError(
                f"X has {rows.width} features, but {self.owner} is expecting {width} features "
                "as input"
            )


def is_files(X: Any) -> bool:
    is_file = hasattr(type(X), "pieces") or (hasattr(X, "readable") and hasattr(X, "read"))
    return isinstance(X, str | os.PathLike) or is_file


def first_or_only(X: Any) -> Any:
    """The first of a list, such as one of paths, or else X itself."""
    return X[0] if isinstance(X, list | tuple) and X else X


def is_empty(X: Any) -> bool:
    """Whether X is a list or a table of no rows."""
    return (
        not X
        if isinstance(X, list)
        else getattr(type(X), "shape", None) is not None and X.shape[:1] == (0,)
    )


def is_stream(X: Any) -> bool:
    """Whether X gives its rows piece by piece: an Arrow stream, or an iterable with no index."""
    if hasattr(X, "__arrow_c_stream__"):
        return not hasattr(X, "__array__") or hasattr(X, "fetchall")
    return isinstance(X, Iterable) and not (hasattr(X, "__getitem__") or is_sparse(X))


def pieces_of(stream: Any) -> Iterator[Any]:
    """The batches of a stream. Items that are single rows are gathered into lists."""
    if hasattr(stream, "__arrow_c_stream__"):
        import pyarrow

        stream = pyarrow.RecordBatchReader.from_stream(stream)
    for first in (items := map(_snapshot, stream)):
        if is_row(first[0] if is_pair(first) else first):
            yield list(chain([first], islice(items, ROWS_AT_A_TIME - 1)))
        else:
            yield first


def _snapshot(item: Any) -> Any:
    """Streams are read ahead, and may fill the same dict or array anew for each item."""
    if is_pair(item):
        return _snapshot(item[0]), _snapshot(item[1])
    return item.copy() if hasattr(type(item), "copy") else item


def are_batches(X: Any) -> bool:
    """Whether X is a list of tables, or of (X, y) batches."""
    if not (isinstance(X, list) and X):
        return False
    return len(getattr(X[0][0] if is_pair(X[0]) else X[0], "shape", ())) == 2


def is_pair(item: Any) -> bool:
    """Whether it is (x, y), and not a row of two numbers."""
    return type(item) is tuple and len(item) == 2 and hasattr(item[0], "__len__")


def is_row(item: Any) -> bool:
    if isinstance(item, Mapping | str):
        return True
    if isinstance(item, list | tuple):
        return bool(item) and not isinstance(item[0], Mapping | list | tuple | np.ndarray)
    return getattr(item, "ndim", 2) < 2


def vw_source(lines: Iterable[str], options: ReadOptions) -> Source:
    return Source(io.BufferedReader(_Lines(lines)), options._replace(format="vw"))


class _Lines(io.RawIOBase):
    name = "lines"

    def __init__(self, lines: Iterable[str]) -> None:
        self._lines, self._text = iter(lines), io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not (count := self._text.readinto(buffer)):
            lines = [line.rstrip("\r\n") for line in islice(self._lines, ROWS_AT_A_TIME)]
            for line in (line for line in lines if "\n" in line or "|" not in line):
                raise BadRowError(f"expected one line of VW text, found {quoted(line)}")
            self._text = io.BytesIO("\n".join([*lines, ""]).encode(errors="replace"))
            count = self._text.readinto(buffer)
        return count


class MemorySource(Source):
    """One chunk, which can be read again, or an iterator of them."""

    def __init__(self, chunks: Chunk | Iterator[Chunk], options: ReadOptions, known: Known) -> None:
        self.part = _Chunks(chunks, options, known)
        self.first = self.part.head[0].rows
        if self.part.size and self.first.n_rows <= block_rows(self.first):
            options = options._replace(threads=1)
        super().__init__(self.part, options)

    def _new_sample(self) -> Sample:
        return Sample(self.part.sample_blocks(), self.is_stream)


def table_source(X: Any, options: ReadOptions, expected: list[str]) -> Source:
    """Files, or rows in memory, as plain columns that no model has a say in."""

    def chunk(piece: Any) -> Chunk:
        if isinstance(rows := held(piece), Matrix):
            rows.set_wide(False)
        return Chunk(rows, {})

    if is_files(first_or_only(X)):
        return Source(X, options, expected)
    chunks = map(chunk, pieces_of(X)) if is_stream(X) else chunk(X)
    return MemorySource(chunks, options, Known(expected=expected))


def block_rows(rows: Held) -> int:
    width = rows.width
    if isinstance(rows, Matrix) and rows.is_wide and is_sparse(rows.matrix):
        width = rows.matrix.nnz // max(rows.n_rows, 1)
    elif isinstance(rows, Texts):  # a word is as much work as a cell
        some = take(rows.columns[0], slice(0, 100))
        width = sum(len(text) for text in some if isinstance(text, str)) // (4 * len(some) or 1)
    return max(BLOCK_CELLS // max(width, 1), 1)


class _Chunks:
    """The `Part` of a `MemorySource`."""

    name = "X"

    def __init__(self, chunks: Chunk | Iterator[Chunk], options: ReadOptions, known: Known) -> None:
        self.size = 1 if isinstance(chunks, Chunk) else None
        self._options, self._known = options, known
        self._rest = self._fitted([chunks] if isinstance(chunks, Chunk) else chunks)
        self.head = list(islice(self._rest, 1))
        if not self.head:
            raise DataError("X: it holds no rows")
        self._header: tuple[list[str], Header] | None = None
        self._styles = {
            field.name: Style(options.decimal or ".", field.date_order, field.unit)
            for field in (known.schema.fields if known.schema else ())
        }

    def _fitted(self, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        first: Held | None = None
        for chunk in chunks:
            if (rows := chunk.rows).n_rows:
                self._known.fit(rows)
                if (first := first or rows).width != rows.width and not rows.is_named:
                    raise DataError(f"X: a batch of {rows.width} columns follows {first.width}")
                yield chunk

    def pieces(self, max_rows: int) -> Iterator[Callable[[], Block]]:
        done = 0
        for chunk in chain(self.head, self._rest):
            n_rows, step = chunk.rows.n_rows, min(max_rows, block_rows(chunk.rows))
            for first in range(0, n_rows, step):
                yield partial(self._block, chunk, slice(first, min(first + step, n_rows)), done)
            done += n_rows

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
                rows = np.sort(np.random.default_rng(0).choice(n_rows, most, replace=False))
            blocks.append(self._block(chunk, rows, 0))
        if not self._styles and blocks[0].table.width and not self.head[0].rows.kind:
            settle_styles(blocks[0], self._options._replace(decimal=self._options.decimal or "."))
            self._styles = dict(zip(blocks[0].header.names, blocks[0].header.styles, strict=True))
            self._header = None
            blocks[1:] = [self._restyled(block) for block in blocks[1:]]
        return blocks

    def _restyled(self, block: Block) -> Block:
        block.header.set_styles([self._styles.get(name, Style()) for name in block.header.names])
        block.table.set_styles(block.header.packed_styles)
        return block

    def _block(self, chunk: Chunk, rows: Chosen, before: int) -> Block:
        first, end = (rows.start, rows.stop) if isinstance(rows, slice) else (0, len(rows))
        names, columns = chunk.rows.take(rows)
        if isinstance(chunk.rows, Dicts) and not before + first:
            self._known.require_any(names)
        if not chunk.extras.keys().isdisjoint(names):  # y takes the place of the label's column
            columns = [
                c for name, c in zip(names, columns, strict=True) if name not in chunk.extras
            ]
            names = [name for name in names if name not in chunk.extras]
        names, columns = [*names, *chunk.extras], columns.copy()
        columns += [None if extra is None else take(extra, rows) for extra in chunk.extras.values()]
        if isinstance(chunk.rows, Dicts):  # which leave out what is missing
            present = set(map(folded, names))
            wanted = dict.fromkeys([*self._known.names, *self._known.expected])
            names += [name for name in wanted if folded(name) not in present]
            columns += [None] * (len(names) - len(columns))
        block = Block(
            self._header_of(names, chunk.rows), table_of(names, columns, end - first), "X"
        )
        block.first_line, block.progress = before + first, end / chunk.rows.n_rows
        block.skip_bad_rows = self._options.skip_bad_rows
        if isinstance(chunk.rows, Matrix) and chunk.rows.is_wide:
            matrix = chunk.rows.matrix if isinstance(rows, slice) else chunk.rows.matrix[rows]
            values = MatrixRows(matrix, first, end)
            block.batch = values.features(0)
            if block.batch is None:
                check_values(values, before + first if isinstance(rows, slice) else rows)
        return block

    def _header_of(self, names: list[str], rows: Held) -> Header:
        if (last := self._header) and last[0] == names:
            return last[1]
        kinds = dict.fromkeys(rows.names, rows.kind) if rows.kind else None
        header = Header(names, unseen=() if isinstance(rows, Dicts) else None, kinds=kinds)
        plain = Style(self._options.decimal or ".", self._options.date_order or "")
        header.set_styles([self._styles.get(name, plain) for name in header.names])
        self._header = names, header
        return header


def check_values(values: MatrixRows, rows: Any = 0) -> None:
    """`rows` is the number of the first row, or of each."""
    if found := values.first_too_large():
        row, column, value = found
        raise BadRowError(
            f"X:row {(rows + row if isinstance(rows, int) else rows[row]) + 1}: expected a number "
            f"within ±{MAX_VALUE:.2g} in column '{column}', found {value}"
        )


def unpaired(X: Any) -> tuple[Any, Any]:
    """The rows and the labels of an (X, y) pair or a list of (x, y) pairs; else X and None."""
    if is_pair(X) and not isinstance(X[1], Mapping):
        return X[0], X[1]
    if isinstance(X, list) and X and is_pair(X[0]):
        return [x for x, _ in X], [y for _, y in X]
    return X, None


@lru_cache(maxsize=8)
def _numerals(count: int) -> tuple[str, ...]:
    """The same objects each time, which is how a dict's keys are recognised fastest."""
    return tuple(map(str, range(count)))
