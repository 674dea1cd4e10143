"""Passes points and centres to the loops of csrc/kmeans/kmeans.h."""

from cpython.buffer cimport PyBUF_C_CONTIGUOUS, PyBUF_FORMAT, PyBuffer_Release, PyObject_GetBuffer
from cpython.bytes cimport PyBytes_FromStringAndSize
from libc.math cimport NAN
from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.stdlib cimport free, malloc

from streamlearn._core.lock cimport LockState
from streamlearn._core.server cimport Server

import numpy as np

from streamlearn._core.aligned import aligned_zeros


cdef extern from "kmeans/kmeans.h" nogil:
    enum: SL_KMEANS_STRIP
    const double SL_KMEANS_MAX_VALUE
    ctypedef enum sl_points_form:
        SL_POINTS_F32, SL_POINTS_F64, SL_POINTS_SPARSE
    ctypedef struct sl_points:
        sl_points_form form
        size_t n, d
        const void *values
        const int64_t *starts
        const int32_t *columns
        bint has_missing
    ctypedef struct sl_centres:
        size_t k, d, padded_k
        bint sparse
        double *positions
        const double *scale
        double *mass
        double *absent
        double *pending
        double *pull
        const double *origin
        double *norms
        float *panel
        float *bias
    ctypedef struct sl_labelling:
        const sl_centres *centres
        const sl_points *points
        const int32_t *excluded
        int32_t *labels
        double *distances
        size_t claimed, done
    ctypedef struct sl_neighbors:
        const sl_centres *queries
        size_t count
        double *distances
        int64_t *rows
        const int64_t *visible
    ctypedef struct sl_kmeans_totals:
        uint64_t seed, n_rows
        double boost, growth, weight, cost, threshold, per_distance
        size_t n_sampled
    ctypedef struct sl_kmeans_sample:
        size_t capacity
        const double *base
        double *weights
        double *own
        int32_t *labels
        int64_t *rows
    size_t sl_kmeans_check(sl_points *, size_t)
    void sl_kmeans_index(sl_centres *, size_t)
    size_t sl_kmeans_scratch_floats(const sl_centres *)
    void sl_kmeans_label(sl_labelling *, float *)
    void sl_kmeans_await(sl_labelling *)
    void sl_kmeans_distances(const sl_centres *, const sl_points *, const int32_t *, double *)
    void sl_neighbors_offer(const sl_neighbors *, const sl_points *, int64_t, float *)
    void sl_kmeans_pull(sl_centres *, const sl_points *, const int32_t *, const double *)
    void sl_kmeans_move(sl_centres *, double)
    size_t sl_kmeans_draw(
        sl_kmeans_totals *, const sl_kmeans_sample *, size_t, const int32_t *, const double *,
        const double *, double *)
    void sl_kmeans_moments(double *, const sl_points *, const double *)

MAX_VALUE = SL_KMEANS_MAX_VALUE


cdef void *address(array, size_t count, str codes) except? NULL:
    """Where the items of a C-ordered array lie, for as long as the caller holds on to it."""
    cdef Py_buffer view
    PyObject_GetBuffer(array, &view, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT)
    cdef bint fits = <size_t>view.len == count * view.itemsize and <Py_UCS4>view.format[0] in codes
    PyBuffer_Release(&view)
    if not fits:
        raise ValueError(f"expected {count} items of type {codes}")
    return view.buf


cdef double *doubles(array, size_t count) except? NULL:
    return <double *>address(array, count, "d")


cdef int32_t *integers(array, size_t count) except? NULL:
    return <int32_t *>address(array, count, "i")


cdef work_on(sl_labelling *job, bint waits):
    if job.centres.panel == NULL:
        raise ValueError("these centres were not made for labelling")
    cdef char *scratch = <char *>malloc(64 + sl_kmeans_scratch_floats(job.centres) * sizeof(float))
    if scratch == NULL:
        raise MemoryError
    with nogil:
        sl_kmeans_label(job, <float *>(scratch + -<size_t>scratch % 64))
        free(scratch)
        if waits:
            sl_kmeans_await(job)


