/* What a labelled row does to the centres, the sample and the column moments. */
#include "kmeans/kmeans.h"

SL_INLINE size_t check(sl_points *points, size_t count, sl_points_form form) {
    int beyond = 0, missing = 0;
    for (size_t i = 0; i < count; i++) {
        if (form == SL_POINTS_F32) {
            const float x = ((const float *)points->values)[i];
            beyond |= fabsf(x) == INFINITY;
            missing |= x != x;
        } else {
            const double x = sl_point_value(points, i, form);
            beyond |= fabs(x) > SL_KMEANS_MAX_VALUE;
            missing |= x != x;
        }
    }
    points->has_missing = missing;
    if (!beyond) return count;
    size_t first = 0;
    while (!(fabs(sl_point_value(points, first, form)) > SL_KMEANS_MAX_VALUE)) first++;
    return first;
}

SL_KERNEL(size_t, sl_kmeans_check, (sl_points * points, size_t count), (points, count)) {
    return SL_BY_FORM(points, check, points, count);
}

SL_INLINE void pull(sl_centres *c, const sl_points *points, const int32_t *labels,
                    const double *weights, sl_points_form form) {
    const size_t d = c->d;
    for (size_t r = 0; r < points->n; r++) {
        const size_t j = (size_t)labels[r];
        const double w = weights[r], *restrict centre = c->positions + j * d;
        double *restrict sum = c->pull + j * d, *restrict absent = c->absent + j * d;
        c->pending[j] += w;
        if (form == SL_POINTS_SPARSE) {
            for (int64_t i = points->starts[r]; i < points->starts[r + 1]; i++)
                sum[points->columns[i]] += w * sl_point_value(points, (size_t)i, form);
        } else if (points->has_missing) {
#pragma omp simd
            for (size_t i = 0; i < d; i++) {
                const double step = sl_point_value(points, r * d + i, form) - centre[i];
                sum[i] += step == step ? w * step : 0;
                absent[i] += step == step ? 0 : w;
            }
        } else {
#pragma omp simd
            for (size_t i = 0; i < d; i++)
                sum[i] += w * (sl_point_value(points, r * d + i, form) - centre[i]);
        }
    }
}

SL_KERNEL(void, sl_kmeans_pull,
          (sl_centres * c, const sl_points *points, const int32_t *labels, const double *weights),
          (c, points, labels, weights)) {
    SL_BY_FORM(points, pull, c, points, labels, weights);
}

SL_KERNEL(void, sl_kmeans_move, (sl_centres * c, double stride), (c, stride)) {
    const size_t d = c->d;
    for (size_t j = 0; j < c->k; j++) {
        if (c->pending[j] == 0) continue;
        c->mass[j] += c->pending[j];
        const double mass = c->mass[j], *absent = c->absent + j * d;
        const double unpulled = c->sparse ? c->pending[j] : 0;
        double *restrict centre = c->positions + j * d, *restrict sum = c->pull + j * d;
        for (size_t i = 0; i < d; i++) {
            /* If no row has the column, this is only rounding error. */
            const double present = mass - absent[i];
            const double step = (sum[i] - unpulled * centre[i]) / present;
            centre[i] += present > 1e-9 * mass ? stride * step : 0;
            sum[i] = 0;
        }
        c->pending[j] = 0;
        sl_kmeans_index(c, j);
    }
}

/* Hashes the row number with SplitMix64, so that a row's draw does not depend on the batching. */
static inline double uniform(uint64_t seed, uint64_t row) {
    uint64_t z = seed + row * 0x9e3779b97f4a7c15u;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9u;
    z = (z ^ z >> 27) * 0x94d049bb133111ebu;
    return (double)(int64_t)((z ^ z >> 31) >> 11) * 0x1p-53;
}

SL_KERNEL(size_t, sl_kmeans_draw,
          (sl_kmeans_totals * totals, const sl_kmeans_sample *sample, size_t n,
           const int32_t *labels, const double *distances, const double *weights, double *boosted),
          (totals, sample, n, labels, distances, weights, boosted)) {
    sl_kmeans_totals t = *totals;
    size_t r = 0;
    for (; r < n && t.n_sampled < sample->capacity; r++) {
        t.boost *= t.growth;
        const double w = boosted[r] = weights ? weights[r] * t.boost : t.boost;
        const double importance = w * (sample->base[labels[r]] + t.per_distance * distances[r]);
        t.weight += w;
        t.cost += w * distances[r];
        if (importance > uniform(t.seed, t.n_rows + r) * t.threshold) {
            const size_t slot = t.n_sampled++;
            sample->weights[slot] = importance < t.threshold ? w * (t.threshold / importance) : w;
            sample->own[slot] = w;
            sample->labels[slot] = labels[r];
            sample->rows[slot] = (int64_t)r;
        }
    }
    t.n_rows += r;
    *totals = t;
    return r;
}

SL_INLINE void add_moments(double *restrict moments, size_t d, size_t i, double x, double w) {
    const double shift = moments[i] = moments[i] == moments[i] ? moments[i] : x;
    const double step = x == x ? x - shift : 0;
    moments[d + i] += x == x ? w : 0;
    moments[2 * d + i] += w * step;
    moments[3 * d + i] += w * step * step;
}

SL_INLINE void moments_of(double *moments, const sl_points *points, const double *weights,
                          sl_points_form form) {
    const size_t d = points->d;
    for (size_t r = 0; r < points->n; r++) {
        const double w = weights[r];
        if (w == 0) continue;
        if (form == SL_POINTS_SPARSE) {
            for (size_t i = (size_t)points->starts[r]; i < (size_t)points->starts[r + 1]; i++)
                add_moments(moments, d, points->columns[i], sl_point_value(points, i, form), w);
        } else {
#pragma omp simd
            for (size_t i = 0; i < d; i++)
                add_moments(moments, d, i, sl_point_value(points, r * d + i, form), w);
        }
    }
}

SL_KERNEL(void, sl_kmeans_moments,
          (double *moments, const sl_points *points, const double *weights),
          (moments, points, weights)) {
    SL_BY_FORM(points, moments_of, moments, points, weights);
}
