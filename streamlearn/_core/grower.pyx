# cython: show_performance_hints=False, boundscheck=False, wraparound=False
"""The grower of csrc/trees/grower.h. Only a chunk that is on disk needs the GIL during a tree."""

from libc.stdint cimport uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy

from streamlearn._core.matrix cimport address
from streamlearn._core.trees cimport (
    SL_FIXED_SETS, require, set_loss, sl_bin_set, sl_node, sl_tree_loss,
)

import numpy as np

from streamlearn._core.trees import FIXED_SETS


cdef extern from "common/team.h" nogil:
    ctypedef struct sl_team:
        pass
    ctypedef void (*sl_task)(void *, size_t, size_t) noexcept nogil
    void sl_team_run(sl_team *, sl_task, void *, size_t)
    void sl_team_help(sl_team *, size_t)
    void sl_team_close(sl_team *)
    bint sl_team_is_closed(sl_team *)

cdef extern from "trees/gradients.h" nogil:
    enum: SL_N_STATS, SL_VALID, SL_MOST_CHUNK_ROWS
    ctypedef enum sl_filling:
        SL_BY_CHUNK, SL_BY_LEAF, SL_BY_SUBTRACTION
    ctypedef struct sl_partition:
        pass
    ctypedef struct sl_chunk:
        size_t n_rows
        const uint8_t *bins
        const float *labels
        const float *weights
        const float *folds
        float *stats
        float *scores
        uint16_t *order
        sl_partition *partition
    ctypedef struct sl_growth_params:
        uint32_t n_columns, n_outputs, n_tried, max_leaves, max_depth, n_thresholds, n_threads, n_slots
        const uint32_t *offsets
        const uint8_t *is_unordered
        bint has_classes, splits_ties
        double min_rows, l2, category_smoothing, least_share
        double rounding[SL_N_STATS]
        sl_filling filling
    ctypedef struct sl_grower:
        size_t stride
        uint64_t seed
        uint32_t n_nodes, n_planned
        sl_node *nodes
        sl_bin_set *sets
        double *totals
    ctypedef struct sl_objective:
        float weight_scale, subsample
        int holdout_fold
        size_t n_outputs
        sl_tree_loss loss
    ctypedef struct sl_loss_sums:
        double holdout, training
    bint sl_grower_init(sl_grower *, const sl_growth_params *)
    void sl_grower_free(sl_grower *)
    void sl_grower_start(sl_grower *, uint64_t)
    bint sl_grower_plan(sl_grower *)
    void sl_grower_scan(const sl_grower *, const sl_chunk *, size_t)
    void sl_grower_search(sl_grower *, size_t, size_t, const sl_chunk *, size_t)
    void sl_grower_end_pass(sl_grower *)
    void sl_grower_steps(const sl_grower *, double, double, float *)
    void sl_grower_add(const sl_grower *, const sl_chunk *, const float *, size_t)
    int sl_times_drawn(uint64_t, uint64_t)
    void sl_label_stats(const sl_objective *, const sl_chunk *, uint64_t, uint64_t)
    void sl_start_scores(const sl_objective *, const sl_chunk *, const float *)
    sl_loss_sums sl_gradient_stats(const sl_objective *, const sl_chunk *, size_t, uint64_t, uint64_t)

N_STATS, VALID, MOST_CHUNK_ROWS = SL_N_STATS, SL_VALID, SL_MOST_CHUNK_ROWS
BY_CHUNK, BY_LEAF, BY_SUBTRACTION = SL_BY_CHUNK, SL_BY_LEAF, SL_BY_SUBTRACTION

cdef object empty = np.empty, uint8 = np.dtype(np.uint8), uint32 = np.dtype(np.uint32), float32 = np.dtype(np.float32)

# What a pass does to each chunk, and the arrays of a chunk.
cdef enum Step:
    LABEL_STATS, START_SCORES, SCAN, ADD_TREE
cdef enum:
    BINS, FACTS, STATS, SCORES, PARTITION, N_ARRAYS

