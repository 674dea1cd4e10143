# cython: show_performance_hints=False
"""The detector of csrc/anomalies/anomalies.h. It takes no lock: one thread may learn at a time."""

from cpython.exc cimport PyErr_CheckSignals
from libc.stdint cimport uint32_t, uint64_t
from libc.string cimport memcmp, memcpy

from streamlearn._core.batch cimport Batch, sl_batch
from streamlearn._core.linear cimport SL_OK, Crossing, RowLearner, sl_scores, sl_status

import numpy as np

from streamlearn._core.aligned import aligned_zeros


cdef extern from "anomalies/anomalies.h" nogil:
    enum: SL_SAMPLE_ROWS, SL_CODE_SLOTS, SL_LEVELS, SL_MOST_COLUMNS, SL_LEARN_ROWS, SL_COUNT_SCORES
    enum: SL_HAS_SCORES, SL_SCORE_BINS, SL_SCORE_SHIFT, SL_LEAST_SCORE_BITS
    ctypedef struct sl_column_sample:
        pass
    ctypedef struct sl_detector_state:
        uint64_t n_rows
    ctypedef struct sl_detector:
        size_t n_columns
        uint32_t seed
        double half_life
        sl_detector_state *state
        sl_column_sample *columns
        void *counts
    ctypedef struct sl_anomaly_results:
        float *scores
        float *shares
        float *parts
    void sl_detect_rows(const sl_detector *, unsigned, const sl_batch *, size_t *, const sl_anomaly_results *)
    void sl_start_column(const sl_detector *, size_t)

SAMPLE_ROWS = SL_SAMPLE_ROWS
SCORE_EDGES = (SL_LEAST_SCORE_BITS + (np.arange(SL_SCORE_BINS) << SL_SCORE_SHIFT)).astype(np.int32).view(np.float32)
STATE = np.dtype([
    ("n_rows", "u8"), ("weight", "f8"), ("sampled_weight", "f8"), ("scored_weight", "f8"),
    ("n_sampled", "u4"), ("n_changed", "u4"), ("scores", "f8", SL_SCORE_BINS),
])
COLUMN = np.dtype([
    ("values", "f4", SL_SAMPLE_ROWS), ("codes", "u4", SL_SAMPLE_ROWS), ("masses", "f8", SL_LEVELS),
    ("inverse_scale", "f4"), ("n_numbers", "u4"), ("padding", "u4", 14),
])
assert (STATE.itemsize, COLUMN.itemsize) == (sizeof(sl_detector_state), sizeof(sl_column_sample))


cdef void *start(array) except? NULL:
    return <void *><size_t>array.ctypes.data


cdef struct ScoredRow:
    uint64_t n_learnt  # plus 1, so that 0 means no row
    size_t size  # of each array, in bytes
    float score
    uint32_t hashes[SL_MOST_COLUMNS]
    float values[SL_MOST_COLUMNS]


cdef class Detector(RowLearner):
    cdef sl_detector c
    cdef readonly object state, columns, counts
    cdef ScoredRow last

    def __init__(self, size_t n_columns, Detector earlier=None):
        if n_columns > SL_MOST_COLUMNS:
            raise ValueError("there are too many columns")
        self.n_outputs, self.writable, self.c.n_columns = 1, True, n_columns
        self.state, self.columns = np.zeros(1, STATE), aligned_zeros((n_columns,), COLUMN)
        self.counts = np.zeros((n_columns, SL_CODE_SLOTS))
        self.c.state, self.c.columns = <sl_detector_state *>start(self.state), <sl_column_sample *>start(self.columns)
        self.c.counts = start(self.counts)
        if earlier is None:
            return
        known = min(earlier.c.n_columns, n_columns)
        self.state[:], self.columns[:known], self.counts[:known] = earlier.state, earlier.columns[:known], earlier.counts[:known]
        for column in range(known, n_columns):
            sl_start_column(&self.c, column)

    def configure(self, uint32_t seed, double half_life):
        self.c.seed, self.c.half_life = seed, half_life

    cdef sl_status run(
        self, Crossing crossing, uint64_t lines_before, const sl_batch *batch, size_t *next,
        const sl_scores *scores, bint learning,
    ) noexcept nogil:
        """Only the server calls this, with the GIL. It usually learns the row that it has just scored."""
        cdef sl_anomaly_results results = sl_anomaly_results(scores.raw, NULL, NULL)
        cdef unsigned actions = SL_LEARN_ROWS | SL_COUNT_SCORES if learning else 0
        cdef ScoredRow *last = &self.last
        cdef size_t size = 4 * batch.size.features
        cdef bint is_row = batch.size.rows == 1 and 0 < size <= sizeof(last.values)
        if is_row and last.n_learnt == self.c.state.n_rows + 1 and last.size == size:
            if not (memcmp(last.values, batch.values, size) or memcmp(last.hashes, batch.hashes, size)):
                actions, scores.raw[0] = actions | SL_HAS_SCORES, last.score
        sl_detect_rows(&self.c, actions, batch, next, &results)
        if is_row and not learning:
            last.n_learnt, last.size, last.score = self.c.state.n_rows + 1, size, scores.raw[0]
            memcpy(last.values, batch.values, size)
            memcpy(last.hashes, batch.hashes, size)
        return SL_OK

    def detect(self, Batch batch not None, int n_results, *, bint learns=False, bint counts=False):
        cdef size_t n_rows = batch.c.size.rows, done = 0
        cdef unsigned actions = learns * SL_LEARN_ROWS | counts * SL_COUNT_SCORES
        found = [np.empty(shape, np.float32) for shape in [n_rows, n_rows, (n_rows, self.c.n_columns)][:n_results]]
        cdef sl_anomaly_results results
        results.scores = <float *>start(found[0]) if n_results > 0 else NULL
        results.shares = <float *>start(found[1]) if n_results > 1 else NULL
        results.parts = <float *>start(found[2]) if n_results > 2 else NULL
        while done < n_rows:
            PyErr_CheckSignals()
            with nogil:
                sl_detect_rows(&self.c, actions, &batch.c, &done, &results)
        return found
