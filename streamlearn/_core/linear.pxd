from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t

from streamlearn._core.batch cimport Batch, sl_batch


cdef extern from "linear/drift.h" nogil:
    double SL_MAX_INFLATION
    ctypedef struct sl_drift_state:
        double inflation, age, n_rows, noise, n_noise, long_noise, recent_mean, recent_noise, row_squares, quiet, n_tested, urgent, calm
        uint64_t alarms, changes, burst
        float gain, loss_evidence
        float evidence[4]
        float agreement_squares[4]
        float bucket_squares[32]
        float momentum[128]
    ctypedef struct sl_drift:
        bint detects
        double growth, horizon
        const uint32_t *cycles
        size_t cycles_length
        sl_drift_state state

cdef extern from "linear/linear.h" nogil:
    enum: SL_MAX_PLANES, SL_SPARE_SLOTS, SL_MAX_ROW_FEATURES
    ctypedef enum sl_rule:
        pass
    ctypedef enum sl_loss:
        pass
    ctypedef enum sl_link:
        pass
    ctypedef enum sl_status:
        SL_OK, SL_NO_MEMORY, SL_TOO_MANY_FEATURES, SL_OVERFLOW, SL_DIVERGED
    ctypedef struct sl_settings:
        sl_rule rule
        bint adaptive, normalized, invariant, approximate_step
        sl_loss loss
        sl_link link
        bint softmax, fixed_range
        float power_t, l1, l2, tau, alpha, beta, first_class
    ctypedef struct sl_state:
        float rate, low, high
        double t, gravity, contraction
    ctypedef struct sl_table:
        size_t n_slots, n_outputs, width, n_planes, slot_floats
        float *floats
    ctypedef struct sl_learner:
        sl_settings settings
        sl_state state
        sl_table table
        double *norms
        sl_drift *drift
    ctypedef struct sl_crossing:
        bint constant, permutations, has_crossed_only
        uint8_t crossed_only[256]
        uint8_t is_copy[256]
        size_t max_features, terms_length
        const uint8_t *terms
    ctypedef struct sl_scores:
        float *raw
        float *clamped
        float *shown
        uint32_t *n_features
    sl_status sl_learn(sl_learner *, const sl_crossing *, const sl_batch *, size_t *, const sl_scores *)
    sl_status sl_score(const sl_learner *, const sl_crossing *, const sl_batch *, size_t *, const sl_scores *)
    void sl_losses(const sl_settings *, const sl_batch *, const float *, float *)
    void sl_link_scores(sl_link, float *, size_t)
    sl_table sl_table_shape(size_t, size_t, size_t)
    void sl_table_fill(const sl_table *, size_t, float)
    int64_t sl_table_used(const sl_table *, const float *, uint64_t *)
    size_t sl_list_slots(const uint64_t *, size_t, size_t, uint32_t *)
    bint sl_table_copy(const sl_table *, size_t, const uint32_t *, size_t, size_t, float *, bint)
    void sl_settle(sl_learner *)
    void sl_fill_cycles(const sl_learner *)

cdef extern from "linear/pooling.h" nogil:
    void sl_hand_out(const sl_table *, float *, size_t, const uint8_t *)
    void sl_pool(const sl_table *, float **, size_t, const uint8_t *, size_t, size_t)

cdef extern from "linear/factors.h" nogil:
    ctypedef struct sl_factor_pair:
        uint8_t groups[2]
        uint32_t rank
    ctypedef struct sl_factors:
        unsigned shift
        size_t n_pairs
        const sl_factor_pair *pairs
    sl_status sl_process_factors(
        sl_learner *, bint, const sl_crossing *, const sl_factors *, uint64_t, const sl_batch *,
        size_t *, const sl_scores *,
    )


cdef class Crossing:
    cdef sl_crossing c
    cdef sl_factors factors
    cdef bytes terms, factor_pairs


cdef class Scores:
    cdef sl_scores c
    cdef readonly Batch batch
    cdef readonly size_t n_outputs
    cdef readonly size_t n_done
    cdef readonly object raw, clamped, shown, n_features


cdef class RowLearner:
    cdef size_t n_outputs
    cdef bint writable
    cdef sl_drift c_drift
    cdef bytes cycles
    cdef sl_status run(
        self, Crossing crossing, uint64_t lines_before, const sl_batch *batch, size_t *next,
        const sl_scores *scores, bint learning,
    ) noexcept nogil
    cpdef advance(self, Crossing crossing, Scores scores, size_t stop, bint learning)
    cdef process(self, Crossing crossing, Scores scores, bint learning)


cdef class Learner(RowLearner):
    cdef sl_learner c
    cdef const unsigned char[::1] memory
    cdef readonly double[::1] norms
    cdef public uint64_t turns


cdef raise_for_status(sl_status status, str where, size_t max_features)
