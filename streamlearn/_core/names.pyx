# cython: show_performance_hints=False
"""The names of csrc/features/names.h."""

from libc.stdlib cimport calloc, free

from streamlearn._core.buffer cimport empty_buffer, taken
from streamlearn._core.linear cimport Crossing


cdef class NamedBatch(Batch):
    def __dealloc__(self):
        sl_names_free(&self.names)

    def features(self, Crossing crossing not None, size_t row):
        cdef sl_named_rows rows = sl_named_rows(&self.c, &self.names, &crossing.c)
        cdef sl_listing listing
        listing.hashes = listing.values = listing.name_ends = listing.names = empty_buffer()
        if row >= self.c.size.rows:
            raise IndexError(row)
        sl_list_features(&rows, row, &listing)
        hashes, values = taken(listing.hashes), taken(listing.values)
        ends, text = memoryview(taken(listing.name_ends)).cast("N"), taken(listing.names)
        names = [text[start:end] for start, end in zip([0, *ends], ends)]
        return names, memoryview(hashes).cast("I"), memoryview(values).cast("f")


cdef class SlotNames:
    def __cinit__(self, unsigned bits):
        self.c.n_slots = <size_t>1 << bits
        self.c.places = <size_t *>calloc(self.c.n_slots, sizeof(size_t))
        if not self.c.places:
            raise MemoryError

    def __dealloc__(self):
        free(self.c.places)
        free(self.c.text.data)

    def add(self, NamedBatch batch not None, Crossing crossing not None, size_t first, size_t end):
        cdef sl_named_rows rows = sl_named_rows(&batch.c, &batch.names, &crossing.c)
        with nogil:
            sl_name_slots(&self.c, &rows, first, min(end, batch.c.size.rows))
        if self.c.text.failed:
            raise MemoryError
