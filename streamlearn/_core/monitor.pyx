# cython: show_performance_hints=False, boundscheck=False, wraparound=False
"""The tests of csrc/training/monitor.h."""

from libc.stdint cimport uint8_t, uint64_t

import numpy as np


cdef extern from "training/monitor.h" nogil:
    enum: SL_VALUE_BINS, SL_NEW_BIN, SL_GAP_BIN, SL_COLUMN_BINS, SL_KNOWN_BITS, SL_TEST_EVERY
    enum: SL_NUMBERS, SL_NAMES, SL_ONLY_GAPS
    ctypedef struct sl_loss_test:
        pass
    ctypedef struct sl_column_profile:
        double form
    ctypedef struct sl_column_test:
        pass
    size_t sl_test_losses(sl_loss_test *, const double *, size_t)
    void sl_test_column(sl_column_test *, const sl_column_profile *, const uint8_t *, const double *, size_t, uint8_t *)

cdef extern from "io/spool.h" nogil:
    uint64_t sl_random(uint64_t, uint64_t)

VALUE_BINS, NEW_BIN, GAP_BIN, COLUMN_BINS = SL_VALUE_BINS, SL_NEW_BIN, SL_GAP_BIN, SL_COLUMN_BINS
KNOWN_BITS, TEST_EVERY = SL_KNOWN_BITS, SL_TEST_EVERY
NUMBERS, NAMES, ONLY_GAPS = SL_NUMBERS, SL_NAMES, SL_ONLY_GAPS

cdef enum:
    STRIDE = 16  # rows, of which one is sampled


cdef inline uint64_t sampled_row(uint64_t run) noexcept:
    """The row that is sampled from a run of STRIDE. A random one, as data may have a period."""
    return run * STRIDE + sl_random(0, run) % STRIDE


def sampled_rows(uint64_t first, uint64_t count):
    """Return which of `count` rows are sampled, counted from the stream's row `first`."""
    cdef Py_ssize_t[::1] rows = np.empty(count // STRIDE + 2, np.intp)
    cdef uint64_t run, row, n = 0
    for run in range(first // STRIDE, (first + count + STRIDE - 1) // STRIDE):
        row = sampled_row(run)
        rows[n] = row - first
        n += first <= row < first + count
    return rows.base[:n]


def is_sampled(uint64_t row):
    return sampled_row(row // STRIDE) == row


cdef class LossTest:
    cdef sl_loss_test c

    def changes(self, const double[::1] losses):
        """Return the rows at which a change is found."""
        cdef size_t first = 0, n_rows = losses.shape[0]
        found = []
        while first < n_rows:
            with nogil:
                first += sl_test_losses(&self.c, &losses[first], n_rows - first) + 1
            if first <= n_rows:
                found.append(first - 1)
        return found


cdef class ColumnTests:
    cdef const double[:, ::1] profiles
    cdef const uint8_t[:, ::1] known
    cdef bytearray tests

    def __init__(self, const double[:, ::1] profiles, const uint8_t[:, ::1] known):
        """`known` has a row for each column of names."""
        n_named = np.count_nonzero(np.asarray(profiles)[:, :1] == SL_NAMES)
        if profiles.shape[1] * sizeof(double) != sizeof(sl_column_profile):
            raise ValueError("expected a profile for each column")
        if known.shape[0] != n_named or known.shape[1] * 8 != SL_KNOWN_BITS:
            raise ValueError("expected bits for each column of names")
        self.profiles, self.known = profiles, known
        self.tests = bytearray(profiles.shape[0] * sizeof(sl_column_test))

    def take(self, const double[:, ::1] cells):
        """Take a row of cells for each column, and return the flags as they stand after each."""
        cdef uint8_t[:, ::1] moved = np.empty((cells.shape[0], cells.shape[1]), np.uint8)
        cdef sl_column_test *tests = <sl_column_test *><char *>self.tests
        cdef const sl_column_profile *profile
        cdef Py_ssize_t c, named = 0
        if cells.shape[0] != self.profiles.shape[0]:
            raise ValueError("expected cells for each column")
        with nogil:
            for c in range(cells.shape[0]):
                profile = <const sl_column_profile *>&self.profiles[c, 0]
                sl_test_column(tests + c, profile, &self.known[named, 0], &cells[c, 0], cells.shape[1], &moved[c, 0])
                named += profile.form == SL_NAMES
        return moved.base
