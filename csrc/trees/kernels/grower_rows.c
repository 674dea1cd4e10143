#include <math.h>
#include <string.h>

#include "common/elementary.h"
#include "trees/grower.h"

enum { TILE = 1024 };

typedef double sums __attribute__((vector_size(SL_AMOUNTS * sizeof(double)), aligned(8)));

SL_INLINE size_t tile_size(size_t left) { return left < TILE ? left : TILE; }

SL_INLINE void round_amounts(const float *amounts, const double *rounding, sums *rounded) {
    const sums given = {amounts[0], amounts[1], amounts[2], amounts[3]};
    *rounded = (given + *(const sums *)rounding) - *(const sums *)rounding;
}

/* Moves a tile's rows, and lists those that are to be learnt in a planned leaf. */
SL_INLINE size_t route(const sl_grower *g, const sl_chunk *chunk, size_t first, size_t end,
                       uint32_t *restrict listed) {
    const size_t n_columns = g->how.n_columns;
    uint32_t *restrict nodes = chunk->nodes;
    size_t count = 0, n_learnt = 0;
    for (size_t r = first; r < end; r++) {
        nodes[r] =
            g->is_at_root ? 0 : sl_child(&g->nodes[nodes[r]], g->sets, chunk->bins + r * n_columns);
        listed[count] = r, count += g->slot_of[nodes[r]] >= 0;
    }
    for (size_t i = 0; i < count; i++)
        listed[n_learnt] = listed[i], n_learnt += chunk->amounts[listed[i] * SL_AMOUNTS] > 0;
    return n_learnt;
}

SL_INLINE void add_to_all(const sl_grower *g, const sl_chunk *chunk, const uint32_t *listed,
                          size_t count, double *slots) {
    const size_t n_columns = g->how.n_columns;
    const uint32_t *offsets = g->how.offsets;
    for (size_t i = 0; i < count; i++) {
        const size_t r = listed[i];
        const uint8_t *row = chunk->bins + r * n_columns;
        sums *bins = (sums *)(slots + g->slot_of[chunk->nodes[r]] * g->slot_size), amounts;
        round_amounts(chunk->amounts + r * SL_AMOUNTS, g->how.rounding, &amounts);
#pragma GCC unroll 4
        for (size_t c = 0; c < n_columns; c++) bins[offsets[c] + row[c]] += amounts;
    }
}

SL_INLINE void add_to_tried(const sl_grower *g, const sl_chunk *chunk, const uint32_t *listed,
                            size_t count, const bool by_class) {
    const size_t n_tried = g->how.n_tried, stride = g->stride, widest = g->widest;
    for (size_t i = 0; i < count; i++) {
        const size_t r = listed[i], first = g->slot_of[chunk->nodes[r]] * n_tried;
        const uint8_t *row = chunk->bins + r * g->how.n_columns;
        sums amounts;
        round_amounts(chunk->amounts + r * SL_AMOUNTS, g->how.rounding, &amounts);
        const size_t output = by_class ? SL_G + (size_t)chunk->labels[r] : SL_G;
        const double target = amounts[SL_G];
        if (by_class) amounts[SL_G] = 0;
        for (size_t j = first; j < first + n_tried; j++) {
            const unsigned bin = row[g->tried[j]];
            double *to = g->slots + (j * widest + bin) * stride;
            g->marks[j].words[bin / 64] |= 1ull << bin % 64;
            *(sums *)to += amounts;
            if (by_class) to[output] += target;
        }
    }
}

SL_KERNEL(void, sl_grower_scan, (const sl_grower *grower, const sl_chunk *rows, size_t thread),
          (grower, rows, thread)) {
    const sl_grower g = *grower; /* copies, which no store can change */
    const sl_chunk chunk = *rows;
    uint32_t listed[TILE];
    for (size_t first = 0; first < chunk.n_rows; first += TILE) {
        const size_t end = first + tile_size(chunk.n_rows - first);
        const size_t count = route(&g, &chunk, first, end, listed);
        if (g.how.n_threads)
            add_to_all(&g, &chunk, listed, count, g.slots + thread * g.how.n_slots * g.slot_size);
        else if (g.how.n_outputs > 1)
            add_to_tried(&g, &chunk, listed, count, true);
        else
            add_to_tried(&g, &chunk, listed, count, false);
    }
}

