# cython: show_performance_hints=False, boundscheck=False, wraparound=False
"""The binner and the trees of csrc/trees/trees.h, and the grower of csrc/trees/grower.h.

A `Binner` and `Trees` may come from a file, so they check all that C will rely on.
"""

from libc.stdint cimport UINT32_MAX, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy

from streamlearn._core.batch cimport Batch, sl_batch
from streamlearn._core.linear cimport Crossing, RowLearner, SL_NO_MEMORY, sl_scores, sl_status

import numpy as np


cdef extern from "trees/grower.h" nogil:
    enum: SL_BINS, SL_LEAF, SL_MISSING_RIGHT, SL_FIXED_SETS, SL_BY_VALUE, SL_EDGE_RUN, SL_N_STATS, SL_VALID
    ctypedef struct sl_bin_set:
        pass
    ctypedef struct sl_node:
        pass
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
    ctypedef struct sl_chunk:
        size_t n_rows
        const uint8_t *bins
        const float *labels
        const float *weights
        const float *folds
        float *stats
        uint32_t *nodes
    ctypedef struct sl_growth_params:
        uint32_t n_columns, n_outputs, n_tried, max_leaves, max_depth, n_thresholds, n_threads, n_slots
        const uint32_t *offsets
        const uint8_t *is_unordered
        bint has_classes, splits_ties
        double min_rows, l2, category_smoothing
        double rounding[SL_N_STATS]
    ctypedef struct sl_grower:
        sl_growth_params params
        size_t stride
        uint32_t n_nodes
        sl_node *nodes
        sl_bin_set *sets
        double *totals
    ctypedef enum sl_tree_loss_kind:
        pass
    ctypedef struct sl_tree_loss:
        sl_tree_loss_kind kind
        float quantile, spread
    ctypedef struct sl_objective:
        float weight_scale
        int holdout_fold
        size_t n_outputs
        sl_tree_loss loss
    ctypedef struct sl_loss_sums:
        double holdout, training
    uint32_t sl_key_slot(const sl_binner *, uint32_t)
    uint32_t sl_row_start(const void *, size_t)
    void sl_bin_rows(const sl_binner *, const uint32_t *, const uint32_t *, const float *, size_t, uint8_t *)
    void sl_tree_leaves(const sl_trees *, size_t, const uint8_t *, size_t, uint32_t *)
    void sl_tree_sums(const sl_trees *, const uint8_t *, size_t, double *)
    void sl_tree_parts(const sl_trees *, const uint8_t *, size_t, const uint32_t *, double *)
    bint sl_grower_init(sl_grower *, const sl_growth_params *)
    void sl_grower_free(sl_grower *)
    void sl_grower_start(sl_grower *, uint64_t)
    bint sl_grower_plan(sl_grower *)
    void sl_grower_scan(const sl_grower *, const sl_chunk *, size_t)
    void sl_grower_find_splits(sl_grower *)
    void sl_grower_add(const sl_grower *, const sl_chunk *, const float *, float *)
    int sl_times_drawn(uint64_t, uint64_t)
    void sl_label_stats(const sl_objective *, const sl_chunk *, uint64_t, uint64_t)
    sl_loss_sums sl_gradient_stats(const sl_objective *, const sl_chunk *, const float *, size_t)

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
N_STATS, VALID, SHARE_MEMORY = SL_N_STATS, SL_VALID, SL_SHARE_MEMORY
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

    def __init__(self, roots, nodes, sets, values, size_t n_columns, size_t n_outputs):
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
        self.c = sl_trees(
            len(roots), n_columns, n_outputs, width, &root_view[0], <const sl_node *>&node_view[0, 0],
            <const sl_bin_set *>&set_view[0, 0], &value_view[0, 0],
        )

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


cdef sl_chunk chunk_of(const float[:, ::1] facts, float[:, ::1] stats) except *:
    require(facts.shape[0] == 3 and stats.shape[1] == SL_N_STATS, "the chunk is")
    require(len(stats) == facts.shape[1], "the chunk is")
    return sl_chunk(len(stats), NULL, &facts[0, 0], &facts[1, 0], &facts[2, 0], &stats[0, 0], NULL)


cdef int set_loss(sl_tree_loss *to, loss) except -1:
    to.kind, to.quantile, to.spread = <sl_tree_loss_kind><int>LOSSES.index(loss.name), loss.quantile, loss.spread
    return 0


cdef sl_objective objective_of(objective) except *:
    cdef sl_objective c
    c.weight_scale, c.holdout_fold = objective.weight_scale, objective.holdout_fold
    c.n_outputs = objective.n_outputs
    set_loss(&c.loss, objective.loss)
    return c


