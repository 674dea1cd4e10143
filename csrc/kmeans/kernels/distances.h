/* Distances between rows and centres, at the speed of a single-precision matrix product but without
 * its errors.
 *
 * With x and u measured from the origin, distance = |x|^2 + score, and score = |u|^2 - 2 x.u.
 * Scores in floats only screen: whatever is within rounding of being nearest is compared by its
 * distance in doubles. So neither large offsets nor the CPU's way to round change a result. */
#ifndef SL_KMEANS_DISTANCES_H
#define SL_KMEANS_DISTANCES_H

#include "common/simd.h"
#include "kmeans/kmeans.h"

/* A tile stores its rows column by column, with one row in each vector lane, and is scored against
 * a block of centres at once. */
enum { VECTORS = 3, TILE = VECTORS * SL_LANES, BLOCK = SL_LANES == 16 ? 8 : 4 };
enum { STRIP = SL_KMEANS_STRIP };

#if defined(SL_TARGET_avx512)
#define MULTIPLY_ADD _mm512_fmadd_ps
#define LOWER _mm512_min_ps
#define HIGHER _mm512_max_ps
#define LOWEST_LANE _mm512_reduce_min_ps
#else
#define MULTIPLY_ADD(a, b, c) ((a) * (b) + (c))
#define LOWER(a, b) SL_SELECT((a) < (b), a, b)
#define HIGHER(a, b) SL_SELECT((a) > (b), a, b)
#define LOWEST_LANE lowest_lane
SL_INLINE float lowest_lane(vfloat v) {
    float lowest = v[0];
    SL_UNROLL for (int i = 1; i < SL_LANES; i++) lowest = v[i] < lowest ? v[i] : lowest;
    return lowest;
}
#endif

/* A score is off by at most rounding(d) * (|x|^2 + |u|^2). Errors mostly cancel in a long sum, so
 * the worst case of a thousand terms covers any number of them. */
static inline double rounding(size_t d) {
    return 3 * 0x1p-24 * (double)((d < 1024 ? d : 1024) + 4);
}

static inline float *panel_at(const sl_centres *c, size_t centre, size_t column) {
    return c->panel + (centre / STRIP * c->d + column) * STRIP + centre % STRIP;
}

/* Sums of doubles run in eight lanes on every target, so that all round alike. */
enum { WIDE = SL_LANES / 2, PARTS = 8 / WIDE };
typedef double vdouble SL_VECTOR(8 * WIDE) __attribute__((aligned(1), may_alias));

SL_INLINE vdouble wide_values(const sl_points *points, size_t i, sl_points_form form) {
    if (form != SL_POINTS_F32) return *(const vdouble *)((const double *)points->values + i);
    vdouble wide;
    SL_UNROLL for (int lane = 0; lane < WIDE; lane++) wide[lane] =
        sl_point_value(points, i + lane, form);
    return wide;
}

SL_INLINE double dense_distance(const sl_centres *c, size_t j, const sl_points *points, size_t r,
                                sl_points_form form, bool has_missing) {
    const size_t d = c->d;
    const double *centre = c->positions + j * d;
    double sum = 0;
    size_t i = 0;
    if (d >= 8) {
        union {
            vdouble part[PARTS];
            double SL_VECTOR(16) pair[4];
        } sums = {0};
        for (; i + 8 <= d; i += 8) SL_UNROLL for (int p = 0; p < PARTS; p++) {
                const size_t at = i + p * WIDE;
                vdouble step = wide_values(points, r * d + at, form) - *(vdouble *)(centre + at);
                step *= *(vdouble *)(c->scale + at);
                if (has_missing) step = (vdouble)((vint)step & (vint)(step == step));
                sums.part[p] += step * step;
            }
        sums.pair[0] = (sums.pair[0] + sums.pair[2]) + (sums.pair[1] + sums.pair[3]);
        sum = sums.pair[0][0] + sums.pair[0][1];
    }
    for (size_t left = d % 8; left; left--, i++) {
        const double step = (sl_point_value(points, r * d + i, form) - centre[i]) * c->scale[i];
        sum += has_missing && step != step ? 0 : step * step;
    }
    return sum;
}

