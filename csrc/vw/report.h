/* The running metrics and the prediction lines that VW prints. */
#ifndef SL_REPORT_H
#define SL_REPORT_H

#include "common/batch.h"
#include "common/buffer.h"

/* Rows [first, end) of a batch. The arrays that go with them are indexed as the batch is. */
typedef struct {
    const sl_batch *batch;
    size_t first, end;
} sl_rows;

/* All sums are weighted by importance. Held-out rows count only in the `holdout_` fields. */
typedef struct {
    double loss, labelled, unlabelled, label_sum, label_squares;
    double holdout_loss, holdout_weight;
    uint64_t rows, features;
    float low_label, high_label, holdout_low_label, holdout_high_label; /* start at +-infinity */
    float last_label;                                                   /* starts at NaN */
    uint64_t rises, falls;  /* of the label, from one row to the next */
    bool many_labels;       /* more than two distinct ones */
    double unlabelled_loss; /* the caller's: what a row without a label adds */
} sl_progress;

/* Counts rows until one brings labelled + unlabelled to `limit`. Returns that row, or the end. */
size_t sl_progress_add(sl_progress *progress, sl_rows rows, const float *losses,
                       const uint32_t *n_features, double limit);

/* The first row that has either label, or the end. */
size_t sl_find_label(sl_rows rows, float one, float other);

/* Multiplies the importance of the rows that have this label and are not held out. */
void sl_weigh_class(sl_batch *batch, float label, float factor);

/* signs[r] = 1 if scores[r] > 0, else -1. Where the label is one of the two, losses[r] becomes
 * 1 for a mistake and otherwise 0. */
void sl_binarise(sl_rows rows, const float *scores, float *signs, float *losses);

typedef struct {
    size_t count;
    float first_label; /* of class 0 */
    const char *names; /* that of class c runs from name_starts[c] to name_starts[c + 1] */
    const uint32_t *name_starts;
} sl_classes;

/* choices[r] = the first class with the highest value; losses[r] = 1 if it is wrong, else 0. */
void sl_choose_classes(sl_rows rows, const sl_classes *classes, const float *values, float *choices,
                       float *losses);
/* The logistic of each score, scaled to sum to 1 in each row. Adds the weighted log loss of the
 * labelled rows to log_losses[0], or to log_losses[1] where they are held out. */
void sl_class_probabilities(sl_rows rows, const sl_classes *classes, const float *scores,
                            float *probabilities, double log_losses[2]);

typedef enum {
    SL_NUMBER,
    SL_CLASS,         /* its name */
    SL_EACH_CLASS,    /* name:value name:value ... */
    SL_EACH_INDENTED, /* the same behind a space */
} sl_line_form;

/* Appends a line for each row: its value or values, and its tag if it has one. */
void sl_write_predictions(sl_rows rows, sl_line_form form, const sl_classes *classes,
                          const float *values, sl_buffer *out);

#endif
