from streamlearn._core.batch cimport Batch, sl_batch
from streamlearn._core.buffer cimport sl_buffer
from streamlearn._core.linear cimport sl_crossing


cdef extern from "features/names.h" nogil:
    ctypedef struct sl_names:
        pass
    ctypedef struct sl_named_rows:
        const sl_batch *batch
        const sl_names *names
        const sl_crossing *crossing
    ctypedef struct sl_listing:
        sl_buffer hashes, values, name_ends, names
    ctypedef struct sl_slot_names:
        size_t n_slots
        size_t *places
        sl_buffer text
    void sl_names_free(sl_names *)
    void sl_list_features(const sl_named_rows *, size_t, sl_listing *)
    void sl_name_slots(sl_slot_names *, const sl_named_rows *, size_t, size_t)


cdef class NamedBatch(Batch):
    cdef sl_names names


cdef class SlotNames:
    cdef sl_slot_names c