# By step, the arrays that it uses and those that it changes. Only they pass to and from the disk.
USED = (FACTS, STATS), (FACTS, STATS, SCORES), (BINS, FACTS, STATS, PARTITION), range(N_ARRAYS)
CHANGED = (STATS,), (STATS, SCORES), (PARTITION,), (STATS, SCORES)


def left_out(uint64_t seed, const uint64_t[::1] rows):
    cdef uint8_t[::1] marks = np.empty(len(rows), np.uint8)
    cdef Py_ssize_t i
    for i in range(len(rows)):
        marks[i] = sl_times_drawn(seed, rows[i]) == 0
    return marks.base.view(bool)


cdef copied(const void *start, tuple shape, dtype):
    array = empty(shape, dtype)
    memcpy(<void *>address(array), start, array.nbytes)
    return array


def packed(nodes, sets):
    cdef size_t i, n_nodes = len(nodes), n_sets = 0
    require(nodes.nbytes == n_nodes * sizeof(sl_node) and sets.nbytes == n_nodes * sizeof(sl_bin_set), "the tree is")
    nodes, sets = nodes.copy(), sets.copy()
    cdef sl_node *node = <sl_node *>address(nodes)
    cdef sl_bin_set *kept = <sl_bin_set *>address(sets)
    for i in range(n_nodes):
        if node[i].test >= SL_FIXED_SETS:
            node[i].test, kept[n_sets] = SL_FIXED_SETS + n_sets, kept[i]
            n_sets += 1
    return nodes, sets[:n_sets].copy()


