/* Grows one tree from histograms, in passes over chunks of binned rows:
 *
 *     sl_grower_start();
 *     while (sl_grower_plan()) {
 *         sl_grower_scan() for each chunk;
 *         sl_grower_search() for each planned slot;
 *         sl_grower_end_pass();
 *     }
 *
 * Each row has a hessian h (its weight) and a negative gradient g (its weighted target), whose sums
 * in a node are H and G. A node's value is G / (H + l2), and a split's gain is the increase in the
 * sum of G^2 / (H + l2). That is the decrease in squared error, or in Gini impurity if there is a G
 * for each class, or Newton's estimate of twice the decrease in any loss.
 *
 * These gradient statistics are rounded to a grid on which their sums are exact, so the tree does
 * not depend on how the rows are divided among chunks and threads. */
#ifndef SL_GROWER_H
#define SL_GROWER_H

#include "io/spool.h"
#include "trees/trees.h"

/* The layout of the gradient statistics of a row, a bin or a node. Bins and nodes have a G for each
 * output. A row that is not used for training has a count of 0. The sum of g^2 / h measures the
 * gain that pure noise would give. */
enum { SL_COUNT, SL_H, SL_SQUARES, SL_G, SL_N_STATS };

enum { SL_MOST_CHUNK_ROWS = 1 << 14 };

/* The rows order[start .. end) of a chunk, which have reached one node. */
typedef struct {
    uint32_t node;
    uint16_t start, end;
} sl_run;

/* A chunk's rows by node. No run is empty, so there are at most 2 * max_leaves, or one a row. */
typedef struct {
    uint32_t n_runs, n_learnt; /* the rows that are not learnt come last in the order */
    sl_run runs[];
} sl_partition;

typedef struct {
    size_t n_rows;
    const uint8_t *bins;
    const float *labels, *weights, *folds;
    float *stats;  /* SL_N_STATS for each row */
    float *scores; /* of boosting, with the shape [n_outputs][n_rows] */
    uint16_t *order;
    sl_partition *partition;
} sl_chunk;

/* How the histograms of a pass are filled. All ways give the same tree. */
typedef enum {
    /* One thread fills those of n_slots leaves in each pass, for their sampled columns. */
    SL_BY_CHUNK,
    /* A thread fills those of one leaf, for its sampled columns, just before it searches them.
     * That requires one output, and all chunks in memory. */
    SL_BY_LEAF,
    /* Each thread fills its own from its chunks. Every leaf stores their sums, and those of the
     * larger of two children come from subtracting the smaller's from the parent's. That requires
     * one output and no column sampling. */
    SL_BY_SUBTRACTION,
} sl_filling;

typedef struct {
    uint32_t n_columns, n_outputs;
    const uint32_t *offsets; /* column c has offsets[c + 1] - offsets[c] bins */
    const uint8_t *is_unordered;
    uint32_t n_tried; /* the number of columns that are sampled for each node */
    uint32_t max_leaves, max_depth;
    bool has_classes; /* if so, every target is 0 or 1 */
    bool splits_ties; /* whether a leaf with mixed targets splits even where that gains nothing */
    double min_rows, l2;
    /* Categories are ranked by their mean target, after adding this many rows at the node's
     * mean. */
    double category_smoothing;
    /* If above 0, a node draws about so many of an ordered column's thresholds, and takes another
     * only if that gains far more than noise would. A sum of such trees is smoother and fits less
     * noise (Geurts et al. 2006), but still finds a sharp step. */
    uint32_t n_thresholds;
    /* A pass splits only leaves that gain this share of what the best one does. At 1 the tree grows
     * best first, with a pass for each leaf. At 0 it needs the fewest passes. */
    double least_share;
    /* Adding and then subtracting this, which is 1.5 * 2^52 grid steps, rounds to the grid. */
    double rounding[SL_N_STATS];
    sl_filling filling;
    uint32_t n_threads, n_slots;
} sl_growth_params;

typedef struct {
    sl_node split; /* the best split found so far */
    double gain;
    bool is_useful;
    /* `stored` is the index of the leaf's histograms. */
    uint32_t depth, n_tries, stored;
} sl_split_candidate;

typedef struct {
    sl_growth_params params;
    /* The number of doubles in a bin, of bins in the widest column, and of doubles in a slot. */
    size_t stride, widest, slot_size;
    uint64_t seed, n_draws;
    uint32_t n_nodes, n_waiting, n_planned, n_splittable;
    bool is_at_root;
    /* These arrays are indexed by node. */
    sl_node *nodes;
    sl_split_candidate *candidates;
    sl_bin_set *sets; /* the nodes' sets follow the fixed ones, which the caller fills in */
    double *totals, *left_totals;
    /* -1 unless it gets histograms in this pass */
    int32_t *slot_of;
    /* The leaves that still need histograms, and by slot those that get them in this pass. */
    uint32_t *waiting, *planned;
    struct sl_ranked *splittable; /* the leaves that have a useful split, with its gain */
    /* The sampled columns of each slot, and all columns in the order of the last shuffle. */
    uint32_t *tried, *shuffled;
    char *marks; /* whether each of SL_BINS has rows, for each sampled column's histogram */
    double *slots, *stored, *scratch;
} sl_grower;

typedef struct sl_ranked {
    double key;
    uint32_t index;
} sl_ranked;

/* Returns false if memory runs out. Call sl_grower_free() in either case. */
bool sl_grower_init(sl_grower *g, const sl_growth_params *params);
void sl_grower_free(sl_grower *g);
void sl_grower_start(sl_grower *g, uint64_t seed);
/* Splits the best leaves, and chooses those that get histograms in the next pass. Returns false
 * when the tree is complete. */
bool sl_grower_plan(sl_grower *g);
/* Moves the rows down the new splits, and adds them to the histograms of `thread`. */
void sl_grower_scan(const sl_grower *g, const sl_chunk *chunk, size_t thread);
/* Finds the best split of the slot's leaf and, by subtraction, of its sibling. */
void sl_grower_search(sl_grower *g, size_t slot, size_t thread, const sl_chunk *chunks,
                      size_t n_chunks);
void sl_grower_end_pass(sl_grower *g);
/* Writes each node's Newton step, limited to +-`largest`, times the learning rate. */
void sl_grower_steps(const sl_grower *g, double learning_rate, double largest, float *values);
/* Moves all rows into the leaves of the grown tree, and adds values[leaf] to one of their scores.
 */
void sl_grower_add(const sl_grower *g, const sl_chunk *chunk, const float *values, size_t output);

/* The rest of the grower's parts are shared by its files. */

/* Adds the chunk's rows in the slot's leaf to the sampled columns' histograms of `thread`. */
void sl_fill_leaf(const sl_grower *g, const sl_chunk *chunk, size_t slot, size_t thread);
bool sl_may_split(const sl_grower *g, uint32_t node);

typedef double sl_sums __attribute__((vector_size(SL_N_STATS * sizeof(double)), aligned(8)));

SL_INLINE sl_sums *sl_thread_histograms(const sl_grower *g, size_t slot, size_t thread) {
    return (sl_sums *)(g->slots + (thread * g->params.n_slots + slot) * g->slot_size);
}

/* The root is node 0, so a left child is odd. */
SL_INLINE uint32_t sl_sibling(uint32_t node) { return node % 2 ? node + 1 : node - 1; }

#endif
