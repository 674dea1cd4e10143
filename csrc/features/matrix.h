/* Rows of a dense or CSR matrix as features: column c has the hash seed + c. */
#ifndef SL_MATRIX_H
#define SL_MATRIX_H

#include <math.h>

#include "common/batch.h"
#include "common/cpu.h"

typedef struct {
    size_t n_rows, width;
    const void *values; /* row after row */
    bool is_double;
    const int32_t *columns; /* of each value; NULL if every row has them all */
    const int64_t *starts;  /* with `columns`: where each row starts, and the last one ends */
} sl_matrix;

/* Appends the rows, unlabelled, and seals. Zeros and NaN give no feature. The batch must have room
 * for a row and a section each, and for every value. False if a value is infinite or too large. */
bool sl_matrix_rows(const sl_matrix *matrix, uint32_t seed, sl_batch *batch);

/* The position of the first of `count` values that is `limit` or more in size, or else `count`. */
size_t sl_first_too_large(const void *values, bool is_double, size_t count, float limit);

SL_INLINE double sl_matrix_value(const void *values, bool is_double, size_t i) {
    return is_double ? ((const double *)values)[i] : ((const float *)values)[i];
}

/* Appends a row made of the `count` features that were written past the end of the batch. If
 * `has_gaps`, features that are zero or NaN are dropped. */
SL_INLINE void sl_close_row(sl_batch *batch, size_t count, bool has_gaps) {
    sl_batch_size *size = &batch->size;
    uint32_t *hashes = batch->hashes + size->features;
    float *values = batch->values + size->features;
    size_t kept = has_gaps ? 0 : count;
    for (size_t i = kept; i < count; i++) {
        hashes[kept] = hashes[i];
        values[kept] = values[i];
        kept += fabsf(values[i]) > 0;
    }
    batch->rows[size->rows] = (sl_row){NAN, 1, .line = size->rows, .section = size->sections};
    batch->sections[size->sections] = (sl_section){size->features, 0};
    size->rows++;
    size->sections += kept > 0;
    size->features += kept;
}

#endif
