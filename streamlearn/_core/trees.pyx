# cython: show_performance_hints=False, boundscheck=False, wraparound=False
"""The binner and the trees of csrc/trees/trees.h.

A `Binner` and `Trees` may come from a file, so they check all that C will rely on.
"""

from libc.math cimport exp
from libc.stdint cimport UINT32_MAX, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy

from streamlearn._core.batch cimport Batch, sl_batch, sl_batch_size
from streamlearn._core.encoder cimport sl_field
from streamlearn._core.linear cimport Crossing, RowLearner, SL_NO_MEMORY, sl_scores, sl_status
from streamlearn._core.lock cimport LockState
from streamlearn._core.matrix cimport MatrixRows, as_matrix_row, sl_matrix
from streamlearn._core.row_encoder cimport RowEncoder
from streamlearn._core.server cimport Server

import numpy as np


cdef extern from "trees/trees.h" nogil:
    ctypedef struct sl_bin_key:
        uint32_t hash, column, bin
    ctypedef struct sl_binner:
        size_t n_columns
        uint32_t mask
        const sl_bin_key *keys
        const float *edges
        const float *coarse
        const uint8_t *defaults
    ctypedef struct sl_trees:
        size_t n_trees, n_columns, n_outputs, width
        const uint32_t *roots
        const sl_node *nodes
        const sl_bin_set *sets
        const float *values
    uint32_t sl_key_slot(const sl_binner *, uint32_t)
    uint32_t sl_row_start(const void *, size_t)
    void sl_bin_rows(const sl_binner *, const uint32_t *, const uint32_t *, const float *, size_t, uint8_t *)
    bint sl_bin_matrix(const sl_binner *, const sl_field *, const int *, const sl_matrix *, uint8_t *)
    bint sl_list_steps(sl_trees *, size_t)
    void sl_free_steps(sl_trees *)
    void sl_tree_probabilities(const double *, size_t, size_t, size_t, bint, double *)
    void sl_tree_leaves(const sl_trees *, size_t, const uint8_t *, size_t, uint32_t *)
    void sl_tree_sums(const sl_trees *, const uint8_t *, size_t, double *)
    void sl_tree_parts(const sl_trees *, const uint8_t *, size_t, const uint32_t *, double *)

cdef extern from "trees/mixture.h" nogil:
    enum: SL_SHARE_MEMORY
    ctypedef struct sl_share:
        pass
    ctypedef struct sl_mixture:
        sl_binner binner
        sl_trees trees
        const double *base
        float *values
        float *precisions
        sl_share *share
        sl_tree_loss loss
        float learning_rate, weight_scale
    bint sl_mix(const sl_mixture *, const sl_batch *, size_t, size_t, float *, bint)

BINS, LEAF, MISSING_RIGHT, BY_VALUE = SL_BINS, SL_LEAF, SL_MISSING_RIGHT, SL_BY_VALUE
SHARE_MEMORY = SL_SHARE_MEMORY
LOSSES = "squared", "logistic", "quantile", "poisson"  # by sl_tree_loss_kind


def _fixed_sets():
    tests, bins = np.ogrid[:SL_FIXED_SETS, :SL_BINS]
    goes_right = (bins > tests % SL_BINS) | ((bins == 0) & (tests >= SL_MISSING_RIGHT))
    return np.packbits(goes_right, axis=1, bitorder="little")


FIXED_SETS = _fixed_sets()


cdef int require(condition, str what) except -1:
    if not condition:
        raise ValueError(f"{what} not valid")
    return 0


def features_of(Batch batch not None):
    cdef size_t r, n_rows = batch.c.size.rows
    cdef uint32_t[::1] starts = np.zeros(n_rows + 1, np.uint32)
    for r in range(n_rows):
        starts[r + 1] = sl_row_start(&batch.c, r + 1)
    if not starts[n_rows]:
        return starts.base, np.zeros(0, np.uint32), np.zeros(0, np.float32)
    hashes, values = batch.arrays()[3:5]
    return starts.base, np.frombuffer(hashes, np.uint32), np.frombuffer(values, np.float32)


