/* Each row's nearest centre. */
#include <sched.h>

#include "kmeans/kernels/distances.h"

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

static void score_tile(const sl_centres *c, const float *x, float *scores, bool has_missing) {
    for (size_t j = 0; j < c->k; j += BLOCK)
        if (has_missing)
            score_block(c, j, BLOCK, x, scores + j * TILE, true);
        else if (c->k - j > BLOCK / 2)
            score_block(c, j, BLOCK, x, scores + j * TILE, false);
        else
            score_block(c, j, BLOCK / 2, x, scores + j * TILE, false);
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
