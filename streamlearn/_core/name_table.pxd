from libc.stdint cimport uint8_t, uint32_t, uint64_t

from streamlearn._core.batch cimport sl_batch
from streamlearn._core.buffer cimport sl_buffer
from streamlearn._core.encoder cimport sl_field
from streamlearn._core.table cimport sl_cell, sl_column, sl_style


cdef extern from "features/name_sampler.h" nogil:
    ctypedef struct sl_name_sampler:
        double rows, features, threshold
        size_t probe_size
        uint64_t n_drawn
        sl_buffer chosen, probe, probe_draws
    ctypedef struct sl_budget:
        double features, least_share
    double sl_name_sampler_share(const sl_name_sampler *, sl_budget, double)
    double sl_name_sampler_draw(const sl_name_sampler *, size_t)
    size_t sl_name_sampler_choose(sl_name_sampler *, double, size_t, uint32_t *)
    void sl_name_sampler_prune(sl_name_sampler *)
    void sl_name_sampler_free(sl_name_sampler *)

cdef extern from "features/name_table.h" nogil:
    enum: SL_MAX_CROSSES, SL_AT_MISSING, SL_AT_COARSE, SL_AT_FINE
    ctypedef struct sl_entry:
        uint32_t hash, column, length, start
        double rows, sum, squares
        uint32_t n_seen, last_row
    ctypedef struct sl_name_table:
        sl_buffer entries, text, uses
    ctypedef struct sl_listing_rule:
        const uint8_t *terms
        size_t terms_length
        const void *encoder
        sl_name_sampler *sampler
    ctypedef struct sl_field_cell:
        const sl_field *field
        const sl_style *style
        sl_cell cell
    sl_entry *sl_name_table_entry(sl_name_table *, uint32_t, uint32_t, const char *, size_t)
    size_t sl_list_table(
        sl_name_table *, const sl_listing_rule *, const sl_field *, const sl_column *, size_t,
        const uint32_t *, size_t,
    )
    size_t sl_list_cells(sl_name_table *, const sl_listing_rule *, const sl_field_cell *, size_t)
    size_t sl_list_batch(sl_name_table *, const sl_listing_rule *, const sl_batch *, const void *, uint32_t)
    void sl_name_table_free(sl_name_table *)


cdef class NameTable:
    cdef sl_name_table c
    cdef sl_name_sampler *chooser
    cdef sl_listing_rule rule(self, bytes terms, size_t n_rows) except *
    cdef listed(self, size_t n_rows)


cdef class NameSampler(NameTable):
    cdef sl_name_sampler sampler
    cdef sl_budget for_rows, for_matrices
    cdef size_t most_bytes
    cdef sl_buffer cells
    cdef sl_field_cell *room(self, size_t n_cells) noexcept nogil

    cdef inline bint wants_row(self, sl_budget budget) noexcept nogil:
        cdef uint32_t row
        return sl_name_sampler_choose(&self.sampler, sl_name_sampler_share(&self.sampler, budget, 0), 1, &row)

    cdef inline bint will_want_row(self) noexcept nogil:
        return sl_name_sampler_draw(&self.sampler, 0) < sl_name_sampler_share(&self.sampler, self.for_rows, 0)

    cdef inline bint has_no_room(self) noexcept nogil:
        return self.c.entries.size + self.c.text.size > self.most_bytes
