/* How much of a model's error each pair of columns explains. */
#ifndef SL_PAIRS_H
#define SL_PAIRS_H

#include "common/batch.h"

/* One feature of each row: that at `position` in its group, or the group's last. */
typedef struct {
    uint32_t group, position;
} sl_place;

/* Fills a line of `hashes` and of `values` for each place, with an item for each row; 0 where the
 * row lacks the group. Sets reached[p] if any row has a feature at the very position of place p. */
void sl_pick_features(const sl_batch *batch, const sl_place *places, size_t n_places,
                      uint32_t *hashes, float *values, uint8_t *reached);

/* Scores the interaction of the first line with each later one. Returns false if memory runs out.
 *
 * A score is a z-statistic for whether rows that share both features have similar errors. Take a
 * cell of n such rows, whose errors have the sum S and the sum of squares Q. S^2 - Q is the sum of
 * the products of the errors of two different rows. If the errors are independent, its mean is 0
 * and its variance is about 2 Q^2 (1 - 1/n). Each cell has the weight 1 / (n + prior_rows). */
bool sl_score_pairs(const uint32_t *hashes, const float *values, size_t n_lines, size_t n_rows,
                    const double *errors, double prior_rows, double *scores);

#endif
