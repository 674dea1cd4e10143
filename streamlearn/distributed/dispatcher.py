"""Runs rounds of work on shards that stay with their workers, and survives the loss of a worker.

Shards are divided into groups, one for each thread of the cluster, and each group is pinned to a
worker. If that worker dies, another takes over the group and repeats the steps that made its
caches. Results are combined in a fixed order, so they do not depend on who did the work.
"""

import asyncio
import pickle
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, wait
from contextlib import suppress
from functools import reduce
from itertools import pairwise
from typing import Any, NamedTuple
from uuid import uuid4

import cloudpickle
from distributed import KilledWorker

from streamlearn.distributed import tasks
from streamlearn.distributed.tasks import Failure, GroupTask, LostError, TaskResult, guarded
from streamlearn.errors import StreamlearnError

FAN_IN = 4  # results that one task combines, in the tree of `reduce`
INLINE_BYTES = 8 << 20  # over all groups; more is sent once, and passed on from worker to worker
POLL_SECONDS, WORKER_PATIENCE = 0.5, 60
MOST_ATTEMPTS = 4  # at a round
_CUT_OFF = "the connection to the Dask scheduler is closed; connect, and run again"
_DYING = (
    "workers keep dying at one piece of work. See their logs; "
    "if they ran out of memory, give them more, or use fewer threads or bits"
)


class ClusterError(StreamlearnError, RuntimeError):
    """The cluster cannot do the work: it lacks workers or software, or keeps losing them."""


class Round(NamedTuple):
    """What a round cost."""

    name: str  # of its function
    seconds: float
    busy_seconds: float  # of processor time, in the slowest group and its way up the tree
    bytes_down: int  # to each group
    bytes_up: int  # over all the edges of the tree


def _require_connection(client: Any) -> None:
    if client.status != "running":
        raise ClusterError(_CUT_OFF)


def threads_of(client: Any) -> dict[str, int]:
    """Wait until there is a worker, and return the number of threads of each."""
    deadline = time.monotonic() + WORKER_PATIENCE
    while time.monotonic() < deadline:
        _require_connection(client)
        try:
            if threads := client.nthreads():
                return dict(sorted(threads.items()))
        except OSError:
            raise ClusterError(_CUT_OFF) from None
        time.sleep(POLL_SECONDS)
    raise ClusterError(f"the cluster has had no workers for {WORKER_PATIENCE} seconds; start some")


def require_same_version(client: Any) -> None:
    def version() -> str | None:  # nested, so that it is sent whole, and not by its name
        try:
            from streamlearn import __version__
        except ImportError:
            return None
        return __version__

    found = {"the scheduler": client.run_on_scheduler(version)}
    found |= client.run(version, on_error="ignore")
    for place, theirs in found.items():
        if theirs != version():
            raise ClusterError(
                f"{place} has {f'streamlearn {theirs}' if theirs else 'no streamlearn'}; "
                f"install streamlearn {version()} there, with its dask extra"
            )


def results_of(futures: Sequence[Any]) -> list[Any]:
    """Wait for tasks that any worker may run, and return their results."""
    try:
        return _wait_for(futures)
    except (KilledWorker, CancelledError) as error:
        raise ClusterError(_DYING if isinstance(error, KilledWorker) else _CUT_OFF) from None


def result_of(future: Any) -> Any:
    return results_of([future])[0]


def _wait_for(futures: Sequence[Any], workers: Sequence[str | None] = ()) -> list[Any]:
    """Fetch the results, and meanwhile check that the `workers` are still there.

    Dask would wait for ever for a task that has no worker left to run it, and its own timeout would
    also cut short a long transfer.
    """
    client, results = futures[0].client, []
    _require_connection(client)

    async def fetched(future: Any) -> Any:
        return await client.gather(future, asynchronous=True)

    loop = client.loop.asyncio_loop
    fetches = [asyncio.run_coroutine_threadsafe(fetched(future), loop) for future in futures]
    try:
        for fetch in fetches:
            while not wait([fetch], POLL_SECONDS).done:
                if not threads_of(client).keys() >= set(workers):
                    raise LostError
            result = fetch.result()
            if isinstance(result, Failure):
                raise result.error
            results.append(result)
    finally:
        for fetch in fetches:
            fetch.cancel()
    return results


