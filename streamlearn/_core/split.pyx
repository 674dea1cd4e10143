# cython: show_performance_hints=False
"""The splitters of csrc/io/split.h."""

from libc.stdint cimport uint8_t, uint32_t

from streamlearn._core.table cimport sl_span

import numpy as np


cdef extern from "io/split.h" nogil:
    enum: SL_SPLIT_PADDING
    ctypedef enum sl_fault:
        SL_WRONG_WIDTH, SL_OPEN_QUOTE, SL_NOT_JSON, SL_NOT_VW, SL_HOLE
    ctypedef struct sl_grid:
        size_t width, n_rows, n_faults, new_keys_size, new_keys_room
        sl_span *spans
        uint32_t *lines
        sl_fault fault
        uint32_t fault_line, fault_width
        char *new_keys
        bint has_exact_keys
    ctypedef struct sl_dialect:
        char separator
        bint quotes
    size_t sl_count_lines(const char *, size_t)
    size_t sl_csv_cut(const char *, size_t, sl_dialect)
    void sl_split_csv(char *, size_t, sl_dialect, const char *, sl_grid *)
    size_t sl_csv_record(char *, size_t, sl_dialect, sl_span *, size_t, size_t *)
    bint sl_split_json(char *, size_t, const char *, const sl_span *, sl_grid *)
    void sl_split_libsvm(const char *, size_t, sl_grid *)
    void sl_split_vw(const char *, size_t, char *, sl_grid *)

cdef enum:
    NEW_KEYS_ROOM = 1 << 14


def count_lines(const uint8_t[::1] text):
    cdef size_t count = 0
    if text.shape[0]:
        with nogil:
            count = sl_count_lines(<const char *>&text[0], text.shape[0])
    return count


def cut_records(const uint8_t[::1] text, str separator, bint quotes):
    cdef sl_dialect dialect = sl_dialect(ord(separator), quotes)
    cdef size_t size = 0
    if text.shape[0]:
        with nogil:
            size = sl_csv_cut(<const char *>&text[0], text.shape[0], dialect)
    return size


cdef bytearray padded(text):
    """A copy that the splitters may change and read past."""
    return bytearray().join([text, b"\n" * (1 + SL_SPLIT_PADDING)])


def records(text, str separator, bint quotes, Py_ssize_t limit, size_t most_cells):
    cdef sl_dialect dialect = sl_dialect(ord(separator), quotes)
    cdef bytearray copy = padded(text)
    cdef size_t size = len(text), at = 0, length, width, cell
    cdef size_t room = min(<size_t>copy.count(dialect.separator) + 1, most_cells)
    cdef uint32_t[:, ::1] spans = np.empty((room, 2), np.uint32)
    cdef char *start = copy
    found = []
    while at < size and len(found) < limit:
        width = sl_csv_record(
            start + at, size + 1 - at, dialect, <sl_span *>&spans[0, 0], room, &length
        )
        if not length:
            break
        cells = [
            start[at + spans[cell, 0] : at + spans[cell, 1]].decode("utf-8", "replace").strip()
            for cell in range(min(width, room))
        ]
        found.append((at, cells))
        at += length
    return found


cdef class Grid:
    cdef sl_grid c
    cdef char *start
    cdef size_t size
    cdef readonly object text, spans, lines, new_keys, features

    def __cinit__(self, text, size_t width, size_t most_rows):
        self.text = padded(text)
        self.start = self.text
        self.size = len(text) + (len(text) > 0 and text[-1] != ord("\n"))
        most_rows = min(most_rows, count_lines(text) + 1) + 1
        self.spans = np.empty(2 * most_rows * width + 2, np.uint32)
        self.lines = np.empty(most_rows, np.uint32)
        cdef uint32_t[::1] spans = self.spans, lines = self.lines
        self.c.width, self.c.spans, self.c.lines = width, <sl_span *>&spans[0], &lines[0]

    def __len__(self):
        return self.c.n_rows

    @property
    def n_faults(self):
        return self.c.n_faults

    @property
    def first_fault(self):
        if self.c.fault == SL_WRONG_WIDTH:
            return self.c.fault_line, f"expected {self.c.width} cells, found {self.c.fault_width}"
        if self.c.fault == SL_OPEN_QUOTE:
            return self.c.fault_line, "a quote opens here and never closes"
        if self.c.fault == SL_HOLE:
            return self.c.fault_line, "found NUL bytes, as a crash leaves where rows were lost"
        if self.c.fault == SL_NOT_VW:
            return self.c.fault_line, "expected at most a label, a weight and a tag, and then a bar"
        return self.c.fault_line, "expected one JSON object on the line"


def split_csv(text, str separator, bint quotes, size_t width, bytes header):
    cdef sl_dialect dialect = sl_dialect(ord(separator), quotes)
    cdef Grid grid = Grid(text, width, len(text) // width + 1)
    cdef const char *repeated = NULL
    if header:
        repeated = header
    with nogil:
        sl_split_csv(grid.start, grid.size, dialect, repeated, &grid.c)
    return grid


def split_json(text, bytes key_text, const uint32_t[:, ::1] keys, bint exact=False):
    cdef Grid grid = Grid(text, keys.shape[0], len(text))
    cdef const sl_span *spans = <const sl_span *>&keys[0, 0] if keys.shape[0] else NULL
    cdef const char *names = key_text
    cdef char[NEW_KEYS_ROOM] new_keys
    cdef bint done
    grid.c.new_keys, grid.c.new_keys_room = new_keys, NEW_KEYS_ROOM
    grid.c.has_exact_keys = exact
    with nogil:
        done = sl_split_json(grid.start, grid.size, names, spans, &grid.c)
    if not done:
        raise MemoryError
    grid.new_keys = list(dict.fromkeys(new_keys[: grid.c.new_keys_size].split(b"\0")[:-1]))
    return grid


def split_libsvm(text):
    cdef Grid grid = Grid(text, 2, len(text))
    with nogil:
        sl_split_libsvm(grid.start, grid.size, &grid.c)
    return grid


def split_vw(text):
    cdef Grid grid = Grid(text, 3, len(text))
    grid.features = bytearray(text)
    cdef char *features = grid.features
    with nogil:
        sl_split_vw(grid.start, grid.size, features, &grid.c)
    return grid
