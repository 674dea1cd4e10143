/* Decision trees over rows of bins: a byte for each column. Saved models depend on these layouts.
 *
 * In an ordered column, bin 0 is a missing value, and a value's bin is 1 + the edges below it.
 * In a column of categories, bin 0 is any category that has no bin of its own. */
#ifndef SL_TREES_H
#define SL_TREES_H

#include <stddef.h>
#include <stdint.h>

#include "common/cpu.h"
#include "features/matrix.h"

enum {
    SL_BINS = 256,
    /* A node's test is the index of the set of bins that go right. The first sets are thresholds:
     * set t holds the bins above t, and set t + SL_MISSING_RIGHT holds bin 0 too. */
    SL_LEAF = SL_BINS - 1, /* no bin is above this one, so its set is empty */
    SL_MISSING_RIGHT = SL_BINS,
    SL_FIXED_SETS = 2 * SL_BINS,
    SL_BY_VALUE = SL_BINS,
    SL_EDGE_RUN = 16,
};

typedef struct {
    uint64_t words[SL_BINS / 64];
} sl_bin_set;

/* The right child follows the left, and both follow their parent. A leaf is its own left child. */
typedef struct {
    uint32_t left, column, test;
} sl_node;

SL_INLINE bool sl_has_bin(const sl_bin_set *set, size_t bin) {
    return set->words[bin / 64] >> bin % 64 & 1;
}

SL_INLINE uint32_t sl_child(const sl_node *node, const sl_bin_set *sets, const uint8_t *row) {
    return node->left + sl_has_bin(&sets[node->test], row[node->column]);
}

/* Maps a hashed feature to its column and bin. A numeric feature is binned by its value. A
 * categorical one has a fixed bin, which applies unless another feature has set the column. */
typedef struct {
    /* `bin` is SL_BY_VALUE for a numeric feature. `column` is UINT32_MAX in an empty slot. */
    uint32_t hash, column, bin;
} sl_bin_key;

typedef struct {
    size_t n_columns;
    uint32_t mask;
    const sl_bin_key *keys; /* mask + 1 slots, by linear probing, of which one at least is empty */
    const float *edges;     /* SL_BINS for each column, ascending; the last two at least infinite */
    const float *coarse;    /* the last edge of each run of SL_EDGE_RUN */
    const uint8_t *defaults; /* the bins of a row that has no features */
} sl_binner;

SL_INLINE uint32_t sl_key_slot(const sl_binner *binner, uint32_t hash) {
    uint32_t slot = (uint64_t)(hash * 0x9e3779b1u) * (binner->mask + 1ull) >> 32;
    while (binner->keys[slot].hash != hash && binner->keys[slot].column != UINT32_MAX)
        slot = (slot + 1) & binner->mask;
    return slot;
}

/* Row r has the features [starts[r], starts[r + 1]). */
void sl_bin_rows(const sl_binner *binner, const uint32_t *starts, const uint32_t *hashes,
                 const float *values, size_t n_rows, uint8_t *bins);

struct sl_field;
/* Bins a dense matrix, whose column c is the numeric field places[c]. The bins are those that the
 * rows' features would get. Returns false if a value is infinite. */
bool sl_bin_matrix(const sl_binner *binner, const struct sl_field *fields, const int *places,
                   const sl_matrix *matrix, uint8_t *bins);

/* A small tree is also kept as a list of its splits, which scores a block of rows without branches.
 * All rows begin with the label 0, and step k > 0 gives the label k to those of the label `from`
 * that go right. The rows that end with the label k are in the node `leaf` of step k. */
typedef struct {
    uint32_t column, test, from, leaf;
} sl_step;

enum { SL_MOST_STEPS = 256, SL_GROUP_TREES = 64 };

/* The same step of a group of trees, by which one row goes down them all at once. The row goes
 * right where its bin, less `shift` and modulo 256, is above `last_left`. */
typedef struct {
    uint8_t column[SL_GROUP_TREES], shift[SL_GROUP_TREES], last_left[SL_GROUP_TREES];
    uint8_t from[SL_GROUP_TREES];
} sl_group_step;

/* A step that does not fit that form. Its outcome, 0 or 1, takes the place of its bin. */
typedef struct {
    uint32_t column, test, place; /* step * SL_GROUP_TREES + the tree's place in the group */
} sl_odd_step;

typedef struct {
    size_t n_steps, n_odd; /* no steps, if the group is quicker to descend */
    sl_group_step *steps;
    sl_odd_step *odd;
} sl_tree_group;

/* Whether a test is "bin - shift > last_left", modulo 256. A shift of 1 makes bin 0 the highest. */
SL_INLINE bool sl_as_threshold(uint32_t test, uint8_t *shift, uint8_t *last_left) {
    *shift = test > SL_MISSING_RIGHT;
    *last_left = test - *shift;
    return test < SL_FIXED_SETS && test != SL_MISSING_RIGHT;
}

/* Each node has `width` values. Tree t adds the values of the row's leaf to consecutive outputs,
 * starting at output t * width % n_outputs. */
typedef struct {
    size_t n_trees, n_columns, n_outputs, width;
    const uint32_t *roots;
    const sl_node *nodes;
    const sl_bin_set *sets;
    const float *values;
    /* The rest is derived by sl_list_steps(). */
    uint32_t *first_steps; /* n_trees + 1; a larger tree has no steps */
    sl_step *steps;
    sl_tree_group *groups;
} sl_trees;

/* Returns false if memory runs out. Call sl_free_steps() in either case. */
bool sl_list_steps(sl_trees *trees, size_t n_leaves);
void sl_free_steps(sl_trees *trees);

void sl_tree_leaves(const sl_trees *trees, size_t tree, const uint8_t *bins, size_t n_rows,
                    uint32_t *leaves);
/* Finds one row's leaf in every tree. */
void sl_row_leaves(const sl_trees *trees, const uint8_t *row, uint32_t *leaves);
/* Adds the predictions of all trees to `sums`, which has the shape [n_rows][n_outputs]. */
void sl_tree_sums(const sl_trees *trees, const uint8_t *bins, size_t n_rows, double *sums);
/* Turns scores into the probabilities of `n_classes`. The scores are logits, or else shares. A
 * single output is that of the second class. */
void sl_tree_probabilities(const double *scores, size_t n_rows, size_t n_outputs, size_t n_classes,
                           bool are_logits, double *out);
/* Computes feature contributions (Saabas 2014) in `parts`, of shape [n_rows][n_columns]. Each split
 * on the path of row r adds its change in output outputs[r] to the column that it tests. The
 * contributions and the values of the roots add up to the prediction. */
void sl_tree_parts(const sl_trees *trees, const uint8_t *bins, size_t n_rows,
                   const uint32_t *outputs, double *parts);

#endif
