/* Vectors go across landmarks, and each sum takes its terms in order. So a row's features are the
 * same at any vector width, and whichever rows are done beside it. */
#include <stdlib.h>

#include "common/elementary.h"
#include "common/hash.h"
#include "common/simd.h"
#include "linear/rbf.h"

enum {
    ROWS = 4,                         /* that share each load of W */
    VECTORS = SL_LANES == 16 ? 4 : 2, /* of sums for each of them; all must fit in registers */
    ROWS_AT_ONCE = 32,
    ROWS_PER_CALL = 1024, /* Ctrl-C lands between calls */
};
static const float FARTHEST = 1e15f;     /* so that no sum of squares overflows */
static const float LEAST_EXPONENT = -20; /* below it the kernel is 0, as denormals are slow */

/* The input with this hash, or n_inputs if there is none. */
SL_INLINE size_t input_of(const sl_rbf *rbf, uint32_t hash) {
    size_t at = 0, n = rbf->n_inputs;
    for (; n > 1; n -= n / 2) at += rbf->hashes[at + n / 2] <= hash ? n / 2 : 0;
    return n && rbf->hashes[at] == hash ? at : rbf->n_inputs;
}

/* Writes k(x, L), and appends the row's other features to `to`. */
static void compare(const sl_rbf *rbf, const sl_batch *from, size_t r, float *k, sl_batch *to) {
    float x[SL_RBF_MOST_INPUTS + SL_LANES];
    uint32_t inputs[SL_RBF_MOST_INPUTS + SL_LANES];
    const size_t n_inputs = rbf->n_inputs;
    for (size_t i = 0; i < n_inputs; i++) x[i] = -rbf->centres[i];
    SL_AT(vfloat, x + n_inputs) = (vfloat){0};
    for (size_t f = sl_row_start(from, r), end = sl_row_start(from, r + 1); f < end; f++) {
        const size_t i = input_of(rbf, from->hashes[f]);
        if (i < n_inputs) {
            x[i] += from->values[f];
        } else {
            to->hashes[to->size.features] = from->hashes[f];
            to->values[to->size.features++] = from->values[f];
        }
    }
    size_t n = 0;
    for (size_t i = 0; i < n_inputs; i += SL_LANES) {
        const vfloat some = SL_AT(vfloat, x + i);
        const unsigned kept = sl_lane_bits(some != 0);
        sl_store_kept(x + n, (vuint)some, kept);
        sl_store_kept(inputs + n, sl_lane_numbers() + (uint32_t)i, kept);
        n += __builtin_popcount(kept);
    }
    float norm = 0;
    for (size_t i = 0; i < n; i++) {
        x[i] = sl_max(sl_min(x[i] * rbf->scale, FARTHEST), -FARTHEST);
        norm += x[i] * x[i];
    }
    for (size_t j = 0; j < rbf->width; j += 4 * SL_LANES) {
        vfloat dots[4] = {0};
        for (size_t i = 0; i < n; i++) {
            const float *input = rbf->landmarks + inputs[i] * rbf->width + j;
            SL_UNROLL for (int v = 0; v < 4; v++) dots[v] +=
                x[i] * SL_AT(vfloat, input + v * SL_LANES);
        }
        SL_UNROLL for (int v = 0; v < 4; v++) SL_AT(vfloat, k + j + v * SL_LANES) = dots[v];
    }
    const float *norms = rbf->norms;
#pragma omp simd
    for (size_t j = 0; j < rbf->width; j++) {
        const float exponent = sl_min(2 * k[j] - norm - norms[j], 0);
        k[j] = sl_pick(exponent > LEAST_EXPONENT, sl_exp(exponent), 0);
    }
}

/* z = k W, for some columns of a constant number of rows. */
SL_INLINE void whiten(const sl_rbf *rbf, size_t column, const int n_rows, const float *k,
                      float *z) {
    const size_t width = rbf->width, end = (column / SL_RBF_BLOCK + 1) * SL_RBF_BLOCK;
    const size_t n = end < rbf->n_landmarks ? end : rbf->n_landmarks;
    const size_t within = column % SL_RBF_PANEL;
    const float *w = rbf->whitening + (column - within) * rbf->n_landmarks + within;
    vfloat sums[ROWS][VECTORS] = {0};
    for (size_t j = 0; j < n; j++, w += SL_RBF_PANEL) SL_UNROLL for (int r = 0; r < n_rows; r++) {
            SL_UNROLL for (int v = 0; v < VECTORS; v++) sums[r][v] +=
                k[r * width + j] * SL_AT(vfloat, w + v * SL_LANES);
        }
    SL_UNROLL for (int r = 0; r < n_rows; r++) {
        SL_UNROLL for (int v = 0; v < VECTORS; v++)
            SL_AT(vfloat, z + r * width + column + v * SL_LANES) = sums[r][v];
    }
}