cdef class Points:
    cdef sl_points c
    cdef object keep, whole
    cdef readonly object first_bad

    def __init__(self, matrix):
        self.whole = matrix
        self.c.n, self.c.d = matrix.shape
        cdef size_t count = self.c.n * self.c.d, bad
        if isinstance(matrix, np.ndarray):
            self.c.form = SL_POINTS_F32 if matrix.itemsize == 4 else SL_POINTS_F64
            self.c.values = address(matrix, count, "fd")
        else:
            count = matrix.nnz
            self.keep = values, starts, columns = (
                np.ascontiguousarray(matrix.data[:count], np.float64),
                np.ascontiguousarray(matrix.indptr, np.int64),
                np.ascontiguousarray(matrix.indices[:count], np.int32),
            )
            self.c.form = SL_POINTS_SPARSE
            self.c.values = doubles(values, count)
            self.c.starts = <int64_t *>address(starts, self.c.n + 1, "lq")
            self.c.columns = integers(columns, count)
        with nogil:
            bad = sl_kmeans_check(&self.c, count)
        self.first_bad = bad if bad < count else None

    def __len__(self):
        return self.c.n

    @property
    def matrix(self):
        return self.whole

    @property
    def has_missing(self):
        return self.c.has_missing

    @property
    def sparse(self):
        return self.c.form == SL_POINTS_SPARSE

    @property
    def values_per_row(self):
        if self.c.form != SL_POINTS_SPARSE:
            return self.c.d
        return (self.c.starts[self.c.n] - self.c.starts[0]) / (self.c.n or 1)

    def part(self, size_t start, size_t stop):
        stop = min(stop, self.c.n)
        if start == 0 and stop == self.c.n:
            return self
        start = min(start, stop)
        cdef Points part = Points.__new__(Points)
        part.c, part.keep = self.c, self
        part.c.n = stop - start
        if self.c.form == SL_POINTS_SPARSE:
            part.c.starts += start
        else:
            part.c.values = <const char *>self.c.values + (
                start * self.c.d * (4 if self.c.form == SL_POINTS_F32 else 8))
        return part


