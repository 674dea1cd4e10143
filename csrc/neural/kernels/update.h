/* The update rule. Each weight moves by the step, times its rate, times the margin's gradient.
 *
 * Rates are AdaGrad's, from one sum G of squared slopes for all the weights of a feature, and one
 * for all the others. They are 1 / sqrt(G + prior) at first, and fall as 1 / G once G is large:
 * factors need large steps to leave their saddle point, and then small ones to settle.
 *
 * The step is the loss's importance-invariant one, so a row cannot overshoot its label. */
#ifndef SL_NET_UPDATE_H
#define SL_NET_UPDATE_H

#include "common/rounding.h"
#include "neural/kernels/backward.h"

/* Each part's rate, as a multiple of the learning rate. */
#define LINEAR_RATE 2.f
#define EMBEDDING_RATE 4.f
#define FACTOR_RATE 8.f
#define LAYER_RATE 1.5f
/* Each sum starts as if it had met so many rows, and its rate falls as 1 / G after so many. */
#define LINEAR_PRIOR 10.f
#define DEEP_PRIOR 100.f
#define LAYER_PRIOR 1000.f
#define FACTOR_COOL 1000.f
#define DEEP_COOL 65536.f
#define LEAST_NOISE 0.1f      /* a mean squared slope */
#define FACTOR_PENALTY 0.003f /* in units of the noise's deviation */
#define FADING 0.5f           /* each row takes FADING / age of a feature's embedding */

/* How a rate follows a stored sum of squares G. */
typedef struct {
    float rate, prior, cooling;
} schedule;

/* The rule's constants for one step of rows. */
typedef struct {
    schedule linear, embeddings, factors, layers;
    float speed; /* of all steps */
    float embedding_penalty, factor_penalty, embedding_fading, factor_fading;
} rule;

/* `first` is the first row's squared slope, which stands in for the mean until there is one. */
SL_INLINE rule rule_for(const sl_fm *m, float first) {
    const sl_drift *drift = m->drift;
    const float noise = (m->count ? (float)(m->squares / m->count) : first) + 1e-20f;
    const float row = noise * drift->state.inflation, cooling = sl_drift_cooling(drift) / 4;
    /* Rare labels make for little noise. Rates that rose to match would make the mean wander. */
    const float calm = sqrtf(sl_min(noise / LEAST_NOISE, 1));
    const float speed = m->settings.rate * sl_drift_speed(drift) * (2 - 1 / drift->state.gain);
    const float deep_cooling = sl_max(cooling, 1 / (DEEP_COOL * row));
    const float embedding_rate = EMBEDDING_RATE * calm, factor_rate = FACTOR_RATE * calm;
    return (rule){
        .linear = {LINEAR_RATE, LINEAR_PRIOR * row, cooling},
        .embeddings = {embedding_rate, DEEP_PRIOR * row, deep_cooling},
        .factors = {factor_rate, DEEP_PRIOR * row, 1 / (FACTOR_COOL * row)},
        .layers = {LAYER_RATE * calm, LAYER_PRIOR * row, deep_cooling},
        .speed = speed,
        .embedding_penalty = speed * m->settings.l2,
        .factor_penalty = speed * (m->settings.l2 + FACTOR_PENALTY * sqrtf(noise)),
        .embedding_fading = FADING * row / (EMBEDDING_RATE * EMBEDDING_RATE),
        .factor_fading = FADING * row / (FACTOR_RATE * FACTOR_RATE),
    };
}

SL_INLINE float boosted(const trace *t) { return t->importance * t->boost; }

SL_INLINE float rate_of(schedule s, float squares) {
    return s.rate * sl_fm_rate(squares + s.prior, s.cooling);
}

/* Each rate times its feature's value, and the share of the feature's weights that the row takes
 * away: by a penalty, and by one that fades as the feature ages. */
SL_INLINE void plan_features(const trace *t, schedule s, float squared, const float *z,
                             float penalty, float fading, float *restrict rates,
                             float *restrict decays) {
    const float *squares = t->squares, e = boosted(t);
#pragma omp simd
    for (size_t i = 0; i < padded(t->n_features); i++) {
        const float rate = rates[i] = rate_of(s, squares[i] + squared * z[i] * z[i]) * z[i];
        decays[i] = sl_min(e * rate * (penalty * z[i] + fading * rate), 0.5f);
    }
}