class Dispatcher:
    """Functions are called as `function(shard, *args)`, and must give the same result each time."""

    def __init__(
        self,
        client: Any,
        sources: Sequence[tasks.ShardSource],
        recover: Callable[[], object] = tuple,
    ) -> None:
        """`recover` waits until whatever the sources read is there again, after a loss."""
        self.rounds: list[Round] = []
        self._client, self._recover, self._run = client, recover, f"streamlearn-{uuid4().hex}"
        self._lease = client.submit(int, key=self._run)
        count = min(len(sources), sum(threads_of(client).values()))
        edges = [len(sources) * k // count for k in range(count + 1)]
        self._groups = [
            cloudpickle.dumps({index: sources[index] for index in range(first, end)})
            for first, end in pairwise(edges)
        ]
        self._workers: list[str | None] = [None] * count
        self._steps: list[bytes] = []

    def prepare(self, function: Callable[..., Any], *args: Any) -> list[Any]:
        """Like `map`, for a function that stores something in `shard.kept`.

        A worker that takes over a shard first calls all such functions again.
        """
        self._steps.append(cloudpickle.dumps((function, args, None)))
        return [result for group in self._round(function, None) for result in group]

    def map(self, function: Callable[..., Any], *args: Any) -> list[Any]:
        """Return each shard's result. The function must leave `shard.kept` as it was."""
        call = cloudpickle.dumps((function, args, None))
        return [result for group in self._round(function, call) for result in group]

    def reduce(
        self, function: Callable[..., Any], combine: Callable[[Any, Any], Any], *args: Any
    ) -> Any:
        """Like `map`, but neighbours' results are combined, in a tree, until one is left."""
        call = cloudpickle.dumps((function, args, combine))
        return reduce(combine, self._round(function, call, combine))

    def close(self) -> None:
        """Remove the workers' caches."""
        with suppress(OSError):  # then the lease runs out
            if self._client.status == "running":
                self._client.run(tasks.release, self._run, on_error="ignore")
        self._lease.release()

    def _round(self, function: Any, call: bytes | None, combine: Any = None) -> list[Any]:
        began, name = time.perf_counter(), getattr(function, "__name__", "call").strip("_")
        for attempt in range(MOST_ATTEMPTS):
            with suppress(LostError, KilledWorker, CancelledError):
                results = self._attempt(name, call, combine, attempt > 0 or None in self._workers)
                values = [pickle.loads(result.value) for result in results]
                busy, up = max(a.seconds for a in results), sum(a.n_bytes for a in results)
                down = len(call or self._steps[-1])
                self.rounds.append(Round(name, time.perf_counter() - began, busy, down, up))
                return values
            self._recover()
        raise ClusterError(_DYING)

    def _attempt(
        self, name: str, call: bytes | None, combine: Any, from_scratch: bool
    ) -> list[TaskResult]:
        if from_scratch or self._client.status != "running":
            self._assign_workers()
        new_steps = self._steps[-1:] if call is None else []
        steps = self._steps if from_scratch else new_steps
        shared = [self._shared(data) for data in (call, *steps)]
        futures = []
        for group, sources in enumerate(self._groups):
            task = GroupTask(self._run, group, len(self._steps), sources if from_scratch else None)
            futures.append(self._submit(name, group, tasks.work, task, *shared))
        stride = 1
        while combine and len(futures) > FAN_IN:
            futures = [
                self._submit(
                    "fold", k * stride, tasks.combine_results, combine, *futures[k : k + FAN_IN]
                )
                for k in range(0, len(futures), FAN_IN)
            ]
            stride *= FAN_IN
        return _wait_for(futures, self._workers)

    def _submit(self, name: str, group: int, function: Any, *args: Any) -> Any:
        key, worker = f"{name}-{uuid4().hex}", self._workers[group]
        return self._client.submit(guarded(function), *args, key=key, workers=[worker])

    def _shared(self, data: bytes | None) -> Any:
        if data is None or len(data) * len(self._groups) < INLINE_BYTES:
            return data
        try:
            return self._client.scatter([data], hash=False)[0]
        except (OSError, KeyError):  # the worker that was to take it has gone
            raise LostError from None

    def _assign_workers(self) -> None:
        threads = threads_of(self._client)
        load = Counter(self._workers)
        for group, worker in enumerate(self._workers):
            if worker not in threads:
                self._workers[group] = worker = min(threads, key=lambda w: load[w] / threads[w])
                load[worker] += 1
