# cython: show_performance_hints=False
"""The figures and lines of csrc/report.h."""

from libc.math cimport INFINITY, NAN
from libc.stdint cimport uint32_t, uint64_t

from streamlearn._core.batch cimport sl_batch
from streamlearn._core.linear cimport Scores


cdef extern from "number.h":
    enum: SL_MAX_FIXED_LENGTH

cdef extern from "report.h" nogil:
    ctypedef struct sl_tally:
        double loss, labelled, unlabelled, label_sum, label_squares, held_loss, held_weight
        uint64_t rows, features
        float low_label, high_label, held_low_label, held_high_label, last_label
        uint64_t rises, falls
        bint many_labels
    size_t sl_tally_rows(sl_tally *, const sl_batch *, const float *, const uint32_t *, size_t, double)
    void sl_binarise(const sl_batch *, const float *, float *, float *)
    size_t sl_write_predictions(char *, const sl_batch *, const float *, const uint32_t *, size_t)


cdef float *per_row(Scores scores, float[::1] values) except? NULL:
    if values.shape[0] != len(scores.batch):
        raise ValueError("expected a value for each row")
    return &values[0] if values.shape[0] else NULL


cdef class Tally:
    cdef sl_tally c

    def __init__(self):
        self.c.low_label = self.c.held_low_label = INFINITY
        self.c.high_label = self.c.held_high_label = -INFINITY
        self.c.last_label = NAN

    def figures(self):
        return self.c

    def add(self, Scores scores not None, losses, size_t first, double limit):
        cdef const float *values = per_row(scores, losses)
        with nogil:
            first = sl_tally_rows(&self.c, &scores.batch.c, values, scores.c.n_features, first, limit)
        return first


def binarise(Scores scores not None, losses):
    signs = memoryview(bytearray(4 * len(scores.batch))).cast("f")
    sl_binarise(&scores.batch.c, scores.c.clamped, per_row(scores, signs), per_row(scores, losses))
    return signs


def prediction_lines(Scores scores not None, values):
    cdef const sl_batch *batch = &scores.batch.c
    cdef const float *numbers = per_row(scores, values)
    cdef bytearray text = bytearray(batch.size.rows * (SL_MAX_FIXED_LENGTH + 2) + batch.size.tag_bytes)
    cdef char *out = text
    cdef size_t length
    with nogil:
        length = sl_write_predictions(out, batch, numbers, scores.c.n_features, scores.n_done)
    return memoryview(text)[:length]
