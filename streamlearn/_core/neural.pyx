# cython: show_performance_hints=False
"""The network of csrc/neural/network.h. It takes no lock: one thread may learn at a time."""

from libc.stdint cimport uint8_t, uint64_t
from libc.string cimport memset

from streamlearn._core.batch cimport sl_batch
from streamlearn._core.fm cimport SL_FM_LANES, FeatureTable, sl_fm
from streamlearn._core.linear cimport Crossing, sl_scores, sl_status

import numpy as np


cdef extern from "neural/network.h" nogil:
    enum: SL_N_GROUPS, SL_NET_MAX_FIELDS, SL_NET_RANK_STEP
    ctypedef struct sl_team:
        pass
    void sl_team_help(sl_team *, size_t)
    void sl_team_close(sl_team *)
    ctypedef struct sl_net_shape:
        size_t n_outputs, n_layers, n_fields, units, width, rank, rank_width
        size_t factors_width, pairs_width, most_embeddings
    ctypedef struct sl_net:
        sl_fm *table
        sl_net_shape shape
        sl_team team
        float dropout
        size_t batch_rows, threads, n_embeddings, n_fields_seen
        uint8_t *fields
        float *embeddings
        float *biases
        float *hidden
        float *output
        float *intercepts
    sl_status sl_net_process(sl_net *, bint, const sl_batch *, size_t *, float *)

MAX_FIELDS = SL_NET_MAX_FIELDS


cdef size_t padded(size_t count, size_t step=SL_FM_LANES):
    return (count + step - 1) // step * step


cdef class Network(FeatureTable):
    cdef sl_net net
    cdef readonly dict arrays
    cdef uint8_t[::1] by_group

    def __init__(self, shape, size_t n_outputs, size_t most_owned, size_t n_shared, allocate):
        super().__init__(n_outputs if n_outputs > 1 else 0, most_owned, n_shared, allocate)
        cdef sl_net_shape *s = &self.net.shape
        s.n_outputs = self.n_outputs = n_outputs
        s.n_layers, s.units, s.n_fields, s.rank = shape.layers, shape.units, shape.fields, shape.rank
        s.width, s.rank_width = padded(s.units), padded(s.rank, SL_NET_RANK_STEP)
        s.factors_width = padded(s.n_fields * s.rank_width) if s.n_fields > 1 else 0
        s.pairs_width = padded(s.n_fields * (s.n_fields - 1) // 2)
        s.most_embeddings = shape.embeddings
        self.arrays, self.by_group = {}, np.zeros(SL_N_GROUPS, np.uint8)
        self.net.table, self.net.fields = &self.c, &self.by_group[0]
        self.net.embeddings = self.add("embeddings", (1 + s.most_embeddings, s.width + s.factors_width), allocate)
        self.net.biases = self.add("biases", (s.n_layers, s.width), allocate)
        self.net.hidden = self.add("hidden", (s.n_layers - 1, s.width, s.width), allocate)
        self.net.output = self.add("output", (n_outputs, s.width + s.pairs_width), allocate)
        self.net.intercepts = self.add("intercepts", (n_outputs,), allocate)
        self.set_steps(1, 1, 0)

    cdef float *add(self, str name, tuple shape, allocate) except NULL:
        cdef unsigned char[::1] memory = allocate(4 * int(np.prod(shape)) or 1)
        self.arrays[name] = np.ndarray(shape, np.float32, memory)
        return <float *>&memory[0]

    def set_steps(self, size_t batch_rows, size_t threads, float dropout):
        self.net.batch_rows, self.net.threads, self.net.dropout = batch_rows, threads, dropout
        memset(&self.net.team, 0, sizeof(sl_team))

    def help(self, size_t thread):
        with nogil:
            sl_team_help(&self.net.team, thread)

    def close(self):
        sl_team_close(&self.net.team)

    @property
    def n_embeddings(self):
        return self.net.n_embeddings

    @n_embeddings.setter
    def n_embeddings(self, size_t count):
        if count > self.net.shape.most_embeddings:
            raise ValueError("more embeddings are in use than there are")
        self.net.n_embeddings = count

    @property
    def fields(self):
        return list(self.by_group)

    @fields.setter
    def fields(self, fields):
        if len(fields) != SL_N_GROUPS or not 0 <= min(fields) <= max(fields) <= self.net.shape.n_fields:
            raise ValueError("a group's field is out of range")
        self.by_group.base[:], self.net.n_fields_seen = fields, max(fields)

    cdef sl_status run(
        self, Crossing crossing, uint64_t lines_before, const sl_batch *batch, size_t *next,
        const sl_scores *scores, bint learning,
    ) noexcept nogil:
        return sl_net_process(&self.net, learning, batch, next, scores.raw)
