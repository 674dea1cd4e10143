"""A Dask DataFrame as shards. Dask holds its partitions, and a shard fetches one at a time."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from distributed import get_worker
from distributed.utils import sync
from distributed.utils_comm import gather_from_workers

from streamlearn.distributed.dispatcher import result_of, results_of
from streamlearn.distributed.source import ClusterSource
from streamlearn.distributed.tasks import LostError, ShardSource
from streamlearn.errors import DataError
from streamlearn.io.block import Block
from streamlearn.io.memory.containers import in_memory
from streamlearn.io.memory.input_spec import InputSpec
from streamlearn.io.memory.source import BLOCK_CELLS, SAMPLE_CELLS, Chunk, MemorySource
from streamlearn.io.options import ReadOptions
from streamlearn.io.schema import Field, Schema
from streamlearn.io.source import Source


class FrameShards(ClusterSource):
    def __init__(self, client: Any, frame: Any, options: ReadOptions, n_shards: int | None) -> None:
        super().__init__(client, options, n_shards)
        self.names, self._n_shards = ["X"], self.n_shards or self.n_threads
        self._partitions, self._width = client.compute(frame.to_delayed()), len(frame.columns)
        self._first_rows = np.cumsum([0, *self._lengths()]).tolist()
        self._n_sampled = SAMPLE_CELLS // BLOCK_CELLS * max(BLOCK_CELLS // max(self._width, 1), 1)
        self.is_small = n_shards is None and self._first_rows[-1] <= self._n_sampled
        self._cell_formats: Schema | None = None
        if not self._first_rows[-1]:
            raise DataError("X: it holds no rows")

    def read_as(self, schema: Schema) -> None:
        self._cell_formats = schema

    def _each(self) -> Iterator[tuple[Any, int, int]]:
        """Yield each partition that has rows, with the numbers of its first row and its end."""
        each = zip(self._partitions, self._first_rows, self._first_rows[1:], strict=False)
        return ((partition, top, end) for partition, top, end in each if end > top)

    def make_shards(self) -> list[ShardSource]:
        parts = defaultdict(list)
        for partition, top, end in self._each():
            part = _Partition(partition.key, top, end - top, self.options, self._cell_formats)
            parts[(top + end) * self._n_shards // (2 * self._first_rows[-1])].append(part)
        sources = [ShardSource(own, self.options) for own in parts.values()]
        for source in sources:
            source.name = self.name
        return sources

    def recover(self) -> None:
        self._lengths()

    def _lengths(self) -> list[int]:
        return results_of(self.client.map(len, self._partitions, pure=False))

    @cached_property
    def _draws(self) -> list[Any]:
        n_rows, most = self._first_rows[-1], self._n_sampled
        rows = np.sort(np.random.default_rng(0).choice(n_rows, min(most, n_rows), replace=False))
        return [
            self.submit(_taken, partition, rows[slice(*rows.searchsorted([top, end]))] - top)
            for partition, top, end in self._each()
        ]

    def call_on_sample(self, call: Callable[[Source], Any]) -> Any:
        call = partial(_on_draws, call, self.options)
        result, self._cell_formats = result_of(self.submit(call, *self._draws))
        return result


def _taken(frame: Any, rows: Any) -> Any:
    return frame.iloc[rows]


def _on_draws(call: Callable[[Source], Any], options: ReadOptions, *draws: Any) -> Any:
    source = MemorySource(Chunk(in_memory(pd.concat(draws)), {}), options, InputSpec())
    header = source.sample().header
    fields = (
        Field(name, "ignored", unit=style.unit, date_order=style.date_order, rules=style.rules)
        for name, style in zip(header.names, header.styles, strict=True)
    )
    return call(source), Schema(tuple(fields))


@dataclass(frozen=True)
class _Partition:
    key: Any
    top: int
    size: int
    options: ReadOptions
    cell_formats: Schema | None  # with the units and the orders of dates that the sample showed
    name: str = "X"

    def _source(self) -> MemorySource:
        worker = get_worker()
        rows = in_memory(sync(worker.loop, _fetched, worker, self.key))
        return MemorySource(Chunk(rows, {}), self.options, InputSpec(self.cell_formats))

    def pieces(self, max_rows: int) -> Iterator[Callable[[], Block]]:
        def placed(make: Callable[[], Block]) -> Block:
            block = make()
            block.first_line += self.top
            return block

        return (partial(placed, make) for make in self._source().part.pieces(max_rows))

    def sample(self, budget: int) -> Block:
        return self._source().sample().blocks[0]


async def _fetched(worker: Any, key: Any) -> Any:
    """Fetch one partition. As task arguments, all of a shard's would be in memory at once."""
    if key in worker.data:
        return worker.data[key]
    holders = await worker.scheduler.who_has(keys=[key])
    found = (await gather_from_workers(holders, worker.rpc))[0]
    if key not in found:
        raise LostError
    return found[key]