SL_KERNEL(void, sl_grower_add,
          (const sl_grower *g, const sl_chunk *chunk, const float *values, float *scores),
          (g, chunk, values, scores)) {
    for (size_t r = 0; r < chunk->n_rows; r++) {
        const uint8_t *row = chunk->bins + r * g->how.n_columns;
        scores[r] += values[sl_child(&g->nodes[chunk->nodes[r]], g->sets, row)];
    }
}

SL_INLINE bool is_learnt(float fold, float held) { return (fold != held) & (fold != SL_VALID); }

SL_INLINE void set_amounts(float *amounts, float count, float h, float squares, float g) {
    amounts[SL_COUNT] = count, amounts[SL_H] = h, amounts[SL_SQUARES] = squares, amounts[SL_G] = g;
}

SL_KERNEL(void, sl_label_amounts,
          (const sl_aim *aim, const sl_chunk *chunk, uint64_t seed, uint64_t first_row),
          (aim, chunk, seed, first_row)) {
    const sl_chunk c = *chunk;
    const sl_aim a = *aim;
#pragma omp simd
    for (size_t r = 0; r < c.n_rows; r++) {
        const float times = sl_pick(seed, sl_times_drawn(seed, first_row + r), 1);
        const float w = c.weights[r] * a.weight_scale * times;
        const float y = sl_pick(a.n_outputs > 1, 1, c.labels[r]);
        const bool counts = is_learnt(c.folds[r], a.held_fold) & (times > 0);
        set_amounts(c.amounts + r * SL_AMOUNTS, sl_pick(counts, 1, 0), w, w * y * y, w * y);
    }
}

/* Of a tile: the probability of one class among several, and the log loss. */
SL_INLINE void softmax(const float *scores, size_t n_rows, size_t n_outputs, size_t output,
                       const float *labels, size_t count, float *restrict p, float *restrict loss) {
    float most[TILE], sum[TILE];
    for (size_t r = 0; r < count; r++) most[r] = -INFINITY, sum[r] = loss[r] = 0;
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

SL_KERNEL(double, sl_gradient_amounts,
          (const sl_aim *aim, const sl_chunk *chunk, const float *scores, size_t output),
          (aim, chunk, scores, output)) {
    const sl_chunk c = *chunk;
    const sl_aim a = *aim;
    const float positive = a.n_outputs > 1 ? output : 1, held = a.held_fold;
    double held_loss = 0;
    for (size_t first = 0; first < c.n_rows; first += TILE) {
        const size_t count = tile_size(c.n_rows - first);
        const float *s = scores + first, *y = c.labels + first;
        float p[TILE], loss[TILE];
        if (a.n_outputs > 1)
            softmax(s, c.n_rows, a.n_outputs, output, y, count, p, loss);
        else if (a.has_classes)
            for (size_t r = 0; r < count; r++)
                p[r] = 1 / (1 + sl_exp(-s[r])), loss[r] = sl_softplus(s[r] * (1 - 2 * y[r]));
        else
            for (size_t r = 0; r < count; r++) p[r] = s[r], loss[r] = (y[r] - s[r]) * (y[r] - s[r]);
#pragma omp simd
        for (size_t r = 0; r < count; r++) {
            const float w = c.weights[first + r] * a.weight_scale, fold = c.folds[first + r];
            const float error =
                sl_pick(a.has_classes, sl_pick(y[r] == positive, 1, 0), y[r]) - p[r];
            const float curvature = sl_pick(a.has_classes, sl_max(p[r] * (1 - p[r]), 1e-6f), 1);
            /* For classes, error^2 / curvature has a mean of 1, but no bound. */
            const float squares = sl_pick(a.has_classes, 1, error * error);
            set_amounts(c.amounts + (first + r) * SL_AMOUNTS, sl_pick(is_learnt(fold, held), 1, 0),
                        w * curvature, w * squares, w * error);
            loss[r] = sl_pick(fold == held, w * loss[r], 0);
        }
        for (size_t r = 0; r < count; r++) held_loss += loss[r];
    }
    return held_loss;
}
