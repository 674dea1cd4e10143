"""`streamlearn.read`: files as batches of typed columns, for a loop of the user's own."""

from collections.abc import Iterator
from contextlib import closing
from copy import copy
from typing import Any

import numpy as np

from streamlearn.features.inference import infer_schema
from streamlearn.io.options import ReadOptions
from streamlearn.io.reading import Rows
from streamlearn.io.source import BLOCK_ROWS, Source
from streamlearn.parameters import Integer


def read(source: Any, batch_size: int = BLOCK_ROWS, **reading: Any) -> Iterator[Rows]:
    """Yield the rows of a path, several paths or a binary file in order, in constant memory.

    Parameters
    ----------
    source : path, list of paths or binary file
        Files, folders or URIs. "-" is standard input.
    batch_size : int, default=32768
        The most rows in a batch. Some batches have fewer.
    **reading
        The options of `ReadOptions`, such as `separator`.

    Returns
    -------
    iterator of Rows
        The batches, which models take as X.

    Examples
    --------
    >>> import streamlearn as sl
    >>> model = sl.LinearClassifier()
    >>> for rows in sl.read("examples/customers.csv", batch_size=500):
    ...     _ = model.partial_fit(rows, label="left")
    >>> rows["left"].dtype, rows["monthly_bill"].dtype
    (dtype('O'), dtype('float64'))
    """
    batch_size = Integer(1).check("batch_size", batch_size)
    opened = Source(source, ReadOptions.for_call(read, reading))
    sample = opened.sample()
    roles = [name for name, role in sample.header.kinds.items() if role in ("label", "weight")]
    numeric = {name for name in roles if not np.isinf(sample.numbers(name)).any()}
    inferred = infer_schema(sample).names("numeric")  # some only look it, and stay strings
    numeric |= {name for name in inferred if np.isinf(sample.numbers(name)).mean() < 0.5}
    with closing(opened.blocks()) as blocks:
        for block in blocks:
            for first in range(0, len(block), batch_size):
                part = copy(block)
                part.rows = block.rows[first : first + batch_size]
                yield Rows(part, frozenset(numeric))
