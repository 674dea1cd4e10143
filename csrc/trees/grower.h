/* Grows one tree from histograms, in passes over chunks of binned rows:
 *
 *     sl_grower_start();
 *     while (sl_grower_plan()) {
 *         sl_grower_scan() for each chunk;
 *         sl_grower_find_splits();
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
#include "trees/losses.h"
#include "trees/trees.h"

/* The layout of the gradient statistics of a row, a bin or a node. Bins and nodes have a G for each
 * output. A row that is not used for training has a count of 0. The sum of g^2 / h measures the
 * gain that pure noise would give. */
enum { SL_COUNT, SL_H, SL_SQUARES, SL_G, SL_N_STATS };

typedef struct {
    size_t n_rows;
    const uint8_t *bins;
    const float *labels, *weights, *folds;
    float *stats;    /* SL_N_STATS for each row */
    uint32_t *nodes; /* the node that each row has reached */
} sl_chunk;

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
    /* Adding and then subtracting this, which is 1.5 * 2^52 grid steps, rounds to the grid. */
    double rounding[SL_N_STATS];
    /* If n_threads is above 0, every leaf stores its histograms, and those of the larger of two
     * children come from subtracting the smaller's from the parent's. That requires one output and
     * no column sampling. If it is 0, one thread fills the histograms of n_slots leaves in each
     * pass, and records which bins it has used. */
    uint32_t n_threads, n_slots;
} sl_growth_params;

typedef struct {
    sl_node split; /* the best split found so far */
    double gain;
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
    sl_bin_set *used_bins; /* the bins that have rows, by slot and sampled column */
    double *slots, *stored, *scratch;
} sl_grower;

typedef struct sl_ranked {
    double key;
    uint32_t index;
} sl_ranked;

/* Sorts by descending key, and then by ascending index. */
void sl_rank(sl_ranked *items, size_t count);

/* Returns false if memory runs out. Call sl_grower_free() in either case. */
bool sl_grower_init(sl_grower *g, const sl_growth_params *params);
void sl_grower_free(sl_grower *g);
void sl_grower_start(sl_grower *g, uint64_t seed);
/* Splits the best leaves, and chooses those that get histograms in the next pass. Returns false
 * when the tree is complete. */
bool sl_grower_plan(sl_grower *g);
/* Moves the rows down the new splits, and adds them to the histograms of `thread`. */
void sl_grower_scan(const sl_grower *g, const sl_chunk *chunk, size_t thread);
/* Ends a pass by finding the best split of each leaf whose histograms it filled. */
void sl_grower_find_splits(sl_grower *g);
/* Moves the rows into the leaves of the grown tree, and adds values[leaf] to their scores. */
void sl_grower_add(const sl_grower *g, const sl_chunk *chunk, const float *values, float *scores);

/* The gain that a split of the node has to beat. */
double sl_least_gain(const sl_grower *g, uint32_t node);
/* Replaces the node's candidate split if this column has a better one. `used` is the set of the
 * column's bins that contain rows. */
void sl_try_column(sl_grower *g, uint32_t node, uint32_t column, const double *histogram,
                   sl_bin_set used);

/* Returns how often a bootstrap sample contains the row, which is Poisson with mean 1 (Oza and
 * Russell 2001). */
SL_INLINE int sl_times_drawn(uint64_t seed, uint64_t row) {
    const float u = (int32_t)(sl_random(seed, row) >> 40) * 0x1p-24f;
    return (u > .3678794f) + (u > .7357589f) + (u > .9196986f) + (u > .9810118f) + (u > .9963402f) +
           (u > .9994058f) + (u > .9999168f);
}

typedef struct {
    float weight_scale;
    int holdout_fold; /* not used for training, and neither is fold SL_VALID */
    size_t n_outputs; /* if above 1, a label is the index of an output */
    sl_tree_loss loss;
} sl_objective;

enum { SL_VALID = 10 };

/* Writes the gradient statistics for a tree that predicts the mean label. If `seed` is above 0, the
 * rows are weighted as a bootstrap sample. */
void sl_label_stats(const sl_objective *objective, const sl_chunk *chunk, uint64_t seed,
                    uint64_t first_row);
/* Weighted sums of the loss. That of the training rows caps each row at a few times the loss's
 * `spread`, so that outliers do not set the next one. */
typedef struct {
    double holdout, training;
} sl_loss_sums;

/* Writes the gradient statistics for a Newton step of one output.
 * `scores` has the shape [n_outputs][n_rows]. */
sl_loss_sums sl_gradient_stats(const sl_objective *objective, const sl_chunk *chunk,
                               const float *scores, size_t output);

#endif
