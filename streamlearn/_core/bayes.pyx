# cython: show_performance_hints=False, boundscheck=False
"""The statistics of csrc/naive_bayes/bayes.h. Callers must lock around every change."""

from libc.stdint cimport int32_t
from libc.stdlib cimport free, malloc, realloc
from libc.string cimport memcpy, memset

from streamlearn._core.batch cimport Batch


import numpy as np

from streamlearn._core.aligned import aligned_zeros

MAX_NUMBER, WHOLE = SL_BAYES_MAX_NUMBER, SL_WHOLE
LIKELIHOODS = {
    "gaussian": SL_GAUSSIAN, "multinomial": SL_MULTINOMIAL, "bernoulli": SL_BERNOULLI,
    "complement": SL_COMPLEMENT,
}


cdef void *address(array) except? NULL:
    cdef const unsigned char[::1] view = array.reshape(-1).view(np.uint8)
    return <void *>&view[0]


cdef grown(array, tuple shape, fill=0):
    larger = aligned_zeros(shape, array.dtype)
    larger[...] = fill
    larger[tuple(map(slice, array.shape))] = array
    return larger


cdef class _Rows:
    """A matrix of numbers and a batch of features, read a row at a time."""

    cdef const sl_bayes *model
    cdef const double[:, ::1] numbers
    cdef const sl_batch *batch
    cdef sl_bayes_row row
    cdef size_t count

    def __cinit__(self, Statistics statistics, const double[:, ::1] numbers not None, Batch batch):
        self.model, self.numbers, self.count = &statistics.c, numbers, numbers.shape[0]
        if <size_t>numbers.shape[1] != self.model.n_numbers or (
            self.model.n_bags and (batch is None or batch.c.size.rows != self.count)
        ):
            raise ValueError("the rows do not fit the model")
        self.batch = &batch.c if self.model.n_bags else NULL
        self.row.ranges = <sl_range *>malloc((self.model.n_bags + 1) * sizeof(sl_range))
        if not self.row.ranges:
            raise MemoryError

    def __dealloc__(self):
        free(self.row.ranges)

    cdef inline sl_bayes_row *at(self, size_t r) noexcept nogil:
        self.row.numbers = &self.numbers[r, 0]
        if self.batch:
            sl_bayes_locate(self.model, self.batch, r, &self.row)
        return &self.row


