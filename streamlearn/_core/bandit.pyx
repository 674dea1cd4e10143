# cython: show_performance_hints=False, boundscheck=False, wraparound=False
"""Hands contexts and actions to csrc/bandits/rewards.h. The caller keeps other threads out."""

from libc.stdint cimport int32_t, int64_t, uint32_t

from streamlearn._core.batch cimport (
    Batch, sl_batch, sl_batch_reserve, sl_batch_seal, sl_batch_size, sl_row, sl_section,
)
from streamlearn._core.row_encoder cimport RowEncoder, sl_count_row

import numpy as np

from streamlearn.errors import BadRowError


cdef extern from "bandits/rewards.h" nogil:
    ctypedef struct sl_posterior:
        pass
    ctypedef struct sl_reward_state:
        double n_rewards, age, centre, noise, weight_sum, weight_squares, changes
        double errors[3]
        double squares[3]
    ctypedef struct sl_rewards:
        sl_posterior *table
        uint32_t bits
        sl_reward_state state
    ctypedef struct sl_features:
        size_t count
    ctypedef struct sl_estimate:
        double mean
    sl_features sl_features_of(const sl_batch *, size_t)
    void sl_estimate_rewards(
        const sl_rewards *, sl_features, const sl_batch *, const uint32_t *, size_t, sl_estimate *)
    void sl_explore(const sl_rewards *, const sl_estimate *, size_t, float, float *)
    double sl_learn_reward(sl_rewards *, sl_features, sl_features, double, double)

POSTERIOR = np.dtype([("mean", "f8"), ("precision", "f4"), ("prior", "f4")])
MAX_ACTIONS = 100_000
cdef size_t max_actions = MAX_ACTIONS


cdef class Side:
    cdef readonly object encoder
    cdef object hash_of
    cdef double span
    cdef RowEncoder rows
    cdef dict hashes
    cdef Batch batch
    cdef public double most_counted

    def __init__(self, encoder, double span, hash_of=None):
        self.encoder, self.rows, self.hash_of, self.hashes = encoder, encoder.rows, hash_of, {}
        self.batch, self.span, self.most_counted = Batch(), span, span

    cdef int append(self, x, bint learning, sl_batch *batch) except -1:
        if type(x) is not dict and not hasattr(x, "items"):
            return self.append_name(x, batch)
        self.rows.walker.walk(x)
        if learning and self.rows.walker.unseen_keys is not None and not self.rows.hashes_unseen:
            self.encoder.add_keys(x)
            self.most_counted = self.rows.running.n_rows + self.span
            self.rows.walker.walk(x)
        return self.rows.encode(x, learning and self.rows.running.n_rows < self.most_counted, batch)

    cdef int append_name(self, name, sl_batch *batch) except -1:
        cdef bint is_plain = type(name) is str or type(name) is int
        if not is_plain or (found := self.hashes.get(name)) is None:
            found = self.hash_of(name)
            if is_plain and len(self.hashes) < MAX_ACTIONS:
                self.hashes[name] = found
        if not sl_batch_reserve(batch, sl_batch_size(1, 1, 1, 0)):
            raise MemoryError
        cdef sl_batch_size *n = &batch.size
        batch.rows[n.rows] = sl_row(0, 1, 0, 0, 0, n.sections, n.tag_bytes)
        batch.sections[n.sections] = sl_section(n.features, 0)
        batch.hashes[n.features], batch.values[n.features] = found, 1
        n.rows, n.sections, n.features = n.rows + 1, n.sections + 1, n.features + 1
        sl_batch_seal(batch)
        return 0

    cdef int put(self, x, bint learning) except -1:
        self.batch.c.size = sl_batch_size(0, 0, 0, 0)
        return self.append(x, learning, &self.batch.c)

    cdef inline void count(self, x) noexcept:
        if self.rows.running.n_rows < self.most_counted and (type(x) is dict or hasattr(x, "items")):
            sl_count_row(&self.rows.c, &self.rows.row)

    def encode(self, items, bint learning=False):
        cdef Batch batch = Batch()
        for x in items:
            self.append(x, learning, &batch.c)
            if learning:
                self.count(x)
        return batch


