from libc.stdint cimport uint32_t

from streamlearn._core.batch cimport sl_batch
from streamlearn._core.linear cimport RowLearner, sl_drift, sl_loss, sl_status


cdef extern from "factorization/fm.h" nogil:
    enum: SL_FM_HEAD, SL_FM_LANES, SL_FM_MAX_RANK
    ctypedef struct sl_fm_entry:
        pass
    ctypedef struct sl_fm_settings:
        sl_loss loss
        float tau, rate, l2, usual_weight
        uint32_t seed
    ctypedef struct sl_fm:
        sl_fm_settings settings
        bint is_repeating
        float intercept
        double squares, count
        size_t rank, width, n_owned, most_owned, n_shared, n_entries
        float *slots
        sl_fm_entry *index
        sl_drift *drift
    size_t sl_fm_entries(size_t)
    void sl_fm_reindex(sl_fm *)
    sl_status sl_fm_process(sl_fm *, bint, const sl_batch *, size_t *, float *, float *)


cdef class FeatureTable(RowLearner):
    cdef sl_fm c
    cdef readonly object slots
    cdef unsigned char[::1] index
