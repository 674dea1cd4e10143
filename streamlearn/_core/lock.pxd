cdef class LockState:
    cdef public Py_ssize_t users
    cdef public bint is_changing
