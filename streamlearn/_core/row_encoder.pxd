from libc.stdint cimport uint8_t, uint32_t

from streamlearn._core.batch cimport Batch, sl_batch
from streamlearn._core.cells cimport Walker
from streamlearn._core.encoder cimport sl_field
from streamlearn._core.matrix cimport sl_matrix
from streamlearn._core.table cimport sl_cell, sl_style


cdef extern from "features/row.h" nogil:
    ctypedef struct sl_running:
        double *counts
        double *means
        double *variances
        double *late_means
        double *late_variances
        double *were_outliers
        double n_rows
        bint clips, standardises, whole_cells
    ctypedef struct sl_row_encoder:
        const sl_field *fields
        size_t n_fields, n_groups
        sl_running *running
        const uint8_t *groups
        bint has_lone_groups
    ctypedef struct sl_cells:
        size_t count
        const int *places
        const sl_cell *cells
        const uint32_t *seeds
        const sl_style *styles
    ctypedef struct sl_dense_fields:
        const uint32_t *hashes
        const double *centres
        const double *inverse_scales
    Py_ssize_t sl_encode_row(const sl_row_encoder *, const sl_cells *, bint, sl_cell *, sl_batch *)
    bint sl_count_row(const sl_row_encoder *, const sl_cells *)
    bint sl_encode_dense_row(
        const sl_row_encoder *, const sl_dense_fields *, const sl_matrix *, size_t, bint, sl_batch *
    )


cdef class RowEncoder:
    cdef sl_row_encoder c
    cdef sl_running running
    cdef sl_cells row
    cdef bytes groups
    cdef bytearray fields, styles, scratch
    cdef list owners, names
    cdef object moments
    cdef readonly Walker walker
    cdef public bint hashes_unseen
    cdef int encode(self, x, bint learning, sl_batch *batch) except -1
    cdef int encode_with_unseen(self, bint learning, sl_batch *batch) except -1
    cdef int checked(self, Py_ssize_t fault, list loose_names) except -1
