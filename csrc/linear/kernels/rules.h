/* What each update rule does to one feature's slot, written for scalars. The loops of sweeps.h
 * apply it across features or across outputs, and the compiler vectorises those. */
#ifndef SL_RULES_H
#define SL_RULES_H

#include <float.h>

#include "common/rounding.h"

/* A visit gets the feature's value x and its output's coefficient c, and returns two terms
 * that are summed over the row. Where x is 0 it changes nothing and returns zeros. */
typedef enum {
    SCORE,     /* returns w x, x^2 */
    ADAPT,     /* c = h d^2; returns (x / s)^2, x^2 r */
    STEP,      /* c = the step u */
    ADAPT_POW, /* the same two, for any power_t and without the adaptive part */
    STEP_POW,
    STEP_KEPT,  /* a step that finds r in a fourth plane */
    STEP_PLAIN, /* a step with r = 1 */
    FTRL_STEP,  /* c = h d */
    COIN_BET,   /* returns the bet times x, (x / X)^2 */
    COIN_STEP,  /* c = h d; also gets the mean of the rows' squared norms */
} visit_kind;

typedef struct {
    float first, second;
    float rate; /* from ADAPT, for a caller that has room to keep it */
} terms;

#define SMALLEST_VALUE 1.084202e-19f /* whose square is still a normal float */

/* The parts of the gradient rule are switched off by numbers, as a branch would not vectorise. */
typedef struct {
    sl_settings settings;
    float gravity;
    float adaptive, normalized; /* 1 or 0 */
    float least_s;
    float G_power, s_power;
    bool drifts, shrinks;   /* false only as a constant, which compiles that work away */
    bool keeps_terms;       /* of each feature, beside their sums */
    float least_G, cooling; /* from drift.h */
    float dither;           /* of the row, for sl_add() */
    float z_dither;         /* FTRL's z needs its own, as its term depends on how n was rounded */
} constants;

SL_INLINE constants constants_of(const sl_settings *s) {
    const float s_power = !s->adaptive && s->power_t == 0.5f ? 2 : 2 * (1 - s->power_t);
    return (constants){.settings = *s,
                       .adaptive = s->adaptive,
                       .normalized = s->normalized,
                       .least_s = s->normalized ? SMALLEST_VALUE : 1,
                       .G_power = s->adaptive ? s->power_t : 0,
                       .s_power = s_power,
                       .drifts = true,
                       .shrinks = true};
}

/* sl_max() and sl_min() of numbers that are not negative, by their bits; NaN is the largest. GCC
 * gives these one vector instruction, and the others a comparison and a blend, four times as slow.
 */
SL_INLINE float larger(float a, float b) {
    const uint32_t x = (sl_float_bits){a}.bits, y = (sl_float_bits){b}.bits;
    return (sl_float_bits){.bits = x > y ? x : y}.value;
}

SL_INLINE float smaller(float a, float b) {
    const uint32_t x = (sl_float_bits){a}.bits, y = (sl_float_bits){b}.bits;
    return (sl_float_bits){.bits = x < y ? x : y}.value;
}

SL_INLINE float dither_at(float x, float dither) { return sl_pick(x != 0, dither, 0); }

/* Planes: the weight w; G, the sum of squared gradients (Duchi, Hazan and Singer 2011); and s,
 * the largest |x| so far (Ross, Mineiro and Langford 2013). The rate r = G^-G_power s^-s_power
 * is by default 1 / (sqrt(G) s). */
SL_INLINE float rate_of(const constants *k, float G, float inverse_s, const bool by_pow) {
    if (by_pow) return sl_exp(k->s_power * sl_log(inverse_s) - k->G_power * sl_log(G));
    const float cooled = k->drifts ? larger(G * k->cooling * inverse_s * inverse_s, 1) : 1;
    return smaller(inverse_s / sqrtf(G * cooled), FLT_MAX);
}

SL_INLINE terms adapt(const constants *k, float *w, float *G, float *s, float x, float c,
                      const bool by_pow) {
    const float size = sl_pick(x != 0, larger(fabsf(x), SMALLEST_VALUE), 0), square = size * size;
    const float old_s = *s, new_s = larger(old_s, size * k->normalized);
    const float old_G = k->drifts ? larger(*G, smaller(k->least_G * square, FLT_MAX)) : *G;
    const float new_G =
        smaller(sl_add(old_G, c * k->adaptive * square, dither_at(x, k->dither)), FLT_MAX);
    const float inverse_s = 1 / larger(new_s, k->least_s), ratio = old_s * inverse_s;
    /* A larger x must not inflate what the weight has learnt from smaller ones. */
    const float rescale = by_pow ? sl_pow(ratio, k->s_power) : ratio;
    *w *= sl_pick((old_s > 0) & (new_s > old_s), rescale, 1);
    *G = new_G, *s = new_s;
    const float rate = rate_of(k, new_G, inverse_s, by_pow), share = size * inverse_s;
    return (terms){share * share, square * rate, rate};
}

