# cython: show_performance_hints=False
"""The records of csrc/vw/vw_records.h."""

from libc.stdint cimport uint8_t, uint32_t

from streamlearn._core.buffer cimport empty_buffer, sl_buffer, taken
from streamlearn._core.linear cimport Learner, sl_table
from streamlearn._core.names cimport SlotNames, sl_slot_names


cdef extern from "vw/vw_records.h" nogil:
    ctypedef struct sl_record_layout:
        unsigned shift
        size_t number_bytes, n_floats
        uint8_t planes[6]
    ctypedef struct sl_record_names:
        const sl_slot_names *slots
        unsigned shift
        bint are_factors, marks_unnamed
    void sl_write_records(const sl_record_layout *, const sl_table *, const uint32_t *, size_t, sl_buffer *)
    bint sl_read_records(const sl_record_layout *, const sl_table *, const char *, size_t)
    void sl_print_records(const sl_record_layout *, const sl_record_names *, const char *, size_t, sl_buffer *)


cdef class Records:
    cdef sl_record_layout c
    cdef readonly size_t size

    def __init__(self, unsigned shift, size_t number_bytes, planes):
        self.c.shift, self.c.number_bytes, self.c.n_floats = shift, number_bytes, len(planes)
        self.c.planes = [*planes, *[0] * (6 - len(planes))]
        self.size = number_bytes + 4 * len(planes)

    def pack(self, Learner learner not None, const uint32_t[::1] slots):
        cdef sl_buffer out = empty_buffer()
        if slots.shape[0]:
            with nogil:
                sl_write_records(&self.c, &learner.c.table, &slots[0], slots.shape[0], &out)
        return taken(out)

    def unpack(self, Learner learner not None, bytes records not None):
        learner._require_writable()
        return sl_read_records(&self.c, &learner.c.table, records, len(records) // self.size)

    def lines(self, bytes records not None, SlotNames names, unsigned factor_shift, bint marks_unnamed):
        cdef sl_buffer out = empty_buffer()
        cdef sl_record_names naming
        naming.slots = &names.c if names is not None else NULL
        naming.shift, naming.are_factors = self.c.shift + factor_shift, factor_shift > 0
        naming.marks_unnamed = marks_unnamed
        cdef const char *start = records
        cdef size_t count = len(records) // self.size
        with nogil:
            sl_print_records(&self.c, &naming, start, count, &out)
        return taken(out)
