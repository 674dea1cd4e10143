# cython: show_performance_hints=False
"""The fields of csrc/features/encode.h."""

from libc.math cimport NAN
from libc.stdlib cimport calloc, free
from libc.string cimport memcpy

from streamlearn._core.batch cimport SL_N_GROUPS, Batch
from streamlearn._core.table cimport Table

from unicodedata import normalize

import numpy as np


cdef extern from "Python.h" nogil:
    uint32_t Py_UNICODE_TOLOWER(uint32_t)  # a table look-up, which needs no GIL

IDF_SLOTS, MAX_NGRAMS = SL_IDF_SLOTS, SL_MAX_NGRAMS
CALENDAR = range(1970, 2070), range(1, 13), range(1, 32), range(7), range(24)
KINDS = {
    "numeric": SL_NUMERIC, "mixed": SL_MIXED, "categorical": SL_CATEGORICAL, "date": SL_DATE,
    "text": SL_WORDS, "list": SL_LIST, "vector": SL_VALUES, "pairs": SL_PAIRS,
}


cdef uint32_t lower(uint32_t code) noexcept nogil:
    return Py_UNICODE_TOLOWER(code)


cdef size_t compose(const char *text, size_t length, char *out) noexcept with gil:
    cdef str given = text[:length].decode("utf-8", "surrogateescape")
    cdef bytes joined = (<str>normalize("NFC", given)).encode("utf-8", "surrogateescape")
    if <size_t>len(joined) > length:
        return 0
    memcpy(out, <const char *>joined, len(joined))
    return len(joined)


def name_seed(str name):
    cdef bytes encoded = name.encode(errors="replace")
    return sl_murmur(encoded, len(encoded), 0)


def calendar_cycles(seeds):
    cdef uint32_t key
    words = []
    for seed in seeds:
        for part, values in enumerate(CALENDAR):
            words.append(len(values))
            for value in values:
                key = sl_calendar_key(part, value)
                words.append(sl_murmur(<const char *>&key, sizeof(key), seed))
    return np.array(words, np.uint32).tobytes()


cdef bint set_edges(float *edges, Py_ssize_t room, given) except -1:
    if len(given) > room:
        raise ValueError("too many bins")
    for i in range(room):
        edges[i] = given[i] if i < len(given) else NAN
    return len(given) > 0


cdef class Encoder:
    def __cinit__(self, list codings, idf):
        self.n_fields = len(codings)
        self.fields = <sl_field *>calloc(self.n_fields + 1, sizeof(sl_field))
        if not self.fields:
            raise MemoryError
        if idf is not None:
            self.idf = idf
            if len(idf) != SL_IDF_SLOTS or not np.all(idf):
                raise ValueError("the table of idf is not valid")
        groups = [coding.group for coding in codings]
        if groups != sorted(groups) or not all(0 <= group < SL_N_GROUPS for group in groups):
            raise ValueError("the groups are not valid")
        for index, coding in enumerate(codings):
            if not 1 <= coding.ngrams <= SL_MAX_NGRAMS:
                raise ValueError("the length of n-grams is not valid")
            field = &self.fields[index]
            field.kind, field.seed, field.group = KINDS[coding.kind], coding.seed, coding.group
            field.date_order = ord(coding.date_order[:1] or "\0")
            field.sparse, field.centre = coding.sparse, coding.centre
            field.inverse_scale, field.limit = 1 / coding.scale, coding.limit or float("inf")
            field.has_coarse = set_edges(field.coarse, SL_COARSE_EDGES, coding.coarse)
            field.has_fine = set_edges(field.fine, SL_FINE_EDGES, coding.fine)
            field.ngrams, field.lower, field.folds = coding.ngrams, lower, coding.folds
            field.counts, field.unpads = coding.counts, coding.unpads
            field.plain_spaces = coding.plain_spaces
            if coding.composes:
                field.compose = compose
            if idf is not None:
                field.idf = &self.idf[0]

    def __dealloc__(self):
        free(self.fields)

    def encode(self, Table table not None, list indices, const uint32_t[::1] rows):
        cdef const uint32_t *listed = table.checked(rows)
        cdef Batch batch = Batch()
        cdef uint32_t[::1] parse_errors = np.empty(rows.shape[0] + 1, np.uint32)
        cdef Py_ssize_t n_parse_errors
        cdef size_t f
        cdef sl_column *columns = <sl_column *>calloc(self.n_fields + 1, sizeof(sl_column))
        if not columns:
            raise MemoryError
        try:
            for f in range(self.n_fields):
                if indices[f] is not None:
                    columns[f] = table.column(indices[f])[0]
            with nogil:
                n_parse_errors = sl_encode_rows(
                    self.fields, columns, self.n_fields, listed, rows.shape[0], &batch.c, &parse_errors[0]
                )
        finally:
            free(columns)
        if n_parse_errors < 0:
            raise MemoryError
        return batch, parse_errors.base[:-1] if n_parse_errors else None