/* z takes the slots after the constant's, so that none of them collide. */
SL_INLINE void append_nonzero(const float *z, size_t width, sl_batch *to) {
    size_t n = to->size.features;
    for (uint32_t j = 0; j < width; j += SL_LANES) {
        const vfloat some = SL_AT(vfloat, z + j);
        const unsigned kept = sl_lane_bits(some != 0);
        sl_store_kept(to->values + n, (vuint)some, kept);
        sl_store_kept(to->hashes + n, sl_lane_numbers() + (SL_CONSTANT_HASH + 1 + j), kept);
        n += __builtin_popcount(kept);
    }
    to->size.features = n;
}

/* For ROWS_AT_ONCE rows at most. `scratch` has room for their k and z. */
static bool append_rows(const sl_rbf *rbf, const sl_batch *from, size_t first, size_t n_rows,
                        float *scratch, sl_batch *to) {
    const size_t width = rbf->width;
    const size_t n_given = sl_row_start(from, first + n_rows) - sl_row_start(from, first);
    if (!sl_batch_reserve(to, (sl_batch_size){n_rows, n_rows, n_given + n_rows * width, 0}))
        return false;
    /* The other features wait behind the room for z, until their row's turn comes. */
    float *k = scratch, *z = scratch + n_rows * width;
    size_t others[ROWS_AT_ONCE + 1], start = to->size.features;
    others[0] = to->size.features += n_rows * width;
    for (size_t r = 0; r < n_rows; others[++r] = to->size.features)
        compare(rbf, from, first + r, k + r * width, to);
    for (size_t column = 0; column < width; column += VECTORS * SL_LANES) {
        size_t r = 0;
        for (; r + ROWS <= n_rows; r += ROWS)
            whiten(rbf, column, ROWS, k + r * width, z + r * width);
        for (; r < n_rows; r++) whiten(rbf, column, 1, k + r * width, z + r * width);
    }
    to->size.features = start;
    for (size_t r = 0; r < n_rows; r++, start = to->size.features) {
        sl_row *row = to->rows + to->size.rows++;
        *row = from->rows[first + r], row->section = to->size.sections, row->tag = 0;
        append_nonzero(z + r * width, width, to);
        for (size_t f = others[r]; f < others[r + 1]; f++) {
            to->hashes[to->size.features] = to->hashes[f];
            to->values[to->size.features++] = to->values[f];
        }
        if (to->size.features > start) to->sections[to->size.sections++] = (sl_section){start, 0};
    }
    return true;
}

static bool map(const sl_rbf *rbf, const sl_batch *from, size_t first, size_t end, sl_batch *to) {
    const size_t most = end - first < ROWS_AT_ONCE ? end - first : ROWS_AT_ONCE;
    float *scratch = malloc((2 * most * rbf->width + 1) * sizeof(float));
    bool has_room = scratch;
    for (; has_room && first < end; first += most)
        has_room =
            append_rows(rbf, from, first, end - first < most ? end - first : most, scratch, to);
    free(scratch);
    if (has_room) sl_batch_seal(to);
    return has_room;
}

SL_KERNEL(bool, sl_rbf_rows,
          (const sl_rbf *rbf, const sl_batch *from, size_t first, size_t end, sl_batch *to),
          (rbf, from, first, end, to)) {
    return map(rbf, from, first, end, to);
}

SL_KERNEL(sl_status, sl_rbf_process,
          (const sl_rbf *rbf, sl_learner *m, bool learning, const sl_crossing *crossing,
           const sl_batch *batch, size_t *next, const sl_scores *scores),
          (rbf, m, learning, crossing, batch, next, scores)) {
    const size_t left = batch->size.rows - *next;
    const size_t stop = *next + (left < ROWS_PER_CALL ? left : ROWS_PER_CALL);
    sl_batch mapped = {0};
    sl_status status = SL_OK;
    while (!status && *next < stop) {
        const size_t end = stop - *next < ROWS_AT_ONCE ? stop : *next + ROWS_AT_ONCE;
        const size_t at = *next * m->table.n_outputs;
        const sl_scores theirs = {scores->raw + at, scores->clamped + at, scores->shown + at,
                                  scores->n_features + *next};
        size_t done = 0;
        mapped.size = (sl_batch_size){0};
        if (!map(rbf, batch, *next, end, &mapped)) status = SL_NO_MEMORY;
        while (!status && done < mapped.size.rows)
            status = learning ? sl_learn(m, crossing, &mapped, &done, &theirs)
                              : sl_score(m, crossing, &mapped, &done, &theirs);
        *next += done;
    }
    sl_batch_free(&mapped);
    return status;
}
