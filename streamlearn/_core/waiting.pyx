# cython: show_performance_hints=False, boundscheck=False, wraparound=False
"""Rows that wait for their labels, by id, and the rows of a batch as bytes that can wait."""

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cpython.unicode cimport PyUnicode_DATA, PyUnicode_KIND
from libc.math cimport INFINITY, NAN, isfinite
from libc.stdint cimport uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy, memmove

from streamlearn._core.batch cimport (
    Batch, SL_N_GROUPS, sl_batch, sl_batch_reserve, sl_batch_seal, sl_batch_size, sl_row, sl_section,
)
from streamlearn._core.table cimport SL_MISSING, Table, sl_column, sl_column_cell

import numpy as np

cdef extern from "common/hash.h":
    uint32_t sl_murmur(const char *bytes, size_t length, uint32_t seed)

cdef enum:
    OVERHEAD = 448  # bytes of an entry's objects and of its place in the tables, with some to spare
    ID_BYTES = 4  # for each character, at most
    N_BUCKETS = 1 << 16  # of ids whose wait is over
    BUCKET_IDS = 8

COUNTS = "matched repeated too_late unknown defaulted dropped evicted repeated_rows without_id unusable".split()
cdef enum:
    MATCHED, REPEATED, TOO_LATE, UNKNOWN, DEFAULTED, DROPPED, EVICTED, REPEATED_ROWS, WITHOUT_ID, UNUSABLE, N_COUNTS


@cython.no_gc
@cython.final
cdef class Entry:
    """A row, what was predicted for it, and its label once that is known."""

    cdef readonly str id
    cdef readonly bytes row, served
    cdef readonly object label
    cdef readonly double weight, since
    cdef size_t size
    cdef void *older  # its neighbours while it waits, which the store's dict keeps alive
    cdef void *newer


cdef Entry new_entry(str id, bytes row, bytes served, label, double weight):
    cdef Entry entry = Entry.__new__(Entry)
    entry.id, entry.row, entry.served, entry.label = id, row, served, label
    entry.weight = weight
    return entry


@cython.final
cdef class ClosedIds:
    """The latest ids whose wait is over, which tell a late or repeated label from an unknown one.

    Each is a mark: a hash of 64 bits, of which the lowest says whether the row had a label, and the
    next is set. A bucket keeps its latest marks, newest first.
    """

    cdef uint64_t[::1] marks

    def __cinit__(self):
        self.marks = np.zeros(N_BUCKETS * BUCKET_IDS, np.uint64)

    cdef inline uint64_t *bucket(self, uint64_t mark) noexcept:
        return &self.marks[(mark >> 32) % N_BUCKETS * BUCKET_IDS]

    cdef void add(self, uint64_t mark) noexcept:
        cdef uint64_t *marks = self.bucket(mark)
        cdef int k = 0
        while k < BUCKET_IDS - 1 and marks[k] | 1 != mark | 1:
            k += 1
        memmove(marks + 1, marks, 8 * k)
        marks[0] = mark

    cdef int outcome(self, uint64_t mark) noexcept:
        cdef uint64_t *marks = self.bucket(mark)
        for k in range(<int>BUCKET_IDS):
            if marks[k] | 1 == mark | 1:
                return REPEATED if marks[k] & 1 else TOO_LATE
        return UNKNOWN


cdef inline uint64_t mark_of(str id, bint has_label) noexcept:
    cdef const char *data = <const char *>PyUnicode_DATA(id)
    cdef size_t size = len(id) * PyUnicode_KIND(id)
    cdef uint64_t high = sl_murmur(data, size, 0)
    return high << 32 | sl_murmur(data, size, high + 1) << 2 | 2 | has_label


