"""Lets any number of threads read a model, or one change it."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from weakref import WeakSet

from streamlearn._core.lock import LockState


class ReadWriteLock(LockState):
    """Readers and writers take turns, so that neither can starve the other.

    A thread may nest any of these inside `changing` or `steady`, but none inside `reading`.
    A model that changes even when it is read holds the plain lock `turn` instead.
    """

    def __init__(self) -> None:
        self.turn = threading.RLock()  # held by whoever changes the model, or keeps it steady
        self._new_locks()
        self._readers: set[object] = set()
        self._writer: int | None = None
        self._is_steady = self.is_changing = False
        self._changes = self.users = 0
        _LOCKS.add(self)

    def _new_locks(self) -> None:
        self._lock = threading.Lock()  # guards all but `turn`
        self._condition = threading.Condition(self._lock)

    def _recount(self) -> None:
        self.users = len(self._readers) + self._is_steady
        if self._readers or self._writer is not None:  # only they wait
            self._condition.notify_all()

    @contextmanager
    def reading(self) -> Iterator[None]:
        if self._writer == threading.get_ident():
            yield
            return
        token = object()
        try:
            with self._lock:
                self._readers.add(token)  # so the next change waits for this reader
                self.users += 1
                changes = self._changes
                while self._writer is not None and self._changes == changes:
                    self._condition.wait()
            yield
        finally:
            with self._lock:
                self._readers.discard(token)
                self._recount()

    @contextmanager
    def steady(self) -> Iterator[None]:
        """Block writers, but not readers."""
        with self.turn:
            was_steady = self._is_steady
            try:
                with self._lock:
                    self._is_steady = True
                    self._recount()
                yield
            finally:
                with self._lock:
                    self._is_steady = was_steady
                    self._recount()

    @contextmanager
    def changing(self) -> Iterator[None]:
        if self._writer == threading.get_ident():
            yield
            return
        with self.turn:
            was_steady = self._is_steady
            try:
                with self._lock:
                    self._writer, self._is_steady = threading.get_ident(), True
                    self.users = len(self._readers) + 1
                    earlier = set(self._readers)
                    while not earlier.isdisjoint(self._readers):
                        self._condition.wait()
                    self.is_changing = True
                yield
            finally:
                with self._lock:
                    self._writer, self.is_changing, self._is_steady = None, False, was_steady
                    self._changes += 1
                    self._recount()


_LOCKS: WeakSet[ReadWriteLock] = WeakSet()
_forking = threading.local()


def _before_fork() -> None:
    """Block writers, so that the child process does not inherit a half-changed model."""
    _forking.acquired = []
    for lock in sorted(_LOCKS, key=id):
        steady = lock.steady()
        steady.__enter__()
        _forking.acquired.append((lock, steady))


def _after_fork(is_child: bool) -> None:
    while _forking.acquired:
        lock, steady = _forking.acquired.pop()
        if is_child:  # whose other threads are gone, with whatever they held
            lock._new_locks()
            lock._readers = set()
        steady.__exit__(None, None, None)


os.register_at_fork(
    before=_before_fork,
    after_in_parent=lambda: _after_fork(False),
    after_in_child=lambda: _after_fork(True),
)
