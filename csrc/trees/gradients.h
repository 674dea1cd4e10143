/* What each row brings to a tree: the gradient statistics of trees/grower.h. */
#ifndef SL_GRADIENTS_H
#define SL_GRADIENTS_H

#include "trees/grower.h"
#include "trees/losses.h"

/* Returns how often a bootstrap sample contains the row, which is Poisson with mean 1 (Oza and
 * Russell 2001). */
SL_INLINE int sl_times_drawn(uint64_t seed, uint64_t row) {
    const float u = (int32_t)(sl_random(seed, row) >> 40) * 0x1p-24f;
    return (u > .3678794f) + (u > .7357589f) + (u > .9196986f) + (u > .9810118f) + (u > .9963402f) +
           (u > .9994058f) + (u > .9999168f);
}

typedef struct {
    float weight_scale;
    int holdout_fold; /* not used for training, and neither is fold SL_VALID */
    size_t n_outputs; /* if above 1, a label is the index of an output */
    sl_tree_loss loss;
    float subsample; /* about what share of the rows a boosted tree learns */
} sl_objective;

enum { SL_VALID = 10 };

/* Writes the gradient statistics for a tree that predicts the mean label. If `seed` is above 0, the
 * rows are weighted as a bootstrap sample. */
void sl_label_stats(const sl_objective *objective, const sl_chunk *chunk, uint64_t seed,
                    uint64_t first_row);
/* Weighted sums of the loss. That of the training rows caps each row at a few times the loss's
 * `spread`, so that outliers do not set the next one. */
typedef struct {
    double holdout, training;
} sl_loss_sums;

/* Sets every row's score of output k to start[k]. */
SL_INLINE void sl_start_scores(const sl_objective *objective, const sl_chunk *chunk,
                               const float *start) {
    for (size_t k = 0; k < objective->n_outputs; k++)
        for (size_t r = 0; r < chunk->n_rows; r++) chunk->scores[k * chunk->n_rows + r] = start[k];
}

/* Writes the gradient statistics for a Newton step of one output, from the chunk's scores. `seed`
 * and `first_row` decide which rows are in the subsample. */
sl_loss_sums sl_gradient_stats(const sl_objective *objective, const sl_chunk *chunk, size_t output,
                               uint64_t seed, uint64_t first_row);

#endif