cdef class Store:
    """The loops of `WaitingRows`, which says what they do."""

    cdef public double wait, now
    cdef public bint counts_rows
    cdef public object default
    cdef public size_t max_bytes
    cdef readonly size_t n_bytes
    cdef dict entries  # by id, in the order in which they came
    cdef void *oldest
    cdef void *newest
    cdef ClosedIds closed
    cdef list ready
    cdef unsigned long long[N_COUNTS] tally

    def __cinit__(self):
        self.entries, self.closed, self.ready, self.wait = {}, ClosedIds(), [], INFINITY

    def __len__(self):
        return len(self.entries)

    @property
    def counts(self):
        return {"waiting": len(self.entries)} | {name: self.tally[k] for k, name in enumerate(COUNTS)}

    cdef void link(self, void *older, void *newer) noexcept:
        if older:
            (<Entry>older).newer = newer
        else:
            self.oldest = newer
        if newer:
            (<Entry>newer).older = older
        else:
            self.newest = older

    cdef end_wait(self, Entry entry):
        self.link(entry.older, entry.newer)
        del self.entries[entry.id]
        self.n_bytes -= entry.size
        self.closed.add(mark_of(entry.id, entry.label is not None))
        if entry.label is None:
            entry.label = self.default
            self.tally[<int>(DROPPED if entry.label is None else DEFAULTED)] += 1
        if entry.label is not None:
            self.ready.append(entry)

    cpdef expire(self):
        cdef Entry first
        while self.oldest:
            first = <Entry>self.oldest
            if self.now - first.since <= self.wait:
                if self.n_bytes <= self.max_bytes:
                    break
                self.tally[<int>EVICTED] += 1
            self.end_wait(first)

    cdef keep(self, Entry entry, size_t served_bytes):
        entry.size = OVERHEAD + ID_BYTES * len(entry.id) + len(entry.row) + served_bytes
        self.entries[entry.id] = entry
        self.link(self.newest, <void *>entry)
        self.link(<void *>entry, NULL)
        self.n_bytes += entry.size

    cdef arrive(self, Entry entry, size_t served_bytes):
        self.now += self.counts_rows
        self.expire()
        if entry.label is not None:
            if entry.id:
                self.closed.add(mark_of(entry.id, True))
        elif entry.id in self.entries:
            self.tally[<int>REPEATED_ROWS] += 1
        elif not entry.id:
            self.tally[<int>WITHOUT_ID] += 1
        else:
            entry.since = self.now
            self.keep(entry, served_bytes)

    cdef int match(self, str id, label) except -1:
        cdef Entry entry = self.entries.get(id)
        if entry is None:
            return self.closed.outcome(mark_of(id, False))
        if entry.label is not None:
            return REPEATED
        entry.label = label
        if self.default is None:
            self.end_wait(entry)
        return MATCHED

    def add_row(self, str id not None, bytes row not None, bytes served not None, double weight):
        self.arrive(new_entry(id, row, served, None, weight), len(served))
        self.expire()

    def add_label(self, str id not None, label):
        self.expire()
        cdef int outcome = self.match(id, label)
        self.tally[outcome] += 1
        return COUNTS[outcome]

    def take_ready(self):
        ready, self.ready = self.ready, []
        return ready

    def join(self, list ids not None, list rows not None, list labels not None, const double[:] weights,
             const uint8_t[:] is_whole, size_t n_outputs):
        """Take lines of rows and of labels. Returns the entries to score or learn, in order, and
        for each the line that it is to be scored as, or -1 if it is only to be learnt."""
        cdef Py_ssize_t line, n_lines = len(ids)
        if not n_lines == len(rows) == len(labels) == len(weights) == len(is_whole):
            raise ValueError("expected an item of each kind for each line")
        cdef Py_ssize_t[::1] places = np.full(n_lines, -1, np.intp)
        cdef int outcome
        cdef Entry entry
        self.expire()
        for line in range(n_lines):
            id, label = ids[line], labels[line]
            if label is not None:
                outcome = self.match(id, label) if id else UNKNOWN
                if outcome != UNKNOWN or not is_whole[line]:
                    self.tally[outcome] += 1
                    continue
            entry = new_entry(id, rows[line], b"", label, weights[line])
            self.arrive(entry, 8 * n_outputs)
            places[line] = len(self.ready)
            self.ready.append(entry)
            self.expire()
        found, lines = np.asarray(places), np.full(len(self.ready), -1, np.intp)
        lines[found[found >= 0]] = np.flatnonzero(found >= 0)
        return self.take_ready(), lines

    def saved(self):
        cdef Entry e
        entries = [(e.id, e.row, e.served, e.label, e.weight, e.since) for e in self.entries.values()]
        marks = np.asarray(self.closed.marks)
        return entries, marks[marks > 0].tobytes(), [self.tally[k] for k in range(<int>N_COUNTS)]

    def restore(self, entries, bytes closed not None, tally):
        cdef Entry entry
        cdef const uint64_t[:] marks = np.frombuffer(closed, np.uint64)
        cdef Py_ssize_t at
        for id, row, served, label, weight, since in entries:
            entry = new_entry(id, row, served, label, weight)
            entry.since = since
            if entry.id not in self.entries:
                self.keep(entry, len(entry.served))
        for at in reversed(range(len(marks))):
            self.closed.add(marks[at])
        for k, count in zip(range(<int>N_COUNTS), tally):
            self.tally[k] = count

    def restart_waits(self):
        cdef Entry entry
        self.now = 0
        for entry in self.entries.values():
            entry.since = 0

    def count_unusable(self):
        self.tally[<int>UNUSABLE] += 1


