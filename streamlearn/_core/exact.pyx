# cython: show_performance_hints=False
"""The design matrix and the vector work of csrc/linear/exact.h."""

from libc.stdint cimport int64_t, uint32_t
from libc.stdlib cimport free

from streamlearn._core.batch cimport Batch, sl_batch
from streamlearn._core.linear cimport (
    SL_NO_MEMORY, SL_OVERFLOW, Crossing, sl_crossing, sl_loss, sl_status,
)

import mmap

from streamlearn._core.linear import LOSSES
from streamlearn.errors import DataError


cdef extern from "linear/exact.h" nogil:
    enum: SL_PAGE_WORDS, SL_MAX_RECORD_FEATURES, SL_STAGE_ROWS
    ctypedef struct sl_packer:
        uint32_t mask, n_columns
        uint32_t *column_of
        uint32_t *slot_of
        uint32_t *words
        size_t n_words, n_rows
    ctypedef struct sl_problem:
        sl_loss loss
        size_t n_classes
        bint softmax
        int64_t held
        const double *importance
        const double *weights
        size_t n_columns, n_outputs
    ctypedef struct sl_sums:
        double loss[2]
        double weight[2]
        double *gradient
        double *diagonal
        double *hessian
        double *row
        double *scores
    sl_status sl_pack_page(sl_packer *, const sl_crossing *, const sl_batch *, size_t *)
    void sl_sum_page(const sl_problem *, const uint32_t *, size_t, sl_sums *)
    double sl_dot(const double *, const double *, size_t)
    double sl_mixed_dot(const float *, const double *, size_t)
    void sl_add_multiple(double, const float *, double *, size_t)


cdef class PagePacker:
    cdef sl_packer c
    cdef readonly uint32_t[::1] column_of, slot_of

    def __cinit__(self, int bits):
        self.column_of, self.slot_of = [
            memoryview(mmap.mmap(-1, (<size_t>4) << bits, flags=mmap.MAP_PRIVATE)).cast("I")
            for _ in range(2)
        ]
        self.c.mask = self.slot_of.shape[0] - 1
        self.c.column_of, self.c.slot_of = &self.column_of[0], &self.slot_of[0]

    def __dealloc__(self):
        free(self.c.words)

    def pages(self, Crossing crossing not None, Batch batch not None):
        cdef size_t row = 0
        cdef sl_status status
        while row < batch.c.size.rows:
            with nogil:
                status = sl_pack_page(&self.c, &crossing.c, &batch.c, &row)
            if status == SL_NO_MEMORY:
                raise MemoryError
            if status:
                raise DataError(f"{batch.locate(row)}: after crossing, " + (
                    "the squares of this row's values overflow; scale them down"
                    if status == SL_OVERFLOW else
                    f"this row has over {SL_MAX_RECORD_FEATURES:,} features, an exact fit's limit"
                ))
            if self.c.n_words >= SL_PAGE_WORDS:
                yield self.rest()

    def rest(self):
        size, self.c.n_words = 4 * self.c.n_words, 0
        return (<char *>self.c.words)[:size] if size else b""

    @property
    def n_rows(self):
        return self.c.n_rows

    def slots(self):
        return self.slot_of[: self.c.n_columns]


def sum_pages(
    pages, size_t n_outputs, str loss, size_t n_classes, bint softmax, int64_t held, const double[::1] importance,
    const double[::1] weights not None, double[::1] gradient not None, double[::1] diagonal,
    double[:, ::1] hessian,
):
    cdef size_t n = weights.shape[0] // n_outputs
    cdef sl_problem problem = sl_problem(
        LOSSES.index(loss), n_classes, softmax, held, NULL, &weights[0], n, n_outputs
    )
    cdef sl_sums sums
    cdef const unsigned char[::1] page
    cdef double[::1] row, scores = memoryview(bytearray(8 * SL_STAGE_ROWS * n_outputs)).cast("d")
    sums.scores = &scores[0]
    sums.loss[0] = sums.loss[1] = sums.weight[0] = sums.weight[1] = 0
    sums.gradient, sums.diagonal, sums.hessian = &gradient[0], NULL, NULL
    if importance is not None:
        problem.importance = &importance[0]
    if diagonal is not None:
        sums.diagonal = &diagonal[0]
    if hessian is not None:
        row = memoryview(bytearray(8 * n)).cast("d")
        sums.hessian, sums.row = &hessian[0, 0], &row[0]
    for page in pages:
        with nogil:
            sl_sum_page(&problem, <const uint32_t *>&page[0], page.shape[0] // 4, &sums)
    return sums.loss[0], sums.weight[0], sums.loss[1], sums.weight[1]


def dot(a, const double[::1] b not None):
    cdef const float[::1] singles
    cdef const double[::1] doubles
    if a.itemsize == 4:
        singles = a
        return sl_mixed_dot(&singles[0], &b[0], min(singles.shape[0], b.shape[0]))
    doubles = a
    return sl_dot(&doubles[0], &b[0], min(doubles.shape[0], b.shape[0]))


def add_multiple(double factor, const float[::1] a not None, double[::1] to not None):
    sl_add_multiple(factor, &a[0], &to[0], min(a.shape[0], to.shape[0]))
