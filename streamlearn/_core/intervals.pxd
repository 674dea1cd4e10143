from streamlearn._core.batch cimport sl_batch


cdef extern from "training/intervals.h" nogil:
    enum: SL_NOISE_SLOTS, SL_WINDOW_ROWS
    ctypedef struct sl_intervals:
        void *state
        void *slots
        void *window
    double sl_noise(const sl_intervals *, const sl_batch *, size_t, double)
    double sl_note_error(const sl_intervals *, const sl_batch *, size_t, double, bint)


cdef class ErrorModel:
    cdef sl_intervals c
    cdef readonly object state, slots, window
