/* The running figures and the prediction lines that VW prints. */
#ifndef SL_REPORT_H
#define SL_REPORT_H

#include "batch.h"

#define SL_SKIPPED UINT32_MAX /* as a row's number of features: it was dropped as bad */

/* All sums are weighted by importance. Held-out rows count only in the `held` fields. */
typedef struct {
    double loss, labelled, unlabelled, label_sum, label_squares;
    double held_loss, held_weight;
    uint64_t rows, features;
    float low_label, high_label, held_low_label, held_high_label; /* start at +-infinity */
    float last_label;                                             /* starts at NaN */
    uint64_t rises, falls; /* of the label, from one row to the next */
    bool many_labels;      /* more than two distinct ones */
} sl_tally;

/* Counts rows from `first` on, until one brings labelled + unlabelled to `limit`. Returns that
 * row, or the number of rows if none does. */
size_t sl_tally_rows(sl_tally *tally, const sl_batch *batch, const float *losses,
                     const uint32_t *n_features, size_t first, double limit);

/* signs[r] = 1 if scores[r] > 0, else -1. Where the label is one of the two, losses[r] becomes
 * 1 for a mistake and otherwise 0. */
void sl_binarise(const sl_batch *batch, const float *scores, float *signs, float *losses);

/* Writes a line for each of the first `n_rows`: its value, and its tag if it has one. `out` needs
 * SL_MAX_FIXED_LENGTH + 2 bytes a row, and the tags'. Returns the length. */
size_t sl_write_predictions(char *out, const sl_batch *batch, const float *values,
                            const uint32_t *n_features, size_t n_rows);

#endif