cdef class Rewards:
    cdef sl_rewards c
    cdef readonly object table
    cdef readonly Side contexts, actions
    cdef bytearray memory
    cdef size_t room
    cdef sl_estimate *estimates
    cdef float *probabilities
    cdef uint32_t *in_order
    cdef readonly double expected

    def __init__(self, uint32_t bits, Side contexts not None, Side actions not None):
        if not 1 <= bits <= 30:
            raise ValueError("bits")
        self.table, self.contexts, self.actions = np.zeros(1 << bits, POSTERIOR), contexts, actions
        cdef unsigned char[::1] memory = self.table.view(np.uint8)
        self.c.table, self.c.bits = <sl_posterior *>&memory[0], bits

    @property
    def state(self):
        return self.c.state

    @state.setter
    def state(self, fields):
        self.c.state = fields

    cdef int make_room(self, size_t n) except -1:
        cdef size_t a
        if not 0 < n <= max_actions:
            raise BadRowError(f"expected 1 to {MAX_ACTIONS:,} actions, found {n:,}")
        if n > self.room:
            self.memory, self.room = bytearray(n * (sizeof(sl_estimate) + 8)), n
            self.estimates = <sl_estimate *><char *>self.memory
            self.probabilities = <float *>(self.estimates + n)
            self.in_order = <uint32_t *>self.probabilities + n
            for a in range(n):
                self.in_order[a] = a
        return 0

    cdef size_t explore(self, context, actions, float epsilon) except 0:
        cdef sl_batch *batch = &self.actions.batch.c
        self.contexts.put(context, False)
        batch.size = sl_batch_size(0, 0, 0, 0)
        for action in actions:
            self.actions.append(action, False, batch)
        cdef size_t n = batch.size.rows
        self.make_room(n)
        sl_estimate_rewards(
            &self.c, sl_features_of(&self.contexts.batch.c, 0), batch, self.in_order, n, self.estimates)
        sl_explore(&self.c, self.estimates, n, epsilon, self.probabilities)
        return n

    def choose(self, context, actions, float epsilon, double draw):
        cdef size_t n = self.explore(context, actions, epsilon), a, chosen = 0
        cdef double total = 0
        for a in range(n):
            total += self.probabilities[a]
        draw *= total
        for a in range(n):
            chosen = a if self.probabilities[a] else chosen
            draw -= self.probabilities[a]
            if draw < 0:
                break
        self.expected = self.estimates[chosen].mean
        return chosen, self.probabilities[chosen] / total

    def consider(self, context, actions, float epsilon):
        cdef size_t n = self.explore(context, actions, epsilon), a
        return [self.estimates[a].mean for a in range(n)], [self.probabilities[a] for a in range(n)]

    def learn(self, context, action, double reward):
        self.contexts.put(context, True)
        self.actions.put(action, True)
        self.contexts.count(context)
        self.actions.count(action)
        return sl_learn_reward(
            &self.c, sl_features_of(&self.contexts.batch.c, 0),
            sl_features_of(&self.actions.batch.c, 0), reward, 1)

    def learn_batch(
        self, Batch contexts not None, Batch actions not None, const int32_t[:] taken,
        const double[:] rewards, const double[:] weights,
    ):
        cdef size_t n = contexts.c.size.rows, r
        is_whole = len(contexts) == len(taken) == len(rewards) == len(weights)
        if not (is_whole and _are_below(taken, len(actions))):
            raise ValueError("expected an action, a reward and a weight for each context")
        with nogil:
            for r in range(n):
                sl_learn_reward(
                    &self.c, sl_features_of(&contexts.c, r), sl_features_of(&actions.c, taken[r]),
                    rewards[r], weights[r])

    def replay(
        self, Batch contexts not None, const int64_t[:] rows, Batch actions not None,
        const int32_t[:] taken, float epsilon,
    ):
        cdef size_t n = len(actions), k, a
        if len(rows) != len(taken) or not (_are_below(rows, len(contexts)) and _are_below(taken, n)):
            raise ValueError("expected an action for each row")
        self.make_room(n)
        cdef double[:, ::1] found = np.zeros((3, len(rows)))
        with nogil:
            for k in range(<size_t>rows.shape[0]):
                sl_estimate_rewards(
                    &self.c, sl_features_of(&contexts.c, rows[k]), &actions.c, self.in_order, n,
                    self.estimates)
                sl_explore(&self.c, self.estimates, n, epsilon, self.probabilities)
                found[0, k], found[1, k] = self.probabilities[taken[k]], self.estimates[taken[k]].mean
                for a in range(n):
                    found[2, k] += self.probabilities[a] * (self.estimates[a].mean - found[1, k])
                found[2, k] += found[1, k]
        return found.base


def _are_below(numbers, count):
    numbers = np.asarray(numbers)
    return not len(numbers) or 0 <= numbers.min() <= numbers.max() < count
