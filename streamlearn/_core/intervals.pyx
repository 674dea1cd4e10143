# cython: show_performance_hints=False, boundscheck=False, wraparound=False
"""The model of a regression's errors, of csrc/training/intervals.h."""

from streamlearn._core.batch cimport Batch

import numpy as np

STATE = np.dtype([(name, "f8") for name in "n_offered n_seen level mean variance penalty".split()])


cdef void *address(array) except NULL:
    cdef unsigned char[::1] memory = array.reshape(-1).view(np.uint8)
    return &memory[0]


cdef class ErrorModel:
    def __cinit__(self):
        self.state = np.zeros((), STATE)
        self.slots = np.zeros((SL_NOISE_SLOTS, 2), np.float32)
        self.window = np.zeros((SL_WINDOW_ROWS, 2), np.float32)
        self.c.state, self.c.slots, self.c.window = address(self.state), address(self.slots), address(self.window)

    def note(self, Batch batch not None, const double[:] predictions not None, bint is_holdout=False):
        cdef size_t r, n_rows = batch.c.size.rows
        cdef double loss = 0
        if <size_t>predictions.shape[0] != n_rows:
            raise ValueError("expected a prediction for each row")
        with nogil:
            for r in range(n_rows):
                loss += sl_note_error(&self.c, &batch.c, r, predictions[r], is_holdout)
        return loss

    def noise(self, Batch batch not None, const double[:] predictions not None):
        cdef size_t r, n_rows = batch.c.size.rows
        cdef double[::1] out = np.empty(n_rows)
        if <size_t>predictions.shape[0] != n_rows:
            raise ValueError("expected a prediction for each row")
        with nogil:
            for r in range(n_rows):
                out[r] = sl_noise(&self.c, &batch.c, r, predictions[r])
        return out.base
