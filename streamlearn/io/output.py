"""Results as CSV."""

from collections.abc import Sequence
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamlearn._core.table import Table, print_rows
from streamlearn.io.block import Block, strings_table


class Kept(NamedTuple):
    """A column of the input, to be written as it was read."""

    block: Block
    name: str


class Coded(NamedTuple):
    """The column `names[codes]`."""

    codes: NDArray[Any]
    names: Sequence[str]


Column = Kept | Coded | NDArray[Any] | Sequence[str]


class CsvWriter:
    """Writes a header, then rows. Float32 gets 7 digits, float64 gets 15, and NaN stays empty.

    Unless `verbatim`, text that a spreadsheet would run as a formula gets a leading apostrophe.
    """

    def __init__(self, file: BinaryIO, names: Sequence[str] = (), verbatim: bool = False) -> None:
        self._file, self._verbatim = file, verbatim
        self.names = names  # written with the first rows, so a run that fails first prints nothing
        self._has_header = False

    def format(self, columns: Sequence[Column]) -> bytes:
        """Return the lines for `write_formatted`. Any thread may call this."""
        return print_rows([_cells(column) for column in columns], self._verbatim)

    def format_each(self, columns: Sequence[Column]) -> list[bytes]:
        """As `format`, for each row by itself."""
        cells = [_cells(column) for column in columns]
        each = ([(*own, rows[r : r + 1]) for *own, rows in cells] for r in range(len(cells[0][2])))
        return [print_rows(row, self._verbatim) for row in each]  # type: ignore[arg-type]

    def write_formatted(self, lines: bytes) -> None:
        if not self._has_header:
            self._file.write(self.format([[name] for name in self.names]))
            self._has_header = True
        self._file.write(lines)
        self._file.flush()

    def write(self, columns: Sequence[Column]) -> None:
        self.write_formatted(self.format(columns))


def _cells(column: Column) -> tuple[Table, int, NDArray[np.uint32]]:
    if isinstance(column, Kept):
        table, index = column.block.table, column.block.index(column.name)
        if index in table.originals:
            from streamlearn.io.conversions import as_written, set_column

            if (text := as_written(table.originals[index])) is not None:
                table, index = Table(1, len(text)), 0
                set_column(table, index, text, column.name)
        return table, index, column.block.rows
    if isinstance(column, Coded):
        return strings_table(column.names), 0, np.ascontiguousarray(column.codes, np.uint32)
    if isinstance(column, np.ndarray):
        table = Table(1, len(column))
        table.set_numbers(0, column)
    else:
        table = strings_table(column)
    return table, 0, np.arange(len(column), dtype=np.uint32)
