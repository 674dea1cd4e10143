"""Lets any number of threads read a model, or one change it."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import Any
from weakref import WeakSet

from streamlearn._core.lock import LockState
from streamlearn.errors import StreamlearnError

FORK_PATIENCE = 0.25  # seconds


class ReadWriteLock(LockState):
    """Readers and writers take turns, so that neither can starve the other.

    A thread may nest any of these inside `changing` or `steady`, but none inside `reading`.
    A model that changes even when it is read holds the plain lock `turn` instead.
    """

    def __init__(self) -> None:
        self.turn = new_turn()  # held by whoever changes the model, or keeps it steady
        self._new_locks()
        self._readers: dict[object, int] = {}  # each one's thread, by a token
        self._writer: int | None = None
        self._is_steady = self.is_changing = False
        self._changes = self.users = 0
        _LOCKS.add(self)

    def _new_locks(self) -> None:
        self._lock = threading.RLock()  # guards all but `turn`; a signal handler may come within it
        self._condition = threading.Condition(self._lock)

    def forget_other_threads(self) -> None:
        self._new_locks()
        own = threading.get_ident()
        self._readers = {token: thread for token, thread in self._readers.items() if thread == own}
        self.users = len(self._readers) + self._is_steady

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
                self._readers[token] = threading.get_ident()  # so the next change waits for it
                self.users += 1
                changes = self._changes
                while self._writer is not None and self._changes == changes:
                    self._condition.wait()
            yield
        finally:
            with self._lock:
                self._readers.pop(token, None)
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
    def saving(self) -> Iterator[None]:
        """As `steady`, but for a call that may have interrupted another, as a signal handler's has.

        Raises if that one is changing the model, or has what this one would wait for.
        """
        may_wait = not (is_held(self._lock) or threading.get_ident() in [*self._readers.values()])
        if is_held(self.turn) or not self.turn.acquire(blocking=may_wait):
            raise interrupted_error()
        try:
            with self.steady():
                yield
        finally:
            self.turn.release()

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
_TURNS: WeakSet[threading.RLock] = WeakSet()
_forking = threading.local()


def new_turn() -> threading.RLock:
    """Return a re-entrant lock that a fork waits for, so the child finds what it guards whole."""
    _TURNS.add(turn := threading.RLock())
    return turn


def is_held(turn: threading.RLock) -> bool:
    """Return whether this thread holds the lock."""
    try:
        threading.Condition(turn).notify(0)  # which only the owner may do
    except RuntimeError:
        return False
    return True


def interrupted_error() -> StreamlearnError:
    return StreamlearnError(
        "the model cannot be saved from within another call on it\n"
        "In a signal handler, set a flag and save when that call has returned, or start a thread"
    )


def _members(locks: WeakSet[Any]) -> list[Any]:
    while True:
        with suppress(RuntimeError):  # another thread has just made a model
            return list(locks)


def _before_fork() -> None:
    """Block writers, so that the child process does not inherit a half-changed model.

    Other threads nest these locks in any order. So if one stays busy, the rest are let go, and
    that one is awaited first.
    """
    held = _forking.held = []
    while busy := next((turn for turn in _members(_TURNS) if not _take(turn, held)), None):
        _release(held)
        busy.acquire()
        held.append(busy)


def _take(turn: threading.RLock, held: list[threading.RLock]) -> bool:
    if is_taken := turn.acquire(timeout=FORK_PATIENCE):
        held.append(turn)
    return is_taken


def _release(held: list[threading.RLock]) -> None:
    while held:
        held.pop().release()


def _in_child() -> None:
    """The other threads are gone, with whatever they were reading or had only just made."""
    _TURNS.intersection_update(_forking.held)
    _release(_forking.held)
    for lock in _members(_LOCKS):
        lock.forget_other_threads()


# The latest hook runs first. A thread pool's stops new work, so ours must come later than that.
import_module("concurrent.futures.thread")
os.register_at_fork(
    before=_before_fork, after_in_parent=lambda: _release(_forking.held), after_in_child=_in_child
)
