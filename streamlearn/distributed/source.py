"""Files or a Dask DataFrame as shards on a cluster. No row passes through the client."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

from streamlearn.distributed.dispatcher import (
    Dispatcher,
    require_same_version,
    result_of,
    threads_of,
)
from streamlearn.distributed.tasks import ShardSource, guarded
from streamlearn.errors import BadRowError, SettingsError
from streamlearn.io import shards
from streamlearn.io.block import Block
from streamlearn.io.options import ReadOptions
from streamlearn.io.schema import Schema
from streamlearn.io.shards import FilePart
from streamlearn.io.source import Source, sampled_parts
from streamlearn.parameters import Integer

FEWEST_SHARD_BYTES, MOST_SHARDS = 8 << 20, 100_000


class Skipped(NamedTuple):
    """The rows and keys that a shard's latest pass left out."""

    rows: int
    first: BadRowError | None
    unknown_keys: set[str]

    @classmethod
    def of(cls, source: Source) -> Self:
        return cls(source.n_skipped, source.first_skipped, source.unknown_keys)


class ClusterSource:
    """The cluster's counterpart of `Source`. Leaving its `with` removes the workers' caches."""

    is_stream = False
    names: list[str]
    paths: Sequence[str] = ()
    notes: Sequence[str] = ()
    is_small: bool  # if so, it is not split, and the source of `on_sample` has all of its rows

    def __init__(self, client: Any, options: ReadOptions, n_shards: int | None) -> None:
        if not hasattr(client, "scatter") or client.asynchronous:
            raise SettingsError("client must be a distributed.Client that is not asynchronous")
        if n_shards is not None:
            n_shards = Integer(1, MOST_SHARDS).check("shards", n_shards)
        self.n_shards = n_shards
        # Each thread of a worker has shards of its own.
        self.client, self.options = (
            client,
            options._replace(threads=options.threads or 1, list_files=False),
        )
        self.n_threads = sum(threads_of(client).values())
        require_same_version(client)
        self.n_skipped = 0
        self.first_skipped: BadRowError | None = None
        self.unknown_keys: set[str] = set()
        self.renamers: dict[str, Callable[[str], str]] = {}

    @property
    def name(self) -> str:
        return self.names[0] + (" and others" if len(self.names) > 1 else "")

    def on_sample(self, function: Callable[..., Any], *args: Any) -> Any:
        """Call `function(source, *args)` on a worker.

        That source has the name of this one, and the sample that one machine would draw. The first
        call must come before `dispatcher` is used.
        """
        return self.call_on_sample(partial(_with_source, function, args, self.name, self.renamers))

    def read_as(self, schema: Schema) -> None:
        """Read a frame's cells with a model's units and orders of dates. Call it before a round."""

    def call_on_sample(self, call: Callable[[Source], Any]) -> Any:
        raise NotImplementedError

    def make_shards(self) -> list[ShardSource]:
        raise NotImplementedError

    def recover(self) -> None:
        """Wait until the rows can be read again, after the loss of a worker."""

    @cached_property
    def dispatcher(self) -> Dispatcher:
        """The dispatcher of the shards, which together hold each row once, in order."""
        sources = self.make_shards()
        for source in sources:
            source.renamers = self.renamers
        return Dispatcher(self.client, sources, self.recover)

    def count_skipped(self, each: Sequence[Skipped]) -> None:
        self.n_skipped = sum(skipped.rows for skipped in each)
        self.first_skipped = next((skipped.first for skipped in each if skipped.first), None)
        self.unknown_keys = set().union(*(skipped.unknown_keys for skipped in each))

    def submit(self, function: Callable[..., Any], *args: Any) -> Any:
        with warnings.catch_warnings():
            # A wide model is sent only once. If scattered, as Dask advises, it could be lost.
            warnings.filterwarnings("ignore", "Sending large graph")
            return self.client.submit(guarded(function), *args, pure=False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if "dispatcher" in vars(self):
            self.dispatcher.close()


def _with_source(
    function: Callable[..., Any], args: Any, name: str, renamers: Any, source: Source
) -> Any:
    source.name, source.renamers = name, renamers
    source.sample()
    return function(source, *args)


class FileShards(ClusterSource):
    def __init__(
        self,
        client: Any,
        names: list[str],
        options: ReadOptions,
        expected: Sequence[str],
        n_shards: int | None,
    ) -> None:
        super().__init__(client, options, n_shards)
        listing = result_of(self.submit(partial(shards.list_files, names, expected)))
        if options.list_files:
            listing.show()
        found, self.notes, self._columns = listing.files, listing.notes(), None
        self._files = [FilePart(location, self.options, tuple(expected)) for location in found]
        self.names, self.paths = [file.name for file in self._files], listing.paths
        sizes = [file.size or 0 for file in self._files]
        count = self.n_shards or min(self.n_threads, sum(sizes) // FEWEST_SHARD_BYTES + 1)
        self.is_small = n_shards is None and sum(sizes) < FEWEST_SHARD_BYTES
        self._plan = shards.plan_cuts(sizes, count)
        # These run while the sample is drawn.
        self._scans = [
            [self._scan(file, cut) for cut in cuts] if len(cuts) > 1 else []
            for file, cuts in zip(self._files, self._plan, strict=True)
        ]

    def _scan(self, file: FilePart, cut: shards.Cut, start: int | None = None) -> Any:
        return self.submit(partial(shards.scan_cut, file, cut, start))

    def make_shards(self) -> list[ShardSource]:
        parts = defaultdict(list)
        for file, cuts, scans in zip(self._files, self._plan, self._scans, strict=True):
            spans = list(map(result_of, scans)) or [None]
            again = partial(self._scan_again, file)
            for shard, span in shards.join_spans(cuts, spans, again):
                parts[shard].append(replace(file, span=span))
        sources = [ShardSource(own, self.options) for own in parts.values() or [self._files]]
        for source in sources:
            source.columns = self._columns
        return sources

    def _scan_again(self, file: FilePart, cut: shards.Cut, start: int) -> Any:
        return result_of(self._scan(file, cut, start))

    @cached_property
    def _draws(self) -> dict[int, Any]:
        chosen, budget = sampled_parts(len(self._files))
        return {k: self.submit(partial(_SampledFile, self._files[k], budget)) for k in chosen}

    def call_on_sample(self, call: Callable[[Source], Any]) -> Any:
        call = partial(_on_draws, call, self.options, self._files)
        result, reader, self._columns = result_of(self.submit(call, *self._draws.values()))
        for index, part in zip(self._draws, reader, strict=True):
            self._files[index] = replace(self._files[index], reader=part)
        return result


class _SampledFile:
    """A file's share of the sample, as a `Part`."""

    def __init__(self, file: FilePart, budget: int) -> None:
        self.name, self.size, self.part = file.name, file.size, file.opened()
        self._rows = self.part.sample_rows(budget)

    def pieces(self, max_rows: int) -> Any:
        return self.part.pieces(max_rows)

    def sample(self, budget: int) -> Block:
        block: Block = self.part.sample_block(self._rows)
        return block


def _on_draws(
    call: Callable[[Source], Any], options: ReadOptions, files: list[FilePart], *draws: _SampledFile
) -> Any:
    by_index = dict(zip(sampled_parts(len(files))[0], draws, strict=True))
    source = Source([by_index.get(index, file) for index, file in enumerate(files)], options)
    return call(source), [draw.part for draw in draws], source.columns
