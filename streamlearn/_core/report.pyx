# cython: show_performance_hints=False
"""The running metrics and prediction lines of csrc/vw/report.h."""

from libc.math cimport INFINITY, NAN
from libc.stdint cimport uint32_t, uint64_t

from streamlearn._core.batch cimport Batch, sl_batch
from streamlearn._core.buffer cimport empty_buffer, sl_buffer, taken
from streamlearn._core.linear cimport Scores


cdef extern from "vw/report.h" nogil:
    ctypedef struct sl_rows:
        const sl_batch *batch
        size_t first, end
    ctypedef struct sl_progress:
        double loss, labelled, unlabelled, label_sum, label_squares, holdout_loss, holdout_weight
        uint64_t rows, features
        float low_label, high_label, holdout_low_label, holdout_high_label, last_label
        uint64_t rises, falls
        bint many_labels
        double unlabelled_loss
    ctypedef struct sl_classes:
        size_t count
        float first_label
        const char *names
        const uint32_t *name_starts
    ctypedef enum sl_line_form:
        SL_NUMBER, SL_CLASS, SL_EACH_CLASS, SL_EACH_INDENTED
    size_t sl_progress_add(sl_progress *, sl_rows, const float *, const uint32_t *, double)
    size_t sl_find_label(sl_rows, float, float)
    void sl_weigh_class(sl_batch *, float, float)
    void sl_binarise(sl_rows, const float *, float *, float *)
    void sl_choose_classes(sl_rows, const sl_classes *, const float *, float *, float *)
    void sl_class_probabilities(sl_rows, const sl_classes *, const float *, float *, double *)
    void sl_write_predictions(sl_rows, sl_line_form, const sl_classes *, const float *, sl_buffer *)


cdef float *per_row(Scores scores, float[::1] values, size_t width=1) except? NULL:
    if <size_t>values.shape[0] != scores.batch.c.size.rows * width:
        raise ValueError("expected values for each row")
    return &values[0] if values.shape[0] else NULL


cdef new_floats(size_t count):
    return memoryview(bytearray(4 * count)).cast("f")


cdef sl_rows done_rows(Scores scores, size_t first) noexcept:
    return sl_rows(&scores.batch.c, first, scores.n_done)


cdef bytes lines(sl_rows rows, sl_line_form form, const sl_classes *classes, const float *values):
    cdef sl_buffer text = empty_buffer()
    with nogil:
        sl_write_predictions(rows, form, classes, values, &text)
    return taken(text)


cdef class ProgressTotals:
    cdef sl_progress c

    def __init__(self, **start):
        self.c.low_label = self.c.holdout_low_label = INFINITY
        self.c.high_label = self.c.holdout_high_label = -INFINITY
        self.c.last_label = NAN
        self.c = self.fields() | start

    def fields(self):
        return self.c

    def add(self, Scores scores not None, size_t first, losses, double limit):
        cdef const float *values = per_row(scores, losses)
        cdef sl_rows rows = done_rows(scores, first)
        with nogil:
            first = sl_progress_add(&self.c, rows, values, scores.c.n_features, limit)
        return first


def find_label(Batch batch not None, size_t first, float one, float other):
    return sl_find_label(sl_rows(&batch.c, first, batch.c.size.rows), one, other)


def weigh_class(Batch batch not None, float label, float factor):
    sl_weigh_class(&batch.c, label, factor)


def binarise(Scores scores not None, size_t first, losses):
    signs = new_floats(len(scores.batch))
    sl_binarise(
        done_rows(scores, first), scores.c.clamped, per_row(scores, signs), per_row(scores, losses)
    )
    return signs


def number_lines(Scores scores not None, size_t first, values):
    return lines(done_rows(scores, first), SL_NUMBER, NULL, per_row(scores, values))


cdef class ClassLabels:
    cdef sl_classes c
    cdef bytes text
    cdef uint32_t[::1] starts
    cdef readonly tuple names

    def __init__(self, names, int first_label):
        self.names = tuple(names)
        encoded = [name.encode(errors="surrogateescape") for name in self.names]
        self.text = b"".join(encoded)
        self.starts = memoryview(bytearray(4 * len(encoded) + 4)).cast("I")
        for index, name in enumerate(encoded):
            self.starts[index + 1] = self.starts[index] + len(name)
        self.c = sl_classes(len(encoded), first_label, self.text, &self.starts[0])

    def choose(self, Scores scores not None, size_t first, values):
        choices, losses = new_floats(len(scores.batch)), new_floats(len(scores.batch))
        cdef const float *each = per_row(scores, values, self.c.count)
        cdef float *chosen = per_row(scores, choices)
        cdef float *lost = per_row(scores, losses)
        cdef sl_rows rows = done_rows(scores, first)
        with nogil:
            sl_choose_classes(rows, &self.c, each, chosen, lost)
        return choices, losses

    def probabilities(self, Scores scores not None, size_t first):
        probabilities = new_floats(len(scores.shown))
        cdef float *out = per_row(scores, probabilities, self.c.count)
        cdef double[2] log_losses = [0, 0]
        cdef sl_rows rows = done_rows(scores, first)
        with nogil:
            sl_class_probabilities(rows, &self.c, scores.c.shown, out, log_losses)
        return probabilities, (log_losses[0], log_losses[1])

    def choice_lines(self, Scores scores not None, size_t first, choices):
        return lines(done_rows(scores, first), SL_CLASS, &self.c, per_row(scores, choices))

    def value_lines(self, Scores scores not None, size_t first, values, bint indented):
        cdef sl_line_form form = SL_EACH_INDENTED if indented else SL_EACH_CLASS
        return lines(done_rows(scores, first), form, &self.c, per_row(scores, values, self.c.count))
