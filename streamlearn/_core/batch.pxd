from libc.stdint cimport uint8_t, uint32_t, uint64_t


cdef extern from "common/batch.h" nogil:
    enum: SL_N_GROUPS, SL_SLACK
    ctypedef struct sl_row:
        float label, weight, base
        uint32_t line, held_out, section, tag
    ctypedef struct sl_section:
        uint32_t start, group
    ctypedef struct sl_batch_size:
        size_t rows, sections, features, tag_bytes
    ctypedef struct sl_batch:
        sl_batch_size size, capacity
        sl_row *rows
        sl_section *sections
        uint32_t *hashes
        float *values
        char *tags
    bint sl_batch_reserve(sl_batch *, sl_batch_size)
    void sl_batch_seal(sl_batch *)
    void sl_batch_free(sl_batch *)
    bint sl_batch_take(sl_batch *, const sl_batch *, const uint32_t *, size_t)
    bint sl_batch_is_valid(const sl_batch *)
    bint sl_batch_all_ones(const sl_batch *)
    void sl_batch_fill_ones(sl_batch *)
    void sl_batch_groups(const sl_batch *, uint8_t *)
    void sl_batch_hold_out(sl_batch *, uint64_t, uint64_t, uint64_t)


cdef class Batch:
    cdef sl_batch c
    cdef public str source
    cdef public uint64_t first_line, lines_before, n_lines
    cdef memory(self, void *start, size_t size)