def entry_columns(list entries not None):
    """Return their rows, their labels and their weights."""
    cdef Entry entry
    cdef double[::1] weights = np.empty(len(entries))
    cdef list rows = [], labels = []
    cdef Py_ssize_t k
    for k in range(len(entries)):
        entry = <Entry?>entries[k]
        rows.append(entry.row)
        labels.append(entry.label)
        weights[k] = entry.weight
    return rows, labels, weights.base


def exchange_served(list entries not None, const Py_ssize_t[:] lines, double[:, ::1] predictions):
    """Give scored entries their predictions, and replace the others' by those that were served.

    An output that the model did not have then is NaN.
    """
    cdef Py_ssize_t k, c, width = predictions.shape[1], known
    cdef Entry entry
    if not len(entries) == len(lines) == len(predictions):
        raise ValueError("expected a line and a prediction for each entry")
    for k in range(len(entries)):
        entry = <Entry?>entries[k]
        if lines[k] >= 0:
            entry.served = PyBytes_FromStringAndSize(<char *>&predictions[k, 0], 8 * width)
            continue
        known = min(len(entry.served) // 8, width)
        memcpy(&predictions[k, 0], PyBytes_AS_STRING(entry.served), 8 * known)
        for c in range(known, width):
            predictions[k, c] = NAN


def is_plain(x):
    """Whether x is a dict whose values MessagePack gives back as they were."""
    if type(x) is not dict:
        return False
    for value in (<dict>x).values():
        kind = type(value)
        if not (kind is float or kind is str or kind is int or kind is bool or value is None):
            return False
    return True


def by_number(dict probabilities not None, dict numbers not None, Py_ssize_t n_classes):
    """Return probabilities by label as doubles by class number, or None if a label has no number."""
    cdef bytes outputs = PyBytes_FromStringAndSize(NULL, 8 * n_classes)
    cdef double *out = <double *>PyBytes_AS_STRING(outputs)
    cdef Py_ssize_t number
    for number in range(n_classes):
        out[number] = NAN
    for label, probability in probabilities.items():
        number = numbers.get(label, -1)
        if not 0 <= number < n_classes:
            return None
        out[number] = probability
    return outputs


def filled_cells(Table table not None, columns, const uint32_t[::1] rows):
    """Return how many of these columns hold something, for each row."""
    cdef const uint32_t *listed = table.checked(rows)
    cdef const sl_column *column
    cdef uint32_t[::1] counts = np.zeros(rows.shape[0], np.uint32)
    cdef Py_ssize_t r
    for index in columns:
        column = table.column(index)
        for r in range(rows.shape[0]):
            counts[r] += sl_column_cell(column, listed[r]).kind != SL_MISSING
    return counts.base


# A packed row is this header, then its dense numbers, its sections, its hashes and its values.
cdef struct Head:
    uint32_t n_numbers, n_sections, n_features


cdef inline size_t packed_size(Head head) noexcept:
    return sizeof(Head) + 8 * (<size_t>head.n_numbers + head.n_sections + head.n_features)


def pack_rows(const double[:, ::1] numbers, Batch hashed):
    """Return the bytes of each row. It has a row of `numbers`, and may have one of `hashed`."""
    cdef Head head = Head(numbers.shape[1], 0, 0)
    cdef sl_batch *b = NULL if hashed is None else &hashed.c
    cdef sl_section section
    cdef size_t r, s, first = 0, start = 0
    cdef char *to
    cdef list rows = []
    if b and b.size.rows != <size_t>numbers.shape[0]:
        raise ValueError("expected as many rows of each kind")
    for r in range(<size_t>numbers.shape[0]):
        if b:
            first, head.n_sections = b.rows[r].section, b.rows[r + 1].section - b.rows[r].section
            start = b.sections[first].start
            head.n_features = b.sections[first + head.n_sections].start - start
        row = PyBytes_FromStringAndSize(NULL, packed_size(head))
        to = put(PyBytes_AS_STRING(row), &head, sizeof(Head))
        to = put(to, &numbers[r, 0], 8 * head.n_numbers)
        for s in range(first, first + head.n_sections):
            section = sl_section(b.sections[s].start - start, b.sections[s].group)
            to = put(to, &section, 8)
        if b:
            put(put(to, b.hashes + start, 4 * head.n_features), b.values + start, 4 * head.n_features)
        rows.append(row)
    return rows


cdef inline char *put(char *to, const void *source, size_t size) noexcept:
    if size:
        memcpy(to, source, size)
    return to + size


def unpack_rows(list rows not None, size_t width):
    """Undo `pack_rows`, for rows that are sound. Those with fewer numbers than `width` get NaN."""
    cdef double[:, ::1] numbers = np.full((len(rows), width), NAN)
    cdef Batch batch = Batch()
    cdef sl_batch *b = &batch.c
    cdef Head head
    cdef const char *at
    cdef size_t r, s
    for r in range(<size_t>len(rows)):
        at = PyBytes_AS_STRING(<bytes?>rows[r])
        memcpy(&head, at, sizeof(Head))
        if not sl_batch_reserve(b, sl_batch_size(1, head.n_sections, head.n_features, 0)):
            raise MemoryError
        put(<char *>&numbers[r, 0], at + sizeof(Head), 8 * min(head.n_numbers, width))
        at += sizeof(Head) + 8 * <size_t>head.n_numbers
        b.rows[r] = sl_row(NAN, 1, 0, 0, 0, b.size.sections, 0)
        put(<char *>(b.sections + b.size.sections), at, 8 * head.n_sections)
        for s in range(b.size.sections, b.size.sections + head.n_sections):
            b.sections[s].start += b.size.features
        at += 8 * <size_t>head.n_sections
        put(<char *>(b.hashes + b.size.features), at, 4 * head.n_features)
        put(<char *>(b.values + b.size.features), at + 4 * <size_t>head.n_features, 4 * head.n_features)
        b.size.rows += 1
        b.size.sections += head.n_sections
        b.size.features += head.n_features
    sl_batch_seal(b)
    return numbers.base, batch


def is_sound(bytes row not None):
    """Whether a packed row keeps the promises of csrc/common/batch.h, as a saved one must prove."""
    cdef const char *at = PyBytes_AS_STRING(row)
    cdef Head head
    cdef sl_section section
    cdef uint8_t[SL_N_GROUPS] is_used = [0] * 256
    cdef size_t k, least = 0
    cdef float value
    if <size_t>len(row) < sizeof(Head):
        return False
    memcpy(&head, at, sizeof(Head))
    if <size_t>len(row) != packed_size(head) or (head.n_features and not head.n_sections):
        return False
    at += sizeof(Head) + 8 * <size_t>head.n_numbers
    for k in range(head.n_sections):
        memcpy(&section, at + 8 * k, 8)
        if not least <= section.start < (head.n_features if k else min(head.n_features, 1)):
            return False
        if section.group >= SL_N_GROUPS or is_used[section.group]:
            return False
        is_used[section.group], least = True, section.start + 1
    at += 8 * <size_t>head.n_sections + 4 * <size_t>head.n_features
    for k in range(head.n_features):
        memcpy(&value, at + 4 * k, 4)
        if not isfinite(value * value):
            return False
    return True
