"""Work on many threads, results in order, and a bounded amount in flight."""

import os
import threading
from collections.abc import Callable, Generator, Iterable
from typing import Generic, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

MAX_DEFAULT_THREADS = 8  # one learner cannot keep up with more parsers than this


def default_threads() -> int:
    usable = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None
    return min(len(usable) if usable else os.cpu_count() or 1, MAX_DEFAULT_THREADS)


def ordered_map(
    function: Callable[[Item], Result], items: Iterable[Item], threads: int, blocking: bool = False
) -> Generator[Result, None, None]:
    """Like `map`, on `threads` threads. An exception surfaces in its item's place.

    The caller's thread counts as one: it computes a later result instead of waiting for the next.
    If drawing an item can block, as on a pipe, say so; then only the other threads draw, and a
    finished result is never held back by input that has not come.
    """
    if threads == 1:
        yield from map(function, items)
        return
    work = _Work(function, items, window=2 * threads + 2)
    for _ in range(threads if blocking else threads - 1):
        threading.Thread(target=work.serve, daemon=True).start()
    try:
        yield from work.results(helping=not blocking)
    finally:
        work.stop()


class _Work(Generic[Item, Result]):
    def __init__(self, function: Callable[[Item], Result], items: Iterable[Item], window: int):
        self._function, self._items, self._window = function, iter(items), window
        self._drawing = threading.Lock()
        self._drawn = 0
        self._changed = threading.Condition(threading.Lock())  # guards the rest
        self._in_flight = 0
        self._stopped = False
        self._done: dict[int, Result | Exception] = {}

    def serve(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._stopped or self._has_room())
                if self._stopped:
                    return
                self._in_flight += 1
            self._compute_one()

    def results(self, helping: bool) -> Generator[Result, None, None]:
        index = 0
        while True:
            with self._changed:
                while index not in self._done and not (helping and self._has_room()):
                    self._changed.wait()
                ready = index in self._done
                if ready:
                    result = self._done.pop(index)
                    self._changed.notify()
                self._in_flight += -1 if ready else 1
            if not ready:
                self._compute_one()
            elif isinstance(result, StopIteration):
                return
            elif isinstance(result, Exception):
                raise result
            else:
                index += 1
                yield result

    def stop(self) -> None:
        with self._changed:
            self._stopped = True
            self._changed.notify_all()

    def _has_room(self) -> bool:
        return self._in_flight < self._window and not self._stopped

    def _compute_one(self) -> None:
        result: Result | Exception
        try:
            with self._drawing:
                index = self._drawn
                self._drawn += 1
                item = next(self._items)
            result = self._function(item)
        except Exception as error:
            result = error
        with self._changed:
            self._done[index] = result
            self._stopped |= isinstance(result, Exception)
            self._changed.notify_all()