SL_INLINE double distance(const sl_centres *c, size_t j, const sl_points *points, size_t r,
                          sl_points_form form) {
    if (form != SL_POINTS_SPARSE)
        return points->has_missing ? dense_distance(c, j, points, r, form, true)
                                   : dense_distance(c, j, points, r, form, false);
    double sum = c->norms[j];
    for (size_t i = (size_t)points->starts[r]; i < (size_t)points->starts[r + 1]; i++) {
        const size_t column = (size_t)points->columns[i];
        const double x = sl_point_value(points, i, form), scale = c->scale[column];
        sum += x * scale * ((x - 2 * c->positions[j * c->d + column]) * scale);
    }
    return sum > 1e-13 * c->norms[j] ? sum : 0; /* below that, it is all rounding */
}

SL_INLINE float measured(const sl_centres *c, double value, size_t column) {
    return (float)((value - c->origin[column]) * c->scale[column]);
}

/* Adds a column's term, -2 u x. If x is missing, it subtracts that column's part of |u|^2
 * instead. */
SL_INLINE vfloat with_term(vfloat score, vfloat minus_2u, vfloat x, bool has_missing) {
    return MULTIPLY_ADD(minus_2u, has_missing ? SL_SELECT(x == x, x, -0.25f * minus_2u) : x, score);
}

/* Lays n <= SL_LANES rows out in x[column][TILE], by way of `rows`. Returns their |x|^2. */
SL_INLINE vfloat lay_out(const sl_centres *c, const sl_points *points, size_t first, size_t n,
                         float *restrict rows, float *restrict x, sl_points_form form) {
    const size_t d = c->d;
    for (size_t r = 0; r < n; r++)
#pragma omp simd
        for (size_t i = 0; i < d; i++)
            rows[r * d + i] = measured(c, sl_point_value(points, (first + r) * d + i, form), i);
    if (n < SL_LANES) memset(rows + n * d, 0, (SL_LANES - n) * d * sizeof *rows);
    vfloat squares = {0};
    for (size_t i = 0; i < d; i += 4) {
        sl_quad quads[SL_LANES];
        vuint columns[4];
        SL_UNROLL for (int r = 0; r < SL_LANES; r++) quads[r] = SL_AT(sl_quad, rows + r * d + i);
        sl_from_quads(quads, columns);
        SL_UNROLL for (size_t q = 0; q < 4; q++) {
            const vfloat column = SL_AT(vfloat, x + (i + q) * TILE) = (vfloat)columns[q];
            if (i + q < d) squares += HIGHER(column * column, (vfloat){0}); /* NaN becomes zero */
        }
    }
    return squares;
}

/* Fills scores[count][TILE] for the centres from j on, all in registers. */
SL_INLINE void score_block(const sl_centres *c, size_t j, const int count, const float *x,
                           float *scores, bool has_missing) {
    const float *panel = panel_at(c, j, 0);
    vfloat sums[BLOCK][VECTORS];
    SL_UNROLL for (int b = 0; b < count; b++) SL_UNROLL for (int v = 0; v < VECTORS; v++)
        sums[b][v] = SL_SPLAT(vfloat, c->bias[j + b]);
    for (size_t i = 0; i < c->d; i++)
        SL_UNROLL for (int b = 0; b < count; b++) SL_UNROLL for (int v = 0; v < VECTORS; v++)
            sums[b][v] = with_term(sums[b][v], SL_SPLAT(vfloat, panel[i * STRIP + b]),
                                   SL_AT(vfloat, x + i * TILE + v * SL_LANES), has_missing);
    SL_UNROLL for (int b = 0; b < count; b++) SL_UNROLL for (int v = 0; v < VECTORS; v++)
        SL_AT(vfloat, scores + b * TILE + v * SL_LANES) = sums[b][v];
}

SL_INLINE size_t lanes_from(size_t r, size_t n) {
    return n >= r + SL_LANES ? SL_LANES : n > r ? n - r : 0;
}

#endif