def label_stats(objective, facts, stats, uint64_t seed, uint64_t first_row):
    cdef sl_chunk chunk = chunk_of(facts, stats)
    cdef sl_objective c = objective_of(objective)
    with nogil:
        sl_label_stats(&c, &chunk, seed, first_row)


def gradient_stats(objective, facts, stats, const float[:, ::1] scores, size_t output):
    cdef sl_chunk chunk = chunk_of(facts, stats)
    cdef sl_objective c = objective_of(objective)
    cdef sl_loss_sums sums
    require(output < c.n_outputs == <size_t>len(scores) and scores.shape[1] == len(stats), "the scores are")
    with nogil:
        sums = sl_gradient_stats(&c, &chunk, &scores[0, 0], output)
    return sums.holdout, sums.training


def left_out(uint64_t seed, const uint64_t[::1] rows):
    cdef uint8_t[::1] marks = np.empty(len(rows), np.uint8)
    cdef Py_ssize_t i
    for i in range(len(rows)):
        marks[i] = sl_times_drawn(seed, rows[i]) == 0
    return marks.base.view(bool)


cdef class Grower:
    cdef sl_grower c
    cdef const uint32_t[::1] offsets
    cdef const uint8_t[::1] is_unordered

    def __cinit__(self, growth, uint32_t n_threads, uint32_t n_slots):
        cdef sl_growth_params params
        self.offsets = np.cumsum([0, *growth.n_bins], dtype=np.uint32)
        self.is_unordered = np.array(growth.is_unordered, np.uint8)
        params.offsets, params.is_unordered = &self.offsets[0], &self.is_unordered[0]
        params.n_columns, params.n_outputs, params.n_tried = len(growth.n_bins), growth.n_outputs, growth.n_tried
        params.max_leaves, params.max_depth, params.min_rows = growth.max_leaves, growth.max_depth, growth.min_rows
        params.has_classes, params.l2 = growth.has_classes, growth.l2
        params.category_smoothing = growth.category_smoothing
        params.n_thresholds = growth.n_thresholds
        params.splits_ties = growth.splits_ties
        params.rounding, params.n_threads, params.n_slots = growth.rounding, n_threads, n_slots
        require(0 < params.n_tried <= params.n_columns and params.max_leaves and params.n_outputs, "the growth is")
        require((params.n_outputs, params.n_tried) == (1, params.n_columns) if n_threads else n_slots, "the growth is")
        if not sl_grower_init(&self.c, &params):
            raise MemoryError
        cdef const uint8_t[:, ::1] fixed = FIXED_SETS
        memcpy(self.c.sets, &fixed[0, 0], SL_FIXED_SETS * sizeof(sl_bin_set))

    def __dealloc__(self):
        sl_grower_free(&self.c)

    def start(self, uint64_t seed):
        sl_grower_start(&self.c, seed)
        sl_grower_plan(&self.c)

    def advance(self):
        cdef bint needs_pass
        with nogil:
            sl_grower_find_splits(&self.c)
            needs_pass = sl_grower_plan(&self.c)
        return needs_pass

    cdef int place(self, sl_chunk *chunk, const uint8_t[:, ::1] bins, uint32_t[::1] nodes) except -1:
        require(bins.shape[1] == self.c.params.n_columns, "the chunk is")
        require(chunk.n_rows == <size_t>bins.shape[0] == <size_t>nodes.shape[0], "the chunk is")
        chunk.bins, chunk.nodes = &bins[0, 0], &nodes[0]
        return 0

    def scan(self, bins, facts, stats, nodes, size_t thread):
        cdef sl_chunk chunk = chunk_of(facts, stats)
        self.place(&chunk, bins, nodes)
        require(not thread or thread < self.c.params.n_threads, "the thread is")
        with nogil:
            sl_grower_scan(&self.c, &chunk, thread)

    def add(self, bins, nodes, const float[::1] values, float[::1] scores):
        cdef sl_chunk chunk
        chunk.n_rows = len(scores)
        self.place(&chunk, bins, nodes)
        require(len(values) == self.c.n_nodes, "the values are")
        with nogil:
            sl_grower_add(&self.c, &chunk, &values[0], &scores[0])

    def grown(self):
        cdef Py_ssize_t n = self.c.n_nodes
        return (
            np.array(<uint32_t[:n, :3]><uint32_t *>self.c.nodes),
            np.array(<uint8_t[:n, :SL_BINS // 8]><uint8_t *>(self.c.sets + SL_FIXED_SETS)),
            np.array(<double[:n, :self.c.stride]>self.c.totals),
        )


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
