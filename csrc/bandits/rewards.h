/* A model of each action's reward that also knows how sure it is, and the choices that follow.
 *
 * The reward is linear in every product of a context's feature and an action's, where each side
 * also has a constant. Each weight has a normal posterior, which a Kalman step updates without its
 * covariances. Variances are in units of the noise's, so rewards can have any scale. */
#ifndef SL_REWARDS_H
#define SL_REWARDS_H

#include "common/batch.h"

enum { SL_REWARD_SPANS = 3 };

typedef struct {
    double mean;
    float precision, prior; /* both 0 until the weight is first learnt */
} sl_posterior;

typedef struct {
    double n_rewards, age; /* the age is the number of rewards that the posteriors stand for */
    double centre;         /* the first reward, from which the others are measured */
    double noise;          /* the variance of a reward about the truth */
    double weight_sum, weight_squares;
    double errors[SL_REWARD_SPANS], squares[SL_REWARD_SPANS]; /* fading sums, to notice change */
    double changes;
} sl_reward_state;

typedef struct {
    sl_posterior *table;
    uint32_t bits;
    sl_reward_state state;
} sl_rewards;

typedef struct {
    const uint32_t *hashes;
    const float *values;
    size_t count;
} sl_features;

static inline sl_features sl_features_of(const sl_batch *batch, size_t row) {
    const uint32_t start = sl_row_start(batch, row), end = sl_row_start(batch, row + 1);
    return (sl_features){batch->hashes + start, batch->values + start, end - start};
}

typedef struct {
    double mean;
    float variance; /* of the part of the mean that depends on the action */
} sl_estimate;

/* Estimates the reward of each of n actions, which are the listed rows of `actions`. */
void sl_estimate_rewards(const sl_rewards *model, sl_features context, const sl_batch *actions,
                         const uint32_t *rows, size_t n, sl_estimate *estimates);
/* Gives each action a probability of at least epsilon / n. */
void sl_explore(const sl_rewards *model, const sl_estimate *estimates, size_t n, float epsilon,
                float *probabilities);
/* Returns the reward that it had expected. Only the ratios of the weights matter. */
double sl_learn_reward(sl_rewards *model, sl_features context, sl_features action, double reward,
                       double weight);

#endif
