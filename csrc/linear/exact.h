/* What exact fits run per feature: the loss and its derivatives over a design matrix, and the
 * vector work of L-BFGS. It is all in doubles, as a line search compares nearly equal losses.
 *
 * A design has a column for each slot in use, with crosses written out. A page of it is a run of
 * records: an sl_record, the columns whose value is 1, the other columns, and their values. */
#ifndef SL_EXACT_H
#define SL_EXACT_H

#include "linear/linear.h"

enum { SL_PAGE_WORDS = 1 << 16, SL_MAX_RECORD_FEATURES = 1 << 24 };
enum { SL_STAGE_ROWS = 32 }; /* go through a stage together, so that their cache misses overlap */

typedef struct {
    float label, weight, base;
    uint32_t fold; /* the row's `held_out` */
    uint32_t n_ones, n_others;
} sl_record;

typedef struct {
    uint32_t mask, n_columns;
    uint32_t *column_of; /* the caller's, zeroed: for each slot, its column plus one */
    uint32_t *slot_of;   /* the caller's, as long: for each column, its slot */
    uint32_t *words;     /* the page so far; the caller empties it, and frees it in the end */
    size_t n_words, capacity, n_rows;
} sl_packer;

/* Appends the rows from *next on that have a label and a weight, until the page has SL_PAGE_WORDS.
 * Leaves *next at the first row that is still to do; after a failure, that is the row at fault. */
sl_status sl_pack_page(sl_packer *packer, const sl_crossing *crossing, const sl_batch *batch,
                       size_t *next);

typedef struct {
    sl_loss loss;     /* (p - y)^2 / 2, log loss, or half the Poisson deviance */
    size_t n_classes; /* 0 if labels are not classes' numbers; two classes share one output */
    bool softmax;     /* for more; otherwise each is told from the rest */
    int64_t held;     /* the fold that is only scored */
    const double *importance; /* by class, or NULL */
    const double *weights;    /* output by output, as in the sums */
    size_t n_columns, n_outputs;
} sl_problem;

typedef struct {
    double loss[2], weight[2]; /* of the rows to fit, and of the held fold */
    double *gradient;
    /* Either may be NULL. The Hessian gets the lower triangle of each output's own block. */
    double *diagonal, *hessian;
    double *row;    /* zeroed scratch of n_columns, for the Hessian */
    double *scores; /* scratch of SL_STAGE_ROWS * n_outputs */
} sl_sums;

/* Adds a page's rows to `sums`. */
void sl_sum_page(const sl_problem *problem, const uint32_t *words, size_t n_words, sl_sums *sums);

/* Unlike BLAS, these round alike on any processor and number of threads. */
double sl_dot(const double *a, const double *b, size_t n);
double sl_mixed_dot(const float *a, const double *b, size_t n);
void sl_add_multiple(double factor, const float *a, double *to, size_t n);

#endif
