from libc.stdint cimport uint32_t


cdef extern from "trees/trees.h" nogil:
    enum: SL_BINS, SL_LEAF, SL_MISSING_RIGHT, SL_FIXED_SETS, SL_BY_VALUE, SL_EDGE_RUN
    ctypedef struct sl_bin_set:
        pass
    ctypedef struct sl_node:
        uint32_t left, column, test

cdef extern from "trees/losses.h" nogil:
    ctypedef enum sl_tree_loss_kind:
        pass
    ctypedef struct sl_tree_loss:
        sl_tree_loss_kind kind
        float quantile, spread


cdef int require(condition, str what) except -1
cdef int set_loss(sl_tree_loss *to, loss) except -1
