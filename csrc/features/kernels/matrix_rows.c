#include "common/number.h"
#include "features/matrix.h"

SL_INLINE float value_at(const void *values, bool is_double, size_t i) {
    return sl_matrix_value(values, is_double, i);
}

SL_INLINE bool append_rows(const sl_matrix *m, const bool is_double, const bool is_sparse,
                           uint32_t seed, sl_batch *batch) {
    int too_large = 0;
    for (size_t r = 0; r < m->n_rows; r++) {
        const size_t start = is_sparse ? (size_t)m->starts[r] : r * m->width;
        const uint32_t count = is_sparse ? m->starts[r + 1] - start : m->width;
        uint32_t *hashes = batch->hashes + batch->size.features;
        float *values = batch->values + batch->size.features;
        int has_gaps = 0;
#pragma omp simd reduction(| : too_large, has_gaps)
        for (size_t i = 0; i < count; i++) {
            const float value = values[i] = value_at(m->values, is_double, start + i);
            hashes[i] = seed + (is_sparse ? (uint32_t)m->columns[start + i] : (uint32_t)i);
            too_large |= fabsf(value) >= (float)SL_MAX_VALUE;
            has_gaps |= !(fabsf(value) > 0);
        }
        sl_close_row(batch, count, has_gaps);
    }
    sl_batch_seal(batch);
    return !too_large;
}

SL_KERNEL(bool, sl_matrix_rows, (const sl_matrix *m, uint32_t seed, sl_batch *batch),
          (m, seed, batch)) {
    if (m->columns)
        return m->is_double ? append_rows(m, true, true, seed, batch)
                            : append_rows(m, false, true, seed, batch);
    return m->is_double ? append_rows(m, true, false, seed, batch)
                        : append_rows(m, false, false, seed, batch);
}

SL_INLINE size_t first_too_large(const void *values, const bool is_double, size_t count,
                                 float limit) {
    enum { BLOCK = 1024 };
    size_t first = 0;
    for (int found = 0; first + BLOCK <= count; first += BLOCK) {
#pragma omp simd reduction(| : found)
        for (size_t i = first; i < first + BLOCK; i++)
            found |= fabsf(value_at(values, is_double, i)) >= limit;
        if (found) break;
    }
    while (first < count && !(fabsf(value_at(values, is_double, first)) >= limit)) first++;
    return first;
}

SL_KERNEL(size_t, sl_first_too_large,
          (const void *values, bool is_double, size_t count, float limit),
          (values, is_double, count, limit)) {
    return is_double ? first_too_large(values, true, count, limit)
                     : first_too_large(values, false, count, limit);
}
