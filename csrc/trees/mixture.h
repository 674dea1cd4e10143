/* Mixes boosted trees into the scores of a linear model, and lets the trees go on learning:
 *
 *     score = (1 - share) * linear + share * (base + the values of the row's leaves)
 *
 * Each model learns from its own errors, so the linear one is exactly what it would be alone.
 * A leaf takes the Newton step that the row would have added had it been there when the tree was
 * grown. The share takes Newton steps on the mixture's loss. Neither kind of step shrinks for ever,
 * so after a change the linear model takes over until the leaves have caught up. */
#ifndef SL_MIXTURE_H
#define SL_MIXTURE_H

#include "common/batch.h"
#include "trees/losses.h"
#include "trees/trees.h"

/* In units of curvature, which is 1 for a row of a regression and at most 1/4 for a class. */
enum { SL_SHARE_MEMORY = 250 };

typedef struct {
    double value;
    double precision; /* the fading sum of the loss's second derivative by the share */
} sl_share;

typedef struct {
    sl_binner binner;
    sl_trees trees; /* with one value for each node */
    const double *base;
    float *values;     /* those of `trees`, to write to */
    float *precisions; /* by node: its sum of curvatures, over the learning rate */
    sl_share *share;
    sl_tree_loss loss;
    float learning_rate, weight_scale;
} sl_mixture;

/* Turns the linear `scores` of rows [first, end) into the mixture's, each from before that row was
 * learnt. Two classes have the labels -1 and 1. Returns false, unchanged, if memory runs out. */
bool sl_mix(const sl_mixture *m, const sl_batch *batch, size_t first, size_t end, float *scores,
            bool learning);

#endif
