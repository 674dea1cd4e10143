# cython: show_performance_hints=False
"""The table of csrc/features/name_table.h, and the sampler of csrc/features/name_sampler.h."""

from libc.stdlib cimport calloc, free

from streamlearn._core.batch cimport Batch
from streamlearn._core.encoder cimport Encoder
from streamlearn._core.names cimport NamedBatch, sl_names
from streamlearn._core.row_encoder cimport RowEncoder
from streamlearn._core.table cimport Table

import numpy as np


cdef extern from "common/buffer.h" nogil:
    char *sl_buffer_room(sl_buffer *, size_t)

MAX_CROSSES = SL_MAX_CROSSES
AT_MISSING, AT_COARSE, AT_FINE = SL_AT_MISSING, SL_AT_COARSE, SL_AT_FINE
ENTRY = np.dtype(
    [(name, "u4") for name in ("hash", "column", "length", "start")]
    + [(name, "f8") for name in ("rows", "sum", "squares")]
    + [(name, "u4") for name in ("n_seen", "last_row")]
)
USE = np.dtype([(name, "u4") for name in ("row", "entry", "hash", "column")] + [("value", "f4")])


cdef bytes copied(const sl_buffer *buffer):
    return buffer.data[:buffer.size] if buffer.size else b""


cdef class NameTable:
    def __dealloc__(self):
        sl_name_table_free(&self.c)

    def clear(self):
        sl_name_table_free(&self.c)

    def add(self, entries, bytes text):
        cdef bytes raw = entries.astype(ENTRY, copy=False).tobytes()
        cdef const sl_entry *given = <const sl_entry *><const char *>raw
        cdef const char *names = text
        cdef sl_entry *entry
        for old in given[:len(entries)]:
            if <size_t>old.start + old.length > <size_t>len(text):
                raise ValueError("a name is out of range")
            entry = sl_name_table_entry(&self.c, old.hash, old.column, names + old.start, old.length)
            if not entry:
                raise MemoryError
            entry.n_seen = min(<size_t>entry.n_seen + old.n_seen, 0xFFFFFFFFU)
            entry.rows += old.rows
            entry.sum += old.sum
            entry.squares += old.squares

    @property
    def n_bytes(self):
        return self.c.entries.size + self.c.text.size

    def entries(self, bint borrowed=False):
        if borrowed and self.c.entries.size:
            return np.frombuffer(<char[:self.c.entries.size]>self.c.entries.data, ENTRY)
        return np.frombuffer(copied(&self.c.entries), ENTRY)

    def text(self):
        return copied(&self.c.text)

    cdef sl_listing_rule rule(self, bytes terms, size_t n_rows) except *:
        if self.chooser and n_rows * sizeof(double) > self.chooser.chosen.size:
            raise ValueError("expected the rows that were chosen")
        return sl_listing_rule(terms, len(terms), NULL, self.chooser)

    cdef listed(self, size_t n_rows):
        if self.c.entries.failed or self.c.text.failed or self.c.uses.failed:
            raise MemoryError
        return n_rows, np.frombuffer(copied(&self.c.uses), USE)

    def list_table(self, encoder, Table table not None, list indices, const uint32_t[::1] rows, bytes terms):
        cdef const uint32_t *chosen = table.checked(rows)
        cdef sl_listing_rule rule = self.rule(terms, rows.shape[0])
        cdef const sl_field *fields
        cdef size_t f, n_fields
        if isinstance(encoder, RowEncoder):
            fields, n_fields = (<RowEncoder>encoder).c.fields, (<RowEncoder>encoder).c.n_fields
            rule.encoder = &(<RowEncoder>encoder).c
        else:
            fields, n_fields = (<Encoder?>encoder).fields, (<Encoder>encoder).n_fields
        cdef sl_column *columns = <sl_column *>calloc(n_fields + 1, sizeof(sl_column))
        if not columns:
            raise MemoryError
        try:
            for f in range(n_fields):
                if indices[f] is not None:
                    columns[f] = table.column(indices[f])[0]
            with nogil:
                f = sl_list_table(&self.c, &rule, fields, columns, n_fields, chosen, rows.shape[0])
        finally:
            free(columns)
        return self.listed(f)

    def list_batch(self, Batch batch not None, bytes terms):
        cdef sl_listing_rule rule = self.rule(terms, len(batch))
        cdef const sl_names *names = NULL
        cdef size_t n_rows
        if isinstance(batch, NamedBatch):
            names = &(<NamedBatch>batch).names
        with nogil:
            n_rows = sl_list_batch(&self.c, &rule, &batch.c, names, 0)
        return self.listed(n_rows)


cdef class NameSampler(NameTable):
    def __init__(self, for_rows, for_matrices, size_t probe_size, size_t most_bytes):
        self.for_rows = sl_budget(for_rows[0], for_rows[1])
        self.for_matrices = sl_budget(for_matrices[0], for_matrices[1])
        self.sampler.probe_size, self.sampler.threshold, self.most_bytes = probe_size, 1, most_bytes
        self.chooser = &self.sampler

    def __dealloc__(self):
        sl_name_sampler_free(&self.sampler)
        free(self.cells.data)

    cdef sl_field_cell *room(self, size_t n_cells) noexcept nogil:
        return <sl_field_cell *>sl_buffer_room(&self.cells, n_cells * sizeof(sl_field_cell))

    @property
    def is_full(self):
        return self.has_no_room()

    @property
    def counts(self):
        return self.sampler.rows, self.sampler.n_drawn, self.sampler.features

    @counts.setter
    def counts(self, counts):
        self.sampler.rows, self.sampler.n_drawn, self.sampler.features = counts

    def choose(self, size_t n_rows, budget, double ahead):
        cdef uint32_t[::1] rows = np.empty(n_rows + 1, np.uint32)
        cdef double share = sl_name_sampler_share(&self.sampler, sl_budget(budget[0], budget[1]), ahead)
        return rows.base[: sl_name_sampler_choose(&self.sampler, share, n_rows, &rows[0])]

    def probe(self):
        sl_name_sampler_prune(&self.sampler)
        uses, draws = copied(&self.sampler.probe), copied(&self.sampler.probe_draws)
        return np.frombuffer(uses, USE), np.frombuffer(draws)


def numbered(const uint32_t[:] words):
    cdef NameTable seen = NameTable()
    cdef Py_ssize_t[::1] numbers = np.empty(words.shape[0], np.intp)
    cdef const sl_entry *entry
    cdef Py_ssize_t i
    firsts = []
    for i in range(words.shape[0]):
        entry = sl_name_table_entry(&seen.c, words[i], 0, NULL, 0)
        if not entry:
            raise MemoryError
        numbers[i] = entry - <const sl_entry *>seen.c.entries.data
        if numbers[i] == len(firsts):
            firsts.append(i)
    return numbers.base, np.array(firsts, np.intp)
