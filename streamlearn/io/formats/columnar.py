"""Arrow's own files, which are also called Feather, and ORC."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import pyarrow as pa

from streamlearn.errors import DataError
from streamlearn.io.block import Block, Header
from streamlearn.io.cell_formats import infer_styles
from streamlearn.io.formats.arrow import BLOCK_BYTES, BLOCK_CELLS, arrow_block, decoded_slices
from streamlearn.io.formats.part import thinned
from streamlearn.io.locations import Location
from streamlearn.io.options import ReadOptions


def _stored_batches(file: Any, format: str, size: int) -> Iterator[tuple[Any, float]]:
    """Yield the batches as they were written, each with the share of the file that it ends."""
    if format == "orc":
        from pyarrow.orc import ORCFile

        orc = ORCFile(file)
        yield from ((orc.read_stripe(k), (k + 1) / orc.nstripes) for k in range(orc.nstripes))
    elif file.peek(6).startswith(b"ARROW1"):
        reader = pa.ipc.open_file(file)
        count = reader.num_record_batches
        yield from ((reader.get_batch(k), (k + 1) / count) for k in range(count))
    elif file.peek(4).startswith(b"FEA1"):
        from pyarrow.feather import read_table

        yield from ((batch, 1.0) for batch in read_table(file).to_batches())
    else:
        yield from ((batch, file.tell() / size) for batch in pa.ipc.open_stream(file))


class Columnar:
    """A file that is read one stored batch, or stripe, at a time."""

    most_threads = 3

    def __init__(self, location: Location, options: ReadOptions, format: str) -> None:
        self.name, self.size = location.name, location.size
        self._location, self._options, self._format = location, options, format
        self._header: Header | None = None

    def _batches(self, max_rows: int = BLOCK_CELLS) -> Iterator[tuple[Any, float]]:
        before = 0.0
        with self._location.open() as file:
            try:
                for batch, after in _stored_batches(file, self._format, self.size or 1):
                    batch.validate(full=True)  # these formats' offsets are used as they are stored
                    by_bytes = BLOCK_BYTES * len(batch) // (batch.nbytes + 1)
                    by_cells = BLOCK_CELLS // max(batch.num_columns, 1)
                    step = min(max(min(by_bytes, by_cells), 16), max_rows)
                    for first in range(0, len(batch), step):
                        share = min((first + step) / len(batch), 1)
                        for rows in decoded_slices(batch.slice(first, step)):
                            yield rows, before + share * (after - before)
                    before = after
            except (pa.ArrowException, OSError) as error:
                what = "ORC" if self._format == "orc" else "an Arrow file"
                raise DataError(f"{self.name}: cannot read it as {what}: {error}") from None

    def span(self, low: float, high: float, start: int | None = None) -> None:
        """It is not split among workers."""

    def pieces(self, max_rows: int, span: None = None) -> Iterator[Callable[[], Block]]:
        first_row = 0
        for batch, progress in self._batches(max_rows):
            if self._header is None:
                self.sample_block(batch)
            yield partial(self._block, batch, first_row, progress)
            first_row += len(batch)

    def _block(self, batch: Any, first_row: int, progress: float) -> Block:
        block = arrow_block(batch, self.name, self._header)
        block.first_line, block.progress = first_row, progress
        block.skip_bad_rows = self._options.skip_bad_rows
        return block

    def sample(self, budget: int) -> Block:
        return self.sample_block(self.sample_rows(budget))

    def sample_rows(self, budget: int) -> Any:
        copies = (pa.concat_batches([batch]) for batch, _ in self._batches())
        kept = thinned(copies, 2 * budget, lambda batch: batch.nbytes, _shortened)
        return pa.concat_batches(kept) if kept else pa.record_batch([])

    def sample_block(self, batch: Any) -> Block:
        block = arrow_block(batch, self.name)
        infer_styles(block, self._options)
        self._header = block.header
        return block


def _shortened(batch: Any, size: int) -> Any:
    return pa.concat_batches([batch.slice(0, max(len(batch) * size // (batch.nbytes + 1), 1))])
