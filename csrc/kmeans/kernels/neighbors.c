/* The exact nearest rows to each query. */
#include "kmeans/kernels/distances.h"

/* Replaces the furthest row of a heap. */
static void push(double *distances, int64_t *rows, size_t count, double distance, int64_t row) {
    size_t at = 0;
    for (size_t child; (child = 2 * at + 1) < count; at = child) {
        const size_t next = child + 1;
        child += next < count &&
                 (distances[next] == distances[child] ? rows[next] > rows[child]
                                                      : distances[next] > distances[child]);
        if (distances[child] <= distance) break; /* the new row is the latest, so it loses ties */
        distances[at] = distances[child], rows[at] = rows[child];
    }
    distances[at] = distance, rows[at] = row;
}

/* Measures exactly the rows whose lanes are set in `lanes`, counting from row `first`. */
static void consider(const sl_neighbors *found, size_t query, const sl_points *points, size_t first,
                     int64_t first_row, uint64_t lanes) {
    double *distances = found->distances + query * found->count;
    const int64_t *visible = found->visible ? found->visible + 2 * query : NULL;
    for (; lanes; lanes &= lanes - 1) {
        const size_t r = first + (size_t)__builtin_ctzll(lanes);
        const int64_t row = first_row + (int64_t)r;
        if (visible && (row < visible[0] || row >= visible[1])) continue;
        const double exact = SL_BY_FORM(points, distance, found->queries, query, points, r);
        if (exact < distances[0])
            push(distances, found->rows + query * found->count, found->count, exact, row);
    }
}

SL_INLINE void offer_tile(const sl_neighbors *found, const sl_points *points, size_t first,
                          int64_t first_row, float *scores, sl_points_form form) {
    const sl_centres c = *found->queries;
    const size_t n = points->n - first < TILE ? points->n - first : TILE;
    float *x = scores + TILE * c.padded_k, *rows = x + TILE * (c.d + 4);
    vfloat least[VECTORS]; /* of |x|^2, after rounding; NaN, which passes any test, on overflow */
    for (size_t r = 0; r < TILE; r += SL_LANES) {
        const vfloat squares = lay_out(&c, points, first + r, lanes_from(r, n), rows, x + r, form);
        least[r / SL_LANES] =
            SL_SELECT(squares < 1e30f, squares * (float)(1 - rounding(c.d)), SL_SPLAT(vfloat, NAN));
    }
    for (size_t j = 0; j < c.k; j += BLOCK) {
        score_block(&c, j, BLOCK, x, scores, false);
        for (size_t b = 0; b < BLOCK && j + b < c.k; b++) {
            const float furthest = (float)found->distances[(j + b) * found->count];
            const float limit = c.bias[j + b] < 1e30f ? furthest * 1.000001f + 1e-30f : INFINITY;
            vint is_far[VECTORS], all_far = SL_SPLAT(vint, -1);
            SL_UNROLL for (int v = 0; v < VECTORS; v++) all_far &= is_far[v] =
                SL_AT(vfloat, scores + b * TILE + v * SL_LANES) + least[v] > limit;
            if (!sl_lane_bits(~all_far)) continue;
            uint64_t lanes = 0;
            SL_UNROLL for (int v = 0; v < VECTORS; v++) lanes |= (uint64_t)sl_lane_bits(~is_far[v])
                                                                 << v * SL_LANES;
            consider(found, j + b, points, first, first_row, lanes & ((1ull << n) - 1));
        }
    }
}

SL_KERNEL(void, sl_neighbors_offer,
          (const sl_neighbors *found, const sl_points *points, int64_t first_row, float *scratch),
          (found, points, first_row, scratch)) {
    for (size_t first = 0; first < points->n; first += TILE)
        if (points->form == SL_POINTS_F32)
            offer_tile(found, points, first, first_row, scratch, SL_POINTS_F32);
        else
            offer_tile(found, points, first, first_row, scratch, SL_POINTS_F64);
}
