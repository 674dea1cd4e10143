/* Nearest centres, at the speed of a single-precision matrix product but without its errors.
 *
 * With x and u measured from the origin, distance = |x|^2 + score, and score = |u|^2 - 2 x.u.
 * Scores in floats only screen: every centre within rounding of the lowest score is compared by
 * its distance in doubles. So neither large offsets nor the CPU's way to round change a label. */
#include <sched.h>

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
    return c->sparse ? c->padded_k : TILE * c->padded_k + (TILE + SL_LANES) * (c->d + 4);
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

/* Fills scores[centre][TILE] for `count` centres from j on, all in registers. */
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
        SL_AT(vfloat, scores + (j + b) * TILE + v * SL_LANES) = sums[b][v];
}

static void score_tile(const sl_centres *c, const float *x, float *scores, bool has_missing) {
    for (size_t j = 0; j < c->k; j += BLOCK)
        if (has_missing)
            score_block(c, j, BLOCK, x, scores, true);
        else if (c->k - j > BLOCK / 2)
            score_block(c, j, BLOCK, x, scores, false);
        else
            score_block(c, j, BLOCK / 2, x, scores, false);
}

/* Scores a single row that has no missing values, with one centre in each lane. Returns |x|^2. */
SL_INLINE float score_row(const sl_centres *c, const sl_points *points, size_t r, float *scores,
                          sl_points_form form) {
    const bool sparse = form == SL_POINTS_SPARSE;
    const size_t first = sparse ? (size_t)points->starts[r] : r * c->d;
    const size_t end = sparse ? (size_t)points->starts[r + 1] : first + c->d;
    float square = 0;
    for (size_t j = 0; j < c->k; j += SL_LANES) {
        vfloat sum = SL_AT(vfloat, c->bias + j);
        for (size_t i = first; i < end; i++) {
            const size_t column = sparse ? (size_t)points->columns[i] : i - first;
            const double value = sl_point_value(points, i, form);
            const float x = sparse ? (float)(value * c->scale[column]) : measured(c, value, column);
            const vfloat minus_2u = SL_AT(vfloat, panel_at(c, j, column));
            sum = with_term(sum, minus_2u, SL_SPLAT(vfloat, x), false);
            if (!j) square += x * x;
        }
        SL_AT(vfloat, scores + j) = sum;
    }
    return square;
}

/* In each lane: the two lowest scores, and which vector has the lowest. NaN counts as infinite. */
typedef struct {
    vfloat lowest, second;
    vint place;
} ranking;

SL_INLINE ranking rank(const float *scores, size_t count, size_t stride) {
    ranking best = {SL_SPLAT(vfloat, INFINITY), SL_SPLAT(vfloat, INFINITY), {0}};
    for (size_t j = 0; j < count; j++) {
        const vfloat score = SL_AT(vfloat, scores + j * stride);
        best.second = LOWER(HIGHER(best.lowest, score), best.second);
        best.place = SL_SELECT(score < best.lowest, SL_SPLAT(vint, (int32_t)j), best.place);
        best.lowest = LOWER(score, best.lowest);
    }
    return best;
}

/* A centre whose score is above this is not the nearest; `size` is |x|^2 + |u|^2 for the lowest.
 * Floats underflow below 1e-30, and may overflow above 1e30. */
SL_INLINE vfloat limit_of(const sl_centres *c, vfloat lowest, vfloat size) {
    const vfloat limit = lowest + ((float)(2 * rounding(c->d)) * size + 1e-30f);
    return SL_SELECT(size < 1e30f, limit, SL_SPLAT(vfloat, INFINITY));
}

/* Labels row r by its exact distance to each centre whose score is within rounding of the
 * lowest. */
static void label_exactly(const sl_labelling *job, size_t r, const float *scores, size_t stride,
                          float limit) {
    int32_t best = -1;
    double least = 0;
    for (int32_t j = 0; j < (int32_t)job->centres->k; j++) {
        if (scores[j * stride] > limit || (job->excluded && j == job->excluded[r])) continue;
        const double candidate = SL_BY_FORM(job->points, distance, job->centres, j, job->points, r);
        if (best < 0 || candidate < least) {
            least = candidate;
            best = j;
        }
    }
    job->labels[r] = best;
}

