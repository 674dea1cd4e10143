# cython: show_performance_hints=False
"""The factorisation machine of csrc/factorization/fm.h. It takes no lock: one thread may learn at a time."""

from libc.stdint cimport uint64_t

from streamlearn._core.batch cimport Batch, sl_batch
from streamlearn._core.linear cimport Crossing, RowLearner, raise_for_status, sl_scores, sl_status

import numpy as np

from streamlearn._core.linear import LOSSES

HEAD, LANES, MAX_RANK = SL_FM_HEAD, SL_FM_LANES, SL_FM_MAX_RANK


cdef class FeatureTable(RowLearner):
    """A slot for each feature that has been learnt, with `rank` floats of its own."""

    def __init__(self, size_t rank, size_t most_owned, size_t n_shared, allocate):
        if not (n_shared and most_owned + n_shared <= 1 << 30):
            raise ValueError("the number of slots is out of range")
        self.n_outputs, self.writable, self.c.drift = 1, True, &self.c_drift
        self.c.rank, self.c.width = rank, -(-<int>rank // SL_FM_LANES) * SL_FM_LANES
        self.c.most_owned, self.c.n_shared = most_owned, n_shared
        shape = 1 + most_owned + n_shared, SL_FM_HEAD + self.c.width
        self.slots = np.ndarray(shape, np.float32, allocate(4 * shape[0] * shape[1]))
        self.index = allocate(sl_fm_entries(most_owned) * sizeof(sl_fm_entry))
        cdef float[:, ::1] slots = self.slots
        self.c.slots, self.c.index = &slots[0, 0], <sl_fm_entry *>&self.index[0]
        sl_fm_reindex(&self.c)

    def configure(self, *, loss, **numbers):
        self.c.settings = numbers | {"loss": LOSSES.index(loss)}

    @property
    def state(self):
        c = &self.c
        return {"intercept": c.intercept, "squares": c.squares, "count": c.count, "n_owned": c.n_owned}

    @state.setter
    def state(self, state):
        if not 0 <= state["n_owned"] <= self.c.most_owned:
            raise ValueError("more slots are owned than there are")
        self.c.intercept, self.c.n_owned = state["intercept"], state["n_owned"]
        self.c.squares, self.c.count = state["squares"], state["count"]
        with nogil:
            sl_fm_reindex(&self.c)


cdef class Machine(FeatureTable):
    def __init__(self, size_t rank, size_t most_owned, size_t n_shared, allocate):
        if not 0 < rank <= SL_FM_MAX_RANK:
            raise ValueError("the rank is out of range")
        super().__init__(rank, most_owned, n_shared, allocate)

    cdef sl_status run(
        self, Crossing crossing, uint64_t lines_before, const sl_batch *batch, size_t *next,
        const sl_scores *scores, bint learning,
    ) noexcept nogil:
        return sl_fm_process(&self.c, learning, batch, next, scores.raw, NULL)

    def set_repeating(self, bint is_repeating):
        self.c.is_repeating = is_repeating

    def embed(self, Batch batch not None):
        cdef size_t n_rows = batch.c.size.rows, done = 0
        cdef float[::1] scores = np.empty(n_rows + 1, np.float32)
        cdef float[:, ::1] sums = np.empty((n_rows + 1, self.c.width), np.float32)
        cdef sl_status status
        while done < n_rows:
            with nogil:
                status = sl_fm_process(&self.c, False, &batch.c, &done, &scores[0], &sums[0, 0])
            if status:
                raise_for_status(status, batch.locate(done), 0)
        return scores.base[:-1], sums.base[:-1, : self.c.rank]
