/* Backpropagation of one row. It changes nothing but the trace.
 *
 * Gradients are those of the margin, which for one output is the score. The loss then enters as a
 * single factor, the step of update.h. */
#ifndef SL_NET_BACKWARD_H
#define SL_NET_BACKWARD_H

#include "neural/kernels/forward.h"

/* With several classes, the loss is that of two on a margin: the log odds of the row's class or,
 * for the hinge, its lead over the best other one. Returns it, and its gradient by the scores. */
SL_INLINE float class_margin(sl_loss loss, const float *scores, size_t n, size_t label,
                             float *restrict gradient) {
    float best = -INFINITY;
    for (size_t c = 0; c < n; c++) best = sl_max(best, c == label ? best : scores[c]);
    memcpy(gradient, scores, n * sizeof *scores);
#pragma omp simd
    for (uint32_t c = 0; c < (uint32_t)padded(n); c++) {
        const float gap = sl_max(gradient[c] - best, -30); /* beyond it, products are subnormal */
        const float odds = sl_pick(loss == SL_HINGE, gap == 0, sl_exp(gap));
        gradient[c] = sl_pick((c < (uint32_t)n) & (c != (uint32_t)label), odds, 0);
    }
    sl_sum odds = {0};
    SL_EACH_VECTOR(k, padded(n)) sl_sum_add(&odds, j, SL_AT(vfloat, gradient + k));
    const float sum = sl_sum_total(&odds);
    SL_EACH_VECTOR(k, padded(n)) SL_AT(vfloat, gradient + k) *= -1 / sum;
    gradient[label] = 1;
    return scores[label] - best - (loss == SL_HINGE ? 0 : sl_log(sum));
}

SL_INLINE sl_miss miss_of(const sl_net *net, trace *t, const float *scores, float label) {
    const sl_fm_settings s = net->table->settings;
    const size_t n = net->shape.n_outputs;
    *t->by_output = 1;
    if (n == 1) return sl_miss_of(s.loss, s.tau, *scores, label);
    return sl_miss_of(s.loss, s.tau, class_margin(s.loss, scores, n, label, t->by_output), 1);
}

/* Turns each S_fg into the gradient by it, which is S_gf times that by p_fg. */
SL_INLINE void pair_gradients(float *sums, const float *by_pair, size_t n_fields, size_t stride,
                              size_t rank) {
    for (size_t g = 0; g < n_fields; g++) {
        for (size_t f = 0; f < g; f++) {
            float *fg = sums + f * stride + g * rank, *gf = sums + g * stride + f * rank;
            const float by = *by_pair++;
            for (size_t k = 0; k < rank; k += SL_NET_RANK_STEP) {
                const factors by_gf = SL_AT(factors, fg + k) * by;
                SL_AT(factors, fg + k) = SL_AT(factors, gf + k) * by;
                SL_AT(factors, gf + k) = by_gf;
            }
        }
        memset(sums + g * stride + g * rank, 0, rank * sizeof(float));
        if (n_fields * rank < stride)
            memset(sums + (g + 1) * stride - SL_NET_RANK_STEP, 0, sizeof(factors));
    }
}

SL_INLINE void backpropagate(const sl_net *net, trace *t) {
    const sl_net_shape s = net->shape;
    const size_t last = (s.n_layers - 1) * s.width, used = used_factors(net);
    float *by_top = t->by_layer + last;
    for (size_t k = 0; k < used_top(net); k += SL_LANES) {
        vfloat sum = {0};
        for (size_t c = 0; c < s.n_outputs; c++)
            sum += SL_AT(vfloat, output_row(net, c) + k) * t->by_output[c];
        if (k < s.width) sum = (vfloat)((vint)sum & (SL_AT(vfloat, t->activations + last + k) > 0));
        SL_AT(vfloat, by_top + k) = sum;
    }
    if (used && s.rank_width == SL_NET_RANK_STEP)
        pair_gradients(t->sums, by_top + s.width, net->n_fields_seen, used, SL_NET_RANK_STEP);
    else if (used)
        pair_gradients(t->sums, by_top + s.width, net->n_fields_seen, used, s.rank_width);
    for (size_t l = s.n_layers - 1; l-- > 0;) {
        const selection active = active_rows(net, t, l);
        float *by = t->by_layer + l * s.width;
        SL_EACH_VECTOR(k, s.width) SL_AT(vfloat, by + k) = (vfloat){0};
        for (size_t i = 0; i < active.count; i++)
            by[active.places[i]] = dot(row_at(active, active.places[i]), by + s.width, s.width);
    }
}

#endif
