/* Running moments of a column or a label, which no single value can rule for long.
 *
 * A value that is extremely far from those before it counts as if it were nearer, unless it follows
 * another such, as after a lasting change. The first values have nothing to be far from, so each
 * time the count doubles, the later half of the values is compared with the whole, and replaces it
 * if it has a far smaller spread. */
#ifndef SL_MOMENTS_H
#define SL_MOMENTS_H

#include <math.h>

#include "common/cpu.h"

enum {
    SL_OUTLIER_DEVIATIONS = 30,
    SL_RULING_DEVIATIONS = 8, /* the whole's deviation, in those of the later half */
    SL_FEWEST_COMPARED = 16,
};

typedef struct {
    double count, mean, variance;
    double late_mean, late_variance; /* of the values since the count was a power of two */
    double was_outlier;              /* 1 if the last value was */
} sl_moments;

/* The square of the farthest offset that counts in full. With many values, it doubles the variance.
 */
SL_INLINE double sl_reach(sl_moments m) {
    return m.variance * (SL_OUTLIER_DEVIATIONS * SL_OUTLIER_DEVIATIONS + m.count);
}

SL_INLINE bool sl_is_outlier(sl_moments m, double x) {
    return (x - m.mean) * (x - m.mean) > sl_reach(m);
}

SL_INLINE double sl_winsorised(sl_moments m, double x) {
    if (!sl_is_outlier(m, x) || m.was_outlier || m.variance <= 0) return x;
    return m.mean + copysign(sqrt(sl_reach(m)), x - m.mean);
}

/* How many of `count` values came after the last power of two. */
SL_INLINE double sl_late_count(double count) {
    const uint64_t n = (uint64_t)(int64_t)count;
    return n ? (double)(int64_t)(n - (1ull << (63 - __builtin_clzll(n)))) : 0;
}

/* Welford's step. Its size needs no more than a float's precision. */
SL_INLINE void sl_welford(double *mean, double *variance, double count, double x) {
    const double step = 1.0f / (float)(count + 1), before = x - *mean;
    *mean += before * step;
    *variance += (before * (x - *mean) - *variance) * step;
}

/* For a value that is not an outlier, follows none, and neither starts nor ends a half. */
SL_INLINE sl_moments sl_moments_plainly_with(sl_moments m, double late_count, double x) {
    sl_welford(&m.mean, &m.variance, m.count++, x);
    sl_welford(&m.late_mean, &m.late_variance, late_count, x);
    return m;
}

SL_INLINE sl_moments sl_moments_with(sl_moments m, double x) {
    const double late_count = sl_late_count(m.count);
    const bool is_outlier = sl_is_outlier(m, x);
    x = sl_winsorised(m, x), m.was_outlier = is_outlier;
    if (late_count == 0) m.late_mean = x, m.late_variance = 0;
    m = sl_moments_plainly_with(m, late_count, x);
    if (2 * (late_count + 1) == m.count && m.count >= SL_FEWEST_COMPARED && m.late_variance > 0 &&
        m.variance > SL_RULING_DEVIATIONS * SL_RULING_DEVIATIONS * m.late_variance)
        m.mean = m.late_mean, m.variance = m.late_variance;
    return m;
}

/* (x - mean) / deviation, with one division of doubles; 0 if there has been no spread. */
SL_INLINE float sl_standardised(sl_moments m, double x, float limit) {
    const double offset = x - m.mean;
    const float size = sqrtf((float)(offset * offset / m.variance));
    return m.variance > 0 ? copysignf(size < limit ? size : limit, (float)offset) : 0;
}

#endif
