from cpython.object cimport PyObject

from streamlearn._core.table cimport sl_cell


cdef class Walker:
    cdef readonly dict places
    cdef object place_of
    cdef list order
    cdef list kept
    cdef int *order_places
    cdef int *found
    cdef sl_cell *cells
    cdef Py_ssize_t count, n_known, room, most_places
    cdef bint is_closed
    cdef readonly list unseen_keys
    cdef int walk(self, row) except -1
    cdef int walk_plain(self, dict row) except -1
    cdef int make_room(self, Py_ssize_t count) except -1


cdef bint plain_cell(PyObject *value, sl_cell *cell) noexcept
