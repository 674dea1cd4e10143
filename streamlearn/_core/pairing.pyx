# cython: show_performance_hints=False
"""The search for crosses in csrc/features/pairs.h."""

from libc.stdint cimport uint8_t, uint32_t

from streamlearn._core.batch cimport Batch, sl_batch

import numpy as np


cdef extern from "features/pairs.h" nogil:
    ctypedef struct sl_place:
        pass
    void sl_pick_features(const sl_batch *, const sl_place *, size_t, uint32_t *, float *, uint8_t *)
    bint sl_score_pairs(
        const uint32_t *, const float *, size_t, size_t, const double *, double, double *
    )


def pick_features(Batch batch not None, places):
    cdef const uint32_t[:, ::1] at = np.array(places, np.uint32).reshape(len(places), 2)
    cdef uint32_t[:, ::1] hashes = np.empty((len(places), len(batch)), np.uint32)
    cdef float[:, ::1] values = np.empty((len(places), len(batch)), np.float32)
    cdef uint8_t[::1] reached = np.zeros(len(places), np.uint8)
    with nogil:
        sl_pick_features(
            &batch.c, <const sl_place *>&at[0, 0], at.shape[0],
            &hashes[0, 0], &values[0, 0], &reached[0],
        )
    return hashes.base, values.base, reached.base.view(bool)


def score_pairs(
    const uint32_t[:, ::1] hashes, const float[:, ::1] values, const double[::1] errors, double prior
):
    cdef size_t n_lines = hashes.shape[0], n_rows = errors.shape[0]
    if values.shape[0] != hashes.shape[0] or not hashes.shape[1] == values.shape[1] == len(errors):
        raise ValueError("the shapes differ")
    cdef double[::1] scores = np.empty(n_lines - 1)
    cdef bint done
    with nogil:
        done = sl_score_pairs(
            &hashes[0, 0], &values[0, 0], n_lines, n_rows, &errors[0], prior, &scores[0]
        )
    if not done:
        raise MemoryError
    return scores.base
