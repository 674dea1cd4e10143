# cython: boundscheck=False
"""The loops of csrc/inspection/value_counts.h."""

from libc.stdint cimport int64_t, uint64_t

import numpy as np


cdef extern from "inspection/value_counts.h" nogil:
    ctypedef struct sl_value_counts:
        double *values
        int64_t *counts
        size_t size
    size_t sl_merge_counts(sl_value_counts, const double *, size_t, sl_value_counts)
    size_t sl_hashes_below(const double *, size_t, uint64_t, uint64_t *)


def merged_counts(double[::1] values, int64_t[::1] counts, const double[::1] ordered):
    if len(values) != len(counts) or (len(ordered) and ordered[len(ordered) - 1] != ordered[len(ordered) - 1]):
        raise ValueError("expected a count for each value, and no NaN")
    cdef double[::1] new_values = np.empty(len(values) + len(ordered))
    cdef int64_t[::1] new_counts = np.empty(len(new_values), np.int64)
    cdef sl_value_counts old = sl_value_counts(&values[0], &counts[0], len(values))
    cdef sl_value_counts new = sl_value_counts(&new_values[0], &new_counts[0], 0)
    with nogil:
        new.size = sl_merge_counts(old, &ordered[0], ordered.shape[0], new)
    return new_values.base[: new.size], new_counts.base[: new.size]


def hashes_below(const double[::1] values, uint64_t bound):
    cdef uint64_t[::1] hashes = np.empty(len(values), np.uint64)
    cdef size_t count
    with nogil:
        count = sl_hashes_below(&values[0], values.shape[0], bound, &hashes[0])
    return hashes.base[:count]
