/* What the scores of a linear model stand for. */
#ifndef SL_OUTPUTS_H
#define SL_OUTPUTS_H

#include "features/row.h"

/* A probability for each row and class. Two classes share one output; a class that has no output
 * yet gets 0. Without `softmax`, each of several outputs is one class against the rest. */
void sl_probabilities(const float *scores, size_t n_rows, size_t n_outputs, size_t n_classes,
                      bool softmax, double *probabilities);

/* Adds y to the labels' running moments, and gives it in their units: as a multiple of the mean
 * if it is a count, or else standardised. */
static inline float sl_running_label(sl_moments *moments, double y, bool is_count) {
    const double winsorised = sl_winsorised(*moments, y);
    *moments = sl_moments_with(*moments, y);
    if (is_count) return moments->mean > 0 ? winsorised / moments->mean : 1;
    return sl_standardised(*moments, winsorised, INFINITY);
}

#endif
