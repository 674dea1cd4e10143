# cython: show_performance_hints=False
"""The Batch of csrc/common/batch.h, as a Python object."""

from cpython.buffer cimport PyBuffer_FillInfo

# Fresh memory costs a page fault every 4 KB, as much as parsing it, so batches hand theirs on.
cdef enum:
    MAX_SPARES = 12
    MAX_SPARE_FEATURES = 1 << 20
cdef sl_batch spares[MAX_SPARES]
cdef int n_spares = 0


cdef class _Memory:
    """Exposes bytes of a batch, and keeps it alive meanwhile."""

    cdef Batch owner
    cdef void *start
    cdef size_t size

    def __getbuffer__(self, Py_buffer *view, int flags):
        PyBuffer_FillInfo(view, self, self.start, self.size, False, flags)


cdef class Batch:
    def __cinit__(self):
        global n_spares
        if n_spares:
            n_spares -= 1
            self.c = spares[n_spares]
        self.source = ""
        self.resize(0, 0, 0, 0)

    def __dealloc__(self):
        global n_spares
        if n_spares < MAX_SPARES and self.c.capacity.features <= MAX_SPARE_FEATURES:
            spares[n_spares] = self.c
            n_spares += 1
        else:
            sl_batch_free(&self.c)

    def __len__(self):
        return self.c.size.rows

    @property
    def size(self):
        return self.c.size.rows, self.c.size.sections, self.c.size.features, self.c.size.tag_bytes

    def resize(self, size_t rows, size_t sections, size_t features, size_t tag_bytes):
        cdef sl_batch_size size = sl_batch_size(rows, sections, features, tag_bytes)
        self.c.size = sl_batch_size(0, 0, 0, 0)
        if not sl_batch_reserve(&self.c, size):
            raise MemoryError
        self.c.size = size
        sl_batch_seal(&self.c)

    cdef memory(self, void *start, size_t size):
        cdef _Memory memory = _Memory.__new__(_Memory)
        memory.owner, memory.start, memory.size = self, start, size
        return memoryview(memory)

    def arrays(self):
        return [
            self.memory(self.c.rows, self.c.size.rows * sizeof(sl_row)),
            self.memory(self.c.sections, self.c.size.sections * sizeof(sl_section)),
            self.memory(self.c.tags, self.c.size.tag_bytes),
            self.memory(self.c.hashes, self.c.size.features * sizeof(uint32_t)),
            self.memory(self.c.values, self.c.size.features * sizeof(float)),
        ]

    def row(self, size_t index):
        if index >= self.c.size.rows:
            raise IndexError(index)
        return self.c.rows[index]

    def locate(self, size_t index):
        return f"{self.source}:{self.first_line + self.row(index)['line'] + 1}"

    def extend(self, Batch other not None, const uint32_t[::1] rows):
        cdef Py_ssize_t i
        cdef bint fitted = True
        if other is self:
            raise ValueError("a batch cannot take its own rows")
        for i in range(rows.shape[0]):
            if rows[i] >= other.c.size.rows:
                raise IndexError(rows[i])
        if rows.shape[0]:
            with nogil:
                fitted = sl_batch_take(&self.c, &other.c, &rows[0], rows.shape[0])
        if not fitted:
            raise MemoryError

    def groups(self):
        cdef uint8_t[SL_N_GROUPS] present = [0] * 256
        with nogil:
            sl_batch_groups(&self.c, present)
        return bytes([group for group in range(SL_N_GROUPS) if present[group]])

    def hold_out(self, uint64_t period, uint64_t after):
        sl_batch_hold_out(&self.c, self.lines_before, period or 1, after)

    def is_valid(self):
        cdef bint valid
        with nogil:
            valid = sl_batch_is_valid(&self.c)
        return valid

    def all_ones(self):
        cdef bint ones
        with nogil:
            ones = sl_batch_all_ones(&self.c)
        return ones

    def fill_ones(self):
        with nogil:
            sl_batch_fill_ones(&self.c)
