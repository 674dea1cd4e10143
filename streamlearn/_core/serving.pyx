# cython: show_performance_hints=False, boundscheck=False, wraparound=False, cdivision=True
"""A linear model's calls on one row, which keep the GIL, and on matrices, which release it."""

from cpython.unicode cimport PyUnicode_AsUTF8AndSize
from libc.math cimport INFINITY, exp, fabs, isnan, sqrt
from libc.stdint cimport uint32_t

from streamlearn._core.batch cimport Batch, sl_batch, sl_batch_reserve, sl_batch_size
from streamlearn._core.encoder cimport sl_field
from streamlearn._core.intervals cimport ErrorModel, sl_note_error
from streamlearn._core.lock cimport LockState
from streamlearn._core.name_table cimport (
    NameSampler, sl_field_cell, sl_list_batch, sl_list_cells, sl_listing_rule,
)
from streamlearn._core.linear cimport (
    Crossing, RowLearner, Scores, SL_MAX_ROW_FEATURES, raise_for_status, sl_scores, sl_status,
)
from streamlearn._core.matrix cimport MatrixRows, as_matrix_row, sl_matrix, sl_matrix_rows
from streamlearn._core.names cimport NamedBatch
from streamlearn._core.row_encoder cimport (
    RowEncoder, sl_cells, sl_count_row, sl_dense_fields, sl_encode_dense_row, sl_encode_row,
)
from streamlearn._core.server cimport Server
from streamlearn._core.table cimport sl_cell, sl_real_cell
from streamlearn._core.text cimport sl_parse_text, sl_text_options, sl_text_report

import numpy as np


cdef extern from "linear/outputs.h" nogil:
    ctypedef struct sl_moments:
        double count, mean, variance
    void sl_probabilities(const float *, size_t, size_t, size_t, bint, double *)
    float sl_running_label(sl_moments *, double, bint)
    double sl_matrix_value(const void *, bint, size_t)

cdef enum:
    STEP_VALUES = 1 << 13  # of a matrix at a time, so that their features stay in the cache
    DENSE_STEP_VALUES = 1 << 11  # in its first level, since few slots need no prefetching
    NO_MEMORY = -1
    PARSE_ERROR = -2
    QUICK_LINE = 1 << 20  # bytes

cdef sl_text_options plain_text  # all zero, as it never reads a label


def probabilities(const float[::1] scores, size_t n_outputs, size_t n_classes, bint softmax):
    cdef size_t n_rows = scores.shape[0] // n_outputs
    cdef double[:, ::1] out = np.empty((n_rows, n_classes))
    if n_outputs > 1 and n_outputs > n_classes:
        raise ValueError("there are more outputs than classes")
    with nogil:
        sl_probabilities(&scores[0], n_rows, n_outputs, n_classes, softmax, &out[0, 0])
    return out.base


cdef inline void empty(sl_batch *batch) noexcept nogil:
    batch.size = sl_batch_size(0, 0, 0, 0)


cdef bint parse_features(str line, sl_batch *batch) except -1:
    """Those of a VW line. False for any that `split_line` might refuse, which then has its say."""
    cdef Py_ssize_t length, bar = 0, gaps = 0
    try:
        text = PyUnicode_AsUTF8AndSize(line, &length)
    except UnicodeEncodeError:
        return False
    while bar < length and text[bar] != c"|":
        gaps += not c" " < <unsigned char>text[bar] < 128
        bar += 1
    if bar == length or gaps > 2 or length > QUICK_LINE:  # a label, a weight and a tag have two
        return False
    empty(batch)
    cdef sl_text_report report = sl_parse_text(&plain_text, text + bar, length - bar, batch, NULL)
    return not report.status and report.lines == batch.size.rows == 1


