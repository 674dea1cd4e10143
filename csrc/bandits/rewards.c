#include "bandits/rewards.h"

#include "bandits/exploration.h"

static const float OPTIMISM = 1.5; /* standard errors */
static const float GREED = 25; /* the variances overstate the doubt, lacking their covariances */
static const double ALARM = 5; /* standard errors */
static const double SPANS[SL_REWARD_SPANS] = {64, 512, 4096}; /* rewards */
enum { NOISE_SPAN = 1000 };

/* Feature `count` of either side is its constant. */
static inline uint32_t hash_at(sl_features f, size_t i) { return i < f.count ? f.hashes[i] : 0; }
static inline float value_at(sl_features f, size_t i) { return i < f.count ? f.values[i] : 1; }

static inline sl_posterior *posterior(const sl_rewards *model, uint32_t context, uint32_t action) {
    const uint64_t pair = ((uint64_t)context << 32 | action) * 0x9E3779B97F4A7C15u;
    return model->table + ((pair ^ pair >> 29) * 0xBF58476D1CE4E5B9u >> (64 - model->bits));
}

/* The prior's precision, in rewards' worth. */
static inline float prior_of(sl_features context, size_t i, sl_features action, size_t j) {
    return i < context.count ? 32 : j < action.count ? 16 : 1;
}

/* Sums the products of the context's features and the action's, from `first` to `end`. */
static inline sl_estimate summed(const sl_rewards *model, sl_features context, sl_features action,
                                 size_t first, size_t end) {
    sl_estimate sum = {0, 0};
    for (size_t j = first; j < end; j++)
        for (size_t i = 0; i <= context.count; i++) {
            const sl_posterior *w = posterior(model, hash_at(context, i), hash_at(action, j));
            const float x = value_at(context, i) * value_at(action, j);
            sum.mean += w->mean * x;
            sum.variance += x * x / (w->precision ? w->precision : prior_of(context, i, action, j));
        }
    return sum;
}

void sl_estimate_rewards(const sl_rewards *model, sl_features context, const sl_batch *actions,
                         const uint32_t *rows, size_t n, sl_estimate *estimates) {
    const double shared = model->state.centre + summed(model, context, (sl_features){0}, 0, 1).mean;
    for (size_t a = 0; a < n; a++) {
        const sl_features action = sl_features_of(actions, rows[a]);
        estimates[a] = summed(model, context, action, 0, action.count);
        estimates[a].mean += shared;
    }
}

static inline double upper_bound(const sl_rewards *model, sl_estimate estimate) {
    return estimate.mean + OPTIMISM * sqrt(model->state.noise * estimate.variance);
}

/* Maillard sampling (Bian and Jun 2022), whose probabilities have a closed form: p(a) falls as
 * exp(-z^2 / 2), where a's upper confidence bound is z standard errors behind the highest. */
void sl_explore(const sl_rewards *model, const sl_estimate *estimates, size_t n, float epsilon,
                float *probabilities) {
    double best = -INFINITY;
    for (size_t a = 0; a < n; a++) { /* with fmax(), this loop crashes GCC 12 for Arm */
        const double bound = upper_bound(model, estimates[a]);
        best = bound > best ? bound : best;
    }
    for (size_t a = 0; a < n; a++) {
        const double gap = best - upper_bound(model, estimates[a]);
        const double squared_z = gap * gap / (model->state.noise * estimates[a].variance);
        probabilities[a] = !(gap > 0) ? 0 : squared_z < 100 ? squared_z : 100;
    }
    sl_softmax(probabilities, n, GREED / 2, probabilities);
    sl_raise_to_floor(probabilities, n, epsilon);
}

/* Keeps a share of the evidence, so that each posterior moves back towards its prior. */
static void forget(sl_rewards *model, double kept) {
    for (sl_posterior *w = model->table; w < model->table + ((size_t)1 << model->bits); w++) {
        if (!w->precision) continue;
        const float precision = w->prior + kept * (w->precision - w->prior);
        w->mean *= kept * w->precision / precision;
        w->precision = precision;
    }
}

/* Errors that lean one way show a change. A sum is judged against its own squares too, so that
 * one rare reward raises no alarm. The shorter the span that shows it, the more is forgotten. */
static void watch_for_change(sl_rewards *model, double error, double weight) {
    sl_reward_state *s = &model->state;
    for (int k = 0; k < SL_REWARD_SPANS; k++) {
        const double fading = 1 - 1 / SPANS[k], usual = s->noise * SPANS[k] / 2;
        s->errors[k] = fading * s->errors[k] + weight * error;
        s->squares[k] = fading * fading * s->squares[k] + weight * error * weight * error;
        const double variance = s->squares[k] > usual ? s->squares[k] : usual;
        if (s->errors[k] * s->errors[k] <= ALARM * ALARM * variance) continue;
        const double kept = fmin(SPANS[k] / s->age, 0.5);
        forget(model, kept);
        s->age *= kept, s->changes++;
        for (int each = 0; each < SL_REWARD_SPANS; each++) s->errors[each] = 0;
    }
}

double sl_learn_reward(sl_rewards *model, sl_features context, sl_features action, double reward,
                       double weight) {
    sl_reward_state *s = &model->state;
    const sl_estimate before = summed(model, context, action, 0, action.count + 1);
    const double expected = s->centre + before.mean;
    if (!s->n_rewards) s->centre = reward;
    s->n_rewards++, s->age++;
    /* Uneven weights tell less than even ones, so they are scaled to Kish's effective count. */
    s->weight_sum += weight, s->weight_squares += weight * weight;
    weight *= s->weight_sum / s->weight_squares;
    const double error = reward - s->centre - before.mean, total = before.variance + 1 / weight;
    for (size_t j = 0; j <= action.count; j++)
        for (size_t i = 0; i <= context.count; i++) {
            sl_posterior *w = posterior(model, hash_at(context, i), hash_at(action, j));
            const double x = value_at(context, i) * value_at(action, j);
            if (!w->precision) w->precision = w->prior = prior_of(context, i, action, j);
            const double gain = x / w->precision;
            w->mean += gain * error / total;
            w->precision += x * x / fmax(total - gain * x, 1 / weight);
        }
    s->noise +=
        (error * error / total - s->noise) / fmin(s->n_rewards, fmax(NOISE_SPAN, s->age / 2));
    watch_for_change(model, error / sqrt(total * weight), sqrt(weight));
    return expected;
}
