# cython: show_performance_hints=False
"""The learner of csrc/linear/linear.h. It takes no lock: one thread may learn at a time."""

from cpython.exc cimport PyErr_CheckSignals

from streamlearn.errors import BadRowError, DivergedError

# In the order of the C enums.
RULES = ("gradient", "ftrl", "coin")
LOSSES = ("squared", "classic", "hinge", "quantile", "logistic", "poisson")
LINKS = ("identity", "logistic", "glf1", "poisson")
ROLES = ("mean", "sum", "largest", "scale")
MAX_ROW_FEATURES = SL_MAX_ROW_FEATURES


cdef new_array(str code, size_t count, void *pointer):
    """A zeroed array of 4- or 8-byte items; *pointer gets its address."""
    cdef size_t size = count * (8 if code in "dQ" else 4)
    cdef bytearray memory = bytearray(size)
    (<char **>pointer)[0] = memory
    return memoryview(memory).cast(code)


def table_bytes(size_t n_slots, size_t n_outputs, size_t n_planes):
    return (n_slots + SL_SPARE_SLOTS) * sl_table_shape(n_slots, n_outputs, n_planes).slot_floats * 4


def list_slots(const uint64_t[::1] used, size_t first):
    cdef uint32_t *slots
    result = new_array("I", 64 * used.shape[0], &slots)
    return result[: sl_list_slots(&used[0], used.shape[0], first, slots)]


def linked(str link, const float[::1] scores):
    cdef float *out
    cdef sl_link code = LINKS.index(link)
    result = new_array("f", scores.shape[0], &out)
    cdef float[::1] copy = result
    copy[:] = scores
    with nogil:
        sl_link_scores(code, out, scores.shape[0])
    return result


cdef class Crossing:
    def __init__(
        self, terms, bint constant, bint permutations, bytes crossed_only, bytes copies=b"",
        factor_pairs=(), unsigned factor_shift=0, size_t max_features=SL_MAX_ROW_FEATURES,
    ):
        cdef sl_factor_pair pair
        if any(len(term) < 2 for term in terms):
            raise ValueError("a term crosses two or more groups")
        self.terms = b"".join([bytes([len(term)]) + term for term in terms])
        self.c.terms, self.c.terms_length = self.terms, len(self.terms)
        self.c.constant, self.c.permutations = constant, permutations
        self.c.has_crossed_only = len(crossed_only + copies)
        for group in crossed_only + copies:
            self.c.crossed_only[group], self.c.is_copy[group] = True, group in copies
        self.c.max_features = max_features
        self.factor_pairs = b""
        for left, right, rank in factor_pairs:
            pair.groups[0], pair.groups[1], pair.rank = left, right, rank
            self.factor_pairs += (<char *>&pair)[:sizeof(pair)]
        self.factors.pairs = <sl_factor_pair *><char *>self.factor_pairs
        self.factors.n_pairs, self.factors.shift = len(factor_pairs), factor_shift


cdef class Scores:
    def __init__(self, Batch batch not None, size_t n_outputs):
        cdef size_t n_rows = batch.c.size.rows
        self.batch, self.n_outputs = batch, n_outputs
        self.raw = new_array("f", n_rows * n_outputs, &self.c.raw)
        self.clamped = new_array("f", n_rows * n_outputs, &self.c.clamped)
        self.shown = new_array("f", n_rows * n_outputs, &self.c.shown)
        self.n_features = new_array("I", n_rows, &self.c.n_features)

    def so_far(self):
        """The same arrays, with a count of the rows done that stays as it is now."""
        cdef Scores cut = Scores.__new__(Scores)
        cut.c, cut.batch, cut.n_outputs = self.c, self.batch, self.n_outputs
        cut.raw, cut.clamped, cut.shown = self.raw, self.clamped, self.shown
        cut.n_features, cut.n_done = self.n_features, self.n_done
        return cut

    def skip_row(self):
        self.n_features[self.n_done] = 0xFFFFFFFF
        self.n_done += 1


