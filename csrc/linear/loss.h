/* Each loss l(p, y) beside its slope dl/dp and its importance-invariant step: the limit of
 * infinitely many small gradient steps (Karampatziakis and Langford 2011). */
#ifndef SL_LOSS_H
#define SL_LOSS_H

#include "common/elementary.h"

SL_INLINE float sl_clamp(float x, float low, float high) { return sl_max(sl_min(x, high), low); }

SL_INLINE float sl_linked(sl_link link, float p) {
    switch (link) {
    case SL_LINK_LOGISTIC: return 1 / (1 + expf(-p));
    case SL_LINK_GLF1: return 2 / (1 + expf(-p)) - 1;
    case SL_LINK_POISSON: return expf(sl_min(p, 88));
    default: return p;
    }
}

#define SL_POISSON_LIMIT 44.0f /* of p, so that e^2p is finite */

/* A logistic label between -1 and 1 is a mixture of the two. */
SL_INLINE float sl_mixed(float y, float if_positive, float if_negative) {
    const float share = (y + 1) / 2;
    return share * if_positive + (1 - share) * if_negative;
}

SL_INLINE float sl_loss_of(sl_loss loss, float tau, float p, float y) {
    switch (loss) {
    case SL_HINGE: return sl_max(0, 1 - y * p);
    case SL_QUANTILE: return (y > p ? tau : tau - 1) * (y - p);
    case SL_LOGISTIC: /* softplus(-p) = softplus(-|p|) + max(-p, 0) */
        return sl_softplus(-fabsf(p)) + sl_mixed(y, sl_max(-p, 0), sl_max(p, 0));
    case SL_POISSON:
        p = sl_clamp(p, -SL_POISSON_LIMIT, SL_POISSON_LIMIT);
        return 2 * (y * (sl_log(y + 1e-6f) - p) - (y - sl_exp(p)));
    default: return (p - y) * (p - y);
    }
}

typedef struct {
    float p, y, slope;
    float wrong; /* logistic, y = -1 or 1: the probability of -y */
    bool is_off; /* the loss is above zero */
} sl_miss;

/* The odds e^yp are 2^n 2^f, with |f| <= 1/2. The Pade approximant of 2^f is a fraction, good to
 * 1e-8, so 1 / (1 + odds) takes one division. The next row waits for this, so it must be short. */
SL_INLINE sl_miss sl_logistic_miss(float p, float y) {
    const float t = sl_clamp(p * (y * 1.44269504f), -125, 125);
    const sl_float_bits rounded = {t + 0x1.8p23f}; /* its low bits are n */
    const float f = t - (rounded.value - 0x1.8p23f), f2 = f * f;
    const float even = 1 + f2 * 0.0480453014f, odd = f * 0.346573590f + f2 * (f * 0.00277520543f);
    const sl_float_bits power = {.bits = ((uint32_t)rounded.bits + 127) << 23};
    const float wrong = (even - odd) / ((even - odd) + (even + odd) * power.value);
    return (sl_miss){p, y, -y * wrong, wrong, t < 24}; /* beyond that, 1 + e^-yp rounds to 1 */
}

SL_INLINE sl_miss sl_miss_of(sl_loss loss, float tau, float p, float y) {
    if (loss == SL_LOGISTIC && SL_LIKELY(fabsf(y) == 1)) return sl_logistic_miss(p, y);
    sl_miss miss = {p, y, .is_off = true};
    if (loss == SL_LOGISTIC) {
        miss.slope = sl_mixed(y, -1 / (1 + expf(p)), 1 / (1 + expf(-p)));
        return miss;
    }
    /* The Poisson loss of a large count is lost in rounding long before its slope is. */
    miss.is_off = loss == SL_POISSON || sl_loss_of(loss, tau, p, y) > 0;
    switch (loss) {
    case SL_HINGE: miss.slope = y * p < 1 ? -y : 0; break;
    case SL_QUANTILE: miss.slope = y > p ? -tau : y < p ? 1 - tau : 0; break;
    case SL_POISSON:
        miss.p = sl_clamp(p, -SL_POISSON_LIMIT, SL_POISSON_LIMIT);
        miss.slope = expf(miss.p) - y;
        break;
    default: miss.slope = 2 * (p - y);
    }
    return miss;
}

/* A logistic step raises the margin m = y p by the d that solves d + e^m (e^d - 1) = e q, or
 *
 *     d + s (e^d - 1 - d) = g,   s = e^m / (1 + e^m),   g = e q / (1 + e^m), the plain step.
 *
 * The error must shrink with d: any fixed error outweighs the steps of a long run. This is
 * 1 - d / g, by a minimax fit that is within 4e-6 sqrt(g) for g < 1/2, and 5e-4 for g < 1. */
SL_INLINE float sl_logistic_shortfall(float s, float g) {
    const float a = 0.8699651f * s - 0.2566445f, b = 1.869273f * s - 0.5887473f;
    const float c = (0.6253046f * s - 0.3842713f) * s + 0.1089896f;
    return s / 2 * g * (1 + a * g) / ((1 + b * g) + c * g * g);
}

