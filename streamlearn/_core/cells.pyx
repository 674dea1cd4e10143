# cython: show_performance_hints=False, boundscheck=False, wraparound=False
"""Python values as the cells of csrc/io/cell.h."""

from cpython.bytearray cimport PyByteArray_Resize
from cpython.dict cimport PyDict_GetItemWithError, PyDict_Next
from cpython.exc cimport PyErr_Clear
from cpython.list cimport PyList_GET_ITEM
from cpython.mem cimport PyMem_Free, PyMem_Realloc
from libc.math cimport NAN, isnan
from libc.stdint cimport int32_t
from libc.string cimport memcpy

from streamlearn._core.table cimport (
    SL_INTEGER, SL_MISSING, SL_REAL, SL_TEXT, Table, sl_integer_cell, sl_real_cell, sl_text_cell,
)

import numpy as np

from streamlearn._core.values import plain_row, plain_value


cdef extern from "Python.h":
    void __builtin_prefetch(const void *)
    PyObject *Py_True
    PyObject *Py_False
    bint PyFloat_Check(PyObject *)
    bint PyLong_CheckExact(PyObject *)
    bint PyUnicode_Check(PyObject *)
    bint PyUnicode_CheckExact(PyObject *)
    bint PyUnicode_IS_COMPACT_ASCII(PyObject *)
    double PyFloat_AS_DOUBLE(PyObject *)
    long long PyLong_AsLongLongAndOverflow(PyObject *, int *)
    const char *PyUnicode_AsUTF8AndSize(PyObject *, Py_ssize_t *)
    void *PyUnicode_DATA(PyObject *)
    Py_ssize_t PyUnicode_GET_LENGTH(PyObject *)

cdef enum:
    MAX_TEXT_BYTES = 1 << 26
    AHEAD = 16  # objects, which are fetched into the cache before their turn


cdef inline void set_cell(sl_cell *to, sl_cell cell) noexcept:
    """Copy field by field, because loading the whole struct would stall on its recent stores."""
    to.kind, to.length, to.integer = cell.kind, cell.length, cell.integer


cdef bint plain_cell(PyObject *value, sl_cell *cell) noexcept:
    """False unless `plain_value` would leave the value as it is. Runs no Python code."""
    return read_cell(value, cell)


cdef inline bint read_cell(PyObject *value, sl_cell *cell) noexcept:
    cdef const char *text
    cdef Py_ssize_t length
    cdef int overflow
    if PyUnicode_Check(value):
        if PyUnicode_IS_COMPACT_ASCII(value):
            text, length = <const char *>PyUnicode_DATA(value), PyUnicode_GET_LENGTH(value)
        else:
            text = PyUnicode_AsUTF8AndSize(value, &length)
            if not text:
                PyErr_Clear()
                return False
        set_cell(cell, sl_text_cell(text, min(length, MAX_TEXT_BYTES)))
    elif PyLong_CheckExact(value):
        set_cell(cell, sl_integer_cell(PyLong_AsLongLongAndOverflow(value, &overflow)))
        return not overflow
    elif value == <PyObject *>None:
        cell.kind = SL_MISSING
    elif PyFloat_Check(value):
        set_cell(cell, sl_real_cell(PyFloat_AS_DOUBLE(value)))
    elif value == Py_True:
        cell[0] = sl_text_cell("true", 4)
    elif value == Py_False:
        cell[0] = sl_text_cell("false", 5)
    else:
        return False
    return True


def is_missing(value):
    cdef sl_cell cell
    return plain_cell(<PyObject *>value, &cell) and cell.kind == SL_MISSING


