#include "training/intervals.h"

#include <math.h>

#include "common/elementary.h"

enum { MOST_FEATURES = 64, OWN_TERMS = 2 }; /* the prediction's terms come first */

#define LEVEL_ROWS 256.   /* that the level is a mean of */
#define MOST_SQUARES 1e4f /* so that a weight's steps never vanish */
#define MOST_RATIO 8.     /* of an error to the noise, so that no outlier rules the fit */
#define MOST_EXPONENT 4.f

typedef struct {
    size_t n;
    uint32_t slots[OWN_TERMS + 2 * MOST_FEATURES];
    float values[OWN_TERMS + 2 * MOST_FEATURES];
} terms;

static inline void add_term(terms *t, uint32_t hash, float value) {
    t->slots[t->n] = (uint64_t)(hash * 0x9e3779b1u) * SL_NOISE_SLOTS >> 32;
    t->values[t->n++] = value;
}

/* A number also gets a token for its range, since noise is often greater at both ends. */
static inline void add_number(terms *t, uint32_t hash, float value) {
    value = sl_max(sl_min(value, 2.5f), -2.5f);
    add_term(t, hash, value);
    add_term(t, hash + 0x85ebca6bu * (uint32_t)(1.5f * value + 5), 1);
}

/* Returns exp(w . x), and leaves x in `t`. */
static float relative_noise(const sl_intervals *intervals, const sl_batch *batch, size_t r,
                            double prediction, terms *t) {
    const sl_noise_state *s = intervals->state;
    const double z = (prediction - s->mean) / sqrt(s->variance);
    t->n = 0;
    add_number(t, 0x2545f491u, isfinite(z) ? fmax(fmin(z, 1e9), -1e9) : 0);
    const size_t start = sl_row_start(batch, r), end = sl_row_start(batch, r + 1);
    for (size_t i = start; i < end && i < start + MOST_FEATURES; i++) {
        if (batch->values[i] == 1)
            add_term(t, batch->hashes[i], 1);
        else
            add_number(t, batch->hashes[i], batch->values[i]);
    }
    float sum = 0;
    for (size_t i = 0; i < t->n; i++) sum += intervals->slots[t->slots[i]][0] * t->values[i];
    return sl_exp(sl_max(sl_min(sum, MOST_EXPONENT), -MOST_EXPONENT));
}

double sl_noise(const sl_intervals *intervals, const sl_batch *batch, size_t r, double prediction) {
    terms t;
    return intervals->state->level * relative_noise(intervals, batch, r, prediction, &t);
}

/* A Newton step on each weight by itself. The prediction has half of the prior variance, and the
 * features share the rest. */
static void step_weights(const sl_intervals *intervals, const terms *t, float excess) {
    const float penalty = 2 * intervals->state->penalty;
    for (size_t i = 0; i < t->n; i++) {
        float *slot = intervals->slots[t->slots[i]];
        const float x = t->values[i], n_sharing = i < OWN_TERMS ? OWN_TERMS : t->n - OWN_TERMS;
        slot[1] = sl_min(slot[1] + x * x, MOST_SQUARES);
        slot[0] += excess * x / (slot[1] + penalty * n_sharing);
    }
}

double sl_note_error(const sl_intervals *intervals, const sl_batch *batch, size_t r,
                     double prediction, bool is_holdout) {
    sl_noise_state *s = intervals->state;
    const sl_row *row = batch->rows + r;
    const double error = fabs(row->label - prediction);
    if (!(error < 1e30 && fabs(prediction) < 1e30 && row->weight > 0) || row->held_out) return 0;
    /* One row in four, in no fixed period. */
    const bool is_drawn = (uint32_t)(int64_t)++s->n_offered * 0x9e3779b1u < 1u << 30;
    if (!(is_drawn || is_holdout || s->n_seen < SL_WINDOW_ROWS)) return 0;

    terms t;
    if (s->level < 1e-20) s->level = error;
    const double noise = s->level * relative_noise(intervals, batch, r, prediction, &t) + 1e-30;
    const double score = fmin(error / noise, 1e30), ratio = fmin(score, MOST_RATIO);
    float *newest = intervals->window[(uint64_t)s->n_seen++ % SL_WINDOW_ROWS];
    newest[0] = score, newest[1] = row->weight;
    step_weights(intervals, &t, ratio - 1);
    if (is_holdout) return log(noise) + ratio;

    s->level = fmin(s->level * (1 + (ratio - 1) / fmin(s->n_seen, LEVEL_ROWS)), 1e30);
    const double share = 1 / fmin(s->n_seen, SL_WINDOW_ROWS), deviation = prediction - s->mean;
    s->mean += share * deviation;
    s->variance = (1 - share) * (s->variance + share * deviation * deviation);
    return 0;
}