SL_INLINE void label_row(const sl_labelling *job, size_t r, float *scores, sl_points_form form) {
    const sl_centres *c = job->centres;
    const float square = score_row(c, job->points, r, scores, form);
    if (job->excluded) scores[job->excluded[r]] = INFINITY;
    const ranking best = rank(scores, (c->k + SL_LANES - 1) / SL_LANES, SL_LANES);
    const vfloat lowest = SL_SPLAT(vfloat, LOWEST_LANE(best.lowest));
    const int lane = __builtin_ctz(sl_lane_bits(best.lowest == lowest));
    const int32_t label = job->labels[r] = best.place[lane] * SL_LANES + lane;
    const vfloat limit = limit_of(c, lowest, SL_SPLAT(vfloat, square + c->bias[label]));
    if (sl_lane_bits(best.second <= limit) || sl_lane_bits(best.lowest <= limit) != 1u << lane)
        label_exactly(job, r, scores, 1, limit[0]);
}

SL_INLINE size_t lanes_from(size_t r, size_t n) {
    return n >= r + SL_LANES ? SL_LANES : n > r ? n - r : 0;
}

SL_INLINE void label_tile(const sl_labelling *job, size_t first, size_t n, float *scores,
                          sl_points_form form) {
    const sl_centres *c = job->centres;
    float *x = scores + TILE * c->padded_k, *rows = x + TILE * (c->d + 4);
    vfloat squares[VECTORS];
    for (size_t r = 0; r < TILE; r += SL_LANES)
        squares[r / SL_LANES] =
            lay_out(c, job->points, first + r, lanes_from(r, n), rows, x + r, form);
    score_tile(c, x, scores, job->points->has_missing);
    for (size_t r = 0; job->excluded && r < n; r++)
        scores[job->excluded[first + r] * TILE + r] = INFINITY;
    for (size_t r = 0; r < n; r += SL_LANES) {
        const ranking best = rank(scores + r, c->k, TILE);
        vfloat size = squares[r / SL_LANES];
        SL_UNROLL for (int lane = 0; lane < SL_LANES; lane++) size[lane] +=
            c->bias[best.place[lane]];
        const vfloat limit = limit_of(c, best.lowest, size);
        const size_t count = lanes_from(r, n);
        if (count == SL_LANES)
            SL_AT(vint, job->labels + first + r) = best.place;
        else
            memcpy(job->labels + first + r, &best.place, count * sizeof(int32_t));
        unsigned near_ties = sl_lane_bits(best.second <= limit) & ((1u << count) - 1);
        for (; near_ties; near_ties &= near_ties - 1) {
            const int lane = __builtin_ctz(near_ties);
            label_exactly(job, first + r + lane, scores + r + lane, TILE, limit[lane]);
        }
    }
}

SL_INLINE void label_rows(const sl_labelling *job, size_t start, size_t stop, float *scratch,
                          sl_points_form form) {
    /* Local copies stay in registers, because no store can alias them. */
    const sl_centres c = *job->centres;
    const sl_points points = *job->points;
    for (size_t first = start, n; first < stop; first += n) {
        n = stop - first < TILE ? stop - first : TILE;
        if (form == SL_POINTS_SPARSE || (n < TILE / 8 && !points.has_missing)) {
            n = 1;
            label_row(job, first, scratch, form);
        } else {
            label_tile(job, first, n, scratch, form);
        }
        for (size_t r = first; job->distances && r < first + n; r++)
            job->distances[r] = distance(&c, (size_t)job->labels[r], &points, r, form);
    }
}

SL_KERNEL(void, sl_kmeans_label, (sl_labelling * job, float *scratch), (job, scratch)) {
    const size_t n = job->points->n, claim = TILE * (1 + 256 / (job->centres->d + 8));
    for (;;) {
        const size_t start = __atomic_fetch_add(&job->claimed, claim, __ATOMIC_RELAXED);
        if (start >= n) break;
        const size_t stop = n - start < claim ? n : start + claim;
        SL_BY_FORM(job->points, label_rows, job, start, stop, scratch);
        __atomic_fetch_add(&job->done, stop - start, __ATOMIC_RELEASE);
    }
}

/* This spins, because the wait is shorter than it would take to sleep and wake. */
SL_KERNEL(void, sl_kmeans_await, (sl_labelling * job), (job)) {
    while (__atomic_load_n(&job->done, __ATOMIC_ACQUIRE) < job->points->n) sched_yield();
}

SL_KERNEL(void, sl_kmeans_distances,
          (const sl_centres *c, const sl_points *points, const int32_t *labels, double *distances),
          (c, points, labels, distances)) {
    for (size_t r = 0; r < points->n; r++)
        distances[r] = SL_BY_FORM(points, distance, c, (size_t)labels[r], points, r);
}
