from libc.stdint cimport int32_t, int64_t, uint32_t

from streamlearn._core.batch cimport Batch, sl_batch


cdef extern from "features/matrix.h" nogil:
    ctypedef struct sl_matrix:
        size_t n_rows, width
        const void *values
        bint is_double
        const int32_t *columns
        const int64_t *starts
    bint sl_matrix_rows(const sl_matrix *, uint32_t, sl_batch *)
    size_t sl_first_too_large(const void *, bint, size_t, float)


cdef const char *address(array) except? NULL
cdef bint as_matrix_row(x, size_t width, sl_matrix *row) except -1


cdef class MatrixRows:
    cdef sl_matrix c
    cdef size_t first_value, n_values
    cdef object values, columns, starts
