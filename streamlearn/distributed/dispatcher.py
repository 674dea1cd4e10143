"""Rounds of work on shards that stay with their workers, whichever of those die.

Shards are dealt into hands, one for each thread of the cluster, and a hand is pinned to a worker.
When that worker goes, another takes over the hand and repeats the steps that made its caches.
Results are combined in a fixed order, so they do not depend on who did the work.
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
from streamlearn.distributed.tasks import Answer, Failure, LostError, Order, guarded
from streamlearn.errors import StreamlearnError

FAN_IN = 4  # of the tree
INLINE_BYTES = 8 << 20  # over all hands; more is sent once, and passed on from worker to worker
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
    busy_seconds: float  # of processor time, in the slowest hand and its way up the tree
    bytes_down: int  # to each hand
    bytes_up: int  # over all the edges of the tree


def _require_connection(client: Any) -> None:
    if client.status != "running":
        raise ClusterError(_CUT_OFF)


def threads_of(client: Any) -> dict[str, int]:
    """By worker, once there is one."""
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

    found = {
        "the scheduler": client.run_on_scheduler(version),
        **client.run(version, on_error="ignore"),
    }
    for place, theirs in found.items():
        if theirs != version():
            raise ClusterError(
                f"{place} has {f'streamlearn {theirs}' if theirs else 'no streamlearn'}; "
                f"install streamlearn {version()} there, with its dask extra"
            )


def results_of(futures: Sequence[Any]) -> list[Any]:
    """Of tasks that any worker may run."""
    try:
        return _awaited(futures)
    except (KilledWorker, CancelledError) as error:
        raise ClusterError(_DYING if isinstance(error, KilledWorker) else _CUT_OFF) from None


def result_of(future: Any) -> Any:
    return results_of([future])[0]


def _awaited(futures: Sequence[Any], homes: Sequence[str | None] = ()) -> list[Any]:
    """Dask would wait for ever for a task that has no worker left to run it, and a timeout of its
    own would also cut short a long transfer. So the fetching goes on while we watch."""
    client, results = futures[0].client, []
    _require_connection(client)

    async def fetched(future: Any) -> Any:
        return await client.gather(future, asynchronous=True)

    loop = client.loop.asyncio_loop
    fetches = [asyncio.run_coroutine_threadsafe(fetched(future), loop) for future in futures]
    try:
        for fetch in fetches:
            while not wait([fetch], POLL_SECONDS).done:
                if not threads_of(client).keys() >= set(homes):
                    raise LostError
            if isinstance(result := fetch.result(), Failure):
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
        self._hands = [
            cloudpickle.dumps({index: sources[index] for index in range(first, end)})
            for first, end in pairwise(edges)
        ]
        self._homes: list[str | None] = [None] * count
        self._steps: list[bytes] = []

    def prepare(self, function: Callable[..., Any], *args: Any) -> list[Any]:
        """As `map`, for a function that leaves something in `shard.kept`. A worker that takes over
        a shard first calls all such functions again."""
        self._steps.append(cloudpickle.dumps((function, args, None)))
        return [result for hand in self._round(function, None) for result in hand]

    def map(self, function: Callable[..., Any], *args: Any) -> list[Any]:
        """Each shard's result. The function must leave `shard.kept` as it was."""
        call = cloudpickle.dumps((function, args, None))
        return [result for hand in self._round(function, call) for result in hand]

    def reduce(
        self, function: Callable[..., Any], combine: Callable[[Any, Any], Any], *args: Any
    ) -> Any:
        """As `map`, but neighbours' results are combined, in a tree, until one is left."""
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
                answers = self._attempt(name, call, combine, attempt > 0 or None in self._homes)
                values = [pickle.loads(answer.value) for answer in answers]
                busy, up = max(a.seconds for a in answers), sum(a.n_bytes for a in answers)
                down = len(call or self._steps[-1])
                self.rounds.append(Round(name, time.perf_counter() - began, busy, down, up))
                return values
            self._recover()
        raise ClusterError(_DYING)

    def _attempt(self, name: str, call: bytes | None, combine: Any, anew: bool) -> list[Answer]:
        if anew or self._client.status != "running":
            self._rehouse()
        steps = self._steps if anew else self._steps[-1:] if call is None else []
        shared = [self._shared(data) for data in (call, *steps)]
        futures = [
            self._submit(
                name,
                hand,
                tasks.work,
                Order(self._run, hand, len(self._steps), sources if anew else None),
                *shared,
            )
            for hand, sources in enumerate(self._hands)
        ]
        stride = 1
        while combine and len(futures) > FAN_IN:
            futures = [
                self._submit("fold", k * stride, tasks.folded, combine, *futures[k : k + FAN_IN])
                for k in range(0, len(futures), FAN_IN)
            ]
            stride *= FAN_IN
        return _awaited(futures, self._homes)

    def _submit(self, name: str, hand: int, *call: Any) -> Any:
        key, home = f"{name}-{uuid4().hex}", self._homes[hand]
        return self._client.submit(guarded, *call, key=key, workers=[home])

    def _shared(self, data: bytes | None) -> Any:
        if data is None or len(data) * len(self._hands) < INLINE_BYTES:
            return data
        try:
            return self._client.scatter([data], hash=False)[0]
        except (OSError, KeyError):  # the worker that was to take it has gone
            raise LostError from None

    def _rehouse(self) -> None:
        threads = threads_of(self._client)
        load = Counter(self._homes)
        for hand, home in enumerate(self._homes):
            if home not in threads:
                self._homes[hand] = home = min(threads, key=lambda w: load[w] / threads[w])
                load[home] += 1
