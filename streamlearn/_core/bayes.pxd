from libc.stdint cimport int64_t, uint32_t

from streamlearn._core.batch cimport sl_batch


cdef extern from "naive_bayes/bayes.h" nogil:
    const double SL_BAYES_MAX_NUMBER
    enum: SL_N_MOMENTS, SL_BAYES_LANES, SL_WHOLE
    ctypedef enum sl_likelihood:
        SL_GAUSSIAN, SL_MULTINOMIAL, SL_BERNOULLI, SL_COMPLEMENT
    ctypedef struct sl_bag:
        sl_likelihood likelihood
        int group, position
        uint32_t missing_mask, missing
        bint optional, repeats
        size_t size
        uint32_t *keys
        double *cells
        double *totals
        double *terms
    ctypedef struct sl_bayes:
        size_t width, n_numbers, stride, n_bags, n_cells
        double *weights
        double *moments
        int64_t *binary
        double *parabolas
        const double *prior
        double *log_prior
        sl_bag *bags
        uint32_t mask
        double alpha, var_smoothing, gain, growth
    ctypedef struct sl_range:
        uint32_t start, end
    ctypedef struct sl_bayes_row:
        const double *numbers
        sl_range *ranges
        const uint32_t *hashes
        const float *values
    size_t sl_bag_planes(const sl_bag *)
    ctypedef struct sl_moments:
        pass
    sl_moments sl_moments_at(const double *, size_t)
    void sl_moments_put(double *, size_t, sl_moments)
    sl_moments sl_moments_join(sl_moments, sl_moments)
    bint sl_bag_merge(sl_bayes *, sl_bag *, const uint32_t *, const double *, size_t, size_t)
    bint sl_bayes_rebuild(sl_bayes *, size_t, uint32_t)
    void sl_bag_free(sl_bag *)
    void sl_bayes_locate(const sl_bayes *, const sl_batch *, size_t, sl_bayes_row *)
    size_t sl_bayes_check(const sl_bayes *, const sl_bayes_row *)
    bint sl_bayes_learn(sl_bayes *, const sl_bayes_row *, size_t, double)
    void sl_bayes_prepare(sl_bayes *)
    void sl_bayes_normalise(double *, size_t, size_t)
    bint sl_bayes_score(const sl_bayes *, const sl_bayes_row *, double *)


cdef class Statistics:
    cdef sl_bayes c
    cdef readonly object weights, moments, binary, totals
    cdef object parabolas, terms, prior
    cdef bint is_prepared
    cdef public size_t most_cells
    cdef sl_bag *bag(self, size_t index) except NULL
    cdef void prepare(self) noexcept nogil
