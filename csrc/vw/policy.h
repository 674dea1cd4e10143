/* VW's contextual bandits and --csoaa: each action or class of an event becomes a row for the
 * linear learner, whose score is an estimate of its cost. */
#ifndef SL_POLICY_H
#define SL_POLICY_H

#include "linear/linear.h"
#include "vw/events.h"

/* What the rows learn, given that the logged action had the cost c and the probability p. */
typedef enum {
    SL_MTR, /* only that action learns c, with the importance 1 / p */
    SL_IPS, /* it learns c / p, and the others 0 */
    SL_DR,  /* each learns a second model's estimate e, and that one e + (c - e) / p */
    SL_DM,  /* it learns c, and the others 0 */
} sl_cost_estimator;

typedef enum { SL_GREEDY, SL_EPSILON_GREEDY, SL_SOFTMAX, SL_SQUARE_CB } sl_exploration;

/* What learning changes, apart from the learner, as an array of doubles. The learner's two norms
 * follow for each submodel but the first. */
enum { SL_MTR_EVENTS, SL_MTR_ACTIONS, SL_EVENTS_LEARNT, SL_N_COUNTS };

typedef struct {
    sl_event_shape shape;
    unsigned shift; /* a feature has 2^shift slots, one for each submodel */
    sl_cost_estimator estimator;
    sl_exploration exploration;
    float epsilon, lambda, gamma_scale, gamma_exponent;
    float least_probability; /* a logged one is raised to this */
    bool ranks;              /* a greedy policy prints every cost, not just its choice */
    double *state;           /* the caller's: SL_N_COUNTS + 2 * (2^shift - 1) items */
} sl_policy;

/* A batch of events, and the caller's arrays, which have an item for each. */
typedef struct {
    const sl_batch *rows, *events;
    const uint32_t *starts; /* as sl_list_events() left it and `events` */
    float *choices;         /* the index of the cheapest action */
    float *values;          /* its cost, or its probability if the policy explores */
    float *losses;
    uint32_t *n_features;
    sl_buffer *text; /* unless NULL, gets VW's -p for a bandit, or -r for classes */
} sl_decisions;

/* Decides events from *next on, and learns those that are labelled and not held out.
 * It returns, and fails, as sl_learn() does. */
sl_status sl_decide(const sl_policy *policy, sl_learner *m, bool learning,
                    const sl_crossing *crossing, const sl_decisions *out, size_t *next);

/* Space for one event's actions. */
typedef struct {
    float cost;
    uint32_t action;
} sl_ranked;

/* Appends "action:value,action:value" with the cheapest action first. */
void sl_write_ranking(const float *costs, const float *values, size_t n, sl_ranked *space,
                      sl_buffer *text);

#endif
