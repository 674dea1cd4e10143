#include "trees/mixture.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* The steps of a row's leaves add up to at least its error over this. */
static const float LEAF_MEMORY = 500;
static const double LEAST_PRECISION = 1e-3;

enum { TILE = 256 };

/* `gaps` are the scores of the trees less the linear ones. */
typedef struct {
    float *by_trees, *gaps, *errors, *curvatures; /* for each output */
    uint32_t *leaves;                             /* for each tree */
    double *sums;                                 /* for each row of a tile, and each output */
    uint8_t *bins;                                /* likewise, for each column */
} scratch;

static sl_fit fit_output(const sl_mixture *m, const float *scores, float label, size_t output) {
    const size_t n = m->trees.n_outputs;
    if (n == 1 && m->loss.kind == SL_TREE_LOG) label = label > 0;
    if (n == 1) return sl_fit_of(m->loss.kind, &m->loss, scores[0], label);
    float most = -INFINITY, sum = 0;
    for (size_t k = 0; k < n; k++) most = sl_max(most, scores[k]);
    for (size_t k = 0; k < n; k++) sum += sl_exp(scores[k] - most);
    return sl_fit_of_probability(sl_exp(scores[output] - most) / sum, label == output);
}

/* Moves scores[k] by step * reach, and returns the step. That should be the weighted error which is
 * then left. Newton's method finds it for squared loss, but goes far past it from where a loss is
 * flat, as for a class that seemed impossible; so a step is halved until half of it is left. */
static float implicit_step(const sl_mixture *m, float *scores, float label, size_t k, float weight,
                           sl_fit fit, float reach) {
    const float start = scores[k];
    float step = weight * fit.error / (1 + weight * fit.curvature * reach);
    for (; isnormal(step * reach); step /= 2) {
        scores[k] = start + step * reach;
        if (weight * fit_output(m, scores, label, k).error / step >= 0.5f) return step;
    }
    scores[k] = start;
    return 0;
}

static void move_leaves(const sl_mixture *m, float label, float weight, const scratch *s) {
    const size_t n = m->trees.n_outputs, n_trees = m->trees.n_trees;
    const float most = LEAF_MEMORY * (n_trees / n);
    for (size_t k = 0; k < n; k++) {
        const sl_fit fit = fit_output(m, s->by_trees, label, k);
        const float added = weight * fit.curvature / m->learning_rate;
        float reach = 0; /* how far all the row's leaves move its score, for a step of 1 */
        for (size_t t = k; t < n_trees; t += n) reach += 1 / m->precisions[s->leaves[t]];
        const float step = implicit_step(m, s->by_trees, label, k, weight, fit, reach);
        for (size_t t = k; t < n_trees; t += n) {
            float *precision = &m->precisions[s->leaves[t]];
            m->values[s->leaves[t]] += step / *precision;
            *precision = sl_min(*precision + added, most);
        }
    }
}

static void move_share(const sl_mixture *m, float weight, const scratch *s) {
    const float *gaps = s->gaps;
    const size_t n = m->trees.n_outputs;
    double pull = 0, bend = 0, curvature = 0, common = 0;
    for (size_t k = 0; k < n; k++) curvature += s->curvatures[k];
    /* Softmax ignores what all outputs have in common. */
    for (size_t k = 0; k < n && n > 1; k++) common += s->curvatures[k] * gaps[k] / curvature;
    for (size_t k = 0; k < n; k++) {
        pull += s->errors[k] * (gaps[k] - common);
        bend += s->curvatures[k] * (gaps[k] - common) * (gaps[k] - common);
    }
    sl_share *share = m->share;
    share->precision =
        share->precision / (1 + weight * curvature / SL_SHARE_MEMORY) + weight * bend;
    const double moved = share->value + weight * pull / (share->precision + LEAST_PRECISION);
    share->value = fmin(fmax(moved, 0), 1);
}

static void bin_rows(const sl_mixture *m, const sl_batch *batch, size_t first, size_t count,
                     const scratch *s) {
    uint32_t starts[TILE + 1];
    for (size_t r = 0; r <= count; r++) starts[r] = sl_row_start(batch, first + r);
    sl_bin_rows(&m->binner, starts, batch->hashes, batch->values, count, s->bins);
}

static void mix_scores(const sl_mixture *m, const double *sums, float *scores, const scratch *s) {
    for (size_t k = 0; k < m->trees.n_outputs; k++) {
        s->by_trees[k] = sums[k];
        s->gaps[k] = sums[k] - scores[k];
        scores[k] += m->share->value * s->gaps[k];
    }
}

static void score_rows(const sl_mixture *m, size_t count, float *scores, const scratch *s) {
    const size_t n = m->trees.n_outputs;
    for (size_t r = 0; r < count; r++) memcpy(s->sums + r * n, m->base, n * sizeof(double));
    sl_tree_sums(&m->trees, s->bins, count, s->sums);
    for (size_t r = 0; r < count; r++) mix_scores(m, s->sums + r * n, scores + r * n, s);
}

static void learn_row(const sl_mixture *m, const sl_row *row, const uint8_t *bins, float *scores,
                      const scratch *s) {
    const size_t n = m->trees.n_outputs;
    sl_row_leaves(&m->trees, bins, s->leaves);
    for (size_t k = 0; k < n; k++) {
        double sum = m->base[k];
        for (size_t t = k; t < m->trees.n_trees; t += n) sum += m->values[s->leaves[t]];
        s->sums[k] = sum;
    }
    mix_scores(m, s->sums, scores, s);
    if (isnan(row->label) || row->held_out || !(row->weight > 0)) return;
    const float weight = row->weight * m->weight_scale;
    for (size_t k = 0; k < n; k++) {
        const sl_fit fit = fit_output(m, scores, row->label, k);
        s->errors[k] = fit.error;
        s->curvatures[k] = fit.curvature;
    }
    move_share(m, weight, s);
    move_leaves(m, row->label, weight, s);
}

bool sl_mix(const sl_mixture *m, const sl_batch *batch, size_t first, size_t end, float *scores,
            bool learning) {
    const size_t n = m->trees.n_outputs, n_columns = m->binner.n_columns;
    const size_t most = end - first < TILE ? end - first : TILE;
    const size_t n_leaves = learning ? m->trees.n_trees : 0;
    double *sums = malloc(most * (n * sizeof(double) + n_columns) + 4 * n * sizeof(float) +
                          n_leaves * sizeof(uint32_t));
    if (!sums) return false;
    float *floats = (float *)(sums + most * n);
    uint32_t *leaves = (uint32_t *)(floats + 4 * n);
    const scratch s = {floats,
                       floats + n,
                       floats + 2 * n,
                       floats + 3 * n,
                       leaves,
                       sums,
                       (uint8_t *)(leaves + n_leaves)};
    for (; first < end; first += TILE) {
        const size_t count = end - first < TILE ? end - first : TILE;
        bin_rows(m, batch, first, count, &s);
        if (!learning) score_rows(m, count, scores + first * n, &s);
        for (size_t r = 0; r < count && learning; r++)
            learn_row(m, batch->rows + first + r, s.bins + r * n_columns, scores + (first + r) * n,
                      &s);
    }
    free(sums);
    return true;
}
