#include "trees/mixture.h"

#include <math.h>
#include <stdlib.h>

/* The steps of a row's leaves add up to at least its error over this. */
static const float LEAF_MEMORY = 500;
static const double LEAST_PRECISION = 1e-3;

/* `gaps` are the scores of the trees less the linear ones. */
typedef struct {
    float *by_trees, *gaps, *errors, *curvatures; /* for each output */
    uint32_t *leaves, *moving;                    /* for each tree */
    uint8_t *bins;
} scratch;

static void fit_outputs(const sl_mixture *m, const float *scores, float label, const scratch *s) {
    const size_t n = m->trees.n_outputs;
    float most = -INFINITY, sum = 0;
    if (n == 1 && m->loss.kind == SL_TREE_LOG) label = label > 0;
    for (size_t k = 0; k < n; k++) most = sl_max(most, scores[k]);
    for (size_t k = 0; k < n; k++) sum += sl_exp(scores[k] - most);
    for (size_t k = 0; k < n; k++) {
        const sl_fit fit = n == 1
                               ? sl_fit_of(m->loss.kind, &m->loss, scores[0], label)
                               : sl_fit_of_probability(sl_exp(scores[k] - most) / sum, label == k);
        s->errors[k] = fit.error;
        s->curvatures[k] = fit.curvature;
    }
}

/* Dividing by 1 + curvature * reach keeps the leaves from overshooting together. */
static void move_leaves(const sl_mixture *m, float weight, const scratch *s) {
    const size_t n = m->trees.n_outputs, n_trees = m->trees.n_trees;
    const float most = LEAF_MEMORY * (n_trees / n);
    for (size_t k = 0; k < n; k++) {
        const float curvature = weight * s->curvatures[k], added = curvature / m->learning_rate;
        float reach = 0;
        for (size_t t = k; t < n_trees; t += n) reach += 1 / m->precisions[s->leaves[t]];
        const float step = weight * s->errors[k] / (1 + curvature * reach);
        if (!isfinite(step * reach)) continue;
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

static void mix_row(const sl_mixture *m, const sl_batch *batch, size_t r, float *scores,
                    bool learning, const scratch *s) {
    const size_t n = m->trees.n_outputs;
    const uint32_t starts[] = {sl_row_start(batch, r), sl_row_start(batch, r + 1)};
    sl_bin_rows(&m->binner, starts, batch->hashes, batch->values, 1, s->bins);
    sl_row_leaves(&m->trees, s->bins, s->moving, s->leaves);
    for (size_t k = 0; k < n; k++) {
        double sum = m->base[k];
        for (size_t t = k; t < m->trees.n_trees; t += n) sum += m->values[s->leaves[t]];
        s->by_trees[k] = sum;
        s->gaps[k] = sum - scores[k];
        scores[k] += m->share->value * s->gaps[k];
    }
    const sl_row *row = batch->rows + r;
    if (!learning || isnan(row->label) || row->held_out || !(row->weight > 0)) return;
    const float weight = row->weight * m->weight_scale;
    fit_outputs(m, scores, row->label, s);
    move_share(m, weight, s);
    fit_outputs(m, s->by_trees, row->label, s);
    move_leaves(m, weight, s);
}

bool sl_mix(const sl_mixture *m, const sl_batch *batch, size_t first, size_t end, float *scores,
            bool learning) {
    const size_t n = m->trees.n_outputs, n_trees = m->trees.n_trees;
    float *floats = malloc(4 * n * sizeof(float));
    uint32_t *nodes = malloc(2 * n_trees * sizeof(uint32_t));
    uint8_t *bins = malloc(m->binner.n_columns);
    const bool has_room = floats && nodes && bins;
    if (has_room) {
        const scratch s = {floats,          floats + n, floats + 2 * n, floats + 3 * n, nodes,
                           nodes + n_trees, bins};
        for (size_t r = first; r < end; r++) mix_row(m, batch, r, scores + r * n, learning, &s);
    }
    free(floats);
    free(nodes);
    free(bins);
    return has_room;
}
