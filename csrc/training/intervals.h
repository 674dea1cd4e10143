/* What a regression keeps of its errors, for conformal prediction intervals (Lei et al. 2018).
 *
 * A row's noise is the size of error to expect there: level * exp(w . x), where x are the row's
 * prediction and features. Each new error is divided by the noise that was expected before it was
 * seen, and joins a window of such scores. An interval is the noise times a quantile of those. */
#ifndef SL_INTERVALS_H
#define SL_INTERVALS_H

#include "common/batch.h"

enum { SL_NOISE_SLOTS = 1024, SL_WINDOW_ROWS = 2048 };

typedef struct {
    double n_offered, n_seen; /* rows; once the window is full, only some are looked at */
    double level;
    double mean, variance; /* of the predictions */
    double penalty;        /* one over the prior variance of w . x */
} sl_noise_state;

typedef struct { /* the caller's arrays */
    sl_noise_state *state;
    float (*slots)[2];  /* a weight of w, and its sum of x^2 */
    float (*window)[2]; /* a ring of scores, each with its row's weight */
} sl_intervals;

/* Predictions and labels are in the same units, which should make them about 1 in size. */
double sl_noise(const sl_intervals *intervals, const sl_batch *batch, size_t r, double prediction);

/* Notes the error on row r, unless it lacks a label or a weight. The prediction must have been
 * made before the row was learnt. A holdout is one sample, so the level does not follow its rows.
 * For a holdout, returns the Laplace loss of the noise that was expected. */
double sl_note_error(const sl_intervals *intervals, const sl_batch *batch, size_t r,
                     double prediction, bool is_holdout);

#endif
