/* Nearest centres, at the speed of a single-precision matrix product but without its errors.
 *
 * With x and u measured from the origin, distance = |x|^2 + score, and score = |u|^2 - 2 x.u.
 * Scores in floats only screen: every centre within rounding of the lowest score is compared by
 * its distance in doubles. So neither large offsets nor the CPU's way to round change a label. */
#include <sched.h>

#include "kmeans.h"
#include "simd.h"

enum { STRIP = SL_KMEANS_STRIP, TILE = SL_KMEANS_TILE, BLOCK = SL_LANES == 16 ? 8 : 6 };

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

SL_KERNEL(void, sl_kmeans_index, (sl_centres * c, size_t j), (c, j)) {
    const double *centre = c->positions + j * c->d;
    float *slot = c->panel ? panel_at(c, j, 0) : NULL;
    double sums[4] = {0}; /* one sum would have to wait for each addition */
    for (size_t i = 0; i < c->d; i += 4)
        for (size_t lane = 0, at = i; lane < 4 && at < c->d; lane++, at++) {
            const double u = (centre[at] - c->origin[at]) * c->scale[at];
            if (slot) slot[at * STRIP] = (float)(-2 * u);
            sums[lane] += u * u;
        }
    const double norm = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    c->norms[j] = norm;
    c->bias[j] = (float)(norm * (1 - rounding(c->d)));
}

SL_KERNEL(size_t, sl_kmeans_scratch_floats, (const sl_centres *c), (c)) {
    return c->sparse ? c->padded_k : TILE * (c->padded_k + 2 * c->d);
}

/* Scores `rows` rows against `vectors` vectors of centres from j on, all in registers. */
SL_INLINE void score_block(const sl_centres *c, size_t j, const float *x, float *scores,
                           const int rows, const int vectors) {
    const size_t d = c->d;
    const float *panel[2];
    vfloat sums[BLOCK][2];
    SL_UNROLL for (int v = 0; v < vectors; v++) {
        panel[v] = panel_at(c, j + v * SL_LANES, 0);
        SL_UNROLL for (int r = 0; r < rows; r++) sums[r][v] =
            SL_AT(vfloat, c->bias + j + v * SL_LANES);
    }
    for (size_t i = 0; i < d; i++)
        SL_UNROLL for (int r = 0; r < rows; r++) SL_UNROLL for (int v = 0; v < vectors; v++)
            sums[r][v] = MULTIPLY_ADD(SL_SPLAT(vfloat, x[r * d + i]),
                                      SL_AT(vfloat, panel[v] + i * STRIP), sums[r][v]);
    SL_UNROLL for (int r = 0; r < rows; r++) SL_UNROLL for (int v = 0; v < vectors; v++)
        SL_AT(vfloat, scores + r * c->padded_k + j + v * SL_LANES) = sums[r][v];
}

SL_INLINE void score_strip(const sl_centres *c, size_t j, const float *x, float *scores, size_t n,
                           const int vectors) {
    size_t r = 0;
    for (; r + BLOCK <= n; r += BLOCK)
        score_block(c, j, x + r * c->d, scores + r * c->padded_k, BLOCK, vectors);
    for (; r < n; r++) score_block(c, j, x + r * c->d, scores + r * c->padded_k, 1, vectors);
}

static void score_tile(const sl_centres *c, const float *x, float *scores, size_t n) {
    size_t j = 0;
    for (; j + SL_LANES < c->k; j += 2 * SL_LANES) score_strip(c, j, x, scores, n, 2);
    if (j < c->k) score_strip(c, j, x, scores, n, 1);
}

/* A missing value is scored as zero, and its column's share of |u|^2 is taken out again. */
static void score_with_gaps(const sl_centres *c, const float *x, float *filled, float *scores,
                            size_t n) {
    for (size_t i = 0; i < n * c->d; i++) filled[i] = x[i] == x[i] ? x[i] : 0;
    score_tile(c, filled, scores, n);
    for (size_t r = 0; r < n; r++)
        for (size_t i = 0; i < c->d; i++) {
            if (x[r * c->d + i] == x[r * c->d + i]) continue;
            for (size_t j = 0; j < c->k; j += SL_LANES) {
                const vfloat u = SL_AT(vfloat, panel_at(c, j, i)) * 0.5f;
                SL_AT(vfloat, scores + r * c->padded_k + j) -= u * u;
            }
        }
}

static void score_sparse(const sl_centres *c, const sl_points *points, size_t r, float *scores) {
    for (size_t j = 0; j < c->k; j += SL_LANES) {
        vfloat sum = SL_AT(vfloat, c->bias + j);
        for (int64_t i = points->starts[r]; i < points->starts[r + 1]; i++) {
            const size_t column = (size_t)points->columns[i];
            const float x = (float)(((const double *)points->values)[i] * c->scale[column]);
            sum += x * SL_AT(vfloat, panel_at(c, j, column));
        }
        SL_AT(vfloat, scores + j) = sum;
    }
}

typedef struct {
    vfloat rivals; /* in each lane, the lowest score of any other centre */
    float lowest;
    int32_t centre;
} ranking;

