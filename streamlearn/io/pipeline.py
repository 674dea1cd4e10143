"""A parallel map that keeps its results in order and bounds the work in flight."""

import itertools
import threading
from collections.abc import Callable, Generator, Iterable
from contextlib import suppress
from typing import Generic, TypeVar

from streamlearn.io.machine import usable_cores

Item = TypeVar("Item")
Result = TypeVar("Result")

MAX_THREADS = 256
LONGEST_WAIT = 0.25  # seconds; a signal that comes just before a wait does not end it
MAX_DEFAULT_THREADS = 8  # one learner cannot keep up with more parsers than this


def default_threads() -> int:
    return min(usable_cores(), MAX_DEFAULT_THREADS)


def ordered_map(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    threads: int,
    blocking: bool = False,
    weight: Callable[[Item], int] = lambda _: 1,
) -> Generator[Result, None, None]:
    """Like `map`, on `threads` threads. An exception surfaces in its item's place.

    The caller's thread counts as one: it computes a later result instead of waiting for the next.
    Set `blocking` if fetching an item can block, as on a pipe. Then only the other threads fetch,
    so a finished result never waits for input that has not come. Fewer items are in flight when
    some have a `weight` above 1.
    """
    if threads == 1:
        yield from map(function, items)
        return
    threads = min(threads, MAX_THREADS)
    work = _Work(function, items, weight, window=max(threads + 2, 6))
    n_started = 0
    with suppress(RuntimeError):  # the system has no more threads, and the results are the same
        while n_started < (threads if blocking else threads - 1):
            threading.Thread(target=work.serve, daemon=True).start()
            n_started += 1
    try:
        yield from work.results(helping=not blocking) if n_started else map(function, items)
    finally:
        work.stop()


class _Work(Generic[Item, Result]):
    def __init__(
        self,
        function: Callable[[Item], Result],
        items: Iterable[Item],
        weight: Callable[[Item], int],
        window: int,
    ) -> None:
        self._function, self._items = function, iter(items)
        self._weight, self._window = weight, window
        self._drawing = threading.Lock()
        self._drawn = 0
        self._changed = threading.Condition(threading.Lock())  # guards the rest
        self._in_flight = 0  # by weight
        self._stopped = False
        self._done: dict[int, tuple[Result | Exception, int]] = {}

    def serve(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._stopped or self._has_room())
                if self._stopped:
                    return
            self._compute_one()

    def results(self, helping: bool) -> Generator[Result, None, None]:
        for index in itertools.count():
            result = self._result(index, helping)
            if isinstance(result, StopIteration):
                return
            if isinstance(result, Exception):
                raise result
            yield result

    def _result(self, index: int, helping: bool) -> Result | Exception:
        while True:
            with self._changed:
                while not (index in self._done or (helping and self._has_room())):
                    self._changed.wait(LONGEST_WAIT)
                if index in self._done:
                    result, weight = self._done.pop(index)
                    self._in_flight -= weight
                    self._changed.notify(weight)
                    return result
            self._compute_one()

    def stop(self) -> None:
        with self._changed:
            self._stopped = True
            self._changed.notify_all()

    def _has_room(self) -> bool:
        return self._in_flight < self._window and not self._stopped

    def _compute_one(self) -> None:
        result: Result | Exception
        weight = 0
        try:
            with self._drawing:
                if not self._has_room():  # another thread has just taken it
                    return
                index = self._drawn
                self._drawn += 1
                item = next(self._items)
                weight = self._weight(item)
                with self._changed:
                    self._in_flight += weight
            result = self._function(item)
        except StopIteration as end:  # its traceback would keep all the work alive, in a cycle
            result = end.with_traceback(None)
        except Exception as error:
            result = error
        with self._changed:
            self._done[index] = result, weight
            self._stopped |= isinstance(result, Exception)
            self._changed.notify_all()
