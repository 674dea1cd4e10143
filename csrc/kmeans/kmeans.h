/* The per-row loops of k-means. The caller owns every array; nothing here allocates.
 *
 * distance(x, c) = sum over the columns that x has (NaN is missing) of (scale * (x - c))^2. */
#ifndef SL_KMEANS_H
#define SL_KMEANS_H

#include <math.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/cpu.h"

#define SL_KMEANS_MAX_VALUE 1e100 /* so that weighted sums of squares stay finite */

enum { SL_KMEANS_STRIP = 16 }; /* centres that lie side by side in the panel */

typedef enum { SL_POINTS_F32, SL_POINTS_F64, SL_POINTS_SPARSE } sl_points_form;

typedef struct {
    sl_points_form form;
    size_t n, d;
    const void *values;     /* row by row; doubles if sparse */
    const int64_t *starts;  /* sparse: row r owns values [starts[r], starts[r + 1]) */
    const int32_t *columns; /* sparse: distinct within a row */
    bool has_missing;       /* dense only */
} sl_points;

typedef struct {
    size_t k, d, padded_k; /* padded to whole strips */
    bool sparse;           /* whether the points to be labelled are sparse */
    double *positions;     /* [k][d] */
    const double *scale;   /* [d] */
    double *mass;          /* [k] weight of each centre's rows */
    double *absent;        /* [k][d] the part of that weight whose rows lack the column */

    /* For each centre, the current mini-batch's weight, and its sum of w * (x - c), or of w * x if
     * the points are sparse. */
    double *pending, *pull;

    /* Derived from the positions by sl_kmeans_index(), with u = scale * (c - origin). */
    const double *origin; /* [d] any point amid the centres; zero if sparse */
    double *norms;        /* [k] |u|^2 */
    float *panel;         /* [strip][d][SL_KMEANS_STRIP] -2 u; zero in the padding. Only to label */
    float *bias;          /* [padded_k] |u|^2 less its rounding bound; infinite in the padding */
} sl_centres;

/* The job of finding each row's nearest centre (the first, in a tie) and its distance. */
typedef struct {
    const sl_centres *centres;
    const sl_points *points;
    /* If not NULL, the centre that each row must not be assigned to. This requires k >= 2. */
    const int32_t *excluded;
    int32_t *labels;
    double *distances;    /* NULL if they are not wanted */
    size_t claimed, done; /* rows; both start at zero */
} sl_labelling;

/* The nearest rows so far to each centre, which stands for a query. Each has a heap of `count`
 * rows, with the furthest first; of rows that tie, the earlier is nearer. */
typedef struct {
    const sl_centres *queries;
    size_t count;
    double *distances;      /* [query][count] infinite at first */
    int64_t *rows;          /* [query][count] */
    const int64_t *visible; /* [query][2] the range of rows that it may find; NULL for all */
} sl_neighbors;

/* Running totals of a stream, and the state of its importance sampler. A row is sampled with
 * probability p = min(1, importance / threshold), and its weight is then multiplied by 1 / p. */
typedef struct {
    uint64_t seed, n_rows;
    /* To forget old rows, each new weight is multiplied by `boost`, which grows by the factor
     * `growth` with each row. */
    double boost, growth;
    double weight, cost; /* sums of w and of w * distance */
    double threshold;    /* zero takes every row */
    double per_distance; /* importance = w * (base[label] + per_distance * distance) */
    size_t n_sampled;
} sl_kmeans_totals;

typedef struct {
    size_t capacity;
    const double *base; /* [k] */
    double *weights;    /* [capacity] */
    double *own;        /* [capacity] the part of that weight which is the row's own */
    int32_t *labels;    /* [capacity] */
    int64_t *rows;      /* [capacity] where each was found in the points of its call */
} sl_kmeans_sample;

/* The index of the first value beyond SL_KMEANS_MAX_VALUE, or `count`. Notes whether any is NaN. */
size_t sl_kmeans_check(sl_points *points, size_t count);

void sl_kmeans_index(sl_centres *centres, size_t centre);
size_t sl_kmeans_scratch_floats(const sl_centres *centres);
/* Labels tiles of rows until none is left to claim. Any number of threads may do so at once, each
 * with its own scratch, and at any time: one that comes late has nothing to do. */
void sl_kmeans_label(sl_labelling *job, float *scratch);
/* After sl_kmeans_label(), waits for the tiles that other threads are still labelling. */
void sl_kmeans_await(sl_labelling *job);
void sl_kmeans_distances(const sl_centres *centres, const sl_points *points, const int32_t *labels,
                         double *distances);

/* Offers dense points without gaps, numbered from `first_row`, which must follow all earlier ones.
 */
void sl_neighbors_offer(const sl_neighbors *found, const sl_points *points, int64_t first_row,
                        float *scratch);

/* Adds labelled rows to the open mini-batch. */
void sl_kmeans_pull(sl_centres *centres, const sl_points *points, const int32_t *labels,
                    const double *weights);
/* Closes the mini-batch. With a stride of 1 each centre becomes the mean of all its rows (Sculley
 * 2010); with more it goes that many times as far. */
void sl_kmeans_move(sl_centres *centres, double stride);
/* Counts and samples labelled rows, and writes their `weights` (NULL for ones) times the boost.
 * Stops once the sample is full, and returns the number of rows that it took. */
size_t sl_kmeans_draw(sl_kmeans_totals *totals, const sl_kmeans_sample *sample, size_t n,
                      const int32_t *labels, const double *distances, const double *weights,
                      double *boosted);
/* moments is [4][d]: a shift (NaN until a value is seen; zero if sparse), then the sums of w,
 * w * (x - shift) and w * (x - shift)^2 over the values that are stored. */
void sl_kmeans_moments(double *moments, const sl_points *points, const double *weights);

/* `form` is a constant in each caller, so the choice compiles away. */
SL_INLINE double sl_point_value(const sl_points *points, size_t i, sl_points_form form) {
    return form == SL_POINTS_F32 ? ((const float *)points->values)[i]
                                 : ((const double *)points->values)[i];
}

/* Calls function(..., form) with a constant for the form of `points`. */
#define SL_BY_FORM(points, function, ...)                                                          \
    ((points)->form == SL_POINTS_F32   ? function(__VA_ARGS__, SL_POINTS_F32)                      \
     : (points)->form == SL_POINTS_F64 ? function(__VA_ARGS__, SL_POINTS_F64)                      \
                                       : function(__VA_ARGS__, SL_POINTS_SPARSE))

#endif
