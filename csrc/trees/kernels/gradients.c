#include "trees/gradients.h"

#include <math.h>
#include <string.h>

#include "common/hash.h"

enum { TILE = 1024, MOST_SPREADS = 4, N_SUMS = 16 };

SL_INLINE size_t tile_size(size_t left) { return left < TILE ? left : TILE; }

SL_INLINE bool is_learnt(float fold, float holdout) {
    return (fold != holdout) & (fold != SL_VALID);
}

SL_INLINE void set_stats(float *stats, float count, float h, float squares, float g) {
    stats[SL_COUNT] = count;
    stats[SL_H] = h;
    stats[SL_SQUARES] = squares;
    stats[SL_G] = g;
}

SL_KERNEL(void, sl_label_stats,
          (const sl_objective *objective, const sl_chunk *chunk, uint64_t seed, uint64_t first_row),
          (objective, chunk, seed, first_row)) {
    const sl_chunk c = *chunk;
    const sl_objective a = *objective;
#pragma omp simd
    for (size_t r = 0; r < c.n_rows; r++) {
        const float times = sl_pick(seed, sl_times_drawn(seed, first_row + r), 1);
        const float w = c.weights[r] * a.weight_scale * times;
        const float y = sl_pick(a.n_outputs > 1, 1, c.labels[r]);
        const bool counts = is_learnt(c.folds[r], a.holdout_fold) & (times > 0);
        set_stats(c.stats + r * SL_N_STATS, sl_pick(counts, 1, 0), w, w * y * y, w * y);
    }
}

/* Computes the probability of class `output`, and the log loss, for each row of a tile. */
SL_INLINE void softmax(const float *scores, size_t n_rows, size_t n_outputs, size_t output,
                       const float *labels, size_t count, float *restrict p, float *restrict loss) {
    float most[TILE], sum[TILE];
    for (size_t r = 0; r < count; r++) {
        most[r] = -INFINITY;
        sum[r] = loss[r] = 0;
    }
    for (size_t k = 0; k < n_outputs; k++)
        for (size_t r = 0; r < count; r++) most[r] = sl_max(most[r], scores[k * n_rows + r]);
    for (size_t k = 0; k < n_outputs; k++)
        for (size_t r = 0; r < count; r++) {
            const float shifted = scores[k * n_rows + r] - most[r];
            sum[r] += sl_exp(shifted);
            loss[r] -= sl_pick(labels[r] == (float)k, shifted, 0);
        }
    for (size_t r = 0; r < count; r++) {
        p[r] = sl_exp(scores[output * n_rows + r] - most[r]) / sum[r];
        loss[r] += sl_log(sum[r]);
    }
}

typedef struct {
    float losses[TILE], errors[TILE], curvatures[TILE];
} tile_fits;

SL_INLINE void fit_tile(const sl_tree_loss_kind kind, const sl_tree_loss *loss, const float *scores,
                        const float *labels, size_t count, tile_fits *restrict fits) {
    for (size_t r = 0; r < count; r++) {
        const sl_fit fit = sl_fit_of(kind, loss, scores[r], labels[r]);
        fits->losses[r] = fit.loss;
        fits->errors[r] = fit.error;
        fits->curvatures[r] = fit.curvature;
    }
}

SL_INLINE void fit_rows(const sl_objective *a, const float *scores, size_t n_rows, size_t output,
                        const float *labels, size_t count, tile_fits *restrict fits) {
    if (a->n_outputs > 1) {
        float p[TILE];
        softmax(scores, n_rows, a->n_outputs, output, labels, count, p, fits->losses);
        for (size_t r = 0; r < count; r++) {
            const sl_fit fit = sl_fit_of_probability(p[r], sl_pick(labels[r] == output, 1, 0));
            fits->errors[r] = fit.error;
            fits->curvatures[r] = fit.curvature;
        }
    } else if (a->loss.kind == SL_TREE_LOG) {
        fit_tile(SL_TREE_LOG, &a->loss, scores, labels, count, fits);
    } else if (a->loss.kind == SL_TREE_POISSON) {
        fit_tile(SL_TREE_POISSON, &a->loss, scores, labels, count, fits);
    } else if (a->loss.kind == SL_TREE_QUANTILE) {
        fit_tile(SL_TREE_QUANTILE, &a->loss, scores, labels, count, fits);
    } else {
        fit_tile(SL_TREE_SQUARED, &a->loss, scores, labels, count, fits);
    }
}

