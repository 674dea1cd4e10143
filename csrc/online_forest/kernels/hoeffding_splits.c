/* The shape of the trees: splitting, pruning and starting again. */
#include <string.h>

#include "common/elementary.h"
#include "online_forest/online_forest.h"

#define MOST_INHERITED 10. /* rows, for which a new leaf's mean counts */

/* A new leaf's prior counts for a row and, where a class is rare, for a quarter of one of that
 * class. */
static double prior_weight(const sl_online_forest *forest, double variance) {
    return 1 + (forest->is_classifier ? 0.25 / (variance + 1e-6) : 0);
}

SL_KERNEL(void, sl_restart_tree, (const sl_online_forest *forest, size_t tree), (forest, tree)) {
    double variance = 0;
    for (size_t c = 0; c < forest->width; c++) {
        const double mean = forest->means[c];
        sl_outputs_at(forest, tree, 0)[c] = (sl_leaf_output){.mean = mean, .recent_mean = mean};
        variance += mean * (1 - mean);
    }
    const bool has_prior = forest->is_classifier && variance > 0;
    *sl_leaf_at(forest, tree, 0) = (sl_leaf){.weight = has_prior * prior_weight(forest, variance)};
    *sl_tree_root(forest, tree) = (sl_online_node){0};
    sl_online_tree *t = forest->trees + tree;
    *t = (sl_online_tree){.excess = t->excess, .n_leaves = 1, .rival = tree};
}

SL_KERNEL(void, sl_prune_tree, (const sl_online_forest *forest, size_t tree, size_t n_leaves),
          (forest, tree, n_leaves)) {
    sl_online_node *root = sl_tree_root(forest, tree);
    if (forest->trees[tree].n_leaves <= n_leaves) return;
    for (sl_online_node *node = root + 2 * forest->trees[tree].n_leaves - 1; node-- > root;) {
        if (node->left < 2 * n_leaves - 1) continue;
        const size_t right = root[node->left + 1].leaf;
        sl_leaf *leaf = sl_leaf_at(forest, tree, node->leaf);
        const sl_leaf *other = sl_leaf_at(forest, tree, right);
        leaf->weight += other->weight, leaf->squares += other->squares, leaf->drawn = 0;
        sl_leaf_output *outputs = sl_outputs_at(forest, tree, node->leaf);
        for (size_t c = 0; c < forest->width; c++) {
            const double offset = sl_outputs_at(forest, tree, right)[c].mean - outputs[c].mean;
            outputs[c].recent_mean = outputs[c].mean += offset * other->weight / leaf->weight;
        }
        node->left = 0;
    }
    forest->trees[tree].n_leaves = n_leaves;
}

/* How far each candidate lowers the squared error: w0 w1 / (w0 + w1) |mean0 - mean1|^2. */
static void find_gains(const sl_leaf *leaf, const sl_leaf_output *outputs, size_t width,
                       float gains[restrict SL_CANDIDATES]) {
    const float *w0 = leaf->weights[0], *w1 = leaf->weights[1];
    memset(gains, 0, SL_CANDIDATES * sizeof *gains);
    for (size_t c = 0; c < width; c++)
#pragma omp simd
        for (int k = 0; k < SL_CANDIDATES; k++) {
            const float difference = outputs[c].sums[0][k] / w0[k] - outputs[c].sums[1][k] / w1[k];
            gains[k] += difference * difference;
        }
#pragma omp simd
    for (int k = 0; k < SL_CANDIDATES; k++) {
        const bool has_two_sides = (leaf->drawn >> k & 1) & (w0[k] > 0) & (w1[k] > 0);
        gains[k] = sl_pick(has_two_sides, gains[k] * (w0[k] * w1[k] / (w0[k] + w1[k])), 0);
    }
}

/* a ln a + b ln b - (a + b) ln(a + b), in a form that loses no digits. */
static double log_likelihood(float a, float b) {
    return a > 0 && b > 0 ? a * sl_log(a / (a + b)) + b * sl_log(b / (a + b)) : 0;
}

/* Twice the log likelihood ratio of a split of classes, less 1 for each class after the second.
 * Hoeffding's bound in this form holds for rare classes too, unlike one on the gain. */