cdef class Labeller:
    """Turns a class's number or a value into the label and weight that the engine takes."""

    cdef size_t n_classes
    cdef double[::1] counts, by_class, moments
    cdef bint is_balanced, has_weights, is_softmax, is_count, is_running
    cdef double centre, scale

    @staticmethod
    def classes(double[::1] counts, by_class, bint is_balanced, bint is_softmax):
        cdef Labeller self = Labeller()
        self.n_classes, self.counts, self.is_balanced = counts.shape[0], counts, is_balanced
        self.is_softmax = is_softmax
        if by_class is not None:
            self.by_class, self.has_weights = by_class, True
        return self

    @staticmethod
    def quantity(double centre, double scale, bint is_count, moments):
        cdef Labeller self = Labeller()
        self.centre, self.scale, self.is_count = centre, scale, is_count
        if moments is not None:
            self.moments, self.is_running = moments, True
        return self

    cdef inline bint takes(self, double y) noexcept nogil:
        if self.n_classes:
            return 0 <= y < self.n_classes
        if self.is_count and y < 0:
            return False
        return fabs(y) < 1e150 if self.is_running else fabs(y - self.centre) <= 1e15 * self.scale

    cdef inline void label(self, sl_batch *batch, size_t r, double y, double weight) noexcept nogil:
        cdef size_t c, n_seen = 0
        cdef double total = 0
        if self.is_running:
            y = sl_running_label(<sl_moments *>&self.moments[0], y, self.is_count)
        elif not self.n_classes:
            y = (y - self.centre) / self.scale
        else:
            self.counts[<size_t>y] += weight
            if self.has_weights:
                weight *= self.by_class[<size_t>y]
            elif self.is_balanced and weight:
                for c in range(self.n_classes):
                    total += self.counts[c]
                    n_seen += self.counts[c] > 0
                weight *= total / n_seen / self.counts[<size_t>y]
            y = y if self.n_classes > 2 else 2 * y - 1
        batch.rows[r].label, batch.rows[r].weight = y, weight

    cdef inline double value(self, double score) noexcept nogil:
        if self.is_count:
            return exp(score) * ((self.moments[1] or 1e-9) if self.is_running else self.scale)
        if self.is_running:
            return self.moments[1] + score * (sqrt(self.moments[2]) or 1)
        return self.centre + score * self.scale


