"""The batches that `streamlearn.read` yields, which a `Source` can read again."""

from collections.abc import Callable, Iterator
from copy import copy
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamlearn.errors import DataError
from streamlearn.io.block import Block


class Rows:
    """A batch of rows from `read`. Models take it as X, and ``rows[name]`` is a column.

    Attributes
    ----------
    name : str
        The file that the rows came from.
    """

    size = 1  # it is a `Part`

    def __init__(self, block: Block, numeric: frozenset[str]) -> None:
        self._block, self._numeric, self.name = block, numeric, block.source

    def __len__(self) -> int:
        return len(self._block)

    def __repr__(self) -> str:
        return f"<{len(self):,} rows of {self.name}: {', '.join(self.keys())}>"

    def keys(self) -> list[str]:
        """List the columns.

        Returns
        -------
        list of str
            Their names, in the file's order.
        """
        return [name for name in self._block.header.names if name not in self._block.header.unseen]

    def __getitem__(self, name: str) -> NDArray[Any]:
        """Return a column.

        Parameters
        ----------
        name : str
            The name of the column, in any letter case.

        Returns
        -------
        ndarray of shape (n_rows,)
            Floats with NaN for missing cells if it is numeric, and otherwise strings with None.
        """
        block = self.sample(0)
        if block.header.names[block.index(name)] not in self._numeric:
            return np.array([cell or None for cell in block.strings(name)], object)
        numbers = block.numbers(name)
        if len(numbers) < len(self):
            raise DataError(str(block.error))
        return numbers

    def sample(self, budget: int) -> Block:
        """Return all the rows. This and `pieces` let a `Source` read the batch as a `Part`."""
        block = copy(self._block)
        block.error, block.n_skipped = None, 0
        return block

    def pieces(self, max_rows: int) -> Iterator[Callable[[], Block]]:
        yield lambda: self.sample(0)
