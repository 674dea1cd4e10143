"""What runs on workers: the shards that they keep, and the tasks that work on them."""

import asyncio
import pickle
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, NamedTuple

from distributed import get_worker

from streamlearn.distributed.allocator import keep_freed_memory
from streamlearn.errors import StreamlearnError
from streamlearn.io.block import Block
from streamlearn.io.source import Source

LEASE_SECONDS = 3.0  # between checks that the client is still there


class LostError(StreamlearnError):
    """What a task needs has gone with a worker."""


class Failure(NamedTuple):
    """An error as a result, which Dask neither logs nor reports out of the shards' order."""

    error: Exception


def guarded(function: Callable[..., Any], *args: Any) -> Any:
    for arg in args:
        if isinstance(arg, Failure):
            return arg
    try:
        return function(*args)
    except (StreamlearnError, OSError, MemoryError) as error:
        return Failure(error.with_traceback(None))


class ShardSource(Source):
    """A run that has ended, as by Ctrl-C, must not keep a worker reading to the end."""

    is_abandoned = False

    def _pieces(self, max_rows: int) -> Iterator[Callable[[], Block]]:
        for make in super()._pieces(max_rows):
            if self.is_abandoned:
                raise LostError
            yield make


@dataclass
class Shard:
    """A share of the rows, as a worker holds it for the length of a run."""

    index: int
    source: ShardSource
    kept: Any = None  # by the steps of `Dispatcher.prepare`
    files: ExitStack = field(default_factory=ExitStack)  # closed when the run ends


@dataclass
class _Held:
    shards: list[Shard]
    results: list[list[Any]] = field(default_factory=list)  # of each step so far
    lock: threading.Lock = field(default_factory=threading.Lock)


_RUNS: dict[str, dict[tuple[str, int], _Held]] = {}


class Order(NamedTuple):
    """A hand's part of a round. A hand is the shards that one thread works on."""

    run: str
    hand: int
    n_steps: int  # that its shards must have taken
    sources: bytes | None  # by shard number, unless the worker should have them


class Answer(NamedTuple):
    value: Any
    seconds: float  # of processor time, on the slowest way through the tree
    n_bytes: int = 0  # that have been sent up the tree


def work(order: Order, call: bytes | None, *steps: bytes) -> Answer:
    """Take those of the latest `steps` that are new here. Then make the call, if there is one."""
    began, held = time.thread_time(), _held(order)
    with held.lock:  # a round that was given up may still be running
        if (missing := order.n_steps - len(held.results)) > len(steps):
            raise LostError
        for step in steps[len(steps) - missing :]:
            held.results.append(_called(step, held.shards))
        value = held.results[-1] if call is None else _called(call, held.shards)
    packed = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    return Answer(packed, time.thread_time() - began, len(packed))


def _called(call: bytes, shards: Sequence[Shard]) -> Any:
    def result(shard: Shard) -> Any:
        function, args, _ = pickle.loads(call)  # a copy of its own, which it may change
        return function(shard, *args)

    combine = pickle.loads(call)[2]
    return reduce(combine, map(result, shards)) if combine else list(map(result, shards))


def folded(combine: Callable[[Any, Any], Any], *answers: Answer) -> Answer:
    began = time.thread_time()
    value = reduce(combine, (pickle.loads(answer.value) for answer in answers))
    packed = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    seconds = max(answer.seconds for answer in answers) + time.thread_time() - began
    return Answer(packed, seconds, len(packed) + sum(answer.n_bytes for answer in answers))


def _held(order: Order) -> _Held:
    worker = get_worker()
    key = worker.address, order.hand  # workers may share a process
    if order.sources is None:
        if key not in _RUNS.get(order.run, ()):
            raise LostError
        return _RUNS[order.run][key]
    if order.run not in _RUNS:
        _RUNS.setdefault(order.run, {})
        keep_freed_memory(True)
        worker.loop.add_callback(_expire, worker, order.run)
    shards = [Shard(index, source) for index, source in pickle.loads(order.sources).items()]
    return _RUNS.setdefault(order.run, {}).setdefault(key, _Held(shards))


async def _expire(worker: Any, run: str) -> None:
    """A client that is killed cannot tidy up, but the scheduler then forgets its keys."""
    try:
        while run in _RUNS and (await worker.scheduler.get_task_status(keys=[run]))[run]:
            await asyncio.sleep(LEASE_SECONDS)
    finally:
        release(run)


def release(run: str) -> None:
    """This runs on the worker's event loop, which must not wait for a task to end."""
    for held in _RUNS.pop(run, {}).values():
        for shard in held.shards:
            shard.source.is_abandoned = True
        if held.lock.locked():
            threading.Thread(target=_close, args=[held]).start()
        else:
            _close(held)
    keep_freed_memory(bool(_RUNS))


def _close(held: _Held) -> None:
    with held.lock:
        for shard in held.shards:
            shard.files.close()
