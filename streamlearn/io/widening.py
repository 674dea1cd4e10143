"""Adds the columns that a file's rows lack: those of its folders, and those of other files."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from streamlearn.io.block import Block, Header


class Widener:
    """Gives blocks more columns, each with one value. "" is missing, and None is absent."""

    def __init__(self, values: Mapping[str, str | None]) -> None:
        self._values = values
        self._plan: tuple[object, Header, list[str]] | None = None

    def __call__(self, block: Block) -> Block:
        narrow = block.header
        if (
            not narrow.named or "label" in narrow.kinds.values()
        ):  # its columns go by position, or are fixed
            return block
        if not (plan := self._plan) or plan[0] is not narrow.packed_styles:
            plan = self._plan = narrow.packed_styles, *self._widened(narrow)
        _, header, values = plan
        if header is not narrow:
            table = block.table.widened(len(header.names))
            for name, value in zip(self._values, values, strict=True):
                if text := value.encode(errors="replace"):
                    offsets = np.arange(table.height + 1, dtype=np.int32) * len(text)
                    table.set_strings(header.index(name, ""), text * table.height, offsets)
            block.header, block.table = header, table
            if block.read_unknown_keys:
                block.read_unknown_keys = partial(self._again, block.read_unknown_keys)
        return block

    def _again(self, read: Callable[[Block], None], block: Block) -> None:
        """Reading a block's late keys replaces its columns, so they are widened once more."""
        read(block)
        self(block)

    def _widened(self, header: Header) -> tuple[Header, list[str]]:
        """Return the new header, and the values to fill in. A file's own column comes first."""
        new = [name for name in self._values if header.find(name) is None]
        lacking = {*new, *header.unseen}.intersection(self._values)
        values = [value or "" if name in lacking else "" for name, value in self._values.items()]
        absent = [name for name in new if self._values[name] is None]
        return header.widened(new, lacking, absent) if lacking else header, values


class Partitioned:
    """A `Part` with the columns that its folders stand for, as in sales/store=a/0.parquet."""

    def __init__(self, part: Any, values: Mapping[str, str]) -> None:
        self.name, self.size, self._part, self._widen = part.name, part.size, part, Widener(values)
        self.span, self.sample_rows = part.span, part.sample_rows
        if hasattr(part, "most_threads"):
            self.most_threads = part.most_threads

    def pieces(self, max_rows: int, *span: Any) -> Iterator[Callable[[], Block]]:
        for make in self._part.pieces(max_rows, *span):
            yield partial(self._block, make)

    def _block(self, make: Callable[[], Block]) -> Block:
        return self._widen(make())

    def sample(self, budget: int) -> Block:
        return self._widen(self._part.sample(budget))

    def sample_block(self, rows: Any) -> Block:
        return self._widen(self._part.sample_block(rows))
