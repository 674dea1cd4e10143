/* Grows one tree from histograms, in passes over chunks of binned rows:
 *
 *     sl_grower_start(); while (sl_grower_plan()) { sl_grower_scan() of each chunk; ..._settle(); }
 *
 * A row brings a weight h and a weighted target g. A node's value is G / (H + l2), and a split
 * gains the rise in the sum of G^2 / (H + l2). That is the fall in squared error, or in Gini
 * impurity if there is a G for each class, or Newton's estimate of twice the fall in any loss.
 *
 * Amounts are rounded to a grid on which their sums are exact, so the tree does not depend on how
 * the rows are shared among chunks and threads. */
#ifndef SL_GROWER_H
#define SL_GROWER_H

#include "io/spool.h"
#include "trees/trees.h"

/* The amounts of a row, and the sums of a bin or a node, which have a G for each output. A row
 * that is not to be learnt has a count of 0. The squares g^2 / h tell the gain of pure noise. */
enum { SL_COUNT, SL_H, SL_SQUARES, SL_G, SL_AMOUNTS };

typedef struct {
    size_t n_rows;
    const uint8_t *bins;
    const float *labels, *weights, *folds;
    float *amounts;  /* SL_AMOUNTS for each row */
    uint32_t *nodes; /* where each row has got to */
} sl_chunk;

typedef struct {
    uint32_t n_columns, n_outputs;
    const uint32_t *offsets; /* column c has offsets[c + 1] - offsets[c] bins */
    const uint8_t *is_unordered;
    uint32_t n_tried; /* columns, drawn anew for each node */
    uint32_t max_leaves, max_depth;
    bool has_classes; /* then a target is 0 or 1 */
    bool splits_ties; /* whether a leaf with mixed targets splits even where that gains nothing */
    double min_rows, l2;
    double caution;              /* rows of the node's mean that a category is ranked with */
    double rounding[SL_AMOUNTS]; /* 1.5 * 2^52 steps of each grid */
    /* With n_threads above 0, every leaf keeps its histograms, and the larger of two children gets
     * its own by subtraction; that needs one output, and all columns tried. With 0, one thread
     * fills those of n_slots leaves in each pass, and marks the bins that it uses. */
    uint32_t n_threads, n_slots;
} sl_growth;

typedef struct {
    sl_node split; /* the best that was found */
    double gain;
    uint32_t depth, n_tries, kept; /* `kept` is the place of its histograms */
} sl_bud;

typedef struct {
    sl_growth how;
    size_t stride, widest, slot_size; /* doubles in a bin; bins in a column; doubles in a slot */
    uint64_t seed, n_draws;
    uint32_t n_nodes, n_waiting, n_planned, n_ripe;
    bool is_at_root;
    /* By node: */
    sl_node *nodes;
    sl_bud *buds;
    sl_bin_set *sets; /* after the fixed ones, which the caller fills in */
    double *totals, *left_totals;
    int32_t *slot_of; /* -1 unless it is planned */
    /* Leaves that need histograms; that get them in this pass, by slot; that can be split: */
    uint32_t *waiting, *planned;
    struct sl_ranked *ripe;
    uint32_t *tried, *deck; /* each slot's columns; all columns, as last shuffled */
    sl_bin_set *marks;      /* by slot and tried column */
    double *slots, *kept, *scratch;
} sl_grower;

typedef struct sl_ranked {
    double key;
    uint32_t index;
} sl_ranked;

/* Sorts by falling key, and then by index. */
void sl_rank(sl_ranked *items, size_t count);

/* False without memory. Either way, sl_grower_free() releases it. */
bool sl_grower_init(sl_grower *g, const sl_growth *how);
void sl_grower_free(sl_grower *g);
void sl_grower_start(sl_grower *g, uint64_t seed);
/* Splits leaves, and chooses those of the next pass. False once the tree is grown. */
bool sl_grower_plan(sl_grower *g);
/* Moves the rows down the new splits, and adds them to the histograms of `thread`. */
void sl_grower_scan(const sl_grower *g, const sl_chunk *chunk, size_t thread);
void sl_grower_settle(sl_grower *g);
/* Moves the rows into the leaves of the grown tree, and adds values[leaf] to their scores. */
void sl_grower_add(const sl_grower *g, const sl_chunk *chunk, const float *values, float *scores);

/* The gain that a split of the node has to beat. */
double sl_least_gain(const sl_grower *g, uint32_t node);
/* Improves the node's bud, if it can, with a split of this column. `used` has its bins with rows.
 */
void sl_try_column(sl_grower *g, uint32_t node, uint32_t column, const double *histogram,
                   sl_bin_set used);

/* How often a bootstrap sample has the row: Poisson with mean 1 (Oza and Russell 2001). */
SL_INLINE int sl_times_drawn(uint64_t seed, uint64_t row) {
    const float u = (int32_t)(sl_random(seed, row) >> 40) * 0x1p-24f;
    return (u > .3678794f) + (u > .7357589f) + (u > .9196986f) + (u > .9810118f) + (u > .9963402f) +
           (u > .9994058f) + (u > .9999168f);
}

typedef struct {
    float weight_scale;
    int held_fold;    /* its rows are not learnt, nor are those of fold SL_VALID */
    size_t n_outputs; /* above 1, a label is the number of an output */
    bool has_classes;
} sl_aim;

enum { SL_VALID = 10 };

/* Amounts for a tree of means. With a `seed` above 0, they are those of a bootstrap sample. */
void sl_label_amounts(const sl_aim *aim, const sl_chunk *chunk, uint64_t seed, uint64_t first_row);
/* Amounts for a Newton step on the squared or the log loss of one output. `scores` has a run of
 * n_rows for each. Returns the weighted sum of the held rows' loss. */
double sl_gradient_amounts(const sl_aim *aim, const sl_chunk *chunk, const float *scores,
                           size_t output);

#endif
