# cython: show_performance_hints=False
"""The columns of csrc/io/column.h, over buffers that Python owns."""

cimport cython
from cpython.buffer cimport PyBUF_STRIDES, PyBuffer_Release, PyObject_GetBuffer
from cpython.unicode cimport PyUnicode_DecodeUTF8
from libc.stdlib cimport calloc, free
from libc.string cimport memcpy

import numpy as np

LAYOUTS = {"i4": SL_INT32S, "i8": SL_INT64S, "f4": SL_FLOAT32S, "f8": SL_FLOAT64S}
FLAGS = [(sl_flag_words[pair][0].decode(), sl_flag_words[pair][1].decode()) for pair in range(SL_N_FLAGS)]


cdef extern from "common/hash.h" nogil:
    uint32_t sl_murmur(const char *, size_t, uint32_t)


cdef const char *address(owner) except? NULL:
    cdef Py_buffer view
    PyObject_GetBuffer(owner, &view, PyBUF_STRIDES)
    cdef const char *start = <const char *>view.buf
    PyBuffer_Release(&view)
    return start


cdef class Table:
    """`originals` has, by column, the typed array of one whose cells do not say all of it."""

    def __cinit__(self, size_t width, size_t height):
        self.columns = <sl_column *>calloc(width + 1, sizeof(sl_column))
        if not self.columns:
            raise MemoryError
        self.width, self.height, self.owners = width, height, []
        self.originals = {}
        for index in range(width):
            self.columns[index].style.decimal = b"."

    def __dealloc__(self):
        free(self.columns)

    cdef sl_column *column(self, size_t index) except NULL:
        if index >= self.width:
            raise IndexError(index)
        return &self.columns[index]

    cdef const uint32_t *checked(self, const uint32_t[::1] rows) except? NULL:
        if not rows.shape[0]:
            return NULL
        cdef const uint32_t *listed = &rows[0]
        cdef uint32_t last = 0
        cdef Py_ssize_t r
        for r in range(rows.shape[0]):
            last = max(last, listed[r])
        if last >= self.height:
            raise IndexError("row out of range")
        return listed

    def widened(self, size_t width):
        cdef Table table = Table(max(width, self.width), self.height)
        memcpy(table.columns, self.columns, self.width * sizeof(sl_column))
        table.owners.append(self)
        table.originals.update(self.originals)
        return table

    def sliced(self, size_t first, size_t end):
        if not first <= end <= self.height:
            raise IndexError("rows out of range")
        cdef Table table = Table(self.width, end - first)
        cdef size_t index
        memcpy(table.columns, self.columns, self.width * sizeof(sl_column))
        for index in range(self.width):
            column = &table.columns[index]
            if column.items:
                column.items += <Py_ssize_t>first * column.stride
            if column.valid:
                column.valid += first
        table.owners.append(self)
        table.originals.update({index: array[first:end] for index, array in self.originals.items()})
        return table

    def set_spans(self, text, spans):
        cdef const char *start = address(text)
        cdef const char *items = address(spans)
        cdef size_t index, size = len(text)
        self.owners += [memoryview(text), spans]
        for index in range(self.width):
            column = &self.columns[index]
            column.layout, column.text, column.text_end = SL_SPANS, start, start + size
            column.items = items + index * sizeof(sl_span)
            column.stride = self.width * sizeof(sl_span)

    def set_strings(self, size_t index, text, offsets):
        if offsets.dtype != np.int32 or offsets.shape not in ((self.height + 1,), (self.height, 2)):
            raise ValueError("expected int32 offsets: two for each row, or one each and one more")
        offsets = np.ascontiguousarray(offsets)
        self.owners += [memoryview(text), offsets]
        column = self.column(index)
        column.layout, column.text = SL_SPANS, address(text)
        column.text_end = column.text + <size_t>memoryview(text).nbytes
        column.items, column.stride = address(offsets), offsets.ndim * sizeof(int32_t)

    @cython.boundscheck(False)
    def set_coded_strings(self, size_t index, text, const int32_t[::1] offsets, const int32_t[::1] codes):
        """The cells point into a dictionary. A code that it lacks, as a null's may be, is empty."""
        cdef int32_t[:, ::1] spans = np.empty((len(codes), 2), np.int32)
        cdef size_t r, code, n_values = len(offsets) - 1
        with nogil:
            for r in range(<size_t>codes.shape[0]):
                code = min(<size_t>codes[r], n_values)
                spans[r, 0], spans[r, 1] = offsets[code], offsets[code + (code < n_values)]
        self.set_strings(index, text, spans.base)

    def set_numbers(self, size_t index, numbers, bint seconds=False):
        if numbers.shape != (self.height,):
            raise ValueError("expected a number for each row")
        if seconds or not numbers.dtype.isnative or numbers.dtype.str[1:] not in LAYOUTS:
            numbers = numbers.astype(np.float64 if seconds or numbers.dtype.kind == "f" else np.int64)
        self.owners.append(numbers)
        column = self.column(index)
        column.layout = SL_SECONDS if seconds else LAYOUTS[numbers.dtype.str[1:]]
        column.items, column.stride = address(numbers), numbers.strides[0]

    def set_valid(self, size_t index, valid):
        valid = np.ascontiguousarray(valid, dtype=bool)
        if valid.shape != (self.height,):
            raise ValueError("expected a flag for each row")
        self.owners.append(valid)
        self.column(index).valid = <const uint8_t *>address(valid)

    def set_styles(self, const uint8_t[::1] packed):
        cdef size_t index
        if <size_t>packed.shape[0] != self.width * sizeof(sl_style):
            raise ValueError("expected a style for each column")
        for index in range(self.width):
            memcpy(&self.columns[index].style, &packed[index * sizeof(sl_style)], sizeof(sl_style))

    def set_style(self, size_t index, bytes packed not None):
        if <size_t>len(packed) != sizeof(sl_style):
            raise ValueError("expected one style")
        memcpy(&self.column(index).style, <const char *>packed, sizeof(sl_style))

    def style(self, size_t index):
        return (<const char *>&self.column(index).style)[: sizeof(sl_style)]

    def is_text(self, size_t index):
        return self.column(index).layout == SL_SPANS

    def numbers(self, const uint32_t[::1] chosen, const uint32_t[::1] rows):
        cdef size_t n_rows = rows.shape[0], n_chosen = chosen.shape[0], index, parse_errors = 0
        cdef const uint32_t *listed = self.checked(rows)
        for index in range(n_chosen):
            self.column(chosen[index])
        numbers = np.empty((n_rows, n_chosen))
        cdef double *out = <double *>address(numbers)
        if n_chosen:
            with nogil:
                parse_errors = sl_columns_numbers(self.columns, &chosen[0], n_chosen, listed, n_rows, out)
        return numbers, parse_errors

    def times(self, size_t index, const uint32_t[::1] rows):
        cdef const sl_column *column = self.column(index)
        cdef const uint32_t *listed = self.checked(rows)
        seconds = np.empty(rows.shape[0])
        cdef double *out = <double *>address(seconds)
        cdef size_t parse_errors
        with nogil:
            parse_errors = sl_column_times(column, listed, rows.shape[0], out)
        return seconds, parse_errors

    def codes(self, size_t index, const uint32_t[::1] rows):
        cdef const sl_column *column = self.column(index)
        cdef const uint32_t *listed = self.checked(rows)
        codes, firsts = np.empty(rows.shape[0], np.int32), np.empty(rows.shape[0], np.uint32)
        cdef int32_t *to_codes = <int32_t *>address(codes)
        cdef uint32_t *to_firsts = <uint32_t *>address(firsts)
        cdef Py_ssize_t count
        with nogil:
            count = sl_column_codes(column, listed, rows.shape[0], to_codes, to_firsts)
        if count < 0:
            raise MemoryError
        return codes, firsts[:count]

    def hashes(self, size_t index, const uint32_t[::1] rows):
        cdef const sl_column *column = self.column(index)
        cdef const uint32_t *listed = self.checked(rows)
        hashes = np.zeros(rows.shape[0], np.uint32)
        cdef uint32_t *out = <uint32_t *>address(hashes)
        cdef char[SL_NAME_BYTES] buffer
        cdef sl_cell name
        cdef Py_ssize_t r
        with nogil:
            for r in range(rows.shape[0]):
                name = sl_cell_name(sl_column_cell(column, listed[r]), &column.style, buffer)
                if name.kind != SL_MISSING:
                    out[r] = sl_murmur(name.text, name.length, 0)
        return hashes

    def strings(self, size_t index, const uint32_t[::1] rows, bint as_names=False):
        cdef const sl_column *column = self.column(index)
        cdef const uint32_t *listed = self.checked(rows)
        cdef char[SL_NAME_BYTES] buffer
        cdef sl_cell cell
        cdef Py_ssize_t r
        strings = []
        for r in range(rows.shape[0]):
            cell = sl_column_cell(column, listed[r])
            if as_names or cell.kind != SL_TEXT:
                cell = sl_cell_name(cell, &column.style, buffer)
            if cell.kind == SL_TEXT:
                strings.append(PyUnicode_DecodeUTF8(cell.text, cell.length, "replace"))
            else:
                strings.append("")
        return strings


cdef extern from "io/print_rows.h" nogil:
    ctypedef struct sl_printed:
        const sl_column *column
        const uint32_t *rows
    size_t sl_printed_size(const sl_printed *, size_t, size_t)
    char *sl_print_rows(char *, const sl_printed *, size_t, size_t, bint)


def print_rows(list columns, bint verbatim):
    cdef size_t width = len(columns), n_rows = len(columns[0][2]), c, size
    cdef sl_printed *printed = <sl_printed *>calloc(width, sizeof(sl_printed))
    cdef Table table
    cdef char *start
    if not printed:
        raise MemoryError
    try:
        for c, (table, index, rows) in enumerate(columns):
            if <size_t>len(rows) != n_rows:
                raise ValueError("the columns differ in length")
            printed[c] = sl_printed(table.column(index), table.checked(rows))
        room = np.empty(sl_printed_size(printed, width, n_rows), np.uint8)
        start = <char *>address(room)
        with nogil:
            size = sl_print_rows(start, printed, width, n_rows, verbatim) - start
        return start[:size]
    finally:
        free(printed)