cdef class Statistics:
    def __cinit__(self):
        self.weights, self.totals = np.zeros(0), np.zeros((0, 0))
        self.moments, self.binary = np.zeros((0, SL_N_MOMENTS, 0)), np.zeros(0, np.int64)
        self.c.mask, self.c.gain = 0xffffffff, 1
        self.resize(1, 0, [])

    def __dealloc__(self):
        cdef size_t b
        for b in range(self.c.n_bags):
            sl_bag_free(&self.c.bags[b])
        free(self.c.bags)

    @property
    def n_cells(self):
        return self.c.n_cells

    @property
    def gain(self):
        return self.c.gain

    @gain.setter
    def gain(self, double gain):
        self.c.gain, self.is_prepared = gain, False

    @property
    def mask(self):
        return self.c.mask

    @mask.setter
    def mask(self, uint32_t mask):
        self.is_prepared = False
        if not sl_bayes_rebuild(&self.c, self.c.width, mask):
            raise MemoryError

    def configure(self, double alpha, double var_smoothing, double growth, prior):
        self.c.alpha, self.c.var_smoothing, self.c.growth = alpha, var_smoothing, growth
        prior = None if prior is None else grown(np.array(prior, float), (self.c.width,))
        self.prior, self.c.prior = prior, NULL if prior is None else <double *>address(prior)
        self.is_prepared = False

    def resize(self, size_t width, size_t n_numbers, list bags):
        cdef size_t b, n_bags = len(bags)
        cdef size_t stride = self.c.stride or <size_t>SL_BAYES_LANES
        while stride < n_numbers:
            stride += (stride // 32 + 1) * SL_BAYES_LANES
        if width < self.c.width or n_numbers < self.c.n_numbers or n_bags < self.c.n_bags:
            raise ValueError("statistics cannot shrink")
        self.is_prepared = False
        if (width, stride, n_bags) == (self.c.width, self.c.stride, self.c.n_bags):
            self.c.n_numbers = n_numbers
            return
        # All that can fail or be interrupted comes before the first change.
        weights, binary = grown(self.weights, (width,)), grown(self.binary, (stride,), 1)
        moments = grown(self.moments, (width, SL_N_MOMENTS, stride))
        totals, terms = grown(self.totals, (n_bags, width)), np.zeros((n_bags + 1, width))
        parabolas = grown(moments[:0], moments.shape)
        prior = None if self.prior is None else grown(self.prior, (width,))
        cdef sl_bag *all_bags = <sl_bag *>realloc(self.c.bags, (n_bags + 1) * sizeof(sl_bag))
        if not all_bags:
            raise MemoryError
        self.c.bags = all_bags
        for b in range(self.c.n_bags, n_bags):
            bag, given = <sl_bag *>memset(&all_bags[b], 0, sizeof(sl_bag)), bags[b]
            bag.likelihood = LIKELIHOODS[given.likelihood]
            bag.group, bag.position = given.group, given.position
            bag.missing_mask, bag.missing = given.missing_mask, given.missing
            bag.optional, bag.repeats = given.optional, given.repeats
        if width > self.c.width and not sl_bayes_rebuild(&self.c, width, self.c.mask):
            raise MemoryError
        self.c.n_numbers, self.c.stride, self.c.n_bags = n_numbers, stride, n_bags
        self.weights, self.c.weights = weights, <double *>address(weights)
        self.moments, self.c.moments = moments, <double *>address(moments)
        self.binary, self.c.binary = binary, <int64_t *>address(binary)
        self.parabolas, self.c.parabolas = parabolas, <double *>address(parabolas)
        self.prior, self.c.prior = prior, NULL if prior is None else <double *>address(prior)
        self.totals, self.terms, self.c.log_prior = totals, terms, <double *>address(terms[n_bags])
        for b in range(n_bags):
            all_bags[b].totals = <double *>address(totals[b])
            all_bags[b].terms = <double *>address(terms[b])

    cdef sl_bag *bag(self, size_t index) except NULL:
        if index >= self.c.n_bags:
            raise IndexError(index)
        return &self.c.bags[index]

    def features(self, size_t index):
        cdef sl_bag *bag = self.bag(index)
        keys = np.empty(bag.size, np.uint32)
        cells = np.empty((bag.size, sl_bag_planes(bag), self.c.width))
        if bag.size:
            memcpy(address(keys), bag.keys, keys.nbytes)
            memcpy(address(cells), bag.cells, cells.nbytes)
        return keys, cells

    def add_moments(self, size_t label, const int[::1] numbers, const double[:, ::1] moments):
        cdef size_t j, count = numbers.shape[0], stride = self.c.stride
        cdef double[:, ::1] own = self.moments[label]
        if moments.shape[0] != SL_N_MOMENTS or <size_t>moments.shape[1] != count:
            raise ValueError("the moments do not fit the numbers")
        self.is_prepared = False
        for j in range(count):
            if <size_t>numbers[j] >= self.c.n_numbers:
                raise IndexError(numbers[j])
            at = &own[0, numbers[j]]
            added = sl_moments_at(&moments[0, j], count)
            sl_moments_put(at, stride, sl_moments_join(sl_moments_at(at, stride), added))

    def add_features(self, size_t index, const uint32_t[::1] keys, const double[:, :, ::1] cells):
        cdef sl_bag *bag = self.bag(index)
        cdef size_t count = cells.shape[0], planes = cells.shape[1], width = cells.shape[2]
        if count != <size_t>keys.shape[0] or planes != sl_bag_planes(bag) or width > self.c.width:
            raise ValueError("the cells do not fit the bag")
        self.is_prepared = False
        if not sl_bag_merge(&self.c, bag, &keys[0], &cells[0, 0, 0], count, width):
            raise MemoryError

    cdef void prepare(self) noexcept nogil:
        # Readers call this with the GIL, which keeps two of them from doing it at once.
        if not self.is_prepared:
            sl_bayes_prepare(&self.c)
            self.is_prepared = True

    def check(self, numbers, batch):
        cdef _Rows rows = _Rows(self, numbers, batch)
        cdef size_t r
        cdef int64_t[::1] causes = np.empty(rows.count, np.int64)
        with nogil:
            for r in range(rows.count):
                causes[r] = sl_bayes_check(&self.c, rows.at(r))
        return causes.base

    def learn(self, numbers, batch, const int32_t[::1] labels not None,
              const double[::1] weights not None, size_t first, double[:, ::1] scores=None,
              size_t every=1):
        cdef _Rows rows = _Rows(self, numbers, batch)
        cdef size_t r = first
        cdef bint fitted = True, scoring = scores is not None
        if not len(labels) == len(weights) == len(numbers):
            raise ValueError("expected a label and a weight for each row")
        if np.max(labels, initial=0) >= self.c.width:
            raise ValueError("a label is out of range")
        if scoring and scores.base.shape != ((rows.count + every - 1) // every, self.c.width):
            raise ValueError("the scores do not fit the rows")
        with nogil:
            while r < rows.count and fitted and self.c.n_cells <= self.most_cells:
                row = rows.at(r)
                if scoring and r % every == 0:
                    self.prepare()
                    fitted = sl_bayes_score(&self.c, row, &scores[r // every, 0])
                    sl_bayes_normalise(&scores[r // every, 0], 1, self.c.width)
                if fitted and labels[r] >= 0:
                    fitted = sl_bayes_learn(&self.c, row, labels[r], weights[r])
                    self.is_prepared = False
                r += 1
        if not fitted:
            raise MemoryError
        return r

    def score(self, numbers, batch):
        cdef _Rows rows = _Rows(self, numbers, batch)
        cdef double[:, ::1] scores = np.empty((rows.count, self.c.width))
        cdef size_t r
        cdef bint fitted = True
        self.prepare()
        with nogil:
            for r in range(rows.count):
                fitted &= sl_bayes_score(&self.c, rows.at(r), &scores[r, 0])
            sl_bayes_normalise(&scores[0, 0], rows.count, self.c.width)
        if not fitted:
            raise MemoryError
        return scores.base