cdef class Binner:
    cdef sl_binner c
    cdef uint32_t[:, ::1] slots
    cdef const float[:, ::1] edges, coarse
    cdef const uint8_t[::1] defaults

    def __init__(self, const uint32_t[:, ::1] keys, const float[:, ::1] edges, const uint8_t[::1] defaults):
        cdef size_t k, slot, n_columns = len(defaults), size = 8 << int(len(keys)).bit_length()
        require(n_columns and (edges.shape[0], edges.shape[1]) == (n_columns, SL_BINS), "the edges are")
        require(keys.shape[1] == 3 and size <= UINT32_MAX, "the keys are")
        self.slots, self.edges, self.defaults = np.full((size, 3), UINT32_MAX, np.uint32), edges, defaults
        self.coarse = np.asarray(edges)[:, SL_EDGE_RUN - 1 :: SL_EDGE_RUN].copy()
        self.c = sl_binner(
            n_columns, size - 1, <sl_bin_key *>&self.slots[0, 0], &edges[0, 0], &self.coarse[0, 0], &defaults[0]
        )
        for k in range(<size_t>len(keys)):
            require(keys[k, 1] < n_columns and keys[k, 2] <= SL_BY_VALUE, "a key is")
            slot = sl_key_slot(&self.c, keys[k, 0])
            memcpy(&self.slots[slot, 0], &keys[k, 0], sizeof(sl_bin_key))

    def bins(self, const uint32_t[::1] starts, const uint32_t[::1] hashes, const float[::1] values):
        cdef size_t n_rows = len(starts) - 1
        require(starts[n_rows] <= min(hashes.shape[0], values.shape[0]), "the features are")
        cdef uint8_t[:, ::1] bins = np.empty((n_rows, self.c.n_columns), np.uint8)
        with nogil:
            sl_bin_rows(&self.c, &starts[0], &hashes[0], &values[0], n_rows, &bins[0, 0])
        return bins.base


cdef class Trees:
    cdef sl_trees c
    cdef readonly object roots, nodes, sets, values

    def __cinit__(self, roots, nodes, sets, values, size_t n_columns, size_t n_outputs):
        cdef const uint32_t[::1] root_view = roots
        cdef const uint32_t[:, ::1] node_view = nodes
        cdef const float[:, ::1] value_view = values
        self.roots, self.nodes, self.values = roots, nodes, values
        self.sets = np.concatenate([FIXED_SETS, sets])
        cdef const uint8_t[:, ::1] set_view = self.sets
        cdef size_t i, n_nodes = len(nodes), n_sets = len(self.sets), width = values.shape[1]
        require(nodes.shape[1] == 3 and (roots < n_nodes).all(), "the roots are")
        require(len(values) == len(nodes) and width in (1, n_outputs) and n_outputs, "the values are")
        require(np.isfinite(values).all(), "the values are")
        cdef bint fits = True
        for i in range(n_nodes):
            fits &= node_view[i, 1] < n_columns and node_view[i, 2] < n_sets
            fits &= node_view[i, 0] == i if node_view[i, 2] == SL_LEAF else i < node_view[i, 0] < n_nodes - 1
        require(fits, "a node is")
        # Shared children would let a small file have more paths than could ever be printed.
        lefts = nodes[:, 0][nodes[:, 2] != SL_LEAF]
        uses = np.bincount(np.concatenate([roots, lefts, lefts + 1]))
        require(uses.max() == 1, "a node's parents are")
        self.c.n_trees, self.c.n_columns, self.c.n_outputs, self.c.width = len(roots), n_columns, n_outputs, width
        self.c.roots, self.c.nodes = &root_view[0], <const sl_node *>&node_view[0, 0]
        self.c.sets, self.c.values = <const sl_bin_set *>&set_view[0, 0], &value_view[0, 0]
        if not sl_list_steps(&self.c, n_nodes - len(lefts)):
            raise MemoryError

    def __dealloc__(self):
        sl_free_steps(&self.c)

    def leaves(self, size_t tree, const uint8_t[:, ::1] bins):
        require(tree < self.c.n_trees and <size_t>bins.shape[1] == self.c.n_columns, "the rows are")
        cdef uint32_t[::1] leaves = np.empty(len(bins), np.uint32)
        with nogil:
            sl_tree_leaves(&self.c, tree, &bins[0, 0], bins.shape[0], &leaves[0])
        return leaves.base

    def sums(self, const uint8_t[:, ::1] bins):
        require(<size_t>bins.shape[1] == self.c.n_columns, "the rows are")
        cdef double[:, ::1] sums = np.zeros((len(bins), self.c.n_outputs))
        with nogil:
            sl_tree_sums(&self.c, &bins[0, 0], bins.shape[0], &sums[0, 0])
        return sums.base

    def parts(self, const uint8_t[:, ::1] bins, const uint32_t[::1] outputs):
        require(<size_t>bins.shape[1] == self.c.n_columns and len(outputs) == len(bins), "the rows are")
        cdef double[:, ::1] parts = np.zeros((len(bins), self.c.n_columns))
        with nogil:
            sl_tree_parts(&self.c, &bins[0, 0], bins.shape[0], &outputs[0], &parts[0, 0])
        return parts.base