static inline float sl_large_logistic_step(float margin, float wrong, float e, float q) {
    float head = 0; /* below a margin of -30 the slope is constant, and the odds may underflow */
    if (margin < -30) {
        head = -30 - margin, margin = -30;
        if (e * q <= head) return e;
    }
    const float s = sl_exp(margin) * wrong, g = (e * q - head) * wrong;
    float d =
        g < 1 ? g - g * sl_logistic_shortfall(s, g) : sl_min(g, sl_log(1 + sl_min(g / s, 1e37f)));
    for (int i = 0; i < 8; i++) { /* Halley's method, whose error is about the last change cubed */
        const double grown = s * sl_expm1(d), excess = (wrong * d - g) + grown, slope = 1 + grown;
        const float change = excess * slope / (slope * slope - excess * (s + grown) / 2);
        d -= change;
        if (fabsf(change) < 0.02f) break;
    }
    return (head + d) / q;
}

SL_INLINE float sl_logistic_step(sl_miss miss, float e, float q) {
    const float plain = e * miss.wrong, g = plain * q, margin = miss.y * miss.p;
    if (SL_LIKELY(g < 0.5f))
        return miss.y * plain - miss.y * plain * sl_logistic_shortfall(1 - miss.wrong, g);
    return miss.y * sl_large_logistic_step(margin, miss.wrong, e, q);
}

/* The u that moves the prediction by u q, for a step scale e. */
SL_INLINE float sl_invariant_step(sl_loss loss, sl_miss miss, float e, float q) {
    const float p = miss.p, y = miss.y, plain = -miss.slope * e;
    switch (loss) {
    case SL_SQUARED: return e * q < 1e-6f ? plain : (p - y) * sl_expm1(-2 * e * q) / q;
    case SL_HINGE: return e * q < 1 - y * p ? y * e : y * (1 - y * p) / q;
    case SL_QUANTILE: return fabsf(plain) * q < fabsf(y - p) ? plain : (y - p) / q;
    case SL_LOGISTIC:
        if (SL_LIKELY(fabsf(y) == 1)) return sl_logistic_step(miss, e, q);
        return sl_mixed(y, sl_logistic_step(sl_logistic_miss(p, 1), e, q),
                        sl_logistic_step(sl_logistic_miss(p, -1), e, q));
    case SL_POISSON:
        if (y <= 0) return -log1pf(expf(p) * e * q) / q;
        if (y * e * q > SL_POISSON_LIMIT) return (logf(y) - p) / q;
        return y * e - log1pf(expf(p) * expm1f(y * e * q) / y) / q;
    default: return plain;
    }
}

/* W(e^x) - x, W being Lambert's function, by one iteration of Fritsch, Shafer and Crowley (1973)
 * from VW's first guess. That leaves an error of up to 2e-5, always to the same side. */
SL_INLINE double sl_lambert_excess(float x) {
    /* Both guesses are worked out, since which one applies is too hard to predict. */
    const float small_guess = sl_exp(0.8f * x - 0.65f), large_guess = 0.86f * x + 0.01f;
    const double w = sl_pick(x >= 1, large_guess, small_guess);
    const double r = (x - w) - sl_pick(x >= 1, sl_log(large_guess), 0.8f * x - 0.65f);
    /* w (1 + r / (1 + w) (k - r) / (k - 2r)) with k = 2 (1 + w) (1 + w + 2r / 3), gathered by r */
    const double v = 1 + w, constant = 2 * v * v, slope = v * (4. / 3);
    return (w - x) + w / v * r * (constant + (slope - 1) * r) / (constant + (slope - 2) * r);
}

SL_INLINE float sl_lambert_step(float p, float y, float odds, float e, float q) {
    if (e * q < 1e-6f) return y * e / (1 + odds);
    return (y * (float)sl_lambert_excess(e * q + y * p + odds) + p) * (-1 / q);
}

/* sl_miss_of() with the rounding of VW's formula, as an unstable run magnifies the last bit. */
SL_INLINE sl_miss sl_approximate_miss(sl_loss loss, float tau, float p, float y) {
    if (loss != SL_LOGISTIC || fabsf(y) != 1) return sl_miss_of(loss, tau, p, y);
    const float odds = sl_exp(y * p), wrong = 1 / (1 + odds);
    return (sl_miss){p, y, -y * wrong, wrong, odds < 0x1p24f};
}

/* The invariant step as VW computes it, for runs that must match VW digit for digit. */
SL_INLINE float sl_approximate_step(sl_loss loss, sl_miss miss, float e, float q) {
    const float p = miss.p, y = miss.y;
    if (loss == SL_SQUARED && e * q >= 1e-6f) return (y - p) * (1 - expf(-2 * e * q)) / q;
    if (loss != SL_LOGISTIC) return sl_invariant_step(loss, miss, e, q);
    if (fabsf(y) == 1) return sl_lambert_step(p, y, sl_exp(y * p), e, q);
    return sl_mixed(y, sl_lambert_step(p, 1, expf(p), e, q),
                    sl_lambert_step(p, -1, expf(-p), e, q));
}

#endif