cdef class Grower:
    cdef sl_grower c
    cdef sl_growth_params params
    cdef sl_team team
    cdef const uint32_t[::1] offsets
    cdef const uint8_t[::1] is_unordered
    cdef object store, error
    cdef readonly bint is_in_memory
    # By chunk. One that is not wholly in memory has no `bins`.
    cdef size_t n_chunks, n_scores
    cdef sl_chunk *chunks
    cdef bytearray chunk_memory
    cdef list items, arrays
    cdef uint64_t[::1] first_rows
    cdef double[:, ::1] losses
    # The pass under way.
    cdef Step step
    cdef sl_objective objective
    cdef uint64_t seed
    cdef size_t output
    cdef const float *values

    def __cinit__(self, growth, store, chunks, size_t n_scores):
        cdef sl_growth_params *params = &self.params
        self.offsets = np.cumsum([0, *growth.n_bins], dtype=np.uint32)
        self.is_unordered = np.array(growth.is_unordered, np.uint8)
        params.offsets, params.is_unordered = &self.offsets[0], &self.is_unordered[0]
        params.n_columns, params.n_outputs, params.n_tried = len(growth.n_bins), growth.n_outputs, growth.n_tried
        params.max_leaves, params.max_depth, params.min_rows = growth.max_leaves, growth.max_depth, growth.min_rows
        params.has_classes, params.l2 = growth.has_classes, growth.l2
        params.category_smoothing, params.least_share = growth.category_smoothing, growth.least_share
        params.n_thresholds, params.splits_ties = growth.n_thresholds, growth.splits_ties
        params.rounding = growth.rounding
        require(0 < params.n_tried <= params.n_columns and params.max_leaves and params.n_outputs, "the growth is")
        self.store, self.n_chunks, self.n_scores = store, len(chunks), n_scores
        self.chunk_memory = bytearray(len(chunks) * sizeof(sl_chunk))
        self.chunks, self.items, self.arrays = <sl_chunk *><char *>self.chunk_memory, [], []
        self.first_rows = np.array([chunk.first_row for chunk in chunks], np.uint64)
        self.losses = np.zeros((len(chunks), 2))
        for chunk in chunks:
            self.add_chunk(chunk)
        self.is_in_memory = len(self.arrays) == len(chunks)

    def __dealloc__(self):
        sl_grower_free(&self.c)

    cdef int add_chunk(self, chunk) except -1:
        cdef sl_chunk *added = &self.chunks[len(self.items)]
        n_rows = added.n_rows = chunk.n_rows
        require(0 < n_rows <= SL_MOST_CHUNK_ROWS, "the chunk is")
        # The order of the rows follows the runs, and a run takes as much room as four rows.
        n_runs = min(n_rows, 2 * <size_t>self.params.max_leaves)
        own = (
            np.zeros((n_rows, SL_N_STATS), np.float32),
            np.zeros((self.n_scores, n_rows), np.float32),
            np.zeros(4 * (1 + n_runs) + n_rows, np.uint16),
        )
        items = [chunk.bins, chunk.facts, *map(self.store.add, own)]
        self.items.append(items)
        if all(map(self.store.is_in_memory, items)):
            self.arrays.append(self.read(added, items, range(N_ARRAYS)))
        return 0

    cdef dict read(self, sl_chunk *chunk, list items, wanted):
        """Point the chunk at the wanted arrays, which the result keeps alive."""
        arrays = {kind: self.store.read(items[kind]) for kind in wanted}
        if BINS in arrays:
            require(arrays[BINS].nbytes == chunk.n_rows * self.params.n_columns, "the chunk is")
            chunk.bins = <const uint8_t *>address(arrays[BINS])
        if FACTS in arrays:
            require(arrays[FACTS].nbytes == 3 * chunk.n_rows * sizeof(float), "the chunk is")
            chunk.labels = <const float *>address(arrays[FACTS])
            chunk.weights, chunk.folds = chunk.labels + chunk.n_rows, chunk.labels + 2 * chunk.n_rows
        if SCORES in arrays:
            chunk.scores = <float *>address(arrays[SCORES])
        if PARTITION in arrays:
            chunk.partition = <sl_partition *>address(arrays[PARTITION])
            chunk.order = <uint16_t *>chunk.partition + <size_t>len(arrays[PARTITION]) - chunk.n_rows
        chunk.stats = <float *>address(arrays[STATS])
        return arrays

    def prepare(self, sl_filling filling, uint32_t n_threads, uint32_t n_slots):
        cdef sl_growth_params *params = &self.params
        params.filling, params.n_threads, params.n_slots = filling, n_threads, n_slots
        require(not self.c.nodes and n_threads and n_slots, "the growth is")
        require((n_threads if filling == SL_BY_CHUNK else params.n_outputs) == 1, "the growth is")
        require(filling != SL_BY_LEAF or self.is_in_memory, "the growth is")
        require(filling != SL_BY_SUBTRACTION or params.n_tried == params.n_columns, "the growth is")
        if not sl_grower_init(&self.c, params):
            raise MemoryError
        memcpy(self.c.sets, address(FIXED_SETS), SL_FIXED_SETS * sizeof(sl_bin_set))

    def help(self, size_t thread):
        require(0 < thread < self.params.n_threads, "the thread is")
        with nogil:
            sl_team_help(&self.team, thread)

    def close(self):
        sl_team_close(&self.team)

    cdef void take_step(self, const sl_chunk *chunk, size_t index, size_t thread) noexcept nogil:
        cdef size_t following = 0
        if self.step == SCAN:
            sl_grower_scan(&self.c, chunk, thread)
        elif self.step == LABEL_STATS:
            sl_label_stats(&self.objective, chunk, self.seed, self.first_rows[index])
        else:
            if self.step == START_SCORES:
                sl_start_scores(&self.objective, chunk, self.values)
            else:
                sl_grower_add(&self.c, chunk, self.values, self.output)
                following = self.output + 1 if self.output + 1 < self.n_scores else 0
            (<sl_loss_sums *>&self.losses[index, 0])[0] = sl_gradient_stats(
                &self.objective, chunk, following, self.seed, self.first_rows[index]
            )

    cdef void take_step_on_disk(self, size_t index, size_t thread) noexcept:
        cdef sl_chunk chunk = self.chunks[index]
        items, wanted = self.items[index], USED[self.step]
        if self.step == SCAN and self.params.n_outputs == 1:  # which needs no labels
            wanted = BINS, STATS, PARTITION
        try:
            arrays = self.read(&chunk, items, wanted)
            with nogil:
                self.take_step(&chunk, index, thread)
            for kind in CHANGED[self.step]:
                self.store.write(items[kind], arrays[kind])
        except BaseException as error:
            self.error = self.error or error
            sl_team_close(&self.team)

    cdef bint run_pass(self, Step step) noexcept nogil:
        self.step = step
        sl_team_run(&self.team, visit_chunk, <void *>self, self.n_chunks)
        return not sl_team_is_closed(&self.team)

    cdef int check(self) except -1:
        if sl_team_is_closed(&self.team):
            error, self.error = self.error or InterruptedError(), None
            raise error
        return 0

    cdef int set_stats(self, Step step, objective) except -1:
        self.objective.weight_scale, self.objective.holdout_fold = objective.weight_scale, objective.holdout_fold
        self.objective.n_outputs, self.objective.subsample = objective.n_outputs, objective.subsample
        set_loss(&self.objective.loss, objective.loss)
        require(step == LABEL_STATS or self.objective.n_outputs == self.n_scores, "the objective is")
        with nogil:
            self.run_pass(step)
        return self.check()

    cdef tuple update_scores(self, Step step, objective, values, size_t count):
        cdef double holdout = 0, training = 0
        cdef size_t index
        require(values.dtype == float32 and values.size == count, "the values are")
        self.values = <const float *>address(values)
        self.set_stats(step, objective)
        for index in range(self.n_chunks):
            holdout += self.losses[index, 0]
            training += self.losses[index, 1]
        return holdout, training

    def set_label_stats(self, objective, uint64_t seed):
        self.seed = seed
        self.set_stats(LABEL_STATS, objective)

    def start_scores(self, objective, start):
        self.seed = 0
        return self.update_scores(START_SCORES, objective, start, self.n_scores)

    def add_tree(self, objective, values, size_t output):
        require(output < self.n_scores and self.c.n_nodes, "the output is")
        self.output, self.seed = output, self.c.seed
        return self.update_scores(ADD_TREE, objective, values, self.c.n_nodes)

    def grow(self, uint64_t seed):
        require(self.c.nodes != NULL, "the growth is")
        with nogil:
            sl_grower_start(&self.c, seed)
            while sl_grower_plan(&self.c) and self.run_pass(SCAN):
                sl_team_run(&self.team, search_slot, <void *>self, self.c.n_planned)
                sl_grower_end_pass(&self.c)
        self.check()
        return (
            copied(self.c.nodes, (self.c.n_nodes, 3), uint32),
            copied(self.c.sets + SL_FIXED_SETS, (self.c.n_nodes, sizeof(sl_bin_set)), uint8),
            copied(self.c.totals, (self.c.n_nodes, self.c.stride), float),
        )

    def steps(self, double learning_rate, double largest):
        values = empty((self.c.n_nodes, 1), float32)
        sl_grower_steps(&self.c, learning_rate, largest, <float *>address(values))
        return values


cdef void visit_chunk(void *grower, size_t index, size_t thread) noexcept nogil:
    if sl_team_is_closed(&(<Grower>grower).team):
        return
    if (<Grower>grower).chunks[index].bins:
        (<Grower>grower).take_step(&(<Grower>grower).chunks[index], index, thread)
    else:
        visit_chunk_on_disk(grower, index, thread)


cdef void visit_chunk_on_disk(void *grower, size_t index, size_t thread) noexcept with gil:
    (<Grower>grower).take_step_on_disk(index, thread)


cdef void search_slot(void *grower, size_t slot, size_t thread) noexcept nogil:
    sl_grower_search(&(<Grower>grower).c, slot, thread, (<Grower>grower).chunks, (<Grower>grower).n_chunks)
