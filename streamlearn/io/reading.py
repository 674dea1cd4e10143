"""Files as batches, for a loop of the user's own."""

from collections.abc import Callable, Iterator
from contextlib import closing
from copy import copy
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamlearn.errors import DataError, SettingsError
from streamlearn.features.inference import infer_schema
from streamlearn.io.block import Block
from streamlearn.io.options import ReadOptions
from streamlearn.io.source import BLOCK_ROWS, Source


class Rows:
    """Some rows of a file. Models take it as X, and `rows[name]` is a column as a NumPy array:
    floats with NaN where numbers are missing, or else strings with None."""

    size = 1  # it is a `Part`

    def __init__(self, block: Block, numeric: frozenset[str]) -> None:
        self._block, self._numeric, self.name = block, numeric, block.source

    def __len__(self) -> int:
        return len(self._block)

    def __repr__(self) -> str:
        return f"<{len(self):,} rows of {self.name}: {', '.join(self.keys())}>"

    def keys(self) -> list[str]:
        return [name for name in self._block.header.names if name not in self._block.header.unseen]

    def __getitem__(self, name: str) -> NDArray[Any]:
        block = self.sample(0)
        if block.header.names[block.index(name)] not in self._numeric:
            return np.array([cell or None for cell in block.strings(name)], object)
        numbers = block.numbers(name)
        if len(numbers) < len(self):
            raise DataError(str(block.error))
        return numbers

    def sample(self, budget: int) -> Block:
        block = copy(self._block)
        block.error, block.n_skipped = None, 0
        return block

    def pieces(self, max_rows: int) -> Iterator[Callable[[], Block]]:
        yield lambda: self.sample(0)


def read(source: Any, batch_size: int = BLOCK_ROWS, **reading: Any) -> Iterator[Rows]:
    """Yield the rows of a path, several paths or a binary file in order, in constant memory.

    A batch has at most `batch_size` rows. `reading` takes the options that `fit` does.

    >>> import streamlearn as sl
    >>> model = sl.LinearClassifier()
    >>> for rows in sl.read("examples/customers.csv", batch_size=500):
    ...     _ = model.partial_fit(rows, label="left")
    >>> rows["left"].dtype, rows["monthly_bill"].dtype
    (dtype('O'), dtype('float64'))
    """
    if batch_size < 1:
        raise SettingsError("batch_size must be at least 1")
    opened = Source(source, ReadOptions(**reading))
    sample = opened.sample()
    roles = [name for name, role in sample.header.kinds.items() if role in ("label", "weight")]
    numeric = {name for name in roles if not np.isinf(sample.numbers(name)).any()}
    numeric |= {*infer_schema(sample).names("numeric")}
    with closing(opened.blocks()) as blocks:
        for block in blocks:
            for first in range(0, len(block), batch_size):
                (part := copy(block)).rows = block.rows[first : first + batch_size]
                yield Rows(part, frozenset(numeric))