/* Several running sums, so that the additions overlap. `terms` has room for N_SUMS more. */
SL_INLINE double total(float *terms, size_t count) {
    double sums[N_SUMS] = {0}, sum = 0;
    memset(terms + count, 0, N_SUMS * sizeof *terms);
    for (size_t r = 0; r < count; r += N_SUMS)
#pragma omp simd
        for (size_t k = 0; k < N_SUMS; k++) sums[k] += terms[r + k];
    for (size_t k = 0; k < N_SUMS; k++) sum += sums[k];
    return sum;
}

/* Draws the rows of a tile's subsample, and writes how many rows each stands for: 0, or one over
 * its chance. Rows with large gradients are likelier, which keeps the sums' variance low (Ibragimov
 * and Gusev 2019) and loses no row of a rare class. A part of the chance is the same for all. */
SL_INLINE void draw_rows(float share, const float *weights, const float *errors, size_t count,
                         uint32_t key, float *restrict times) {
    const float even_part = 0.25f;
    for (size_t r = 0; r < count; r++) times[r] = weights[r] * fabsf(errors[r]);
    const float mean = total(times, count) / count;
    const float slope = (1 - even_part) / sl_max(mean, 1e-30f);
    for (uint32_t r = 0; r < count; r++) {
        const float chance = sl_min(share * (even_part + slope * times[r]), 1);
        uint32_t hash = key + r * 0x9e3779b1u;
        const float u = (int32_t)(SL_MURMUR_FINISH(hash, 0) >> 8) * 0x1p-24f;
        times[r] = sl_pick(u < chance, 1 / chance, 0);
    }
}

SL_KERNEL(sl_loss_sums, sl_gradient_stats,
          (const sl_objective *objective, const sl_chunk *chunk, size_t output, uint64_t seed,
           uint64_t first_row),
          (objective, chunk, output, seed, first_row)) {
    const sl_chunk c = *chunk;
    const sl_objective a = *objective;
    const bool has_classes = a.loss.kind == SL_TREE_LOG;
    const float holdout = a.holdout_fold, cap = MOST_SPREADS * a.loss.spread;
    sl_loss_sums totals = {0, 0};
    for (size_t first = 0; first < c.n_rows; first += TILE) {
        const size_t count = tile_size(c.n_rows - first);
        tile_fits fits;
        float held[TILE + N_SUMS], capped[TILE + N_SUMS], times[TILE + N_SUMS];
        fit_rows(&a, c.scores + first, c.n_rows, output, c.labels + first, count, &fits);
        if (a.subsample < 1) {
            for (size_t r = 0; r < count; r++) /* held-out labels must not change the draw */
                held[r] = sl_pick(is_learnt(c.folds[first + r], holdout), c.weights[first + r], 0);
            const uint32_t key = sl_random(~seed, first_row + first);
            draw_rows(a.subsample, held, fits.errors, count, key, times);
        } else {
            for (size_t r = 0; r < count; r++) times[r] = 1;
        }
#pragma omp simd
        for (size_t r = 0; r < count; r++) {
            const float w = c.weights[first + r] * a.weight_scale, fold = c.folds[first + r];
            const float error = fits.errors[r], curvature = fits.curvatures[r];
            const bool learns = is_learnt(fold, holdout);
            /* For classes, error^2 / curvature is unbounded, so its expected value of 1 is used. */
            const float squares = sl_pick(has_classes, 1, error * error / sl_max(curvature, 0.1f));
            const float weight = w * times[r];
            set_stats(c.stats + (first + r) * SL_N_STATS, sl_pick(learns, times[r], 0),
                      weight * curvature, weight * times[r] * squares, weight * error);
            held[r] = sl_pick(fold == holdout, w * fits.losses[r], 0);
            capped[r] = sl_pick(learns, w * sl_min(fits.losses[r], cap), 0);
        }
        totals.holdout += total(held, count);
        totals.training += total(capped, count);
    }
    return totals;
}