SL_INLINE ranking rank(const float *scores, size_t k) {
    const vfloat never = SL_SPLAT(vfloat, INFINITY);
    vfloat first = LOWER(SL_AT(vfloat, scores), never), second = never; /* NaN becomes infinite */
    vint start = {0};
    for (size_t j = SL_LANES; j < k; j += SL_LANES) {
        const vfloat score = SL_AT(vfloat, scores + j);
        second = LOWER(HIGHER(first, score), second);
        start = SL_SELECT(score < first, SL_SPLAT(vint, (int32_t)j), start);
        first = LOWER(score, first);
    }
    const float lowest = LOWEST_LANE(first);
    const int32_t lane = __builtin_ctz(sl_lane_bits(first == lowest));
    const vint is_lowest = (vint)sl_lane_numbers() == lane;
    return (ranking){SL_SELECT(is_lowest, second, first), lowest, start[lane] + lane};
}

/* Settles row r by distance among the centres whose score is too close to the lowest to tell. */
SL_INLINE void settle(const sl_centres *c, const sl_points *points, size_t r, const float *scores,
                      ranking ranked, int32_t barred, int32_t *label, double *nearest,
                      sl_points_form form) {
    int32_t best = ranked.centre == barred ? !barred : ranked.centre;
    double least = distance(c, (size_t)best, points, r, form);
    /* |x|^2 <= 2 |u|^2 + 2 distance. Floats underflow below 1e-30, and may overflow above 1e30. */
    const double size = 3 * c->norms[best] + 2 * least;
    const float limit = ranked.lowest + (float)(2 * rounding(c->d) * size + 1e-30);
    if (__builtin_expect(sl_lane_bits(ranked.rivals <= limit) || size >= 1e30, 0))
        for (int32_t j = 0; j < (int32_t)c->k; j++) {
            if (j == barred || (scores[j] > limit && size < 1e30)) continue;
            const double rival = distance(c, (size_t)j, points, r, form);
            if (rival < least || (rival == least && j < best)) least = rival, best = j;
        }
    *label = best, *nearest = least;
}

SL_INLINE void label_rows(const sl_labelling *job, size_t start, size_t stop, float *scores,
                          sl_points_form form) {
    const sl_centres centres = *job->centres, *c = &centres; /* copies, which no store can alias */
    const sl_points rows = *job->points, *points = &rows;
    const int32_t *barred = job->barred;
    int32_t *labels = job->labels;
    double *distances = job->distances;
    const size_t d = c->d, tile = form == SL_POINTS_SPARSE ? 1 : TILE;
    float *restrict x = scores + tile * c->padded_k;
    for (size_t first = start; first < stop; first += tile) {
        const size_t n = stop - first < tile ? stop - first : tile;
        if (form == SL_POINTS_SPARSE) {
            score_sparse(c, points, first, scores);
        } else {
            for (size_t r = 0; r < n; r++)
#pragma omp simd
                for (size_t i = 0; i < d; i++) {
                    const double value = sl_point_value(points, (first + r) * d + i, form);
                    x[r * d + i] = (float)((value - c->origin[i]) * c->scale[i]);
                }
            if (points->has_missing)
                score_with_gaps(c, x, x + TILE * d, scores, n);
            else
                score_tile(c, x, scores, n);
        }
        ranking ranked[TILE];
        for (size_t r = 0; barred && r < n; r++)
            scores[r * c->padded_k + barred[first + r]] = INFINITY;
        for (size_t r = 0; r < n; r++) ranked[r] = rank(scores + r * c->padded_k, c->k);
        for (size_t r = 0, row = first; r < n; r++, row++)
            settle(c, points, row, scores + r * c->padded_k, ranked[r], barred ? barred[row] : -1,
                   labels + row, distances + row, form);
    }
}

SL_KERNEL(void, sl_kmeans_label, (sl_labelling * job, float *scratch), (job, scratch)) {
    const size_t n = job->points->n, claim = TILE * (1 + 256 / (job->centres->d + 8));
    for (size_t start; (start = __atomic_fetch_add(&job->claimed, claim, __ATOMIC_RELAXED)) < n;) {
        const size_t stop = n - start < claim ? n : start + claim;
        SL_BY_FORM(job->points, label_rows, job, start, stop, scratch);
        __atomic_fetch_add(&job->done, stop - start, __ATOMIC_RELEASE);
    }
}

/* The wait is shorter than it would take to fall asleep and wake. */
SL_KERNEL(void, sl_kmeans_await, (sl_labelling * job), (job)) {
    while (__atomic_load_n(&job->done, __ATOMIC_ACQUIRE) < job->points->n) sched_yield();
}

SL_KERNEL(void, sl_kmeans_distances,
          (const sl_centres *c, const sl_points *points, const int32_t *labels, double *distances),
          (c, points, labels, distances)) {
    for (size_t r = 0; r < points->n; r++)
        distances[r] = SL_BY_FORM(points, distance, c, (size_t)labels[r], points, r);
}
