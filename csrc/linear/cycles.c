/* The cycles of drift.h, in a linear model's table. */
#include "common/hash.h"
#include "linear/weights.h"

enum { SQUARES = 1, LARGEST = 2 }; /* planes; the largest |x| is 0 until a feature is learnt */

static float *weight_of(const sl_table *t, uint32_t hash, size_t output) {
    return t->floats + (hash & (t->n_slots - 1)) * t->slot_floats + output;
}

static void fill_cycle(const sl_table *t, const uint32_t *hashes, size_t n, size_t output,
                       float least_squares) {
    const size_t squares = sl_plane_offset(t, SQUARES), largest = sl_plane_offset(t, LARGEST);
    const float *last = NULL;
    float enough = 0;
    for (size_t i = 0; i < n; i++) {
        const float *weight = weight_of(t, hashes[i], output);
        if (!weight[largest] || weight[squares] < enough) continue;
        last = weight, enough = sl_max(enough, weight[squares] / SL_CYCLE_SHARES);
    }
    for (size_t i = 0; last && i < n; i++) {
        float *weight = weight_of(t, hashes[i], output);
        if (!weight[largest])
            *weight = *last;
        else if (weight[squares] >= enough)
            last = weight;
        weight[squares] = sl_max(weight[squares], least_squares);
    }
}

void sl_fill_cycles(const sl_learner *m) {
    const sl_table *t = &m->table;
    const sl_drift *drift = m->drift;
    for (size_t output = 0; drift && output < t->n_outputs; output++) {
        const float *intercept = weight_of(t, SL_CONSTANT_HASH, output);
        const float least = sl_cycle_least_squares(drift, intercept[sl_plane_offset(t, SQUARES)]);
        for (size_t at = 0; at < drift->cycles_length; at += 1 + drift->cycles[at])
            fill_cycle(t, drift->cycles + at + 1, drift->cycles[at], output, least);
    }
}
