"""The lexicon of csrc/lexicon.h."""

from libc.stdint cimport uint8_t, uint32_t
from libc.stdlib cimport calloc, free

from streamlearn._core.batch cimport Batch, sl_batch
from streamlearn._core.buffer cimport sl_buffer
from streamlearn._core.encoder cimport Encoder, sl_field
from streamlearn._core.names cimport NamedBatch, sl_names
from streamlearn._core.table cimport Table, sl_column

import numpy as np


cdef extern from "lexicon.h" nogil:
    enum: SL_MAX_CROSSES, SL_AT_MISSING, SL_AT_COARSE, SL_AT_FINE
    ctypedef struct sl_entry:
        uint32_t hash, column, length, start
        double rows, sum, squares
    ctypedef struct sl_lexicon:
        sl_buffer entries, text, uses
    ctypedef struct sl_listing_rule:
        const uint8_t *terms
        size_t terms_length
        double weight
    sl_entry *sl_lexicon_entry(sl_lexicon *, uint32_t, uint32_t, const char *, size_t)
    size_t sl_list_table(
        sl_lexicon *, const sl_listing_rule *, const sl_field *, const sl_column *, size_t,
        const uint32_t *, size_t,
    )
    size_t sl_list_batch(sl_lexicon *, const sl_listing_rule *, const sl_batch *, const sl_names *)
    void sl_lexicon_free(sl_lexicon *)

MAX_CROSSES = SL_MAX_CROSSES
AT_MISSING, AT_COARSE, AT_FINE = SL_AT_MISSING, SL_AT_COARSE, SL_AT_FINE
ENTRY = np.dtype(
    [(name, "u4") for name in ("hash", "column", "length", "start")]
    + [(name, "f8") for name in ("rows", "sum", "squares")]
)
USE = np.dtype([(name, "u4") for name in ("row", "entry", "hash", "column")] + [("value", "f4")])


cdef bytes copied(const sl_buffer *buffer):
    return buffer.data[:buffer.size] if buffer.size else b""


cdef class Lexicon:
    cdef sl_lexicon c

    def __cinit__(self, entries=None, bytes text=b""):
        if entries is None:
            return
        cdef bytes raw = entries.astype(ENTRY, copy=False).tobytes()
        cdef const sl_entry *given = <const sl_entry *><const char *>raw
        cdef const char *names = text
        cdef sl_entry *entry
        for old in given[:len(entries)]:
            if <size_t>old.start + old.length > <size_t>len(text):
                raise ValueError("a name is out of range")
            entry = sl_lexicon_entry(&self.c, old.hash, old.column, names + old.start, old.length)
            if not entry:
                raise MemoryError
            entry.rows, entry.sum, entry.squares = old.rows, old.sum, old.squares

    def __dealloc__(self):
        sl_lexicon_free(&self.c)

    @property
    def n_bytes(self):
        return self.c.entries.size + self.c.text.size

    def entries(self):
        return np.frombuffer(copied(&self.c.entries), ENTRY)

    def text(self):
        return copied(&self.c.text)

    cdef listed(self, size_t n_rows):
        if self.c.entries.failed or self.c.text.failed or self.c.uses.failed:
            raise MemoryError
        return n_rows, np.frombuffer(copied(&self.c.uses), USE)

    def list_table(
        self, Encoder encoder not None, Table table not None, list indices,
        const uint32_t[::1] rows, bytes terms, double weight,
    ):
        cdef const uint32_t *chosen = table.checked(rows)
        cdef sl_listing_rule rule = sl_listing_rule(terms, len(terms), weight)
        cdef size_t f
        cdef sl_column *columns = <sl_column *>calloc(encoder.n_fields + 1, sizeof(sl_column))
        if not columns:
            raise MemoryError
        try:
            for f in range(encoder.n_fields):
                if indices[f] is not None:
                    columns[f] = table.column(indices[f])[0]
            with nogil:
                f = sl_list_table(
                    &self.c, &rule, encoder.fields, columns, encoder.n_fields, chosen, rows.shape[0]
                )
        finally:
            free(columns)
        return self.listed(f)

    def list_batch(self, Batch batch not None, bytes terms, double weight):
        cdef sl_listing_rule rule = sl_listing_rule(terms, len(terms), weight)
        cdef const sl_names *names = NULL
        cdef size_t n_rows
        if isinstance(batch, NamedBatch):
            names = &(<NamedBatch>batch).names
        with nogil:
            n_rows = sl_list_batch(&self.c, &rule, &batch.c, names)
        return self.listed(n_rows)
