# cython: show_performance_hints=False
"""The matrices of csrc/features/matrix.h."""

from cpython.buffer cimport PyBUF_SIMPLE, PyBUF_STRIDES, PyBuffer_Release, PyObject_GetBuffer

from streamlearn._core.batch cimport sl_batch_reserve, sl_batch_size

import numpy as np

from streamlearn.errors import DataError


cdef extern from "common/number.h":
    const float SL_MAX_VALUE

MAX_VALUE = SL_MAX_VALUE
cdef object contiguous = np.ascontiguousarray, ndarray = np.ndarray
cdef object FLOAT32 = np.dtype(np.float32), FLOAT64 = np.dtype(np.float64)


cdef const char *address(array) except? NULL:
    cdef Py_buffer view
    PyObject_GetBuffer(array, &view, PyBUF_SIMPLE)
    cdef const char *start = <const char *>view.buf
    PyBuffer_Release(&view)
    return start


cdef bint as_matrix_row(x, size_t width, sl_matrix *row) except -1:
    """Point `row` at x, if that is a contiguous array of so many floats and none is too large."""
    cdef Py_buffer view
    if type(x) is not ndarray or not width or not (x.dtype is FLOAT64 or x.dtype is FLOAT32):
        return False
    PyObject_GetBuffer(x, &view, PyBUF_STRIDES)
    row[0] = sl_matrix(1, width, view.buf, view.itemsize == 8, NULL, NULL)
    cdef bint fits = view.ndim == 1 and <size_t>view.shape[0] == width and view.strides[0] == view.itemsize
    fits = fits and not <size_t>view.buf & (view.itemsize - 1)
    PyBuffer_Release(&view)
    return fits and sl_first_too_large(row.values, row.is_double, width, SL_MAX_VALUE) == width


cdef class MatrixRows:
    """Rows `first` to `end` of an array or CSR matrix of floats."""

    def __cinit__(self, matrix, Py_ssize_t first, Py_ssize_t end):
        cdef size_t r
        cdef bint is_valid = True
        n_rows, self.c.width = matrix.shape
        end = min(end, n_rows)
        self.c.n_rows = max(end - first, 0)
        if isinstance(matrix, np.ndarray):
            self.values, self.n_values = contiguous(matrix[first:end]), self.c.n_rows * self.c.width
        else:
            self.starts = contiguous(matrix.indptr[first : end + 1], np.int64)
            if <size_t>len(self.starts) != self.c.n_rows + 1:
                raise DataError("this sparse matrix is not valid")
            self.c.starts = <const int64_t *>address(self.starts)
            start, stop = self.c.starts[0], self.c.starts[self.c.n_rows]
            self.values = contiguous(matrix.data[start:stop])
            self.columns = contiguous(matrix.indices[start:stop], np.int32)
            for r in range(self.c.n_rows):
                is_valid &= 0 <= self.c.starts[r] <= self.c.starts[r + 1]
            if not (is_valid and len(self.values) == len(self.columns) == stop - start):
                raise DataError("this sparse matrix is not valid")
            self.first_value, self.n_values = start, stop - start
            self.c.columns = <const int32_t *>address(self.columns) - self.first_value
        dtype = self.values.dtype
        if dtype.char not in "fd" or not dtype.isnative:
            raise TypeError("expected floats")
        self.c.is_double = dtype.char == "d"
        self.c.values = address(self.values) - self.first_value * (8 if self.c.is_double else 4)

    def features(self, uint32_t seed):
        """None if `first_too_large` would find a value."""
        cdef Batch batch = Batch()
        cdef bint fits
        if not sl_batch_reserve(&batch.c, sl_batch_size(self.c.n_rows, self.c.n_rows, self.n_values, 0)):
            raise MemoryError
        with nogil:
            fits = sl_matrix_rows(&self.c, seed, &batch.c)
        return batch if fits else None

    def first_too_large(self):
        """The row, the column and the value that cannot be a feature, if there is one."""
        cdef const void *values = address(self.values)
        cdef size_t at
        with nogil:
            at = sl_first_too_large(values, self.c.is_double, self.n_values, SL_MAX_VALUE)
        if at == self.n_values:
            return None
        if self.starts is None:
            return at // self.c.width, at % self.c.width, self.values.item(at)
        row = self.starts.searchsorted(self.first_value + at, "right") - 1
        return int(row), self.columns.item(at), self.values.item(at)
