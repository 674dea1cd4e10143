# cython: show_performance_hints=False
"""The forest of csrc/online_forest/online_forest.h. It takes no lock: one thread may learn at a time."""

from libc.stdint cimport uint32_t, uint64_t

from streamlearn._core.batch cimport sl_batch
from streamlearn._core.linear cimport SL_NO_MEMORY, SL_OK, Crossing, RowLearner, sl_scores, sl_status

import math
import mmap

import numpy as np


cdef extern from "online_forest/online_forest.h" nogil:
    enum: SL_CANDIDATES, SL_MOST_TREES, SL_MOST_OUTPUTS
    ctypedef struct sl_forest_state:
        pass
    ctypedef struct sl_online_tree:
        pass
    ctypedef struct sl_online_node:
        pass
    ctypedef struct sl_leaf:
        pass
    ctypedef struct sl_leaf_output:
        pass
    ctypedef struct sl_online_forest:
        size_t n_trees, most_leaves, width
        bint is_classifier
        uint32_t seed
        double split_penalty
        sl_forest_state *state
        double *means
        sl_online_tree *trees
        sl_online_node *nodes
        sl_leaf *leaves
        sl_leaf_output *outputs
    bint sl_forest_rows(const sl_online_forest *, bint, const sl_batch *, size_t *, float *)
    void sl_restart_tree(const sl_online_forest *, size_t)
    void sl_prune_tree(const sl_online_forest *, size_t, size_t)

MOST_TREES, MOST_OUTPUTS = SL_MOST_TREES, SL_MOST_OUTPUTS
STATE = np.dtype([
    ("n_rows", "u8"), ("n_trials", "u8"), ("row_weight", "f8"), ("loss", "f8"), ("squared_loss", "f8"),
    ("warning", "f8", 2), ("covariance", "f8"), ("variance", "f8"), ("sharpness", "f8"), ("curvature", "f8"),
    ("offsets", "f8", SL_MOST_OUTPUTS), ("labels", "f8", 6),
])
TREE = np.dtype([("age", "f8"), ("excess", "f8"), ("staleness", "f8", 2), ("n_leaves", "u4"), ("rival", "u4")])
NODE = np.dtype([("hash", "u4"), ("threshold", "f4"), ("left", "u4"), ("leaf", "u4")])
LEAF = np.dtype([
    ("hashes", "u4", SL_CANDIDATES), ("thresholds", "f4", SL_CANDIDATES), ("weights", "f4", (2, SL_CANDIDATES)),
    ("weight", "f8"), ("squares", "f8"), ("n_rows", "u4"), ("drawn", "u4"),
])
OUTPUT = np.dtype([("mean", "f8"), ("recent_mean", "f8"), ("sums", "f4", (2, SL_CANDIDATES))])


def reserved(shape, dtype):
    """Zeros that take up memory only where they are used. NumPy would ask for huge pages."""
    return np.ndarray(shape, dtype, mmap.mmap(-1, math.prod(shape) * dtype.itemsize, mmap.MAP_PRIVATE))


cdef void *start(array, size_t item_size) except NULL:
    assert array.itemsize == item_size
    cdef unsigned char[::1] memory = array.reshape(-1).view(np.uint8)
    return &memory[0]


cdef class Forest(RowLearner):
    cdef sl_online_forest c
    cdef readonly object state, means, trees, nodes, leaves, outputs

    def __init__(self, size_t n_trees, size_t most_leaves, size_t width, bint is_classifier):
        if not (0 < n_trees <= SL_MOST_TREES and 0 < most_leaves <= 1 << 30):
            raise ValueError("the number of trees or of leaves is out of range")
        if not 0 < width <= (SL_MOST_OUTPUTS if is_classifier else 1):
            raise ValueError("the number of outputs is out of range")
        self.n_outputs, self.writable = width, True
        self.c.n_trees, self.c.most_leaves, self.c.width = n_trees, most_leaves, width
        self.c.is_classifier = is_classifier
        self.state, self.means, self.trees = np.zeros(1, STATE), np.zeros(width), np.zeros(n_trees, TREE)
        self.nodes = reserved((n_trees, 2 * most_leaves), NODE)
        self.leaves = reserved((n_trees, most_leaves), LEAF)
        self.outputs = reserved((n_trees, most_leaves, width), OUTPUT)
        self.c.state = <sl_forest_state *>start(self.state, sizeof(sl_forest_state))
        self.c.means = <double *>start(self.means, sizeof(double))
        self.c.trees = <sl_online_tree *>start(self.trees, sizeof(sl_online_tree))
        self.c.nodes = <sl_online_node *>start(self.nodes, sizeof(sl_online_node))
        self.c.leaves = <sl_leaf *>start(self.leaves, sizeof(sl_leaf))
        self.c.outputs = <sl_leaf_output *>start(self.outputs, sizeof(sl_leaf_output))
        self.state["sharpness"] = 1
        for tree in range(n_trees):
            sl_restart_tree(&self.c, tree)

    def configure(self, uint32_t seed, double split_penalty):
        self.c.seed, self.c.split_penalty = seed, split_penalty

    def prune(self, size_t n_leaves):
        for tree in range(self.c.n_trees):
            sl_prune_tree(&self.c, tree, n_leaves or 1)

    cdef sl_status run(
        self, Crossing crossing, uint64_t lines_before, const sl_batch *batch, size_t *next,
        const sl_scores *scores, bint learning,
    ) noexcept nogil:
        return SL_OK if sl_forest_rows(&self.c, learning, batch, next, scores.raw) else SL_NO_MEMORY
