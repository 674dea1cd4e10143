# cython: show_performance_hints=False, boundscheck=False, wraparound=False
"""The one-row calls of every learner. They keep the GIL, and so need take no lock."""

import weakref

import numpy as np

from streamlearn._core.values import MAX_WEIGHT

cdef double max_weight = MAX_WEIGHT


cdef class Server:
    """A view of a learner, which is good until that gets a new class, table or setting.

    A call gives NotImplemented, having changed nothing, if it cannot go ahead: another thread holds
    the model's `lock`, or the row is new to the model in some way. Python then takes the lock,
    prepares the learner, and repeats the call with None for the lock.

    A subclass supplies `score` and `update` in C. These call the learner's Python methods, during
    which other threads can run, so they work only once the lock is held.
    """

    def __init__(self, learner):
        order, self.labels = learner.target.ranking()
        self.order = np.array(order, np.uintp)
        self.learner = weakref.proxy(learner)  # a cycle would keep its table from being freed
        self.numbers, self.outputs = dict(zip(self.labels, order)), np.empty(len(order) + 1)
        self.weight_column = learner.encoder.schema.weight  # a schema may be slow to make

    cdef int score(self, x, LockState lock) except -1:
        """Put the row's value, or each class's probability, in `outputs`. Return 0 to give up."""
        batch = self.learner.encoder.encode_row(x) if lock is None else None
        if batch is None:
            return 0
        cdef double[::1] found = self.learner.predict(batch).ravel()
        self.outputs[: found.shape[0]] = found
        return 1

    cdef int update(self, x, double label, double weight, LockState lock) except -1:
        """Learn a row, whose label is a class's number or a plain value. Return 0 to give up."""
        if lock is not None:
            return 0
        self.learner.learn_row(x, label, weight)
        return 1

    def predict_proba(self, x, LockState lock):
        cdef dict probabilities = {}
        cdef Py_ssize_t i
        if not self.score(x, lock):
            return NotImplemented
        # All are read first, since a label's own hash method could let another thread in.
        cdef list labels = self.labels
        cdef list values = [self.outputs[self.order[i]] for i in range(self.order.shape[0])]
        for i in range(len(values)):
            probabilities[labels[i]] = values[i]
        return probabilities

    def predict(self, x, LockState lock):
        cdef Py_ssize_t i, best = 0
        if not self.score(x, lock):
            return NotImplemented
        if not self.labels:
            return self.outputs[0]
        for i in range(1, self.order.shape[0]):
            if self.outputs[self.order[i]] > self.outputs[self.order[best]]:
                best = i
        return self.labels[best]

    def predict_rows(self, rows not None, LockState lock not None):
        """Return a matrix of each row's value or probabilities, or None to give up."""
        cdef Py_ssize_t r, i, n_rows = len(rows), n_classes = self.order.shape[0]
        found = np.empty((n_rows, max(n_classes, 1)))
        cdef double[:, ::1] out = found
        for r in range(n_rows):
            if not (r < len(rows) and (type(rows) is not list or type(rows[r]) is dict) and self.score(rows[r], lock)):
                return None
            for i in range(out.shape[1]):
                out[r, i] = self.outputs[self.order[i] if n_classes else 0]
        return found

    def learn(self, x, y, w, LockState lock):
        cdef double label, weight
        try:
            label, weight = self.numbers[y] if self.labels else y, w
        except (KeyError, TypeError, OverflowError):
            return NotImplemented
        if not (self.can_learn and 0 <= weight <= max_weight and self.update(x, label, weight, lock)):
            return NotImplemented