cdef class Walker:
    """After `walk(row)`, key i of `count` has the place `found[i]` and the value `cells[i]`.

    `places` maps a key to its place, or to -1 if it is to be left out. A key that it lacks is
    looked up as `place_of(key)` spells it; failing that, it joins `unseen_keys` with its value and
    that spelling, unless the walker `is_closed`.
    Missing values are left out. The results last until Python code next runs, in any thread.
    """

    def __init__(self, dict places not None, place_of, bint is_closed=False):
        self.places, self.place_of, self.order = places, place_of, []
        self.is_closed, self.most_places = is_closed, len(places) + 10_000

    def __dealloc__(self):
        PyMem_Free(self.order_places)
        PyMem_Free(self.found)
        PyMem_Free(self.cells)

    def forget_order(self):
        """Call this when `places` has changed."""
        self.order = [None] * self.room

    cdef int make_room(self, Py_ssize_t count) except -1:
        cdef void *memory
        cdef void **arrays[3]
        arrays[:] = [<void **>&self.order_places, <void **>&self.found, <void **>&self.cells]
        for i in range(3):
            memory = PyMem_Realloc(arrays[i][0], count * sizeof(sl_cell))
            if not memory:
                raise MemoryError
            arrays[i][0] = memory
        self.order.extend([None] * (count - self.room))
        self.room = count
        return 0

    cdef int walk(self, row) except -1:
        if type(row) is dict and self.walk_plain(row):
            self.unseen_keys = None
            return 0
        cdef dict known = {}
        cdef list unseen_keys = []
        for key, value in (plain_row(row) if not is_plain_row(row) else row).items():
            if key not in self.places:
                spelt = self.place_of(key)
                place = self.places.get(spelt, -1 if self.is_closed else None)
                if place is not None and len(self.places) < self.most_places:
                    self.places[key] = place  # so that the next row is quick
                elif place is not None:
                    key = spelt
            if key in self.places:
                known[key] = value
            elif not (self.is_closed or is_missing(value)):
                unseen_keys.append((key, value, spelt))
        self.kept = [known]
        self.walk_plain(known)
        self.unseen_keys = unseen_keys or None
        return 0

    cdef int walk_plain(self, dict row) except -1:
        """Return 0 if the row needs converting in Python first.

        Most rows have the same key objects as the previous one, so their places are cached.
        """
        cdef Py_ssize_t position = 0, index = 0, count = 0, n_known = 0
        cdef PyObject *key
        cdef PyObject *value
        cdef PyObject *place
        if len(row) > self.room:
            self.make_room(2 * len(row))
        while PyDict_Next(row, &position, &key, &value):
            if key != PyList_GET_ITEM(self.order, index) or key == <PyObject *>None:
                name = str(<object>key) if type(<object>key) is int else <object>key
                if type(name) is not str:
                    return 0
                place = PyDict_GetItemWithError(self.places, name)
                if not place:
                    return 0
                self.order_places[index] = <object>place
                self.order[index] = <object>key
            if self.order_places[index] >= 0:
                __builtin_prefetch(value)  # each is an object of its own, anywhere in memory
                __builtin_prefetch(<char *>value + 56)
                self.cells[n_known].text = <char *>value
                self.found[n_known] = self.order_places[index]
                n_known += 1
            index += 1
        for index in range(n_known):
            if not read_cell(<PyObject *>self.cells[index].text, &self.cells[count]):
                return 0
            self.found[count] = self.found[index]
            count += self.cells[count].kind != SL_MISSING
        self.count, self.n_known = count, n_known
        return 1


cdef bint is_plain_row(row):
    cdef Py_ssize_t position = 0
    cdef PyObject *key
    cdef PyObject *value
    cdef sl_cell cell
    if type(row) is not dict:
        return False
    while PyDict_Next(row, &position, &key, &value):
        if not (PyUnicode_CheckExact(key) and plain_cell(value, &cell)):
            return False
    return True


def columns_of(rows, Py_ssize_t most):
    """The values under each key, with None where a row lacks it. None past `most` keys."""
    cdef dict columns = {}
    cdef Py_ssize_t index = 0, n_rows = len(rows)
    for row in rows:
        for key, value in (<dict>(row if is_plain_row(row) else plain_row(row))).items():
            column = columns.get(key)
            if column is None:
                if len(columns) == most:
                    return None
                column = columns[key] = [None] * n_rows
            (<list>column)[index] = value
        index += 1
    return columns


def plain_dicts(list names not None, list rows not None):
    """Return each row of values as a dict, or None unless all names and values are plain."""
    cdef dict blank = dict.fromkeys(names), each
    cdef list dicts = []
    cdef sl_cell cell
    cdef Py_ssize_t c
    if len(blank) < len(names) or not is_plain_row(blank):
        return None
    for row in rows:
        each = blank.copy()
        for c in range(min(len(names), len(row))):
            value = row[c]
            if not read_cell(<PyObject *>value, &cell):
                return None
            each[names[c]] = value
        dicts.append(each)
    return dicts


def factorized(list values not None):
    """Each value's code, and each code's value."""
    cdef dict known = {}
    cdef int32_t[::1] codes = np.empty(len(values), np.int32)
    for index in range(len(values)):
        code = known.get(values[index])
        codes[index] = known.setdefault(values[index], len(known)) if code is None else code
    return codes.base, list(known)


