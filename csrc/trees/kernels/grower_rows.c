#include <math.h>
#include <string.h>

#include "common/elementary.h"
#include "trees/grower.h"

enum { TILE = 1024, MOST_SPREADS = 4 };

typedef double sums __attribute__((vector_size(SL_N_STATS * sizeof(double)), aligned(8)));

SL_INLINE size_t tile_size(size_t left) { return left < TILE ? left : TILE; }

SL_INLINE void round_stats(const float *stats, const double *rounding, sums *rounded) {
    const sums given = {stats[0], stats[1], stats[2], stats[3]};
    *rounded = (given + *(const sums *)rounding) - *(const sums *)rounding;
}

/* Moves each row of a tile down one split, and lists the training rows whose leaf gets histograms
 * in this pass. Returns their number. */
SL_INLINE size_t route(const sl_grower *g, const sl_chunk *chunk, size_t first, size_t end,
                       uint32_t *restrict listed) {
    const size_t n_columns = g->params.n_columns;
    uint32_t *restrict nodes = chunk->nodes;
    size_t count = 0, n_learnt = 0;
    for (size_t r = first; r < end; r++) {
        nodes[r] =
            g->is_at_root ? 0 : sl_child(&g->nodes[nodes[r]], g->sets, chunk->bins + r * n_columns);
        listed[count] = r;
        count += g->slot_of[nodes[r]] >= 0;
    }
    for (size_t i = 0; i < count; i++) {
        listed[n_learnt] = listed[i];
        n_learnt += chunk->stats[listed[i] * SL_N_STATS] > 0;
    }
    return n_learnt;
}

SL_INLINE void add_to_all(const sl_grower *g, const sl_chunk *chunk, const uint32_t *listed,
                          size_t count, double *slots) {
    const size_t n_columns = g->params.n_columns;
    const uint32_t *offsets = g->params.offsets;
    for (size_t i = 0; i < count; i++) {
        const size_t r = listed[i];
        const uint8_t *row = chunk->bins + r * n_columns;
        sums *bins = (sums *)(slots + g->slot_of[chunk->nodes[r]] * g->slot_size), stats;
        round_stats(chunk->stats + r * SL_N_STATS, g->params.rounding, &stats);
#pragma GCC unroll 4
        for (size_t c = 0; c < n_columns; c++) bins[offsets[c] + row[c]] += stats;
    }
}

SL_INLINE void add_to_tried(const sl_grower *g, const sl_chunk *chunk, const uint32_t *listed,
                            size_t count, const bool by_class) {
    const size_t n_tried = g->params.n_tried, stride = g->stride, widest = g->widest;
    for (size_t i = 0; i < count; i++) {
        const size_t r = listed[i], first = g->slot_of[chunk->nodes[r]] * n_tried;
        const uint8_t *row = chunk->bins + r * g->params.n_columns;
        sums stats;
        round_stats(chunk->stats + r * SL_N_STATS, g->params.rounding, &stats);
        const size_t output = by_class ? SL_G + (size_t)chunk->labels[r] : SL_G;
        const double target = stats[SL_G];
        if (by_class) stats[SL_G] = 0;
        for (size_t j = first; j < first + n_tried; j++) {
            const unsigned bin = row[g->tried[j]];
            double *to = g->slots + (j * widest + bin) * stride;
            g->used_bins[j].words[bin / 64] |= 1ull << bin % 64;
            *(sums *)to += stats;
            if (by_class) to[output] += target;
        }
    }
}

SL_KERNEL(void, sl_grower_scan, (const sl_grower *grower, const sl_chunk *rows, size_t thread),
          (grower, rows, thread)) {
    /* Local copies stay in registers, because no store to a histogram can alias them. */
    const sl_grower g = *grower;
    const sl_chunk chunk = *rows;
    uint32_t listed[TILE];
    for (size_t first = 0; first < chunk.n_rows; first += TILE) {
        const size_t end = first + tile_size(chunk.n_rows - first);
        const size_t count = route(&g, &chunk, first, end, listed);
        if (g.params.n_threads)
            add_to_all(&g, &chunk, listed, count,
                       g.slots + thread * g.params.n_slots * g.slot_size);
        else if (g.params.n_outputs > 1)
            add_to_tried(&g, &chunk, listed, count, true);
        else
            add_to_tried(&g, &chunk, listed, count, false);
    }
}

SL_KERNEL(void, sl_grower_add,
          (const sl_grower *g, const sl_chunk *chunk, const float *values, float *scores),
          (g, chunk, values, scores)) {
    for (size_t r = 0; r < chunk->n_rows; r++) {
        const uint8_t *row = chunk->bins + r * g->params.n_columns;
        scores[r] += values[sl_child(&g->nodes[chunk->nodes[r]], g->sets, row)];
    }
}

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

SL_KERNEL(sl_loss_sums, sl_gradient_stats,
          (const sl_objective *objective, const sl_chunk *chunk, const float *scores,
           size_t output),
          (objective, chunk, scores, output)) {
    const sl_chunk c = *chunk;
    const sl_objective a = *objective;
    const bool has_classes = a.loss.kind == SL_TREE_LOG;
    const float holdout = a.holdout_fold, cap = MOST_SPREADS * a.loss.spread;
    sl_loss_sums totals = {0, 0};
    for (size_t first = 0; first < c.n_rows; first += TILE) {
        const size_t count = tile_size(c.n_rows - first);
        tile_fits fits;
        float held[TILE], capped[TILE];
        fit_rows(&a, scores + first, c.n_rows, output, c.labels + first, count, &fits);
#pragma omp simd
        for (size_t r = 0; r < count; r++) {
            const float w = c.weights[first + r] * a.weight_scale, fold = c.folds[first + r];
            const float error = fits.errors[r], curvature = fits.curvatures[r];
            const bool learns = is_learnt(fold, holdout);
            /* For classes, error^2 / curvature is unbounded, so its expected value of 1 is used. */
            const float squares = sl_pick(has_classes, 1, error * error / sl_max(curvature, 0.1f));
            set_stats(c.stats + (first + r) * SL_N_STATS, sl_pick(learns, 1, 0), w * curvature,
                      w * squares, w * error);
            held[r] = sl_pick(fold == holdout, w * fits.losses[r], 0);
            capped[r] = sl_pick(learns, w * sl_min(fits.losses[r], cap), 0);
        }
        for (size_t r = 0; r < count; r++) {
            totals.holdout += held[r];
            totals.training += capped[r];
        }
    }
    return totals;
}
