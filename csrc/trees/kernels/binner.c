/* Turns features, or the numbers of a matrix, into rows of bins. */
#include <string.h>

#include "common/simd.h"
#include "features/encode.h"
#include "trees/trees.h"

SL_INLINE unsigned n_below(const float *edges, float value) {
    unsigned count = 0;
    for (int i = 0; i < SL_EDGE_RUN; i += SL_LANES)
        count += __builtin_ctz(~sl_lane_bits(SL_AT(vfloat, edges + i) < SL_SPLAT(vfloat, value)));
    return count;
}

SL_INLINE uint8_t bin_of(const sl_binner *b, size_t column, float value) {
    const size_t run = n_below(b->coarse + column * (SL_BINS / SL_EDGE_RUN), value);
    const size_t start = run * SL_EDGE_RUN % SL_BINS;
    return 1 + start + n_below(b->edges + column * SL_BINS + start, value);
}

SL_KERNEL(void, sl_bin_rows,
          (const sl_binner *binner, const uint32_t *starts, const uint32_t *hashes,
           const float *values, size_t n_rows, uint8_t *bins),
          (binner, starts, hashes, values, n_rows, bins)) {
    const sl_binner b = *binner;
    for (size_t r = 0; r < n_rows; r++, bins += b.n_columns) {
        memcpy(bins, b.defaults, b.n_columns);
        for (uint32_t i = starts[r], end = starts[r + 1]; i < end; i++) {
            const sl_bin_key key = b.keys[sl_key_slot(&b, hashes[i])];
            if (key.column == UINT32_MAX) continue;
            if (key.bin == SL_BY_VALUE) {
                bins[key.column] = bin_of(&b, key.column, values[i]);
            } else if (bins[key.column] == b.defaults[key.column]) {
                bins[key.column] = key.bin;
            }
        }
    }
}

enum { TILE = 128 };

/* Bins one column of some rows. `bins` is that of the first row. */
SL_INLINE bool bin_numbers(const sl_binner *b, const sl_field *field, const sl_matrix *m, size_t at,
                           size_t count, uint8_t *restrict bins) {
    double numbers[TILE];
    float values[TILE];
    int n_unusual = 0;
    for (size_t r = 0; r < count; r++)
        numbers[r] = sl_matrix_value(m->values, m->is_double, at + r * m->width);
    for (size_t r = 0; r < count; r++) {
        values[r] = sl_scaled(field, numbers[r] - field->centre);
        n_unusual += !(fabs(numbers[r]) < INFINITY) | !(fabsf(values[r]) < SL_MAX_VALUE);
    }
    const sl_bin_key key = b->keys[sl_key_slot(b, field->seed + SL_AT_VALUE)];
    const bool is_used = key.column != UINT32_MAX;
    for (size_t r = 0; r < count && is_used; r++)
        bins[r * b->n_columns + key.column] = bin_of(b, key.column, values[r]);
    for (size_t r = 0; r < count && n_unusual; r++) {
        if (isinf(numbers[r]) || fabsf(values[r]) >= SL_MAX_VALUE) return false;
        if (isnan(numbers[r]) && is_used) bins[r * b->n_columns + key.column] = 0;
    }
    return true;
}

SL_KERNEL(bool, sl_bin_matrix,
          (const sl_binner *binner, const sl_field *fields, const int *places,
           const sl_matrix *matrix, uint8_t *bins),
          (binner, fields, places, matrix, bins)) {
    const sl_binner b = *binner;
    const sl_matrix m = *matrix;
    for (size_t first = 0; first < m.n_rows; first += TILE, bins += TILE * b.n_columns) {
        const size_t count = m.n_rows - first < TILE ? m.n_rows - first : TILE;
        for (size_t r = 0; r < count; r++) memcpy(bins + r * b.n_columns, b.defaults, b.n_columns);
        for (size_t c = 0, at = first * m.width; c < m.width; c++, at++) {
            const sl_field *field = fields + places[c];
            /* A constant count spares a single row the set-up of the loops. */
            if (!(count == 1 ? bin_numbers(&b, field, &m, at, 1, bins)
                             : bin_numbers(&b, field, &m, at, count, bins)))
                return false;
        }
    }
    return true;
}
