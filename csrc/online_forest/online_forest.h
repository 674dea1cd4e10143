/* A forest of Hoeffding trees (Domingos and Hulten 2000) that learns row by row.
 *
 * A leaf holds a few candidate tests, whose features and thresholds are those of rows that reached
 * it, so numbers need no scale and no bins. It splits on a test once the labels on its two sides
 * differ by more than chance allows. A tree starts again once a far younger one predicts better.
 *
 * A row's target has `width` outputs: a number, 0 or 1 for two classes, or an indicator for each of
 * more. A feature that a row lacks is 0. Saved models depend on these layouts. */
#ifndef SL_ONLINE_FOREST_H
#define SL_ONLINE_FOREST_H

#include "common/batch.h"
#include "features/moments.h"

enum { SL_CANDIDATES = 16, SL_MOST_TREES = 256, SL_MOST_OUTPUTS = 256 };

/* The right child follows the left, and both follow their parent. */
typedef struct {
    uint32_t hash;
    float threshold; /* rows with at least this value go right */
    uint32_t left;   /* 0 in a leaf */
    uint32_t leaf;   /* the place of its statistics, which its left child takes over */
} sl_online_node;

typedef struct {
    uint32_t hashes[SL_CANDIDATES];
    float thresholds[SL_CANDIDATES];
    float weights[2][SL_CANDIDATES]; /* of the rows on each side, since the test was drawn */
    double weight, squares;          /* of all its rows, and of their errors */
    uint32_t n_rows;
    uint32_t drawn; /* a bit for each candidate that has a test */
} sl_leaf;

typedef struct {
    double mean, recent_mean;
    float sums[2][SL_CANDIDATES]; /* on each side: of the indicator, or of a number's errors */
} sl_leaf_output;

/* The sums of some differences and of their squares, since the first was last below zero. */
typedef struct {
    double sum, squares;
} sl_evidence;

typedef struct {
    double age;            /* in rows */
    double excess;         /* its recent loss less the forest's */
    sl_evidence staleness; /* that its loss is above its rival's */
    uint32_t n_leaves, rival;
} sl_online_tree;

/* Means are over recent rows. A loss is the squared error of the outputs. */
typedef struct {
    uint64_t n_rows, n_trials;
    double row_weight, loss, squared_loss;
    sl_evidence warning; /* that the loss has risen */
    /* The share of the leaves' recent means in a prediction is covariance / variance. */
    double covariance, variance;
    double sharpness, curvature; /* the power of the odds of classes, and Newton's divisor for it */
    double offsets[SL_MOST_OUTPUTS]; /* of each class's log odds */
    sl_moments labels;               /* of a regression */
} sl_forest_state;

typedef struct { /* the arrays are the caller's */
    size_t n_trees, most_leaves, width;
    bool is_classifier;
    uint32_t seed;
    double split_penalty;
    sl_forest_state *state;
    double *means; /* of each output */
    sl_online_tree *trees;
    sl_online_node *nodes;   /* [n_trees][2 * most_leaves] */
    sl_leaf *leaves;         /* [n_trees][most_leaves] */
    sl_leaf_output *outputs; /* [n_trees][most_leaves][width] */
} sl_online_forest;

/* Scores the rows from *next on and, if `learning`, then learns each that has a label and is not
 * held out. Of two classes, the second has a label above 0. A row's `width` scores are its number,
 * its log odds, or the logarithms of its probabilities plus a constant.
 *
 * Returns after a bounded amount of work, with *next at the first row that is still to do. False
 * means that there was no memory for that row. */
bool sl_forest_rows(const sl_online_forest *forest, bool learning, const sl_batch *batch,
                    size_t *next, float *scores);

/* Makes a tree a single leaf that predicts the forest's means. */
void sl_restart_tree(const sl_online_forest *forest, size_t tree);
/* Undoes a tree's latest splits, until it has at most `n_leaves`. */
void sl_prune_tree(const sl_online_forest *forest, size_t tree, size_t n_leaves);
/* Splits a leaf if its best candidate passes the test, and otherwise frees the weaker ones. */
void sl_try_split(const sl_online_forest *forest, size_t tree, sl_online_node *node);

SL_INLINE sl_online_node *sl_tree_root(const sl_online_forest *forest, size_t tree) {
    return forest->nodes + tree * 2 * forest->most_leaves;
}

SL_INLINE sl_leaf *sl_leaf_at(const sl_online_forest *forest, size_t tree, size_t leaf) {
    return forest->leaves + tree * forest->most_leaves + leaf;
}

SL_INLINE sl_leaf_output *sl_outputs_at(const sl_online_forest *forest, size_t tree, size_t leaf) {
    return forest->outputs + (tree * forest->most_leaves + leaf) * forest->width;
}

/* The nearest value that the mean of an output can have. */
SL_INLINE double sl_valid_mean(const sl_online_forest *forest, double mean) {
    const double share = mean < 0 ? 0 : mean > 1 ? 1 : mean;
    return forest->is_classifier ? share : mean;
}

#endif
