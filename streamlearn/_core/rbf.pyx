# cython: show_performance_hints=False
"""The kernel features of csrc/linear/rbf.h, and a learner with them in front."""

from libc.stdint cimport SIZE_MAX, uint32_t, uint64_t

from streamlearn._core.batch cimport Batch, sl_batch
from streamlearn._core.linear cimport (
    Crossing, Learner, RowLearner, sl_crossing, sl_learner, sl_scores, sl_status,
)


cdef extern from "linear/rbf.h" nogil:
    enum: SL_RBF_MOST_INPUTS, SL_RBF_PANEL, SL_RBF_BLOCK
    ctypedef struct sl_rbf:
        size_t n_inputs, n_landmarks, width
        float scale
        const uint32_t *hashes
        const float *centres
        const float *landmarks
        const float *norms
        const float *whitening
    bint sl_rbf_rows(const sl_rbf *, const sl_batch *, size_t, size_t, sl_batch *)
    sl_status sl_rbf_process(
        const sl_rbf *, sl_learner *, bint, const sl_crossing *, const sl_batch *, size_t *,
        const sl_scores *,
    )

MOST_INPUTS, PANEL, BLOCK = SL_RBF_MOST_INPUTS, SL_RBF_PANEL, SL_RBF_BLOCK


cdef class Features:
    cdef sl_rbf c
    cdef object arrays

    def __init__(
        self, float scale, const uint32_t[::1] hashes, const float[::1] centres,
        const float[:, ::1] landmarks, const float[::1] norms, const float[:, :, ::1] whitening,
    ):
        cdef Py_ssize_t n_inputs = hashes.shape[0], width = norms.shape[0]
        if not (
            n_inputs == centres.shape[0] == landmarks.shape[0] <= SL_RBF_MOST_INPUTS
            and width == landmarks.shape[1] == whitening.shape[0] * SL_RBF_PANEL
            and 0 < whitening.shape[1] <= width
            and whitening.shape[2] == SL_RBF_PANEL
        ):
            raise ValueError("the kernel's arrays do not fit together")
        self.arrays = hashes, centres, landmarks, norms, whitening
        self.c.n_inputs, self.c.n_landmarks, self.c.width = n_inputs, whitening.shape[1], width
        self.c.scale, self.c.norms, self.c.whitening = scale, &norms[0], &whitening[0, 0, 0]
        if n_inputs:
            self.c.hashes, self.c.centres = &hashes[0], &centres[0]
            self.c.landmarks = &landmarks[0, 0]

    def of(self, Batch batch not None, size_t first=0, size_t count=SIZE_MAX):
        cdef Batch mapped = Batch()
        mapped.source, mapped.first_line = batch.source, batch.first_line
        first = min(first, batch.c.size.rows)
        count = min(count, batch.c.size.rows - first)
        cdef bint has_room
        with nogil:
            has_room = sl_rbf_rows(&self.c, &batch.c, first, first + count, &mapped.c)
        if not has_room:
            raise MemoryError
        return mapped


cdef class KernelLearner(RowLearner):
    cdef Features features
    cdef Learner linear

    def __init__(self, Features features not None, Learner linear not None):
        self.features, self.linear = features, linear
        self.n_outputs, self.writable = linear.n_outputs, linear.writable

    cdef sl_status run(
        self, Crossing crossing, uint64_t lines_before, const sl_batch *batch, size_t *next,
        const sl_scores *scores, bint learning,
    ) noexcept nogil:
        return sl_rbf_process(
            &self.features.c, &self.linear.c, learning, &crossing.c, batch, next, scores
        )
