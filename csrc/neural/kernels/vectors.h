/* Sums and updates of rows of weights. Every width is a multiple of SL_FM_LANES. */
#ifndef SL_NET_VECTORS_H
#define SL_NET_VECTORS_H

#include "common/simd.h"
#include "factorization/fm.h"

enum { BLOCK_VECTORS = 8 }; /* which stay in registers */

/* Some rows of a matrix: for each of `places`, rows[place]; or, with no `rows`, that row. */
typedef struct {
    float *weights;
    size_t stride;
    const uint32_t *rows, *places;
    size_t count;
} selection;

/* One of the parts into which threads divide the rows of every matrix. */
typedef struct {
    uint32_t own, count;
} part;

SL_INLINE bool owns(part p, uint32_t row) {
    return p.count == 1 || (uint64_t)(row * 0x9e3779b1u) * p.count >> 32 == p.own;
}

SL_INLINE size_t padded(size_t count) {
    return (count + SL_FM_LANES - 1) / SL_FM_LANES * SL_FM_LANES;
}

SL_INLINE size_t row_number(selection s, size_t place) { return s.rows ? s.rows[place] : place; }

SL_INLINE float *row_at(selection s, size_t place) {
    return s.weights + row_number(s, place) * s.stride;
}

SL_INLINE vfloat clamped(vfloat z) {
    const vfloat one = SL_SPLAT(vfloat, 1.f);
    return SL_SELECT(z > 1, one, SL_SELECT(z < -1, -one, z));
}

/* Appends first + j for each lane j that is true, and returns the new count. */
SL_INLINE size_t add_places(uint32_t *places, size_t count, size_t first, vint is_kept) {
    const unsigned kept = sl_lane_bits(is_kept);
    sl_store_kept(places + count, sl_lane_numbers() + (uint32_t)first, kept);
    return count + __builtin_popcount(kept);
}

SL_INLINE float dot(const float *a, const float *b, size_t width) {
    sl_sum sum = {0};
    SL_EACH_VECTOR(k, width) sl_sum_add(&sum, j, SL_AT(vfloat, a + k) * SL_AT(vfloat, b + k));
    return sl_sum_total(&sum);
}

SL_INLINE void add_scaled(float *to, const float *from, float scale, size_t width) {
    SL_EACH_VECTOR(k, width) SL_AT(vfloat, to + k) += SL_AT(vfloat, from + k) * scale;
}

/* Calls block(first column, vectors, ...) over the columns, with a constant count of vectors. */
#define IN_BLOCKS(width, block, ...)                                                               \
    do {                                                                                           \
        size_t k = 0;                                                                              \
        for (; k + 8 * SL_LANES <= (width); k += 8 * SL_LANES) block(k, 8, __VA_ARGS__);           \
        if (k + 4 * SL_LANES <= (width)) block(k, 4, __VA_ARGS__), k += 4 * SL_LANES;              \
        if (k + 2 * SL_LANES <= (width)) block(k, 2, __VA_ARGS__), k += 2 * SL_LANES;              \
        if (k < (width)) block(k, 1, __VA_ARGS__);                                                 \
    } while (0)

/* The v-th vector from an address. With constant offsets, a block needs only one address a row. */
#define NTH(address, v) ((vfloat_at *)(address))[v]
#define EACH_OF_BLOCK(n) SL_UNROLL for (size_t v = 0; v < (n); v++)

SL_INLINE void sum_block(size_t first, size_t n, selection s, const float *values,
                         const float *start, float *out) {
    vfloat sums[BLOCK_VECTORS];
    EACH_OF_BLOCK(n) sums[v] = start ? (vfloat)NTH(start + first, v) : (vfloat){0};
    for (size_t i = 0; i < s.count; i++) {
        const float *row = row_at(s, s.places[i]) + first, value = values[s.places[i]];
        EACH_OF_BLOCK(n) sums[v] += NTH(row, v) * value;
    }
    EACH_OF_BLOCK(n) NTH(out + first, v) = sums[v];
}

/* out = start + the sum of each row times its value. A `start` of NULL is zero. */
SL_INLINE void sum_rows(selection s, size_t width, const float *values, const float *start,
                        float *out) {
    IN_BLOCKS(width, sum_block, s, values, start, out);
}

SL_INLINE void move_block(size_t first, size_t n, selection s, part p, const float *gradient,
                          float step, const float *values, const float *decays) {
    vfloat moves[BLOCK_VECTORS];
    EACH_OF_BLOCK(n) moves[v] = NTH(gradient + first, v) * step;
    for (size_t i = 0; i < s.count; i++) {
        if (!owns(p, row_number(s, s.places[i]))) continue;
        float *row = row_at(s, s.places[i]) + first;
        const float value = values[s.places[i]], decay = decays ? decays[s.places[i]] : 0;
        EACH_OF_BLOCK(n) {
            vfloat_at *w = &NTH(row, v);
            *w += decays ? moves[v] * value - *w * decay : moves[v] * value;
        }
    }
}

/* row += step value gradient - decay row, for each row of the part. There need be no `decays`. */
SL_INLINE void move_rows(selection s, part p, size_t width, const float *gradient, float step,
                         const float *values, const float *decays) {
    IN_BLOCKS(width, move_block, s, p, gradient, step, values, decays);
}

#endif