cdef class HashedServer(Server):
    """Serves any learner whose maths is a `RowLearner` of hashed features."""

    cdef RowLearner engine
    cdef Crossing crossing
    cdef RowEncoder encoder
    cdef Labeller target
    cdef ErrorModel errors
    cdef Batch batch
    cdef Scores scores
    cdef bint is_dense
    cdef readonly bint takes_matrices
    cdef int[::1] places
    cdef bytearray row_cells  # one for each column of a matrix, and then one for each field
    cdef uint32_t[::1] hashes
    cdef double[:, ::1] constants
    cdef sl_dense_fields dense
    cdef uint32_t seed
    cdef NameSampler sampler
    cdef bytes terms
    cdef sl_listing_rule rule

    def __init__(self, learner, RowLearner engine, Crossing crossing, RowEncoder encoder, Labeller target):
        super().__init__(learner)
        self.engine, self.crossing, self.encoder, self.target = engine, crossing, encoder, target
        self.errors = learner.intervals
        self.batch = Batch()
        self.batch.resize(1, 0, 0, 0)
        self.scores, self.places = Scores(self.batch, engine.n_outputs), None

    def keep_names(self, NameSampler sampler not None, bytes terms not None):
        self.sampler, self.terms, self.rule = sampler, terms, sampler.rule(terms, 0)
        self.rule.encoder = NULL if self.encoder is None else &self.encoder.c

    @property
    def wants_names(self):
        return self.sampler is not None and self.sampler.will_want_row()

    cdef void name_cells(self, const sl_cells *row, sl_cell *by_field) noexcept nogil:
        """Unless the encoder is a running one, it has laid the cells out `by_field`."""
        cdef bint is_running = self.encoder.c.running != NULL
        cdef size_t k, n = 0, count = row.count if is_running else self.encoder.c.n_fields
        cdef sl_field_cell *cells = self.sampler.room(count)
        cdef int f
        for k in range(count if cells else 0):
            f = row.places[k] if is_running else <int>k
            if f >= 0:
                cells[n].field, cells[n].style = &self.encoder.c.fields[f], &row.styles[f]
                cells[n].cell = row.cells[k] if is_running else by_field[k]
                n += 1
        sl_list_cells(&self.sampler.c, &self.rule, cells, n)

    cdef void name_matrix_row(self, const sl_matrix *m, size_t r, sl_cell *cells, sl_batch *batch) noexcept nogil:
        cdef sl_cells row
        empty(batch)
        if self.places is None:
            if not self.encode_features(m[0], r, 1, batch):
                sl_list_batch(&self.sampler.c, &self.rule, batch, NULL, self.seed)
            return
        row = self.matrix_cells(m, r, cells)
        if not sl_encode_row(&self.encoder.c, &row, False, cells + m.width, batch):
            self.name_cells(&row, cells + m.width)

    def take_matrices(self, places, uint32_t seed):
        """Column c is the field places[c]; or, with no places, the feature seed + c."""
        self.seed, self.places, self.takes_matrices = seed, places, True
        if places is None:
            return
        cdef const sl_field *field
        self.row_cells = bytearray((len(places) + self.encoder.c.n_fields) * sizeof(sl_cell))
        self.hashes, self.constants = np.empty(len(places), np.uint32), np.empty((2, len(places)))
        self.dense = sl_dense_fields(&self.hashes[0], &self.constants[0, 0], &self.constants[1, 0])
        self.is_dense = True
        for c in range(len(places)):
            field = &self.encoder.c.fields[self.places[c]]
            self.hashes[c] = field.seed
            self.constants[0, c], self.constants[1, c] = field.centre, field.inverse_scale
            if field.group or field.has_coarse or field.has_fine or field.limit < INFINITY:
                self.is_dense = False
            if self.encoder.c.running != NULL and self.places[c] != c:
                self.is_dense = False

    cdef inline sl_batch *features(self, x, bint learning, LockState lock) except? NULL:
        """NULL if the call cannot go ahead. No other thread runs after this."""
        cdef bint is_locked = lock is None
        if type(x) is str and self.encoder is None and not (learning or (not is_locked and lock.is_changing)):
            return &self.batch.c if parse_features(x, &self.batch.c) else NULL
        cdef sl_matrix row
        if not learning and self.places is not None and as_matrix_row(x, self.places.shape[0], &row):
            return self.matrix_row(&row) if is_locked or not lock.is_changing else NULL
        cdef bint is_hashed = type(x) is Batch or type(x) is NamedBatch
        if not is_hashed:
            if self.encoder is None or not (is_locked or isinstance(x, dict)):
                return NULL
            self.encoder.walker.walk(x)
            # Once Python has looked at them, keys that are still unseen_keys hold nothing.
            if learning and not is_locked and self.encoder.walker.unseen_keys is not None:
                if not self.encoder.hashes_unseen:
                    return NULL
        if not is_locked and (lock.users if learning else lock.is_changing):
            return NULL
        if is_hashed:
            return &(<Batch>x).c if len(x) == 1 else NULL
        empty(&self.batch.c)
        self.encoder.encode(x, learning, &self.batch.c)
        return &self.batch.c

    cdef sl_batch *matrix_row(self, const sl_matrix *row) noexcept:
        empty(&self.batch.c)
        cdef int fault = self.encode_fields(row, 0, 1, False, <sl_cell *><char *>self.row_cells, &self.batch.c)
        return NULL if fault else &self.batch.c

    cdef inline void note_errors(self, const sl_batch *batch, size_t n_rows, const float *scores) noexcept nogil:
        cdef size_t r
        for r in range(n_rows if self.errors is not None else 0):
            sl_note_error(&self.errors.c, batch, r, exp(scores[r]) if self.target.is_count else scores[r], False)

    cdef int score(self, x, LockState lock) except -1:
        cdef sl_batch *batch = self.features(x, False, lock)
        cdef size_t done = 0
        if not batch:
            return 0
        check(self.engine.run(self.crossing, 0, batch, &done, &self.scores.c, False))
        if self.target.n_classes:
            sl_probabilities(
                self.scores.c.raw, 1, self.scores.n_outputs, self.target.n_classes, self.target.is_softmax,
                &self.outputs[0],
            )
        else:
            self.outputs[0] = self.target.value(self.scores.c.raw[0])
        return 1

    cdef int update(self, x, double label, double importance, LockState lock) except -1:
        cdef size_t done = 0
        if not (self.target.takes(label) and self.engine.writable):
            return 0
        cdef sl_batch *batch = self.features(x, True, lock)
        if not batch or not self.can_learn:
            return 0
        if self.sampler is not None and self.sampler.has_no_room() and lock is not None:
            return 0
        if not importance:  # so that it stays out of the running moments too
            return 1
        cdef sl_moments moments
        if self.target.is_running:
            moments = (<sl_moments *>&self.target.moments[0])[0]
        cdef double count = self.target.counts[<size_t>label] if self.target.n_classes else 0
        self.target.label(batch, 0, label, importance)
        cdef sl_status status = self.engine.run(self.crossing, 0, batch, &done, &self.scores.c, True)
        if status and self.target.is_running:
            (<sl_moments *>&self.target.moments[0])[0] = moments
        elif status and self.target.n_classes:
            self.target.counts[<size_t>label] = count
        check(status)
        self.note_errors(batch, 1, self.scores.c.raw)
        if batch == &self.batch.c:
            sl_count_row(&self.encoder.c, &self.encoder.row)
        if self.sampler is not None and self.sampler.wants_row(self.sampler.for_rows):
            if batch == &self.batch.c:
                self.name_cells(&self.encoder.row, <sl_cell *><char *>self.encoder.scratch)
            elif type(x) is NamedBatch:
                sl_list_batch(&self.sampler.c, &self.rule, batch, &(<NamedBatch>x).names, 0)
            elif not (<Batch>x).n_lines:  # or it is text, whose names were not kept
                sl_list_batch(&self.sampler.c, &self.rule, batch, NULL, self.seed)
        self.learner.rows_learnt += 1
        return 1

    def learn_batch(self, Batch batch not None, const double[:] labels, const double[:] weights):
        """The labels are usable, or NaN."""
        cdef size_t r, done = 0
        cdef Scores scores = Scores(batch, self.scores.n_outputs)
        if not len(batch) == len(labels) == len(weights):
            raise ValueError("expected a label and a weight for each row")
        for r in range(batch.c.size.rows):
            if self.target.takes(labels[r]):
                self.target.label(&batch.c, r, labels[r], weights[r])
        self.learner.rows_learnt += len(batch)
        self.engine.learn(self.crossing, scores)
        self.note_errors(&batch.c, batch.c.size.rows, scores.c.raw)

    def process_matrix(self, MatrixRows rows not None, const double[:] labels=None, const double[:] weights=None):
        """Scores, or with usable labels, learns. `rows` has no value that is too large."""
        cdef bint learning = labels is not None, by_place = self.places is not None
        cdef size_t n_rows = rows.c.n_rows, n_outputs = self.scores.n_outputs, first = 0, r, done
        cdef size_t step = (DENSE_STEP_VALUES if by_place else STEP_VALUES) * n_rows // (rows.n_values + n_rows * n_outputs + 1) + 1
        if by_place and (rows.c.columns or rows.c.width != <size_t>self.places.shape[0]):
            raise ValueError("expected a dense matrix with a column for each field")
        if learning and not (self.engine.writable and <size_t>len(labels) == n_rows):
            raise ValueError("expected a model that can learn, and a label for each row")
        step = min(step, n_rows)
        cdef Batch batch = Batch()
        cdef float[:, ::1] raw = np.empty((step if learning else n_rows, n_outputs), np.float32)
        cdef bytearray spare = bytearray(4 * step * (2 * n_outputs + 1))
        cdef bytearray cells = bytearray((rows.c.width + self.encoder.c.n_fields) * sizeof(sl_cell) if by_place else 0)
        cdef float *unread = <float *><char *>spare
        cdef sl_cell *scratch = <sl_cell *><char *>cells
        cdef sl_scores scores = sl_scores(NULL, unread, unread + step * n_outputs, <uint32_t *>unread + 2 * step * n_outputs)
        cdef int status = 0
        cdef bint is_weighted = weights is not None, is_named = learning and self.sampler is not None
        with nogil:
            while first < n_rows and not status:
                empty(&batch.c)
                r, done = min(step, n_rows - first), 0
                if by_place:
                    status = self.encode_fields(&rows.c, first, r, learning, scratch, &batch.c)
                else:
                    status = self.encode_features(rows.c, first, r, &batch.c)
                for r in range(batch.c.size.rows if learning else 0):
                    self.target.label(&batch.c, r, labels[first + r], weights[first + r] if is_weighted else 1)
                scores.raw = &raw[0 if learning else first, 0]
                while done < batch.c.size.rows and not status:
                    status = self.engine.run(self.crossing, 0, &batch.c, &done, &scores, learning)
                self.note_errors(&batch.c, done if learning else 0, scores.raw)
                first += done
            for r in range(first if is_named else 0):
                if not self.sampler.has_no_room() and self.sampler.wants_row(self.sampler.for_matrices):
                    self.name_matrix_row(&rows.c, r, scratch, &batch.c)
        if learning:
            self.learner.rows_learnt += first
        if status == PARSE_ERROR:
            return None
        check(status)
        return raw.base

    cdef int encode_features(self, sl_matrix m, size_t first, size_t count, sl_batch *batch) noexcept nogil:
        m.n_rows = count
        if m.columns:
            m.starts += first
        else:
            m.values = <const char *>m.values + first * m.width * (8 if m.is_double else 4)
        cdef size_t n_values = <size_t>(m.starts[count] - m.starts[0]) if m.columns else count * m.width
        if not sl_batch_reserve(batch, sl_batch_size(count, count, n_values, 0)):
            return NO_MEMORY
        return 0 if sl_matrix_rows(&m, self.seed, batch) else PARSE_ERROR

    cdef inline sl_cells matrix_cells(self, const sl_matrix *m, size_t r, sl_cell *cells) noexcept nogil:
        cdef size_t c
        for c in range(m.width):
            cells[c] = sl_real_cell(sl_matrix_value(m.values, m.is_double, r * m.width + c))
        return sl_cells(m.width, &self.places[0], cells, NULL, self.encoder.row.styles)

    cdef int encode_fields(self, const sl_matrix *m, size_t first, size_t count, bint learning,
                           sl_cell *cells, sl_batch *batch) noexcept nogil:
        cdef sl_cells row
        cdef size_t r
        cdef Py_ssize_t fault
        for r in range(first, first + count):
            if self.is_dense and sl_encode_dense_row(&self.encoder.c, &self.dense, m, r, learning, batch):
                continue
            row = self.matrix_cells(m, r, cells)
            fault = sl_encode_row(&self.encoder.c, &row, learning, cells + m.width, batch)
            if fault:
                return PARSE_ERROR if fault > 0 else NO_MEMORY
            if learning:
                sl_count_row(&self.encoder.c, &row)
        return 0


cdef inline int check(int status) except -1:
    if status == NO_MEMORY:
        raise MemoryError
    if status:
        raise_for_status(<sl_status>status, "the row", SL_MAX_ROW_FEATURES)
    return 0
