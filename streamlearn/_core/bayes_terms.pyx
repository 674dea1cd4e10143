# cython: show_performance_hints=False, boundscheck=False
"""The terms that a naive Bayes score is the sum of."""

from libc.stdint cimport uint32_t

from streamlearn._core.bayes cimport Statistics, sl_bayes

import numpy as np


cdef extern from "naive_bayes/bayes.h" nogil:
    void sl_bayes_term(const sl_bayes *, size_t, uint32_t, double, double *)


def terms(Statistics statistics not None, parts, hashes, values):
    arrays = np.broadcast_arrays(parts, hashes, values)
    cdef const size_t[::1] part = np.array(arrays[0], np.uintp)
    cdef const uint32_t[::1] hash = np.array(arrays[1], np.uint32)
    cdef const double[::1] value = np.array(arrays[2], float)
    cdef double[:, ::1] found = np.zeros((part.shape[0], statistics.c.width))
    cdef Py_ssize_t i
    if part.shape[0] and np.max(part) >= statistics.c.n_numbers + statistics.c.n_bags:
        raise IndexError("no such number or bag")
    statistics.prepare()
    with nogil:
        for i in range(part.shape[0]):
            sl_bayes_term(&statistics.c, part[i], hash[i], value[i], &found[i, 0])
    return found.base


def constant_terms(Statistics statistics not None):
    statistics.prepare()
    return statistics.terms.copy()