cdef class Centres:
    cdef sl_centres c
    cdef object keep
    cdef readonly object positions, scale, mass, absent, pending, pull

    def __init__(self, positions, scale, bint sparse, bint can_label=True):
        self.positions, self.scale = np.array(positions, np.float64, order="C"), scale
        k, d = self.positions.shape
        padded_k = k + -k % SL_KMEANS_STRIP
        self.mass, self.pending, norms = np.zeros(k), np.zeros(k), np.zeros(k)
        self.absent, self.pull = np.zeros((k, d)), np.zeros((k, d))
        origin = np.zeros(d) if sparse else np.sort(self.positions[:: 1 + k // 16], axis=0)
        origin = origin if sparse else origin[len(origin) // 2]
        panel = aligned_zeros((padded_k * d,), np.float32) if can_label else None
        bias = np.full(padded_k, np.inf, np.float32)
        self.keep = origin, norms, panel, bias
        self.c = sl_centres(
            k, d, padded_k, sparse, doubles(self.positions, k * d), doubles(scale, d),
            doubles(self.mass, k), doubles(self.absent, k * d), doubles(self.pending, k),
            doubles(self.pull, k * d), doubles(origin, d), doubles(norms, k),
            NULL, <float *>address(bias, padded_k, "f"))
        if can_label:
            self.c.panel = <float *>address(panel, padded_k * d, "f")
        with nogil:
            for j in range(self.c.k):
                sl_kmeans_index(&self.c, j)

    def __len__(self):
        return self.c.k

    @property
    def sparse(self):
        return self.c.sparse

    cdef const sl_points *matching(self, Points points) except NULL:
        if points.c.d != self.c.d or (points.c.form == SL_POINTS_SPARSE) != self.c.sparse:
            raise ValueError("the points do not have the form of the centres")
        return &points.c

    cdef find(self, const sl_points *rows, int32_t *labels, double *distances):
        cdef sl_labelling job = sl_labelling(&self.c, rows, NULL, labels, distances, 0, 0)
        work_on(&job, False)

    def label(self, Points row not None):
        cdef int32_t label
        if row.c.n != 1:
            raise ValueError("expected one row")
        self.find(self.matching(row), &label, NULL)
        return label

    def distances(self, Points points not None, labels):
        cdef const sl_points *rows = self.matching(points)
        cdef int32_t *label = integers(labels, rows.n)
        distances = np.empty(rows.n)
        cdef double *distance = doubles(distances, rows.n)
        with nogil:
            sl_kmeans_distances(&self.c, rows, label, distance)
        return distances

    def add(self, Points points not None, labels, weights):
        cdef const sl_points *rows = self.matching(points)
        cdef int32_t *label = integers(labels, rows.n)
        cdef double *weight = doubles(weights, rows.n)
        with nogil:
            sl_kmeans_pull(&self.c, rows, label, weight)

    def move(self, double stride=1):
        with nogil:
            sl_kmeans_move(&self.c, stride)


cdef class Labelling:
    cdef sl_labelling c
    cdef object keep

    def __init__(self, Centres centres not None, Points points not None, excluded, bint measures):
        cdef size_t n = points.c.n
        labels, distances = np.empty(n, np.int32), np.empty(n if measures else 0)
        self.keep = labels, distances, centres, points, excluded
        cdef int32_t *bar = NULL if excluded is None else integers(excluded, n)
        self.c = sl_labelling(
            &centres.c, centres.matching(points), bar, integers(labels, n), NULL, 0, 0)
        if measures:
            self.c.distances = doubles(distances, n)

    def help(self):
        work_on(&self.c, False)

    def result(self):
        work_on(&self.c, True)
        return self.keep[:2]


cdef class Nearest:
    cdef sl_neighbors c
    cdef Centres queries
    cdef object keep

    def __init__(self, Centres queries not None, distances, rows, visible):
        cdef size_t k = queries.c.k, count = distances.shape[1]
        if queries.c.sparse or queries.c.panel == NULL or not count:
            raise ValueError("these centres cannot be queries")
        scratch = aligned_zeros((sl_kmeans_scratch_floats(&queries.c),), np.float32)
        self.queries, self.keep = queries, (scratch, distances, rows, visible)
        self.c = sl_neighbors(
            &queries.c, count, doubles(distances, k * count),
            <int64_t *>address(rows, k * count, "lq"), NULL)
        if visible is not None:
            self.c.visible = <int64_t *>address(visible, 2 * k, "lq")

    def offer(self, Points points not None, int64_t first_row):
        cdef const sl_points *rows = self.queries.matching(points)
        cdef float *scratch = <float *>address(self.keep[0], len(self.keep[0]), "f")
        with nogil:
            sl_neighbors_offer(&self.c, rows, first_row, scratch)


cdef class StreamTotals:
    cdef sl_kmeans_totals c
    cdef sl_kmeans_sample sample
    cdef size_t k
    cdef readonly object base, weights, own, labels, rows

    def __init__(self, fields, base, size_t capacity):
        self.c, self.base, self.k = fields, base, len(base)
        if self.c.n_sampled > capacity:
            raise ValueError("the sample is over its capacity")
        self.weights, self.labels = np.empty(capacity), np.empty(capacity, np.int32)
        self.own, self.rows = np.empty(capacity), np.empty(capacity, np.int64)
        self.sample = sl_kmeans_sample(
            capacity, doubles(base, self.k), doubles(self.weights, capacity),
            doubles(self.own, capacity), integers(self.labels, capacity),
            <int64_t *>address(self.rows, capacity, "lq"))

    def fields(self):
        return self.c

    @property
    def n_rows(self):
        return self.c.n_rows

    @property
    def n_sampled(self):
        return self.c.n_sampled

    @property
    def boost(self):
        return self.c.boost

    @property
    def weight(self):
        return self.c.weight

    @property
    def cost(self):
        return self.c.cost

    def absorb(self, Centres centres not None, Points points not None, assigned, weights, moments):
        cdef sl_points rows = centres.matching(points)[0]
        cdef const double *given = NULL if weights is None else doubles(weights, rows.n)
        cdef double *sums = NULL if moments is None else doubles(moments, 4 * rows.d)
        if centres.c.k != self.k:
            raise ValueError("the totals were made for other centres")
        cdef bytes scratch = PyBytes_FromStringAndSize(NULL, rows.n * (8 + 8 + 4))
        cdef double *weight = <double *><char *>scratch
        cdef double *distance = weight + rows.n
        cdef int32_t *label = <int32_t *>(distance + rows.n)
        if assigned is None:
            centres.find(&rows, label, distance)
        else:
            label, distance = integers(assigned[0], rows.n), doubles(assigned[1], rows.n)
        with nogil:
            rows.n = sl_kmeans_draw(&self.c, &self.sample, rows.n, label, distance, given, weight)
            sl_kmeans_pull(&centres.c, &rows, label, weight)
            if sums:
                sl_kmeans_moments(sums, &rows, weight)
        return rows.n


cdef class KMeansServer(Server):
    """One-row calls for dense rows. Rows that lead to a revision are left to Python."""

    cdef object stream
    cdef list keys, other_keys
    cdef size_t width
    cdef bint is_usable, refuses_new_keys

    def __init__(self, learner):
        super().__init__(learner)
        encoder = learner.encoder
        self.stream, self.keys, self.width = learner.stream, encoder.names, encoder.width
        self.is_usable = not (encoder.sparse or learner.matrix_width)
        self.refuses_new_keys = encoder.refuses_new_keys
        inputs = set(encoder.inputs)
        self.other_keys = [f.name for f in encoder.schema.fields if f.name not in inputs]

    cdef bytes read(self, x, sl_points *row, bint allows_new_keys):
        """Point `row` at the values of x, in the bytes that are returned. None gives up."""
        cdef size_t i, n_keys = 0, n_values = 0
        cdef bint is_dict = type(x) is dict
        if type(x) is ndarray and x.ndim == 1:
            x = x.tolist()
        if not self.is_usable or (is_dict and self.keys is None):
            return None
        if not is_dict and (type(x) not in (list, tuple) or <size_t>len(x) != self.width):
            return None
        cdef bytes memory = PyBytes_FromStringAndSize(NULL, self.width * sizeof(double))
        cdef double *values = <double *><char *>memory
        try:
            for i in range(self.width):
                value = (<dict>x).get(self.keys[i], ABSENT) if is_dict else x[i]
                n_keys += value is not ABSENT
                values[i] = NAN if value is None or value is ABSENT else value
                n_values += values[i] == values[i]
        except (TypeError, ValueError, OverflowError):
            return None
        if n_keys != <size_t>len(x) and not (allows_new_keys and n_keys == self.width):
            for key in self.other_keys:
                n_keys += key in x
            if n_keys != <size_t>len(x):
                return None
        row[0] = sl_points(SL_POINTS_F64, 1, self.width, values, NULL, NULL, False)
        return memory if n_values and sl_kmeans_check(row, self.width) == self.width else None

    def predict(self, x, LockState lock):
        cdef sl_points row
        cdef Centres centres
        memory = self.read(x, &row, True)
        if memory is None:
            return NotImplemented
        if lock is None:
            centres = self.learner.centres()
        else:
            n_rows = (<StreamTotals?>self.stream.totals).c.n_rows
            if lock.is_changing or not n_rows or self.stream.current_at != n_rows:
                return NotImplemented
            centres = self.stream.centres
        return nearest_centre(centres, &row, NULL)

    cdef int update(self, x, double label, double weight, LockState lock) except -1:
        cdef sl_points row
        cdef double distance, boosted
        memory = self.read(x, &row, not self.refuses_new_keys)
        if memory is None:
            return 0
        values = ndarray((1, self.width), float, memory)  # made first, as it may run the collector
        stream = self.stream
        cdef StreamTotals totals = stream.totals
        cdef Centres centres = stream.centres
        cdef size_t n_sampled = totals.c.n_sampled, batch_rows = stream.batch_rows
        if lock.users or not self.can_learn:
            return 0
        if n_sampled + 1 >= totals.sample.capacity or (totals.c.n_rows + 1) % batch_rows == 0:
            return 0
        moments = stream.moments
        cdef double *sums = NULL if moments is None else doubles(moments, 4 * self.width)
        cdef int32_t nearest = nearest_centre(centres, &row, &distance)
        sl_kmeans_draw(&totals.c, &totals.sample, 1, &nearest, &distance, &weight, &boosted)
        sl_kmeans_pull(&centres.c, &row, &nearest, &boosted)
        if sums:
            sl_kmeans_moments(sums, &row, &boosted)
        if totals.c.n_sampled > n_sampled:
            (<list?>stream.pieces).append(values)
        return 1


cdef object ABSENT = object(), ndarray = np.ndarray


cdef int32_t nearest_centre(Centres centres, const sl_points *row, double *distance) except -2:
    """Label one row, without letting go of the GIL."""
    cdef int32_t label
    cdef sl_labelling job = sl_labelling(&centres.c, row, NULL, &label, distance, 0, 0)
    cdef char *scratch = <char *>malloc(64 + sl_kmeans_scratch_floats(&centres.c) * sizeof(float))
    if scratch == NULL:
        raise MemoryError
    sl_kmeans_label(&job, <float *>(scratch + -<size_t>scratch % 64))
    free(scratch)
    return label