def probabilities(const double[:, ::1] scores, size_t n_classes, bint are_logits):
    cdef size_t n_outputs = scores.shape[1]
    require(n_outputs == (n_classes if n_classes > 2 else 1) and n_classes, "the scores are")
    cdef double[:, ::1] out = np.empty((len(scores), n_classes))
    with nogil:
        sl_tree_probabilities(&scores[0, 0], scores.shape[0], n_outputs, n_classes, are_logits, &out[0, 0])
    return out.base


cdef class TreeServer(Server):
    """Serves an ensemble. With `places`, column c of a matrix is the numeric field places[c]."""

    cdef Binner binner
    cdef Trees trees
    cdef RowEncoder encoder
    cdef Batch batch
    cdef const int[::1] places
    cdef uint8_t[::1] bins
    cdef const double[::1] base
    cdef double[::1] sums
    cdef double factor, centre, scale
    cdef bint are_logits, is_count
    cdef readonly size_t matrix_width  # 0 if it takes none

    def __init__(self, ensemble, RowEncoder encoder, places):
        super().__init__(ensemble)
        self.binner, self.trees, self.encoder, self.batch = ensemble.binning.binner, ensemble.trees, encoder, Batch()
        self.base, self.factor, self.are_logits = ensemble.base, ensemble.factor, ensemble.are_logits
        self.bins, self.sums = np.empty(self.binner.c.n_columns, np.uint8), np.empty(self.trees.c.n_outputs)
        n_outputs = len(self.labels) if len(self.labels) > 2 else 1
        require(self.binner.c.n_columns == self.trees.c.n_columns, "the trees are")
        require(len(self.sums) == len(self.base) == n_outputs, "the trees are")
        if not self.labels:
            target = ensemble.target
            self.centre, self.scale, self.is_count = target.centre, target.scale, target.is_count
        if places is not None:
            require(encoder is not None and 0 <= min(places) <= max(places) < encoder.c.n_fields, "the places are")
            self.places, self.matrix_width = places, len(places)

    def matrix_bins(self, MatrixRows rows not None):
        require(self.matrix_width and rows.c.width == self.matrix_width and not rows.c.columns, "the matrix is")
        cdef uint8_t[:, ::1] bins = np.empty((rows.c.n_rows, self.binner.c.n_columns), np.uint8)
        cdef bint fits
        with nogil:
            fits = self.bin_matrix(&rows.c, &bins[0, 0])
        return bins.base if fits else None

    cdef inline bint bin_matrix(self, const sl_matrix *matrix, uint8_t *bins) noexcept nogil:
        return sl_bin_matrix(&self.binner.c, self.encoder.c.fields, &self.places[0], matrix, bins)

    cdef bint bin_row(self, x, LockState lock) except -1:
        """False if the call cannot go ahead. No other thread runs after this."""
        cdef Batch batch = self.batch
        cdef sl_matrix row
        if as_matrix_row(x, self.matrix_width, &row):
            return self.bin_matrix(&row, &self.bins[0])
        if isinstance(x, Batch):
            batch = x
        elif self.encoder is not None and (lock is None or isinstance(x, dict)):
            self.encoder.walker.walk(x)
            batch.c.size = sl_batch_size(0, 0, 0, 0)
            self.encoder.encode(x, False, &batch.c)
        else:
            return False
        if batch.c.size.rows != 1:
            return False
        cdef uint32_t[2] starts = [sl_row_start(&batch.c, 0), sl_row_start(&batch.c, 1)]
        sl_bin_rows(&self.binner.c, starts, batch.c.hashes, batch.c.values, 1, &self.bins[0])
        return True

    cdef int score(self, x, LockState lock) except -1:
        cdef size_t k, n_outputs = self.trees.c.n_outputs
        if not self.bin_row(x, lock) or (lock is not None and lock.is_changing):
            return 0
        for k in range(n_outputs):
            self.sums[k] = 0
        sl_tree_sums(&self.trees.c, &self.bins[0], 1, &self.sums[0])
        for k in range(n_outputs):
            self.sums[k] = self.base[k] + self.factor * self.sums[k]
        if self.labels:
            sl_tree_probabilities(&self.sums[0], 1, n_outputs, len(self.labels), self.are_logits, &self.outputs[0])
        else:
            self.outputs[0] = (exp(self.sums[0]) if self.is_count else self.sums[0]) * self.scale + self.centre
        return 1