cdef class RowLearner:
    """Scores and learns hashed rows, by the `run` of a subclass."""

    def __cinit__(self):
        self.c_drift.growth = self.c_drift.state.inflation = self.c_drift.state.gain = 1

    def follow_change(self, bint detects, double half_life):
        self.c_drift.detects = detects
        self.c_drift.growth = 2 ** (1 / half_life) if half_life else 1

    def set_cycles(self, bytes cycles not None):
        if cycles == self.cycles:
            return
        words, at = memoryview(cycles).cast("I"), 0
        while at < len(words):
            at += 1 + words[at]
        if at > len(words):
            raise ValueError("the last cycle is cut short")
        self.cycles = cycles
        self.c_drift.cycles = <const uint32_t *><const char *>cycles
        self.c_drift.cycles_length = len(words)

    def set_horizon(self, double rows):
        self.c_drift.horizon = rows

    @property
    def drift(self):
        return self.c_drift.state

    @drift.setter
    def drift(self, sl_drift_state state):
        counts = state.age, state.noise, state.n_noise, state.long_noise, state.row_squares, state.n_tested, state.calm, state.quiet
        is_sound = 1 <= state.inflation <= SL_MAX_INFLATION and 1 <= state.gain < 1e3
        if not (is_sound and 0 <= state.n_rows < 2.0**62 and all([0 <= count < 1e300 for count in counts])):
            raise ValueError("the state of the online rule is out of range")
        self.c_drift.state = state

    cdef sl_status run(
        self, Crossing crossing, uint64_t lines_before, const sl_batch *batch, size_t *next,
        const sl_scores *scores, bint learning,
    ) noexcept nogil:
        pass

    def learn(self, Crossing crossing not None, Scores scores not None):
        self.process(crossing, scores, True)

    def score(self, Crossing crossing not None, Scores scores not None):
        self.process(crossing, scores, False)

    cdef process(self, Crossing crossing, Scores scores, bint learning):
        self.advance(crossing, scores, scores.batch.c.size.rows, learning)
        while scores.n_done < scores.batch.c.size.rows:
            PyErr_CheckSignals()
            self.advance(crossing, scores, scores.batch.c.size.rows, learning)

    cpdef advance(self, Crossing crossing, Scores scores, size_t stop, bint learning):
        cdef sl_batch batch = scores.batch.c
        cdef uint64_t lines_before = scores.batch.lines_before
        cdef sl_status status
        if scores.n_outputs != self.n_outputs or <size_t>len(scores.n_features) != batch.size.rows:
            raise ValueError("the scores do not fit this learner and batch")
        if learning:
            self._require_writable()
        batch.size.rows = min(stop, batch.size.rows)
        with nogil:
            status = self.run(crossing, lines_before, &batch, &scores.n_done, &scores.c, learning)
        if status:
            raise_for_status(status, scores.batch.locate(scores.n_done), crossing.c.max_features)

    def _require_writable(self):
        if not self.writable:
            raise ValueError("this model's weights are mapped read-only")


