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

/* Scores the first line against each later one, into `scores`. False means no memory.
 *
 * A score is how far rows that share both features agree in their errors, in standard deviations.
 * A cell of n rows with sum S and sum of squares Q has S^2 - Q = the sum of products of two rows'
 * errors. If those are independent, its mean is 0 and its variance about 2 Q^2 (1 - 1/n).
 * Each cell is weighed by 1 / (n + prior_rows). */
bool sl_score_pairs(const uint32_t *hashes, const float *values, size_t n_lines, size_t n_rows,
                    const double *errors, double prior_rows, double *scores);

#endif