SL_INLINE void step(const constants *k, float *w, float rate, float x, float u) {
    *w = sl_add(*w, u * copysignf(smaller(fabsf(x * rate), FLT_MAX), x), dither_at(x, k->dither));
}

/* FTRL-Proximal (McMahan et al. 2013). */
SL_INLINE void ftrl_step(const constants *k, float *w, float *z, float *n, float x, float c) {
    const sl_settings *s = &k->settings;
    const float gradient = c * x;
    const float new_n = sl_min(sl_add(*n, gradient * gradient, dither_at(x, k->dither)), FLT_MAX);
    const float root = sqrtf(new_n);
    const float new_z =
        sl_add(*z, gradient - (root - sqrtf(*n)) / s->alpha * *w, dither_at(x, k->z_dither));
    const float stiffness = s->l2 + (s->beta + root) / s->alpha;
    const float new_w = stiffness > 0 ? -sl_shrink(new_z, s->l1) / stiffness : 0;
    *w = x != 0 ? new_w : *w;
    *z = new_z, *n = new_n;
}

/* Coin betting (Orabona and Tommasi 2017). Planes: w; z, minus the sum of gradients; n, the sum
 * of their sizes; X, the largest |x|; R, the reward; L, the largest |h d|. */
SL_INLINE float bet(const sl_settings *k, float z, float n, float X, float R, float L) {
    const float bound = L * X, stake = bound * (bound + n);
    return stake > 0 ? (k->alpha + R) / stake * z : 0;
}

SL_INLINE terms coin_bet(const constants *k, const float *slot, size_t gap, float x) {
    const float X = sl_max(slot[3 * gap], fabsf(x)), share = x != 0 ? x / X : 0;
    const float v = bet(&k->settings, slot[gap], slot[2 * gap], X, slot[4 * gap], slot[5 * gap]);
    return (terms){sl_pick(x != 0, v * x, 0), share * share, 0};
}

SL_INLINE void coin_step(const constants *k, float *slot, size_t gap, float x, float c,
                         float mean_norm) {
    const float w = slot[0], z = slot[gap], n = slot[2 * gap], R = slot[4 * gap],
                old_L = slot[5 * gap];
    const float X = sl_max(slot[3 * gap], fabsf(x)), gradient = c * x;
    const float L =
        sl_pick((fabsf(c) > old_L) & (x != 0), sl_max(fabsf(c), k->settings.beta), old_L);
    const float v = bet(&k->settings, z, n, X, R, L);
    slot[0] = x != 0 ? v / mean_norm : w;
    slot[gap] = sl_add(z, -gradient, dither_at(x, k->dither));
    slot[2 * gap] = sl_add(n, fabsf(gradient), dither_at(x, k->dither));
    slot[4 * gap] = sl_add(R, -gradient * v, dither_at(x, k->dither));
    slot[3 * gap] = X, slot[5 * gap] = L;
}

/* Plane p of the slot is slot[p * gap]. */
SL_INLINE terms visit(const visit_kind kind, const constants *k, float *slot, size_t gap, float x,
                      float c, float mean_norm) {
    switch (kind) {
    case SCORE: return (terms){(k->shrinks ? sl_shrink(*slot, k->gravity) : *slot) * x, x * x, 0};
    case ADAPT:
    case ADAPT_POW: return adapt(k, slot, slot + gap, slot + 2 * gap, x, c, kind == ADAPT_POW);
    case STEP:
    case STEP_POW:
        step(k, slot,
             rate_of(k, slot[gap], 1 / larger(slot[2 * gap], k->least_s), kind == STEP_POW), x, c);
        break;
    case STEP_KEPT: step(k, slot, slot[3 * gap], x, c); break;
    case STEP_PLAIN: *slot = sl_add(*slot, c * x, dither_at(x, k->dither)); break;
    case FTRL_STEP: ftrl_step(k, slot, slot + gap, slot + 2 * gap, x, c); break;
    case COIN_BET: return coin_bet(k, slot, gap, x);
    case COIN_STEP: coin_step(k, slot, gap, x, c, mean_norm); break;
    }
    return (terms){0};
}

#endif
