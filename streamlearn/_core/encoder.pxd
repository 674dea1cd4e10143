from libc.stdint cimport uint8_t, uint32_t

from streamlearn._core.batch cimport sl_batch
from streamlearn._core.table cimport sl_column


cdef extern from "features/encode.h" nogil:
    enum: SL_COARSE_EDGES, SL_FINE_EDGES, SL_MAX_NGRAMS, SL_IDF_SLOTS
    ctypedef enum sl_field_kind:
        SL_NUMERIC, SL_MIXED, SL_CATEGORICAL, SL_DATE, SL_WORDS, SL_LIST, SL_VALUES, SL_PAIRS
    ctypedef struct sl_field:
        sl_field_kind kind
        uint32_t seed, group, ngrams
        char date_order
        bint counts, folds, unpads, plain_spaces, sparse, has_coarse, has_fine
        double centre, inverse_scale, limit
        float coarse[SL_COARSE_EDGES]
        float fine[SL_FINE_EDGES]
        const uint8_t *idf
        uint32_t (*lower)(uint32_t) noexcept nogil
        size_t (*compose)(const char *, size_t, char *) noexcept nogil
    uint32_t sl_calendar_key(uint32_t, int)
    uint32_t sl_murmur(const char *, size_t, uint32_t)
    Py_ssize_t sl_encode_rows(
        const sl_field *, const sl_column *, size_t, const uint32_t *, size_t, sl_batch *, uint32_t *
    )


cdef class Encoder:
    cdef sl_field *fields
    cdef size_t n_fields
    cdef const uint8_t[::1] idf
