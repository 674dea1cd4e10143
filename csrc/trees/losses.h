/* The losses of boosting, as functions of one score. Softmax is left to the callers. */
#ifndef SL_TREE_LOSSES_H
#define SL_TREE_LOSSES_H

#include "common/elementary.h"

typedef enum { SL_TREE_SQUARED, SL_TREE_LOG, SL_TREE_QUANTILE, SL_TREE_POISSON } sl_tree_loss_kind;

/* Quantile loss has no curvature, so its steps are those of Fisher scoring for the asymmetric
 * Laplace distribution, whose `spread` is the mean loss. */
typedef struct {
    sl_tree_loss_kind kind;
    float quantile, spread;
} sl_tree_loss;

/* Newton's step is error / curvature. */
typedef struct {
    float loss, error, curvature;
} sl_fit;

SL_INLINE sl_fit sl_fit_of_probability(float p, float y) {
    return (sl_fit){0, y - p, sl_max(p * (1 - p), 1e-6f)};
}

SL_INLINE sl_fit sl_fit_of(const sl_tree_loss_kind kind, const sl_tree_loss *loss, float score,
                           float y) {
    if (kind == SL_TREE_LOG) {
        sl_fit fit = sl_fit_of_probability(1 / (1 + sl_exp(-score)), y);
        fit.loss = sl_softplus(score * (1 - 2 * y));
        return fit;
    }
    if (kind == SL_TREE_POISSON) {
        const float mean = sl_exp(sl_min(score, 30));
        const float half_deviance = y * (sl_log(sl_max(y, 1e-30f)) - score) - y + mean;
        return (sl_fit){half_deviance, y - mean, sl_max(mean, 1e-6f)};
    }
    if (kind == SL_TREE_QUANTILE) {
        const float tau = loss->quantile, side = tau - sl_pick(y < score, 1, 0);
        const float error = side * loss->spread / sl_max(tau * (1 - tau), 1e-4f);
        return (sl_fit){side * (y - score), sl_pick(y == score, 0, error), 1};
    }
    return (sl_fit){(y - score) * (y - score), y - score, 1};
}

#endif