def set_only_strings(Table table not None, size_t index, values, const Py_ssize_t[::1] rows=None):
    """Fill a column from an array of ASCII strings and gaps, or from some `rows` that it has.

    Return False for anything else. Most columns of objects are such, and this visits each once.
    """
    cdef Py_ssize_t r, n_rows = len(values if rows is None else rows), used = 0, length
    cdef Py_ssize_t room = 16 * n_rows
    cdef const Py_ssize_t *listed = NULL
    if rows is not None:
        listed = &rows[0]
    if values.dtype != object or values.ndim != 1:
        return False
    cdef const char *items = <const char *><size_t>values.__array_interface__["data"][0]
    cdef Py_ssize_t stride = values.strides[0]
    cdef int32_t[::1] offsets = np.zeros(n_rows + 1, np.int32)
    cdef bytearray text = bytearray(room)
    cdef PyObject *value
    for r in range(n_rows):
        if listed:
            __builtin_prefetch(items + listed[min(r + 2 * AHEAD, n_rows - 1)] * stride)
        value = object_at(items, stride, listed, min(r + AHEAD, n_rows - 1))
        __builtin_prefetch(<char *>value + 8)
        __builtin_prefetch(<char *>value + 56)
        value = object_at(items, stride, listed, r)
        if PyUnicode_Check(value) and PyUnicode_IS_COMPACT_ASCII(value):
            length = PyUnicode_GET_LENGTH(value)
            if used + length > room:
                room = 2 * (used + length)
                if room > MAX_TEXT_BYTES:
                    return False
                PyByteArray_Resize(text, room)
            memcpy(<char *>text + used, PyUnicode_DATA(value), length)
            used += length
        elif value != <PyObject *>None and not (PyFloat_Check(value) and isnan(PyFloat_AS_DOUBLE(value))):
            return False
        offsets[r + 1] = used
    if used:
        table.set_strings(index, text, offsets.base)
    return used > 0


cdef inline PyObject *object_at(const char *items, Py_ssize_t stride, const Py_ssize_t *rows, Py_ssize_t r) noexcept:
    """Borrow the reference, because counting it would write to the object."""
    cdef PyObject *value = NULL  # copied, as a field of a record array may not be aligned
    memcpy(&value, items + (rows[r] if rows else r) * stride, sizeof(value))
    return value


def set_objects(Table table not None, size_t index, list values not None, str name):
    """Fill a column from a list, which it may change: as numbers if they all are, or as text."""
    cdef Py_ssize_t r, n_rows = len(values)
    cdef sl_cell cell
    cdef unsigned kinds = 0
    cdef bint is_exact = True, has_strings = False
    for r in range(n_rows):
        if not plain_cell(PyList_GET_ITEM(values, r), &cell):
            values[r] = plain_value(values[r], name)
            plain_cell(PyList_GET_ITEM(values, r), &cell)
        kinds |= 1 << cell.kind
        has_strings |= PyUnicode_Check(PyList_GET_ITEM(values, r))
        is_exact &= cell.kind != SL_INTEGER or -(1LL << 53) <= cell.integer <= 1LL << 53
    if kinds & 1 << SL_TEXT or not is_exact or (has_strings and kinds == 1 << SL_MISSING):
        set_text(table, index, values)
    elif kinds & ~(1 << SL_MISSING):
        set_reals(table, index, values)


cdef set_reals(Table table, size_t index, list values):
    cdef double[::1] reals = np.empty(len(values))
    cdef sl_cell cell
    for r in range(len(values)):
        plain_cell(PyList_GET_ITEM(values, r), &cell)
        if cell.kind == SL_INTEGER:  # beside NAN, which is a C float, it would be rounded to one
            reals[r] = cell.integer
        else:
            reals[r] = cell.real if cell.kind == SL_REAL else NAN
    table.set_numbers(index, reals.base)


cdef set_text(Table table, size_t index, list values):
    cdef int32_t[::1] offsets = np.zeros(len(values) + 1, np.int32)
    cdef bytearray text = bytearray(16 * len(values))
    cdef Py_ssize_t used = 0, length
    cdef sl_cell cell
    for r in range(len(values)):
        plain_cell(PyList_GET_ITEM(values, r), &cell)
        if cell.kind == SL_REAL or cell.kind == SL_INTEGER:
            values[r] = repr(cell.real if cell.kind == SL_REAL else <object>cell.integer)
            plain_cell(PyList_GET_ITEM(values, r), &cell)
        elif cell.kind == SL_MISSING and PyUnicode_Check(PyList_GET_ITEM(values, r)):
            # As in a file, the column's style says whether NA is a name.
            cell.text = PyUnicode_AsUTF8AndSize(PyList_GET_ITEM(values, r), &length)
            cell.kind, cell.length = SL_TEXT, min(length, MAX_TEXT_BYTES)
        if cell.kind == SL_TEXT:
            if used + cell.length > len(text):
                if used + cell.length >= 1 << 30:
                    raise MemoryError("some thousand rows hold over 1 GiB of text")
                PyByteArray_Resize(text, 2 * (used + cell.length))
            memcpy(<char *>text + used, cell.text, cell.length)
            used += cell.length
        offsets[r + 1] = used
    table.set_strings(index, text, offsets.base)
