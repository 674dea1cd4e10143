"""What runs on workers: the shards that they keep, and the tasks that work on them."""

import asyncio
import pickle
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import Any, NamedTuple

from distributed import get_worker

from streamlearn.distributed.allocator import keep_freed_memory
from streamlearn.errors import StreamlearnError
from streamlearn.io.block import Block
from streamlearn.io.source import Source
from streamlearn.messages import is_command_line, speak_of_flags

LEASE_SECONDS = 3.0  # between checks that the client is still there


class LostError(StreamlearnError):
    """Data that a task needs was lost with a worker."""


class Failure(NamedTuple):
    """An error returned as a result, so that Dask does not log it and shards report in order."""

    error: Exception


def guarded(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a task so that it returns its errors as a `Failure`, worded for this client."""
    return partial(_call_guarded, is_command_line(), function)


def _call_guarded(on_command_line: bool, function: Callable[..., Any], *args: Any) -> Any:
    speak_of_flags(on_command_line)
    for arg in args:
        if isinstance(arg, Failure):
            return arg
    try:
        return function(*args)
    except (StreamlearnError, OSError, MemoryError) as error:
        return Failure(error.with_traceback(None))


class ShardSource(Source):
    """A source that stops reading when its run has been abandoned, as by Ctrl-C."""

    is_abandoned = False

    def block_makers(self, max_rows: int) -> Iterator[Callable[[], Block]]:
        for make in super().block_makers(max_rows):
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
class _ShardGroup:
    shards: list[Shard]
    results: list[list[Any]] = field(default_factory=list)  # of each step so far
    lock: threading.Lock = field(default_factory=threading.Lock)


_RUNS: dict[str, dict[tuple[str, int], _ShardGroup]] = {}


class GroupTask(NamedTuple):
    """One group's part of a round. A group is the shards that one thread works on."""

    run: str
    group: int
    n_steps: int  # that its shards must have taken
    sources: bytes | None  # by shard number, unless the worker should have them


class TaskResult(NamedTuple):
    value: Any
    seconds: float  # of processor time, on the slowest way through the tree
    n_bytes: int = 0  # that have been sent up the tree


def work(task: GroupTask, call: bytes | None, *steps: bytes) -> TaskResult:
    """Run those of the latest `steps` that this worker has not run, and then `call`, if any."""
    began, group = time.thread_time(), _find_group(task)
    with group.lock:  # a round that was given up may still be running
        missing = task.n_steps - len(group.results)
        if missing > len(steps):
            raise LostError
        for step in steps[len(steps) - missing :]:
            group.results.append(_called(step, group.shards))
        value = group.results[-1] if call is None else _called(call, group.shards)
    packed = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    return TaskResult(packed, time.thread_time() - began, len(packed))


def _called(call: bytes, shards: Sequence[Shard]) -> Any:
    def result(shard: Shard) -> Any:
        function, args, _ = pickle.loads(call)  # a copy of its own, which it may change
        return function(shard, *args)

    combine = pickle.loads(call)[2]
    return reduce(combine, map(result, shards)) if combine else list(map(result, shards))


def combine_results(combine: Callable[[Any, Any], Any], *results: TaskResult) -> TaskResult:
    began = time.thread_time()
    value = reduce(combine, (pickle.loads(result.value) for result in results))
    packed = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    seconds = max(result.seconds for result in results) + time.thread_time() - began
    return TaskResult(packed, seconds, len(packed) + sum(result.n_bytes for result in results))


def _find_group(task: GroupTask) -> _ShardGroup:
    worker = get_worker()
    key = worker.address, task.group  # workers may share a process
    if task.sources is None:
        if key not in _RUNS.get(task.run, ()):
            raise LostError
        return _RUNS[task.run][key]
    if task.run not in _RUNS:
        _RUNS.setdefault(task.run, {})
        keep_freed_memory(True)
        worker.loop.add_callback(_expire, worker, task.run)
    shards = [Shard(index, source) for index, source in pickle.loads(task.sources).items()]
    return _RUNS.setdefault(task.run, {}).setdefault(key, _ShardGroup(shards))


async def _expire(worker: Any, run: str) -> None:
    """Release a run once the scheduler forgets its key, since a killed client cannot tidy up."""
    try:
        while run in _RUNS and (await worker.scheduler.get_task_status(keys=[run]))[run]:
            await asyncio.sleep(LEASE_SECONDS)
    finally:
        release(run)


def release(run: str) -> None:
    """Drop a run's shards. This runs on the event loop, so it must not wait for a task to end."""
    for group in _RUNS.pop(run, {}).values():
        for shard in group.shards:
            shard.source.is_abandoned = True
        if group.lock.locked():
            threading.Thread(target=_close, args=[group]).start()
        else:
            _close(group)
    keep_freed_memory(bool(_RUNS))


def _close(group: _ShardGroup) -> None:
    with group.lock:
        for shard in group.shards:
            shard.files.close()