cdef int set_loss(sl_tree_loss *to, loss) except -1:
    to.kind, to.quantile, to.spread = <sl_tree_loss_kind><int>LOSSES.index(loss.name), loss.quantile, loss.spread
    return 0


cdef class MixedLearner(RowLearner):
    """A linear learner with trees mixed in. It changes the trees' values and the arrays in place."""

    cdef sl_mixture c
    cdef RowLearner linear
    cdef object owners
    cdef bint trees_learn

    def __init__(self, RowLearner linear not None, mixture, bint trees_learn):
        cdef Binner binner = mixture.binning.binner
        cdef Trees trees = mixture.trees
        cdef const double[::1] base = mixture.base
        cdef float[:, ::1] values = trees.values
        cdef float[::1] precisions = mixture.precisions
        cdef double[::1] share = mixture.share_state
        require(trees.c.width == 1 and trees.c.n_columns == binner.c.n_columns, "the trees are")
        require(linear.n_outputs == trees.c.n_outputs == <size_t>len(base), "the outputs are")
        require(len(precisions) == len(values) and len(share) == 2, "the precisions are")
        self.linear, self.owners = linear, (binner, trees, base, precisions, share)
        self.n_outputs, self.writable, self.trees_learn = linear.n_outputs, linear.writable, trees_learn
        self.c.binner, self.c.trees, self.c.base = binner.c, trees.c, &base[0]
        self.c.values, self.c.precisions, self.c.share = &values[0, 0], &precisions[0], <sl_share *>&share[0]
        self.c.learning_rate, self.c.weight_scale = mixture.learning_rate, mixture.weight_scale
        set_loss(&self.c.loss, mixture.loss)

    cdef sl_status run(
        self, Crossing crossing, uint64_t lines_before, const sl_batch *batch, size_t *next,
        const sl_scores *scores, bint learning,
    ) noexcept nogil:
        cdef size_t first = next[0]
        cdef sl_status status = self.linear.run(crossing, lines_before, batch, next, scores, learning)
        if not sl_mix(&self.c, batch, first, next[0], scores.raw, learning and self.trees_learn):
            return SL_NO_MEMORY
        return status
