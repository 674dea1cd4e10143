# cython: show_performance_hints=False
"""The copying of csrc/io/gather.h."""

from libc.stdint cimport uint8_t, uint32_t

import numpy as np


cdef extern from "io/gather.h" nogil:
    ctypedef struct sl_chunk:
        pass
    ctypedef struct sl_run:
        pass
    ctypedef struct sl_string:
        pass
    ctypedef enum sl_string_form:
        pass
    ctypedef struct sl_selection:
        const sl_chunk *chunks
        const sl_run *runs
        size_t n_runs
        const size_t *targets
        size_t n_rows
    void sl_gather_bits(sl_selection, size_t, uint8_t *)
    void sl_gather_items(sl_selection, size_t, char *)
    size_t sl_find_strings(sl_selection, sl_string_form, sl_string *)
    void sl_join_strings(const sl_string *, size_t, uint32_t *, char *)


cdef class Chunks:
    """Arrow arrays of one flat type. The `runs` must lie in them, and `targets` be a permutation."""

    cdef list arrays
    cdef const size_t[:, ::1] buffers, chunks

    def __cinit__(self, list arrays):
        owned = [array.buffers() for array in arrays]
        self.arrays = arrays
        bounds = [(0, 0) if b is None else (b.address, b.address + b.size) for each in owned for b in each]
        self.buffers = np.array(bounds, np.uintp)
        firsts = np.cumsum([0, *map(len, owned)]).tolist()
        starts = [<size_t>&self.buffers[first, 0] for first in firsts[:-1]]
        self.chunks = np.array([(s, a.offset) for s, a in zip(starts, arrays)], np.uintp)

    cdef sl_selection select(self, const Py_ssize_t[:, ::1] runs, const Py_ssize_t[::1] targets):
        cdef const sl_chunk *chunks = <sl_chunk *>&self.chunks[0, 0]
        return sl_selection(chunks, <sl_run *>&runs[0, 0], len(runs), <size_t *>&targets[0], len(targets))

    def bits(self, runs, targets, size_t buffer):
        cdef sl_selection chosen = self.select(runs, targets)
        cdef uint8_t[::1] flags = np.empty(chosen.n_rows, np.uint8)
        with nogil:
            sl_gather_bits(chosen, buffer, &flags[0])
        return np.packbits(flags, bitorder="little")

    def items(self, runs, targets, size_t width):
        cdef sl_selection chosen = self.select(runs, targets)
        cdef uint8_t[::1] items = np.empty(chosen.n_rows * width, np.uint8)
        with nogil:
            sl_gather_items(chosen, width, <char *>&items[0])
        return items.base

    def strings(self, runs, targets, sl_string_form form):
        """Return 32-bit offsets and the text."""
        cdef sl_selection chosen = self.select(runs, targets)
        cdef uint8_t[::1] found = np.empty(chosen.n_rows * sizeof(sl_string), np.uint8)
        cdef uint32_t[::1] offsets = np.empty(chosen.n_rows + 1, np.uint32)
        cdef size_t size
        with nogil:
            size = sl_find_strings(chosen, form, <sl_string *>&found[0])
        if size >= 1ull << 31:
            raise MemoryError("some thousand rows hold over 2 GiB of text")
        cdef uint8_t[::1] text = np.empty(size + 16, np.uint8)
        with nogil:
            sl_join_strings(<sl_string *>&found[0], chosen.n_rows, &offsets[0], <char *>&text[0])
        return offsets.base, text.base