cdef class Learner(RowLearner):
    def __init__(self, memory, size_t n_slots, size_t n_outputs, size_t n_planes):
        cdef double *norms
        self.c.table = sl_table_shape(n_slots, n_outputs, n_planes)
        self.n_outputs = n_outputs
        self.memory, self.writable = memory, not memoryview(memory).readonly
        cdef size_t n_spares = SL_SPARE_SLOTS if self.writable else 0
        if <size_t>self.memory.shape[0] < (n_slots + n_spares) * self.c.table.slot_floats * 4:
            raise ValueError("the memory is too small for the table")
        self.c.table.floats = <float *>&self.memory[0]
        self.norms = new_array("d", 2 * n_outputs, &norms)
        self.c.norms = norms

    def configure(self, *, rule, loss, link, **numbers):
        names = {"rule": RULES.index(rule), "loss": LOSSES.index(loss), "link": LINKS.index(link)}
        self.c.settings = numbers | names

    def follow_change(self, bint detects, double half_life):
        RowLearner.follow_change(self, detects, half_life)
        self.c.drift = &self.c_drift if (detects or half_life) and self.c.table.n_planes == 3 else NULL

    @property
    def state(self):
        return self.c.state

    @state.setter
    def state(self, state):
        self.c.state = state

    cdef sl_status run(
        self, Crossing crossing, uint64_t lines_before, const sl_batch *batch, size_t *next,
        const sl_scores *scores, bint learning,
    ) noexcept nogil:
        if crossing.factors.n_pairs:
            return sl_process_factors(
                &self.c, learning, &crossing.c, &crossing.factors, self.turns + lines_before, batch,
                next, scores,
            )
        if learning:
            return sl_learn(&self.c, &crossing.c, batch, next, scores)
        return sl_score(&self.c, &crossing.c, batch, next, scores)

    def losses(self, Scores scores not None):
        cdef float *losses
        if scores.n_outputs != 1:
            raise ValueError("losses are for one output")
        result = new_array("f", len(scores.n_features), &losses)
        with nogil:
            sl_losses(&self.c.settings, &scores.batch.c, scores.c.clamped, losses)
        return result

    def settle(self):
        self._require_writable()
        with nogil:
            sl_settle(&self.c)

    def fill_cycles(self):
        self._require_writable()
        sl_fill_cycles(&self.c)

    def hand_out(self, Learner copy not None, size_t n_copies, roles):
        cdef bytes codes = self._role_codes(copy, roles)
        cdef const uint8_t *first_code = codes
        with nogil:
            sl_hand_out(&self.c.table, copy.c.table.floats, n_copies, first_code)

    def pool(self, list copies, roles, size_t part):
        """Pool one part of the slots; there are as many parts as copies."""
        cdef size_t n = len(copies), n_slots = self.c.table.n_slots
        cdef size_t first = n_slots * min(part, n) // n, stop = n_slots * min(part + 1, n) // n
        cdef float **tables
        cdef Learner copy
        cdef bytes codes = b""
        addresses = new_array("Q", n, &tables)
        for index, copy in enumerate(copies):
            codes, tables[index] = self._role_codes(copy, roles), copy.c.table.floats
        cdef const uint8_t *first_code = codes
        with nogil:
            sl_pool(&self.c.table, tables, n, first_code, first, stop)

    def fill(self, size_t plane, float value):
        self._require_writable()
        with nogil:
            sl_table_fill(&self.c.table, plane, value)

    def used_slots(self, initial):
        cdef float[SL_MAX_PLANES] values
        cdef uint64_t *bits
        cdef int64_t count
        for plane in range(self.c.table.n_planes):
            values[plane] = initial[plane]
        used = new_array("Q", (self.c.table.n_slots + 63) // 64, &bits)
        with nogil:
            count = sl_table_used(&self.c.table, values, bits)
        if count < 0:
            raise DivergedError("some weights are infinite; lower the learning rate")
        return used, count

    def read_plane(self, size_t plane, const uint32_t[::1] slots):
        cdef float *out
        values = new_array("f", slots.shape[0] * self.c.table.n_outputs, &out)
        copy_plane(self, plane, slots, values, False)
        return values

    def write_plane(self, size_t plane, const uint32_t[::1] slots, values):
        self._require_writable()
        copy_plane(self, plane, slots, values, True)

    def _role_codes(self, Learner copy not None, roles):
        self._require_writable(), copy._require_writable()
        a, b = &self.c.table, &copy.c.table
        if (a.n_slots, a.n_outputs, a.n_planes, len(roles)) != (b.n_slots, b.n_outputs, b.n_planes, a.n_planes):
            raise ValueError("the tables differ in shape")
        return bytes([ROLES.index(role) for role in roles])


cdef copy_plane(Learner learner, size_t plane, const uint32_t[::1] slots, float[::1] values, bint into):
    cdef const sl_table *table = &learner.c.table
    cdef size_t n_slots = slots.shape[0]
    if not n_slots:
        return
    cdef size_t n_outputs = values.shape[0] // n_slots
    cdef bint fits = plane < table.n_planes and n_outputs <= table.n_outputs
    with nogil:
        fits = fits and sl_table_copy(table, plane, &slots[0], n_slots, n_outputs, &values[0], into)
    if not fits:
        raise IndexError("a slot, plane or output is outside the table")


cdef raise_for_status(sl_status status, str where, size_t max_features):
    if status == SL_NO_MEMORY:
        raise MemoryError
    if status == SL_TOO_MANY_FEATURES:
        raise BadRowError(
            f"{where}: crossing gives this row over {max_features:,} features, which is the "
            "limit; cross fewer or smaller groups"
        )
    if status == SL_OVERFLOW:
        raise BadRowError(
            f"{where}: the squares of this row's values, after crossing, overflow; scale them down"
        )
    raise DivergedError(
        f"{where}: learning diverged: this row's score or update is too large for a float; "
        "lower the learning rate, scale the values down, or use the default update rule"
    )
