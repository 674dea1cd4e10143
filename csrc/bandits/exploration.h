/* From the estimated costs of n >= 1 actions to the probability with which to take each.
 * Lower costs are better. The arrays are in the actions' own order, and need not be sorted. */
#ifndef SL_EXPLORATION_H
#define SL_EXPLORATION_H

#include "common/elementary.h"

/* Whether two costs differ by at most a share of their sizes. */
static inline bool sl_costs_tie(float a, float b, float share) {
    return fabsf(a - b) <= share * (fabsf(a) + fabsf(b));
}

/* The order in which a score's terms are added can move it by this share. */
#define SL_COST_ROUNDING 2e-7f

static inline float sl_least_cost(const float *costs, size_t n) {
    float least = costs[0];
    for (size_t a = 1; a < n; a++) least = sl_min(costs[a], least);
    return least;
}

/* The first action whose cost is the least, but for rounding. */
static inline size_t sl_cheapest(const float *costs, size_t n) {
    const float least = sl_least_cost(costs, n);
    size_t first = 0;
    for (size_t a = n; a--;) first = sl_costs_tie(costs[a], least, SL_COST_ROUNDING) ? a : first;
    return first;
}

/* Every action gets epsilon / n, and those that tie with the cheapest share the rest. */
static inline void sl_epsilon_greedy(const float *costs, size_t n, float epsilon,
                                     float *probabilities) {
    const float least = sl_least_cost(costs, n), tie = 1e-4f;
    size_t n_tied = 0;
    for (size_t a = 0; a < n; a++) n_tied += sl_costs_tie(costs[a], least, tie);
    const float uniform = epsilon / n, greedy = (1 - epsilon) / n_tied;
    for (size_t a = 0; a < n; a++)
        probabilities[a] = uniform + sl_pick(sl_costs_tie(costs[a], least, tie), greedy, 0);
}

/* p(a) is proportional to exp(-lambda cost(a)), for lambda >= 0. */
static inline void sl_softmax(const float *costs, size_t n, float lambda, float *probabilities) {
    const float least = sl_least_cost(costs, n);
    float total = 0;
    for (size_t a = 0; a < n; a++) probabilities[a] = sl_exp(lambda * (least - costs[a]));
    for (size_t a = 0; a < n; a++) total += probabilities[a];
    for (size_t a = 0; a < n; a++) probabilities[a] /= total;
}

/* SquareCB (Foster and Rakhlin 2020): p(a) = 1 / (n + gamma (cost(a) - the least cost)), and the
 * cheapest action takes what is left. Gamma should grow as the root of the number of rewards. */
static inline void sl_square_cb(const float *costs, size_t n, float gamma, float *probabilities) {
    const size_t best = sl_cheapest(costs, n);
    const float least = sl_least_cost(costs, n);
    float others = 0;
    for (size_t a = 0; a < n; a++) probabilities[a] = 1 / (n + gamma * (costs[a] - least));
    probabilities[best] = 0;
    for (size_t a = 0; a < n; a++) others += probabilities[a];
    probabilities[best] = 1 - others;
}

/* Moves to the nearest distribution in which every action has at least epsilon / n. That is
 * max(p - tau, epsilon / n), and tau rises until no further action falls to the floor. */
static inline void sl_raise_to_floor(float *probabilities, size_t n, float epsilon) {
    if (epsilon == 0) return;
    const float floor = epsilon / n;
    float tau = 0;
    for (size_t n_above = n + 1;;) {
        size_t count = 0;
        float sum = 0;
        for (size_t a = 0; a < n; a++)
            if (probabilities[a] - tau > floor) count++, sum += probabilities[a];
        if (!count || count >= n_above) break;
        n_above = count;
        tau = (sum + (n - count) * floor - 1) / count;
    }
    for (size_t a = 0; a < n; a++) probabilities[a] = sl_max(probabilities[a] - tau, floor);
}

#endif
