# cython: show_performance_hints=False, boundscheck=False, wraparound=False
"""Naive Bayes on one dict at a time. A call that meets anything unusual changes nothing."""

from cpython.bytes cimport PyBytes_AS_STRING
from cpython.mem cimport PyMem_Free, PyMem_Malloc, PyMem_Realloc
from libc.math cimport NAN, exp
from libc.string cimport memcpy, memset

from streamlearn._core.batch cimport Batch, sl_batch, sl_batch_reserve, sl_batch_size
from streamlearn._core.bayes cimport *
from streamlearn._core.cells cimport Walker
from streamlearn._core.encoder cimport Encoder, sl_field
from streamlearn._core.lock cimport LockState
from streamlearn._core.name_table cimport NameSampler, sl_field_cell, sl_list_cells, sl_listing_rule
from streamlearn._core.server cimport Server
from streamlearn._core.table cimport sl_cell, sl_style

from streamlearn._core.matrix import MAX_VALUE
from streamlearn.messages import folded


cdef extern from "features/encode.h" nogil:
    enum: SL_FIXED_FEATURES
    ctypedef struct sl_out:
        uint32_t *hash
        float *value
    bint sl_cell_number(sl_cell, const sl_style *, double *)
    int sl_encode_cell(const sl_field *, sl_cell, const sl_style *, size_t, sl_batch *, sl_out *)


ctypedef struct Place:
    int number, bag  # either may be -1
    bint shares_bag
    sl_field *field
    sl_style style

cdef object max_value = MAX_VALUE


cdef void *resized(void *memory, size_t size) except NULL:
    memory = PyMem_Realloc(memory, size + 1)
    if not memory:
        raise MemoryError
    return memory