static double class_evidence(const sl_leaf *leaf, const sl_leaf_output *outputs, size_t width,
                             int k) {
    const float w0 = leaf->weights[0][k], w1 = leaf->weights[1][k];
    double ratio = -log_likelihood(w0, w1);
    int n_present = 0;
    for (size_t c = 0; c < width; c++) {
        const float a = outputs[c].sums[0][k], b = outputs[c].sums[1][k];
        ratio += log_likelihood(a, b) + (width == 1 ? log_likelihood(w0 - a, w1 - b) : 0);
        n_present += a + b > 0;
    }
    return 2 * ratio - (n_present > 2 ? n_present - 2 : 0);
}

/* Gives a child those of its parent's tests that can still divide its rows. */
static void inherit_tests(sl_leaf *child, int side, const sl_leaf *parent, const float *gains,
                          int chosen) {
    const float split = parent->thresholds[chosen];
    for (int k = 0; k < SL_CANDIDATES; k++) {
        const uint32_t hash = child->hashes[k] = parent->hashes[k];
        const float threshold = child->thresholds[k] = parent->thresholds[k];
        const bool is_inside = side ? threshold > split : threshold < split;
        child->drawn |= ((gains[k] > 0) & (is_inside | (hash != parent->hashes[chosen]))) << k;
    }
}

static void split(const sl_online_forest *forest, size_t tree, sl_online_node *node,
                  const float *gains, int k) {
    const sl_leaf parent = *sl_leaf_at(forest, tree, node->leaf);
    const sl_leaf_output *outputs = sl_outputs_at(forest, tree, node->leaf);
    const double variance = parent.squares / parent.weight, prior = prior_weight(forest, variance);
    const uint32_t newest = forest->trees[tree].n_leaves++;
    *node = (sl_online_node){parent.hashes[k], parent.thresholds[k], 2 * newest - 1, node->leaf};
    for (int side = 1; side >= 0; side--) { /* the left child overwrites its parent's statistics */
        const uint32_t leaf = side ? newest : node->leaf;
        const double seen = parent.weights[side][k];
        for (size_t c = 0; c < forest->width; c++) {
            const double expected = forest->is_classifier ? seen * outputs[c].mean : 0;
            const double step = (outputs[c].sums[side][k] - expected) / (seen + prior);
            const double mean = sl_valid_mean(forest, outputs[c].mean + step);
            sl_outputs_at(forest, tree, leaf)[c] =
                (sl_leaf_output){.mean = mean, .recent_mean = mean};
        }
        const double weight = prior + (seen < MOST_INHERITED ? seen : MOST_INHERITED);
        *sl_leaf_at(forest, tree, leaf) = (sl_leaf){.weight = weight, .squares = weight * variance};
        inherit_tests(sl_leaf_at(forest, tree, leaf), side, &parent, gains, k);
        sl_tree_root(forest, tree)[node->left + side] = (sl_online_node){.leaf = leaf};
    }
}

SL_KERNEL(void, sl_try_split, (const sl_online_forest *forest, size_t tree, sl_online_node *node),
          (forest, tree, node)) {
    sl_leaf *leaf = sl_leaf_at(forest, tree, node->leaf);
    const sl_leaf_output *outputs = sl_outputs_at(forest, tree, node->leaf);
    float gains[SL_CANDIDATES], total = 0, most = 0;
    find_gains(leaf, outputs, forest->width, gains);
    int best = 0;
    for (int k = 0; k < SL_CANDIDATES; k++) {
        best = gains[k] > most ? k : best;
        total += gains[k], most = sl_max(gains[k], most);
    }
    if (most > 0) {
        const double evidence = forest->is_classifier
                                    ? class_evidence(leaf, outputs, forest->width, best)
                                    : most * leaf->weight / leaf->squares;
        /* More leaves make more tests, so each must be stricter. */
        if (evidence > forest->split_penalty + sl_log(forest->trees[tree].n_leaves)) {
            split(forest, tree, node, gains, best);
            return;
        }
    }
    leaf->drawn = 0;
    for (int k = 0; k < SL_CANDIDATES; k++) leaf->drawn |= (gains[k] > total / SL_CANDIDATES) << k;
}
