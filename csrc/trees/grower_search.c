/* The best split of one column's histogram. */
#include <string.h>

#include "trees/grower.h"

/* A gain below this share of the node's G^2 / H may come from rounding alone. */
static const double LEAST_GAIN = 1e-12;

/* What a threshold that was not drawn must gain beyond the others, in units of noise. */
static const double UNDRAWN_VARIANCES = 20;

static double score(const sl_grower *g, const double *sums) {
    double squares = 0;
    for (size_t k = SL_G; k < g->stride; k++) squares += sums[k] * sums[k];
    return squares / (sums[SL_H] + g->params.l2);
}

/* The mean gain of one cut, if the node's targets are pure noise. */
static double noise_variance(const sl_grower *g, const double *all) {
    const double variance = (all[SL_SQUARES] - score(g, all)) / all[SL_COUNT];
    return variance > 0 ? variance : 0;
}

/* With `splits_ties`, a node with mixed targets accepts a gain of zero. In a balanced design such
 * as XOR, an interaction only shows below a split that gains nothing itself. */
double sl_least_gain(const sl_grower *g, uint32_t node) {
    const double *all = g->totals + node * g->stride, squares = all[SL_SQUARES];
    return g->params.splits_ties && score(g, all) < 0.999 * squares ? -1e-9 * squares : 0;
}

/* Tries about `n_cuts` prefixes of the bins in `order` (0 is all) as the left child, with `cost`
 * subtracted from the gain. If the best one beats the node's candidate, this records its gain and
 * left totals and returns its length, and the caller records the test. Otherwise it returns 0. */
SL_INLINE size_t best_cut(sl_grower *g, uint32_t node, const double *histogram,
                          const uint8_t *order, size_t count, double cost, size_t n_cuts,
                          const size_t stride, double *restrict left) {
    const double *all = g->totals + node * stride, whole = score(g, all) + cost;
    const double l2 = g->params.l2, fewest = g->params.min_rows, most = all[SL_COUNT] - fewest;
    double best = (whole + g->candidates[node].gain) * (1 + LEAST_GAIN);
    size_t length = 0;
    /* Every so many prefixes are drawn, from a random start. */
    const double undrawn_cost = UNDRAWN_VARIANCES * noise_variance(g, all);
    const size_t step = n_cuts ? 1 + (count - 1) / n_cuts : 1;
    size_t next = step > 1 ? sl_random(g->seed, g->n_draws++) % step : 0;
    for (size_t k = 0; k < stride; k++) left[k] = 0;
    for (size_t i = 0; i + 1 < count; i++) {
        for (size_t k = 0; k < stride; k++) left[k] += histogram[order[i] * stride + k];
        const double fee = i == next ? 0 : undrawn_cost;
        next += i == next ? step : 0;
        double on_left = 0, on_right = 0;
        for (size_t k = SL_G; k < stride; k++) {
            on_left += left[k] * left[k];
            on_right += (all[k] - left[k]) * (all[k] - left[k]);
        }
        const double h_left = left[SL_H] + l2, h_right = all[SL_H] - left[SL_H] + l2;
        const double sum = on_left * h_right + on_right * h_left, product = h_left * h_right;
        if (sum > (best + fee) * product && product > 0 && left[SL_COUNT] >= fewest &&
            left[SL_COUNT] <= most) {
            best = sum / product - fee;
            length = i + 1;
        }
    }
    if (!length) return 0;
    g->candidates[node].gain = best - whole;
    double *chosen = memset(g->left_totals + node * stride, 0, stride * sizeof(double));
    for (size_t i = 0; i < length; i++)
        for (size_t k = 0; k < stride; k++) chosen[k] += histogram[order[i] * stride + k];
    return length;
}

static size_t cut(sl_grower *g, uint32_t node, const double *histogram, const uint8_t *order,
                  size_t count, double cost, size_t n_cuts) {
    double few[SL_N_STATS]; /* a fixed size lets the sums stay in registers */
    return g->stride == SL_N_STATS
               ? best_cut(g, node, histogram, order, count, cost, n_cuts, SL_N_STATS, few)
               : best_cut(g, node, histogram, order, count, cost, n_cuts, g->stride, g->scratch);
}