/* How far the margin moves through the hidden layers and the pairs, for a step of 1. */
SL_INLINE float deep_reach(const sl_net *net, const trace *t, float by_outputs) {
    const size_t width = net->shape.width, used = used_factors(net);
    const float *h = t->activations, *by = t->by_layer;
    float inputs = dot(t->embedding_rates, t->shown_z, padded(t->n_features)), reach = 0;
    for (size_t l = 0; l < net->shape.n_layers; l++, h += width, by += width) {
        reach += (inputs + t->layer_rate) * dot(by, by, width);
        inputs = t->layer_rate * dot(h, h, width);
    }
    reach += (inputs + t->layer_rate * dot(h, h, used_top(net) - width)) * by_outputs;
    sl_sum pairs = {0};
    for (const span *s = t->spans; s < t->spans + t->n_spans; s++) {
        float rate = 0;
        for (const uint32_t *i = t->embedded + s->first; i < t->embedded + s->first + s->count; i++)
            rate += t->factor_rates[*i] * t->pair_z[*i];
        sl_sum squares = {0};
        SL_EACH_VECTOR(k, used) {
            const vfloat gradient = SL_AT(vfloat, t->sums + s->field * used + k);
            sl_sum_add(&squares, j, gradient * gradient);
        }
        for (size_t k = 0; k < 16 / SL_LANES; k++) pairs.part[k] += squares.part[k] * rate;
    }
    return reach + sl_sum_total(&pairs);
}

SL_INLINE float squared_slope(const sl_fm *m, const trace *t, float importance) {
    return sl_min(importance * t->miss.slope * t->miss.slope * m->drift->state.inflation, 1e36f);
}

/* Works out the rates and the step. False if they are not finite. */
SL_INLINE bool plan_update(const sl_net *net, const rule *r, float dither, trace *t) {
    const sl_fm *m = net->table;
    const size_t n = padded(t->n_features);
    const float squared = squared_slope(m, t, boosted(t)),
                all_squares = (float)m->squares + squared;
    plan_features(t, r->embeddings, squared, t->shown_z, r->embedding_penalty, r->embedding_fading,
                  t->embedding_rates, t->embedding_decays);
    if (t->n_spans)
        plan_features(t, r->factors, squared, t->pair_z, r->factor_penalty, r->factor_fading,
                      t->factor_rates, t->factor_decays);
    schedule linear = r->linear;
    linear.rate /= sqrtf(1 + dot(t->z, t->z, n));
    t->own_rate = rate_of(linear, all_squares);
    t->layer_rate = rate_of(r->layers, all_squares);
    float *restrict rates = t->linear_rates, *restrict weights = t->weights;
    float *restrict squares = t->squares;
    const float *z = t->z;
#pragma omp simd
    for (size_t i = 0; i < n; i++) {
        const float added = squared * z[i] * z[i];
        rates[i] = rate_of(linear, squares[i] + added) * z[i];
        squares[i] = sl_dithered(squares[i], added, dither);
    }
    const float by_outputs = m->width ? dot(t->by_output, t->by_output, m->width) : 1;
    const float reach =
        (t->own_rate + dot(rates, z, n)) * by_outputs + deep_reach(net, t, by_outputs);
    const float step = t->step =
        r->speed * sl_invariant_step(m->settings.loss, t->miss, boosted(t), r->speed * reach);
#pragma omp simd
    for (size_t i = 0; i < n; i++) weights[i] = sl_dithered(weights[i], step * rates[i], dither);
    return isfinite(step * reach) && isfinite(t->importance * t->miss.slope * t->miss.slope);
}

SL_INLINE void update_linear_part(const sl_net *net, const trace *t, float dither) {
    const size_t width = net->table->width, n = t->n_features;
    const float e = boosted(t), *weights = t->weights, *squares = t->squares;
    sl_fm_slot *const *slots = t->slots;
    for (size_t i = 0; i < n; i++) {
        slots[i]->squares += squares[i];
        slots[i]->count += e;
    }
    for (size_t i = 0; !width && i < n; i++) slots[i]->weight += weights[i];
    for (size_t k = 0; k < width; k += SL_LANES) {
        const vfloat by = SL_AT(vfloat, t->by_output + k);
        for (size_t i = 0; i < n; i++) SL_AT(vfloat, slots[i]->factors + k) += by * weights[i];
    }
    for (size_t c = 0; c < net->shape.n_outputs; c++)
        net->intercepts[c] =
            sl_add(net->intercepts[c], t->step * t->own_rate * t->by_output[c], dither);
}

SL_INLINE void update_deep_part(const sl_net *net, const trace *t, part p) {
    const size_t width = net->shape.width, used = used_factors(net);
    const float step = t->step * t->layer_rate, *h = t->activations;
    move_rows(shown_embeddings(net, t), p, width, t->by_layer, t->step, t->embedding_rates,
              t->embedding_decays);
    for (const span *s = t->spans; s < t->spans + t->n_spans; s++)
        move_rows(factors_of(net, t, *s), p, used, t->sums + s->field * used, t->step,
                  t->factor_rates, t->factor_decays);
    for (size_t l = 1; l < net->shape.n_layers; l++, h += width)
        move_rows(active_rows(net, t, l - 1), p, width, t->by_layer + l * width, step, h, NULL);
    if (p.own + 1 < p.count) return;
    add_scaled(net->biases, t->by_layer, step, net->shape.n_layers * width);
    for (size_t c = 0; c < net->shape.n_outputs; c++)
        add_scaled(output_row(net, c), h, step * t->by_output[c], used_top(net));
}

#endif
