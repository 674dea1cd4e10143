/* One row's cells to features, with the constants of a sample or with running statistics. */
#ifndef SL_ROW_H
#define SL_ROW_H

#include "features/encode.h"
#include "features/matrix.h"
#include "features/moments.h"

/* The state of an online encoder, which standardises each number by the running moments of its
 * field. A missing cell gives no feature. Instead, once a field has had a missing cell, each of its
 * numbers comes with an indicator feature. */
typedef struct {
    double *counts, *means, *variances, *late_means, *late_variances, *were_outliers; /* by field */
    double n_rows;
    /* If true, values are clipped at five standard deviations. Otherwise the limit grows to one
     * standard deviation per value seen. */
    bool clips;
    bool standardises; /* otherwise numbers stay as they are, as trees need them */
    /* If true, no moments are kept, and a cell of field f that is not missing gives one feature. A
     * number has the hash 2 f and its own value, or SL_ZERO. Anything else has the hash 2 f + 1,
     * and a whole number for its name or, in a date, for its hour. */
    bool whole_cells;
} sl_running;

typedef struct {
    const sl_field *fields;
    size_t n_fields;
    sl_running *running; /* NULL if the fields' own constants hold; then groups lie together */
    size_t n_groups;     /* the groups of a running encoder, 0 first */
    const uint8_t *groups;
    bool has_lone_groups; /* then only 0 is listed, and any other group is that of a single field */
} sl_row_encoder;

/* Cell k belongs to field places[k]. If that is negative, it has the seed seeds[k] and no field,
 * and gives a token or its number as it is. */
typedef struct {
    size_t count;
    const int *places;
    const sl_cell *cells;
    const uint32_t *seeds;
    const sl_style *styles; /* by field */
} sl_cells;

/* Appends the row, unlabelled, and seals. When `learning`, running moments count as if they
 * included it. `scratch` has a cell for each field. Returns 0; or k + 1 if cell k does not fit, or
 * -1 without memory, and then the batch is as it was. */
ptrdiff_t sl_encode_row(const sl_row_encoder *encoder, const sl_cells *row, bool learning,
                        sl_cell *scratch, sl_batch *batch);
/* Adds a row that fits to the running moments. False if the encoder has none. */
bool sl_count_row(const sl_row_encoder *encoder, const sl_cells *row);

/* By column of a matrix, the constants of numeric fields in group 0 that have no bins or limit.
 * A running encoder needs only the hashes, and must have column c as its field c. */
typedef struct {
    const uint32_t *hashes;
    const double *centres, *inverse_scales;
} sl_dense_fields;

/* Does the work of sl_encode_row() and sl_count_row() for a row of a dense matrix, whose values are
 * below SL_MAX_VALUE. Returns false, and changes nothing, if a cell is or has been missing or is
 * invalid, if the moments need more than the simple update or are not used, or without memory. */
bool sl_encode_dense_row(const sl_row_encoder *encoder, const sl_dense_fields *fields,
                         const sl_matrix *matrix, size_t row, bool learning, sl_batch *batch);

#define SL_ZERO 0x1p-126f /* since a batch leaves out features that are 0 */

enum { SL_CLIP = 5, SL_AT_PRESENT = SL_AT_FINE };

SL_INLINE float sl_running_limit(bool clips, double count) {
    const float most = (float)count;
    return (clips | (most < SL_CLIP)) ? SL_CLIP : most;
}

SL_INLINE sl_moments sl_running_moments(const sl_running *running, size_t f) {
    return (sl_moments){running->counts[f],         running->means[f],
                        running->variances[f],      running->late_means[f],
                        running->late_variances[f], running->were_outliers[f]};
}

/* The features of x, or NaN, in field f of a running encoder. */
SL_INLINE void sl_encode_running_number(const sl_row_encoder *e, size_t f, double x, bool learning,
                                        sl_out *out) {
    if (isnan(x)) return;
    const uint32_t seed = e->fields[f].seed;
    sl_moments m = sl_running_moments(e->running, f);
    /* The indicator also represents a number that is constant wherever it is present. */
    sl_emit(out, seed + SL_AT_PRESENT, m.count < e->running->n_rows);
    if (!e->running->standardises) return sl_emit(out, seed, x);
    /* The update rule remembers a feature's largest value, and would take tiny steps ever after. */
    const bool clips = e->running->clips || (learning && sl_is_outlier(m, x));
    if (learning) m = sl_moments_with(m, x);
    sl_emit(out, seed, sl_standardised(m, x, sl_running_limit(clips, m.count)));
}

#endif