/* A missing value or category that the node did not see in training goes to the larger child. */
static bool right_is_larger(const sl_grower *g, uint32_t node) {
    return 2 * g->left_totals[node * g->stride + SL_COUNT] < g->totals[node * g->stride + SL_COUNT];
}

/* Missing values are tried on both sides. A threshold lies midway between the bins with rows. */
static void try_ordered(sl_grower *g, uint32_t node, uint32_t column, const double *histogram,
                        uint8_t *bins, size_t count) {
    const bool has_missing = bins[0] == 0;
    sl_node *split = &g->candidates[node].split;
    size_t n = cut(g, node, histogram, bins, count, 0, g->params.n_thresholds);
    if (n) {
        *split = (sl_node){0, column, bins[n - 1] ? (bins[n - 1] + bins[n] - 1) / 2 : 0};
        if (!has_missing && right_is_larger(g, node)) split->test += SL_MISSING_RIGHT;
    }
    if (!has_missing) return;
    /* Skipping bin 0 sends missing values to the right. */
    bins++;
    n = cut(g, node, histogram, bins, count - 1, 0, g->params.n_thresholds);
    if (n) *split = (sl_node){0, column, (bins[n - 1] + bins[n] - 1) / 2 + SL_MISSING_RIGHT};
}

/* The output whose mean differs most among the bins. */
static size_t most_varying_output(const sl_grower *g, const double *all, const double *histogram,
                                  const uint8_t *bins, size_t count) {
    size_t best = SL_G;
    double most = 0;
    for (size_t k = SL_G; k < g->stride && g->params.n_outputs > 1; k++) {
        double between_bins = -all[k] * all[k] / all[SL_H];
        for (size_t i = 0; i < count; i++) {
            const double *sums = histogram + bins[i] * g->stride;
            if (sums[SL_H] > 0) between_bins += sums[k] * sums[k] / sums[SL_H];
        }
        if (between_bins > most) {
            most = between_bins;
            best = k;
        }
    }
    return best;
}

/* For one output, the best subset is a prefix of the categories sorted by their mean (Fisher 1958).
 * Sorting also finds a spurious gain in pure noise, of up to one row's variance per category, so
 * that much is subtracted from the gain. */
static void try_unordered(sl_grower *g, uint32_t node, uint32_t column, const double *histogram,
                          uint8_t *bins, size_t count) {
    const double *all = g->totals + node * g->stride;
    const size_t k = most_varying_output(g, all, histogram, bins, count);
    const double mean = all[k] / all[SL_H],
                 prior = g->params.category_smoothing * all[SL_H] / all[SL_COUNT];
    sl_ranked ranked[SL_BINS];
    for (size_t i = 0; i < count; i++) {
        const double *sums = histogram + bins[i] * g->stride, h = sums[SL_H] + prior;
        ranked[i] = (sl_ranked){h > 0 ? (mean * sums[SL_H] - sums[k]) / h : 0, bins[i]};
    }
    sl_rank(ranked, count);
    for (size_t i = 0; i < count; i++) bins[i] = ranked[i].index;
    const size_t n = cut(g, node, histogram, bins, count, noise_variance(g, all) * (count - 2), 0);
    if (!n) return;
    g->candidates[node].split = (sl_node){0, column, SL_FIXED_SETS + node};
    const bool others_right = right_is_larger(g, node);
    sl_bin_set *set = memset(&g->sets[SL_FIXED_SETS + node], others_right ? 0xff : 0, sizeof *set);
    for (size_t i = others_right ? 0 : n; i < (others_right ? n : count); i++)
        set->words[bins[i] / 64] ^= 1ull << bins[i] % 64;
}

void sl_try_column(sl_grower *g, uint32_t node, uint32_t column, const double *histogram,
                   sl_bin_set used) {
    uint8_t bins[SL_BINS];
    size_t count = 0;
    for (size_t w = 0; w < SL_BINS / 64; w++)
        for (uint64_t word = used.words[w]; word; word &= word - 1)
            bins[count++] = 64 * w + __builtin_ctzll(word);
    if (count < 2 || !(g->totals[node * g->stride + SL_H] > 0)) return;
    if (g->params.is_unordered[column])
        try_unordered(g, node, column, histogram, bins, count);
    else
        try_ordered(g, node, column, histogram, bins, count);
}
