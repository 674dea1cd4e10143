from streamlearn._core.lock cimport LockState


cdef class Server:
    cdef object learner
    cdef readonly list labels
    cdef size_t[::1] order
    cdef double[::1] outputs
    cdef readonly dict numbers
    cdef readonly object weight_column
    cdef public bint can_learn
    cdef int score(self, x, LockState lock) except -1
    cdef int update(self, x, double label, double weight, LockState lock) except -1