cdef class BayesServer(Server):
    cdef Statistics statistics
    cdef Walker walker
    cdef Batch batch
    cdef list encoders
    cdef dict words
    cdef set declared
    cdef Place counted  # that of any column of counts: they differ only in their seed
    cdef Place *places
    cdef double *values
    cdef sl_bayes_row row
    cdef readonly size_t n_places
    cdef size_t n_used
    cdef str only_name
    cdef public NameSampler sampler
    cdef bint is_open

    def __init__(self, Statistics statistics not None, dict words not None, set declared not None, bint is_open):
        self.words, self.declared, self.is_open = words, declared, is_open
        self.statistics, self.walker, self.batch = statistics, Walker({}, folded), Batch()
        self.encoders = []

    def follow(self, learner):
        Server.__init__(self, learner)

    def __dealloc__(self):
        PyMem_Free(self.places)
        PyMem_Free(self.values)
        PyMem_Free(self.row.ranges)

    def add(self, str name, int number, int bag, coding, bytes style):
        cdef Encoder encoder = Encoder([coding] if coding else [], None)
        cdef Place place
        place.number, place.bag, place.field = number, bag, encoder.fields
        place.shares_bag = bag >= 0 and coding.kind == "numeric"
        cdef const sl_bayes *model = &self.statistics.c
        if number >= <int>model.n_numbers or bag >= <int>model.n_bags:
            raise IndexError(name)
        memcpy(&place.style, PyBytes_AS_STRING(style), sizeof(sl_style))
        self.encoders.append(encoder if coding else None)
        self.values = <double *>resized(self.values, model.n_numbers * sizeof(double))
        self.row.ranges = <sl_range *>resized(self.row.ranges, model.n_bags * sizeof(sl_range))
        if place.shares_bag and not self.counted.field:
            self.counted = place
            memset(&self.counted.style, 0, sizeof(sl_style))
            self.counted.style.decimal = b'.'
        self.append(place, name, folded(name))
        self.walker.forget_order()

    cdef append(self, Place place, str name, str spelt):
        self.places = <Place *>resized(self.places, (self.n_places + 1) * sizeof(Place))
        self.places[self.n_places] = place
        cdef Py_ssize_t index = <Py_ssize_t>self.n_places if max(place.number, place.bag) >= 0 else -1
        self.n_places += 1
        if index >= 0:
            self.n_used, self.only_name = self.n_used + 1, name
        self.walker.places[name] = index
        self.walker.places.setdefault(spelt, index)

    def add_words(self, x):
        return self.walk(x) and self.take_unseen()

    cdef bint take_unseen(self) except -1:
        if self.counted.field == NULL or not self.walker.unseen_keys:
            return False
        for key, value, _ in self.walker.unseen_keys:
            if type(value) not in (int, float) or not 0 <= value < max_value or key in self.declared:
                return False
        for key, _, spelt in self.walker.unseen_keys:
            self.words[self.n_places] = key
            self.append(self.counted, key, spelt)
        return True

    def new_keys(self, x):
        self.walker.walk(x)
        return {key: value for key, value, _ in self.walker.unseen_keys or ()}

    cdef bint walk(self, x) except -1:
        if type(x) is str and self.n_used == 1:
            x = {self.only_name: x}
        if not self.n_used or not (type(x) is dict or hasattr(x, "keys")):
            return False
        self.walker.walk(x)
        return self.is_open or self.walker.n_known

    cdef bint encode(self) noexcept:
        """From the walker's cells to `row`. No Python code may run until that has been used."""
        cdef const sl_bayes *model = &self.statistics.c
        cdef sl_batch *batch = &self.batch.c
        cdef size_t j, start, spare = SL_FIXED_FEATURES * self.walker.count
        cdef Py_ssize_t i
        cdef int shared
        cdef const Place *place
        cdef sl_range *span
        batch.size.features = 0
        if not sl_batch_reserve(batch, sl_batch_size(0, 0, spare, 0)):
            return False
        cdef sl_out out = sl_out(batch.hashes, batch.values)
        for j in range(model.n_numbers):
            self.values[j] = NAN
        for j in range(model.n_bags):
            self.row.ranges[j] = sl_range(0, 0)
        for shared in range(2 if model.n_bags else 1):  # so that a bag's features lie together
            for i in range(self.walker.count):
                place = &self.places[self.walker.found[i]]
                if place.shares_bag != shared:
                    continue
                if place.number >= 0 and not sl_cell_number(
                    self.walker.cells[i], &place.style, &self.values[place.number]
                ):
                    if place.bag < 0:
                        return False
                    self.values[place.number] = NAN
                if shared:  # as in BayesEncoder
                    place.field.seed = 2 * self.walker.found[i]
                if place.bag >= 0:
                    span, start = &self.row.ranges[place.bag], out.hash - batch.hashes
                    if sl_encode_cell(place.field, self.walker.cells[i], &place.style, spare, batch, &out):
                        return False
                    if not (shared and span.end):
                        span.start = start
                    span.end = out.hash - batch.hashes
        self.row.numbers, self.row.hashes, self.row.values = self.values, batch.hashes, batch.values
        return not sl_bayes_check(model, &self.row)

    def takes(self, x):
        return self.walk(x) and self.encode()

    cdef int update(self, x, double label, double weight, LockState lock) except -1:
        cdef Statistics statistics = self.statistics
        if not self.walk(x) or (lock is not None and lock.users):
            return False
        if self.is_open and self.walker.unseen_keys:
            has_added = type(x) is dict and self.encode() and self.take_unseen()
            return has_added and self.update(x, label, weight, lock)
        if self.sampler is not None and self.sampler.has_no_room():
            return False
        if statistics.c.n_cells > statistics.most_cells or not self.encode():
            return False
        if not sl_bayes_learn(&statistics.c, &self.row, <size_t>label, weight):
            raise MemoryError
        statistics.is_prepared = False
        if self.sampler is not None and weight and self.sampler.wants_row(self.sampler.for_rows):
            self.name_cells()
        return True

    cdef void name_cells(self) noexcept:
        cdef sl_field_cell *cells = self.sampler.room(self.walker.count)
        cdef sl_field *fields = <sl_field *>PyMem_Malloc(self.walker.count * sizeof(sl_field))
        cdef sl_listing_rule rule = sl_listing_rule(NULL, 0, NULL, self.sampler.chooser)
        cdef const Place *place
        cdef Py_ssize_t i, n = 0
        for i in range(self.walker.count if cells and fields else 0):
            place = &self.places[self.walker.found[i]]
            if place.bag >= 0:
                fields[n] = place.field[0]
                if place.shares_bag:
                    fields[n].seed = 2 * self.walker.found[i]
                cells[n].field, cells[n].style = &fields[n], &place.style
                cells[n].cell = self.walker.cells[i]
                n += 1
        sl_list_cells(&self.sampler.c, &rule, cells, n)
        PyMem_Free(fields)

    cdef int score(self, x, LockState lock) except -1:
        cdef Statistics statistics = self.statistics
        cdef Py_ssize_t number
        if not self.walk(x) or (lock is not None and lock.is_changing) or not self.encode():
            return False
        cdef double *scores = <double *>PyMem_Malloc(statistics.c.width * sizeof(double))
        try:
            statistics.prepare()
            if not scores or not sl_bayes_score(&statistics.c, &self.row, scores):
                raise MemoryError
            sl_bayes_normalise(scores, 1, statistics.c.width)
            for number in range(self.order.shape[0]):
                self.outputs[number] = exp(scores[number])
            return True
        finally:
            PyMem_Free(scores)
